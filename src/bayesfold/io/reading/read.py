"""`read`: data files as a source of rows."""

import io
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import PurePath

from bayesfold.errors import DataError
from bayesfold.io.reading.delimited import delimited_tables
from bayesfold.io.reading.excel import excel_tables
from bayesfold.io.reading.files import DataFile
from bayesfold.io.reading.jsonl import jsonl_tables
from bayesfold.io.reading.parquet import parquet_tables
from bayesfold.io.reading.summary_rows import without_summaries
from bayesfold.io.reading.tables import Table, with_batches
from bayesfold.io.reading.text import (
    from_line,
    refuse_half_written_line,
    text_blocks,
)
from bayesfold.observations.batches import Batch, Needs
from bayesfold.observations.dates import ORDERS
from bayesfold.observations.sources import Recorded
from bayesfold.progress import progress

PathName = str | os.PathLike[str]

PARQUET_MAGIC = b"PAR1\x15"  # with the first byte of a page, since PAR1 may be a column's name
WORKBOOK_MAGICS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # xlsx, xlsb and ods; xls
JSON_SUFFIXES = {".json", ".jsonl", ".ndjson"}


def read(
    *paths: PathName | Iterable[PathName],
    encoding: str | None = None,
    sheet: str | None = None,
    new_rows: bool = False,
    again: bool = False,
    date_order: str | None = None,
) -> Files:
    """Name data files for `update`, which reads the columns that its model needs, in batches.

    Parameters
    ----------
    *paths
        CSV, TSV, Parquet, JSON Lines or Excel files, gzipped or not, or one list of them.
        "-" is standard input. A path is never a pattern.
    encoding
        The encoding of the text files, if it is not UTF-8, UTF-16 or Windows-1252.
    sheet
        The name of the sheet to read from workbooks. By default, the one with the model's columns.
    new_rows, again
        By default, `update` refuses a file with rows that the belief has taken in from a file
        before. `new_rows` takes just the others, and `again` takes them all.
    date_order : {"dmy", "mdy", "ymd"}, optional
        How to read dates such as 03/04/2025, where their column leaves that open.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "doses.csv")
    ...     _ = path.write_text("Patient;Dose\\nA;1,5\\nB;2\\n")
    ...     [batch.numbers["dose"] for batch in read(path).batches(Needs(numbers=("dose",)))]
    [array([1.5, 2. ])]
    """
    names: list[PathName] = []
    for given in paths:
        several = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        for path in several:
            if not isinstance(path, str | os.PathLike):
                raise DataError(
                    f"read takes paths, not {type(path).__name__}. "
                    "Pass data that is already in memory straight to update."
                )
            names.append(path)
    if not names:
        raise DataError("read was given no files. Name at least one.")
    return Files(tuple(map(DataFile.at, names)), encoding, sheet, new_rows, again, date_order)


@dataclass(frozen=True)
class Files(Recorded):
    """The rows of several files, one after another. Each has its own format and header."""

    files: tuple[DataFile, ...]
    encoding: str | None = None
    sheet: str | None = None
    new_rows: bool = False
    again: bool = False
    date_order: str | None = None

    def __post_init__(self) -> None:
        if self.new_rows and self.again:
            raise DataError("again takes a whole file and new_rows only its unseen rows. Give one.")
        if self.date_order not in (None, *ORDERS):
            raise DataError(f"The order of dates is dmy, mdy or ymd, not {self.date_order!r}.")
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding)
        except LookupError:
            raise DataError(
                f"There is no encoding {self.encoding!r}. Common ones are utf-8, cp1252 and utf-16."
            ) from None
        paths = set()
        for file in self.files:
            if file.path in paths:
                raise DataError(f"{file.name} is given twice, which would double its rows.")
            paths.add(file.path)

    def batches(self, needs: Needs) -> Iterator[Batch]:
        """Yield every row once, in order."""
        for file in self.files:
            yield from (batch for _, batch in self.tables_of(file, needs))

    def tables_of(self, file: DataFile, needs: Needs) -> Iterator[tuple[Table, Batch]]:
        """Yield one file's rows, as they are stored and as the model reads them."""
        with progress(f"Reading {file.name}") as report:
            tables = partial(self._tables, file, needs)
            for table, batch in without_summaries(with_batches(tables, needs, self.date_order)):
                yield table, batch
                report(table.done)

    def _tables(self, file: DataFile, needs: Needs) -> Iterator[Table]:
        """Read the file in the format that its first bytes show, since a pipe has no name."""
        names = needs.names
        with file.open() as stream:
            start = stream.content.read(64)
        is_workbook = start.startswith(WORKBOOK_MAGICS)
        if is_workbook or start.startswith(PARQUET_MAGIC):
            if is_workbook:
                yield from excel_tables(file, needs, self.sheet)
            else:
                yield from parquet_tables(file, names)
            file.refuse_if_rewritten()
            return
        blocks = text_blocks(file, self.encoding)
        suffix = PurePath(file.name.lower().removesuffix(".gz")).suffix
        if suffix in JSON_SUFFIXES or start.lstrip(b"\xef\xbb\xbf \r\n").startswith(b'{"'):
            yield from jsonl_tables(file.name, from_line(blocks, 1), names)
        else:
            yield from delimited_tables(file.name, blocks, needs)
        file.refuse_if_rewritten()
        refuse_half_written_line(file, self.encoding)
