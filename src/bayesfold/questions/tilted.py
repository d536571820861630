"""A posterior times a factor, whose integral is the factor's average."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from bayesfold.arrays import EPSILON, Floats, Ints
from bayesfold.integrate.problem import Breaks, Target
from bayesfold.integrate.targets.breaks import BreakFinder
from bayesfold.model.expression import Expr, parameter, substitute
from bayesfold.model.program import Program
from bayesfold.observations.loglik import GROUP


class Tilted(Target):
    """`size` copies of a one-member `base`, each times exp(`tilt`).

    The tilt is an expression in the axes' natural values and in GROUP. `finder` has its breaks.
    It is left out where the base's log density is below a member's entry in `floors`.
    """

    def __init__(self, base: Target, tilt: Expr, floors: Floats, finder: BreakFinder) -> None:
        self.base, self.floors, self.size, self.finder = base, floors, len(floors), finder
        sharp = {
            n for each in (*finder.edges, *finder.marks, *finder.phases) for n in each.parameters
        }
        self.axes = tuple(replace(a, rough=a.rough or a.name in sharp) for a in base.axes)
        self.nesting = tuple(sorted(base.nesting, key=lambda n: not self.axes[n].rough))
        self.constrained, self.delicate = base.constrained or bool(finder.edges), base.delicate
        natural = {parameter(a.name): a.value_of(parameter(a.name)) for a in self.axes}
        self._tilt = Program(substitute(tilt, natural))
        self.cost = base.cost + len(self._tilt)

    def _tilts(self, members: Ints, coordinates: Sequence[Floats]) -> Floats:
        values = {axis.name: u for axis, u in zip(self.axes, coordinates, strict=True)}
        return np.asarray(self._tilt({**values, GROUP.value: members[:, None]})[0])

    def log_density(self, members: Ints, coordinates: Sequence[Floats]) -> Floats:
        logs = self.base.log_density(0 * members, coordinates)
        return np.where(
            logs <= self.floors[members, None], logs, logs + self._tilts(members, coordinates)
        )

    def rounding(self, members: Ints, coordinates: Sequence[Floats]) -> Floats:
        own = 2 * EPSILON * np.abs(self._tilts(members, coordinates))
        return np.asarray(self.base.rounding(0 * members, coordinates) + own)

    def starts(self, members: Ints) -> Floats:
        return self.base.starts(np.zeros(1, dtype=int))

    def breaks(self, axis: int, members: Ints, known: Mapping[int, Floats]) -> Breaks:
        base = self.base.breaks(axis, 0 * members, known)
        own = self.finder.breaks(self.axes, axis, members, known)
        return Breaks(
            np.hstack([own.edges, base.edges]), np.hstack([own.landmarks, base.landmarks])
        )

    def subsample(self) -> Target:
        if (cheap := self.base.subsample()) is self.base:
            return self
        other = copy.copy(self)
        other.base, other.cost = cheap, self.cost - self.base.cost + cheap.cost
        return other
