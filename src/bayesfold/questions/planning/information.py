"""The mutual information between a new row's outcome and the parameters, or some of them.

It is the entropy of the prediction, less the mean entropy of the outcome given what is asked about.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from bayesfold.arrays import Floats, Ints
from bayesfold.integrate.weighted_points import RULE_POINTS, WeightedPoints
from bayesfold.model.expression import Expr
from bayesfold.model.program import evaluate
from bayesfold.questions.averages import Averager
from bayesfold.questions.planning.outcomes import LAST_SCORE, MOST_LISTED, Bins, Outcome
from bayesfold.threads import quietly

BIT = math.log(2)
TARGET = 1e-3  # bits
BINS = 32, 64, 128, 256, 512
TILE_CELLS = 250_000
MOST_CELLS = 25_000_000  # points times bins for one row, past which the bins are not halved
KEPT_CELLS = 12_000_000  # of the tables that serve again in the next trial: about 100 MB
LIGHTEST = 1e-11  # lighter points are dropped: a million of them hold 1e-5
LIGHTEST_NODE = 1e-8  # a rule has fewer, and the lightest that are left are its boundary
FEWEST_POINTS = 100  # in effect; replicates with fewer may agree by chance
NARROWEST = 2.5  # sds: the width of a cell, if there were one point
LOST_MASS = 20.0  # nats that an outcome beyond the bins may carry
# Both grids of a lattice err alike across a sharp ridge. An outcome that gives more nats than this,
# or more than half of its own entropy, may have one.
BLUNT = 0.8


@dataclass(frozen=True, eq=False)
class Points:
    """A point set, with its `values` by name. `tables` outlast a change of the weights."""

    weighted: WeightedPoints
    values: Mapping[str, Floats]
    tables: dict[Any, list[tuple[slice, Floats, Floats]]] = field(default_factory=dict)

    @classmethod
    def each_of(cls, averager: Averager) -> Iterator[Points]:
        for weighted in averager.point_sets():
            weights, ruled = weighted.weights, weighted.smooth_only
            kept = weights > (LIGHTEST_NODE if ruled else LIGHTEST * (weighted.replicates > 1))
            outer = (weights < 3 * LIGHTEST_NODE) | np.asarray(weighted.boundary, dtype=bool)
            weighted = replace(
                weighted,
                points=weighted.points[:, kept],
                log_weights=weighted.log_weights[kept],
                replicate=weighted.replicate[kept],
                boundary=outer[kept] if ruled else None,
            )
            yield cls(weighted, averager.values(weighted))

    @property
    def size(self) -> int:
        return len(self.weighted.log_weights)

    @cached_property
    def effective(self) -> float:
        return 1 / float(self.weighted.weights @ self.weighted.weights)

    @cached_property
    def shares(self) -> Floats:
        """(1 + replicates, points): weights that sum to 1 in all, and then in each replicate."""
        weighted = self.weighted
        each = (weighted.replicate == np.arange(weighted.replicates)[:, None]) * weighted.weights
        return np.vstack([weighted.weights, each / each.sum(axis=1, keepdims=True)])

    def parts(self, width: int) -> Iterator[tuple[slice, dict[str, Floats], int]]:
        """Some points at a time, where each takes `width` cells."""
        step = max(1, TILE_CELLS // width)
        for start in range(0, self.size, step):
            part = slice(start, min(start + step, self.size))
            yield part, {name: x[part] for name, x in self.values.items()}, part.stop - start

    def tiles(self, outcome: Outcome, bins: Bins) -> Iterator[tuple[slice, Floats, Floats]]:
        """Each part's (points, rows, bins) chances and, if those are exact, their entropies."""
        given = (x.tobytes() for x in (*outcome.rows.values(), outcome.window.ends))
        key = outcome.law.log_density, outcome.window.coarse, *given
        if bins is outcome.common and key in self.tables:
            yield from self.tables[key]
            return
        outcomes = bins.edges if bins.listed is None else bins.listed
        width, kept = len(outcome) * (3 if outcomes is None else len(outcomes)), []
        keep = bins is outcome.common and width * self.size <= KEPT_CELLS
        for part, values, count in self.parts(width):
            chances = outcome.chances(values, count, bins)
            own = bins.entropy(chances)[0] if bins.edges is None else np.zeros(chances.shape[:2])
            kept += [(part, chances, own)] * keep
            yield part, chances, own
        if keep:
            self.tables.clear()
            self.tables[key] = kept


