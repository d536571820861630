"""Distributions over a listed set of numbers or labels."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesfold.arrays import Floats
from bayesfold.model.distributions import Distribution, Modified, Requirement
from bayesfold.model.expression import Expr, call, number, total
from bayesfold.model.functions import equal, log, square, times
from bayesfold.model.modifiers import SUMS_TO_ONE, log_mass
from bayesfold.model.supports import NON_NEGATIVE, PROBABILITY, Condition, Members, Support


def _listed_support(values: Floats) -> Support:
    whole = bool(np.all(values == np.floor(values)))
    return Support(number(values[0]), number(values[-1]), whole, members=Members(values))


@dataclass(frozen=True, eq=False)
class Choice(Distribution):
    """Distinct `values`, in rising order, with fixed probabilities that sum to 1."""

    values: Floats
    probabilities: Floats

    @cached_property
    def support(self) -> Support:
        return _listed_support(self.values)

    def _mass(self, x: Floats) -> Floats:
        return np.asarray(self.probabilities[Members(self.values).position(x)])

    def _below(self, x: Floats) -> Floats:
        return np.asarray(np.cumsum(self.probabilities)[Members(self.values).position(x)])

    def _above(self, x: Floats) -> Floats:
        above = np.append(np.cumsum(self.probabilities[:0:-1])[::-1], 0.0)
        return np.asarray(above[Members(self.values).position(x)])

    def _quantile(self, q: Floats) -> Floats:
        return np.asarray(self.values[np.searchsorted(np.cumsum(self.probabilities)[:-1], q)])

    def log_inside(self, x: Expr) -> Expr:
        return log(call(self._mass, x))

    def log_tail_inside(self, x: Expr, upper: bool) -> Expr:
        return log(call(self._above if upper else self._below, x))

    def quantile(self, q: Expr) -> Expr:
        return call(self._quantile, q)

    def mean(self) -> Expr:
        return number(float(self.probabilities @ self.values))

    def variance(self) -> Expr:
        return number(float(self.probabilities @ (self.values - self.mean().value) ** 2))


@dataclass(frozen=True, eq=False)
class Weighted(Distribution):
    """Distinct `values`, in rising order, with weights that are expressions.

    With `labels`, the values are the positions 0, 1, ... of those labels, and the weights must
    sum to 1 as they stand.
    """

    values: Floats
    weights: tuple[Expr, ...]
    labels: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return "Categorical" if self.labels else "Choice"

    @cached_property
    def support(self) -> Support:
        return _listed_support(self.values)

    @cached_property
    def _pairs(self) -> list[tuple[float, Expr]]:
        scale = 1.0 if self.labels else total(self.weights)
        return [(float(v), w / scale) for v, w in zip(self.values, self.weights, strict=True)]

    def requirements(self) -> list[Requirement]:
        if not self.labels:
            return [Requirement(w, NON_NEGATIVE, "Choice's weight") for w in self.weights]
        each = [Requirement(w, PROBABILITY, "Categorical's probability") for w in self.weights]
        whole = Requirement(total(self.weights), SUMS_TO_ONE, "the sum of the probabilities")
        return [*each, whole]

    def conditions(self, x: Expr) -> list[Condition]:
        if not self.labels:
            return super().conditions(x)
        listed = ", ".join(self.labels[:8]) + ", ..." * (len(self.labels) > 8)
        return [Condition(x >= 0, f"one of {listed}")]

    def log_inside(self, x: Expr) -> Expr:
        return total(times(equal(x, value), log(p)) for value, p in self._pairs)

    def log_tail_inside(self, x: Expr, upper: bool) -> Expr:
        return log(total((x < value if upper else x >= value) * p for value, p in self._pairs))

    def mean(self) -> Expr:
        return total(value * p for value, p in self._pairs)

    def variance(self) -> Expr:
        mean = self.mean()
        return total(square(value - mean) * p for value, p in self._pairs)


@dataclass(frozen=True, eq=False)
class Sliced(Modified):
    """The centres of `count` equal slices of `base`, each with its slice's probability."""

    low: float
    high: float
    count: int

    @property
    def width(self) -> float:
        return (self.high - self.low) / self.count

    @cached_property
    def support(self) -> Support:
        odd = 2.0 * np.arange(self.count) + 1
        return _listed_support(self.low + (self.high - self.low) * odd / (2 * self.count))

    def landmarks(self) -> list[Expr]:
        return []

    @cached_property
    def log_whole(self) -> Expr:
        return log_mass(self.base, number(self.low), number(self.high))

    def _share(self, low: Expr, high: Expr) -> Expr:
        return log_mass(self.base, low, high) - self.log_whole

    def log_inside(self, x: Expr) -> Expr:
        return self._share(x - self.width / 2, x + self.width / 2)

    def log_tail_inside(self, x: Expr, upper: bool) -> Expr:
        edge = self.low + self.width * call(np.round, (x - self.low) / self.width + 1e-9)
        return (
            self._share(edge, number(self.high)) if upper else self._share(number(self.low), edge)
        )
