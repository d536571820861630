"""Groups of any family, given the shared parameters: each pair is a member of one batch."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import special

from bayesfold.arrays import Flags, Floats, Ints
from bayesfold.beliefs.hierarchy.conditionals import Conditionals
from bayesfold.beliefs.hierarchy.kinds import Kinds
from bayesfold.beliefs.laws.known import Known
from bayesfold.beliefs.posteriors.target import log_prior_of
from bayesfold.errors import InferenceError
from bayesfold.integrate.cloud import RIM_FACTOR
from bayesfold.integrate.locate import locate
from bayesfold.integrate.posterior import Law, Moments
from bayesfold.integrate.problem import Breaks, Goal, Hints, Target, View, Work
from bayesfold.integrate.quadrature.integrand import INNOCENT
from bayesfold.integrate.quadrature.marginals import CurveLaw, Marginals
from bayesfold.integrate.quadrature.nested import integrate
from bayesfold.integrate.refusals import improper
from bayesfold.model.expression import parameter, substitute
from bayesfold.model.functions import where
from bayesfold.model.model import Model
from bayesfold.model.program import Program
from bayesfold.observations.loglik import GROUP, LogLikelihood
from bayesfold.observations.plan import Plan
from bayesfold.threads import quietly

NODES = 2 * np.sinh(np.linspace(-3.7, 3.7, 121))  # in widths: an eighth apart, and out to 40
OWN_STARTS = 3  # further starts, which the group's rows suggest
NARROW = 1e-5  # a range this small, relative to its place, leaves a density few digits
TINY = 1e-12  # and one this small is too far for a climb to narrow its frame
RANGE_SDS = 6.18  # the length of such a range, if it is a Normal's
FLAT = 1e-3  # a log-likelihood that changes less than this over such a range is a constant
EVALUATIONS = 150  # of the density, in a typical integral
LINE_COST = 100_000.0  # nanoseconds more where it takes panels
CURVE_COST = 25_000.0  # nanoseconds to tabulate one density
SHALLOWER = -16.0  # e-folds less of each law's tails, where the tolerance is a sampler's
SHARE = 0.2  # of the tolerance, for the errors of these integrals


class Integrated(Conditionals):
    """`tolerance` is the hierarchy's."""

    tile = 8_192

    def __init__(
        self, model: Model, plan: Plan, kinds: Kinds, likelihood: LogLikelihood, tolerance: float
    ) -> None:
        super().__init__(model, plan, kinds, likelihood)
        self.tolerance, self.position = SHARE * tolerance, model.names.index(self.parameter.name)
        rough = self.joint.axes[self.position].rough or self.axis.discrete
        self.cost = EVALUATIONS * self.joint.cost / 2 + LINE_COST * rough
        self.law_error = self.tolerance / 2
        self.law_cost = 2 * self.cost + CURVE_COST
        self.axis, own = self.joint.axes[self.position], parameter(self.parameter.name)
        log_prior = log_prior_of([self.parameter])
        density = log_prior + self.log_likelihood
        if self.joint.walled:  # outside the prior's support the likelihood may be undefined
            density = where(log_prior > -math.inf, density, -math.inf)
        inside = substitute(density, {own: self.axis.value_of(own)})
        self.density = Program(inside + self.axis.log_slope_of(own))
        self._likelihood = Program(self.log_likelihood)

    def _pairs(self, kinds: Ints, points: Floats) -> tuple[_Pairs, Flags, Floats]:
        """The batch; whether each pair's prior is as good as a point; and the likelihood there."""
        values, shape = self.values(kinds, points), (len(kinds), points.shape[1])
        guesses = self.guesses(points)
        narrow = np.abs(guesses[2] - guesses[1]) < NARROW * np.abs(guesses[0]) + TINY
        pinned, logs = np.zeros(shape, dtype=bool), np.zeros((1, *shape))
        if narrow.any() and not self.axis.discrete:
            logs = logs + [
                self._likelihood(values | {self.axis.name: x[None]})[0] + logs[0] for x in guesses
            ]
            pinned = narrow & (np.ptp(logs, axis=0) < FLAT)
        return _Pairs(self, kinds, points, guesses), pinned.ravel(), logs[0].ravel()

    @quietly
    def log_evidence(self, kinds: Ints, points: Floats) -> tuple[Floats, Floats]:
        pairs, pinned, logs = self._pairs(kinds, points)
        rows, errors = np.flatnonzero(~pinned), np.zeros(len(logs))
        if len(rows):
            goal = Goal.of(self.tolerance / self.kinds.counts.sum(), len(rows))
            found = integrate(pairs.view(rows), goal)
            logs[rows], errors[rows] = found.log_mass, found.error
            if not self.parameter.distribution.proper and (found.blame != INNOCENT).any():
                end = self.axis.end(bool(found.blame.max()))
                cause = f"for some {self.parameter.index}, it does not fall off as {end}"
                raise InferenceError(improper(cause))
        return logs.reshape(len(kinds), -1), errors.reshape(len(kinds), -1)

    @quietly
    def moments(self, kinds: Ints, points: Floats) -> tuple[Moments, Floats]:
        pairs, pinned, _ = self._pairs(kinds, points)
        mean, low, high = pairs.guesses[:, pairs.points]
        sd, error = (high - low) / RANGE_SDS, np.zeros(pairs.size)
        if len(rows := np.flatnonzero(~pinned)):
            found = self._marginals(pairs, rows)
            mean[rows], sd[rows], error[rows] = found.fit.mean.T, found.fit.sd.T, found.fit.error
            for each in found.passes(found.hard, 0) if len(found.hard) else ():
                hard = rows[each.rows]
                error[hard] = each.integral.error
                mean[hard], sd[hard] = each.moments.mean, each.moments.sd
        return Moments(mean, sd), error

    @quietly
    def nodes(self, kinds: Ints, points: Floats) -> tuple[Floats, Floats, Floats]:
        """Each pair's law as (k, n, NODES) coordinates and their shares, and (k, n) errors."""
        pairs, pinned, _ = self._pairs(kinds, points)
        u = np.repeat(self.axis.coordinate(pairs.guesses[0, pairs.points])[:, None], len(NODES), 1)
        shares, errors = np.full(u.shape, 1 / len(NODES)), np.zeros(pairs.size)
        if len(rows := np.flatnonzero(~pinned)):
            view = pairs.view(rows)
            survey = locate(view)
            z, log_slopes = NODES[None], np.log(4 + NODES**2) / 2
            u[rows] = view.clip(survey.best.points[..., None] + survey.best.frames @ z)[:, 0]
            found = special.softmax(np.fmax(view(u[rows, None]), -np.inf) + log_slopes, axis=1)
            shares[rows] = np.nan_to_num(found)
            swing = np.abs(found @ (-1.0) ** np.arange(len(NODES)))
            swing += RIM_FACTOR * (found[:, 0] + found[:, -1])
            errors[rows] = np.where(survey.best.converged, np.nan_to_num(swing, nan=1.0), 1.0)
            best, others = survey.best.take(survey.owners), survey.others
            remote = (
                others.converged & (np.abs(others.points - best.points) > 8 * best.widths)[:, 0]
            )
            np.add.at(
                errors,
                rows[survey.owners[remote]],
                np.exp(others.log_masses - best.log_masses)[remote],
            )
        shape = len(kinds), points.shape[1], -1
        return u.reshape(shape), shares.reshape(shape), errors.reshape(shape[:2])

    def _marginals(self, pairs: _Pairs, rows: Ints) -> Marginals:
        found = Marginals.of(pairs.view(rows), Goal.of(self.law_error, len(rows)))
        # A sample of the shared parameters says nothing of far tails, so these need none.
        return replace(found, log_shares=SHALLOWER) if self.tolerance > SHARE / 100 else found

    @quietly
    def law(self, kinds: Ints, points: Floats) -> Law:
        pairs, pinned, _ = self._pairs(kinds, points)
        unmoved = pinned | (pairs.kinds == self.kinds.unseen)
        if not unmoved.any():
            return self._marginals(pairs, np.arange(pairs.size)).law(0)
        values = {name: x[pairs.points] for name, x in pairs.values.items()}
        prior = Known(self.parameter.distribution, values, pairs.size)
        if unmoved.all():
            return prior
        return _Patched(prior, self._marginals(pairs, np.flatnonzero(~unmoved)).law(0), ~unmoved)


