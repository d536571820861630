"""One search serves a group at many nearby values of the shared parameters.

Points that give the groups much the same prior form a cell. Each group is searched and checked in
full at the cell's central point, its anchor. If it has one smooth mode there, a grid laid round
that mode serves the whole cell, wherever the grid's own sums show that it still covers and
resolves the density. A likelihood that reads no shared parameter is computed on it only once.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bayesfold.arrays import Flags, Floats, Ints, sums_by
from bayesfold.eliminate.scalar.pairs import Pairs
from bayesfold.integrate.problem import CALL_POINTS, Goal
from bayesfold.integrate.quadrature.lattice import stretched
from bayesfold.integrate.quadrature.marginals import Marginals
from bayesfold.integrate.quadrature.waves import Reading, powers_of, read
from bayesfold.laws.axes import Axis
from bayesfold.laws.law import Moments
from bayesfold.observations.kept import distinct_rows

# Nodes in t, as on a lattice. Each grid is tried on what the one before it leaves.
FINE = np.linspace(-12, 12, 193)  # out to 40 widths
FOR_SUMS = np.linspace(-7, 7, 51), FINE
FOR_LAWS = np.linspace(-9, 9, 91), FINE, np.linspace(-30, 30, 361)
CELL_SHIFT, CELL_SCALE = 1.5, 0.4  # a cell's extent: in the prior's widths, and in their logarithm
LEAST_POINTS = 3  # a cell with fewer does not repay its anchor, unless whole laws are wanted
LEAST_PAIRS = 500  # nor do fewer repay the interpreter's time
BOUNDARY_FACTOR = (
    50.0  # what lies beyond a grid, as a multiple of what lies on its two ends, at most
)


@dataclass(frozen=True)
class Grid:
    """The log densities of the pairs at `rows`, shaped (rows, nodes), at centre + width * z(t)."""

    rows: Ints
    t: Floats
    centre: Floats
    width: Floats
    logs: Floats

    def log_mass(self) -> tuple[Floats, Floats]:
        """With a bound on its error."""
        log_mass, _, error = self._read(None)
        return log_mass, error

    def moments(self, axis: Axis) -> tuple[Moments, Floats]:
        """With a bound on their error in sds."""
        origin, unit = axis.natural(self.centre), self.width * np.exp(axis.log_slope(self.centre))
        x = axis.natural(_nodes(self.centre, self.width, self.t))
        _, found, error = self._read((x - origin[:, None]) / unit[:, None])
        return Moments(origin + unit * found.mean[:, 0], unit * found.sd[:, 0]), error

    def _read(self, scores: Floats | None) -> tuple[Floats, Reading, Floats]:
        """Sum over all the nodes, over them with alternating signs, and over the two ends."""
        t, n, middle = self.t, np.arange(len(self.t)), self.logs[:, len(self.t) // 2]
        lengths = np.exp(stretched(t[None])[1]) * (t[1] - t[0])
        waves = np.column_stack([n**0, (-1) ** n, n % n[-1] == 0]) * lengths[:, None]
        weights = np.exp(self.logs - middle[:, None])
        if scores is None:
            sums = weights @ np.hstack([waves, t[:, None] * waves])
        else:
            sums = (powers_of(scores[:, None]) * weights[:, None]).reshape(-1, len(t)) @ waves
        sums = sums.reshape(len(weights), -1, 3)
        found = read(sums[..., :2], 1)
        ends = sums[:, 0, 2] + (0 if scores is None else sums[:, 2, 2] / found.sd[:, 0] ** 2)
        error = found.error + BOUNDARY_FACTOR * ends / found.total
        return middle + np.log(self.width * found.total), found, error


def grids(pairs: Pairs, waiting: Flags, tolerance: float, laws: bool = False) -> Iterator[Grid]:
    """Offer grids to the `waiting` pairs. The caller clears those that it is content with."""
    groups = pairs.groups
    if pairs.size < LEAST_PAIRS or not groups.regular:
        return
    own = _anchors(pairs, 1 if laws else LEAST_POINTS)[pairs.positions]
    rows = np.flatnonzero(waiting & (own >= 0))
    if len(rows) < LEAST_PAIRS:
        return
    anchors, cell = np.unique(rows - pairs.positions[rows] + own[rows], return_inverse=True)
    found = Marginals.of(pairs.view(anchors), Goal.of(tolerance, len(anchors)))
    centre, width = found.survey.best.points[:, 0], found.survey.best.widths[:, 0]
    usable = found.fit.ok.copy()
    # However slight another mode is at the anchor, it may matter elsewhere in the cell.
    usable[found.survey.rivalled] = False
    for t in FOR_LAWS if laws else FOR_SUMS:
        ends, (low, high) = _nodes(centre, width, t[[0, -1]]), groups.axis.reach
        usable &= (ends[:, 0] > low) & (ends[:, 1] < high)
        left = waiting[rows] & usable[cell]
        rows, cell, step = rows[left], cell[left], 2 * CALL_POINTS // len(t)
        order = np.argsort(cell, kind="stable")
        for some in (order[start : start + step] for start in range(0, len(order), step)):
            at, (used, position) = cell[some], np.unique(cell[some], return_inverse=True)
            u = _nodes(centre[used], width[used], t)
            if groups.separate:
                [fixed] = groups.own_terms(pairs.values(anchors[used], u))
                logs = np.broadcast_to(fixed, u.shape)[position]
                logs += groups.prior_terms(pairs.values(rows[some], u[position]))[0]
            else:
                logs = pairs.log_density(rows[some], [u[position]])
            yield Grid(rows[some], t, centre[at], width[at], logs)


def _nodes(centre: Floats, width: Floats, t: Floats) -> Floats:
    return centre[:, None] + width[:, None] * stretched(t[None])[0]


def _anchors(pairs: Pairs, least: int) -> Ints:
    """For each point, the position of its cell's anchor, or -1 if the cell has under `least`."""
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
    return np.where(counts >= least, central, -1)[cell]
