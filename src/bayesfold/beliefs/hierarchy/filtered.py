"""A quick way to the body of each group's marginal, where the groups have no closed form.

Spikes at a lattice's nodes make a ripple on a marginal that is really smooth. So each conditional
is put down as weighted points, and a low-pass filter takes the ripple out of their histogram.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import special

from bayesfold.arrays import Flags, Floats, Ints, sums_by
from bayesfold.beliefs.hierarchy.integrated import Integrated
from bayesfold.beliefs.hierarchy.mixture import Mixtures
from bayesfold.beliefs.hierarchy.shrunken import Shrunken
from bayesfold.integrate.cloud import Cloud
from bayesfold.threads import quietly

BIN = 0.01
BINS = np.arange(-1000, 1001) * BIN  # in widths from each kind's centre
STEPS = np.arange(-800, 801, 3)
PLACES = STEPS * BIN  # where the cdf is tabulated
BANDWIDTHS = (0.06, 0.1, 0.15, 0.22, 0.32, 0.45)
BODY = 0.004  # the least tail probability that the table answers for
RUNGS = 4  # lattices to try
CENTRAL = 0.045  # within these tails errors are in sds; beyond, 1% of a tail counts as 1e-3


@cache
def _filter(bandwidth: float, order: int) -> Floats:
    """(BINS, PLACES): a step, smoothed by a Gaussian kernel that keeps moments below `order`."""
    t = np.arange(-len(BINS), len(BINS) + 1) * BIN / bandwidth
    terms = [
        special.eval_hermitenorm(2 * k - 1, t) * (-0.5) ** k / special.factorial(k)
        for k in range(1, order // 2)
    ]
    step = special.ndtr(t) - sum(terms) * np.exp(-(t**2) / 2) / np.sqrt(2 * np.pi)
    return np.asarray(step[len(BINS) + STEPS - np.round(BINS / BIN).astype(int)[:, None]])


@dataclass(frozen=True)
class _Table:
    """One kind's cdf, as normal `scores` at rising coordinates `u`, and its error in sds."""

    u: Floats
    scores: Floats
    error: float


