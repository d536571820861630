"""Tables of labels: numbering them, uniting them, and finding a line."""

import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesfold.arrays import Flags, Floats, Ints
from bayesfold.errors import DataError, suggestion
from bayesfold.model.syntax import clean_label
from bayesfold.observations.columns import as_labels
from bayesfold.observations.dates import is_dated
from bayesfold.observations.label_rule import (
    DATE,
    among,
    as_text,
    fold,
    folded,
    has_spellings,
    is_text,
    key,
    keys,
    located,
    remembered,
)
from bayesfold.observations.words import MISSING_LABELS

if TYPE_CHECKING:
    import polars as pl

_CODE = "\0code"  # no user's column has this name
_COMMA = r"\s*,\s*"
_OTHER_DATE = r"^(\d\d?[-/. ](\d\d?|[A-Za-z]{3,9})[-/. ]\d{4}|\d{4}[/.]\d\d?[/.]\d\d?)$"
DENSE = 4  # slots for each row, at most, in a table that whole-number labels index
SUGGESTED_FROM = 2_000  # labels compared with a mistaken one; more would take seconds


def number_groups(columns: Mapping[str, pl.Series]) -> tuple[pl.DataFrame, Ints]:
    """Return the distinct combinations of labels, and each row's position among them."""
    import polars as pl

    table, codes = _distinct(pl.DataFrame(dict(columns)))
    if not (textual := list(filter(is_text, table))):
        return table, codes
    table, merged = _distinct(table.with_columns(map(_as_first_spelt, textual)))
    _refuse_twins(table)
    return table, merged[codes]


def _as_first_spelt(labels: pl.Series) -> pl.Series:
    import polars as pl

    text = as_text(labels)
    if has_spellings(text):
        both = pl.DataFrame({labels.name: text, _CODE: keys(text)})
        text = both.select(pl.first().first().over(_CODE)).to_series()
    fitted = text.cast(labels.dtype, strict=False)  # an Enum may lack the composed Unicode form
    return text if fitted.has_nulls() else fitted


def united(old: pl.DataFrame, new: pl.DataFrame) -> tuple[pl.DataFrame, Ints]:
    """Return `old` followed by the labels it lacks, and the position of each of `new` there."""
    import polars as pl

    if old.schema == new.schema:
        if old.equals(new):
            return old, np.arange(len(old))
        table, codes = _distinct(pl.concat([old, new]))
        if len(table) == len(old):
            return table, codes[len(old) :]
        if not any(map(has_spellings, filter(is_text, table))):
            _refuse_twins(table, len(old))
            return table, codes[len(old) :]
    table, codes = _distinct(pl.DataFrame([joined(each, new[each.name]) for each in old]))
    _refuse_twins(table, len(old))
    for line in np.flatnonzero(codes[: len(old)] != np.arange(len(old)))[:1]:
        raise DataError(
            f"The belief holds the group {titles(old[int(line)])[0]!r} twice, with different "
            "padding, so new rows could belong to either. Start again from the model and the data."
        )
    return table, codes[len(old) :]


def joined(old: pl.Series, new: pl.Series) -> pl.Series:
    """One after the other, in one type, and with one spelling for each label."""
    import polars as pl

    if old.dtype == new.dtype and not is_text(old):
        return pl.concat([old, new])
    if is_dated(old) or is_dated(new):
        _refuse_other_dates(old, new)
        if pl.Date in (old.dtype, new.dtype) and is_dated(old) and is_dated(new):
            return pl.concat([old.cast(pl.Datetime), new.cast(pl.Datetime)])
    # Text keeps its spelling, since more of it may come.
    turned = is_text(new) and not is_text(old)
    kept, other = (new, old) if turned else (old, new)
    parts = [as_text(kept), _respelt(other, kept)]
    text = pl.concat(parts[::-1] if turned else parts)
    if old.dtype == new.dtype:
        return text.cast(old.dtype)
    for one, another in [(old, new), (new, old)]:
        if _same_kind(one, another):  # keep a type that holds them all exactly
            fitted = another.cast(one.dtype, strict=False)
            if not fitted.has_nulls() and fitted.cast(another.dtype, strict=False).equals(another):
                return pl.concat([old, fitted] if one is old else [fitted, new])
    return text


def _same_kind(one: pl.Series, other: pl.Series) -> bool:
    temporal = one.dtype.is_temporal() and one.dtype.base_type() == other.dtype.base_type()
    return temporal or (one.dtype.is_integer() and other.dtype.is_integer())


def _respelt(labels: pl.Series, known: pl.Series) -> pl.Series:
    """The labels as text, spelt as in `known` wherever they are among those."""
    import polars as pl

    (table, codes), known = _distinct(labels.to_frame()), known.unique(maintain_order=True)
    found = located(table.to_series(), known)
    texts = pl.concat([as_text(table.to_series()), as_text(known)])
    return texts.gather(np.where(found < 0, np.arange(len(table)), len(table) + found)[codes])


def _refuse_other_dates(old: pl.Series, new: pl.Series) -> None:
    zones = {getattr(each.dtype, "time_zone", None) for each in (old, new)}
    if old.dtype.base_type() == new.dtype.base_type() and len(zones) == 1:
        return
    for labels in (old, new):
        plain = keys(labels).str.contains(rf"^{DATE}( [\d:.]+)?$")
        for label in as_text(labels).filter(~plain).head(1):
            raise DataError(
                f"Column {old.name} comes in two types, of which one is dates, so {label!r} may or "
                "may not be a label that came before. Give it in one type, or as 2025-12-31 "
                "throughout."
            )


