"""Which group is best. Given the shared parameters the groups are independent, so the cdf of
their maximum is a product, and each one's chance of holding that maximum is a formula.

`groups.race` cannot serve here: it fits one grid to one field, and this needs a field for each of
thousands of shared points.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesfold.arrays import Floats, Ints
from bayesfold.eliminate.conditionals import Conditionals
from bayesfold.errors import InferenceError
from bayesfold.integrate.weighted_points import WeightedPoints
from bayesfold.laws.inversion import invert
from bayesfold.laws.law import Law, Moments
from bayesfold.questions.averages import fell_short
from bayesfold.questions.best.contenders import losses
from bayesfold.questions.best.independent import MEDIANS
from bayesfold.questions.conditional.levels import members_in, runs, with_levels
from bayesfold.questions.conditional.refinement import SPARE, Refinement, pruned
from bayesfold.threads import quietly

CELLS = 100_000  # kinds times points handled at once
MOST_CELLS = 30_000_000  # past the first, a cloud that makes more than these is not tried
MOST_VALUES = 10_000  # of the best among discrete groups
NEGLIGIBLE = 1e-9  # a probability that is left out of a sum
RANKS = [MEDIANS - 1, 12, 4, 1, 0]  # of the medians that serve as marks, the best last
HOPELESS = 1e-5  # the most chance that all the groups left out of the field may have
LEAST = 1e-100  # stands for 0 in a divisor
TIE_NODES = 24  # of the Gauss-Legendre rule that shares out ties


@quietly
def contest(
    groups: Conditionals, ladder: Refinement, moments: Moments, lowest: bool, tolerance: float
) -> tuple[Floats, Floats]:
    """For a group of each kind: its chance of being best, ties split, and its expected loss."""
    means, counts = -moments.mean if lowest else moments.mean, groups.kinds.counts
    leader, heavy = int(np.argmax(means)), not np.isfinite(moments.sd).all()
    wanted = np.isfinite(losses(means, leader, 0.0, counts)[leader])
    best, rungs = None, ladder.rungs(moments=True)
    for whole in rungs if groups.axis.discrete else with_levels(rungs, 1, groups):
        cloud = whole if heavy else pruned(whole, SPARE * tolerance)
        if best is not None and len(cloud.weights) * groups.kinds.unseen > MOST_CELLS:
            continue
        table = _outcomes(groups, cloud, lowest, leader, heavy)
        found, errors = cloud.average(table)
        unit = (
            np.ptp(
                np.quantile(table[0], [0.05, 0.95], weights=cloud.weights, method="inverted_cdf")
            )
            / 3.29
        )
        unit = moments.sd[np.isfinite(moments.sd)].max(initial=unit)
        errors[1] = errors[1] / unit if wanted and unit else 0
        error = np.nan_to_num(errors[1:].max(), nan=np.inf)
        if best is None or error < best[0]:
            best = error, found
        if error <= tolerance:
            break
    assert best is not None
    error, found = best
    if error > tolerance:
        fell_short("The chance of being best, or the expected loss,", float(error), tolerance)
    return found[2:], losses(means, leader, max(found[1], 0), counts)


def _outcomes(
    groups: Conditionals, cloud: WeightedPoints, lowest: bool, leader: int, heavy: bool
) -> Floats:
    """(2 + kinds, n): the best value, the leader's loss, and each kind's chance to be best.

    The loss is between quantiles at one level, so the leader's own tail cancels, however `heavy`.
    """
    kinds, size = np.arange(groups.kinds.unseen), len(cloud.weights)
    points, position = runs(cloud.points[: len(groups.shared)])
    table = np.zeros((2 + len(kinds), size))
    step = max(1, min(groups.tile, CELLS * points.shape[1] // size) // len(kinds))
    for start in range(0, points.shape[1], step):
        some, members = members_in(part := slice(start, start + step), position, len(kinds))
        law, counts = groups.law(kinds, points[:, part]), groups.kinds.counts
        distinct = members[:, np.unique(members[0], return_index=True)[1]]
        kept = kinds if heavy else _Field(law, distinct, counts, lowest).contenders()
        field, lines = _Field(law, members[kept], counts[kept], lowest), np.append(0, 2 + kept)
        if groups.axis.discrete:
            table[lines, some], own = field.summed(), law.mean()[members[leader]]
        else:
            levels = cloud.points[-1, some]
            table[lines, some], own = field.at(levels), law.quantile(members[leader], levels)
        table[1, some] = (table[0, some] - own) * (-1 if lowest else 1)
    return table


@dataclass(frozen=True)
class _Field:
    """The (kinds, n) `members` of a law, where each kind stands for `counts` groups."""

    law: Law
    members: Ints
    counts: Floats
    lowest: bool

    def _each(
        self, method: Callable[[Ints, Floats], Floats], x: Floats, rows: Ints | slice = slice(None)
    ) -> Floats:
        members = self.members[:, rows]
        return method(members.ravel(), np.broadcast_to(x, members.shape).ravel()).reshape(
            members.shape
        )

    def _beyond(self, x: Floats, rows: Ints | slice = slice(None)) -> Floats:
        """Each kind's chance of lying above x or, for the lowest, up to it."""
        return np.minimum(
            self._each(lambda m, at: self.law.tail(m, at, not self.lowest), x, rows), 1
        )

    def contenders(self) -> Ints:
        """The kinds that have any real chance."""
        if len(self.counts) <= MEDIANS or self.law.axis.discrete:
            return np.arange(len(self.counts))
        medians = np.sort(self._each(self.law.quantile, np.array(0.5)), axis=0)
        marks = (medians if self.lowest else medians[::-1])[RANKS]
        beyond = np.array([self._beyond(x) for x in marks])
        # To win between two marks, a group must pass the one while no other passes the next.
        clear = 2 * np.exp(self.counts @ np.log1p(-beyond[1:]))
        bounds = (beyond[-1] + (beyond[:-1] * clear[:, None]).sum(axis=0)).max(axis=1) * self.counts
        order = np.argsort(bounds := np.where(beyond[0].max(axis=1) < 0.5, bounds, 1.0))
        return np.sort(order[~(np.cumsum(bounds[order]) < HOPELESS)])

    def at(self, levels: Floats) -> Floats:
        """Where the best value is its own quantile at these levels."""

        def tail(rows: Ints, x: Floats, upper: bool) -> Floats:
            log_none = self.counts @ np.log1p(-self._beyond(x, rows))
            return np.asarray(np.exp(log_none) if upper == self.lowest else -np.expm1(log_none))

        # The best of the groups' own quantiles is near the quantile of their best.
        own = self._each(self.law.quantile, levels)
        start = own.min(axis=0) if self.lowest else own.max(axis=0)
        width = np.ptp(own, axis=0) / 4 + NEGLIGIBLE * np.abs(start)
        x = invert(tail, levels, self.law.axis, start, width)
        shares = self._each(self.law.density, x) / np.maximum(1 - self._beyond(x), LEAST)
        shares = np.nan_to_num(shares, posinf=1 / LEAST)
        shares = np.where(shares.any(axis=0), shares, own == start)  # spikes narrower than a bit
        return np.vstack([x, shares / (self.counts @ shares)])

    def summed(self) -> Floats:
        """Over every value that the best of discrete groups may have."""
        axis, counts, pick = self.law.axis, self.counts, np.min if self.lowest else np.max
        low, high = (
            axis.coordinate(pick(self._each(self.law.quantile, np.array(q)), axis=0))
            for q in (NEGLIGIBLE, 1 - NEGLIGIBLE)
        )
        if not (longest := (high - low).max()) < MOST_VALUES:
            raise InferenceError(
                f"The best {axis.name} may take over {MOST_VALUES:,} values, too many to sum. "
                "Use a continuous prior, or work from sample()."
            )
        table = np.zeros((1 + len(counts), len(low)))
        for step in range(int(longest) + 1):
            x = axis.natural(np.minimum(low + step, high))
            equal = self._each(self.law.density, x)
            worse = np.maximum(1 - self._beyond(x) - (0 if self.lowest else equal), 0)
            chance = np.exp(counts @ np.log(worse + equal)) - np.exp(counts @ np.log(worse))
            shares = _split_ties(counts, worse, equal)
            shares = np.nan_to_num(shares / (counts @ shares))
            table += np.vstack([x, shares]) * chance * (low + step <= high)
        return np.asarray(table / (counts @ table[1:]))


def _split_ties(counts: Floats, worse: Floats, equal: Floats) -> Floats:
    """Break ties by a uniform number for each group, and integrate over the winner's."""
    shares = np.zeros(worse.shape)
    for place, weight in zip(*special.roots_sh_legendre(TIE_NODES), strict=True):
        beaten = np.maximum(worse + place * equal, LEAST)
        shares += weight * equal / beaten * np.exp(counts @ np.log(beaten))
    return shares
