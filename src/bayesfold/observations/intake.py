"""From whatever the user gives to a summary of checked rows."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from bayesfold.arrays import Floats
from bayesfold.errors import DataError, ModelError
from bayesfold.model.expression import parameter, substitute
from bayesfold.model.model import Model
from bayesfold.model.modifiers import IntervalCensored
from bayesfold.observations.batches import Batch, Needs
from bayesfold.observations.dates import as_dates, check_dates
from bayesfold.observations.given import also_holds, fetched, reusable
from bayesfold.observations.labels import number_groups, plain_position, positions
from bayesfold.observations.misspellings import Vocabulary
from bayesfold.observations.plan import Plan, make_plan
from bayesfold.observations.rules import RowRules
from bayesfold.observations.sifting import Weights, sifted
from bayesfold.observations.summary import Rows, Summary, merged_in_turn
from bayesfold.observations.tables import NUMBER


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
        plan, likelihood = make_plan(self.model.likelihood), self.model.likelihood
        columns = tuple(sorted(likelihood.log_density.columns))
        return replace(plan, exemplified=columns) if self.calls_python else plan

    @property
    def calls_python(self) -> bool:
        """Whether the model has functions or distributions that a saved belief cannot hold."""
        supplied = self.model.likelihood.function, *self.model.using.values()
        return any(callable(each) or hasattr(each, "logcdf") for each in supplied)

    @property
    def observed(self) -> tuple[str, ...]:
        """The columns of outcomes. A `log_likelihood` function may observe any that it reads."""
        likelihood = self.model.likelihood
        return tuple(each.name for each in likelihood.observed) or likelihood.numbers

    @cached_property
    def rules(self) -> RowRules:
        return RowRules(self.model, self.plan, self.needs.endless)

    @cached_property
    def needs(self) -> Needs:
        coded = [coding.column for coding in self.model.likelihood.codings.values()]
        likelihood = self.model.likelihood
        counts = [each.value for each in likelihood.observed if each.distribution.support.whole]
        counts += [each.value for each in self.model.row_requirements if each.allowed.whole]
        whole = tuple(name for count in counts if not count.args for name in count.columns)
        needs = self.wanting(likelihood.numbers, [*self.keys, *coded])
        return replace(needs, whole=whole, endless=self._endless())

    def _endless(self) -> tuple[str, ...]:
        """The columns that only give the upper ends of intervals, and so may be infinite."""
        likelihood = self.model.likelihood
        laws = (each.distribution for each in likelihood.observed)
        ends = {law.upper: parameter("#upper") for law in laws if isinstance(law, IntervalCensored)}
        others = substitute(likelihood.log_density, ends).columns
        return tuple(n for n in likelihood.numbers if any(n in x.columns - others for x in ends))

    def wanting(self, numbers: Iterable[str], labels: Iterable[str]) -> Needs:
        """These columns. The labels that a parameter moves in are read as times."""
        labels, times = tuple(dict.fromkeys(labels)), {p.index for p in self.model.prior.moving}
        return Needs(tuple(numbers), labels, times=tuple(times.intersection(labels)))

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
            part = Summary.of(self.plan, rows) if rows.size else self.empty()
            self.rules.check_sums(part, rows, batch.place)
            if rows.size and (named := self.rules.named):
                part = replace(part, vocabulary=Vocabulary.of(named, batch.labels))
            if rows.size and (dated := batch.dated | self.model.dates):
                part = replace(
                    part,
                    dated=dated.intersection(self.needs.numbers).difference(self.needs.endless),
                )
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
            rows = self._checked(batch, counted)
            yield batch, replace(rows, weighted=isinstance(counts, Weights)), skipped

    def one_by_one(
        self, data: Any, counts: Any, missing: str
    ) -> Iterator[tuple[dict[str, Any], Any, int]]:
        """Yield each checked row as a mapping, with its count and a share of the rows skipped."""
        for batch, rows, skipped in self.rows(data, counts, missing):
            columns: dict[str, Any] = {**batch.numbers, **batch.labels}
            dated = batch.dated.intersection(batch.numbers).difference(self.needs.endless)
            columns |= {name: as_dates(batch.numbers[name]) for name in dated}
            for n in range(batch.size):
                row = {name: column[n] for name, column in columns.items()}
                count = None if rows.counts is None else rows.counts[n]
                count = Weights(count) if rows.weighted else count
                yield row, count, skipped if n == batch.size - 1 else 0

    def given(self, data: Any, needs: Needs, target: str, seen: Summary) -> tuple[Rows, bool]:
        """New rows with the columns that a prediction `needs`, and whether they are several."""
        numbers, labels = needs.numbers, needs.labels
        if not numbers and not labels:
            return Rows({}, 1), False
        batch, many = fetched(data, needs, target, self.model.names)
        rows = self._checked(batch, None)
        check_dates(batch, seen.dated, set() if not seen.rows.any() else {*numbers} - seen.dated)
        self.rules.check_new_labels(batch, seen)
        return rows, many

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
        check_dates(batch, self.model.dates, {*self.needs.whole, counted} - self.model.dates)
        for name in (
            n for n in self.needs.times if n in batch.labels and batch.labels[n].dtype.is_float()
        ):
            for row in batch.labels[name].is_infinite().arg_true().head(1):
                raise DataError(f"{batch.place(row)}: {name} is infinite. Give the row a time.")
        values = self.values(batch)
        self.rules.check(batch, values)
        counts = batch.numbers[counted].copy() if counted else None
        if not self.keys:
            return Rows(values, batch.size, counts)
        return Rows(
            values, batch.size, counts, *number_groups({k: batch.labels[k] for k in self.keys})
        )

    def single(self, data: Any, seen: Vocabulary) -> dict[str, float] | None:
        """The quick way in for one valid row of an ungrouped model. Anything else returns None."""
        names, likelihood = self.needs.numbers, self.model.likelihood
        if self.keys or not (wanted := names + self.needs.labels):
            return None
        if type(data) is not dict:
            data = {wanted[0]: data} if len(wanted) == 1 else {}
        if not likelihood.constants.isdisjoint(data):
            return None
        row: dict[str, float] = {}
        for key, coding in likelihood.codings.items():
            label: Any = data.get(coding.column)
            if (code := plain_position(label, coding.labels)) is None:
                return None
            named = self.rules.named.get(coding.column)
            if named and not seen.covers(coding.column, label, named):
                return None
            row[key] = np.float64(code)
        for name in names:
            value = data.get(name)
            if type(value) is list and len(value) == 1:
                value = value[0]
            if not isinstance(value, NUMBER) or not abs(value) < 1e100:  # type: ignore[operator]
                return None
            row[name] = np.float64(value)
        return row if self.rules.clear(row) else None
