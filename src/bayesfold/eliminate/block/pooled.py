"""A block that works from its rows' `Products`, and visits the rows only to save digits."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from bayesfold.arrays import EPSILON, Flags, Floats
from bayesfold.eliminate.block.block import SETTLED, TILE_CELLS, Block, Given, over_tiles
from bayesfold.eliminate.block.cholesky import Factor, backwards, inverted
from bayesfold.eliminate.block.products import Products, Reduced

FAR = 1e12  # a sum of squares this large is far from any mode, and needs only its first digits
GAIN = 300.0  # times the determinant's rounding, which a visit to the rows would not mend


@dataclass(frozen=True, kw_only=True)
class _Factor(Factor):
    """Its `coupling` is each group's gains, which go with the `products` and their `scales`."""

    coupling: Floats = field(kw_only=False)
    products: Products
    scales: Floats

    def _coupled(self, scores: Floats, transposed: bool, offset: float = 0.0) -> Floats:
        products, tail = self.products, scores.shape[1:]
        width, size, groups, _ = self.coupling.shape
        cells = tail[0] * tail[1]
        if transposed:
            own = np.einsum("wagp,wgps->agps", self.coupling, scores.reshape(width, groups, *tail))
            sums = products.coupling.T @ own.reshape(size * groups, cells)
            return products.gathered(sums.reshape(len(sums), *tail) * self.scales[..., None])[
                -2::-1
            ]
        columns = np.concatenate([scores[::-1], np.full((1, *tail), offset)])[products.targets]
        columns *= self.scales[..., None]
        own = products.coupling @ columns.reshape(len(columns), cells)
        own = own.reshape(size, groups, *tail)
        return np.reshape(np.einsum("wagp,agps->wgps", self.coupling, own), (width * groups, *tail))


class Pooled(Block):
    """Where its rows cannot be pooled, or that would lose digits, it is an ordinary block."""

    def _rough(self, found: Reduced) -> Flags:
        far = found.squares > FAR * np.maximum(found.lost / 1e3, 1)
        return ~((found.lost <= self.slack + GAIN * found.rounding) | far)

    @cached_property
    def _products(self) -> Products | None:
        plain = self.exact and len(self.terms) == 1 and not self._spectral
        return Products.of(self.terms[0], self.prior) if plain else None

    @cached_property
    def tile(self) -> int:
        if not self._products:
            return super().tile
        return max(1, TILE_CELLS // (self.rows + self.layout.size + self._products.cells // 2))

    @property
    def cost(self) -> float:
        return self._products.cost if self._products else super().cost

    def _mass(self, point: Mapping[str, Floats], found: Reduced) -> tuple[Floats, Floats, Floats]:
        """The last three fields of a `Given`."""
        alone = self._alone(point)[0] + self._constant
        rounding = found.rounding + found.lost + found.last_bits + 4 * EPSILON * np.abs(alone)
        return alone - (found.squares + found.log_determinant) / 2, alone, rounding

    def total(self, points: Floats) -> tuple[Floats, Floats]:
        if not (products := self._products):
            return super().total(points)
        count, step = points.shape[1], max(1, TILE_CELLS // products.cells)
        logs, errors = np.empty((2, count))
        rough = np.empty(count, dtype=bool)

        def fill(part: slice) -> None:
            point = dict(zip(self.shared, points[:, part], strict=True))
            found = products.at(point, len(logs[part]))
            logs[part], _, errors[part] = self._mass(point, found)
            rough[part] = self._rough(found)

        over_tiles(fill, [slice(n, n + step) for n in range(0, count, step)], count * self.cost)
        if rough.any():
            logs[rough], errors[rough] = super().total(points[:, rough])
        return logs, errors

    def given(self, points: Floats, start: Floats | None = None, settled: float = SETTLED) -> Given:
        products, point = self._products, dict(zip(self.shared, points, strict=True))
        if not products or self._rough(found := products.at(point, points.shape[1])).any():
            return super().given(points, start, settled)
        own, gains = (x.take(products.kind, axis=2) for x in (found.own, found.gains))
        inverses = inverted(found.lower[:-1, :-1])
        factor = _Factor(
            self.layout,
            own,
            gains,
            backwards(inverses),
            found.log_determinant,
            found.rounding,
            products=products,
            scales=found.scales,
        )
        dense = -np.einsum("jkp,jp->kp", inverses, found.lower[-1, :-1])[::-1, :, None]
        mode = np.concatenate([dense, factor._own(-factor._coupled(dense, False, 1.0), True)])
        return Given(point, [], mode, factor, *self._mass(point, found))
