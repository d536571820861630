"""Where one mode suggests that there is another, which may be far from every start."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from bayesfold.arrays import Floats, Ints
from bayesfold.integrate.differences import Quadratic
from bayesfold.integrate.modes.newton import Modes, newton
from bayesfold.integrate.problem import MAX_AXES, Target, View

MAX_EXCHANGES = 2_048  # enough for every way in which three components of three can trade places
SCAN_POINTS, BATCH_SCAN_POINTS = 1_024, 256  # along each axis
LEAST_PULL = 0.3  # in widths: a prior that moves a mode less leaves it on the likelihood's peak
FAINT_PRIOR = 1e-3  # the power of the prior that is left, so that an ascent cannot run away
PEAK_STEPS, PROFILE_STEPS = 40, 25
FAR_OFFSETS = np.geomspace(4, 250, 9)  # in widths
MAX_CROSSES = 1_024  # every mix of two modes, for up to ten axes


@dataclass(frozen=True)
class Candidates:
    """(members, free axes, any) `points`, and the log density there, or -inf to pass one over."""

    points: Floats
    values: Floats


def _pairings(kinds: Sequence[int], free: Sequence[int], count: int) -> Iterator[dict[int, int]]:
    """Every choice of `count` pairs among the `free` axes, each pair of one kind."""
    if not count:
        yield {}
        return
    for one, other in itertools.combinations(free, 2):
        if kinds[one] == kinds[other]:
            rest = [n for n in free if n > one and n != other]
            yield from ({one: other, other: one} | p for p in _pairings(kinds, rest, count - 1))


@lru_cache(maxsize=32)
def _moves(kinds: tuple[int, ...]) -> tuple[Ints, Ints]:
    """(axes, moves) twice: the axis whose value each takes, and the sign its coordinate gets.

    An axis's kind is how many bounds it has. With many axes, a move exchanges a few pairs and may
    mirror one weight, or it only mirrors.
    """
    size = len(kinds)
    same, plus = tuple(range(size)), (1,) * size
    if size <= MAX_AXES:
        signs = list(itertools.product((1, -1), repeat=size))
        moves = list(itertools.product(itertools.permutations(same), signs))[1:]
    else:
        mirrors = [tuple(-1 if n == one else 1 for n in same) for one in same]
        signs = [plus, *(mirrors[n] for n in same if kinds[n] == 2)]
        several = (p for n in range(2, size // 2 + 1) for p in _pairings(kinds, same, n))
        swaps = itertools.chain(_pairings(plus, same, 1), several)
        orders = (tuple(swap.get(n, n) for n in same) for swap in swaps)
        pairs = ((order, sign) for order in orders for sign in signs)
        moves = [(same, sign) for sign in (*mirrors, (-1,) * size)]
        moves += itertools.islice(pairs, MAX_EXCHANGES)
    sources, signs_by_axis = np.array(moves).transpose(1, 2, 0)
    return sources, signs_by_axis


def label_switched(view: View, modes: Modes) -> Candidates:
    """Each mode with its values exchanged or mirrored.

    The components of a mixture or of a sum of curves can trade places, and a square or a product
    can change sign. Axes exchange natural values or, if that is likelier, coordinates: one
    component may have a scale where another has the log of one.
    """
    kinds = tuple(math.isfinite(axis.low) + math.isfinite(axis.high) for axis in view.axes)
    (sources, signs), points = _moves(kinds), modes.points
    values = np.array([axis.natural(u) for axis, u in zip(view.axes, points.T, strict=True)]).T
    offered = np.stack([axis.coordinate(values) for axis in view.axes], axis=1)
    offered = np.where(np.isfinite(offered), offered, points[..., None])
    natural = _valued(view, offered[:, np.arange(len(sources))[:, None], sources] * signs)
    plain = _valued(view, points[:, sources] * signs)
    better = np.where((natural.values >= plain.values)[:, None], natural.points, plain.points)
    return Candidates(better, np.maximum(natural.values, plain.values))


def scans(view: View, modes: Modes) -> Candidates:
    """The peaks along a line through each mode on each axis.

    They stand in for the periods and the bumps that a user's function hides.
    """
    points = modes.points
    count = SCAN_POINTS if view.target.size == 1 else BATCH_SCAN_POINTS
    lines = np.tile(points[:, :, None, None], (1, 1, len(view.free), count))
    for n, axis in enumerate(view.axes):
        lines[:, n, n] = np.linspace(*axis.span, count)
        if math.isfinite(axis.high - axis.low):
            low, high = axis.natural(np.array(axis.span))
            lines[:, n, n] = axis.coordinate(np.linspace(low, high, count))
    lines = view.clip(lines.reshape(*points.shape, -1))
    values = np.fmax(view(lines), -np.inf).reshape(len(points), -1, count)
    beside = np.pad(values, ((0, 0), (0, 0), (1, 1)), constant_values=np.inf)
    peaks = values > np.maximum(beside[..., 2:], beside[..., :-2])
    return Candidates(lines, np.where(peaks, values, -np.inf).reshape(len(points), -1))


def profile_maxima(view: View, modes: Modes, axis: int, offsets: Floats) -> Floats:
    """(members, axes, any): the highest points with `axis` held that many widths to each side."""
    if len(view.free) == 1:
        return modes.points[..., None][..., :0]
    owner, rest = np.repeat(np.arange(len(view)), 2 * len(offsets)), np.array(view.free) != axis
    offsets, modes = np.tile(np.append(offsets, -offsets), len(view)), modes.take(owner)
    lean = (modes.factors @ modes.factors[:, axis, :, None])[..., 0] / modes.widths[:, axis, None]
    points = view.take(owner).clip((modes.points + offsets[:, None] * lean)[..., None])[..., 0]
    slices = view.take(owner).hold(axis, points[:, axis])
    factors = modes.widths[:, rest, None] * np.eye(rest.sum())
    start = Modes(points[:, rest], factors, slices(points[:, rest, None])[:, 0], modes.converged)
    points[:, rest] = newton(slices, start, PROFILE_STEPS).points
    return points.reshape(len(view), -1, len(rest)).mT


def far_profiles(view: View, modes: Modes) -> Candidates:
    """Along each of the target's `profiled` axes: a slope held elsewhere suits other rows."""
    each = [profile_maxima(view, modes, axis, FAR_OFFSETS) for axis in view.target.profiled]
    return _valued(view, np.concatenate(each, axis=2))


