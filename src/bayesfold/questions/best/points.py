"""Which quantity is best, as an average over weighted points, finer until it is accurate."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from bayesfold.arrays import Floats
from bayesfold.integrate.weighted_points import WeightedPoints
from bayesfold.model.expression import Expr
from bayesfold.model.program import Program
from bayesfold.questions.averages import Averager, fell_short
from bayesfold.threads import quietly

MOST_COMPARED = 100  # expressions, each of whose means is found on its own
MOST_CELLS = 30_000_000  # past the first, no points are tried that make more with the quantities


@dataclass(frozen=True)
class Outcomes:
    """Given each of n points: the `best` value, and (any, n) `chances` and `losses`."""

    weighted: WeightedPoints
    best: Floats
    chances: Floats
    losses: Floats


def _spread(values: Floats, weighted: WeightedPoints) -> Floats:
    """Of (..., n) values: their sd if they are Normal, and finite whatever their tails."""
    ends = np.quantile(values, [0.05, 0.95], -1, weights=weighted.weights, method="inverted_cdf")
    return np.asarray(np.ptp(ends, axis=0) / 3.29)


@quietly
def averaged(
    attempts: Iterable[Outcomes], sds: Floats, finite: bool, tolerance: float
) -> tuple[Floats, Floats]:
    """The chances and the losses, from the first outcomes that settle them.

    Losses are judged in the largest of the `sds` or the best value's spread, if they are `finite`.
    """
    least = np.nan
    for each in attempts:
        weighted = each.weighted
        (chances, errors), (losses, misses) = map(weighted.average, (each.chances, each.losses))
        unit = sds[np.isfinite(sds)].max(initial=float(_spread(each.best, weighted)))
        errors = np.append(errors, misses / unit if finite and unit else 0)
        if not (error := np.nan_to_num(errors.max(), nan=np.inf)) >= least:
            least, found = error, (chances, np.maximum(losses, 0))
        if error <= tolerance:
            return found
    fell_short("The chance of being best, or the expected loss,", float(least), tolerance)
    return found


def endless(means: Floats, counts: Floats | int = 1) -> Floats:
    """Infinity for each loss that has no end, and else 0. Higher is better.

    That is so if a rival's upper tail has no mean, or the quantity's own lower tail.
    """
    soaring, sinking = ~(means < np.inf), ~(means > -np.inf)
    return np.where(sinking | (np.sum(soaring * counts) > soaring), np.inf, 0.0)


@quietly
def best_among(
    averager: Averager, quantities: Sequence[Expr], means: Floats, lowest: bool
) -> tuple[Floats, Floats]:
    """Each one's chance of being best, ties split, and its expected loss."""
    program, sign = Program(*quantities), -1 if lowest else 1

    samples = (weighted for weighted in averager.point_sets() if not weighted.smooth_only)
    first = next(samples)
    usual = np.median(_spread(np.array(program(averager.values(first))), first), keepdims=True)

    def attempts() -> Iterator[Outcomes]:
        for turn, weighted in enumerate(chain([first], samples)):
            if turn and len(weighted.weights) * len(quantities) > MOST_CELLS:
                return
            values = sign * np.array(program(averager.values(weighted)))
            wins = values == (best := values.max(axis=0))
            yield Outcomes(
                weighted, best, wins / wins.sum(axis=0), np.where(wins, 0, best - values)
            )

    never = endless(sign * means)
    chances, losses = averaged(attempts(), usual, not never.any(), averager.tolerance)
    return chances, np.where(never, never, losses)
