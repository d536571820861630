"""Refuse totals, averages and the like, which would count the other rows a second time.

This file picks the stretches of rows to look at, and `summary_evidence.py` judges them.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from bayesfold.arrays import Floats
from bayesfold.errors import DataError
from bayesfold.io.reading.summary_evidence import Window, find_summary, moments
from bayesfold.io.reading.tables import Numbered, Table

if TYPE_CHECKING:
    import polars as pl

WINDOW_ROWS = 2_000  # at each end of a file: a report's first subtotal comes sooner
WINDOW_COLUMNS = 32  # labels come first, and so many figures are evidence enough


@dataclass(frozen=True)
class _Part:
    """A table, its needed `numbers`, and the `moments` of the file's rows before row `start`."""

    table: Table
    numbers: list[Floats]
    start: int
    before: Floats


def without_summaries(tables: Iterable[Numbered]) -> Iterator[Numbered]:
    """Pass the tables on, but raise before the last one if any row sums up others."""
    recent: deque[_Part] = deque()
    windows: list[Window] = []
    held, size = None, 0
    for table, batch in tables:
        if held:
            yield held
        else:
            totals = np.zeros((3, len(batch.numbers)))
        held = table, batch
        while len(recent) > 1 and recent[1].start <= size - WINDOW_ROWS:
            recent.popleft()
        part = _Part(table, list(batch.numbers.values()), size, totals)
        recent.append(part)
        if size < WINDOW_ROWS <= size + table.size:
            windows.append(_window(recent, WINDOW_ROWS))
        if len(windows) < 2 and (row := _running_total(part)) is not None:
            windows.append(_window(recent, row + 1))
        size, totals = size + table.size, totals + moments(part.numbers)
    if held:
        for window in [*windows, _window(recent, size)]:
            if found := find_summary(window, size, totals):
                raise DataError(
                    f"{found}. Delete it and any like it or, if it is an observation, give it a "
                    "label like the others' or move it among them."
                )
        yield held


def _running_total(part: _Part) -> int | None:
    """Find a row between the windows that is the sum of all above it. Such a row stands out."""
    for values, above in zip(part.numbers, part.before[1], strict=True):
        row = int(values.argmax())
        if np.isnan(values[row]):
            values = np.nan_to_num(values)
            row = int(values.argmax())
        if part.start + row >= WINDOW_ROWS and values[row] > max(above, 0) / 2:
            with np.errstate(all="ignore"):
                if np.isclose(values[row], above + values[:row].sum(), rtol=1e-6, atol=0):
                    return part.start + row
    return None


def _window(parts: Iterable[_Part], stop: int) -> Window:
    import polars as pl

    start = max(stop - WINDOW_ROWS, 0)
    spans = [
        (part, max(start - part.start, 0), min(stop - part.start, part.table.size))
        for part in parts
        if start < part.start + part.table.size and part.start < stop
    ]
    first, skipped, _ = spans[0]
    places = [(part.table.place, row) for part, low, high in spans for row in range(low, high)]
    needed = [
        np.reshape([values[low:high] for values in part.numbers], (-1, high - low))
        for part, low, high in spans
    ]
    return Window(
        pl.concat([_text(part.table, low, high) for part, low, high in spans], how="diagonal"),
        np.hstack(needed).T,
        start,
        first.before + moments([values[:skipped] for values in first.numbers]),
        lambda row: places[row][0](places[row][1]),
    )


def _text(table: Table, start: int, stop: int) -> pl.DataFrame:
    import polars as pl

    columns = (column for _, column in table.cells(np.arange(start, stop)))
    plain = (
        (column.to_physical() if column.dtype.is_temporal() else column).cast(pl.String)
        for column in islice(columns, WINDOW_COLUMNS)
        if column.dtype.is_numeric()
        or column.dtype.is_temporal()
        or column.dtype in (pl.String, pl.Categorical, pl.Enum)
    )
    texts = list(plain) or [pl.Series([""] * (stop - start))]
    return pl.DataFrame({str(at): column for at, column in enumerate(texts)})
