"""Rules of few points that have the same low moments as a rule of many.

Each is a sample of the nodes, tilted exponentially until the moments match. It errs only on what
a polynomial leaves over, and null rules, which give 0 for those polynomials, measure that.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np
from numpy.polynomial import chebyshev

from bayesfold.arrays import Floats, Ints
from bayesfold.integrate.weighted_points import WeightedPoints
from bayesfold.laws.axes import Axis
from bayesfold.threads import quietly

# By the number of axes: each rule's degree, and its points for each term.
PLANS = {1: [(3, 4)], 2: [(3, 4), (6, 4)], 3: [(2, 4), (4, 4), (6, 5)], 4: [(2, 4), (4, 4), (6, 7)]}
COMPACTION = 2.5  # a rule is offered only if it has this many times fewer points than the whole
TEMPER = 0.4  # nodes are sampled by this power of their weights, so as to reach the tails
SQUASH = 5.0  # sds, beyond which a coordinate levels off, as what is averaged usually does
NULLS, STANDARD_ERRORS = 12, 4.0
NEWTON_STEPS, MATCHED = 15, 1e-6


def compact_rules(whole: WeightedPoints, axes: Sequence[Axis]) -> Iterator[WeightedPoints]:
    """Rules of rising degree, for smooth averages."""
    for degree, share in PLANS[len(axes)]:
        size = share * math.comb(degree + len(axes), degree)
        with suppress(np.linalg.LinAlgError):  # the nodes are too few or too alike
            if COMPACTION * size < len(whole.weights):
                yield _rule(whole, _scores(whole, axes), degree, size)


@quietly
def _scores(whole: WeightedPoints, axes: Sequence[Axis]) -> Floats:
    """Whitened coordinates. Little depends on a spread once it is small, so its log is bent."""
    weights = whole.weights
    u = np.array([axis.coordinate(x) for axis, x in zip(axes, whole.points, strict=True)])
    for axis, line in zip(axes, u, strict=True):
        np.clip(line, *axis.reach, out=line)
        if math.isfinite(axis.low) and math.isinf(axis.high):
            np.logaddexp(0, line - line @ weights, out=line)
    u -= (u @ weights)[:, None]
    return np.asarray(np.linalg.inv(np.linalg.cholesky((u * weights) @ u.T)) @ u)


def _terms(scores: Floats, weights: Floats, degree: int, kept: Ints) -> tuple[Floats, Floats]:
    """The polynomials at the `kept` nodes, and their means over all the nodes."""
    bases = chebyshev.chebvander(np.tanh(scores / SQUASH), degree).mT
    halves = [weights[None], np.ones((1, len(weights)))]
    for n, basis in enumerate(bases):
        side = 2 * n >= len(bases)
        halves[side] = (halves[side][:, None] * basis).reshape(-1, len(weights))
    powers = np.array(list(itertools.product(range(degree + 1), repeat=len(scores))))
    low = powers.sum(axis=1) <= degree
    terms = bases[..., kept][np.arange(len(scores)), powers[low]].prod(axis=1)
    return terms, (halves[0] @ halves[1].T).ravel()[low]


@quietly
def _rule(whole: WeightedPoints, scores: Floats, degree: int, size: int) -> WeightedPoints:
    """It keeps one boundary node for each direction, to show what a tail may add."""
    assert whole.boundary is not None
    weights, rng = whole.weights, np.random.default_rng(degree)
    chances = weights**TEMPER * ~whole.boundary
    chances, order = np.minimum(size * chances / chances.sum(), 1), rng.permutation(len(weights))
    outward = np.log(weights * whole.boundary) + np.vstack([scores, -scores])
    chances[outward.argmax(axis=1)] = 1
    kept = np.sort(order[np.diff(np.floor(np.cumsum(chances[order])), prepend=0) > 0])
    (terms, wanted), logs = _terms(scores, weights, degree, kept), np.log(weights / chances)[kept]
    for _ in range(NEWTON_STEPS):
        scaled = terms * (roots := np.exp(logs / 2))
        gram, gaps = scaled @ scaled.T, wanted - scaled @ roots
        step = np.linalg.solve(gram, gaps)
        if np.abs(step @ terms).max() < MATCHED:
            signs = rng.choice([-1.0, 1.0], (len(kept), NULLS))
            nulls = signs - terms.T @ np.linalg.solve(gram, terms * roots**2 @ signs)
            nulls *= STANDARD_ERRORS / np.sqrt(NULLS * (1 - len(terms) / len(kept)))
            own = whole.take(kept)
            return WeightedPoints(own.points, logs, own.replicate, 2, own.boundary, nulls=nulls)
        step = step @ terms
        logs += step / max(step.max() / 2, 1)
    raise np.linalg.LinAlgError
