"""Labels: cleaning them, numbering them, and matching one table of them against another."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesfold.arrays import Floats, Ints
from bayesfold.errors import DataError, suggestion
from bayesfold.model.syntax import clean_label

if TYPE_CHECKING:
    import polars as pl

_CODE = "\0code"  # no user's column has this name
_COMMA = r"\s*,\s*"
DENSE = 4  # slots for each row, at most, in a table that whole-number labels index
SUGGESTED_FROM = 2_000  # labels compared with a mistaken one; more would take seconds


def as_text(labels: pl.Series) -> pl.Series:
    """The text by which labels are matched: 1, 1.0 and " 1" are all "1"."""
    import polars as pl

    labels = labels.dt.to_string() if labels.dtype == pl.Duration else labels
    text = labels.cast(pl.String).str.strip_chars().str.normalize("NFC")
    if labels.dtype == pl.Datetime:  # pandas holds a date as its midnight
        return text.str.replace(r"( 00:00:00)?(\.0+)?$", "")
    return text.str.strip_suffix(".0") if labels.dtype.is_float() else text


def number_groups(columns: Mapping[str, pl.Series]) -> tuple[pl.DataFrame, Ints]:
    """Return the distinct combinations of labels, and each row's position among them."""
    import polars as pl

    table, codes = _distinct(pl.DataFrame(dict(columns)))
    textual = [c for c in table if c.dtype in (pl.String, pl.Categorical)]
    if not textual:
        return table, codes
    table, merged = _distinct(table.with_columns(as_text(c).cast(c.dtype) for c in textual))
    _refuse_case_twins(table)
    return table, merged[codes]


def united(old: pl.DataFrame, new: pl.DataFrame) -> tuple[pl.DataFrame, Ints]:
    """Return `old` followed by the labels it lacks, and the position of each of `new` there."""
    import polars as pl

    if old.schema == new.schema and old.equals(new):
        return old, np.arange(len(old))
    for name in old.columns:
        if not _compatible(old[name].dtype, new[name].dtype):
            dated = any(t[name].dtype in (pl.Date, pl.Datetime) for t in (old, new))
            old, new = (t.with_columns(as_text(t[name])) for t in (old, new))
            if dated:
                _refuse_other_spellings(pl.concat([old[name], new[name]]))
    table, codes = _distinct(pl.concat([old, new], how="vertical_relaxed"))
    if len(table) > len(old):
        _refuse_case_twins(table)
    return table, codes[len(old) :]


def _compatible(one: pl.DataType, other: pl.DataType) -> bool:
    """Whether labels of two types can be matched as they are, and not by their text."""
    import polars as pl

    if isinstance(one, pl.Datetime) and isinstance(other, pl.Datetime):
        return one.time_zone == other.time_zone
    return one == other or (one.is_integer() and other.is_integer())


def _refuse_other_spellings(labels: pl.Series) -> None:
    for label in labels.filter(~labels.str.contains(r"^\d{4}-\d\d-\d\d$")).head(1):
        raise DataError(
            f"Column {labels.name} comes in two types, of which one is dates, so {label!r} may or "
            "may not be a label that came before. Give it in one type, or as 2025-12-31 throughout."
        )


def positions(labels: pl.Series, known: tuple[str, ...]) -> Floats:
    """Each label's position in `known`, or -1. One that differs only in case is refused."""
    table, codes = _distinct(labels.to_frame())
    position = {label: float(n) for n, label in enumerate(known)}
    folded = {label.casefold(): label for label in known}
    found = []
    for text in as_text(table.to_series()):
        if text not in position and text.casefold() in folded:
            raise _twins(labels.name, text, folded[text.casefold()])
        found.append(position.get(text, -1.0))
    return np.array(found)[codes]


def plain_position(label: Any, known: tuple[str, ...]) -> int | None:
    """As `positions`, for one label of text. None for any that needs a closer look."""
    if type(label) is not str or not label or label != clean_label(label):
        return None
    if label in known:
        return known.index(label)
    return None if label.casefold() in map(str.casefold, known) else -1


