"""Moments and cdfs of a corrected block, by replicate, with Stein's identity as control variate.

Given the shared parameters, let f be a member's score under the Normal approximation, and d the
amount by which the log density's slope along it exceeds the Normal's, -f. Then E f = E d,
E f^2 = 1 + E f d, and P(f <= t) = Phi(t) - E d h(f), where h(f) is Phi(min(f, t)) times
Phi(-max(f, t)) over phi(f). These are exact, and their noise is only as large as d is.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from bayesfold.arrays import Floats, Ints, sums_by
from bayesfold.eliminate.block.controls import Sample, StandIn, Weighed
from bayesfold.integrate.weighted_points import REPLICATES, STANDARD_ERRORS
from bayesfold.laws.law import Moments

STEP, HALF, INNER = 0.2, 20, 0.5  # knots lie at INNER * sinh(k * STEP) sds, for |k| up to HALF
KNOTS = INNER * np.sinh(STEP * np.arange(-HALF, HALF + 1))
SCORES = np.linspace(-5.0, 5.0, len(KNOTS))  # a shared parameter's knots, as the proposal's scores
LEVELS = np.array([[0.025, 0.05, 0.25, 0.45], [0.975, 0.95, 0.75, 0.55]])  # those that are checked
LENIENCE = np.array([2, 1, 1, 1])  # sampled quantiles beyond 5-95% may err twice as much
SURE = 3.3  # standard errors that are themselves well known: passed once in 1,000 times
FARTHEST = 8.0  # a score past this counts as this, where h is about 0


@dataclass(frozen=True)
class Batch:
    """Some (points,) values of the shared parameters, with what `StandIn` needs of them.

    `means` and `sds` are the members' (members, points) under the Normal approximation. `f` is
    (members, points, particles), and `weighted_d` is d times the particle's part of the mass.
    """

    sample: Sample
    weighed: Weighed
    means: Floats
    sds: Floats
    f: Floats
    weighted_d: Floats

    def lines(self, reference: Sample) -> Floats:
        """What each figure is summed against: the replicates' indicators, then the features."""
        indicators = np.eye(REPLICATES)[:, self.weighed.replicate]
        return np.vstack([indicators, self.sample.features(reference)])


def _spread(each: Floats) -> Floats:
    """The error bound of a figure, from its values in the replicates, along the first axis."""
    return np.asarray(STANDARD_ERRORS * each.std(axis=0, ddof=1) / np.sqrt(REPLICATES))


