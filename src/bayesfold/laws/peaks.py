"""The mode and the highest-density region of one member of a law."""

import numpy as np
from scipy import special

from bayesfold.arrays import Floats
from bayesfold.laws.axes import Axis
from bayesfold.laws.law import Law
from bayesfold.threads import quietly

SCORES = np.linspace(-5.5, 5.5, 221)
ZOOMS = 4  # each narrows the cells that matter sixteenfold, or sixfold if the law is costly
DRAWS, DRAWN_LEVEL = 1_024, 0.95  # so many draws reach well past a region of that level
MAX_LISTED, DEAR_LISTED = 2_000_000, 500  # whole numbers; more are treated as continuous
RIPPLE = 0.02  # in a log density: several dips that are no deeper are taken for its error
SLIVER = 1e-4  # a piece with less probability is within the error, and may be only a ripple
TILT = 1e-9  # breaks a level density's ties in favour of the centre


def _quantiles(law: Law, member: int, q: Floats) -> Floats:
    return law.quantile(np.full(len(q), member), q)


def _spread(law: Law, member: int, level: float = 0.0) -> tuple[Floats, Floats]:
    """Rising values that lay out a grid, and about the cdf there.

    Where each figure is costly, they go only as far as a region of that level may reach, and
    draws stand in for the quantiles.
    """
    levels = special.ndtr(SCORES)
    if law.costly:
        tail, inner = (1 - max(level, 0.99)) / 50, levels[::4][np.abs(SCORES[::4]) < 3]
        draws = law.draw(np.full((DRAWS, 1), member), np.random.default_rng(0))
        if level > DRAWN_LEVEL:
            ends = _quantiles(law.body, member, np.array([tail, 1 - tail]))
        else:
            ends = _beyond(draws, law.axis)
        middle = np.clip(np.quantile(draws, inner, method="inverted_cdf"), *ends)
        x, levels = np.insert(ends, 1, middle), np.insert([tail, 1 - tail], 1, inner)
    else:
        x = _quantiles(law.body, member, levels)
    x, first = np.unique(x, return_index=True)
    return x, levels[first]


def _beyond(draws: Floats, axis: Axis) -> Floats:
    """Somewhat past the least and the greatest, and well on the way to any bound that is near."""
    ends, inner = np.quantile(draws, [[0, 1], [0.02, 0.98]], method="inverted_cdf")
    limits = ends / 10 + 0.9 * np.array([axis.low, axis.high])
    wider = np.clip(2 * ends - inner, *limits)
    if axis.discrete:
        return ends if (ends % 1).any() else np.array([np.floor(wider[0]), np.ceil(wider[1])])
    return np.asarray(wider)


def listed(
    law: Law, member: int, tail: float = 1e-8, level: float = 0.0
) -> tuple[Floats, Floats] | None:
    """A discrete law's values and their probabilities, unless they are too many."""
    if not law.body.axis.discrete:
        return None
    values = law.body.axis.values
    if values is None:
        some = _spread(law, member, level)[0]
        if not law.costly:
            some = np.union1d(some, _quantiles(law.body, member, np.array([tail, 1 - tail])))
        if np.ptp(some) > (DEAR_LISTED if law.costly else MAX_LISTED):
            return None
        values = np.arange(some[0], some[-1] + 1) if (some % 1 == 0).all() else some
    return values, law.body.density(np.full(len(values), member), values)


