"""The moments of one function of each of many members."""

import numpy as np

from bayesfold.arrays import Floats, Ints
from bayesfold.eliminate.conditionals import Conditionals
from bayesfold.laws.law import Law, Moments
from bayesfold.model.expression import Expr
from bayesfold.model.program import Program
from bayesfold.questions.averages import fell_short
from bayesfold.questions.conditional.mixture import Mixtures
from bayesfold.questions.conditional.refinement import Refinement
from bayesfold.threads import quietly


class _Mapped(Conditionals):
    def __init__(self, expression: Expr, members: Conditionals) -> None:
        self.members, self._program, [self._name] = (
            members,
            Program(expression),
            expression.parameters,
        )
        self.shared, self.size, self.axis = members.shared, members.size, members.axis
        self.tile, self.law_cost = min(members.tile, 16_384), members.law_cost

    def moments(self, kinds: Ints, points: Floats) -> tuple[Moments, Floats]:
        values, chances = self.members.nodes(kinds, points)
        [values] = self._program({self._name: values})
        found = Moments.of(values, chances)
        # What the outermost nodes add to the variance shows what may lie beyond them.
        ends = Moments.of(values[:, 1:-1], chances[..., 1:-1]) if not self.axis.discrete else found
        return found, np.abs(ends.sd / found.sd - 1)

    def law(self, kinds: Ints, points: Floats) -> Law:
        raise NotImplementedError


@quietly
def mapped_moments(
    text: str,
    expression: Expr,
    members: Conditionals,
    kinds: Ints,
    refinement: Refinement,
    tolerance: float,
) -> Floats:
    """(kinds, 2) means and sds of an expression whose one parameter stands for a member."""
    mixtures = Mixtures(_Mapped(expression, members), refinement)
    found = mixtures.climb(
        kinds,
        lambda cloud, at: mixtures.moments(cloud, kinds[at]),
        tolerance,
        0 * kinds,
        moments=True,
    )
    if not (error := found.errors.max()) <= tolerance:
        fell_short(f"The mean of {text}", error, tolerance, moment=True)
    return found.values
