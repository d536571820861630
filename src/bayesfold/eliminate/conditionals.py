"""What has been integrated out, given the shared parameters.

Methods take (k,) `kinds` and (shared, n) natural `points`. They answer for every pair, in arrays
shaped (k, n) or in a law whose member for a pair is its position in such an array.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from bayesfold.arrays import EPSILON, Floats, Ints
from bayesfold.eliminate.conjugate import Conjugate
from bayesfold.eliminate.distinct_groups import DistinctGroups
from bayesfold.integrate.family_moments import moments_of
from bayesfold.integrate.targets.target import ModelTarget
from bayesfold.laws.axes import Axis
from bayesfold.laws.known import VALUE, Known, axis_for
from bayesfold.laws.law import Law, Moments
from bayesfold.model.distributions import Plain
from bayesfold.model.expression import column, parameter, substitute
from bayesfold.model.functions import where
from bayesfold.model.model import Model
from bayesfold.model.prior import Parameter
from bayesfold.model.program import Program
from bayesfold.observations.loglik import GROUP, LogLikelihood
from bayesfold.observations.plan import Plan
from bayesfold.threads import quietly

LEVELS = np.array([0.5, 0.001, 0.999, 0.84])  # a middle, two ends, and a shoulder one width out
SCORES = np.linspace(-7.5, 7.5, 31)  # of the trapezoid rule over a law's quantiles
ROUNDINGS = 32 * EPSILON  # a log evidence is a difference of terms some 30 times larger


class Conditionals(ABC):
    """`size` quantities, with values on `axis`, given the parameters that are `shared`.

    `tile` pairs are handled at once, and `law_cost` is nanoseconds for the law of one.
    """

    shared: tuple[str, ...]
    size: int
    axis: Axis
    tile: int
    law_cost: float
    law_error = 0.0  # what is allowed in a law, in sds
    lowest_score = -7.5  # a law's quantiles are right down to this normal score

    @property
    def counts(self) -> Floats:
        """How many equal quantities each stands for."""
        return np.ones(self.size)

    @property
    def body(self) -> Conditionals:
        """The same, but its laws' tails may be right only in absolute terms."""
        return self

    def tiles(self, kinds: int, points: int) -> Iterator[tuple[slice, slice]]:
        """Cut that many kinds by that many points into pieces."""
        step = max(1, self.tile // max(points, 1))
        for first in range(0, kinds, step):
            for start in range(0, points, self.tile):
                yield slice(first, first + step), slice(start, start + self.tile)

    @abstractmethod
    def moments(self, kinds: Ints, points: Floats) -> tuple[Moments, Floats]:
        """With a bound on their error in sds."""

    @abstractmethod
    def law(self, kinds: Ints, points: Floats) -> Law: ...

    def nodes(self, kinds: Ints, points: Floats) -> tuple[Floats, Floats]:
        """A rule for smooth averages over each pair's law: (pairs, any) values, and weights."""
        members, levels = np.meshgrid(np.arange(len(kinds) * points.shape[1]), special.ndtr(SCORES))
        values = self.law(kinds, points).quantile(members.ravel(), levels.ravel())
        return values.reshape(members.shape).T, special.softmax(-(SCORES**2) / 2)

    @quietly
    def quantiles(self, kinds: Ints, points: Floats, levels: Floats) -> Floats:
        """From (k, n) uniform `levels` to the quantities' joint values. Here they are
        independent."""
        found, (points, position) = np.empty(levels.shape), runs(points)
        for rows, part in self.tiles(len(kinds), points.shape[1]):
            law = self.law(kinds[rows], points[:, part])
            some, members = members_in(part, position, len(kinds[rows]))
            values = law.quantile(members.ravel(), levels[rows, some].ravel())
            found[rows, some] = values.reshape(members.shape)
        return found


def runs(points: Floats) -> tuple[Floats, Ints]:
    """The (axes, n) points without their immediate repeats, and each one's position there."""
    fresh = np.append(True, (points[:, 1:] != points[:, :-1]).any(axis=0))
    return points[:, fresh], np.cumsum(fresh) - 1


def members_in(part: slice, position: Ints, kinds: int) -> tuple[slice, Ints]:
    """The repeated points that a `part` of their runs covers, and their members in its law."""
    some = slice(*np.searchsorted(position, [part.start, part.stop]))
    columns = position[some] - part.start
    return some, np.arange(kinds)[:, None] * (columns[-1] + 1) + columns


class Scalars(Conditionals):
    """Each member is the model's one indexed `parameter`, for some label."""

    model: Model
    parameter: Parameter

    def drawn(self, kinds: Ints, points: Floats, rng: np.random.Generator) -> Floats:
        """(k, n) joint draws, for k different labels. Here they are independent."""
        found = np.empty((len(kinds), points.shape[1]))
        for some, part in self.tiles(*found.shape):
            distinct, line = np.unique(kinds[some], return_inverse=True)
            law, width = self.law(distinct, points[:, part]), found[some, part].shape[1]
            found[some, part] = law.draw(line[:, None] * width + np.arange(width), rng)
        return found


class GroupConditionals(Scalars):
    """One scalar for each kind of group. `cost` is nanoseconds for all their evidence at a
    point."""

    pair_cost: float
    exact = False

    def __init__(
        self, model: Model, plan: Plan, kinds: DistinctGroups, likelihood: LogLikelihood
    ) -> None:
        self.model, self.plan, self.kinds, self.likelihood = model, plan, kinds, likelihood
        self.size = kinds.unseen
        [self.parameter] = [each for each in model.prior.parameters if each.index]
        self.shared = tuple(name for name in model.names if name != self.parameter.name)
        self.axis = axis_for(self.parameter.distribution, model.prior.ranges, self.parameter.name)
        self.log_likelihood = model.inline(where(likelihood.holds, likelihood.varying, -math.inf))

    @cached_property
    def joint(self) -> ModelTarget:
        """The density of the shared parameters and one group, as if that group were alone."""
        return ModelTarget(self.model, self.plan, self.kinds.summary)

    def values(self, kinds: Ints, points: Floats) -> dict[str, Any]:
        return {GROUP.value: kinds[:, None]} | dict(zip(self.shared, points[:, None], strict=True))

    @cached_property
    def _guess(self) -> Program:
        return Program(self.parameter.distribution.guess(VALUE))

    def guesses(self, points: Floats) -> Floats:
        """(LEVELS, n): rough quantiles of the groups' distribution."""
        values = dict(zip(self.shared, points, strict=True)) | {VALUE.value: LEVELS[:, None]}
        return np.broadcast_to(self._guess(values)[0], (len(LEVELS), points.shape[1]))

    @property
    def counts(self) -> Floats:
        return self.kinds.counts

    @property
    def cost(self) -> float:
        return self.pair_cost * self.size

    @abstractmethod
    def log_evidence(self, kinds: Ints, points: Floats) -> tuple[Floats, Floats]:
        """Without the rows' constants, and with a bound on its error."""

    def total(self, points: Floats) -> tuple[Floats, Floats]:
        """The log evidence of all the groups at each point, and its error."""
        kinds, found = np.arange(self.kinds.unseen), np.zeros((2, points.shape[1]))
        for rows, part in self.tiles(len(kinds), points.shape[1]):
            each = self.log_evidence(kinds[rows], points[:, part])
            found[:, part] += [self.kinds.counts[rows] @ table for table in each]
        return found[0], found[1]

    def _flat(self, program: Program, kinds: Ints, points: Floats) -> list[Floats]:
        zeros = np.zeros((len(kinds), points.shape[1]))
        return [(x + zeros).ravel() for x in program(self.values(kinds, points))]


class Closed(GroupConditionals):
    """A conjugate pair: everything is a formula in the shared parameters."""

    exact = True
    tile, pair_cost, law_cost, lowest_score = 32_768, 60.0, 100.0, -10.0

    def __init__(
        self,
        model: Model,
        plan: Plan,
        kinds: DistinctGroups,
        likelihood: LogLikelihood,
        rule: Conjugate,
    ) -> None:
        super().__init__(model, plan, kinds, likelihood)
        self.posterior = rule.posterior
        at_point = substitute(self.log_likelihood, {parameter(self.parameter.name): rule.point})
        self._evidence = Program(at_point, rule.correction)

    def log_evidence(self, kinds: Ints, points: Floats) -> tuple[Floats, Floats]:
        at_point, correction = self._evidence(self.values(kinds, points))
        shape = len(kinds), points.shape[1]
        error = ROUNDINGS * (np.abs(at_point) + np.abs(correction))
        return np.broadcast_to(at_point + correction, shape), np.broadcast_to(error, shape)

    def moments(self, kinds: Ints, points: Floats) -> tuple[Moments, Floats]:
        formulas = moments_of(self.posterior)
        program = Program(formulas.mean, formulas.variance, formulas.rough)
        mean, variance, rough = self._flat(program, kinds, points)
        return Moments(mean, np.sqrt(variance)), rough

    def law(self, kinds: Ints, points: Floats) -> Law:
        law, size = self.posterior, len(kinds) * points.shape[1]
        if not isinstance(law, Plain):  # the prior itself, which no row has touched
            return Known(
                law, dict(zip(self.shared, np.tile(points, len(kinds)), strict=True)), size
            )
        arguments = self._flat(Program(*law.arguments), kinds, points)
        values = dict(zip(law.family.arguments, arguments, strict=True))
        return Known(Plain(law.family, tuple(map(column, values))), values, size)
