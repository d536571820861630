"""From whatever the user gives to a summary, refusing any row that the model cannot have made."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from bayesfold.arrays import Floats
from bayesfold.errors import DataError, ImpossibleRow, ModelError
from bayesfold.model.distributions import Requirement
from bayesfold.model.expression import ONE, Expr, every, number
from bayesfold.model.functions import times
from bayesfold.model.model import Model, invalid_argument
from bayesfold.model.program import Program, evaluate
from bayesfold.model.ranges import Range, range_of
from bayesfold.model.validity import describe, find_witness, proven
from bayesfold.observations.batches import Batch, Needs, Source
from bayesfold.observations.gaps import complete, concatenated
from bayesfold.observations.given import also_holds, reusable
from bayesfold.observations.held import Blocks, apart, chained
from bayesfold.observations.labels import number_groups, plain_position, positions
from bayesfold.observations.plan import Plan, make_plan
from bayesfold.observations.sifting import sifted
from bayesfold.observations.summary import Rows, Summary, merged_in_turn
from bayesfold.observations.tables import NUMBER, Table

WITNESS_ROWS = 64  # rows tried against the prior, beside each column's extremes


@dataclass(frozen=True)
class Rule:
    """A test of a row. `subject` is the column to blame, and `reason` follows "but"."""

    holds: Expr
    subject: frozenset[str]
    reason: str
    error: type[DataError] = DataError


class Spread(ABC):
    """Rows that are summarised where they are, in place of being fetched."""

    @abstractmethod
    def summarise(self, intake: Intake, counts: Any, missing: str) -> Summary:
        """As `Intake.summarise`."""


@dataclass(frozen=True, eq=False)
class Intake:
    """Reads rows for `model`, with one group for each combination of labels in `keys`."""

    model: Model
    keys: tuple[str, ...] = ()

    def __reduce__(self) -> tuple[Any, ...]:
        # The plan goes along, since a summary's statistics are in this plan's order.
        return Intake, (self.model, self.keys), {"plan": self.plan}

    @cached_property
    def plan(self) -> Plan:
        return make_plan(self.model.likelihood)

    @cached_property
    def needs(self) -> Needs:
        coded = [coding.column for coding in self.model.likelihood.codings.values()]
        return Needs(self.model.likelihood.numbers, tuple(dict.fromkeys([*self.keys, *coded])))

    def empty(self) -> Summary:
        if not self.keys:
            return Summary.empty(self.plan)
        import polars as pl

        return Summary.empty(self.plan, pl.DataFrame(schema=dict.fromkeys(self.keys, pl.String)))

    def summarise(self, data: Any, counts: Any = None, missing: str = "raise") -> Summary:
        if isinstance(data, Spread):
            return data.summarise(self, counts, missing)
        parts = self._summaries(data, counts, missing)
        return merged_in_turn(next(parts, None) or self.empty(), parts)

    def _summaries(self, data: Any, counts: Any, missing: str) -> Iterator[Summary]:
        for batch, rows, skipped in self.rows(data, counts, missing):
            part = self._summary(rows, batch.place) if rows.size else self.empty()
            yield replace(part, skipped=skipped) if skipped else part

    def rows(
        self, data: Any, counts: Any = None, missing: str = "raise"
    ) -> Iterator[tuple[Batch, Rows, int]]:
        """Yield each batch's complete rows, as given and as checked, and how many were skipped."""
        if not self.model.likelihood.lines:
            raise ModelError("This belief has no likelihood, so it cannot take in data. Give one.")
        for name in sorted(self.model.likelihood.constants):
            if also_holds(data := reusable(data), self.needs, name):
                raise DataError(
                    f"The data have a column {name}, but in the likelihood {name} is the constant. "
                    f"For the column, write `{name}` in backticks. Otherwise rename the column."
                )
        for batch, counted, skipped in sifted(data, self.needs, counts, missing, self.model.names):
            yield batch, self._checked(batch, counted), skipped

    def one_by_one(
        self, data: Any, counts: Any, missing: str
    ) -> Iterator[tuple[dict[str, Any], Any, int]]:
        """Yield each checked row as a mapping, with its count and a share of the rows skipped."""
        for batch, rows, skipped in self.rows(data, counts, missing):
            columns: dict[str, Any] = {**batch.numbers, **batch.labels}
            for n in range(batch.size):
                row = {name: column[n] for name, column in columns.items()}
                yield (
                    row,
                    None if rows.counts is None else rows.counts[n],
                    skipped * (n == batch.size - 1),
                )

    def given(self, data: Any, needs: Needs, target: str) -> tuple[Rows, bool]:
        """New rows with the columns that a prediction `needs`, and whether they are several."""
        numbers, labels = needs.numbers, needs.labels
        if not numbers and not labels:
            return Rows({}, 1), False
        if data is None:
            example = ", ".join(f"{name!r}: ..." for name in (*numbers, *labels))
            raise DataError(
                f"A prediction of {target} needs its other columns. Pass given={{{example}}}."
            )
        source = data if isinstance(data, Source) else Table(data, {}, self.model.names)
        batch = concatenated(
            [complete(each, False, "Fill it in.") for each in source.batches(needs)]
        )
        if not batch.size:
            raise DataError(f"There are no rows to predict {target} for. Give at least one.")
        cells = (
            [data[name] for name in (*numbers, *labels)] if isinstance(data, Mapping) else [data]
        )
        lone = all(isinstance(cell, str) or not hasattr(cell, "__len__") for cell in cells)
        return self._checked(batch, None), batch.size > 1 or isinstance(data, Source) or not lone

    def recheck(self, summary: Summary) -> None:
        """Test rows that came in under another prior against this one."""
        if self._mixed:
            here, away = apart(summary.blocks)
            self._recheck(here)
            for each in away:
                each.fold(self._recheck, chained)

    def _recheck(self, blocks: Blocks) -> Blocks:
        for block in blocks:
            values = dict(zip(self.plan.kept_columns, block.values, strict=True))
            batch = Batch(values, {}, block.size, lambda row: "an earlier row")
            for requirement in self._mixed:
                if requirement.value.columns <= values.keys():
                    self._check_argument(requirement, batch, values)
        return ()

    def values(self, batch: Batch) -> dict[str, Floats]:
        """The numbers that expressions read, for the columns that the batch has."""
        codings = self.model.likelihood.codings.items()
        labels = batch.labels
        coded = {
            key: positions(labels[c.column].alias(c.column), c.labels)
            for key, c in codings
            if c.column in labels
        }
        return dict(batch.numbers) | coded

    def _checked(self, batch: Batch, counted: str | None) -> Rows:
        if not batch.size:
            return Rows({}, 0)
        values = self.values(batch)
        self.check(batch, values)
        counts = batch.numbers[counted].copy() if counted else None
        if not self.keys:
            return Rows(values, batch.size, counts)
        return Rows(
            values, batch.size, counts, *number_groups({k: batch.labels[k] for k in self.keys})
        )

    def check(self, batch: Batch, values: Mapping[str, Floats]) -> None:
        """Apply every rule whose columns are among `values`."""
        rules = [rule for rule in self._rules if rule.holds.columns <= values.keys()]
        program = (
            self._tests if len(rules) == len(self._rules) else Program(*(r.holds for r in rules))
        )
        failures = [
            (int(np.argmin(passed)), n)
            for n, passed in enumerate(program(values))
            if not np.all(passed)
        ]
        if failures:
            row, broken = min(failures)
            cells = self._cells(batch, rules[broken].subject, row)
            raise rules[broken].error(f"{batch.place(row)}: {cells}, but {rules[broken].reason}.")
        for requirement in self._mixed:
            if requirement.value.columns <= values.keys():
                self._check_argument(requirement, batch, values)

    def single(self, data: Any) -> dict[str, float] | None:
        """The quick way in for one valid row of an ungrouped model. Anything else returns None."""
        names, likelihood = self.needs.numbers, self.model.likelihood
        if self.keys or not (wanted := names + self.needs.labels):
            return None
        if type(data) is not dict:
            data = {wanted[0]: data} if len(wanted) == 1 else {}
        if not likelihood.constants.isdisjoint(data):
            return None
        row = {}
        for key, coding in likelihood.codings.items():
            if (code := plain_position(data.get(coding.column), coding.labels)) is None:
                return None
            row[key] = np.float64(code)
        for name in names:
            value = data.get(name)
            if type(value) is list and len(value) == 1:
                value = value[0]
            if not isinstance(value, NUMBER) or not abs(value) < 1e100:  # type: ignore[operator]
                return None
            row[name] = np.float64(value)
        valid, *computed = self._row_test(row)
        if not valid or not all(map(math.isfinite, computed)):
            return None
        if self._mixed:
            known = self.model.prior.ranges | {name: Range(x, x) for name, x in row.items()}
            if not all(proven(each, known, self.model.prior) for each in self._mixed):
                return None
        return row  # type: ignore[return-value]

    @cached_property
    def _mixed(self) -> list[Requirement]:
        return [each for each in self.model.row_requirements if each.value.parameters]

    @cached_property
    def _rules(self) -> list[Rule]:
        rules = []
        for each in self.model.row_requirements:
            if not each.value.parameters:
                holds = each.allowed.contains(each.value) * (each.value - each.value <= 0)
                rules.append(
                    Rule(holds, each.value.columns, f"{each.role} must be {each.allowed.words}")
                )
        for observed in self.model.likelihood.observed:
            law, subject = observed.distribution, observed.value.columns
            for condition in law.conditions(observed.value):
                if not condition.holds.parameters:
                    blamed = condition.holds.columns or subject
                    need = f"{law.name} needs {condition.need}"
                    rules.append(Rule(condition.holds, blamed, need, ImpossibleRow))
        for ceiling in self.plan.ceilings:
            most = range_of(ceiling.limit, self.model.ranges).high
            names = ", ".join(sorted(ceiling.limit.parameters))
            reason = f"that is impossible under every value of {names} that the prior allows"
            remedy = "Correct the row, or widen the prior"
            rules.append(
                Rule(
                    ceiling.row <= number(most),
                    ceiling.row.columns,
                    f"{reason}. {remedy}",
                    ImpossibleRow,
                )
            )
        return [rule for rule in rules if rule.holds is not ONE]

    @cached_property
    def _tests(self) -> Program:
        return Program(*(rule.holds for rule in self._rules))

    @cached_property
    def _finite(self) -> list[Expr]:
        """The functions of a row that are finite unless the row is impossible."""
        scales = [square.scale.row for square in self.plan.squares]
        slopes = [times(s.scale.row, slope.row) for s in self.plan.squares for slope in s.slopes]
        return [part for part in (*self.plan.summed, *scales, *slopes) if part.args]

    @cached_property
    def _row_test(self) -> Program:
        return Program(every(rule.holds for rule in self._rules), *self._finite)

    def _summary(self, rows: Rows, place: Callable[[int], str]) -> Summary:
        summary = Summary.of(self.plan, rows)
        arrays = [summary.sums, *(a for s in summary.squares for a in (s.origin, s.factor))]
        if all(np.isfinite(array).all() for array in arrays):
            return summary
        computed = [*Program(*self._finite)(rows.values), *rows.values.values()]
        row = int(np.nan_to_num(np.abs(computed), nan=np.inf).max(axis=0).argmax())
        cells = ", ".join(f"{name} is {x[row]:.15g}" for name, x in rows.values.items())
        impossible = (
            np.broadcast_to(evaluate(self.plan.constant, rows.values), rows.size) == -np.inf
        )[row]
        raise (ImpossibleRow if impossible else DataError)(
            f"{place(row)}: {cells}, which is impossible, undefined or too large to compute "
            "whatever the parameters are. Correct the row or the likelihood."
        )

    def _check_argument(
        self, requirement: Requirement, batch: Batch, values: Mapping[str, Floats]
    ) -> None:
        prior, columns = self.model.prior, {n: values[n] for n in requirement.value.columns}
        seen = {name: Range(x.min(), x.max()) for name, x in columns.items()}
        if proven(requirement, prior.ranges | seen, prior):
            return
        extremes = [row for x in columns.values() for row in (x.argmin(), x.argmax())]
        tried = np.union1d(extremes, np.linspace(0, batch.size - 1, WITNESS_ROWS).astype(int))
        if witness := find_witness(requirement, prior, {n: x[tried] for n, x in columns.items()}):
            row = int(tried[witness.row])
            place = f"{batch.place(row)}, where {self._cells(batch, frozenset(columns), row)}"
            if witness.always:
                raise DataError(f"{place}: {describe(requirement, witness)}. Correct the row.")
            raise invalid_argument(requirement, witness, prior, f"likelihood, at {place}")

    def _cells(self, batch: Batch, keys: frozenset[str], row: int) -> str:
        codings = self.model.likelihood.codings
        cells = {
            f"{codings[key].column} is {batch.labels[codings[key].column][row]!r}"
            if key not in batch.numbers
            else f"{key} is {batch.numbers[key][row]:.15g}"
            for key in keys
        }
        return " and ".join(sorted(cells))
