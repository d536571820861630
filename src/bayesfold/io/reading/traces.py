"""What is remembered of a file's rows: three hashes for each or, in a huge file, for a sample."""

import re
from collections import deque
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import TYPE_CHECKING

import numpy as np

from bayesfold.arrays import Flags, Floats, Ints
from bayesfold.io.reading.cell_hashes import (
    HashedColumn,
    hashed_column,
    plain_name,
    text_hash,
    text_hashes,
)
from bayesfold.io.reading.tables import Table
from bayesfold.observations.batches import Batch, Needs
from bayesfold.observations.digests import Digests, hash_sum

if TYPE_CHECKING:
    import polars as pl

MAX_ROWS = 500_000  # remembered one by one, which takes 12 MB
# A larger file keeps END_ROWS at each end, and a STRETCH in every END_ROWS between. Where two
# exports overlap, an end of one lies in the other, and so it meets one of the other's stretches.
END_ROWS, STRETCH = 32_768, 128
HASHED_CELLS = 1 << 17  # at a time
MAX_WAITING = 8  # tables held back because they may be a file's end: some 32 MB of text
ID_NAME = re.compile(r"(^|[ _.-])(uu|gu)?id($|[ _.-])|(user|order|session|customer)id$")


Key = Enum("Key", "NONE SERIAL ID DATE")  # what the column of keys holds


@dataclass(frozen=True, eq=False)
class Trace:
    """A row's `outcomes` hash is of the columns that the model observes, and its `contexts` hash
    is of all the others. Its `keys` hash is of the first column of dates or ids, and is 0 if there
    is none. They are in the file's order, and are a sample unless `complete`.

    `size` counts the file's rows, and `digest` sums the hashes of all their observed values.
    `layout` hashes the columns' names. `span` is the range of the column that tells the time or
    numbers the rows, if there is one.
    """

    size: int
    digest: int
    layout: int
    contexts: Digests
    keys: Digests
    outcomes: Digests
    complete: bool
    span: tuple[float, float] | None

    @property
    def rows(self) -> Digests:
        return self.contexts + self.outcomes

    def only(self, kept: Flags) -> Trace:
        return replace(
            self, contexts=self.contexts[kept], keys=self.keys[kept], outcomes=self.outcomes[kept]
        )

    def thinned(self, size: int) -> Trace:
        """About `size` of its rows: a quarter at each end, and stretches in between."""
        held = len(self.contexts)
        if held <= 2 * size:  # so that it is thinned only once
            return self
        rows, end, spacing = np.arange(held), size // 4, 2 * held * STRETCH // size
        kept = (rows < end) | (rows >= held - end) | (rows % spacing < STRETCH)
        return replace(self.only(kept), complete=False)


@dataclass(frozen=True, eq=False)
class Reading:
    """A trace, and what is known only while the file is at hand.

    `places` has each traced row's position, and `clock` its time or serial number, or NaN. `dated`
    says that a column holds dates, and `stamped` that there are dates besides the keys, which may
    tell when the file was made. `variety` is roughly how many outcomes a row could have.
    """

    trace: Trace
    places: Ints
    clock: Floats
    dated: bool
    key: Key
    stamped: bool
    variety: float

    def only(self, kept: Flags) -> Reading:
        return replace(
            self, trace=self.trace.only(kept), places=self.places[kept], clock=self.clock[kept]
        )


def digest_of(batch: Batch, observed: Collection[str]) -> int:
    """The sum of the hashes of every observed value. It is cheap enough for all rows."""
    total = 0
    for name in observed:
        if name in batch.numbers:
            total += hash_sum(batch.numbers[name])
        else:
            labels = batch.labels[name].cast(str).drop_nulls().alias("label").value_counts()
            counts = labels["count"].to_numpy().astype(np.uint64)
            total += int((text_hashes(labels["label"]) * counts).sum())
    return total


