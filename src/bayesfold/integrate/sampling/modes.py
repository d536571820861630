"""In many dimensions, climb again and again until no new mode turns up."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from bayesfold.arrays import Floats
from bayesfold.integrate.climb import Modes, climb
from bayesfold.integrate.locate import (
    distinct_modes,
    first_widths,
    joined_modes,
    locate,
    starts_of,
    whiten,
)
from bayesfold.integrate.problem import View

MAX_MODES = 130  # five exchangeable components have 120
DEPTH = 18.0  # e-folds of mass below the best mode at which another cannot matter
NOTABLE = 7.0  # a new mode within this many e-folds keeps the search going
CLIMBS = 24  # in each round from fresh starts, and again from the modes' offspring
OFFSPRING = 1_024
QUIET_ROUNDS = 2  # without a new mode, to end the search
STEPS = 40


@dataclass(frozen=True)
class Search:
    """Where the climbs ended, by falling mass. If not `complete`, modes were still turning up."""

    ends: Modes
    complete: bool

    @property
    def modes(self) -> Modes:
        """The true peaks that may matter."""
        return _peaks(self.ends, DEPTH)

    @property
    def stalled(self) -> bool:
        """Whether a climb stopped short, at a wall or a kink, about as high as the best peak."""
        ends = self.ends
        best = ends.values[ends.converged].max(initial=-np.inf)
        return not ends.converged.any() or bool((ends.values[~ends.converged] > best - 3).any())


def _peaks(ends: Modes, depth: float) -> Modes:
    masses = np.where(ends.converged, ends.log_masses, -np.inf)
    return ends.take(np.flatnonzero(masses > masses.max() - depth))


def search(view: View, allowed: float, rng: np.random.Generator) -> Search:
    """Search for about `allowed` nanoseconds, and twice that while it is fruitful."""
    began, survey = view.work.spent, locate(view)
    ends = joined_modes(survey.best, survey.others)
    if not ends.converged.any() or (view.target.simple and ends.converged.sum() == 1):
        return Search(ends, True)
    rough, quiet = replace(view, target=view.target.sketch()), 0
    while quiet < QUIET_ROUNDS and view.work.spent - began < allowed * (1 if quiet else 2):
        known = _peaks(ends, NOTABLE)
        if len(known.values) > MAX_MODES:
            break
        found = _climb_from(rough, _next_starts(rough, known, rng))
        if rough.target is not view.target:
            found = climb(view.take(np.zeros(len(found.values), dtype=int)), found)
        ends = _merged(joined_modes(ends, found))
        fresh = _distances(known, _peaks(ends, NOTABLE).points.T) > 4
        quiet = 0 if fresh.any() else quiet + 1
    return Search(ends, quiet > 0 or len(_peaks(ends, NOTABLE).values) == 1)


def _merged(ends: Modes) -> Modes:
    return distinct_modes(ends, np.zeros(len(ends.values), dtype=int))[0]


def _climb_from(view: View, starts: Floats) -> Modes:
    count = starts.shape[1]
    frames = np.tile(np.diag(first_widths(view)) / 4, (count, 1, 1))
    start = Modes(starts.T, frames, view(starts[None])[0], np.zeros(count, dtype=bool))
    return _merged(climb(view.take(np.zeros(count, dtype=int)), start, STEPS))


def _distances(modes: Modes, points: Floats) -> Floats:
    """From each of (axes, n) points to its nearest mode, squared, in that mode's widths."""
    scores = whiten(modes.frames, points - modes.points[..., None])
    return np.asarray((scores**2).sum(axis=1).min(axis=0))


def _next_starts(view: View, modes: Modes, rng: np.random.Generator) -> Floats:
    """The target's starts in new combinations, and the most promising offspring of the modes.

    Modes come in families. What takes one to a second, be it a step or an exchange of
    coordinates, often takes a third to a fourth.
    """
    fresh = rng.permuted(starts_of(view)[0], axis=1)
    fresh = fresh[:, np.argsort(-view(fresh[None])[0])[:CLIMBS]]
    first, second, third = modes.points[rng.integers(len(modes.values), size=(3, OFFSPRING))]
    exchange = np.take_along_axis(first.argsort(), second.argsort().argsort(), axis=1)
    families = [third + second - first, np.take_along_axis(third, exchange, axis=1), -third]
    offspring = view.clip(np.unique(np.vstack(families), axis=0).T)
    offspring = offspring[:, _distances(modes, offspring) > 9]
    if offspring.size:
        offspring = offspring[:, np.argsort(-view(offspring[None])[0])]
    picks: list[Floats] = []
    while offspring.size and len(picks) < CLIMBS:
        picks.append(offspring[:, :1])
        scores = whiten(modes.frames[:1], (offspring - picks[-1])[None])[0]
        offspring = offspring[:, (scores**2).sum(axis=0) > 9]
    return np.hstack([fresh, *picks])
