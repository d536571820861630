"""The density of the shared parameters, with all the others integrated out."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Protocol

import numpy as np

from bayesfold.arrays import Floats, Ints
from bayesfold.integrate.modes.newton import Modes, newton
from bayesfold.integrate.modes.search import first_widths
from bayesfold.integrate.problem import Breaks, Shape, Target, View, Work
from bayesfold.integrate.targets.target import ModelTarget, in_coordinates, log_prior_of
from bayesfold.model.expression import parameter
from bayesfold.model.model import Model
from bayesfold.model.program import Program
from bayesfold.threads import quietly

STARTS = 64
FIRST_STARTS = 8  # from the best of these, a dear density is climbed first
AXIS_STARTS = 6  # along each bounded axis through that mode


class Elimination(Protocol):
    """What integrates some of a model's parameters out, given the `shared` ones.

    `cost` is nanoseconds for one point. Unless it is `exact`, it is slow or poor very far out.
    """

    model: Model
    shared: tuple[str, ...]
    exact: bool

    @property
    def cost(self) -> float: ...

    def total(self, points: Floats) -> tuple[Floats, Floats]:
        """The log mass at (shared, n) points, without the rows' constants, and its error."""


class SharedTarget(Target):
    """`joint` is a density of the shared parameters and one other, which shows where to search.

    `few` is the same density on a sample of the groups, which is quicker to search.
    """

    def __init__(
        self, groups: Elimination, joint: ModelTarget, few: SharedTarget | None = None
    ) -> None:
        self.groups, self._joint, model = groups, joint, joint.model
        self._subsample = self if few is None or joint.constrained else few
        self._kept = [n for n, name in enumerate(model.names) if name in groups.shared]
        [own] = [axis for axis in joint.axes if axis.name not in groups.shared]
        # Integrating over a group smooths away the kinks and jumps in which it takes part.
        structure = joint.structure
        features = (*structure.switches, *structure.marks, *structure.phases)
        lasting = [e for e in features if own.name not in e.parameters or own.discrete]
        rough = {name for each in lasting for name in each.parameters}
        axes = [joint.axes[n] for n in self._kept]
        self.axes = tuple(replace(axis, rough=axis.rough and axis.name in rough) for axis in axes)
        # A scale or a shape, which has a bound, is further from Normal than a location is.
        order = [self._kept.index(n) for n in joint.nesting if n in self._kept]
        self.nesting = tuple(
            sorted(
                order, key=lambda n: (not axes[n].discrete, not self.axes[n].rough, axes[n].linear)
            )
        )
        self.constrained, self.opaque = joint.constrained, joint.opaque
        self.profiled = tuple(self._kept.index(n) for n in joint.profiled if n in self._kept)
        self.delicate = joint.delicate or not groups.exact
        self.cost = joint.cost + groups.cost
        log_prior = log_prior_of([model.prior.parameters[n] for n in self._kept])
        self._program = Program(
            in_coordinates(log_prior, axes), *(axis.value_of(parameter(axis.name)) for axis in axes)
        )

    def shape(self, free: tuple[int, ...]) -> Shape:
        """A marginal of a log-concave density is log-concave."""
        held = [n for axis, n in enumerate(self._kept) if axis not in free]
        return self._joint.shape(tuple(n for n in range(len(self._joint.axes)) if n not in held))

    @quietly
    def _evaluate(self, members: Ints, coordinates: Sequence[Floats]) -> tuple[Floats, Floats]:
        zeros = np.zeros((len(members), max((u.shape[1] for u in coordinates), default=1)))
        values = {axis.name: u for axis, u in zip(self.axes, coordinates, strict=True)}
        table = np.array([(x + zeros).ravel() for x in self._program(values)])
        logs, errors, possible = table[0], zeros.ravel(), table[0] > -np.inf
        evidence, errors[possible] = self.groups.total(table[1:, possible])
        logs[possible] += evidence
        return logs.reshape(zeros.shape), errors.reshape(zeros.shape)

    def log_density(self, members: Ints, coordinates: Sequence[Floats]) -> Floats:
        return self._evaluate(members, coordinates)[0]

    def prior_part(self, coordinates: Sequence[Floats]) -> Floats:
        values = {axis.name: u for axis, u in zip(self.axes, coordinates, strict=True)}
        return np.asarray(self._program(values)[0])

    def rounding(self, members: Ints, coordinates: Sequence[Floats]) -> Floats:
        """The inner integrals' errors may all lie on one side, so they count twice as noise."""
        logs, errors = self._evaluate(members, coordinates)
        return np.asarray(2 * errors + 4 * np.spacing(np.abs(logs)))

    def starts(self, members: Ints) -> Floats:
        return self._starts[None]

    @cached_property
    @quietly
    def _starts(self) -> Floats:
        if self._subsample is not self:
            return self._subsample._starts
        each = self._joint.starts(np.arange(self._joint.size))[:, self._kept]
        # The last two are the ends of the prior. Each of the others comes from another group.
        turns = np.append(np.arange(STARTS - 2), [-2, -1])
        starts: Floats = each[turns // 2 % len(each), :, turns].T
        if not self.simple or self.groups.exact or not self.groups.cost:
            return starts
        # Far from the data the inner integrals are slow. Where one mode is to be expected, it is
        # enough to find it and to look from there along each axis.
        view = View.of(self, Work())
        values = np.fmax(view(starts[None, :, :FIRST_STARTS]), -np.inf)[0]
        if not view.smooth or not np.isfinite(values.max()):
            return starts
        frame, best = np.diag(first_widths(view))[None], [values.argmax()]
        mode = newton(view, Modes(starts.T[best], frame, values[best], np.zeros(1, dtype=bool)))
        if not mode.converged[0]:
            return starts
        found = [mode.points.T]
        for n, axis in enumerate(self.axes):
            found.append(np.repeat(found[0], 2 if axis.linear else AXIS_STARTS, axis=1))
            found[-1][n] = np.linspace(*axis.span, found[-1].shape[1])
        return np.hstack([*found, starts[:, :2]])

    def breaks(self, axis: int, members: Ints, known: Mapping[int, Floats]) -> Breaks:
        held = {self._kept[n]: u for n, u in known.items()}
        return self._joint.breaks(self._kept[axis], members, held)

    def subsample(self) -> Target:
        return self._subsample
