"""Running sums over weighted points, kept apart for independent replicates.

Where the proposal's core is Normal, its moments and marginals are known. Then the points need
only measure how the target differs from it, which takes far fewer of them.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from bayesfold.arrays import Floats
from bayesfold.integrate.problem import View
from bayesfold.integrate.sampling.importance import Weighted, natural
from bayesfold.integrate.sampling.proposal import Proposal
from bayesfold.integrate.weighted_points import REPLICATES, STANDARD_ERRORS
from bayesfold.laws.axes import Axis

SETS = 2 * REPLICATES
KNOT_SCORES = 2 * np.sinh(np.linspace(-3, 3, 255))  # in a bell's widths: 0.05 apart, out to 20
RULE_SCORES = np.arange(-12, 12.01, 0.05)  # the trapezoid rule for a Normal's moments
RULE_WEIGHTS = special.softmax(-(RULE_SCORES**2) / 2)
WAITING_CELLS = 2**20  # coordinates that may wait unsorted: 8 MB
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
        self.origin = natural(view, proposal.main.centre[:, None])
        self.count, self.level = 0, -np.inf  # the target's sums are in units of exp(level)
        self.heaviest = proposal.main.centre[:, None]  # the point whose log weight is `level`
        self.masses = np.zeros((2, SETS))
        self.powers = np.zeros((2, 2, proposal.dimensions, SETS))
        # Sorting points between the knots is slow, and only quantiles need it, so it waits.
        self._unsorted: list[Weighted] = []
        self._cells: list[Floats] = []

    def add(self, drawn: Weighted) -> None:
        """Take in as many points for each set, one set after another."""
        self.view.work.charge(0, 0, TALLY_COST * drawn.points.size)
        if (top := drawn.log_weights.max()) > self.level:
            for sums in (self.masses, self.powers, *self._cells):
                sums[0] *= np.exp(self.level - top)
            self.level, self.heaviest = top, drawn.points[:, [drawn.log_weights.argmax()]]
        weights = self._weights(drawn).reshape(2, SETS, -1)
        offsets = natural(self.view, drawn.points) - self.origin
        offsets = offsets.reshape(len(offsets), SETS, -1)
        self.count += len(drawn.controls)
        self.masses += weights.sum(axis=2)
        self.powers[:, 0] += np.einsum("ksn,asn->kas", weights, offsets)
        self.powers[:, 1] += np.einsum("ksn,asn->kas", weights, offsets**2)
        self._unsorted.append(drawn)
        if self.count * len(offsets) > WAITING_CELLS:
            self._sort()

    def _weights(self, drawn: Weighted) -> Floats:
        return np.array([np.exp(np.fmax(drawn.log_weights - self.level, -np.inf)), drawn.controls])

    @cached_property
    def knots(self) -> list[Floats]:
        layouts = zip(self.view.axes, self.proposal.centres, self.proposal.widths, strict=True)
        return [_knots(*each, self.proposal.draws) for each in layouts]

    def _sort(self) -> None:
        """Add the weights of the waiting points to the cells between the knots."""
        self._cells = self._cells or [np.zeros((2, len(k) + 1, SETS)) for k in self.knots]
        while self._unsorted:
            drawn = self._unsorted.pop()
            weights, sets = (
                self._weights(drawn),
                np.arange(SETS).repeat(len(drawn.controls) // SETS),
            )
            for knots, cells, line in zip(self.knots, self._cells, drawn.points, strict=True):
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

    @cached_property
    def _core_moments(self) -> Floats:
        """(2, axes): the core's mean offset from the origin, and its mean square."""
        proposal = self.proposal
        nodes = proposal.centres[..., None] + proposal.widths[..., None] * RULE_SCORES
        offsets = natural(self.view, nodes.reshape(len(nodes), -1)) - self.origin
        known = np.array([offsets, offsets**2]) @ np.kron(proposal.shares, RULE_WEIGHTS)
        # The rule cannot follow the steps that a bell's width covers on a discrete axis.
        discrete = np.array([axis.discrete for axis in self.view.axes])
        return np.where(discrete & proposal.widths.any(axis=1), np.nan, known)

    def moments(self) -> tuple[Estimate, Estimate]:
        """Each axis's mean and variance."""
        known = self._core_moments
        shift = self._average(self.powers[:, 0], known[0])
        about = shift.value[:, None]
        squares = (
            self.powers[:, 1] - 2 * about * self.powers[:, 0] + about**2 * self.masses[:, None]
        )
        variance = self._average(squares, known[1] - 2 * shift.value * known[0] + shift.value**2)
        return Estimate(self.origin[:, 0] + shift.value, shift.error), variance

    def below(self, axis: int) -> Estimate:
        """The probability below each of the axis's knots."""
        self._sort()
        proposal = self.proposal
        scores = (self.knots[axis][:, None] - proposal.centres[axis]) / proposal.widths[axis]
        sums = np.cumsum(self._cells[axis], axis=1)[:, :-1]
        return self._average(sums, special.ndtr(scores) @ proposal.shares)


def _knots(axis: Axis, centres: Floats, widths: Floats, draws: Floats) -> Floats:
    """Where to count the mass below: closest together in the middle of the busiest bells."""
    knots = (centres[:, None] + widths[:, None] * KNOT_SCORES).ravel()
    if axis.discrete:
        whole = np.unique(np.clip(np.round(knots), *axis.reach))
        return np.union1d(whole - 0.5, whole + 0.5)
    # Two bells' worth are kept, however many there are.
    order = np.argsort(knots)
    running = np.floor(2 * np.cumsum(draws.repeat(len(KNOT_SCORES))[order]))
    return np.unique(knots[order][np.diff(running, prepend=-1) > 0])


def _bound(slips: Floats) -> Floats:
    """From each set's departure from the pooled value."""
    return np.asarray(STANDARD_ERRORS * np.sqrt((slips**2).sum(axis=-1) / (SETS * (SETS - 1))))


def _better(plain: Estimate, corrected: Estimate) -> Estimate:
    use = corrected.error < plain.error
    return Estimate(
        np.where(use, corrected.value, plain.value), np.where(use, corrected.error, plain.error)
    )
