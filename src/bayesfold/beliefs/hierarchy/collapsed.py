"""One indexed parameter: integrate each group out, then the shared parameters."""

from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np

from bayesfold.arrays import Floats, Ints
from bayesfold.beliefs.hierarchy.eliminated import Eliminated
from bayesfold.beliefs.hierarchy.indexed import Part, rises_with
from bayesfold.eliminate.conditionals import Closed, Conditionals, GroupConditionals
from bayesfold.eliminate.conjugate import conjugate
from bayesfold.eliminate.distinct_groups import DistinctGroups
from bayesfold.eliminate.scalar.integrated import Integrated
from bayesfold.eliminate.shared import SharedTarget
from bayesfold.integrate.problem import MAX_AXES
from bayesfold.laws.law import Law, Moments
from bayesfold.model.distributions import Distribution
from bayesfold.model.expression import Expr, parameter
from bayesfold.model.model import Model
from bayesfold.observations.loglik import log_likelihood
from bayesfold.observations.plan import Plan
from bayesfold.observations.summary import Rows, Summary
from bayesfold.questions.averages import Averager
from bayesfold.questions.best.conditional import contest
from bayesfold.questions.best.contenders import compare, levels_for
from bayesfold.questions.best.independent import Runners
from bayesfold.questions.conditional.contrasts import Contrast
from bayesfold.questions.conditional.levels import with_levels
from bayesfold.questions.conditional.predictions import predicted
from bayesfold.questions.conditional.refinement import Place, Refinement
from bayesfold.questions.question import Question
from bayesfold.replayed import Replayed
from bayesfold.threads import quietly

COSTLY = 1.5e5  # nanoseconds a point: a lattice of three or four axes then takes many seconds
SUBSAMPLE_GROUPS = 200  # distinct groups, on which the shared parameters' modes are searched for


class Collapsed(Eliminated):
    def __init__(self, model: Model, plan: Plan, summary: Summary, tol: float | None) -> None:
        super().__init__(model, plan, summary, tol)
        [self.stem], self.axes = self.indexed, self.names[: len(self.plain)]

    @property
    def affordable(self) -> bool:
        """Whether quadrature over the shared parameters would be quick, or was asked for."""
        if not 2 < len(self.axes) <= MAX_AXES or self.tol == self.goal:
            return len(self.axes) <= MAX_AXES
        return self.groups.exact or self.groups.cost < COSTLY

    @cached_property
    def groups(self) -> GroupConditionals:
        return self._conditionals(DistinctGroups.of(self.summary, self.index_of(self.stem)))

    @quietly
    def _conditionals(self, kinds: DistinctGroups) -> GroupConditionals:
        model, each = self.model, self.indexed[self.stem]
        likelihood = log_likelihood(self.plan, kinds.summary)
        free = each.name not in model.inline(likelihood.holds).parameters
        rule = conjugate(each, model.inline(likelihood.varying))
        if rule and free and each.distribution.proper:
            return Closed(model, self.plan, kinds, likelihood, rule)
        self.method_given = "quadrature"
        return Integrated(model, self.plan, kinds, likelihood, self.goal)

    def total(self, points: Floats) -> tuple[Floats, Floats]:
        return self.groups.total(points)

    @cached_property
    def shared_target(self) -> SharedTarget:
        groups, few = self.groups, self.groups.kinds.sample(SUBSAMPLE_GROUPS)
        if few is groups.kinds:
            return SharedTarget(groups, groups.joint)
        fewer = self._conditionals(few)
        return SharedTarget(groups, fewer.joint, SharedTarget(fewer, fewer.joint))

    @property
    def place(self) -> Place:
        return lambda points: self.groups.guesses(points)[0]

    @cached_property
    def refinement(self) -> Refinement:
        guesses = self.groups.guesses
        return Refinement.of(self.posterior, self.place, lambda x: np.ptp(guesses(x)[::3], axis=0))

    def conditionals(self, names: Sequence[str]) -> tuple[Conditionals, Ints]:
        return self.groups, self.groups.kinds.of_label[[self.label_of(n)[1] for n in names]]

    def draw(
        self, count: int, rng: np.random.Generator, names: Sequence[str] | None = None
    ) -> dict[str, Floats]:
        names = self.names[len(self.axes) :] if names is None else names
        return self.averager_of(names).draw(count, rng)

    def law(self, text: str, expression: Expr) -> Law:
        names = sorted(expression.parameters.difference(self.axes))
        if expression.op == "parameter" or not names:
            return super().law(text, expression)
        return _Groups(self, names).law(text, expression)

    def predictive(self, law: Distribution, rows: Rows) -> Law:
        kinds, (_, lines) = self.groups.kinds, self.widened(rows)
        seen = kinds.of_label[self.indexes.codes(self.indexed[self.stem])]
        kind = np.append(seen, kinds.unseen)[np.minimum(lines, len(seen))]
        return predicted(law, rows, kind, self.groups, self.refinement, self.tolerance(2))

    def contest(self, asked: Expr, lowest: bool) -> tuple[Floats, Floats]:
        groups, worth = self.groups, None
        if asked.args:
            rises = rises_with(asked, parameter(self.stem), self.model.ranges)
            if rises is None or groups.axis.discrete:
                return super().contest(asked, lowest)
            worth, lowest = (asked, lowest) if rises else (-asked, not lowest)
        law, of_label = self.mixture(groups), groups.kinds.of_label
        if not self.axes and worth is None:
            quantiles = [law.quantile(of_label, q + 0.0 * of_label) for q in levels_for(lowest)]
            figures = np.array([law.mean()[of_label], *quantiles])
            return compare(lambda at: [Runners(law, of_label[at], at)], law.axis, lowest, figures)
        rules, moments = self.refinement.rungs(moments=True), Moments(law.mean(), law.sd())
        rules = rules if groups.axis.discrete else with_levels(rules, 1, groups)
        chances, losses = contest(groups, rules, moments, lowest, self.tolerance(2), worth)
        return chances[of_label], losses[of_label]

    def averager_of(self, names: Sequence[str]) -> Averager:
        names = [name for name in names if name not in self.axes]
        return self.joint_averager(names, *self.conditionals(names))


class _Groups(Part):
    def __init__(self, whole: Collapsed, names: list[str]) -> None:
        each, (self.groups, kinds) = whole.indexed[whole.stem], whole.conditionals(names)
        others = {name: partial(whole.marginal, name) for name in names}
        super().__init__(whole, others, whole.averager_of(names), each)
        self.refinement = whole.refinement
        self.kinds = dict(zip(names, kinds.tolist(), strict=True))

    def joint_law(self, question: Question) -> Law:
        if not self.whole.axes:
            return super().joint_law(question)
        rules = Replayed(self.refinement.rungs)
        return Contrast(question, self.averager, self.groups, self.kinds, rules)
