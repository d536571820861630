"""Each row predicted from the others, by dividing its own likelihood out of weighted points."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesfold.arrays import Floats, Ints
from bayesfold.integrate.weighted_points import BOUNDARY_FACTOR, WeightedPoints
from bayesfold.model.expression import Expr, column
from bayesfold.model.program import Program
from bayesfold.threads import quietly

LEVEL = column("#own level")  # of a parameter that only the row reads, in its prior
TILE_CELLS, TILE_ROWS = 65_536, 128
REMOTE = 1e-12  # of the largest weight: a rule may have been cut off beyond such a point
HOPELESS = 1.0  # with such an error, no larger set of points will do
LEAST_REFIT = 5_000  # points that a fit is worth, however few it took
OWN_REACH, OWN_LEVELS = 6.0, 8  # normal scores for a density; and levels at each point for a cdf
LEAST_LEVELS = 512  # over all the points
GOLDEN = (5**0.5 - 1) / 2  # its multiples are spread evenly

# From the values of the leaves, to (rows, points) arrays: the log density, the cdf at each end of
# the observed value, and the error of the first.
Terms = Callable[[Mapping[str, Floats]], list[Floats]]


def plain_terms(*figures: Expr) -> Terms:
    program = Program(*figures)
    return lambda values: [*program(values), np.zeros(())]


def own_terms(figures: Sequence[Expr], step: float) -> Terms:
    """Averaged over LEVEL, by the trapezoid rule with this `step` in its normal score."""
    density, cdfs = Program(figures[0]), Program(*figures[1:])
    scores = np.arange(-OWN_REACH, OWN_REACH + step / 2, step)[:, None, None]
    log_weights = special.log_softmax(-(scores**2) / 2)

    def terms(values: Mapping[str, Floats]) -> list[Floats]:
        logs = density({**values, LEVEL.value: special.ndtr(scores)})[0] + log_weights
        top = logs.max(axis=0)
        shares = np.exp(logs - top)
        even, odd = shares[::2].sum(axis=0), shares[1::2].sum(axis=0)
        # Halving the step squares the rule's error, at the least.
        error = ((even - odd) / (even + odd)) ** 2 + (shares[0] + shares[-1]) / step / (even + odd)
        shifts = (np.arange(logs.shape[2]) + 0.5) * GOLDEN % 1
        count = max(OWN_LEVELS, LEAST_LEVELS // len(shifts))
        levels = (np.arange(count)[:, None, None] + shifts) / count
        ends = [x + 0 * levels for x in cdfs({**values, LEVEL.value: levels})]
        return [top + np.log(even + odd), *(x.mean(axis=0) for x in ends), error]

    return terms


@dataclass(frozen=True)
class Reweighting:
    """`terms` reads the `rows`, and the parameters `names`, which are the axes of the points.

    `refit_cost` is in points. Terms that are dear for each point, not each row, go `together`.
    """

    terms: Terms
    rows: Mapping[str, Floats]
    names: tuple[str, ...]
    refit_cost: int
    together: bool = False

    @quietly
    def settle(self, sets: Iterable[WeightedPoints], waiting: Ints, tolerance: float) -> Floats:
        """(3, waiting): the log density and the two cdfs, or NaN where they would not settle."""
        found, rest = np.full((3, len(waiting)), np.nan), np.arange(len(waiting))
        for weighted in sets if len(rest) else ():
            figures, errors, lasting = self._estimate(weighted, waiting[rest])
            good = errors + lasting <= tolerance
            found[:, rest[good]] = figures[:, good]
            rest = rest[~good & (errors < HOPELESS) & (lasting < tolerance)]
            if 4 * len(weighted.weights) > len(rest) * max(self.refit_cost, LEAST_REFIT):
                break
        return found

    def _estimate(self, weighted: WeightedPoints, rows: Ints) -> tuple[Floats, Floats, Floats]:
        """The figures, their error from the points, and that from the terms themselves."""
        logs = special.log_softmax(np.fmax(weighted.log_weights, -np.inf))
        kept, sets = np.flatnonzero(logs > -np.inf), weighted.replicates
        outer = np.zeros(len(logs), dtype=bool)
        if weighted.boundary is not None:
            outer = weighted.boundary | (logs < logs.max() + np.log(REMOTE))
        shares = np.column_stack([weighted.replicate[:, None] == np.arange(sets), outer]) * 1.0
        top, sums = np.full(len(rows), -np.inf), np.zeros((4, len(rows), sets + 1))
        height = len(rows) if self.together else min(len(rows), TILE_ROWS)
        width = max(TILE_CELLS // height, 16)
        for start in range(0, len(kept), width):
            points = kept[start : start + width]
            values = dict(zip(self.names, weighted.points[:, points], strict=True))
            for part in (slice(n, n + height) for n in range(0, len(rows), height)):
                own = {name: x[rows[part], None] for name, x in self.rows.items()}
                density, *others = self.terms(values | own)
                ratios = logs[points] - density + np.zeros((len(rows[part]), 1))
                higher = np.maximum(top[part], ratios.max(axis=1))
                sums[:, part] *= np.exp(top[part] - higher)[:, None]
                top[part], weights = higher, np.exp(ratios - higher[:, None])
                sums[:, part] += [(weights * x) @ shares[points] for x in (1.0, *others)]
        each, totals = sums[..., :sets], sums[..., :sets].sum(axis=2)
        figures = np.vstack([-top - np.log(totals[0]), totals[1:3] / totals[0]])
        masses = np.exp(logs) @ shares[:, :sets]
        apart = np.array([np.log(each[0] / masses), *(each[1:3] / each[0])])
        errors = weighted.spread(apart).max(axis=0) + BOUNDARY_FACTOR * sums[0, :, -1] / totals[0]
        if sets > 2 and weighted.boundary is None:  # a few heavy weights hint at heavier unseen
            errors += np.maximum(1 / totals[0] - np.exp(logs.max()), 0)
        return figures, errors, totals[3] / totals[0]