def _scores(values: Floats, weighted: WeightedPoints) -> Any:
    """A quantity's normal scores, roughly. If its values can be listed, their numbers."""
    distinct, numbers = np.unique(values, return_inverse=True)
    if len(distinct) <= MOST_LISTED or weighted.replicates == 1:
        return numbers
    below = np.bincount(numbers, weighted.weights).cumsum()[:-1]
    marks = np.linspace(-LAST_SCORE, LAST_SCORE, 21)
    return np.interp(values, distinct[np.searchsorted(below, special.ndtr(marks))], marks)


class _Cells:
    """Overlapping cells, within which what is asked about varies little and is nearly Normal.

    B-splines in the normal scores share each point among the cells. Sharp edges would cost the
    points most of their accuracy. `sums` turns a table into its sums for each cell and replicate:
    first with the weights, then with the weights times each score.
    """

    def __init__(
        self, weighted: WeightedPoints, listed: list[Ints], scores: list[Floats], width: float
    ) -> None:
        from scipy import interpolate, sparse

        size, replicates = len(weighted.weights), weighted.replicates
        degree = max(4 - len(scores), 0)  # a point is in (degree + 1) ** len(scores) cells
        codes, shares = np.zeros((size, 1), dtype=int), weighted.weights[:, None]
        for x in (*listed, *scores):
            own, parts = x[:, None], np.ones((size, 1))
            if x.dtype.kind == "f":
                last = math.ceil(np.abs(x).max() / width) + degree
                found = interpolate.BSpline.design_matrix(x / width, range(-last, last + 2), degree)
                own, parts = found.indices.reshape(size, -1), found.data.reshape(size, -1)
            codes = (codes[..., None] * (own.max() + 1) + own[:, None]).reshape(size, -1)
            shares = (shares[..., None] * parts[:, None]).reshape(size, -1)
            if codes.max() > size:
                codes = np.unique(codes, return_inverse=True)[1]
        codes = (np.bincount(codes.ravel()) > 0).cumsum()[codes] - 1
        powers = np.column_stack([np.ones(size), *scores])
        self.shape = int(codes.max()) + 1, replicates, powers.shape[1]
        lines = (codes * replicates + weighted.replicate[:, None])[..., None] * powers.shape[1]
        places, terms = lines + np.arange(powers.shape[1]), shares[..., None] * powers[:, None]
        held = terms.ravel(), places.ravel(), np.arange(size + 1) * terms[0].size
        self.sums = sparse.csc_array(held, (math.prod(self.shape), size))
        moments = _with_pooled((self.sums @ powers).reshape(*self.shape, -1), 1)
        self.mass = np.maximum(moments[..., :1, :1], 1e-300)
        moments /= self.mass
        self.means = moments[..., 1:, :1]
        covariance = moments[..., 1:, 1:] - self.means * self.means.mT
        self.whiten = np.linalg.inv(np.linalg.cholesky(covariance + 1e-9 * np.eye(len(scores))))

    def entropy(self, sums: Floats, bins: Bins, rows: int) -> Floats:
        """(2, 1 + replicates, rows): the mean entropy within a cell, pooled and in each replicate.

        Less what the outcome tells of the position within the cell: -log(1 - R^2) / 2, where it
        explains the share R^2 of the variance.
        """
        sums = _with_pooled(sums.reshape(*self.shape, -1), 1) / self.mass
        moved = self.whiten @ (sums[..., 1:, :] - self.means * sums[..., :1, :])
        chances = sums[..., 0, :].reshape(*sums.shape[:2], rows, -1)
        moved = np.moveaxis(moved, 2, 0).reshape(moved.shape[2], *chances.shape)
        explained = bins.total(lambda _, p, x: (x**2).sum(axis=0) / (p + 1e-100), chances, moved)
        # Nor can it tell more than its own entropy, which bounds a cell that holds few points.
        told = np.fmin(-np.log1p(-explained) / 2, special.entr(chances).sum(axis=-1))
        mass = self.mass[..., 0]
        return np.asarray(((bins.entropy(chances) - told) * mass).sum(axis=1) / mass.sum(axis=0))


def _with_pooled(sums: Floats, axis: int) -> Floats:
    return np.concatenate([sums.sum(axis=axis, keepdims=True), sums], axis=axis)


