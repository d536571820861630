"""One pass over whatever the user gives, with missing values and counts dealt with."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

from bayesfold.errors import DataError
from bayesfold.observations.batches import Batch, Needs, Source
from bayesfold.observations.gaps import complete, counted_rows
from bayesfold.observations.tables import Table


@dataclass(frozen=True)
class Weights:
    """Travels in the place of counts, and need not be whole. It is a column's name or an array."""

    source: Any


def counts_or_weights(counts: Any, weights: Any) -> Any:
    """What to pass on as `counts`."""
    if weights is None or weights is False:
        return weights if counts is None else counts
    if counts is not None and counts is not False:
        raise DataError("Give counts or weights, not both. Their product will do for the weights.")
    return Weights(weights)


def column_of(counts: Any) -> str | None:
    """The column that these counts or weights name, if they do."""
    source = counts.source if isinstance(counts, Weights) else counts
    return source if isinstance(source, str) else None


@dataclass(frozen=True)
class Fetched(Source):
    """Batches that were read once, for several models to share."""

    fetched: tuple[Batch, ...]

    def batches(self, needs: Needs) -> Iterator[Batch]:
        for batch in self.fetched:
            numbers = {name: batch.numbers[name] for name in needs.numbers}
            labels = {name: batch.labels[name] for name in needs.labels}
            yield replace(batch, numbers=numbers, labels=labels)


def joint_needs(needs: Iterable[Needs]) -> Needs:
    """Every column that any of them wants."""
    kinds = zip(*(vars(one).values() for one in needs), strict=True)
    return Needs(*(tuple(dict.fromkeys(chain(*names))) for names in kinds))


def with_counts(needs: Needs, counted: Any) -> Needs:
    """The needs with the column of counts or weights, if `counted` names one."""
    if not (name := column_of(counted)):
        return needs
    return joint_needs(
        [needs, Needs((name,), whole=() if isinstance(counted, Weights) else (name,))]
    )


def sifted(
    data: Any, needs: Needs, counts: Any, missing: str, parameters: tuple[str, ...] = ()
) -> Iterator[tuple[Batch, str | None, int]]:
    """Yield each batch's complete rows, the column of their counts, and how many were skipped."""
    if missing not in ("raise", "skip"):
        raise DataError(f'missing must be "raise" or "skip", not {missing!r}.')
    weighted, apart = isinstance(counts, Weights), counts is not None and column_of(counts) is None
    source, word = data, "weights" if weighted else "counts"
    counted = f"{word}=" if apart else column_of(counts)  # an array travels under such a name
    if not isinstance(data, Source):
        extra = {f"{word}=": counts.source if weighted else counts} if apart else {}
        source = Table(data, extra, parameters)
    elif apart:
        raise DataError(f"For a file, {word} must be the name of one of its columns.")
    for whole in source.batches(with_counts(needs, Weights(counted) if weighted else counted)):
        batch = complete(whole, missing == "skip", endless=needs.endless)
        kept = counted_rows(batch, counted, weighted) if counted else batch
        yield kept, counted, whole.size - batch.size
