"""Weighted points that stand for a posterior, in replicates whose disagreement shows the error."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from bayesfold.arrays import Flags, Floats, Ints

REPLICATES = 8
STANDARD_ERRORS = 4.0  # Student's t with 7 degrees of freedom passes this once in 200 times
BOUNDARY_FACTOR = 10.0  # what lies beyond a rule's rim, as a multiple of what lies on it, at most
UNSEEN_POINTS = 5.0  # a region due this many points gets none once in 150 times
RULE_POINTS, SAMPLE_POINTS = 4, 16  # with fewer on a feature, replicates may agree by chance
SOBOL_BITS = 30


@dataclass(frozen=True, eq=False)
class WeightedPoints:
    """`points` holds natural values, shaped (axes, n). `replicate` numbers each point's set.

    One replicate is an exact table. Two are the grids of a quadrature rule, good for smooth
    functions only, whose outermost points are its `boundary`. More are independent quasi-random
    sets. The grids of a lattice can err alike across a ridge. They are trusted only with a feature
    that covers at least the share `narrowest` of their points.

    A compact rule is right only as a whole. Its (n, any) `nulls` are factors on the weights, and
    the averages that they give are the parts of its error.
    """

    points: Floats
    log_weights: Floats
    replicate: Ints
    replicates: int
    boundary: Flags | None = None
    narrowest: float = 0.0
    nulls: Floats | None = None

    @property
    def gaussian(self) -> bool:
        """Whether this is a compact rule, whose few points say little of the far tails."""
        return self.nulls is not None

    @property
    def smooth_only(self) -> bool:
        return self.boundary is not None

    @cached_property
    def weights(self) -> Floats:
        """They sum to 1."""
        weights = np.exp(self.log_weights - self.log_weights.max())
        return np.asarray(weights / weights.sum())

    @cached_property
    def unseen_share(self) -> float:
        """The most mass that may lie where there are no points."""
        if self.boundary is not None:
            return BOUNDARY_FACTOR * float(self.weights[self.boundary].sum())
        return UNSEEN_POINTS * float(self.weights @ self.weights)

    def take(self, chosen: Ints | Flags) -> WeightedPoints:
        parts = ("log_weights", "replicate", "boundary", "nulls")
        taken = {name: x[chosen] for name in parts if (x := getattr(self, name)) is not None}
        return replace(self, points=self.points[:, chosen], **taken)

    @cached_property
    def _shares(self) -> Floats:
        """(n, sets): weights that sum to 1 within each replicate, then those on the rim."""
        shares = (self.replicate[:, None] == np.arange(self.replicates)) * self.weights[:, None]
        shares /= np.maximum(shares.sum(axis=0), 1e-300)
        return (
            shares
            if self.boundary is None
            else np.column_stack([shares, self.boundary * self.weights])
        )

    def resolves(self, features: Floats) -> Flags:
        """Whether each of some (..., n) bumps covers enough points for its error to show."""
        terms = features * self.weights
        terms = terms / terms.max(axis=-1, keepdims=True)
        few = RULE_POINTS if self.smooth_only else SAMPLE_POINTS
        needed = max(few, self.narrowest / (self.weights @ self.weights))
        return np.asarray(terms.sum(axis=-1) ** 2 >= needed * np.einsum("...n,...n", terms, terms))

    def average(self, values: Floats) -> tuple[Floats, Floats]:
        """The mean of (..., n) `values`, and a bound on its error."""
        values = np.where(self.weights > 0, values, 0.0) if not self.weights.all() else values
        each = values @ self._shares[:, : self.replicates]
        error = self.spread(each)
        if self.nulls is not None:
            error = np.linalg.norm(values @ (self.nulls * self.weights[:, None]), axis=-1)
        if self.boundary is not None:
            error = error + BOUNDARY_FACTOR * (np.abs(values) @ self._shares[:, -1])
        return values @ self.weights, error

    def spread(self, each: Floats) -> Floats:
        """The error bound for a figure, from its (..., replicates) values in each replicate."""
        if self.replicates <= 2:
            return np.asarray(np.abs(each[..., 0] - each[..., -1]))
        return np.asarray(STANDARD_ERRORS * each.std(axis=-1, ddof=1) / np.sqrt(self.replicates))


@cache
def _sobol(dimensions: int, power: int) -> Ints:
    from scipy.stats import qmc

    points = qmc.Sobol(dimensions, bits=SOBOL_BITS, rng=0).random_base2(power)
    return np.ascontiguousarray(points.T * 2**SOBOL_BITS, dtype=np.int32)


def quasi_uniforms(dimensions: int, power: int, seed: int = 0) -> tuple[Floats, Ints]:
    """REPLICATES sets of 2 ** power scrambled Sobol points: (dimensions, n), and each one's set."""
    shape = dimensions, REPLICATES, 1
    shifts = np.random.default_rng(seed).integers(2**SOBOL_BITS, size=shape, dtype=np.int32)
    points = (_sobol(dimensions, power)[:, None] ^ shifts).reshape(dimensions, -1)
    return (points + 0.5) / 2**SOBOL_BITS, np.repeat(np.arange(REPLICATES), 2**power)


# From (axes, n) uniforms to natural values of the same shape, and their (n,) log weights.
Transport = Callable[[Floats], tuple[Floats, Floats]]


def quasi_points(transport: Transport, dimensions: int, power: int) -> WeightedPoints:
    uniforms, replicate = quasi_uniforms(dimensions, power)
    return WeightedPoints(*transport(uniforms), replicate, REPLICATES)
