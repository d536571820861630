"""Figures for the many rows of a curve, interpolated from a few of them, with a check."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from bayesfold.arrays import Floats, Ints
from bayesfold.laws.axes import Axis

STENCIL = 6  # known rows that each polynomial passes through
GAIN = 3.0  # halving a gap divides the error by 64 at best, and this much is relied on
LEAST_STEP = 1e-6  # between rows that differ only in location and scale
LAST_SCORE = 7.0  # beyond it, a probability is all but 0 or 1
TAIL_REACH = 4.0  # a tail moves by up to this many times the root mean square move of the draws
SCORE_LENGTH = 0.2  # of arc, for a move of one sd in the value whose tail is asked for


@dataclass(frozen=True)
class Interpolation:
    """`draws` is (rows, n): the quantity in each row, at the same draws of the parameters.

    They give every row a location and a scale, so what is left to interpolate is only its shape.
    That is a smooth function of the arc length along the standardised draws, in which a kink or a
    narrow bump between two known rows cannot hide. `tolerance` is in sds.
    """

    axis: Axis
    draws: Floats
    tolerance: float

    def _coordinate(self, x: Floats) -> Floats:
        return np.asarray(np.clip(self.axis.coordinate(x), *self.axis.reach))

    @cached_property
    def _standard(self) -> tuple[Floats, Floats, Floats]:
        u = self._coordinate(self.draws)
        centre, scale = u.mean(axis=1, keepdims=True), u.std(axis=1, keepdims=True) + 1e-300
        return centre, scale, (u - centre) / scale

    @cached_property
    def _unit(self) -> Floats:
        """A stand-in for the sd that a heavy tail cannot inflate."""
        return np.asarray(np.ptp(np.quantile(self.draws, [0.05, 0.95], 1), axis=0)[:, None] / 3.29)

    def places(self, exact: Callable[[int], Floats]) -> Floats:
        """(rows, k) values of the quantity, such as quantiles, of which `exact` gives one row."""
        centre, scale, _ = self._standard
        return self._refined(
            exact,
            lambda x: (self._coordinate(x) - centre) / scale,
            lambda z: self.axis.natural(centre + scale * z),
            self._unit,
        )

    def widths(self, exact: Callable[[int], Floats]) -> Floats:
        """The same for a spread."""
        unit = self.draws.std(axis=1, keepdims=True) + 1e-300
        return self._refined(exact, lambda x: x / unit, lambda z: z * unit, self._unit)

    def chances(self, exact: Callable[[int], Floats], x: Floats, upper: bool) -> Floats:
        """The same for the tails beyond (rows, k) `x`, whose own scores lengthen the arc."""
        centre, scale, _ = self._standard
        scores = (self._coordinate(x) - centre) / scale * (-1 if upper else 1)
        scores = LAST_SCORE * np.tanh(scores / LAST_SCORE)
        return self._refined(
            exact,
            lambda p: np.clip(special.ndtri(p), -LAST_SCORE, LAST_SCORE) - scores,
            lambda z: special.ndtr(z + scores),
            np.ones((len(x), 1)),
            _size(np.diff(scores, axis=0)) * SCORE_LENGTH,
        )

    def _refined(
        self,
        exact: Callable[[int], Floats],
        scaled: Callable[[Floats], Floats],
        natural: Callable[[Floats], Floats],
        unit: Floats,
        longer: Floats | float = 0.0,
    ) -> Floats:
        """Halve each gap between known rows, until doing so moves none of its rows."""
        shapes, count = self._standard[2], len(self.draws)
        steps = np.nan_to_num(_size(np.diff(shapes, axis=0)), nan=1)
        steps = np.hypot(steps, longer) + LEAST_STEP
        arc, known = np.append(0, np.cumsum(steps)), np.array([0, count - 1])
        ends = np.array([exact(0), exact(count - 1)])
        found = np.full((count, ends.shape[1]), np.nan)
        found[known] = ends
        allowed = GAIN * self.tolerance * unit
        while True:
            before, values = found, found.copy()
            values[known] = np.where(np.isfinite(found[known]), found[known], np.nan)
            found = natural(_lagrange(arc, known, scaled(values)))
            found[known] = before[known]
            settled = (np.abs(found - before) <= allowed).all(axis=1)
            settled &= TAIL_REACH * _size(_lagrange(arc, known, shapes) - shapes) <= self.tolerance
            settled[known] = True
            gaps = np.unique(np.searchsorted(known, np.flatnonzero(~settled)))
            if not len(gaps):
                return found
            low, high = known[gaps - 1], known[gaps]
            middles = np.clip(np.searchsorted(arc, (arc[low] + arc[high]) / 2), low + 1, high - 1)
            guesses = found[middles]
            found[middles] = [exact(int(row)) for row in middles]
            # Beside a row that was guessed badly, the next guesses must prove themselves afresh.
            good = np.abs(found[middles] - guesses) <= allowed[middles]
            for a, middle, b in zip(
                *(x[~good.all(axis=1)] for x in (low, middles, high)), strict=True
            ):
                found[a + 1 : middle] = found[middle + 1 : b] = np.nan
            known = np.union1d(known, middles)


def _size(shapes: Floats) -> Floats:
    return np.asarray(np.sqrt((shapes**2).mean(axis=1)))


def _lagrange(x: Floats, known: Ints, table: Floats) -> Floats:
    """Each line of the table, by Lagrange's formula from the nearest `known` ones."""
    width = min(STENCIL, len(known))
    first = np.searchsorted(known, np.arange(len(x))) - width // 2
    nodes = known[np.clip(first, 0, len(known) - width) + np.arange(width)[:, None]]
    found = np.zeros(table.shape)
    for n, own in enumerate(nodes):
        others = x[np.delete(nodes, n, axis=0)]
        found += ((x - others) / (x[own] - others)).prod(axis=0)[:, None] * table[own]
    return found
