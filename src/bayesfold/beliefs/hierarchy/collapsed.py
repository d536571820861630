"""One indexed parameter: integrate each group out, then the shared parameters."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from bayesfold.arrays import Floats, Ints
from bayesfold.beliefs.hierarchy.indexed import Hierarchy
from bayesfold.beliefs.inference import Inference
from bayesfold.beliefs.methods import JOINT_TARGET, TARGETS, Accuracy, integrate_target
from bayesfold.eliminate.conditionals import Closed, Conditionals
from bayesfold.eliminate.conjugate import conjugate
from bayesfold.eliminate.distinct_groups import DistinctGroups
from bayesfold.eliminate.exact import LEAST_ERROR, Exact
from bayesfold.eliminate.names import written_out
from bayesfold.eliminate.scalar.integrated import Integrated
from bayesfold.eliminate.shared import SharedTarget
from bayesfold.errors import InferenceError
from bayesfold.integrate.posterior import Posterior
from bayesfold.integrate.problem import MAX_AXES
from bayesfold.integrate.refusals import impossible
from bayesfold.integrate.targets.target import log_prior_of
from bayesfold.integrate.weighted_points import WeightedPoints
from bayesfold.laws.law import Law, Moments
from bayesfold.model.derivatives import derivative
from bayesfold.model.distributions import Distribution
from bayesfold.model.expression import Expr, every, parameter
from bayesfold.model.functions import where
from bayesfold.model.prior import Parameter
from bayesfold.model.program import evaluate
from bayesfold.model.ranges import range_of
from bayesfold.observations.labels import positions
from bayesfold.observations.loglik import GROUP, log_likelihood
from bayesfold.observations.summary import Rows
from bayesfold.progress import progress
from bayesfold.questions.averages import WORST_ERROR, Averager
from bayesfold.questions.best.conditional import contest
from bayesfold.questions.best.contenders import compare, levels_for
from bayesfold.questions.best.independent import Runners
from bayesfold.questions.conditional.contrasts import Contrast
from bayesfold.questions.conditional.levels import Joint
from bayesfold.questions.conditional.marginals import Member, Shrunken
from bayesfold.questions.conditional.mixture import Mixtures
from bayesfold.questions.conditional.predictions import predicted
from bayesfold.questions.conditional.refinement import Refinement
from bayesfold.questions.features import Features
from bayesfold.questions.question import Question
from bayesfold.threads import quietly

TARGET = 1e-3  # under up to MAX_AXES shared parameters
SKETCH_KINDS = 200  # the search for the shared parameters' modes uses this many kinds of group
GROUP_SHARE = 0.85  # of the tolerance, for averaging a group over the shared parameters


class Collapsed(Hierarchy):
    """`posterior` is that of the shared parameters alone."""

    @cached_property
    def stem(self) -> str:
        return next(iter(self.indexed))

    @cached_property
    def goal(self) -> float:
        usual = TARGET if len(self.shared) <= MAX_AXES else WORST_ERROR
        return min(usual if self.shared else TARGETS["quadrature"], self.tol or math.inf)

    @cached_property
    def groups(self) -> Conditionals:
        return self._conditionals(DistinctGroups.of(self.summary, self.index_of(self.stem)))

    @quietly
    def _conditionals(self, kinds: DistinctGroups) -> Conditionals:
        model, each = self.model, self.indexed[self.stem]
        likelihood = log_likelihood(self.plan, kinds.summary)
        free = each.name not in model.inline(likelihood.holds).parameters
        rule = conjugate(each, model.inline(likelihood.varying))
        if rule and free and each.distribution.proper:
            return Closed(model, self.plan, kinds, likelihood, rule)
        return Integrated(model, self.plan, kinds, likelihood, self.goal)

    @cached_property
    def shared_target(self) -> SharedTarget:
        groups, few = self.groups, self.groups.kinds.sample(SKETCH_KINDS)
        return SharedTarget(groups, groups if few is groups.kinds else self._conditionals(few))

    def solve(self) -> Posterior:
        if not self.shared:
            return _Nothing(self.groups)
        target = self.shared_target
        with progress("Integrating") as report:
            return integrate_target(target, self.tol, report, self.goal)

    def tolerance(self, parameters: int) -> float:
        sampled = self.posterior.method == "sampling"
        own = min(WORST_ERROR, self.tol or math.inf) if sampled else self.goal
        return max(own, JOINT_TARGET) if parameters > 1 else own

    @cached_property
    def ladder(self) -> Refinement:
        return Refinement.of(self.posterior, lambda points: self.groups.guesses(points)[0])

    @cached_property
    def shrunken(self) -> Law:
        """One member for each kind of group."""
        if not self.shared:
            self.posterior  # noqa: B018  (it refuses groups that have no posterior)
            return self.groups.law(np.arange(self.groups.kinds.unseen), np.empty((0, 1)))
        return Shrunken(Mixtures(self.groups, self.ladder), GROUP_SHARE * self.tolerance(1))

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name: n for n, name in enumerate(self.names[len(self.shared) :])}

    def kinds_of(self, names: list[str]) -> Ints:
        return self.groups.kinds.of_label[[self._positions[name] for name in names]]

    def _group_errors(self, kinds: Ints) -> Floats:
        law = self.shrunken
        if isinstance(law, Shrunken):
            return law.errors(kinds)
        return np.append(getattr(law, "error", []), 0.0)

    @cached_property
    def accuracy(self) -> Accuracy:
        errors = self._persisting(lambda: self.posterior.error())
        if seen := self.groups.kinds.unseen:
            errors = np.append(errors, self._group_errors(np.arange(seen)))
        return Accuracy(self.posterior.method, self._judge(errors), self.posterior.evaluations)

    def moments(self, name: str) -> Moments | None:
        if name not in self._positions:
            return super().moments(name)
        kind, law = self.kinds_of([name]), self.shrunken
        if isinstance(law, Shrunken):
            self._judge(law.moments.errors[kind])
        return Moments(law.mean()[kind], law.sd()[kind])

    def marginal(self, name: str) -> Law:
        if name not in self._positions:
            return super().marginal(name)
        kind = self.kinds_of([name])
        self._judge(self._group_errors(kind))
        return Member(
            self.shrunken, int(kind[0]), lambda n, rng: self.averager_of([name]).draw(n, rng)[name]
        )

    def figures(self, levels: Floats, most: int | None = None) -> Floats:
        names = self.names[:most]
        shared = super().figures(levels, min(len(names), len(self.shared)))
        kinds, position = np.unique(self.kinds_of(list(names[len(shared) :])), return_inverse=True)
        if not len(kinds):
            return shared
        self._judge(self._group_errors(kinds))
        law = self.shrunken
        found = law.quantile(np.repeat(kinds, len(levels)), np.tile(levels, len(kinds)))
        lines = np.column_stack([law.mean()[kinds], law.sd()[kinds], found.reshape(len(kinds), -1)])
        return np.vstack([shared, lines[position]])

    def averager_of(self, names: list[str]) -> Averager:
        """Over the shared parameters and the groups with these names."""
        ladder, axes, tolerance = self.ladder, [*self.groups.shared, *names], self.tolerance(2)
        if not names:
            return Averager(axes, self.posterior, tolerance)
        sampled, ruled = (
            Joint(self.posterior, rungs, self.groups, self.kinds_of(names))
            for rungs in (ladder.samples, chain(ladder.askew, ladder.deep, ladder.samples))
        )
        if not self.shared:
            return Averager(axes, ruled, tolerance)
        return _Split(axes, sampled, tolerance, means=Averager(axes, ruled, tolerance))

    @cached_property
    def averager(self) -> Averager:
        return self.averager_of(list(self._positions))

    def law(self, text: str, expression: Expr) -> Law:
        if expression.op == "parameter":
            return self.marginal(expression.value)
        names = sorted(expression.parameters & self._positions.keys())
        return _Part(self, names).law(text, expression)

    def predictive(self, law: Distribution, rows: Rows) -> Law:
        kinds = self.groups.kinds
        assert rows.labels is not None
        assert rows.groups is not None
        seen = positions(rows.labels.to_series(), self.index_of(self.stem).labels)
        kind = np.append(kinds.of_label, kinds.unseen)[seen.astype(int)][rows.groups]
        if (kind == kinds.unseen).any():
            self.refuse_improper(self.indexed[self.stem])
        return predicted(law, rows, kind, self.groups, self.ladder, self.tolerance(2))

    @quietly
    def log_density(self, point: Mapping[str, Floats]) -> Floats:
        groups, each = self.groups, self.indexed[self.stem]
        values = {name: point[name] for name in groups.shared}
        logs = evaluate(where(_inside(self.shared), log_prior_of(self.shared), -math.inf), values)
        if self._positions:
            values = {name: x[None] for name, x in values.items()}
            values[each.name] = np.array([point[name] for name in self._positions])
            own = where(_inside([each]), log_prior_of([each]) + groups.log_likelihood, -math.inf)
            own = evaluate(own, values | {GROUP.value: groups.kinds.of_label[:, None]})
            logs = np.where(
                logs > -math.inf, logs + (own + 0 * values[each.name]).sum(axis=0), -math.inf
            )
        return np.asarray(logs - self.posterior.log_mass[0])

    def contest(self, asked: Expr, lowest: bool) -> tuple[Floats, Floats]:
        worth = None
        if asked.args:
            slope = range_of(derivative(asked, parameter(self.stem)), self.model.ranges)
            if (
                slope.low < 0 < slope.high
                or Features(asked).places("step")
                or self.groups.axis.discrete
            ):
                return super().contest(asked, lowest)
            worth, lowest = (asked, lowest) if slope.low >= 0 else (-asked, not lowest)
        law, of_label = self.shrunken, self.groups.kinds.of_label
        if not self.shared and worth is None:
            quantiles = [law.quantile(of_label, q + 0.0 * of_label) for q in levels_for(lowest)]
            figures = np.array([law.mean()[of_label], *quantiles])
            return compare(lambda at: [Runners(law, of_label[at], at)], law.axis, lowest, figures)
        moments = Moments(law.mean(), law.sd())
        chances, losses = contest(
            self.groups, self.ladder, moments, lowest, self.tolerance(2), worth
        )
        return chances[of_label], losses[of_label]


def _inside(parameters: Sequence[Parameter]) -> Expr:
    return every(each.distribution.support.contains(parameter(each.name)) for each in parameters)


@dataclass(kw_only=True)
class _Split(Averager):
    """Events and quantiles need samples. Only averages can use rules, so `means` has those."""

    means: Averager

    def mean(self, *given: Any, **options: Any) -> Floats:
        return self.means.mean(*given, **options)

    def alone(self, name: str, law: Law, tolerance: float) -> Averager:
        """A group's own quantiles are dear, so even its own averages are over the joint points."""
        return self


