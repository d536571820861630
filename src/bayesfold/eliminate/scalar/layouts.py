"""Where the nodes of a group's integral lie: densely round two centres, and sparsely far out.

The prior and the rows may each give a group a peak, of very different widths. Nodes are evenly
spaced in t, the sum of the arcsinhs of the distances from the two, whose inverse is a formula.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bayesfold.arrays import Flags, Floats, Ints
from bayesfold.eliminate.scalar.pairs import Pairs
from bayesfold.integrate.problem import Shape

# Nodes are even out to about this many widths, and geometric beyond. The second is for heavy tails.
STRETCH, HEAVY_STRETCH = 2.5, 1.4
PROBES = np.array([6, 8, 11, 16, 30, 80, 1e3, 1e6])  # in widths
AROUND = np.array([-1.0, 0.0, 1.0])
SIDES = np.array([-1.0, 1.0])[:, None, None]
ZOOM, FALL = np.linspace(0, 1, 17), 4.0  # a cliff is scanned until a cell falls so many e-folds
STEPS, OWN_STEPS = 15, 6  # of Newton's method: on the density, and on the likelihood alone
STEEP = 50.0  # a parabola that bends this much, or whose squared slope does, is no guide
WALL = 1e100  # a greater fall than this counts as no more
KINK = 0.003  # the width of the nodes round a kink, as a share of the peak's


@dataclass(frozen=True)
class Layout:
    """(2, n, 1) `centres` and `widths` in the coordinate u, and the two `ends` in t.

    A place is t on a scale that runs from -1 at one end to 1 at the other.
    """

    centres: Floats
    widths: Floats
    ends: Floats

    @classmethod
    def between(cls, centres: Floats, widths: Floats, ends: Floats) -> Layout:
        return cls(centres, widths, np.arcsinh((ends[:, None] - centres) / widths).sum(axis=1))

    def take(self, rows: Ints) -> Layout:
        return Layout(*(x.take(rows, axis=1) for x in (self.centres, self.widths, self.ends)))

    def place(self, u: Floats) -> Floats:
        (low, high), (a, b) = self.ends, np.arcsinh((u - self.centres) / self.widths)
        return np.asarray((2 * (a + b) - low - high) / (high - low))

    def slope(self, u: Floats) -> Floats:
        """Of the place along u."""
        (low, high), (a, b) = self.ends, np.sqrt((u - self.centres) ** 2 + self.widths**2)
        return np.asarray((a + b) / (a * b) * (2 / (high - low)))

    def u(self, places: Floats) -> Floats:
        (a, b), (low, high), gap = self.widths, self.ends, self.centres[1] - self.centres[0]
        t = (low + high) / 2 + places * ((high - low) / 2)
        squares = a**2 + b**2 + 2 * a * (leaning := b * np.cosh(t))
        sines = gap * (a + leaning) + b * np.sinh(t) * np.sqrt(squares + gap**2)
        return np.asarray(self.centres[0] + a * sines / squares)


def laid_out(
    pairs: Pairs, rows: Ints, depth: float, faintest: float, cliffs: bool
) -> tuple[Layout, Flags]:
    """For these pairs, down to `depth` e-folds below the mass, and whether each will do.

    It will not with a third peak. Peaks more than `faintest` e-folds lighter are left out. With
    one peak, the second centre goes to a kink, or with `cliffs` to the steeper end.
    """
    each, (low, high) = np.arange(len(rows))[:, None], pairs.groups.axis.reach
    u, widths, masses = _peaks(pairs, rows, cliffs)
    best = masses.argmax(axis=1)[:, None]
    top, others, picks = masses[each, best], masses > masses[each, best] - faintest, [best]
    for _ in range(2):
        here, width = u[each, picks[-1]], widths[each, picks[-1]]
        others &= (np.abs(u - here) > 2 * width) | (widths < width / 2)
        rival = np.where(others, masses, -np.inf).argmax(axis=1)[:, None]
        picks.append(np.where(others[each, rival], rival, best))
    usable, single = picks.pop() == best, picks[1] == best
    centres, widths = u[each, picks], widths[each, picks]

    def on_both_sides(x: Floats) -> Floats:
        return np.array(np.hsplit(pairs.log_density(rows, [np.hstack([*x])]), 2))

    # Outward from each peak, as far as anything adds to the variance.
    inner = last = np.sort(centres, axis=0)
    for n in range(1 if single.all() else 2):
        probes = np.clip(centres[n] + SIDES * widths[n] * PROBES, low, high)
        faded = on_both_sides(probes) + np.log(widths[n] * PROBES**2) < top - depth
        faded &= SIDES * (probes - inner) > 0
        found = np.take_along_axis(probes, faded.argmax(axis=2)[..., None], 2)
        last = SIDES * np.maximum(SIDES * last, SIDES * found)
    usable &= np.isfinite(top) & (last != inner).all(axis=0)
    if pairs.groups.axis.rough:
        edges = pairs.breaks(0, rows, {}).edges
        usable &= single & (np.isfinite(edges).sum(axis=1, keepdims=True) == 1)
        centres[1], widths[1] = np.nansum(edges, axis=1, keepdims=True), KINK * widths[0]
    elif cliffs:
        last, scales = _cliffs(on_both_sides, inner, last, top - np.log(widths[0]) - depth - 3)
        steeper = scales.argmin(axis=0)[None]
        for own, found in ((centres, last), (widths, scales)):
            own[1] = np.where(single, np.take_along_axis(found, steeper, 0)[0], own[1])
    stretch = HEAVY_STRETCH if cliffs or pairs.shape((0,)) < Shape.LIGHT_TAILED else STRETCH
    return Layout.between(centres, stretch * widths, last), usable[:, 0]


def _cliffs(
    density: Callable[[Floats], Floats], inner: Floats, outer: Floats, floor: Floats
) -> tuple[Floats, Floats]:
    """Where the log density falls through `floor`, and a length in which it falls but little."""
    for _ in range(6 * STEPS):
        x = inner + (outer - inner) * ZOOM
        logs = density(x)
        cell = (logs[..., 1:-1] > floor).sum(axis=2, keepdims=True) + np.arange(2)
        steep = ~(np.ptp(np.take_along_axis(logs, cell, 2), axis=2, keepdims=True) < FALL)
        zoomed = np.dsplit(np.take_along_axis(x, cell, 2), 2)
        if not steep.any():
            break
        inner, outer = np.where(steep, zoomed, (inner, outer))
    return zoomed[1], 2 * np.abs(zoomed[1] - zoomed[0])


def _peaks(pairs: Pairs, rows: Ints, thorough: bool) -> tuple[Floats, Floats, Floats]:
    """(rows, any): the place, the width and the log mass of each climb's end."""
    groups, u = pairs.groups, pairs.starts(rows)[:, 0]
    widths = np.fmin(np.abs(pairs.marks[3] - pairs.marks[0]), 1e6).clip(1e-300)[
        pairs.positions[rows], None
    ]
    if (shape := pairs.shape((0,))) == Shape.LOG_CONCAVE:
        best = np.fmax(pairs.log_density(rows, [u]), -np.inf).argmax(axis=1)
        u, widths = np.take_along_axis(u, best[:, None], 1), np.minimum(widths, 1)
    else:  # where the rows alone would put it may be beyond a deep valley from the prior's peak

        def own(at: Ints, x: Floats) -> Floats:
            return np.asarray(groups.own_terms(pairs.values(rows[at], x))[0] + 0 * x)

        x = np.sort(u[:, 3:], axis=1)
        x = np.insert(x, range(1, x.shape[1]), (x[:, 1:] + x[:, :-1]) / 2, axis=1)
        logs = np.pad(own(np.arange(len(x)), x), ((0, 0), (1, 1)), constant_values=-np.inf)
        x[~((logs[:, 1:-1] > logs[:, :-2]) & (logs[:, 1:-1] >= logs[:, 2:]))] = np.nan
        x = np.sort(x, axis=1)[:, : max(np.isfinite(x).sum(axis=1).max(), 1)]
        peaks, sizes, _ = _climbed(own, x, np.ones(x.shape), OWN_STEPS)
        u, widths = np.hstack([u[:, :1], peaks]), np.hstack([widths, sizes])
    # Under a heavy tail, each peak stays near the prior's or the rows' own.
    steps = STEPS if shape >= Shape.LIGHT_TAILED or groups.axis.rough else 1
    steps = 4 * STEPS if thorough else steps
    u, widths, logs = _climbed(lambda at, x: pairs.log_density(rows[at], [x]), u, widths, steps)
    return u, widths, np.fmax(logs + np.log(widths), -np.inf)


