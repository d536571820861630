"""Sift a batch: missing and infinite values, and rows that were seen no times."""

import bisect
import itertools
from dataclasses import replace
from functools import reduce

import numpy as np

from bayesfold.arrays import Ints
from bayesfold.errors import DataError
from bayesfold.observations.batches import Batch
from bayesfold.observations.labels import joined

SKIP_ADVICE = (
    "Fill it in or, if nothing about a row makes it likelier to have a gap, leave such rows out "
    'whole with missing="skip" (--skip-missing on the command line).'
)


def complete(
    batch: Batch, skip: bool, remedy: str = SKIP_ADVICE, endless: tuple[str, ...] = ()
) -> Batch:
    """Refuse infinite values, and refuse or drop rows with missing ones, unless `endless`."""
    if endless:
        filled = {n: np.fmin(batch.numbers[n], np.inf) for n in endless}
        batch = replace(batch, numbers={**batch.numbers, **filled})
    gaps = {n: x.is_null().to_numpy() for n, x in batch.labels.items() if x.null_count()}
    for name, column in batch.numbers.items():
        if name not in endless and not np.isfinite(column).all():
            gaps[name] = np.isnan(column)
            for row in np.flatnonzero(np.isinf(column))[:1]:
                raise DataError(
                    f"{batch.place(row)}: {name} is {column[row]}. Give a finite number."
                )
    if not gaps:
        return batch
    if not skip:
        row, name = min((int(gap.argmax()), name) for name, gap in gaps.items())
        raise DataError(f"{batch.place(row)}: {name} is missing. {remedy}")
    return only_rows(batch, np.flatnonzero(~np.any(list(gaps.values()), axis=0)))


def counted_rows(batch: Batch, counted: str, weighted: bool = False) -> Batch:
    """Check the counts or weights, and drop the rows that have none."""
    counts = batch.numbers[counted]
    need = "weight must be" if weighted else "count must be a whole number,"
    for row in np.flatnonzero((counts < 0) | (not weighted and counts != np.floor(counts)))[:1]:
        other = " For fractions, use weights= (--weights)." * bool(counts[row] > 0)
        raise DataError(
            f"{batch.place(row)}: {counted.rstrip('=')} is {counts[row]:.15g}, "
            f"but a {need} zero or more.{other}"
        )
    return batch if counts.all() else only_rows(batch, np.flatnonzero(counts))


def only_rows(batch: Batch, rows: Ints) -> Batch:
    return Batch(
        {name: column[rows] for name, column in batch.numbers.items()},
        {name: column.gather(rows) for name, column in batch.labels.items()},
        len(rows),
        lambda row: batch.place(int(rows[row])),
        batch.dated,
    )


def concatenated(batches: list[Batch]) -> Batch:
    if len(batches) <= 1:
        return batches[0] if batches else Batch({}, {}, 0, str)
    starts = [0, *itertools.accumulate(batch.size for batch in batches)]

    def place(row: int) -> str:
        part = bisect.bisect(starts, row) - 1
        return batches[part].place(row - starts[part])

    labels = {}
    for name in batches[0].labels:
        import polars as pl

        parts = [batch.labels[name] for batch in batches]
        alike = all(part.dtype == parts[0].dtype for part in parts)
        labels[name] = pl.concat(parts) if alike else reduce(joined, parts)
    numbers = {
        name: np.concatenate([b.numbers[name] for b in batches]) for name in batches[0].numbers
    }
    return Batch(
        numbers, labels, starts[-1], place, frozenset.intersection(*(b.dated for b in batches))
    )
