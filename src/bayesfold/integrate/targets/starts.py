"""Where to start looking for modes: all over the prior, and at the data's own values."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from bayesfold.arrays import Floats, Ints
from bayesfold.laws.axes import Axis
from bayesfold.model.expression import parameter
from bayesfold.model.model import Model, once_a_model
from bayesfold.model.program import evaluate
from bayesfold.observations.loglik import own_rows, sample_of
from bayesfold.observations.plan import Plan
from bayesfold.observations.summary import Summary

STARTS = 64
SEEN_ROWS = 256  # rows sampled for values to start from
TAIL = 1e-3  # the prior's guesses run from this quantile to the one opposite
_LEVEL = "#level"


@cache
def _levels(dimensions: int) -> Floats:
    """(dimensions, STARTS) probabilities, evenly spread: the median first and the two ends last."""
    ratio = 2.0
    for _ in range(40):  # Roberts's generalised golden ratio
        ratio = (1 + ratio) ** (1 / (dimensions + 1))
    levels = (0.5 + np.outer(ratio ** -np.arange(1.0, dimensions + 1), np.arange(STARTS))) % 1
    levels[:, -2:] = 0, 1
    return np.asarray(np.clip(levels, TAIL, 1 - TAIL))


@once_a_model
def prior_starts(model: Model, axes: tuple[Axis, ...]) -> Floats:
    """(axes, STARTS) coordinates."""
    values: dict[str, Floats] = {}
    found = []
    for each, axis, levels in zip(model.prior.parameters, axes, _levels(len(axes)), strict=True):
        guess = evaluate(each.distribution.guess(parameter(_LEVEL)), values | {_LEVEL: levels})
        u = axis.coordinate(np.where(np.isfinite(guess), guess, np.nan) + 0 * levels)
        blind = 6 * levels - 3 + (np.clip(0, *axis.reach) if axis.linear else 0)
        if axis.values is not None:
            blind = levels * (len(axis.values) - 1)
        # A quantile that underflows says little: the data will not put the mode there.
        u = np.where(np.isfinite(u) & (axis.linear | (np.abs(u) < 100)), u, blind)
        found.append(np.clip(np.round(u) if axis.discrete else u, *axis.reach))
        values[each.name] = axis.natural(found[-1])
    return np.array(found).reshape(len(axes), STARTS)


def some_rows(summary: Summary) -> Floats | None:
    """(columns, groups, any) of the kept rows, if there are any.

    A narrow mode lies at a group's own rows, not at another group's.
    """
    if (block := sample_of(summary, SEEN_ROWS)) is None:
        return None
    return block.values[:, None] if summary.size == 1 else own_rows(summary, STARTS)


def seen_values(model: Model, plan: Plan, summary: Summary) -> tuple[Floats, Floats]:
    """Typical observed values and their spreads, each (groups or 1, any), padded with NaN."""
    values: list[Floats] = [np.empty((summary.size, 0))]
    spreads = values.copy()
    for term, squares in zip(plan.squares, summary.squares, strict=True):
        fixed = [n for n, slope in enumerate(term.slopes) if slope.coefficient.is_number]
        weight = np.where(squares.weight > 0, squares.weight, np.nan)[:, None]
        values.append(squares.origin[:, fixed] + 0 * weight)
        spreads.append(np.sqrt((squares.factor[:, :, fixed] ** 2).sum(axis=1) / weight))
    values += [np.abs(summary.maxima) * factor for factor in (1.01, 0.99) if plan.ceilings]
    observed = [each.name for each in model.likelihood.observed] or list(plan.kept_columns)
    lines = [n for n, name in enumerate(plan.kept_columns) if name in observed]
    if lines and (rows := some_rows(summary)) is not None:
        seen, count = np.sort(rows[lines]).transpose(1, 2, 0), rows.shape[2]
        low, middle, high = (seen[:, n * count // 4] for n in (1, 2, 3))
        picks = (_levels(1)[0] * count).astype(int) if count > STARTS else slice(None)
        values += [middle, seen[:, picks].reshape(summary.size, -1)]
        spreads.append((high - low) / 1.35)
    return np.concatenate(values, axis=1), np.concatenate(spreads, axis=1)


def data_starts(prior: Floats, axes: Sequence[Axis], values: Floats, spreads: Floats) -> Floats:
    """(groups, axes, any): the prior's starts, with what was seen put in for some of the axes.

    An unbounded axis is taken for a location, and a positive one for a scale or a location.
    """
    count = min(max(values.shape[1], 8), STARTS) if values.shape[1] else 0
    starts = prior[None, :, :count].repeat(len(values), axis=0)
    turn, chance = np.arange(count), _levels(len(axes) + 1)[1:, :count]
    for n, axis in enumerate(axes):
        if count and axis.values is None:
            offered = values[:, (turn + n * (turn >= 4) * 3) % values.shape[1]]
            if axis.low >= 0 and spreads.shape[1]:
                offered = np.where((turn % 4 == 3), offered, spreads[:, turn % spreads.shape[1]])
            u = axis.coordinate(offered)
            u = np.round(u) if axis.discrete else u
            # The only location gets every value. Of several, some keep to the prior each time.
            only = len(axes) == 1 or (axis.linear and sum(each.linear for each in axes) == 1)
            usable = (u >= axis.reach[0]) & (u <= axis.reach[1])
            usable &= (chance[n] < 0.7) | (turn == 0) | only
            starts[:, n] = np.where(usable, u, starts[:, n])
    return starts


def interleaved(prior: Floats, data: Floats) -> Floats:
    """Alternate the two, so that any first few starts have both kinds."""
    both = np.concatenate([data, prior[None].repeat(len(data), axis=0)], axis=2)
    return both.take(_turns(data.shape[2], prior.shape[1]), axis=2) if data.size else both


@cache
def _turns(first: int, second: int) -> Ints:
    return np.argsort(np.append(np.arange(first), np.arange(second)), kind="stable")
