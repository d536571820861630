"""Does the prior allow an invalid argument?

Interval arithmetic clears most arguments at once. It can raise a false alarm, so a refusal
needs a witness: actual values, allowed by the prior, at which the argument is invalid.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from bayesfold.arrays import Flags, Floats
from bayesfold.model.distributions import Requirement
from bayesfold.model.expression import Expr, parameter, walk
from bayesfold.model.prior import Parameter, Prior
from bayesfold.model.program import Program, evaluate
from bayesfold.model.ranges import Range, range_of

PROBES = 1024  # enough to visit every corner of four parameters many times
ROUNDING = 1e-12  # a + (1 - a) * p may pass 1 by this much
_UNDEFINED_BELOW = {"log": 0, "sqrt": 0, "pow": 0, "log1p": -1.0}
_UNDEFINED_BELOW |= dict.fromkeys(["logit", "probit", "call"], math.inf)


@dataclass(frozen=True)
class Witness:
    """Where an argument takes an invalid `value`. If `always`, no parameter can help the row."""

    point: Mapping[str, float]
    value: float
    row: int
    always: bool


def may_be_undefined(value: Expr, known: Mapping[str, Range]) -> bool:
    risky = [node for node in walk(value) if node.op in _UNDEFINED_BELOW]
    return any(not range_of(n.args[0], known).low >= _UNDEFINED_BELOW[n.op] for n in risky)


def proven(requirement: Requirement, known: Mapping[str, Range], prior: Prior) -> bool:
    value, allowed = requirement.value, requirement.allowed
    if allowed.whole and not (value.is_number and value.value % 1 == 0):
        return False
    if may_be_undefined(value, known):
        return False
    low, high = range_of(value, known)
    if _reaches_its_ends(value, prior):
        return math.isfinite(low) and math.isfinite(high) and _allowed(requirement, low, high)
    return bool(allowed.low.value <= low and high <= allowed.high.value)


def _allowed(requirement: Requirement, low: float, high: float) -> bool:
    allowed = requirement.allowed
    above = low > allowed.low.value if allowed.open_low else low >= allowed.low.value
    return bool(above and high <= allowed.high.value)


def _reaches_its_ends(value: Expr, prior: Prior) -> bool:
    """A continuous parameter has no chance of lying exactly on the end of its range."""
    return all(each.discrete for each in prior.parameters if each.name in value.parameters)


def find_witness(
    requirement: Requirement, prior: Prior, rows: Mapping[str, Floats] | None = None
) -> Witness | None:
    value, allowed = requirement.value, requirement.allowed
    points, possible = probes(prior, value.parameters)
    values = {name: x[:, None] for name, x in points.items()} | dict(rows or {})
    nodes = walk(value)
    *steps, result = np.broadcast_arrays(possible[:, None], *Program(*nodes)(values))[1:]
    value_of = dict(zip(nodes, steps, strict=False))
    lost = [np.isinf(step) for step in steps]
    lost += [
        (step == 0) & (value_of[node.args[0]] != 0)
        for node, step in value_of.items()
        if node.op in ("exp", "pow")
    ]
    with np.errstate(invalid="ignore"):
        invalid = (result < allowed.low.value - ROUNDING) | (result > allowed.high.value + ROUNDING)
        invalid |= allowed.whole & (np.floor(result) < result)
    invalid |= np.isnan(result) & ~np.any(lost, axis=0)  # an overflow or underflow proves nothing
    if allowed.open_low:  # zero may be an underflow, unless nothing is continuous
        ends = _reaches_its_ends(value, prior)
        invalid |= result <= allowed.low.value if ends else result < allowed.low.value
    if value.is_number:
        invalid |= ~np.isfinite(result)
    invalid &= possible[:, None]
    if not invalid.any():
        return None
    row = int(invalid.sum(axis=0).argmax())
    size = sum(np.abs(np.log(np.abs(points[name]) + 1e-300)) for name in value.parameters)
    plainest = int(np.where(invalid[:, row], size, np.inf).argmin())
    point = {name: float(points[name][plainest]) for name in sorted(value.parameters)}
    always = bool(invalid[possible, row].all())
    return Witness(point, float(result[plainest, row]), row, always)


def probes(prior: Prior, names: frozenset[str]) -> tuple[dict[str, Floats], Flags]:
    """Points all over the prior's support, many near its ends, and which of them are possible.

    They go only as far as the last of `names`, since later lines are not yet known to be valid.
    """
    rng = np.random.default_rng(0)
    points: dict[str, Floats] = {}
    possible = np.ones(PROBES, dtype=bool)
    for each in prior.parameters:
        if names <= points.keys():
            break
        with np.errstate(invalid="ignore"):
            points[each.name] = _spread(each, points, rng)
        density = evaluate(each.distribution.log_density(parameter(each.name)), points)
        possible &= (density != -np.inf) | (not each.distribution.parts and not each.discrete)
    return points, possible


def _spread(each: Parameter, earlier: Mapping[str, Floats], rng: np.random.Generator) -> Floats:
    support = each.distribution.support
    low, high = Program(support.low, support.high)(earlier)
    near_an_end = rng.random(PROBES) < 0.6
    fraction = np.where(near_an_end, rng.choice([1e-9, 1 - 1e-9], PROBES), rng.random(PROBES))
    if support.members is not None:
        listed = support.members.values
        return np.asarray(listed[(fraction * len(listed)).astype(int)])
    far = 10 ** np.where(near_an_end, 24 * fraction - 12, 6 * fraction - 3)
    free = np.where(np.isfinite(high), high - far, far * rng.choice([-1, 1], PROBES))
    from_low = np.where(np.isfinite(high), low + fraction * (high - low), low + far)
    x = np.where(np.isfinite(low), from_low, free)
    return np.asarray(np.round(x) if support.whole else x)


def describe(requirement: Requirement, witness: Witness) -> str:
    """Words such as "Normal's sigma must be positive, but is -1 when sigma = -1"."""
    digits = 3 if witness.point else 10
    found = "undefined" if math.isnan(witness.value) else f"{witness.value:.{digits}g}"
    at = ", ".join(f"{name} = {x:.3g}" for name, x in witness.point.items())
    return f"{requirement.role} must be {requirement.allowed.words}, but is {found}" + (
        f" when {at}" if at else ""
    )
