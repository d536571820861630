"""Groups of any family, given the shared parameters: each pair is a member of one batch."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesfold.arrays import Flags, Floats, Ints
from bayesfold.eliminate.conditionals import GroupConditionals
from bayesfold.eliminate.distinct_groups import DistinctGroups
from bayesfold.eliminate.scalar.grids import grids
from bayesfold.eliminate.scalar.pairs import Pairs
from bayesfold.errors import InferenceError
from bayesfold.integrate.problem import Goal, Shape
from bayesfold.integrate.quadrature.integrand import INNOCENT
from bayesfold.integrate.quadrature.marginals import Marginals
from bayesfold.integrate.quadrature.nested import integrate
from bayesfold.integrate.refusals import improper
from bayesfold.integrate.targets.target import log_prior_of
from bayesfold.laws.axes import Axis
from bayesfold.laws.known import Known
from bayesfold.laws.law import Law, Moments
from bayesfold.model.expression import parameter, substitute
from bayesfold.model.functions import where
from bayesfold.model.model import Model
from bayesfold.model.program import Program
from bayesfold.observations.loglik import LogLikelihood
from bayesfold.observations.plan import Plan
from bayesfold.threads import quietly

TILE = 16_384  # pairs, whose laws take some tens of megabytes
RANGE_SDS = 6.18  # between a Normal's quantiles at 0.001 and 0.999
EVALUATIONS = 150  # of the density, in a typical integral
LINE_COST = 100_000.0  # nanoseconds more where it takes panels
TABLE_COST, CURVE_COST = 4_000.0, 25_000.0  # nanoseconds for one law: from a grid, and otherwise
SHALLOWER = -16.0  # e-folds less of each law's tails, where the tolerance is a sampler's
SHARE = 0.2  # of the tolerance, for the errors of these integrals
MASS_SHARE = 0.2  # of that, for their masses, whose error is noise to the outer integral


class Integrated(GroupConditionals):
    """`tolerance` is the hierarchy's.

    A `regular` group is expected to have one smooth mode. A `separate` likelihood reads no shared
    parameter. Grids serve the pairs that they can, and the general integrators take the rest.
    """

    deep = True  # whether a law's small tails keep their digits

    def __init__(
        self,
        model: Model,
        plan: Plan,
        kinds: DistinctGroups,
        likelihood: LogLikelihood,
        tolerance: float,
    ) -> None:
        super().__init__(model, plan, kinds, likelihood)
        self.tolerance, self.position = SHARE * tolerance, model.names.index(self.parameter.name)
        rough = self.joint.axes[self.position].rough or self.axis.discrete
        self.axis, own = self.joint.axes[self.position], parameter(self.parameter.name)
        linear = self.joint.shape((self.position,)) >= Shape.LINEAR
        self.regular = linear and not (self.axis.discrete or self.joint.constrained)
        self.tile, self.law_error = TILE if self.regular else TILE // 2, self.tolerance / 2
        self.pair_cost = EVALUATIONS * self.joint.cost / 2 + LINE_COST * rough
        self.law_cost = (
            self.pair_cost + TABLE_COST if self.regular else 2 * self.pair_cost + CURVE_COST
        )
        self.separate = self.log_likelihood.parameters.isdisjoint(self.shared)
        prior, rows = (
            substitute(part, {own: self.axis.value_of(own)})
            for part in (log_prior_of([self.parameter]), self.log_likelihood)
        )
        if self.joint.constrained:  # outside the prior's support the likelihood may be undefined
            rows = where(prior > -math.inf, rows, -math.inf)
        rows += self.axis.log_slope_of(own)
        self.density, self.prior_terms, self.own_terms = map(Program, (prior + rows, prior, rows))
        self.natural_likelihood = Program(self.log_likelihood)

    @cached_property
    def body(self) -> Integrated:
        body = copy.copy(self)
        body.deep = False
        return body

    @quietly
    def log_evidence(self, kinds: Ints, points: Floats) -> tuple[Floats, Floats]:
        pairs, tolerance = (
            Pairs(self, kinds, points),
            MASS_SHARE * self.tolerance / self.counts.sum(),
        )
        logs, errors, waiting = pairs.pinned.copy(), np.zeros(pairs.size), np.isnan(pairs.pinned)
        for grid in grids(pairs, waiting, tolerance):
            logs[grid.rows], errors[grid.rows] = grid.log_mass()
            waiting[grid.rows] = ~(errors[grid.rows] <= tolerance)
        if self.regular and len(rows := np.flatnonzero(waiting)):
            # So far out that the density overflows at every start, a search would find nothing.
            lost = rows[np.isneginf(pairs.log_density(rows, [pairs.starts(rows)[:, 0]])).all(1)]
            logs[lost], errors[lost], waiting[lost] = -np.inf, 0, False
        if len(rows := np.flatnonzero(waiting)):
            found = integrate(pairs.view(rows), Goal.of(tolerance, len(rows)))
            logs[rows], errors[rows] = found.log_mass, found.error
            if not self.parameter.distribution.proper and (found.blame != INNOCENT).any():
                end = self.axis.end(bool(found.blame.max()))
                cause = f"for some {self.parameter.index}, it does not fall off as {end}"
                raise InferenceError(improper(cause))
        return logs.reshape(len(kinds), -1), errors.reshape(len(kinds), -1)

    @quietly
    def moments(self, kinds: Ints, points: Floats) -> tuple[Moments, Floats]:
        pairs = Pairs(self, kinds, points)
        mean, low, high = pairs.guesses[:3, pairs.positions]
        sd, error, waiting = (high - low) / RANGE_SDS, np.zeros(pairs.size), np.isnan(pairs.pinned)
        for grid in grids(pairs, waiting, self.law_error):
            read, error[grid.rows] = grid.moments(self.axis)
            mean[grid.rows], sd[grid.rows] = read.mean, read.sd
            waiting[grid.rows] = ~(error[grid.rows] <= self.law_error)
        if len(rows := np.flatnonzero(waiting)):
            found = self._marginals(pairs, rows)
            mean[rows], sd[rows], error[rows] = found.fit.mean.T, found.fit.sd.T, found.fit.error
            for each in found.passes(found.hard, 0) if len(found.hard) else ():
                hard = rows[each.rows]
                error[hard] = each.integral.error
                mean[hard], sd[hard] = each.moments.mean, each.moments.sd
        return Moments(mean, sd), error

    def _marginals(self, pairs: Pairs, rows: Ints) -> Marginals:
        found = Marginals.of(pairs.view(rows), Goal.of(self.law_error, len(rows)))
        # A sample of the shared parameters says nothing of far tails, so these need none.
        return (
            replace(found, log_shares=SHALLOWER)
            if self.tolerance > SHARE / 100 or not self.deep
            else found
        )

    @quietly
    def law(self, kinds: Ints, points: Floats) -> Law:
        pairs, parts = Pairs(self, kinds, points), []
        waiting = np.isnan(pairs.pinned) & (pairs.kinds != self.kinds.unseen)
        if len(rows := np.flatnonzero(~waiting)):
            prior = Known(self.parameter.distribution, pairs.shared(rows), len(rows))
            parts.append(Patch(rows, prior, np.zeros(len(rows))))
        for grid in grids(pairs, waiting, self.law_error, self.deep):
            parts.append(Patch(grid.rows, *grid.law(self.axis, self.deep)))
            waiting[grid.rows] = ~(parts[-1].error <= self.law_error)
        if len(rows := np.flatnonzero(waiting)):
            curves = self._marginals(pairs, rows).law(0)
            parts.append(Patch(rows, curves, curves.error))
        return Patched(self.axis, pairs.size, parts)


@dataclass(frozen=True)
class Patch:
    """The law of the members at `rows`, and its error for each."""

    rows: Ints
    law: Law
    error: Floats


class Patched(Law):
    """Each member has the law of the last part that holds it."""

    def __init__(self, axis: Axis, size: int, parts: Sequence[Patch]) -> None:
        self.axis, self.laws, self.error = axis, [part.law for part in parts], np.empty(size)
        self.owners, self.ranks = np.empty((2, size), dtype=int)
        for n, part in enumerate(parts):
            self.owners[part.rows], self.ranks[part.rows] = n, np.arange(len(part.rows))
            self.error[part.rows] = part.error

    @quietly
    def _ask(self, members: Ints, ask: Callable[[Law, Ints, Flags], Floats]) -> Floats:
        found, owners = np.empty(len(members)), self.owners[members]
        for n in np.flatnonzero(np.bincount(owners)):
            chosen = owners == n
            found[chosen] = ask(self.laws[n], self.ranks[members[chosen]], chosen)
        return found

    def tail(self, members: Ints, x: Floats, upper: bool) -> Floats:
        return self._ask(members, lambda law, some, chosen: law.tail(some, x[chosen], upper))

    def density(self, members: Ints, x: Floats) -> Floats:
        return self._ask(members, lambda law, some, chosen: law.density(some, x[chosen]))

    def quantile(self, members: Ints, q: Floats) -> Floats:
        return self._ask(members, lambda law, some, chosen: law.quantile(some, q[chosen]))

    def mean(self) -> Floats:
        return self._ask(np.arange(len(self.owners)), lambda law, some, _: law.mean()[some])

    def sd(self) -> Floats:
        return self._ask(np.arange(len(self.owners)), lambda law, some, _: law.sd()[some])
