"""Ties between decimal values, such as 0.1 + 0.2 and 0.3, that rounding would otherwise break."""

from collections.abc import Set
from typing import Any

import numpy as np

from bayesfold.arrays import Flags, Floats
from bayesfold.model.expression import Expr, apply, call, rebuild, walk
from bayesfold.model.functions import exp
from bayesfold.model.operations import COMPARISONS
from bayesfold.questions.far import log_size

TIE = 1e-12  # of the values' size: far above their rounding, and far below any typed difference


def tied(gap: Floats, size: Floats) -> Flags:
    """Whether values of that size are the same but for rounding. Whole gaps are always real."""
    return np.asarray(np.abs(gap) <= np.minimum(TIE * np.abs(size), 0.5))


def _unless_tied(gap: Any, size: Any) -> Any:
    return np.where(tied(gap, size), 0.0, gap)


def with_ties(root: Expr, discrete: Set[str]) -> Expr:
    """The expression, with ties kept wherever it compares or sums only `discrete` parameters."""
    done: dict[Expr, Expr] = {}
    for node in walk(root):
        args = [done[arg] for arg in node.args]
        done[node] = rebuild(node, args) if args else node
        if node.parameters and node.parameters <= discrete and node.op in COMPARISONS:
            gap = node.args[0] - node.args[1]
            done[node] = apply(
                node.op, call(_unless_tied, args[0] - args[1], exp(log_size(gap))), 0
            )
    if root.op in ("add", "sub") and root.parameters <= discrete:
        return call(_unless_tied, done[root], exp(log_size(root)))
    return done[root]


def just_past(x: Floats, side: float) -> Floats:
    """Beyond everything that ties with x, on that side."""
    edge = x + side * np.minimum(TIE * abs(x), 0.25)
    return np.asarray(np.nextafter(edge, side * np.inf))


def merged(values: Floats) -> Floats:
    """Each value, or the least of those that it ties with."""
    distinct, position = np.unique(values, return_inverse=True)
    new = np.append(True, ~tied(np.diff(distinct), distinct[1:]))
    return np.asarray(distinct[new][np.cumsum(new) - 1][position])


def snapped(x: Floats, listed: Floats) -> Floats:
    """Each x, or the one of the rising `listed` values that it ties with."""
    after = np.searchsorted(listed, x)
    for near in (listed[np.maximum(after - 1, 0)], listed[np.minimum(after, len(listed) - 1)]):
        x = np.where(tied(x - near, near), near, x)
    return x
