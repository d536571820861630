"""A summary as a log-likelihood: one expression in the parameters."""

import math
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np

from bayesfold.arrays import Floats
from bayesfold.model.expression import ONE, ZERO, Expr, call, every, number, parameter, total
from bayesfold.model.functions import times
from bayesfold.observations.change_points import running_terms, thresholds
from bayesfold.observations.held import Blocks, apart, chained
from bayesfold.observations.kept import Block, joined, sampled, thinned
from bayesfold.observations.plan import Plan
from bayesfold.observations.row_sums import RowSums
from bayesfold.observations.summary import Summary
from bayesfold.observations.terms import Product
from bayesfold.observations.tiles import COARSE_ERROR

GROUP = parameter("#group")  # the position of a group in its summary, as an array of integers


@dataclass(frozen=True, eq=False)
class Lookup:
    """One value for each group."""

    values: Floats

    def __call__(self, group: Any) -> Any:
        return self.values[group]


@dataclass(frozen=True)
class LogLikelihood:
    """Where `holds` is 1 it is `varying` plus the group's `constant`; elsewhere it is -inf.

    The constant stands apart so that its size does not round away the part that varies.
    `cost` is how many rows one evaluation visits, on average over the groups. `error` is what
    single precision may add.
    """

    varying: Expr
    holds: Expr
    constant: Floats
    cost: float
    error: float


def for_each_group(values: Floats) -> Expr:
    return number(values[0]) if len(values) == 1 else call(Lookup(values), GROUP)


def _scaled(sums: Expr, scale: Product) -> Expr:
    factor = scale.coefficient
    return (
        sums * factor if factor.is_number and math.isfinite(factor.value) else times(sums, factor)
    )


def log_likelihood(plan: Plan, summary: Summary, coarse: bool = False) -> LogLikelihood:
    """If it may be `coarse`, some sums over rows are found in single precision."""
    group = GROUP if summary.size > 1 else ZERO
    sums = summary.sums.T[2:]
    terms = [times(for_each_group(s), t.coefficient) for t, s in zip(plan.sums, sums, strict=False)]
    for term, squares in zip(plan.squares, summary.squares, strict=True):
        if squares.weight.any():
            form = [term.intercept, *(slope.coefficient for slope in term.slopes)]
            terms.append(_scaled(call(squares, group, *form), term.scale))
    limits = zip(plan.ceilings, summary.maxima.T, strict=True)
    holds = [for_each_group(most) <= ceiling.limit for ceiling, most in limits]
    visited, error = 0, 0.0
    for kept, tile in zip([*plan.kept, None], plan.tiles if summary.blocks else (), strict=False):
        if kept and thresholds(kept.mixed) and (rows := all_rows(summary)):
            columns = dict(zip(plan.kept_columns, rows.values, strict=True))
            if (running := running_terms(kept, columns, rows.weights)) is not None:
                terms += running
                continue
        visited = sum(block.size for block in summary.blocks)
        if coarse and kept and all(scale.coefficient is -ONE for scale in kept.scales):
            tile = tile.coarsened
            error += COARSE_ERROR * visited * tile.coarse * tile.scales
        row_sums = call(
            RowSums(tile, plan.kept_columns, summary.blocks, summary.size), group, *tile.of_point
        )
        each = [call(itemgetter(n), row_sums) for n in range(tile.scales)]
        if kept is None:
            holds.append(each[0] <= 0)
        else:
            terms += map(_scaled, each, kept.scales, strict=True)
    cost = visited / max(summary.size, 1)
    return LogLikelihood(total(terms), every(holds), summary.sums[:, 1], cost, error)


def all_rows(summary: Summary) -> Block | None:
    """The kept rows, if they are of one group and are held here."""
    here, away = apart(summary.blocks)
    return joined(here) if here and not away and summary.size == 1 else None


def sample_of(summary: Summary, size: int) -> Block | None:
    """About `size` of the kept rows, weighted to stand for them all. Always the same ones."""
    here, away = apart(summary.blocks)
    blocks = here + chained(each.sample for each in away)
    return joined(sampled(blocks, size / sum(block.size for block in blocks))) if blocks else None


def own_rows(summary: Summary, most: int) -> Floats:
    """(columns, groups, any): up to `most` of each group's kept rows, evenly spread in rank.

    A group with fewer than the others repeats its own, and a group with none has NaN.
    """
    here, away = apart(summary.blocks)
    thin, combine = partial(thinned, most=most), partial(_thinned_together, most)
    [kept] = thin(here + chained(each.fold(thin, combine) for each in away))
    assert kept.groups is not None
    sizes = np.bincount(kept.groups, minlength=summary.size)[:, None]
    count = sizes.max()
    ranks = sizes.cumsum(axis=0) - sizes + (2 * np.arange(count) + 1) * sizes // (2 * count)
    return np.where(sizes > 0, kept.values[:, np.minimum(ranks, kept.size - 1)], np.nan)


def _thinned_together(most: int, parts: list[Blocks]) -> Blocks:
    return thinned(chained(parts), most)
