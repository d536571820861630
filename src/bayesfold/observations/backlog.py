"""Small updates to very many groups, held aside so that each does not visit every group."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from bayesfold.observations.labels import united
from bayesfold.observations.summary import Summary

if TYPE_CHECKING:
    import polars as pl

MAX_WAITING = 2_048  # groups; merging this many costs about as much as taking in one row does


@dataclass(frozen=True, eq=False)
class Backlog:
    """`waiting` is yet to be merged into a large summary.

    `spellings` has each column of that summary's text labels, in lower case and as written, sorted.
    """

    waiting: Summary
    spellings: tuple[tuple[pl.Series, pl.Series], ...]


def deferred(base: Summary, backlog: Backlog | None, more: Summary) -> Backlog | None:
    """The backlog with `more` in it, or None if it is time to merge everything into `base`."""
    waiting = more.size + (backlog.waiting.size if backlog else 0)
    if base.labels is None or more.labels is None or not waiting <= MAX_WAITING < base.size:
        return None
    if base.labels.schema != more.labels.schema:
        return None
    spellings = backlog.spellings if backlog else _spellings(base.labels)
    for folded, written in spellings:
        # Labels that differ only in case are refused by the update that brings them, not later.
        new = more.labels[written.name].cast(str).unique(maintain_order=True)
        nearest = folded.search_sorted(new.str.to_lowercase()).clip(upper_bound=len(folded) - 1)
        united(written.gather(nearest.unique()).to_frame(), new.to_frame())
    return Backlog(backlog.waiting.merged(more) if backlog else more, spellings)


def _spellings(labels: pl.DataFrame) -> tuple[tuple[pl.Series, pl.Series], ...]:
    import polars as pl

    found = []
    for column in labels.select(pl.col(pl.String, pl.Categorical).cast(str)):
        folded = column.str.to_lowercase()
        order = folded.arg_sort()
        found.append((folded.gather(order), column.gather(order)))
    return tuple(found)
