"""Improve a proposal by trial, for as long as that is cheaper than drawing more points."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from bayesfold.arrays import Floats
from bayesfold.integrate.problem import View
from bayesfold.integrate.sampling import shaping
from bayesfold.integrate.sampling.importance import Weighted, effective_size, tempering_power, weigh
from bayesfold.integrate.sampling.proposal import Proposal
from bayesfold.integrate.sampling.warping import bent, warped

# Independent draws for an error of 1 sd: (5 standard errors of a mean, of a 5% quantile) squared.
MOMENT_POINTS, QUANTILE_POINTS = 25.0, 110.0
FIRST_POINTS, SECOND_POINTS, MOST_POINTS = 128, 512, 32_768  # in one trial
CLOSE = 0.7  # with less mismatch, the bells need only a polish
POOR = 5.0  # with more, the mismatch itself is badly measured
ARRIVED = 0.7  # bells whose weights must be flattened to a lower power are still on their way
GAIN = 0.2  # in log price: a round with less is idle
PAYBACK = 16  # go on while the final run would take this many times the points of a trial
TRIAL_OVERHEAD = 256  # points that cost as much as the rest of a small trial
PATIENCE = 3  # rounds at full size without a gain
SHAPING_POINTS = 4_096  # with fewer, bells are only moved
MOVING_COST, WARPING_COST = 10.0, 100.0  # nanoseconds for each bell, point and coordinate


@dataclass(frozen=True)
class Trial:
    """A proposal, how its bells were last fitted, and some points that put it to the test."""

    proposal: Proposal
    fit: shaping.Fitter
    drawn: Weighted

    @cached_property
    def _capped(self) -> Floats:
        """The log weights, without the few largest, which would drag a bell their own way."""
        logs = self.drawn.log_weights
        rank = 1 + int(np.isfinite(logs).sum() ** 0.5 / 4)
        return np.asarray(np.minimum(logs - np.partition(logs, -rank)[-rank], 0))

    @cached_property
    def power(self) -> float:
        possible = np.isfinite(self._capped).sum()
        return tempering_power(self._capped, min(0.3 * possible, 8 * possible**0.5))

    @cached_property
    def softened(self) -> Floats:
        """The weights, flattened until enough of them count to fit a bell."""
        return np.asarray(np.exp(self.power * self._capped))

    @property
    def variance(self) -> float:
        """Of an estimate, relative to that from as many independent draws of the target."""
        return 2 * self.drawn.weight_variance + (0.0 if self.proposal.normal else 0.6)

    def log_price(self, view: View) -> float:
        """Of the time that the final run would take, up to a constant."""
        if self.drawn.empty:
            return np.inf
        log_variance = np.log(self.variance)
        if self.drawn.weight_variance > POOR:
            # A few weights carry all, so judge by the rest, as if they were log-Normal.
            loss = np.log(len(self.softened) / effective_size(self.softened))
            log_variance = max(np.log(2) + loss / self.power, (log_variance + loss) / 2)
        return float(log_variance + np.log(view.target.cost + self.proposal.cost))


def tried(
    view: View,
    proposal: Proposal,
    rng: np.random.Generator,
    count: int | None = None,
    fit: shaping.Fitter = shaping.moved,
) -> Trial:
    """On `count` points, or by default on a few for each bell."""
    count = count or min(FIRST_POINTS * len(proposal.bells), MOST_POINTS)
    return Trial(proposal, fit, weigh(view, proposal, rng.random((len(view.axes) + 1, count))))


def adapt(view: View, first: Trial, aim: float, allowed: float, rng: np.random.Generator) -> Trial:
    """The best proposal found for an error of `aim`, in about `allowed` nanoseconds."""
    deadline, count = view.work.spent + allowed, len(first.drawn.controls)
    best, latest, idle = first, first, 0
    leapt = count == MOST_POINTS
    while not latest.drawn.empty and view.work.spent < deadline:
        # Just after a leap, the bells have been fitted to points that missed much of the mass.
        if (
            QUANTILE_POINTS * best.variance / aim**2 < PAYBACK * (count + TRIAL_OVERHEAD)
            and not leapt
        ):
            break
        # While the bells are still on their way to the mass, many small steps are best.
        travelling = latest.power < ARRIVED and count >= SHAPING_POINTS and not idle
        larger = count < MOST_POINTS and not travelling
        count = int(np.clip(count * (1 + larger), SECOND_POINTS, MOST_POINTS))
        options = [tried(view, each, rng, count, fit) for each, fit in _options(view, latest, idle)]
        latest = min(options, key=lambda trial: trial.log_price(view))
        gain = best.log_price(view) - latest.log_price(view)
        idle, leapt = 0 if gain > GAIN else idle + 1, best.drawn.weight_variance > POOR
        # A small trial misses the rare large weights, so it cannot outrank a larger one.
        if larger or gain > 0:
            best = latest
        if idle >= PATIENCE and not larger:
            break
    return best


def _options(view: View, trial: Trial, idle: int) -> Iterator[tuple[Proposal, shaping.Fitter]]:
    """What worked last; and once that stops gaining, the other shapes and more bells."""
    proposal, points, weights = trial.proposal, trial.drawn.points, trial.softened
    cells = len(proposal.bells) * points.size
    close = proposal.normal and trial.drawn.weight_variance < CLOSE
    fits = [trial.fit]
    few = len(weights) < (MOST_POINTS if trial.power < ARRIVED else SHAPING_POINTS)
    if not few and (idle or (close and len(weights) >= SHAPING_POINTS * len(proposal.bells))):
        fits = [shaping.moved, warped, bent] if proposal.normal else [warped, bent]
    for fit in fits:
        view.work.charge(0, 0, cells * (MOVING_COST if fit is shaping.moved else WARPING_COST))
        if close and fit is shaping.moved:
            yield shaping.polished(proposal, trial.drawn), fit
        elif fit is shaping.moved:
            bold = partial(shaping.stretched, power=trial.power)
            yield shaping.refitted(proposal, points, weights, fit=bold), fit
        else:
            yield shaping.refitted(proposal, points, weights, fit=fit), fit
    if idle > 1 and not few:
        view.work.charge(0, 0, cells * (10 * MOVING_COST + WARPING_COST))
        finer = shaping.split(proposal, points, weights)
        if len(finer.bells) > len(proposal.bells):
            finer = shaping.refitted(finer, points, weights, 4)
            yield finer, shaping.moved
            if trial.fit is not shaping.moved:
                yield shaping.refitted(finer, points, weights, fit=trial.fit), trial.fit
