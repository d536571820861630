"""Predictions from points that hold every label's effect: each new row picks out its own."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bayesfold.arrays import Floats, Ints, hashed
from bayesfold.integrate.weighted_points import WeightedPoints
from bayesfold.laws.known import axis_for
from bayesfold.laws.law import Law
from bayesfold.model.distributions import Distribution
from bayesfold.model.expression import Expr, call, column, parameter, substitute
from bayesfold.model.functions import where
from bayesfold.model.model import Model
from bayesfold.model.ranges import Range
from bayesfold.observations.summary import Rows
from bayesfold.questions.averages import Averager
from bayesfold.questions.predictive import Predictive
from bayesfold.replayed import Replayed

TABLE, POINT, SEED = map(parameter, ("#table", "#point", "#seed"))


def picked_rows(
    law: Distribution, model: Model, rows: Rows, axes: Mapping[str, Ints], whole: Averager
) -> Law:
    """`axes` has each indexed parameter's axis in `whole`, for each row.

    A label that is new has a negative number of its own there, and is drawn from the prior.
    """
    averager = _Numbered(
        [TABLE.value, POINT.value, SEED.value], whole.posterior, whole.tolerance, whole=whole
    )
    leaves: dict[Expr, Expr] = {}
    for each in model.prior.parameters:
        axis = column(f"#axis of {each.name}") if each.columns else whole.names.index(each.name)
        value = call(averager.pick, axis, TABLE, POINT)
        if each.columns and axes[each.name].min() < 0:
            fresh = each.distribution.quantile(call(_level, axis, SEED))
            assert fresh is not None
            value = where(axis < 0, substitute(fresh, leaves), value)
        leaves[parameter(each.name)] = value
    known = {name: Range(x.min(), x.max()) for name, x in rows.values.items()} | model.ranges
    return Predictive(
        law,
        lambda part: substitute(model.inline(part), leaves),
        axis_for(law, known),
        averager,
        {**rows.values} | {f"#axis of {name}": x.astype(float) for name, x in axes.items()},
        rows.size,
    )


def _level(axis: Any, seed: Any) -> Floats:
    """A uniform number that depends only on these two."""
    return np.asarray(((hashed(seed, axis) >> 11) + 0.5) / 2.0**53)


@dataclass(kw_only=True, eq=False)
class _Numbered(Averager):
    """Its points only say where to look in those of the `whole`. The last draws are table -1."""

    whole: Averager
    tables: dict[int, Floats] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.pick = lambda axis, table, point: self.tables[int(table.flat[0])][
            np.maximum(axis, 0).astype(int), point.astype(int)
        ]
        self.source = Replayed(self._renumbered)

    def _numbered(self, number: int, points: Floats, rng: np.random.Generator) -> Floats:
        self.tables[number], count = points, points.shape[1]
        return np.array([np.full(count, number), np.arange(count), rng.random(count)])

    def _renumbered(self) -> Iterator[WeightedPoints]:
        for n, each in enumerate(self.whole.point_sets()):
            points = self._numbered(n, each.points, np.random.default_rng(n))
            yield WeightedPoints(points, each.log_weights, each.replicate, each.replicates)

    def draw(self, count: int, rng: np.random.Generator) -> dict[str, Floats]:
        points = self._numbered(-1, self.posterior.draw(count, rng), rng)
        return dict(zip(self.names, points, strict=True))
