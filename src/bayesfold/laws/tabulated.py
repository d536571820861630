"""One distribution as a fine table of its cdf, in normal scores, where it is nearly straight."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesfold.arrays import Floats, Ints
from bayesfold.laws.axes import Axis
from bayesfold.laws.law import Law, Moments
from bayesfold.threads import quietly


def normal_density(scores: Floats) -> Floats:
    return np.asarray(np.exp(-(scores**2) / 2) / np.sqrt(2 * np.pi))


@dataclass(frozen=True, eq=False)
class Tabulated(Law):
    """Rising coordinates `u`, the normal `scores` of the cdf there, and their `slopes` along u.

    Straight lines join them, and there is no mass outside. On a discrete axis a whole number owns
    the unit around it, and the slopes are not used.
    """

    axis: Axis
    known: Moments
    u: Floats
    scores: Floats
    slopes: Floats

    def _score(self, u: Floats) -> Floats:
        scores = np.interp(u, self.u, self.scores)
        low, high = self.axis.reach if self.axis.discrete else self.u[[0, -1]]
        return np.where(u < low, -np.inf, np.where(u >= high, np.inf, scores))

    def tail(self, members: Ints, x: Floats, upper: bool) -> Floats:
        u = self.axis.coordinate(x)
        scores = self._score(np.floor(u) + 0.5 if self.axis.discrete else u)
        return np.asarray(special.ndtr(-scores if upper else scores))

    @quietly
    def density(self, members: Ints, x: Floats) -> Floats:
        u = self.axis.coordinate(x)
        if self.axis.discrete:
            u = np.floor(u)
            chances = special.ndtr(self._score(u + 0.5)) - special.ndtr(self._score(u - 0.5))
            return np.where(self.axis.natural(u) == x, chances, 0.0)
        heights = normal_density(self._score(u)) * np.exp(-self.axis.log_slope(u))
        return np.where(np.isfinite(u), heights * np.interp(u, self.u, self.slopes), 0.0)

    @quietly
    def at_scores(self, scores: Floats) -> Floats:
        """The quantiles at these normal scores."""
        u = np.interp(scores, self.scores, self.u)
        u = np.ceil(u - 0.5) if self.axis.discrete else u
        return np.asarray(self.axis.natural(np.clip(u, *self.axis.reach)))

    def quantile(self, members: Ints, q: Floats) -> Floats:
        return self.at_scores(special.ndtri(q))

    def mean(self) -> Floats:
        return self.known.mean

    def sd(self) -> Floats:
        return self.known.sd
