"""Data that are already in memory, in whatever shape the user holds them, as batches."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesfold.errors import DataError, suggestion
from bayesfold.observations.batches import Batch, Needs, Source
from bayesfold.observations.columns import as_labels, numbers_or_days
from bayesfold.observations.dates import as_times

BATCH_ROWS = 262_144  # 2 MiB a column: the passes over one batch stay in the outer cache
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
        refuse_unaligned(columns)
        columns = {n: list(x) if isinstance(x, Iterator) else x for n, x in columns.items()}
        read = {name: numbers_or_days(name, columns[name]) for name in needs.measured}
        numbers = {name: read[name][0] for name in needs.numbers}
        labels = {
            name: as_times(name, *read[name])
            if name in needs.times
            else as_labels(name, columns[name])
            for name in needs.labels
        }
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
                frozenset(name for name, (_, dated) in read.items() if dated),
            )

    def _columns(self, wanted: list[str]) -> dict[str, Any]:
        data = self.data
        if isinstance(data, Iterator):
            data = list(data)
        if isinstance(data, list | tuple) and data and all(isinstance(r, Mapping) for r in data):
            data = {name: [row.get(name) for row in data] for name in set().union(*data)}
        if _is_pandas_row(data, wanted):
            data = data.to_dict()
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
                if hasattr(data, "iloc") and name in getattr(data.index, "names", ()):
                    hint = " It is the index: call reset_index()."
                listed = ", ".join(map(str, present[:20])) or "none"
                raise DataError(f"The data have no column {name}; they have {listed}.{hint}")
        return {name: data[name] for name in wanted}

    def _misspelt(self, names: list[str]) -> str:
        hints = [(name, suggestion(name, self.parameters)) for name in names]
        return " ".join(f"{name} is not in the prior.{hint}" for name, hint in hints if hint)


def _is_pandas_row(data: Any, wanted: list[str]) -> bool:
    """A Series is a column if it bears the column's name, whatever its index holds."""
    if not hasattr(data, "iloc") or data.ndim != 1 or [data.name] == wanted:
        return False
    return set(wanted) <= set(data.index) and bool(data.index.is_unique)


def refuse_unaligned(columns: Mapping[str, Any]) -> None:
    """We pair values by position, where pandas would pair them by index."""
    indexes = [(name, each.index) for name, each in columns.items() if hasattr(each, "iloc")]
    for name, index in indexes[1:]:
        if len(index) == len(indexes[0][1]) and not index.equals(indexes[0][1]):
            raise DataError(
                f"The columns {indexes[0][0]} and {name.rstrip('=')} have different pandas "
                "indexes, so it is unclear which values share a row. "
                "Join them in a DataFrame first."
            )
    for name, index in indexes:  # as from value_counts(), whose index holds what was counted
        given = columns.get(index.name)
        values = [] if given is None or hasattr(given, "iloc") else np.ravel(given).tolist()
        if values and values != index.tolist() and index.isin(values).all():
            raise DataError(
                f"{name.rstrip('=')} is indexed by {index.name}, but in another order than the "
                "data's. Call its reset_index(), and pass that frame."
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