def crosses(view: View, modes: Modes, others: Modes) -> Candidates:
    """Some coordinates of one mode with the rest of another: parts of a model decide apart."""
    size = len(view.free)
    if 2**size <= MAX_CROSSES:
        picks = np.indices([2] * size).reshape(size, -1)[:, 1:-1]
    else:
        picks = np.random.default_rng(0).integers(2, size=(size, MAX_CROSSES))
    return _valued(view, np.where(picks, modes.points[..., None], others.points[..., None]))


def _valued(view: View, points: Floats) -> Candidates:
    """A user's function is spared values that neither the prior nor the rows suggest."""
    points, wild = view.clip(points), np.zeros_like(points[:, 0], dtype=bool)
    if view.target.opaque:
        low, high = np.array([(-np.inf, np.inf) if a.linear else a.span for a in view.axes]).T
        tame = np.clip(points, low[:, None] - 1, high[:, None] + 1)
        points, wild = tame, (tame != points).any(axis=1)
    return Candidates(points, np.where(wild, -np.inf, np.fmax(view(points), -np.inf)))


class _Unswayed(Target):
    """The density with hardly any of its prior."""

    def __init__(self, whole: Target) -> None:
        self.whole, self.axes, self.size, self.cost = whole, whole.axes, whole.size, whole.cost

    def log_density(self, members: Ints, coordinates: Sequence[Floats]) -> Floats:
        prior = (1 - FAINT_PRIOR) * self.whole.prior_part(coordinates)
        return self.whole.log_density(members, coordinates) - prior

    def quadratic(
        self, members: Ints, coordinates: Sequence[Floats], free: tuple[int, ...], factors: Floats
    ) -> Quadratic | None:
        if (whole := self.whole.quadratic(members, coordinates, free, factors)) is None:
            return None
        prior, share = self.whole.prior_quadratic(coordinates, free, factors), 1 - FAINT_PRIOR
        return Quadratic(
            whole.values - share * prior.values,
            whole.gradients - share * prior.gradients,
            whole.curvatures - share * prior.curvatures,
        )

    def starts(self, members: Ints) -> Floats:
        return self.whole.starts(members)


def likelihood_peaks(view: View, modes: Modes) -> Candidates:
    """Where the likelihood alone would put each mode that its prior pulls on.

    Where the two conflict, one mode may call the rows noise and another believe them.
    """
    sides = modes.points[..., None] + np.concatenate([modes.factors, -modes.factors], axis=2) / 2
    ahead, behind = view.prior_part(sides).reshape(len(view), 2, -1).swapaxes(0, 1)
    found = Candidates(modes.points[..., None].copy(), np.full((len(view), 1), -np.inf))
    if len(rows := np.flatnonzero(~(((ahead - behind) ** 2).sum(axis=1) < LEAST_PULL**2))):
        alone = replace(view.take(rows), target=_Unswayed(view.target))
        start = replace(modes.take(rows), values=alone(found.points[rows])[:, 0])
        found.points[rows, :, 0] = newton(alone, start, PEAK_STEPS).points
        found.values[rows] = np.fmax(view.take(rows)(found.points[rows]), -np.inf)
    return found