class _Pairs(Target):
    """`kinds` and `points` give each member's kind, and its position among the `values`."""

    def __init__(self, owner: Integrated, kinds: Ints, points: Floats, guesses: Floats) -> None:
        self.owner, self.guesses, joint = owner, guesses, owner.joint
        self.nesting, self.size = (0,), len(kinds) * points.shape[1]
        self.simple, self.walled, self.delicate = joint.simple, joint.walled, joint.delicate
        self.kinds = np.repeat(kinds, points.shape[1])
        self.points = np.tile(np.arange(points.shape[1]), len(kinds))
        self.values = dict(zip(owner.shared, points, strict=True))
        # The hyperprior's span may be vast. That of these points' own priors says more.
        span = float(self._starts.min() - 1e-9), float(self._starts.max() + 1e-9)
        self.axes = (replace(owner.axis, span=span),)

    def view(self, members: Ints) -> View:
        """A climb narrows its frame faster than it widens it, unless it begins far too wide."""
        centre, low, high, own = np.median(self._starts[members, 0, :4], axis=0)
        width = min(abs(high - low) / 6, max(1.0, abs(own - centre))) or 1.0
        hints = Hints(np.empty((1, 0)), np.array([width]))
        return replace(View.of(self, Work(), members), hints=hints)

    def log_density(self, members: Ints, coordinates: Sequence[Floats]) -> Floats:
        points, [u] = self.points[members, None], coordinates
        values = {name: x[points] for name, x in self.values.items()}
        [logs] = self.owner.density(
            values | {GROUP.value: self.kinds[members, None], self.owner.axis.name: u}
        )
        return logs if np.shape(logs) == u.shape else np.full(u.shape, logs)

    @cached_property
    def _starts(self) -> Floats:
        owner, axis = self.owner, self.owner.axis
        kinds, position = np.unique(self.kinds, return_inverse=True)
        own = owner.joint.starts(kinds)[:, owner.position, : 2 * OWN_STARTS : 2]
        own = np.broadcast_to(own, (len(kinds), OWN_STARTS))[position]
        u = axis.coordinate(self.guesses).T[self.points]
        u = np.hstack([np.where(np.isfinite(u), u, own), own])
        return np.asarray(np.clip(np.round(u) if axis.discrete else u, *axis.reach)[:, None])

    def starts(self, members: Ints) -> Floats:
        return self._starts[members]

    def breaks(self, axis: int, members: Ints, known: Mapping[int, Floats]) -> Breaks:
        joint = self.owner.joint
        held = {
            n: each.coordinate(self.values[each.name][self.points[members]])
            for n, each in enumerate(joint.axes)
            if each.name in self.values
        }
        return joint.breaks(self.owner.position, self.kinds[members], held)


