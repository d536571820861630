"""Where one mode suggests another: with its values exchanged among the axes, or mirrored.

The components of a mixture or of a sum of curves can trade places, and a square or a product can
change sign. Such a twin may be far from every start, and hold half of the mass.
"""

from __future__ import annotations

import itertools
from functools import cache

import numpy as np

from bayesfold.arrays import Floats, Ints
from bayesfold.integrate.problem import MAX_AXES, View


@cache
def _moves(dimensions: int) -> tuple[Ints, Ints]:
    """(axes, moves) twice: the axis whose value each takes, and the sign its coordinate gets.

    With many axes a move is one exchange or one mirroring, and a climb has to do the rest.
    """
    same, plus = tuple(range(dimensions)), (1,) * dimensions
    if dimensions <= MAX_AXES:
        signs = itertools.product((1, -1), repeat=dimensions)
        moves = list(itertools.product(itertools.permutations(same), signs))[1:]
    else:
        swaps = [{one: other, other: one} for one, other in itertools.combinations(same, 2)]
        moves = [(tuple(swap.get(n, n) for n in same), plus) for swap in swaps]
        moves += [(same, tuple(-1 if n == one else 1 for n in same)) for one in same]
        moves.append((same, (-1,) * dimensions))
    sources, signs_by_axis = np.array(moves).transpose(1, 2, 0)
    return sources, signs_by_axis


def twins(view: View, points: Floats) -> tuple[Floats, Floats]:
    """From (members, free axes) to (members, free axes, moves), and the log density there.

    Axes exchange natural values or, if that is likelier, coordinates: one component may have a
    scale where another has the log of one.
    """
    sources, signs = _moves(len(view.free))
    values = np.array([axis.natural(u) for axis, u in zip(view.axes, points.T, strict=True)]).T
    offered = np.stack([axis.coordinate(values) for axis in view.axes], axis=1)
    offered = np.where(np.isfinite(offered), offered, points[..., None])
    natural = view.clip(offered[:, np.arange(len(sources))[:, None], sources] * signs)
    plain = view.clip(points[:, sources] * signs)
    first, second = (np.fmax(view(each), -np.inf) for each in (natural, plain))
    return np.where((first >= second)[:, None], natural, plain), np.maximum(first, second)
