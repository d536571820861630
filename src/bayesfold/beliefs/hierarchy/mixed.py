"""Effects under rows that are not Normal: a block's Normal approximation, corrected by sampling."""

import math
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from bayesfold.beliefs.hierarchy.indexed import Hierarchy, Part
from bayesfold.eliminate.block.approximations import Laplace
from bayesfold.eliminate.block.block import Block, refuse_past
from bayesfold.eliminate.block.copula import Copula
from bayesfold.eliminate.block.corrected import Corrected
from bayesfold.eliminate.block.outline import outline, refuse_bounds
from bayesfold.eliminate.block.quantities import each_member, with_forms
from bayesfold.eliminate.names import Indexes
from bayesfold.eliminate.shared import SharedTarget
from bayesfold.errors import Unsuited
from bayesfold.integrate.posterior import Posterior
from bayesfold.integrate.problem import Shape, View, Work
from bayesfold.laws.law import Law
from bayesfold.model.distributions import Distribution
from bayesfold.model.expression import Expr
from bayesfold.model.model import Model
from bayesfold.observations.plan import Plan
from bayesfold.observations.summary import Rows, Summary
from bayesfold.progress import progress
from bayesfold.questions.averages import WORST_ERROR, Averager, fell_short
from bayesfold.questions.conditional.picked import picked_rows
from bayesfold.threads import quietly

HEADROOM = 0.97  # so that rounding the error up does not pass the target
WORK, LEAST_POINTS = 8e10, 8_000  # nanoseconds allowed, and points allowed however costly
MOST_DRAWN = 1_000  # scores beside the main effect; more would take many minutes


class Mixed(Hierarchy):
    """`members` are the parameters of the block."""

    def __init__(
        self, model: Model, plan: Plan, summary: Summary, tol: float | None, members: frozenset[str]
    ) -> None:
        super().__init__(model, plan, summary, tol)
        self.block = Block(model, plan, summary, self.indexes, members)
        block = self.block
        refuse_bounds(block, plan, summary)
        refuse_past(MOST_DRAWN, block.layout.dense, " where the rows are not Normal")
        self.axes = (*block.shared, *(name for name in self.names if name not in block.shared))
        joint = outline(block, plan, summary)
        if joint.shape((len(block.shared),)) < Shape.LIGHT_TAILED or not block.smooth:
            raise Unsuited  # the effects may have other modes, which only the full search finds
        self._target = SharedTarget(Laplace(block), joint) if block.shared else None
        self._work = Work(max(WORK, LEAST_POINTS * block.cost))
        self._copula = quietly(Copula.around)(
            View.of(self._target, self._work) if self._target else None
        )

    def solve(self) -> Posterior:
        forms = each_member(self.block)
        tolerance = HEADROOM * min(self.tol or math.inf, WORST_ERROR)
        with progress("Integrating") as report:
            work = replace(self._work, report=report)
            return Corrected(self.block, self._target, self._copula, forms, tolerance, work)

    @cached_property
    def averager(self) -> Averager:
        return Averager(self.axes, self.posterior, self.tolerance(2))

    def law(self, text: str, expression: Expr) -> Law:
        if expression.op == "parameter":
            return self.marginal(expression.value)
        shared, whole = self.block.shared, self.posterior
        assert isinstance(whole, Corrected)
        scalars = {name: self.label_of(name) for name in expression.parameters.difference(shared)}
        reduced, forms = with_forms(self.block, expression, scalars)
        own = whole.about(list(forms.values())) if forms else whole

        def marginal(axis: int) -> Law:
            if not (error := own.error()[0]) <= own.tolerance:
                fell_short(f"The distribution of {text}", error, own.tolerance)
            return own.marginal(axis)

        others = {name: partial(marginal, axis) for axis, name in enumerate(forms, len(shared))}
        averager = Averager([*shared, *forms], own, self.tolerance(2)) if forms else self.averager
        return Part(self, others, averager).law(text, reduced)

    def predictive(self, law: Distribution, rows: Rows) -> Law:
        wider, cells = self.widened(rows)
        indexes = Indexes(self.model, wider.labels)
        old, axes = np.arange(self.summary.size), {}
        first = {stem: self.axes.index(self.index_of(stem).names(stem)[0]) for stem in self.indexed}
        read = [each for each in self.model.prior.parameters if each.columns]
        for each in read:
            stem, size = each.original or each.name, len(indexes.of(each).labels)
            places = -1 - first[stem] - len(self.axes) * np.arange(size)
            for other in (
                p
                for p in read
                if indexes.of(p) is indexes.of(each) and p.columns in indexes.of(p).codes
            ):
                places[indexes.codes(other)[old]] = first[stem] + self.indexes.codes(other)
            axes[each.name] = places[indexes.codes(each)[cells]]
        return picked_rows(law, self.model, rows, axes, self.averager)
