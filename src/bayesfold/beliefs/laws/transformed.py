"""The distribution of an expression in one parameter, as accurate as that parameter's own."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np
from scipy import special

from bayesfold.arrays import Floats, Ints, sums_by
from bayesfold.beliefs.laws.averages import Averager
from bayesfold.beliefs.laws.derived import Derived, Question
from bayesfold.beliefs.laws.inversion import invert, last_before_change
from bayesfold.beliefs.posteriors.structure import switches_of
from bayesfold.integrate.posterior import Law
from bayesfold.model.expression import Expr
from bayesfold.model.program import Program
from bayesfold.threads import quietly

SCORES = np.linspace(-7.9, 7.9, 159)
ZOOMS, ZOOM_POINTS = 10, 12  # each turning point is closed in on to 1e-10 of a cell
MAX_KNOTS = 200_000
NUDGE = 1e-9  # of the parameter's spread: enough to step off a single point


class Transformed(Derived):
    """The range of the parameter is cut at `knots`, between which the expression is monotone.

    An event is then a union of intervals, whose probability the parameter's law gives.
    """

    def __init__(self, question: Question, averager: Averager, base: Law) -> None:
        super().__init__(question, averager)
        self.base, [self.name] = base, question.expression.parameters
        self.function = self._function(question.guarded)

    def _function(self, expression: Expr) -> Callable[[Floats], Floats]:
        program, whole = Program(expression), self.base.axis.discrete
        return lambda x: program({self.name: np.floor(x) if whole else x})[0]

    @cached_property
    @quietly
    def _knots(self) -> tuple[Floats, Floats]:
        axis = self.base.axis
        x = np.unique(
            self.base.body.quantile(np.zeros(len(SCORES), dtype=int), special.ndtr(SCORES))
        )
        x = x[np.isfinite(x)]
        outward = (x[-1] - x[0]) * 3.0 ** np.arange(-2, 8)
        far = np.concatenate([x[0] - outward, x[-1] + outward, axis.natural(np.array(axis.reach))])
        x = np.union1d(
            np.append(x, np.linspace(x[len(x) // 4], x[3 * len(x) // 4], 256)),
            far[(far > axis.low) & (far < axis.high)],
        )
        for switch in switches_of([self.question.expression], {}):
            function = self._function(switch)
            x = _with_turns(function, x)
            for side in (np.less, np.less_equal):
                cells = np.flatnonzero(np.diff(side(function(x), 0)))
                roots = last_before_change(lambda at: side(function(at), 0), x[cells], x[cells + 1])  # noqa: B023
                x = np.union1d(x, [roots, np.nextafter(roots, np.inf)])
        x = _with_turns(self.function, x)
        values = self.function(x)
        undefined = np.isnan(values)
        if undefined.any():  # a fault only where the parameter may really lie, and not for 0 / 0
            beside = self.function(x[undefined] + NUDGE * np.ptp(x[len(x) // 4 : -len(x) // 4]))
            zeros = np.zeros(undefined.sum(), dtype=int)
            tails = np.minimum(
                *(self.base.tail(zeros, x[undefined], upper) for upper in (False, True))
            )
            self.question.checked(beside[tails > 1e-12])
        return x[~undefined], values[~undefined]

    def _crossings(self, levels: Floats) -> tuple[Ints, Floats, Floats]:
        """Where the expression passes a level: which level, the place, and +1 if upward."""
        x, values = self._knots
        changes = [np.diff((values > level) * 1.0) for level in levels]
        cells = [np.flatnonzero(change) for change in changes]
        query = np.repeat(np.arange(len(levels)), [len(each) for each in cells])
        cell = np.concatenate([query[:0], *cells])
        places = last_before_change(
            lambda at: self.function(at) > levels[query], x[cell], x[cell + 1]
        )
        return query, places, np.where(values[cell] > levels[query], -1.0, 1.0)

    def _undecided(self, x: Floats) -> Iterator[tuple[str, float, float]]:
        for name, bound, inside in self.question.bounds():
            values = self.function(np.array([bound, inside]))
            if np.diff(values <= x[:, None]).any():
                first, upper = np.zeros(1, dtype=int), inside < bound
                yield name, bound, self.base.body.tail(first, np.array([inside]), upper)[0]

    @quietly
    def tail(self, members: Ints, x: Floats, upper: bool) -> Floats:
        self.check_decided(list(self._undecided(x)))
        query, places, upward = self._crossings(x)
        # Sum from both ends towards the median, so that a small probability keeps its digits.
        median = self.base.quantile(np.zeros(1, dtype=int), np.array([0.5]))
        zeros, right = np.zeros(len(places), dtype=int), places >= median
        beyond = np.empty(len(places))
        for side, sign in ((right, 1), (~right, -1)):
            beyond[side] = sign * self.base.tail(zeros[side], places[side], sign > 0)
        gained = sums_by(query, upward * beyond, len(x))
        at_median = self.function(median) > x
        return np.asarray(np.clip(at_median + gained if upper else ~at_median - gained, 0, 1))

    @quietly
    def density(self, members: Ints, x: Floats) -> Floats:
        if self.axis.discrete:
            return self.tail(members, x, False) - self.tail(
                members, np.nextafter(x, -np.inf), False
            )
        query, places, _ = self._crossings(x)
        knots = self._knots[0]
        step = (
            1e-4 * np.minimum(np.abs(places), knots[len(knots) * 2 // 3] - knots[len(knots) // 3])
            + 1e-300
        )
        step = np.where(places == 0, 1e-9, step)
        slopes = np.abs(self.function(places + step) - self.function(places - step)) / (2 * step)
        return sums_by(query, self.base.density(0 * query, places) / slopes, len(x))

    @quietly
    def quantile(self, members: Ints, q: Floats) -> Floats:
        values = self._knots[1]
        rises = np.diff(values[np.isfinite(values)])
        if (rises >= 0).all() or ((rises <= 0).all() and not self.axis.discrete):
            x = self.base.quantile(members, q if (rises >= 0).all() else 1 - q)
            return self.question.finite(self.function(x))
        if self.axis.discrete:
            levels = np.unique(values)
            return np.asarray(
                levels[np.searchsorted(self.tail(members, levels, False)[:-1], q - 1e-12)]
            )
        draws = self.function(self.base.quantile(np.zeros(99, dtype=int), np.arange(1, 100) / 100))

        def tail(rows: Ints, x: Floats) -> Floats:
            return np.where(q[rows] > 0.5, self.tail(rows, x, True), self.tail(rows, x, False))

        return invert(
            tail, q, self.axis, np.quantile(draws, q), np.full(len(q), np.ptp(draws) / 20)
        )

    def draw(self, member: int, count: int, rng: np.random.Generator) -> Floats:
        return self.function(self.base.draw(member, count, rng))


def _with_turns(function: Callable[[Floats], Floats], x: Floats) -> Floats:
    """Add points ever closer to each turning point, or pole, of the function."""
    for _ in range(ZOOMS):
        signs = np.sign(np.diff(function(x)))
        turns = np.flatnonzero(signs[1:] * signs[:-1] < 0)
        if not 0 < len(turns) * ZOOM_POINTS < MAX_KNOTS - len(x):
            break
        x = np.union1d(x, np.linspace(x[turns], x[turns + 2], 2 * ZOOM_POINTS))
    return x
