"""Normal groups sampled as standard scores, which leaves no funnel where their spread nears 0."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from bayesfold.arrays import Floats
from bayesfold.integrate.posterior import Posterior
from bayesfold.integrate.weighted_points import WeightedPoints
from bayesfold.laws.law import Law, Moments
from bayesfold.model.distributions import Plain, plain
from bayesfold.model.expression import ZERO, Expr, parameter, substitute
from bayesfold.model.functions import sqrt, square
from bayesfold.model.prior import Prior
from bayesfold.model.program import Program
from bayesfold.questions.averages import Averager
from bayesfold.questions.joint import Joint
from bayesfold.questions.question import Question

CHECKED = np.array([0.05, 0.5, 0.95])  # the quantiles that must settle before an error is stated


def standardised(prior: Prior, first: int, precisions: Floats) -> tuple[Prior, dict[Expr, Expr]]:
    """The prior with scores for those parameters, from `first` on, whose spread is unknown.

    Also each one's natural value, in terms of the scores, which keep the parameters' names.
    A score is in units of the sd that the spread and the rows' `precisions` leave together, so its
    own width hardly depends on the spread.
    """
    parameters = list(prior.parameters)
    values: dict[Expr, Expr] = {}
    for position, each in enumerate(parameters[first:], first):
        law, score = each.distribution, parameter(each.name)
        if isinstance(law, Plain) and law.name == "Normal" and law.arguments[1].parameters:
            mu, sigma = (substitute(argument, values) for argument in law.arguments)
            width = sqrt(1 + float(precisions[position]) * square(sigma))
            values[score] = mu + sigma / width * score
            parameters[position] = replace(each, distribution=plain("Normal", ZERO, width))
        elif any(parameter(name) in values for name in law.log_density(score).parameters):
            return prior, {}  # it needs the natural value of a score
    return replace(prior, parameters=tuple(parameters)), values


class Restored(Posterior):
    """The posterior of `prior`'s own parameters, from that of their `scores`."""

    def __init__(
        self, scores: Posterior, prior: Prior, values: Mapping[Expr, Expr], tolerance: float
    ) -> None:
        self.scores, self.method, self.log_mass = scores, scores.method, scores.log_mass
        self.names, self.dimensions = [each.name for each in prior.parameters], scores.dimensions
        leaves = [parameter(name) for name in self.names]
        self._program = Program(*(values.get(leaf, leaf) for leaf in leaves))
        self.averager = Averager(self.names, self, tolerance)
        self._laws = {
            axis: Joint(Question(leaf.value, leaf, prior), self.averager)
            for axis, leaf in enumerate(leaves)
            if leaf in values
        }

    @property
    def evaluations(self) -> int:
        return self.scores.evaluations

    @property
    def first_error(self) -> Floats:
        return self.scores.first_error

    def error(self) -> Floats:
        for law in self._laws.values():  # each warns or refuses if it cannot reach the tolerance
            law.quantile(np.zeros(len(CHECKED), dtype=int), CHECKED)
        return np.maximum(self.scores.error(), self.averager.tolerance)

    def marginal(self, axis: int) -> Law:
        return self._laws.get(axis) or self.scores.marginal(axis)

    def moments(self, axis: int) -> Moments:
        return super().moments(axis) if axis in self._laws else self.scores.moments(axis)

    def _natural(self, points: Floats) -> Floats:
        return np.array(self._program(dict(zip(self.names, points, strict=True))))

    def point_sets(self) -> Iterator[WeightedPoints]:
        return (
            replace(each, points=self._natural(each.points)) for each in self.scores.point_sets()
        )

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        return self._natural(self.scores.draw(count, rng))
