"""JSON Lines: one object a line, whose keys are the columns."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from bayesfold.errors import DataError
from bayesfold.io.reading.headers import find_columns, holds
from bayesfold.io.reading.tables import FOOTER_ROWS, Table, cells_of, first_line_of
from bayesfold.io.reading.text import Block

STRING_OR_NAN = re.compile(rb'("(?:[^"\\\n]|\\.)*")|\bNaN\b')


def jsonl_tables(name: str, blocks: Iterable[Block], names: Sequence[str]) -> Iterator[Table]:
    """Yield a table for each block. A key that a line lacks is a missing value."""
    import polars as pl

    keys: list[str] = []
    for block in blocks:
        if block.data.isspace():
            continue
        try:
            frame = pl.read_ndjson(_without_nan(block.data), infer_schema_length=None)
        except pl.exceptions.PolarsError as error:
            raise _explain(name, block, error) from None
        # A spelling from an earlier block counts only where this block has no such key.
        absent = [key for key in keys if not holds(frame.columns, key)]
        header = frame.columns + absent
        positions = find_columns(header, names, name)
        keys = [header[at] for at in positions.values()]
        columns = {
            column: frame.get_column(key, default=pl.Series().extend_constant(None, frame.height))
            for column, key in zip(names, keys, strict=True)
        }
        footer = frame.tail(FOOTER_ROWS).rows()
        place = partial(_place, name, block)
        yield Table(columns, frame.height, place, footer, block.done, partial(cells_of, frame))


def _without_nan(data: bytes) -> bytes:
    """Turn NaN, which Python writes but JSON does not have, into null."""
    return STRING_OR_NAN.sub(lambda found: found[1] or b"null", data) if b"NaN" in data else data


def _filled_lines(block: Block) -> list[tuple[int, str]]:
    return [(line, text) for line, text in enumerate(block.lines(), block.line) if text.strip()]


def _place(name: str, block: Block, row: int) -> str:
    return f"{name}, line {_filled_lines(block)[row][0]}"


def _explain(name: str, block: Block, error: Exception) -> DataError:
    """Find the line at fault, which Polars does not name."""
    remedy = 'Write one object a line, such as {"y": 1.5}, with null for a missing value.'
    for line, text in _filled_lines(block):
        try:
            # `int` refuses Infinity, as Polars does.
            is_object = isinstance(
                json.loads(_without_nan(text.encode()), parse_constant=int), dict
            )
        except (ValueError, RecursionError):
            is_object = False
        if not is_object:
            shown = text.strip()[:60]
            return DataError(f"{name}, line {line}: {shown!r} is not a JSON object. {remedy}")
    return DataError(f"{name} cannot be read as JSON Lines: {first_line_of(error)}. {remedy}")
