"""Normal rows whose slopes are each a column times a scale, summed once into the columns' products.

Groups of the main effect that have the same Gram matrix are of one kind. They share a factor, and
what they take from the other columns is summed beforehand, so a point visits no row and no group.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from bayesfold.arrays import EPSILON, Floats, Ints, hashed
from bayesfold.eliminate.block.block import Rows
from bayesfold.eliminate.block.cholesky import SMALL, inverse_factors, lower_factors
from bayesfold.eliminate.block.design import factored
from bayesfold.model.expression import ONE
from bayesfold.model.functions import sqrt
from bayesfold.model.program import Program

MOST_PRODUCTS = 2e7  # that are kept: 240 MB
ALIKE = 2.0**-44  # Gram matrices this close differ by rounding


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

    Those count the dense scores backwards, and then the offset. `crossed` has the products of each
    group's own columns with the others, and `kind` has each group's kind.
    """

    def __init__(self, rows: Rows, prior: Floats) -> None:
        forms, layout, self._size = rows.forms, rows.forms.layout, rows.size
        dense, offsets = layout.dense, factored(forms.offset)
        slopes = [*forms.shared, *forms.scattered, *offsets]
        positions = [*range(len(forms.shared)), *forms.positions, *[-1] * len(offsets)]
        moving = [each.coefficient if each.coefficient.parameters else ONE for each in slopes]
        scales = {scale: n for n, scale in enumerate(dict.fromkeys([ONE, *moving]))}
        self._scales = Program(*(scale * sqrt(rows.bend) for scale in scales))
        pairs = zip(slopes, moving, strict=True)
        fixed = (each.row * (each.coefficient if scale is ONE else ONE) for each, scale in pairs)
        own: dict[bytes, int] = {}
        places, keys, values = [], [], []
        groups = np.zeros(forms.rows, dtype=int)
        for at, scale, x in zip(positions, moving, Program(*fixed)(forms.columns), strict=True):
            at, x = at + np.zeros(forms.rows, dtype=int), np.ravel(x) + np.zeros(forms.rows)
            if at[0] >= dense:
                line, groups = np.divmod(at - dense, layout.groups)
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
        taken = used.cumsum()[np.transpose(keys)] - 1
        others = _quickest(_by_row(np.transpose(values), taken, len(self.targets)), 3)
        columns = np.frombuffer(b"".join(own)).reshape(len(own), forms.rows)
        lines = groups[:, None] + layout.groups * np.arange(len(own))
        by_group = _by_row(columns.T, lines, len(own) * layout.groups).T.tocsr()
        self.crossed, self._gram = sparse.csr_array(by_group @ others), others.T @ others
        self._lengths = np.sqrt(self._gram.diagonal())[:, None]
        self._summing = EPSILON * math.sqrt(forms.rows) / 8  # the rounding in a long sum
        self._prior = np.append(prior[:dense][::-1], 1.0)[:, None]  # so that no pivot is zero
        self._own_prior = prior[dense :: layout.groups or 1, None, None]
        grams = [np.bincount(groups, a * b, layout.groups) for a in columns for b in columns]
        self._sort(np.reshape(grams, (len(own), len(own), layout.groups)))

    @classmethod
    def of(cls, rows: Rows, prior: Floats) -> Products | None:
        """None unless the rows add a plain sum of squares, and their products are few enough."""
        slopes = *rows.forms.scattered, *factored(rows.forms.offset)
        if rows.columns or not rows.curved or any(each.row.parameters for each in slopes):
            return None
        return found if (found := cls(rows, prior)).entries < MOST_PRODUCTS else None

    def _sort(self, grams: Floats) -> None:
        """Find the kinds, and how far a group's Gram matrix may be from its kind's."""
        lengths = np.sqrt(np.einsum("aag->ag", grams)) + 1e-150
        units = lengths * lengths[:, None]
        marks = np.rint(np.vstack([np.log(lengths), *(grams / units)]) / ALIKE)
        keys = hashed(np.ones(grams.shape[2]), *marks)
        _, first, self.kind, self._counts = np.unique(keys, True, True, True)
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
        crossed, gram = self.crossed.tocoo(), sparse.coo_array(self._gram)
        own, group = np.divmod(crossed.row, len(self.kind) or 1)
        column, width = own * count + crossed.col, size * count
        whole, by_kind = (
            sparse.csr_array((crossed.data, (group, places)), (len(self.kind), lines * width))
            for places, lines in [(column, 1), (self.kind[group] * width + column, kinds)]
        )
        sums = (by_kind.T.tocsr() @ whole).tocoo()
        (line, i), (b, j) = np.divmod(sums.row, count), np.divmod(sums.col, count)
        kind, a = np.divmod(line, size or 1)
        i, j = np.append(i, gram.row), np.append(j, gram.col)
        lower = self.targets[i] >= self.targets[j]
        weights = np.append((a * size + b) * kinds + kind, np.full(gram.nnz, self._grams.size))
        found = np.append(-sums.data, gram.data)[lower], ((i * count + j)[lower], weights[lower])
        return _quickest(sparse.coo_array(found, (count**2, self._grams.size + 1)))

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
        taken = weights[:-1].reshape(*self._grams.shape, count)
        np.einsum("vakp,vbkp->abkp", gains, gains, out=taken)
        rest = (self._products @ weights).reshape(len(scales), len(scales), count)
        rest *= scales
        rest *= scales[:, None]
        rest = self.gathered(self.gathered(rest), 1)
        np.einsum("kk...->k...", rest)[:] += self._prior
        sizes = self.gathered(np.abs(scales) * self._lengths) ** 2 + self._prior
        lower, pivots = lower_factors(rest, sizes)
        ratios, own_ratios = sizes[:-1] / pivots[:-1], (own_sizes / own_pivots).sum(axis=0)
        lost = sizes[-1] * own_ratios.max(axis=0, initial=1)
        lost += (ratios * lower[-1, :-1] ** 2).sum(axis=0)
        return Reduced(
            own,
            gains,
            scales,
            lower,
            np.log(pivots[:-1]).sum(axis=0) + self._counts @ np.log(own_pivots).sum(axis=0),
            pivots[-1] - 1,
            self._unit * (ratios.sum(axis=0) + self._counts @ own_ratios),
            (self._unit + self._summing) * lost,
            2 * EPSILON * self._size * table[0],
        )


def _by_row(values: Floats, columns: Ints, width: int) -> Any:
    """A sparse matrix from the (rows, any) values in each row, and their columns."""
    starts = values.shape[1] * np.arange(len(values) + 1)
    return sparse.csr_array((values.ravel(), columns.ravel(), starts), (len(values), width))


def _quickest(matrix: Any, cells: int = 10) -> Any:
    """Dense, if that takes under so many `cells` for each entry."""
    return matrix.toarray() if math.prod(matrix.shape) < cells * matrix.nnz else matrix.tocsr()
