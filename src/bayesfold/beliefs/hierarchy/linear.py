"""Normal rows: every parameter that enters linearly is integrated out exactly."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice

import numpy as np

from bayesfold.arrays import Floats, Ints
from bayesfold.beliefs.hierarchy.eliminated import Eliminated
from bayesfold.beliefs.hierarchy.indexed import Part, rises_with
from bayesfold.eliminate.block.apart import COMMON, Apart
from bayesfold.eliminate.block.block import Block
from bayesfold.eliminate.block.design import Forms
from bayesfold.eliminate.block.members import linear_parts
from bayesfold.eliminate.block.normals import Normals
from bayesfold.eliminate.block.outline import outline, refuse_bounds
from bayesfold.eliminate.block.pooled import Pooled
from bayesfold.eliminate.block.quantities import each_label, each_member, in_rows, with_forms
from bayesfold.eliminate.conditionals import Conditionals
from bayesfold.eliminate.names import Indexes
from bayesfold.eliminate.shared import SharedTarget
from bayesfold.errors import InferenceError, Unsuited
from bayesfold.integrate.refusals import improper
from bayesfold.integrate.sampling.solve import MAX_BLACK_BOX, MAX_PARAMETERS
from bayesfold.integrate.weighted_points import WeightedPoints
from bayesfold.laws.known import VALUE
from bayesfold.laws.law import Law, Moments
from bayesfold.model.distributions import Distribution, families_in
from bayesfold.model.expression import ZERO, Expr, parameter, substitute, total
from bayesfold.model.model import Model
from bayesfold.model.program import evaluate
from bayesfold.observations.plan import Plan
from bayesfold.observations.summary import Rows, Summary
from bayesfold.questions.averages import WORST_ERROR, Averager
from bayesfold.questions.best.conditional import contest
from bayesfold.questions.best.points import endless
from bayesfold.questions.conditional.levels import Joint, on_lattices, with_levels
from bayesfold.questions.conditional.marginals import Member
from bayesfold.questions.conditional.predictions import normal_rows
from bayesfold.questions.conditional.refinement import Place, Rungs
from bayesfold.threads import quietly

ROUNDING = 1e-5  # a tenth of the finest target
COSTLY = 1e7  # nanoseconds a point, past which modes are sought on fewer labels
SEARCHED_LABELS = 400  # of each index
FORM_SPACINGS = {1: 0.3, 2: 0.5, 3: 0.9}  # of a lattice over so many forms, for a distribution
HOPELESS = 6.0  # a label this many times the two sds below the leader is left out of `best`


class Linear(Eliminated):
    """`members` are the parameters of the block."""

    kind: type[Block] = Pooled

    def __init__(
        self, model: Model, plan: Plan, summary: Summary, tol: float | None, members: frozenset[str]
    ) -> None:
        super().__init__(model, plan, summary, tol)
        self.block = self.kind(model, plan, summary, self.indexes, members)
        refuse_bounds(self.block, plan, summary)
        self.axes = self.block.shared
        if self.axes:
            self.block.slack = self.goal / 200
        others_can = len(self.names) <= (MAX_BLACK_BOX if self.indexed else MAX_PARAMETERS) or (
            len(self.indexed) == 1 and len(self.plain) <= MAX_BLACK_BOX
        )
        if (
            lost := quietly(self.block.given)(self._typical).factor.rounding[0]
        ) > ROUNDING and others_can:
            raise Unsuited  # the other methods square no columns, so they lose half as many digits
        if lost > WORST_ERROR and not self.block.prior.all():
            raise InferenceError(
                improper("the rows leave some combination of the coefficients open")
            )

    @cached_property
    def _typical(self) -> Floats:
        """One value of the shared parameters that the prior and the rows suggest."""
        if not self.axes:
            return np.empty((0, 1))
        axes, [starts] = self.shared_target.axes, self.shared_target.starts(np.zeros(1, dtype=int))
        return np.array([axis.natural(u[:1]) for axis, u in zip(axes, starts, strict=True)])

    def total(self, points: Floats) -> tuple[Floats, Floats]:
        return self.block.total(points)

    @cached_property
    def shared_target(self) -> SharedTarget:
        block, joint = self.block, outline(self.block, self.plan, self.summary)
        kept = np.ones(self.summary.size, dtype=bool)
        for each in self.indexed.values() if block.cost > COSTLY else ():
            step = math.ceil(self.indexes.size(each.index) / SEARCHED_LABELS)
            kept &= self.indexes.codes(each) % step == 0
        cells = np.flatnonzero(kept)
        if self.summary.labels is None or not SEARCHED_LABELS < len(cells) < len(kept):
            return SharedTarget(block, joint)
        few = replace(self.summary.part(cells), labels=self.summary.labels[cells])
        fewer = Pooled(self.model, self.plan, few, Indexes(self.model, few.labels), block.names)
        fewer.slack = block.slack
        return SharedTarget(block, joint, SharedTarget(fewer, joint))

    @property
    def place(self) -> Place | None:
        zeros = {parameter(name): ZERO for name in self.block.names}
        centres = total(substitute(value, zeros) for value in self.block.values.values())
        if centres.is_number:
            return None
        return lambda points: evaluate(centres, dict(zip(self.axes, points, strict=True)))

    @cached_property
    def _positions(self) -> dict[str, int]:
        shared = set(self.axes)
        return {name: n for n, name in enumerate(n for n in self.names if n not in shared)}

    @cached_property
    def _members(self) -> Normals:
        return Normals(self.block, each_member(self.block), "a coefficient or an effect")

    def conditionals(self, names: Sequence[str]) -> tuple[Conditionals, Ints]:
        return self._members, np.array([self._positions[name] for name in names], dtype=int)

    def draw(
        self, count: int, rng: np.random.Generator, names: Sequence[str] | None = None
    ) -> dict[str, Floats]:
        shared, others = self._members.draw(self.posterior, count, rng)
        found = dict(zip([*self.axes, *self._positions], [*shared, *others], strict=True))
        return {name: found[name] for name in names or self.names}

    def law(self, text: str, expression: Expr) -> Law:
        if expression.op == "parameter" or expression.parameters <= set(self.axes):
            return super().law(text, expression)
        scalars = {
            name: self.label_of(name) for name in expression.parameters.difference(self.axes)
        }
        reduced, forms = with_forms(self.block, expression, scalars)
        tolerance = self.tolerance(len(expression.parameters))
        others = {name: partial(self._alone, text, each, tolerance) for name, each in forms.items()}
        normals = Normals(self.block, list(forms.values()), text)
        averager = self.joint_averager(list(forms), normals, np.arange(len(forms)))

        def rules() -> Iterator[WeightedPoints]:
            shared = self.refinement.for_averages() if self.axes else self.refinement.samples
            found = on_lattices((x for x in shared if not x.gaussian), len(forms), FORM_SPACINGS)
            joint = Joint(self.posterior, (), normals, np.arange(len(forms)), islice(found, 1))
            return joint.point_sets()

        if len(forms) in FORM_SPACINGS:
            averager.rules = Rungs(rules)
        return Part(self, others, averager).law(text, reduced)

    def _alone(self, text: str, forms: Forms, tolerance: float) -> Law:
        normals = Normals(self.block, [forms], text)
        law = self.mixture(normals, tolerance)
        return Member(law, 0, lambda n, rng: normals.draw(self.posterior, n, rng)[1][0])

    def predictive(self, law: Distribution, rows: Rows) -> Law:
        block, model = self.block, self.model
        if not linear_parts(model.inline(law.log_density(VALUE)), block.names):
            return super().predictive(law, rows)
        [normal] = families_in(law)  # Normal or LogNormal, or there would be no exact block
        wider, cells = self.widened(rows)
        if wider.size > self.summary.size:
            block = self.kind(model, self.plan, wider, Indexes(model, wider.labels), block.names)
        centre, noise = map(model.inline, normal.arguments)
        normals = Normals(block, [in_rows(block, centre, rows, cells)], "the prediction")
        averager = self.averager.held_to(self.tolerance(2))
        return normal_rows(law, model, noise, rows, normals, averager, self.refinement)

    def averager_of(self, names: Sequence[str]) -> Averager:
        own = [name for name in names if name not in self.axes]
        forms = [
            with_forms(self.block, parameter(n), {n: self.label_of(n)})[1].popitem()[1] for n in own
        ]
        return self.joint_averager(own, Normals(self.block, forms, ""), np.arange(len(own)))

    def transport(self, uniforms: Floats) -> tuple[Floats, Floats]:
        """From uniforms to the shared parameters and then the members, with their log weights."""
        own, levels = np.split(uniforms, [len(self.axes)])
        shared, log_weights = self.posterior.transport(own)
        members = self._members.quantiles(np.arange(len(levels)), shared, levels)
        return np.vstack([shared, members]), log_weights

    def contest(self, asked: Expr, lowest: bool) -> tuple[Floats, Floats]:
        [form, *more], leaf = linear_parts(asked, self.block.names), parameter("the quantity")
        worth = substitute(asked, {form: leaf})
        if more or (rises := rises_with(worth, leaf, self.model.ranges)) is None:
            return super().contest(asked, lowest)
        worth, lowest = (worth, lowest) if rises else (-worth, not lowest)
        forms, separate = each_label(self.block, form)
        law = self.mixture(normals := Normals(self.block, [forms], leaf.value))
        means, sds = law.mean() * (-1 if lowest else 1), law.sd()
        behind = means.max() - means > HOPELESS * (sds + sds[means.argmax()])
        kept = np.flatnonzero(~behind | (worth is not leaf))
        apart, moments = Apart(normals, kept, separate), Moments(law.mean()[kept], sds[kept])
        rules = with_levels(self.refinement.rungs(moments=True), COMMON + 1, apart)
        chances, losses = np.zeros((2, len(means)))
        found = contest(
            apart, rules, moments, lowest, self.tolerance(2), None if worth is leaf else worth
        )
        chances[kept], losses[kept] = found
        if len(kept) < len(means):
            losses = losses[means.argmax()] + means.max() - means + endless(means)
        return chances, losses
