"""Labels: cleaning them, numbering them, and matching one table of them against another."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from bayesfold.arrays import Floats, Ints
from bayesfold.errors import DataError

if TYPE_CHECKING:
    import polars as pl

_CODE = "\0code"  # no user's column has this name


def as_text(labels: pl.Series) -> pl.Series:
    """The text by which labels are matched: 1, 1.0 and " 1" are all "1"."""
    import polars as pl

    text = labels.cast(pl.String).str.strip_chars().str.normalize("NFC")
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
    unlike = [name for name in old.columns if old[name].dtype != new[name].dtype]
    whole = [
        name for name in unlike if old[name].dtype.is_integer() and new[name].dtype.is_integer()
    ]
    old, new = (t.with_columns(as_text(t[n]) for n in unlike if n not in whole) for t in (old, new))
    table, codes = _distinct(pl.concat([old, new], how="vertical_relaxed"))
    if len(table) > len(old):
        _refuse_case_twins(table)
    return table, codes[len(old) :]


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


def _distinct(frame: pl.DataFrame) -> tuple[pl.DataFrame, Ints]:
    table = frame.unique(maintain_order=True)
    matched = frame.join(table.with_row_index(_CODE), frame.columns, "left", maintain_order="left")
    return table, matched[_CODE].to_numpy().astype(np.int64)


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
