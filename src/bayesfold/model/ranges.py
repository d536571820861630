"""Interval arithmetic: bounds that an expression certainly keeps, though not always tightly."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from bayesfold.model.expression import Expr
from bayesfold.model.operations import COMPARISONS, KERNELS


class Range(NamedTuple):
    low: float
    high: float


EVERYTHING = Range(-math.inf, math.inf)
_POSITIVE = Range(0.0, math.inf)
_UNIT = Range(0.0, 1.0)

# Functions that rise with each argument, and the least argument that they accept.
_RISING = dict.fromkeys(
    ["add", "exp", "expm1", "softplus", "logistic", "Phi", "log_Phi", "arctan", "floor"], -math.inf
) | {"minimum": -math.inf, "maximum": -math.inf, "log1p": -1}
_RISING |= dict.fromkeys(["log", "sqrt", "logit", "probit"], 0)
_FIXED = {"sin": Range(-1.0, 1.0), "cos": Range(-1.0, 1.0)} | dict.fromkeys(
    [*COMPARISONS, "and", "or", "not"], _UNIT
)


def range_of(root: Expr, known: Mapping[str, Range]) -> Range:
    """Bound `root`, given ranges for its parameters and columns. Others may take any value."""
    with np.errstate(all="ignore"):
        return bounds_from(known, {})(root)


def bounds_from(known: Mapping[str, Range], facts: Mapping[Expr, Range]) -> Callable[[Expr], Range]:
    """Like `range_of`, for many expressions. Some nodes keep to `facts`, whatever their leaves."""
    done: dict[Expr, Range] = {}

    def visit(node: Expr) -> Range:
        if node.is_number:
            return Range(node.value, node.value)
        if node not in done:
            if node.args:
                low, high = _combine(node.op, [visit(arg) for arg in node.args])
            else:
                low, high = known.get(node.value, EVERYTHING)
            if fact := facts.get(node):
                low, high = max(fact.low, low), min(fact.high, high)
            done[node] = Range(float(low), float(high)) if low <= high else EVERYTHING
        return done[node]

    return visit


def _combine(op: str, args: list[Range]) -> Range:
    first, last = args[0], args[-1]
    if op in _FIXED:
        return _FIXED[op]
    if op in _RISING:
        lows = [np.float64(max(arg.low, _RISING[op])) for arg in args]
        return Range(KERNELS[op](*lows), KERNELS[op](*[np.float64(arg.high) for arg in args]))
    match op:
        case "neg":
            return Range(-first.high, -first.low)
        case "sub":
            return Range(first.low - last.high, first.high - last.low)
        case "mul" | "times":
            return _product(first, last)
        case "div" if last.low >= 0 and last.high > 0:
            return _product(first, Range(1 / last.high, 1 / last.low if last.low else math.inf))
        case "abs" | "square" | "residual":
            least, most = max(first.low, -first.high, 0.0), max(-first.low, first.high)
            return Range(KERNELS[op](least), KERNELS[op](most))
        case "pow" if first.low >= 0:
            corners = [np.power(base, exponent) for base in first for exponent in last]
            return Range(min(corners), max(corners))
        case "gamma" if first.low >= 0:
            return _POSITIVE
        case "where":
            return Range(min(args[1].low, last.low), max(args[1].high, last.high))
    return EVERYTHING


def _product(a: Range, b: Range) -> Range:
    corners = [x * y if x and y else 0.0 for x in a for y in b]
    return Range(min(corners), max(corners))