def _partitions(points: Points, about: Sequence[Expr] | None, binned: bool) -> list[_Cells]:
    """Ever finer ones. None are needed where each point's own entropy is known."""
    weighted, size = points.weighted, points.size
    if about is None:
        few = binned and weighted.replicates == 1 and size <= MOST_LISTED
        return [_Cells(weighted, [np.arange(size)], [], 1)] * 2 if few else []
    scores = [_scores(evaluate(each, points.values) + np.zeros(size), weighted) for each in about]
    listed, scores = ([x for x in scores if x.dtype.kind == kind] for kind in "if")
    if not scores:
        return [_Cells(weighted, listed, [], 1)] * 2
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(scores, aweights=weighted.weights)))
    scores = list((axes / np.sqrt(variances))[:, variances > 1e-9].T @ scores)  # uncorrelated
    # Narrower cells hide less, but each has fewer points.
    width = NARROWEST * max(1, len(scores) / 2) / points.effective ** (1 / (2 + len(scores)))
    return [_Cells(weighted, listed, scores, width * times) for times in (4, 2, 1)]


def _estimate(
    points: Points, outcome: Outcome, bins: Bins, partitions: list[_Cells]
) -> tuple[Floats, Floats, Floats]:
    """For each row, in nats: the information, and the errors from the bins and from the points."""
    weighted, shares = points.weighted, points.shares
    mixed: Any = 0.0
    own: Any = 0.0
    sums: list[Any] = [0.0] * len(partitions)
    for part, chances, entropies in points.tiles(outcome, bins):
        flat = chances.reshape(len(chances), -1)
        mixed, own = mixed + shares[:, part] @ flat, own + shares[:, part] @ entropies
        sums = [x + each.sums[:, part] @ flat for x, each in zip(sums, partitions, strict=True)]
    mixed = mixed.reshape(len(mixed), len(outcome), -1)
    if bins.edges is not None and not partitions:
        size = len(bins.edges) - 1
        for part, values, count in points.parts(size):
            own = own + (outcome.own_entropy(values, count, size) @ shares[:, part].T)[..., None]
    rows = len(outcome)
    given = [each.entropy(x, bins, rows) for x, each in zip(sums, partitions, strict=True)]
    found = bins.entropy(mixed) - np.array(given or [own + np.zeros((2, 1, 1))] * 2)
    found, coarser = found[1:], found[:-1, 0, 0]  # (partitions, 2, 1 + replicates, rows)
    pooled, each = found[:, 0, 0], found[:, 0, 1:].swapaxes(1, 2)
    # Noise in a prediction biases its entropy, and more so in one replicate than in them all.
    bias = (each.mean(axis=-1) - pooled) / max(weighted.replicates - 1, 1)
    errors = weighted.spread(each) + np.abs(pooled - coarser) / 2
    errors += LOST_MASS * np.abs(1 - mixed[0].sum(axis=-1))
    if bins.edges is not None:
        errors += LOST_MASS * (mixed[0, 0, [0, -1]] @ np.isinf(outcome.window.ends[0]))
    if weighted.smooth_only:
        errors += np.abs(bias) + weighted.unseen_share
        sharp = pooled > np.minimum(BLUNT, special.entr(mixed[0]).sum(axis=-1) / 2) + TARGET
        between = pooled > np.log(points.effective / RULE_POINTS)  # it is narrower than the spacing
        errors[between | (sharp & (weighted.narrowest > 0))] = np.inf
    elif weighted.replicates > 1:
        pooled = pooled - bias
        errors += np.abs(bias) / 4 if points.effective > FEWEST_POINTS else np.inf
    best = np.nan_to_num(errors, nan=np.inf).argmin(axis=0), np.arange(errors.shape[1])
    return pooled[best], np.abs(found[:, 0, 0] - found[:, 1, 0])[best] / 2, errors[best]


@quietly
def information(
    points: Points, outcome: Outcome, about: Sequence[Expr] | None
) -> tuple[Floats, Floats]:
    """What one point set says of each row's bits, and their errors."""
    found, errors = np.zeros(len(outcome)), np.full(len(outcome), np.inf)
    if about is not None and points.weighted.smooth_only:
        return found, errors  # a cell's edges are steps, for which a rule is no good
    partitions = _partitions(points, about, outcome.common is None)
    if outcome.common:
        found, _, errors = _estimate(points, outcome, outcome.common, partitions)
    for row in () if outcome.common else range(len(found)):
        one = outcome.take(np.array([row]))
        for size in BINS:
            bins = one.bins(points.values, points.weighted.weights, size)
            [found[row]], [binning], [rest] = _estimate(points, one, bins, partitions)
            errors[row] = binning + rest
            if not binning > max(TARGET * BIT - rest, rest / 2) or size * points.size > MOST_CELLS:
                break
    return np.maximum(found, 0) / BIT, np.nan_to_num(errors, nan=np.inf) / BIT
