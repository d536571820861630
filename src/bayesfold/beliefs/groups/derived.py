"""The distribution of an expression in each of many rows, under its own group's belief."""

from collections.abc import Mapping
from functools import cached_property, lru_cache
from itertools import chain

import numpy as np

from bayesfold.arrays import Flags, Floats, Ints
from bayesfold.beliefs.groups.together import MEMBER, Together
from bayesfold.laws.inversion import invert
from bayesfold.laws.law import Law
from bayesfold.model.expression import ZERO, column, number, substitute
from bayesfold.model.program import Program, evaluate
from bayesfold.model.ranges import Range
from bayesfold.questions.moments import TotalMoments
from bayesfold.questions.question import Question
from bayesfold.questions.rowwise import Stacked
from bayesfold.threads import quietly

KEPT_LAWS = 8  # one row's own law may hold ten megabytes of sorted points
REACH = 3.0  # of the series, in asinh(sds / 2): some 20 sds
TERMS = 18.0  # over a lattice's spacing: as many as it can tell apart
CDF_SHARE = 0.05  # a cdf that errs by this share of the tolerance leaves the quantiles within it
SMALLEST = 0.005  # smaller tails are left to each group's own law


class EachGroup(Law):
    """A smooth density's cosine series is a few averages, which the groups' lattices give at once.

    Where the series does not converge, the row has the law that its group alone would give it.
    """

    def __init__(self, question: Question, together: Together, rows: Mapping[str, Floats]) -> None:
        self.question, self.together, self.columns = question, together, rows
        known = {name: Range(x.min(), x.max()) for name, x in rows.items()}
        self.axis = question.axis_within(known | together.model.ranges)
        everyone = np.arange(len(together.members))
        self.careful = Stacked(self.axis, lru_cache(KEPT_LAWS)(self._own), everyone)

    def _own(self, row: int) -> Law:
        leaves = {column(name): number(float(x[row])) for name, x in self.columns.items()}
        own = self.together.own(int(self.together.members[row]))
        return own.law(self.question.text, substitute(self.question.expression, leaves))

    def _values(self, parameters: Mapping[str, Floats], rows: Ints | slice) -> dict[str, Floats]:
        return {**parameters} | {name: x[rows, None] for name, x in self.columns.items()}

    @cached_property
    @quietly
    def _moments(self) -> TotalMoments:
        together, question = self.together, self.question
        typical = self._values(together.values(next(together.point_sets())), slice(None))
        values = evaluate(question.expression, typical) + 0.0 * together.members[:, None]
        middle = np.median(question.checked(values), axis=1)
        spread = np.abs(values - middle[:, None]).mean(axis=1)
        rows = {**self.columns, MEMBER: together.members.astype(float)}
        return TotalMoments(
            question.text, together, question.expression, ZERO, rows, middle, spread
        )

    def mean(self) -> Floats:
        return self._moments.mean

    def sd(self) -> Floats:
        return self._moments.sd

    @cached_property
    @quietly
    def _series(self) -> tuple[Floats, Floats, Floats]:
        """For each row: the centre and unit of its coordinate, or NaN, and the mean cosines."""
        lattices, members = self.together.lattices, self.together.members
        levels = range(0 if self.axis.discrete or lattices.listed else min(lattices.levels, 3))
        counts = [int(TERMS / lattices.spacing(level)) for level in levels]
        centre, unit = np.full((2, len(members)), np.nan)
        terms, outer = np.zeros((len(members), max(counts, default=1))), np.zeros(len(members))
        program, allowed = Program(self.question.guarded), CDF_SHARE * self.together.tolerance
        for level, count in zip(levels, counts, strict=True):
            # Cosines are bounded, so only a heavy tail calls for a lattice that reaches further.
            waiting, heavy = np.isnan(centre), outer > allowed / 4
            for tile in chain(
                lattices.tiles(level, members, np.flatnonzero(waiting & ~heavy), deep=False),
                lattices.tiles(level, members, np.flatnonzero(waiting & heavy)),
            ):
                some, weights = tile.queries, tile.weights
                [values] = program(self._values(tile.values, some))
                u = np.where(
                    weights > 0, np.clip(self.axis.coordinate(values), *self.axis.reach), 0
                )
                mean = np.vecdot(weights, u)[:, None]
                width = 2 * np.sqrt(np.vecdot(weights, (u - mean) ** 2))[:, None]
                angles = _angle((u - mean) / width)
                first = np.cos(angles)
                before, now = weights, weights * first
                for n in range(count):
                    terms[some, n], before, now = now.sum(axis=1), now, 2 * first * now - before
                last = np.arange(2 * count // 3, count)
                error = np.abs(terms[some[:, None], last]) @ (2 / np.pi / (last + 1))
                outer[some] = np.maximum(outer[some], weights @ tile.boundary)
                good = error + np.vecdot(weights, (np.abs(first) == 1) | tile.boundary) <= allowed
                centre[some[good]], unit[some[good]] = mean[good, 0], width[good, 0]
        return centre, unit, terms

    def _scores(self, members: Ints, x: Floats) -> Floats:
        centre, unit, _ = self._series
        return np.asarray((self.axis.coordinate(x) - centre[members]) / unit[members])

    def _tail(self, members: Ints, x: Floats, upper: bool) -> Floats:
        terms, angles = self._series[2][members], _angle(self._scores(members, x))
        orders = np.arange(1, terms.shape[1] + 1)
        below = (angles + 2 * np.vecdot(terms / orders, np.sin(angles[:, None] * orders))) / np.pi
        return np.asarray(np.clip(1 - below if upper else below, 0, 1))

    def _inside(self, below: Floats) -> Flags:
        return (below >= SMALLEST) & (below <= 1 - SMALLEST)

    @quietly
    def tail(self, members: Ints, x: Floats, upper: bool) -> Floats:
        found = self._tail(members, x, upper)
        # With several parameters, a group's own tails are no better than the tolerance either.
        several = len(self.question.expression.parameters) > 1
        rest = np.isnan(found) if several else ~self._inside(found)
        found[rest] = self.careful.tail(members[rest], x[rest], upper)
        return found

    @quietly
    def density(self, members: Ints, x: Floats) -> Floats:
        (_, unit, terms), scores = self._series, self._scores(members, x)
        waves = np.cos(_angle(scores)[:, None] * np.arange(1, terms.shape[1] + 1))
        slope = np.exp(self.axis.log_slope(self.axis.coordinate(x))) * unit[members]
        found = (1 + 2 * np.vecdot(terms[members], waves)) / (
            2 * REACH * np.hypot(1, scores) * slope
        )
        rest = ~self._inside(self._tail(members, x, False))
        found[rest] = self.careful.density(members[rest], x[rest])
        return np.asarray(found)

    @quietly
    def quantile(self, members: Ints, q: Floats) -> Floats:
        centre, unit, _ = self._series
        quick, found = self._inside(q) & ~np.isnan(centre[members]), np.empty(len(q))
        if len(own := members[quick]):
            start, beside = (self.axis.natural(centre[own] + k * unit[own]) for k in (0, 0.5))
            found[quick] = invert(
                lambda rows, x, upper: self._tail(own[rows], x, upper),
                q[quick],
                self.axis,
                start,
                beside - start,
            )
        found[~quick] = self.careful.quantile(members[~quick], q[~quick])
        return found

    def draw(self, members: Ints, rng: np.random.Generator) -> Floats:
        values = self.together.draw_for_rows(len(members), rng, members)
        values |= {name: x[members] for name, x in self.columns.items()}
        return self.question.checked(evaluate(self.question.expression, values) + 0.0 * members)


def _angle(scores: Floats) -> Floats:
    """From 0 to pi. The asinh draws long tails in."""
    return np.asarray(np.pi / 2 * (1 + np.clip(np.arcsinh(scores) / REACH, -1, 1)))
