"""The next observation of some groups, as an average over the shared parameters and one level."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayesfold.arrays import Floats, Ints
from bayesfold.eliminate.block.normals import Normals
from bayesfold.eliminate.conditionals import Conditionals, Scalars
from bayesfold.integrate.posterior import Posterior
from bayesfold.laws.known import axis_for
from bayesfold.laws.law import Law
from bayesfold.model.distributions import Distribution, Plain, families_in, rewritten
from bayesfold.model.expression import Expr, call, parameter, substitute
from bayesfold.model.functions import sqrt, square
from bayesfold.model.model import Model
from bayesfold.model.program import evaluate
from bayesfold.model.ranges import Range
from bayesfold.observations.summary import Rows
from bayesfold.questions.averages import Allowance, Averager
from bayesfold.questions.conditional.levels import Joint
from bayesfold.questions.conditional.mixture import KIND, given_moments
from bayesfold.questions.conditional.refinement import Refined, Refinement
from bayesfold.questions.predictive import BODY_TAIL, Predictive
from bayesfold.replayed import Replayed

LEVEL = parameter("#level")
CENTRE, SPREAD = parameter("#centre"), parameter("#spread")
KEPT_CELLS = 8_000_000  # quantiles that are remembered


def predicted(
    law: Distribution,
    rows: Rows,
    kinds: Ints,
    groups: Scalars,
    ladder: Refinement,
    tolerance: float,
) -> Law:
    """`kinds` has the kind of each row's group."""
    model, axes = groups.model, [*groups.shared, LEVEL.value]
    value = call(_GroupValue(groups), KIND, LEVEL, *map(parameter, groups.shared))
    quick, careful = (
        Joint(ladder.posterior, Replayed(each.rungs), groups, None)
        for each in (ladder, replace(ladder, compact=()))
    )
    averager = Averager(axes, careful, tolerance)
    known = {name: Range(x.min(), x.max()) for name, x in rows.values.items()} | model.ranges
    found = _ByLabel(
        law,
        lambda part: substitute(model.inline(part), {parameter(groups.parameter.name): value}),
        axis_for(law, known),
        _Hasty(axes, quick, tolerance, careful=averager) if ladder.compact else averager,
        {**rows.values, KIND.value: kinds.astype(float)},
        rows.size,
    )
    assert rows.groups is not None
    found.groups, found.labels = groups, rows.groups
    return found


class _ByLabel(Predictive):
    """In a draw, the rows that have one of the `labels` share its value, even if it is new."""

    groups: Scalars
    labels: Ints

    def unknowns(self, members: Ints, rng: np.random.Generator) -> dict[str, Floats]:
        groups, drawn = self.groups, self.averager.draw(count := len(members), rng)
        _, first, position = np.unique(self.labels, return_index=True, return_inverse=True)
        points = np.reshape([drawn[name] for name in groups.shared], (-1, count))
        own = groups.drawn(self.rows[KIND.value][first].astype(int), points, rng)
        values = {name: x[:, None] for name, x in drawn.items()}
        values |= {name: x[members] for name, x in self.rows.items()}
        values[groups.parameter.name] = np.take_along_axis(own.T, position[members], axis=1)
        return self.defined(values, groups.model.inline)


@dataclass(kw_only=True)
class _Hasty(Averager):
    """Starts from the compact rule. Far out that may pass by chance, so `careful` does without."""

    careful: Averager

    def mean(
        self,
        what: str,
        expression: Expr,
        rows: Mapping[str, Floats],
        allowed: Allowance,
        logarithm: bool = False,
    ) -> Floats:
        found = super().mean(what, expression, rows, allowed, logarithm)
        if logarithm and len(far := np.flatnonzero(found < BODY_TAIL)):
            rows = {name: x[far] for name, x in rows.items()}
            found[far] = self.careful.mean(
                what, expression, rows, lambda some, x: allowed(far[some], x), True
            )
        return found


class _GroupValue:
    """In an expression: the value of a row's kind of group, at (n,) levels and shared points."""

    def __init__(self, groups: Conditionals) -> None:
        self.groups = groups
        self._kept: dict[tuple[int, int], Floats] = {}

    def __call__(self, kind: Any, level: Floats, *shared: Floats) -> Any:
        points = np.reshape(shared, (len(shared), len(level)))
        kinds, position = np.unique(np.asarray(kind, dtype=int), return_inverse=True)
        cloud = hash((level.tobytes(), points.tobytes()))
        if sum(map(len, self._kept.values())) > KEPT_CELLS:
            self._kept.clear()
        new = [each for each in kinds.tolist() if (cloud, each) not in self._kept]
        found = self.groups.quantiles(
            np.array(new, dtype=int), points, np.tile(level, (len(new), 1))
        )
        self._kept |= {(cloud, each): values for each, values in zip(new, found, strict=True)}
        table = np.array([self._kept[cloud, each] for each in kinds.tolist()])
        return table[position.reshape(np.shape(kind)), np.arange(len(level))]


def normal_rows(
    law: Distribution,
    model: Model,
    noise: Expr,
    rows: Rows,
    centres: Normals,
    averager: Averager,
    refinement: Refinement,
) -> Law:
    """For a Normal or LogNormal `law`, whose centre's own spread just adds to its `noise`.

    It may be shifted, or stand beside point masses.
    """
    [normal] = families_in(law)
    mean, sd = given_moments(centres)
    meanings = {CENTRE: mean, SPREAD: sqrt(square(sd) + square(noise))}
    careful = replace(averager, posterior=Refined(replace(refinement, compact=())))
    quick = _Hasty(
        averager.names,
        Refined(refinement),
        averager.tolerance,
        averager.target,
        averager.integrable,
        careful=careful,
    )
    found = AboutCentres(
        rewritten(law, {normal: Plain(normal.family, (CENTRE, SPREAD))}),
        lambda part: substitute(model.inline(part), meanings),
        axis_for(law, model.ranges),
        quick if refinement.compact else careful,
        {**rows.values, KIND.value: np.arange(rows.size, dtype=float)},
        rows.size,
    )
    found.centres, found.noise, found.shared = centres, noise, averager.posterior
    found.model = model
    return found


class AboutCentres(Predictive):
    """In a draw, the rows share their centres' parameters, and only their noise is their own."""

    centres: Normals
    noise: Expr
    shared: Posterior
    model: Model

    def unknowns(self, members: Ints, rng: np.random.Generator) -> dict[str, Floats]:
        shared, centres = self.centres.draw(self.shared, len(members), rng)
        values = dict(zip(self.centres.shared, shared[..., None], strict=True))
        values |= {name: x[members] for name, x in self.rows.items()}
        own = np.take_along_axis(centres.T, members, axis=1)
        values |= {CENTRE.value: own, SPREAD.value: evaluate(self.noise, values)}
        return self.defined(values, self.model.inline)
