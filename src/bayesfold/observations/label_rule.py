"""When two labels are the same, whatever their types. It is stated for users in data-files.md."""

import re
import unicodedata
from collections.abc import Callable, Hashable
from functools import lru_cache, wraps
from typing import TYPE_CHECKING

import numpy as np

from bayesfold.arrays import Ints
from bayesfold.errors import DataError
from bayesfold.model.syntax import clean_label
from bayesfold.observations.words import MISSING_LABELS

if TYPE_CHECKING:
    import polars as pl

DATE = r"\d{4}-\d\d-\d\d"
# In turn, these bring the ways in which programs write one value to a single spelling.
_SPELLINGS = (
    (r"^([+-]?\d+)\.0+$", r"\1"),
    (r"^-0$", "0"),
    (r"(?i)^true$", "true"),
    (r"(?i)^false$", "false"),
    (rf"^({DATE})T(\d\d:\d\d)", r"\1 \2"),
    (rf"^((?:{DATE} )?\d\d:\d\d:\d\d(?:\.\d*[1-9])?)(?:\.0+|0*)(Z|[+-]\d\d:\d\d)?$", r"\1\2"),
    (rf"^({DATE} \d\d:\d\d):00$", r"\1"),
    (rf"^({DATE}) 00:00$", r"\1"),
)
_ANY_SPELLING = r"(?i)\.0+$|^(-0|true|false)$|\d:\d"
# What typing and pasting leave behind: unseen characters, quotes, a closing stop, spare spaces.
_STRAYS = (
    ("[\u00ad\u200b-\u200f\u202a-\u202e\u2060\ufeff]", ""),
    ("^[\"'\u2018\u201c](.+)[\"'\u2019\u201d]$", r"\1"),
    (r"(\w) *[.,;:]+$", r"\1"),
    (" {2,}", " "),
)
_ANY_STRAY = r"""[^ -~]|  |["'.,;:]$"""
FEW = 32  # distinct labels, for which Polars' cost for each call is most of the work
EXACT_UP_TO = {"Float32": 2.0**24, "Float64": 2.0**53}  # past these, whole numbers run together


def is_text(labels: pl.Series) -> bool:
    import polars as pl

    return labels.dtype in (pl.String, pl.Categorical, pl.Enum)


def is_number(labels: pl.Series) -> bool:
    import polars as pl

    return labels.dtype.is_numeric() or labels.dtype == pl.Boolean


def cleaned(labels: pl.Series) -> pl.Series:
    """The labels in their own type, with text unpadded and null for what is missing."""
    import polars as pl

    if labels.dtype == pl.Enum:
        categories = cleaned(labels.dtype.categories).drop_nulls().unique(maintain_order=True)  # type: ignore[attr-defined]
        return cleaned(labels.cast(pl.String)).cast(pl.Enum(categories))
    if labels.dtype == pl.Categorical:
        distinct = labels.unique().cast(pl.String)
        clean = cleaned(distinct).equals(distinct)
        return labels if clean else cleaned(labels.cast(pl.String)).cast(pl.Categorical)
    if labels.dtype == pl.String:
        labels = labels.str.strip_chars()
        missing = labels.is_in(MISSING_LABELS).fill_null(False)
        return labels.set(missing, None) if missing.any() else labels
    if not labels.dtype.is_float():
        return labels
    labels = labels.fill_nan(None)
    large = labels.is_finite() & (labels.abs() >= EXACT_UP_TO.get(str(labels.dtype), np.inf))
    for label in labels.filter(large).head(1):
        raise DataError(
            f"Column {labels.name}: the label {label:.17g} is a float too large to hold all its "
            "digits, so different labels may have become one. Store them as integers or text."
        )
    return labels


def as_text(labels: pl.Series) -> pl.Series:
    """The labels as they are shown."""
    import polars as pl

    if labels.dtype.is_integer():
        return labels.cast(pl.String)
    labels = labels.dt.to_string() if labels.dtype in (pl.Duration, pl.Time) else labels
    text = labels.cast(pl.String).str.strip_chars().str.normalize("NFC")
    if labels.dtype == pl.Datetime:  # pandas holds a date as its midnight
        return text.str.replace(r"( 00:00:00)?(\.0+)?$", "")
    return text.str.strip_suffix(".0") if labels.dtype.is_float() else text


def has_spellings(text: pl.Series) -> bool:
    """Whether any of these texts may be the same label as another text."""
    return text.cast(str).str.contains(_ANY_SPELLING).any()