class _Patched(Law):
    """`base`, but for the `moved` members, which are those of `patch` in order."""

    def __init__(self, base: Law, patch: CurveLaw, moved: Flags) -> None:
        self.base, self.patch, self.moved, self.axis = base, patch, moved, patch.axis
        self.positions = np.cumsum(moved) - 1
        self.error = np.where(moved, patch.error[self.positions], 0.0)

    def _ask(
        self, method: Callable[[Law, Ints, Floats], Floats], members: Ints, x: Floats
    ) -> Floats:
        found, moved = np.empty(len(x)), self.moved[members]
        if moved.any():
            found[moved] = method(self.patch, self.positions[members[moved]], x[moved])
        if not moved.all():
            found[~moved] = method(self.base, members[~moved], x[~moved])
        return found

    def tail(self, members: Ints, x: Floats, upper: bool) -> Floats:
        return self._ask(lambda law, some, at: law.tail(some, at, upper), members, x)

    def density(self, members: Ints, x: Floats) -> Floats:
        return self._ask(lambda law, some, at: law.density(some, at), members, x)

    def quantile(self, members: Ints, q: Floats) -> Floats:
        return self._ask(lambda law, some, at: law.quantile(some, at), members, q)

    def mean(self) -> Floats:
        return np.where(self.moved, self.patch.mean()[self.positions], self.base.mean())

    def sd(self) -> Floats:
        return np.where(self.moved, self.patch.sd()[self.positions], self.base.sd())
