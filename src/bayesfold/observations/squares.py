"""Sums of squares of any linear combination of columns, kept without cancellation."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bayesfold.arrays import Floats, Ints, stacked
from bayesfold.observations.segments import Segments

WIDE = 30  # columns, past which LAPACK is quicker


@dataclass(frozen=True, eq=False)
class Squares:
    """For each group, the total weight, the columns' means, and a factor of their scatter.

    A mean is `origin + offset`, so it keeps its digits even near 1e9. The scatter about the means
    is `factor.T @ factor`. Shapes: (groups,), (groups, k), (groups, k), (groups, k, k).
    """

    weight: Floats
    origin: Floats
    offset: Floats
    factor: Floats

    @classmethod
    def of(cls, columns: Floats, weights: Floats | None, segments: Segments) -> Squares:
        """Summarise (k, rows) `columns`, and overwrite them. No `weights` means once each."""
        if weights is not None and not weights.all():
            columns = np.where(weights == 0, 0.0, columns)
        weight = segments.total(weights, columns.shape[1])
        divisor = np.where(weight == 0, 1.0, weight)
        origin = segments.sum(columns, weights) / divisor
        columns -= segments.spread(origin)
        offset = segments.sum(columns, weights) / divisor
        columns -= segments.spread(offset)
        return cls(weight, origin.T, offset.T, _triangle(columns, weights, segments))

    def merged(self, other: Squares) -> Squares:
        if not self.weight.any():
            return other
        weight = self.weight + other.weight
        share = other.weight / np.where(weight == 0, 1.0, weight)
        origin = np.where((self.weight == 0)[:, None], other.origin, self.origin)
        gap = (other.origin - origin) + (other.offset - self.offset)
        between = np.sqrt(self.weight * share)[:, None] * gap
        lines = np.concatenate([self.factor, other.factor, between[:, None]], axis=1)
        offset = self.offset + share[:, None] * gap
        return Squares(weight, origin, offset, np.asarray(np.linalg.qr(lines, mode="r")))

    def scaled(self, factor: float) -> Squares:
        return Squares(self.weight * factor, self.origin, self.offset, self.factor * factor**0.5)

    def take(self, groups: Ints) -> Squares:
        """The given groups, in that order. Group -1 is one with no rows."""
        arrays = self.weight, self.origin, self.offset, self.factor
        return Squares(*(take_or(array, groups, 0.0) for array in arrays))

    @cached_property
    def _stacked(self) -> Floats:
        return np.concatenate([self.origin[:, None], self.offset[:, None], self.factor], axis=1)

    def __call__(self, group: Any, *form: Any) -> Any:
        """The weighted sum over rows of a linear form's square: an intercept, then the slopes."""
        return self._pair(group, applied := self._apply(group, form), applied)

    def inner(self, group: Any, *forms: Any) -> Any:
        """The weighted sum over rows of the product of two linear forms, one after the other."""
        half = len(forms) // 2
        return self._pair(group, self._apply(group, forms[:half]), self._apply(group, forms[half:]))

    def derivatives(self, group: Any, form: Floats, directions: Floats | None) -> Floats:
        """As `RowSum.derivatives`, for the one sum that a call returns."""
        which = np.ravel(group) if len(self.weight) > 1 else [0]
        root = np.sqrt(self.weight[which])[:, None, None]
        centre, scatter = self._apply(group, tuple(form))
        # The sum is the squared length of `matrix` times the form.
        matrix = np.pad(self.factor[which], ((0, 0), (1, 0), (1, 0)))
        matrix[:, :1, :1], matrix[:, :1, 1:] = root, root * (self.origin + self.offset)[which, None]
        vector = np.concatenate([root * centre[:, None], scatter.swapaxes(0, 1)], axis=1)
        lines = [(vector**2).sum(axis=1, keepdims=True), 2 * matrix.mT @ vector]
        if directions is not None:
            turned = matrix[:, None] @ directions.transpose(2, 3, 0, 1)
            lines.append(2 * (turned.mT @ turned).reshape(*form.shape[1:], -1).mT)
        return np.concatenate(lines, axis=1).swapaxes(0, 1)[None]

    def _pair(self, group: Any, first: tuple[Any, Any], second: tuple[Any, Any]) -> Any:
        left, right = first[1], second[1]
        scatter = left[0] * right[0] if len(left) == 1 else np.einsum("k...,k...->...", left, right)
        return self.weight[group if len(self.weight) > 1 else 0] * first[0] * second[0] + scatter

    def _apply(self, group: Any, form: tuple[Any, ...]) -> tuple[Any, Any]:
        """A linear form at the mean, and its slopes on each row of the factor."""
        slopes = stacked(form[1:])
        if len(self.weight) > 1:
            products = np.einsum("...jk,k...->j...", self._stacked[group], slopes)
        else:
            products = self._stacked[0] @ slopes.reshape(len(slopes), -1)
            products = products.reshape(len(products), *slopes.shape[1:])
        return (products[0] + form[0]) + products[1], products[2:]


def take_or(array: Any, groups: Ints, empty: float) -> Any:
    """Index the first axis, with `empty` wherever the index is -1."""
    if groups.min(initial=0) >= 0:
        return array[groups]
    return np.concatenate([array, np.full((1, *array.shape[1:]), empty, array.dtype)])[groups]


def _triangle(columns: Floats, weights: Floats | None, segments: Segments) -> Floats:
    """Each group's QR factor, by modified Gram-Schmidt. Overwrites `columns`."""
    positive = weights is None or weights.min() >= 0
    if segments.codes is None and WIDE < len(columns) <= columns.shape[1] and positive:
        scaled = columns if weights is None else columns * np.sqrt(weights)
        return np.asarray(np.linalg.qr(scaled.T, mode="r"))[None]
    factor = np.zeros((segments.count, len(columns), len(columns)))
    for k, pivot in enumerate(columns):
        products = segments.sum(columns[k:], pivot if weights is None else pivot * weights)
        norm = np.where(products[0] > 0, products[0], np.inf)
        factor[:, k, k:] = (products / np.sqrt(norm)).T
        columns[k + 1 :] -= segments.spread(products[1:] / norm) * pivot
    return factor
