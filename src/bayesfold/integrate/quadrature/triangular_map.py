"""A Knothe-Rosenblatt map from normal scores to a posterior, fitted to weighted points.

Each axis has a location and a log scale that are polynomials in the axes before it, and a skew.
So the map follows bananas and funnels. It is analytic, which lattice rules need.
"""

from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np

from bayesfold.arrays import Floats, Ints

STRETCH = 2.5  # in sds: from here on tails grow exponentially, and polynomials only as logarithms
MOST_SKEW = 0.8  # at 1, one side would have no tail
SCORING_STEPS = 4
CHUNK = 4_096  # points whose terms stay in the cache


def _terms(x: Floats) -> tuple[Floats, int]:
    """From (axes, n) to a location's (terms, n), and how many of the first are a log scale's."""
    tame = STRETCH * np.arcsinh(x / STRETCH)
    pairs = {(i, j): tame[i] * tame[j] for i, j in combinations_with_replacement(range(len(x)), 2)}
    cubes = [pair * each for (_, j), pair in pairs.items() for each in tame[j:]]
    terms = [np.ones(x.shape[1]), *tame, *pairs.values(), *cubes, *x]
    return np.array(terms), 1 + len(x) + len(pairs)


@dataclass(frozen=True)
class _Conditional:
    """One axis given those before it."""

    location: Floats
    log_scale: Floats
    skew: float

    @classmethod
    def fitted(cls, before: Floats, x: Floats, weights: Floats) -> _Conditional:
        """By Fisher scoring. The scale rests on absolute residuals, which heavy tails allow."""
        terms, count = _terms(before)
        ridge = (weights @ weights) * np.eye(len(terms))  # as from one point more
        low, log_scale = terms[:count], np.zeros(count)
        to_step = np.linalg.solve(low * weights @ low.T + ridge[:count, :count], low * weights)
        for _ in range(SCORING_STEPS):
            scales = np.exp(log_scale @ low)
            weighted = terms * (weights / scales**2)
            inverse = np.linalg.inv(weighted @ terms.T + ridge)
            residuals = (x - inverse @ (weighted @ x) @ terms) / scales
            log_scale = log_scale + 0.8 * to_step @ (np.abs(residuals) * np.sqrt(np.pi / 2) - 1)
        skew = np.clip(STRETCH * weights @ (residuals * abs(residuals)), -MOST_SKEW, MOST_SKEW)
        location = inverse @ (weighted @ (x - scales * skew / STRETCH / 2))
        return cls(location, log_scale, skew)

    def given(self, before: Floats) -> tuple[Floats, Floats]:
        terms, count = _terms(before)
        return self.location @ terms, self.log_scale @ terms[:count]

    def stretched(self, scores: Floats) -> tuple[Floats, Floats]:
        """The residuals at these scores, and the log of their slope."""
        grown = np.exp(scores / STRETCH)
        up, down = (1 + self.skew) / 2 * grown, (1 - self.skew) / 2 / grown
        return STRETCH * (up - down - self.skew), np.log(up + down)

    def scores(self, residuals: Floats) -> Floats:
        shifted = (residuals / STRETCH + self.skew) / np.sqrt(1 - self.skew**2)
        return np.asarray(STRETCH * (np.arcsinh(shifted) - np.arctanh(self.skew)))


@dataclass(frozen=True)
class TriangularMap:
    """The axes, in this `order`, are centre + factor @ x, and each x follows its conditional."""

    order: Ints
    centre: Floats
    factor: Floats
    conditionals: list[_Conditional]

    @classmethod
    def normal(cls, points: Floats, weights: Floats, order: Ints) -> TriangularMap:
        """With the mean and the covariance of (axes, n) points, whose weights sum to 1."""
        centre = (points[order] @ weights)[:, None]
        factor = np.linalg.qr(((points[order] - centre) * np.sqrt(weights)).T, mode="r").T
        sizes = (_terms(np.empty((n, 0))) for n in range(len(order)))
        plain = [_Conditional(np.zeros(len(terms)), np.zeros(count), 0.0) for terms, count in sizes]
        return cls(order, centre, factor, plain)

    @classmethod
    def fitted(cls, points: Floats, weights: Floats, order: Ints) -> TriangularMap:
        normal = cls.normal(points, weights, order)
        x = normal._whitened(points)
        found = [_Conditional.fitted(x[:n], x[n], weights) for n in range(len(x))]
        return cls(order, normal.centre, normal.factor, found)

    def misfit(self, points: Floats, weights: Floats, logs: Floats) -> float:
        """How much the scores still depend on one another, by the log density at the points."""
        scores = self.inverse(points)
        terms = np.vstack([np.ones(len(logs)), *np.cumprod([scores] * 4, axis=0)])
        logs = logs - logs.max() + self(scores)[1]
        fit = np.linalg.solve(terms * weights @ terms.T, terms * weights @ logs) @ terms
        return float((logs - fit) ** 2 @ weights)

    def _whitened(self, points: Floats) -> Floats:
        return np.asarray(np.linalg.inv(self.factor) @ (points[self.order] - self.centre))

    def __call__(self, scores: Floats) -> tuple[Floats, Floats]:
        """From (axes, n) scores to points, and the log of the Jacobian at each."""
        x, count = np.empty_like(scores), scores.shape[1]
        logs = np.full(count, np.log(np.abs(self.factor.diagonal())).sum())
        for part in (slice(start, start + CHUNK) for start in range(0, count, CHUNK)):
            for n, each in enumerate(self.conditionals):
                location, log_scale = each.given(x[:n, part])
                residuals, log_slopes = each.stretched(scores[n, part])
                x[n, part] = location + np.exp(log_scale) * residuals
                logs[part] += log_scale + log_slopes
        return (self.centre + self.factor @ x)[np.argsort(self.order)], logs

    def inverse(self, points: Floats) -> Floats:
        x, scores = self._whitened(points), np.empty_like(points)
        for n, each in enumerate(self.conditionals):
            location, log_scale = each.given(x[:n])
            scores[n] = each.scores((x[n] - location) * np.exp(-log_scale))
        return scores
