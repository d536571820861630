"""Several separate smooth modes: share the density out among them, and give each a lattice."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bayesfold.arrays import Floats, Ints
from bayesfold.integrate.finite import log_sum
from bayesfold.integrate.modes.newton import Modes
from bayesfold.integrate.modes.search import Survey, joined_modes
from bayesfold.integrate.problem import Target, View
from bayesfold.integrate.quadrature.marginals import CurveLaw, Marginals, shares_of
from bayesfold.integrate.quadrature.mixture import CurveMixture
from bayesfold.integrate.quadrature.smooth import RIVAL_DEPTH

MAX_MODES = 8
SOFTNESS = 6.0  # widths: a mode's claim falls off from here like a power, not a Gaussian
FIRMNESS = 20.0  # that power
CLAIM_COST = 30.0  # nanoseconds for one claim at one point


class Parts(Target):
    """Member k is the density times mode k's claim on each point. The claims sum to 1."""

    def __init__(self, whole: Target, member: int, modes: Modes) -> None:
        self.whole, self.member, self.modes = whole, member, modes
        self.axes, self.nesting, self.size = whole.axes, whole.nesting, len(modes.values)
        self.constrained, self.delicate = whole.constrained, whole.delicate
        self.cost = whole.cost + CLAIM_COST * self.size
        self._whiteners = np.linalg.inv(modes.factors) / SOFTNESS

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

    def subsample(self) -> Target:
        return Parts(self.whole.subsample(), self.member, self.modes)

    def rounding(self, members: Ints, coordinates: Sequence[Floats]) -> Floats:
        return self.whole.rounding(0 * members + self.member, coordinates)

    def starts(self, members: Ints) -> Floats:
        return self.modes.points[members, :, None]


def heavy_modes(view: View, survey: Survey) -> Modes:
    """For a view of one member: the smooth modes that matter, the heaviest first.

    There are none if lattices cannot do the whole job.
    """
    if not len(survey.owners) and view.smooth and survey.best.converged[0]:
        return survey.best
    found = joined_modes(survey.best, survey.others)
    weight = found.log_masses + _leverage(found) - found.log_masses[0]
    heavy = np.flatnonzero(found.converged & (weight > -RIVAL_DEPTH))
    usable = view.smooth and found.converged[0] and len(heavy) <= MAX_MODES
    return found.take(heavy if usable else heavy[:0])


def _leverage(modes: Modes) -> Floats:
    """The log of how much more each mode counts in the variances than in the mass."""
    return np.asarray(np.log1p((((modes.points - modes.points[0]) / modes.widths[0]) ** 2).sum(1)))


def mode_lattices(core: Marginals, tolerance: float) -> list[Marginals]:
    """For a view of one member: each mode's part, if there are several and all fit lattices."""
    view, survey = core.view, core.survey
    if len((modes := heavy_modes(view, survey)).values) < 2:
        return []
    parts = View.of(Parts(view.target, view.members[0], modes), view.work)
    probes = np.hstack([survey.probes[0], survey.best.points.T, survey.others.points.T])[None]
    slack = modes.log_masses[0] - _leverage(modes) + np.log(tolerance / 8)
    goal, lattices = replace(core.goal, slack=slack), []
    for n in range(len(parts)):
        own = slice(n, n + 1)
        alone = Survey(modes.take(own), modes.take(slice(0)), view.members[:0], probes)
        lattices.append(Marginals.of(parts.take(own), goal.take(own), alone))
        if len(lattices[-1].hard):
            return []
    logs = np.array([each.fit.log_mass[0] for each in lattices])
    shares = logs - log_sum(logs)
    return [replace(each, log_shares=share) for each, share in zip(lattices, shares, strict=True)]


def mixed_law(lattices: Sequence[Marginals], axis: int, tolerance: float) -> CurveLaw:
    mixture = CurveMixture([each.law(axis) for each in lattices], shares_of(lattices))
    return mixture.law(tolerance / 2, lattices[0].goal.depth, lattices[0].view.work)
