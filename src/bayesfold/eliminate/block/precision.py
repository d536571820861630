"""A block's precision: its prior's, plus a weighted outer product for each row."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
from scipy import sparse

from bayesfold.arrays import EPSILON, Floats, Ints
from bayesfold.eliminate.block.cholesky import Factor, SparseStack, inverse_factors, remaining
from bayesfold.eliminate.block.design import Design, Forms, Layout, adder

SPARSE_COST, SPARSE_CALLS = 200.0, 1e7  # in dense multiplications: a sparse one, and SciPy's calls


@dataclass(frozen=True)
class Weights:
    """Each row's weight at each point: `rows`, (rows or 1, points or 1), times `scale`."""

    rows: Floats
    scale: Floats | float = 1.0


@dataclass(frozen=True)
class _Pair:
    """The product of two of a design's slopes is summed by `matrix` into these `entries`."""

    first: int
    second: int
    entries: Ints
    matrix: Any


class Precision:
    """Knows where the entries lie, for these forms and the (scores,) `prior` precisions.

    Each pair of slopes is added on one side of the diagonal only, and the sum is then mirrored.
    """

    def __init__(self, every: Sequence[Forms], layout: Layout, prior: Floats) -> None:
        self.layout, self.prior = layout, prior
        dense, width, groups = layout.dense, layout.width, layout.groups
        links = [np.empty(0, dtype=int)]
        for forms in every:
            main = [at for at in forms.positions if at[0] >= dense]
            rest = [at for at in forms.positions if at[0] < dense]
            links += [(at - dense) % groups * dense + other for at in main[:1] for other in rest]
        # A link is a group and a dense score that it meets. Those to shared scores come first.
        met = np.unique(np.concatenate(links))
        every_shared = np.add.outer(np.arange(groups) * dense, np.arange(layout.shared)).ravel()
        self._links = np.append(every_shared, met[met % max(dense, 1) >= layout.shared])
        self._order = np.argsort(self._links)
        self._group, self._column = np.divmod(self._links, max(dense, 1))
        self._ends = np.cumsum([width * width * groups, width * len(self._links), dense * dense])
        self._pairs = [self._pairs_of(forms) for forms in every]
        sparse_work = width * (np.bincount(self._group) ** 2).sum()
        self._sparse = SPARSE_COST * sparse_work + SPARSE_CALLS < width * groups * dense**2
        self.work = min(SPARSE_COST * sparse_work, width * groups * dense**2) + dense**3
        self.size = int(self._ends[-1] + (not self._sparse) * width * groups * dense)

    def _pairs_of(self, forms: Forms) -> list[_Pair]:
        layout, pairs = self.layout, []
        for first, second in combinations_with_replacement(range(len(forms.positions)), 2):
            low, high = sorted(
                (forms.positions[first], forms.positions[second]), key=lambda at: at[0]
            )
            line, group = np.divmod(high - layout.dense, max(layout.groups, 1))
            if high[0] < layout.dense:
                entries = self._ends[1] + low * layout.dense + high
            elif low[0] < layout.dense:
                link = self._order[
                    np.searchsorted(self._links, group * layout.dense + low, sorter=self._order)
                ]
                entries = self._ends[0] + line * len(self._links) + link
            else:
                entries = line * layout.width * layout.groups + low - layout.dense
            entries, place = np.unique(entries, return_inverse=True)
            share = np.full(len(place), 0.5 if first == second else 1.0)
            pairs.append(_Pair(first, second, entries, adder(place, len(entries), share)))
        return pairs

    def factor(self, designs: Sequence[Design], weights: Sequence[Weights], count: int) -> Factor:
        return self._factored(*self.entries(designs, weights, count))

    def entries(
        self, designs: Sequence[Design], weights: Sequence[Weights], count: int
    ) -> tuple[Floats, Floats, Floats]:
        """What the rows add: within each group, along the links, and among the dense scores."""
        layout = self.layout
        dense, width, groups, shared = layout.dense, layout.width, layout.groups, layout.shared
        entries = np.zeros((self._ends[-1], count))
        own, links, rest = np.split(entries, self._ends[:2])
        own, rest = own.reshape(width, width, groups, count), rest.reshape(dense, dense, count)
        links = links.reshape(width, len(self._links), count)
        by_group = links[:, : groups * shared]
        for design, weight, pairs in zip(designs, weights, self._pairs, strict=True):
            values, scales, matrix = design.values, design.scales, design.forms.matrix
            for pair in pairs:
                sums = pair.matrix @ (weight.rows * values[pair.first] * values[pair.second])
                entries[pair.entries] += sums * (
                    weight.scale * scales[pair.first] * scales[pair.second]
                )
            if matrix.shape[1]:
                scale = design.shared_scales * weight.scale
                weighted = weight.rows[..., None] * matrix[:, None]
                if weight.rows.size == 1:
                    gram = weight.rows * design.forms.gram[:, None]
                else:
                    gram = (matrix.T @ weighted.reshape(len(matrix), -1)).reshape(
                        shared, -1, shared
                    )
                rest[:shared, :shared] += gram.mT * (scale / 2) * design.shared_scales[:, None]
                for sums, own_scale in design.sums(weighted):
                    crossed = sums.mT * (scale * own_scale)
                    rest[:, :shared] += crossed[:dense]
                    by_group += crossed[dense:].reshape(by_group.shape)
        return own + own.swapaxes(0, 1), links, rest + rest.swapaxes(0, 1)

    def _factored(self, own: Floats, links: Floats, rest: Floats) -> Factor:
        layout, sizes = self.layout, np.einsum("kk...->k...", own)
        sizes += self.prior[layout.dense :].reshape(layout.width, layout.groups, 1)
        own, pivots = inverse_factors(own, sizes)
        coupling = self._coupling((own[:, :, self._group] * links).sum(axis=1))
        dense, log_determinant, rounding = remaining(rest, self.prior[: layout.dense], coupling)
        log_determinant += np.log(pivots).sum(axis=(0, 1))
        rounding += 4 * EPSILON * (sizes / pivots).sum(axis=(0, 1))
        return Factor(layout, own, coupling, dense, log_determinant, rounding)

    def _coupling(self, links: Floats) -> Any:
        """From (width, links, points) to a (points, main, dense) stack."""
        layout, count = self.layout, links.shape[2]
        shape = layout.width * layout.groups, layout.dense
        if self._sparse:
            lengths = np.bincount(self._group, minlength=layout.groups)
            starts = np.append(0, np.tile(lengths, layout.width * count).cumsum())
            columns = np.tile(self._column[self._order], layout.width)
            columns = columns + layout.dense * np.arange(count)[:, None]
            entries = links.take(self._order, axis=1).reshape(-1, count).T
            whole = (entries.ravel(), columns.ravel(), starts)
            return SparseStack(sparse.csr_array(whole, (count * shape[0], count * shape[1])), count)
        return self.filled(links)

    def filled(self, links: Floats) -> Floats:
        """The same, never sparse."""
        layout, count = self.layout, links.shape[2]
        shape = layout.width * layout.groups, layout.dense
        if len(self._links) == layout.groups * layout.dense == layout.groups * layout.shared:
            return np.ascontiguousarray(links.reshape(-1, count).T).reshape(count, *shape)
        full = np.zeros((count, layout.width, layout.groups * layout.dense))
        full[:, :, self._links] = np.moveaxis(links, -1, 0)
        return full.reshape(count, *shape)
