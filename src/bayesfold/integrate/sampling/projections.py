"""The marginals of many linear combinations of a sampled posterior's axes, from the same points.

Under the proposal's core each is a mixture of Normals, so the points need only measure how the
target differs from that.
"""

import numpy as np
from scipy import special

from bayesfold.arrays import Floats
from bayesfold.integrate.sampling.schemes import Scheme
from bayesfold.integrate.sampling.tally import SETS, Estimate
from bayesfold.laws.axes import Axis
from bayesfold.laws.law import Law, Moments
from bayesfold.laws.tabulated import Tabulated, normal_density
from bayesfold.threads import quietly

STEP, REACH = 0.1, 7.0  # of the knots, in the core's sds
KNOTS = np.arange(-REACH, REACH + STEP / 2, STEP)
BATCH, MOST_POINTS = 128 * SETS, 2**18
OUTSIDE = 1e-5  # the most mass that may lie beyond the knots
LAST_SCORE = 40.0  # a probability that rounds to 0
CENTRAL, PRINTED = special.ndtri([0.95, 0.98])  # between these, twice the error is allowed


@quietly
def projections(
    scheme: Scheme, slopes: Floats, offsets: Floats, log_mass: float, tolerance: float
) -> list[Law] | None:
    """For (forms, axes) `slopes` on the coordinates. None if this way does not suit the target."""
    proposal, rng = scheme.proposal, np.random.default_rng(0)
    centres = slopes @ proposal.centres.T
    widths = np.linalg.norm(slopes @ proposal.factors, axis=2).T
    middle = centres @ proposal.shares
    unit = np.sqrt((widths**2 + (centres - middle[:, None]) ** 2) @ proposal.shares)
    if scheme.annealed or not unit.all():
        return None
    knots = middle[:, None] + unit[:, None] * KNOTS
    core = special.ndtr((knots[..., None] - centres[:, None]) / widths[:, None]) @ proposal.shares
    sums = np.zeros((2, len(slopes), len(KNOTS) + 1, SETS))
    first = np.arange(len(slopes))[:, None] * sums[0, 0].size + np.arange(BATCH) % SETS
    for _ in range(MOST_POINTS // BATCH):
        [drawn] = scheme.points(rng.random((proposal.dimensions + 1, BATCH)), rng)
        cells = np.ceil((slopes @ drawn.points - knots[:, :1]) / (STEP * unit[:, None]))
        keys = np.clip(cells, 0, len(KNOTS)).astype(int) * SETS + first
        weights = np.nan_to_num(np.exp(drawn.log_weights - log_mass))
        for table, each in zip(sums, (weights, drawn.controls), strict=True):
            spread = np.tile(each, len(slopes))
            table += np.bincount(keys.ravel(), spread, table.size).reshape(table.shape)
        below = _below(sums, core)
        if not (below.value[:, 0] + 1 - below.value[:, -1]).max() < OUTSIDE:
            return None
        scores = special.ndtri(np.clip(below.value, 0, 1))
        shifts = below.error * STEP / np.abs(np.gradient(below.value, axis=1))
        allowed = tolerance * np.interp(np.abs(scores), [CENTRAL, PRINTED], [1, 2])
        if (shifts <= allowed)[np.abs(scores) < PRINTED].all():
            measured = np.minimum(below.value, 1 - below.value) > np.maximum(below.error, 1e-12)
            lines = zip(knots + offsets[:, None], scores, measured, strict=True)
            return [_tabulated(u[kept], z[kept]) for u, z, kept in lines]
    return None


def _below(sums: Floats, core: Floats) -> Estimate:
    """The mass below each knot, from the target's and the core's weights in the cells."""
    running = np.cumsum(sums, axis=2)
    running, masses = running[:, :, :-1], running[:, :, -1:]
    means = running.sum(axis=3) / masses.sum(axis=3)
    slips = (running - means[..., None] * masses) / masses.mean(axis=3, keepdims=True)
    return Estimate(means[0] - means[1] + core, slips[0] - slips[1])


def _tabulated(u: Floats, scores: Floats) -> Law:
    """Past the last probability that was measured, the tails are Normal."""
    scores = np.maximum.accumulate(scores)
    inner = np.interp(scores[[0, -1]] + [0.5, -0.5], scores, u)
    far = u[[0, -1]] + 2 * LAST_SCORE * (u[[0, -1]] - inner)
    u = np.concatenate([far[:1], u, far[1:]])
    scores = np.concatenate([scores[:1] - LAST_SCORE, scores, scores[-1:] + LAST_SCORE])
    x, weights = np.interp(KNOTS, scores, u), STEP * normal_density(KNOTS)
    mean = np.array([x @ weights / weights.sum()])
    moments = Moments(mean, np.sqrt([(x - mean) ** 2 @ weights]))
    return Tabulated(Axis(""), moments, u, scores, np.gradient(scores, u))
