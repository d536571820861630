"""Running sums over weighted points, kept apart for independent replicates.

The moments and marginals of the proposal's core are known. The points need only measure how the
target differs from it, by their weights or by its gradient, and that takes far fewer of them.
"""

from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np
from scipy import special

from bayesfold.arrays import Flags, Floats
from bayesfold.integrate.sampling.importance import Weighted, natural
from bayesfold.integrate.sampling.schemes import Scheme
from bayesfold.integrate.sampling.stein import corrections
from bayesfold.integrate.weighted_points import REPLICATES, STANDARD_ERRORS
from bayesfold.laws.axes import Axis

SETS = 2 * REPLICATES
KNOT_SCORES = 2 * np.sinh(np.linspace(-3, 3, 255))  # in a component's widths: 0.05 apart, out to 20
RULE_SCORES = np.arange(-12, 12.01, 0.05)  # the trapezoid rule for a Normal's moments
RULE_WEIGHTS = special.softmax(-(RULE_SCORES**2) / 2)
STRAY_SHARE = 1e-8  # of the weight: 20 widths out, this much adds nothing to a variance
WAITING_CELLS = 2**20  # coordinates that may wait unsorted: 8 MB
TALLY_COST = 30.0  # nanoseconds for each coordinate of a point


@dataclass(frozen=True)
class Estimate:
    """Values, and each set's departure from them, along a last axis of `slips`."""

    value: Floats
    slips: Floats

    @cached_property
    def error(self) -> Floats:
        """A bound. One degree of freedom goes to the mean, and one to a blend."""
        variances = (self.slips**2).sum(axis=-1) / (SETS * (SETS - 2))
        return np.asarray(STANDARD_ERRORS * np.sqrt(variances))

    def blended(self, other: Estimate) -> Estimate:
        """The average of the two that has the least variance. The `other` may be NaN."""
        gaps = other.slips - self.slips
        share = np.clip(-(self.slips * gaps).sum(axis=-1) / (gaps**2).sum(axis=-1), 0, 1)
        used = np.isfinite(share + other.value)
        return Estimate(
            np.where(used, self.value + share * (other.value - self.value), self.value),
            np.where(used[..., None], self.slips + share[..., None] * gaps, self.slips),
        )


