"""Closed-form posteriors, read off the terms of the log prior and the log-likelihood."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from bayesfold.model.distributions import Distribution, plain
from bayesfold.model.expression import ONE, ZERO, Expr, apply, call, number, total
from bayesfold.model.functions import log, log1m, log1p, log_rising, maximum, sqrt, square, where
from bayesfold.model.model import once_a_model
from bayesfold.model.prior import Parameter
from bayesfold.observations.squares import Squares

# An expression in x as a sum: each power of x, or "log" for log(x), or "log1m" for log(1 - x),
# to a coefficient that is free of x.
Powers = dict[float | str, Expr]


@dataclass(frozen=True)
class Conjugate:
    """The log evidence is the log-likelihood at `point`, plus `correction`.

    Everything is an expression in whatever else the prior and the likelihood depend on.
    """

    posterior: Distribution
    point: Expr
    correction: Expr


def conjugate(each: Parameter, likelihood: Expr, floor: Expr | None = None) -> Conjugate | None:
    """`floor` is a least value that the rows allow the parameter, if they set one."""
    law, ends = each.distribution, (each.distribution.support.low, each.distribution.support.high)
    fixed = not each.discrete and all(end.is_number for end in ends)
    rules = [
        (terms, rule) for span, terms, rule in _RULES if span == (ends[0].value, ends[1].value)
    ]
    power_law = fixed and ends[0].value > 0 and ends[1].value == math.inf
    if fixed and (power_law or (rules and floor is None)):
        prior = _of_prior(each.log_inside, each.name, each.range.low >= 0)
        hopeful = prior is not None and (
            power_law or any(prior.keys() <= t | {0} for t, _ in rules)
        )
        data = powers(likelihood, each.name, each.range.low >= 0) if hopeful else None
        if data is not None and prior is not None:
            used = (data.keys() | prior.keys()) - {0}
            if power_law and used == {"log"} and "log" in prior:
                return _pareto(prior, data, ends[0], maximum(floor or ends[0], ends[0]))
            for terms, rule in rules:
                if used <= terms:
                    return rule(_reader(prior), _reader(data))
    unseen = each.name not in likelihood.parameters and floor is None
    if unseen and law.proper and law.mean() is not None and not any(e.parameters for e in ends):
        return Conjugate(law, ZERO, ZERO)
    return None


Coefficient = Callable[[float | str], Expr]


def _reader(terms: Powers) -> Coefficient:
    return lambda key: terms.get(key, ZERO)


def _beta(prior: Coefficient, data: Coefficient) -> Conjugate:
    a, b, more_a, more_b = prior("log") + 1, prior("log1m") + 1, data("log"), data("log1m")
    gain = log_rising(a, more_a) + log_rising(b, more_b) - log_rising(a + b, more_a + more_b)
    half = number(0.5)
    return Conjugate(
        plain("Beta", a + more_a, b + more_b),
        half,
        gain - more_a * log(half) - more_b * log1m(half),
    )


def _gamma_gain(shape: Expr, rate: Expr, more_shape: Expr, more_rate: Expr) -> tuple[Expr, Expr]:
    """A point at which the likelihood's terms are small, and the correction that goes with it."""
    point = (shape + more_shape + 1) / (rate + more_rate)
    gain = log_rising(shape, more_shape) - shape * log1p(more_rate / rate)
    return point, gain - more_shape * log(shape + more_shape + 1) + more_rate * point


def _gamma(prior: Coefficient, data: Coefficient) -> Conjugate:
    shape, rate, more_shape, more_rate = prior("log") + 1, -prior(1), data("log"), -data(1)
    point, correction = _gamma_gain(shape, rate, more_shape, more_rate)
    return Conjugate(plain("Gamma", shape + more_shape, rate + more_rate), point, correction)


def _inverse_gamma(prior: Coefficient, data: Coefficient) -> Conjugate:
    shape, scale, more_shape, more_scale = -prior("log") - 1, -prior(-1), -data("log"), -data(-1)
    point, correction = _gamma_gain(shape, scale, more_shape, more_scale)
    return Conjugate(
        plain("InverseGamma", shape + more_shape, scale + more_scale), 1 / point, correction
    )


