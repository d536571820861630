"""Turn a model's switches, marks and phases into coordinates along one axis."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from bayesfold.arrays import Floats, Ints
from bayesfold.integrate.problem import Breaks
from bayesfold.laws.axes import Axis
from bayesfold.model.expression import Expr
from bayesfold.model.program import evaluate
from bayesfold.observations.loglik import GROUP, own_rows, sample_of
from bayesfold.observations.plan import Plan
from bayesfold.observations.summary import Summary

MAX_CELLS = 2_000_000  # members times breaks in one table
MAX_ROWS = 2_048  # rows whose breaks are used; past this, kinks are mild and jumps are hunted
SECANT_STEPS = 50
MAX_MARKS = 1_024
MAX_PERIODS = 50_000
SMOOTH_PERIODS = 3.0  # a phase that turns more often than this over the span makes an axis rough


@dataclass(frozen=True, eq=False)
class SeenRows:
    """The kept rows whose breaks are used."""

    plan: Plan
    summary: Summary

    @cached_property
    def some(self) -> dict[str, Floats]:
        block = sample_of(self.summary, MAX_ROWS)
        return {} if block is None else dict(zip(self.plan.kept_columns, block.values, strict=True))

    @cached_property
    def _own(self) -> dict[str, Floats]:
        return dict(zip(self.plan.kept_columns, own_rows(self.summary, MAX_ROWS), strict=True))

    def of(self, columns: Sequence[str], groups: Floats | None) -> dict[str, Floats]:
        if self.summary.size > 1 and groups is not None:
            return {name: self._own[name][np.ravel(groups)] for name in columns}
        distinct = np.unique([self.some[name] for name in columns], axis=1)
        return dict(zip(columns, distinct, strict=True))


@dataclass(frozen=True, eq=False)
class BreakFinder:
    """A density may jump or kink where one of `edges` changes sign, may be narrowly peaked where
    one of `marks` does, and repeats with each of `phases`. Their columns come from `rows`."""

    edges: Sequence[Expr]
    marks: Sequence[Expr]
    phases: Sequence[Expr]
    rows: SeenRows | None = None

    def _usable(self, expressions: Sequence[Expr], name: str, known: set[str]) -> list[Expr]:
        known = known | {name, GROUP.value}
        fitting = [e for e in expressions if name in e.parameters and e.parameters <= known]
        return [each for each in fitting if not self.rows or each.columns <= self.rows.some.keys()]

    def _at(
        self, expression: Expr, axis: Axis, x: Floats | float, values: Mapping[str, Floats]
    ) -> Floats:
        if self.rows and expression.columns:
            values = {**values, **self.rows.of(sorted(expression.columns), values.get(GROUP.value))}
        found: Floats = evaluate(expression, {**values, axis.name: x})
        return np.atleast_2d(found)

    def periods(self, axis: Axis, values: Mapping[str, Floats]) -> float:
        """How many times the fastest phase turns between the ends of the axis's span."""
        turns = [0.0]
        for phase in self._usable(self.phases, axis.name, set(values)):
            x = axis.natural(np.array(axis.span))
            change = self._at(phase, axis, x[1], values) - self._at(phase, axis, x[0], values)
            turns.append(np.nanmax(np.abs(change), initial=0) / (2 * np.pi))
        return max(turns)

    def breaks(
        self, axes: Sequence[Axis], position: int, members: Ints, known: Mapping[int, Floats]
    ) -> Breaks:
        """Along the axis at `position`, with the `known` coordinates, each (members,)."""
        values: dict[str, Any] = {
            axes[n].name: axes[n].natural(u)[:, None] for n, u in known.items()
        }
        values[GROUP.value] = members[:, None]
        axis, most = axes[position], max(MAX_CELLS // len(members), 64)
        edges = self._roots(self.edges, axis, values)
        marks = _thinned(self._roots(self.marks, axis, values), min(most, MAX_MARKS))
        if (periods := self.periods(axis, values)) > SMOOTH_PERIODS:
            marks = np.hstack(
                [marks, np.tile(self._turns(axis, values, periods), (len(members), 1))]
            )
        return Breaks(_thinned(edges, most), marks)

    def _turns(self, axis: Axis, values: Mapping[str, Floats], periods: float) -> Floats:
        """Cuts that leave about one turn of the fastest phase in each panel."""
        ends = axis.natural(np.array(axis.span))
        x = np.linspace(ends[0], ends[1], 257)
        typical = {name: each[:1] for name, each in values.items()}
        phases = self._usable(self.phases, axis.name, set(values))
        steps = [
            np.nanmax(np.abs(np.diff(self._at(p, axis, x[:, None], typical), axis=0)), axis=1)
            for p in phases
        ]
        largest = np.nan_to_num(np.max(steps, axis=0), posinf=0)
        turned = np.append(0, largest.cumsum())
        levels = np.linspace(0, turned[-1], int(min(periods, MAX_PERIODS)) + 2)
        return np.asarray(axis.coordinate(np.interp(levels, turned, x)))

    def _roots(
        self, expressions: Sequence[Expr], axis: Axis, values: Mapping[str, Floats]
    ) -> Floats:
        size = len(values[GROUP.value])
        found = [np.empty((size, 0))]
        span = np.linspace(*axis.span, 5)
        ends = axis.natural(np.round(span) if axis.discrete else span)
        for expression in self._usable(expressions, axis.name, set(values)):
            root, steps = self._secant(expression, axis, values, ends[0], ends[-1])
            # It is not linear, and may have several roots.
            more = (
                [self._secant(expression, axis, values, *pair)[0] for pair in pairwise(ends)]
                if steps > 3
                else []
            )
            found += [
                np.broadcast_to(axis.coordinate(x), (size, x.shape[1])) for x in (root, *more)
            ]
        roots = np.hstack(found)
        return np.where(np.isfinite(roots), roots, np.nan)

    def _secant(
        self,
        expression: Expr,
        axis: Axis,
        values: Mapping[str, Floats],
        first: float,
        second: float,
    ) -> tuple[Floats, int]:
        """Exact at once where the expression is linear, and a harmless cut if it fails."""
        old, new = np.reshape([first, second], (2, 1, 1))
        old_value = self._at(expression, axis, old, values)
        for steps in range(1, SECANT_STEPS + 1):
            value = self._at(expression, axis, new, values)
            step = value * (new - old) / (value - old_value)
            step = np.where(np.isfinite(step), step, 0.0)
            old, old_value, new = new, value, np.clip(new - step, axis.low, axis.high)
            if np.all(np.abs(step) <= 1e-14 * (np.abs(new) + abs(second - first) * 1e-3)):
                return new, steps
        return new, SECANT_STEPS


def _thinned(table: Floats, most: int) -> Floats:
    return (
        table
        if table.shape[1] <= most
        else table[:, np.linspace(0, table.shape[1] - 1, most).astype(int)]
    )
