"""A prior of any shape, normalised for the user."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from bayesfold.model.distributions import Distribution
from bayesfold.model.expression import Expr, call, substitute
from bayesfold.model.functions import log
from bayesfold.model.supports import Support


@dataclass(frozen=True)
class Normalised:
    """What integrating a density's shape yields."""

    log_total: float
    cdf: Callable[[Any], Any]
    sf: Callable[[Any], Any]
    ppf: Callable[[Any], Any]


# From a variable, its unnormalised log density and its support. This layer cannot integrate,
# so whoever builds a model supplies one.
Normaliser = Callable[[Expr, Expr, Support], Normalised]


@dataclass(frozen=True)
class Density(Distribution):
    """A density proportional to `shape`, an expression in `variable` alone."""

    variable: Expr
    shape: Expr
    interval: Support
    normalised: Normalised

    @property
    def support(self) -> Support:
        return self.interval

    def log_inside(self, x: Expr) -> Expr:
        return log(substitute(self.shape, {self.variable: x})) - self.normalised.log_total

    def log_tail_inside(self, x: Expr, upper: bool) -> Expr:
        return log(call(self.normalised.sf if upper else self.normalised.cdf, x))

    def quantile(self, q: Expr) -> Expr:
        return call(self.normalised.ppf, q)
