"""A model and a summary as a density that the integrators can work on."""

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import compress, filterfalse
from typing import Any

import numpy as np

from bayesfold.arrays import EPSILON, Floats, Ints
from bayesfold.errors import InferenceError
from bayesfold.integrate.differences import Quadratic
from bayesfold.integrate.problem import Breaks, Shape, Target
from bayesfold.integrate.targets.breaks import SMOOTH_PERIODS, BreakFinder, SeenRows
from bayesfold.integrate.targets.starts import data_starts, interleaved, prior_starts, seen_values
from bayesfold.integrate.targets.structure import Curve, Structure
from bayesfold.integrate.targets.subsets import subset_starts
from bayesfold.laws.axes import Axis
from bayesfold.laws.known import axis_for
from bayesfold.model.derivatives import STEPS
from bayesfold.model.expression import (
    MINUS_INFINITY,
    ONE,
    Expr,
    every,
    parameter,
    substitute,
    summands,
    total,
    walk,
)
from bayesfold.model.functions import where
from bayesfold.model.model import Model, once_a_model
from bayesfold.model.prior import Parameter
from bayesfold.model.program import Program
from bayesfold.observations.change_points import thresholds
from bayesfold.observations.expansion import Expansion
from bayesfold.observations.kept import Block
from bayesfold.observations.loglik import (
    GROUP,
    LogLikelihood,
    all_rows,
    for_each_group,
    log_likelihood,
    sample_of,
)
from bayesfold.observations.plan import Plan
from bayesfold.observations.summary import Summary
from bayesfold.threads import quietly

MARK_COST = 1e6  # the most starts at marks, times rows
MAX_PROFILED = 6  # each costs some twenty ascents, and a hierarchy's shared slopes come first
SUBSAMPLE_ROWS = 2_000  # the search for modes uses this many rows, once there are twice as many
POINT_COST, STEP_COST, CELL_COST = 25.0, 1.0, 0.6  # nanoseconds: a point, an operation, a row's
# How many plain operations each of these takes as long as. Of a function nothing better is known.
SPECIAL_STEPS = {
    "Phi": 20,
    "log_Phi": 40,
    "probit": 30,
    "lgamma": 30,
    "log_rising": 70,
    "sin": 15,
    "cos": 15,
    "call": 150,
}
PRODUCT_TERMS = 10  # of a matrix product, which take as long as one other operation
DERIVATIVE_POINTS = 20  # a curvature takes as long as this many points, whose logs are pooled
MOST_DIFFERENCED = 40  # axes: with more, differences take too long even at a kink
CHEAP_DIFFERENCES = 1e6  # nanoseconds: up to this, they are quicker than building the derivatives


def log_prior_of(parameters: Sequence[Parameter]) -> Expr:
    """The log density, inside each parameter's range. Only what that leaves open is tested."""
    terms, tests = [], []
    for each in parameters:
        law, value = each.distribution, parameter(each.name)
        terms.append(law.log_inside(value))
        tests += [c.holds for c in law.conditions(value) if len(c.holds.parameters) > 1]
    return where(every(tests), total(terms), -math.inf)


def in_coordinates(log_density: Expr, axes: Sequence[Axis]) -> Expr:
    """From a density of natural values to one of the axes' coordinates, under the same names."""
    coordinates = [(axis, parameter(axis.name)) for axis in axes]
    placed = substitute(log_density, {u: axis.value_of(u) for axis, u in coordinates})
    return total([placed, *(axis.log_slope_of(u) for axis, u in coordinates)])


def _special_steps(*expressions: Expr) -> int:
    nodes = walk(*expressions)
    return sum(getattr(node.value, "steps", SPECIAL_STEPS.get(node.op, 0)) for node in nodes)


def _has_room(axis: Axis) -> bool:
    return axis.discrete or (axis.low < axis.high and axis.reach[0] < axis.reach[1])


@once_a_model
def _before_rows(model: Model) -> tuple[Structure, tuple[Axis, ...]]:
    prior = model.prior
    axes = tuple(axis_for(each.distribution, prior.ranges, each.name) for each in prior.parameters)
    for axis in filterfalse(_has_room, axes):
        raise InferenceError(
            f"Doubles cannot resolve {axis.name} in its range, from {axis.low:.17g} to "
            f"{axis.high:.17g}. Centre and rescale it."
        )
    return Structure(model, log_prior_of(prior.parameters)), axes


