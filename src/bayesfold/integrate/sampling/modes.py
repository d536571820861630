"""In many dimensions, run Newton's method until no new mode turns up."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesfold.arrays import Floats
from bayesfold.integrate.modes.newton import Modes, newton, whiten
from bayesfold.integrate.modes.search import (
    distinct_modes,
    first_widths,
    joined_modes,
    locate,
    starts_of,
)
from bayesfold.integrate.modes.starting_points import label_switched
from bayesfold.integrate.problem import View
from bayesfold.integrate.sampling.proposal import Proposal

MAX_MODES = 130  # five exchangeable components have 120
DEPTH = 18.0  # e-folds of mass below the best mode at which another can matter only to an sd
NOTABLE = 7.0  # a new mode within this many e-folds keeps the search going
LEAST_SWAY = 1e-5  # if the faint peaks found cause less, those not found are unlikely to matter
ASCENTS = 24  # in each round from fresh starts, and again from the modes' offspring
WIDE = 40  # axes, past which there are fewer: each costs ever more, and a blind start finds less
OFFSPRING = 1_024
QUIET_ROUNDS = 2  # without a new mode, to end the search
STEPS, USUAL_STEPS = 40, 10  # of an ascent: at most, and as a rule


@dataclass(frozen=True)
class Search:
    """Where the ascents ended, by falling mass. If not `complete`, there are too many modes."""

    ends: Modes
    complete: bool

    @cached_property
    def _every_peak(self) -> Proposal:
        return _laplace(_peaks(self.ends, np.inf))

    @property
    def modes(self) -> Modes:
        """The true peaks that matter most, by their mass or because they sway an sd."""
        peaks = _peaks(self.ends, np.inf)
        if len(peaks.values) < 2:
            return peaks
        shares, sways = self._every_peak.shares, self._every_peak.sways
        kept = np.flatnonzero((shares > np.exp(-DEPTH)) | (sways > np.exp(-NOTABLE)))
        return peaks.take(np.sort(kept[np.argsort(-(shares + sways)[kept])[:MAX_MODES]]))

    @property
    def proposal(self) -> Proposal | None:
        """A Normal on each of the modes, or failing those where the best ascent stopped."""
        modes = self.modes if self.ends.converged.any() else self.ends.take(slice(1))
        return _laplace(modes) if np.isfinite(modes.log_masses).all() else None

    def with_background(self, proposal: Proposal) -> Proposal:
        """With one broad component more, over the faint peaks, if they sway an sd.

        The search ends without finding all such peaks, and those like them lie in between.
        """
        if self.ends.converged.sum() < 2:
            return proposal
        every = self._every_peak
        faint = np.flatnonzero((every.shares < np.exp(-NOTABLE)) & (every.sways > np.exp(-DEPTH)))
        if every.sways[faint].sum() < LEAST_SWAY:
            return proposal
        broad = Proposal.of(
            every.centres[faint], every.factors[faint], np.ones(len(faint))
        ).merged()
        return proposal.joined(broad, every.shares[faint].sum())

    @property
    def stalled(self) -> bool:
        """Whether an ascent stopped short, at a wall or a kink, about as high as the best peak."""
        ends = self.ends
        best = ends.values[ends.converged].max(initial=-np.inf)
        return not ends.converged.any() or bool((ends.values[~ends.converged] > best - 3).any())


def _laplace(modes: Modes) -> Proposal:
    return Proposal.of(
        modes.points, modes.factors, np.exp(modes.log_masses - modes.log_masses.max())
    )


def _peaks(ends: Modes, depth: float) -> Modes:
    masses = np.where(ends.converged, ends.log_masses, -np.inf)
    return ends.take(np.flatnonzero(masses > masses.max() - depth))


def search(view: View, allowed: float, rng: np.random.Generator) -> Search:
    """Search for about `allowed` nanoseconds, and twice that while it is fruitful."""
    began, survey = view.work.spent, locate(view)
    ends = joined_modes(survey.best, survey.others)
    if not ends.converged.any() or (view.target.simple and ends.converged.sum() == 1):
        return Search(ends, True)
    rough, quiet = replace(view, target=view.target.subsample()), 0

    def and_from(starts: Floats, factor: Floats) -> Modes:
        found = _ascend_from(rough, starts, factor)
        if rough.target is not view.target:
            found = newton(view.take(np.zeros(len(found.values), dtype=int)), found)
        return _merged(joined_modes(ends, found))

    best = _peaks(ends, NOTABLE)
    if (marked := _marked_starts(rough, best.points[0], allowed / 2)).size:
        ends = and_from(marked, best.factors[0])
    while quiet < QUIET_ROUNDS and view.work.spent - began < allowed * (1 if quiet else 2):
        known = _peaks(ends, NOTABLE)
        if len(known.values) > MAX_MODES:
            return Search(ends, False)
        ends = and_from(_next_starts(rough, known, rng), np.diag(first_widths(view)) / 4)
        fresh = _distances(known, _peaks(ends, NOTABLE).points.T) > 4
        quiet = 0 if fresh.any() else quiet + 1
    count = len(_peaks(ends, NOTABLE).values)
    return Search(ends, count == 1 or (quiet > 0 and count <= MAX_MODES))


def _merged(ends: Modes) -> Modes:
    return distinct_modes(ends, np.zeros(len(ends.values), dtype=int))[0]


def _ascend_from(view: View, starts: Floats, factor: Floats) -> Modes:
    count = starts.shape[1]
    factors = np.tile(factor, (count, 1, 1))
    start = Modes(starts.T, factors, view(starts[None])[0], np.zeros(count, dtype=bool))
    return _merged(newton(view.take(np.zeros(count, dtype=int)), start, STEPS))


def _distances(modes: Modes, points: Floats) -> Floats:
    """From each of (axes, n) points to its nearest mode, squared, in that mode's widths."""
    scores = whiten(modes.factors, points - modes.points[..., None])
    return np.asarray((scores**2).sum(axis=1).min(axis=0))


