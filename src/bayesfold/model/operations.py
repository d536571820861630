"""What each operation in an expression computes, on arrays."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from scipy import special

Kernel = Callable[..., Any]

EXP_LIMIT, SINGLE_LIMIT = 700.0, 88.0  # exp overflows just above these, in each precision
STIRLING_FROM = 1e3  # from here two terms of Stirling's series are exact to rounding


def softplus(x: Any) -> Any:
    """log(1 + exp(x)), several times faster than `logaddexp`. Underflow in exp is slow too."""
    if np.ndim(x) and x.dtype == np.float32:  # here NumPy vectorises log, but not log1p
        if not x.max(initial=0) < SINGLE_LIMIT:
            return np.maximum(x, 0) + np.log(1 + np.exp(-abs(x)))
        powers = np.exp(x)
        return np.log(np.add(powers, 1, out=powers), out=powers)
    if np.ndim(x) and x.size and x.max() < EXP_LIMIT:
        powers = np.exp(x)
        return np.log1p(powers, out=powers)
    size = np.minimum(abs(x), EXP_LIMIT)
    return np.maximum(x, 0) + np.log1p(np.exp(-size))


def log1mexp(x: Any) -> Any:
    """log(1 - exp(x)), accurate at both ends."""
    near, far = np.log(-np.expm1(x)), np.log1p(-np.exp(x))
    return np.where(x > -0.7, near, far)


def logaddexp(a: Any, b: Any) -> Any:
    """As NumPy's, from functions that NumPy vectorises."""
    larger, smaller = np.maximum(a, b), np.minimum(a, b)
    gap = np.fmin(smaller - larger, 0)
    return larger + np.log1p(np.exp(gap))


def log_rising(a: Any, k: Any) -> Any:
    """lgamma(a + k) - lgamma(a), without the cancellation that a huge `a` brings."""
    total = a + k
    direct = special.gammaln(total) - special.gammaln(a)
    large = np.minimum(a, total) > STIRLING_FROM
    if not large.any():
        return direct
    series = (a - 0.5) * np.log1p(k / a) + k * (np.log(total) - 1) + (1 / total - 1 / a) / 12
    return np.where(large, series, direct)


def power(base: Any, exponent: Any) -> Any:
    """Where each base meets many exponents, its logarithm is worth taking once."""
    if (
        np.ndim(base)
        and np.ndim(exponent)
        and base.shape != exponent.shape
        and base.min(initial=1) > 0
    ):
        logs = np.log(base) * exponent
        return np.exp(logs, out=logs)
    return np.power(base, exponent)


def times(weight: Any, value: Any) -> Any:
    """A product in which a zero weight beats an infinite or undefined value."""
    if np.asarray(weight).all():
        return weight * value
    return np.where(weight == 0, 0.0, weight * value)


def _as_number(test: Kernel) -> Kernel:
    return lambda *operands: test(*operands).astype(np.float64)


COMPARISONS: dict[str, Kernel] = {
    "<": np.less,
    "<=": np.less_equal,
    "==": np.equal,
    "!=": np.not_equal,
}

KERNELS: dict[str, Kernel] = {
    "add": lambda *terms: reduce(np.add, terms),
    "sub": np.subtract,
    "neg": np.negative,
    "mul": np.multiply,
    "times": times,
    "div": np.divide,
    "pow": power,
    "square": np.square,
    "residual": np.square,  # the square in a Normal density, whose sum over rows has a closed form
    "sqrt": np.sqrt,
    "abs": np.abs,
    "floor": np.floor,
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "logabs": lambda x: np.log(np.abs(x)),
    "log1p": np.log1p,
    "log1m": lambda x: np.log1p(-x),
    "log1mexp": log1mexp,
    "logaddexp": logaddexp,
    "softplus": softplus,
    "logistic": lambda x: 1 / (1 + np.exp(-x)),
    "logit": special.logit,
    "Phi": special.ndtr,
    "probit": special.ndtri,
    "log_Phi": special.log_ndtr,
    "gamma": special.gamma,
    "lgamma": special.gammaln,
    "log_rising": log_rising,
    "sin": np.sin,
    "cos": np.cos,
    "arctan": np.arctan,
    "minimum": np.minimum,
    "maximum": np.maximum,
    "where": np.where,
    "and": _as_number(np.logical_and),
    "or": _as_number(np.logical_or),
    "not": _as_number(np.logical_not),
    **{symbol: _as_number(test) for symbol, test in COMPARISONS.items()},
}
