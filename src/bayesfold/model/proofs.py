"""What composition rules prove about the shape of an expression.

The rules are those of disciplined convex programming, with the log-convexity of geometric
programming beside them. They are sound but not complete: what they cannot prove may still hold.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import reduce
from operator import and_

from bayesfold.model.expression import Expr, walk
from bayesfold.model.ranges import Range

# Bits of a curvature. A log-convex or log-concave function is also never negative.
CONVEX, CONCAVE, LOG_CONVEX, LOG_CONCAVE = 1, 2, 4, 8
AFFINE, LOG_AFFINE = CONVEX | CONCAVE, LOG_CONVEX | LOG_CONCAVE

# For each operation: what all of its arguments must be, and what it then is.
_RULES: dict[str, dict[int, int]] = {
    "add": {CONVEX: CONVEX, CONCAVE: CONCAVE, LOG_CONVEX: LOG_CONVEX},
    "neg": {CONVEX: CONCAVE, CONCAVE: CONVEX},
    "exp": {CONVEX: LOG_CONVEX, CONCAVE: LOG_CONCAVE},
    "sqrt": {LOG_CONVEX: LOG_CONVEX, LOG_CONCAVE: LOG_CONCAVE, CONCAVE: CONCAVE},
    "log": {LOG_CONVEX: CONVEX, LOG_CONCAVE: CONCAVE, CONCAVE: CONCAVE},
    "logabs": {LOG_CONVEX: CONVEX, LOG_CONCAVE: CONCAVE},
    "log1p": {LOG_CONVEX: CONVEX, CONCAVE: CONCAVE},
    **{op: {CONVEX: CONCAVE} for op in ("log1m", "log1mexp")},
    **{op: {CONVEX: CONVEX} for op in ("softplus", "expm1", "logaddexp", "maximum")},
    **{op: {CONCAVE: CONCAVE} for op in ("log_Phi", "minimum")},
    **{op: {CONCAVE: LOG_CONCAVE} for op in ("logistic", "Phi")},
    **{
        op: {AFFINE: CONVEX, LOG_CONVEX: LOG_CONVEX, LOG_CONCAVE: LOG_CONCAVE}
        for op in ("square", "residual", "abs")
    },
}
_LINKS = frozenset(["exp", "log", "logistic", "Phi", "sqrt", "expm1", "log1p"])

Bounds = Callable[[Expr], Range]


def is_concave(root: Expr, variables: Mapping[Expr, int], bounds: Bounds) -> bool:
    """Whether `root` is concave in the `variables` together, whatever else is held.

    A variable is AFFINE, or LOG_AFFINE to ask about its logarithm instead.
    """
    known = {node: _closed(node, kind, bounds) for node, kind in variables.items()}
    for node in walk(root):
        if node not in known and any(arg in known for arg in node.args):
            known[node] = _closed(node, _curvature(node, known, bounds), bounds)
            if not known[node]:  # no rule recovers from that
                return False
    return bool(known.get(root, CONCAVE) & CONCAVE)


def _closed(node: Expr, kind: int, bounds: Bounds) -> int:
    if kind & LOG_CONVEX:
        kind |= CONVEX
    if kind & (CONCAVE | LOG_CONCAVE) == CONCAVE and bounds(node).low >= 0:
        kind |= LOG_CONCAVE
    return kind


def _curvature(node: Expr, known: Mapping[Expr, int], bounds: Bounds) -> int:
    """`known` has every argument that varies."""

    def kind(arg: Expr) -> int:
        return known[arg] if arg in known else AFFINE | LOG_AFFINE * (bounds(arg).low >= 0)

    first, last = node.args[0], node.args[-1]
    match node.op:
        case "sub":
            return kind(first) & _negated(kind(last))
        case "mul" | "times" | "div":
            right = _inverted(kind(last)) if node.op == "div" and last in known else kind(last)
            if node.op != "times" and bounds(node).low >= 0 and len(known.keys() & node.args) == 1:
                varying = right if last in known else kind(first)
                if varying & LOG_AFFINE:  # it is positive, and so the other factor must be
                    return varying
            if first not in known:
                return _scaled(right, bounds(first))
            if last not in known:
                return _scaled(kind(first), bounds(last))
            return kind(first) & right & LOG_AFFINE
        case "pow" if last not in known:
            low, high = bounds(last)
            base = kind(first) & LOG_AFFINE
            return base if low >= 0 or base == LOG_AFFINE else _inverted(base) * (high <= 0)
        case "pow":
            return LOG_AFFINE * (first not in known and kind(last) & AFFINE == AFFINE)
        case "where" if first not in known:
            return kind(node.args[1]) & kind(last)
        case "lgamma" if bounds(first).low >= 0:
            return CONVEX * (kind(first) & AFFINE == AFFINE)
    shared, found = reduce(and_, map(kind, node.args)), 0
    for needed, result in _RULES.get(node.op, {}).items():
        found |= result * (shared & needed == needed)
    return found


def _negated(kind: int) -> int:
    return CONCAVE * bool(kind & CONVEX) | CONVEX * bool(kind & CONCAVE)


def _inverted(kind: int) -> int:
    return LOG_CONCAVE * bool(kind & LOG_CONVEX) | (LOG_CONVEX | CONVEX) * bool(kind & LOG_CONCAVE)


def _scaled(kind: int, factor: Range) -> int:
    if factor.low >= 0:
        return kind
    return _negated(kind) if factor.high <= 0 else kind & _negated(kind)


def bends(roots: Sequence[Expr], names: Collection[str]) -> dict[str, int]:
    """How the `roots` depend on each of these parameters, at worst, while all others are held.

    0 is linearly, 1 through a monotone link of a linear form, 2 in a product or sum with another
    one's function, and 3 in any other way.
    """
    nodes, names = walk(*roots), frozenset(names)
    found = {}
    for name in names:
        done: dict[Expr, int] = {}
        for node in nodes:
            if name in node.parameters:
                done[node] = _bend(node, done, names)
        found[name] = max((done.get(root, 0) for root in roots), default=0)
    return found


def _bend(node: Expr, done: Mapping[Expr, int], names: frozenset[str]) -> int:
    most = max((done[arg] for arg in node.args if arg in done), default=0)
    varying = [not names.isdisjoint(arg.parameters) for arg in node.args]
    shared = sum(varying) > 1
    if not node.args or node.op in ("add", "sub", "neg") or (node.op == "where" and not varying[0]):
        return max(most, 2) if most and shared else most
    if node.op == "mul" or (node.op == "div" and node.args[1] not in done):
        return max(most, 2) if shared else most
    return max(most, 1) if node.op in _LINKS or (node.op == "div" and not shared) else 3
