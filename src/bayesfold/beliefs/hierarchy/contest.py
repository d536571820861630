"""Which group is best. Given the shared parameters the groups are independent, so the cdf of
their maximum is a product, and each one's chance of holding that maximum is a formula."""

from __future__ import annotations

import numpy as np
from scipy import special

from bayesfold.arrays import Floats, Ints
from bayesfold.beliefs.averages import fell_short
from bayesfold.beliefs.hierarchy.conditionals import Conditionals
from bayesfold.beliefs.hierarchy.joint import runs, with_levels
from bayesfold.beliefs.hierarchy.ladder import Ladder
from bayesfold.beliefs.inversion import invert
from bayesfold.integrate.cloud import Cloud
from bayesfold.integrate.posterior import Law, Moments
from bayesfold.integrate.problem import quietly

CELLS = 100_000  # kinds times points handled at once
MOST_CELLS = 30_000_000  # past the first, a cloud that makes more than these is not tried
TIE_NODES = 24  # of the Gauss-Legendre rule that shares out ties


@quietly
def contest(
    groups: Conditionals, ladder: Ladder, moments: Moments, lowest: bool, tolerance: float
) -> tuple[Floats, Floats]:
    """For a group of each kind: its chance of being best, with ties split, and its expected loss."""
    finite = moments.sd[np.isfinite(moments.sd)]
    unit, best = finite.max(initial=0) or np.inf, None
    for cloud in with_levels(ladder, 1, not groups.axis.discrete):
        if best is not None and len(cloud.weights) * groups.kinds.unseen > MOST_CELLS:
            continue
        table = _outcomes(groups, cloud, lowest)
        chances, errors = cloud.average(table[1:])
        origin = table[0] @ cloud.weights
        error = np.nan_to_num(
            max(errors.max(), cloud.average(table[0] - origin)[1] / unit), nan=np.inf
        )
        if best is None or error < best[0]:
            best = error, chances, origin
        if error <= tolerance:
            break
    assert best is not None
    error, chances, extreme = best
    if error > tolerance:
        fell_short("The chance of being best", error, tolerance)
    return chances, np.maximum(moments.mean - extreme if lowest else extreme - moments.mean, 0)


def _outcomes(groups: Conditionals, cloud: Cloud, lowest: bool) -> Floats:
    """(1 + kinds, n): the best value at each point's level, then each kind's chance of holding it."""
    kinds, levels = np.arange(groups.kinds.unseen), cloud.points[-1]
    points, position = runs(cloud.points[:-1])
    table = np.empty((1 + len(kinds), len(levels)))
    step = max(1, min(groups.tile, CELLS * points.shape[1] // len(levels)) // len(kinds))
    for start in range(0, points.shape[1], step):
        part = points[:, start : start + step]
        some = slice(*np.searchsorted(position, [start, start + step]))
        members = kinds[:, None] * part.shape[1] + position[some] - start
        table[:, some] = _at_levels(groups, groups.law(kinds, part), members, levels[some], lowest)
    return table


def _at_levels(
    groups: Conditionals, law: Law, members: Ints, levels: Floats, lowest: bool
) -> Floats:
    counts, axis = groups.kinds.counts, groups.axis

    def beyond(rows: Ints | slice, x: Floats) -> Floats:
        """Each kind's chance of passing x: of lying above it or, for the lowest, up to it."""
        return law.tail(members[:, rows].ravel(), np.tile(x, len(counts)), not lowest).reshape(
            len(counts), -1
        )

    def tail(rows: Ints, x: Floats) -> Floats:
        log_none = counts @ np.log1p(-np.minimum(beyond(rows, x), 1))
        return np.where((levels[rows] > 0.5) == lowest, np.exp(log_none), -np.expm1(log_none))

    # The best of the groups' own quantiles is near the quantile of their best.
    own = law.quantile(members.ravel(), np.tile(levels, len(counts))).reshape(members.shape)
    start = own.min(axis=0) if lowest else own.max(axis=0)
    x = invert(
        tail, levels, axis, start, np.nan_to_num(np.ptp(own, axis=0)) / 4 + 1e-9 * np.abs(start)
    )
    density = law.density(members.ravel(), np.tile(x, len(counts))).reshape(members.shape)
    within = 1 - beyond(slice(None), x)  # no better than x, though for the lowest also not at it
    if axis.discrete:
        shares = _split_ties(counts, within if lowest else within - density, density)
    else:
        shares = np.nan_to_num(density / np.maximum(within, 1e-100), posinf=1e200)
        shares = np.where(shares.any(axis=0), shares, own == start)  # spikes, narrower than a bit
    return np.vstack([x, shares / (counts @ shares)])


def _split_ties(counts: Floats, worse: Floats, equal: Floats) -> Floats:
    """Break ties by a uniform number for each group, and integrate over the winner's."""
    shares = np.zeros(worse.shape)
    for place, weight in zip(*special.roots_sh_legendre(TIE_NODES), strict=True):
        beaten = np.maximum(worse + place * equal, 1e-100)
        shares += weight * equal / beaten * np.exp(counts @ np.log(beaten))
    return shares
