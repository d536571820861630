"""The distribution of an expression in several parameters."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from scipy import special

from bayesfold.arrays import Floats, Ints
from bayesfold.integrate.weighted_points import WeightedPoints
from bayesfold.model.program import Program, evaluate
from bayesfold.questions.averages import Averager, fell_short
from bayesfold.questions.derived import Derived
from bayesfold.questions.question import Question
from bayesfold.threads import quietly

NEIGHBOURS, WINDOWS = np.linspace(-1, 1, 401), (0.4, 0.8, 1.4)  # in normal scores
DENSITY_POINTS = 500_000  # a density is a derivative, so it needs a larger cloud than a cdf
DENSITY_STEP, DENSITY_WINDOW = 0.01, 0.3  # in normal scores
GAP_FACTOR = 30.0  # in a gap, a quantile moves more sds than this for each unit of probability


@dataclass(frozen=True)
class _Ranked:
    """A cloud's values in rising order, and the probability up to each, also by replicate."""

    cloud: WeightedPoints
    values: Floats
    below: Floats
    parts: list[tuple[Floats, Floats]]

    @classmethod
    def of(cls, cloud: WeightedPoints, values: Floats) -> _Ranked:
        order = np.argsort(values)
        values, weights, replicate = values[order], cloud.weights[order], cloud.replicate[order]
        members = [np.flatnonzero(replicate == each) for each in range(cloud.replicates)]
        parts = [(values[rows], np.cumsum(weights[rows]) / weights[rows].sum()) for rows in members]
        return cls(cloud, values, np.cumsum(weights), parts)

    def cdf(self, x: Floats) -> tuple[Floats, Floats]:
        def at(values: Floats, below: Floats) -> Floats:
            count = np.searchsorted(values, x, "right")
            return np.where(count > 0, below[count - 1], 0.0)

        each = np.stack([at(*part) for part in self.parts], axis=-1)
        return np.minimum(at(self.values, self.below), 1), self.cloud.spread(each)

    def quantile(self, q: Floats) -> Floats:
        return np.asarray(self.values[np.searchsorted(self.below[:-1], q)])

    def best_quantile(self, q: Floats, discrete: bool) -> tuple[Floats, Floats]:
        """With its error: in sds, or in probability if it is discrete, far out or in a gap."""
        plain = self.quantile(q)
        error = self.cdf(plain)[1]
        if discrete:
            return plain, error
        low, high = (self.quantile(np.clip(q + side * error, 0, 1)) for side in (-1, 1))
        unit = np.diff(self.quantile(np.array([0.05, 0.95])))[0] / 3.29
        central = (q > 0.049) & (q < 0.951)
        error = np.where(central, np.fmin((high - low) / 2 / unit, GAP_FACTOR * error), error)
        # Where the quantile function is smooth, a polynomial through its neighbours has less noise.
        found = plain
        for window in WINDOWS:
            around = special.ndtr(special.ndtri(q)[:, None] + window * NEIGHBOURS)
            lower, higher = (self.quantile(around) @ _smoother(degree) for degree in (4, 6))
            each = [
                x[np.searchsorted(below[:-1], around)] @ _smoother(6) for x, below in self.parts
            ]
            smooth_error = (
                np.hypot(self.cloud.spread(np.stack(each, axis=-1)), higher - lower) / unit
            )
            better = (smooth_error < error) & (higher >= low) & (higher <= high) & central
            found, error = np.where(better, higher, found), np.where(better, smooth_error, error)
        return found, error


@cache
def _smoother(degree: int) -> Floats:
    """Weights that give a fitted polynomial's value in the middle of NEIGHBOURS."""
    return np.asarray(np.linalg.pinv(np.vander(NEIGHBOURS, degree + 1))[-1])


class Joint(Derived):
    """An expression in several parameters, read off ever larger clouds."""

    def __init__(self, question: Question, averager: Averager) -> None:
        super().__init__(question, averager)
        self._ranked: dict[WeightedPoints, _Ranked] = {}

    def _levels(self) -> Iterator[_Ranked]:
        for cloud in self.averager.point_sets():
            if not cloud.smooth_only:
                if cloud not in self._ranked:
                    values = evaluate(self.question.guarded, self.averager.values(cloud))
                    values = self.question.checked(np.where(cloud.weights > 0, values, 0.0))
                    self._ranked[cloud] = _Ranked.of(cloud, values)
                yield self._ranked[cloud]

    def _settled(self, what: str, errors: Callable[[_Ranked], Floats]) -> _Ranked:
        for ranked in self._levels():
            if (error := errors(ranked).max(initial=0)) <= self.averager.tolerance:
                return ranked
        fell_short(f"{what} of {self.question.text}", error, self.averager.tolerance)
        return ranked

    def _tail(self, x: Floats, upper: bool) -> Floats:
        self.check_decided(list(self._undecided(x)))
        below = self._settled("A probability", lambda ranked: ranked.cdf(x)[1]).cdf(x)[0]
        return 1 - below if upper else below

    def _undecided(self, x: Floats) -> Iterator[tuple[str, float, float]]:
        cloud = next(self._levels()).cloud
        values, program = self.averager.values(cloud), Program(self.question.expression)
        for name, bound, inside in self.question.bounds():
            if (stuck := np.abs(values.get(name, np.nan) - bound) < abs(inside - bound)).any():
                there = {each: value[stuck] for each, value in values.items()}
                moved = there | {name: np.full(stuck.sum(), inside)}
                before, after = (program(at)[0] <= x[:, None] for at in (there, moved))
                yield name, bound, ((before != after) @ cloud.weights[stuck]).max(initial=0)

    @quietly
    def quantile(self, members: Ints, q: Floats) -> Floats:
        discrete = self.axis.discrete
        ranked = self._settled("A quantile", lambda each: each.best_quantile(q, discrete)[1])
        return self.question.finite(ranked.best_quantile(q, discrete)[0])

    @quietly
    def _density(self, x: Floats) -> Floats:
        scores, values = self._smooth_quantiles
        slopes = np.exp(-(scores**2) / 2) / np.sqrt(2 * np.pi) / values[1]
        return np.asarray(np.exp(np.interp(x, values[0], np.log(slopes), -np.inf, -np.inf)))

    @cached_property
    def _smooth_quantiles(self) -> tuple[Floats, Floats]:
        """Normal scores, with the quantile and its slope at each, from local cubic fits."""
        from scipy.signal import savgol_filter

        for ranked in self._levels():
            if len(ranked.values) >= DENSITY_POINTS:
                break
        scores = np.arange(-4.2, 4.2, DENSITY_STEP)
        values = ranked.quantile(special.ndtr(scores))
        window = 2 * round(DENSITY_WINDOW / DENSITY_STEP) + 1
        slopes = savgol_filter(values, window, 3, deriv=1, delta=DENSITY_STEP)
        # Across a gap between modes a cubic overshoots, and plain differences do better.
        plain = np.gradient(values, DENSITY_STEP)
        return scores, np.array([values, np.where(np.abs(slopes / plain - 1) < 0.3, slopes, plain)])

    def draw(self, members: Ints, rng: np.random.Generator) -> Floats:
        values = self.averager.draw(members.size, rng)
        return np.reshape(evaluate(self.question.expression, values), members.shape)
