"""One-dimensional densities that come with no data: a prior's shape, or a family's moments."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from bayesfold.arrays import EPSILON, Floats, Ints
from bayesfold.integrate.problem import Shape, Target
from bayesfold.laws.axes import Axis
from bayesfold.model.expression import Expr, substitute, summands
from bayesfold.model.program import Program


class ExpressionTarget(Target):
    """The density `logarithm` of the leaf `variable`. Its other leaves have `values` by member.

    `guesses`, shaped (members, any), are natural values to search from. A `smooth` density has
    one mode, and no kink or wall inside the axis.
    """

    def __init__(
        self,
        logarithm: Expr,
        variable: Expr,
        axis: Axis,
        guesses: Floats,
        values: Mapping[str, Floats],
        smooth: bool = False,
    ) -> None:
        u = axis.coordinate(guesses)
        u = np.where(np.isfinite(u), u, np.linspace(-3, 3, guesses.shape[1]))
        self._starts: Floats = np.clip(np.round(u) if axis.discrete else u, *axis.reach)[:, None]
        span = float(self._starts.min() - 1e-9), float(self._starts.max() + 1e-9)
        self.axes = (replace(axis, span=span, rough=not smooth),)
        self.nesting, self.size = (0,), len(guesses)
        self._shape = Shape.LIGHT_TAILED if smooth else Shape.ANY
        inside = substitute(logarithm, {variable: axis.value_of(variable)})
        self._program = Program(inside + axis.log_slope_of(variable))
        self._terms = Program(*summands(inside))
        self._name, self._values = variable.value, values

    def shape(self, free: tuple[int, ...]) -> Shape:
        return self._shape

    def _at(self, members: Ints, u: Floats) -> dict[str, Floats]:
        return {name: x[members, None] for name, x in self._values.items()} | {self._name: u}

    def log_density(self, members: Ints, coordinates: Sequence[Floats]) -> Floats:
        return np.asarray(self._program(self._at(members, coordinates[0]))[0] + 0 * coordinates[0])

    def rounding(self, members: Ints, coordinates: Sequence[Floats]) -> Floats:
        sizes = sum(map(np.abs, self._terms(self._at(members, coordinates[0]))))
        return np.asarray(2 * EPSILON * sizes + 0 * coordinates[0])

    def starts(self, members: Ints) -> Floats:
        return self._starts[members]