def _climbed(
    density: Callable[[Ints, Floats], Floats], starts: Floats, widths: Floats, steps: int
) -> tuple[Floats, Floats, Floats]:
    """Newton's method on parabolas a width across. It need only come near: the sums are checked.

    All are (n, any), and a start of NaN is passed over.
    """
    u, h, owners = starts.flatten(), widths.flatten(), np.indices(starts.shape)[0].ravel()
    logs, at = np.full((len(u), 3), -np.inf), np.flatnonzero(u == u)
    move, width = np.zeros(len(at)), h[at]
    for turn in range(steps):
        trial = density(owners[at], (u[at] + move)[:, None] + width[:, None] * AROUND)
        good = trial[:, 1] > logs[at, 1] - 0.1
        u[better := at[good]] += move[good]
        h[better], logs[better] = width[good], trial[good]
        behind, here, ahead = np.fmax(logs[at].T, logs[at, 1] - WALL)
        slope, bend = (ahead - behind) / 2, np.maximum(2 * here - ahead - behind, 1e-9)
        near = (np.abs(slope) < 0.7 * bend) & (bend > 0.5) & (bend < min(2 + turn, 9))
        if not (going := ~near & (here > -np.inf)).any():
            break
        step = h[at] * (slope / bend).clip(-(most := 8.0 ** min(1 + turn // 3, 9)), most)
        # Up an exponential wall Newton's steps are all alike, so they are made to grow.
        step = np.where((step * move > 0) & (slope**2 > STEEP), step + 2 * move, step)
        at, move = at[going], np.where(good, step, move / 4 * (bend < STEEP))[going]
        growth = np.where((bend > 1e-9) & (slope**2 < STEEP), bend**-0.5, np.minimum(bend**-0.5, 2))
        width = h[at] * growth.clip(1 / most, most)[going]
    return (
        u.reshape(starts.shape),
        h.reshape(starts.shape),
        np.median(logs, axis=1).reshape(starts.shape),
    )
