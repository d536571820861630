"""One column that is already in memory, in whatever container, as numbers or as labels."""

import datetime
import decimal
import enum
import json
import numbers
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesfold.arrays import Floats
from bayesfold.errors import DataError
from bayesfold.model.dates import days_of
from bayesfold.observations.dates import DateColumn, as_days, is_dated, looks_dated
from bayesfold.observations.label_rule import EXACT_UP_TO, cleaned
from bayesfold.observations.words import WORDS

if TYPE_CHECKING:
    import polars as pl

# Polars has a type for each of these. Any other label, such as a period, is known by its text.
TYPED = (int, float, decimal.Decimal, datetime.date, datetime.time, datetime.timedelta)


def is_missing(value: Any) -> bool:
    if isinstance(value, float | np.floating | np.datetime64 | np.timedelta64 | decimal.Decimal):
        return bool(value != value)
    return value is None or type(value).__name__ in ("NAType", "NaTType")


def _unwrapped(column: Any) -> Any:
    """The column, without the Arrow encodings that NumPy or Polars would misread."""
    if hasattr(getattr(column, "dtype", None), "pyarrow_dtype"):
        column = getattr(column, "array", column).__arrow_array__()
    if hasattr(column, "to_pylist"):
        if hasattr(column.type, "index_type"):  # NumPy would fill a dictionary's nulls
            return _unwrapped(column.cast(column.type.value_type))
        if getattr(column.type, "extension_name", "").startswith("pandas."):
            return column.to_pandas()
    return column


