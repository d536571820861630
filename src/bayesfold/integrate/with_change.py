"""A posterior whose change point was summed out, with that axis put back."""

import numpy as np
from scipy import special

from bayesfold.arrays import EPSILON, Floats
from bayesfold.integrate.posterior import Posterior
from bayesfold.integrate.problem import Exhausted, Work
from bayesfold.integrate.quadrature.slices import QUANTILE_FACTOR
from bayesfold.integrate.quadrature.solve import Quadrature
from bayesfold.integrate.targets.change_point import OnlyChange, WithoutChange
from bayesfold.laws.law import Law
from bayesfold.threads import quietly

CELLS = 2_000_000  # points times places at once
MOST_COST = 3e8  # nanoseconds: after a set of points that took this long, no larger one is tried


class WithChange(Posterior):
    """`rest` is the posterior of `target`. The change point's marginal aims for `tolerance`.

    Raises `Exhausted` if it cannot reach that.
    """

    @quietly
    def __init__(self, target: WithoutChange, rest: Quadrature, tolerance: float) -> None:
        self.target, self.rest, self.dimensions = target, rest, rest.dimensions + 1
        self.method, self.log_mass, self._error = rest.method, rest.log_mass, rest.error()
        for points in rest.point_sets():
            sums, used = np.zeros((points.replicates, len(target.log_chances))), points.weights > 0
            for part in self._parts(np.flatnonzero(used)):
                sets = points.replicate[part] == np.arange(points.replicates)[:, None]
                sums += (sets * points.weights[part]) @ self._chances(points.points[:, part])
            each = sums / sums.sum(axis=1, keepdims=True)
            chances = sums.sum(axis=0) / sums.sum()
            # The moments are judged by those of the place's rank, and quantiles in probability.
            ranks = np.arange(len(chances)) - chances @ np.arange(len(chances))
            scores = ranks / np.maximum(np.sqrt(chances @ ranks**2), EPSILON)
            figures = np.column_stack([each.cumsum(axis=1), each @ scores, each @ scores**2 / 2])
            error = float(points.spread(figures.T).max())
            if error <= tolerance:
                break
            if used.sum() * target.cost > MOST_COST:
                raise Exhausted
        own = Quadrature(OnlyChange(target, chances), tolerance / QUANTILE_FACTOR, Work())
        self._law, self._error = own.marginal(0), np.maximum(self._error, error + own.error())

    def _parts(self, rows: np.ndarray) -> list[np.ndarray]:
        return np.array_split(rows, 1 + len(rows) * len(self.target.log_chances) // CELLS)

    def _chances(self, points: Floats) -> Floats:
        """From (axes, n) natural values to the (n, places) probabilities given each."""
        pairs = zip(self.target.axes, points, strict=True)
        u = np.array([np.clip(axis.coordinate(x), *axis.reach) for axis, x in pairs])
        return np.asarray(np.nan_to_num(special.softmax(self.target.by_place(u), axis=1)))

    @property
    def evaluations(self) -> int:
        return self.rest.evaluations

    def error(self) -> Floats:
        return self._error

    def marginal(self, axis: int) -> Law:
        position = self.target.position
        return self._law if axis == position else self.rest.marginal(axis - (axis > position))

    @quietly
    def transport(self, uniforms: Floats) -> tuple[Floats, Floats]:
        """Within its place, the change point is distributed as its marginal is there."""
        points, log_weights = self.rest.transport(uniforms[:-1])
        edges, levels = self.target.edges, uniforms[-1].copy()
        below = np.concatenate(
            [[0], self._law.tail(np.zeros(len(edges), dtype=int), edges, False), [1]]
        )
        for part in self._parts(np.arange(len(levels))):
            chances, each = self._chances(points[:, part]), np.arange(len(part))
            running = chances.cumsum(axis=1)
            place = (running[:, :-1] < levels[part, None]).sum(axis=1)
            short = np.nan_to_num((running[each, place] - levels[part]) / chances[each, place])
            levels[part] = below[place + 1] - np.clip(short, 1e-6, 1 - 1e-6) * np.diff(below)[place]
        change = self._law.quantile(np.zeros(len(levels), dtype=int), levels)
        return np.insert(points, self.target.position, change, axis=0), log_weights
