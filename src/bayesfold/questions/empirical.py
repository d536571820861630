"""The distribution of some weighted values: as they are, and smoothed.

A cdf counts points on either side of a step, which converges slowly. A smoothed quantile is an
average of a smooth function, for which far fewer points will do.
"""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from scipy import special

from bayesfold.arrays import Floats
from bayesfold.integrate.weighted_points import WeightedPoints
from bayesfold.laws.axes import Axis
from bayesfold.laws.tabulated import normal_density
from bayesfold.threads import quietly

STEP = 0.02
EDGES = STEP * np.arange(-260.5, 261)  # of the cells of the quantile function, in normal scores
SCORES = (EDGES[1:] - STEP / 2) * (1 - STEP**2 / 12)  # their centres of mass
# The cells on each side that a polynomial is fitted to, and its degree, from the noisiest fit on.
# A fit's bias is taken to be its distance from the one of two degrees less.
FITS = ((5, 4), (10, 4), (20, 6), (20, 4), (40, 6), (60, 6), (40, 4), (90, 6), (60, 4), (90, 4))
WIDEST = max(FITS)[0]
FEW = 3  # points, whose spacing says nothing of a density
STRETCH = 6.0  # sds, beyond which values are smoothed on a logarithmic scale


@dataclass(frozen=True)
class Smoothed:
    """At each of SCORES: the quantile's coordinate, its slope in the score, and their errors."""

    u: Floats
    errors: Floats
    slopes: Floats
    slope_errors: Floats