def _within_ceilings(
    axes: tuple[Axis, ...], model: Model, plan: Plan, summary: Summary
) -> tuple[Axis, ...] | None:
    """Axes that end where the rows say, if all that the rows bound are single parameters.

    A threshold then leaves no cliff, which a lattice could not cross. Two axes need no lattice.
    """
    if len(axes) <= 2 or not plan.ceilings or plan.fits or model.indexes:
        return None
    if not summary.size or (summary.maxima != summary.maxima[0]).any():
        return None
    found = {parameter(axis.name): axis for axis in axes}
    for ceiling, most in zip(plan.ceilings, summary.maxima[0].tolist(), strict=True):
        limit = model.inline(ceiling.limit)
        leaf = -limit if limit.op == "neg" else limit
        if (axis := found.get(leaf)) is None or axis.discrete:
            return None
        ends = {"low": max(axis.low, most)} if leaf is limit else {"high": min(axis.high, -most)}
        found[leaf] = replace(axis, **ends)
    return tuple(found.values()) if all(map(_has_room, found.values())) else None


class ModelTarget(Target):
    """One density for each group of the summary: its prior times its likelihood.

    `log_density` leaves out `likelihood.constant`. `seen` has some of each group's observed values.
    """

    @quietly
    def __init__(self, model: Model, plan: Plan, summary: Summary) -> None:
        self.model, self.plan, self.summary, self.size = model, plan, summary, summary.size
        structure, bare = _before_rows(model)
        self.log_prior = structure.log_prior
        self.likelihood = log_likelihood(plan, summary)
        self.delicate = self.opaque = structure.opaque
        self.differentiable = not structure.opaque
        self._expansions: dict[tuple[int, ...], Expansion] = {}
        self._prior_expansions: dict[tuple[int, ...], Expansion] = {}
        priors = (each.distribution for each in model.prior.parameters)
        self.proper = model.likelihood.discrete and all(law.proper for law in priors)
        limits = zip(plan.ceilings, summary.maxima.T, strict=True)
        walls = [model.inline(each.limit) - for_each_group(most) for each, most in limits]
        if narrowed := _within_ceilings(bare, model, plan, summary):
            bare, walls, structure = narrowed, [], structure.without_row_walls()
        self.structure = structure
        self.axes, self.constrained = bare, not set(structure.walls) <= set(structure.fading)
        self.fading = bool(structure.fading) and len(bare) > 2
        self._finder = BreakFinder(
            [*walls, *structure.walls, *structure.switches],
            structure.marks,
            structure.phases,
            SeenRows(plan, summary),
        )
        prior = prior_starts(model, bare)
        self.seen, spreads = seen_values(model, plan, summary)
        self._starts = interleaved(prior, data_starts(prior, bare, self.seen, spreads))
        self.axes = tuple(self._surveyed(axis, n) for n, axis in enumerate(bare))
        kept = set() if model.indexes else set(plan.kept_columns)
        curves = [each for each in structure.curves if each.residual.columns <= kept]
        self.profiled = self._profiled([each for each in structure.curves if each not in curves])
        for curve in curves:
            fitted = subset_starts(curve, bare, self._starts, plan, summary)
            self._starts = np.concatenate([self._starts, fitted], axis=2)
        if structure.marks and self.size == 1:
            self._starts = np.concatenate(
                [self._starts, *map(self._at_marks, range(len(bare)))], axis=2
            )
        self.nesting = tuple(sorted(range(len(bare)), key=self._ease))
        self._steps: dict[tuple[int, ...], int] = {}
        self.cost = self.cost_along(tuple(range(len(bare))))

    def shape(self, free: tuple[int, ...]) -> Shape:
        return self.structure.shape(frozenset([self.axes[n].name for n in free]))

    def cost_along(self, free: tuple[int, ...]) -> float:
        if free not in self._steps:
            self._steps[free] = self._steps_along({self.axes[axis].name for axis in free})
        row_cost = CELL_COST * self._steps[free] * self.likelihood.cost
        return self._point_cost + row_cost

    @cached_property
    def _point_cost(self) -> float:
        special = _special_steps(self.log_prior, *(each.coefficient for each in self.plan.sums))
        return POINT_COST + STEP_COST * len(self._program) + CELL_COST * special

    def _steps_along(self, names: set[str]) -> int:
        """The operations for each row, at a point that is new only in these parameters."""
        steps = 0
        for tile in self.plan.tiles:
            varies = tuple(bool(names & self.model.inline(p).parameters) for p in tile.of_point)
            if any(varies) and (self.summary.size > 1 or tile.linear_form(varies) is None):
                steps += len(tile.body) + 1 + len(tile.products) + _special_steps(tile.formula)
                steps += (len(tile.of_point) - len(tile.read)) // PRODUCT_TERMS
        return steps

    def _profiled(self, unfitted: Sequence[Curve]) -> tuple[int, ...]:
        """The coefficients of the curves that get no starts from rows, or that are hidden."""
        names = {name for each in unfitted for name in each.residual.parameters}
        names.update(self.model.names if self.structure.hidden else ())
        free = [n for n, axis in enumerate(self.axes) if axis.linear and not axis.discrete]
        return tuple(n for n in free if self.axes[n].name in names)[:MAX_PROFILED]

    def _at_marks(self, position: int) -> Floats:
        """Starts with one axis at each place where the density may have a narrow peak."""
        axis, known = (
            self.axes[position],
            {n: u[:1] for n, u in enumerate(self._starts[0]) if n != position},
        )
        marks = self.breaks(position, np.zeros(1, dtype=int), known).landmarks[0]
        marks = np.unique(marks[(marks >= axis.reach[0]) & (marks <= axis.reach[1])])
        if axis.rough or axis.discrete:  # a line will be cut there anyway
            marks = marks[:0]
        most = max(int(MARK_COST / max(self.likelihood.cost, 1)), 16)
        marks = marks[:: len(marks) // most + 1]
        starts = self._starts[..., np.arange(len(marks)) % 4]
        starts[0, position] = marks
        return starts

    def _surveyed(self, axis: Axis, position: int) -> Axis:
        low, high = self._starts[:, position].min(), self._starts[:, position].max()
        margin = 0.0 if high > low else max(1.0, 1e-6 * abs(low))
        axis = replace(axis, span=(float(low - margin), float(high + margin)))
        structure = self.structure
        rough = any(axis.name in each.parameters for each in structure.switches)
        rough |= any(
            each.name == axis.name and each.distribution.landmarks()
            for each in self.model.prior.parameters
        )
        if not rough and any(axis.name in phase.parameters for phase in structure.phases):
            typical = {
                a.name: a.natural(u[:1, None])
                for a, u in zip(self.axes, self._starts[0], strict=True)
            }
            rough = self._finder.periods(axis, typical) > SMOOTH_PERIODS
        return replace(axis, rough=rough)

    def _ease(self, position: int) -> tuple[bool, ...]:
        """Sorts the axes that most need a line of their own to the outside."""
        axis, bend = self.axes[position], self.structure.bends[self.axes[position].name]
        constrained = any(axis.name in wall.parameters for wall in self.structure.walls)
        located = axis.name in self.structure.located
        gentle = bend < 3, located and axis.linear, bend < 2, located
        return not axis.discrete, not axis.rough, not constrained, *gentle

    @property
    def log_likelihood(self) -> Expr:
        """In the parameters' natural values."""
        return self.model.inline(where(self.likelihood.holds, self.likelihood.varying, -math.inf))

    @cached_property
    def natural_density(self) -> Expr:
        # Outside the prior's support the likelihood need not even be defined.
        inside, possible = self.log_prior, ONE
        if inside.op == "where" and inside.args[2] is MINUS_INFINITY:
            possible, inside, _ = inside.args
        return where(possible, inside + self.log_likelihood, -math.inf)

    @cached_property
    def _expression(self) -> Expr:
        return in_coordinates(self.natural_density, self.axes)

    @cached_property
    def _prior(self) -> Program:
        return Program(self.log_prior)

    @cached_property
    def _program(self) -> Program:
        return Program(self._expression)

    @cached_property
    def _magnitude(self) -> Program:
        return Program(*summands(self._expression))

    def _values(self, members: Ints, coordinates: Sequence[Floats]) -> dict[str, Any]:
        values: dict[str, Any] = {GROUP.value: members[:, None]}
        return values | {axis.name: u for axis, u in zip(self.axes, coordinates, strict=True)}

    def log_density(self, members: Ints, coordinates: Sequence[Floats]) -> Floats:
        [values] = self._program(self._values(members, coordinates))
        shape = len(members), max((u.shape[1] for u in coordinates), default=1)
        return values if np.shape(values) == shape else np.full(shape, values)

    @cached_property
    def continuous(self) -> bool:
        if not self.differentiable or self.structure.walls or any(a.discrete for a in self.axes):
            return False
        nodes = walk(self.log_prior, self.model.inline(self.model.likelihood.log_density))
        return not any(node.parameters and node.op in STEPS for node in nodes)

    def _expansion(self, free: tuple[int, ...]) -> Expansion:
        if free not in self._expansions:
            self._expansions[free] = Expansion(self._expression, [self.axes[n].name for n in free])
        return self._expansions[free]

    def gradient(
        self, members: Ints, coordinates: Sequence[Floats], free: tuple[int, ...]
    ) -> tuple[Floats, Floats]:
        shape = len(members), max(u.shape[1] for u in coordinates)
        smooth = [not self.axes[n].discrete for n in free]
        expansion = self._expansion(tuple(compress(free, smooth)))
        slopes = np.full((shape[0], len(free), shape[1]), np.nan)
        values, slopes[:, smooth] = expansion.gradient(self._values(members, coordinates), shape)
        return values, slopes

    def quadratic(
        self, members: Ints, coordinates: Sequence[Floats], free: tuple[int, ...], factors: Floats
    ) -> Quadratic | None:
        # Differences see the kinks and jumps nearby, which derivatives do not.
        smooth = not any(self.axes[n].rough or self.axes[n].discrete for n in free)
        smooth |= len(free) > MOST_DIFFERENCED and self.continuous
        saved = len(free) ** 2 - DERIVATIVE_POINTS
        differences = len(members) * saved * self.cost_along(free)
        if not (self.differentiable and smooth and differences > CHEAP_DIFFERENCES):
            return None
        values = self._values(members, coordinates)
        return Quadratic(*self._expansion(free).curvature(values, factors))

    def prior_quadratic(
        self, coordinates: Sequence[Floats], free: tuple[int, ...], factors: Floats
    ) -> Quadratic:
        if free not in self._prior_expansions:
            prior, names = (
                in_coordinates(self.log_prior, self.axes),
                [self.axes[n].name for n in free],
            )
            self._prior_expansions[free] = Expansion(prior, names)
        values = {axis.name: u for axis, u in zip(self.axes, coordinates, strict=True)}
        return Quadratic(*self._prior_expansions[free].curvature(values, factors))

    def prior_part(self, coordinates: Sequence[Floats]) -> Floats:
        pairs = list(zip(self.axes, coordinates, strict=True))
        [logs] = self._prior({axis.name: axis.natural(u) for axis, u in pairs})
        return np.asarray(logs + sum(axis.log_slope(u) for axis, u in pairs))

    def rounding(self, members: Ints, coordinates: Sequence[Floats]) -> Floats:
        sizes = sum(map(np.abs, self._magnitude(self._values(members, coordinates))))
        return np.asarray(2 * EPSILON * sizes + np.full((len(members), 1), self.likelihood.error))

    def starts(self, members: Ints) -> Floats:
        return self._starts if self.size == 1 else self._starts[members]

    def breaks(self, axis: int, members: Ints, known: Mapping[int, Floats]) -> Breaks:
        if (steps := self.steps(axis)) is not None and not known:
            return Breaks(steps[None], np.empty((1, 0)))
        return self._finder.breaks(self.axes, axis, members, known)

    def rows(self) -> Block | None:
        """All the rows that the likelihood visits, if they are of one group and are held here."""
        return all_rows(self.summary)

    def steps(self, axis: int) -> Floats | None:
        return self._steps_of.get(axis)

    @cached_property
    def _steps_of(self) -> dict[int, Floats]:
        """For each continuous change point, the rows' own times."""
        tests, found = thresholds(self.structure.row_density), {}
        for n, axis in enumerate(self.axes):
            own = {node: t.row for node, t in tests.items() if t.point is parameter(axis.name)}
            if not own or axis.discrete or not (rows := self.rows()):
                continue
            if self.structure.only_in(list(own), axis.name):
                columns = dict(zip(self.plan.kept_columns, rows.values, strict=True))
                u = np.unique(axis.coordinate(np.hstack(Program(*own.values())(columns))))
                found[n] = u[(u > axis.reach[0]) & (u < axis.reach[1])]
        return {n: u for n, u in found.items() if len(u)}

    def subsample(self) -> Target:
        return self._subsample

    @cached_property
    def _subsample(self) -> Target:
        if self.size > 1 or self.structure.walls or self.likelihood.cost < 2 * SUBSAMPLE_ROWS:
            return self
        block = sample_of(self.summary, SUBSAMPLE_ROWS)
        assert block is not None
        few = self._with(log_likelihood(self.plan, replace(self.summary, blocks=(block,))))
        few.cost = self.cost * few.likelihood.cost / self.likelihood.cost
        return few

    def coarse(self, error: float) -> Target:
        quick = log_likelihood(self.plan, self.summary, coarse=True)
        return self._with(quick) if 0 < quick.error <= error else self

    def _with(self, likelihood: LogLikelihood) -> ModelTarget:
        twin = copy.copy(self)
        for name in ("natural_density", "_expression", "_program", "_magnitude", "_subsample"):
            vars(twin).pop(name, None)
        twin.likelihood, twin._expansions = likelihood, {}
        return twin
