"""One pass over whatever the user gives, with missing values and counts dealt with."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from bayesfold.errors import DataError
from bayesfold.observations.batches import Batch, Needs, Source
from bayesfold.observations.gaps import complete, counted_rows
from bayesfold.observations.tables import Table

GIVEN_COUNTS = "counts="  # the column name under which an array of counts travels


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
    each = list(needs)
    return Needs(
        tuple(dict.fromkeys(name for one in each for name in one.numbers)),
        tuple(dict.fromkeys(name for one in each for name in one.labels)),
        tuple(dict.fromkeys(name for one in each for name in one.whole)),
        tuple(dict.fromkeys(name for one in each for name in one.times)),
    )


def with_counts(needs: Needs, counted: Any) -> Needs:
    """The needs with the column of counts, if `counted` names one."""
    return (
        joint_needs([needs, Needs((counted,), whole=(counted,))])
        if counted and isinstance(counted, str)
        else needs
    )


def sifted(
    data: Any, needs: Needs, counts: Any, missing: str, parameters: tuple[str, ...] = ()
) -> Iterator[tuple[Batch, str | None, int]]:
    """Yield each batch's complete rows, the column of their counts, and how many were skipped."""
    if missing not in ("raise", "skip"):
        raise DataError(f'missing must be "raise" or "skip", not {missing!r}.')
    apart = not isinstance(counts, str | None)
    source, counted = data, GIVEN_COUNTS if apart else counts
    if not isinstance(data, Source):
        source = Table(data, {GIVEN_COUNTS: counts} if apart else {}, parameters)
    elif apart:
        raise DataError("For a file, counts must be the name of one of its columns.")
    for whole in source.batches(with_counts(needs, counted)):
        batch = complete(whole, missing == "skip")
        yield counted_rows(batch, counted) if counted else batch, counted, whole.size - batch.size