class Tallies:
    """The shared parameters come first, then the members. `reference` has more of the former."""

    def __init__(self, reference: Sample) -> None:
        self._reference = reference
        self._batches: list[tuple[Any, ...]] = []
        self._waiting: list[Batch] = []
        self._origin: Floats | None = None
        self._sums: Floats | float = 0.0  # (lines, members, 3): of the powers 0, 1 and 2
        self._below: Floats | float = 0.0  # (lines, members, knots)

    def add(self, batch: Batch) -> None:
        masses = batch.weighed.masses
        if self._origin is None:
            self._origin = np.vstack([batch.sample.points, batch.means])[:, masses.argmax()]
        gaps = batch.means - self._origin[len(batch.sample.points) :, None]
        first = batch.sds * batch.weighted_d.sum(axis=2)
        second = batch.sds**2 * (masses + np.einsum("mps,mps->mp", batch.f, batch.weighted_d))
        powers = [
            masses + 0 * gaps,
            masses * gaps + first,
            masses * gaps**2 + 2 * gaps * first + second,
        ]
        self._sums += np.tensordot(batch.lines(self._reference), np.dstack(powers), (1, 1))
        self._batches.append((*batch.sample, *batch.weighed))
        self._waiting.append(batch)
        vars(self).pop("_points", None)

    @cached_property
    def _points(self) -> tuple[Ints, Sample, Floats, StandIn]:
        fields = [np.concatenate(each, axis=-1) for each in zip(*self._batches, strict=True)]
        sample, weighed = Sample(*fields[:3]), Weighed(*fields[3:])
        stand_in = StandIn.of(sample, weighed, self._reference)
        return weighed.replicate, sample, weighed.masses, stand_in

    def _parts(self) -> tuple[Floats, Floats]:
        """(replicates, any) weights: what the stand-in misses, and its own at the reference."""
        replicate, _, masses, stand_in = self._points
        missed = np.eye(REPLICATES)[:, replicate] * (masses - stand_in.fitted)
        return missed, stand_in.reference * len(masses) / stand_in.reference.size

    def _shared_sums(self) -> Floats:
        """(replicates, shared, 3), as the members have."""
        (missed, known), points = self._parts(), self._points[1].points
        assert self._origin is not None
        gaps = (x - self._origin[: len(x), None] for x in (points, self._reference.points))
        own, others = (np.dstack([1 + 0 * x, x, x**2]) for x in gaps)
        others = others.reshape(len(points), *known.shape, 3)
        return np.asarray((missed @ own).swapaxes(0, 1) + np.einsum("rn,arnk->rak", known, others))

    def _corrected(self, sums: Floats | float) -> Floats:
        return np.tensordot(self._points[-1].mixing, sums, 1)

    def mass(self) -> float:
        return float(sum(x.sum() for x in self._parts()) / len(self._points[0]))

    def moments(self, first: int) -> tuple[Moments, float]:
        """With a bound on their error in sds from the `first` axis on, and for 0 on the mass's."""
        sums = np.hstack([self._shared_sums(), self._corrected(self._sums)])
        each, (total, mean, second) = sums / sums[..., :1], sums.sum(axis=0).T
        mean, sd = mean / total, np.sqrt(second / total - (mean / total) ** 2)
        of_sds = _spread(each[..., 2] - 2 * mean * each[..., 1]) / (2 * sd**2)
        errors = np.maximum(_spread(each[..., 1]) / sd, of_sds)[first:]
        of_mass = 0 if first else _spread(sums[:, 0, 0]) * REPLICATES / total[0]
        return Moments(self._origin + mean, sd), float(np.append(errors, of_mass).max())

    def sharpest(self) -> Floats:
        """For each member, where its narrow Normals lie. A spread near 0 makes a cusp there."""
        weights = np.hstack([each.weighed.masses / each.sds**2 for each in self._waiting])
        means = np.hstack([each.means for each in self._waiting])
        return np.asarray(np.nansum(weights * means, axis=1) / np.nansum(weights, axis=1))

    def _tally(self, batch: Batch, centres: Floats, units: Floats) -> None:
        """Add the members' mass below each knot."""
        means, sds = (batch.means - centres[:, None]) / units[:, None], batch.sds / units[:, None]
        t = (KNOTS - means[..., None]) / sds[..., None]
        upper = special.ndtr(-np.abs(t))
        lower, upper = np.where(t < 0, upper, 1 - upper), np.where(t < 0, 1 - upper, upper)
        f = np.clip(batch.f, -FARTHEST, FARTHEST).astype(float)
        bins = np.searchsorted(KNOTS, means[..., None] + sds[..., None] * f)
        bins += np.arange(means.size).reshape(*means.shape, 1) * (len(KNOTS) + 1)
        terms = batch.weighted_d * np.sqrt(2 * np.pi) * np.exp(f**2 / 2)
        beyond = special.ndtr(-np.abs(f))
        left, right = (
            np.bincount(
                bins.ravel(),
                (terms * np.where(side * f < 0, beyond, 1 - beyond)).ravel(),
                means.size * (len(KNOTS) + 1),
            ).reshape(*means.shape, -1)
            for side in (1, -1)
        )
        below = lower * (
            batch.weighed.masses[:, None] - right[..., :0:-1].cumsum(axis=2)[..., ::-1]
        )
        below -= upper * left[..., :-1].cumsum(axis=2)
        self._below += (batch.lines(self._reference) @ below).swapaxes(0, 1)

    def shared_cdfs(self, knots: Floats) -> tuple[Floats, Floats]:
        """(replicates, shared, knots), at these scores of the proposal; and the stand-in's own."""
        (missed, known), scores = self._parts(), self._points[1].scores
        # The proposal's own cdf is known, so only the weights' departures from their mean count.
        departures = known / known.sum(axis=1, keepdims=True) - 1 / known.shape[1]
        each = zip(np.hsplit(self._reference.scores, REPLICATES), departures, strict=True)
        guessed = special.ndtr(knots) + np.vstack(
            [_below_scores(z, x[None], knots) for z, x in each]
        )
        sums = guessed * known.sum(axis=1)[:, None, None] + _below_scores(scores, missed, knots)
        return sums / (missed.sum(axis=1) + known.sum(axis=1))[:, None, None], guessed

    def cdfs(self, centres: Floats, units: Floats) -> tuple[Floats, Floats]:
        """(axes, knots) cdfs and errors, for members' knots at these `centres` and `units`."""
        while self._waiting:
            self._tally(self._waiting[-1], centres, units)
            self._waiting.pop()
        (missed, known), scores = self._parts(), self._points[1].scores
        shared, guessed = self.shared_cdfs(SCORES)
        members = self._corrected(self._below) / self._corrected(self._sums)[:, :1, :1]
        cdfs = np.concatenate([shared, members], axis=1)
        # What the stand-in misses is mostly noise, whose size the points show better than 8 sets.
        found, errors = cdfs.mean(axis=0), _spread(cdfs)
        squares = (missed.sum(axis=0) / (missed.sum() + known.sum())) ** 2
        [below], level = _below_scores(scores, squares[None], SCORES), found[: len(scores)]
        noise = np.sqrt(below * (1 - level) ** 2 + np.abs(squares.sum() - below) * level**2)
        bound = np.hypot(SURE * noise, _spread(guessed))
        errors[: len(scores)] = np.minimum(errors[: len(scores)], bound)
        return found, errors


def _below_scores(scores: Floats, weights: Floats, knots: Floats) -> Floats:
    """(lines, axes, knots): each line of (lines, n) weights, summed up to each knot."""
    cells = np.searchsorted(knots, scores)
    sums = [[sums_by(at, line, len(knots) + 1) for at in cells] for line in weights]
    return np.reshape(sums, (len(weights), len(scores), len(knots) + 1)).cumsum(axis=2)[..., :-1]


def quantile_error(knots: Floats, cdfs: Floats, errors: Floats) -> float:
    """From (axes, knots) values in sds, the cdfs there, and their errors.

    At a level and at its mirror image the cdf has errors of one size, known better from both.
    """
    rising, worst = np.maximum.accumulate(cdfs, axis=1), 0.0
    for x, cdf, error in zip(knots, rising, errors, strict=True):
        slack = np.sqrt((np.interp(np.interp(LEVELS, cdf, x), x, error) ** 2).mean(axis=0))
        moved = (np.interp(LEVELS + slack, cdf, x) - np.interp(LEVELS - slack, cdf, x)) / 2
        worst = np.maximum(worst, (moved / LENIENCE).max())
    return float(worst)
