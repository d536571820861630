"""Derivatives of expressions, as expressions, so that they can be differentiated again.

The rules run forward through the graph, so a branch that is not taken cannot spoil the result. A
called function states its own rule by a method `partial(position, *arguments)`, which returns an
expression. Any other is differenced.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
from scipy import special

from bayesfold.model.expression import ONE, ZERO, Expr, apply, call, total
from bayesfold.model.functions import exp, log, square, times, where
from bayesfold.model.operations import COMPARISONS, KERNELS
from bayesfold.model.special_derivatives import Differenced, NormalRatio, Polygamma, PolygammaGap

Sparse = dict[Expr, Expr]  # from a leaf to the derivative by it, wherever that is not zero


def derivative(expression: Expr, leaf: Expr) -> Expr:
    """The partial derivative. At a kink it is one side's, and a jump adds nothing."""
    return gradient(expression, [leaf])[0]


def gradient(expression: Expr, leaves: Sequence[Expr]) -> list[Expr]:
    """The derivative by each of `leaves`. An inner node may be one, and then counts as free."""
    [found] = jacobian([expression], leaves)
    return [found.get(leaf, ZERO) for leaf in leaves]


def jacobian(expressions: Sequence[Expr], leaves: Sequence[Expr]) -> list[Sparse]:
    """The gradient of each expression, without its zeros."""
    done: dict[Expr, Sparse] = {leaf: {leaf: ONE} for leaf in leaves}

    def visit(node: Expr) -> Sparse:
        if node not in done:
            done[node] = _differentiated(node, visit) if node.args else {}
        return done[node]

    return [visit(expression) for expression in expressions]


def _differentiated(node: Expr, visit: Callable[[Expr], Sparse]) -> Sparse:
    if node.op in STEPS:
        return {}
    if node.op in _CHOICES:
        test = _CHOICES[node.op](*node.args)
        a, b = map(visit, node.args[-2:])
        found = {leaf: where(test, a.get(leaf, ZERO), b.get(leaf, ZERO)) for leaf in a | b}
    else:
        terms: dict[Expr, list[Expr]] = {}
        for position, arg in enumerate(node.args):
            for leaf, inner in visit(arg).items():
                terms.setdefault(leaf, []).append(_chain(node, position, inner))
        found = {leaf: each[0] if len(each) == 1 else total(each) for leaf, each in terms.items()}
    return {leaf: each for leaf, each in found.items() if each is not ZERO}


def _chain(node: Expr, position: int, inner: Expr) -> Expr:
    """What an argument whose derivative is `inner` adds to the node's."""
    match node.op:
        case "add":
            return inner
        case "sub" | "neg":
            return inner if node.op == "sub" and position == 0 else -inner
        case "mul":
            return inner * node.args[1 - position]
        case "times":
            return _product(node.args[0], inner) if position else _product(inner, node.args[1])
        case "div":
            return (-(node * inner) if position else inner) / node.args[1]
        case "square" | "residual":
            return 2 * node.args[0] * inner
        case "abs":
            return where(node.args[0] < 0, -inner, inner)
    outer = _partial(node, position)
    # A row with a dose of 0 puts sqrt(k * dose) where the outer slope is infinite, and
    # logistic(h * log(dose)) where the inner one is. In both, the factor that is zero wins.
    return _product(inner, outer) if node.op in _STEEP else _product(outer, inner)


def _product(weight: Expr, value: Expr) -> Expr:
    return (
        weight * value if value.is_number and math.isfinite(value.value) else times(weight, value)
    )


def _partial(node: Expr, position: int) -> Expr:
    function = node.value if node.op == "call" else KERNELS[node.op]
    if hasattr(function, "partial"):
        found: Expr = function.partial(position, *node.args)
        return found
    if rules := _PARTIALS.get(function if node.op == "call" else node.op):
        return rules[position](node, *node.args)
    return Differenced(function).partial(position, *node.args)


def _logistic(x: Expr) -> Expr:
    return apply("logistic", x)


def _normal_density(x: Expr) -> Expr:
    return exp(-0.5 * square(x)) / math.sqrt(2 * math.pi)


STEPS = frozenset(["floor", "and", "or", "not", *COMPARISONS])
_STEEP = frozenset(
    ["pow", "sqrt", "log", "logabs", "log1p", "log1m", "log1mexp", "logit", "probit"]
)
_CHOICES: dict[str, Callable[..., Expr]] = {  # whether the first of the last two arguments is taken
    "where": lambda test, a, b: test,
    "minimum": lambda a, b: a <= b,
    "maximum": lambda a, b: b <= a,
}
# For each argument, a function of the node's own value y and of all the arguments.
_PARTIALS: dict[object, list[Callable[..., Expr]]] = {
    "pow": [
        lambda y, a, b: times(b, a ** (b - 1)),
        lambda y, a, b: times(y, log(a)),
    ],
    "sqrt": [lambda y, x: 0.5 / y],
    "exp": [lambda y, x: y],
    "expm1": [lambda y, x: exp(x)],
    "log": [lambda y, x: 1 / x],
    "logabs": [lambda y, x: 1 / x],
    "log1p": [lambda y, x: 1 / (1 + x)],
    "log1m": [lambda y, x: -1 / (1 - x)],
    "log1mexp": [lambda y, x: -exp(x - y)],
    "logaddexp": [lambda y, a, b: _logistic(a - b), lambda y, a, b: _logistic(b - a)],
    "softplus": [lambda y, x: _logistic(x)],
    "logistic": [lambda y, x: y * _logistic(-x)],
    "logit": [lambda y, x: 1 / (x * (1 - x))],
    "Phi": [lambda y, x: _normal_density(x)],
    "probit": [lambda y, x: 1 / _normal_density(y)],
    "log_Phi": [lambda y, x: call(NormalRatio(0), x)],
    "gamma": [lambda y, x: y * call(Polygamma(0), x)],
    "lgamma": [lambda y, x: call(Polygamma(0), x)],
    "log_rising": [
        lambda y, a, k: call(PolygammaGap(0), a, k),
        lambda y, a, k: call(Polygamma(0), a + k),
    ],
    "sin": [lambda y, x: apply("cos", x)],
    "cos": [lambda y, x: -apply("sin", x)],
    "arctan": [lambda y, x: 1 / (1 + square(x))],
    np.tan: [lambda y, x: 1 + square(y)],
    np.arctan2: [
        lambda y, a, b: b / (square(a) + square(b)),
        lambda y, a, b: -a / (square(a) + square(b)),
    ],
    special.erf: [lambda y, x: 2 / math.sqrt(math.pi) * exp(-square(x))],
    special.erfinv: [lambda y, x: math.sqrt(math.pi) / 2 * exp(square(y))],
    special.ndtri: [lambda y, x: 1 / _normal_density(y)],
    special.i0e: [lambda y, x: call(special.i1e, x) - y],
    special.i1e: [lambda y, x: call(special.i0e, x) - y - y / x],
}
