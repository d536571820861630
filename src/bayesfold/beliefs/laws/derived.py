"""The distribution of an expression in the parameters."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from scipy import special

from bayesfold.arrays import Floats, Ints
from bayesfold.beliefs.laws.averages import WORST_ERROR, Averager, fell_short
from bayesfold.beliefs.laws.poles import has_pole
from bayesfold.errors import InferenceError, ModelError
from bayesfold.integrate.axes import Axis
from bayesfold.integrate.cloud import Cloud
from bayesfold.integrate.posterior import Law, resample
from bayesfold.model.expression import Expr, every, walk
from bayesfold.model.functions import equal, square, where
from bayesfold.model.operations import COMPARISONS
from bayesfold.model.prior import Prior
from bayesfold.model.program import Program, evaluate
from bayesfold.model.ranges import range_of
from bayesfold.model.validity import may_be_undefined
from bayesfold.threads import quietly

_WHOLE = frozenset(["<", "<=", "==", "!=", "and", "or", "not"])
NEIGHBOURS, WINDOWS = np.linspace(-1, 1, 401), (0.4, 0.8, 1.4)  # in normal scores
DENSITY_POINTS = 500_000  # a density is a derivative, so it needs a larger cloud than a cdf
DENSITY_STEP, DENSITY_WINDOW = 0.01, 0.3  # in normal scores
GAP_FACTOR = 30.0  # in a gap, a quantile moves more sds than this for each unit of probability
TYPICAL_POINTS = 8  # from which to look for a pole
SMALLEST = 1e-300  # nearer to zero than this, a value has lost its digits


def is_event(node: Expr) -> bool:
    """Whether it is built to be 0 or 1."""
    if node.op == "mul":
        return all(map(is_event, node.args))
    return node.op in _WHOLE or (node.is_number and node.value in (0, 1))


@dataclass(frozen=True)
class Question:
    """An expression, the text that it was read from, and the prior that bounds its parameters."""

    text: str
    expression: Expr
    prior: Prior

    @cached_property
    def axis(self) -> Axis:
        discrete = {each.name for each in self.prior.parameters if each.discrete}
        stepped: set[Expr] = set()
        for node in walk(self.expression):
            inner = node.args[1:] if node.op == "where" else node.args
            if (
                node.op in _WHOLE
                or node.parameters <= discrete
                or (inner and stepped.issuperset(inner))
            ):
                stepped.add(node)
        ranges = self.prior.ranges
        return Axis(self.text, *range_of(self.expression, ranges), self.expression in stepped)

    @cached_property
    def guarded(self) -> Expr:
        """The expression, but NaN wherever a comparison in it has an undefined side."""
        sides = [side for n in walk(self.expression) if n.op in COMPARISONS for side in n.args]
        doubtful = [side for side in sides if may_be_undefined(side, self.prior.ranges)]
        if any(node.op in ("where", "and", "or") for node in walk(self.expression)):
            return self.expression  # the user may have guarded it already
        return where(every(equal(side, side) for side in doubtful), self.expression, math.nan)

    def checked(self, values: Floats) -> Floats:
        if np.isnan(values).any():
            raise ModelError(
                f"{self.text!r} is undefined for some values that the belief allows, as the log of "
                "a negative number is. Guard it with where(...), or narrow the prior."
            )
        return values

    def bounds(self) -> Iterator[tuple[str, float, float]]:
        """Each finite bound of a continuous parameter, with the nearest value that has digits."""
        for each in self.prior.parameters:
            if each.name in self.expression.parameters and not each.discrete:
                for bound, inward in zip(each.range, (1, -1), strict=True):
                    if math.isfinite(bound):
                        yield each.name, bound, bound + inward * max(math.ulp(bound), SMALLEST)

    def finite(self, quantiles: Floats) -> Floats:
        """Of a continuous quantity, an infinite quantile can only be an overflow."""
        if not self.axis.discrete and np.isinf(quantiles).any():
            raise InferenceError(
                f"A quantile of {self.text!r} lies where a parameter is too near its bound, or the "
                "value too large, for the computer's numbers. Use a less extreme prior."
            )
        return quantiles


class Derived(Law):
    """What the laws of expressions share: moments, from averages over the posterior."""

    def __init__(self, question: Question, averager: Averager) -> None:
        self.question, self.averager, self.axis = question, averager, question.axis

    @cached_property
    def _mean(self) -> Floats:
        question, averager = self.question, self.averager
        cloud = next(averager.clouds())
        picks = resample(cloud.log_weights, TYPICAL_POINTS, np.random.default_rng(0))
        typical = {name: x[picks] for name, x in averager.values(cloud).items()}
        if has_pole(question.expression, question.prior, typical):
            return np.array([np.nan])
        values = question.checked(
            evaluate(question.expression, averager.values(cloud)) + 0 * cloud.weights
        )
        values, weights = values[np.isfinite(values)], cloud.weights[np.isfinite(values)]
        middle = np.quantile(values, 0.5, weights=weights, method="inverted_cdf")
        unit = np.abs(values - middle) @ weights  # never more than the sd
        allowed = np.array([averager.tolerance * unit + 4 * np.spacing(abs(middle))])
        offset = question.expression - float(middle)
        return middle + averager.mean(
            f"The mean of {question.text}", offset, {}, lambda *_: allowed
        )

    def check_decided(self, undecided: Sequence[tuple[str, float, float]]) -> None:
        """Values that round to a bound all tie there. Each entry has the chance that it tells."""
        text, tolerance = self.question.text, self.averager.tolerance
        if (error := sum(chance for *_, chance in undecided)) > WORST_ERROR:
            name, bound, _ = max(undecided, key=lambda each: each[2])
            raise InferenceError(
                f"{text!r} cannot be decided: {name} is often too near {bound:g} for a computer to "
                "tell its values apart. Use a less extreme prior, such as Beta(0.5, 0.5) or "
                "Gamma(0.5, 0.001)."
            )
        if error > tolerance:
            fell_short(f"A probability of {text}", error, tolerance)

    def mean(self) -> Floats:
        return self._mean

    def sd(self) -> Floats:
        if not np.isfinite(self._mean[0]):
            return np.array([np.inf])
        deviation, tolerance = (
            square(self.question.expression - float(self._mean[0])),
            self.averager.tolerance,
        )
        what = f"The sd of {self.question.text}"
        variance = self.averager.mean(what, deviation, {}, lambda _, found: 2 * tolerance * found)
        return np.asarray(np.sqrt(variance))


@dataclass(frozen=True)
class _Ranked:
    """A cloud's values in rising order, and the probability up to each, also by replicate."""

    cloud: Cloud
    values: Floats
    below: Floats
    parts: list[tuple[Floats, Floats]]

    @classmethod
    def of(cls, cloud: Cloud, values: Floats) -> _Ranked:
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
        self._ranked: dict[Cloud, _Ranked] = {}

    def _levels(self) -> Iterator[_Ranked]:
        for cloud in self.averager.clouds():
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

    def tail(self, members: Ints, x: Floats, upper: bool) -> Floats:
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
    def density(self, members: Ints, x: Floats) -> Floats:
        if self.axis.discrete:
            below, up_to = self.tail(
                members, np.append(np.nextafter(x, -np.inf), x), False
            ).reshape(2, -1)
            return np.asarray(up_to - below)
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

    def draw(self, member: int, count: int, rng: np.random.Generator) -> Floats:
        values = self.averager.draw(count, rng)
        return np.asarray(evaluate(self.question.expression, values) + np.zeros(count))
