"""The distribution of a smooth expression, from the nodes of a quadrature rule.

A rule cannot average a step, but it can average slow waves, and so gives the characteristic
function at low frequencies. Once the values are made nearly Normal, there is little at higher ones.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from bayesfold.arrays import Floats, sums_by
from bayesfold.laws.tabulated import normal_density
from bayesfold.questions.empirical import SCORES, Empirical, Smoothed, widest

CELLS, REACH = 2_048, 12.0  # of the periodic grid, in the nearly Normal value
GRID, STEP = np.linspace(-REACH, REACH, CELLS, endpoint=False, retstep=True)
FREQUENCIES = 2 * np.pi * np.fft.rfftfreq(CELLS, STEP)
OCTAVE = 5  # cutoffs to each doubling of the frequency
CUTOFFS = 2.0 ** (1 + np.arange(16) / OCTAVE)
NEAR = 40  # cells: an error may pass through zero by chance, so these neighbours count too
MEASURED = 0.1  # the error, as a share of a tail, past which that tail is only extrapolated
FITTED = np.linspace(-3.2, 3.2, 65)  # the scores to which Johnson's curve is fitted
STRETCHES, SHIFTS = np.meshgrid(np.geomspace(0.02, 1.5, 24), np.linspace(-4, 4, 33))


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
