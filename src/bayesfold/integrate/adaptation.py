"""Improve a proposal by trial, for as long as that is cheaper than drawing more points."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from bayesfold.arrays import Floats
from bayesfold.integrate import shaping
from bayesfold.integrate.importance import Weighted, tempering_power, weigh
from bayesfold.integrate.problem import View
from bayesfold.integrate.proposal import Proposal

POINTS_FOR_UNIT_ERROR = 110.0  # (5 standard errors of a 5% quantile, in sds) squared
FIRST_POINTS, MOST_POINTS = 256, 32_768  # in one trial
CLOSE = 0.7  # with less mismatch, the bells need only a polish
PAYBACK = 12  # go on while the final run would take this many times the points of a trial
PATIENCE = 3  # rounds at full size without a gain
SHAPING_COST = 12.0  # nanoseconds for each bell, point and coordinate in a step of refitting


@dataclass(frozen=True)
class Trial:
    proposal: Proposal
    drawn: Weighted

    @classmethod
    def of(cls, view: View, proposal: Proposal, count: int, rng: np.random.Generator) -> Trial:
        return cls(proposal, weigh(view, proposal, rng.random((proposal.dimensions + 1, count))))

    @property
    def variance(self) -> float:
        """Of an estimate, relative to that from as many independent draws of the target."""
        return 2 * self.drawn.mismatch + (0.0 if self.proposal.normal else 0.6)

    def price(self, view: View) -> float:
        """In proportion to the time that the final run would take."""
        return self.variance * (view.target.cost + self.proposal.cost)


def adapt(
    view: View, proposal: Proposal, aim: float, allowed: float, rng: np.random.Generator
) -> Trial:
    """The best proposal found for an error of `aim`, in about `allowed` nanoseconds."""
    deadline, idle = view.work.spent + allowed, 0
    count = min(FIRST_POINTS * len(proposal.bells), MOST_POINTS)
    best = latest = Trial.of(view, proposal, count, rng)
    for turn in range(100):
        needed = POINTS_FOR_UNIT_ERROR * best.variance / aim**2
        if needed < PAYBACK * count or view.work.spent > deadline or latest.drawn.empty:
            break
        count = min(count * (2 if turn else 4), MOST_POINTS)
        options = [Trial.of(view, each, count, rng) for each in _options(view, latest, idle)]
        latest = min(options, key=lambda trial: trial.price(view))
        # A small trial misses the rare large weights, so it cannot outrank a larger one.
        larger = count > best.drawn.points.shape[1]
        idle = 0 if latest.price(view) < 0.8 * best.price(view) else idle + 1
        if larger or latest.price(view) < best.price(view):
            best = latest
        if count == MOST_POINTS and idle >= PATIENCE and not larger:
            break
    return best


def _options(view: View, trial: Trial, idle: int) -> list[Proposal]:
    proposal, drawn = trial.proposal, trial.drawn
    points, weights = drawn.points, _softened(drawn)
    steps = 1 if len(weights) < 2_048 else 8
    view.work.charge(0, 0, SHAPING_COST * steps * len(proposal.bells) * points.size)
    if proposal.normal and drawn.mismatch < CLOSE:
        plain = shaping.polished(proposal, drawn)
        if len(weights) < 4_096 * len(proposal.bells):
            return [plain]
    else:
        plain = shaping.refitted(proposal, points, weights, 2 if proposal.normal else 1)
    if steps == 1:
        return [plain]
    options = [shaping.warped(proposal, points, weights)]
    if idle:
        finer = shaping.refitted(shaping.split(plain, points, weights), points, weights, 4)
        return [finer, shaping.warped(finer, points, weights)] + options * (idle < 2)
    return [plain, *options]


def _softened(drawn: Weighted) -> Floats:
    """The weights, flattened until enough of them count to fit a bell."""
    possible = np.isfinite(drawn.log_weights).sum()
    power = tempering_power(drawn.log_weights, min(0.3 * possible, 10 * possible**0.5))
    return np.asarray(np.exp(power * (drawn.log_weights - drawn.log_weights.max())))
