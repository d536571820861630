"""A density along one axis, with the axes inside it integrated out."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesfold.arrays import Flags, Floats, Ints
from bayesfold.integrate.modes.search import Survey, first_widths, noise_at
from bayesfold.integrate.problem import Goal, Target, View
from bayesfold.integrate.quadrature.curves import Curves
from bayesfold.integrate.tail_cutoff import FAR_LOG, TailCutoff, Tails
from bayesfold.laws.axes import LARGEST_LOG
from bayesfold.laws.law import Moments

INNOCENT = -1
RETREATS = 5  # times that a cutoff may be moved in, and more while it is still remote
SLOPE_NOISE = 1e-3  # rounding noise in a log density, past which its slope cannot be measured
LOST_DEPTH = 1e4  # e-folds below the peak, which no slice's volume can make up
FAULT_DEPTH = 30.0  # a fault met this many e-folds below the peak cannot matter


@dataclass(frozen=True)
class Integral:
    """Arrays of one shape, but `peak`, the best point found, has the free axes as one more.

    `error` is relative. `blame` is INNOCENT, or 2 * axis + side for an end at which the mass
    diverges. A NaN `log_mass` means that the density is undefined next to `peak`.
    """

    log_mass: Floats
    error: Floats
    peak: Floats
    blame: Ints

    @classmethod
    def blank(cls, shape: tuple[int, ...], axes: int) -> Integral:
        return cls(
            np.full(shape, -np.inf),
            np.zeros(shape),
            np.zeros((*shape, axes)),
            np.full(shape, INNOCENT),
        )

    def fill(self, where: object, other: Integral) -> None:
        for name, values in vars(other).items():
            getattr(self, name)[where] = values


Integrator = Callable[[View, Goal], Integral]


def middles(target: Target, axis: int, u: Floats) -> Floats:
    """For each coordinate, one whose slice has the same shape: the middle of its step, if any."""
    if (steps := target.steps(axis)) is None:
        return u
    margin = 1e-6 * (1 + np.ptp(steps))
    ends = np.concatenate([steps[:1] - margin, steps, steps[-1:] + margin])
    return np.asarray(((ends[1:] + ends[:-1]) / 2)[np.searchsorted(steps, u)])


class Stations(ABC):
    """The nodes of one member's rule: their coordinates, shares of the mass and best points."""

    f: Integrand

    @property
    @abstractmethod
    def u(self) -> Floats: ...

    @property
    @abstractmethod
    def shares(self) -> Floats: ...

    @property
    @abstractmethod
    def peaks(self) -> Floats: ...

    def zone(self, least: float) -> Floats | None:
        """Cuts that enclose all but the share `least`, where the rule had to search for it."""
        return None

    @abstractmethod
    def errors(self, values: Floats) -> Floats:
        """The error that each piece of the rule adds to the average of (nodes,) `values`."""

    @abstractmethod
    def refined(self, pieces: Flags) -> Stations: ...


@dataclass(frozen=True)
class Pass:
    """What integrating along an axis gave, for the members at `rows`.

    Where moments were asked for, `integral.error` also bounds them and the quantiles, in sds.
    """

    rows: Ints
    integral: Integral
    moments: Moments
    curves: Callable[[], Curves]
    stations: Stations | None


