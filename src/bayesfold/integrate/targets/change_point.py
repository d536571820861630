"""A density with its change point summed out.

Where the rows must be visited, two visits and running sums give the likelihood of every place
for the change at once. What is left is smooth.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from bayesfold.arrays import Floats, Ints
from bayesfold.integrate.finite import log_sum
from bayesfold.integrate.modes.search import locate
from bayesfold.integrate.problem import Breaks, Target, View, Work
from bayesfold.integrate.targets.target import ModelTarget, in_coordinates, log_prior_of
from bayesfold.model.expression import ONE, ZERO, Expr, parameter, substitute, total
from bayesfold.model.functions import exp, times
from bayesfold.model.program import Program, evaluate
from bayesfold.observations.change_points import Threshold, thresholds
from bayesfold.observations.loglik import log_likelihood
from bayesfold.observations.tiles import TILE_CELLS

TRIED_PLACES = 16  # the rest is fitted with the change at each, for starts
SUM_COST = 15.0  # nanoseconds for each row, to add up both sides and the places


def summed_out(whole: Target) -> WithoutChange | None:
    """None unless one parameter is a change point and no more, among rows that must be visited."""
    if not isinstance(whole, ModelTarget) or whole.constrained or len(whole.axes) < 2:
        return None
    tests = thresholds(whole.structure.row_density) if whole.likelihood.cost else {}
    if len(tests) != 1 or not whole.rows():
        return None
    [(test, threshold)] = tests.items()
    for position, each in enumerate(whole.model.prior.parameters):
        alone = whole.structure.only_in([test], each.name) and each.distribution.proper
        if threshold.point is parameter(each.name) and alone:
            found = WithoutChange(whole, position, threshold)
            return found if not any(a.rough or a.discrete for a in found.axes) else None
    return None


class WithoutChange(Target):
    """The axis at `position` is summed over its places: the intervals that end at `edges`.

    `log_chances` are their prior probabilities.
    """

    def __init__(self, whole: ModelTarget, position: int, threshold: Threshold) -> None:
        self.whole, self.position = whole, position
        model, plan, rows = whole.model, whole.plan, whole.rows()
        assert rows is not None
        self._kept = [n for n in range(len(whole.axes)) if n != position]
        self.axes = tuple(whole.axes[n] for n in self._kept)
        self.nesting = tuple(self._kept.index(n) for n in whole.nesting if n != position)
        self.delicate, self.opaque, self.proper = whole.delicate, whole.opaque, whole.proper
        self.cost = 2 * whole.cost + SUM_COST * rows.size
        keys = evaluate(threshold.row, dict(zip(plan.kept_columns, rows.values, strict=True)))
        rows = rows.take(np.argsort(keys, kind="stable"))
        self._rows = dict(zip(plan.kept_columns, rows.values, strict=True))
        self._counts, (edges, firsts) = rows.weights, np.unique(np.sort(keys), return_index=True)
        self.edges = np.nextafter(edges, -np.inf) if threshold.ties else edges
        self._ranks, law = np.append(firsts, rows.size), model.prior.parameters[position]
        inside = np.clip(self.edges, law.range.low - law.discrete, law.range.high)
        below = evaluate(exp(law.distribution.log_tail(parameter("x"), False)), {"x": inside})
        with np.errstate(divide="ignore"):
            self.log_chances = np.log(np.maximum(np.diff(below, prepend=0, append=1), 0))
        row = total(times(s.row, s.coefficient * t.mixed) for t in plan.kept for s in t.scales)
        row = model.inline(row)
        sides = (ONE, ZERO) if threshold.below else (ZERO, ONE)
        self._sides = Program(
            *(self._placed(substitute(row, dict.fromkeys(thresholds(row), x))) for x in sides)
        )
        prior = log_prior_of([model.prior.parameters[n] for n in self._kept])
        summed = model.inline(log_likelihood(plan, replace(whole.summary, blocks=())).varying)
        self._rest = Program(in_coordinates(prior, self.axes), self._placed(summed))

    def _placed(self, expression: Expr) -> Expr:
        natural = {parameter(a.name): a.value_of(parameter(a.name)) for a in self.axes}
        return substitute(expression, natural)

    def _named(self, coordinates: Sequence[Floats] | Floats) -> Mapping[str, Floats]:
        return {axis.name: u for axis, u in zip(self.axes, coordinates, strict=True)}

    def by_place(self, points: Floats) -> Floats:
        """From (axes, n) coordinates to (n, places): the joint log density, less a constant."""
        found, step = np.empty((points.shape[1], len(self._ranks))), TILE_CELLS // len(self._counts)
        for start in range(0, len(found), step + 1):
            part = slice(start, start + step + 1)
            logs = self._sides({**self._named(points[:, part, None]), **self._rows})
            sums = np.zeros((2, len(found[part]), len(self._counts) + 1))
            sums[0, :, 1:], sums[1, :, :-1] = (self._counts * each for each in logs)
            sums = sums[0].cumsum(axis=1) + sums[1, :, ::-1].cumsum(axis=1)[:, ::-1]
            found[part] = sums[:, self._ranks]
        return np.where(self.log_chances > -np.inf, found + self.log_chances, -np.inf)

    def log_density(self, members: Ints, coordinates: Sequence[Floats]) -> Floats:
        points = np.array(np.broadcast_arrays(*coordinates))
        flat, step = points.reshape(len(points), -1), 16 * TILE_CELLS // len(self._ranks) + 1
        parts = (flat[:, start : start + step] for start in range(0, flat.shape[1], step))
        logs = np.concatenate([[], *(log_sum(self.by_place(part)) for part in parts)])
        return np.asarray(logs.reshape(points.shape[1:]) + sum(self._rest(self._named(points))))

    def prior_part(self, coordinates: Sequence[Floats]) -> Floats:
        return np.asarray(self._rest(self._named(coordinates))[0])

    def starts(self, members: Ints) -> Floats:
        return self._starts

    @cached_property
    def _starts(self) -> Floats:
        axis, levels = (
            self.whole.axes[self.position],
            (np.arange(TRIED_PLACES) + 0.5) / TRIED_PLACES,
        )
        u = axis.coordinate(np.quantile(self.edges, levels))
        u = np.unique(np.clip(np.round(u) if axis.discrete else u, *axis.reach))
        slices = View.of(self.whole, Work(), np.zeros(len(u), dtype=int)).hold(self.position, u)
        usual = self.whole.starts(np.zeros(1, dtype=int))[0, self._kept]
        return np.hstack([locate(slices).best.points.T, usual])[None]


class OnlyChange(Target):
    """The change point's own density, given the posterior probability of each of its places."""

    def __init__(self, rest: WithoutChange, chances: Floats) -> None:
        self.axes, self.nesting, self._edges = (rest.whole.axes[rest.position],), (0,), rest.edges
        self._gains = np.where(chances > 0, np.log(chances) - rest.log_chances, -np.inf)
        prior = log_prior_of([rest.whole.model.prior.parameters[rest.position]])
        self._prior = Program(in_coordinates(prior, self.axes))
        self._starts = rest.whole.starts(np.zeros(1, dtype=int))[:, [rest.position]]

    def log_density(self, members: Ints, coordinates: Sequence[Floats]) -> Floats:
        [axis], [u] = self.axes, coordinates
        gains = self._gains[np.searchsorted(self._edges, axis.natural(u))]
        return np.asarray(self._prior({axis.name: u})[0] + gains)

    def starts(self, members: Ints) -> Floats:
        return self._starts

    def steps(self, axis: int) -> Floats:
        u = self.axes[0].coordinate(self._edges)
        return np.asarray(u[np.isfinite(u)])

    def breaks(self, axis: int, members: Ints, known: Mapping[int, Floats]) -> Breaks:
        return Breaks(self.steps(0)[None], np.empty((1, 0)))
