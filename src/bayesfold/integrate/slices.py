"""Marginal densities on the fast path: sum a lattice slice by slice, and interpolate the logs."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from bayesfold.arrays import Floats, Ints
from bayesfold.integrate.climb import Modes
from bayesfold.integrate.curves import NODES, WEIGHTS, Curves
from bayesfold.integrate.lattice import MAX_NODES, STRETCH, Nodes, ball, flood
from bayesfold.integrate.problem import View
from bayesfold.integrate.smooth import BATCH_NODES

DEPTH = 28  # e-folds: slices are then whole out to tail probabilities below 1e-9
STENCIL = 10  # slices that one interpolating polynomial passes through
REFINEMENT = 0.7
BALL_WIDTH = 10.0  # the side, in t, of a cube with as many nodes as a Gaussian needs
QUANTILE_FACTOR = 10.0  # an error in probability moves a 5% quantile by about this many sds


@dataclass(frozen=True)
class Sliced:
    """Curves for the members at `rows`, with a bound on their quantiles' error in sds."""

    rows: Ints
    curves: Curves
    log_mass: Floats
    error: Floats


def slice_lattices(
    view: View, modes: Modes, axis: int, spacing: float, depth: int, allowed: Floats
) -> list[Sliced]:
    """The marginals along one free axis. Members that do not reach `allowed` are left out."""
    dimensions, found = len(view.free), []
    modes = replace(modes, frames=_led_by(modes.frames, view.free.index(axis)))
    waiting = np.arange(len(view))
    while len(waiting) and (BALL_WIDTH / spacing) ** dimensions < MAX_NODES[dimensions]:
        nodes, again = ball(dimensions, round(spacing, 2), depth), []
        step = max(1, BATCH_NODES // len(nodes.keys))
        for rows in (waiting[start : start + step] for start in range(0, len(waiting), step)):
            curves, log_mass, error = _attempt(
                view.take(rows), modes.take(rows), axis, nodes, depth
            )
            good = error <= allowed[rows]
            found += (
                [Sliced(rows[good], _only(curves, good), log_mass[good], error[good])]
                if good.any()
                else []
            )
            again.append(rows[error > allowed[rows]])
        waiting, spacing = np.concatenate(again), spacing * REFINEMENT
    return found


def _led_by(frames: Floats, position: int) -> Floats:
    """Turn each frame so that only its first direction moves the given axis, and upward."""
    lead = frames[:, position] / np.linalg.norm(frames[:, position], axis=1, keepdims=True)
    sign = np.where(lead[:, :1] < 0, -1.0, 1.0)
    normal = lead + sign * np.eye(frames.shape[1])[0]  # of a Householder reflection
    scale = 2 / (normal**2).sum(axis=1)[:, None, None]
    turned = (scale * (frames @ normal[..., None]) * normal[:, None] - frames) * sign[..., None]
    turned[:, position, 1:] = 0
    return np.asarray(turned)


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


def _attempt(
    view: View, modes: Modes, axis: int, first: Nodes, depth: int
) -> tuple[Curves, Floats, Floats]:
    failed = np.zeros(len(view), dtype=bool)
    patches = list(flood(view, modes, first, depth, False, failed))
    least, most = (f([p.nodes.k[0, end] for p in patches]) for f, end in ((min, 0), (max, -1)))
    sums = np.zeros((len(view), most - least + 1))
    for patch in patches:
        slices, starts = np.unique(patch.nodes.k[0] - least, return_index=True)
        sums[patch.members[:, None], slices] += np.add.reduceat(patch.weights, starts, axis=1)
    whole = sums > np.exp(2 - depth)
    low, high = whole.argmax(axis=1), sums.shape[1] - 1 - whole[:, ::-1].argmax(axis=1)
    failed |= whole.sum(axis=1) != high - low + 1
    sparse = high - low < STENCIL
    logs = np.log(np.where((failed | sparse)[:, None], 1.0, sums))
    low, high = np.where(failed | sparse, 0, low), np.where(failed | sparse, STENCIL, high)
    owner = np.repeat(np.arange(len(view)), high - low)
    gap = np.arange(len(owner)) - np.searchsorted(owner, owner) + low[owner]
    fine, coarse = (
        np.exp(_between(logs, owner, gap, low, high, n)) for n in (STENCIL, STENCIL - 2)
    )
    misses = np.bincount(owner, np.abs((fine - coarse) @ WEIGHTS)) / np.bincount(
        owner, fine @ WEIGHTS
    )
    # Past the last whole slice lies a tail that the curve leaves out. It must be short.
    last = np.maximum(*(sums[range(len(view)), end] for end in (low, high))) / sums.sum(axis=1)
    sparse |= last > np.exp(7 - depth)
    error = np.where(failed, np.nan, np.where(sparse, np.inf, QUANTILE_FACTOR * (misses + last)))
    position, step = view.free.index(axis), first.spacing / 2 / STRETCH
    centre, scale = modes.points[:, position], STRETCH * modes.frames[:, position, 0]
    ends = (gap + least) * step, (gap + least + 1) * step
    cell = modes.log_volumes + first.dimensions * np.log(first.spacing)
    log_mass = modes.values + cell + np.log(sums.sum(axis=1) / 2)
    return Curves(view.target.axes[axis], centre, scale, owner, *ends, fine), log_mass, error


def _between(logs: Floats, owner: Ints, gap: Ints, low: Ints, high: Ints, points: int) -> Floats:
    """Interpolate at each panel's nodes, with the stencil as central as the whole slices allow."""
    start = np.clip(gap - points // 2 + 1, low[owner], high[owner] - points + 1)
    stencils = logs[owner[:, None], start[:, None] + np.arange(points)]
    result = np.empty((len(owner), len(NODES)))
    for offset, weights in enumerate(_interpolation(points)):
        rows = gap - start == offset
        result[rows] = stencils[rows] @ weights
    return result


def _only(curves: Curves, kept: np.ndarray) -> Curves:
    if kept.all():
        return curves
    panels = kept[curves.owner]
    owner = (np.cumsum(kept) - 1)[curves.owner[panels]]
    arrays = curves.low[panels], curves.high[panels], curves.heights[panels]
    return Curves(curves.axis, curves.centre[kept], curves.scale[kept], owner, *arrays)
