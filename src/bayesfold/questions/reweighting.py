"""Each row predicted from the others, by dividing its own likelihood out of weighted points."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesfold.arrays import Floats, Ints
from bayesfold.integrate.weighted_points import BOUNDARY_FACTOR, WeightedPoints
from bayesfold.laws.axes import LARGEST
from bayesfold.model.expression import Expr, column
from bayesfold.model.program import Program
from bayesfold.threads import quietly

LEVEL = column("#own level")  # of a parameter that only the row reads, in its prior
POINT, POINTS = "#number of the point", "#points in the set"
SLIGHT = 1e-3  # of a row's weight: the most that may lie where its cdfs are not computed
REMOTE = 1e-12  # of the largest weight: a rule may have been cut off beyond such a point
HOPELESS = 1.0  # with such an error, no larger set of points will do
LEAST_REFIT = 5_000  # points that a fit is worth, however few it took
OWN_REACH = 6.0  # in normal scores
OWN_LEVELS = 12_000  # for a cdf, dealt out to all the points
STEEPEST = 4.0  # a row that raises a weight more than this may need points farther out
HALF = np.array(0.5)  # stands in for a cdf that is not computed
GOLDEN = (5**0.5 - 1) / 2  # its multiples are spread evenly

Values = Mapping[str, Floats]


class Terms:
    """A row's log density, then its cdf at each end of the observed value, as (rows, points).

    They are computed in tiles of some `rows` and `points`.
    """

    rows, points = 128, 256

    def __init__(self, figures: Sequence[Expr]) -> None:
        self._all, self._density = Program(*figures), Program(figures[0])

    def density(self, values: Values) -> tuple[Floats, Floats]:
        """With its error."""
        return self._density(values)[0], np.zeros(())

    def with_cdfs(self, values: Values) -> Sequence[Floats]:
        """The same two, and then the cdfs."""
        density, *cdfs = self._all(values)
        return density, np.zeros(()), *cdfs


class OwnTerms(Terms):
    """Averaged over LEVEL: a density that reads it by the trapezoid rule, with this `step` in its
    normal score, and the cdfs over a few levels that differ from point to point."""

    rows, points = 256, 32

    def __init__(self, figures: Sequence[Expr], step: float) -> None:
        self._density, self._cdfs = Program(figures[0]), Program(*figures[1:])
        self._ruled, self._step = LEVEL.value in figures[0].columns, step

    def density(self, values: Values) -> tuple[Floats, Floats]:
        if not self._ruled:
            return super().density(values)
        scores = np.arange(-OWN_REACH, OWN_REACH + self._step / 2, self._step)[:, None, None]
        [logs] = self._density({**values, LEVEL.value: special.ndtr(scores)})
        logs = logs + special.log_softmax(-(scores**2) / 2)
        shares = np.exp(logs - (top := logs.max(axis=0)))
        even, odd, outer = shares[::2].sum(axis=0), shares[1::2].sum(axis=0), shares[0] + shares[-1]
        # Halving the step squares the rule's error, at the least.
        error = ((even - odd) / (even + odd)) ** 2 + outer / self._step / (even + odd)
        return top + np.log(even + odd), error

    def with_cdfs(self, values: Values) -> Sequence[Floats]:
        density, error = self.density(values)
        shifts = values[POINT] * GOLDEN % 1
        count = int(np.clip(OWN_LEVELS // values[POINTS], 1, 256))
        levels = (np.arange(count)[:, None, None] + shifts) / count
        cdfs = self._cdfs({**values, LEVEL.value: levels})
        return density, error, *((x + 0 * levels).mean(axis=0) for x in cdfs)


@dataclass(frozen=True)
class Reweighting:
    """`terms` reads the `rows`, and the parameters `names`, which are the axes of the points.

    `refit_cost` is in points.
    """

    terms: Terms
    rows: Mapping[str, Floats]
    names: tuple[str, ...]
    refit_cost: int

    @quietly
    def settle(self, sets: Iterable[WeightedPoints], waiting: Ints, tolerance: float) -> Floats:
        """(3, waiting): the log density and the two cdfs, or NaN where they would not settle."""
        found, rest = np.full((3, len(waiting)), np.nan), np.arange(len(waiting))
        cost = 0
        for weighted in sets if len(rest) else ():
            cost = cost or max(self.refit_cost, len(weighted.weights), LEAST_REFIT)
            figures, errors, lasting = self._estimate(weighted, waiting[rest])
            good = errors + lasting <= tolerance
            found[:, rest[good]] = figures[:, good]
            rest = rest[~good & (errors < HOPELESS) & (lasting < tolerance)]
            if 4 * len(weighted.weights) > len(rest) * cost:
                break
        return found

    def _estimate(self, weighted: WeightedPoints, rows: Ints) -> tuple[Floats, Floats, Floats]:
        """The figures, their error from the points, and that from the terms themselves."""
        sums = _Sums(weighted, len(rows))
        order = np.argsort(-sums.logs, kind="stable")[: np.isfinite(sums.logs).sum()]
        faint = np.cumsum(np.exp(sums.logs[order[::-1]]))[::-1] < SLIGHT / 100
        order = np.append(np.sort(order[~faint]), np.sort(order[faint]))  # neighbours share work
        height = min(len(rows), self.terms.rows)
        width = self.terms.points * max(self.terms.rows // height // 4, 1)
        for start in range(0, len(order), width):
            points = order[start : start + width]
            values = dict(zip(self.names, weighted.points[:, points], strict=True))
            values |= {POINT: start + 0.5 + np.arange(len(points)), POINTS: np.array(len(order))}
            for part in (slice(n, n + height) for n in range(0, len(rows), height)):
                tile = values | {name: x[rows[part], None] for name, x in self.rows.items()}
                # Points that weigh nothing for any of these rows are spared the dear cdfs.
                if faint[start] and sums.slight(part, points, (own := self.terms.density(tile))[0]):
                    sums.add(part, points, *own, HALF, HALF)
                else:
                    sums.add(part, points, *self.terms.with_cdfs(tile))
        return sums.figures()


class _Sums:
    """Each row's weights: a point's own, over the row's density there, in units of the largest.

    They are summed for each replicate and for the boundary: alone, times the density's error, and
    times each cdf.
    """

    def __init__(self, weighted: WeightedPoints, rows: int) -> None:
        self.weighted, sets = weighted, weighted.replicates
        self.logs = logs = special.log_softmax(np.fmax(weighted.log_weights, -np.inf))
        outer = np.zeros(len(logs), dtype=bool)
        if weighted.boundary is not None:
            outer = weighted.boundary | (logs < logs.max() + np.log(REMOTE))
        self.sets = np.column_stack([weighted.replicate[:, None] == np.arange(sets), outer]) * 1.0
        self.top, self.sums = np.full(rows, -LARGEST), np.zeros((4, rows, sets + 1))
        self.least = np.full(rows, np.inf)  # log density, at any point
        self.lost = np.zeros(rows)  # the weight of the points where rounding left no density

    def slight(self, part: slice, points: Ints, density: Floats) -> bool:
        most = (self.logs[points] - density).max(axis=-1) - self.top[part]
        return bool((np.exp(most) * len(self.logs) < SLIGHT * self.sums[0, part].sum(axis=1)).all())

    def add(self, part: slice, points: Ints, density: Floats, *others: Floats) -> None:
        logs, sets, top = self.logs[points], self.sets[points], self.top[part]
        density = np.broadcast_to(density, (len(top), len(points)))
        if (undefined := np.isnan(density)).any():
            self.lost[part] += undefined @ np.exp(logs)
            density = np.where(undefined, np.inf, density)
            others = tuple(np.where(undefined, 0, x) for x in others)
        self.least[part] = np.minimum(self.least[part], density.min(axis=1))
        ratios = logs - density
        higher = np.maximum(top, ratios.max(axis=1))
        self.sums[:, part] *= np.exp(top - higher)[:, None]
        self.top[part], weights = higher, np.exp(ratios - higher[:, None])
        plain = weights @ sets
        self.sums[:, part] += [
            plain,
            *((weights * x) @ sets if x.ndim else plain * x for x in others),
        ]

    def figures(self) -> tuple[Floats, Floats, Floats]:
        weighted, each = self.weighted, self.sums[..., :-1]
        mass, inexact, *cdfs = each.sum(axis=2)
        figures = np.vstack([-self.top - np.log(mass), cdfs / mass])
        masses = np.exp(self.logs) @ self.sets[:, :-1]
        apart = np.array([np.log(each[0] / masses), *(each[2:] / each[0])])
        errors = weighted.spread(apart).max(axis=0) + BOUNDARY_FACTOR * self.sums[0, :, -1] / mass
        if weighted.replicates > 2 and weighted.boundary is None:
            # A few heavy weights hint at heavier ones unseen.
            errors += np.maximum(1 / mass - np.exp(self.logs.max()), 0)
        elif weighted.gaussian:
            errors += (figures[0] - self.least > np.log(STEEPEST)) * HOPELESS / 2
        return figures, errors, inexact / mass + BOUNDARY_FACTOR * self.lost
