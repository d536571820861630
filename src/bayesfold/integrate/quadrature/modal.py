"""Several separate smooth modes: share the density out among them, and give each a lattice."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bayesfold.arrays import Floats, Ints
from bayesfold.integrate.climb import Modes
from bayesfold.integrate.finite import log_sum
from bayesfold.integrate.locate import Survey, joined_modes
from bayesfold.integrate.problem import Target, View
from bayesfold.integrate.quadrature.marginals import CurveLaw, Marginals
from bayesfold.integrate.quadrature.mixture import Mixture
from bayesfold.integrate.quadrature.smooth import RIVAL_DEPTH

MAX_MODES = 8
SOFTNESS = 6.0  # widths: a mode's claim falls off from here like a power, not a Gaussian
FIRMNESS = 20.0  # that power


class Parts(Target):
    """Member k is the density times mode k's claim on each point. The claims sum to 1."""

    def __init__(self, view: View, modes: Modes) -> None:
        whole = view.target
        self.whole, self.member, self.modes = whole, view.members[0], modes
        self.axes, self.nesting, self.size = whole.axes, whole.nesting, len(modes.values)
        self.walled, self.delicate, self.cost = (
            whole.walled,
            whole.delicate,
            whole.cost + 30 * self.size,
        )
        self._whiteners = np.linalg.inv(modes.frames) / SOFTNESS

    def log_density(self, members: Ints, coordinates: Sequence[Floats]) -> Floats:
        points = np.stack(np.broadcast_arrays(*coordinates), axis=1)
        claims = []
        for centre, whitener, value in zip(
            self.modes.points, self._whiteners, self.modes.values, strict=True
        ):
            scores = whitener @ (points - centre[:, None])
            claims.append(value - FIRMNESS * np.log1p(np.einsum("man,man->mn", scores, scores)))
        table = np.stack(claims, axis=-1)
        own = table[np.arange(len(members)), :, members] - log_sum(table)
        return np.asarray(self.whole.log_density(0 * members + self.member, coordinates) + own)

    def rounding(self, members: Ints, coordinates: Sequence[Floats]) -> Floats:
        return self.whole.rounding(0 * members + self.member, coordinates)

    def starts(self, members: Ints) -> Floats:
        return self.modes.points[members, :, None]


def by_modes(core: Marginals, tolerance: float) -> tuple[float, dict[int, CurveLaw]] | None:
    """For a view of one member: its log mass and each axis's law, if every mode fits a lattice."""
    view, survey = core.view, core.survey
    found = joined_modes(survey.best, survey.others)
    distance = np.log1p((((found.points - found.points[0]) / found.widths[0]) ** 2).sum(axis=1))
    weight = found.log_masses + distance - found.log_masses[0]
    heavy = np.flatnonzero(found.converged & (weight > -RIVAL_DEPTH))
    if not (view.smooth and found.converged[0] and 1 < len(heavy) <= MAX_MODES):
        return None
    modes, none = found.take(heavy), np.zeros(0, dtype=int)
    scouts = np.hstack([survey.scouts[0], found.points.T])
    parts = View.of(Parts(view, modes), view.work)
    goal = replace(core.goal, slack=found.log_masses[0] - distance[heavy] + np.log(tolerance / 8))
    each = Marginals.of(
        parts, goal, Survey(modes, modes.take(none), none, np.tile(scouts, (len(heavy), 1, 1)))
    )
    if len(each.hard):
        return None
    log_mass = log_sum(each.fit.log_mass)
    weights = np.exp(each.fit.log_mass - log_mass)
    each = replace(each, log_shares=np.log(weights))
    laws = {
        axis: Mixture([each.law(axis)], weights).law(tolerance / 2, view.work) for axis in view.free
    }
    return log_mass, laws
