"""Tempered sequential Monte Carlo, from a proposal's core to the target.

No answer is read off its particles. They show where the mass lies, and how to anneal to it.
"""

from dataclasses import dataclass, replace

import numpy as np

from bayesfold.arrays import Floats, Ints
from bayesfold.integrate.finite import log_sum
from bayesfold.integrate.posterior import resample
from bayesfold.integrate.problem import GRADIENT_COST, View
from bayesfold.integrate.sampling.annealing import Particles, Trajectory, antithetic, move
from bayesfold.integrate.sampling.importance import (
    log_density_near,
    tempering_power,
    with_gradient,
)
from bayesfold.integrate.sampling.proposal import Proposal

SURVIVAL = 0.6  # the effective share of the particles that each rise of the power leaves
ACCEPTANCE, BLIND_ACCEPTANCE = 0.8, 0.35  # aimed for, with a gradient and without
TURN, MOST_LEAPS = 1.7, 12  # radians in a whole trajectory, and steps


@dataclass(frozen=True, eq=False)
class Ratio:
    """The target over the proposal's core, as a `LogRatio` of scores in the `picks` components."""

    view: View
    proposal: Proposal
    picks: Ints

    def __call__(self, scores: Floats) -> tuple[Floats, Floats]:
        view, proposal = self.view, self.proposal
        view.work.charge(0, 0, scores.shape[1] * proposal.cost)
        points = proposal.place(self.picks, scores)
        if not view.target.differentiable:
            base = log_sum(proposal.log_parts(points).T + np.log(proposal.draws))
            return log_density_near(view, proposal, points) - base, np.zeros_like(scores)
        logs, gradients = with_gradient(view, points)
        if len(proposal) == 1 and view.target.continuous:  # the same, without a trip to the points
            base = proposal.log_peaks[0] - np.einsum("an,an->n", scores, scores) / 2
            return logs - base, proposal.factors[0].T @ gradients + scores
        base, pulls = proposal.log_normals(points)
        forces = np.where(np.isnan(gradients), 0.0, gradients - pulls)
        return logs - base, proposal.pulled_back(self.picks, forces)

    @property
    def cost(self) -> float:
        """Of a point, in nanoseconds."""
        target = self.view.target
        return self.proposal.cost + target.cost * (GRADIENT_COST if target.differentiable else 1)


@dataclass(frozen=True, eq=False)
class Tempered:
    """Equally weighted `particles`, and the run that brought them to the last of the `powers`.

    `lengths` add up the sd of the log weights at each rise. `memory` is how many moves along the
    `trajectory` make the slowest score as good as new, and `weight_memory` the same for the ratio.
    """

    ratio: Ratio
    particles: Particles
    powers: Floats
    lengths: Floats
    log_mass: float
    trajectory: Trajectory
    memory: float = np.inf
    weight_memory: float = np.inf

    @property
    def points(self) -> Floats:
        return self.ratio.proposal.place(self.ratio.picks, self.particles.scores)

    @property
    def arrived(self) -> bool:
        return bool(self.powers[-1] > 1 - 1e-9)

    def moved(self, rng: np.random.Generator) -> Tempered:
        """After one move, with the trajectory tuned to how it went."""
        before, guided = self.particles, self.ratio.view.target.differentiable
        after, taken = move(self.ratio, before, self.powers[-1], self.trajectory, rng)
        excess = taken.mean() - (ACCEPTANCE if guided else BLIND_ACCEPTANCE)
        step = min(self.trajectory.step * float(np.exp(1.5 * excess)), Trajectory.step)
        leaps = min(round(TURN / step), MOST_LEAPS) if guided else 1
        return replace(
            self,
            particles=after,
            trajectory=Trajectory(step, leaps),
            memory=_memory(before.scores, after.scores),
            weight_memory=_memory(before.log_ratios, after.log_ratios),
        )

    def raised(self, rng: np.random.Generator) -> Tempered:
        """Resampled at a higher power."""
        old, power = self.particles, self.powers[-1]
        rise = tempering_power(
            old.log_ratios, SURVIVAL * np.isfinite(old.log_ratios).sum(), 1 - power
        )
        logs, count = rise * old.log_ratios, len(old.log_ratios)
        gain = log_sum(logs) - np.log(count)
        length = np.sqrt(max(log_sum(2 * logs) - np.log(count) - 2 * gain, 1e-12))
        kept = resample(logs, count, rng)
        return replace(
            self,
            ratio=replace(self.ratio, picks=self.ratio.picks[kept]),
            particles=Particles(old.scores[:, kept], old.log_ratios[kept], old.gradients[:, kept]),
            powers=np.append(self.powers, power + rise),
            lengths=np.append(self.lengths, self.lengths[-1] + length),
            log_mass=self.log_mass + gain,
        )


def _memory(before: Floats, after: Floats) -> float:
    """The longest autocorrelation time, from mean squared jumps along the last axis."""
    jumps = ((after - before) ** 2).mean(axis=-1) / before.var(axis=-1)
    return float(max(4 / np.fmax(jumps.min(), 1e-3) - 1, 1))


def temper(
    view: View, proposal: Proposal, count: int, stages: int, rng: np.random.Generator
) -> Tempered | None:
    """Raise the power up to `stages` times. None if the target is zero at every particle."""
    ratio = Ratio(view, proposal, proposal.picks(rng.random(count)))
    particles = Particles.at(antithetic((proposal.dimensions, count), rng), ratio)
    if not np.isfinite(particles.log_ratios).any():
        return None
    found = Tempered(ratio, particles, np.zeros(1), np.zeros(1), 0.0, Trajectory())
    while not found.arrived and len(found.powers) <= stages:
        found = found.raised(rng).moved(rng).moved(rng)
    return found
