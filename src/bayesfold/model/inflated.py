"""Mixtures with point masses: hurdles, and the inflation of zeros and ones."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

from bayesfold.model.distributions import Distribution
from bayesfold.model.expression import MINUS_INFINITY, ZERO, Expr, apply, every, number, total
from bayesfold.model.functions import equal, log, where
from bayesfold.model.modifiers import Mixture
from bayesfold.model.supports import Condition, Support


@dataclass(frozen=True)
class PointMass(Distribution):
    """Always `value`."""

    value: float

    @property
    def name(self) -> str:
        return f"{self.value:.12g}"

    @property
    def support(self) -> Support:
        return Support(self.mean(), self.mean(), whole=self.value % 1 == 0)

    def log_inside(self, x: Expr) -> Expr:
        return ZERO

    def log_tail_inside(self, x: Expr, upper: bool) -> Expr:
        return self.log_tail(x, upper)

    def log_tail(self, x: Expr, upper: bool) -> Expr:
        return log(x < self.value if upper else x >= self.value)

    def quantile(self, q: Expr) -> Expr:
        return self.mean()

    def mean(self) -> Expr:
        return number(self.value)

    def variance(self) -> Expr:
        return ZERO


@dataclass(frozen=True)
class Inflated(Mixture):
    """Some components are point masses. Beside counts, they add to a count's own probability.

    Beside continuous ones, `log_inside` is a probability at a point mass and a density elsewhere.
    """

    @cached_property
    def _chances(self) -> dict[float, Expr]:
        pairs = list(zip(self.weights, self.components, strict=True))
        points = dict.fromkeys(part for part in self.components if isinstance(part, PointMass))
        return {point.value: total(w for w, part in pairs if part == point) for point in points}

    @cached_property
    def others(self) -> Mixture:
        """The other components, whose weights sum to less than 1."""
        pairs = zip(self.weights, self.components, strict=True)
        return Mixture(*zip(*(p for p in pairs if not isinstance(p[1], PointMass)), strict=True))

    @cached_property
    def _rest(self) -> tuple[Expr, Distribution]:
        """A log weight and a distribution. A lone one is spared a mixture's tests and searches."""
        [weight, *more], [first, *_] = self.others.weights, self.others.components
        return (ZERO, self.others) if more else (log(weight), first)

    @property
    def point_masses(self) -> tuple[float, ...]:
        return () if self.support.discrete else tuple(sorted(self._chances))

    def landmarks(self) -> list[Expr]:
        return self._rest[1].landmarks()

    def conditions(self, x: Expr) -> list[Condition]:
        at_one = total(equal(x, value) for value in self._chances)
        listed = " or ".join(f"{value:.12g}" for value in self._chances)
        return [
            replace(each, holds=where(at_one, 1, each.holds), need=f"{listed}, or {each.need}")
            for each in self._rest[1].conditions(x)
        ]

    def log_inside(self, x: Expr) -> Expr:
        log_weight, rest = self._rest
        found = log_weight + rest.log_inside(x)
        for value, chance in self._chances.items():
            own = rest.log_density(number(value)) if rest.support.discrete else MINUS_INFINITY
            both = apply("logaddexp", log(chance), log_weight + own)
            found = where(equal(x, value), log(chance) if own is MINUS_INFINITY else both, found)
        return found

    def log_density(self, x: Expr) -> Expr:
        return where(every(c.holds for c in self.conditions(x)), self.log_inside(x), -math.inf)

    def log_tail(self, x: Expr, upper: bool) -> Expr:
        return self.log_tail_inside(x, upper)  # which holds everywhere

    def guess(self, q: Expr) -> Expr:
        return super().guess(q) if self.support.discrete else self._rest[1].guess(q)
