"""Rows that no statistic can replace, stored in blocks that beliefs share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from bayesfold.arrays import Floats, Ints

FULL_BLOCK = 65_536  # rows; a block this large is never copied again
SAMPLE = 2_048  # rows looked at to see whether sorting out repeats would pay
REPEATS = 0.9  # it pays if the sample has fewer than this share of distinct rows


@dataclass(frozen=True, eq=False)
class Block:
    """`values` is (columns, rows). No `counts` means once each; no `groups`, all in group 0."""

    values: Floats
    counts: Floats | None = None
    groups: Ints | None = None

    @property
    def size(self) -> int:
        return int(self.values.shape[1])

    @property
    def weights(self) -> Floats:
        return np.ones(self.size) if self.counts is None else self.counts

    def take(self, rows: Ints | slice) -> Block:
        counts, groups = (None if a is None else a[rows] for a in (self.counts, self.groups))
        return Block(self.values[:, rows], counts, groups)  # type: ignore[arg-type]

    def distinct(self) -> Block:
        """Merge equal rows, if there are enough of them."""
        keys = self.values if self.groups is None else np.vstack([self.values, self.groups])
        if not may_repeat(keys):
            return self
        first, position = distinct_rows(keys)
        return replace(self.take(first), counts=np.bincount(position, self.counts).astype(float))


def may_repeat(keys: Floats) -> bool:
    """Whether a sample of the (columns, rows) `keys` shows many equal rows."""
    sample = keys[:, :: max(1, keys.shape[1] // SAMPLE)]
    mixed = np.sort(np.sqrt(np.arange(2.0, len(keys) + 2)) @ sample)
    return bool(np.count_nonzero(mixed[1:] != mixed[:-1]) + 1 < REPEATS * len(mixed))


def distinct_rows(keys: Floats) -> tuple[Ints, Ints]:
    """Return one row for each distinct row, and each row's position among those."""
    order = np.argsort(keys[0]) if len(keys) == 1 else np.lexsort(keys)
    ordered = keys[:, order]
    new = np.concatenate([[True], (ordered[:, 1:] != ordered[:, :-1]).any(axis=0)])
    position = np.empty(len(order), dtype=np.int64)
    position[order] = np.cumsum(new) - 1
    return order[new], position


def joined(blocks: Sequence[Block]) -> Block:
    if len(blocks) == 1:
        return blocks[0]
    counted = any(block.counts is not None for block in blocks)
    groups = [block.groups for block in blocks if block.groups is not None]
    return Block(
        np.concatenate([block.values for block in blocks], axis=1),
        np.concatenate([block.weights for block in blocks]) if counted else None,
        np.concatenate(groups) if groups else None,
    )


def appended(blocks: tuple[Block, ...], more: tuple[Block, ...]) -> tuple[Block, ...]:
    """Join small blocks of like size, so that few are left and no row is copied often."""
    result = list(blocks)
    for block in more:
        while result and result[-1].size < FULL_BLOCK and result[-1].size <= 2 * block.size:
            if block.size >= FULL_BLOCK:
                break
            block = joined([result.pop(), block]).distinct()
        result.append(block)
    return tuple(result)
