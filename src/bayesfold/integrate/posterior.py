"""What every method of integration hands back."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping

import numpy as np

from bayesfold.arrays import Floats, Ints
from bayesfold.integrate.shifted_lattices import lattice_rules
from bayesfold.integrate.weighted_points import WeightedPoints
from bayesfold.laws.law import Law, Moments


class Posterior(ABC):
    """A batch of posteriors over the same axes.

    `log_mass` is each member's integral of the target. `failures` gives the reason for each
    member that has no answer. The joint methods are for a batch of one.
    """

    method: str
    dimensions: int
    log_mass: Floats
    failures: Mapping[int, str] = {}
    factored = False  # whether it is a product of independent parts, each with a cheap transport

    @property
    @abstractmethod
    def evaluations(self) -> int: ...

    @abstractmethod
    def error(self) -> Floats:
        """For each member, a bound for the log mass and for each axis's moments and quantiles."""

    @property
    def first_error(self) -> Floats:
        """The same for the log mass and the moments alone, where that is cheaper to know."""
        return self.error()

    @abstractmethod
    def marginal(self, axis: int) -> Law: ...

    def moments(self, axis: int) -> Moments:
        law = self.marginal(axis)
        return Moments(law.mean(), law.sd())

    def transport(self, uniforms: Floats) -> tuple[Floats, Floats]:
        """From (axes, n) uniforms to natural values and their (n,) log weights.

        This default is right where the axes are independent.
        """
        first = np.zeros(uniforms.shape[1], dtype=int)
        points = [self.marginal(axis).body.quantile(first, u) for axis, u in enumerate(uniforms)]
        return np.array(points).reshape(uniforms.shape), np.zeros(len(first))

    def point_sets(self) -> Iterator[WeightedPoints]:
        """Ever larger sets of weighted points."""
        yield from lattice_rules(self.transport, self.dimensions)

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        """Independent draws, shaped (axes, count). Weighted points are resampled from many more."""
        points, log_weights = self.transport(rng.random((self.dimensions, count)))
        if not log_weights.any():
            return points
        points, log_weights = self.transport(rng.random((self.dimensions, max(16 * count, 16_384))))
        return np.asarray(points[:, resample(log_weights, count, rng)])


def resample(log_weights: Floats, count: int, rng: np.random.Generator) -> Ints:
    """Systematic resampling, which repeats a point only if its weight is over 1 / count."""
    running = np.cumsum(np.exp(log_weights - log_weights.max()))
    picks = np.searchsorted(running, (np.arange(count) + rng.random()) / count * running[-1])
    return np.asarray(rng.permutation(picks))