class Tally:
    """The first index of each sum is 0 for the target's weights and 1 for the core's.

    In the cells between the knots, 2 is for the weighted residuals, if the scheme gives them.
    """

    def __init__(self, scheme: Scheme, ends: Floats) -> None:
        self._ends = ends  # (axes, 2): the coordinates beyond which points are left out
        self.view, self.proposal, self._stein = scheme.view, scheme.proposal, scheme.stein
        centre = self.proposal.centres[self.proposal.main]
        self.origin = natural(self.view, centre[:, None])
        self.count, self.level = 0, -np.inf  # the target's sums are in units of exp(level)
        self.heaviest = centre  # the point whose log weight is `level`
        self.masses = np.zeros((2, SETS))
        self.powers = np.zeros((2, 2, len(centre), SETS))
        # Sorting points between the knots is slow, and only quantiles need it, so it waits.
        self._unsorted: list[Weighted] = []
        self._cells: list[Floats] = []

    def add(self, drawn: Weighted) -> None:
        """Take in as many points for each set, one set after another."""
        self.view.work.charge(0, 0, TALLY_COST * drawn.points.size)
        if np.isfinite(self._ends).any():
            within = ((drawn.points > self._ends[:, :1]) & (drawn.points < self._ends[:, 1:])).all(
                0
            )
            drawn = replace(drawn, log_weights=np.where(within, drawn.log_weights, -np.inf))
        if (top := drawn.log_weights.max()) > self.level:
            for sums in (self.masses, self.powers, *self._cells):
                sums[::2] *= np.exp(self.level - top)
            self.level, self.heaviest = top, drawn.points[:, drawn.log_weights.argmax()]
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
        layouts = zip(self.view.axes, self.proposal.centres.T, self.proposal.widths.T, strict=True)
        return [_knots(*each, self.proposal.draws) for each in layouts]

    def _sort(self) -> None:
        """Add the weights of the waiting points to the cells between the knots."""
        kinds = 2 + self._stein
        self._cells = self._cells or [np.zeros((kinds, len(k) + 1, SETS)) for k in self.knots]
        while self._unsorted:
            drawn = self._unsorted.pop()
            weights = self._weights(drawn)
            sets = np.arange(SETS).repeat(len(drawn.controls) // SETS)
            for axis, (knots, cells) in enumerate(zip(self.knots, self._cells, strict=True)):
                keys = np.searchsorted(knots, drawn.points[axis]) * SETS + sets
                more = [] if drawn.residuals is None else [weights[0] * drawn.residuals[axis]]
                for sums, kind in zip(cells, [*weights, *more], strict=True):
                    sums += np.bincount(keys, kind, sums.size).reshape(sums.shape)

    def log_mass(self) -> Estimate:
        means = self.masses.sum(axis=1) / self.count
        slips = self.masses / self.masses.mean(axis=1, keepdims=True) - 1
        plain = Estimate(self.level + np.log(means[:1]), slips[:1])
        return plain.blended(Estimate(plain.value - np.log(means[1]), slips[:1] - slips[1]))

    def _average(self, sums: Floats, known: Floats, stein: Floats | None) -> Estimate:
        """From (2, any, SETS) sums of a function, and its `known` averages under the core.

        `stein` is what the residuals say that the target's sums add to the core's.
        """
        masses = self.masses[:, None]
        if stein is not None:
            sums = np.concatenate([sums, [known[:, None] * masses[0] + stein]])
            masses = masses[[0, 1, 0]]
        means = sums.sum(axis=2) / masses.sum(axis=2)
        slips = (sums - means[..., None] * masses) / masses.mean(axis=2, keepdims=True)
        plain, core, *more = map(Estimate, means, slips, strict=True)
        # A core whose own average the points get wrong can correct nothing.
        luck = np.where(np.abs(core.value - known) < 2 * core.error, core.value - known, np.nan)
        corrected = Estimate(plain.value - luck, plain.slips - core.slips)
        return reduce(Estimate.blended, [plain, corrected, *more])

    @cached_property
    def _core_moments(self) -> Floats:
        """(2, axes): the core's mean offset from the origin, and its mean square."""
        proposal = self.proposal
        nodes = proposal.centres.T[..., None] + proposal.widths.T[..., None] * RULE_SCORES
        offsets = natural(self.view, nodes.reshape(len(nodes), -1)) - self.origin
        known = np.array([offsets, offsets**2]) @ np.kron(proposal.shares, RULE_WEIGHTS)
        return np.where(self._spills, np.nan, known)

    @cached_property
    def _spills(self) -> Flags:
        """The discrete axes along which a component covers several whole numbers.

        There the core is no control: the rule cannot follow its steps, and it would lend its noise
        to numbers that are impossible.
        """
        centres, widths = self.proposal.centres, self.proposal.widths
        spills = (np.abs(centres - np.round(centres)) + 8 * widths).max(axis=0) > 0.5
        return np.asarray(spills & [axis.discrete for axis in self.view.axes])

    def moments(self) -> tuple[Estimate, Estimate]:
        """Each axis's mean and variance."""
        known = self._core_moments
        stein = (
            np.stack([*map(self._stein_moments, range(len(known[0])))], 1) if self._stein else None
        )
        shift = self._average(self.powers[:, 0], known[0], None if stein is None else stein[0])
        about = shift.value[:, None]
        squares = (
            self.powers[:, 1] - 2 * about * self.powers[:, 0] + about**2 * self.masses[:, None]
        )
        variance = self._average(
            squares,
            known[1] - 2 * shift.value * known[0] + shift.value**2,
            None if stein is None else stein[1] - 2 * about * stein[0],
        )
        return Estimate(self.origin[:, 0] + shift.value, shift.slips), variance

    def below(self, axis: int) -> Estimate:
        """The probability below each of the axis's knots."""
        self._sort()
        proposal = self.proposal
        scores = (self.knots[axis][:, None] - proposal.centres[:, axis]) / proposal.widths[:, axis]
        sums = np.cumsum(self._cells[axis][:2], axis=1)[:, :-1]
        stein = self._stein_below(axis) if self._stein else None
        known = np.where(self._spills[axis], np.nan, special.ndtr(scores) @ proposal.shares)
        return self._average(sums, known, stein)

    def _stein_below(self, axis: int) -> Floats:
        """(knots, SETS). NaN if there is weight in the outer cells, which have no middle."""
        self._sort()
        weights, _, residuals = self._cells[axis]
        scores = (self.knots[axis] - self.proposal.centres[0, axis]) / self.proposal.widths[0, axis]
        within = weights[[0, -1]].sum() < STRAY_SHARE * weights.sum()
        return corrections(scores, residuals) + (0 if within else np.nan)

    def _stein_moments(self, axis: int) -> Floats:
        """(2, SETS), for the offset from the origin and its square: by parts, from the cdf."""
        offsets = self.view.axes[axis].natural(self.knots[axis]) - self.origin[axis]
        return np.asarray(-np.gradient([offsets, offsets**2], axis=1) @ self._stein_below(axis))


def _knots(axis: Axis, centres: Floats, widths: Floats, draws: Floats) -> Floats:
    """Where to count the mass below: closest together in the middle of the busiest components."""
    knots = (centres[:, None] + widths[:, None] * KNOT_SCORES).ravel()
    if axis.discrete:
        whole = np.unique(np.clip(np.round(knots), *axis.reach))
        return np.union1d(whole - 0.5, whole + 0.5)
    # Two components' worth are kept, however many there are.
    order = np.argsort(knots)
    running = np.floor(2 * np.cumsum(draws.repeat(len(KNOT_SCORES))[order]))
    return np.unique(knots[order][np.diff(running, prepend=-1) > 0])
