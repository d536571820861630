"""The sum over kept rows of a function of point and row, on tiles that fit the cache."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bayesfold.arrays import Floats, Ints, stacked
from bayesfold.model.operations import times
from bayesfold.model.program import Program
from bayesfold.observations.factored import factored_sums
from bayesfold.observations.kept import Block, distinct_rows, joined, may_repeat
from bayesfold.observations.tile_derivatives import tile_derivatives
from bayesfold.observations.tiles import TILE_CELLS, Tile
from bayesfold.threads import in_threads, silently

TILE_ROWS = 8_192  # so that a tile has several points, and a row is loaded once for them all
PIECE_CELLS = 2**17  # with many columns, fewer rows: they stay in the cache for the next tile
JOB_CELLS = 1_000_000  # about a millisecond: less is not worth handing to a thread
PREPARED_ROWS = 1_000_000  # past this, functions of the row are recomputed, to save memory
FEW_ROWS = 24  # with fewer, NumPy's inner loop should run over the points
MANY_ROWS, FOLDS = 64, (8, 4)  # with that many, one log of a product of eight beats eight logs...
FOLDED_CELLS = 2_000  # ...and so many products are worth folding again, if none could overflow
LARGE_GROUP = 512  # rows; a group this large fills tiles by itself


@dataclass(frozen=True, eq=False)
class RowSum:
    """Called with the groups and the tile's functions of the point, it returns each weighted sum.

    `groups` is how many there are. With several, the arguments are shaped (members, points) and
    the groups (members, 1).
    """

    tile: Tile
    columns: tuple[str, ...]
    blocks: Sequence[Block]
    groups: int

    def __call__(self, group: Any, *of_point: Any) -> Any:
        if self.groups == 1 and self.tile.residual is not None:
            ready = [piece for piece in self._pieces if not isinstance(piece, Block)]
            if ready and (found := factored_sums(self.tile, ready, of_point)) is not None:
                return found
        points = stacked([*of_point, group])[:-1] if self.groups > 1 else stacked(of_point)
        return self._total(group, points, 0)

    def derivatives(self, group: Any, points: Floats, directions: Floats | None) -> Floats:
        """From (f, members, points) functions of the point to (scales, lines, members, points).

        The lines are each sum and its f slopes. If the functions have slopes along k `directions`,
        shaped (f, k, members, points), the k * k second derivatives along those follow.
        """
        lines = 1 + len(points)
        if directions is not None:
            points = np.concatenate([points, directions.reshape(-1, *points.shape[1:])])
            lines += directions.shape[1] ** 2
        return self._total(group, points, lines).reshape(-1, lines, *points.shape[1:])

    def _total(self, group: Any, points: Floats, lines: int) -> Floats:
        """Here and below, `lines` counts those of `derivatives`, or is 0 for the sums alone."""
        if self.groups > 1:
            return self._by_group(np.ravel(group), points, lines)
        sums = self._sum(points.reshape(len(points), -1), self._pieces, lines)
        return sums.reshape(-1, *points.shape[1:])

    @cached_property
    def _pieces(self) -> list[Floats | Block]:
        """The rows in pieces of a tile's length, ready for use unless there are very many."""
        if sum(block.size for block in self.blocks) <= PREPARED_ROWS:
            return _cut(self._merged(self._of_rows(joined(self.blocks))[0]))
        length = _piece_rows(len(self.tile.of_row))
        starts = [(b, start) for b in self.blocks for start in range(0, b.size, length)]
        return [block.take(slice(start, start + length)) for block, start in starts]

    def _of_rows(self, block: Block) -> tuple[Floats, Ints | None]:
        """The tile's functions of the row, and the groups, without the rows of no weight."""
        computed = self.tile.row_program(dict(zip(self.columns, block.values, strict=True)))
        rows = np.empty((len(computed), block.size))
        for line, values in zip(rows, computed, strict=True):
            line[:] = values
        if block.counts is not None:
            rows[-self.tile.scales :] *= block.counts
        used = rows[-self.tile.scales :].any(axis=0)
        if used.all():
            return rows, block.groups
        return np.compress(used, rows, axis=1), None if block.groups is None else block.groups[used]

    def _merged(self, rows: Floats) -> Floats:
        """Rows that differ only in columns that this term does not read become one."""
        keys, weights = rows[: -self.tile.scales], rows[-self.tile.scales :]
        if rows.shape[1] < FEW_ROWS or not may_repeat(keys):
            return rows
        first, position = distinct_rows(keys)
        return np.vstack([keys[:, first], *(np.bincount(position, w) for w in weights)])

    def _sum(self, points: Floats, pieces: Sequence[Floats | Block], lines: int) -> Floats:
        """(functions, points) to (scales, points)."""
        count = points.shape[1]

        def work(job: tuple[Floats | Block, slice]) -> Floats:
            rows = self._of_rows(job[0])[0] if isinstance(job[0], Block) else job[0]
            part = points[:, job[1]]
            if lines:
                return self._differentiated(part, rows, lines)
            return silently(lambda part: self._tiles(part, rows), part)

        sizes = [p.size if isinstance(p, Block) else p.shape[1] for p in pieces]
        if len(sizes) == 1 and count * sizes[0] <= JOB_CELLS:
            return work((pieces[0], slice(None)))
        steps = [max(1, JOB_CELLS // max(size, 1)) for size in sizes]
        jobs = [
            (piece, slice(start, start + step))
            for piece, step in zip(pieces, steps, strict=True)
            for start in range(0, count, step)
        ]
        threaded = count * sum(sizes) > 2 * JOB_CELLS and not self.tile.opaque
        sums = np.zeros((self.tile.scales * max(lines, 1), count))
        for job, part in zip(
            jobs, in_threads(work, jobs) if threaded else map(work, jobs), strict=True
        ):
            sums[:, job[1]] += part
        return sums

    def _differentiated(self, points: Floats, rows: Floats, lines: int) -> Floats:
        sums = np.zeros((self.tile.scales * lines, points.shape[1]))
        step = max(1, TILE_CELLS // max(rows.shape[1] * self._depth(points), 1))
        for start in range(0, points.shape[1] if rows.size else 0, step):
            found = tile_derivatives(
                self.tile, points[:, None, start : start + step], rows[:, None]
            )
            sums[:, start : start + step] = found.reshape(len(sums), -1)
        return sums

    def _depth(self, points: Floats) -> int:
        """How many numbers a cell holds: one more for each direction."""
        return len(points) // len(self.tile.of_point)

    def _tiles(self, points: Floats, rows: Floats) -> Floats:
        """Return (scales, points)."""
        tile, weights = self.tile, rows[-self.tile.scales :]
        if not (points.size and rows.size):
            return np.zeros((tile.scales, points.shape[1]))
        even = 1.0 if tile.coarse else weights[:, :1]  # a larger weight would magnify rounding
        if not tile.factors or rows.shape[1] < MANY_ROWS or (weights != even).any():
            return self._weighted(points, rows)
        logs = np.concatenate([*map(_log_of_products, self._cells(tile.factors, points, rows))])
        sums = weights[:, :1] * logs
        # A product may overflow, or be so near 1 that it loses digits.
        if not (exact := (logs > 1e-4 * rows.shape[1]) & (logs < np.inf)).all():
            sums[:, ~exact] = self._weighted(points[:, ~exact], rows)
        return sums

    def _weighted(self, points: Floats, rows: Floats) -> Floats:
        weights = rows[-self.tile.scales :]
        return np.concatenate([weights @ x for x in self._cells(self.tile.body, points, rows)], 1)

    def _cells(self, program: Program, points: Floats, rows: Floats) -> Iterator[Floats]:
        """Yield the (rows, points) results for a tile of points at a time."""
        tile, step = self.tile, max(1, TILE_CELLS // rows.shape[1])
        across = rows.shape[1] < max(FEW_ROWS, min(step, points.shape[1])) and not tile.opaque
        values = {f"r{n}": rows[n, :, None] if across else rows[n] for n in tile.read_rows}
        for start in range(0, points.shape[1], step):
            part = points[:, start : start + step]
            for n in tile.read:
                values[f"p{n}"] = part[n] if across else part[n, :, None]
            for n, (of_point, of_row) in enumerate(tile.products):
                left, right = part[of_point], rows[of_row]
                values[f"m{n}"] = right.T @ left if across else left.T @ right
            [cells] = program(values)
            yield cells if across else cells.T

    @cached_property
    def _sorted(self) -> tuple[Floats, Ints]:
        """The rows in the order of their groups, and where each group starts."""
        rows, groups = self._of_rows(joined(self.blocks))
        assert groups is not None
        order = np.argsort(groups, kind="stable")
        return rows[:, order], np.searchsorted(groups[order], np.arange(self.groups + 1))

    def _by_group(self, group: Ints, points: Floats, lines: int) -> Floats:
        """(functions, members, points) to (scales, members, points)."""
        rows, starts = self._sorted
        sizes = starts[group + 1] - starts[group]
        result = np.zeros((self.tile.scales * max(lines, 1), *points.shape[1:]))
        alone = sizes >= (1 if self.tile.opaque else LARGE_GROUP)
        for each in np.unique(group[alone]):
            members = group == each
            flat = points[:, members].reshape(len(points), -1)
            pieces = _cut(rows[:, starts[each] : starts[each + 1]])
            sums = self._sum(flat, pieces, lines)
            result[:, members] = sums.reshape(len(result), -1, points.shape[2])
        # The others are padded, in classes of like size, so that little work is wasted.
        classes = np.where(alone | (sizes == 0), -1, 3 * np.log2(np.maximum(sizes, 1))).astype(int)
        for size_class in np.unique(classes[classes >= 0]):
            alike = np.flatnonzero(classes == size_class)
            depth = np.arange(sizes[alike].max())[:, None]
            step = max(1, TILE_CELLS // (len(depth) * points.shape[2] * self._depth(points)))
            for start in range(0, len(alike), step):
                members = alike[start : start + step]
                padded = rows[:, starts[group[members]] + np.minimum(depth, sizes[members] - 1)]
                padded[-self.tile.scales :] *= depth < sizes[members]
                if lines:
                    found = tile_derivatives(self.tile, points[:, members], padded.mT)
                    result[:, members] = found.reshape(-1, *found.shape[2:])
                else:
                    result[:, members] = self._padded(points[:, members], padded[..., None])
        return result

    def _padded(self, points: Floats, rows: Floats) -> Any:
        """From (functions, members, points) and (functions, rows, members, 1)."""
        tile = self.tile
        values = {f"p{n}": points[n] for n in tile.read} | {f"r{n}": r for n, r in enumerate(rows)}
        for n, (of_point, of_row) in enumerate(tile.products):
            values[f"m{n}"] = np.einsum("kmp,krm->rmp", points[of_point], rows[of_row, ..., 0])
        [cells] = tile.body(values)
        return [times(weights, cells).sum(axis=0) for weights in rows[-tile.scales :]]


def _log_of_products(factors: Floats) -> Floats:
    """Each point's sum of the logs of (rows, points) factors, with one log for several rows."""
    for fold in FOLDS:
        rest = len(factors) % fold
        products = factors[rest:].reshape(fold, -1, factors.shape[1]).prod(axis=0)
        products[:rest] *= factors[:rest]
        factors = products = products.astype(float, copy=False)
        if len(products) < 2 * fold or products.size < FOLDED_CELLS or not products.max() < 1e60:
            break
    return np.asarray(np.log(factors, out=factors).sum(axis=0))


def _piece_rows(functions: int) -> int:
    return min(TILE_ROWS, max(PIECE_CELLS // functions, math.isqrt(TILE_CELLS)))


def _cut(rows: Floats) -> list[Floats | Block]:
    length = _piece_rows(len(rows))
    return [rows[:, start : start + length] for start in range(0, rows.shape[1], length)]
