"""Trapezoid rules for the pairs, each halved until its own sums show that it is right.

Points that give the groups much the same prior form a cell. The nodes that suit a group at the
cell's central point, its anchor, are tried on the whole cell, and a likelihood that reads no shared
parameter is computed on them only once. A pair that they do not suit gets nodes of its own.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesfold.arrays import Flags, Floats, Ints, sums_by
from bayesfold.eliminate.scalar.layouts import Layout, laid_out
from bayesfold.eliminate.scalar.pairs import Pairs
from bayesfold.eliminate.scalar.tables import Sinc, Warped
from bayesfold.integrate.problem import CALL_POINTS
from bayesfold.integrate.quadrature.tabled import Tabled, odds_of
from bayesfold.integrate.quadrature.waves import powers_of, read
from bayesfold.laws.axes import Axis
from bayesfold.laws.law import Law, Moments
from bayesfold.observations.kept import distinct_rows

COUNTS = (33, 49, 73, 109, 163, 257, 513, 1_025)  # of nodes
STEP = 4.8  # in t, over the e-folds of accuracy: longer ones are not worth trying
DEEP = 28.0  # e-folds, for a tail of 1e-12
SHARED_TRIES, OWN_TRIES = 3, 5  # of those counts
MARGIN, CELL_MARGIN = (
    3.0,
    30.0,
)  # e-folds below the tolerance, to which nodes reach; more for a cell
CELL_SHIFT, CELL_SCALE = 1.5, 0.4  # a cell's extent: in the prior's widths, and in their logarithm
LEAST_PAIRS = 400  # fewer do not repay the interpreter's time in forming cells
BOUNDARY_FACTOR = 20.0  # what lies beyond a grid, as a multiple of what lies on its ends, at most
PROMISED_ODDS = 3.7  # the log odds of the 97.5% quantile
EVEN = 1e-3  # a table that is this short is not stretched


@dataclass(frozen=True)
class Grid:
    """For the pairs at `rows`: the (rows, nodes) `logs` of the density at the nodes `u[cell]`.

    The nodes' cells have these `lengths`.
    """

    rows: Ints
    cell: Ints
    layout: Layout
    u: Floats
    lengths: Floats
    logs: Floats

    @cached_property
    def _weights(self) -> tuple[Floats, Floats, Floats]:
        """With their log unit, and the signs that sum them: all, alternating, and the ends."""
        top, n = self.logs.max(axis=1), np.arange(self.logs.shape[1])
        weights = np.exp(self.logs - top[:, None]) * self.lengths[self.cell]
        return weights, top, np.column_stack([n**0, (-1.0) ** n, n % n[-1] == 0])

    def log_mass(self) -> tuple[Floats, Floats]:
        """With a bound on its error."""
        weights, top, waves = self._weights
        t = np.linspace(-1, 1, len(waves))[:, None] * 8  # a wave may vanish by chance, but not both
        sums = (weights @ np.hstack([waves, t * waves])).reshape(-1, 2, 3)
        found = read(sums[..., :2], 1)
        return top + np.log(found.total), found.error + BOUNDARY_FACTOR * sums[
            :, 0, 2
        ] / found.total

    def moments(self, axis: Axis) -> tuple[Moments, Floats]:
        """With a bound on their error in sds."""
        (weights, _, waves), origin = self._weights, axis.natural(self.layout.centres[0])
        powers = powers_of((axis.natural(self.u) - origin)[:, None])[self.cell]
        sums = ((powers * weights[:, None]).reshape(-1, len(waves)) @ waves).reshape(-1, 3, 3)
        found = read(sums[..., :2], 1)
        ends = (sums[:, 0, 2] + sums[:, 2, 2] / found.sd[:, 0] ** 2) / found.total
        moments = Moments(origin[self.cell, 0] + found.mean[:, 0], found.sd[:, 0])
        return moments, found.error + BOUNDARY_FACTOR * ends

    def law(self, axis: Axis, deep: bool) -> tuple[Law, Floats]:
        """With a bound on its error in sds. If `deep`, small tails keep their digits."""
        (moments, error), layout = self.moments(axis), self.layout.take(self.cell)
        if not deep:
            return Warped(axis, layout, Sinc(self._weights[0]), moments), error
        t, ones = np.linspace(-EVEN, EVEN, self.u.shape[1]), np.ones(len(self.rows))
        odds, slopes, shift = odds_of(t, self.logs + np.log(self.lengths)[self.cell])
        table = Tabled(Axis(""), t, 0 * ones, ones / EVEN, odds, slopes, moments)
        cells = (self.lengths * np.exp(axis.log_slope(self.u)))[self.cell]  # in natural units
        widest = cells.max(axis=1, where=np.abs(odds) < PROMISED_ODDS, initial=0) / moments.sd
        return Warped(axis, layout, table, moments), error + shift / (t[1] - t[0]) * widest


def grids(pairs: Pairs, waiting: Flags, tolerance: float, deep: bool = False) -> Iterator[Grid]:
    """Offer grids to the `waiting` pairs. The caller clears those that it is content with."""
    groups, depth = pairs.groups, DEEP if deep else -np.log(tolerance)
    smooth = not groups.axis.rough
    in_cells = pairs.size >= LEAST_PAIRS and smooth
    tries = [(True, False)] * in_cells + [(False, False)] + [(False, True)] * smooth
    for shared, cliffs in tries if groups.regular else ():
        if not len(rows := np.flatnonzero(waiting)):
            return
        own = _anchors(pairs)[pairs.positions[rows]] - pairs.positions[rows] if shared else 0
        anchors, cell = np.unique(rows + own, return_inverse=True)
        # However slight another peak is at the anchor, it may matter elsewhere in the cell.
        reach, faintest = (CELL_MARGIN, np.inf) if shared else (MARGIN, 2 * depth)
        layout, usable = laid_out(pairs, anchors, depth + reach, faintest, cliffs)
        first = np.searchsorted(COUNTS, np.ptp(layout.ends[..., 0], axis=0) * depth / STEP)
        order = np.argsort(cell, kind="stable")
        for turn, count in enumerate(COUNTS):
            due = (
                usable & (first <= turn) & (turn < first + (SHARED_TRIES if shared else OWN_TRIES))
            )
            left, size = order[(waiting[rows] & due[cell])[order]], 2 * CALL_POINTS // count
            for some in (left[start : start + size] for start in range(0, len(left), size)):
                at, (used, position) = rows[some], np.unique(cell[some], return_inverse=True)
                u = (part := layout.take(used)).u(np.linspace(-1, 1, count))
                if groups.separate:
                    [fixed] = groups.own_terms(pairs.values(anchors[used], u))
                    logs = np.broadcast_to(fixed, u.shape)[position]
                    logs += groups.prior_terms(pairs.values(at, u[position]))[0]
                else:
                    logs = pairs.log_density(at, [u[position]])
                yield Grid(at, position, part, u, 2 / (count - 1) / part.slope(u), logs)


def _anchors(pairs: Pairs) -> Ints:
    """For each point, the position of its cell's anchor."""
    middle, low, high, shoulder = np.nan_to_num(pairs.marks, posinf=0, neginf=0)
    scales = np.log(np.abs([shoulder - middle, high - low]) + 1e-300)
    typical = np.median(scales, axis=1, keepdims=True)
    sizes = np.round((scales - typical) / CELL_SCALE)
    shifts = (middle - np.median(middle)) / np.exp(typical[0] + CELL_SCALE * sizes[0])
    _, cell = distinct_rows(np.vstack([sizes, np.round(shifts / CELL_SHIFT)]))
    counts, distances = np.bincount(cell), np.zeros(len(cell))
    for x in pairs.points:
        distances += ((x - (sums_by(cell, x) / counts)[cell]) / (x.std() or 1)) ** 2
    central = np.lexsort([distances, cell])[np.cumsum(counts) - counts]
    return np.asarray(central[cell])
