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
        kept, sets = (
            np.argsort(-logs, kind="stable")[: np.isfinite(logs).sum()],
            weighted.replicates,
        )
        faint = np.cumsum(np.exp(logs[kept[::-1]]))[::-1] < SLIGHT / 100
        kept = np.append(np.sort(kept[~faint]), np.sort(kept[faint]))  # neighbours share work
        outer = np.zeros(len(logs), dtype=bool)
        if weighted.boundary is not None:
            outer = weighted.boundary | (logs < logs.max() + np.log(REMOTE))
        shares = np.column_stack([weighted.replicate[:, None] == np.arange(sets), outer]) * 1.0
        top, sums = np.full(len(rows), -LARGEST), np.zeros((4, len(rows), sets + 1))
        least, lost = np.full(len(rows), np.inf), np.zeros(len(rows))
        height = min(len(rows), self.terms.rows)
        width = self.terms.points * max(self.terms.rows // height // 4, 1)
        for start in range(0, len(kept), width):
            points = kept[start : start + width]
            values = dict(zip(self.names, weighted.points[:, points], strict=True))
            values |= {POINT: start + 0.5 + np.arange(len(points)), POINTS: np.array(len(kept))}
            for part in (slice(n, n + height) for n in range(0, len(rows), height)):
                own = {name: x[rows[part], None] for name, x in self.rows.items()}
                # Points that weigh nothing for any of these rows are spared the dear cdfs.
                if slight := faint[start]:
                    density, *others = *self.terms.density(values | own), 0.5, 0.5
                    most = (logs[points] - density).max(axis=-1) - top[part]
                    slight = (np.exp(most) * len(kept) < SLIGHT * sums[0, part].sum(axis=1)).all()
                if not slight:
                    density, *others = self.terms.with_cdfs(values | own)
                density = density + np.zeros((len(rows[part]), len(points)))
                if (undefined := np.isnan(density)).any():  # as where rounding leaves no digits
                    lost[part] += undefined @ np.exp(logs[points])
                    density, others = (
                        np.where(undefined, np.inf, density),
                        [*map(np.nan_to_num, others)],
                    )
                ratios = logs[points] - density
                least[part] = np.minimum(least[part], np.min(density, axis=-1))
                higher = np.maximum(top[part], ratios.max(axis=1))
                sums[:, part] *= np.exp(top[part] - higher)[:, None]
                top[part], weights = higher, np.exp(ratios - higher[:, None])
                plain = weights @ (own_shares := shares[points])
                sums[:, part] += [
                    (weights * x) @ own_shares if np.ndim(x) else plain * x for x in (1.0, *others)
                ]
        each, totals = sums[..., :sets], sums[..., :sets].sum(axis=2)
        figures = np.vstack([-top - np.log(totals[0]), totals[2:] / totals[0]])
        masses = np.exp(logs) @ shares[:, :sets]
        apart = np.array([np.log(each[0] / masses), *(each[2:] / each[0])])
        errors = weighted.spread(apart).max(axis=0) + BOUNDARY_FACTOR * sums[0, :, -1] / totals[0]
        if sets > 2 and weighted.boundary is None:  # a few heavy weights hint at heavier unseen
            errors += np.maximum(1 / totals[0] - np.exp(logs.max()), 0)
        elif weighted.gaussian:
            errors += (figures[0] - least > np.log(STEEPEST)) * HOPELESS / 2
        return figures, errors, totals[1] / totals[0] + BOUNDARY_FACTOR * lost