def positions(labels: pl.Series, known: tuple[str, ...] | pl.Series) -> Floats:
    """Each label's position in `known`, or -1. One that differs only in form is refused."""
    table, codes = _distinct(labels.to_frame())
    distinct = table.to_series()
    found = _named(distinct, known) if isinstance(known, tuple) else _positions(distinct, known)
    return found.astype(float)[codes]


@remembered
def _named(distinct: pl.Series, known: tuple[str, ...]) -> Ints:
    import polars as pl

    return _positions(distinct, pl.Series(known, dtype=pl.String))


def _positions(distinct: pl.Series, known: pl.Series) -> Ints:
    found = located(distinct, known)
    new, texts = as_text(distinct).filter(found < 0), as_text(known)
    ours, theirs = folded(new), folded(texts)
    for n in ours.is_in(theirs.implode()).arg_true().head(1):
        raise _twins(distinct.name, new[n], texts.filter(theirs == ours[n])[0])
    return found


def plain_position(label: Any, known: tuple[str, ...]) -> int | None:
    """As `positions`, for one label of text. None for any that needs a closer look."""
    if type(label) is not str or label in MISSING_LABELS or label != clean_label(label):
        return None
    if label in known:
        return known.index(label)
    return None if fold(key(label)) in (fold(key(each)) for each in known) else -1


def in_order(table: pl.DataFrame) -> Ints:
    """The positions of a table's lines when sorted. Text that is all numbers sorts as numbers."""
    import polars as pl

    if table.width == 1 and table.dtypes[0] == pl.Int64:
        return np.argsort(table.to_series().to_numpy())
    ranks = []
    for column in table:
        if column.dtype in (pl.String, pl.Categorical):
            text = column.cast(pl.String)
            numbers = text.cast(pl.Float64, strict=False)
            ranks += [text] if numbers.null_count() else [numbers, text]
        else:
            ranks.append(column)
    frame = pl.DataFrame({str(n): rank for n, rank in enumerate(ranks)})
    return frame.select(pl.arg_sort_by(frame.columns)).to_series().to_numpy().astype(np.int64)


def titles(table: pl.DataFrame) -> pl.Series:
    """Each line as a user writes it in brackets, such as "B, mobile"."""
    import polars as pl

    texts = [as_text(column) for column in table]
    return pl.select(pl.concat_str(texts, separator=", ")).to_series() if texts[1:] else texts[0]


def find(table: pl.DataFrame, label: Sequence[Any]) -> int:
    """The line with this label: one value for each column, or its title alone."""
    import polars as pl

    parts = [pl.Series([x]) if type(x) is str else as_labels("of labels", [x]) for x in label]
    title = ", ".join(as_text(part)[0] or "" for part in parts)
    if len(parts) != table.width:
        spelt = titles(table).str.replace_all(_COMMA, ",") == re.sub(_COMMA, ",", title)
        lines = np.flatnonzero(spelt.to_numpy())
        parts = [] if len(lines) else [pl.Series([x]) for x in title.split(",")]
    if len(parts) == table.width:
        lines = np.flatnonzero(np.all(list(map(_is_label, table, parts, strict=True)), axis=0))
    columns = ", ".join(table.columns)
    if len(lines) > 1:
        raise DataError(f"{title!r} could be several groups of {columns}. Rename one's label.")
    if not len(lines):
        known = titles(table.head(SUGGESTED_FROM)).to_list()
        listed = "; ".join(sorted(known)[:8]) + "; ..." * (len(known) > 8)
        hint = suggestion(title, known) or f" The groups are: {listed or 'none yet'}."
        raise DataError(f"There is no group {title!r} of {columns}.{hint}")
    return int(lines[0])


def _is_label(column: pl.Series, label: pl.Series) -> Flags:
    same = among(column, label).fill_null(False)
    if len(spellings := column.filter(same).unique()) > 1:
        same = column == spellings[int(located(label.alias(column.name), spellings)[0])]
    return same.to_numpy()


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
            return frame[first] if len(first) < len(frame) else frame, codes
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


def _refuse_twins(table: pl.DataFrame, old: int = 0) -> None:
    """The first `old` lines may hold twins, as a belief of format 1 can."""
    import polars as pl

    for column in filter(is_text, table):
        labels = column.cast(pl.String).unique(maintain_order=True)
        for other in labels.filter(labels.str.contains(_OTHER_DATE)).head(1):
            for plain in labels.filter(labels.str.contains(f"^{DATE}$")).head(1):
                raise DataError(
                    f"Column {column.name}: the labels {plain!r} and {other!r} spell dates in two "
                    "ways, so one day could become two groups. Write them all as 2025-12-31."
                )
        if (forms := folded(labels)).n_unique() < len(labels):
            later = (~forms.is_first_distinct()).arg_true()
            for n in later.filter(later >= column.head(old).n_unique()).head(1):
                raise _twins(column.name, labels[n], labels.filter(forms == forms[n])[0])


def _twins(column: str, one: str, other: str) -> DataError:
    marks = (
        "letter case" if one.lower() == other.lower() else "punctuation or the form of characters"
    )
    return DataError(
        f"Column {column}: the labels {one!r} and {other!r} differ only in {marks}, so they "
        "may or may not be the same. Spell them alike, or rename one."
    )