class Integrand:
    """`centre` and `scale` say roughly where each member's mass lies along the axis `index`.

    `level` is a running estimate of each member's log mass. With `moments`, heights far out are
    kept accurate enough for the variance, if it exists. A rule that sees for itself the mass die
    away can be `hasty` at the cutoff, where the slices are hardest and most often empty.
    """

    def __init__(
        self,
        view: View,
        index: int,
        survey: Survey,
        goal: Goal,
        inner: Integrator,
        moments: bool,
        hasty: bool = False,
    ) -> None:
        self.view, self.index, self.survey = view, index, survey
        self.goal, self.inner, self.moments, self.hasty = goal, inner, moments, hasty
        self.axis, self.position = view.target.axes[index], view.free.index(index)
        best, usual = survey.best, first_widths(view)[self.position]
        self.scale = np.where(best.converged, best.widths[:, self.position], usual)
        start = best.points[:, self.position]
        (low, high), room = self.axis.span, 1e6 * self.axis.linear
        held = np.clip(start, low - room * (high - low), high + room * (high - low))
        self.centre = np.where(best.converged, start, held)  # other ascents may have run away
        self.cutoff = TailCutoff.of(self.axis, self.centre, self.scale, view.target.delicate)
        self.everyone, self.level = np.arange(len(view)), np.full(len(view), -np.inf)

    @cached_property
    def power(self) -> Ints:
        """For each member, the highest moment to get right."""
        if not self.moments:
            return 0 * self.everyone
        return np.asarray(np.sum([~self.tails.diverges(k).any(axis=1) for k in (1, 2)], axis=0))

    @cached_property
    def far(self) -> Floats:
        """The log density at the cutoff, once that is near enough for rounding not to hide it."""
        far, rows = np.empty((len(self.view), 2, 3)), self.everyone
        for turn in itertools.count():
            floor = self.survey.best.values[rows] - (LOST_DEPTH if self.hasty else np.inf)
            goal = Goal(0.1, np.repeat(floor, 6), estimate=True, hasty=self.hasty)
            found = self._inner(rows, self.cutoff.points[rows].reshape(-1, 6), goal)
            far[rows] = found.log_mass.reshape(-1, 2, 3)
            peaks = found.peak[:, ::3].reshape(2 * len(rows), -1)
            noise = noise_at(self.view.take(np.repeat(rows, 2)), peaks, self.position)
            size = np.fmax(1e-9 * np.abs(far[rows, :, 0]), 1)  # a huge value may be noisier
            blurred = np.zeros((len(self.view), 2), dtype=bool)
            blurred[rows] = (noise.reshape(-1, 2) > SLOPE_NOISE * size) | np.isnan(far[rows, :, 0])
            if self.view.target.proper:  # so a slice that diverges has left by an inner cutoff
                blurred[rows] |= found.blame[:, ::3] != INNOCENT
            if turn >= RETREATS:  # a flat top has a vast width, which sets the cutoff far out
                remote = np.abs(self.cutoff.points[..., 0] - self.centre[:, None]) > FAR_LOG
                blurred &= remote & (not self.axis.linear)
            rows = np.flatnonzero(blurred.any(axis=1))
            if not len(rows) or self.axis.discrete:
                break
            self.cutoff = self.cutoff.nearer(blurred)
        members, sides = np.nonzero(self.cutoff.tails(far).borderline)
        if len(members) and len(self.view.free) > 1:
            points = self.cutoff.points[members, sides]
            far[members, sides] = self._inner(members, points, Goal.of(1e-3, points.size)).log_mass
        return far

    @cached_property
    def tails(self) -> Tails:
        """Also moves the cutoff in to any gap, past which the density counts as zero."""
        far = self.far
        tails = self.cutoff.tails(far)
        if not self.moments or self.view.fixed:
            return tails
        wanted = tails.unbounded & (tails.diverges(2) | self.cutoff.vast(self.scale))
        wanted &= ~tails.diverges(0)
        if not wanted.any():
            return tails
        u, sides = self.cutoff.rays(self.scale), wanted.any(axis=0)
        centre = np.round(self.centre) if self.axis.discrete else self.centre
        at = np.column_stack([centre, u[:, sides].reshape(len(u), -1)])
        floor = np.repeat(self.survey.best.values - LOST_DEPTH, at.shape[1])
        found = self._inner(self.everyone, at, Goal(0.1, floor, estimate=True, hasty=True)).log_mass
        logs = np.zeros_like(u)
        logs[:, sides] = (found[:, 1:] - found[:, :1]).reshape(len(u), -1, u.shape[2])
        held = self.survey.extent(self.position)
        if self.axis.rough or self.axis.discrete:  # its modes have not all been looked for
            held = np.sort(np.column_stack([held, 0 * held + self.axis.span]))[:, [0, -1]]
        gaps = self.cutoff.gaps(self.scale, logs, held)
        gaps.moment[~wanted | ~np.isfinite(found[:, :1])] = 0
        self.cutoff, far[gaps.moment > 0] = self.cutoff.ended_at(gaps), -np.inf
        return replace(tails, gapped=gaps.moment)

    def estimate(self, owner: Ints, u: Floats) -> Integral:
        """Rough heights at (n, k) coordinates."""
        return self._inner(owner, u, Goal.of(0.1, u.size, estimate=True))

    def heights(self, owner: Ints, u: Floats, log_widths: Floats) -> Integral:
        """At (n, k) coordinates, each of which stands for about that much of the axis."""
        if len(self.view.free) == 1:
            return self._inner(owner, u, self.goal)
        unit = self.scale * np.exp(self.axis.log_slope(self.centre))
        distance = np.log1p(np.abs(self.offsets(owner, u)) / unit[owner, None])
        room = self.level + np.log(self.goal.allowed(self.level) / 20)
        slack = np.fmax(
            room[owner, None] - log_widths - distance * self.power[owner, None], -np.inf
        )
        depth = self.goal.depth if self.moments else 0  # only a marginal has tails to get right
        goal = Goal(self.goal.tolerance / 2, slack.ravel(), self.goal.estimate, depth)
        return self._inner(owner, u, goal)

    def _inner(self, owner: Ints, u: Floats, goal: Goal) -> Integral:
        if len(self.view.free) == 1:
            logs = self.view.take(owner)(u[:, None])
            return Integral(logs, np.zeros_like(u), u[..., None], np.full(u.shape, INNOCENT))
        owners, at, source = np.repeat(owner, u.shape[1]), u.ravel(), np.arange(u.size)
        gain = np.zeros(u.size)
        if self.view.target.steps(self.index) is not None:  # one slice serves a whole step
            shared = middles(self.view.target, self.index, at)
            gain = self._log_prior(at) - self._log_prior(shared)
            keys, source = np.unique(owners + 1j * shared, return_inverse=True)
            owners, at, slack = keys.real.astype(int), keys.imag, np.full(len(keys), np.inf)
            np.fmin.at(slack, source, goal.slack - gain)
            goal = replace(goal, slack=slack)
        found = self.inner(self.view.take(owners).hold(self.index, at), goal)
        peak = np.insert(found.peak[source], self.position, u.ravel(), axis=1)
        places = source.reshape(u.shape)
        logs, error = found.log_mass[places] + gain.reshape(u.shape), np.nan_to_num(found.error)
        return Integral(logs, error[places], peak.reshape(*u.shape, -1), found.blame[places])

    def _log_prior(self, u: Floats) -> Floats:
        points = np.repeat(self.survey.best.points[:1, :, None], len(u), axis=2)
        points[0, self.position] = u
        return np.asarray(self.view.take(slice(1)).prior_part(points)[0])

    def offsets(self, owner: Ints, u: Floats) -> Floats:
        """Natural values, less the centre's."""
        u = np.clip(u, *(self.axis.reach if self.axis.linear else (-LARGEST_LOG, LARGEST_LOG)))
        return np.asarray(self.axis.natural(u) - self.axis.natural(self.centre)[owner, None])

    def scores(
        self, owner: Ints, u: Floats, shares: Floats, total: Callable[[Floats], Floats]
    ) -> tuple[Moments, Floats]:
        """The moments, and each node's size in the highest one that exists, which averages 1.

        `total` sums (n,) values over each member's lines of `u`.
        """
        offsets, power = self.offsets(owner, u), self.power[owner, None]
        mean = total((shares * offsets).sum(axis=1))
        members = np.cumsum(np.append(False, np.diff(owner) != 0))
        sizes = np.abs(offsets - mean[members, None])
        sizes = np.where(power == 2, sizes**2, sizes * power)
        moment, rows = total((shares * sizes).sum(axis=1)), np.unique(owner)
        wild = self.tails.diverges(1)[rows]
        mean = (
            mean
            + self.axis.natural(self.centre[rows])
            + np.where(wild, [-np.inf, np.inf], 0).sum(axis=1)
        )
        sd = np.where(self.power[rows] == 2, np.sqrt(moment), np.inf)
        return Moments(mean, sd), sizes / np.where(moment > 0, moment, np.inf)[members, None]
