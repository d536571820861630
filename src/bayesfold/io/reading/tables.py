"""What each file format hands on: the needed columns as they are stored."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from bayesfold.arrays import Floats, Ints
from bayesfold.io.reading.cells import NumberColumn
from bayesfold.observations.batches import Needs

if TYPE_CHECKING:
    import polars as pl

Cells = Callable[[Ints], Iterable[tuple[str, "pl.Series"]]]


@dataclass(frozen=True)
class Table:
    """Some of a file's rows, with `columns` under their names in the model.

    `done` is the fraction of the file read, and `custom` is the decimal mark that such files
    usually have, if there is one.
    `cells` gives every column, needed or not, under its name in the file, for some rising row
    numbers. It is how rows are recognised when they come again, or as summaries.
    """

    columns: Mapping[str, pl.Series]
    size: int
    place: Callable[[int], str]
    done: float
    cells: Cells
    custom: str | None = "."


Numbered = tuple[Table, Mapping[str, Floats]]


def cells_of(frame: pl.DataFrame, rows: Ints) -> Iterable[tuple[str, pl.Series]]:
    """`Table.cells`, for a table that is held whole."""
    return frame[rows].to_dict().items()


def names_in(needs: Needs) -> list[str]:
    """Return each needed column's name once."""
    return list(dict.fromkeys(needs.numbers + needs.labels))


def with_numbers(tables: Iterable[Table], needs: Needs) -> Iterator[Numbered]:
    """Yield each of one file's tables along with its needed numbers."""
    readers: list[NumberColumn] = []
    for table in tables:
        readers = readers or [
            NumberColumn(n, table.custom, n in needs.whole) for n in needs.numbers
        ]
        yield (
            table,
            {each.name: each.read(table.columns[each.name], table.place) for each in readers},
        )


def first_line_of(error: Exception) -> str:
    """Return the cause in a library's message, without its advice to programmers."""
    return str(error).strip().partition("\n")[0].rstrip(".")
