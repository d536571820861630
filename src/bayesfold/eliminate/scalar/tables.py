"""A group's law, from its density on a layout's nodes."""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from scipy import special

from bayesfold.arrays import Floats, Ints
from bayesfold.eliminate.scalar.layouts import Layout
from bayesfold.integrate.quadrature.tabled import ENDS, Tabled, cubic
from bayesfold.laws.axes import Axis
from bayesfold.laws.law import Law, Moments

FINER = 3  # places in a table for each node


@cache
def _sincs(count: int) -> Floats:
    """(2, nodes, places): from the nodes' weights to the cdf, and to its slope."""
    gaps = np.arange(FINER * (count - 1) + 1) / FINER - np.arange(count)[:, None]
    return np.array([0.5 + special.sici(np.pi * gaps)[0] / np.pi, np.sinc(gaps) / FINER])


class Sinc:
    """Laws from -1 to 1, through (members, nodes) `weights` at even steps.

    They are as exact as the trapezoid rule, but a small tail has no digits of its own.
    """

    def __init__(self, weights: Floats) -> None:
        weights = weights / weights.sum(axis=1, keepdims=True)
        self.below, self.slopes = weights @ _sincs(weights.shape[1])
        self.last = self.below.shape[1] - 1

    def _at(self, members: Ints, x: Floats) -> tuple[Floats, Floats]:
        place = (x.clip(-1, 1) + 1) * (self.last / 2)
        cell = np.fmin(place, self.last - 1).astype(int)
        ends = members * (self.last + 1) + cell + ENDS
        return cubic(place - cell, self.below.take(ends), self.slopes.take(ends))

    def tail(self, members: Ints, x: Floats, upper: bool) -> Floats:
        below = np.where(np.abs(x) >= 1, x, self._at(members, x)[0]).clip(0, 1)
        return 1 - below if upper else below

    def density(self, members: Ints, x: Floats) -> Floats:
        return np.where(np.abs(x) >= 1, 0, self._at(members, x)[1].clip(0) * (self.last / 2))

    @cached_property
    def _rising(self) -> Floats:
        """All the cdfs as one line, without their ripples."""
        rising = np.maximum.accumulate(self.below.clip(0, 1), axis=1)
        rising[:, 0], rising[:, -1] = 0, 1
        return np.ravel(rising + 2 * np.arange(len(rising))[:, None])

    def quantile(self, members: Ints, q: Floats) -> Floats:
        first, wanted = members * (self.last + 1), q + 2 * members
        cells = (np.searchsorted(self._rising, wanted) - 1 - first).clip(0, self.last - 1) + ENDS
        (low, high), slopes = self._rising.take(first + cells), self.slopes.take(first + cells)
        share, steps = np.nan_to_num((wanted - low) / (high - low)), (high - low) / np.abs(slopes)
        return np.asarray(cubic(share, cells, np.fmin(steps, 3))[0] * (2 / self.last) - 1)


@dataclass
class Warped(Law):
    """From a `table` that runs from -1 to 1 between the layout's ends."""

    axis: Axis
    layout: Layout
    table: Sinc | Tabled
    moments: Moments

    def tail(self, members: Ints, x: Floats, upper: bool) -> Floats:
        place = self.layout.take(members).place(self.axis.coordinate(x)[:, None])
        return self.table.tail(members, place[:, 0], upper)

    def density(self, members: Ints, x: Floats) -> Floats:
        layout, u = self.layout.take(members), self.axis.coordinate(x)[:, None]
        found = self.table.density(members, layout.place(u)[:, 0])
        slopes = layout.slope(u) / np.exp(self.axis.log_slope(u))
        return np.where(found == 0, 0.0, found * slopes[:, 0])

    def quantile(self, members: Ints, q: Floats) -> Floats:
        u = self.layout.take(members).u(self.table.quantile(members, q)[:, None])
        return np.asarray(self.axis.natural(u[:, 0]))

    def mean(self) -> Floats:
        return self.moments.mean

    def sd(self) -> Floats:
        return self.moments.sd
