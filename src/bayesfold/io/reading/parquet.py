"""Parquet: the needed columns, a slice of rows at a time."""

import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING

from bayesfold.arrays import Ints
from bayesfold.errors import DataError
from bayesfold.io.reading.files import DataFile
from bayesfold.io.reading.headers import find_columns
from bayesfold.io.reading.list_views import without_list_views
from bayesfold.io.reading.tables import Table, first_line_of
from bayesfold.observations.columns import without_extension

if TYPE_CHECKING:
    import polars as pl

BATCH_ROWS = 1 << 20  # 8 MB a column, and no smaller than the row groups of common writers
ZONE_SWITCH = "POLARS_IGNORE_TIMEZONE_PARSE_ERROR"
_SWITCH_LOCK = threading.Lock()


def parquet_tables(file: DataFile, names: Sequence[str]) -> Iterator[Table]:
    """Yield the file's rows. They have no lines, so a place is a row's number, from 1."""
    import polars as pl

    with file.open() as stream:
        source = stream.content.read() if stream.packed else file.path
    try:
        with _any_time_zone():
            scan = pl.scan_parquet(without_list_views(source), glob=False, hive_partitioning=False)
            header = scan.collect_schema().names()
            total = scan.select(pl.len()).collect().item()
        positions = find_columns(header, names, file.name)
        needed = scan.select(pl.nth(at).alias(name) for name, at in positions.items())
        for start in range(0, total, BATCH_ROWS):
            size = min(BATCH_ROWS, total - start)
            columns = _collected(needed.slice(start, size)).to_dict()
            read = {positions[name]: column for name, column in columns.items()}
            cells = partial(_cells, scan, header, read, start)
            yield Table(
                columns, size, partial(_place, file.name, start), (start + size) / total, cells
            )
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise DataError(
            f"{file.name} cannot be read as Parquet: {first_line_of(error)}. If it was cut short, "
            "get a whole copy. Otherwise write it again, with only the model's columns."
        ) from None


@contextmanager
def _any_time_zone() -> Iterator[None]:
    """Without this switch, Polars cannot open a file in which any column has a zone like +05:30."""
    with _SWITCH_LOCK:
        was_set = ZONE_SWITCH in os.environ
        os.environ.setdefault(ZONE_SWITCH, "1")
        try:
            yield
        finally:
            if not was_set:
                del os.environ[ZONE_SWITCH]


def _collected(query: pl.LazyFrame) -> pl.DataFrame:
    """Run the query, and give the times that have an offset for their zone in UTC."""
    import polars as pl

    with _any_time_zone():
        frame = pl.DataFrame(list(map(without_extension, query.collect())))
        return frame.with_columns(
            frame[name].to_physical().cast(pl.Datetime(kind.time_unit, "UTC"))
            for name, kind in frame.schema.items()
            if isinstance(kind, pl.Datetime) and (kind.time_zone or "").startswith(("+", "-"))
        )


def _cells(
    scan: pl.LazyFrame, header: Sequence[str], read: Mapping[int, pl.Series], start: int, rows: Ints
) -> Iterator[tuple[str, pl.Series]]:
    """One column at a time, so that a wide file takes no more memory than a narrow one."""
    import polars as pl

    span = scan.slice(start + int(rows[0]), int(rows[-1] - rows[0]) + 1)
    for at, name in enumerate(header):
        if at in read:
            yield name, read[at].gather(rows)
            continue
        # A column that the model does not read never makes the file unreadable.
        with suppress(pl.exceptions.PolarsError, pl.exceptions.PanicException):
            yield name, _collected(span.select(pl.nth(at))).to_series().gather(rows - rows[0])


def _place(name: str, start: int, row: int) -> str:
    return f"{name}, row {start + row + 1}"
