"""Linear forms in a block's scores: one for each of some rows, at each of some points.

Arrays have the rows or the scores first, then the points, and then any columns to be worked on.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import iadd
from typing import Any

import numpy as np
from scipy import sparse

from bayesfold.arrays import Floats, Ints
from bayesfold.eliminate.block.members import Slopes
from bayesfold.model.expression import ONE, ZERO, Expr
from bayesfold.model.program import Program
from bayesfold.observations.terms import Product, is_linear, separate


@dataclass(frozen=True)
class Layout:
    """The order of the scores: `shared` ones, the rest of the `dense` ones, then the main effect.

    That has `width` parameters for each of its `groups`, which no row links to one another.
    `starts` has each parameter's first position.
    """

    starts: Mapping[str, int]
    shared: int
    dense: int
    width: int
    groups: int

    @property
    def size(self) -> int:
        return self.dense + self.width * self.groups


def adder(positions: Ints, size: int, weights: Floats | None = None) -> Any:
    """A matrix that sums the lines of another into their `positions`."""
    weights = np.ones(len(positions)) if weights is None else weights
    starts = np.arange(len(positions) + 1)
    return sparse.csc_array((weights, positions, starts), shape=(size, len(positions)))


def factored(expression: Expr) -> list[Product]:
    """As a sum of (function of the point) x (function of the row), or else as one mixed factor."""
    terms = separate(expression)
    if not is_linear(terms):
        return [Product(ONE, expression)]
    return [Product(coefficient, row) for (row, _), coefficient in terms.items()]


def table(values: Any, rows: int) -> Floats:
    """What a program gave for (rows, 1) columns and (points,) parameters, as (rows, 1 or
    points)."""
    values = np.atleast_2d(values)
    return np.broadcast_to(values, (rows, values.shape[1]))


class Forms:
    """`slopes` has expressions in the other parameters and in the (rows, 1) `columns`.

    A leaf stands for the score at its `positions`: one for each row, or one shared by all.
    What does not change with the point is worked out here, once.
    """

    def __init__(
        self,
        slopes: Slopes,
        columns: Mapping[str, Floats],
        positions: Mapping[str, Ints],
        rows: int,
        layout: Layout,
    ) -> None:
        self.columns, self.rows, self.layout = columns, rows, layout
        shared: dict[int, Product] = {}
        scattered: list[Product] = []
        self.positions: list[Ints] = []
        for leaf, slope in slopes.items():
            if leaf is ONE:
                continue
            at = positions[leaf.value]
            for each in factored(slope) if slope.parameters else [Product(ONE, slope)]:
                if (
                    not at.ndim
                    and int(at) not in shared
                    and at < layout.shared
                    and not each.row.parameters
                ):
                    shared[int(at)] = each
                else:
                    scattered.append(each)
                    self.positions.append(np.broadcast_to(at, rows))
        every = [shared.get(n, Product(ONE, ZERO)) for n in range(layout.shared if shared else 0)]
        self.matrix = np.empty((rows, len(every)))
        for n, values in enumerate(Program(*(each.row for each in every))(columns)):
            self.matrix[:, n : n + 1] = values
        self.offset, self.shared, self.scattered = slopes.get(ONE, ZERO), every, scattered
        factors = [factor for each in scattered for factor in (each.row, each.coefficient)]
        self._program = Program(self.offset, *factors)
        scales = [each.coefficient for each in every]
        distinct = {scale: n for n, scale in enumerate(dict.fromkeys(scales))}
        self._scales, self.scale_of = Program(*distinct), [distinct[each] for each in scales]

    @cached_property
    def adders(self) -> list[Any]:
        return [adder(each, self.layout.size) for each in self.positions]

    @cached_property
    def spans(self) -> list[tuple[slice, Ints | slice]]:
        """For each of `positions`: the stretch of scores that it reads, and its places there."""
        found: list[tuple[slice, Ints | slice]] = []
        for at in self.positions:
            low, high = at.min(initial=self.layout.size), at.max(initial=-1) + 1
            found.append((slice(low, high), slice(None) if (np.diff(at) == 1).all() else at - low))
        return found

    @cached_property
    def gram(self) -> Floats:
        return self.matrix.T @ self.matrix

    def at(self, point: Mapping[str, Floats], count: int) -> Design:
        """`point` has the other parameters' values, each (count,)."""
        offset, *factors = self._program({**point, **self.columns})
        scales = np.array([x + np.zeros(count) for x in self._scales(point)]).reshape(-1, count)
        return Design(
            self,
            table(offset, self.rows),
            scales[self.scale_of],
            [table(x, self.rows) for x in factors[::2]],
            [x + np.zeros(count) for x in factors[1::2]],
        )


@dataclass(frozen=True)
class Design:
    """Forms at some points. The shared scores' slopes are `forms.matrix` times `shared_scales`.

    Each of the others is one of `values`, (rows, 1 or points), times one of `scales`, (points,).
    """

    forms: Forms
    offset: Floats
    shared_scales: Floats
    values: list[Floats]
    scales: list[Floats]

    def times(self, scores: Floats) -> Floats:
        """(scores, points, any) to (rows, points, any), without the offset."""
        return reduce(iadd, self._parts(scores)).reshape(self.forms.rows, *scores.shape[1:])

    def _parts(self, scores: Floats) -> Iterator[Floats]:
        """The last two axes are kept as one where possible: NumPy is slow along a short axis."""
        forms, shared, (size, count, width) = self.forms, len(self.shared_scales), scores.shape
        scores = scores.reshape(size, count * width)
        if shared or not self.values:
            yield forms.matrix @ (scores[:shared] * self.shared_scales.repeat(width, axis=1))
        slopes = zip(forms.scattered, forms.spans, self.values, self.scales, strict=True)
        for slope, (span, places), values, scale in slopes:
            picked = (scores[span] * scale.repeat(width))[places]
            if slope.row is not ONE:
                picked *= values if 1 in (values.shape[1], width) else values.repeat(width, axis=1)
            yield picked

    def __call__(self, scores: Floats) -> Floats:
        found = self.times(scores)
        found += self.offset[..., None]
        return found

    def sums(self, weights: Floats) -> Iterator[tuple[Floats, Floats]]:
        """For each slope that is not shared: (scores, points or 1, any) sums, and their scale."""
        forms = self.forms
        for matrix, values, scale in zip(forms.adders, self.values, self.scales, strict=True):
            cells = weights * values[..., None]
            yield (matrix @ cells.reshape(forms.rows, -1)).reshape(-1, *cells.shape[1:]), scale

    def transposed(self, weights: Floats) -> Floats:
        """(rows, points or 1, any) to (scores, points, any): the weighted sum of the rows'
        slopes."""
        forms, (shared, count) = self.forms, self.shared_scales.shape
        found = np.zeros((forms.layout.size, count, weights.shape[2]))
        sums = (forms.matrix.T @ weights.reshape(forms.rows, -1)).reshape(
            shared, *weights.shape[1:]
        )
        found[:shared] = sums * self.shared_scales[..., None]
        for own, scale in self.sums(weights):
            found += own * scale[:, None]
        return found