class _Profile:
    """The log density on a grid that can be made finer where it matters.

    For a region of some `level`, it also has the cdf.
    """

    def __init__(self, law: Law, member: int, level: float = 0.0, tilt: float = TILT) -> None:
        self.law, self.member, self.level, self.tilt = law.body, member, level, tilt
        self.spread = _spread(law, member, level)
        # A region's ends are interpolated, so they need a coarser grid than a peak does.
        self.zooms = ZOOMS if not law.costly else 2 if level else 3
        self.x, self.logs, self.below = np.empty((3, 0))
        x = self.spread[0]
        self.add(np.append(x, (x[1:] + x[:-1]) / 2))  # the midpoints find the gaps between modes

    def add(self, x: Floats) -> None:
        x = np.setdiff1d(np.round(x) if self.law.axis.discrete else x, self.x)
        members, order = np.full(len(x), self.member), np.argsort(np.append(self.x, x))
        below = self.law.tail(members, x, False) if self.level else np.interp(x, *self.spread)
        logs = np.log(np.clip(self.law.density(members, x), 1e-300, 1e300))
        logs -= self.tilt * np.abs(below - 0.5)
        self.x, self.logs, self.below = (
            np.append(*pair)[order]
            for pair in [(self.x, x), (self.logs, logs), (self.below, below)]
        )

    def zoom(self, cells: np.ndarray) -> None:
        first, last = np.maximum(cells - 1, 0), np.minimum(cells + 2, len(self.x) - 1)
        self.add(np.linspace(self.x[first], self.x[last], 19 if self.law.costly else 49).ravel())

    def ends(self, height: float) -> tuple[np.ndarray, Floats, Floats]:
        """The cells in which the density passes `height`, and the region's ends and their cdfs."""
        inside = self.logs >= height
        cells = np.flatnonzero(np.diff(inside))
        share = (height - self.logs[cells]) / np.diff(self.logs)[cells]
        x, below = (each[cells] + share * np.diff(each)[cells] for each in (self.x, self.below))
        if inside[0]:
            x, below = np.append(self.edge(0), x), np.append(0.0, below)
        if inside[-1]:
            x, below = np.append(x, self.edge(-1)), np.append(below, 1.0)
        return cells, x, below

    def edge(self, end: int) -> float:
        """The bound of the support, where the grid all but reaches it."""
        bound = (self.law.axis.low, self.law.axis.high)[end]
        return float(bound if abs(bound - self.x[end]) < 1e-3 * np.ptp(self.x) else self.x[end])


@quietly
def mode(law: Law, member: int) -> float:
    if len(points := np.array(law.body.axis.point_masses)):
        chances = law.density(np.full(len(points), member), points)
        if chances.any():
            return float(points[chances.argmax()])
    if (table := listed(law, member)) is not None:
        return float(table[0][table[1].argmax()])
    profile = _Profile(law, member)
    for _ in range(profile.zooms):
        profile.zoom(profile.logs.argmax(axis=0, keepdims=True))
    best = int(profile.logs.argmax())
    return profile.edge(-bool(best)) if best in (0, len(profile.x) - 1) else float(profile.x[best])


@quietly
def highest_density(law: Law, member: int, level: float) -> list[tuple[float, float]]:
    if (table := listed(law, member, level=level)) is not None:
        values, probabilities = table
        order = np.argsort(-probabilities, kind="stable")
        inside = np.zeros(len(values) + 2, dtype=int)
        inside[1 + order[: np.searchsorted(np.cumsum(probabilities[order]), level - 1e-12) + 1]] = 1
        changes = np.flatnonzero(np.diff(inside))
        return list(
            zip(values[changes[::2]].tolist(), values[changes[1::2] - 1].tolist(), strict=True)
        )
    pieces = _region(_Profile(law, member, level), level)
    return pieces or _region(_Profile(law, member, level, RIPPLE * 10), level, rippled=True)


def _region(profile: _Profile, level: float, rippled: bool = False) -> list[tuple[float, float]]:
    """Empty if the density is level but for ripples, unless it is known to be `rippled`."""
    from scipy.optimize import brentq

    def excess(height: float) -> float:
        return float(np.diff(profile.ends(height)[2])[::2].sum() - level)

    for turn in range(profile.zooms + 1):
        height = brentq(
            excess,
            profile.logs.min() - 1,
            profile.logs.max() + 1,
            xtol=1e-15,
            maxiter=500,
            disp=False,
        )
        cells, x, below = profile.ends(height)
        dips = np.minimum.reduceat(profile.logs, np.append(0, cells + 1))[1:-1]
        if not rippled and ((dips < height) & (dips > height - RIPPLE)).sum() > 2:
            return []
        if turn < profile.zooms and len(cells):
            profile.zoom(cells)
    masses = np.diff(below)[::2]
    x = x[np.repeat(masses >= min(SLIVER, masses.max()), 2)]
    x = np.round(x) if profile.law.axis.discrete else x
    return list(zip(x[::2].tolist(), x[1::2].tolist(), strict=True))
