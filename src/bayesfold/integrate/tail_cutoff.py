"""How a density behaves far out along an axis: whether its mass and its moments are finite.

Past a horizon, far beyond the prior and the data, doubles are no longer to be trusted, and a
density is taken to keep to the power law that it has there.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from bayesfold.arrays import Flags, Floats
from bayesfold.laws.axes import Axis

FAR, DELICATE_FAR = 1e9, 30.0  # on a linear axis, in multiples of the span
FAR_LOG, DELICATE_FAR_LOG = 20.0, 8.0  # on a logarithmic axis, the least margin beyond the span
SIDES = np.array([-1.0, 1.0])
LEVEL = 0.05  # a slope gentler than this may be no slope at all, if it is not measured well


@dataclass(frozen=True)
class TailCutoff:
    """`points` is (members, 2 sides, 3): the horizon, then two points nearer in.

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
        ends = np.clip(np.stack([low - margin, high + margin], axis=1), *axis.reach)
        return cls._at(axis, centre, ends, np.full_like(ends, 0.7 if delicate else 3.0))

    def nearer(self, sides: Flags) -> TailCutoff:
        """Move the horizon in on these (members, 2) sides."""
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
            step = np.clip(np.abs(distance) / 8, 1e-3, 4.0)
            points = ends[..., None] - (SIDES * step)[..., None] * inward
        points[..., 0] = ends
        return cls(axis, centre, np.round(points) if axis.discrete else points, step)

    def tails(self, values: Floats) -> Tails:
        """Judge the log density's `values` at `points`."""
        slopes = -np.diff(values, axis=2) / self.step[..., None] + self.axis.linear
        ended = ~np.isfinite(values).all(axis=2)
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
    """

    slope: Floats
    doubt: Floats
    unbounded: Flags

    def diverges(self, moment: int) -> Flags:
        """Whether that moment, or for 0 the mass, is infinite on each side."""
        margin = np.minimum(2 * self.doubt + (2e-3 if moment else 1e-8), LEVEL)
        return np.asarray((self.slope + moment > -margin) & (self.unbounded | (moment == 0)))

    @property
    def borderline(self) -> Flags:
        """The sides whose slopes must be measured well before they can be judged."""
        gaps = self.slope[..., None] + np.arange(3) * self.unbounded[:, None]
        return np.asarray((np.abs(gaps) < 5 * LEVEL).any(axis=2))
