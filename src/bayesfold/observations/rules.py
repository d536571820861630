"""Refuse any row that the model cannot have made, naming its place and the cause."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesfold.arrays import Floats
from bayesfold.errors import DataError, ImpossibleRow, suggestion
from bayesfold.model.distributions import Requirement
from bayesfold.model.expression import ONE, Expr, every, number
from bayesfold.model.functions import times
from bayesfold.model.model import Model, invalid_argument
from bayesfold.model.program import Program, evaluate
from bayesfold.model.ranges import Range, range_of
from bayesfold.model.validity import describe, find_witness, proven
from bayesfold.observations.batches import Batch
from bayesfold.observations.columns import as_labels
from bayesfold.observations.held import Blocks, apart, chained
from bayesfold.observations.labels import joined
from bayesfold.observations.misspellings import refuse_new_slips
from bayesfold.observations.plan import Plan
from bayesfold.observations.summary import Rows, Summary

WITNESS_ROWS = 64  # rows tried against the prior, beside each column's extremes


@dataclass(frozen=True)
class Rule:
    """A test of a row. `subject` is the column to blame, and `reason` follows "but"."""

    holds: Expr
    subject: frozenset[str]
    reason: str
    error: type[DataError] = DataError


@dataclass(frozen=True, eq=False)
class RowRules:
    """All the tests of a row under one model."""

    model: Model
    plan: Plan
    endless: tuple[str, ...] = ()  # the columns in which inf is valid

    def check(self, batch: Batch, values: Mapping[str, Floats]) -> None:
        """Apply every rule whose columns are among `values`."""
        rules = [rule for rule in self._rules if rule.holds.columns <= values.keys()]
        program = (
            self._tests if len(rules) == len(self._rules) else Program(*(r.holds for r in rules))
        )
        failures = [
            (int(np.argmin(passed)), n)
            for n, passed in enumerate(program(values))
            if not np.asarray(passed).all()
        ]
        if failures:
            row, broken = min(failures)
            cells = self._cells(batch, rules[broken].subject, row)
            codings = self.model.likelihood.codings
            hints = "".join(
                suggestion(str(batch.labels[codings[key].column][row]), codings[key].labels)
                for key in rules[broken].subject & codings.keys()
                if len(codings[key].labels) > 1 and values[key][row] < 0
            )
            problem = f"{cells}, but {rules[broken].reason}.{hints}"
            raise rules[broken].error(f"{batch.place(row)}: {problem}")
        for requirement in self._mixed:
            if requirement.value.columns <= values.keys():
                self._check_argument(requirement, batch, values)

    def clear(self, row: Mapping[str, float]) -> bool:
        """Whether one row is plainly valid. If not, `check` must have the last word."""
        valid, *computed = self._row_test(row)
        if not valid or not all(map(math.isfinite, computed)):
            return False
        if not self._mixed:
            return True
        prior = self.model.prior
        known = prior.ranges | {name: Range(x, x) for name, x in row.items()}
        return not any(
            find_witness(each, prior, {name: np.array([row[name]]) for name in each.value.columns})
            for each in self._mixed
            if not proven(each, known, prior)
        )

    @cached_property
    def named(self) -> dict[str, tuple[str, ...]]:
        """For each column that is compared with a label, every label that the model names."""
        codings = self.model.likelihood.codings.values()
        return {
            column: tuple(dict.fromkeys(x for c in codings if c.column == column for x in c.labels))
            for column in (coding.column for coding in codings if len(coding.labels) == 1)
        }

    def check_labels(self, summary: Summary) -> None:
        """Refuse to answer from these rows if they show that the model misspells a label."""
        for key, coding in self.model.likelihood.codings.items():
            match = self.plan.match.get(f"where {key}")
            if match is not None and not summary.sums[:, self.plan.summed.index(match)].any():
                named = self.named[coding.column]
                summary.vocabulary.refuse_slip(coding.column, coding.labels[0], named)

    def check_new_labels(self, batch: Batch, seen: Summary) -> None:
        """Refuse a row to predict for whose label is a slip for one in the model or in `seen`."""
        for name, labels in batch.labels.items():
            known = as_labels(name, [*{*self.named.get(name, ()), *seen.vocabulary.shown(name)}])
            if seen.labels is not None and name in seen.labels.columns:
                known = joined(seen.labels[name], known) if len(known) else seen.labels[name]
            refuse_new_slips(labels.alias(name), known.unique())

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

    def check_sums(self, summary: Summary, rows: Rows, place: Callable[[int], str]) -> None:
        """Name the row to blame if the summary of `rows` is not finite."""
        arrays = [summary.sums, *(a for s in summary.squares for a in (s.origin, s.factor))]
        if all(np.isfinite(array).all() for array in arrays):
            return
        computed = [*Program(*self._finite)(rows.values), *rows.values.values()]
        computed = [x for x in computed if not any(x is rows.values.get(n) for n in self.endless)]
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
