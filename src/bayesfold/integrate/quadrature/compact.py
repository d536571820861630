"""Rules of few points that have the same low moments as a lattice."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.polynomial import hermite_e

from bayesfold.arrays import Floats
from bayesfold.integrate.weighted_points import WeightedPoints
from bayesfold.laws.axes import Axis
from bayesfold.threads import quietly

ORDERS = (3, 4, 5, 6)  # nodes along each axis. Each rule is checked by the next
COMPACTION = 5  # a rule is offered only if it has this many times fewer points than the lattice
NEAR_NORMAL = (
    0.05  # sds from Hermite's nodes, for each node. Further off, rules may agree by chance
)
NEWTON_STEPS, MATCHED = 20, 1e-8


def compact_rules(lattice: WeightedPoints, axes: Sequence[Axis]) -> Iterator[WeightedPoints]:
    """Pairs of rules of rising order, for averages that are near polynomials. None has a
    boundary."""
    with np.errstate(all="ignore"):
        u = np.array([axis.coordinate(x) for axis, x in zip(axes, lattice.points, strict=True)])
    weights = lattice.weights
    if not np.isfinite(u).all():
        return
    centre = (u @ weights)[:, None]
    factor = np.linalg.cholesky(((u - centre) * weights) @ (u - centre).T)
    scores = np.linalg.inv(factor) @ (u - centre)
    orders = (order for order in ORDERS if COMPACTION * order ** len(axes) < len(weights))
    for first, second in itertools.pairwise(_rule(scores, weights, order) for order in orders):
        if first is None or second is None:
            return
        both = np.hstack([first, second])
        nodes, log_weights = both[:-1], both[-1]
        points = [axis.natural(x) for axis, x in zip(axes, centre + factor @ nodes, strict=True)]
        replicate = np.repeat([0, 1], [first.shape[1], second.shape[1]])
        yield WeightedPoints(np.array(points), log_weights, replicate, 2, replicate < 0)


@quietly
def _rule(scores: Floats, weights: Floats, order: int) -> Floats | None:
    """The nodes' scores, and a last line of log weights.

    It is the product of the margins' Gauss rules, tilted exponentially to match the mixed moments.
    """
    halves, values = [weights[None], np.ones((1, len(weights)))], np.ones((1, 1))
    nodes, shares = np.empty((2, len(scores), order))
    for axis, along in enumerate(scores):
        powers = np.cumprod(np.vstack([0 * along + 1, *[along] * order]), axis=0)
        moments = (powers[:-1] * weights) @ powers.T
        to_orthonormal = np.linalg.inv(np.linalg.cholesky(moments[:, :-1]))
        roots, vectors = np.linalg.eigh(to_orthonormal @ moments[:, 1:] @ to_orthonormal.T)
        if np.abs(roots - hermite_e.hermegauss(order)[0]).max() > NEAR_NORMAL * order:
            return None
        nodes[axis], shares[axis] = roots, vectors[0] ** 2
        values, side = np.kron(values, vectors / vectors[0]), 2 * axis >= len(scores)
        halves[side] = (halves[side][:, None] * (to_orthonormal @ powers[:-1])).reshape(
            -1, len(weights)
        )
    low = np.indices([order] * len(scores)).sum(axis=0).ravel() <= order
    values, wanted = values[low], (halves[0] @ halves[1].T).ravel()[low]
    logs = np.log(list(itertools.product(*shares))).sum(axis=1)
    for _ in range(NEWTON_STEPS):
        weighted = values * np.exp(logs)
        if np.abs(gaps := wanted - weighted.sum(axis=1)).max() < MATCHED:
            return np.vstack([np.array(list(itertools.product(*nodes))).T, logs])
        step = np.linalg.solve(weighted @ values.T + MATCHED * np.eye(len(gaps)), gaps) @ values
        logs += step / max(step.max() / 2, 1)
    return None
