"""Polars panics on a Parquet file whose Arrow schema has a list view, even in an unused column.

Parquet stores a view as any other list, so it is enough to rename the type in the schema. That is
a FlatBuffer, laid out by Arrow's Message.fbs and Schema.fbs.
"""

import base64
import struct
from contextlib import suppress
from pathlib import Path

PLAIN_TYPES = {25: 12, 26: 21}  # ListView to List, and LargeListView to LargeList
PREFIX = 8  # bytes before the message: a marker and its length
HEADER, FIELDS, TYPE, CHILDREN = 2, 1, 2, 5  # slots of a Message, a Schema and a Field


def without_list_views(source: Path | bytes) -> Path | bytes:
    """Return the file as it is or, if it has list views, its bytes with lists in their place."""
    import polars as pl

    stored = pl.read_parquet_metadata(source).get("ARROW:schema", "")
    with suppress(ValueError, IndexError, struct.error):  # Polars says what is wrong with it
        schema = base64.b64decode(stored)
        if (plain := _with_plain_lists(schema)) != schema:
            data = source if isinstance(source, bytes) else source.read_bytes()
            return data.replace(stored.encode(), base64.b64encode(plain))
    return source


def _with_plain_lists(schema: bytes) -> bytes:
    def number(kind: str, at: int) -> int:
        return int(struct.unpack_from(f"<{kind}", schema, at)[0])

    def followed(at: int) -> int:
        return at + number("I", at)

    def slot(table: int, n: int) -> int:
        """Where a table's value is, or 0 if it has none."""
        index = table - number("i", table)
        offset = number("H", index + 4 + 2 * n) if 4 + 2 * n < number("H", index) else 0
        return offset and table + offset

    def tables(at: int) -> set[int]:
        size = number("I", followed(at)) if at else 0
        return {followed(followed(at) + 4 + 4 * n) for n in range(size)}

    plain, seen = bytearray(schema), set()
    fields = tables(slot(followed(slot(followed(PREFIX), HEADER)), FIELDS))
    while fields:
        seen.add(field := fields.pop())
        if at := slot(field, TYPE):
            plain[at] = PLAIN_TYPES.get(plain[at], plain[at])
        fields |= tables(slot(field, CHILDREN)) - seen
    return bytes(plain)
