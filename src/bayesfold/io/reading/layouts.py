"""How a text file is laid out: its header, and what parts one cell from the next."""

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from bayesfold.errors import DataError
from bayesfold.io.reading.cells import spelled
from bayesfold.io.reading.headers import HEAD_ROWS, Rank, Row, find_header, held
from bayesfold.observations.batches import Needs
from bayesfold.observations.words import SHEET_ERRORS

SEPARATORS = ",;\t|"
TAB = "\t"  # also stands in where the header has no separator, so that 1,5 stays one cell
MAX_COLUMNS = 50_000  # three times what a spreadsheet holds

# What a cell is, where columns are aligned: up to a tab, up to two spaces, or up to one.
QUOTED = r'"(?:[^"\\]|\\.|"")*"'
TABS, PHRASES, WORDS = r"[^\t]+", rf"{QUOTED}|[^ \t]+(?: [^ \t]+)*", rf"{QUOTED}|[^ \t]+"
WIDE_GAP = re.compile(r"  |\t")
ROW_NUMBER = re.compile(r"\d+")


def find_layout(name: str, head: bytes, needs: Needs) -> Row | None:
    """Return the header among the first lines, split as the rows below it are to be."""
    lines = [line.decode() for line in head.split(b"\n", HEAD_ROWS)[:HEAD_ROWS]]
    for number, line in enumerate(lines, 1):
        if max(map(re.sub(r'"[^"]*"', "", line).count, SEPARATORS)) > MAX_COLUMNS:
            raise DataError(
                f"{name}, line {number} has more than {MAX_COLUMNS:,} cells. Write one "
                "observation a line, or leave out the columns that the model does not read."
            )
    names = needs.names
    header = find_header(_splittings(lines, names), names)
    if header is None:
        return None
    heading, rows = lines[header.line - 1], _rows(lines[header.last_line :])
    header = replace(header, quoted=heading.startswith('"'))
    if not rows:
        return header
    if header.separator == TAB and not header.aligned and _is_tab_aligned(header, rows):
        return replace(header, cells=[cell for cell in header.cells if cell.strip()], aligned=TABS)
    return _with_row_names(name, header, heading, rows, needs) or header


def is_comment(line: str) -> bool:
    """Tell whether a line starts with a # that is not a spreadsheet's error value."""
    return (line := line.lstrip(" ")).startswith("#") and not line.startswith(SHEET_ERRORS)


def tabbed(data: bytes, cell: str) -> bytes:
    """Return aligned lines with one tab between any two matches of `cell`."""
    import polars as pl

    lines = pl.Series([data.decode()]).str.split("\n").explode()
    joined = lines.str.extract_all(cell).list.join(TAB).str.join("\n")
    return str(joined.item()).replace('\\"', '""').encode()  # R escapes a quote in its own way


def _rows(lines: Sequence[str]) -> list[str]:
    return [line for line in lines if line.strip() and not is_comment(line)]


def _cells(line: str, separator: str, aligned: str = "") -> list[str]:
    text = TAB.join(re.findall(aligned, line)) if aligned else line
    return next(csv.reader([text], delimiter=separator, skipinitialspace=True))


def _splittings(lines: Sequence[str], names: Sequence[str]) -> Iterator[Row]:
    """Yield each of the first lines, unless it is empty, in each way that it can be split."""
    ended = [line + "\n" for line in lines]
    for at, line in enumerate(lines):
        # NumPy and many instruments write the header as a comment.
        commented = is_comment(line) and not any(name.startswith("#") for name in names)
        text = line.lstrip("# ") if commented else line
        rank, rows = Rank.COMMENT if commented else Rank.PLAIN, []
        for separator in SEPARATORS:
            rest = [text + "\n", *([] if commented else ended[at + 1 :])]
            reader = csv.reader(rest, delimiter=separator, skipinitialspace=True)
            with suppress(csv.Error):  # a title's stray quote can run on past csv's limit
                rows.append(Row(next(reader), at + 1, at + reader.line_num, separator, rank=rank))
        if not rows or not all(row.width for row in rows):
            continue
        yield from (row for row in rows if len(row.cells) > 1 or row.separator == TAB)
        bare = re.sub(r'"[^"]*"', "", text)
        if re.search("[,;|]", bare) or len(bare.split(None, MAX_COLUMNS)) > MAX_COLUMNS:
            continue
        # Where single spaces part the names, they part the values too.
        narrow = len(re.findall(PHRASES, text)) > 1 and not WIDE_GAP.search(text.strip())
        ways = (WORDS,) if narrow else (PHRASES, WORDS)
        spaced = [
            Row(_cells(text, TAB, aligned), at + 1, at + 1, TAB, aligned, min(rank, Rank.SPACED))
            for aligned in ways
        ]
        most = max(held(row.cells, names) for row in rows)
        if spaced := [row for row in spaced if held(row.cells, names) > most]:
            below = _rows(lines[at + 1 :])
            best = max(spaced, key=lambda row: _fitting(row, below))
            if 2 * _fitting(best, below) >= len(below):
                yield best


def _fitting(header: Row, rows: Sequence[str]) -> int:
    """Count the aligned rows that are as wide as the header, or those that have a name too."""
    widths = [len(re.findall(header.aligned, row)) - len(header.cells) for row in rows]
    return max(widths.count(0), widths.count(1))


def _is_tab_aligned(header: Row, rows: Sequence[str]) -> bool:
    """Tell whether every line fills as many cells as the header, but not in the same places."""
    filled = {
        tuple(at for at, cell in enumerate(cells) if cell.strip())
        for cells in (header.cells, *(row.split(TAB) for row in rows))
    }
    return bool(header.cells[0].strip()) and len(filled) > 1 and len(set(map(len, filled))) == 1


def _with_row_names(
    name: str, header: Row, heading: str, rows: Sequence[str], needs: Needs
) -> Row | None:
    """Return the header with a first, nameless column if R or pandas has put one in the rows."""
    import polars as pl

    ways = [header]
    if len(header.cells) == 1:
        ways += [replace(header, separator=separator) for separator in SEPARATORS]
        ways.append(replace(header, aligned=WORDS))
    quoted = header.quoted and all(row.startswith('"') for row in rows)
    for way in (way for way in ways if quoted or way.aligned in (PHRASES, WORDS)):
        if len(_cells(rows[0], way.separator, way.aligned)) <= len(header.cells):
            continue
        split = [_cells(row, way.separator, way.aligned) for row in rows]
        firsts = {cells[0] for cells in split if len(cells) == len(header.cells) + 1}
        if len(firsts) < len(rows):
            continue
        if not quoted and not heading.startswith(" "):
            if not all(map(ROW_NUMBER.fullmatch, firsts)):
                continue
            if len(header.cells) == 1:
                if needs.labels or split[0][1] == "%":
                    continue
                whole = pl.Series(rows).str.strip_chars()
                if any(spelled(whole, mark).sum() > 0 for mark in ".,"):
                    raise DataError(
                        f"{name}, below line {header.line}: {rows[0].strip()!r} may be one number, "
                        "or a row's name and then its value. Take out the spaces, or name both "
                        "columns in the header."
                    )
        return replace(way, cells=["", *header.cells])
    return None
