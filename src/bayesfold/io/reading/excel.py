"""Workbooks: the one sheet that has the model's columns, read whole."""

import logging
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile

from bayesfold.arrays import Ints
from bayesfold.errors import DataError, suggestion
from bayesfold.io.reading.files import DataFile
from bayesfold.io.reading.headers import HEAD_ROWS, RIVAL_ROWS, Row, find_columns, find_header, held
from bayesfold.io.reading.sheet_xml import survey
from bayesfold.io.reading.tables import Table, first_line_of
from bayesfold.observations.batches import Needs
from bayesfold.observations.dates import is_dated

if TYPE_CHECKING:
    import fastexcel
    import polars as pl

DAYS_ZERO = ("1899-12-30", "1899-12-31", "1904-01-01")

# The reader logs a warning for each empty column, which Python would print.
logging.getLogger("fastexcel").addHandler(logging.NullHandler())


@dataclass(frozen=True)
class _Sheet:
    """A sheet that is not empty, with every cell as `text`, from its first row on.

    `text` leaves out `margin` empty columns. `unfit` is what `survey` found.
    """

    name: str
    text: pl.DataFrame
    header: Row
    margin: int
    unfit: Mapping[int, Sequence[tuple[int, str]]]


def excel_tables(file: DataFile, needs: Needs, sheet: str | None) -> Iterator[Table]:
    """Yield the rows of the named sheet, or else of the only sheet that has the columns."""
    import fastexcel

    with file.open() as stream:
        content = stream.content.read()
    try:
        book = fastexcel.read_excel(content)
        chosen = _choose_sheet(book, content, file.name, needs.names, sheet)
        table = chosen and _table(book, chosen, needs, f"{file.name}, sheet {chosen.name}")
    except (fastexcel.FastExcelError, BadZipFile, KeyError, ParseError, zlib.error) as error:
        raise DataError(
            f"{file.name} cannot be read as a workbook: {first_line_of(error)}. "
            "If it is an archive, unpack it. Otherwise save it again, without a password."
        ) from None
    if table:
        yield table


def _choose_sheet(
    book: fastexcel.ExcelReader,
    content: bytes,
    file_name: str,
    names: Sequence[str],
    wanted: str | None,
) -> _Sheet | None:
    if wanted is not None and wanted not in book.sheet_names:
        raise DataError(
            f"{file_name} has no sheet {wanted!r}.{suggestion(str(wanted), book.sheet_names)} "
            f"It has: {', '.join(book.sheet_names)}."
        )
    sheets = []
    for name in book.sheet_names if wanted is None else [wanted]:
        formulas = survey(content, name, f"{file_name}, sheet {name}")
        loaded = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
        text = loaded.to_polars()
        first = text.head(HEAD_ROWS).iter_rows(buffer_size=RIVAL_ROWS)
        head = enumerate(([cell or "" for cell in row] for row in first), 1)
        if header := find_header((Row(cells, row, row) for row, cells in head), names):
            margin = loaded.selected_columns[0].absolute_index
            sheets.append(_Sheet(name, text, header, margin, formulas))

    complete = [
        sheet.name for sheet in sheets if held(sheet.header.cells, names) == held(names, names)
    ]
    if len(complete) > 1:
        raise DataError(
            f"{file_name} has the model's columns on several sheets: {', '.join(complete)}. "
            "Choose one with --sheet (sheet= in Python)."
        )
    return max(sheets, key=lambda sheet: held(sheet.header.cells, names), default=None)


def _table(book: fastexcel.ExcelReader, sheet: _Sheet, needs: Needs, where: str) -> Table | None:
    import fastexcel
    import polars as pl

    top = sheet.header.line
    positions = find_columns(sheet.header.cells, needs.names, f"{where}, row {top}")
    for name, at in positions.items():
        for row, cause in sheet.unfit.get(sheet.margin + at, ()):
            if row > top:
                raise DataError(f"{where}, row {row}: {name} is {cause}")
    body = sheet.text.slice(top)
    used = [at for at, cells in enumerate(sheet.text) if cells.null_count() < len(cells)]
    filled = body[:, used].select(pl.any_horizontal(pl.all().str.contains(r"\S"))).to_series()
    kept = filled.arg_true().to_list()
    if not kept:
        return None
    if body.width == 1:
        kept = list(range(kept[0], kept[-1] + 1))  # in one column, a gap is a missing value

    def load(dtypes: fastexcel.DType | None, columns: list[int]) -> pl.DataFrame:
        return book.load_sheet(
            sheet.name,
            header_row=None,
            skip_rows=top,
            schema_sample_rows=None,
            dtypes=dtypes,
            use_columns=[sheet.margin + at for at in columns],
        ).to_polars()[kept]

    def typed(columns: list[int]) -> list[pl.Series]:
        """Each column in its own type, or as text if its cells share none."""
        try:
            return load(None, columns).get_columns()
        except fastexcel.FastExcelError:
            if len(columns) == 1:
                return [body[kept, columns[0]]]
            return typed(columns[: len(columns) // 2]) + typed(columns[len(columns) // 2 :])

    stored, columns = dict(zip(used, typed(used), strict=True)), {}
    for name, at in positions.items():
        cells = stored[at]
        if cells.dtype == pl.String and name in needs.measured:
            # Asked for booleans, the reader gives null for text and a value for a true number.
            floats, flags = load("float", [at]), load("boolean", [at])
            cells = _unrounded(cells, floats.to_series(), flags.to_series().is_not_null())
        elif cells.dtype.is_float() and name in needs.labels:
            whole = cells.cast(pl.Int64, strict=False)  # a workbook has no integers
            cells = whole if whole.eq_missing(cells).all() else cells
        elif name in needs.measured and _is_clock(cells):
            cells = cells.cast(pl.Datetime).dt.time()
        columns[name] = cells

    def place(row: int) -> str:
        return f"{where}, row {top + kept[row] + 1}"

    def every(rows: Ints) -> Iterator[tuple[str, pl.Series]]:
        return ((sheet.header.cells[at], cells.gather(rows)) for at, cells in stored.items())

    return Table(columns, len(kept), place, 1.0, every, custom=None)


def _is_clock(cells: pl.Series) -> bool:
    """A time of day, or a duration, comes as a moment on the day that workbooks count from."""
    return is_dated(cells) and cells.dt.date().cast(str).is_in(DAYS_ZERO).any()


def _unrounded(text: pl.Series, floats: pl.Series, is_number: pl.Series) -> pl.Series:
    """Spell in full the numbers of a column that also holds text: the reader cuts them short."""
    import polars as pl

    return pl.Series(
        [
            f"{value:.17e}" if number and value is not None and value % 1 else cell
            for cell, value, number in zip(text, floats, is_number, strict=True)
        ],
        dtype=pl.String,
    )
