"""How a density behaves far out along an axis: whether its mass and its moments are finite.

An average is followed outward until an e-fold of distance adds next to nothing, and what lies
beyond such a gap is left out. With no gap it is followed to a cutoff, far beyond the prior and the
data. Past that, doubles are not to be trusted, and the density keeps the power law that it has.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from bayesfold.arrays import Flags, Floats, Ints
from bayesfold.laws.axes import LARGEST_LOG, Axis

FAR, DELICATE_FAR = 1e9, 30.0  # on a linear axis, in multiples of the span
FAR_LOG, DELICATE_FAR_LOG = 20.0, 8.0  # on a logarithmic axis, the least margin beyond the span
SIDES = np.array([-1.0, 1.0])
LEVEL = 0.05  # a slope gentler than this may be no slope at all, if it is not measured well
LOST = -1e13  # below this log density, rounding hides a gentle slope
LOG_GAP = math.log(1e-15)  # an e-fold of distance that adds less of an average than this ends it
RAY_STEPS = 32
VAST = 1e6  # in widths: a prior that reaches no further cannot revive a variance after a gap


def beyond_gap(log_terms: Floats, log_shares: Floats, log_body: Floats | float) -> Flags:
    """Which steps of an outward path, along the last axis, an average leaves out.

    At each step an e-fold of distance adds exp(`log_terms`) to the average of the absolute value,
    and exp(`log_shares`) to the probability. The path starts from exp(`log_body`) of that average.
    No gap counts while there is mass further out.
    """
    so_far = np.logaddexp(np.logaddexp.accumulate(log_terms, axis=-1), log_body)
    further = np.maximum.accumulate(log_shares[..., ::-1], axis=-1)[..., ::-1]
    gaps = (log_terms - so_far <= LOG_GAP) & (further < LOG_GAP)
    return np.asarray(np.logical_or.accumulate(gaps, axis=-1))


@dataclass(frozen=True)
class Gaps:
    """For (members, 2 sides): the highest moment that meets a gap, or 0, and its coordinate."""

    moment: Ints
    at: Floats


@dataclass(frozen=True)
class TailCutoff:
    """`points` is (members, 2 sides, 3): the cutoff, then two points nearer in.

    Neighbours lie `step` (members, 2) apart in the logarithm of their distance or size.
    """

    axis: Axis
    centre: Floats
    points: Floats
    step: Floats

    @classmethod
    def of(cls, axis: Axis, centre: Floats, width: Floats, delicate: bool) -> TailCutoff:
        low = np.minimum(centre - 10 * width, axis.span[0])
        high = np.maximum(centre + 10 * width, axis.span[1])
        if axis.linear:
            margin = (high - low) * (DELICATE_FAR if delicate else FAR)
        else:
            wide = max(FAR_LOG, 3 * (axis.span[1] - axis.span[0]))
            margin = np.full_like(low, DELICATE_FAR_LOG if delicate else wide)
        ends = np.array([low - margin, high + margin]).T.clip(*axis.reach)
        return cls._at(axis, centre, ends, np.full_like(ends, 0.7 if delicate else 3.0))

    def nearer(self, sides: Flags) -> TailCutoff:
        """Move the cutoff in on these (members, 2) sides."""
        distance = self.points[..., 0] - self.centre[:, None]
        distance = distance * np.where(sides, 0.03 if self.axis.linear else 0.7, 1)
        return self._at(
            self.axis,
            self.centre,
            self.centre[:, None] + distance,
            self.step * np.where(sides, 0.75, 1),
        )

    @classmethod
    def _at(cls, axis: Axis, centre: Floats, ends: Floats, step: Floats) -> TailCutoff:
        distance, inward = ends - centre[:, None], np.arange(3)
        if axis.linear:
            points = centre[:, None, None] + distance[..., None] * np.exp(-step[..., None] * inward)
        else:
            step = (np.abs(distance) / 8).clip(1e-3, 4.0)
            points = ends[..., None] - (SIDES * step)[..., None] * inward
        points[..., 0] = ends
        return cls(axis, centre, np.round(points) if axis.discrete else points, step)

    def _unit(self, width: Floats) -> Floats:
        return np.asarray(width * np.exp(self.axis.log_slope(self.centre)))[:, None, None]

    def _distances(self, u: Floats) -> Floats:
        u = u if self.axis.linear else np.clip(u, -LARGEST_LOG, LARGEST_LOG)
        origin = self.axis.natural(self.centre)[:, None, None]
        return np.asarray(np.abs(self.axis.natural(u) - origin))

    def rays(self, width: Floats) -> Floats:
        """(members, 2, RAY_STEPS): from a `width` away from the centre to the cutoff."""
        unit, origin = self._unit(width), self.axis.natural(self.centre)[:, None, None]
        folds = np.log(np.maximum(self._distances(self.points[..., :1]) / unit, 1))
        distances = unit * np.exp(folds * np.linspace(0, 1, RAY_STEPS) ** 2)
        u = self.axis.coordinate(origin + SIDES[:, None] * distances)
        u = np.where(np.isinf([[self.axis.low], [self.axis.high]]), u, self.centre[:, None, None])
        return np.asarray(np.round(u) if self.axis.discrete else u)

    def vast(self, width: Floats) -> Flags:
        """The (members, 2) sides on which the span reaches very far."""
        distances = self._distances(np.array(self.axis.span)[:, None])
        return np.asarray((distances > VAST * self._unit(width))[..., 0])

    def gaps(self, width: Floats, logs: Floats, held: Floats) -> Gaps:
        """Judge the log density on the `rays`, relative to that at the centre.

        There may be mass, too narrow for the rays, out to the (members, 2) coordinates `held`.
        """
        u = self.rays(width)
        folds = np.log(np.maximum(self._distances(u) / self._unit(width), 1))
        slopes = self.axis.log_slope(u) - self.axis.log_slope(self.centre[:, None, None])
        shares = np.fmax(logs - slopes + folds, -np.inf)
        possible = np.where(SIDES[:, None] * (u - held[..., None]) <= 0, 0.0, shares)
        mean, variance = (beyond_gap(shares + k * folds, possible, 0.0) for k in (1, 2))
        first = np.where(variance[..., -1:], variance, mean).argmax(axis=2)[..., None]
        moment = np.where(variance[..., -1], 2, mean[..., -1])
        return Gaps(moment, np.take_along_axis(u, first, axis=2)[..., 0])

    def ended_at(self, gaps: Gaps) -> TailCutoff:
        ends = np.where(gaps.moment > 0, gaps.at, self.points[..., 0])
        return replace(self, points=np.dstack([ends, self.points[..., 1:]]))

    def tails(self, values: Floats) -> Tails:
        """Judge the log density's `values` at `points`."""
        slopes = (values[..., :2] - values[..., 1:]) / self.step[..., None] + self.axis.linear
        ended = ~np.isfinite(values).all(axis=2)
        ended |= (values[..., 0] < LOST) & (slopes[..., 0] < values[..., 0] / LOST)
        if self.axis.discrete:
            ended |= np.isfinite([self.axis.low, self.axis.high])
        slope = np.where(ended, -np.inf, slopes[..., 0])
        doubt = np.where(ended, 0.0, np.abs(slopes[..., 0] - slopes[..., 1]))
        slope = np.where(doubt > 0.5, slopes.min(axis=2), slope)  # a jump is not a trend
        return Tails(slope, doubt, np.isinf([self.axis.low, self.axis.high]))


@dataclass(frozen=True)
class Tails:
    """How the log of the mass changes for each e-fold outward, and how unsure that is.

    Both are (members, 2 sides). On a side that is `unbounded`, the value itself grows e-fold.
    Moments up to `gapped` meet a gap first.
    """

    slope: Floats
    doubt: Floats
    unbounded: Flags
    gapped: Ints | int = 0

    def diverges(self, moment: int) -> Flags:
        """Whether that moment, or for 0 the mass, is infinite on each side."""
        margin = np.minimum(2 * self.doubt + (2e-3 if moment else 1e-8), LEVEL)
        reached = moment == 0 or self.unbounded & (self.gapped < moment)
        return np.asarray((self.slope + moment > -margin) & reached)

    @property
    def borderline(self) -> Flags:
        """The sides whose slopes must be measured well before they can be judged."""
        gaps = self.slope[..., None] + np.arange(3) * self.unbounded[:, None]
        return np.asarray((np.abs(gaps) < 5 * LEVEL).any(axis=2))
