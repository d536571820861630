"""One-dimensional densities as polynomials on panels, for a batch of members."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.polynomial import chebyshev

from bayesfold.arrays import Floats, Ints
from bayesfold.laws.axes import Axis

ORDER = 17  # Clenshaw-Curtis nodes on a panel. They include its ends, so no edge goes unseen.
NODES = -np.cos(np.pi * np.arange(ORDER) / (ORDER - 1))
TO_SERIES = np.linalg.inv(chebyshev.chebvander(NODES, ORDER - 1)).T  # values @ this: coefficients
_TO_INTEGRAL = chebyshev.chebint(TO_SERIES, lbnd=-1, axis=1)
TO_RUNNING = _TO_INTEGRAL @ chebyshev.chebvander(NODES, ORDER).T  # the integral up to each node
WEIGHTS = TO_RUNNING[:, -1].copy()
NEWTON_STEPS = 4  # from a start between two nodes, this reaches rounding
QUERIES = 8_192  # answered at once, so that their series stay in the cache


@dataclass(frozen=True, eq=False)
class Curves:
    """Panels from `low` to `high` in t, sorted by `owner` and then by t.

    The coordinate is u = centre + scale * sinh(t), with one centre and scale for each member. On
    a discrete axis it is t itself, and a whole number owns the unit around it. `heights`, shaped
    (panels, ORDER), is the density in t at the nodes, up to a factor for each member.
    """

    axis: Axis
    centre: Floats
    scale: Floats
    owner: Ints
    low: Floats
    high: Floats
    heights: Floats

    @classmethod
    def gathered(cls, axis: Axis, size: int, parts: Sequence[tuple[Ints, Curves]]) -> Curves:
        """Put each part's members at the given positions: the last, if several parts have one.

        Others get a panel of NaN.
        """
        if len(parts) == 1 and np.array_equal(parts[0][0], np.arange(size)):
            return parts[0][1]
        centre, scale, source = np.zeros(size), np.ones(size), np.full(size, -1)
        for n, (rows, part) in enumerate(parts):
            centre[rows], scale[rows], source[rows] = part.centre, part.scale, n
        absent = np.flatnonzero(source < 0)
        tables = [(absent, 0.0 * absent, 0.0 * absent + 1, np.full((len(absent), ORDER), np.nan))]
        for n, (rows, part) in enumerate(parts):
            kept = source[rows[part.owner]] == n
            tables.append(
                (rows[part.owner[kept]], part.low[kept], part.high[kept], part.heights[kept])
            )
        columns = [np.concatenate(each) for each in zip(*tables, strict=True)]
        order = np.argsort(columns[0], kind="stable")
        return cls(axis, centre, scale, *(each[order] for each in columns))

    @cached_property
    def _first(self) -> Ints:
        return np.searchsorted(self.owner, np.arange(len(self.centre) + 1))

    @cached_property
    def _unit_heights(self) -> Floats:
        """The probability for each unit of a panel's own coordinate, from -1 to 1."""
        heights = self.heights * ((self.high - self.low) / 2)[:, None]
        totals = np.bincount(self.owner, heights @ WEIGHTS)
        return np.asarray(heights / np.where(totals > 0, totals, np.nan)[self.owner, None])

    @cached_property
    def masses(self) -> Floats:
        return np.asarray(self._unit_heights @ WEIGHTS)

    @cached_property
    def _before(self) -> Floats:
        """The probability below each panel, summed for each member alone to keep small tails."""
        rank = np.arange(len(self.owner)) - self._first[self.owner]
        table = np.zeros((len(self.centre), rank.max() + 2))
        table[self.owner, rank + 1] = np.nan_to_num(self.masses)
        return np.asarray(np.cumsum(table, axis=1)[self.owner, rank])

    @cached_property
    def _mirror(self) -> Curves:
        """The same with t reversed, so that upper tails are summed from their own end."""
        order = (
            self._first[self.owner] + self._first[self.owner + 1] - 1 - np.arange(len(self.owner))
        )
        return replace(
            self, low=-self.high[order], high=-self.low[order], heights=self.heights[order, ::-1]
        )

    def coordinate(self, members: Ints, t: Floats) -> Floats:
        return (
            t
            if self.axis.discrete
            else np.asarray(self.centre[members] + self.scale[members] * np.sinh(t))
        )

    def _t(self, members: Ints, u: Floats) -> Floats:
        return (
            u
            if self.axis.discrete
            else np.asarray(np.arcsinh((u - self.centre[members]) / self.scale[members]))
        )

    def _find(self, members: Ints, keys: Floats, wanted: Floats, side: str = "right") -> Ints:
        """Each member's last panel whose key is at most what is wanted."""
        wanted = np.clip(np.nan_to_num(wanted), -1e300, 1e300)
        # Complex numbers sort by their real part first.
        found = np.searchsorted(self.owner + 1j * keys, members + 1j * wanted, side)  # type: ignore[call-overload]
        return np.asarray(np.maximum(found - 1, self._first[members]))

    def _locate(self, members: Ints, t: Floats) -> tuple[Ints, Floats]:
        panel = self._find(members, self.low, t)
        return panel, 2 * (t - self.low[panel]) / (self.high[panel] - self.low[panel]) - 1

    def _below(self, members: Ints, t: Floats) -> Floats:
        panel, place = self._locate(members, t)
        part = _series(self._unit_heights[panel] @ _TO_INTEGRAL, np.clip(place, -1, 1))
        within = np.where(place <= -1, 0.0, np.clip(part, 0, self.masses[panel]))
        return np.asarray(np.minimum(self._before[panel] + within, 1))

    def tail(self, members: Ints, x: Floats, upper: bool) -> Floats:
        """P(X > x) if `upper`, else P(X <= x). Both arguments are (queries,)."""
        u = self.axis.coordinate(x)
        t = self._t(members, np.floor(u) + 0.5 if self.axis.discrete else u)
        return self._mirror._below(members, -t) if upper else self._below(members, t)

    def density(self, members: Ints, x: Floats) -> Floats:
        """The density of x, or on a discrete axis its probability."""
        u = self.axis.coordinate(x)
        if not self.axis.linear:  # on a bound itself, give the limit from inside
            ends = [
                self.coordinate(members, t)
                for t in (self.low[self._first[members]], self.high[self._first[members + 1] - 1])
            ]
            low, high = np.clip(ends, -25, 25)
            u = np.where((x == self.axis.low) | (x == self.axis.high), np.clip(u, low, high), u)
        t = self._t(members, u)
        panel, place = self._locate(members, t)
        height = _series(self._unit_heights[panel] @ TO_SERIES, np.clip(place, -1, 1))
        height = np.maximum(height, 0) * 2 / (self.high - self.low)[panel]
        outside = np.abs(place) > 1 + 1e-9
        if self.axis.discrete:
            return np.where(outside | (self.axis.natural(np.floor(u)) != x), 0.0, height)
        slope = self.scale[members] * np.cosh(t) * np.exp(self.axis.log_slope(u))
        return np.where(outside, 0.0, height / slope)

    def quantile(self, members: Ints, q: Floats) -> Floats:
        """The natural value at each of the (queries,) probabilities."""
        return np.asarray(self.axis.natural(self.quantile_coordinate(members, q)))

    def quantile_coordinate(self, members: Ints, q: Floats) -> Floats:
        t = np.empty(len(q))
        for start in range(0, len(q), QUERIES):
            rows = slice(start, start + QUERIES)
            t[rows] = self._invert(members[rows], q[rows])
        u = self.coordinate(members, t)
        return np.clip(np.ceil(u - 0.5 - 1e-9), *self.axis.reach) if self.axis.discrete else u

    def _invert(self, members: Ints, q: Floats) -> Floats:
        panel = self._find(members, self._before, np.minimum(q, 1 - 1e-15), "left")
        heights, wanted, each = (
            self._unit_heights[panel],
            q - self._before[panel],
            np.arange(len(q)),
        )
        running = heights @ TO_RUNNING
        after = np.clip((running < wanted[:, None]).sum(axis=1), 1, ORDER - 1)
        left, right, start = NODES[after - 1], NODES[after], running[each, after - 1]
        place = left + (right - left) * np.clip(
            np.nan_to_num((wanted - start) / (running[each, after] - start)), 0, 1
        )
        integral, series = heights @ _TO_INTEGRAL, heights @ TO_SERIES
        for _ in range(NEWTON_STEPS):
            basis = chebyshev.chebvander(place, ORDER)
            excess = np.einsum("qk,qk->q", basis, integral) - wanted
            step = excess / np.einsum("qk,qk->q", basis[:, :-1], series)
            place = np.clip(place - np.where(np.isfinite(step), step, 0), left, right)
        t = self.low[panel] + (place + 1) / 2 * (self.high - self.low)[panel]
        return np.where(np.isnan(wanted + running[:, -1]), np.nan, t)


def _series(coefficients: Floats, place: Floats) -> Floats:
    return np.asarray(chebyshev.chebval(place, coefficients.T, tensor=False))
