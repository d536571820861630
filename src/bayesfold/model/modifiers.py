"""Distributions made from other distributions."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import Any

import numpy as np

from bayesfold.model.distributions import Distribution, Modified, Requirement
from bayesfold.model.expression import (
    INFINITY,
    MINUS_INFINITY,
    ONE,
    ZERO,
    Expr,
    apply,
    call,
    every,
    number,
    total,
)
from bayesfold.model.functions import (
    equal,
    exp,
    expm1,
    floor,
    log,
    maximum,
    minimum,
    square,
    times,
    where,
)
from bayesfold.model.operations import log1mexp
from bayesfold.model.special_derivatives import with_partial
from bayesfold.model.supports import FLAG, PROBABILITY, REAL, WHOLE, Condition, Members, Support

SUM_SLACK = 1e-9  # weights may miss 1 by rounding, and by no more
SUMS_TO_ONE = Support(number(1 - SUM_SLACK), number(1 + SUM_SLACK), words="1")
LANDMARK_LEVELS = (1e-9, 0.02, 0.5, 0.98, 1 - 1e-9)


def _log_between_partial(position: int, *tails: Expr) -> Expr:
    share = (-1, 1, 1, -1)[position] * exp(tails[position] - call(_log_between, *tails))
    return where(equal(tails[1] < tails[2], position < 2), share, 0)


@with_partial(_log_between_partial)
def _log_between(cdf_low: Any, cdf_high: Any, sf_low: Any, sf_high: Any) -> Any:
    larger = np.minimum(cdf_high, sf_low)  # subtract within the smaller tail
    smaller = np.where(cdf_high < sf_low, cdf_low, sf_high)
    return larger + log1mexp(np.fmin(smaller - larger, 0))


def log_mass(base: Distribution, low: Expr, high: Expr) -> Expr:
    """log P(low < X <= high)."""
    if high is INFINITY:
        return base.log_tail(low, upper=True)
    if low is MINUS_INFINITY:
        return base.log_tail(high, upper=False)
    tails = [base.log_tail(end, upper) for upper in (False, True) for end in (low, high)]
    return call(_log_between, *tails)


def just_below(base: Distribution, x: Expr) -> Expr:
    """A value whose cdf is P(X < x)."""
    if x is MINUS_INFINITY or not (base.support.discrete or base.point_masses):
        return x
    return -floor(-x) - 1 if base.support.whole else call(np.nextafter, x, -math.inf)


@dataclass(frozen=True)
class Truncated(Modified):
    """`base`, given that it lies from `low` to `high`."""

    low: Expr
    high: Expr

    @property
    def name(self) -> str:
        return f"Truncated {self.base.name}"

    @cached_property
    def support(self) -> Support:
        wide = self.base.support
        low = self.low if wide.low is MINUS_INFINITY else maximum(wide.low, self.low)
        high = self.high if wide.high is INFINITY else minimum(wide.high, self.high)
        members = wide.members
        if members is not None and low.is_number and high.is_number:
            members = Members(
                members.values[(members.values >= low.value) & (members.values <= high.value)]
            )
        if wide.whole:
            low, high = -floor(-low), floor(high)
        open_low, open_high = (
            wide.open_low and low is wide.low,
            wide.open_high and high is wide.high,
        )
        return Support(low, high, wide.whole, open_low, open_high, members)

    @cached_property
    def _start(self) -> Expr:
        return just_below(self.base, self.low)

    @cached_property
    def _log_kept(self) -> Expr:
        return log_mass(self.base, self._start, self.high) if self.proper else ZERO

    def conditions(self, x: Expr) -> list[Condition]:
        return self.base.conditions(x) + Support(self.low, self.high).conditions(x)

    def log_inside(self, x: Expr) -> Expr:
        return self.base.log_inside(x) - self._log_kept

    def log_tail_inside(self, x: Expr, upper: bool) -> Expr:
        ends = (x, self.high) if upper else (self._start, x)
        return log_mass(self.base, *ends) - self._log_kept

    def mean(self) -> Expr | None:
        """Known where only a count's zeros are left out, since they add nothing to a moment."""
        wide = self.base.support
        if not (wide.whole and wide.low is ZERO and self.low is ONE and self.high is INFINITY):
            return None
        return (whole := self.base.mean()) and whole * exp(-self._log_kept)

    def variance(self) -> Expr | None:
        mean, spread = self.mean(), self.base.variance()
        if mean is None or spread is None:
            return None
        return spread * exp(-self._log_kept) + square(mean) * expm1(self._log_kept)

    def guess(self, q: Expr) -> Expr:
        if not self.proper:
            return number(math.nan)
        below = exp(self.base.log_tail(self._start, upper=False))
        level = below + q * exp(self._log_kept)
        guess = self.base.guess(level)
        well_within = self._log_kept.is_number and self._log_kept.value > -20
        # Far out in a tail the level rounds to 0 or 1. There the density is nearly exponential.
        for end, side, far in ((self.low, 1, level > 1 - 1e-12), (self.high, -1, level < 1e-290)):
            if end is not INFINITY and end is not MINUS_INFINITY and not well_within:
                length = exp(self._log_kept - self.base.log_inside(end))
                guess = where(far, end - side * length * log(1 - q if side > 0 else q), guess)
        return self.clip(guess)


