"""A stand-in for a distribution whose exact density would take a minute to draw."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from bayesfold.arrays import Floats, Ints
from bayesfold.beliefs.marginal import Marginal
from bayesfold.laws.axes import Axis
from bayesfold.laws.law import Law
from bayesfold.threads import quietly

DRAWS = 200_000
LEVELS = special.ndtr(np.linspace(-3.5, 3.5, 57))  # 10,000 draws apart in the middle: 1% noise


@dataclass(eq=False)
class Drawn(Law):
    """Sorted draws of one continuous quantity, which may have point masses."""

    axis: Axis
    values: Floats

    def tail(self, members: Ints, x: Floats, upper: bool) -> Floats:
        below = np.searchsorted(self.values, x, "right") / len(self.values)
        return 1 - below if upper else below

    @cached_property
    def _curve(self) -> tuple[Floats, Floats]:
        """A histogram whose bars are between quantiles, as their middles and heights."""
        rest = self.values[~np.isin(self.values, self.axis.point_masses)]
        edges, first = np.unique(np.quantile(rest, LEVELS), return_index=True)
        shares = np.diff(LEVELS[first]) * len(rest) / len(self.values)
        return (edges[1:] + edges[:-1]) / 2, shares / np.diff(edges)

    @quietly
    def density(self, members: Ints, x: Floats) -> Floats:
        points = self.axis.point_masses
        own = sum((x == point) * np.mean(self.values == point) for point in points)
        inside = (self.axis.low <= x) & (x <= self.axis.high)
        middles, heights = self._curve
        logs = np.interp(self.axis.coordinate(x), self.axis.coordinate(middles), np.log(heights))
        return np.where(np.isin(x, points), own, np.where(inside, np.exp(logs), 0))

    def quantile(self, members: Ints, q: Floats) -> Floats:
        return self.values.take((q * len(self.values)).astype(int), mode="clip")

    def mean(self) -> Floats:
        return np.array([self.values.mean()])

    def sd(self) -> Floats:
        return np.array([self.values.std()])


def drawn(marginal: Marginal) -> Marginal:
    law = Drawn(marginal.law.axis, np.sort(marginal.sample(DRAWS, rng=0), axis=None))
    return Marginal(marginal.name, lambda: law)
