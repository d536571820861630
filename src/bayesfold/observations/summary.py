"""All that a belief keeps of its rows. Summaries merge, so order and batching do not matter."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from bayesfold.arrays import Floats, Ints, stacked
from bayesfold.errors import DataError
from bayesfold.model.expression import ONE
from bayesfold.observations.digests import Digests, digests_of
from bayesfold.observations.held import Held
from bayesfold.observations.kept import GROUP_TYPE, Block, appended, regrouped
from bayesfold.observations.labels import united
from bayesfold.observations.misspellings import Vocabulary
from bayesfold.observations.plan import Plan
from bayesfold.observations.segments import Segments
from bayesfold.observations.squares import Squares, take_or

if TYPE_CHECKING:
    import polars as pl

EXAMPLES = 8  # rows at which a saved belief notes the values of its Python functions


@dataclass(frozen=True, eq=False)
class Rows:
    """Checked rows, as the numbers that a likelihood's expressions read.

    With `labels`, one line for each group, `groups` gives each row's line there.
    If they are `weighted`, `counts` are their weights, and each is one observation.
    """

    values: Mapping[str, Floats]
    size: int
    counts: Floats | None = None
    labels: pl.DataFrame | None = None
    groups: Ints | None = None
    weighted: bool = False


@dataclass(frozen=True, eq=False)
class Summary:
    """Every array has one line for each group. Without `labels` there is exactly one group.

    The columns of `sums` follow `Plan.summed`, and those of `maxima` follow `Plan.ceilings`.
    `rows` counts observations; the first of `sums` is their weight, which differs if they are
    `discounted`. Rows that came with weights are that too, and are also `weighted`.
    `digests` are equal where the observed values were, in whatever order they came, and
    `given` has the like for each of `Plan.given`, unless some rows were saved without it.
    `examples`, (columns, rows), are a few rows of `Plan.exemplified`, from any of the groups.
    `dated` names the columns of numbers that are dates.
    """

    rows: Floats
    sums: Floats
    maxima: Floats
    squares: tuple[Squares, ...]
    digests: Digests
    blocks: tuple[Block | Held, ...] = ()
    labels: pl.DataFrame | None = None
    skipped: int = 0
    discounted: bool = False
    given: Mapping[str, Digests] = field(default_factory=dict)
    examples: Floats | None = None
    vocabulary: Vocabulary = field(default_factory=Vocabulary)
    dated: frozenset[str] = frozenset()
    weighted: bool = False

    @classmethod
    def empty(cls, plan: Plan, labels: pl.DataFrame | None = None) -> Summary:
        count = 1 if labels is None else len(labels)
        sizes = [len(square.slopes) for square in plan.squares]
        return cls(
            np.zeros(count),
            np.zeros((count, len(plan.summed))),
            np.full((count, len(plan.ceilings)), -np.inf),
            tuple(Squares(*(np.zeros((count, *[k] * n)) for n in (0, 1, 1, 2))) for k in sizes),
            np.zeros(count, dtype=np.uint64),
            labels=labels,
            given={name: np.zeros(count, dtype=np.uint64) for name in plan.given},
        )

    @classmethod
    def of(cls, plan: Plan, rows: Rows) -> Summary:
        segments = Segments(rows.groups, 1 if rows.labels is None else len(rows.labels))
        count = segments.total(rows.counts, rows.size)
        results = iter(plan.of_row(rows.values))
        with np.errstate(all="ignore"):
            sums = [
                segments.sum(x, rows.counts) if np.ndim(x) else x * count
                for _, x in zip(plan.summed, results, strict=False)
            ]
            maxima = [segments.max(next(results)) for _ in plan.ceilings]
            squares = []
            for square in plan.squares:
                scale, weights = next(results), rows.counts
                if square.scale.row is not ONE:
                    weights = scale * (np.ones(rows.size) if weights is None else weights)
                columns = stacked([next(results) for _ in square.slopes])
                squares.append(Squares.of(columns, weights, segments))
        blocks: tuple[Block, ...] = ()
        if plan.kept_columns:
            values = np.array([rows.values[name] for name in plan.kept_columns])
            groups = None if rows.groups is None else rows.groups.astype(GROUP_TYPE)
            blocks = (Block(values, rows.counts, groups).distinct(),)
        shaped = np.array(maxima).reshape(len(maxima), segments.count).T
        repeats = None if rows.weighted else rows.counts
        digests, given = digests_of(plan.observed, plan.given, rows.values, repeats, segments)
        seen = segments.total(None, rows.size) if rows.weighted else count
        statistics = seen, np.array(sums).T, shaped, tuple(squares), digests
        examples = _examples([rows.values[name] for name in plan.exemplified])
        found = cls(*statistics, blocks, rows.labels, given=given, examples=examples)
        return replace(found, discounted=True, weighted=True) if rows.weighted else found

    @property
    def size(self) -> int:
        """The number of groups."""
        return len(self.rows)

    @property
    def digest(self) -> int:
        return int(self.digests.sum())

    def merged(self, other: Summary) -> Summary:
        """Groups keep their positions here, and new ones follow."""
        if not other.size:  # it has no labels, so their type must not count
            return replace(self, skipped=self.skipped + other.skipped)
        self.refuse_other_dates(other)
        first = self
        if self.labels is not None and other.labels is not None:
            labels, position = (
                united(self.labels, other.labels)
                if self.size
                else (other.labels, np.arange(other.size))
            )
            first = self.placed(np.arange(self.size), labels)
            other = other.placed(position, labels)
        examples = [each.examples for each in (first, other) if each.examples is not None]
        return Summary(
            first.rows + other.rows,
            first.sums + other.sums,
            np.maximum(first.maxima, other.maxima),
            tuple(map(Squares.merged, first.squares, other.squares, strict=True)),
            first.digests + other.digests,
            appended(first.blocks, other.blocks),
            first.labels,
            first.skipped + other.skipped,
            first.discounted or other.discounted,
            {name: x + other.given[name] for name, x in first.given.items() if name in other.given},
            _examples(np.hstack(examples)) if examples else None,
            first.vocabulary.merged(other.vocabulary),
            first.dated | other.dated,
            first.weighted or other.weighted,
        )

    def refuse_other_dates(self, other: Summary) -> None:
        if self.dated != other.dated and self.rows.any() and other.rows.any():
            raise DataError(
                f"Column {min(self.dated ^ other.dated)} has dates in some rows and plain numbers "
                "in others, as when a spreadsheet loses a format. Give dates throughout."
            )

    def placed(self, position: Ints, labels: pl.DataFrame) -> Summary:
        """Move each group to its `position` among `labels`. The other groups have no rows."""
        source = np.full(len(labels), -1)
        source[position] = np.arange(self.size)
        blocks = self.blocks
        if not np.array_equal(position, np.arange(self.size)):
            blocks = regrouped(blocks, position)
        return self._take(source, blocks, labels)

    def part(self, positions: Ints) -> Summary:
        """These groups, in this order, without labels."""
        moved = np.full(self.size, -1)
        moved[positions] = np.arange(len(positions))
        blocks = appended((), regrouped(self.blocks, moved, grouped=len(positions) > 1))
        return replace(self._take(positions, blocks, None), skipped=0)

    def labelled_part(self, positions: Ints, columns: Sequence[str]) -> Summary:
        """These groups, with these of their labels, which must still tell them apart."""
        assert self.labels is not None
        moved = np.full(self.size, -1)
        moved[positions] = np.arange(len(positions))
        blocks, labels = appended((), regrouped(self.blocks, moved)), self.labels[positions]
        return replace(self._take(positions, blocks, labels.select(columns)), skipped=0)

    def _take(
        self, source: Ints, blocks: tuple[Block | Held, ...], labels: pl.DataFrame | None
    ) -> Summary:
        return replace(
            self,
            rows=take_or(self.rows, source, 0.0),
            sums=take_or(self.sums, source, 0.0),
            maxima=take_or(self.maxima, source, -np.inf),
            squares=tuple(square.take(source) for square in self.squares),
            digests=take_or(self.digests, source, 0),
            given={name: take_or(x, source, 0) for name, x in self.given.items()},
            blocks=blocks,
            labels=labels,
        )

    def discount(self, factor: float) -> Summary:
        """Raise the likelihood to the power `factor`. What a row rules out stays out, unless 0."""
        blocks = tuple(block.scaled(factor) for block in self.blocks)
        return replace(
            self,
            sums=self.sums * factor,
            maxima=self.maxima if factor else np.full_like(self.maxima, -np.inf),
            squares=tuple(square.scaled(factor) for square in self.squares),
            blocks=blocks if factor else (),
            discounted=self.discounted or (factor != 1 and bool(self.rows.any())),
        )


def _examples(columns: Sequence[Floats] | Floats) -> Floats | None:
    """The rows with each column's extremes, and a few from first to last."""
    if not len(columns):
        return None
    spread = np.linspace(0, len(columns[0]) - 1, EXAMPLES).astype(int)
    rows = np.unique([*spread, *(end(x) for x in columns for end in (np.argmin, np.argmax))])
    return np.array([x[rows] for x in columns])


def merged_in_turn(first: Summary, others: Iterable[Summary]) -> Summary:
    """A merge costs as much as its groups, so a few new ones wait until they are a fair share."""
    waiting = [first]
    for summary in others:
        while waiting and waiting[-1].size <= 2 * summary.size:
            summary = waiting.pop().merged(summary)
        waiting.append(summary)
    summary = waiting.pop()
    while waiting:
        summary = waiting.pop().merged(summary)
    return summary
