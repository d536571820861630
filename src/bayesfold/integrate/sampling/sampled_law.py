"""One axis's marginal, as a smooth curve through estimates of its cdf."""

from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
from scipy import special

from bayesfold.arrays import Floats
from bayesfold.integrate.sampling.tally import Estimate
from bayesfold.integrate.weighted_points import STANDARD_ERRORS
from bayesfold.laws.axes import Axis
from bayesfold.laws.law import Moments
from bayesfold.laws.tabulated import Tabulated, normal_density

LEVELS = np.linspace(0.05, 0.95, 91)  # the quantiles that the error covers
FINENESS = 24  # table entries between two knots
LAST_SCORE = 40.0  # a probability that rounds to 0
VALLEY = 0.5  # a gap between modes has less than this share of the density on either side
GAP_FACTOR = 8.0  # there, the error is at most this many times the error in probability


@dataclass(frozen=True, eq=False)
class SampledLaw(Tabulated):
    """Past the last probability that was measured, the tails are Normal in the coordinate."""

    error: Floats = field(default_factory=lambda: np.zeros(1))

    def unit(self) -> float:
        """What errors are measured in: the sd, or a stand-in from the quantiles."""
        ends = self.quantile(np.zeros(2, dtype=int), LEVELS[[0, -1]])
        return float(self.known.sd[0] if np.isfinite(self.known.sd[0]) else np.ptp(ends) / 3.29)

    def _guesswork(self, knots: Floats) -> Floats:
        """Nothing is measured between knots. This is how unevenly the curve bulges there."""
        scores = self._score(knots)
        bulges = self._score((knots[1:] + knots[:-1]) / 2) - (scores[1:] + scores[:-1]) / 2
        return np.asarray(np.pad(abs(np.diff(bulges)), 1) * normal_density(scores))

    def quantile_error(self, knots: Floats, below: Estimate) -> float:
        """In sds, or in probability where the law is discrete or has a gap."""
        doubts = np.hypot(below.error, special.ndtr(self._score(knots)) - below.value)
        if self.axis.discrete:
            return float(doubts.max())
        first, doubts = np.zeros(len(LEVELS), dtype=int), np.hypot(doubts, self._guesswork(knots))
        doubts = np.interp(np.interp(special.ndtri(LEVELS), self.scores, self.u), knots, doubts)
        low, high = (self.quantile(first, np.clip(LEVELS + s * doubts, 0, 1)) for s in (-1, 1))
        shifts = (high - low) / 2 / self.unit()
        heights = doubts / shifts
        sides = np.minimum(np.fmax.accumulate(heights), np.fmax.accumulate(heights[::-1])[::-1])
        beyond = self.density(first[:2], self.quantile(first[:2], np.array([0.02, 0.98])))
        sides = np.maximum(
            sides, np.minimum(beyond[(LEVELS > 0.5) * 1] * self.unit(), heights.max())
        )
        gaps = heights < VALLEY * sides
        return float(np.where(gaps, np.minimum(shifts, GAP_FACTOR * doubts), shifts).max())


def sampled_law(axis: Axis, known: Moments, knots: Floats, below: Estimate) -> SampledLaw:
    """The curve bends only at as many knots as it takes to stay within the estimates' noise."""
    chances = np.clip(below.value, 0, 1)
    rising = (np.maximum.accumulate(chances) + np.minimum.accumulate(chances[::-1])[::-1]) / 2
    scores = np.clip(special.ndtri(rising), -LAST_SCORE, LAST_SCORE)
    if axis.discrete:
        return SampledLaw(axis, known, knots, scores, np.zeros(len(knots)))
    measured = np.flatnonzero(np.minimum(rising, 1 - rising) > np.maximum(below.error, 1e-12))
    inside = slice(measured[0], measured[-1] + 1) if len(measured) > 1 else slice(None)
    knots, scores = knots[inside], scores[inside]
    noise = below.error[inside] / STANDARD_ERRORS / normal_density(scores)
    u, scores, slopes = _smoothed(knots, scores, noise + 1e-12)
    # The tails go on at the slope of the last half unit of score.
    inner = np.interp(scores[[0, -1]] + [0.5, -0.5], scores, u)
    ends = 0.5 / np.maximum(np.abs(u[[0, -1]] - inner), 1e-300)
    far = u[[0, -1]] + np.array([-LAST_SCORE, LAST_SCORE]) / ends
    return SampledLaw(
        axis,
        known,
        np.concatenate([far[:1], u, far[1:]]),
        np.concatenate([scores[:1] - LAST_SCORE, scores, scores[-1:] + LAST_SCORE]),
        np.concatenate([ends[:1], ends[:1], slopes[1:-1], ends[1:], ends[1:]]),
    )


def _smoothed(knots: Floats, scores: Floats, noise: Floats) -> tuple[Floats, Floats, Floats]:
    """A fine table of a monotone cubic, and of its slope."""
    bends = np.unique([0, np.abs(scores).argmin(), len(knots) - 1])
    while True:
        misses = np.abs(_pchip(knots[bends], scores[bends], knots)[0] - scores) / noise
        worst = [a + misses[a:b].argmax() for a, b in pairwise(bends)]
        more = np.union1d(bends, [each for each in worst if misses[each] > 1]).astype(int)
        if len(more) == len(bends):
            break
        bends = more
    steps = np.arange((len(knots) - 1) * FINENESS + 1) / FINENESS
    u = np.interp(steps, np.arange(len(knots)), knots)
    return u, *_pchip(knots[bends], scores[bends], u)


def _pchip(x: Floats, y: Floats, at: Floats) -> tuple[Floats, Floats]:
    """Fritsch and Butland's rising cubic, and its slope. SciPy's takes 0.2 s to import."""
    steps = np.diff(x)
    rises = np.diff(y) / steps
    first, second = 2 * steps[1:] + steps[:-1], steps[1:] + 2 * steps[:-1]
    inner = (first + second) / (first / rises[:-1] + second / rises[1:])
    end, near = [0, -1], [1, -2] if len(steps) > 1 else [0, 0]
    ends = rises[end] + (rises[end] - rises[near]) * steps[end] / (steps[end] + steps[near])
    slopes = np.maximum(np.concatenate([ends[:1], inner, ends[1:]]), 0)
    n = np.clip(np.searchsorted(x, at) - 1, 0, len(steps) - 1)
    t, cubic = (at - x[n]) / steps[n], slopes[n] + slopes[n + 1] - 2 * rises[n]
    square = rises[n] - slopes[n] - cubic
    values = y[n] + steps[n] * t * (slopes[n] + t * (square + t * cubic))
    return values, np.maximum(slopes[n] + t * (2 * square + 3 * t * cubic), 0)
