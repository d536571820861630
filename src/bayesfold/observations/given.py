"""What the columns that come with a request for a prediction hold."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from bayesfold.errors import DataError
from bayesfold.observations.batches import Needs, Source
from bayesfold.observations.sifting import Fetched, joint_needs
from bayesfold.observations.tables import Table


def reusable(data: Any) -> Any:
    """Iterators as lists, which can be read more than once."""
    if isinstance(data, Mapping):
        return {name: reusable(column) for name, column in data.items()}
    return list(data) if isinstance(data, Iterator) else data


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
