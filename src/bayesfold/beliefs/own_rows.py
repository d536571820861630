"""A belief keeps only a summary, so a check needs its rows again. Others are refused."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesfold.errors import DataError, InferenceError
from bayesfold.observations.batches import Batch
from bayesfold.observations.dates import as_dates
from bayesfold.observations.gaps import concatenated, only_rows
from bayesfold.observations.intake import Intake
from bayesfold.observations.ledger import Ledger
from bayesfold.observations.sifting import Fetched, sifted
from bayesfold.observations.summary import Rows, Summary

if TYPE_CHECKING:
    import polars as pl

_COUNTS = "\0counts"  # no user's column has this name


@dataclass(frozen=True, eq=False)
class OwnRows:
    """`batch` has all the rows, and the column `counted` says how often each was seen."""

    intake: Intake
    batch: Batch
    counted: str | None

    @classmethod
    def of(cls, ledger: Ledger, data: Any, counts: Any, missing: str) -> OwnRows:
        intake, seen = ledger.intake, ledger.summary
        if ledger.discounted:
            raise InferenceError(
                "A belief with discounted or weighted rows cannot be checked against them, since "
                "its likelihood is no longer their probability. Check one without weights."
            )
        if not ledger.rows:
            raise DataError("This belief has seen no rows. Update it first, or use simulate().")
        counts, _ = ledger.sources.counting(data, counts)
        parts = list(sifted(data, intake.needs, counts, missing, intake.model.names))
        own = cls(intake, concatenated([part[0] for part in parts]), parts[0][1] if parts else None)
        given = own.summary() if own.batch.size else intake.empty()
        if not _same(seen, given):
            number = int(given.rows.sum())
            found = f"these are {number:,}" if number != ledger.rows else "these differ from them"
            raise DataError(
                f"The belief has seen {ledger.rows:,} rows, and {found}. Give all its own rows, "
                "with the same counts. To judge new rows, use predict()."
            )
        return own

    def summary(self) -> Summary:
        return self.intake.summarise(Fetched((self.batch,)), self.counted)

    @cached_property
    def rows(self) -> Rows:
        return next(self.intake.rows(Fetched((self.batch,)), self.counted))[1]

    def only(self, row: int) -> Rows:
        return replace(self, batch=only_rows(self.batch, np.array([row]))).rows

    def one_each(self) -> Rows:
        """With each row as often as it was seen."""
        rows = np.arange(self.batch.size)
        rows = rows if self.rows.counts is None else rows.repeat(self.rows.counts.astype(int))
        return OwnRows(self.intake, only_rows(self.batch, rows), None).rows

    def without(self, row: int) -> Summary:
        """With that row seen once less. Its labels stay, since a walk starts at the first."""
        counts = np.ones(self.batch.size) if self.rows.counts is None else self.rows.counts.copy()
        counts[row] -= 1
        batch = replace(self.batch, numbers={**self.batch.numbers, _COUNTS: counts})
        rest = OwnRows(self.intake, batch, _COUNTS).summary()
        return Summary.empty(self.intake.plan, self.rows.labels).merged(rest)

    def columns(self) -> dict[str, Any]:
        import polars as pl

        batch = self.batch
        numbers: dict[str, pl.Series] = {
            name.rstrip("="): pl.Series(as_dates(x) if name in batch.dated else x)
            for name, x in batch.numbers.items()
        }
        return numbers | dict(batch.labels)


def _same(seen: Summary, given: Summary) -> bool:
    """Whether each group has the same rows in both, by their digests."""
    both = seen.merged(given)
    pairs = [(both.rows, seen.rows), (both.digests, seen.digests)]
    pairs += [(x, seen.given[name]) for name, x in both.given.items()]
    return all(np.array_equal(twice, once + once) for twice, once in pairs)