@dataclass
class Tracer:
    """Is shown a file's tables in turn, and hashes as few of their rows as it can."""

    needs: Needs
    observed: tuple[str, ...]
    size: int = 0
    digest: int = 0
    _expected: float = 0.0
    _waiting: deque[tuple[int, Table, Batch]] = field(default_factory=deque)
    _gathered: list[tuple[Ints, list[pl.Series]]] = field(default_factory=list)
    _parts: list[tuple[Ints, Digests, Digests, Digests, Floats]] = field(default_factory=list)
    _layout: set[str] = field(default_factory=set)
    _clock: str | None = None
    _key: str | None = None
    _dated: bool = False
    _kind: Key = Key.NONE
    _stamped: bool = False
    _variety: float = 1.0

    def add(self, table: Table, batch: Batch) -> None:
        self._waiting.append((self.size, table, batch))
        self.size += table.size
        self.digest += digest_of(batch, self.observed)
        self._expected = self.size / table.done if table.done else self.size
        while len(self._waiting) > 1 and (
            self.size - self._waiting[1][0] >= END_ROWS or len(self._waiting) > MAX_WAITING
        ):
            self._gather(*self._waiting.popleft())

    def finished(self) -> Reading | None:
        """None means that there were no rows."""
        self._expected = self.size
        while self._waiting:
            self._gather(*self._waiting.popleft())
        if self._gathered:
            self._hash()
        if not self.size:
            return None
        rows, contexts, keys, outcomes, clock = map(np.concatenate, zip(*self._parts, strict=True))
        times = clock[np.isfinite(clock)]
        span = (float(times.min()), float(times.max())) if len(times) else None
        layout = text_hash("\n".join(sorted(self._layout)))
        digest, complete = self.digest % 2**64, len(rows) == self.size
        trace = Trace(self.size, digest, layout, contexts, keys, outcomes, complete, span)
        return Reading(trace, rows, clock, self._dated, self._kind, self._stamped, self._variety)

    def _chosen(self, start: int, size: int) -> Ints:
        if self.size <= MAX_ROWS and self._expected <= 2 * MAX_ROWS:
            return np.arange(size)
        # Beyond some hundred million rows the stretches move apart, so the sample stays bounded.
        spacing = END_ROWS * (1 + int(self._expected * STRETCH / END_ROWS / MAX_ROWS))
        first = np.arange(-(start % spacing), size, spacing)
        rows = (first[:, None] + np.arange(STRETCH)).ravel()
        head, tail = min(END_ROWS - start, size), max(self.size - END_ROWS - start, 0)
        between = rows[(rows >= max(head, 0)) & (rows < min(tail, size))]
        return np.concatenate([np.arange(head), between, np.arange(max(tail, head), size)])

    def _gather(self, start: int, table: Table, batch: Batch) -> None:
        """A few rows cost as much to hash as many, so they wait for more of the same types."""
        if not len(rows := self._chosen(start, table.size)):
            return
        cells = _cells(table, batch, rows)
        if self._gathered and _types(cells) != _types(self._gathered[0][1]):
            self._hash()
        self._gathered.append((start + rows, cells))
        if sum(len(places) for places, _ in self._gathered) * len(cells) >= HASHED_CELLS:
            self._hash()

    def _hash(self) -> None:
        import polars as pl

        places, tables = zip(*self._gathered, strict=True)
        rows, self._gathered = np.concatenate(places), []
        observed, first = set(map(plain_name, self.observed)), not self._parts
        contexts, keys, outcomes = np.zeros((3, len(rows)), np.uint64)
        clock, timed = np.full(len(rows), np.nan), False
        numbers = set(map(plain_name, self.needs.numbers))
        for pieces in zip(*tables, strict=True):
            name = pieces[0].name
            column = hashed_column(name, pl.concat(pieces))
            if column.hashes.any():
                self._layout.add(f"{name} {column.timed}")
            if name in observed:
                outcomes += column.hashes
                self._variety *= _variety(column) if first else 1
                continue
            contexts += column.hashes
            if first and name not in numbers:
                serial = not self._clock and _is_serial(column.numbers)
                if not timed and (column.timed or serial):
                    self._clock, timed = name, column.timed
                self._consider_key(name, column, serial)
            self._dated |= column.dated
            clock = column.numbers if name == self._clock else clock
            keys = column.hashes if name == self._key else keys
        self._parts.append((rows, contexts, keys, outcomes, clock))

    def _consider_key(self, name: str, column: HashedColumn, serial: bool) -> None:
        """The key is the first column whose dates, ids or serial numbers tell rows apart."""
        if self._key:
            self._stamped |= column.dated
            return
        distinct = len(np.unique(column.hashes))
        own = distinct == len(column.hashes) and name not in map(plain_name, self.needs.labels)
        if column.dated and distinct > 1:
            self._kind, self._stamped = Key.DATE, self._dated
        elif own and not column.dated and (column.coded or ID_NAME.search(name)):
            self._kind = Key.ID
        elif serial:
            self._kind = Key.SERIAL
        self._key = None if self._kind is Key.NONE else name


def _is_serial(numbers: Floats) -> bool:
    """Whether they count up in ones, as an id or a week does."""
    distinct, steps = np.unique(numbers), np.diff(numbers)
    orderly = len(distinct) > len(steps) or (steps >= 0).all() or (steps <= 0).all()
    return bool(len(distinct) > 1 and orderly and np.median(np.diff(distinct)) == 1)


def _cells(table: Table, batch: Batch, rows: Ints) -> list[pl.Series]:
    """The model's numbers and times count as it has read them, whatever their spelling."""
    import polars as pl

    read, found = {plain_name(name): values for name, values in batch.numbers.items()}, []
    dates = {plain_name(name): x for name, x in batch.labels.items() if name in batch.dated}
    for spelled, cells in table.cells(rows):
        name = plain_name(spelled)
        if name in read and cells.dtype != pl.Float32:  # whose digits show only as text
            cells = pl.Series(read.pop(name)[rows])
        elif name in dates:
            cells = dates.pop(name).gather(rows)
        if name:
            found.append(cells.alias(name))
    return found


def _types(cells: list[pl.Series]) -> list[tuple[str, pl.DataType]]:
    return [(column.name, column.dtype) for column in cells]


def _variety(column: HashedColumn) -> float:
    """How many values with as few decimals fit in twice the interquartile range, or else in 1."""
    values = column.numbers[np.isfinite(column.numbers)][:END_ROWS].clip(-1e15, 1e15)
    distinct = len(np.unique(column.hashes[:END_ROWS]))
    if not len(values):
        return distinct
    decimals = next((n for n in range(9) if (values.round(n) == values).all()), 9)
    low, high = np.quantile(values, [0.25, 0.75])
    return max(float((2 * (high - low) if len(values) > 1 else 1) * 10**decimals), distinct)
