"""The precision of a wide regression with Normal rows, from one eigendecomposition.

Coefficients that share a prior are independent along the eigenvectors of their Gram matrix,
whatever the spreads are. They then play the part of the main effect, and a point costs no factor.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from bayesfold.arrays import EPSILON, Floats, Ints
from bayesfold.eliminate.block.cholesky import Factor, remaining
from bayesfold.eliminate.block.design import Design, Forms
from bayesfold.eliminate.block.precision import Precision, Weights

WIDE = 50  # coefficients; with fewer, a factor at each point is as quick
UNEVEN = 1e4  # a column's square past this many medians would take digits from the others


@dataclass(frozen=True, kw_only=True)
class Rotated(Factor):
    """Its layout is that of the scores in this `order`, the last of which turn with the `basis`."""

    order: Ints
    basis: Floats
    squares: Callable[[Forms], Floats]

    def _own(self, main: Floats, transposed: bool) -> Floats:
        if transposed:
            return np.tensordot(self.basis, super()._own(main, True), 1)
        return super()._own(np.tensordot(self.basis.T, main, 1), False)

    def whiten(self, slopes: Floats) -> Floats:
        return super().whiten(slopes[self.order])

    def _completed(self, dense: Floats, noise: Floats | float) -> Floats:
        return super()._completed(dense, noise)[np.argsort(self.order)]

    def own_variances(self, design: Design) -> Floats:
        scales = design.shared_scales[self.order[self.layout.dense :]]
        if design.forms.positions or (scales != scales[0]).any():
            return np.asarray((self.whitened(design)[self.layout.dense :] ** 2).sum(axis=0).T)
        return np.asarray(self.squares(design.forms) @ (self.own[0, 0] * scales[0]) ** 2)


class Spectral(Precision):
    """For equally weighted `forms` in shared scores alone, of which those `alike` share a prior."""

    def __init__(self, forms: Forms, prior: Floats, alike: Ints) -> None:
        self.prior, self._alike, self._gram = prior, alike, forms.gram
        self._rest = np.setdiff1d(np.arange(len(prior)), alike)
        rest, count = len(self._rest), len(alike)
        self.layout = replace(forms.layout, shared=rest, dense=rest, width=1, groups=count)
        self._values, self._basis = np.linalg.eigh(forms.gram[np.ix_(alike, alike)])
        self._crossed = self._basis.T @ forms.gram[np.ix_(alike, self._rest)]
        self._squares = lru_cache(4)(lambda each: (each.matrix[:, alike] @ self._basis) ** 2)
        self.work, self.size = count * (4 * count + rest**2) + rest**3, (count + rest) * (rest + 1)

    @classmethod
    def of(cls, forms: Forms, prior: Floats) -> Spectral | None:
        if forms.positions or not WIDE <= forms.matrix.shape[1] == len(prior):
            return None
        kinds = np.unique([forms.scale_of, prior], axis=1, return_inverse=True)[1]
        most, sizes = kinds == np.bincount(kinds).argmax(), forms.gram.diagonal()
        alike = np.flatnonzero(most & (sizes <= UNEVEN * np.median(sizes[most])))
        return cls(forms, prior, alike) if len(alike) >= WIDE else None

    def factor(self, designs: Sequence[Design], weights: Sequence[Weights], count: int) -> Factor:
        [design], [weight], first = designs, weights, self._alike[0]
        scales = design.shared_scales * np.sqrt(weight.rows.item() * weight.scale)
        scale, others = scales[first], scales[self._rest]
        pivots = self.prior[first] + np.maximum(self._values, 0)[:, None] * scale**2
        own = pivots**-0.5
        coupling = (own * scale).T[..., None] * self._crossed * others.T[:, None]
        rest = self._gram[np.ix_(self._rest, self._rest)][..., None] * others * others[:, None]
        dense, log_determinant, rounding = remaining(rest, self.prior[self._rest], coupling)
        return Rotated(
            self.layout,
            own[None, None],
            coupling,
            dense,
            log_determinant + np.log(pivots).sum(axis=0),
            rounding + 4 * EPSILON * (pivots[-1] / pivots).sum(axis=0),
            order=np.append(self._rest, self._alike),
            basis=self._basis,
            squares=self._squares,
        )
