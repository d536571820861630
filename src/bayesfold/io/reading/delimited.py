"""CSV and its relatives: find the header, then split each block into rows."""

from __future__ import annotations

import csv
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING

from bayesfold.arrays import Ints
from bayesfold.errors import DataError
from bayesfold.io.reading.headers import HEAD_ROWS, NUMBER, Row, find_columns, find_header
from bayesfold.io.reading.regular import parse_regular, regular_cells
from bayesfold.io.reading.tables import FOOTER_ROWS, Cells, Table, names_in
from bayesfold.io.reading.text import Block, from_line
from bayesfold.observations.batches import Needs

if TYPE_CHECKING:
    import polars as pl

SEPARATORS = ",;\t|"
ONE_COLUMN = "\t"  # stands in where the header has no separator, so that 1,5 stays one cell


def delimited_tables(name: str, blocks: Iterator[Block], needs: Needs) -> Iterator[Table]:
    """Yield the rows below the header."""
    head: list[Block] = []
    for block in blocks:
        head.append(block)
        if block.next_line > HEAD_ROWS:
            break
    names = names_in(needs)
    header = find_header(_splittings(b"".join(block.data for block in head)), names)
    if header is None:
        if any(block.data.strip(b' \n"' + SEPARATORS.encode()) for block in chain(head, blocks)):
            raise DataError(f"{name} starts with {HEAD_ROWS} empty lines. Delete them.")
        return
    positions = find_columns(header.cells, names, f"{name}, line {header.line}")
    # Among semicolons 1.234 need not be a decimal, so there the cells' spelling must be kept.
    numeric = {positions[n] for n in names if n not in needs.labels and header.separator != ";"}
    splitter = _Splitter(name, header, positions, numeric)
    body = from_line(chain(head, blocks), header.last_line + 1)
    yield from splitter.tables(body)


def _splittings(data: bytes) -> Iterator[Row]:
    """Yield each of the first lines, unless it is empty, in each way that it can be split."""
    lines = [line.decode() + "\n" for line in data.split(b"\n", HEAD_ROWS)[:HEAD_ROWS]]
    for at in range(len(lines)):
        rows = []
        for separator in SEPARATORS:
            reader = csv.reader(lines[at:], delimiter=separator, skipinitialspace=True)
            with suppress(csv.Error):  # a title's stray quote can run on past csv's limit
                rows.append(Row(next(reader), at + 1, at + reader.line_num, separator))
        if all(row.width for row in rows):
            yield from (row for row in rows if len(row.cells) > 1 or row.separator == ONE_COLUMN)


@dataclass
class _Splitter:
    """Splits a file's blocks in turn, and keeps what one block leaves open for the next."""

    name: str
    header: Row
    positions: Mapping[str, int]
    numeric: set[int]
    started: bool = False  # whether a row has been seen
    gap: range = range(0)  # the empty lines since the last row of a one-column file
    unfinished: Block | None = None  # a row whose quote was still open at the end of a block

    def tables(self, blocks: Iterable[Block]) -> Iterator[Table]:
        for block in blocks:
            if self.unfinished:
                block = replace(
                    block, data=self.unfinished.data + block.data, line=self.unfinished.line
                )
                self.unfinished = None
            yield self._regular(block) or self._irregular(block)
        if self.unfinished:
            raise self._bad_quote(self.unfinished.line)

    def _regular(self, block: Block) -> Table | None:
        if self.gap:
            return None
        parsed = parse_regular(block.data, self.header, set(self.positions.values()), self.numeric)
        if parsed is None:
            return None
        self.started = True
        columns = {name: parsed[at] for name, at in self.positions.items()}
        size = len(next(iter(parsed.values())))
        last_lines = block.data.rsplit(b"\n", FOOTER_ROWS + 1)[-FOOTER_ROWS - 1 : -1]
        starts = (line.decode()[: csv.field_size_limit()] for line in last_lines)
        footer = csv.reader(starts, delimiter=self.header.separator)
        cells = partial(regular_cells, block.data, self.header, parsed)
        lines = range(block.line, block.line + size)
        return self._table(columns, lines, list(footer), block, cells)

    def _irregular(self, block: Block) -> Table:
        import polars as pl

        width = len(self.header.cells)
        rows: list[list[str]] = []
        lines: list[int] = []
        for line, cells, quoted in self._records(block):
            if not "".join(cells).strip() and not (width == 1 and quoted):
                if width == 1 and self.started:
                    self.gap = range(self.gap.start if self.gap else line, line + 1)
                continue
            if width > 1 and cells == self.header.cells:
                continue  # files joined end to end
            if self.gap:
                rows += [[""]] * len(self.gap)
                lines += self.gap
                self.gap = range(0)
            rows.append(cells if len(cells) == width else self._fitted(cells, line))
            lines.append(line)
            self.started = True
        columns = {
            name: pl.Series([cells[at] for cells in rows], dtype=pl.String)
            for name, at in self.positions.items()
        }

        def every(chosen: Ints) -> Iterator[tuple[str, pl.Series]]:
            for at, name in enumerate(self.header.cells):
                yield name, pl.Series([rows[row][at] for row in chosen.tolist()], dtype=pl.String)

        return self._table(columns, lines, rows[-FOOTER_ROWS:], block, every)

    def _records(self, block: Block) -> Iterator[tuple[int, list[str], bool]]:
        """Yield each row's first line number, its cells, and whether it starts with a quote.

        A lone "" is how pandas writes a missing value in one column: it is no empty line.
        """
        lines = block.lines()
        reader = csv.reader(
            lines, delimiter=self.header.separator, skipinitialspace=True, strict=True
        )
        at = 0
        try:
            for cells in reader:
                yield block.line + at, cells, lines[at].startswith('"')
                at = reader.line_num
        except csv.Error as error:
            if "limit" in str(error):
                raise DataError(
                    f"{self.name}, line {block.line + at}: a cell runs on for more than "
                    f"{csv.field_size_limit():,} characters. Close its quote, or shorten it."
                ) from None
            if reader.line_num < len(lines):
                raise self._bad_quote(block.line + at) from None
            self.unfinished = Block("".join(lines[at:]).encode(), block.line + at, block.done)

    def _fitted(self, cells: list[str], line: int) -> list[str]:
        """Add or drop empty cells at a row's end, as spreadsheets do, to match the header."""
        width = len(self.header.cells)
        if "".join(cells[width:]).strip():
            raise DataError(
                f"{self.name}, line {line} has {len(cells)} cells, but the header has {width}. "
                f"Put quotes around any value that holds {self.header.separator!r}."
            )
        if len(cells) == 1 and self.header.width > 1 and not NUMBER.fullmatch(cells[0]):
            raise DataError(
                f"{self.name}, line {line} holds only {cells[0].strip()[:60]!r}, but the header "
                f"has {width} cells. Delete the line if it is a note, or complete it."
            )
        return (cells + [""] * width)[:width]

    def _table(
        self,
        columns: Mapping[str, pl.Series],
        lines: Sequence[int],
        footer: list[list[str]],
        block: Block,
        cells: Cells,
    ) -> Table:
        def place(row: int) -> str:
            return f"{self.name}, line {lines[row]}"

        custom = "," if self.header.separator == ";" else "."
        return Table(columns, len(lines), place, footer, block.done, cells, custom)

    def _bad_quote(self, line: int) -> DataError:
        return DataError(
            f"{self.name}, line {line}: a cell opens with a quote but does not end with one. "
            'Close it, and write any quote inside it as "".'
        )