def keys(labels: pl.Series) -> pl.Series:
    """Texts that are equal where the labels are the same."""
    text = as_text(labels)
    if has_spellings(text):
        for pattern, spelling in _SPELLINGS:
            text = text.str.replace(pattern, _for_polars(spelling))
    return text


def _for_polars(replacement: str) -> str:
    return re.sub(r"\\(\d)", r"${\1}", replacement)


@lru_cache(maxsize=4096)
def key(text: str) -> str:
    """As `keys`, for one label of text."""
    text = clean_label(text)
    for pattern, spelling in _SPELLINGS:
        text = re.sub(pattern, spelling, text)
    return text


def folded(text: pl.Series) -> pl.Series:
    """Texts that are equal where labels differ at most in case, width or stray marks."""
    if text.str.contains(_ANY_STRAY).any():
        text = text.str.normalize("NFKC")
        for pattern, rest in _STRAYS:
            text = text.str.replace_all(pattern, _for_polars(rest))
    return text.str.to_lowercase()


@lru_cache(maxsize=4096)
def fold(text: str) -> str:
    """As `folded`, for one label of text."""
    text = unicodedata.normalize("NFKC", text)
    for pattern, rest in _STRAYS:
        text = re.sub(pattern, rest, text)
    return text.lower()


def remembered[Known: Hashable, Found](
    function: Callable[[pl.Series, Known], Found],
) -> Callable[[pl.Series, Known], Found]:
    """Cache a function of a few distinct texts, since small updates bring the same ones again."""

    @lru_cache(maxsize=256)
    def of_texts(name: str, texts: tuple[str, ...], known: Known) -> Found:
        import polars as pl

        return function(pl.Series(name, texts, pl.String), known)

    @wraps(function)
    def cached(labels: pl.Series, known: Known) -> Found:
        if len(labels) > FEW or not is_text(labels):
            return function(labels, known)
        return of_texts(labels.name, tuple(labels.to_list()), known)

    return cached


def _values(labels: pl.Series) -> pl.Series:
    """As `keys`, but equal wherever the labels spell the same number."""
    import polars as pl

    if labels.dtype.is_integer():
        return labels.cast(pl.String)
    text = keys(labels).replace({"true": "1", "false": "0"})
    numbers = text.cast(pl.Float64, strict=False)
    exact = (numbers.abs() < EXACT_UP_TO["Float64"]).fill_null(False)
    return keys(numbers).zip_with(exact, text)


def _comparable(labels: pl.Series, known: pl.Series) -> tuple[pl.Series, pl.Series, bool]:
    """Texts to match them by, and whether those are by value.

    A number has no spelling, so it is the same as any text that spells it, such as "0.50".
    """
    by_value = labels.dtype != known.dtype and (is_number(labels) or is_number(known))
    form = _values if by_value else keys
    return form(labels), form(known), by_value


def among(labels: pl.Series, known: pl.Series) -> pl.Series:
    """Whether each label is the same as one that is `known`."""
    ours, theirs, _ = _comparable(labels, known)
    return ours.is_in(theirs.implode())


def located(labels: pl.Series, known: pl.Series) -> Ints:
    """The position of each of some distinct labels among distinct `known` ones, or -1."""
    ours, theirs, by_value = _comparable(labels, known)
    if not len(known):
        return np.full(len(labels), -1)
    order = theirs.arg_sort()
    first, end = (theirs.gather(order).search_sorted(ours, s).to_numpy() for s in ("left", "right"))
    found = np.where(end > first, order.to_numpy().astype(int).take(first, mode="clip"), -1)
    for n in np.flatnonzero(end - first > 1).tolist():
        # A model, or an old file, may hold two spellings of a label. Each then finds its own.
        spellings, label = as_text(known).filter(theirs == ours[n]), as_text(labels)[n]
        if by_value or label not in spellings:
            raise _unclear(labels.name, label, spellings)
        found[n] = as_text(known).index_of(label)
    if by_value:
        for value in ours.filter(ours.is_duplicated() & ours.is_in(theirs.implode())).unique():
            if len(spellings := keys(labels).filter(ours == value).unique()) > 1:
                raise _unclear(labels.name, value, spellings)
    return found


def _unclear(column: str, label: str, spellings: pl.Series) -> DataError:
    one, other, *_ = spellings.sort()
    return DataError(
        f"Column {column}: the label {label} could be {one!r} or {other!r}. "
        "Give the column as text throughout, spelt as one of them."
    )