def in_order(table: pl.DataFrame) -> Ints:
    """The positions of a table's lines when sorted. Text that is all numbers sorts as numbers."""
    import polars as pl

    keys = []
    for column in table:
        if column.dtype in (pl.String, pl.Categorical):
            text = column.cast(pl.String)
            numbers = text.cast(pl.Float64, strict=False)
            keys += [text] if numbers.null_count() else [numbers, text]
        else:
            keys.append(column)
    frame = pl.DataFrame({str(n): key for n, key in enumerate(keys)})
    return frame.select(pl.arg_sort_by(frame.columns)).to_series().to_numpy().astype(np.int64)


def titles(table: pl.DataFrame) -> pl.Series:
    """Each line as a user writes it in brackets, such as "B, mobile"."""
    import polars as pl

    texts = pl.DataFrame([as_text(column) for column in table])
    return texts.select(pl.concat_str(pl.all(), separator=", ")).to_series()


def find(table: pl.DataFrame, label: Sequence[Any]) -> int:
    """The line with this label: one value for each column, or its title alone."""
    import polars as pl

    parts = [as_text(pl.Series([part]))[0] or "" for part in label]
    title = ", ".join(parts)
    if len(parts) == table.width:
        same = [as_text(c) == part for c, part in zip(table, parts, strict=True)]
    else:
        same = [titles(table).str.replace_all(_COMMA, ",") == re.sub(_COMMA, ",", title)]
    lines = np.flatnonzero(np.all([each.to_numpy() for each in same], axis=0))
    columns = ", ".join(table.columns)
    if len(lines) > 1:
        raise DataError(f"{title!r} could be several groups of {columns}. Rename one's label.")
    if not len(lines):
        known = titles(table.head(SUGGESTED_FROM)).to_list()
        listed = "; ".join(sorted(known)[:8]) + "; ..." * (len(known) > 8)
        hint = suggestion(title, known) or f" The groups are: {listed or 'none yet'}."
        raise DataError(f"There is no group {title!r} of {columns}.{hint}")
    return int(lines[0])


def beside(table: pl.DataFrame, figures: pl.DataFrame) -> pl.DataFrame:
    """The labels, then the figures. A clash of names is settled in the figures' favour."""
    clashes = {name: f"{name} (group)" for name in table.columns if name in figures.columns}
    return table.rename(clashes).hstack(figures)


def _distinct(frame: pl.DataFrame) -> tuple[pl.DataFrame, Ints]:
    """The distinct lines in the order of their first appearance, and each line's place there."""
    column = frame.to_series()
    if frame.width == 1 and len(frame) and column.dtype.is_integer() and not column.null_count():
        low, high = column.min(), column.max()
        if low >= 0 and high < DENSE * len(frame):  # type: ignore[operator]
            first, codes = _distinct_small(column.cast(int).to_numpy())
            return frame[first], codes
    table = frame.unique(maintain_order=True)
    matched = frame.join(table.with_row_index(_CODE), frame.columns, "left", maintain_order="left")
    return table, matched[_CODE].to_numpy().astype(np.int64)


def _distinct_small(numbers: Ints) -> tuple[Ints, Ints]:
    """Small whole numbers can index a table, which is several times faster than hashing them."""
    slots = np.full(numbers.max() + 1, len(numbers))
    np.minimum.at(slots, numbers, np.arange(len(numbers)))
    first = np.sort(slots[slots < len(numbers)])
    slots[numbers[first]] = np.arange(len(first))
    return first, slots[numbers]


def _refuse_case_twins(table: pl.DataFrame) -> None:
    import polars as pl

    for column in table:
        if column.dtype in (pl.String, pl.Categorical):
            labels = column.cast(pl.String).unique(maintain_order=True)
            folded = labels.str.to_lowercase()
            if folded.n_unique() < len(labels):
                twins = labels.filter(folded == folded.filter(folded.is_duplicated())[0])
                raise _twins(column.name, twins[1], twins[0])


def _twins(column: str, one: str, other: str) -> DataError:
    return DataError(
        f"Column {column}: the labels {one!r} and {other!r} differ only in letter case, so they "
        "may or may not be the same. Spell them alike, or rename one."
    )