@dataclass(frozen=True)
class Shifted(Modified):
    """`base` plus `by`."""

    by: Expr

    @property
    def name(self) -> str:
        return f"Shifted {self.base.name}"

    @cached_property
    def support(self) -> Support:
        own = self.base.support
        low, high = (
            x if x in (INFINITY, MINUS_INFINITY) else x + self.by for x in (own.low, own.high)
        )
        return replace(own, low=low, high=high)

    def requirements(self) -> list[Requirement]:
        allowed = WHOLE if self.support.whole else REAL
        return [Requirement(self.by, allowed, "Shifted's by"), *self.base.requirements()]

    def conditions(self, x: Expr) -> list[Condition]:
        # Written with <=, an unknown threshold needs only the least value of all the rows.
        return [replace(each, holds=_or_equal(each.holds)) for each in self.support.conditions(x)]

    def landmarks(self) -> list[Expr]:
        return [each + self.by for each in self.base.landmarks()]

    def log_inside(self, x: Expr) -> Expr:
        return self.base.log_inside(x - self.by)

    def log_tail_inside(self, x: Expr, upper: bool) -> Expr:
        return self.log_tail(x, upper)

    def log_tail(self, x: Expr, upper: bool) -> Expr:
        return self.base.log_tail(x if x in (INFINITY, MINUS_INFINITY) else x - self.by, upper)

    def quantile(self, q: Expr) -> Expr | None:
        return (found := self.base.quantile(q)) and found + self.by

    def guess(self, q: Expr) -> Expr:
        return self.base.guess(q) + self.by

    def mean(self) -> Expr | None:
        return (found := self.base.mean()) and found + self.by

    def variance(self) -> Expr | None:
        return self.base.variance()


def _or_equal(test: Expr) -> Expr:
    """The same test, with a < that involves parameters written as a <=."""
    if test.op != "<" or not test.parameters:
        return test
    low, high = test.args
    if low.parameters:
        return low <= call(np.nextafter, high, -math.inf)
    return call(np.nextafter, low, math.inf) <= high


@dataclass(frozen=True)
class Censored(Modified):
    """`base`, where a row whose flag is 1 lies beyond its value."""

    right: Expr
    left: Expr

    @property
    def name(self) -> str:
        return self.base.name

    @property
    def support(self) -> Support:
        return self.base.support

    def requirements(self) -> list[Requirement]:
        flags = [Requirement(flag, FLAG, "Censored's flag") for flag in (self.right, self.left)]
        either = Requirement(self.right + self.left, FLAG, "the sum of Censored's two flags")
        return [*flags, either, *self.base.requirements()]

    def conditions(self, x: Expr) -> list[Condition]:
        # A censored value may lie on an open end, or past an end that depends on parameters.
        censored = self.right + self.left
        fixed = self.support
        fixed = replace(fixed, low=MINUS_INFINITY) if fixed.low.parameters else fixed
        fixed = replace(fixed, high=INFINITY) if fixed.high.parameters else fixed
        closed = replace(fixed, open_low=False, open_high=False).conditions(x)
        exact = self.base.conditions(x)
        return closed + [replace(c, holds=where(censored, 1, c.holds)) for c in exact]

    def log_inside(self, x: Expr) -> Expr:
        below = self.base.log_tail(just_below(self.base, x), upper=False)
        above = self.base.log_tail(x, upper=True)
        return where(self.right, above, where(self.left, below, self.base.log_inside(x)))

    def log_tail_inside(self, x: Expr, upper: bool) -> Expr:
        return self.base.log_tail_inside(x, upper)


