"""A proposal for a density that is dear to evaluate, and far from Normal along one axis alone.

A hierarchy's spread is such an axis. Held at each of several values, it leaves the others nearly
Normal, so a chain of narrow bells fits at a fraction of the cost of finding a shape by trial.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import special

from bayesfold.integrate.climb import Modes, climb
from bayesfold.integrate.cloud import REPLICATES, Cloud, quasi_uniforms
from bayesfold.integrate.problem import View
from bayesfold.integrate.sampling import shaping
from bayesfold.integrate.sampling.adaptation import Trial
from bayesfold.integrate.sampling.importance import log_density, natural, weigh
from bayesfold.integrate.sampling.proposal import Bell, Proposal

DEAR = 1_000.0  # nanoseconds a point, from which a chain repays the cost of its many bells
TRIAL_POINTS, FITTING = 512, 0.1  # a chain with less mismatch than this needs no adapting
SCOUTS = 3 * np.sinh(np.linspace(-3, 3, 61))  # in widths from the mode
DEPTH = 13.0  # e-folds, of the variance's integrand, that the chain spans
BELLS = 32
OVERLAP = 0.65  # a bell's width over their spacing: the chain then ripples by under 0.1%
SHARPENINGS = 8  # rounds that undo the blur of the bells' own width
CLOUD_POWERS = (6, 7, 8, 9)  # each replicate of a small cloud has 2 ** power points


class Chain(Proposal):
    """Its core alone reaches as far as the variance does."""


def chain(view: View, mode: Modes) -> Proposal | None:
    """Bells along the hardest axis, through the one `mode`. None if they cannot be laid."""
    lead = view.target.nesting[0]
    axis, rest = view.axes[lead], np.delete(np.arange(len(view.free)), lead)
    [centre], covariance = mode.points, mode.frames[0] @ mode.frames[0].T
    width = np.sqrt(covariance[lead, lead])
    direction = covariance[lead] / width
    points = view.clip((centre[:, None] + direction[:, None] * SCOUTS)[None])
    offsets = axis.natural(points[0, lead]) - axis.natural(centre[lead])
    scores = offsets / (width * np.exp(axis.log_slope(centre[lead])))
    matter = np.flatnonzero(view(points)[0] + np.log1p(scores**2) > mode.values[0] - DEPTH)
    if not view.smooth or len(matter) < 2:
        return None
    ends = np.clip(matter[[0, -1]] + [-1, 1], 0, len(SCOUTS) - 1)
    first, last = points[0].T[ends]
    starts = np.linspace(first, last, BELLS)
    held = replace(view.take(np.zeros(BELLS, dtype=int)), hints=None).hold(lead, starts[:, lead])
    frame = np.linalg.cholesky((covariance - np.outer(direction, direction))[np.ix_(rest, rest)])
    values = held(starts[:, rest, None])[:, 0]
    frames = np.tile(frame, (BELLS, 1, 1))
    found = climb(held, Modes(starts[:, rest], frames, values, np.zeros(BELLS, dtype=bool)))
    if not found.converged.all():
        return None
    starts[:, rest] = found.points
    frames = np.zeros((BELLS, len(centre), len(centre)))
    # Frames that turn alike from bell to bell keep quasi-random points evenly spread.
    frames[:, rest[:, None], rest] = np.linalg.cholesky(found.frames @ found.frames.mT)
    frames[:, :, lead] = OVERLAP * np.gradient(starts, axis=0)
    wanted = masses = np.exp(np.maximum(found.log_masses - found.log_masses.max(), -3 * DEPTH))
    blur = np.exp(-(((np.arange(BELLS) - np.arange(BELLS)[:, None]) / OVERLAP) ** 2) / 2)
    for _ in range(SHARPENINGS):
        masses = masses * wanted / (blur @ masses)
    return Chain.of([Bell(*each) for each in zip(starts, frames, strict=True)], masses)


def chained(view: View, modes: Modes, rng: np.random.Generator) -> Trial | None:
    """A chain that has been tried and fits well, if the density is dear and has one mode."""
    if view.target.cost < DEAR or len(modes.values) != 1 or len(view.free) < 2:
        return None
    if (proposal := chain(view, modes)) is None:
        return None
    drawn = weigh(view, proposal, rng.random((len(view.free) + 1, TRIAL_POINTS)))
    return Trial(proposal, shaping.moved, drawn) if drawn.mismatch < FITTING else None


def small_clouds(view: View, proposal: Proposal) -> Iterator[Cloud]:
    """From a chain's core, whose quasi-random points the heavy tails would only scramble."""
    for power in CLOUD_POWERS if isinstance(proposal, Chain) else ():
        uniforms, replicate = quasi_uniforms(proposal.dimensions + 1, power)
        picks = np.searchsorted(np.cumsum(proposal.shares)[:-1], uniforms[0])
        frames = np.array([bell.frame for bell in proposal.bells])[picks]
        points = proposal.centres[:, picks] + np.einsum(
            "nab,bn->an", frames, special.ndtri(uniforms[1:])
        )
        logs = np.fmax(log_density(view, points) - proposal.log_densities(points)[0], -np.inf)
        yield Cloud(natural(view, points), logs, replicate, REPLICATES)
