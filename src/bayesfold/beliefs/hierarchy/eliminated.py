"""A posterior in two parts: the shared parameters, and the others given those."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, groupby, islice
from typing import Any

import numpy as np

from bayesfold.arrays import Floats, Ints
from bayesfold.beliefs.hierarchy.indexed import Hierarchy
from bayesfold.beliefs.methods import (
    JOINT_TARGET,
    TARGETS,
    Accuracy,
    integrate_target,
)
from bayesfold.eliminate.conditionals import Conditionals
from bayesfold.eliminate.exact import LEAST_ERROR, Exact
from bayesfold.eliminate.shared import SharedTarget
from bayesfold.errors import InferenceError
from bayesfold.integrate.posterior import Posterior
from bayesfold.integrate.problem import MAX_AXES
from bayesfold.integrate.refusals import impossible
from bayesfold.integrate.weighted_points import WeightedPoints
from bayesfold.laws.law import Law, Moments
from bayesfold.progress import progress
from bayesfold.questions.averages import WORST_ERROR, Averager
from bayesfold.questions.conditional.levels import SPACINGS, Joint, on_lattices
from bayesfold.questions.conditional.marginals import Member, Shrunken
from bayesfold.questions.conditional.mixture import Mixtures
from bayesfold.questions.conditional.refinement import Place, Refinement
from bayesfold.replayed import Replayed
from bayesfold.threads import quietly

INDEXED_TARGET = 1e-3  # with indexed parameters, under up to MAX_AXES shared ones
OWN_SHARE = 0.85  # of the tolerance, for averaging a conditional law over the shared parameters


class Eliminated(Hierarchy):
    """`posterior` is that of the shared parameters alone, which are its `axes`."""

    @abstractmethod
    def total(self, points: Floats) -> tuple[Floats, Floats]:
        """The log mass of all the others at (shared, n) points, and its error."""

    @property
    @abstractmethod
    def shared_target(self) -> SharedTarget: ...

    @abstractmethod
    def conditionals(self, names: Sequence[str]) -> tuple[Conditionals, Ints]:
        """What holds these parameters, and their members there."""

    @abstractmethod
    def draw(
        self, count: int, rng: np.random.Generator, names: Sequence[str] | None = None
    ) -> dict[str, Floats]:
        """Joint draws of at least these parameters, or of all."""

    @property
    @abstractmethod
    def place(self) -> Place | None: ...

    @property
    def goal(self) -> float:
        usual = INDEXED_TARGET if self.axes and self.indexed else TARGETS["quadrature"]
        return min(usual if len(self.axes) <= MAX_AXES else WORST_ERROR, self.tol or math.inf)

    @quietly
    def solve(self) -> Posterior:
        if not self.axes:
            log_mass, error = self.total(np.empty((0, 1)))
            if not np.isfinite(log_mass[0]):
                raise InferenceError(impossible(", ".join(self.declared.names)))
            return _Nothing(log_mass, error, self.method_given)
        with progress("Integrating") as report:
            return integrate_target(self.shared_target, self.tol, report, self.goal)

    method_given = "exact"  # how the others are integrated out

    def tolerance(self, parameters: int) -> float:
        sampled = self.posterior.method == "sampling"
        own = min(WORST_ERROR, self.tol or math.inf) if sampled else self.goal
        return max(own, JOINT_TARGET) if parameters > 1 else own

    @cached_property
    def refinement(self) -> Refinement:
        return Refinement.of(self.posterior, self.place)

    @cached_property
    def _mixtures(self) -> dict[tuple[Conditionals, float], Law]:
        return {}

    def mixture(self, conditionals: Conditionals, tolerance: float = 0.0) -> Law:
        """Each member's law, averaged over the shared parameters."""
        tolerance = max(tolerance, self.tolerance(1))
        if (key := (conditionals, tolerance)) not in self._mixtures:
            if self.axes:
                mixtures = Mixtures(conditionals, self._refinement_for(conditionals))
                law: Law = Shrunken(mixtures, OWN_SHARE * tolerance, self.averager)
            else:
                law = conditionals.law(np.arange(conditionals.size), np.empty((0, 1)))
            self._mixtures[key] = law
        return self._mixtures[key]

    def _refinement_for(self, each: Conditionals) -> Refinement:
        """One quantity may move with the shared parameters in a direction of its own."""
        if each.size > 1:
            return self.refinement
        given = partial(each.moments, np.zeros(1, dtype=int))
        return self.refinement.along(lambda x: given(x)[0].mean, lambda x: given(x)[0].sd)

    def _stems(
        self, names: Sequence[str], tolerance: float = 0.0
    ) -> Iterator[tuple[list[str], Law | None, Ints]]:
        """Runs of names, each with the law that holds them and their members. None if shared."""
        for shared, run in groupby(names, set(self.axes).__contains__):
            some = list(run)
            if shared:
                yield some, None, np.empty(0, dtype=int)
            else:
                conditionals, members = self.conditionals(some)
                yield some, self.mixture(conditionals, tolerance), members

    @cached_property
    def accuracy(self) -> Accuracy:
        """A quantile of an eliminated parameter is refined to the tolerance when it is asked
        for."""
        errors = [self._persisting(lambda: self.posterior.error())]
        for _, law, members in self._stems(self.names):
            if isinstance(law, Shrunken):
                errors.append(np.maximum(law.moments.errors[members], self.tolerance(1)))
            elif law is not None:
                errors.append(getattr(law, "error", np.zeros(1)))
        error = self._judge(np.concatenate(errors) * (1 - 1e-6))
        return Accuracy(self.posterior.method, error, self.posterior.evaluations)

    def moments(self, name: str) -> Moments:
        [(_, law, member)] = self._stems([name])
        if law is None:
            return super().moments(name)
        if isinstance(law, Shrunken):
            self._judge(law.moments.errors[member])
        return Moments(law.mean()[member], law.sd()[member])

    def means(self, names: Sequence[str]) -> Floats:
        shared = super().means
        each = (
            law.mean()[members] if law else shared(some)
            for some, law, members in self._stems(names)
        )
        return np.concatenate([np.empty(0), *each])

    def marginal(self, name: str) -> Law:
        [(_, law, member)] = self._stems([name])
        if law is None:
            return super().marginal(name)
        return Member(law, int(member[0]), lambda n, rng: self.draw(n, rng, [name])[name])

    def figures(self, names: Sequence[str], levels: Floats, tolerance: float = 0.0) -> Floats:
        """The `tolerance` counts only if it is looser than the belief's."""
        lines: list[Floats] = [np.empty((0, 2 + len(levels)))]
        for some, law, members in self._stems(names, tolerance):
            if law is None:
                lines.append(super().figures(some, levels))
                continue
            members, position = np.unique(members, return_inverse=True)
            found = law.quantile(np.repeat(members, len(levels)), np.tile(levels, len(members)))
            figures = law.mean()[members], law.sd()[members], found.reshape(len(members), -1)
            lines.append(np.column_stack(figures)[position])
        return np.vstack(lines)

    def joint_averager(
        self, names: Sequence[str], conditionals: Conditionals, members: Ints
    ) -> Averager:
        """Over the shared parameters, and these members under these names."""
        refinement, axes, tolerance = self.refinement, [*self.axes, *names], self.tolerance(2)
        joint, rules = partial(Joint, self.posterior), Replayed(refinement.for_averages)
        sampled = joint(refinement.samples, conditionals, members)
        if len(members) in SPACINGS and not conditionals.axis.discrete:
            first = Replayed(
                lambda: on_lattices(chain(rules, islice(refinement.samples, 2)), len(members))
            )
            ruled = joint(refinement.samples, conditionals, members, first)
        else:
            ruled = joint(Replayed(lambda: chain(rules, refinement.samples)), conditionals, members)
        if not self.axes:
            return Averager(axes, ruled, tolerance)
        return _Split(axes, sampled, tolerance, means=Averager(axes, ruled, tolerance))

    @cached_property
    def averager(self) -> Averager:
        """Over the shared parameters alone."""
        integrable = len(self.axes) <= MAX_AXES and self.posterior.method != "sampling"
        target = (lambda: self.shared_target) if self.axes else None
        return Averager(
            self.axes, self.posterior, self.tolerance(len(self.axes)), target, integrable
        )


@dataclass(kw_only=True)
class _Split(Averager):
    """Events and quantiles need samples. Only averages can use rules, so `means` has those."""

    means: Averager

    def mean(self, *given: Any, **options: Any) -> Floats:
        return self.means.mean(*given, **options)

    def alone(self, name: str, law: Law, tolerance: float) -> Averager:
        """A group's own quantiles are costly, so even its own averages are over joint points."""
        return self


class _Nothing(Exact):
    """The posterior of no shared parameters: the others' mass, and one empty point."""

    def __init__(self, log_mass: Floats, error: Floats, method: str) -> None:
        super().__init__([], log_mass, error)
        self.method = method

    def error(self) -> Floats:
        return self._rounding + LEAST_ERROR

    def point_sets(self) -> Iterator[WeightedPoints]:
        yield WeightedPoints(np.empty((0, 1)), np.zeros(1), np.zeros(1, dtype=int), 1)