class Filtered(Shrunken):
    """Answers from a table where one is accurate, and otherwise as `Shrunken` does."""

    def __init__(self, mixtures: Mixtures, groups: Integrated, tolerance: float) -> None:
        super().__init__(mixtures, tolerance)
        self.groups = groups
        self._tables: dict[int, _Table | None] = {}

    @quietly
    def _tabled(self, kinds: Ints) -> Flags:
        waiting = np.array([k for k in np.unique(kinds) if k not in self._tables], dtype=int)
        self._tables |= dict.fromkeys(waiting.tolist())
        waiting = waiting[np.isfinite(self.sd()[waiting])]
        for cloud, _ in zip(
            self.mixtures.ladder.turned() if len(waiting) else (), range(RUNGS), strict=False
        ):
            step = max(1, self.groups.tile // len(cloud.weights))
            for some in np.split(waiting, range(step, len(waiting), step)):
                self._tables |= zip(some.tolist(), self._attempt(cloud, some), strict=True)
            if not len(waiting := waiting[[self._tables[k] is None for k in waiting]]):
                break
        return np.array([self._tables[kind] is not None for kind in kinds], dtype=bool)

    def _attempt(self, cloud: Cloud, kinds: Ints) -> list[_Table | None]:
        centre = self.axis.coordinate(self.mean()[kinds])
        width = self.sd()[kinds] / np.exp(self.axis.log_slope(centre))
        counts, doubt = np.zeros(len(kinds) * 2 * len(BINS)), np.zeros(len(kinds))
        for _, part in self.groups.tiles(1, len(cloud.weights)):
            u, shares, errors = self.groups.nodes(kinds, cloud.points[:, part])
            doubt += errors @ cloud.weights[part]
            scores = (u - centre[:, None, None]) / width[:, None, None]
            place = np.clip(np.nan_to_num(scores - BINS[0]) / BIN, 0, len(BINS) - 1.001)
            first = (2 * np.arange(len(kinds))[:, None] + cloud.replicate[part])[..., None] * len(
                BINS
            )
            keys, weights = first + place.astype(int), shares * cloud.weights[part, None]
            for shift, share in enumerate([1 - place % 1, place % 1]):
                counts += sums_by(keys.ravel() + shift, (weights * share).ravel(), len(counts))
        histograms = counts.reshape(len(kinds), 2, -1)
        histograms /= histograms.sum(axis=2, keepdims=True)
        below, gaps = zip(*(_smoothed(histograms, each) for each in BANDWIDTHS), strict=True)
        tables: list[_Table | None] = []
        for n, best in enumerate(np.nan_to_num(gaps, nan=np.inf).argmin(axis=0)):
            cdf, error = below[best][n], gaps[best][n] + 3 * doubt[n]
            kept = (cdf > BODY / 4) & (cdf < 1 - BODY / 4)
            good = (
                error <= self.tolerance
                and not kept[[0, -1]].any()
                and (np.diff(cdf[kept]) > 0).all()
            )
            u = centre[n] + width[n] * PLACES[kept]
            tables.append(_Table(u, special.ndtri(cdf[kept]), error) if good else None)
        return tables

    def errors(self, kinds: Ints) -> Floats:
        errors, tabled = self.moments.errors[kinds], self._tabled(kinds)
        errors[tabled] = np.maximum(
            errors[tabled], [each.error for each in self._of(kinds[tabled])]
        )
        errors[~tabled] = super().errors(kinds[~tabled])
        return np.asarray(errors)

    def _of(self, kinds: Ints) -> list[_Table]:
        return [table for kind in kinds if (table := self._tables[kind])]

    def _read(self, members: Ints, x: Floats, read: Callable[[_Table, Floats], Floats]) -> Floats:
        """NaN where no table answers."""
        found, order = np.full(len(x), np.nan), np.argsort(members, kind="stable")
        kinds, starts = np.unique(members[order], return_index=True)
        for kind, rows, tabled in zip(
            kinds, np.split(order, starts[1:]), self._tabled(kinds), strict=False
        ):
            if tabled:
                found[rows] = read(self._of(kind[None])[0], x[rows])
        return found

    def quantile(self, members: Ints, q: Floats) -> Floats:
        scores = np.where(np.minimum(q, 1 - q) > BODY, special.ndtri(q), np.nan)
        found = self.axis.natural(
            self._read(members, scores, lambda t, z: np.interp(z, t.scores, t.u))
        )
        if (rest := np.isnan(found)).any():
            found[rest] = super().quantile(members[rest], q[rest])
        return np.asarray(found)

    def tail(self, members: Ints, x: Floats, upper: bool) -> Floats:
        scores = self._read(members, self.axis.coordinate(x), _score)
        found = special.ndtr(-scores if upper else scores)
        rest = ~(np.abs(scores) < -special.ndtri(BODY))
        found[rest] = super().tail(members[rest], x[rest], upper)
        return np.asarray(found)

    def density(self, members: Ints, x: Floats) -> Floats:
        u = self.axis.coordinate(x)
        slopes = self._read(
            members,
            u,
            lambda t, at: np.interp(
                at, t.u, np.gradient(special.ndtr(t.scores), t.u), np.nan, np.nan
            ),
        )
        found, rest = slopes / np.exp(self.axis.log_slope(u)), np.isnan(slopes)
        found[rest] = super().density(members[rest], x[rest])
        return np.asarray(found)


def _score(table: _Table, u: Floats) -> Floats:
    return np.interp(u, table.u, table.scores, np.nan, np.nan)


def _smoothed(histograms: Floats, bandwidth: float) -> tuple[Floats, Floats]:
    """From (kinds, 2 grids, BINS): each cdf at PLACES, and the worst error of its quantiles."""
    each = histograms @ _filter(bandwidth, 8)
    below = each.mean(axis=1)
    doubts = np.abs(each[:, 0] - each[:, 1]) + np.abs(
        below - histograms.mean(axis=1) @ _filter(bandwidth, 6)
    )
    slopes = np.gradient(below, PLACES, axis=1)
    tails = np.minimum(below, 1 - below)
    errors = np.where(
        tails > CENTRAL, doubts / np.abs(slopes), doubts * 0.1 / np.maximum(tails, BODY)
    )
    return below, errors.max(axis=1) + BIN**2
