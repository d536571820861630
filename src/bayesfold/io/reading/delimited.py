"""CSV and its relatives: find the header, then split each block into rows."""

import csv
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING

from bayesfold.arrays import Ints
from bayesfold.errors import DataError
from bayesfold.io.reading.cells import may_be_number
from bayesfold.io.reading.headers import HEAD_ROWS, NUMBER, Row, find_columns
from bayesfold.io.reading.layouts import SEPARATORS, TAB, find_layout, is_comment, tabbed
from bayesfold.io.reading.regular import parse_regular, regular_cells
from bayesfold.io.reading.tables import Cells, Table
from bayesfold.io.reading.text import LINE_CHARACTERS, Block, from_line
from bayesfold.observations.batches import Needs

if TYPE_CHECKING:
    import polars as pl

HEAD_BYTES = 1 << 20  # in which to look for the header, where lines are long
QUOTED_NA = re.compile(rb'"NA"(?<!""NA")(?=[,;\t|\n])')
UNSEEN = re.compile(rb'(?<!\0)\0+(?=[,;\t|\n"])|\x1b\[[\d;]*m')  # padding, and a terminal's colours
REGION_CODE = r"^([A-Z]{2}|APAC|EMEA|LATAM)$"


def delimited_tables(name: str, blocks: Iterator[Block], needs: Needs) -> Iterator[Table]:
    """Yield the rows below the header."""
    csv.field_size_limit(max(csv.field_size_limit(), LINE_CHARACTERS))
    head: list[Block] = []
    for block in blocks:
        head.append(block)
        if block.next_line > HEAD_ROWS or sum(len(each.data) for each in head) > HEAD_BYTES:
            break
    header = find_layout(name, b"".join(block.data for block in head), needs)
    if header is None:
        if any(block.data.strip(b' \n"#' + SEPARATORS.encode()) for block in chain(head, blocks)):
            raise DataError(f"{name} starts with {HEAD_ROWS} empty lines. Delete them.")
        return
    positions = find_columns(header.cells, needs.names, f"{name}, line {header.line}")
    splitter = _Splitter(name, header, positions, needs)
    body = from_line(chain(head, blocks), header.last_line + 1)
    yield from splitter.tables(body)


