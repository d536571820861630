"""Whether an expression grows without bound where something that it divides by passes zero.

Such a pole leaves no mean, however unlikely it is, so no cloud of points would show it.
"""

from collections.abc import Mapping

import numpy as np

from bayesfold.arrays import Floats
from bayesfold.bisection import last_before_change
from bayesfold.model.expression import Expr, walk
from bayesfold.model.operations import COMPARISONS
from bayesfold.model.prior import Prior
from bayesfold.model.program import Program, evaluate
from bayesfold.model.ranges import range_of
from bayesfold.model.validity import probes
from bayesfold.threads import quietly

GUARDS = frozenset(["where", "minimum", "maximum", *COMPARISONS])  # these may cut a pole short
# The divisor, over its typical value. The last two are nearer than any guard would let it come.
APPROACH = np.array([1e-1, 3e-3, 1e-4, -1e-4, 1e-11, -1e-11])[:, None]
UNCHECKED = 1e5  # a pole grows by 1e7 between the middle pair and the last
GROWTH = 15.0  # the second step changes a pole 30 times as much as the first, and 0 / 0 far less


@quietly
def has_pole(expression: Expr, prior: Prior, typical: Mapping[str, Floats]) -> bool:
    """`typical` holds a few values of each parameter, from which to walk towards each zero."""
    nodes = walk(expression)
    divisors = [node.args[1] for node in nodes if node.op == "div"]
    powers = [node.args for node in nodes if node.op == "pow" and node.args[1].is_number]
    divisors += [base for base, exponent in powers if exponent.value <= -1]
    smooth = {each.name for each in prior.parameters if not each.discrete}
    for divisor in (d.args[0] if d.op in ("square", "abs") else d for d in divisors):
        low, high = range_of(divisor, prior.ranges)
        known = divisor.parameters & smooth and divisor.parameters <= prior.ranges.keys()
        if known and low < 0 < high and _explodes(expression, divisor, prior, typical):
            return True
    return False


def _explodes(expression: Expr, divisor: Expr, prior: Prior, start: Mapping[str, Floats]) -> bool:
    points, possible = probes(prior, divisor.parameters)
    program, usual = Program(divisor), evaluate(divisor, start)
    opposite = possible & (program(points)[0] * usual[:, None] < 0)
    opposite[np.abs(usual) < np.median(np.abs(usual))] = False  # too near, rounding would tell
    distances = sum(np.abs(points[name] - start[name][:, None]) for name in divisor.parameters)
    nearest = np.where(opposite, distances, np.inf).argmin(axis=1)

    def on_the_way(share: Floats) -> dict[str, Floats]:
        moved = {n: start[n] + share * (points[n][nearest] - start[n]) for n in divisor.parameters}
        return {**start, **moved}

    ends = np.zeros((len(APPROACH), len(usual)))
    shares = last_before_change(
        lambda share: program(on_the_way(share))[0] / usual > APPROACH, ends, ends + 1
    )
    first, second, third, beyond, *closest = np.abs(evaluate(expression, on_the_way(shares)))
    grows = (third - second > GROWTH * np.abs(second - first)) & (third > 1.001 * first)
    leaps = np.isinf(third) | (beyond > GROWTH**2 * np.max([first, second, third], axis=0))
    guarded = any(node.op in GUARDS for node in walk(expression))
    unchecked = np.max(closest, axis=0) >= UNCHECKED * np.maximum(third, beyond)
    return bool(((grows | leaps) & (unchecked | (not guarded)) & opposite.any(axis=1)).any())
