"""Annealed importance sampling from the standard Normal, by Hamiltonian moves.

Everything here is pure, and works on a batch: scores are shaped (..., axes, points). Each move
rotates the Normal part exactly, so only the target's departure from it limits the step. Points
2j and 2j + 1 get opposite momenta. If they start opposite too, skewness cancels between them.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bayesfold.arrays import Flags, Floats

# From scores to the log of the target's density over the standard Normal's, shaped (..., points),
# and its gradient. A gradient that is inexact, or NaN, costs only efficiency.
LogRatio = Callable[[Floats], tuple[Floats, Floats]]

JITTER = 0.5, 1.3  # the range of a point's own step, over the usual one


@dataclass(frozen=True)
class Particles:
    """Scores, and what a `LogRatio` gives there."""

    scores: Floats
    log_ratios: Floats
    gradients: Floats

    @classmethod
    def at(cls, scores: Floats, log_ratio: LogRatio) -> Particles:
        logs, gradients = log_ratio(scores)
        return cls(scores, np.fmax(logs, -np.inf), np.where(np.isfinite(gradients), gradients, 0.0))


@dataclass(frozen=True)
class Trajectory:
    """`leaps` leapfrog steps, each a turn by about `step` radians. A quarter turn forgets all."""

    step: float = 1.4
    leaps: int = 1


def antithetic(shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
    """Standard Normal scores, in opposite pairs along the last axis, whose length is even."""
    half = rng.standard_normal((*shape[:-1], shape[-1] // 2))
    return np.stack([half, -half], axis=-1).reshape(shape)


def anneal(
    log_ratio: LogRatio,
    scores: Floats,
    powers: Floats,
    trajectory: Trajectory,
    rng: np.random.Generator,
) -> tuple[Particles, Floats]:
    """Carry standard Normal `scores` to the target, through `powers` of the ratio that rise to 1.

    Returns the particles and their log weights. The mean weight is an unbiased estimate of the
    target's mass. With the one power 1, this is plain importance sampling.
    """
    particles = Particles.at(scores, log_ratio)
    log_weights = powers[0] * particles.log_ratios
    for power, rise in zip(powers, np.diff(powers), strict=False):
        particles, _ = move(log_ratio, particles, power, trajectory, rng)
        log_weights += rise * particles.log_ratios
    return particles, log_weights


def move(
    log_ratio: LogRatio,
    start: Particles,
    power: float,
    trajectory: Trajectory,
    rng: np.random.Generator,
) -> tuple[Particles, Flags]:
    """One Metropolis step that keeps the Normal times a `power` of the ratio, and who took it."""
    pairs = (*start.log_ratios.shape[:-1], start.log_ratios.shape[-1] // 2)
    angles = trajectory.step * rng.uniform(*JITTER, pairs).repeat(2, axis=-1)[..., None, :]
    cos, sin, kick = np.cos(angles), np.sin(angles), power * np.tan(angles / 2)

    def energy(particles: Particles, momenta: Floats) -> Floats:
        squares = sum(np.einsum("...an,...an->...n", x, x) for x in (particles.scores, momenta))
        return np.asarray(squares / 2 - power * particles.log_ratios)

    end, momenta = start, antithetic(start.scores.shape, rng)
    limit = energy(start, momenta) + rng.exponential(size=pairs).repeat(2, axis=-1)
    for _ in range(trajectory.leaps):
        momenta += kick * end.gradients
        scores, momenta = cos * end.scores + sin * momenta, cos * momenta - sin * end.scores
        end = Particles.at(scores, log_ratio)
        momenta += kick * end.gradients
    taken = energy(end, momenta) < limit
    moved = Particles(
        np.where(taken[..., None, :], end.scores, start.scores),
        np.where(taken, end.log_ratios, start.log_ratios),
        np.where(taken[..., None, :], end.gradients, start.gradients),
    )
    return moved, taken
