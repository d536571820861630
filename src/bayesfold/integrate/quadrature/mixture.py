"""A weighted mixture of curves along one axis, as one curve."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from bayesfold.arrays import Floats, Ints
from bayesfold.integrate.problem import Breaks, Goal, Target, View, Work
from bayesfold.integrate.quadrature.marginals import CurveLaw, Marginals
from bayesfold.integrate.quadrature.slices import QUANTILE_FACTOR
from bayesfold.laws.law import Moments

MARK_LEVELS = np.array([0.5, 0.15, 0.33, 0.67, 0.85, 1e-9, 1e-5, 0.01, 0.99, 1 - 1e-5, 1 - 1e-9])
DENSITY_COST = 250.0  # nanoseconds for one curve at one point
CELLS = 50_000  # curves times points in one call


class CurveMixture(Target):
    """`weights` has one for each member of each of `laws`, in turn."""

    def __init__(self, laws: Sequence[CurveLaw], weights: Floats) -> None:
        self.laws, self.weights = laws, weights / weights.sum()
        parts = zip(*((law.mean(), law.sd(), law.error) for law in laws), strict=True)
        means, sds, errors = (np.where(weights > 0, np.concatenate(each), 0.0) for each in parts)
        self.mean = self.weights @ means
        squares = (means - self.mean) ** 2 + sds**2
        self.sd = np.sqrt(self.weights @ squares)
        self.scores, self.sizes = (means - self.mean) / self.sd, squares / self.sd**2
        self.inherited = (self.weights * (1 + self.sizes) / 2) @ np.nan_to_num(errors, nan=1.0)
        span = float(self._marks.min()), float(self._marks.max())
        self.axes, self.nesting = (replace(laws[0].axis, rough=True, span=span),), (0,)
        self.cost = DENSITY_COST * len(weights)

    def each(self, x: Floats, method: str, *options: bool) -> Floats:
        """Ask every part about every point: (points,) to (points, parts)."""
        found = []
        for law in self.laws:
            members = np.tile(np.arange(len(law.error)), len(x))
            answers = getattr(law, method)(members, np.repeat(x, len(law.error)), *options)
            found.append(answers.reshape(len(x), -1))
        return np.asarray(np.nan_to_num(np.hstack(found)))

    def log_density(self, members: Ints, coordinates: Sequence[Floats]) -> Floats:
        [axis], [u] = self.axes, coordinates
        batches = np.array_split(axis.natural(u).ravel(), 1 + u.size * len(self.weights) // CELLS)
        densities = [self.each(x, "density") @ self.weights for x in batches if len(x)]
        return np.asarray(np.log(np.concatenate(densities)).reshape(u.shape) + axis.log_slope(u))

    @cached_property
    def _marks(self) -> Floats:
        """The middles and ends, as coordinates, of parts from all over the mixture."""
        marks = []
        for law in self.laws:
            members = np.tile(np.arange(len(law.error)), 3)
            levels = np.repeat([0.5, 0.001, 0.999], len(law.error))
            marks.append(law.curves.quantile_coordinate(members, levels).reshape(3, -1))
        table = np.nan_to_num(np.hstack(marks))
        order = np.argsort(table[0])
        picks = order[np.searchsorted(np.cumsum(self.weights[order])[:-1], MARK_LEVELS)]
        return np.asarray(table[:, picks if len(order) > len(picks) else order].ravel())

    def starts(self, members: Ints) -> Floats:
        return self._marks[None, None]

    def breaks(self, axis: int, members: Ints, known: Mapping[int, Floats]) -> Breaks:
        step = np.diff(self._marks.reshape(3, -1)[1:], axis=0).min() / 3  # two sds of the narrowest
        marks = np.round(self._marks / step) * step if step > 0 else self._marks
        return Breaks(np.empty((1, 0)), np.unique(marks)[None])

    def law(self, tolerance: float, depth: int, work: Work) -> CurveLaw:
        """A part too narrow to be found would be missing from the total, and counts as error."""
        marginals = Marginals.of(
            View.of(self, work), replace(Goal.of(tolerance / 2, 1), depth=depth)
        )
        [found] = marginals.passes(np.zeros(1, dtype=int), 0)
        error = np.maximum(found.integral.error, QUANTILE_FACTOR * np.abs(found.integral.log_mass))
        moments = Moments(np.array([self.mean]), np.array([self.sd]))
        return CurveLaw(found.curves(), moments, error + self.inherited)
