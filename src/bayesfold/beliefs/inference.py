"""One belief's posterior, and the answers to questions about it."""

import math
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import replace
from functools import cached_property

import numpy as np

from bayesfold.arrays import EPSILON, Floats
from bayesfold.beliefs.methods import (
    JOINT_TARGET,
    LISTED_CELLS,
    TARGETS,
    Accuracy,
    goal_for,
    integrate_target,
    rounded_up,
    too_rough,
)
from bayesfold.eliminate.exact import Exact, Shares, closed_form
from bayesfold.errors import InferenceError
from bayesfold.integrate.enumerated import all_cells, cell_count
from bayesfold.integrate.family_moments import normalise
from bayesfold.integrate.posterior import Posterior
from bayesfold.integrate.problem import MAX_AXES, Exhausted, Work
from bayesfold.integrate.quadrature.solve import Quadrature
from bayesfold.integrate.sampling.solve import sample
from bayesfold.integrate.targets.target import ModelTarget
from bayesfold.laws.known import atoms, axis_for
from bayesfold.laws.law import Law, Moments
from bayesfold.model.distributions import Distribution
from bayesfold.model.expression import Expr, every, parameter, substitute
from bayesfold.model.functions import where
from bayesfold.model.model import Model, build_model
from bayesfold.model.program import evaluate
from bayesfold.model.ranges import Range
from bayesfold.model.reader import Scope
from bayesfold.model.validity import may_be_undefined
from bayesfold.observations.plan import Plan, make_plan
from bayesfold.observations.summary import Rows, Summary
from bayesfold.progress import progress
from bayesfold.questions.averages import WORST_ERROR, Averager
from bayesfold.questions.joint import Joint
from bayesfold.questions.predictive import Predictive
from bayesfold.questions.question import Question
from bayesfold.questions.ties import merged, with_ties
from bayesfold.questions.transformed import Transformed

CONSTANT_ROUNDING = 32 * EPSILON  # a row's constant is a difference of terms some 30 times larger


