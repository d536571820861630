"""An expression that a user asks about, and what its form shows of its values."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesfold.arrays import Floats
from bayesfold.errors import InferenceError, ModelError
from bayesfold.laws.axes import Axis
from bayesfold.model.expression import Expr, every, walk
from bayesfold.model.functions import equal, where
from bayesfold.model.operations import COMPARISONS
from bayesfold.model.prior import Prior
from bayesfold.model.ranges import Range, range_of
from bayesfold.model.validity import may_be_undefined

_WHOLE = frozenset(["<", "<=", "==", "!=", "and", "or", "not"])
SMALLEST = 1e-300  # nearer to zero than this, a value has lost its digits


def is_event(node: Expr) -> bool:
    """Whether it is built to be 0 or 1."""
    if node.op == "mul":
        return all(map(is_event, node.args))
    return node.op in _WHOLE or (node.is_number and node.value in (0, 1))


@dataclass(frozen=True)
class Question:
    """An expression, the text that it was read from, and the prior that bounds its parameters."""

    text: str
    expression: Expr
    prior: Prior

    @cached_property
    def axis(self) -> Axis:
        return self.axis_within(self.prior.ranges)

    def axis_within(self, ranges: Mapping[str, Range]) -> Axis:
        discrete = {each.name for each in self.prior.parameters if each.discrete}
        stepped: set[Expr] = set()
        for node in walk(self.expression):
            inner = node.args[1:] if node.op == "where" else node.args
            if (
                node.op in _WHOLE
                or node.parameters <= discrete
                or (inner and stepped.issuperset(inner))
            ):
                stepped.add(node)
        return Axis(self.text, *range_of(self.expression, ranges), self.expression in stepped)

    @cached_property
    def guarded(self) -> Expr:
        """The expression, but NaN wherever a comparison in it has an undefined side."""
        sides = [side for n in walk(self.expression) if n.op in COMPARISONS for side in n.args]
        doubtful = [side for side in sides if may_be_undefined(side, self.prior.ranges)]
        if any(node.op in ("where", "and", "or") for node in walk(self.expression)):
            return self.expression  # the user may have guarded it already
        return where(every(equal(side, side) for side in doubtful), self.expression, math.nan)

    def checked(self, values: Floats) -> Floats:
        if np.isnan(values).any():
            raise ModelError(
                f"{self.text!r} is undefined for some values that the belief allows, as the log of "
                "a negative number is. Guard it with where(...), or narrow the prior."
            )
        return values

    def bounds(self) -> Iterator[tuple[str, float, float]]:
        """Each finite bound of a continuous parameter, with the nearest value that has digits."""
        for each in self.prior.parameters:
            if each.name in self.expression.parameters and not each.discrete:
                for bound, inward in zip(each.range, (1, -1), strict=True):
                    if math.isfinite(bound):
                        yield each.name, bound, bound + inward * max(math.ulp(bound), SMALLEST)

    def finite(self, quantiles: Floats) -> Floats:
        """Of a continuous quantity, an infinite quantile can only be an overflow."""
        if not self.axis.discrete and np.isinf(quantiles).any():
            raise InferenceError(
                f"A quantile of {self.text!r} lies where a parameter is too near its bound, or the "
                "value too large, for the computer's numbers. Use a less extreme prior."
            )
        return quantiles
