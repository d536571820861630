"""One unknown, and the unbounded coordinate in which it is integrated."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from bayesfold.arrays import Floats
from bayesfold.model.expression import ZERO, Expr, apply, call, parameter
from bayesfold.model.functions import exp, softplus
from bayesfold.model.program import Program

LARGEST = 1e100  # squares and products of values this large still fit a double
LARGEST_LOG = 230.0  # its logarithm
LARGEST_WHOLE = 2.0**52  # past this, doubles skip whole numbers
NEAREST = 1e-12  # a value this close to a bound, relative to the bound, still has 4 digits


@dataclass(frozen=True, eq=False)
class Axis:
    """A coordinate u maps to the natural value x, rising: x = u, low + exp(u), or a logistic.

    On a discrete axis u is x, or with `values` a position among them. `span` is the range of u
    where the prior and the data suggest looking. The density may jump, kink or oscillate along
    a `rough` axis. On a continuous one, only `point_masses` have a probability of their own.
    """

    name: str
    low: float = -math.inf
    high: float = math.inf
    discrete: bool = False
    values: Floats | None = None
    span: tuple[float, float] = (-3.0, 3.0)
    rough: bool = False
    point_masses: tuple[float, ...] = ()

    @cached_property
    def linear(self) -> bool:
        """Whether the coordinate is not logarithmic."""
        return self.discrete or (self.low == -math.inf and self.high == math.inf)

    def value_of(self, u: Expr) -> Expr:
        if self.values is not None:
            return call(self._listed, u)
        if self.linear:
            return u
        if self.high == math.inf:
            return self.low + exp(u)
        if self.low == -math.inf:
            return self.high - exp(-u)
        return self.low + (self.high - self.low) * apply("logistic", u)

    def log_slope_of(self, u: Expr) -> Expr:
        """log(dx / du)."""
        if self.linear:
            return ZERO
        if math.isinf(self.high - self.low):
            return u if self.high == math.inf else -u
        return u - 2 * softplus(u) + math.log(self.high - self.low)

    def _listed(self, u: Any) -> Any:
        assert self.values is not None
        return self.values[np.clip(u, 0, len(self.values) - 1).astype(int)]

    @cached_property
    def _programs(self) -> tuple[Program, Program]:
        return _programs_of(self.value_of(_U), self.log_slope_of(_U))

    def natural(self, u: Any) -> Any:
        return u if self.linear and self.values is None else self._programs[0]({"u": u})[0]

    def log_slope(self, u: Any) -> Any:
        return 0.0 if self.linear else self._programs[1]({"u": u})[0]

    def coordinate(self, x: Any) -> Any:
        """The inverse of `natural`: infinite past the bounds, and rounded down among `values`."""
        if self.values is not None:
            return np.where(np.isnan(x), np.nan, np.searchsorted(self.values, x, "right") - 1.0)
        if self.linear:
            return x
        with np.errstate(all="ignore"):
            above = np.log(np.maximum(x - self.low, 0)) if self.low > -math.inf else 0.0
            return above - (np.log(np.maximum(self.high - x, 0)) if self.high < math.inf else 0.0)

    @cached_property
    def reach(self) -> tuple[float, float]:
        """The range of u in which doubles can still compute the density."""
        if self.values is not None:
            return 0.0, len(self.values) - 1.0
        if self.linear:
            most = LARGEST_WHOLE if self.discrete else LARGEST
            return max(self.low, -most), min(self.high, most)
        width = self.high - self.low if math.isfinite(self.high - self.low) else 1.0
        low, high = (
            min(LARGEST_LOG, math.log(width / (NEAREST * abs(end))))
            if 0 < abs(end) < math.inf
            else LARGEST_LOG
            for end in (self.low, self.high)
        )
        return -low, high

    def resolution(self, u: Any) -> Any:
        """The step in u that corresponds to the last bit of x."""
        if self.discrete:
            return np.zeros_like(u)
        if self.linear:
            return np.spacing(np.abs(u))
        anchor = self.low if self.low > -math.inf else self.high
        size = np.maximum(np.abs(self.natural(u)), abs(anchor))
        return np.spacing(size) * np.exp(-self.log_slope(u))

    def end(self, upper: bool) -> str:
        """Words such as "sigma goes to 0"."""
        bound = self.high if upper else self.low
        if math.isinf(bound):
            return f"{self.name} {'grows' if upper else 'falls towards minus infinity'}"
        return f"{self.name} goes to {bound:g}"


_U = parameter("u")


@lru_cache(maxsize=64)  # most axes are positive, or from 0 to 1
def _programs_of(value: Expr, log_slope: Expr) -> tuple[Program, Program]:
    return Program(value), Program(log_slope)
