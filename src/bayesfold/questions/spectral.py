"""The distribution of a smooth expression, from the nodes of a quadrature rule.

A rule cannot average a step, but it can average slow waves, and so gives the characteristic
function at low frequencies. Once the values are made nearly Normal, there is little at higher ones.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np
from scipy import special

from bayesfold.arrays import Floats, sums_by
from bayesfold.integrate.finite import log_sum
from bayesfold.integrate.modes.search import locate
from bayesfold.integrate.problem import MAX_AXES, View
from bayesfold.integrate.quadrature.curves import Curves
from bayesfold.integrate.quadrature.draws import natural
from bayesfold.integrate.quadrature.lattice import ball
from bayesfold.integrate.quadrature.solve import Quadrature
from bayesfold.integrate.weighted_points import WeightedPoints
from bayesfold.laws.tabulated import normal_density
from bayesfold.questions.conditional.refinement import Refinement
from bayesfold.questions.empirical import SCORES, Empirical, Smoothed, widest
from bayesfold.threads import quietly

CELLS, REACH = 2_048, 12.0  # of the periodic grid, in the nearly Normal value
GRID, STEP = np.linspace(-REACH, REACH, CELLS, endpoint=False, retstep=True)
FREQUENCIES = 2 * np.pi * np.fft.rfftfreq(CELLS, STEP)
OCTAVE = 5  # cutoffs to each doubling of the frequency
CUTOFFS = 2.0 ** (1 + np.arange(16) / OCTAVE)
EDGES = special.ndtr(np.linspace(-5.2, 5.2, 31))  # of slices, as levels of the outer axis
SPACINGS = (0.6, 0.3)  # of the lattices in each slice
MOST_SLICES, SAME_MASS = 400, 3e-5  # a rule of slices must find the known mass so closely
NEAR = 40  # cells: an error may pass through zero by chance, so these neighbours count too
MEASURED = 0.1  # the error, as a share of a tail, past which that tail is only extrapolated
FITTED = np.linspace(-3.2, 3.2, 65)  # the scores to which Johnson's curve is fitted
STRETCHES, SHIFTS = np.meshgrid(np.geomspace(0.02, 1.5, 24), np.linspace(-4, 4, 33))


def rules_of(posterior: Quadrature) -> Iterator[WeightedPoints]:
    """A few, each finer than the last. After them, samples are cheaper."""
    size, smooth = posterior.dimensions, not any(axis.rough for axis in posterior.target.axes)
    if posterior.nodes or posterior.mapped or (smooth and size == 2):
        yield from islice(Refinement.of(posterior, None).turned, 3 if size < MAX_AXES else 2)
    elif size < MAX_AXES:
        for spacing in SPACINGS:
            yield from _sliced(*posterior.outermost, posterior.log_mass[0], spacing)


@quietly
def _sliced(view: View, outer: Curves, log_mass: float, spacing: float) -> list[WeightedPoints]:
    """Gauss rules between the outer axis's kinks, with a lattice about the mode at each node."""
    edges = outer.quantile_coordinate(np.zeros(len(EDGES), dtype=int), EDGES)
    cuts = np.ceil(outer.low) if outer.axis.discrete else outer.coordinate(outer.owner, outer.low)
    edges = np.union1d(edges, cuts[(edges[0] < cuts) & (cuts < edges[-1])])
    whole = outer.axis.discrete
    count = np.ptp(edges) if whole else len(edges)
    if not count < MOST_SLICES or sum(axis.discrete for axis in view.axes) > whole:
        return []
    nodes, index, parts = ball(len(view.free) - 1, spacing, 16), view.target.nesting[0], []
    for grid in (0, 1):
        (t, weights), half = np.polynomial.legendre.leggauss(2 + grid), np.diff(edges)[:, None] / 2
        u = (edges[1:, None] + half * (t - 1)).ravel()
        u, widths = (np.arange(edges[0], edges[-1] + 1), 1) if whole else (u, half * weights)
        z, cells = nodes.take(nodes.k[0] % 2 == grid).placed
        slices = view.take(np.zeros(len(u), dtype=int)).hold(index, u)
        modes = locate(slices).best
        inner = slices.clip(modes.points[..., None] + modes.factors @ z)
        volumes = np.log(widths).ravel() + np.linalg.slogdet(modes.factors)[1]
        logs = np.fmax(slices(inner) + cells + volumes[:, None], -np.inf).ravel()
        if not abs(log_sum(logs) + len(z) * np.log(spacing) - log_mass) < SAME_MASS:
            return []
        points = np.insert(np.hstack(list(inner)), index, u.repeat(len(cells)), axis=0)
        parts.append((natural(view, points), logs, np.full(len(logs), grid)))
    points, logs, grids = map(np.hstack, zip(*parts, strict=True))
    return [WeightedPoints(points, logs, grids, 2, grids < 0)]


