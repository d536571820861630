"""JSON Lines: one object a line, whose keys are the columns."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from bayesfold.arrays import Ints
from bayesfold.errors import DataError
from bayesfold.io.reading.headers import find_columns, held
from bayesfold.io.reading.tables import Cells, Table, cells_of
from bayesfold.io.reading.text import Block

if TYPE_CHECKING:
    import polars as pl

KEY = r'"[^"]*"\s*:'
SAMPLE_BYTES = 1 << 16
MANY_KEYS = 200  # Polars would give every line room for each, which is ruinous if ids are keys
MAX_CELLS = 50_000_000  # keys times lines; a block holds under a million values
STRING_OR_NAN = re.compile(rb'("(?:[^"\\\n]|\\.)*")|\bNaN\b')


def jsonl_tables(name: str, blocks: Iterable[Block], names: Sequence[str]) -> Iterator[Table]:
    """Yield a table for each block. A key that a line lacks is a missing value."""
    import polars as pl

    keys: list[str] = []
    for block in blocks:
        if block.data.isspace():
            continue
        found, size, cells = _at_once(block) or _line_by_line(name, block)
        # A spelling from an earlier block counts only where this block has no such key.
        header = [*found, *(key for key in keys if not held(list(found), [key]))]
        keys = [header[at] for at in find_columns(header, names, name).values()]
        columns = {
            column: found[key]() if key in found else pl.Series().extend_constant(None, size)
            for column, key in zip(names, keys, strict=True)
        }
        yield Table(columns, size, partial(_place, name, block), block.done, cells)


class _Parsed(NamedTuple):
    """A block of `size` lines, with a way to get each key's column."""

    columns: Mapping[str, Callable[[], pl.Series]]
    size: int
    cells: Cells


def _at_once(block: Block) -> _Parsed | None:
    """The fast way, for lines whose keys are few and keep their types."""
    import polars as pl

    keys = pl.Series([block.data[:SAMPLE_BYTES].decode(errors="ignore")]).str.extract_all(KEY)
    if keys.explode().n_unique() > MANY_KEYS:
        return None
    try:
        frame = pl.read_ndjson(_without_nan(block.data), infer_schema_length=None)
    except pl.exceptions.PolarsError:
        return None
    columns = {key: partial(frame.get_column, key) for key in frame.columns}
    return _Parsed(columns, frame.height, partial(cells_of, frame))


def _line_by_line(name: str, block: Block) -> _Parsed:
    objects = []
    for line, text in _filled_lines(block):
        try:
            objects.append(json.loads(text))
        except ValueError, RecursionError:
            objects.append(None)
        if not isinstance(objects[-1], dict):
            raise DataError(
                f"{name}, line {line}: {text.strip()[:60]!r} is not a JSON object. Write one "
                'object a line, such as {"y": 1.5}, with null for a missing value.'
            )
    keys = dict.fromkeys(key for each in objects for key in each)
    if len(keys) * len(objects) > MAX_CELLS:
        raise DataError(
            f"{name} has {len(keys):,} different keys in {len(objects):,} lines. Keys are columns, "
            "so write the names that vary as values, or inside an object of their own."
        )

    def cells(rows: Ints) -> Iterator[tuple[str, pl.Series]]:
        chosen = [objects[row] for row in rows.tolist()]
        return ((key, _column(chosen, key)) for key in keys)

    return _Parsed({key: partial(_column, objects, key) for key in keys}, len(objects), cells)


def _column(objects: Sequence[dict[str, Any]], key: str) -> pl.Series:
    """Return the key's values in the type that they share, or else as text."""
    import polars as pl

    values = [each.get(key) for each in objects]
    types = set(map(type, values)) - {type(None)}
    for shared, dtype in ({bool}, pl.Boolean), ({int}, pl.Int64), ({int, float}, pl.Float64):
        if types <= shared:
            with suppress(OverflowError, TypeError):
                return pl.Series(values, dtype=dtype)
            break
    texts = (each if isinstance(each, str | None) else json.dumps(each) for each in values)
    return pl.Series([text and text.encode(errors="replace").decode() for text in texts])


def _without_nan(data: bytes) -> bytes:
    """Turn NaN, which Python writes but JSON does not have, into null."""
    return STRING_OR_NAN.sub(lambda found: found[1] or b"null", data) if b"NaN" in data else data


def _filled_lines(block: Block) -> list[tuple[int, str]]:
    return [(line, text) for line, text in enumerate(block.lines(), block.line) if text.strip()]


def _place(name: str, block: Block, row: int) -> str:
    return f"{name}, line {_filled_lines(block)[row][0]}"
