"""A summary with the last few single rows held aside, so that each costs microseconds."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from bayesfold.errors import ModelError
from bayesfold.observations.backlog import Backlog, deferred
from bayesfold.observations.intake import Intake
from bayesfold.observations.kept import Block
from bayesfold.observations.sources import Sources
from bayesfold.observations.summary import Rows, Summary

MAX_PENDING = 256  # single rows wait until there are enough to be worth an array


class Ledger:
    """Immutable. A new ledger shares its summary and its pending rows with the old one."""

    __slots__ = ("_backlog", "_base", "_pending", "_summary", "intake", "sources")

    def __init__(
        self,
        intake: Intake,
        base: Summary,
        sources: Sources | None = None,
        pending: tuple[Mapping[str, float], ...] = (),
        backlog: Backlog | None = None,
    ) -> None:
        self.intake, self._base, self._pending = intake, base, pending
        self.sources = sources or Sources()
        self._backlog = backlog  # only groups have one, and they never have pending rows
        self._summary = None if pending or backlog else base

    def __reduce__(self) -> tuple[Any, ...]:
        return Ledger, (self.intake, self.summary, self.sources)

    @property
    def rows(self) -> int:
        waiting = self._backlog.waiting.rows.sum() if self._backlog else len(self._pending)
        return int(self._base.rows.sum() + waiting)

    @property
    def discounted(self) -> bool:
        """Whether rows count for other than they were seen, by a discount or by weights."""
        return self._base.discounted or bool(self._backlog and self._backlog.waiting.discounted)

    @property
    def dates(self) -> frozenset[str]:
        """The parameters, definitions and columns of numbers that are dates."""
        return self._base.dated | self.intake.model.dates

    def single(self, data: Any) -> dict[str, float] | None:
        """As `Intake.single`."""
        return None if self.dates else self.intake.single(data, self._base.vocabulary)

    @property
    def summary(self) -> Summary:
        if self._summary is None and self._backlog:
            self._summary = self._base.merged(self._backlog.waiting)
        if self._summary is None:
            values = {n: np.array([row[n] for row in self._pending]) for n in self._pending[0]}
            rows = Rows(values, len(self._pending))
            self._summary = self._base.merged(Summary.of(self.intake.plan, rows))
        return self._summary

    def with_row(self, row: Mapping[str, float]) -> Ledger:
        """Add a row that `Intake.single` has passed."""
        if len(self._pending) < MAX_PENDING:
            return Ledger(self.intake, self._base, self.sources, (*self._pending, row))
        return Ledger(self.intake, self.summary, self.sources, (row,))

    def with_summary(self, more: Summary) -> Ledger:
        self._base.refuse_other_dates(more)
        if backlog := deferred(self._base, self._backlog, more):
            return Ledger(self.intake, self._base, self.sources, backlog=backlog)
        return Ledger(self.intake, self.summary.merged(more), self.sources)

    def with_sources(self, sources: Sources) -> Ledger:
        return Ledger(self.intake, self._base, sources, self._pending, self._backlog)

    def discount(self, factor: float) -> Ledger:
        if not 0 <= factor <= 1:
            raise ModelError(f"A discount factor must be from 0 to 1, not {factor}.")
        intake, summary = self.intake, self.summary.discount(factor)
        listed = any(each.discrete for each in intake.model.prior.parameters)
        if not (intake.plan.fits or intake.calls_python or listed):  # or a row may rule values out
            blocks = (
                each.weighty() if isinstance(each, Block) else each for each in summary.blocks
            )
            summary = replace(summary, blocks=tuple(each for each in blocks if each.size))
        return Ledger(intake, summary, self.sources)
