"""A density along one axis, with the axes inside it integrated out."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bayesfold.arrays import Floats, Ints
from bayesfold.integrate.axes import LARGEST_LOG
from bayesfold.integrate.curves import ORDER
from bayesfold.integrate.horizon import SIDES, Horizon, Tails
from bayesfold.integrate.locate import Survey, first_widths, noise_at
from bayesfold.integrate.panels import Panels, Rule, WholeRule
from bayesfold.integrate.problem import Goal, View

INNOCENT = -1
BODY_CUTS = np.array([1.4, 2.4, 3.6, 7.0])  # in t: about 2, 5, 18 and 550 widths from the mode
MODE_CUTS = np.array([-8.0, -3.0, 0.0, 3.0, 8.0])  # in widths, about each further mode
SPAN_CUTS = 9  # spread evenly over the span, where no one mode is to be expected
FEW_EDGES = 48  # more edges than this become cuts only where a panel needs cutting anyway
LISTED = 8_192  # a discrete axis this short is summed term by term
TAIL_LENGTH = 50.0  # e-folds of decay to follow a tail for, past the horizon
RETREATS = 5  # times that a horizon may be moved in
SLOPE_NOISE = 1e-3  # rounding noise that a slope can bear, as a share of the fall that it measures
FAULT_DEPTH = 30.0  # a fault met this many e-folds below the peak cannot matter


@dataclass(frozen=True)
class Integral:
    """One line for each member. `error` is relative. `peak` is the best point in the free axes.

    `blame` is INNOCENT, or 2 * axis + side for an end at which the mass diverges. A NaN
    `log_mass` means that the density is undefined next to `peak`.
    """

    log_mass: Floats
    error: Floats
    peak: Floats
    blame: Ints


Integrator = Callable[[View, Goal], Integral]


class Integrand:
    """The height over t, where u = centre + scale * sinh(t), or u = t on a discrete axis.

    `level` is a running estimate of each member's log mass. With `moments`, heights far out are
    kept accurate enough for the variance, if it exists.
    """

    def __init__(
        self, view: View, index: int, survey: Survey, goal: Goal, inner: Integrator, moments: bool
    ) -> None:
        self.view, self.index, self.goal, self.inner = view, index, goal, inner
        self.axis, self.position = view.target.axes[index], view.free.index(index)
        self.rule = WholeRule() if self.axis.discrete else Rule()
        best, usual = survey.best, first_widths(view)[self.position]
        self.scale = np.where(best.converged, best.widths[:, self.position], usual)
        start = best.points[:, self.position]
        lost = ~best.converged & (not self.axis.linear)  # such a climb may have run away
        self.centre = np.where(lost, np.clip(start, *self.axis.span), start)
        self.horizon = Horizon.of(self.axis, self.centre, self.scale, view.target.delicate)
        self.everyone = np.arange(len(view))
        self.tails, self.at_horizon = self._far_out()
        finite = [~self.tails.diverges(k).any(axis=1) for k in (1, 2)]
        self.power = (finite[0] * 1 + finite[1]) * moments  # the highest moment to get right
        self.level = np.full(len(view), -np.inf)
        breaks = view.target.breaks(index, view.members, view.fixed)
        self.edges = self.t(self.everyone, breaks.edges)
        self.cuts = self._first_cuts(survey, breaks.landmarks)
        if len(view.free) > 1:
            self.level = self._first_level()

    def _far_out(self) -> tuple[Tails, Floats]:
        """Judge the tails, at a horizon near enough that rounding does not hide their slopes."""
        far, rows = np.empty((len(self.view), 2, 3)), self.everyone
        for turn in range(RETREATS, -1, -1):
            points = self.horizon.points[rows].reshape(-1, 6)
            logs, _, peak, _ = self._raw(rows, points, Goal.of(0.01, points.size, estimate=True))
            far[rows] = logs.reshape(-1, 2, 3)
            ends = self.view.take(np.repeat(rows, 2))
            noise = noise_at(ends, peak[:, ::3].reshape(len(ends), -1), self.position).reshape(
                -1, 2
            )
            blurred = np.zeros((len(self.view), 2), dtype=bool)
            blurred[rows] = noise > SLOPE_NOISE * np.fmax(
                np.abs(far[rows, :, 0] - far[rows, :, 1]), 1
            )
            blurred[rows] |= np.isnan(far[rows, :, 0])
            rows = np.flatnonzero(blurred.any(axis=1))
            if not len(rows) or not turn or self.axis.discrete:
                break
            self.horizon = self.horizon.nearer(blurred)
        sides = np.argwhere(self.horizon.tails(far).borderline)
        if len(sides) and len(self.view.free) > 1:
            points = self.horizon.points[*sides.T]
            far[*sides.T] = self._raw(sides[:, 0], points, Goal.of(1e-4, points.size))[0]
        return self.horizon.tails(far), far[..., 0]

    def t(self, owner: Ints, u: Floats) -> Floats:
        return (
            u
            if self.axis.discrete
            else np.asarray(np.arcsinh((u - self.centre[owner, None]) / self.scale[owner, None]))
        )

    def u(self, owner: Ints, t: Floats) -> Floats:
        return (
            t
            if self.axis.discrete
            else np.asarray(self.centre[owner, None] + self.scale[owner, None] * np.sinh(t))
        )

    def _log_slope(self, owner: Ints, t: Floats) -> Floats:
        return (
            0 * t
            if self.axis.discrete
            else np.asarray(np.log(self.scale[owner, None] * np.cosh(t)))
        )

    def offsets(self, owner: Ints, t: Floats) -> Floats:
        """Natural values, less the centre's."""
        u = np.clip(
            self.u(owner, t),
            *(self.axis.reach if self.axis.linear else (-LARGEST_LOG, LARGEST_LOG)),
        )
        return np.asarray(self.axis.natural(u) - self.axis.natural(self.centre)[owner, None])

    def _first_cuts(self, survey: Survey, landmarks: Floats) -> Floats:
        view, axis, everyone = self.view, self.axis, self.everyone
        ends = self._ends()
        zone = view.hints.zones.get(self.index) if view.hints else None
        low, high = (
            axis.reach
            if zone is None
            else (max(zone[0], axis.reach[0]), min(zone[-1], axis.reach[1]))
        )
        if axis.discrete and high - low < LISTED:
            listed = (
                np.append(np.arange(np.ceil(low), high + 1e-9, ORDER), np.floor(high) + 1) - 0.5
            )
            return np.tile(listed, (len(view), 1))
        body = np.arange(0.7, 40, 1.4) if axis.discrete else BODY_CUTS
        others = survey.others.points[:, self.position, None]
        others = others + np.where(
            survey.others.converged[:, None],
            MODE_CUTS * survey.others.widths[:, self.position, None],
            0,
        )
        found = [
            self.centre[:, None]
            + self.scale[:, None] * np.sinh(np.concatenate([-body, [0], body])),
            survey.by_member(others, np.nan).reshape(len(view), -1),
            landmarks if zone is None else np.tile(zone, (len(view), 1)),
            self.horizon.points[..., 0],
        ]
        if not view.target.simple and not view.fixed:
            found.append(np.tile(np.linspace(*axis.span, SPAN_CUTS), (len(view), 1)))
        edges = self.edges if self.edges.shape[1] <= FEW_EDGES else self.edges[:, :8]
        if axis.discrete:  # a whole number on an edge may belong to either side
            edges = np.hstack([edges - 1, edges])
        cuts = self.rule.snapped(np.hstack([self.t(everyone, np.hstack(found)), edges]))
        return np.asarray(np.clip(np.hstack([cuts, ends]), ends[:, :1], ends[:, 1:]))

    def _ends(self) -> Floats:
        """(members, 2) in t: the horizon, or beyond it as far as a heavy tail needs."""
        edge, tails = self.horizon.points[..., 0], self.tails
        if self.axis.discrete:
            return np.asarray(np.where(tails.unbounded, edge, self.axis.reach) + SIDES / 2)
        decay = -(tails.slope + self.power[:, None] * tails.unbounded)
        length = np.where((decay > 0) & ~tails.diverges(0), TAIL_LENGTH / decay, 0.0)
        if self.axis.linear:
            return np.asarray(self.t(self.everyone, edge) + SIDES * np.minimum(length, 200))
        return self.t(self.everyone, edge + SIDES * length)

    def _first_level(self) -> Floats:
        cuts = np.sort(self.cuts, axis=1)
        t = np.column_stack([self.t(self.everyone, self.centre[:, None]), cuts[:, 1:-1]])
        u = np.clip(
            self.u(self.everyone, np.nan_to_num(t)), *self.horizon.points[..., 0].T[..., None]
        )
        u = np.round(u) if self.axis.discrete else u
        logs = self._raw(self.everyone, u, Goal.of(0.3, u.size, estimate=True))[0]
        gap = np.nanmin(np.where(np.diff(cuts) > 0, np.diff(cuts), np.inf), axis=1, initial=1.0)
        width = 1.0 if self.axis.discrete else self.scale * np.maximum(gap, 1e-3)
        return np.asarray(
            np.fmax.reduce(np.where(logs < np.inf, logs, np.nan), axis=1, initial=-np.inf)
            + np.log(width)
        )

    def _raw(self, owner: Ints, u: Floats, goal: Goal) -> tuple[Floats, Floats, Floats, Ints]:
        """At (n, k) coordinates: the log density, its error, the best point, and any blame."""
        if len(self.view.free) == 1:
            logs = self.view.take(owner)(u[:, None])
            return logs, np.zeros_like(u), u[..., None], np.full(u.shape, INNOCENT)
        found = self.inner(
            self.view.take(np.repeat(owner, u.shape[1])).hold(self.index, u.ravel()), goal
        )
        peak = np.insert(found.peak, self.position, u.ravel(), axis=1).reshape(*u.shape, -1)
        return (
            found.log_mass.reshape(u.shape),
            found.error.reshape(u.shape),
            peak,
            found.blame.reshape(u.shape),
        )

    def panels(self, owner: Ints, low: Floats, high: Floats) -> Panels:
        t = self.rule.nodes(low, high)
        if self.axis.discrete:
            logs, errors, peak, blame = self._at_whole_numbers(owner, t, low, high)
        else:
            logs, errors, peak, blame = self._at(owner, t)
        logs = np.where(logs == np.inf, np.nan, logs)
        each, top = (
            np.arange(len(owner)),
            np.nan_to_num(logs, nan=-np.inf, neginf=-np.inf).argmax(axis=1),
        )
        blame = np.where(logs > self.level[owner, None] - FAULT_DEPTH, blame, INNOCENT).max(axis=1)
        return Panels(owner, low, high, logs, np.nan_to_num(errors), peak[each, top], blame)

    def _goal(self, owner: Ints, t: Floats) -> Goal:
        if len(self.view.free) == 1:
            return self.goal
        unit = self.scale * np.exp(self.axis.log_slope(self.centre))
        reach = (
            np.log1p(np.abs(self.offsets(owner, t)) / unit[owner, None]) * self.power[owner, None]
        )
        room = self.level + np.log(self.goal.allowed(self.level) / 20)
        spread = np.log(np.maximum(self.scale, 1))[owner, None] + 3 if self.axis.discrete else 0.0
        slack = room[owner, None] - self._log_slope(owner, t) - reach - spread
        return Goal(
            self.goal.tolerance / 2,
            np.nan_to_num(slack, nan=-np.inf, neginf=-np.inf).ravel(),
            self.goal.estimate,
        )

    def _at(self, owner: Ints, t: Floats) -> tuple[Floats, Floats, Floats, Ints]:
        u, edge = self.u(owner, t), self.horizon.points[owner, :, 0]
        middle = u[:, ORDER // 2]
        side = (middle > edge[:, 1]) * 1
        beyond = (middle < edge[:, 0]) | (middle > edge[:, 1])
        if not beyond.any():
            logs, *rest = self._raw(owner, u, self._goal(owner, t))
            return logs + self._log_slope(owner, t), *rest  # type: ignore[return-value]
        # Past the horizon the density keeps to its power law.
        start, each = edge[range(len(owner)), side][:, None], (owner, side)
        centre = self.centre[owner, None]
        excess = np.log((u - centre) / (start - centre)) if self.axis.linear else np.abs(u - start)
        slope = (self.tails.slope[each] - self.axis.linear)[:, None]
        logs = self.at_horizon[each][:, None] + slope * excess + self._log_slope(owner, t)
        errors = self.tails.doubt[each][:, None] * excess
        peak, blame = np.zeros((*t.shape, len(self.view.free))), np.full(t.shape, INNOCENT)
        if (near := ~beyond).any():
            logs[near], errors[near], peak[near], blame[near] = self._at(owner[near], t[near])
        return logs, errors, peak, blame

    def _at_whole_numbers(
        self, owner: Ints, t: Floats, low: Floats, high: Floats
    ) -> tuple[Floats, Floats, Floats, Ints]:
        """On a long panel, interpolate between the whole numbers on either side of each node."""
        long = self.rule.divisible(low, high)
        below = np.where(
            long[:, None], np.clip(np.floor(t), low[:, None] + 0.5, high[:, None] - 1.5), t
        )
        logs, *rest = self._raw(owner, below, self._goal(owner, t))
        if long.any():
            above = self._raw(owner[long], below[long] + 1, self._goal(owner[long], t[long]))[0]
            rise = above - logs[long]
            logs[long] = np.where(
                np.isfinite(rise),
                logs[long] + np.clip(rise, -1, 1) * (t - below)[long],
                np.maximum(above, logs[long]),
            )
        return logs, *rest  # type: ignore[return-value]