@dataclass
class _Splitter:
    """Splits a file's blocks in turn, and keeps what one block leaves open for the next."""

    name: str
    header: Row
    positions: Mapping[str, int]
    needs: Needs
    started: bool = False  # whether a row has been seen
    gap: range = range(0)  # the empty lines since the last row of a one-column file
    unfinished: Block | None = None  # a row whose quote was still open at the end of a block
    hashed: int = 0  # the first line that starts with # but is otherwise like a row
    plain: bool = False  # whether any row has started without one
    has_codes: dict[str, bool] = field(default_factory=dict)  # for each column of labels with an NA

    def tables(self, blocks: Iterable[Block]) -> Iterator[Table]:
        for block in blocks:
            data = tabbed(block.data, self.header.aligned) if self.header.aligned else block.data
            if b"\0" in data or b"\x1b" in data:
                data = UNSEEN.sub(b"", data)
            if self.unfinished:
                block = replace(block, line=self.unfinished.line)
                data, self.unfinished = self.unfinished.data + data, None
            block = replace(block, data=data)
            table = self._regular(block) or self._irregular(block)
            if self.hashed and self.plain:
                raise DataError(
                    f"{self.name}, line {self.hashed} starts with #, unlike other rows, so it may "
                    "have been commented out. Delete it or, if it is an observation, put quotes "
                    "around its first cell."
                )
            yield table
        if self.unfinished:
            raise self._bad_quote(self.unfinished.line)

    def _regular(self, block: Block) -> Table | None:
        hashes = _lines_with_hash(block.data)
        if self.gap or (hashes and (not self.hashed or hashes < block.data.count(b"\n"))):
            return None
        # Among semicolons 1.234 need not be a decimal, so there the cells' spelling must be kept.
        numeric = {
            at
            for name, at in self.positions.items()
            if name not in self.needs.labels and self.header.separator != ";"
        }
        parsed = parse_regular(block.data, self.header, set(self.positions.values()), numeric)
        if parsed is None:
            return None
        has_na = any((parsed[self.positions[name]] == "NA").any() for name in self.needs.labels)
        if has_na and (padded := _pad_quoted_na(block)) != block:
            return self._regular(padded)
        self.started, self.plain = True, self.plain or not hashes
        columns = {name: parsed[at] for name, at in self.positions.items()}
        size = len(next(iter(parsed.values())))
        cells = partial(regular_cells, block.data, self.header, parsed)
        return self._table(columns, range(block.line, block.line + size), block, cells)

    def _irregular(self, block: Block) -> Table:
        import polars as pl

        width = len(self.header.cells)
        rows: list[list[str]] = []
        lines: list[int] = []
        for line, cells, quoted in self._records(_pad_quoted_na(block)):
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
            if len(cells) != width:
                self._refuse_misfit(cells, line)
            rows.append(cells)
            lines.append(line)
            self.started = True

        def column(at: int, chosen: Iterable[list[str]]) -> pl.Series:
            return pl.Series([row[at] if at < len(row) else "" for row in chosen], dtype=pl.String)

        def every(chosen: Ints) -> Iterator[tuple[str, pl.Series]]:
            picked = [rows[row] for row in chosen.tolist()]
            names = self.header.cells[: max(map(len, picked), default=0)]
            return ((name, column(at, picked)) for at, name in enumerate(names))

        columns = {name: column(at, rows) for name, at in self.positions.items()}
        return self._table(columns, lines, block, every)

    def _records(self, block: Block) -> Iterator[tuple[int, list[str], bool]]:
        """Yield each row's first line number, its cells, and whether it starts with a quote.

        A lone "" is how pandas writes a missing value in one column: it is no empty line.
        """
        lines, at = block.lines(), 0
        split = partial(csv.reader, delimiter=self.header.separator, skipinitialspace=True)
        # A comment is kept from the reader, which would take a quote in it for a cell's start.
        fed = (
            "\n" if "#" in line and n == at and is_comment(line) else line
            for n, line in enumerate(lines)
        )
        reader = split(fed, strict=True)
        while at < len(lines):
            line, text = block.line + at, lines[at]
            try:
                cells = next(reader)
            except csv.Error:
                if reader.line_num == at + 1 and text.count('"') % 2 == 0:
                    cells = next(split([text]))  # as in "Bob" said: the quotes close in the line
                elif reader.line_num < len(lines) or sum(map(len, lines[at:])) > LINE_CHARACTERS:
                    raise self._bad_quote(line) from None
                else:
                    self.unfinished = Block("".join(lines[at:]).encode(), line, block.done)
                    return
            at = reader.line_num
            if cells or not is_comment(text):
                self.plain = self.plain or bool(cells and cells[0].strip())
            elif self._is_like_a_row(cells := next(split([text]))):
                self.hashed = self.hashed or line
            else:
                continue
            yield line, cells, text.startswith('"')

    def _is_like_a_row(self, cells: list[str]) -> bool:
        """Tell whether a line that starts with # could be an observation, such as that of #12."""
        width = len(self.header.cells)
        if len(cells) != width and (self.header.aligned or len(cells) == 1):
            return False
        if width == 1 and cells[0].startswith("# "):
            return False
        numbers = [(cells + [""] * width)[self.positions[name]] for name in self.needs.numbers]
        return all(map(may_be_number, numbers)) and not "".join(cells[width:]).strip()

    def _refuse_misfit(self, cells: list[str], line: int) -> None:
        """Allow only what spreadsheets do, which is to add or drop empty cells at a row's end."""
        header, width = self.header, len(self.header.cells)
        misfit = f"{self.name}, line {line} has {len(cells)} cells, but the header has {width}."
        padded = header.separator == TAB and "" in header.cells[1 : header.width]
        if header.aligned or (padded and len(cells) < header.width):
            raise DataError(
                f"{misfit} Where columns are aligned, write NA for a missing value, and put quotes "
                "around any value that holds a space."
            )
        if "".join(cells[width:]).strip():
            raise DataError(
                f"{misfit} Name every column, and put quotes around any value that holds "
                f"{header.separator!r}."
            )
        if len(cells) == 1 and header.width > 1 and not NUMBER.fullmatch(cells[0]):
            raise DataError(
                f"{self.name}, line {line} holds only {cells[0].strip()[:60]!r}, but the header "
                f"has {width} cells. Delete the line if it is a note, or complete it."
            )

    def _table(
        self, columns: dict[str, pl.Series], lines: Sequence[int], block: Block, cells: Cells
    ) -> Table:
        def place(row: int) -> str:
            return f"{self.name}, line {lines[row]}"

        columns |= {name: self._without_na(name, columns[name]) for name in self.needs.labels}
        custom = "," if self.header.separator == ";" else "."
        return Table(columns, len(lines), place, block.done, cells, custom)

    def _without_na(self, name: str, labels: pl.Series) -> pl.Series:
        """Make R's bare NA null. Among codes such as EU it is a place, unless the file is R's."""
        bare = labels.is_in(["NA", " NA"]).fill_null(False)
        if not bare.any():
            return labels
        if name not in self.has_codes:
            others = labels.filter(~bare).str.strip_chars()
            self.has_codes[name] = (
                not self.header.quoted
                and others.str.contains(REGION_CODE).any()
                and others.str.contains(r"^[A-Z]*$").all()
            )
        return labels if self.has_codes[name] else labels.set(bare, None)

    def _bad_quote(self, line: int) -> DataError:
        return DataError(
            f"{self.name}, line {line}: a cell opens with a quote but does not end with one. "
            'Close it, and write any quote inside it as "".'
        )


def _pad_quoted_na(block: Block) -> Block:
    """Keep a quoted "NA" apart from a bare one, by padding that labels lose later."""
    return replace(block, data=QUOTED_NA.sub(b'"NA "', block.data))


def _lines_with_hash(data: bytes) -> int:
    return len(re.findall(rb"\n *#", b"\n" + data)) if b"#" in data else 0