@dataclass(frozen=True, eq=False)
class Empirical:
    """For each replicate of the points: its values in rising order, and their weights."""

    weighted: WeightedPoints
    axis: Axis
    parts: list[tuple[Floats, Floats]]

    @classmethod
    def of(cls, weighted: WeightedPoints, axis: Axis, values: Floats) -> Empirical:
        parts = []
        for replicate in range(weighted.replicates):
            rows = np.flatnonzero((weighted.replicate == replicate) & (weighted.weights > 0))
            rows = rows[np.argsort(values[rows])]
            parts.append((values[rows], weighted.weights[rows]))
        return cls(weighted, axis, parts)

    @cached_property
    def _below(self) -> list[Floats]:
        return [np.append(0, np.cumsum(weights)) for _, weights in self.parts]

    @cached_property
    def _pooled(self) -> tuple[Floats, Floats]:
        values, weights = map(np.concatenate, zip(*self.parts, strict=True))
        order = np.argsort(values, kind="stable")  # it merges the sorted runs
        return values[order], np.cumsum(weights[order])

    @quietly
    def cdf(self, x: Floats) -> tuple[Floats, Floats]:
        """With its error. It is smoothed where that is better, and agrees with the count."""
        counted, doubts = self.counted(x)
        if self.axis.discrete:
            return counted, doubts
        table, u = self.smoothed, self._coordinate(x)
        scores = np.interp(u, table.u, SCORES)
        errors = np.interp(scores, SCORES, normal_density(SCORES) * table.errors / table.slopes)
        found = special.ndtr(scores)
        better = (errors > 0) & (errors < doubts) & (np.abs(found - counted) < doubts + errors)
        return np.where(better, found, counted), np.where(better, errors, doubts)

    def counted(self, x: Floats) -> tuple[Floats, Floats]:
        """The share of the weight up to each x, and its error."""
        pairs = zip(self.parts, self._below, strict=True)
        each = np.array([below[np.searchsorted(v, x, "right")] for (v, _), below in pairs]).T
        totals = np.array([below[-1] for below in self._below])
        return each.sum(axis=-1) / totals.sum(), self.weighted.spread(each / totals)

    def quantile(self, q: Floats) -> Floats:
        values, below = self._pooled
        return np.asarray(values[np.searchsorted(below[:-1], q)])

    def ends(self) -> tuple[float, float]:
        """The normal scores beyond which some replicate has only a few points."""
        low = max(weights[:FEW].sum() / weights.sum() for _, weights in self.parts)
        high = max(weights[-FEW:].sum() / weights.sum() for _, weights in self.parts)
        return special.ndtri(low), -special.ndtri(high)

    def _coordinate(self, x: Floats) -> Floats:
        return np.asarray(np.clip(self.axis.coordinate(x), *self.axis.reach))

    @cached_property
    def smoothed(self) -> Smoothed:
        """Local polynomial fits to the quantiles, each counting as much as it is accurate."""
        low, centre, high = self._coordinate(self.quantile(special.ndtr(np.arange(-1.0, 2))))
        scale = STRETCH * ((high - low) / 2 or 1.0)
        cells = np.array(
            [
                _cell_means(np.arcsinh((self._coordinate(values) - centre) / scale), weights)
                for values, weights in self.parts
            ]
        )
        (y, errors), (slopes, slope_errors) = (self._fitted(cells, order) for order in (0, 1))
        y = np.maximum.accumulate(y)
        stretch = scale * np.cosh(y)
        return Smoothed(
            centre + scale * np.sinh(y), stretch * errors, stretch * slopes, stretch * slope_errors
        )

    def _fitted(self, cells: Floats, order: int) -> tuple[Floats, Floats]:
        """That derivative of the (replicates, SCORES) table, and its error."""
        plain = np.gradient(cells, STEP, axis=1) if order else cells
        jumps = np.abs(np.gradient(np.gradient(plain.mean(axis=0))))
        fits, errors = [plain.mean(axis=0)], [widest(self.weighted.spread(plain.T) + jumps / 4, 2)]
        padded = np.pad(cells, ((0, 0), (WIDEST, WIDEST)), "edge")
        for window, degree in FITS:
            lines = padded[:, WIDEST - window : WIDEST + window + len(SCORES)]
            higher = np.array([np.correlate(x, _filter(window, degree, order)) for x in lines])
            lower = np.correlate(lines.mean(axis=0), _filter(window, degree - 2, order))
            fit = higher.mean(axis=0)
            # Either part of the error may pass through zero by chance, so neighbours count too.
            error = np.hypot(self.weighted.spread(higher.T), fit - lower)
            # A fit is also at least as far out as the narrower ones prove it to be.
            proved = (np.abs(fit - fits) - errors).max(axis=0)
            fits.append(fit)
            errors.append(widest(np.maximum(error, proved), max(2, window // 5)))
        table = np.array(errors) + 1e-300
        shares = (table.min(axis=0) / table) ** 4
        shares /= shares.sum(axis=0)
        return (shares * fits).sum(axis=0), (shares * table).sum(axis=0)


def _cell_means(values: Floats, weights: Floats) -> Floats:
    """The mean of the rising values between each pair of EDGES, summed from the nearer end."""
    chances, half = special.ndtr(-np.abs(EDGES)), len(EDGES) // 2
    below, above = (
        np.interp(chances, np.append(0, np.cumsum(w)), np.append(0, np.cumsum(w * x)))
        for x, w in ((values[::n], weights[::n] / weights.sum()) for n in (1, -1))
    )
    sums = np.append(np.diff(below[:half]), -np.diff(above[half:]))
    middle = values @ weights / weights.sum() - below[half - 1] - above[half]
    return np.asarray(np.insert(sums, half - 1, middle) / np.diff(special.ndtr(EDGES)))


def widest(errors: Floats, window: int) -> Floats:
    """The largest within `window` places, by doubling the width that each entry covers."""
    found, width = np.concatenate([np.zeros(window), errors, np.zeros(window)]), 1
    while step := min(width, 2 * window + 1 - width):
        found, width = np.maximum(found[:-step], found[step:]), width + step
    return found


@cache
def _filter(window: int, degree: int, order: int) -> Floats:
    """Weights that give that derivative of a fitted polynomial, in the middle of its window."""
    x = np.arange(-window, window + 1) / (window + 1)
    taper = (1 - x**2) ** 1.5  # an abrupt end would let the points' noise through
    solved = np.linalg.pinv(np.vander(x, degree + 1, increasing=True) * taper[:, None]) * taper
    return np.asarray(solved[order] / (STEP * (window + 1)) ** order)
