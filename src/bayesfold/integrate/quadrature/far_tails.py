"""A far tail of one axis, as the mass of the density beyond that value.

Each is an integral of its own that needs only a percent, however little mass it has.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bayesfold.arrays import Floats, Ints
from bayesfold.integrate.problem import Exhausted, Goal, Shape, Target, View, Work
from bayesfold.integrate.quadrature.marginals import CurveLaw
from bayesfold.integrate.quadrature.nested import integrate
from bayesfold.laws.axes import Axis
from bayesfold.laws.inversion import invert
from bayesfold.laws.law import Law
from bayesfold.threads import quietly

SPAN = (-3.0, 1.0)  # the log of the distance past the value, in widths, where the mass may be
TOLERANCE = 5e-4  # for 1%: along a thin ridge a coarse lattice may understate its error
CLOSE = 3e-4  # in normal scores: 0.2% of a tail of 1e-9
NEGLIGIBLE = 30.0  # e-folds: a tail this light needs no digits


class _Beyond(Target):
    """Member k is the `view`'s density at ends[k] + step * exp(u) along the axis at `index`."""

    def __init__(self, view: View, index: int, ends: Floats, step: float) -> None:
        self.view, self.index, self.ends, self.step, whole = view, index, ends, step, view.target
        own = Axis(whole.axes[index].name, 0.0, span=SPAN)
        # Kinks need no cuts for so rough a figure.
        self.axes = tuple(
            own if n == index else replace(axis, rough=False) for n, axis in enumerate(whole.axes)
        )
        self.nesting, self.size, self.cost = whole.nesting, len(ends), whole.cost
        self.delicate = whole.delicate

    def log_density(self, members: Ints, coordinates: Sequence[Floats]) -> Floats:
        placed, u, whole = list(coordinates), coordinates[self.index], self.view.target
        wanted = self.ends[members, None] + self.step * np.exp(u)
        placed[self.index] = np.clip(wanted, *whole.axes[self.index].reach)
        logs = (
            whole.log_density(self.view.members[0 * members], placed) + u + np.log(abs(self.step))
        )
        return np.where(wanted == placed[self.index], logs, -np.inf)

    def shape(self, free: tuple[int, ...]) -> Shape:
        return min(self.view.target.shape(free), Shape.LIGHT_TAILED)

    def starts(self, members: Ints) -> Floats:
        assert self.view.hints is not None
        starts = np.hstack([self.view.hints.points, self.view.target.starts(self.view.members)[0]])
        starts[self.index] = -1.0
        return starts[None]


class FarTails(Law):
    """The tails of the `body`, a marginal of the `view`, whose whole mass is exp(`log_mass`)."""

    def __init__(self, view: View, index: int, body: CurveLaw, log_mass: float) -> None:
        self.view, self.index, self._body, self.log_mass = view, index, body, log_mass
        self.axis, self.width = body.axis, float(body.curves.scale[0]) / 2

    @quietly
    def tail(self, members: Ints, x: Floats, upper: bool) -> Floats:
        beyond = _Beyond(
            self.view, self.index, self.axis.coordinate(x), self.width * (2 * upper - 1)
        )
        goal = Goal(TOLERANCE, np.full(len(x), self.log_mass - NEGLIGIBLE), depth=0)
        found = integrate(View.of(beyond, Work(self.view.work.limit * np.sqrt(len(x)))), goal)
        if not (found.log_mass < np.inf).all():
            raise Exhausted
        return np.asarray(np.exp(found.log_mass - self.log_mass))

    @quietly
    def quantile(self, members: Ints, q: Floats) -> Floats:
        start, width = self._body.quantile(members, q), 0 * q + self.sd() / 4
        return invert(self.tail, q, self.axis, start, width, CLOSE)

    def density(self, members: Ints, x: Floats) -> Floats:
        return self._body.density(members, x)

    def mean(self) -> Floats:
        return self._body.mean()

    def sd(self) -> Floats:
        return self._body.sd()
