"""Parquet: the needed columns, a slice of rows at a time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from bayesfold.arrays import Ints
from bayesfold.errors import DataError
from bayesfold.io.reading.files import DataFile
from bayesfold.io.reading.headers import find_columns
from bayesfold.io.reading.tables import FOOTER_ROWS, Table, first_line_of

if TYPE_CHECKING:
    import polars as pl

BATCH_ROWS = 1 << 20  # 8 MB a column, and no smaller than the row groups of common writers


def parquet_tables(file: DataFile, names: Sequence[str]) -> Iterator[Table]:
    """Yield the file's rows. They have no lines, so a place is a row's number, from 1."""
    import polars as pl

    with file.open() as stream:
        source = stream.content.read() if stream.packed else file.path
    try:
        scan = pl.scan_parquet(source, glob=False, hive_partitioning=False)
        positions = find_columns(scan.collect_schema().names(), names, file.name)
        needed = scan.select(pl.nth(at).alias(name) for name, at in positions.items())
        total = scan.select(pl.len()).collect().item()
        text = scan.select(pl.col(pl.String, pl.Categorical, pl.Enum))
        for start in range(0, total, BATCH_ROWS):
            size = min(BATCH_ROWS, total - start)
            columns = needed.slice(start, size).collect().to_dict()
            last = start + size == total
            footer = text.tail(min(FOOTER_ROWS, size)).collect().rows() if last else []
            place = partial(_place, file.name, start)
            yield Table(
                columns, size, place, footer, (start + size) / total, partial(_cells, scan, start)
            )
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise DataError(
            f"{file.name} is a damaged Parquet file: {first_line_of(error)}. Get a whole copy."
        ) from None


def _cells(scan: pl.LazyFrame, start: int, rows: Ints) -> Iterator[tuple[str, pl.Series]]:
    """One column at a time, so that a wide file takes no more memory than a narrow one."""
    import polars as pl

    span = scan.slice(start + int(rows[0]), int(rows[-1] - rows[0]) + 1)
    for at, name in enumerate(scan.collect_schema()):
        # A column that the model does not read never makes the file unreadable.
        with suppress(pl.exceptions.PolarsError, pl.exceptions.PanicException):
            yield name, span.select(pl.nth(at)).collect().to_series().gather(rows - rows[0])


def _place(name: str, start: int, row: int) -> str:
    return f"{name}, row {start + row + 1}"
