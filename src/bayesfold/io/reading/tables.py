"""What each file format hands on: the needed columns as they are stored, and the last rows."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from bayesfold.arrays import Ints
from bayesfold.errors import DataError
from bayesfold.observations.batches import Needs

if TYPE_CHECKING:
    import polars as pl

FOOTER_ROWS = 3  # a total may have an average or a footnote below it
TOTAL = re.compile(
    r"\W*((grand|sub|overall)[ -]?)?(totals?|totale|totaal|sum|summe|gesamt)\W*(\(.*\)\W*)?",
    re.IGNORECASE,
)

Cells = Callable[[Ints], Iterable[tuple[str, "pl.Series"]]]


@dataclass(frozen=True)
class Table:
    """Some of a file's rows, with `columns` under their names in the model.

    `footer` holds every cell, needed or not, of the last few rows. `done` is the fraction of the
    file read, and `custom` is the decimal mark that such files usually have, if there is one.
    `cells` gives every column, needed or not, under its name in the file, for some rising row
    numbers. It is how rows are recognised when they come again.
    """

    columns: Mapping[str, pl.Series]
    size: int
    place: Callable[[int], str]
    footer: Sequence[Sequence[object]]
    done: float
    cells: Cells
    custom: str | None = "."


def cells_of(frame: pl.DataFrame, rows: Ints) -> Iterable[tuple[str, pl.Series]]:
    """`Table.cells`, for a table that is held whole."""
    return frame[rows].to_dict().items()


def names_in(needs: Needs) -> list[str]:
    """Return each needed column's name once."""
    return list(dict.fromkeys(needs.numbers + needs.labels))


def without_totals(tables: Iterable[Table]) -> Iterator[Table]:
    """Pass the tables on, but raise before the last one if the file ends with a total."""
    held = None
    footer: list[tuple[Table, int, Sequence[object]]] = []
    for table in tables:
        if not table.size:
            continue
        if held:
            yield held
        held = table
        rows = enumerate(table.footer, table.size - len(table.footer))
        footer = [*footer, *((table, row, cells) for row, cells in rows)][-FOOTER_ROWS:]
    for table, row, cells in footer:
        for cell in cells:
            if isinstance(cell, str) and TOTAL.fullmatch(cell):
                raise DataError(
                    f"{table.place(row)}: the row labelled {cell.strip()!r} looks like a total of "
                    "the rows above. Delete it or, if it is an observation, change that label."
                )
    if held:
        yield held


def first_line_of(error: Exception) -> str:
    """Return the cause in a library's message, without its advice to programmers."""
    return str(error).strip().partition("\n")[0].rstrip(".")
