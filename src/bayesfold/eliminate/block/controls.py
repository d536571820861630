"""Control variates for the sampled points of the shared parameters.

A polynomial in their scores is fitted to the points' log likelihoods. That stand-in is cheap, so
its averages are known from a large reference sample, and only what it misses is left to the points.
"""

import math
from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np

from bayesfold.arrays import Floats, Ints
from bayesfold.integrate.weighted_points import REPLICATES

FEATURES = 40  # at most: the monomials on which each tallied figure is regressed
FITTED, POINTS_FOR_A_TERM = 130, 7  # the stand-in's monomials: at most, and as the points allow
FITS = 3
SINGULAR = 1e-9  # share of the largest eigenvalue, below which a direction is left out


def monomials(scores: Floats, degree: int, most: int) -> Floats:
    """(terms, n), up to that `degree`, or the highest that makes no more than `most`."""
    lines: dict[tuple[int, ...], Floats] = {(): np.ones(scores.shape[1])}
    lines |= {(n,): z for n, z in enumerate(scores)}
    for order in range(2, degree + 1):
        if math.comb(len(scores) + order, order) <= most:
            for axes in combinations_with_replacement(range(len(scores)), order):
                lines[axes] = lines[axes[1:]] * scores[axes[0]]
    return np.array(list(lines.values()))


def features(scores: Floats) -> Floats:
    return monomials(scores, 3, FEATURES)


@dataclass(frozen=True)
class Sample:
    """(axes, n) `scores`, with each one's log prior over proposal."""

    scores: Floats
    offsets: Floats


@dataclass(frozen=True)
class StandIn:
    """The fitted masses at the points, and at the (replicates, any) `reference` points.

    `mixing` takes sums for each replicate, then for each of the `features`, to corrected sums.
    """

    fitted: Floats
    reference: Floats
    mixing: Floats

    @classmethod
    def of(
        cls, sample: Sample, replicate: Ints, masses: Floats, ratios: Floats, reference: Sample
    ) -> StandIn:
        """`ratios` average to 1, and are the part of the masses' noise that is known."""
        count, both = len(masses), np.hstack([sample.scores, reference.scores])
        terms = monomials(both, 4, min(FITTED, count // POINTS_FOR_A_TERM))
        logs = np.where(masses > 0, np.log(masses / ratios) - sample.offsets, 0)
        near, offsets = masses, np.append(sample.offsets, reference.offsets)
        for _ in range(FITS):
            # A point matters if it is heavy or seems so. Roots keep a few from deciding the fit.
            weighted = terms[:, :count] * np.sqrt(np.maximum(masses, near) * (masses > 0))
            fit = _solved(weighted @ terms[:, :count].T, weighted @ logs) @ terms + offsets
            near, far = np.split(np.exp(np.minimum(fit, np.log(masses.max()))), [count])
        near *= ratios
        own, others = np.split(features(both), [count], axis=1)
        known = (others * far).reshape(len(own), REPLICATES, -1).mean(axis=2) * count / REPLICATES
        gaps = known - (own * near) @ np.eye(REPLICATES)[replicate]
        shifts = _solved((own * near) @ own.T, gaps).T
        return cls(near, far.reshape(REPLICATES, -1), np.hstack([np.eye(REPLICATES), shifts]))


def _solved(gram: Floats, right: Floats) -> Floats:
    return np.asarray(np.linalg.pinv(gram, SINGULAR, hermitian=True) @ right)
