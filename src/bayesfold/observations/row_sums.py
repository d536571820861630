"""The sum over kept rows, wherever they are held."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import methodcaller
from typing import Any

import numpy as np

from bayesfold.arrays import Floats
from bayesfold.observations.held import Blocks, Held, apart
from bayesfold.observations.kept import Block
from bayesfold.observations.kernel import PREPARED_ROWS, RowSum
from bayesfold.observations.tiles import Tile

Task = Callable[[RowSum], Any]


@dataclass(frozen=True, eq=False)
class RowSums:
    """Like `RowSum`. Each call is one round trip to each holder of rows."""

    tile: Tile
    columns: tuple[str, ...]
    blocks: Sequence[Block | Held]
    groups: int

    def __call__(self, *arguments: Any) -> Any:
        return self._everywhere(methodcaller("__call__", *arguments))

    def derivatives(self, group: Any, points: Floats, directions: Floats | None) -> Any:
        return self._everywhere(methodcaller("derivatives", group, points, directions))

    @cached_property
    def _apart(self) -> tuple[Blocks, tuple[Held, ...]]:
        return apart(self.blocks)

    @cached_property
    def _whole(self) -> RowSum | None:
        """Grouped rows must be sorted, which copies them, so very many go a part at a time."""
        here = self._apart[0]
        size = sum(block.size for block in here)
        at_once = size and (self.groups == 1 or size <= PREPARED_ROWS)
        return RowSum(self.tile, self.columns, here, self.groups) if at_once else None

    def _here(self, task: Task) -> Any:
        if self._whole is not None:
            return task(self._whole)
        parts = (
            block.take(slice(start, start + PREPARED_ROWS))
            for block in self._apart[0]
            for start in range(0, block.size, PREPARED_ROWS)
        )
        return _added(task(RowSum(self.tile, self.columns, [part], self.groups)) for part in parts)

    def _everywhere(self, task: Task) -> Any:
        if not (away := self._apart[1]):
            return self._here(task)
        work = partial(_there, replace(self, blocks=()), task)
        return _added([self._here(task), *(each.fold(work, _added) for each in away)])


def _there(empty: RowSums, task: Task, blocks: Blocks) -> Any:
    with np.errstate(all="ignore"):
        return replace(empty, blocks=blocks)._here(task)


def _added(sums: Iterable[Any]) -> Any:
    with np.errstate(all="ignore"):
        return sum(sums)