class Inference:
    """Computes nothing until it is asked. Of the parameters' `names`, the posterior has `axes`."""

    margin = 1.0  # the share of the usual error to aim for

    def __init__(self, model: Model, plan: Plan, summary: Summary, tol: float | None) -> None:
        self.model, self.plan, self.summary, self.tol = model, plan, summary, tol
        self.names = self.axes = model.names
        self._marginals: dict[str, Law] = {}

    @cached_property
    def name_set(self) -> frozenset[str]:
        return frozenset(self.names)

    def scope(self) -> Scope:
        return self.model.scope()

    @cached_property
    def target(self) -> ModelTarget:
        return ModelTarget(self.model, self.plan, self.summary)

    def solve(self) -> Posterior:
        if exact := closed_form(self.model, self.plan, self.summary):
            return exact
        with progress("Integrating") as report:
            margin = self.margin if self.target.simple else 1
            return integrate_target(self.target, self.tol, report, margin * TARGETS["quadrature"])

    @cached_property
    def posterior(self) -> Posterior:
        posterior = self.solve()
        if posterior.failures:
            raise InferenceError(posterior.failures[0])
        self._judge(posterior.first_error, posterior.method)
        return posterior

    def _persisting[Answer](self, ask: Callable[[], Answer]) -> Answer:
        """Quadrature may run out of work only once it is asked for marginals. Then sample."""
        try:
            return ask()
        except Exhausted:
            assert isinstance(self.posterior, Quadrature)
            self.posterior = sample(self.posterior.target, self.tol, Work())
            vars(self).pop("averager", None)
            if self.posterior.failures:
                raise InferenceError(self.posterior.failures[0]) from None
            return ask()

    @cached_property
    def _constant(self) -> float:
        """The part of the log likelihood that no parameter touches."""
        return float(self.summary.sums[:, 1].sum())

    def _judge(self, errors: Floats, method: str | None = None) -> float:
        """The belief's error, given the integrator's. Refuses one that is too large."""
        error = float(errors.max() + CONSTANT_ROUNDING * abs(self._constant))
        if not error <= (WORST_ERROR if self.tol is None else self.tol):
            model, method = self.model, method or self.posterior.method
            raise InferenceError(too_rough(self.model.names, error, self.tol, model, method))
        return rounded_up(error)

    @cached_property
    def accuracy(self) -> Accuracy:
        error = self._judge(self._persisting(lambda: self.posterior.error()))
        return Accuracy(self.posterior.method, error, self.posterior.evaluations)

    @property
    def log_mass(self) -> float:
        """The log evidence, if the prior is proper."""
        return float(self.posterior.log_mass[0] + self._constant)

    def moments(self, name: str) -> Moments:
        """A parameter's moments, which may come more cheaply than its whole marginal."""
        return self.posterior.moments(self.axes.index(name))

    def marginal(self, name: str) -> Law:
        if name not in self._marginals:
            law = self._persisting(lambda: self.posterior.marginal(self.axes.index(name)))
            self._judge(getattr(law, "error", np.zeros(1)))
            self._marginals[name] = law
        return self._marginals[name]

    def figures(self, names: Sequence[str], levels: Floats) -> Floats:
        """For each of these parameters: a line with the mean, the sd and these quantiles."""
        first, laws = np.zeros(len(levels), dtype=int), map(self.marginal, names)
        lines = [[law.mean()[0], law.sd()[0], *law.quantile(first, levels)] for law in laws]
        return np.array(lines).reshape(-1, 2 + len(levels))

    def means(self, names: Sequence[str]) -> Floats:
        return np.array([self.moments(name).mean[0] for name in names])

    def ranked(self) -> dict[str, list[str]]:
        """For each indexed parameter's title, its names by falling mean."""
        return {}

    def draw(self, count: int, rng: np.random.Generator) -> dict[str, Floats]:
        """Joint draws of all the parameters."""
        return self.averager.draw(count, rng)

    def tolerance(self, parameters: int) -> float:
        """The target for a figure that involves this many parameters."""
        usual = TARGETS[self.posterior.method]
        if self.posterior.method == "quadrature" and type(self) is Inference:
            usual = goal_for(self.target, usual)
        own = min(usual, self.tol or usual)
        return max(own, JOINT_TARGET) if parameters > 1 else own

    @cached_property
    def averager(self) -> Averager:
        integrable = len(self.names) <= MAX_AXES and self.posterior.method != "sampling"
        target = None if self.model.prior.simplex or not self.names else lambda: self.target
        return Averager(
            self.names, self.posterior, self.tolerance(len(self.names)), target, integrable
        )

    def law(self, text: str, expression: Expr) -> Law:
        """The distribution of an expression in the parameters."""
        if expression.op == "parameter":
            return self.marginal(expression.value)
        if len(expression.parameters) > 1 and isinstance(self.posterior, Shares):
            sticks, shares = self.broken(expression.parameters)
            return sticks.law(text, substitute(expression, shares))
        prior = self.model.prior
        expression = with_ties(
            expression, {each.name for each in prior.parameters if each.discrete}
        )
        question, averager = Question(text, expression, prior), self.averager
        if not expression.parameters:
            return atoms(question.checked(np.array([expression.value])), np.ones(1))
        low, high = question.axis.low, question.axis.high
        if low == high and math.isfinite(low) and not may_be_undefined(expression, prior.ranges):
            return atoms(np.array([low + 0.0]), np.ones(1))
        if len(expression.parameters) == 1:
            [name] = expression.parameters
            base = self.marginal(name)
            if base.axis.values is not None or cell_count([base.axis]) <= LISTED_CELLS:
                [cells] = all_cells([base.axis])
                chances = base.density(np.zeros(len(cells), dtype=int), cells)
                values = evaluate(expression, {name: cells[chances > 0]})
                return atoms(merged(question.checked(values)), chances[chances > 0])
            return Transformed(question, averager.alone(name, base, self.tolerance(1)), base)
        if (
            self.posterior.method == "exact"
            and (cloud := next(averager.point_sets())).replicates == 1
        ):
            values = evaluate(expression, averager.values(cloud))[cloud.weights > 0]
            return atoms(merged(question.checked(values)), cloud.weights[cloud.weights > 0])
        return self.joint_law(question)

    def broken(self, used: Set[str]) -> tuple[Inference, dict[Expr, Expr]]:
        """For a Dirichlet: an ordinary belief, and the `used` shares in its parameters."""
        assert isinstance(self.posterior, Shares)
        laws, shares = self.posterior.sticks(used)
        prior = self.model.prior
        own = (replace(p, distribution=laws[p.name]) for p in prior.parameters if p.name in laws)
        model = build_model("", None, None, {}, normalise)
        model = replace(model, prior=replace(model.prior, parameters=tuple(own)))
        plan = make_plan(model.likelihood)
        return Inference(model, plan, Summary.empty(plan), self.tol), shares

    def joint_law(self, question: Question) -> Law:
        return Joint(question, self.averager)

    def predictive(self, law: Distribution, rows: Rows) -> Law:
        """The next observation from `law`, for each of the rows, which hold the other columns."""
        model = self.model
        if model.prior.simplex:  # a label's chance is just the mean of its share
            means = [self.marginal(name).mean()[0] for name in self.names]
            return atoms(np.arange(float(len(means))), np.array(means))
        known = {name: Range(x.min(), x.max()) for name, x in rows.values.items()} | model.ranges
        return Predictive(
            law, model.inline, axis_for(law, known), self.averager, rows.values, rows.size
        )

    def log_density(self, point: Mapping[str, Floats]) -> Floats:
        """The joint log density or probability at natural values of all the parameters."""
        posterior, parameters = self.posterior, self.model.prior.parameters
        if isinstance(posterior, Exact):
            return posterior.log_density([point[name] for name in self.names])
        inside = every(
            each.distribution.support.contains(parameter(each.name)) for each in parameters
        )
        logs = evaluate(where(inside, self.target.natural_density, -math.inf), point)
        return np.asarray(logs - posterior.log_mass[0])
