"""A first proposal: Laplace's approximation, or whichever cheap correction of it fits best."""

from dataclasses import replace

import numpy as np

from bayesfold.integrate.modes.search import starts_of
from bayesfold.integrate.posterior import resample
from bayesfold.integrate.problem import View
from bayesfold.integrate.sampling.adaptation import Trial, adapt, tried
from bayesfold.integrate.sampling.conditional import given_a_spread, given_whole_numbers
from bayesfold.integrate.sampling.importance import Spiked
from bayesfold.integrate.sampling.modes import WIDE, Search
from bayesfold.integrate.sampling.proposal import Proposal
from bayesfold.integrate.sampling.variational import recentred, variational

LUCK = 1.5  # in log price: by this much a small trial may flatter a poor proposal
RIVAL_POINTS = 512  # in the trial of a ridge


def first_trial(
    view: View, found: Search, aim: float, allowed: float, rng: np.random.Generator
) -> Trial:
    """For an error of `aim`. Each step may take `allowed` nanoseconds."""
    if (cells := given_whole_numbers(view, allowed)) is not None:
        return tried(Spiked(view.target, view.members, view.free, view.work), cells, rng)
    start = _start(view, found, allowed, rng)
    best = tried(view, start, rng)
    if view.target.continuous and len(start) == 1 and not best.suffices(aim):
        nearer = tried(view, variational(view, start, rng), rng, RIVAL_POINTS // 2)
        best = best if nearer.log_price > best.log_price + LUCK else nearer
    if best.suffices(aim) or best.drawn.empty or best.scheme(best.proposal).stein:
        return best
    # The first mode may lie in a funnel's neck, with no mass. Nothing else may be left out.
    drawn = best.drawn.points[:, resample(best.drawn.log_weights, RIVAL_POINTS // 4, rng)]
    for ridge in given_a_spread(view, start, allowed):
        trial = tried(view, ridge, rng, RIVAL_POINTS)
        if view.target.continuous and not trial.suffices(aim):
            shifted = tried(view, recentred(view, ridge, rng), rng, RIVAL_POINTS)
            trial = min(trial, shifted, key=lambda each: each.log_price)
        covers = trial.covers(drawn) and trial.covers(found.modes.points[1:].T)
        # With many axes, a small trial of one Normal does not show how badly it misses a funnel.
        if covers and trial.log_price < best.log_price + LUCK * (len(view.axes) > WIDE):
            return trial
    return best


def _start(view: View, found: Search, allowed: float, rng: np.random.Generator) -> Proposal:
    """Laplace's approximations or, where Newton's method stalled, a fit from a broad start."""
    modes, converged = found.proposal, found.ends.converged.any()
    if modes is not None and (not found.stalled or (converged and view.target.simple)):
        return modes
    low, high = np.quantile(starts_of(view)[0], [0.1, 0.9], axis=1)
    least = [0.5 if axis.discrete else 1e-3 * (axis.span[1] - axis.span[0]) for axis in view.axes]
    broad = Proposal.normal((low + high) / 2, np.diag((high - low) / 2 + least))
    rough = replace(view, target=view.target.subsample())
    if view.target.simple and view.target.continuous:
        broad = variational(rough, broad, rng)
    explored = adapt(tried(rough, broad, rng), np.inf, allowed, rng)
    if modes is None or not (explored.drawn.empty or converged):
        return explored.proposal
    return modes if explored.drawn.empty else explored.proposal.joined(modes, 1.0)
