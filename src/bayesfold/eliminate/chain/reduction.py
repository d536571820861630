"""The Cholesky factor of a Gaussian chain's precision, by cyclic reduction.

Every other time is eliminated at once, which leaves a chain half as long. So there are only log2
rounds of array operations, where a Kalman filter has one for each time. The steps' variances are
kept apart from the rows' precisions, so that either may be tiny and lose no digits to the other.

Matrices have their own two axes first, then the points, and then the times.
"""

from dataclasses import dataclass

import numpy as np

from bayesfold.arrays import EPSILON, Floats
from bayesfold.eliminate.block.cholesky import inverse_factors
from bayesfold.eliminate.chain.links import Links


def _product(first: Floats, *others: Floats) -> Floats:
    for other in others:
        first = first * other if len(other) == 1 else np.einsum("ij...,jk...->ik...", first, other)
    return first


def _turned(matrices: Floats) -> Floats:
    return matrices.swapaxes(0, 1)


def _diagonal(values: Floats) -> Floats:
    return values[None] if len(values) == 1 else np.eye(len(values))[..., None, None] * values


def _root(matrices: Floats) -> Floats:
    """The inverse of the lower Cholesky factor."""
    if len(matrices) == 1:
        return 1 / np.sqrt(matrices)
    return inverse_factors(matrices, np.einsum("kk...->k...", matrices))[0]


def _inverse(matrices: Floats) -> Floats:
    return 1 / matrices if len(matrices) == 1 else _product(_turned(root := _root(matrices)), root)


@dataclass(frozen=True)
class _Round:
    """An eliminated value is `left` and `right` times its neighbours, plus `root`' times noise."""

    root: Floats
    left: Floats
    right: Floats


class Reduction:
    """Of the prior's precision plus the rows' own, which is (chains, chains, points, times).

    `log_determinant` is that sum's at each point, and rounding may have moved it by `rounding`.
    """

    def __init__(self, links: Links, own: Floats) -> None:
        own = own.copy()
        own[..., :1] += _diagonal(links.precision[..., None])
        factor, variance = _diagonal(links.factor), _diagonal(links.variance)
        self.log_determinant, self.rounding = np.zeros((2, own.shape[2]))
        self._rounds: list[_Round] = []
        while own.shape[-1] > 1:
            precision, middle, own = _inverse(variance), own[..., 1::2], own[..., ::2].copy()
            onward, linked = factor[..., 1::2], factor.shape[-1] // 2
            inward = _product(precision[..., ::2], factor[..., ::2])
            backward = _product(_turned(onward), precision[..., 1::2])
            whole = precision[..., ::2] + middle
            spread = _inverse(whole)  # given the time before alone, as is `gain`
            gain = _product(spread, inward)
            own[..., : middle.shape[-1]] += _product(_turned(factor[..., ::2]), middle, gain)
            whole[..., :linked] += _product(backward, onward)
            root = self._pivoted(whole)
            given = _product(_turned(root), root)
            left, right = _product(given, inward), _product(given[..., :linked], backward)
            self._rounds.append(_Round(root, left, right))
            factor = _product(onward, gain[..., :linked])
            variance = variance[..., 1::2] + _product(onward, spread[..., :linked], _turned(onward))
        self._first = self._pivoted(own)

    def _pivoted(self, matrices: Floats) -> Floats:
        root = _root(matrices)
        for n, line in enumerate(root):
            self.log_determinant -= 2 * np.log(line[n]).sum(axis=-1)
            if n:  # only these pivots are differences
                self.rounding += 4 * EPSILON * np.vecdot(matrices[n, n], line[n] ** 2)
        return root

    def _parts(self, x: Floats, level: int) -> tuple[_Round, Floats, Floats, Floats]:
        """A round, and views of the times that it eliminates and of their two neighbours."""
        middle, kept = x[..., 1 << level :: 2 << level], x[..., :: 2 << level]
        return self._rounds[level], middle, kept[..., : middle.shape[-1]], kept[..., 1:]

    def whiten(self, slopes: Floats) -> Floats:
        """L^-1 times (chains, any, points, times)."""
        x = np.array(slopes, order="C")
        for level in range(len(self._rounds)):
            each, middle, before, after = self._parts(x, level)
            before += _product(_turned(each.left), middle)
            after += _product(_turned(each.right), middle[..., : after.shape[-1]])
            middle[:] = _product(each.root, middle)
        x[..., :1] = _product(self._first, x[..., :1])
        return x

    def colour(self, noise: Floats) -> Floats:
        """L^-T times (chains, any, points, times): from standard Normal noise to the chain's."""
        x = np.array(noise, order="C")
        x[..., :1] = _product(_turned(self._first), x[..., :1])
        for level in reversed(range(len(self._rounds))):
            each, middle, before, after = self._parts(x, level)
            middle[:] = _product(_turned(each.root), middle) + _product(each.left, before)
            middle[..., : after.shape[-1]] += _product(each.right, after)
        return x

    def covariances(self) -> tuple[Floats, Floats]:
        """Of each time with itself, and with the next."""
        own = _product(_turned(self._first), self._first)
        cross = own[..., :0]
        for each in reversed(self._rounds):
            count, linked = each.left.shape[-1], each.right.shape[-1]
            before = _product(each.left, own[..., :count])
            before[..., :linked] += _product(each.right, _turned(cross))
            after = _product(each.left[..., :linked], cross) + _product(each.right, own[..., 1:])
            middle = _product(_turned(each.root), each.root) + _product(before, _turned(each.left))
            middle[..., :linked] += _product(after, _turned(each.right))
            own, cross = _woven(own, middle), _woven(_turned(before), after)
        return own, cross


def _woven(even: Floats, odd: Floats) -> Floats:
    both = np.empty((*even.shape[:-1], even.shape[-1] + odd.shape[-1]))
    both[..., ::2], both[..., 1::2] = even, odd
    return both
