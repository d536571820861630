"""What the columns that come with a request for a prediction hold."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from operator import length_hint
from typing import Any

from bayesfold.errors import DataError
from bayesfold.observations.batches import Batch, Needs, Source
from bayesfold.observations.gaps import complete, concatenated
from bayesfold.observations.sifting import Fetched, joint_needs
from bayesfold.observations.tables import Table


def reusable(data: Any) -> Any:
    """Iterators as lists, which can be read more than once."""
    if isinstance(data, Mapping):
        return {name: reusable(column) for name, column in data.items()}
    return list(data) if isinstance(data, Iterator) else data


def _lone(cell: Any) -> bool:
    return isinstance(cell, str) or not (hasattr(cell, "__len__") or isinstance(cell, Iterator))


def broadcast(given: Any) -> Any:
    """A single value beside whole columns holds in every row."""
    if not isinstance(given, Mapping):
        return given
    size = max((0 if _lone(cells) else length_hint(cells) for cells in given.values()), default=0)
    return {name: [x] * size if size and _lone(x) else x for name, x in given.items()}


def fetched(
    data: Any, needs: Needs, target: str, parameters: tuple[str, ...]
) -> tuple[Batch, bool]:
    """New rows with the columns that `target` needs, and whether they are several."""
    names = (*needs.numbers, *needs.labels)
    if data is None:
        example = ", ".join(f"{name!r}: ..." for name in names)
        raise DataError(
            f"A prediction of {target} needs its other columns. Pass given={{{example}}}."
        )
    source = data if isinstance(data, Source) else Table(broadcast(data), {}, parameters)
    batch = concatenated(
        [complete(each, False, "Fill it in.", needs.endless) for each in source.batches(needs)]
    )
    if not batch.size:
        raise DataError(f"There are no rows to predict {target} for. Give at least one.")
    cells = [data[name] for name in names] if isinstance(data, Mapping) else [data]
    return batch, batch.size > 1 or isinstance(data, Source) or not all(map(_lone, cells))


def also_holds(given: Any, needs: Needs, column: str) -> bool:
    """Whether `given` has `column` as well as `needs`. Only reading shows what a file has.

    Rows that we fetched ourselves, for a plot or for several models, offer no evidence.
    """
    if given is None or isinstance(given, Fetched):
        return False
    source = given if isinstance(given, Source) else Table(given, {})
    with suppress(DataError):
        wanted = joint_needs([needs, Needs(labels=(column,))])
        return any(batch.size for batch in source.batches(wanted))
    return False
