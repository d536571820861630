"""A polynomial that stands in for a costly log density, once a lattice has shown it to be smooth.

With many rows the log density is nearly quadratic, so a low degree matches it to many digits, and
marginals and draws need no further pass over the rows.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from bayesfold.arrays import Floats, Ints
from bayesfold.integrate.climb import Modes
from bayesfold.integrate.problem import Target
from bayesfold.integrate.quadrature.smooth import Fit

WORTH_IT = 1_000.0  # nanoseconds for a point, above which a polynomial is the cheaper
DEGREES = (5, 8)
NODES_FOR_EACH_TERM = 5  # so that the misfit at the nodes speaks for the points between them
RIM_MISFIT = 2e-3  # at the outermost nodes, so that far tails keep 1% of their size
BLOCK = 2_048  # points whose monomials are held at once


class Surrogate(Target):
    """`error` is how far it may move a quantile, in sds. It is inf if the fit is poor."""

    def __init__(self, target: Target, mode: Modes, z: Floats, logs: Floats, degree: int) -> None:
        self.axes, self.nesting, self.simple = target.axes, target.nesting, True
        self.mode, self.whitener = mode, np.linalg.inv(mode.frames[0])
        self.radius = float(np.sqrt((z**2).sum(axis=0).max()))
        every = itertools.product(range(degree + 1), repeat=len(z))
        self.powers = np.array([each for each in every if sum(each) <= degree]).T
        self.cost, self.error = 30.0 + 2 * self.powers.shape[1], np.inf
        if z.shape[1] < NODES_FOR_EACH_TERM * self.powers.shape[1]:
            return
        terms, rest = self._terms(z), logs + (z**2).sum(axis=0) / 2
        weighted = terms * np.exp(logs / 3)
        self.coefficients = np.linalg.solve(weighted @ terms.T, weighted @ rest)
        misfit, weights = np.abs(self.coefficients @ terms - rest), np.exp(logs)
        if misfit.max() < RIM_MISFIT:
            self.error = 4 * float(misfit @ weights / weights.sum())

    def _terms(self, z: Floats) -> Floats:
        bases = np.polynomial.chebyshev.chebvander(z / self.radius, self.powers.max()).mT
        terms = bases[0][self.powers[0]]
        for basis, powers in zip(bases[1:], self.powers[1:], strict=True):
            terms *= basis[powers]
        return np.asarray(terms)

    def log_density(self, members: Ints, coordinates: Sequence[Floats]) -> Floats:
        points = np.array(np.broadcast_arrays(*coordinates))
        z = self.whitener @ (points.reshape(len(points), -1) - self.mode.points.T)
        squares = (z**2).sum(axis=0)
        # A polynomial turns wild outside its nodes, where nothing is left to get right.
        inside = z * np.minimum(1.15 * self.radius / np.sqrt(squares + 1e-300), 1)
        rest = [
            self.coefficients @ self._terms(inside[:, n : n + BLOCK])
            for n in range(0, len(squares), BLOCK)
        ]
        return np.asarray(self.mode.values[0] + np.concatenate(rest) - squares / 2).reshape(
            points.shape[1:]
        )

    def starts(self, members: Ints) -> Floats:
        return self.mode.points[..., None]


def surrogate_for(target: Target, mode: Modes, fit: Fit, tolerance: float) -> Surrogate | None:
    """For one member whose lattice is `fit`: a stand-in, if one is cheaper and accurate enough."""
    if target.cost < WORTH_IT:
        return None
    z = np.hstack([patch.nodes.placed[0] for patch in fit.patches])
    logs = np.concatenate([np.log(p.weights[0]) - p.nodes.placed[1] for p in fit.patches])
    kept = logs > -30
    for degree in DEGREES:
        found = Surrogate(target, mode, z[:, kept], logs[kept], degree)
        if found.error < tolerance / 10 and found.cost < target.cost / 2:
            return found
    return None
