"""Whether an average diverges where something that it divides by passes zero.

No set of points would show that, so the expression is followed right up to the zero.
"""

from collections.abc import Iterator, Mapping, Set

import numpy as np

from bayesfold.arrays import Floats, Ints
from bayesfold.model.expression import Expr, walk
from bayesfold.model.program import Program

PAIRS = 8  # of points on the two sides of a zero: a guard or a numerator may hide it from some
APPROACH = np.geomspace(1e-6, 1e-10, 5)  # shares of the way between them; nearer, rounding tells
HALVINGS = 45  # place the zero far more closely than that
LEVEL = 0.3  # if no e-fold of the approach adds less than this share of the first, none will


def divisors_in(expression: Expr) -> list[Expr]:
    def factors(node: Expr) -> Iterator[Expr]:
        if node.op in ("mul", "square", "abs", "sqrt", "neg", "pow"):
            for arg in node.args[: 1 if node.op == "pow" else None]:
                yield from factors(arg)
        elif node.parameters:
            yield node

    nodes = walk(expression)
    found = [node.args[1] for node in nodes if node.op == "div"]
    powers = [node.args for node in nodes if node.op == "pow" and node.args[1].is_number]
    found += [base for base, exponent in powers if exponent.value < 0]
    return list(dict.fromkeys(factor for each in found for factor in factors(each)))


def pole_limits(
    expression: Expr,
    points: Mapping[str, Floats],
    weights: Floats,
    rows: Mapping[str, Floats],
    discrete: Set[str],
) -> Floats:
    """For each of the `rows`: an infinity or NaN if a pole lies among the `points`, else 0."""
    limits = np.zeros(max(map(len, rows.values()), default=1))
    for divisor in divisors_in(expression):
        program = Program(divisor)
        [values] = program({**points, **{name: x[:, None] for name, x in rows.items()}})
        values = np.atleast_2d(values)
        crossed = (values > 0).any(axis=1) & (values < 0).any(axis=1)
        if not len(queries := np.flatnonzero(np.broadcast_to(crossed, len(limits)))):
            continue
        first, last = (
            np.broadcast_to(_typical(side * weights), (len(limits), PAIRS))[queries].ravel()
            for side in (values > 0, values < 0)
        )
        start = {name: x[first] for name, x in points.items()}
        start |= {name: x[queries].repeat(PAIRS) for name, x in rows.items()}
        way = {name: x[last] - x[first] for name, x in points.items() if name not in discrete}
        found = _approached(Program(expression), program, start, way)
        limits[queries] += found.reshape(-1, PAIRS).sum(axis=1)
    return limits


def _typical(weights: Floats) -> Ints:
    """PAIRS positions on each line, by systematic resampling."""
    running = np.cumsum(weights, axis=1)
    levels = (np.arange(PAIRS) + 0.5) / PAIRS
    return np.array([np.searchsorted(line, levels * line[-1]) for line in running])


def _approached(
    expression: Program, divisor: Program, start: Mapping[str, Floats], way: Mapping[str, Floats]
) -> Floats:
    """The limit along each `way` from a `start`, where the divisor is positive."""

    def at(share: Floats) -> dict[str, Floats]:
        return {**start, **{name: start[name] + share * step for name, step in way.items()}}

    zero = np.zeros(len(next(iter(start.values()))))
    crosses, limits = divisor(at(zero + 1))[0] < 0, zero.copy()
    for step in 0.5 ** np.arange(1, HALVINGS):
        zero += step * (divisor(at(zero + step))[0] > 0)
    for side in (-1, 1):
        terms = np.array([share * expression(at(zero + side * share))[0] for share in APPROACH])
        level = (np.abs(terms) >= LEVEL * np.abs(terms[0])).all(axis=0) & (terms[0] != 0)
        limits += np.where(crosses & level, np.copysign(np.inf, terms[-1]), 0)
    return limits
