"""Lattices whose first axes are some of the parameters, so that whole slices share their values.

A slice then gives the outcome's distribution given those parameters, as accurately as a lattice
gives any average. Samples can only approach it, through ever smaller cells.
"""

from collections.abc import Iterator, Set

import numpy as np

from bayesfold.integrate.problem import View, Work
from bayesfold.integrate.quadrature.lattice import stretched
from bayesfold.integrate.targets.target import ModelTarget
from bayesfold.integrate.weighted_points import WeightedPoints
from bayesfold.questions.planning.information import LIGHTEST_NODE, Points

SPACINGS = 1.0, 0.7, 0.5, 0.35, 0.25, 0.18, 0.125  # in sds
RADIUS = 7.0  # before the stretch, which takes the last node to 11 sds
MOST_NODES = 600_000  # in the cube around a lattice
MASS_ERROR = 2e-4  # a lattice that is further from the evidence has missed part of the posterior


def aligned_lattices(
    target: ModelTarget, log_mass: float, rough: Points, first: Set[str]
) -> Iterator[Points]:
    """Ever finer ones, as exact tables. They are placed by the moments of the `rough` points."""
    view, axes, weights = View.of(target, Work()), target.axes, rough.weighted.weights
    order = np.argsort([axis.name not in first for axis in axes], kind="stable")
    seen = np.array([axis.coordinate(rough.values[axis.name]) for axis in axes])[order]
    if not (view.smooth and np.isfinite(seen).all()):
        return
    factor = np.linalg.cholesky(np.cov(seen, aweights=weights, bias=True))
    for spacing in SPACINGS:
        line = spacing * np.arange(-(last := int(RADIUS / spacing)), last + 1)
        if len(line) ** len(axes) > MOST_NODES:
            return
        nodes = np.reshape(np.meshgrid(*[line] * len(axes)), (len(axes), -1))
        z, log_slopes = stretched(nodes[:, (nodes**2).sum(axis=0) <= RADIUS**2])
        # Unlike a matrix product, this rounds all the points of a slice alike.
        steps = (factor[..., None] * z).sum(axis=1)
        points = view.clip(((seen @ weights)[:, None] + steps)[None, np.argsort(order)])
        logs = view(points)[0] + log_slopes
        shares = np.exp(logs + np.log(spacing * np.diag(factor)).sum() - log_mass)
        if abs(shares.sum() - 1) <= MASS_ERROR:
            kept = shares > LIGHTEST_NODE
            values = {a.name: a.natural(u[kept]) for a, u in zip(axes, points[0], strict=True)}
            table = np.array(list(values.values())), logs[kept], np.zeros(kept.sum(), dtype=int)
            yield Points(WeightedPoints(*table, 1), values)
