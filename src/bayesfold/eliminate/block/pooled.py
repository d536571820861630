"""Normal rows whose slopes are each a column times a scale, summed once into the columns' products.

Groups of the main effect that have the same Gram matrix are of one kind. They share a factor, and
what they take from the other columns is summed beforehand, so a point visits no row and no group.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from bayesfold.arrays import EPSILON, Flags, Floats, Ints
from bayesfold.eliminate.block.block import SETTLED, TILE_CELLS, Block, Given, Rows, over_tiles
from bayesfold.eliminate.block.cholesky import (
    SMALL,
    Factor,
    backwards,
    inverse_factors,
    inverted,
    lower_factors,
)
from bayesfold.eliminate.block.design import Forms, factored
from bayesfold.model.expression import ONE
from bayesfold.model.functions import sqrt
from bayesfold.model.program import Program

MOST_PRODUCTS = 2e7  # that are kept: 240 MB
ALIKE = 2.0**-44  # Gram matrices this close differ by rounding
FAR = 1e12  # a sum of squares this large is far from any mode, and needs only its first digits
GAIN = 300.0  # times the determinant's rounding, which a visit to the rows would not mend


@dataclass(frozen=True)
class Reduced:
    """The block at some points. Arrays end in (kinds, points), or in the points.

    `gains` has, for each line of the main effect, its coupling for a unit of each own column.
    `lower` factors the rest, whose last line is the offset's. Cancellation may have `lost` that
    much of the sum of `squares`.
    """

    own: Floats
    gains: Floats
    scales: Floats
    lower: Floats
    log_determinant: Floats
    squares: Floats
    rounding: Floats
    lost: Floats
    last_bits: Floats


class Products:
    """The main effect has its own columns. Each other column adds to one of `targets`.

    Those count the dense scores backwards, and then the offset.
    """

    def __init__(self, rows: Rows, prior: Floats) -> None:
        forms, layout, self._size = rows.forms, rows.forms.layout, rows.size
        dense, offsets = layout.dense, factored(forms.offset)
        slopes = [*forms.shared, *forms.scattered, *offsets]
        positions = [*range(len(forms.shared)), *forms.positions, *[-1] * len(offsets)]
        moving = [each.coefficient if each.coefficient.parameters else ONE for each in slopes]
        scales = {scale: n for n, scale in enumerate(dict.fromkeys([ONE, *moving]))}
        self._scales = Program(*(scale * sqrt(rows.bend) for scale in scales))
        fixed = (
            s.row * (s.coefficient if x is ONE else ONE)
            for s, x in zip(slopes, moving, strict=True)
        )
        own: dict[bytes, int] = {}
        places, keys, values = [], [], []
        self.group = np.zeros(forms.rows, dtype=int)
        for at, scale, x in zip(positions, moving, Program(*fixed)(forms.columns), strict=True):
            at, x = at + np.zeros(forms.rows, dtype=int), np.ravel(x) + np.zeros(forms.rows)
            if at[0] >= dense:
                line, self.group = np.divmod(at - dense, layout.groups)
                places.append((own.setdefault(x.tobytes(), len(own)), line[0], scales[scale]))
            else:
                keys.append((dense - 1 - at) * len(scales) + scales[scale])
                values.append(x)
        self._mixing = np.zeros((len(own), layout.width, len(scales)))
        np.add.at(self._mixing, tuple(np.array(places, dtype=int).reshape(-1, 3).T), 1)
        used = np.zeros((dense + 1, len(scales)), dtype=bool)
        used.flat[np.concatenate(keys)] = True
        used[:, 0] |= ~used.any(axis=1)
        self.targets, self._scale_of = np.argwhere(used).T
        self._starts = np.searchsorted(self.targets, np.arange(dense + 1))
        others = _by_row(
            np.transpose(values), used.cumsum()[np.transpose(keys)] - 1, len(self.targets)
        )
        columns = np.frombuffer(b"".join(own)).reshape(len(own), forms.rows)
        lines = self.group[:, None] + layout.groups * np.arange(len(own))
        self.crossed = _by_row(columns.T, lines, len(own) * layout.groups).T.tocsr() @ others
        self._gram = others.T @ others
        self._prior = np.append(prior[:dense][::-1], 1.0)[:, None]  # so that no pivot is zero
        self._own_prior = prior[dense :: layout.groups or 1, None, None]
        self._sort(columns, layout.groups)

    def _sort(self, columns: Floats, groups: int) -> None:
        """Find the kinds, and how far a group's Gram matrix may be from its kind's."""
        size = len(columns)
        grams = np.array([np.bincount(self.group, a * b, groups) for a in columns for b in columns])
        grams = grams.reshape(size, size, groups)
        lengths = np.sqrt(np.einsum("aag->ag", grams)) + 1e-150
        units = lengths * lengths[:, None]
        marks = np.vstack([np.log(lengths), *(grams / units)])
        _, first, self.kind, self._counts = np.unique(np.rint(marks / ALIKE), True, True, True, 1)
        self._grams = grams[..., first]
        self._unit = 4 * EPSILON + (abs(grams - self._grams[..., self.kind]) / units).max(initial=0)

    @cached_property
    def entries(self) -> int:
        """At most this many products are kept."""
        met = np.diff(self.crossed.indptr).reshape(len(self._grams), len(self.kind)).sum(axis=0)
        return int(min(met @ met.astype(float), self._grams.size * len(self.targets) ** 2))

    @cached_property
    def _products(self) -> Any:
        """From a weight for each pair of own columns in each kind, and a last 1, to the lower
        triangle of the rest."""
        size, kinds, count = len(self._grams), len(self._counts), len(self.targets)
        crossed, gram, groups = self.crossed.tocoo(), self._gram.tocoo(), len(self.kind)
        own, group = np.divmod(crossed.row, groups or 1)
        column, width = own * count + crossed.col, size * count
        by_kind = (
            (crossed.data, (self.kind[group] * width + column, group)),
            (kinds * width, groups),
        )
        whole = (crossed.data, (group, column)), (groups, width)
        sums = (sparse.csr_array(*by_kind) @ sparse.csr_array(*whole)).tocoo()
        (line, i), (b, j) = np.divmod(sums.row, count), np.divmod(sums.col, count)
        kind, a = np.divmod(line, size or 1)
        i, j = np.append(i, gram.row), np.append(j, gram.col)
        lower = self.targets[i] >= self.targets[j]
        weights = np.append((a * size + b) * kinds + kind, np.full(gram.nnz, self._grams.size))
        found = np.append(-sums.data, gram.data)[lower], ((i * count + j)[lower], weights[lower])
        return _quickest(sparse.coo_array(found, (count**2, self._grams.size + 1)))

    @cached_property
    def _lengths(self) -> Floats:
        return np.reshape(np.sqrt(self._gram.diagonal()), (-1, 1))

    @cached_property
    def coupling(self) -> Any:
        return _quickest(self.crossed)

    @property
    def cells(self) -> int:
        """In the arrays for one point."""
        return 2 * len(self.targets) ** 2 + 6 * self._grams.size + 16

    @cached_property
    def cost(self) -> float:
        size = len(self._starts)
        return 700 + 4.0 * self.cells + self.entries / 2 + min(size, SMALL) ** 3 / 4 + size**3 / 80

    def gathered(self, columns: Floats, axis: int = 0) -> Floats:
        """The sums for each target."""
        same = len(self._starts) == len(self.targets)
        return columns if same else np.add.reduceat(columns, self._starts, axis)

    def at(self, point: Mapping[str, Floats], count: int) -> Reduced:
        table = np.empty((self._mixing.shape[2], count))
        for line, values in zip(table, self._scales(point), strict=True):
            line[:] = values
        slopes, scales = self._mixing @ table, table[self._scale_of]
        own = np.einsum("avp,akwp->vwkp", slopes, np.einsum("abk,bwp->akwp", self._grams, slopes))
        own_sizes = np.einsum("kk...->k...", own)
        own_sizes += self._own_prior
        own, own_pivots = inverse_factors(own, own_sizes)
        gains = np.einsum("vwkp,awp->vakp", own, slopes)
        weights = np.ones((self._grams.size + 1, count))
        np.einsum(
            "vakp,vbkp->abkp", gains, gains, out=weights[:-1].reshape(*self._grams.shape, count)
        )
        rest = (self._products @ weights).reshape(len(scales), len(scales), count)
        rest *= scales
        rest *= scales[:, None]
        rest = self.gathered(self.gathered(rest), 1)
        np.einsum("kk...->k...", rest)[:] += self._prior
        sizes = self.gathered(np.abs(scales) * self._lengths) ** 2 + self._prior
        lower, pivots = lower_factors(rest, sizes)
        ratios, own_ratios = sizes[:-1] / pivots[:-1], (own_sizes / own_pivots).sum(axis=0)
        lost = sizes[-1] * own_ratios.max(axis=0, initial=1) + (ratios * lower[-1, :-1] ** 2).sum(
            axis=0
        )
        return Reduced(
            own,
            gains,
            scales,
            lower,
            np.log(pivots[:-1]).sum(axis=0) + self._counts @ np.log(own_pivots).sum(axis=0),
            pivots[-1] - 1,
            self._unit * (ratios.sum(axis=0) + self._counts @ own_ratios),
            self._unit * lost,
            2 * EPSILON * self._size * table[0],
        )


def _by_row(values: Floats, columns: Ints, width: int) -> Any:
    """A sparse matrix from the (rows, any) values in each row, and their columns."""
    starts = values.shape[1] * np.arange(len(values) + 1)
    return sparse.csr_array((values.ravel(), columns.ravel(), starts), (len(values), width))


def _quickest(matrix: Any) -> Any:
    """A dense product takes about a tenth of the time for each entry."""
    return matrix.toarray() if np.prod(matrix.shape) < 10 * matrix.nnz else matrix.tocsr()


@dataclass(frozen=True, kw_only=True)
class _Factor(Factor):
    """Its `coupling` is each group's gains, which go with the `products` and their `scales`."""

    coupling: Floats = field(kw_only=False)
    products: Products
    scales: Floats

    def _coupled(self, scores: Floats, transposed: bool, offset: float = 0.0) -> Floats:
        products, (width, size, groups, _), tail = (
            self.products,
            self.coupling.shape,
            scores.shape[1:],
        )
        cells = tail[0] * tail[1]
        if transposed:
            own = np.einsum("wagp,wgps->agps", self.coupling, scores.reshape(width, groups, *tail))
            sums = (products.coupling.T @ own.reshape(size * groups, cells)).reshape(-1, *tail)
            return products.gathered(sums * self.scales[..., None])[-2::-1]
        columns = np.concatenate([scores[::-1], np.full((1, *tail), offset)])[products.targets]
        columns *= self.scales[..., None]
        own = (products.coupling @ columns.reshape(-1, cells)).reshape(size, groups, *tail)
        return np.reshape(np.einsum("wagp,agps->wgps", self.coupling, own), (width * groups, *tail))


class Pooled(Block):
    """Where its rows cannot be pooled, or that would lose digits, it is an ordinary block."""

    def _rough(self, found: Reduced) -> Flags:
        far = found.squares > FAR * np.maximum(found.lost / 1e3, 1)
        return (found.lost > self.slack + GAIN * found.rounding) & ~far

    @cached_property
    def _products(self) -> Products | None:
        if len(self.terms) != 1 or self._spectral or self.terms[0].columns or not self.exact:
            return None
        forms: Forms = self.terms[0].forms
        if any(each.row.parameters for each in (*forms.scattered, *factored(forms.offset))):
            return None
        products = Products(self.terms[0], self.prior)
        return products if products.entries < MOST_PRODUCTS else None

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
