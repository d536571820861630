"""The functions that derivatives call. The `partial` of each is again made of these."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from bayesfold.arrays import EPSILON
from bayesfold.model.expression import Expr, call
from bayesfold.model.operations import STIRLING_FROM, Kernel

FRACTION_BELOW, FRACTION_TERMS = -4.0, 50  # there, that many terms are exact to rounding
SMALLEST_SIZE = 0.01  # an argument nearer to zero is differenced as if it had this size


def with_partial(rule: Callable[..., Expr]) -> Callable[[Kernel], Kernel]:
    """Gives a function its derivatives: `rule` takes a position, and the arguments' expressions."""

    def attach(function: Kernel) -> Kernel:
        vars(function)["partial"] = rule
        return function

    return attach


@dataclass(frozen=True)
class Polygamma:
    """The derivative of the digamma function of this `order`."""

    order: int

    def __call__(self, x: Any) -> Any:
        n = self.order
        return -((-1) ** n) * special.gamma(n + 1) * special.zeta(n + 1, x) if n else special.psi(x)

    def partial(self, position: int, x: Expr) -> Expr:
        return call(Polygamma(self.order + 1), x)


@dataclass(frozen=True)
class PolygammaGap:
    """Polygamma at a + k less that at a, without the cancellation that a huge `a` brings."""

    order: int

    def __call__(self, a: Any, k: Any) -> Any:
        n, polygamma = self.order, Polygamma(self.order)
        direct = polygamma(a + k) - polygamma(a)
        large = np.minimum(a, a + k) > STIRLING_FROM
        if not np.any(large):
            return direct
        log_ratio = np.log1p(k / a)

        def gap(power: int, times: int) -> Any:
            """The same for a derivative of z ** -power."""
            factor = (-1) ** times * special.poch(power, times) * a ** -float(power + times)
            return factor * np.expm1(-(power + times) * log_ratio)

        # digamma(z) = log(z) - 1 / (2 z) - 1 / (12 z^2) + 1 / (120 z^4) - ...
        series = (gap(1, n - 1) if n else log_ratio) - gap(1, n) / 2 - gap(2, n) / 12
        return np.where(large, series + gap(4, n) / 120, direct)

    def partial(self, position: int, a: Expr, k: Expr) -> Expr:
        order = self.order + 1
        return call(Polygamma(order), a + k) if position else call(PolygammaGap(order), a, k)


@dataclass(frozen=True)
class NormalRatio:
    """J(k) / J(k - 1), where J(k) integrates s^k exp(x s - s^2 / 2) over s > 0, and J(-1) is 1.

    For k = 0 it is the reciprocal instead: the inverse Mills ratio, phi(x) / Phi(x). Since
    J(k)' = J(k + 1), its slope is a product of these, which does not cancel in the left tail.
    """

    k: int

    def __call__(self, x: Any) -> Any:
        ratio = np.sqrt(2 / np.pi) / special.erfcx(-x / np.sqrt(2))
        if self.k == 0:
            return ratio
        ratio = np.array(x + ratio)
        for k in range(1, self.k):
            ratio = np.array(x + k / ratio)
        if (far := np.less(x, FRACTION_BELOW)).any():
            fraction, distance = 0.0, -np.asarray(x)[far]
            for k in range(self.k + FRACTION_TERMS, self.k - 1, -1):
                fraction = k / (distance + fraction)
            ratio[far] = fraction
        return ratio

    def partial(self, position: int, x: Expr) -> Expr:
        this, following = call(self, x), call(NormalRatio(self.k + 1), x)
        return this * (following - this) if self.k else -(this * following)


@dataclass(frozen=True)
class Differenced:
    """Central differences of an opaque function, by the arguments at `positions` in turn."""

    function: Kernel
    positions: tuple[int, ...] = ()

    def __call__(self, *arrays: Any) -> Any:
        # This share of each argument balances the errors of truncation and of rounding.
        share = EPSILON ** (1 / (len(self.positions) + 2))
        steps = {n: share * np.maximum(np.abs(arrays[n]), SMALLEST_SIZE) for n in self.positions}

        def differenced(at: list[Any], positions: tuple[int, ...]) -> Any:
            if not positions:
                return self.function(*at)
            n, rest = positions[0], positions[1:]
            ahead, behind = (
                differenced([*at[:n], at[n] + step, *at[n + 1 :]], rest)
                for step in (steps[n], -steps[n])
            )
            return (ahead - behind) / (2 * steps[n])

        return differenced(list(arrays), self.positions)

    def partial(self, position: int, *arguments: Expr) -> Expr:
        positions = tuple(sorted((*self.positions, position)))
        return call(Differenced(self.function, positions), *arguments)