@dataclass(frozen=True, eq=False)
class Spectral(Empirical):
    def counted(self, x: Floats) -> tuple[Floats, Floats]:
        """Nodes lie in rows, so a count of them proves nothing."""
        return super().counted(x)[0], np.ones(len(x))

    def ends(self) -> tuple[float, float]:
        return SCORES[0], SCORES[-1]

    def _johnson(self) -> tuple[float, float, float, float]:
        """The best fit of centre + scale * sinh(stretch * score + shift) to the quantiles."""
        u = self._coordinate(self.quantile(special.ndtr(FITTED)))
        angles = STRETCHES.reshape(-1, 1) * FITTED + SHIFTS.reshape(-1, 1)
        curves, weights = np.sinh(angles), normal_density(FITTED / 1.5) / np.cosh(angles) ** 2
        weights /= weights.sum(axis=1, keepdims=True)
        level, middle = np.vecdot(weights, curves), weights @ u
        curves = curves - level[:, None]
        scales = np.vecdot(weights * curves, u - middle[:, None]) / np.vecdot(weights, curves**2)
        centres = middle - scales * level
        misses = np.arcsinh((u - centres[:, None]) / scales[:, None]) - angles
        misfits = misses**2 @ normal_density(FITTED / 1.5) / STRETCHES.ravel() ** 2
        best = np.nan_to_num(misfits, nan=np.inf).argmin()
        return centres[best], scales[best], STRETCHES.flat[best], SHIFTS.flat[best]

    @cached_property
    def smoothed(self) -> Smoothed:
        centre, scale, stretch, shift = self._johnson()
        spectra = np.array(
            [
                _spectrum((np.arcsinh((self._coordinate(x) - centre) / scale) - shift) / stretch, w)
                for x, w in self.parts
            ]
        )
        shares = np.array([w.sum() for _, w in self.parts])
        filtered = np.exp(-((FREQUENCIES / CUTOFFS[:, None, None]) ** 16)) * spectra
        summed = np.fft.irfft(filtered / np.append(1, 1j * FREQUENCIES[1:]))
        tables = special.ndtr(GRID) + summed - summed[..., :1]
        each = shares @ tables
        # A sound cutoff agrees with the two below it. One grid alone resolves half the frequency.
        drifts = np.maximum(*(np.abs(each[OCTAVE:] - each[OCTAVE - n : -n]) for n in (1, 2)))
        errors = drifts + self.weighted.spread(tables[:-OCTAVE].mT)
        errors = np.array([widest(x + self.weighted.unseen_share, NEAR) for x in errors])
        best = (errors / normal_density(GRID))[:, np.abs(GRID) < 2].max(axis=1).argmin()
        below, error = each[best + OCTAVE], errors[best]
        heights = np.gradient(below, STEP)
        lost = np.flatnonzero(~(error < MEASURED * np.minimum(below, 1 - below)) | (heights <= 0))
        first, last = lost[lost < CELLS // 2].max(initial=0), lost[lost >= CELLS // 2].min()
        if last - first < 4 * NEAR:
            return Smoothed(SCORES, *np.full((3, len(SCORES)), np.nan))
        inside = slice(first + 1, last)
        scores = special.ndtri(below[inside])
        beyond = SCORES - SCORES.clip(scores[0], scores[-1])
        y = np.interp(SCORES, scores, GRID[inside]) + beyond
        slopes = np.interp(SCORES, scores, normal_density(scores) / heights[inside])
        slopes *= scale * stretch * np.cosh(stretch * y + shift)
        misses = slopes * np.interp(y, GRID, error) / normal_density(SCORES)
        misses[beyond != 0] = np.inf
        u = centre + scale * np.sinh(stretch * y + shift)
        return Smoothed(u, misses, slopes, misses * CUTOFFS[best + OCTAVE])


def _spectrum(y: Floats, weights: Floats) -> Floats:
    """The Fourier transform of these values' density, less that of the standard Normal's."""
    places = np.clip((np.nan_to_num(y) + REACH) / STEP, 1, CELLS - 2)
    cells, weights = places.astype(int), weights / weights.sum() / STEP
    upper = weights * (places - cells)
    binned = sums_by(cells, weights - upper, CELLS) + sums_by(cells + 1, upper, CELLS)
    blur = np.sinc(FREQUENCIES * STEP / (2 * np.pi)) ** 2  # of sharing a value between two cells
    return np.asarray(np.fft.rfft(binned) / blur - np.fft.rfft(normal_density(GRID)))
