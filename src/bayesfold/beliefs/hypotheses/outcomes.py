"""Hypotheses that give each outcome a probability outright, by a table or by a function."""

import math
import numbers
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from bayesfold.arrays import Flags, Floats
from bayesfold.beliefs.hypotheses.averaged import Unlisted, over_outcomes
from bayesfold.beliefs.marginal import Marginal
from bayesfold.errors import DataError, ModelError, suggestion
from bayesfold.model.syntax import clean_label
from bayesfold.observations.batches import Needs, Source
from bayesfold.observations.columns import is_missing
from bayesfold.observations.sifting import sifted
from bayesfold.observations.summary import EXAMPLES
from bayesfold.observations.tables import column_names, refuse_unaligned

DEFAULT_COLUMN = "outcome"
DECIMAL = re.compile(r"[+-]?((0|[1-9]\d*)(\.\d*)?|\.\d+)([eE][+-]?\d+)?")  # "007" stays a label


@dataclass(frozen=True)
class Seen:
    """An outcome, how often it was seen, and where it first was."""

    value: Any
    count: float
    place: str


def from_text(text: str) -> Any:
    """The number or truth value that a cell of a file spells, or else the text."""
    text = clean_label(text)
    if DECIMAL.fullmatch(text):
        return int(text) if text.lstrip("+-").isdigit() else float(text)
    return {"true": True, "false": False}.get(text.lower(), text)


