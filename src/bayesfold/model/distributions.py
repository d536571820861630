"""Distributions whose arguments are expressions: the common interface, and plain families."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

from scipy import special

from bayesfold.errors import ModelError
from bayesfold.model.continuous import CONTINUOUS
from bayesfold.model.counts import COUNTS
from bayesfold.model.expression import (
    INFINITY,
    MINUS_INFINITY,
    ONE,
    ZERO,
    Expr,
    call,
    number,
    substitute,
)
from bayesfold.model.extremes import GEV
from bayesfold.model.family import Family
from bayesfold.model.functions import floor, maximum, minimum, sqrt, where
from bayesfold.model.supports import NON_NEGATIVE, POSITIVE, Condition, Support

FAMILIES = {family.name: family for family in [*CONTINUOUS, GEV, *COUNTS]}


@dataclass(frozen=True)
class Requirement:
    """An argument and the values that it may take. `role` is words such as "Normal's sigma"."""

    value: Expr
    allowed: Support
    role: str


class Distribution(ABC):
    """Every method returns an expression, so one evaluator serves priors, data and predictions."""

    @property
    def name(self) -> str:
        return type(self).__name__

    @property
    @abstractmethod
    def support(self) -> Support: ...

    @abstractmethod
    def log_inside(self, x: Expr) -> Expr:
        """The log density or mass, right only where all of `conditions` hold."""

    @abstractmethod
    def log_tail_inside(self, x: Expr, upper: bool) -> Expr:
        """log P(X > x) if `upper`, else log P(X <= x), right only inside the support."""

    @property
    def proper(self) -> bool:
        return all(part.proper for part in self.parts)

    @property
    def parts(self) -> tuple[Distribution, ...]:
        """The distributions that this one is made from."""
        return ()

    @property
    def point_masses(self) -> tuple[float, ...]:
        """The values with a probability of their own, where all others have a density."""
        return tuple(value for part in self.parts for value in part.point_masses)

    def requirements(self) -> list[Requirement]:
        return [requirement for part in self.parts for requirement in part.requirements()]

    def conditions(self, x: Expr) -> list[Condition]:
        return self.support.conditions(x)

    def landmarks(self) -> list[Expr]:
        """Values near which the density may have a feature too narrow to be found by chance."""
        return [landmark for part in self.parts for landmark in part.landmarks()]

    def quantile(self, q: Expr) -> Expr | None:
        return None

    def mean(self) -> Expr | None:
        return None

    def variance(self) -> Expr | None:
        return None

    def guess(self, q: Expr) -> Expr:
        """A rough quantile, good enough to start a search from. NaN where there is none."""
        if (exact := self.quantile(q)) is not None:
            return exact
        mean, variance = self.mean(), self.variance()
        if mean is None or variance is None:
            return self.support.low + q * (self.support.high - self.support.low)
        return self.clip(mean + sqrt(variance) * call(special.ndtri, q))

    def clip(self, x: Expr) -> Expr:
        return minimum(maximum(x, self.support.low), self.support.high)

    def log_density(self, x: Expr) -> Expr:
        return where(self.support.contains(x), self.log_inside(x), -math.inf)

    def log_tail(self, x: Expr, upper: bool) -> Expr:
        support = self.support
        if x is INFINITY or x is MINUS_INFINITY:
            return MINUS_INFINITY if upper == (x is INFINITY) else ZERO
        inside = self.log_tail_inside(self.clip(floor(x) if support.whole else x), upper)
        if not support.discrete:
            return inside
        return where(x < support.low, 0.0 if upper else -math.inf, inside)


@dataclass(frozen=True, eq=False)
class Modified(Distribution):
    """Made from one other."""

    base: Distribution

    @property
    def parts(self) -> tuple[Distribution, ...]:
        return (self.base,)


@dataclass(frozen=True)
class Plain(Distribution):
    """One family with its arguments."""

    family: Family
    arguments: tuple[Expr, ...]

    @property
    def name(self) -> str:
        return self.family.name

    @cached_property
    def support(self) -> Support:
        support = self.family.support
        return support if isinstance(support, Support) else support(*self.arguments)

    @property
    def proper(self) -> bool:
        return self.family.log_cdf is not None

    def __reduce__(self) -> tuple[object, ...]:
        return plain, (self.name, *self.arguments)

    def requirements(self) -> list[Requirement]:
        pairs = zip(self.family.arguments.items(), self.arguments, strict=True)
        return [Requirement(value, allowed, f"{self.name}'s {n}") for (n, allowed), value in pairs]

    def log_inside(self, x: Expr) -> Expr:
        if x not in self._densities:
            self._densities[x] = self.family.log_density(x, *self.arguments)
        return self._densities[x]

    @cached_property
    def _densities(self) -> dict[Expr, Expr]:
        return {}

    def log_tail_inside(self, x: Expr, upper: bool) -> Expr:
        formula = self.family.log_sf if upper else self.family.log_cdf
        if formula is None:
            raise ModelError(f"{self.name}() gives no probabilities. Use a proper distribution.")
        return formula(x, *self.arguments)

    def log_tail(self, x: Expr, upper: bool) -> Expr:
        if self.family.fades and x not in (INFINITY, MINUS_INFINITY):
            return self.log_tail_inside(x, upper)  # with no kink at the ends
        return super().log_tail(x, upper)

    def quantile(self, q: Expr) -> Expr | None:
        return self.family.quantile(q, *self.arguments) if self.family.quantile else None

    def mean(self) -> Expr | None:
        return number(self.family.mean(*self.arguments)) if self.family.mean else None

    def variance(self) -> Expr | None:
        return number(self.family.variance(*self.arguments)) if self.family.variance else None


def plain(name: str, *arguments: Expr) -> Plain:
    return Plain(FAMILIES[name], arguments)


def families_in(law: Distribution) -> Iterator[Plain]:
    if isinstance(law, Plain):
        yield law
    for part in law.parts:
        yield from families_in(part)


def ordered_ends(distribution: Distribution) -> Requirement:
    """The requirement that a distribution's support is not empty."""
    support = distribution.support
    allowed = NON_NEGATIVE if support.discrete else POSITIVE
    unbounded = support.low is MINUS_INFINITY or support.high is INFINITY
    unbounded |= distribution.name == GEV.name  # on one side or the other
    width = ONE if unbounded else support.high - support.low
    return Requirement(width, allowed, f"the width of {distribution.name}'s range")


def rewritten(part: Any, leaves: Mapping[Any, Any]) -> Any:
    """A distribution, or a part of one, with these leaves or plain families replaced."""
    if isinstance(part, Plain) and part in leaves:
        return leaves[part]
    if isinstance(part, Expr):
        return substitute(part, leaves)
    if isinstance(part, tuple):
        return tuple(rewritten(each, leaves) for each in part)
    if isinstance(part, dict):
        return {key: rewritten(each, leaves) for key, each in part.items()}
    if not isinstance(part, Distribution):
        return part
    whole: Any = part  # every distribution is a dataclass
    return replace(
        whole, **{f.name: rewritten(getattr(whole, f.name), leaves) for f in fields(whole)}
    )
