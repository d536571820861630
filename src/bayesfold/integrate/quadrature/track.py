"""Lay panels along an integrand's axis: the first cuts, and the heights on each panel."""

from dataclasses import replace

import numpy as np

from bayesfold.arrays import Floats, Ints
from bayesfold.integrate.problem import Shape
from bayesfold.integrate.quadrature.curves import ORDER
from bayesfold.integrate.quadrature.integrand import FAULT_DEPTH, INNOCENT, Integral, Integrand
from bayesfold.integrate.quadrature.panels import PanelRule, Panels, WholeRule
from bayesfold.integrate.tail_cutoff import SIDES

BODY_CUTS = np.array([1.4, 2.4, 3.6, 7.0])  # in t: about 2, 5, 18 and 550 widths from the mode
MODE_CUTS = np.array([-8.0, -3.0, 0.0, 3.0, 8.0])  # in widths, about each further mode
SPAN_CUTS = 9  # spread evenly over the span, where no one mode is to be expected
FEW_EDGES = 48  # more edges than this become cuts only where a panel needs cutting anyway
LISTED = 8_192  # this many whole numbers, or steps of a change point, are taken one by one
STRETCH_NODES = 3
TAIL_LENGTH = 50.0  # e-folds of decay to follow a tail for, past the cutoff


