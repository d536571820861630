"""Laplace's approximation at each of several values of an axis that is far from Normal.

A discrete parameter is such an axis, and so is the spread of some effects. With it held, the
others are nearly Normal, even in a funnel's neck, which no fit to points and no move would reach.
"""

from collections.abc import Iterator
from itertools import product

import numpy as np
from scipy import special

from bayesfold.arrays import Floats
from bayesfold.integrate.modes.newton import Modes, newton
from bayesfold.integrate.modes.search import joined_modes, locate
from bayesfold.integrate.problem import View
from bayesfold.integrate.sampling.importance import SPIKE_WIDTH
from bayesfold.integrate.sampling.modes import MAX_MODES, ascent_cost
from bayesfold.integrate.sampling.proposal import Proposal
from bayesfold.laws.axes import Axis

FAINT = 1e-10  # of the mass outside the best cell, which makes all of a discrete axis's variance
SPREADS = 3  # bounded axes to try
LAYINGS = 6  # attempts to find the range that matters
DEPTH = 13.0  # e-folds, of the variance's integrand, that the range spans
FEWEST_NODES, MOST_NODES = 32, 96  # each adds to the cost of every point
STEP_GROWTH = 0.7  # in log volume over root rank, from node to node: more would blur the widths
OVERLAP = 0.65  # a component's width over their spacing: their sum then ripples by under 0.1%


def given_whole_numbers(view: View, allowed: float) -> Proposal | None:
    """For a `Spiked` view. None if the searches stall, find too much or cost over `allowed`."""
    discrete = np.array([axis.discrete for axis in view.axes])
    reaches = [axis.reach for axis in view.axes if axis.discrete]
    count = np.prod([high - low + 1 for low, high in reaches])
    if discrete.all() or not discrete.any() or count * ascent_cost(view) > allowed:
        return None
    cells = np.array(list(product(*(np.arange(low, high + 1) for low, high in reaches))))
    held = view.take(np.zeros(len(cells), dtype=int))
    for axis, values in zip(np.flatnonzero(discrete), cells.T, strict=True):
        held = held.hold(int(axis), values)
    survey = locate(held)
    possible = np.isfinite(survey.best.values)
    if not possible.any() or not survey.best.converged[possible].all():
        return None
    ends, cells = joined_modes(survey.best, survey.others), np.vstack([cells, cells[survey.owners]])
    centres = np.empty((len(cells), len(discrete)))
    centres[:, discrete], centres[:, ~discrete] = cells, ends.points
    factors = np.tile(np.diag(SPIKE_WIDTH * discrete), (len(cells), 1, 1))
    rest = np.flatnonzero(~discrete)
    factors[:, rest[:, None], rest] = ends.factors
    masses = special.softmax(np.where(ends.converged, ends.log_masses, -np.inf))
    kept = masses > FAINT * max(1 - masses.max(), FAINT)
    return (
        Proposal.of(centres[kept], factors[kept], masses[kept]) if kept.sum() <= MAX_MODES else None
    )


def given_a_spread(view: View, start: Proposal, allowed: float) -> Iterator[Proposal]:
    """For each of a few bounded axes in turn. Each follows one ridge from `start`, and no other."""
    bounded = [n for n in view.target.nesting if not view.axes[n].linear]
    deadline = view.work.spent + allowed
    for axis in bounded[:SPREADS] if view.smooth and len(view.free) > 1 else ():
        if view.work.spent < deadline and (found := _along(view, start, axis)) is not None:
            yield found


def _along(view: View, start: Proposal, spread: int) -> Proposal | None:
    """Components at even steps over all of the axis that matters. None if Newton's method fails."""
    axis, rest = view.axes[spread], np.delete(np.arange(len(view.free)), spread)
    # The first guess is a straight line, though a funnel's mass may lie far from its peak.
    factor, along = start.factors[start.main], start.directions[spread]
    scores = 3 * np.sinh(np.linspace(-3, 3, 2 * FEWEST_NODES))
    points = view.clip(start.centres[start.main, :, None] + np.outer(factor @ along, scores)).T
    factors = np.tile(factor[rest] @ np.linalg.svd([along])[2][1:].T, (len(points), 1, 1))
    (low, high), count = _ends(axis, points[:, spread], view(points.T[None])[0]), FEWEST_NODES
    for _ in range(LAYINGS):
        u = np.linspace(max(low, axis.reach[0]), min(high, axis.reach[1]), count)
        factors = factors[np.abs(u[:, None] - points[:, spread]).argmin(axis=1)]
        points = np.column_stack([np.interp(u, points[:, spread], line) for line in points.T])
        held = view.take(np.zeros(count, dtype=int)).hold(spread, u)
        heights = held(points[:, rest, None])[:, 0]
        found = newton(held, Modes(points[:, rest], factors, heights, np.zeros(count, dtype=bool)))
        if not found.converged.all():
            return None
        points[:, rest], points[:, spread], factors = found.points, u, found.factors
        low, high = _ends(axis, u, found.log_masses)
        growth = np.abs(np.diff(found.log_volumes)).sum() / len(rest) ** 0.5
        count = int(np.clip(growth / STEP_GROWTH, FEWEST_NODES, MOST_NODES))
        spanned = max(u[0] - low, high - u[-1]) < 2 * (u[1] - u[0]) and high - low > np.ptp(u) / 2
        if spanned and count < 1.2 * len(u):  # a few more nodes are not worth another laying
            whole = np.zeros((*points.shape, points.shape[1]))
            # Factors that turn alike from node to node keep quasi-random points evenly spread.
            triangles = np.linalg.qr(factors.mT).R.mT
            whole[:, rest[:, None], rest] = (
                triangles * np.sign(triangles.diagonal(0, 1, 2))[:, None]
            )
            whole[:, :, spread] = OVERLAP * np.gradient(points, axis=0)
            logs = np.maximum(found.log_masses - found.log_masses.max(), -3 * DEPTH)
            return Proposal.of(points, whole, np.exp(logs))
    return None


def _ends(axis: Axis, u: Floats, log_masses: Floats) -> tuple[float, float]:
    """The range that matters, judged at rising coordinates `u`. It may reach beyond them."""
    logs, x = np.fmax(log_masses - np.fmax.reduce(log_masses), -np.inf), axis.natural(u)
    shares = special.softmax(logs + np.log(np.gradient(u)))
    squares = (x - shares @ x) ** 2
    heights = DEPTH + logs + np.log1p(squares / (shares @ squares + 1e-300))
    matter = np.flatnonzero(~(heights < 0))  # NaN matters, until it is known not to
    ends = u.take([matter[0] - 1, matter[-1] + 1], mode="clip")
    # An end that still matters moves out to where its slope leads, by at most the whole range.
    last, falls = heights[[0, -1]], (heights[[1, -2]] - heights[[0, -1]]) / np.diff(u)[[0, -1]]
    reach = last / np.maximum(falls, 0)
    beyond = np.where(last > 0, np.fmin(reach, np.ptp(u)), 0)
    return ends[0] - beyond[0], ends[1] + beyond[1]
