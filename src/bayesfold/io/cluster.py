"""Dask: summarise each partition on a worker, merge in a tree, and leave kept rows there."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import dask
import numpy as np
from dask.base import get_scheduler
from distributed import KilledWorker
from distributed.client import ClosedClientError

from bayesfold.arrays import Ints
from bayesfold.errors import BayesfoldError, DataError
from bayesfold.observations.held import Blocks, Held, Holder, apart
from bayesfold.observations.intake import Intake, Spread
from bayesfold.observations.kept import regrouped
from bayesfold.observations.labels import united
from bayesfold.observations.sifting import column_of
from bayesfold.observations.summary import Summary, merged_in_turn

if TYPE_CHECKING:
    import polars as pl

FAN_IN = 8  # answers that one task combines: few tasks, and three levels serve 512 partitions

Outcome = Summary | BayesfoldError  # a refusal travels as a value, so that the earliest one wins


@dataclass(frozen=True, eq=False)
class Partitions(Spread):
    """A Dask DataFrame or Series."""

    frame: Any

    def summarise(self, intake: Intake, counts: Any, missing: str) -> Summary:
        frame = self.frame
        if counts is not None and column_of(counts) is None:
            raise DataError(
                "For a Dask frame, counts must be the name of one of its columns, and so must "
                "weights. Add them with assign."
            )
        columns = list(getattr(frame, "columns", ())) if frame.ndim == 2 else None
        # A mistake in the call itself is found here, before any partition is read.
        intake.summarise([] if columns is None else {c: [] for c in columns}, counts, missing)
        if columns is not None:
            wanted = {*intake.needs.numbers, *intake.needs.labels, column_of(counts)}
            frame = frame[[name for name in columns if name in wanted]]
        summarise = task(_of_partition, intake, counts, missing)
        return summarised(intake, [summarise(n, part) for n, part in enumerate(frame.to_delayed())])


def _of_partition(intake: Intake, counts: Any, missing: str, number: int, rows: Any) -> Outcome:
    try:
        return intake.summarise(rows, counts, missing)
    except BayesfoldError as error:
        joint = "," if str(error).startswith("row ") else ":"
        return type(error)(f"partition {number}{joint} {error}")


def summarised(intake: Intake, parts: Sequence[Any]) -> Summary:
    """Merge the `Outcome` of each of these delayed tasks."""
    scheduler = get_scheduler() or "threads"
    with _explained():
        if intake.plan.kept_columns:
            parts = dask.persist(*parts, scheduler=scheduler)
        statistics = list(map(task(_statistics), parts))
        merged = _tree(_merged, statistics).compute(scheduler=scheduler)
        if isinstance(merged, BayesfoldError):
            raise merged
        assert isinstance(merged, Summary)
        if not intake.plan.kept_columns or not merged.rows.any():
            return merged
        shares = dask.persist(*map(task(_Share.of, merged.labels), parts), scheduler=scheduler)
    holder = _Workers(shares, scheduler)
    sizes, check = holder.ask(partial(_sizes, merged.size), sum)
    held = Held(replace(holder, check=check), len(intake.plan.kept_columns), sizes)
    here, away = apart([held])
    return replace(merged, blocks=(*here, *away))


def in_turn(tasks: Sequence[Any]) -> Iterator[Any]:
    """Run the delayed tasks at once, but fetch their results one by one, and raise a refusal."""
    scheduler = get_scheduler() or "threads"
    with _explained():
        for each in dask.persist(*tasks, scheduler=scheduler):
            if isinstance(result := each.compute(scheduler=scheduler), BayesfoldError):
                raise result
            yield result


def _statistics(outcome: Outcome) -> Outcome:
    return replace(outcome, blocks=()) if isinstance(outcome, Summary) else outcome


def _merged(outcomes: list[Outcome]) -> Outcome:
    summaries = []
    for outcome in outcomes:
        if not isinstance(outcome, Summary):
            return outcome
        summaries.append(outcome)
    try:
        return merged_in_turn(summaries[0], summaries[1:])
    except BayesfoldError as error:
        return error


@dataclass(frozen=True, eq=False)
class _Share:
    """One partition's kept rows, with the groups numbered as in the whole, and their checksum."""

    blocks: Blocks
    check: int

    @classmethod
    def of(cls, labels: pl.DataFrame | None, outcome: Outcome) -> _Share:
        if not isinstance(outcome, Summary):
            raise outcome
        blocks = apart(outcome.blocks)[0]
        if labels is not None and outcome.labels is not None and blocks:
            blocks = regrouped(blocks, united(labels, outcome.labels)[1])
        bits = [b.values.view(np.uint64) * b.weights.astype(np.uint64) for b in blocks]
        return cls(blocks, outcome.digest + sum(int(each.sum()) for each in bits))

    def __sizeof__(self) -> int:
        """Dask moves small things to large ones, and spills by size."""
        return sum(block.values.nbytes for block in self.blocks)


def _sizes(groups: int, blocks: Blocks) -> Ints:
    sizes = np.zeros(groups, dtype=np.int64)
    for block in blocks:
        sizes += block.size if block.groups is None else np.bincount(block.groups, minlength=groups)
    return sizes


@dataclass(frozen=True, eq=False)
class _Workers(Holder):
    """Dask reads a lost worker's partitions again. `check` shows whether they were the same."""

    shares: tuple[Any, ...]
    scheduler: Any
    check: int = 0

    def fold[Answer](
        self, work: Callable[[Blocks], Answer], combine: Callable[[list[Answer]], Answer]
    ) -> Answer:
        answer, check = self.ask(work, combine)
        if check != self.check:
            raise DataError(
                "A worker was lost, and the rows that it held were different when they were read "
                "again. Update afresh, from data that do not change."
            )
        return answer  # type: ignore[no-any-return]

    def ask(self, work: Callable[[Blocks], Any], combine: Callable[[Any], Any]) -> tuple[Any, int]:
        """The combined answer, and the checksum of the rows that gave it."""
        answers = list(map(task(_answer, work), self.shares))
        with _explained():
            answer, check = _tree(partial(_combined, combine), answers).compute(
                scheduler=self.scheduler, optimize_graph=False
            )
        return answer, check % 2**64


def _answer(work: Callable[[Blocks], Any], share: _Share) -> tuple[Any, int]:
    return work(share.blocks), share.check


def _combined(combine: Callable[[Any], Any], parts: list[tuple[Any, int]]) -> tuple[Any, int]:
    return combine([answer for answer, _ in parts]), sum(check for _, check in parts)


def task(function: Callable[..., Any], *fixed: Any) -> Any:
    """Dask would take apart and hash any argument that it could see, so these are bound first."""
    return dask.delayed(partial(function, *fixed), pure=False)


def _tree(combine: Callable[[Any], Any], parts: Sequence[Any]) -> Any:
    step = task(combine)
    while len(parts) > 1:
        parts = [step(list(parts[n : n + FAN_IN])) for n in range(0, len(parts), FAN_IN)]
    return parts[0]


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except CancelledError, ClosedClientError:
        raise DataError(
            "The Dask cluster that holds the rows has been closed or restarted. Update again, and "
            "read or save the belief while the cluster is running."
        ) from None
    except KilledWorker:
        raise DataError(
            "Dask's workers died, one after another, on the same partition. "
            "Make the partitions smaller, or give the workers more memory."
        ) from None