def _marked_starts(view: View, point: Floats, allowed: float) -> Floats:
    """The `point`, moved to each place on a rough axis where a narrow peak may be: each period."""
    starts = [np.empty((len(point), 0))]
    for axis in np.flatnonzero([axis.rough for axis in view.axes]):
        known = {n: point[[n]] for n in range(len(point)) if n != axis}
        marks = view.target.breaks(int(axis), view.members, known).landmarks[0]
        marks = np.unique(marks[np.isfinite(marks)])
        starts.append(np.tile(point[:, None], len(marks)))
        starts[-1][axis] = marks
    points = view.clip(np.hstack(starts))
    return points[:, :: 1 + int(points.shape[1] * ascent_cost(view) / allowed)]


def ascent_cost(view: View) -> float:
    """In nanoseconds, as a rule."""
    return USUAL_STEPS * len(view.axes) ** 2 * view.target.cost


def _next_starts(view: View, modes: Modes, rng: np.random.Generator) -> Floats:
    """The target's starts in new combinations, and the most promising offspring of the modes.

    Modes come in families. What takes one to a second, be it a step or an exchange of
    coordinates, often takes a third to a fourth.
    """
    count = min(ASCENTS, math.ceil(ASCENTS * (WIDE / len(view.axes)) ** 2))
    fresh = rng.permuted(starts_of(view)[0], axis=1)
    fresh = fresh[:, np.argsort(-view(fresh[None])[0])[:count]]
    first, second, third = modes.points[rng.integers(len(modes.values), size=(3, OFFSPRING))]
    exchange = np.take_along_axis(first.argsort(), second.argsort().argsort(), axis=1)
    families = [third + second - first, np.take_along_axis(third, exchange, axis=1), -third]
    families.append(label_switched(view, modes.take(slice(1))).points[0].T)
    offspring = view.clip(np.unique(np.vstack(families), axis=0).T)
    offspring = offspring[:, _distances(modes, offspring) > 9]
    if offspring.size:
        offspring = offspring[:, np.argsort(-view(offspring[None])[0])]
    picks: list[Floats] = []
    while offspring.size and len(picks) < count:
        picks.append(offspring[:, :1])
        scores = whiten(modes.factors[:1], (offspring - picks[-1])[None])[0]
        offspring = offspring[:, (scores**2).sum(axis=0) > 9]
    return np.hstack([fresh, *picks])
