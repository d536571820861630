"""Control variates for the sampled points of the shared parameters.

A polynomial in their scores is fitted to the points' log likelihoods. That stand-in is cheap, so
its averages are known from a large reference sample, and only what it misses is left to the points.
"""

import math
from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
from scipy import special

from bayesfold.arrays import Floats, Ints
from bayesfold.integrate.weighted_points import REPLICATES

FEATURES = 40  # at most: the monomials on which each tallied figure is regressed
FITTED = 130  # at most: the stand-in's monomials
SMOOTH_POINTS, NOISY_POINTS = 4, 14  # for each of them
DEGREE, FITS = 6, 3
FAR = 15.0  # the leverage at which the stand-in may be half the largest mass
DOUBT = 0.6  # the share of an extrapolated stand-in by which replicates go above it and below
SINGULAR = 1e-11  # share of the largest eigenvalue, below which a direction is left out


def monomials(scores: Floats, degree: int, most: int) -> Floats:
    """(terms, n), up to that `degree`, or the highest that makes no more than `most`."""
    lines: dict[tuple[int, ...], Floats] = {(): np.ones(scores.shape[1])}
    lines |= {(n,): z for n, z in enumerate(scores)}
    for order in range(2, degree + 1):
        if math.comb(len(scores) + order, order) <= most:
            for axes in combinations_with_replacement(range(len(scores)), order):
                lines[axes] = lines[axes[1:]] * scores[axes[0]]
    return np.array(list(lines.values()))


class Sample(NamedTuple):
    """(axes, n) `scores` and natural `points`, with each one's log prior over proposal."""

    scores: Floats
    points: Floats
    offsets: Floats

    def features(self, reference: Sample) -> Floats:
        """(any, n). No polynomial in the scores has the tails of a spread's own square."""
        own = reference.standardised(self.points)
        return np.vstack([monomials(self.scores, 3, FEATURES), own, own**2])

    def standardised(self, points: Floats) -> Floats:
        low, middle, high = np.quantile(self.points[:, ::8], special.ndtr([-1, 0, 1]), axis=1)[
            ..., None
        ]
        return np.asarray(2 * (points - middle) / (high - low))


class Weighed(NamedTuple):
    """What the particles found at (n,) points. `ratios` average to 1, and are the part of the
    masses' noise that is known. `smooth` is the Normal approximation's log likelihood."""

    replicate: Ints
    masses: Floats
    ratios: Floats
    smooth: Floats


@dataclass(frozen=True)
class StandIn:
    """The fitted masses at the points, and at the (replicates, any) `reference` points.

    `mixing` takes sums for each replicate, then for each of the `features`, to corrected sums.
    """

    fitted: Floats
    reference: Floats
    mixing: Floats

    @classmethod
    def of(cls, sample: Sample, weighed: Weighed, reference: Sample) -> StandIn:
        replicate, masses, ratios, smooth = weighed
        count, top = len(masses), np.log(masses.max())
        scores, points, offsets = (
            np.concatenate(x, axis=-1) for x in zip(sample, reference, strict=True)
        )
        terms = monomials(np.arcsinh(scores / 2), DEGREE, min(FITTED, count // SMOOTH_POINTS))
        few = len(monomials(scores[:, :1], DEGREE, min(FITTED, count // NOISY_POINTS)))
        squares = (points - np.average(sample.points, 1, masses, keepdims=True)) ** 2
        squares = (squares / np.average(squares[:, :count], 1, masses, keepdims=True)).sum(axis=0)
        noisy, near = np.log(masses / ratios) - sample.offsets - smooth, masses
        for turn in range(FITS, 0, -1):
            # A point matters if it is heavy or seems so. Roots keep a few from deciding the fit.
            weights = np.maximum(masses, near) / masses.mean() * (1 + squares[:count] / FAR)
            weights, used = np.sqrt(weights * (masses > 0)), slice(count if turn > 1 else None)
            fitted, leverage = _regressed(terms[:, used], smooth, weights)
            fitted += _regressed(terms[:few, used], noisy, weights)[0] + offsets[used]
            # Beyond the points a polynomial may soar, so its ceiling falls as its leverage grows.
            fitted = np.minimum(fitted, top - np.log1p((leverage + squares[used]) / FAR))
            near, far = np.split(np.exp(fitted), [count])
        # Where no point lies, no replicate could show it wrong. So there they are made to differ.
        low, high = (end(sample.scores, axis=1)[:, None] for end in (np.min, np.max))
        doubt = DOUBT * ((reference.scores < low) | (reference.scores > high)).any(axis=0)
        far *= 1 + doubt * np.resize([1, -1], REPLICATES).repeat(len(far) // REPLICATES)
        near *= ratios
        own, others = sample.features(reference), reference.features(reference)
        known = (others * far).reshape(len(own), REPLICATES, -1).mean(axis=2) * count / REPLICATES
        gaps = known - (own * near) @ np.eye(REPLICATES)[replicate]
        shifts = gaps.T @ _inverse((own * near) @ own.T)
        return cls(near, far.reshape(REPLICATES, -1), np.hstack([np.eye(REPLICATES), shifts]))


def _regressed(terms: Floats, values: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Fitted values and leverages at (terms, any) points, the first of which have `values`.

    Each of those is left out of its own fit, so that it is treated as the others are.
    """
    count, values = len(values), np.where(weights > 0, values, 0)
    weighted = terms[:, :count] * weights
    solved = _inverse(weighted @ terms[:, :count].T) @ terms
    fitted, leverage = (weighted @ values) @ solved, np.einsum("kn,kn->n", terms, solved)
    rest = np.maximum(1 - weights * leverage[:count], SINGULAR)
    fitted[:count] = values + (fitted[:count] - values) / rest
    leverage[:count] /= rest
    return fitted, leverage


def _inverse(gram: Floats) -> Floats:
    return np.asarray(np.linalg.pinv(gram, SINGULAR, hermitian=True))
