"""Each row predicted from the others, by dividing its own likelihood out of weighted points."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
from scipy import special

from bayesfold.arrays import Floats, Ints
from bayesfold.integrate.weighted_points import BOUNDARY_FACTOR, WeightedPoints
from bayesfold.laws.axes import LARGEST
from bayesfold.model.expression import Expr, column
from bayesfold.model.program import Program
from bayesfold.threads import quietly

LEVEL = column("#own level")  # of a parameter that only the row reads, in its prior
EFFECT, ROW = column("#own effect"), "#number of the row"
POINT, POINTS = "#number of the point", "#points in the set"
SLIGHT = 1e-3  # of a row's weight: the most that may lie where its cdfs are not computed
REMOTE = 1e-12  # of the largest weight: a rule may have been cut off beyond such a point
HOPELESS = 1.0  # with such an error, no larger set of points will do
FEW_POINTS = 400  # are too few to show that
PARTS = (256, 1_024, 4_096)  # points
LEAST_REFIT = 5_000  # points that a fit is worth, however few it took
STRETCH = 2.5  # widths of an effect, beyond which its nodes spread out
COARSE, FINE = (np.linspace(-x, x, n)[:, None, None] for x, n in ((6.4, 17), (12, 81)))
NUDGE = 1e-3  # of an effect's spread, for differences
DEEPEST = 1e8  # a log density that stands for none at all, and leaves a sum some digits
OWN_LEVELS = 6_000  # for a cdf, dealt out to all the points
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
    """The cdfs are averaged over a few values of LEVEL, which differ from point to point."""

    rows, points = 256, 32

    def __init__(self, figures: Sequence[Expr]) -> None:
        self._density, self._cdfs = Program(figures[0]), Program(*figures[1:])

    def with_cdfs(self, values: Values) -> Sequence[Floats]:
        levels = _levels(values, 256)
        cdfs = self._cdfs({**values, LEVEL.value: levels})
        return *self.density(values), *((x + 0 * levels).mean(axis=0) for x in cdfs)


def _levels(values: Values, most: int) -> Floats:
    count = int(np.clip(OWN_LEVELS // values[POINTS], 1, most))
    return np.asarray((np.arange(count)[:, None, None] + values[POINT] * GOLDEN % 1) / count)


@dataclass(eq=False)
class GroupTerms(Terms):
    """A row holds its own label's EFFECT in place, so that is integrated out, given the other rows.

    `drawn` is the effect at a point, and `prior` its log density. A row is told by its position,
    ROW, among `columns`, `labels` and `counts`.
    """

    figures: Sequence[Expr]
    drawn: Expr
    prior: Expr
    columns: Values
    labels: Ints
    counts: Floats

    def __post_init__(self) -> None:
        self._logs, self._drawn = Program(self.figures[0], self.prior), Program(self.drawn)
        self._cdfs, self.rows, self.points = Program(*self.figures[1:]), 64, 64

    def density(self, values: Values) -> tuple[Floats, Floats]:
        density, error, *_ = self.with_cdfs(values)
        return density, error

    def with_cdfs(self, values: Values) -> Sequence[Floats]:
        rows = values[ROW][:, 0].astype(int)
        found = self._integrated(values, rows, COARSE)
        if (rough := ~(found[1].mean(axis=1) < SLIGHT)).any():
            found[:, rough] = self._integrated(values, rows[rough], FINE)
        return [*found]

    def _integrated(self, values: Values, rows: Ints, t: Floats) -> Floats:
        """By the trapezoid rule, on these (nodes, 1, 1) values of a stretched score."""
        mates = np.flatnonzero(np.isin(self.labels, self.labels[rows]))
        _, first, group = np.unique(self.labels[mates], return_index=True, return_inverse=True)
        given = {**values} | {name: x[mates, None] for name, x in self.columns.items()}
        tally = (group == np.arange(len(first))[:, None]) * self.counts[mates]

        def logs(effects: Floats) -> tuple[Floats, Floats]:
            """At (nodes, groups, points): each row's log density, and each group's in all."""
            each, prior = self._logs(given | {EFFECT.value: (own := effects[:, group])})
            each = np.fmax(np.broadcast_to(each, own.shape), -DEEPEST)
            return each, tally @ each + np.broadcast_to(prior, own.shape)[:, first]

        # One step of Newton's method from the drawn value finds where to put the nodes.
        drawn = (self._drawn(given)[0] + np.zeros((len(mates), 1)))[first]
        width = np.where((width := drawn.std(axis=1, keepdims=True)) > 0, width, 1.0)
        before, here, after = logs(drawn + NUDGE * width * np.arange(-1, 2)[:, None, None])[1]
        bend = (2 * here - before - after) / NUDGE**2
        bend = np.where((bend > 0) & (bend < np.inf), bend, 1.0)
        move = np.clip(np.nan_to_num((after - before) / (2 * NUDGE * np.sqrt(bend))), -3, 3)
        effects = drawn + width / np.sqrt(bend) * (move + STRETCH * np.sinh(t / STRETCH))
        each, whole = logs(effects)
        whole = np.fmax(whole, -np.inf) + np.log(np.cosh(t / STRETCH))
        own = np.searchsorted(mates, rows)
        mass, error, _ = _summed(whole)
        less, more_error, shares = _summed(whole[:, group[own]] - each[:, own])
        below, nodes = 0.0, np.zeros((len(levels := _levels(values, 2)), *less.shape), dtype=int)
        for share in shares[:-1]:
            nodes += (below := below + share) < levels
        picked = effects[nodes, group[own, None], np.arange(less.shape[1])]
        given |= {name: x[rows, None] for name, x in self.columns.items()}
        cdfs = ((x + 0 * picked).mean(axis=0) for x in self._cdfs(given | {EFFECT.value: picked}))
        return np.array([mass[group[own]] - less, error[group[own]] + more_error, *cdfs])


def _summed(logs: Floats) -> tuple[Floats, Floats, Floats]:
    """Over the first axis: the log of the sum, its error, and each node's share."""
    shares = np.exp(np.maximum(logs - (top := logs.max(axis=0)), -50))
    shares /= (total := shares.sum(axis=0))
    # Halving the step squares the rule's error, at the least.
    error = (2 * shares[::2].sum(axis=0) - 1) ** 2 + BOUNDARY_FACTOR * (shares[0] + shares[-1])
    return top + np.log(total), error, shares


