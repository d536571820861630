"""Rules of few points that have the same low moments as a rule of many.

Each is a sample of the nodes, tilted exponentially until the moments match. It errs only on what
a polynomial leaves over, and null rules, which give 0 for those polynomials, measure that.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from operator import getitem, mul

import numpy as np
from numpy.polynomial import chebyshev

from bayesfold.arrays import Floats, Ints
from bayesfold.integrate.problem import CALL_COST
from bayesfold.integrate.weighted_points import WeightedPoints
from bayesfold.laws.axes import Axis
from bayesfold.threads import quietly

# By the number of axes: each rule's degree, and its points for each term.
PLANS = {
    1: [(3, 4)],
    2: [(3, 4), (6, 4)],
    3: [(2, 4), (4, 4), (5, 12)],
    4: [(2, 4), (4, 24), (6, 14)],
}
COMPACTION = 2.5  # a rule is offered only if it has this many times fewer points than the whole
NODE_COST = 50.0  # nanoseconds for each node of the whole: a cheaper rule is not worth making
TEMPER = 0.4  # nodes are sampled by this power of their weights, so as to reach the tails
SQUASH = 5.0  # sds, beyond which a coordinate levels off, as what is averaged usually does
NULLS, STANDARD_ERRORS = 32, 4.0
BLOCK = 2_048  # nodes whose polynomials are held at once
NEWTON_STEPS, MATCHED = 15, 1e-6


def compact_rules(
    whole: WeightedPoints, axes: Sequence[Axis], cost: float = np.inf
) -> Iterator[WeightedPoints]:
    """Rules of rising degree, for smooth averages. Each point will `cost` that many nanoseconds."""
    scores = None
    for degree, share in PLANS[len(axes)] if cost * len(whole.weights) > CALL_COST else ():
        size = share * math.comb(degree + len(axes), degree)
        with suppress(np.linalg.LinAlgError):  # the nodes are too few or too alike
            if COMPACTION * size < len(whole.weights) < size * cost / NODE_COST:
                scores = _scores(whole, axes) if scores is None else scores
                yield _rule(whole, *scores, degree, size)


@quietly
def _scores(whole: WeightedPoints, axes: Sequence[Axis]) -> tuple[Floats, Floats]:
    """Whitened coordinates, and the same as they level off, which is never within an e-fold.

    Little depends on a spread once it is small, so its log is bent.
    """
    weights = whole.weights
    u = np.array([axis.coordinate(x) for axis, x in zip(axes, whole.points, strict=True)])
    for axis, line in zip(axes, u, strict=True):
        np.clip(line, *axis.reach, out=line)
        if math.isfinite(axis.low) and math.isinf(axis.high):
            np.logaddexp(0, line - line @ weights, out=line)
    u -= (u @ weights)[:, None]
    covariance = (u * weights) @ u.T
    scores = np.linalg.inv(np.linalg.cholesky(covariance)) @ u
    widest = np.sqrt(covariance.diagonal()[[not axis.linear for axis in axes]].max(initial=0))
    reach = max(SQUASH, 0.5 / widest) if widest else SQUASH
    return scores, np.tanh(scores / reach) * (reach / SQUASH)


def _terms(squashed: Floats, weights: Floats, degree: int, kept: Ints) -> tuple[Floats, Floats]:
    """The polynomials at the `kept` nodes, and their means over all the nodes."""
    means = np.zeros(())
    for part in (slice(start, start + BLOCK) for start in range(0, len(weights), BLOCK)):
        halves = [weights[None, part], np.ones_like(weights[None, part])]
        for n, basis in enumerate(chebyshev.chebvander(squashed[:, part], degree).mT):
            side = 2 * n >= len(squashed)
            halves[side] = (halves[side][:, None] * basis).reshape(-1, basis.shape[1])
        means = means + halves[0] @ halves[1].T
    powers = np.indices([degree + 1] * len(squashed)).reshape(len(squashed), -1)
    low, bases = powers.sum(axis=0) <= degree, chebyshev.chebvander(squashed[:, kept], degree).mT
    return reduce(mul, map(getitem, bases, powers[:, low], strict=True)), means.ravel()[low]


@quietly
def _rule(
    whole: WeightedPoints, scores: Floats, squashed: Floats, degree: int, size: int
) -> WeightedPoints:
    """It keeps one boundary node for each direction, to show what a tail may add."""
    assert whole.boundary is not None
    weights, rng = whole.weights, np.random.default_rng(degree)
    chances = weights**TEMPER * ~whole.boundary
    chances, order = np.minimum(size * chances / chances.sum(), 1), rng.permutation(len(weights))
    outward = np.log(weights * whole.boundary) + np.vstack([scores, -scores])
    chances[outward.argmax(axis=1)] = 1
    kept = np.sort(order[np.diff(np.floor(np.cumsum(chances[order])), prepend=0) > 0])
    (terms, wanted), logs = _terms(squashed, weights, degree, kept), np.log(weights / chances)[kept]
    for _ in range(NEWTON_STEPS):
        scaled = terms * (roots := np.exp(logs / 2))
        gram, gaps = scaled @ scaled.T, wanted - scaled @ roots
        step = np.linalg.solve(gram, gaps)
        if np.abs(step @ terms).max() < MATCHED:
            # As in the jackknife. A node that was sure to be kept adds no error.
            fits = np.linalg.inv(gram) @ (scaled * roots)
            sizes = np.sqrt(1 - chances[kept]) / (1 - np.einsum("tn,tn->n", terms, fits))
            signs = rng.choice([-1.0, 1.0], (len(kept), NULLS)) * sizes[:, None]
            own, signs = whole.take(kept), signs * (STANDARD_ERRORS / math.sqrt(NULLS))
            signs = np.column_stack([signs, 4 * own.replicate - 2])  # the whole rule's own error
            return replace(own, log_weights=logs, nulls=signs - terms.T @ (fits @ signs))
        step = step @ terms
        logs += step / max(step.max() / 2, 1)
    raise np.linalg.LinAlgError
