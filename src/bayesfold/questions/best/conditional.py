"""Which group is best. Given the shared parameters the groups are independent, so the cdf of
their maximum is a product, and each one's chance of holding that maximum is a formula.

The integral in `independent.py` fits one grid to one set of groups, and cannot serve each of
thousands of shared points.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesfold.arrays import Floats, Ints
from bayesfold.eliminate.conditionals import Conditionals, members_in, runs
from bayesfold.errors import InferenceError
from bayesfold.integrate.weighted_points import WeightedPoints
from bayesfold.laws.inversion import invert
from bayesfold.laws.law import Law, Moments
from bayesfold.model.expression import Expr, parameter
from bayesfold.model.program import Program
from bayesfold.questions.best.contenders import losses
from bayesfold.questions.best.independent import MEDIANS
from bayesfold.questions.best.points import MOST_CELLS, Outcomes, averaged, endless
from bayesfold.questions.conditional.refinement import SPARE, pruned
from bayesfold.threads import quietly

CELLS = 100_000  # kinds times points handled at once
MOST_VALUES = 10_000  # of the best among discrete groups
NEGLIGIBLE = 1e-9  # a probability that is left out of a sum
RANKS = [MEDIANS - 1, 12, 4, 1, 0]  # of the medians that serve as marks, the best last
HOPELESS = 1e-5  # the most chance that all the groups left out of the field may have
CLOSE = 1e-5  # in normal scores, to which the best value's quantile is solved
LEAST = 1e-100  # stands for 0 in a divisor
TIE_NODES = 24  # of the Gauss-Legendre rule that shares out ties


@quietly
def contest(
    groups: Conditionals,
    point_sets: Iterable[WeightedPoints],
    moments: Moments,
    lowest: bool,
    tolerance: float,
    worth: Expr | None = None,
) -> tuple[Floats, Floats]:
    """For a group of each kind: its chance of being best, ties split, and its expected loss.

    The loss is in the parameter, or in a `worth` that rises with it, given the shared ones.
    Unless the groups are discrete, the points have a last axis of uniform levels.
    """
    means, counts = -moments.mean if lowest else moments.mean, groups.counts
    leader, heavy = int(np.argmax(means)), not np.isfinite(moments.sd).all()
    # Other losses differ from the leader's as the means do, where those are known.
    losers = np.array([leader]) if worth is None else np.arange(len(counts))
    value = Program(worth or parameter(groups.axis.name))

    def attempts() -> Iterator[Outcomes]:
        for turn, whole in enumerate(point_sets):
            weighted = whole if heavy else pruned(whole, SPARE * tolerance)
            if not turn or len(weighted.weights) * len(counts) <= MOST_CELLS:
                values, chances = _given(
                    groups if heavy else groups.body, weighted, lowest, losers, heavy
                )
                shared = dict(zip(groups.shared, weighted.points, strict=False))
                [values] = value(shared | {groups.axis.name: values})
                yield Outcomes(
                    weighted, values[0], chances, (values[0] - values[1:]) * (1 - 2 * lowest)
                )

    if worth is not None:
        return averaged(attempts(), np.empty(0), True, tolerance)
    chances, [loss] = averaged(
        attempts(), moments.sd, not endless(means, counts)[leader], tolerance
    )
    return chances, losses(means, leader, loss, counts)


def _given(
    groups: Conditionals, weighted: WeightedPoints, lowest: bool, losers: Ints, heavy: bool
) -> tuple[Floats, Floats]:
    """At each point: the best value and then the `losers`' own, and each kind's chance to be best.

    The values are quantiles at one level, so in a loss one's own tail cancels, however `heavy`.
    """
    kinds, size = np.arange(groups.size), len(weighted.weights)
    points, position = runs(weighted.points[: len(groups.shared)])
    table, own = np.zeros((1 + len(kinds), size)), np.empty((len(losers), size))
    step = max(1, min(groups.tile, CELLS * points.shape[1] // size) // len(kinds))
    for start in range(0, points.shape[1], step):
        some, members = members_in(part := slice(start, start + step), position, len(kinds))
        law, counts = groups.law(kinds, points[:, part]), groups.counts
        distinct = members[:, np.unique(members[0], return_index=True)[1]]
        kept = kinds if heavy else _Field(law, distinct, counts, lowest).contenders()
        field, lines = _Field(law, members[kept], counts[kept], lowest), np.append(0, 1 + kept)
        if groups.axis.discrete:
            table[lines, some], own[:, some] = field.summed(), law.mean()[members[losers]]
        else:
            levels, asked = weighted.points[-1, some], members[losers]
            found = law.quantile(asked.ravel(), np.tile(levels, len(losers)))
            table[lines, some], own[:, some] = field.at(levels), found.reshape(asked.shape)
    return np.vstack([table[0], own]), table[1:]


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
        axis, (_, first, position) = self.law.axis, np.unique(self.members[0], True, True)
        if len(first) * 2 < len(levels):  # many levels share a law, so a line through two will do
            some = (self._each(self.law.quantile, special.ndtr(z), first) for z in (-1.0, 1.0))
            low, high = (np.clip(axis.coordinate(x), *axis.reach)[:, position] for x in some)
            own = axis.natural(low + (high - low) * (special.ndtri(levels) + 1) / 2)
        else:
            own = self._each(self.law.quantile, levels)
        start = own.min(axis=0) if self.lowest else own.max(axis=0)
        width = np.ptp(own, axis=0) / 4 + NEGLIGIBLE * np.abs(start)
        x = invert(tail, levels, axis, start, width, CLOSE)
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