def _normal(prior: Coefficient, data: Coefficient) -> Conjugate:
    precision, more = -2 * prior(2), -2 * data(2)
    centre = where(precision > 0, prior(1) / precision, 0)
    shift = (data(1) - more * centre) / (precision + more)
    mean = (prior(1) + data(1)) / (precision + more)
    correction = -(precision * square(shift) + log1p(more / precision)) / 2
    return Conjugate(plain("Normal", mean, 1 / sqrt(precision + more)), mean, correction)


def _pareto(prior: Powers, data: Powers, least: Expr, floor: Expr) -> Conjugate:
    shape = -prior["log"] - 1
    after = shape - data.get("log", ZERO)
    return Conjugate(
        plain("Pareto", after, floor), floor, log(shape / after) + shape * log(least / floor)
    )


_RULES: list[tuple[tuple[float, float], set[float | str], Callable[..., Conjugate]]] = [
    ((0, 1), {"log", "log1m"}, _beta),
    ((0, math.inf), {"log", 1}, _gamma),
    ((0, math.inf), {"log", -1}, _inverse_gamma),
    ((-math.inf, math.inf), {1, 2}, _normal),
]


def powers(root: Expr, name: str, positive: bool) -> Powers | None:
    """Write `root` as a sum of simple functions of the parameter `name`, if it is one."""
    done: dict[Expr, Powers | None] = {}

    def visit(node: Expr) -> Powers | None:
        if name not in node.parameters:
            return {0: node}
        if not node.args:
            return {1: ONE}
        if node not in done:
            parts = [part for arg in node.args if (part := visit(arg)) is not None]
            done[node] = _combine(node, parts, positive) if len(parts) == len(node.args) else None
        return done[node]

    return visit(root)


_of_prior = once_a_model(powers)


def _combine(node: Expr, parts: list[Powers], positive: bool) -> Powers | None:
    first, last = parts[0], parts[-1]
    power, factor = next(iter(last.items())) if len(last) == 1 else ("", ONE)
    match node.op, power:
        case (("add" | "sub" | "neg"), _):
            signed = [*parts[:-1], last if node.op == "add" else {k: -c for k, c in last.items()}]
            return _sum(signed)
        case (("mul" | "times" | "square" | "residual"), _):
            return _product(first, last)
        case "div", float() | int():
            return _product(first, {-power: 1 / factor})
        case (("sqrt" | "abs"), float() | int()) if positive:
            return {power / 2 if node.op == "sqrt" else power: apply(node.op, factor)}
        case "pow", _ if positive and node.args[1].is_number and len(first) == 1:
            [(inner, base)] = first.items()
            return None if isinstance(inner, str) else {inner * factor.value: base**factor}
        case (("log" | "logabs"), float() | int()) if positive:
            return {0: apply(node.op, factor), "log": number(power)}
        case "log1m", 1 if factor is ONE:
            return {"log1m": ONE}
        case "logabs", _ if last == {0: ONE, 1: -ONE}:
            return {"log1m": ONE}
        case "call", _ if isinstance(node.value, Squares) and all(
            p.keys() <= {0, 1} for p in parts
        ):
            fixed, slopes = ([part.get(k, ZERO) for part in parts[1:]] for k in (0, 1))
            squares, group = node.value, node.args[0]
            cross = 2 * call(squares.inner, group, *fixed, *slopes)
            found = {0: call(squares, group, *fixed), 1: cross, 2: call(squares, group, *slopes)}
            return {k: c for k, c in found.items() if c is not ZERO}
    return None


def _sum(parts: list[Powers]) -> Powers:
    keys = dict.fromkeys(key for part in parts for key in part)
    return {key: total(part[key] for part in parts if key in part) for key in keys}


def _product(first: Powers, second: Powers) -> Powers | None:
    parts: list[Powers] = []
    for key, coefficient in first.items():
        for other_key, other in second.items():
            if not isinstance(key, str) and not isinstance(other_key, str):
                parts.append({key + other_key: coefficient * other})
            elif 0 in (key, other_key):
                parts.append({key or other_key: coefficient * other})
            else:
                return None
    return _sum(parts) if len(parts) <= 16 else None
