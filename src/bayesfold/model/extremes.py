"""The generalised extreme value family, in forms that keep their digits through shape 0."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.polynomial.polynomial import polyval
from scipy import special

from bayesfold.arrays import EPSILON
from bayesfold.model.continuous import log1mexp_exp
from bayesfold.model.expression import Expr, call
from bayesfold.model.family import Family
from bayesfold.model.functions import exp, log, square, where
from bayesfold.model.supports import POSITIVE, REAL, Support

SERIES_BELOW, TERMS = 0.05, 16  # there, that many terms of each series are exact to rounding
ENDLESS = 1e-3  # nearer to 0, the density underflows long before the support's distant end
BEYOND = 1e6  # the ratio past the support's end: tails are then 0 or 1, and slopes stay defined


@dataclass(frozen=True)
class Log1pRatio:
    """The derivative of log(1 + u) / u of this `order`.

    A density stops just short of u = -1, which rounding may pass. The tails go on `beyond`.
    """

    order: int
    beyond: bool
    steps = 6  # it takes as long as this many plain operations

    def __call__(self, u: Any) -> Any:
        u = u if self.beyond and not self.order else np.maximum(u, EPSILON - 1)
        found = np.log1p(u) / u
        found = np.fmin(found, BEYOND) if self.beyond else found
        if not self.order:
            return found if np.all(u) else np.where(u == 0, 1.0, found)
        for n in range(1, self.order + 1):
            found = (-math.factorial(n - 1) / (-1 - u) ** n - n * found) / u
        powers = np.arange(TERMS) + self.order
        series = (-1) ** powers * special.perm(powers, self.order) / (powers + 1)
        return np.where(abs(u) < SERIES_BELOW, polyval(u, series), found)

    def partial(self, position: int, u: Expr) -> Expr:
        return call(Log1pRatio(self.order + 1, self.beyond), u)


def _gumbel_score(x: Expr, loc: Expr, scale: Expr, shape: Expr, beyond: bool = True) -> Expr:
    """The value with the same cdf under the standard Gumbel."""
    z = (x - loc) / scale
    return z * call(Log1pRatio(0, beyond), shape * z)


def _log_density(x: Expr, loc: Expr, scale: Expr, shape: Expr) -> Expr:
    score = _gumbel_score(x, loc, scale, shape, beyond=False)
    return -log(scale) - (1 + shape) * score - exp(-score)


def _quantile(q: Expr, loc: Expr, scale: Expr, shape: Expr) -> Expr:
    score = -log(-log(q))
    return loc + scale * score * call(special.exprel, shape * score)


def _standard_mean(shape: Any) -> Any:
    """(gamma(1 - shape) - 1) / shape, from the series of lgamma(1 - shape) / shape."""
    powers = np.arange(2, TERMS)
    slope = np.euler_gamma + shape * polyval(shape, special.zeta(powers) / powers)
    direct = (special.gamma(1 - shape) - 1) / shape
    return np.where(abs(shape) < SERIES_BELOW, slope * special.exprel(shape * slope), direct)


def _standard_variance(shape: Any) -> Any:
    """(gamma(1 - 2 shape) - gamma(1 - shape)^2) / shape^2, likewise."""
    powers, first = np.arange(2, TERMS), special.gamma(1 - shape) ** 2
    bend = polyval(shape, special.zeta(powers) * (2**powers - 2) / powers)
    series = first * bend * special.exprel(shape**2 * bend)
    direct = (special.gamma(1 - 2 * shape) - first) / shape**2
    return np.where(abs(shape) < SERIES_BELOW, series, direct)


def _support(loc: Expr, scale: Expr, shape: Expr) -> Support:
    end = loc - scale / shape
    return Support(where(shape > ENDLESS, end, -math.inf), where(shape < -ENDLESS, end, math.inf))


GEV = Family(
    "GEV",
    {"loc": REAL, "scale": POSITIVE, "shape": REAL},
    _support,
    _log_density,
    log_cdf=lambda *given: -exp(-_gumbel_score(*given)),
    log_sf=lambda *given: log1mexp_exp(-_gumbel_score(*given)),
    quantile=_quantile,
    mean=lambda loc, scale, shape: where(
        shape < 1, loc + scale * call(_standard_mean, shape), math.inf
    ),
    variance=lambda loc, scale, shape: where(
        shape < 0.5, square(scale) * call(_standard_variance, shape), math.inf
    ),
    fades=True,
)
