"""Kept rows that are held elsewhere. Work goes to them, and only its results come back."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from bayesfold.arrays import Ints
from bayesfold.errors import DataError
from bayesfold.observations.kept import Block, joined, regrouped, sampled

Blocks = tuple[Block, ...]

SAMPLE_ROWS = 2_048  # come home for the search for modes, which wants no more
GATHER_BYTES = 1 << 30  # saving needs a few times this in memory, which a laptop still has


class Holder(ABC):
    """Blocks of rows in several shares, such as one for each partition on a cluster."""

    @abstractmethod
    def fold[Answer](
        self, work: Callable[[Blocks], Answer], combine: Callable[[list[Answer]], Answer]
    ) -> Answer:
        """Do `work` where each share is, and `combine` the answers, always in the same order."""


@dataclass(frozen=True, eq=False)
class Held:
    """Stands among a summary's blocks for the rows of a holder, which have `width` columns.

    For each of the holder's groups, `sizes` has its number of rows, and `moved` its position in
    the summary, or -1 if it is left out. The rows' weights are multiplied by `factor`.
    """

    holder: Holder
    width: int
    sizes: Ints
    moved: Ints | None = None
    grouped: bool = True
    factor: float = 1.0

    def __reduce__(self) -> tuple[Any, ...]:
        whole = joined(gathered([self]))
        return Block, (whole.values, whole.counts, whole.groups)

    @cached_property
    def size(self) -> int:
        return int((self.sizes if self.moved is None else self.sizes[self.moved >= 0]).sum())

    def regrouped(self, moved: Ints, grouped: bool = True) -> Held:
        now = np.arange(len(self.sizes)) if self.moved is None else self.moved
        both = np.where(now >= 0, moved[now], -1)
        return replace(self, moved=both, grouped=grouped)

    def scaled(self, factor: float) -> Held:
        return replace(self, factor=self.factor * factor)

    def fold[Answer](
        self, work: Callable[[Blocks], Answer], combine: Callable[[list[Answer]], Answer]
    ) -> Answer:
        """As the holder's, with the rows grouped and weighted as the summary has them."""
        return self.holder.fold(
            partial(_as_summarised, work, self.moved, self.grouped, self.factor), combine
        )

    @cached_property
    def sample(self) -> Blocks:
        """Some rows, weighted to stand for them all. If there are few, it is all of them."""
        return self.fold(partial(sampled, share=SAMPLE_ROWS / self.size), chained)


def _as_summarised[Answer](
    work: Callable[[Blocks], Answer],
    moved: Ints | None,
    grouped: bool,
    factor: float,
    blocks: Blocks,
) -> Answer:
    if moved is not None:
        blocks = regrouped(blocks, moved, grouped)
    return work(blocks if factor == 1 else tuple(block.scaled(factor) for block in blocks))


def chained(parts: Iterable[Blocks]) -> Blocks:
    return tuple(block for part in parts for block in part)


def apart(blocks: Iterable[Block | Held]) -> tuple[Blocks, tuple[Held, ...]]:
    """The rows that are here, and the rest. A holder's rows are here if its sample has them all."""
    here: list[Block] = []
    away = []
    for block in blocks:
        if isinstance(block, Block):
            here.append(block)
        elif block.size <= SAMPLE_ROWS:
            here += block.sample
        else:
            away.append(block)
    return tuple(here), tuple(away)


def gathered(blocks: Iterable[Block | Held]) -> Blocks:
    """Every row, brought here."""
    here, away = apart(blocks)
    size = sum(8 * each.size * each.width for each in away)
    if size > GATHER_BYTES:
        raise DataError(
            f"This belief keeps {sum(each.size for each in away):,} rows on the cluster "
            f"({size / 2**20:,.0f} MiB), and saving gathers at most {GATHER_BYTES / 2**20:,.0f} "
            "MiB. Save its summary() or sample() instead, or round the data so that rows repeat."
        )
    return here + chained(each.fold(tuple, chained) for each in away)