def thinned(samples: Iterator[WeightedPoints]) -> Iterator[WeightedPoints]:
    """Random parts of the first sample come before it, for terms that are costly."""
    for first in islice(samples, 1):
        order = np.random.default_rng(0).permutation(len(first.weights))
        yield from (first.take(order[:size]) for size in PARTS if 2 * size <= len(order))
        yield first
    yield from samples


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
            first_try = weighted.gaussian or len(weighted.weights) < FEW_POINTS
            found[:, rest[good]] = figures[:, good]
            rest = rest[~good & ((errors < HOPELESS) | first_try) & (lasting < tolerance)]
            if 4 * len(weighted.weights) > len(rest) * cost:
                break
        return found

    def _estimate(self, weighted: WeightedPoints, rows: Ints) -> tuple[Floats, Floats, Floats]:
        """The figures, their error from the points, and that which more points would not mend."""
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
        nulls = [] if weighted.nulls is None else [weighted.nulls]
        own = weighted.replicate[:, None] == np.arange(sets)
        self.sets = np.column_stack([own, *nulls, outer]) * 1.0
        self.top, self.sums = np.full(rows, -LARGEST), np.zeros((4, rows, self.sets.shape[1]))
        self.least = np.full(rows, np.inf)  # log density, at any point
        self.lost = np.zeros(rows)  # the weight of the points where rounding left no density

    def slight(self, part: slice, points: Ints, density: Floats) -> bool:
        most = (self.logs[points] - density).max(axis=-1) - self.top[part]
        mass = self.sums[0, part, : self.weighted.replicates].sum(axis=1)
        return bool((np.exp(most) * len(self.logs) < SLIGHT * mass).all())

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
        weighted = self.weighted
        each, nulls, rim = np.split(self.sums, [weighted.replicates, -1], axis=2)
        mass, inexact, *cdfs = each.sum(axis=2)
        figures = np.vstack([-self.top - np.log(mass), cdfs / mass])
        masses = np.exp(self.logs) @ self.sets[:, : weighted.replicates]
        apart = np.array([np.log(each[0] / masses), *(each[2:] / each[0])])
        errors = weighted.spread(apart).max(axis=0)
        if weighted.gaussian:
            parts = [nulls[0], *(nulls[2:] - figures[1:, :, None] * nulls[0])]
            errors = np.linalg.norm(parts, axis=2).max(axis=0) / mass
        # What lies beyond a whole rule's rim, no sample would reach either.
        lasting = inexact / mass + BOUNDARY_FACTOR * self.lost
        beyond = BOUNDARY_FACTOR * rim[0, :, 0] / mass
        if weighted.replicates > 2 and weighted.boundary is None:
            # A few heavy weights hint at heavier ones unseen.
            errors += np.maximum(1 / mass - np.exp(self.logs.max()), 0)
        elif weighted.gaussian:
            errors += beyond + (figures[0] - self.least > np.log(STEEPEST))
        else:
            lasting += beyond
        return figures, errors, lasting
