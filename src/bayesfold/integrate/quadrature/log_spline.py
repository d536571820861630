"""A marginal from weighted points: the log-spline density that has their averages of B-splines.

Counting the points below a value averages a step, which a lattice rule does poorly. These averages
are of smooth functions, so the quantiles are nearly as accurate as the moments.
"""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np

from bayesfold.arrays import Floats
from bayesfold.integrate.quadrature.curves import NODES, TO_RUNNING, WEIGHTS, Curves
from bayesfold.integrate.quadrature.deepening import SHALLOW_TAIL
from bayesfold.laws.axes import Axis

DEGREE = 7
PANELS = (
    6,
    9,
    12,
    16,
    24,
    32,
    48,
    72,
    108,
)  # between knots. Each spline is checked by the one before
BINS = 6_912  # a multiple of each of those, and so many that rounding to a bin does not matter
STRETCH = 2.2  # in sds: the knots are evenly spaced out to about here
WIDEST = 0.5  # of a panel, in those units
FAINT, FEW_POINTS = 1e-13, 64  # a tail is cut where it has this mass, or this many points
NEWTON_STEPS, MATCHED = 40, 1e-7
BODY = 0.02  # quantiles are judged from this probability inward
TAIL_SHARE = 0.01  # the error allowed in a tail probability, as a share of it


def _pieces(x: Floats) -> Floats:
    """(n, DEGREE + 1): the B-splines that are not zero on a panel, at places from 0 to 1 in it."""
    shifts = np.arange(DEGREE + 1)
    signs = [(-1) ** k * math.comb(DEGREE + 1, k) / math.factorial(DEGREE) for k in shifts]
    return np.asarray(
        np.maximum((x[:, None] + shifts[::-1])[..., None] - shifts, 0) ** DEGREE @ signs
    )


@cache
def _bases(panels: int) -> tuple[Floats, Floats, Floats]:
    """The `_pieces` at a panel's bins, every spline at every panel's nodes, and a roughness."""
    table, pieces = np.zeros((panels, len(NODES), panels + DEGREE)), _pieces((NODES + 1) / 2)
    for panel in range(panels):
        table[panel, :, panel : panel + DEGREE + 1] = pieces
    bins, differences = BINS // panels, np.diff(np.eye(panels + DEGREE), 3, axis=0)
    at_bins = _pieces((np.arange(bins) + 0.5) / bins)
    return at_bins, table.reshape(-1, panels + DEGREE), differences.T @ differences


def _fitted(masses: Floats, panels: int, stiffness: float) -> Floats:
    """From (sets, BINS) masses to (sets, panels, nodes) heights: the first by Newton's method,
    and the others to first order. Where mass is under `stiffness`, the log is a parabola.
    """
    at_bins, basis, roughness = _bases(panels)
    parts = masses.reshape(len(masses), panels, -1) @ at_bins
    each = np.zeros((len(masses), panels + DEGREE))
    for k in range(DEGREE + 1):
        each[:, k : k + panels] += parts[..., k]
    wanted, weights, penalty = each[0], np.tile(WEIGHTS, panels), stiffness * roughness
    coefficients = np.log(wanted / 2 + stiffness)
    for _ in range(NEWTON_STEPS):
        heights = np.exp(basis @ coefficients)
        weighted = basis.T * (heights * weights)
        gaps, hessian = wanted - weighted.sum(axis=1) - penalty @ coefficients, weighted @ basis
        steps = np.linalg.solve(hessian + penalty, np.vstack([gaps, each[1:] - wanted]).T).T
        if (np.abs(gaps) < MATCHED * np.sqrt(wanted + stiffness) + stiffness).all():
            steps[0] = 0
            return np.asarray(heights * (1 + steps @ basis.T)).reshape(-1, panels, len(NODES))
        coefficients += steps[0] / max((basis @ steps[0]).max() / 2, 1)
    return np.full((len(masses), panels, len(NODES)), np.nan)


def _binned(t: Floats, weights: Floats, low: float, high: float) -> Floats:
    """The masses in BINS, with one more at each end for what lies outside.

    A point is shared between the two nearest bins, so the masses change smoothly with it.
    """
    places = np.clip((t - low) * (BINS / (high - low)) + 0.5, 0, BINS + 1 - 1e-9)
    bins = places.astype(int)
    upper = weights * (places - bins)
    return np.bincount(bins, weights - upper, BINS + 2) + np.bincount(bins + 1, upper, BINS + 2)


def _extent(t: Floats, weights: Floats) -> Floats:
    ends = t.min(), t.max()
    masses, counts = (_binned(t, each, *ends) for each in (weights, np.sign(weights)))
    inside = [(masses[::k].cumsum() > FAINT) & (counts[::k].cumsum() > FEW_POINTS) for k in (1, -1)]
    return np.asarray(np.linspace(*ends, BINS + 2)[inside[0] & inside[1][::-1]][[0, -1]])


def log_spline(
    axis: Axis, rules: Sequence[tuple[Floats, Floats]], sd: float, tolerance: float
) -> tuple[Curves, float]:
    """From the first of two rules' coordinates and weights, for a law with that `sd`.

    The error is that of its central quantiles in sds. It is within the tolerance only if tail
    probabilities down to SHALLOW_TAIL also hold. Knots are added while they help.
    """
    u, weights = rules[0]
    centre = np.array([u @ weights])
    scale = STRETCH * np.sqrt([(u - centre) ** 2 @ weights])
    rules = [(np.arcsinh((u - centre) / scale), weights) for u, weights in rules]
    low, high = _extent(*rules[0])
    masses = np.array([_binned(*each, low, high) for each in rules])
    lost, best, found, before = masses[0, [0, -1]].sum() + FAINT, np.inf, None, None
    for panels in (each for each in PANELS if each > min((high - low) / WIDEST, PANELS[-3])):
        ends, owner = np.linspace(low, high, panels + 1), np.zeros(panels, dtype=int)
        heights = _fitted(masses[:, 1:-1], panels, lost)
        curves = Curves(axis, centre, scale, owner, ends[:-1], ends[1:], heights[0])
        t = (ends[:-1, None] + (ends[1] - ends[0]) * (NODES + 1) / 2).ravel()
        x, first = axis.natural(centre + scale * np.sinh(t)), np.zeros(len(t), dtype=int)
        running = heights @ TO_RUNNING
        running += running[..., -1:].cumsum(axis=1) - running[..., -1:]
        below, other = running.reshape(2, -1)
        if before and np.isfinite(below).all():
            tails, noise = np.minimum(below, 1 - below), np.abs(below - other) + lost
            factors = np.where(tails > BODY, 1 / (curves.density(first, x) * sd), 0)
            factors = np.maximum(factors, tolerance / TAIL_SHARE / np.maximum(tails, SHALLOW_TAIL))
            bias = below - before.tail(first, x, False)
            if (error := (factors * np.hypot(noise, bias)).max()) < best:
                found, best = curves, error
            if best <= max(tolerance, (factors * noise).max()):
                break
        before = curves
    return found or curves, best
