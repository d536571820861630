"""The fast way through delimited text: blocks in which every line is one complete row.

Asked for only some columns, Polars overlooks surplus cells and can lose rows between stray quotes.
So a block's shape is checked first, which also makes a row's line number a plain sum.
"""

import re
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING

import numpy as np

from bayesfold.arrays import Ints
from bayesfold.io.reading.headers import Row
from bayesfold.io.reading.text import NEWLINE

if TYPE_CHECKING:
    import polars as pl

QUOTE = ord('"')
PIECE_BYTES = 1 << 16  # small enough to stay in the cache
HEADER_START = 100  # characters that tell a repeated header from nearly any row


def parse_regular(
    data: bytes, header: Row, positions: Collection[int], numeric: Collection[int]
) -> dict[int, pl.Series] | None:
    """Return the columns at `positions`, or None if the block is irregular in any way.

    Those at the `numeric` positions come as floats if they all can, and the rest as text.
    """
    if not positions or not _is_rectangle(data, ord(header.separator), len(header.cells)):
        return None
    columns = _parse(data, header, positions, numeric) if numeric else None
    if columns and any(not columns[at].has_nulls() for at in numeric):
        return columns  # a number in every row: none is empty, and none repeats the header
    if _has_filler(data, header):
        return None
    return columns or _parse(data, header, positions, ())


def regular_cells(
    data: bytes, header: Row, parsed: Mapping[int, pl.Series], rows: Ints
) -> list[tuple[str, pl.Series]]:
    """`Table.cells` for a regular block. Only the lines at `rows` are parsed any further."""
    columns = {at: column.gather(rows) for at, column in parsed.items()}
    if others := set(range(len(header.cells))) - set(parsed):
        columns |= _parse(_lines_at(data, rows), header, others, ()) or {}
    return [(header.cells[at], columns[at]) for at in sorted(columns)]


def _lines_at(data: bytes, rows: Ints) -> bytes:
    """Counting newlines is far quicker than listing them, so only a few pieces are listed."""
    codes = np.frombuffer(data, np.uint8)
    pieces = [codes[at : at + PIECE_BYTES] for at in range(0, len(data), PIECE_BYTES)]
    before = np.cumsum([0, *(np.count_nonzero(piece == NEWLINE) for piece in pieces)])

    def start(row: int) -> int:
        if not row:
            return 0
        n = int(before.searchsorted(row)) - 1
        return n * PIECE_BYTES + int(np.flatnonzero(pieces[n] == NEWLINE)[row - 1 - before[n]]) + 1

    runs = np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1)
    return b"".join(data[start(run[0]) : start(run[-1] + 1)] for run in runs)


def _is_rectangle(data: bytes, separator: int, width: int) -> bool:
    """Tell whether each line has `width` cells, with quotes only around whole cells."""
    quoted = QUOTE in data
    if width == 1 and not quoted:
        return separator not in data
    marks = data.translate(None, bytes(set(range(256)) - {separator, NEWLINE, QUOTE}))
    if quoted:
        codes = np.frombuffer(data, np.uint8)
        quotes = np.flatnonzero(codes == QUOTE)
        # The block ends with a newline, which at index -1 also stands before its first byte.
        for beside in codes.take(quotes[::2] - 1), codes.take(quotes[1::2] + 1):
            if not ((beside == separator) | (beside == NEWLINE) | (beside == QUOTE)).all():
                return False
        found = np.frombuffer(marks, np.uint8)
        inside = np.logical_xor.accumulate(found == QUOTE)
        if (inside & (found == NEWLINE)).any():
            return False
        marks = found[~inside & (found != QUOTE)].tobytes()
    row = bytes([separator] * (width - 1) + [NEWLINE])
    return marks == row * (len(marks) // width)


def _has_filler(data: bytes, header: Row) -> bool:
    """Tell whether any line may be empty, or a repeat of the header."""
    import polars as pl

    gap = rf'[\s"\x{ord(header.separator):02x}]*'
    start = " ".join(header.cells)[:HEADER_START] if len(header.cells) > 1 else ""
    repeat = gap.join(pl.escape_regex(word) for word in re.findall(r'[^\s"]+', start))
    lines = pl.Series([data[:-1].decode()])
    return bool(lines.str.contains(f"(?m)^{gap}({repeat or '$'}|$)").item())


def _parse(
    data: bytes, header: Row, positions: Collection[int], numeric: Collection[int]
) -> dict[int, pl.Series] | None:
    import polars as pl

    schema = {
        str(at): pl.Float64 if at in numeric else pl.String for at in range(len(header.cells))
    }
    # Polars takes its layout from the first line, and unpacks text that starts like an archive.
    first_line = header.separator.join(schema).encode() + b"\n"
    try:
        frame = pl.read_csv(
            first_line + data,
            separator=header.separator,
            schema=schema,
            columns=[str(at) for at in sorted(positions)],
        )
    except pl.exceptions.PolarsError:
        return None
    return {at: frame[str(at)] for at in positions}
