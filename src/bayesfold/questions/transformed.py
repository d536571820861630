"""The distribution of an expression in one parameter, as accurate as that parameter's own."""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

from bayesfold.arrays import Floats, Ints, sums_by
from bayesfold.bisection import last_before_change
from bayesfold.laws.inversion import invert
from bayesfold.laws.law import Law
from bayesfold.model.derivatives import derivative
from bayesfold.model.expression import Expr, parameter
from bayesfold.model.program import Program
from bayesfold.questions.averages import Averager, fell_short
from bayesfold.questions.derived import Derived
from bayesfold.questions.features import Features
from bayesfold.questions.question import Question
from bayesfold.threads import quietly

SCORES = np.linspace(-7.9, 7.9, 159)
ZOOMS, ZOOM_POINTS = 10, 12  # each turning point is closed in on to 1e-10 of a cell
PHASE_STEP, MAX_KNOTS = 0.5, 200_000  # radians between knots, and the most knots for a phase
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
        x = np.unique(self.base.spanning(SCORES))
        x = x[np.isfinite(x)]
        outward = (x[-1] - x[0]) * 3.0 ** np.arange(-2, 8)
        far = np.concatenate([x[0] - outward, x[-1] + outward, axis.natural(np.array(axis.reach))])
        x = np.union1d(
            np.append(x, np.linspace(x[len(x) // 4], x[3 * len(x) // 4], 256)),
            far[(far > axis.low) & (far < axis.high)],
        )
        features = Features(self.question.expression)
        for phase in features.places("wave"):
            x = self._with_waves(self._function(phase), x)
        for switch in dict.fromkeys(features.places("step", "bump", "ramp")):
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

    def _with_waves(self, phase: Callable[[Floats], Floats], x: Floats) -> Floats:
        """Add several knots to each turn of a phase, first where there is most mass for each."""
        x = _with_turns(phase, x)
        below = self.base.body.tail(np.zeros(len(x), dtype=int), x, False)
        masses, wanted = np.diff(below), np.nan_to_num(np.abs(np.diff(phase(x))) // PHASE_STEP)
        order = np.argsort(wanted / np.maximum(masses, 1e-300))
        counts = np.zeros(len(wanted), dtype=int)
        afforded = order[np.cumsum(wanted[order] / MAX_KNOTS) <= 1]
        afforded = afforded[masses[afforded] > 0]
        counts[afforded] = wanted[afforded]
        if (left := float(masses[counts < wanted].sum())) > self.averager.tolerance:
            fell_short(f"The distribution of {self.question.text}", left, self.averager.tolerance)
        places = np.append(0, np.cumsum(counts + 1))
        return np.asarray(np.interp(np.arange(places[-1] + 1), places, x))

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
    def _tail(self, x: Floats, upper: bool) -> Floats:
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
    def _density(self, x: Floats) -> Floats:
        query, places, _ = self._crossings(x)
        slope = derivative(self.question.expression, parameter(self.name))
        slopes = np.abs(self._function(slope)(places))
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
        width = np.full(len(q), np.ptp(draws) / 20)
        return invert(self.tail, q, self.axis, np.quantile(draws, q), width)

    def draw(self, members: Ints, rng: np.random.Generator) -> Floats:
        return self.function(self.base.draw(members, rng))


def _with_turns(function: Callable[[Floats], Floats], x: Floats) -> Floats:
    """Add each turning point of the function, or a point on each side of a pole."""
    signs = np.sign(np.diff(function(x)))
    turns = np.flatnonzero(signs[1:] * signs[:-1] < 0)
    low, best, high, each = x[turns], x[turns + 1], x[turns + 2], np.arange(len(turns))
    for _ in range(ZOOMS if len(turns) else 0):
        grid = np.vstack(
            [np.linspace(low, best, ZOOM_POINTS, False), np.linspace(best, high, ZOOM_POINTS)]
        )
        top = np.fmax(
            signs[turns] * function(grid[1:-1].ravel()).reshape(-1, len(turns)), -np.inf
        ).argmax(axis=0)
        low, best, high = (grid[top + step, each] for step in range(3))
    return np.union1d(x, best)
