"""Data that are already in memory, in whatever shape the user holds them, as batches."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesfold.arrays import Floats
from bayesfold.errors import DataError, suggestion
from bayesfold.observations.batches import Batch, Needs, Source

if TYPE_CHECKING:
    import polars as pl

BATCH_ROWS = 65_536  # 512 KiB a column: the passes over one batch stay in the cache
LABELLED_BATCH_ROWS = 4_194_304  # matching labels costs most for each batch, so take more at once
NUMBER = (int, float, np.integer, np.floating, np.bool_)


@dataclass(frozen=True)
class Table(Source):
    """A mapping of columns, a frame, a list of rows as mappings, or bare values.

    `extra` holds columns given apart from the data. `parameters` are only for suggestions.
    """

    data: Any
    extra: Mapping[str, Any]
    parameters: tuple[str, ...] = ()

    def batches(self, needs: Needs) -> Iterator[Batch]:
        wanted = dict.fromkeys(needs.numbers + needs.labels)
        columns = self._columns([name for name in wanted if name not in self.extra]) | dict(
            self.extra
        )
        numbers = {name: _numbers(name, columns[name]) for name in needs.numbers}
        labels = {name: _labels(name, columns[name]) for name in needs.labels}
        lengths = {n: len(x) for n, x in numbers.items()} | {n: len(x) for n, x in labels.items()}
        if len(set(lengths.values())) > 1:
            listed = ", ".join(f"{name} has {length}" for name, length in lengths.items())
            raise DataError(
                f"The columns differ in length: {listed}. Give one value a row in each."
            )
        size, step = max(lengths.values(), default=0), LABELLED_BATCH_ROWS if labels else BATCH_ROWS
        for start in range(0, size, step):
            rows = slice(start, start + step)
            yield Batch(
                {name: column[rows] for name, column in numbers.items()},
                {name: column[rows] for name, column in labels.items()},
                min(step, size - start),
                _places(start),
            )

    def _columns(self, wanted: list[str]) -> dict[str, Any]:
        data = self.data
        if isinstance(data, Iterator):
            data = list(data)
        if isinstance(data, list | tuple) and data and all(isinstance(r, Mapping) for r in data):
            data = {name: [row.get(name) for row in data] for name in set().union(*data)}
        if hasattr(data, "iloc") and data.ndim == 1 and set(wanted) <= set(data.index):
            data = data.to_dict()  # one row of a pandas frame
        present = column_names(data)
        if present is None and len(wanted) == 1:
            return {wanted[0]: data}
        if present is None:
            raise DataError(
                f"The model reads the columns {', '.join(wanted)}, so bare values will not do. "
                f"Give a frame or a mapping. {self._misspelt(wanted)}".strip()
            )
        for name in wanted:
            if present.count(name) > 1:
                raise DataError(f"The data have two columns named {name}. Rename one.")
            if name not in present:
                others = [str(other) for other in present if other not in wanted]
                hint = suggestion(name, others) or f" {self._misspelt([name])}".rstrip()
                listed = ", ".join(map(str, present[:20])) or "none"
                raise DataError(f"The data have no column {name}; they have {listed}.{hint}")
        columns = {name: data[name] for name in wanted}
        _refuse_unaligned(columns)
        return columns

    def _misspelt(self, names: list[str]) -> str:
        hints = [(name, suggestion(name, self.parameters)) for name in names]
        return " ".join(f"{name} is not in the prior.{hint}" for name, hint in hints if hint)


def _refuse_unaligned(columns: Mapping[str, Any]) -> None:
    """We pair values by position, where pandas would pair them by index."""
    indexes = [(name, each.index) for name, each in columns.items() if hasattr(each, "iloc")]
    for name, index in indexes[1:]:
        if len(index) == len(indexes[0][1]) and not index.equals(indexes[0][1]):
            raise DataError(
                f"The columns {indexes[0][0]} and {name} have different pandas indexes, so it is "
                "unclear which values share a row. Join them in a DataFrame first."
            )


def is_dask_frame(data: Any) -> bool:
    return hasattr(type(data), "known_divisions")


def column_names(data: Any) -> list[Any] | None:
    """The names of the columns, or None for bare values."""
    if isinstance(data, Mapping):
        return list(data)
    if is_dask_frame(data):
        raise DataError(
            "Only the update of a Belief or of Groups takes a Dask frame. Call its compute(), or, "
            "to compare models, update a Belief for each and read their log_evidence."
        )
    if hasattr(data, "column_names"):  # Arrow
        return list(data.column_names)
    if isinstance(data, np.ndarray):
        return list(data.dtype.names) if data.dtype.names else None
    if hasattr(data, "collect_schema") and hasattr(data, "collect"):
        raise DataError("A lazy frame has no rows yet. Call its collect(), or use bayesfold.read.")
    return list(data.columns) if hasattr(data, "columns") else None


def _places(start: int) -> Callable[[int], str]:
    return lambda row: f"row {start + row + 1}"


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


def is_missing(value: Any) -> bool:
    if isinstance(value, float | np.floating):
        return bool(np.isnan(value))
    return value is None or type(value).__name__ in ("NAType", "NaTType")


def _numbers(name: str, column: Any) -> Floats:
    array = _array(name, column)
    if array.dtype.kind in "biuf":
        return array.astype(np.float64, copy=False)
    cells = list(column) if isinstance(column, list | tuple) else list(array)
    for row, cell in enumerate(cells):
        numeric = isinstance(cell, numbers.Number | np.bool_) and array.dtype.kind not in "cmM"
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


def _labels(name: str, column: Any) -> pl.Series:
    import polars as pl

    if isinstance(column, pl.Series):
        series = column.alias(name)
    elif hasattr(column, "__arrow_c_stream__") and not hasattr(column, "iloc"):
        series = pl.Series(name, column)
    elif (array := _array(name, column)).dtype.kind != "O" and not isinstance(column, list | tuple):
        series = pl.Series(name, array)
    else:
        cells = column if isinstance(column, list | tuple) else array.tolist()
        cells = [c if type(c) is str else _plain(c) for c in cells]
        mixed = len({type(cell) for cell in cells} - {type(None)}) > 1
        series = pl.Series(name, [c if c is None else str(c) for c in cells] if mixed else cells)
    if series.dtype == pl.Object or series.dtype.is_nested():
        raise DataError(f"Column {name} must hold labels, such as text, numbers or dates.")
    if series.dtype == pl.String:
        return series.set(series.str.strip_chars() == "", None)
    return series.fill_nan(None) if series.dtype.is_float() else series


def _plain(cell: Any) -> Any:
    if is_missing(cell):
        return None
    cell = cell.item() if isinstance(cell, np.generic) else cell
    return int(cell) if isinstance(cell, float) and cell.is_integer() else cell
