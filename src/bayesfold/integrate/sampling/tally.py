"""Running sums over weighted points, kept apart for independent replicates.

Where the proposal's core is Normal, its moments and marginals are known. Then the points need
only measure how the target differs from it, which takes far fewer of them.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesfold.arrays import Floats, Ints
from bayesfold.integrate.axes import Axis
from bayesfold.integrate.cloud import REPLICATES, STANDARD_ERRORS
from bayesfold.integrate.problem import View
from bayesfold.integrate.sampling.importance import Weighted, natural
from bayesfold.integrate.sampling.proposal import Proposal

SETS = 2 * REPLICATES
KNOT_SCORES = 2 * np.sinh(np.linspace(-3, 3, 255))  # in a bell's widths: 0.05 apart, out to 20
RULE_SCORES = np.arange(-12, 12.01, 0.05)  # the trapezoid rule for a Normal's moments
RULE_WEIGHTS = special.softmax(-(RULE_SCORES**2) / 2)
TALLY_COST = 30.0  # nanoseconds for each coordinate of a point


@dataclass(frozen=True)
class Estimate:
    """Values, and a bound on the error of each."""

    value: Floats
    error: Floats


class Tally:
    """The first index of each sum is 0 for the target's weights and 1 for the core's."""

    def __init__(self, view: View, proposal: Proposal) -> None:
        self.view, self.proposal = view, proposal
        layouts = zip(view.axes, proposal.centres, proposal.widths, strict=True)
        self.knots = [_knots(*each) for each in layouts]
        self.origin = natural(view, proposal.centres[:, [proposal.shares.argmax()]])
        self.count, self.level = 0, -np.inf  # the target's sums are in units of exp(level)
        self.masses = np.zeros((2, SETS))
        self.powers = np.zeros((2, 2, proposal.dimensions, SETS))
        self.cells = [np.zeros((2, len(knots) + 1, SETS)) for knots in self.knots]

    def add(self, drawn: Weighted, sets: Ints) -> None:
        """Take in points, with the number of each one's set, in rising order."""
        self.view.work.charge(0, 0, TALLY_COST * drawn.points.size)
        if (top := drawn.log_weights.max()) > self.level:
            for sums in (self.masses, self.powers, *self.cells):
                sums[0] *= np.exp(self.level - top)
            self.level = top
        weights = np.array(
            [np.exp(np.fmax(drawn.log_weights - self.level, -np.inf)), drawn.controls]
        )
        offsets = natural(self.view, drawn.points) - self.origin
        self.count += len(sets)
        for each in range(sets[0], sets[-1] + 1):
            part = slice(*np.searchsorted(sets, [each, each + 1]))
            self.masses[:, each] += weights[:, part].sum(axis=1)
            self.powers[:, 0, :, each] += weights[:, part] @ offsets[:, part].T
            self.powers[:, 1, :, each] += weights[:, part] @ (offsets[:, part] ** 2).T
        for knots, cells, line in zip(self.knots, self.cells, drawn.points, strict=True):
            keys = np.searchsorted(knots, line) * SETS + sets
            for sums, kind in zip(cells, weights, strict=True):
                sums += np.bincount(keys, kind, sums.size).reshape(sums.shape)

    def log_mass(self) -> Estimate:
        means = self.masses.sum(axis=1) / self.count
        slips = self.masses / self.masses.mean(axis=1, keepdims=True) - 1
        plain = Estimate(self.level + np.log(means[:1]), _bound(slips[:1]))
        return _better(
            plain, Estimate(plain.value - np.log(means[1]), _bound(slips[:1] - slips[1]))
        )

    def _average(self, sums: Floats, known: Floats) -> Estimate:
        """From (2, any, SETS) sums of a function, and its `known` averages under the core."""
        masses = self.masses[:, None]
        means = sums.sum(axis=2) / masses.sum(axis=2)
        slips = (sums - means[..., None] * masses) / masses.mean(axis=2, keepdims=True)
        plain = Estimate(means[0], _bound(slips[0]))
        # A core whose own average the points get wrong can correct nothing.
        sound = self.proposal.normal & (np.abs(means[1] - known) < 2 * _bound(slips[1]))
        errors = np.where(sound, _bound(slips[0] - slips[1]), np.inf)
        return _better(plain, Estimate(means[0] - means[1] + known, errors))

    def moments(self) -> tuple[Estimate, Estimate]:
        """Each axis's mean and variance."""
        proposal, known = self.proposal, np.full((2, self.proposal.dimensions), np.nan)
        for n, axis in enumerate(self.view.axes):
            if not axis.discrete:
                u = proposal.centres[n, :, None] + proposal.widths[n, :, None] * RULE_SCORES
                offsets = axis.natural(np.clip(u, *axis.reach)) - self.origin[n]
                known[:, n] = np.array([offsets, offsets**2]) @ RULE_WEIGHTS @ proposal.shares
        shift = self._average(self.powers[:, 0], known[0])
        about = shift.value[:, None]
        squares = (
            self.powers[:, 1] - 2 * about * self.powers[:, 0] + about**2 * self.masses[:, None]
        )
        variance = self._average(squares, known[1] - 2 * shift.value * known[0] + shift.value**2)
        return Estimate(self.origin[:, 0] + shift.value, shift.error), variance

    def below(self, axis: int) -> Estimate:
        """The probability below each of the axis's knots."""
        proposal = self.proposal
        scores = (self.knots[axis][:, None] - proposal.centres[axis]) / proposal.widths[axis]
        sums = np.cumsum(self.cells[axis], axis=1)[:, :-1]
        return self._average(sums, special.ndtr(scores) @ proposal.shares)


def _knots(axis: Axis, centres: Floats, widths: Floats) -> Floats:
    """Where to count the mass below: closest together in the middle of each bell."""
    knots = np.sort(centres[:, None] + widths[:, None] * KNOT_SCORES, axis=None)
    knots = knots[:: (len(centres) + 1) // 2]
    if axis.discrete:
        knots = np.clip(np.floor(knots) + 0.5, axis.reach[0] - 0.5, axis.reach[1] + 0.5)
        knots = np.append(knots, [knots[0] - 1, knots[-1] + 1])
    return np.unique(knots)


def _bound(slips: Floats) -> Floats:
    """From each set's departure from the pooled value."""
    return np.asarray(STANDARD_ERRORS * np.sqrt((slips**2).sum(axis=-1) / (SETS * (SETS - 1))))


def _better(plain: Estimate, corrected: Estimate) -> Estimate:
    use = corrected.error < plain.error
    return Estimate(
        np.where(use, corrected.value, plain.value), np.where(use, corrected.error, plain.error)
    )