@dataclass(frozen=True, eq=False)
class Outcomes:
    """`likelihood` is one table for each name, or a function, which cannot be saved.

    Each name's log likelihood is `sums`, and `residues` holds what rounding took from those, so
    that nothing drifts when rows come singly. An outcome is text, a number, a bool or a tuple.
    `examples` are the first few outcomes that a function was given.
    """

    names: tuple[Any, ...]
    likelihood: tuple[Mapping[Any, float], ...] | Callable[[Any, Any], float]
    column: str | None
    sums: Floats
    residues: Floats
    rows: int = 0
    skipped: int = 0
    examples: tuple[Any, ...] = ()

    @property
    def observed(self) -> tuple[str, ...]:
        return (self.column or DEFAULT_COLUMN,)

    @property
    def needs(self) -> Needs:
        return Needs(labels=self.observed)

    @property
    def log_likelihood(self) -> Floats:
        return self.sums + self.residues

    @cached_property
    def listed(self) -> dict[Any, Floats]:
        """Every outcome of the tables, with its probability under each hypothesis."""
        tables = () if callable(self.likelihood) else self.likelihood
        outcomes = dict.fromkeys(outcome for table in tables for outcome in table)
        return {o: np.array([table.get(o, 0.0) for table in tables]) for o in outcomes}

    def baseline(self) -> Outcomes:
        """The state from which one more step is measured."""
        return replace(self, sums=np.zeros(len(self.names)), residues=np.zeros(len(self.names)))

    def update(self, data: Any, counts: Any, missing: str, allowed: Flags) -> Outcomes:
        state = self
        for values, weights, place, skipped in self._batches(data, counts, missing):
            state = replace(state, skipped=state.skipped + skipped)
            state = state._after(_tallied(values, weights, place), allowed)
        return state

    def steps(self, data: Any, counts: Any, missing: str, allowed: Flags) -> Iterator[Outcomes]:
        state = self
        for values, weights, place, skipped in self._batches(data, counts, missing):
            state = replace(state, skipped=state.skipped + skipped)
            for row, (value, count) in enumerate(zip(values, weights, strict=True)):
                yield (state := state._after([Seen(value, count, place(row))], allowed))

    def predict(self, weights: Floats, given: Any, name: str | None) -> Marginal:
        name = name or self.column or DEFAULT_COLUMN
        if callable(self.likelihood):
            return Unlisted(name, lambda value: float(weights @ self.chances(value, "pmf")))
        return over_outcomes(name, {o: float(weights @ each) for o, each in self.listed.items()})

    def _after(self, seen: list[Seen], allowed: Flags) -> Outcomes:
        sums, residues = self.sums, self.residues
        for each in seen:
            chances = self.chances(each.value, each.place)
            with np.errstate(divide="ignore", invalid="ignore"):
                terms = each.count * np.log(chances)
                total = sums + terms
                taken = total - sums  # Knuth's two-sum gives the rounding error exactly
                residues = residues + np.nan_to_num((sums - (total - taken)) + (terms - taken))
            sums = total
            if not (sums[allowed] > -np.inf).any():
                raise DataError(
                    f"{each.place}: the outcome {each.value!r} is impossible under every "
                    "hypothesis that is left. Correct it, or add a hypothesis that allows it."
                )
        rows = self.rows + int(sum(each.count for each in seen))
        examples = self.examples
        for each in seen[: EXAMPLES - len(examples)] if callable(self.likelihood) else ():
            if repr(each.value) not in map(repr, examples):
                examples += (each.value,)
        return replace(self, sums=sums, residues=residues, rows=rows, examples=examples)

    def chances(self, value: Any, place: str) -> Floats:
        if callable(self.likelihood):
            return np.array([_called(self.likelihood, n, value, place) for n in self.names])
        if self._lists(value):
            return self.listed[value]
        # A file, or a model file's keys, may spell a number as text.
        alike = [o for o in self.listed if from_text(str(o)) == from_text(str(value))]
        if len(alike) == 1:
            return self.listed[alike[0]]
        known = ", ".join(map(repr, list(self.listed)[:12])) + ", ..." * (len(self.listed) > 12)
        raise DataError(
            f"{place}: the outcome {value!r} is in no hypothesis's table, so it is impossible. "
            f"They list {known}.{suggestion(str(value), map(str, self.listed))}"
        )

    def _lists(self, value: Any) -> bool:
        try:
            return value in self.listed
        except TypeError:  # a list, say, which no table can hold
            return False

    def _batches(
        self, data: Any, counts: Any, missing: str
    ) -> Iterator[tuple[list[Any], Floats, Callable[[int], str], int]]:
        column = self.column or DEFAULT_COLUMN
        needs, cells = Needs(labels=(column,)), None
        if not isinstance(data, Source):
            # Outcomes may be any objects, so it is their positions that are sifted.
            column, cells = self._cells(data, counts)
            positions = [math.nan if is_missing(c) else n for n, c in enumerate(cells)]
            beside = [name for name in column_names(data) or () if name != column]
            data = {name: data[name] for name in beside} | {column: np.array(positions, float)}
            needs = Needs(numbers=(column,))
        for batch, counted, skipped in sifted(data, needs, counts, missing):
            if cells is not None:
                values = [cells[int(n)] for n in batch.numbers[column]]
            else:
                values = batch.labels[column].to_list()
                read = {v: from_text(v) for v in set(values) if isinstance(v, str)}
                values = [v if self._lists(v) else read.get(v, v) for v in values]
            weights = batch.numbers[counted] if counted else np.ones(batch.size)
            yield values, weights, batch.place, skipped

    def _cells(self, data: Any, counts: Any) -> tuple[str, list[Any]]:
        """The name of the column of outcomes, and its values."""
        column = self.column or DEFAULT_COLUMN
        if (present := column_names(data)) is not None:
            others = [n for n in present if not isinstance(counts, str) or n != counts]
            column = others[0] if len(others) == 1 and self.column is None else column
            if others.count(column) != 1:
                raise DataError(
                    f"The data have no single column {column}; they have "
                    f"{', '.join(map(str, present[:20])) or 'none'}. Name the column of outcomes "
                    "with Hypotheses(..., column=), or give the outcomes as a list."
                )
            data = data[column]
        refuse_unaligned({column: data, "counts": counts})
        if isinstance(data, tuple) and callable(self.likelihood):
            raise DataError(
                "A tuple may be one outcome or several. Give a list: [(a, b)] or [a, b]."
            )
        if isinstance(data, tuple) and any(isinstance(o, tuple) for o in self.listed):
            return column, [data]
        for method in ("to_pylist", "to_list", "tolist"):  # Arrow; Polars and pandas; NumPy
            data = getattr(data, method)() if hasattr(data, method) else data
        several = isinstance(data, Iterable) and not isinstance(data, str | bytes)
        return column, list(data) if several else [data]


def _tallied(values: Sequence[Any], counts: Floats, place: Callable[[int], str]) -> list[Seen]:
    """Equal numbers and texts together, in the order in which they first came."""
    firsts: dict[Any, int] = {}
    rows = [
        firsts.setdefault(value if isinstance(value, str | int | float) else (row,), row)
        for row, value in enumerate(values)
    ]
    totals = np.bincount(np.array(rows, dtype=int), counts)
    return [Seen(values[row], totals[row], place(row)) for row in firsts.values()]


def _called(function: Callable[[Any, Any], float], name: Any, value: Any, place: str) -> float:
    call = f"{place}: likelihood({name!r}, {value!r})"
    try:
        chance = function(name, value)
    except Exception as error:
        raise DataError(
            f"{call} raised {type(error).__name__}: {error}. Correct the outcome or the function."
        ) from error
    if not isinstance(chance, numbers.Real | np.bool_) or not 0 <= float(chance) < math.inf:
        raise ModelError(f"{call} gave {chance!r}. It must give a finite number, zero or more.")
    return float(chance)