def without_extension(column: pl.Series) -> pl.Series:
    """A column of a plain type. pandas stores a period as a count from 1970, which gets its text.

    Periods of other lengths become nested, which no model can read.
    """
    import polars as pl

    if not isinstance(kind := column.dtype, pl.Extension):
        return column
    stored = column.ext.storage()
    if kind.ext_name() != "pandas.period":
        return stored
    count = pl.first()
    forms = {
        "D": count.cast(pl.Date),
        "M": pl.date(1970 + count // 12, count % 12 + 1, 1).dt.to_string("%Y-%m"),
        "Q-DEC": pl.format("{}Q{}", 1970 + count // 4, count % 4 + 1),
        "Y-DEC": (1970 + count).cast(pl.String),
    }
    form = forms.get(json.loads(kind.ext_metadata() or "{}").get("freq"), pl.struct(count))
    return stored.to_frame().select(form.alias(column.name)).to_series()


def _array(name: str, column: Any) -> np.ndarray:
    if hasattr(column, "to_pylist"):  # Arrow
        column = column.to_numpy(zero_copy_only=False)
    elif isinstance(column, np.ma.MaskedArray):
        column = column.tolist()
    try:
        array = np.atleast_1d(np.asarray(list(column) if isinstance(column, Iterator) else column))
    except ValueError:
        array = np.empty((0, 0))
    if array.ndim != 1:
        raise DataError(f"Column {name} is not a flat list of values. Give one value a row.")
    return array


def as_numbers(name: str, column: Any) -> Floats:
    """With NaN for what is missing. Dates, and words such as yes and no, are read as in files."""
    return numbers_or_days(name, column)[0]


def as_values(name: str, values: Any) -> Floats:
    """Numbers or dates in an array of any shape."""
    array = np.asarray(values)
    if array.dtype.kind in "MOU" and _starts_with_date(array.ravel()):
        return as_numbers(name, array.ravel()).reshape(array.shape)
    return array.astype(float, copy=False)


def numbers_or_days(name: str, column: Any) -> tuple[Floats, bool]:
    """As `as_numbers`, and whether the column held dates."""
    column = list(column) if isinstance(column, Iterator) else _unwrapped(column)
    if getattr(getattr(column, "dtype", None), "tz", None):  # pandas would make an object of each
        column = getattr(column, "array", column).tz_convert(None)
    if isinstance(column, list) and column and isinstance(column[0], datetime.date):
        with suppress(TypeError, AttributeError):  # a gap, or a text, takes the slower way
            return np.array([days_of(cell) for cell in column]), True
    array = _array(name, column)
    if array.dtype.kind in "biuf":
        return array.astype(np.float64, copy=False), False
    if array.dtype.kind == "M":
        return as_days(array), True
    if not _starts_with_date(array):
        return _numbers(name, column, array), False
    cells = as_labels(name, column if len(array) > 1 else array)
    if is_dated(cells):
        return as_days(cells), True
    return DateColumn(name).read(cells, lambda row: f"row {row + 1}"), True


def _starts_with_date(array: np.ndarray) -> bool:
    filled = (str(cell) for cell in array if not is_missing(cell))
    return looks_dated(next((text for text in filled if text.strip().lower() not in WORDS), ""))


def _numbers(name: str, column: Any, array: np.ndarray) -> Floats:
    cells = list(column) if isinstance(column, list | tuple) else list(array)
    cells = [WORDS.get(c.strip().lower(), c) if isinstance(c, str) else c for c in cells]
    for row, cell in enumerate(cells):
        numeric = isinstance(cell, numbers.Number | np.bool_) and array.dtype.kind not in "cm"
        if not numeric and not is_missing(cell):
            raise DataError(
                f"row {row + 1}: {name} is {str(cell)[:80]!r}, but a number is needed. "
                "Convert the column, or for a file use bayesfold.read(path)."
            )
    try:
        return np.array([np.nan if is_missing(cell) else float(cell) for cell in cells])
    except OverflowError:
        raise DataError(
            f"Column {name} has a number too large to compute with. Rescale it."
        ) from None


def as_labels(name: str, column: Any) -> pl.Series:
    """In their own type, with null for what is missing."""
    import polars as pl

    column = list(column) if isinstance(column, Iterator) else _unwrapped(column)
    if (
        hasattr(column, "isna")
        and hasattr(getattr(column, "dtype", None), "na_value")
        and column.isna().any()
    ):
        column = column.astype(object)  # NumPy would make floats of pandas' integers with gaps
    if isinstance(column, pl.Series):
        series = without_extension(column.alias(name))
    elif hasattr(column, "to_pylist"):
        series = without_extension(pl.Series(name, column))
    elif (array := _array(name, column)).dtype.kind == "O" or isinstance(column, list | tuple):
        series = _from_cells(name, column if isinstance(column, list | tuple) else array.tolist())
    else:
        series = pl.Series(name, _in_polars_units(array))
    if series.dtype in (pl.Object, pl.Binary):
        series = _from_cells(name, series.to_list())
    if series.dtype.is_nested():
        raise _not_labels(name)
    return cleaned(series)


def _in_polars_units(array: np.ndarray) -> Any:
    """Polars takes times in days, ms, us and ns. Months and years are periods, so text."""
    if array.dtype.kind not in "mM":
        return array
    unit, dates = np.datetime_data(array.dtype)[0], array.dtype.kind == "M"
    if dates and unit in ("Y", "M"):
        return np.where(np.isnat(array), "", array.astype(str))
    kept = unit in ("ms", "us", "ns") or (dates and unit == "D")
    return array if kept else array.astype(f"{array.dtype.kind}8[us]")


def _from_cells(name: str, cells: Collection[Any]) -> pl.Series:
    import polars as pl

    cells = [cell if type(cell) in (str, int) else _plain(name, cell) for cell in cells]
    kinds = {type(cell) for cell in cells} - {type(None)}
    if kinds == {int, float}:
        return pl.Series(name, cells, pl.Float64, strict=False)
    if len(kinds) <= 1:
        with suppress(TypeError, OverflowError, RuntimeError):  # as for too many digits
            return pl.Series(name, cells)
    return pl.Series(name, [cell if cell is None else str(cell) for cell in cells], pl.String)


def _plain(name: str, cell: Any) -> Any:
    if is_missing(cell):
        return None
    if isinstance(cell, np.datetime64 | np.timedelta64):
        return as_labels(name, np.array([cell]))[0]
    if isinstance(cell, float | np.floating):
        number = float(str(cell))  # a single-precision 0.1 stays 0.1
        return (
            int(number) if number.is_integer() and abs(number) < EXACT_UP_TO["Float64"] else number
        )
    cell = cell.item() if isinstance(cell, np.generic) else cell
    if isinstance(cell, enum.Enum):
        return _plain(name, cell.value)
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    if isinstance(cell, TYPED):
        return cell
    if type(cell).__str__ is object.__str__:  # type: ignore[comparison-overlap]
        raise _not_labels(name)
    return str(cell)


def _not_labels(name: str) -> DataError:
    return DataError(f"Column {name} must hold labels, such as text, numbers or dates.")
