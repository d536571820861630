"""Workbooks: the one sheet that has the model's columns, read whole."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

from bayesfold.arrays import Ints
from bayesfold.errors import DataError, suggestion
from bayesfold.io.reading.files import DataFile
from bayesfold.io.reading.headers import HEAD_ROWS, Row, find_columns, find_header, holds
from bayesfold.io.reading.tables import FOOTER_ROWS, Table, first_line_of, names_in
from bayesfold.observations.batches import Needs

if TYPE_CHECKING:
    import fastexcel
    import polars as pl


@dataclass(frozen=True)
class _Sheet:
    """A sheet that is not empty, with every cell as `text`, from its first row on."""

    name: str
    text: pl.DataFrame
    header: Row


def excel_tables(file: DataFile, needs: Needs, sheet: str | None) -> Iterator[Table]:
    """Yield the rows of the named sheet, or else of the only sheet that has the columns."""
    import fastexcel

    with file.open() as stream:
        content = stream.content.read()
    try:
        book = fastexcel.read_excel(content)
        chosen = _choose_sheet(book, file.name, names_in(needs), sheet)
        if chosen:
            yield _table(book, chosen, needs, f"{file.name}, sheet {chosen.name}")
    except fastexcel.FastExcelError as error:
        raise DataError(
            f"{file.name} cannot be read as a workbook: {first_line_of(error)}. "
            "If it is an archive, unpack it. Otherwise save it again, without a password."
        ) from None


def _choose_sheet(
    book: fastexcel.ExcelReader, file_name: str, names: Sequence[str], wanted: str | None
) -> _Sheet | None:
    if wanted is not None and wanted not in book.sheet_names:
        raise DataError(
            f"{file_name} has no sheet {wanted!r}.{suggestion(str(wanted), book.sheet_names)} "
            f"It has: {', '.join(book.sheet_names)}."
        )
    sheets = []
    for name in book.sheet_names if wanted is None else [wanted]:
        text = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string").to_polars()
        head = enumerate(text.head(HEAD_ROWS).fill_null("").iter_rows(), 1)
        if header := find_header((Row(cells, row, row) for row, cells in head), names):
            sheets.append(_Sheet(name, text, header))

    def found(sheet: _Sheet) -> int:
        return sum(holds(sheet.header.cells, name) for name in names)

    complete = [sheet.name for sheet in sheets if found(sheet) == len(names)]
    if len(complete) > 1:
        raise DataError(
            f"{file_name} has the model's columns on several sheets: {', '.join(complete)}. "
            "Choose one with --sheet (sheet= in Python)."
        )
    return max(sheets, key=found, default=None)


def _table(book: fastexcel.ExcelReader, sheet: _Sheet, needs: Needs, where: str) -> Table:
    import polars as pl

    top = sheet.header.line
    positions = find_columns(sheet.header.cells, names_in(needs), f"{where}, row {top}")
    body = sheet.text.slice(top).select(pl.all().fill_null("").str.strip_chars())
    kept = body.select(pl.any_horizontal(pl.all() != "")).to_series().arg_true().to_list()
    if kept and body.width == 1:
        kept = list(range(kept[0], kept[-1] + 1))  # in one column, a gap is a missing value

    @cache
    def load(dtypes: fastexcel.DType | None) -> pl.DataFrame:
        return book.load_sheet(
            sheet.name, header_row=None, skip_rows=top, schema_sample_rows=None, dtypes=dtypes
        ).to_polars()[kept]

    columns = {}
    for name, at in positions.items() if kept else ():
        cells = load(None)[:, at]
        if cells.dtype == pl.String and name not in needs.labels:
            # Asked for booleans, the reader gives null for text and a value for a true number.
            cells = _unrounded(cells, load("float")[:, at], load("boolean")[:, at].is_not_null())
        elif cells.dtype.is_float() and name in needs.labels:
            whole = cells.cast(pl.Int64, strict=False)  # a workbook has no integers
            cells = whole if whole.eq_missing(cells).all() else cells
        columns[name] = cells

    def place(row: int) -> str:
        return f"{where}, row {top + kept[row] + 1}"

    def every(rows: Ints) -> Iterator[tuple[str, pl.Series]]:
        return zip(sheet.header.cells, load(None)[rows], strict=False)

    footer = body[kept[-FOOTER_ROWS:]].rows()
    return Table(columns, len(kept), place, footer, 1.0, every, custom=None)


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
