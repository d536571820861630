"""The gradient and the curvature of an expression that holds sums over rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter
from typing import Any

import numpy as np

from bayesfold.arrays import Floats, stacked
from bayesfold.model.derivatives import jacobian
from bayesfold.model.expression import ONE, ZERO, Expr, call, column, parameter, substitute, walk
from bayesfold.model.program import Program, Values
from bayesfold.observations.row_sums import RowSums
from bayesfold.observations.squares import Squares


@dataclass(frozen=True)
class _Tangent:
    """Stands in for a sum, whose value comes first and whose slopes are given as columns."""

    name: str

    def __call__(self, value: Any, *arguments: Any) -> Any:
        return value

    def partial(self, position: int, *arguments: Expr) -> Expr:
        return column(f"{self.name} {position}") if position else ONE


class _Sparse:
    """The jacobian of some expressions, as a program for its entries that are not zero."""

    def __init__(self, expressions: Sequence[Expr], leaves: Sequence[Expr]) -> None:
        places = {leaf: n for n, leaf in enumerate(leaves)}
        rows = enumerate(jacobian(expressions, leaves))
        entries = {(n, places[leaf]): each for n, row in rows for leaf, each in row.items()}
        self._shape, self._places = (len(expressions), len(leaves)), list(entries)
        self._program = Program(*entries.values())

    def __call__(self, values: Values, members: int) -> Floats:
        """(members, expressions, leaves), where each member has one point."""
        found = np.zeros((*self._shape, members, 1))
        for place, entry in zip(self._places, self._program(values), strict=True):
            found[place] = entry
        return found[..., 0].transpose(2, 0, 1)


class Expansion:
    """Differentiates `expression` by the parameters of these `names`.

    Each sum over rows, whether of statistics or of kept rows, supplies its own derivatives as
    arrays. So the graph grows with the number of parameters, and not with its square.
    """

    def __init__(self, expression: Expr, names: Sequence[str]) -> None:
        nodes, self._leaves = walk(expression), [parameter(name) for name in names]
        self._sums = [node for node in nodes if isinstance(node.value, RowSums | Squares)]
        self._parts: list[tuple[str, int, Callable[[Floats], Floats]]] = []
        tangents: dict[Expr, Expr] = {}
        for node in nodes:
            picked = isinstance(node.value, itemgetter) and node.args[0] in self._sums
            if picked or isinstance(node.value, Squares):
                source, name = node.args[0] if picked else node, f"#sum {len(tangents)}"
                pick = node.value if picked else itemgetter(0)
                self._parts.append((name, self._sums.index(source), pick))
                tangents[node] = call(_Tangent(name), column(f"{name} 0"), *source.args[1:])
        outer, sums = substitute(expression, tangents), [each.args[0] for each in tangents.values()]
        [slopes] = jacobian([outer], [*self._leaves, *sums])
        self._slopes = [slopes.get(leaf, ZERO) for leaf in self._leaves]
        self._first = Program(outer, *self._slopes)
        self._weights = Program(*(slopes.get(each, ZERO) for each in sums))
        self._arguments = [Program(*each.args) for each in self._sums]

    def gradient(self, values: Values, shape: tuple[int, int]) -> tuple[Floats, Floats]:
        """The (members, points) values, and the (members, names, points) gradient."""
        given, _ = self._with_sums(values, shape, [None] * len(self._sums))
        found = stacked(self._first(given), shape)
        return found[0], found[1:].swapaxes(0, 1)

    def curvature(self, values: Values, factors: Floats) -> tuple[Floats, Floats, Floats]:
        """At one point for each member: the value, the gradient and minus the Hessian.

        They are taken along the columns of the (members, names, k) `factors`.
        """
        members, (hessian, *jacobians) = len(factors), self._second
        directions = [(each(values, members) @ factors).transpose(1, 2, 0) for each in jacobians]
        given, bends = self._with_sums(values, (members, 1), [d[..., None] for d in directions])
        first = stacked(self._first(given), (members, 1))[..., 0]
        second = factors.mT @ hessian(given, members) @ factors
        for weight, bend in zip(self._weights(given), bends, strict=True):
            second += (weight * bend[..., 0].T).reshape(second.shape)
        return first[0], (first[1:].T[:, None] @ factors)[:, 0], -second

    @cached_property
    def _second(self) -> list[_Sparse]:
        differentiated = [self._slopes, *(each.args[1:] for each in self._sums)]
        return [_Sparse(each, self._leaves) for each in differentiated]

    def _with_sums(
        self, values: Values, shape: tuple[int, int], directions: Sequence[Floats | None]
    ) -> tuple[Values, list[Floats]]:
        """The values with each sum and its slopes as columns, and the sums' second derivatives."""
        found = []
        for node, program, along in zip(self._sums, self._arguments, directions, strict=True):
            group, *arguments = program(values)
            with np.errstate(all="ignore"):
                found.append(node.value.derivatives(group, stacked(arguments, shape), along))
        given, bends = dict(values), []
        for name, source, pick in self._parts:
            lines, count = pick(found[source]), len(self._sums[source].args)
            given |= {f"{name} {n}": line for n, line in enumerate(lines[:count])}
            bends.append(lines[count:])
        return given, bends
