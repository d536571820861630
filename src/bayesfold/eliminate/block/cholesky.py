"""The Cholesky factor of a block's precision, at many points at once.

The main effect's part is block diagonal, so it is eliminated first, and only the rest is dense.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from bayesfold.arrays import EPSILON, Floats
from bayesfold.eliminate.block.design import Design, Layout

SMALL = 16  # up to this size, loops of array operations beat one call of LAPACK for each point
CACHED = 100_000  # loadings at once


def lower_factors(matrices: Floats, sizes: Floats) -> tuple[Floats, Floats]:
    """For (k, k, ...) matrices: their Cholesky factors, in the lower triangles, and the pivots.

    The diagonal was had by subtracting from `sizes`. A pivot that this left no digits is raised.
    """
    size, count = len(matrices), matrices[:1, :1].size
    if matrices.ndim == 3 and (size > SMALL or (size > 4 and count < 8 * size)):
        lower = _by_lapack(np.moveaxis(matrices, -1, 0), sizes.T)
        return lower, np.einsum("kk...->k...", lower) ** 2
    lower, pivots = np.empty(matrices.shape), EPSILON * sizes
    for n, pivot in enumerate(pivots):
        rest = matrices[n:, n]
        if n:
            rest = rest - np.einsum("ij...,j...->i...", lower[n:, :n], lower[n, :n])
        np.maximum(rest[0], pivot, out=pivot)
        np.sqrt(pivot, out=lower[n, n])
        np.divide(rest[1:], lower[n, n], out=lower[n + 1 :, n])
    return lower, pivots


def inverted(lower: Floats) -> Floats:
    """The inverses of `lower_factors`."""
    if len(lower) > SMALL and lower.ndim == 3:
        from scipy.linalg.lapack import dtrtri

        return _stacked([dtrtri(each)[0].T for each in lower.T])
    inverses = np.zeros(lower.shape)
    for n, line in enumerate(inverses):
        np.reciprocal(lower[n, n], out=line[n])
        if n:
            line[:n] = np.einsum("j...,jk...->k...", lower[n, :n], inverses[:n, :n]) * -line[n]
    return inverses


def inverse_factors(matrices: Floats, sizes: Floats) -> tuple[Floats, Floats]:
    lower, pivots = lower_factors(matrices, sizes)
    return inverted(lower), pivots


def _stacked(matrices: Sequence[Floats]) -> Floats:
    """Along a last axis, with each still in one piece."""
    return np.moveaxis(matrices[0][None] if len(matrices) == 1 else np.array(matrices), 0, -1)


def backwards(inverses: Floats) -> Floats:
    """`Factor.dense`, from the (dense, dense, points) inverses for the scores in reverse."""
    return np.ascontiguousarray(np.moveaxis(inverses[::-1, ::-1], -1, 0))


def remaining(rest: Floats, prior: Floats, coupling: Any) -> tuple[Floats, Floats, Floats]:
    """Factor what the main effect leaves of the rows' (dense, dense, points) precision.

    Gives `Factor.dense`, the log determinant, and what rounding may do to that. Overwrites `rest`.
    """
    sizes = np.einsum("kk...->k...", rest)
    sizes += prior[:, None]
    sizes = sizes[::-1].copy()
    rest -= np.moveaxis(coupling.mT @ coupling, 0, -1)
    inverses, pivots = inverse_factors(rest[::-1, ::-1], sizes)
    rounding = 4 * EPSILON * (sizes / pivots).sum(axis=0)
    return backwards(inverses), np.log(pivots).sum(axis=0), rounding


def _by_lapack(matrices: Floats, sizes: Floats) -> Floats:
    """From (points, k, k) to (k, k, points). One call for all is quicker, but copies more."""
    if sizes.shape[1] <= 4 * SMALL:
        with suppress(np.linalg.LinAlgError):
            return np.moveaxis(np.linalg.cholesky(matrices), 0, -1)
    return _stacked(list(map(_raised, matrices, sizes, strict=True)))


def _raised(matrix: Floats, sizes: Floats) -> Floats:
    from scipy.linalg import lapack

    for raised in EPSILON * 100.0 ** np.arange(9):
        work = matrix.copy()  # LAPACK sees its transpose
        np.einsum("kk->k", work)[:] += raised * sizes
        upper, failed = lapack.dpotrf(work.T, overwrite_a=True)
        if not failed:
            return np.asarray(upper.T)
    return np.full(matrix.shape, np.nan)


@dataclass(frozen=True)
class SparseStack:
    """`count` sparse matrices along a diagonal, multiplied as a NumPy stack of matrices is."""

    diagonal: Any
    count: int

    @property
    def mT(self) -> SparseStack:
        return SparseStack(self.diagonal.T, self.count)

    def __matmul__(self, other: Floats | SparseStack) -> Floats:
        if isinstance(other, SparseStack):
            found = self.diagonal.tocsr() @ other.diagonal
            lines, width = found.shape[0], found.shape[1] // self.count
            found = type(found)((found.data, found.indices % width, found.indptr), (lines, width))
            return np.reshape(found.toarray(), (self.count, -1, width))
        width = other.shape[2]
        return np.reshape(self.diagonal @ other.reshape(-1, width), (self.count, -1, width))


def _by_point(matrices: Floats | SparseStack, columns: Floats) -> Floats:
    """(points, a, b) matrices times (b, points, any) columns, as (a, points, any)."""
    return np.asarray(matrices @ np.ascontiguousarray(columns.swapaxes(0, 1))).swapaxes(0, 1)


@dataclass(frozen=True)
class Factor:
    """L, where the precision is L @ L.T with the main effect first and the shared scores last.

    `own` holds the inverses of its diagonal blocks there, (width, width, groups, points), and
    `coupling` its (points, main, dense) part below them, transposed. `dense` is the inverse of the
    rest, (points, dense, dense). Rounding may have moved `log_determinant` by `rounding`.
    The `last_bits` of the observed values may have moved the log mass by that much more.
    """

    layout: Layout
    own: Floats
    coupling: Floats | SparseStack
    dense: Floats
    log_determinant: Floats
    rounding: Floats
    last_bits: Floats | float = 0.0

    def _own(self, main: Floats, transposed: bool) -> Floats:
        formula = "bagp,bgps->agps" if transposed else "abgp,bgps->agps"
        shape = self.layout.width, self.layout.groups, *main.shape[1:]
        return np.asarray(np.einsum(formula, self.own, main.reshape(shape)).reshape(main.shape))

    def _coupled(self, scores: Floats, transposed: bool) -> Floats:
        return _by_point(self.coupling.mT if transposed else self.coupling, scores)

    def whiten(self, slopes: Floats) -> Floats:
        """L^-1 times (scores, points, any)."""
        dense, main = slopes[: self.layout.dense], slopes[self.layout.dense :]
        if self.layout.width:
            main = self._own(main, False)
            dense = dense - self._coupled(main, True)
        return np.concatenate([_by_point(self.dense, dense), main])

    def colour(self, noise: Floats) -> Floats:
        """L^-T times (scores, points, any): from standard Normal noise to the block's own."""
        dense, main = (
            _by_point(self.dense.mT, noise[: self.layout.dense]),
            noise[self.layout.dense :],
        )
        return self._completed(dense, main)

    def _completed(self, dense: Floats, noise: Floats | float) -> Floats:
        if not self.layout.width:
            return dense
        main = self._own(noise - self._coupled(dense, False), True)
        return np.concatenate([dense, main])

    def whitened(self, design: Design) -> Floats:
        """(scores, points, forms), whose inner products are the forms' covariances."""
        return self.whiten(design.transposed(np.eye(design.forms.rows)[:, None]))

    @cached_property
    def loadings(self) -> Floats:
        """(scores, points, dense): how each score moves with the dense scores' noise."""
        return self._completed(self.dense.transpose(2, 0, 1), 0.0)

    @cached_property
    def within(self) -> Floats:
        """(width, width, groups, points): each group's covariance, given the dense scores."""
        return np.asarray(np.einsum("cagp,cbgp->abgp", self.own, self.own))

    def own_variances(self, design: Design) -> Floats:
        """(forms, points): what the main effect's own noise adds."""
        layout, found = self.layout, np.zeros((design.forms.rows, len(self.dense)))
        slopes = zip(design.forms.positions, design.values, design.scales, strict=True)
        main = [
            (*np.divmod(at - layout.dense, layout.groups), x * scale)
            for at, x, scale in slopes
            if at[0] >= layout.dense
        ]
        for (one, group, slope), (other, same, more) in product(main, repeat=2):
            found += slope * more * self.within[one, other, group] * (group == same)[:, None]
        return found

    def variances(self, designs: Sequence[Design]) -> Floats:
        """(forms, points), for all the forms of these designs."""
        if sum(each.forms.rows for each in designs) < self.layout.dense:
            return np.vstack([(self.whitened(each) ** 2).sum(axis=0).T for each in designs])
        found = [self.own_variances(design) for design in designs]
        # A few columns are quicker one by one: NumPy is slow along a short last axis.
        dense, cells = self.layout.dense, len(self.dense) * self.layout.size
        step = 1 if dense <= SMALL else max(SMALL, CACHED // cells)
        for first in range(0, dense, step):
            columns = self.dense[:, first : first + step].transpose(2, 0, 1)
            loadings = self._completed(np.ascontiguousarray(columns), 0.0)
            for total, design in zip(found, designs, strict=True):
                common = design.times(loadings)
                total += np.einsum("rpk,rpk->rp", common, common)
        return np.vstack(found)
