"""Tempered sequential Monte Carlo: carry particles from a proposal to the target.

The particles only show where the mass lies. No answer is read off them.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from bayesfold.arrays import Floats
from bayesfold.integrate.modes.search import starts_of
from bayesfold.integrate.posterior import resample
from bayesfold.integrate.problem import View
from bayesfold.integrate.sampling.importance import log_density_near, tempering_power
from bayesfold.integrate.sampling.proposal import NOWHERE, Bell, Proposal
from bayesfold.integrate.sampling.shaping import moved, refitted, split

MOST_PARTICLES, FEWEST_PARTICLES = 4_096, 256
MOVES = 8  # of every particle, at each temperature
MAX_STAGES = 150
SURVIVAL = 0.6  # the effective share of the particles that each cooling leaves
COVER_COST = 200.0  # nanoseconds for each bell and each coordinate of a particle
SPLITS = 4  # so the particles are covered by up to 16 bells


def broad(view: View) -> Proposal:
    """One bell over the target's starts."""
    low, high = np.quantile(starts_of(view)[0], [0.1, 0.9], axis=1)
    least = [0.5 if axis.discrete else 1e-3 * (axis.span[1] - axis.span[0]) for axis in view.axes]
    return Proposal.of([Bell((low + high) / 2, np.diag((high - low) / 2 + least))], np.ones(1))


@dataclass
class Swarm:
    """Particles with the density start ** (1 - power) * target ** power.

    At each, `base` is the log of the start's density and `gain` of the target's over that.
    """

    view: View
    start: Proposal
    rng: np.random.Generator
    points: Floats
    count: int
    power: float = 0.0
    stride: float = 1.0

    def __post_init__(self) -> None:
        self.base, self.gain = self._measured(self.points)

    def _measured(self, points: Floats) -> tuple[Floats, Floats]:
        self.view.work.charge(0, 0, points.shape[1] * self.start.cost)
        base = self.start.log_densities(points)[1]
        gain = np.fmax(log_density_near(self.view, self.start, points) - base, -np.inf)
        return base, np.where(base > NOWHERE / 2, gain, -np.inf)

    def cool(self, power: float) -> None:
        """Raise the power, in steps that leave most of the particles alive."""
        for _ in range(MAX_STAGES):
            alive = SURVIVAL * min(np.isfinite(self.gain).sum(), self.count)
            step = tempering_power(self.gain, alive, power - self.power)
            picks = resample(step * self.gain, self.count, self.rng)
            self.points, self.base = self.points[:, picks], self.base[picks]
            self.gain, self.power = self.gain[picks], self.power + step
            self.move(MOVES)
            if self.power > power - 1e-9:
                return

    def move(self, times: int) -> None:
        """Metropolis steps."""
        for _ in range(times):
            tried = self.points + _jumps(
                self.points, self.stride, self.start.widths[:, 0], self.rng
            )
            base, gain = self._measured(tried)
            rise = base - self.base + self.power * (gain - self.gain)
            taken = rise > -self.rng.exponential(size=self.count)
            self.points = np.where(taken, tried, self.points)
            self.base, self.gain = np.where(taken, [base, gain], [self.base, self.gain])
            self.stride = min(self.stride * np.exp(2 * (taken.mean() - 0.3)), 2.0)

    def covered(self) -> Proposal:
        """Bells over the particles."""
        points, weights, main = self.points, np.ones(self.count), self.start.main
        bell = Bell(main.centre, np.column_stack([main.frame, np.eye(len(points))[:, main.pinned]]))
        for _ in range(8):  # a bell shrinks only so far in one step
            bell = moved(bell, points, weights)
        found = Proposal.of([bell], np.ones(1))
        for _ in range(SPLITS):
            found = refitted(split(found, points, weights), points, weights, 4)
        self.view.work.charge(0, 0, COVER_COST * len(found.bells) * points.size)
        return found


def swarm(
    view: View, start: Proposal, moves: int, allowed: float, rng: np.random.Generator
) -> Swarm | None:
    """As many particles on the target as can afford about `moves`. None if none is possible."""
    affordable = allowed / (moves * (view.target.cost + start.cost))
    count = int(np.clip(affordable, FEWEST_PARTICLES, MOST_PARTICLES))
    points = start.place(rng.random((start.dimensions + 1, 4 * count)))
    found = Swarm(view, start, rng, points, count)
    if not np.isfinite(found.gain).any():  # walls may leave little room but at the starts
        found = Swarm(view, start, rng, starts_of(view)[0], count)
    if not np.isfinite(found.gain).any():
        return None
    found.cool(1.0)
    found.move(4 * MOVES)
    return found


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