@dataclass(frozen=True)
class IntervalCensored(Censored):
    """`base`, where a row lies above its value and at most at `upper`, unless those are equal.

    `right` flags the rows with no upper end, and `between` those with two ends.
    """

    upper: Expr
    between: Expr

    @classmethod
    def of(cls, base: Distribution, x: Expr, upper: Expr) -> IntervalCensored:
        return cls(base, equal(upper, math.inf), ZERO, upper, (x < upper) * (upper < math.inf))

    def requirements(self) -> list[Requirement]:
        return self.base.requirements()

    def conditions(self, x: Expr) -> list[Condition]:
        # An interval need only reach into the support.
        support, exact = self.support, equal(x, self.upper)
        found = [Condition(x <= self.upper, "an upper end that is not below the lower")]
        bare = not (support.discrete or self.point_masses or support.low.parameters)
        reach = Support(low=support.low, open_low=bare).conditions(self.upper)
        reach += Support(high=support.high, open_high=not support.high.parameters).conditions(x)
        found += [replace(each, holds=where(exact, 1, each.holds)) for each in reach]
        return found + [
            replace(each, holds=where(1 - exact, 1, each.holds)) for each in self.base.conditions(x)
        ]

    def log_inside(self, x: Expr) -> Expr:
        above, within = self.base.log_tail(x, upper=True), log_mass(self.base, x, self.upper)
        return where(self.right, above, where(self.between, within, self.base.log_inside(x)))


@dataclass(frozen=True)
class Mixture(Distribution):
    """One of `components`, chosen with probabilities `weights`."""

    weights: tuple[Expr, ...]
    components: tuple[Distribution, ...]

    @property
    def name(self) -> str:
        return "Mixture"

    @property
    def parts(self) -> tuple[Distribution, ...]:
        return self.components

    @cached_property
    def support(self) -> Support:
        each = [component.support for component in self.components]
        lows, highs = {s.low: None for s in each}, {s.high: None for s in each}
        low = MINUS_INFINITY if MINUS_INFINITY in lows else reduce(minimum, lows)
        high = INFINITY if INFINITY in highs else reduce(maximum, highs)
        listed = [s.members.values for s in each if s.members is not None]
        members = Members(np.unique(np.concatenate(listed))) if len(listed) == len(each) else None
        open_low = all(s.open_low for s in each if s.low is low)
        open_high = all(s.open_high for s in each if s.high is high)
        return Support(low, high, all(s.whole for s in each), open_low, open_high, members)

    def requirements(self) -> list[Requirement]:
        each = [Requirement(weight, PROBABILITY, "Mixture's weight") for weight in self.weights]
        whole = Requirement(total(self.weights), SUMS_TO_ONE, "the sum of Mixture's weights")
        return [*each, whole, *super().requirements()]

    def landmarks(self) -> list[Expr]:
        marks = [part.guess(number(q)) for part in self.components for q in LANDMARK_LEVELS]
        return marks + super().landmarks()

    def _blend(self, logs: list[Expr]) -> Expr:
        terms = [log(weight) + value for weight, value in zip(self.weights, logs, strict=True)]
        return reduce(partial(apply, "logaddexp"), terms)

    def log_inside(self, x: Expr) -> Expr:
        shared = {condition.holds for condition in self.conditions(x)}
        logs = []
        for part in self.components:
            inside = every(c.holds for c in part.conditions(x) if c.holds not in shared)
            logs.append(where(inside, part.log_inside(x), -math.inf))
        return self._blend(logs)

    def log_tail_inside(self, x: Expr, upper: bool) -> Expr:
        return self._blend([part.log_tail(x, upper) for part in self.components])

    def guess(self, q: Expr) -> Expr:
        # Each component gets an equal share of the guesses, however small its weight.
        position = floor(q * len(self.components))
        within = minimum(maximum(q * len(self.components) - position, 0.001), 0.999)
        return total(
            times(equal(position, n), p.guess(within)) for n, p in enumerate(self.components)
        )

    def _average(self, values: list[Expr]) -> Expr:
        return total(map(times, self.weights, values, strict=True))

    def pooled(self, means: list[Expr], variances: list[Expr]) -> tuple[Expr, Expr]:
        """The mean and the variance, from those of the components."""
        mean = self._average(means)
        return mean, self._average(variances) + self._average([square(x - mean) for x in means])

    @cached_property
    def _moments(self) -> tuple[Expr, Expr] | None:
        means = [found for part in self.components if (found := part.mean())]
        variances = [found for part in self.components if (found := part.variance())]
        known = len(means) == len(variances) == len(self.components)
        return self.pooled(means, variances) if known else None

    def mean(self) -> Expr | None:
        return self._moments and self._moments[0]

    def variance(self) -> Expr | None:
        return self._moments and self._moments[1]
