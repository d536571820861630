"""A kept term's sum over all of a summary's rows, wherever they are and however many."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from bayesfold.observations.held import Blocks, Held, apart
from bayesfold.observations.kept import Block
from bayesfold.observations.kernel import PREPARED_ROWS, RowSum
from bayesfold.observations.tiles import Tile


def row_sum(
    tile: Tile, columns: tuple[str, ...], blocks: Sequence[Block | Held], groups: int
) -> Callable[..., Any]:
    """Like `RowSum`. Each call is one round trip to each holder of rows."""
    here, away = apart(blocks)
    near = _sum_here(tile, columns, here, groups)
    if not away:
        return near

    def everywhere(*arguments: Any) -> Any:
        work = partial(_sum_there, tile, columns, groups, arguments)
        return _added([near(*arguments), *(each.fold(work, _added) for each in away)])

    return everywhere


def _sum_here(
    tile: Tile, columns: tuple[str, ...], blocks: Blocks, groups: int
) -> Callable[..., Any]:
    size = sum(block.size for block in blocks)
    if size and (groups == 1 or size <= PREPARED_ROWS):
        return RowSum(tile, columns, blocks, groups)
    return _InTurn(tile, columns, blocks, groups)


def _sum_there(
    tile: Tile, columns: tuple[str, ...], groups: int, arguments: tuple[Any, ...], blocks: Blocks
) -> Any:
    with np.errstate(all="ignore"):
        return _sum_here(tile, columns, blocks, groups)(*arguments)


@dataclass(frozen=True, eq=False)
class _InTurn:
    """Grouped rows must be sorted, which copies them. With very many, copy a part at a time."""

    tile: Tile
    columns: tuple[str, ...]
    blocks: Blocks
    groups: int

    def __call__(self, *arguments: Any) -> Any:
        total = 0.0
        for block in self.blocks:
            for start in range(0, block.size, PREPARED_ROWS):
                part = block.take(slice(start, start + PREPARED_ROWS))
                total += RowSum(self.tile, self.columns, [part], self.groups)(*arguments)
        return total


def _added(sums: list[Any]) -> Any:
    with np.errstate(all="ignore"):
        return sum(sums)