class _Part(Inference):
    """The shared parameters and a few groups, as an ordinary belief, for expressions."""

    def __init__(self, whole: Collapsed, names: list[str]) -> None:
        each = whole.indexed[whole.stem]
        own = [written_out(each, {parameter(each.name): parameter(name)}) for name in names]
        prior = replace(whole.model.prior, parameters=(*whole.shared, *own))
        super().__init__(replace(whole.model, prior=prior), whole.plan, whole.summary, whole.tol)
        self.whole, self.posterior, self.averager = whole, whole.posterior, whole.averager_of(names)
        self.kinds = dict(zip(names, whole.kinds_of(names).tolist(), strict=True))

    def marginal(self, name: str) -> Law:
        return self.whole.marginal(name)

    def joint_law(self, question: Question) -> Law:
        whole = self.whole
        if not self.kinds or not whole.shared:
            return super().joint_law(question)
        return Contrast(question, self.averager, whole.groups, self.kinds, whole.ladder.rungs())

    def tolerance(self, parameters: int) -> float:
        return self.whole.tolerance(parameters)


class _Nothing(Exact):
    """The posterior of no shared parameters: the groups' evidence, and one empty point."""

    @quietly
    def __init__(self, groups: Conditionals) -> None:
        super().__init__([], *groups.total(np.empty((0, 1))))
        self.method = "exact" if isinstance(groups, Closed) else "quadrature"
        if not np.isfinite(self.log_mass[0]):
            raise InferenceError(impossible(groups.parameter.title))

    def error(self) -> Floats:
        return self._rounding + LEAST_ERROR

    def point_sets(self) -> Iterator[WeightedPoints]:
        yield WeightedPoints(np.empty((0, 1)), np.zeros(1), np.zeros(1, dtype=int), 1)
