"""What each file format hands on: the needed columns as they are stored."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from bayesfold.arrays import Ints
from bayesfold.io.reading.cells import NumberColumn, to_labels
from bayesfold.observations.batches import Batch, Needs
from bayesfold.observations.dates import DateColumn, Place, as_times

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


Numbered = tuple[Table, Batch]


def cells_of(frame: pl.DataFrame, rows: Ints) -> Iterable[tuple[str, pl.Series]]:
    """`Table.cells`, for a table that is held whole."""
    return frame[rows].to_dict().items()


def with_batches(
    tables: Callable[[], Iterable[Table]], needs: Needs, date_order: str | None
) -> Iterator[Numbered]:
    """Yield each of one file's tables along with its rows as the model reads them."""

    def whole(name: str) -> Iterator[tuple[pl.Series, Place]]:
        return ((table.columns[name], table.place) for table in tables())

    readers: list[NumberColumn] = []
    for table in filter(lambda table: table.size, tables()):
        columns, place = table.columns, table.place
        readers = readers or [
            NumberColumn(
                n,
                DateColumn(n, partial(whole, n), date_order),
                table.custom,
                n in needs.whole,
                n in needs.endless,
            )
            for n in needs.measured
        ]
        read = {each.name: each.read(columns[each.name], place) for each in readers}
        dated = frozenset(each.name for each in readers if each.dated)
        labels = {
            n: as_times(n, read[n], n in dated)
            if n in needs.times
            else to_labels(columns[n], n, place)
            for n in needs.labels
        }
        yield table, Batch({n: read[n] for n in needs.numbers}, labels, table.size, place, dated)


def first_line_of(error: Exception) -> str:
    """Return the cause in a library's message, without its advice to programmers."""
    return str(error).strip().partition("\n")[0].rstrip(".")
