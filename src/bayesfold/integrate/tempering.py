"""Tempered sequential Monte Carlo: carry particles from all over the starts to the target.

The particles only show where the mass lies. No answer is read off them.
"""

from __future__ import annotations

import numpy as np

from bayesfold.arrays import Floats
from bayesfold.integrate.importance import log_density, tempering_power
from bayesfold.integrate.locate import starts_of
from bayesfold.integrate.posterior import resample
from bayesfold.integrate.problem import View
from bayesfold.integrate.proposal import Bell, Proposal
from bayesfold.integrate.shaping import moved, refitted, split

MOST_PARTICLES, FEWEST_PARTICLES = 4_096, 256
MOVES = 8  # of every particle, at each temperature
USUAL_STAGES, MAX_STAGES = 25, 150
SURVIVAL = 0.6  # the effective share of the particles that each cooling leaves
MOVE_COST = 25.0  # nanoseconds for each coordinate of a moved particle
SPLITS = 4  # so the particles are covered by up to 16 bells


def broad(view: View) -> Proposal:
    """One bell over the target's starts."""
    low, high = np.quantile(starts_of(view)[0], [0.1, 0.9], axis=1)
    least = [0.5 if axis.discrete else 1e-3 * (axis.span[1] - axis.span[0]) for axis in view.axes]
    return Proposal.of([Bell((low + high) / 2, np.diag((high - low) / 2 + least))], np.ones(1))


def explore(view: View, allowed: float, rng: np.random.Generator) -> Proposal | None:
    """Bells over the mass, for about `allowed` nanoseconds. None if no point is possible."""
    start = broad(view)
    cost = view.target.cost + MOVE_COST * start.dimensions
    count = int(np.clip(allowed / (USUAL_STAGES * MOVES * cost), FEWEST_PARTICLES, MOST_PARTICLES))
    points = _particles(view, start, count, rng)
    if points is None:
        return None
    weights, bell = np.ones(count), start.bells[0]
    for _ in range(8):  # a bell shrinks only so far in one step
        bell = moved(bell, points, weights)
    found = Proposal.of([bell], np.ones(1))
    for _ in range(SPLITS):
        found = refitted(split(found, points, weights), points, weights, 4)
    return found


def _particles(view: View, start: Proposal, count: int, rng: np.random.Generator) -> Floats | None:
    """The stages have the density start ** (1 - power) * target ** power."""

    def measured(points: Floats) -> tuple[Floats, Floats]:
        view.work.charge(0, 0, points.size * MOVE_COST)
        base = start.log_densities(points)[1]
        return base, np.fmax(log_density(view, points) - base, -np.inf)

    points = start.place(rng.random((start.dimensions + 1, 4 * count)))
    points = np.hstack([points, starts_of(view)[0]])  # walls may leave little room elsewhere
    (base, gain), power, stride = measured(points), 0.0, 1.0
    if not np.isfinite(gain).any():
        return None
    for _ in range(MAX_STAGES):
        step = tempering_power(gain, SURVIVAL * min(np.isfinite(gain).sum(), count), 1 - power)
        picks = resample(step * gain, count, rng)
        points, base, gain, power = points[:, picks], base[picks], gain[picks], power + step
        finished = power > 1 - 1e-9
        for _ in range(MOVES * (3 if finished else 1)):
            tried = points + _jumps(points, stride, start.bells[0].widths, rng)
            new_base, new_gain = measured(tried)
            taken = new_base - base + power * (new_gain - gain) > -rng.exponential(size=count)
            points = np.where(taken, tried, points)
            base, gain = np.where(taken, new_base, base), np.where(taken, new_gain, gain)
            stride = min(stride * np.exp(2 * (taken.mean() - 0.3)), 2.0)
        if finished:
            break
    return points


def _jumps(points: Floats, stride: float, widths: Floats, rng: np.random.Generator) -> Floats:
    """Differences between particles, which have the target's own scales and directions.

    Some go the whole way, from mode to mode, and some move along one axis alone.
    """
    dimensions, count = points.shape
    shuffled = points.take(rng.permutation(count), axis=1)
    jumps = shuffled - np.roll(shuffled, 1, axis=1)
    kind = rng.random(count)
    lengths = np.where(kind < 0.1, 1.0, stride * np.exp(rng.normal(size=count)) / dimensions**0.5)
    alone = np.flatnonzero(kind > 0.7)
    axes = rng.integers(dimensions, size=len(alone))
    # The small part of its own keeps particles that all descend from one from being stuck.
    single = jumps[axes, alone] + 1e-3 * widths[axes] * rng.normal(size=len(alone))
    jumps[:, alone] = 0
    jumps[axes, alone] = single * dimensions**0.5
    return np.asarray(jumps * lengths)
