"""Marginal densities on the fast path: sum a lattice slice by slice, and interpolate the logs."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from bayesfold.arrays import Floats, Ints
from bayesfold.integrate.modes.newton import Modes, triangular
from bayesfold.integrate.problem import View
from bayesfold.integrate.quadrature.curves import NODES, WEIGHTS, Curves
from bayesfold.integrate.quadrature.lattice import STRETCH, Nodes, ball, flood, most_nodes
from bayesfold.integrate.quadrature.smooth import BATCH_NODES
from bayesfold.laws.axes import Axis

STENCIL = 10  # slices that one interpolating polynomial passes through
REFINEMENT = 0.7
BALL_WIDTH = 10.0  # the side, in t, of a cube with as many nodes as a Gaussian needs
QUANTILE_FACTOR = 17.0  # an error in probability moves a 2.5% quantile by about this many sds
COARSEST_WAVE = 0.3  # a slice whose alternating sum is this share of its sum may be off by 0.1%


@dataclass(frozen=True)
class SlicedLattice:
    """Curves for the members at `rows`, with a bound on their quantiles' error in sds."""

    rows: Ints
    curves: Curves
    log_mass: Floats
    mean: Floats
    error: Floats


def slice_lattices(
    view: View, modes: Modes, axis: int, spacing: float, depth: int, allowed: Floats
) -> list[SlicedLattice]:
    """The marginals along one free axis. Members that do not reach `allowed` are left out."""
    dimensions, found = len(view.free), []
    modes = triangular(view, modes, axis)
    waiting = np.arange(len(view))
    while len(waiting) and (BALL_WIDTH / spacing) ** dimensions < most_nodes(view):
        nodes, again = ball(dimensions, round(spacing, 2), depth), []
        step = max(1, BATCH_NODES // len(nodes.keys))
        for rows in (waiting[start : start + step] for start in range(0, len(waiting), step)):
            each = _attempt(view.take(rows), modes.take(rows), axis, nodes, depth)
            good, error = each.error <= allowed[rows], each.error
            figures = each.log_mass[good], each.mean[good], error[good]
            found += (
                [SlicedLattice(rows[good], only_members(each.curves, good), *figures)]
                if good.any()
                else []
            )
            again.append(rows[error > allowed[rows]])
        waiting, spacing = np.concatenate(again), spacing * REFINEMENT
    return found


@cache
def _interpolation(points: int) -> Floats:
    """[gap, point, node]: the Lagrange weights for a panel in each gap of an even stencil."""
    x = np.arange(points - 1)[:, None, None, None] + (NODES + 1) / 2
    own, other = np.arange(points)[:, None, None], np.arange(points)[:, None]
    return np.asarray(
        np.where(own == other, 1.0, (x - other) / np.where(own == other, 1, own - other)).prod(
            axis=2
        )
    )


def _attempt(view: View, modes: Modes, axis: int, first: Nodes, depth: int) -> SlicedLattice:
    failed = np.zeros(len(view), dtype=bool)
    patches = list(flood(view, modes, first, np.full(len(view), depth), False, failed))
    least, most = (f([p.nodes.k[0, end] for p in patches]) for f, end in ((min, 0), (max, -1)))
    table = np.zeros((len(view), first.dimensions, most - least + 1))
    for patch in patches:
        slices, starts = np.unique(patch.nodes.k[0] - least, return_index=True)
        signs = np.vstack([np.ones(len(patch.nodes.keys)), 1 - (patch.nodes.k[1:] & 2)])
        terms = np.add.reduceat(patch.weights[:, None] * signs, starts, axis=2)
        table[patch.members[:, None], :, slices] += terms.mT
    sums = table[:, 0]
    position = view.free.index(axis)
    centre, scale = modes.points[:, position], STRETCH * modes.factors[:, position, 0]
    t = np.arange(least, most + 1) * (first.spacing / 2 / STRETCH)
    sums[failed] = np.nan
    curves, error = interpolated(view.target.axes[axis], centre, scale, t, sums, depth)
    # In a tail the mass may follow a ridge that is thin for the lattice, and all slices err alike.
    tails = sums > np.exp(10 - depth) * sums.max(axis=1, keepdims=True)
    coarse = (np.abs(table[:, 1:]) > COARSEST_WAVE * sums[:, None]).any(axis=1)
    error[(tails & coarse).any(axis=1)] = np.inf
    cell = modes.log_volumes + first.dimensions * np.log(first.spacing)
    x = curves.axis.natural(
        np.clip(centre[:, None] + scale[:, None] * np.sinh(t), *curves.axis.reach)
    )
    mean = x[:, -least] + (sums * (x - x[:, -least, None])).sum(axis=1) / sums.sum(axis=1)
    return SlicedLattice(
        np.arange(len(view)),
        curves,
        modes.values + cell + np.log(sums.sum(axis=1) / 2),
        mean,
        error,
    )


def interpolated(
    axis: Axis, centre: Floats, scale: Floats, t: Floats, heights: Floats, depth: int
) -> tuple[Curves, Floats]:
    """Curves through (members, n) heights at evenly spaced `t`, and their quantiles' error.

    Heights are right down to `depth` e-folds below 1. The error is inf where a finer spacing may
    help, and NaN where none will.
    """
    whole, each = heights > np.exp(2 - depth), np.arange(len(heights))
    low, high = whole.argmax(axis=1), len(t) - 1 - whole[:, ::-1].argmax(axis=1)
    failed = whole.sum(axis=1) != high - low + 1
    for end, outward in ((low, -1), (high, 1)):  # one more, however steep the fall to it
        end += outward * (heights[each, np.clip(end + outward, 0, len(t) - 1)] > np.exp(-3 * depth))
        np.clip(end, 0, len(t) - 1, out=end)
    unusable = failed | (high - low < STENCIL)
    logs = np.log(np.pad(np.where(unusable[:, None], 1.0, heights), ((0, 0), (0, STENCIL)), "edge"))
    low, high = np.where(unusable, 0, low), np.where(unusable, STENCIL, high)
    owner = np.repeat(each, high - low)
    gap = np.arange(len(owner)) - np.searchsorted(owner, owner) + low[owner]
    fine, coarse = (
        np.exp(_between(logs, owner, gap, low, high, n)) for n in (STENCIL, STENCIL - 2)
    )
    total = np.bincount(owner, fine @ WEIGHTS)
    misses = np.bincount(owner, np.abs((fine - coarse) @ WEIGHTS)) / total
    # Past the last whole slice lies a tail that the curve leaves out. It must be small: it falls
    # at least as fast as it did over the last gap.
    ends, inside = logs[each, [low, high]], logs[each, [low + 1, high - 1]]
    lost = (np.exp(ends) / np.maximum(inside - ends, 0.01)).max(axis=0) / total
    error = np.where(
        unusable | (lost > np.exp(3 - depth)), np.inf, QUANTILE_FACTOR * (misses + lost)
    )
    start, step = t[0] + gap * (t[1] - t[0]), t[1] - t[0]
    return Curves(axis, centre, scale, owner, start, start + step, fine), np.where(
        failed, np.nan, error
    )


def _between(logs: Floats, owner: Ints, gap: Ints, low: Ints, high: Ints, points: int) -> Floats:
    """Interpolate at each panel's nodes, with the stencil as central as the whole slices allow."""
    start = np.clip(gap - points // 2 + 1, low[owner], high[owner] - points + 1)
    stencils = logs[owner[:, None], start[:, None] + np.arange(points)]
    result = np.empty((len(owner), len(NODES)))
    for offset, weights in enumerate(_interpolation(points)):
        rows = gap - start == offset
        result[rows] = stencils[rows] @ weights
    return result


def only_members(curves: Curves, kept: np.ndarray) -> Curves:
    if kept.all():
        return curves
    panels = kept[curves.owner]
    owner = (np.cumsum(kept) - 1)[curves.owner[panels]]
    arrays = curves.low[panels], curves.high[panels], curves.heights[panels]
    return Curves(curves.axis, curves.centre[kept], curves.scale[kept], owner, *arrays)
