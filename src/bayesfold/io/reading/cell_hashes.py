"""A 64-bit hash for each cell, the same however the cell is stored.

Saved beliefs hold these hashes. So they rest only on BLAKE2 and on arithmetic, never on a library's
own hash, and a change here is a change of the file format.
"""

import hashlib
import unicodedata
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from bayesfold.arrays import Floats
from bayesfold.observations.digests import Digests, mixed

if TYPE_CHECKING:
    import polars as pl

BLANKS = ("", ".", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "nat", "\\n")
TRUTHS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
EXACT_WHOLE = 2.0**53  # an id beyond this is hashed as text, since a float would round it
ROUNDED_BELOW = 1e6  # larger numbers may be ids or times, whose every digit counts
DROPPED_BITS = 20  # leaves 10 digits, so the 15 that a spreadsheet keeps are enough
ISO_DATE = r"^\d{4}-\d\d-\d\d"
ANY_DATE = r"^(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d\d(\d\d)?)($|[ T])"
TIME_FORMATS = ("%F", "%F %T%.f", "%F %R", "%F %T%.f%#z")


@dataclass(frozen=True)
class HashedColumn:
    """`hashes` are 0 for blank cells. `numbers` has the numbers and times, and NaN elsewhere.

    `timed` says that the numbers are times, in seconds, and `dated` that there are dates, be they
    times or text such as 3/1/2024. `coded` says that all are text with a digit, as ids are.
    """

    hashes: Digests
    numbers: Floats
    timed: bool = False
    dated: bool = False
    coded: bool = False


def folded_name(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def plain_name(name: str) -> str:
    """A column's name as it is hashed. It is empty for the row numbers that R and pandas add."""
    name = folded_name(name)
    return "" if name.startswith(("unnamed: ", "__index_level_")) else name


def text_hash(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "little")


def text_hashes(texts: pl.Series) -> Digests:
    """Each distinct text is hashed once."""
    import polars as pl

    distinct = texts.unique()
    hashes = pl.Series([text_hash(text) for text in distinct.to_list()], dtype=pl.UInt64)
    return texts.replace_strict(distinct, hashes, return_dtype=pl.UInt64).to_numpy()


def hashed_column(name: str, cells: pl.Series) -> HashedColumn:
    """The name is part of each hash, so the sum of a row's hashes allows any order of columns."""
    import polars as pl

    kind, texts, timed = cells.dtype, None, cells.dtype in (pl.Date, pl.Datetime)
    dated, coded = timed, False
    if timed:
        numbers = _seconds(cells)
    elif kind in (pl.Float64, pl.Boolean):
        numbers = cells.cast(pl.Float64).to_numpy()
    elif kind.is_nested() or kind in (pl.Binary, pl.Object, pl.Duration):
        numbers = np.full(len(cells), np.nan)  # no two formats agree on these
    else:
        texts = cells.cast(pl.String).fill_null("").str.strip_chars()
        numbers, timed, dated = _spelled(texts)
    half, kept = np.uint64(1 << DROPPED_BITS - 1), ~np.uint64((1 << DROPPED_BITS) - 1)
    bits = (numbers + 0.0).view(np.uint64)
    bits = np.where(np.abs(numbers) < ROUNDED_BELOW, (bits + half) & kept, bits)
    blank = np.isnan(numbers)
    if texts is not None and len(rows := np.flatnonzero(~(np.abs(numbers) < EXACT_WHOLE))):
        words = texts.gather(rows)
        bits[rows] = text_hashes(words)
        coded = len(rows) == len(cells) and words.str.contains(r"\d").all()
        blank[rows] = words.str.to_lowercase().is_in(BLANKS).to_numpy()
    hashes = mixed(mixed(bits ^ np.uint64(text_hash(name))))
    hashes[blank] = 0
    return HashedColumn(hashes, numbers, timed, dated, coded)


def _spelled(texts: pl.Series) -> tuple[Floats, bool, bool]:
    """The number, truth value or time that each text spells, and whether it is timed and dated."""
    import polars as pl

    numbers = texts.cast(pl.Float64, strict=False).to_numpy(writable=True)
    rows = np.flatnonzero(np.isnan(numbers))
    if not len(rows):
        return numbers, False, False
    words = texts.gather(rows)
    timed = words.str.contains(ISO_DATE).any()
    for spelling in TIME_FORMATS if timed else ():
        spaced = words.str.replace("T", " ", literal=True)
        numbers[rows] = _seconds(spaced.str.to_datetime(spelling, time_unit="us", strict=False))
        rows = rows[np.isnan(numbers[rows])]
        words = texts.gather(rows)
    truths = words.str.to_lowercase().replace_strict(TRUTHS, default=None, return_dtype=pl.Float64)
    decimals = words.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    numbers[rows] = truths.fill_null(decimals).to_numpy()
    return numbers, timed, timed or words.str.contains(ANY_DATE).any()


def _seconds(times: pl.Series) -> Floats:
    return np.asarray(times.dt.epoch("ms").to_numpy() / 1000, dtype=float)