class Track:
    """Panels lie in t, where u = centre + scale * sinh(t), or u = t on a discrete axis."""

    def __init__(self, f: Integrand) -> None:
        self.f, self.discrete, self.tails = f, f.axis.discrete, f.tails
        self.rule = WholeRule() if self.discrete else PanelRule()
        breaks = f.view.target.breaks(f.index, f.view.members, f.view.fixed)
        self.edges = self.t(f.everyone, breaks.edges)
        self.cuts = self._first_cuts(breaks.landmarks)
        if len(f.view.free) > 1:
            f.level = self._first_level()

    def t(self, owner: Ints, u: Floats) -> Floats:
        centre, scale = self.f.centre[owner, None], self.f.scale[owner, None]
        return u if self.discrete else np.asarray(np.arcsinh((u - centre) / scale))

    def u(self, owner: Ints, t: Floats) -> Floats:
        centre, scale = self.f.centre[owner, None], self.f.scale[owner, None]
        return t if self.discrete else np.asarray(centre + scale * np.sinh(t))

    def _first_cuts(self, landmarks: Floats) -> Floats:
        f, view, axis, others = self.f, self.f.view, self.f.axis, self.f.survey.others
        zone = view.hints.zones.get(f.index) if view.hints else None
        low, high = axis.reach if zone is None else np.clip(zone[[0, -1]], *axis.reach)
        if self.discrete and high - low < LISTED:
            listed = np.append(np.arange(np.ceil(low), high + 1e-9, ORDER), np.floor(high) + 1)
            return np.tile(listed - 0.5, (len(view), 1))
        body = np.sinh(np.arange(0.7, 40, 1.4) if self.discrete else BODY_CUTS)
        widths = others.converged * np.nan_to_num(others.widths[:, f.position])
        around = others.points[:, f.position, None] + widths[:, None] * MODE_CUTS
        found = [
            f.centre[:, None] + f.scale[:, None] * np.concatenate([-body, [0], body]),
            f.survey.by_member(around, np.nan).reshape(len(view), -1),
            landmarks if zone is None else np.tile(zone, (len(view), 1)),
            f.cutoff.points[..., 0],
        ]
        if not view.fixed and view.shape < Shape.LIGHT_TAILED:
            found.append(np.tile(np.linspace(*axis.span, SPAN_CUTS), (len(view), 1)))
        stepped = not view.fixed and view.target.steps(f.index) is not None
        few = self.edges.shape[1] <= (LISTED if stepped else FEW_EDGES)
        edges = self.edges if few else self.edges[:, :8]
        if self.discrete:  # a whole number on an edge may belong to either side
            edges = np.hstack([edges - 1, edges])
        cuts, ends = np.hstack([self.t(f.everyone, np.hstack(found)), edges]), self._ends()
        return np.asarray(np.clip(np.hstack([self.rule.snapped(cuts), ends]), *ends.T[..., None]))

    def _ends(self) -> Floats:
        """(members, 2) in t: the cutoff, or beyond it as far as a heavy tail needs."""
        f, edge, tails = self.f, self.f.cutoff.points[..., 0], self.tails
        if self.discrete:
            return np.asarray(np.where(tails.unbounded, edge, f.axis.reach) + SIDES / 2)
        decay = -(tails.slope + f.power[:, None] * tails.unbounded)
        length = np.where((decay > 0) & ~tails.diverges(0), TAIL_LENGTH / decay, 0.0)
        if f.axis.linear:
            return np.asarray(self.t(f.everyone, edge) + SIDES * np.minimum(length, 200))
        return self.t(f.everyone, edge + SIDES * length)

    def _first_level(self) -> Floats:
        f, cuts = self.f, np.sort(self.cuts, axis=1)
        u = np.column_stack([f.centre, self.u(f.everyone, np.nan_to_num(cuts[:, 1:-1]))])
        u = np.clip(u, *f.cutoff.points[..., 0].T[..., None])
        logs = f.estimate(f.everyone, np.round(u) if self.discrete else u).log_mass
        gap = np.where(np.diff(cuts) > 0, np.diff(cuts), 1.0).min(axis=1, initial=1.0)
        width = 1.0 if self.discrete else f.scale * np.maximum(gap, 1e-3)
        return np.asarray(np.where(logs < np.inf, logs, -np.inf).max(axis=1) + np.log(width))

    def panels(self, owner: Ints, low: Floats, high: Floats) -> Panels:
        t = self.rule.nodes(low, high)
        found = self._at_whole_numbers(owner, t, low, high) if self.discrete else self._at(owner, t)
        logs = np.where(found.log_mass == np.inf, np.nan, found.log_mass)
        peak = found.peak[np.arange(len(owner)), np.fmax(logs, -np.inf).argmax(axis=1)]
        # One slice of infinite mass is only a pole in the marginal. A stretch of them is a fault.
        heavy = logs + np.log(high - low)[:, None] > self.f.level[owner, None] - FAULT_DEPTH
        blames = np.sort(np.where(heavy, found.blame, INNOCENT), axis=1)
        return Panels(owner, low, high, logs, found.error, peak, blames[:, -STRETCH_NODES])

    def _at(self, owner: Ints, t: Floats) -> Integral:
        f, u = self.f, self.u(owner, t)
        log_slopes = np.log(f.scale[owner, None] * np.cosh(t))
        edge, middle = f.cutoff.points[owner, :, 0], u[:, ORDER // 2]
        near = (middle >= edge[:, 0]) & (middle <= edge[:, 1])
        if near.all():
            found = f.heights(owner, u, log_slopes)
        else:  # past the cutoff the density keeps to its power law
            end = owner, (middle > edge[:, 1]) * 1
            start, centre = f.cutoff.points[..., 0][end][:, None], f.centre[owner, None]
            excess = np.log((u - centre) / (start - centre)) if f.axis.linear else np.abs(u - start)
            logs = (
                f.far[..., 0][end][:, None]
                + (self.tails.slope[end] - f.axis.linear)[:, None] * excess
            )
            found = Integral.blank(t.shape, len(f.view.free))
            found = replace(found, log_mass=logs, error=self.tails.doubt[end][:, None] * excess)
            found.peak[:] = f.survey.best.points[owner, None]
            if near.any():
                found.fill(near, f.heights(owner[near], u[near], log_slopes[near]))
        return replace(found, log_mass=found.log_mass + log_slopes)

    def _at_whole_numbers(self, owner: Ints, t: Floats, low: Floats, high: Floats) -> Integral:
        """On a long panel, interpolate between the whole numbers on either side of each node."""
        long, widths = self.rule.divisible(low, high), np.log(high - low)[:, None] + 3
        inside = np.clip(np.floor(t), low[:, None] + 0.5, high[:, None] - 1.5)
        below = np.where(long[:, None], inside, t)
        found = self.f.heights(owner, below, widths)
        if long.any():
            logs = found.log_mass[long]
            above = self.f.heights(owner[long], below[long] + 1, widths[long]).log_mass
            between = logs + np.clip(above - logs, -1, 1) * (t - below)[long]
            found.log_mass[long] = np.where(
                np.isfinite(above - logs), between, np.maximum(above, logs)
            )
        return found
