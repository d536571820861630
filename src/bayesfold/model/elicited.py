"""A family's own two arguments, from a mean and an sd or from a central interval."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from bayesfold.bisection import last_before_change
from bayesfold.model.distributions import FAMILIES, Plain, Requirement
from bayesfold.model.expression import ONE, ZERO, Expr, call, number, parameter
from bayesfold.model.functions import exp, log, log1p, sqrt, square
from bayesfold.model.program import Program
from bayesfold.model.supports import POSITIVE, Support

MISS = 1e-6  # the share by which a solution's tails may differ from those asked for
_SHAPE = parameter("#shape")
_SHAPES = 1e-2, 1e12  # between these, a Gamma's quantiles neither underflow nor run together

Arguments = tuple[Expr, Expr]


@dataclass(frozen=True)
class ByMoments(Plain):
    """A family whose arguments come from a `stated` mean and sd, which must be valid too."""

    stated: Arguments

    def __reduce__(self) -> tuple[object, ...]:
        return by_moments, (self.name, *self.stated)

    def requirements(self) -> list[Requirement]:
        (mean, sd), values = self.stated, self.family.support
        means = replace(values, whole=False) if isinstance(values, Support) else None
        roles = {"sd": (sd, POSITIVE), "mean": (mean, POSITIVE if self.name == "Pareto" else means)}
        own = [Requirement(x, ok, f"{self.name}'s {key}") for key, (x, ok) in roles.items() if ok]
        if limit := _SD_LIMITS.get(self.name):
            return own + [replace(each, role=limit + each.role) for each in super().requirements()]
        return own + super().requirements()


def by_moments(name: str, mean: Expr, sd: Expr) -> Plain:
    arguments = FROM_MOMENTS[name](mean, sd)
    law = Plain(FAMILIES[name], arguments)
    return law if name == "Normal" else ByMoments(law.family, arguments, (mean, sd))


def _root(test: Callable[[Any], Any], low: float, high: float) -> Expr:
    """Where the test changes its answer."""
    with np.errstate(all="ignore"):
        return number(last_before_change(test, np.array([low]), np.array([high]))[0])


def _weibull_shape(variation: Any) -> Any:
    """The shape with this ratio of sd to mean, by Newton's method in the log of its inverse."""
    wanted = np.log1p(np.square(variation))
    inverse = np.sqrt(wanted) / 1.28 + wanted / 2
    for _ in range(6):  # from that start, enough to reach rounding
        found = special.gammaln(1 + 2 * inverse) - 2 * special.gammaln(1 + inverse)
        slope = 2 * inverse * (special.psi(1 + 2 * inverse) - special.psi(1 + inverse))
        inverse = inverse * (wanted / found) ** (found / slope)
    # For a narrow law those differences have no digits, and two terms of a series will do.
    first = np.sqrt(wanted / special.zeta(2))
    series = first * (1 + first * special.zeta(3) / special.zeta(2))
    return 1 / np.where(first < 1e-4, series, inverse)


def _weibull(mean: Expr, sd: Expr) -> Arguments:
    shape = call(_weibull_shape, sd / mean)
    return shape, mean / call(special.gamma, 1 + 1 / shape)


def _log_normal(mean: Expr, sd: Expr) -> Arguments:
    variance = log1p(square(sd / mean))
    return log(mean) - variance / 2, sqrt(variance)


def _beta(mean: Expr, sd: Expr) -> Arguments:
    size = mean * (1 - mean) / square(sd) - 1
    return mean * size, (1 - mean) * size


def _pareto(mean: Expr, sd: Expr) -> Arguments:
    shape = 1 + sqrt(1 + square(mean / sd))
    return shape, mean * (1 - 1 / shape)


_GUMBEL_SCALE = math.sqrt(6) / math.pi
FROM_MOMENTS: dict[str, Callable[[Expr, Expr], Arguments]] = {
    "Normal": lambda mean, sd: (mean, sd),
    "Laplace": lambda mean, sd: (mean, sd / math.sqrt(2)),
    "Logistic": lambda mean, sd: (mean, sd * (math.sqrt(3) / math.pi)),
    "Gumbel": lambda mean, sd: (mean - np.euler_gamma * _GUMBEL_SCALE * sd, _GUMBEL_SCALE * sd),
    "Uniform": lambda mean, sd: (mean - math.sqrt(3) * sd, mean + math.sqrt(3) * sd),
    "LogNormal": _log_normal,
    "Gamma": lambda mean, sd: (square(mean / sd), mean / square(sd)),
    "InverseGamma": lambda mean, sd: (2 + square(mean / sd), mean * (1 + square(mean / sd))),
    "Weibull": _weibull,
    "Pareto": _pareto,
    "Beta": _beta,
    "NegativeBinomial": lambda mean, sd: (mean, square(mean) / (square(sd) - mean)),
}
_SD_LIMITS = {
    "Beta": "the sd must be below sqrt(mean * (1 - mean)), since ",
    "NegativeBinomial": "the sd must be above sqrt(mean), since ",
}


def _line(name: str, low: Expr, high: Expr, tail: float) -> Arguments:
    """The location and scale that move the standard member's interval to this one."""
    standard = Plain(FAMILIES[name], (ZERO, ONE))
    first, last = (standard.guess(number(q)) for q in (tail, 1 - tail))
    scale = (high - low) / (last - first)
    return low - scale * first, scale


def _shape_and_scale(name: str, low: Expr, high: Expr, tail: float) -> Arguments:
    """The ratio of the ends sets the shape."""
    standard = Plain(FAMILIES[name], (_SHAPE, ONE))
    ends = Program(*(standard.guess(number(q)) for q in (tail, 1 - tail)))
    shape = _root(lambda x: np.divide(*ends({_SHAPE.value: x})) > (low / high).value, *_SHAPES)
    scale = high / float(ends({_SHAPE.value: np.float64(shape.value)})[1])
    return shape, 1 / scale if name == "Gamma" else scale


def _beta_between(name: str, low: Expr, high: Expr, tail: float) -> Arguments:
    def first(b: Any) -> Any:
        return special.btdtria(tail, b, low.value)

    second = _root(lambda b: special.betaincc(first(b), b, high.value) < tail, 1e-4, 1e14)
    return call(first, second), second


def _uniform_between(name: str, low: Expr, high: Expr, tail: float) -> Arguments:
    if name == "LogUniform":
        first, last = _uniform_between("Uniform", log(low), log(high), tail)
        return exp(first), exp(last)
    start, width = _line(name, low, high, tail)
    return start, start + width


FROM_INTERVAL: dict[str, Callable[[str, Expr, Expr, float], Arguments]] = {
    **dict.fromkeys(["Normal", "Cauchy", "Laplace", "Logistic", "Gumbel"], _line),
    **dict.fromkeys(["Uniform", "LogUniform"], _uniform_between),
    **dict.fromkeys(["Gamma", "InverseGamma", "Weibull", "Pareto"], _shape_and_scale),
    "LogNormal": lambda name, low, high, tail: _line("Normal", log(low), log(high), tail),
    "Beta": _beta_between,
}


def by_interval(name: str, low: float, high: float, mass: float) -> Plain | None:
    """The member with this `mass` between the ends and equal tails beyond them, if there is one."""
    tail, ends = (1 - mass) / 2, (number(low), number(high))
    law = Plain(FAMILIES[name], FROM_INTERVAL[name](name, *ends, tail))
    tails = [exp(law.log_tail(end, upper)) for end, upper in zip(ends, (False, True), strict=True)]
    return (
        law if all(each.is_number and abs(each.value / tail - 1) < MISS for each in tails) else None
    )
