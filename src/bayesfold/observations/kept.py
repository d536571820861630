"""Rows that no statistic can replace, stored in blocks that beliefs share."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesfold.arrays import Floats, Ints

if TYPE_CHECKING:
    from bayesfold.observations.held import Held


FULL_BLOCK = 65_536  # rows; a block this large is never copied again
SAMPLE = 2_048  # rows looked at to see whether sorting out repeats would pay
REPEATS = 0.9  # it pays if the sample has fewer than this share of distinct rows
NEGLIGIBLE = 1e-15  # a row with less weight adds less than rounding does to one whole row
GROUP_TYPE: Any = np.int32  # so that rows and a regrouped copy fit in twice their columns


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

    def regrouped(self, moved: Ints, grouped: bool = True) -> Block:
        """Move each group to its place in `moved`, or leave it out if that is -1."""
        groups = moved.astype(GROUP_TYPE)[self.groups]
        block = replace(self, groups=groups if grouped else None)
        return block if groups.min() >= 0 else block.take(np.flatnonzero(groups >= 0))

    def scaled(self, factor: float) -> Block:
        return replace(self, counts=self.weights * factor)

    def weighty(self) -> Block:
        """Without the rows whose weight is negligible."""
        kept = self.weights >= NEGLIGIBLE
        return self if kept.all() else self.take(np.flatnonzero(kept))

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


def appended[Kept: (Block, Block | Held)](
    blocks: tuple[Kept, ...], more: tuple[Kept, ...]
) -> tuple[Kept, ...]:
    """Join small blocks of like size, so that few are left and no row is copied often."""
    result = list(blocks)
    for block in more:
        while result and isinstance(last := result[-1], Block) and isinstance(block, Block):
            if max(last.size, block.size) >= FULL_BLOCK or last.size > 2 * block.size:
                break
            block = joined([last, block]).distinct()
            result.pop()
        result.append(block)
    return tuple(result)


def regrouped[Kept: (Block, Block | Held)](
    blocks: Iterable[Kept], moved: Ints, grouped: bool = True
) -> tuple[Kept, ...]:
    """Each block regrouped, without those that this leaves empty."""
    return tuple(found for block in blocks if (found := block.regrouped(moved, grouped)).size)


def sampled(blocks: Sequence[Block], share: float) -> tuple[Block, ...]:
    """This share of the rows, weighted to stand for them all. Always the same ones."""
    if share >= 1:
        return tuple(blocks)
    rng, parts = np.random.default_rng(0), []
    counts = [max(1, int(block.size * share)) for block in blocks]
    # Equal weights let the kernel take one logarithm for several rows.
    even = sum(block.size for block in blocks) / sum(counts)
    for block, count in zip(blocks, counts, strict=True):
        levels = (np.arange(count) + rng.random(count)) / count
        if block.counts is None:
            rows, weight = (levels * block.size).astype(int), even
        else:  # a row that was seen very often must not be missed
            total = float(block.counts.sum())
            rows = np.searchsorted(np.cumsum(block.counts)[:-1], levels * total)
            weight = total / count
        parts.append(replace(block.take(rows), counts=np.full(count, weight)))
    return tuple(parts)


def thinned(blocks: Sequence[Block], most: int) -> tuple[Block, ...]:
    """At most `most` rows of each group, evenly spread in rank, in one block sorted by group."""
    if not blocks:
        return ()
    if len(blocks) > 1:  # thinning the large ones first keeps the copy small
        blocks = [thinned([b], most)[0] if b.size >= FULL_BLOCK else b for b in blocks]
    kept = joined(blocks)
    assert kept.groups is not None
    sizes = np.bincount(kept.groups)
    counts = np.minimum(sizes, most)
    group = np.repeat(np.arange(len(sizes)), counts)
    nth = np.arange(len(group)) - (counts.cumsum() - counts)[group]
    ranks = (sizes.cumsum() - sizes)[group] + (2 * nth + 1) * sizes[group] // (2 * counts[group])
    return (kept.take(np.lexsort([*kept.values, kept.groups])[ranks]),)
