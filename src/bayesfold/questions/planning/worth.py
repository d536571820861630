"""The expected value of sample information: how much better a choice is once more rows are in.

Each group's mean, after rows that have yet to be seen, has a distribution of its own. The groups
are independent, so the mean of the highest follows from the product of their cdfs.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bayesfold.arrays import Floats
from bayesfold.integrate.weighted_points import REPLICATES, STANDARD_ERRORS
from bayesfold.questions.planning.information import BINS, Points
from bayesfold.questions.planning.outcomes import Outcome
from bayesfold.threads import quietly

KNEES = np.linspace(-3, 3, 9)  # in sds: where the control variates bend


@dataclass(frozen=True, eq=False)
class Shifts:
    """How far a group's mean may move, and with what chances.

    There is one pair of arrays for all the points or data sets, then one for each replicate or,
    as a `jackknife`, for all but that replicate.
    """

    moves: Sequence[Floats]
    chances: Sequence[Floats]
    jackknife: bool = False


@quietly
def summed_shifts(points: Points, values: Floats, outcome: Outcome) -> Shifts:
    """Over every outcome of one row. `values` are those of the quantity at the points."""
    weighted = points.weighted
    bins = outcome.common or outcome.bins(points.values, weighted.weights, BINS[-1])
    shares = points.shares[[0, *(1 + np.arange(REPLICATES) % weighted.replicates)]]
    both = np.array([shares, shares * (values - (shares @ values)[:, None])])
    tiles = points.tiles(outcome, bins)
    chances, sums = np.sum([both[..., part] @ x[:, 0] for part, x, _ in tiles], axis=0)
    return Shifts(list(np.nan_to_num(sums / chances)), list(chances))


def controls(values: Floats, weights: Floats) -> Floats:
    """(points, any): the quantity less its mean, then bounded functions of it, also less theirs."""
    centred = values - weights @ values
    scores = centred / (np.sqrt(weights @ centred**2) or 1)
    found = np.column_stack([centred, np.tanh(scores[:, None] - KNEES)])
    return np.asarray(found - weights @ found)


def simulated_shifts(means: Floats) -> Shifts:
    """From each simulated data set's posterior means of the `controls`.

    Over all data sets these average to 0, and the sets are weighted so that they do. One replicate
    alone has too few sets for that.
    """
    moves, chances = [], []
    for part in (
        means,
        *(np.delete(means, np.s_[n::REPLICATES], axis=0) for n in range(REPLICATES)),
    ):
        design = np.column_stack([np.ones(len(part)), part / (part.std(axis=0) + 1e-300)])
        weights = np.maximum(np.linalg.pinv(design, rcond=1e-4)[0], 0)
        moves.append(part[:, 0] - weights @ part[:, 0] / weights.sum())
        chances.append(weights)
    return Shifts(moves, chances, jackknife=True)


@quietly
def _gain(means: Floats, moves: Sequence[Floats], chances: Sequence[Floats]) -> float:
    """The integral of P(the leader is below x, and another is not). The leader comes first."""
    places, rises = [], []
    for mean, move, chance in zip(means - means[0], moves, chances, strict=True):
        order = np.argsort(-move)
        above = np.append(0, chance[order].cumsum() / chance.sum())
        places.append(mean + move[order])
        rises.append(np.diff(np.fmax(np.log1p(-above), -700)))
    x, steps = np.concatenate(places), np.concatenate(rises)
    order = np.argsort(-x)
    leads, steps = order < len(places[0]), steps[order]
    own, others = (steps * leads).cumsum()[:-1], (steps * ~leads).cumsum()[:-1]
    return float(np.diff(x[order]) @ (np.exp(own) * np.expm1(others)))


def expected_gain(means: Floats, shifts: Sequence[Shifts | None]) -> tuple[float, float]:
    """For groups with these means, of which those with no shifts stay put. And its error."""
    still = Shifts([np.zeros(1)] * (1 + REPLICATES), [np.ones(1)] * (1 + REPLICATES))
    order = np.argsort(-means, kind="stable").tolist()
    best_still = next((n for n in order if shifts[n] is None), None)
    order = [n for n in order if shifts[n] or n == best_still]
    kept = [shifts[n] or still for n in order]

    def gain_with(line: int, jackknife: bool) -> float:
        lines = [(x, line * (x.jackknife == jackknife)) for x in kept]
        moves, chances = [x.moves[n] for x, n in lines], [x.chances[n] for x, n in lines]
        return _gain(means[order], moves, chances)

    gain, error = gain_with(0, False), 0.0
    for jackknife in {x.jackknife for x in shifts if x}:
        gaps = np.array([gain_with(1 + n, jackknife) - gain for n in range(REPLICATES)])
        gaps *= REPLICATES - 1 if jackknife else 1
        error += STANDARD_ERRORS * gaps.std(ddof=1) / np.sqrt(REPLICATES) + abs(gaps.mean()) / (
            1 if jackknife else 2
        )
    return abs(gain), float(error)
