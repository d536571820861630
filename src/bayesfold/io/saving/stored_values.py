"""Labels, names and plain numbers as JSON's types, and back, with their own types kept."""

import math
import re
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesfold.errors import DataError
from bayesfold.io.saving.container import Malformed, field, require, texts
from bayesfold.observations.misspellings import Pairs, Vocabulary

if TYPE_CHECKING:
    import polars as pl

MAX_NESTING = 16  # tuples inside one another
SURROGATE = re.compile(r"[\ud800-\udfff]")  # JSON can spell one, but it is no text
TEXT_TYPES = ("String", "Categorical", "Enum", "Decimal", "Int128", "UInt128")
NUMBER_TYPES = (
    *(f"{sign}Int{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)),
    *("Float32", "Float64", "Boolean", "Date", "Time", "Datetime", "Duration"),
)
TYPE_ARGUMENTS = {
    "Datetime": ("time_unit", "time_zone"),
    "Duration": ("time_unit",),
    "Decimal": ("precision", "scale"),
}


def is_plain(value: Any, depth: int = 0) -> bool:
    """Whether it is None, text, a truth value, a number, or a tuple of those."""
    if type(value) is tuple:
        return depth < MAX_NESTING and all(is_plain(each, depth + 1) for each in value)
    value = value.item() if isinstance(value, np.generic) else value
    if type(value) is str:
        return not SURROGATE.search(value)
    return value is None or type(value) in (bool, int, float)


def store_value(value: Any) -> Any:
    if not is_plain(value):
        raise DataError(
            f"{value!r:.60} is a {type(value).__name__}, which cannot be saved. Use text, numbers "
            "or tuples of them for the names of hypotheses and for outcomes."
        )
    if isinstance(value, tuple):
        return list(map(store_value, value))
    value = value.item() if isinstance(value, np.generic) else value
    return {"float": str(value)} if type(value) is float and not math.isfinite(value) else value


def restore_value(stored: Any, depth: int = 0) -> Any:
    if isinstance(stored, list) and depth < MAX_NESTING:
        return tuple(restore_value(each, depth + 1) for each in stored)
    if isinstance(stored, dict) and field(stored, "float", str) in ("inf", "-inf", "nan"):
        return float(stored["float"])
    require(is_plain(stored), "a name or a number has the wrong type")
    return stored


def store_vocabulary(vocabulary: Vocabulary) -> dict[str, Any]:
    def listed(pairs: Pairs) -> dict[str, list[str]]:
        return {"columns": [c for c, _ in sorted(pairs)], "labels": [x for _, x in sorted(pairs)]}

    others = vocabulary.others
    return {"close": listed(vocabulary.close), "others": None if others is None else listed(others)}


def restore_vocabulary(stored: Any) -> Vocabulary:
    """Files of version 1 have none."""

    def pairs(key: str) -> Pairs:
        columns, labels = (texts(field(stored, key, dict), each) for each in ("columns", "labels"))
        require(len(columns) == len(labels), "a label has no column")
        return frozenset(zip(columns, labels, strict=True))

    if stored is None:
        return Vocabulary()
    return Vocabulary(pairs("close"), None if field(stored, "others") is None else pairs("others"))


def store_labels(column: pl.Series) -> dict[str, Any]:
    import polars as pl

    kind, dtype = column.dtype.base_type().__name__, column.dtype
    if kind not in TEXT_TYPES + NUMBER_TYPES:
        raise DataError(
            f"Column {column.name} holds labels of type {dtype}, which cannot be saved. "
            "Convert it to text."
        )
    arguments = [getattr(dtype, name) for name in TYPE_ARGUMENTS.get(kind, ())]
    if isinstance(dtype, pl.Enum):
        arguments = [dtype.categories.to_list()]
    values = (
        column.cast(pl.String).to_list() if kind in TEXT_TYPES else column.to_physical().to_numpy()
    )
    return {"column": column.name, "type": kind, "arguments": arguments, "values": values}


def restore_labels(stored: Any) -> pl.Series:
    import polars as pl

    name, kind = field(stored, "column", str), field(stored, "type", str)
    arguments = field(stored, "arguments", list)
    require(kind in TEXT_TYPES + NUMBER_TYPES, "a column of labels has an unknown type")
    require(len(arguments) == len(TYPE_ARGUMENTS.get(kind, ())) + (kind == "Enum"), "a bad type")
    try:
        if kind in TEXT_TYPES:
            column = pl.Series(name, texts(stored, "values"), pl.String)
        else:
            require(field(stored, "values", np.ndarray).ndim == 1, "labels have the wrong shape")
            column = pl.Series(name, stored["values"])
        dtype = getattr(pl, kind)(*arguments)
        column = (column.cast(pl.Int64) if dtype.is_temporal() else column).cast(dtype)
        if kind != "String":
            column.to_list()  # a date out of range fails only when shown
    except (
        pl.exceptions.PolarsError,
        pl.exceptions.PanicException,
        TypeError,
        ValueError,
        OverflowError,
    ):
        raise Malformed(f"the labels in {name!r} do not fit their type") from None
    require(not column.has_nulls(), "a label is missing")
    return column
