"""Parameters that move: a banded block where the rows are Normal, and otherwise a trellis."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice

import numpy as np

from bayesfold.arrays import Floats, Ints
from bayesfold.beliefs.hierarchy.eliminated import INDEXED_TARGET, Eliminated
from bayesfold.beliefs.hierarchy.indexed import Part
from bayesfold.beliefs.hierarchy.linear import Linear
from bayesfold.beliefs.methods import Accuracy
from bayesfold.eliminate.block.outline import outline
from bayesfold.eliminate.chain.banded import Banded
from bayesfold.eliminate.chain.jumps import Renewed
from bayesfold.eliminate.chain.links import times_of
from bayesfold.eliminate.chain.states import Chain, States
from bayesfold.eliminate.chain.trellis import Series
from bayesfold.eliminate.conditionals import Conditionals
from bayesfold.eliminate.names import Index, Indexes
from bayesfold.eliminate.shared import Elimination, SharedTarget
from bayesfold.errors import DataError, ModelError
from bayesfold.integrate.posterior import Posterior, resample
from bayesfold.integrate.problem import Shape, View, Work
from bayesfold.integrate.targets.target import ModelTarget
from bayesfold.integrate.weighted_points import REPLICATES, WeightedPoints
from bayesfold.laws.law import Law
from bayesfold.model.distributions import Distribution
from bayesfold.model.expression import Expr
from bayesfold.model.model import Model
from bayesfold.model.moving import Jumps, RandomWalk, Reverting
from bayesfold.model.prior import Parameter
from bayesfold.model.ranges import range_of
from bayesfold.observations.plan import Plan
from bayesfold.observations.summary import Rows, Summary
from bayesfold.questions.averages import WORST_ERROR, Averager, fell_short
from bayesfold.questions.conditional.contrasts import Contrast
from bayesfold.questions.conditional.levels import SPACINGS, Joint, on_lattices
from bayesfold.questions.conditional.predictions import predicted
from bayesfold.questions.conditional.refinement import Place
from bayesfold.questions.conditional.two_times import TwoTimes
from bayesfold.questions.question import Question
from bayesfold.replayed import Replayed
from bayesfold.threads import quietly

SHARE = 0.125  # of the tolerance, for a trellis's mass, and as much again for its laws
SUBSAMPLE_TIMES = 1_000  # the last of a long series, on which modes are searched for
RUNGS = 2  # of the shared parameters' points, over which several times are sampled
TYPICAL, TEMPER = (
    12,
    0.4,
)  # points that check a trellis, drawn by this power of their weights


class _Target(SharedTarget):
    def __init__(
        self, chain: Elimination, joint: ModelTarget, few: SharedTarget | None = None
    ) -> None:
        super().__init__(chain, joint, few)
        self.delicate = True  # a spread of 1e-15 of the values is lost in their rounding

    def shape(self, free: tuple[int, ...]) -> Shape:
        """The outline has no steps in it, so it proves nothing of their sizes."""
        return min(super().shape(free), Shape.LIGHT_TAILED)


class _Scattered(Joint):
    """Levels that are dealt out to a rule's nodes are a sample, so events can be counted."""

    def point_sets(self) -> Iterator[WeightedPoints]:
        for cloud in super().point_sets():
            yield replace(cloud, boundary=None) if cloud.replicates == REPLICATES else cloud


class InTime(Eliminated):
    """What both kinds do alike."""

    @property
    def clock(self) -> Index:
        return self.indexes[self.declared.prior.moving[0].index]

    def check_times(self, index: Index) -> None:
        """Called for the rows' own times, and again with those to be predicted."""
        times, seen = times_of(index), self.clock
        for each in self.declared.prior.moving:
            law = each.distribution
            if isinstance(law, RandomWalk) and len(seen.labels) and times[0] < times_of(seen)[0]:
                raise DataError(
                    f"{each.title} starts at {next(iter(seen.positions))}, the earliest time in "
                    f"the rows, so it has no value at {next(iter(index.positions))}. Ask about a "
                    "later time."
                )
            signed = isinstance(law, Reverting) and range_of(law.rho, self.model.ranges).low < 0
            if signed and (np.diff(times) % 1).any():
                raise ModelError(
                    f"{each.place}: Reverting's rho may be negative, which has no meaning over a "
                    f"fraction of a unit of {each.index}. Give it a prior from 0 to 1."
                )

    def ranked(self) -> dict[str, list[str]]:
        """Times have their own order."""
        moving = {each.title for each in self.declared.prior.moving}
        return {title: names for title, names in super().ranked().items() if title not in moving}

    def refuse_improper(self, each: Parameter) -> None:
        """A new time rests on those that the rows have pinned down."""
        if not (each.moves and len(self.clock.labels)):
            super().refuse_improper(each)

    def log_density(self, point: Mapping[str, Floats]) -> Floats:
        raise ModelError("A whole path has no joint density here. Give pdf one parameter.")

    def contest(self, asked: Expr, lowest: bool) -> tuple[Floats, Floats]:
        if any(
            self.indexed[n].index in self.clock.labels for n in asked.parameters & {*self.indexed}
        ):
            raise ModelError(
                "best compares labels, not times. Read path(), or compare two times with prob()."
            )
        return super().contest(asked, lowest)

    def widened(self, rows: Rows) -> tuple[Summary, Ints]:
        wider, cells = super().widened(rows)
        self.check_times(Indexes(self.declared, wider.labels)[self.declared.prior.moving[0].index])
        return wider, cells

    @cached_property
    def jumps(self) -> Floats | None:
        """For each time, the chance of a fresh draw since the one before, if there can be one."""
        return None


class Kalman(InTime, Linear):
    kind = Banded

    @cached_property
    def shared_target(self) -> SharedTarget:
        block, joint = self.block, outline(self.block, self.plan, self.summary)
        if (size := len(self.clock.labels)) < 2 * SUBSAMPLE_TIMES:
            return _Target(block, joint)
        times = self.indexes.codes(self.declared.prior.moving[0])
        lines = np.flatnonzero(times >= size - SUBSAMPLE_TIMES)
        last = self.summary.labelled_part(lines, self.model.indexes)
        few = Banded(self.model, self.plan, last, Indexes(self.model, last.labels), block.names)
        return _Target(block, joint, _Target(few, joint))


class Trellised(InTime):
    def __init__(self, model: Model, plan: Plan, summary: Summary, tol: float | None) -> None:
        super().__init__(model, plan, summary, tol)
        [self.stem], self.axes = self.indexed, self.names[: len(self.plain)]
        series = Series(model, plan, summary, self.index_of(self.stem))
        self.chain, self._error = Chain(model, series, SHARE * self.goal), 0.0
        self._jumping = isinstance(self.indexed[self.stem].distribution, Jumps)
        self.method_given = "quadrature" if self.chain.finest else "exact"

    @property
    def goal(self) -> float:
        return max(super().goal, min(INDEXED_TARGET, self.tol or 1))

    def total(self, points: Floats) -> tuple[Floats, Floats]:
        return self.chain.total(points)

    @cached_property
    def shared_target(self) -> SharedTarget:
        return _Target(self.chain, self._outline)

    @cached_property
    def _outline(self) -> ModelTarget:
        return outline(self.chain, self.plan, self.summary)

    @property
    def place(self) -> Place | None:
        return None

    def _best_start(self) -> Floats:
        if not self.axes:
            return np.empty((0, 1))
        target, member = self.shared_target, np.zeros(1, dtype=int)
        starts = target.starts(member)
        best = np.fmax(View.of(target, Work())(starts)[0], -np.inf).argmax()
        return np.array([a.natural(u[[best]]) for a, u in zip(target.axes, starts[0], strict=True)])

    def _refined(self, cloud: WeightedPoints, share: float) -> bool:
        """Whether the chain's resolution had to be raised for these points."""
        before, self._error = self.chain.resolution, self.chain.refine(cloud, share)
        if not self._error <= SHARE * (self.tol or WORST_ERROR):
            raise self.chain.too_rough(self._error / SHARE)
        if self.chain.resolution > before:
            vars(self).pop("shared_target", None)
        return self.chain.resolution > before

    @quietly
    def solve(self) -> Posterior:
        """One resolution serves every point, so the density is smooth. It is found at the mode,
        and then tested on the posterior that it gave."""
        first = self._outline.starts(np.zeros(1, dtype=int))[0, : len(self.axes), :1]
        natural = [axis.natural(u) for axis, u in zip(self._outline.axes, first, strict=False)]
        self.chain.anchor(np.reshape(natural, first.shape))
        while True:
            self.chain.anchor(mode := self._best_start())
            self.chain.refuse_rivals(mode, self._outline.shape((len(self.axes),)))
            if not self._refined(_equally(mode, np.zeros(1)), 0.25):
                break
        while True:
            posterior = super().solve()
            if posterior.failures or not self._refined(_typical(posterior), 1.0):
                return posterior

    def _judge(self, errors: Floats, method: str | None = None) -> float:
        return super()._judge(np.maximum(errors, self._error / SHARE), method)

    @cached_property
    def states(self) -> States:
        return States(self.chain, _typical(self.posterior), self._judge_states)

    def _judge_states(self, error: float) -> None:
        if not error <= (self.tol or WORST_ERROR):
            raise self.chain.too_rough(error)
        if error > self.goal:
            fell_short(self.indexed[self.stem].title, error, self.goal)
            self._error = max(self._error, SHARE * error)

    @cached_property
    def accuracy(self) -> Accuracy:
        if self.states.law_resolution:  # finding it has held the quantiles to the goal
            self._error = max(self._error, SHARE * self.goal * (1 - 1e-6))
        return super().accuracy

    def conditionals(self, names: Sequence[str]) -> tuple[Conditionals, Ints]:
        return self.states, np.array([self.label_of(name)[1] for name in names], dtype=int)

    def draw(
        self, count: int, rng: np.random.Generator, names: Sequence[str] | None = None
    ) -> dict[str, Floats]:
        return self.averager_of(self.names if names is None else names).draw(count, rng)

    def averager_of(self, names: Sequence[str]) -> Averager:
        own = [name for name in names if name not in self.axes]
        states, members = self.conditionals(own)
        if len(own) < 2:
            return self.joint_averager(own, states, members) if own else self.averager
        # Each distinct point costs a pass through the chain, so rules serve in place of samples.
        rules = replace(self.refinement, compact=()).rungs
        sampled = Replayed(lambda: islice(rules(moments=True), RUNGS))
        first: Iterable[WeightedPoints] = ()
        if len(own) in SPACINGS and not self._jumping:
            first = Replayed(lambda: on_lattices(sampled, len(own)))
        joint = _Scattered(self.posterior, sampled, self.states.paths, members, first)
        return Averager([*self.axes, *own], joint, self.tolerance(2))

    def law(self, text: str, expression: Expr) -> Law:
        names = sorted(expression.parameters.difference(self.axes))
        if expression.op == "parameter" or not names:
            return super().law(text, expression)
        return _Times(self, names).law(text, expression)

    def predictive(self, law: Distribution, rows: Rows) -> Law:
        (wider, cells), whole = self.widened(rows), self
        if wider.size > self.summary.size:
            whole = Trellised(self.model, self.plan, wider, self.tol)
            whole.posterior = self.posterior
        times = whole.indexes.codes(self.indexed[self.stem])[cells]
        return predicted(law, rows, times, whole.states, self.refinement, self.tolerance(2))

    @cached_property
    @quietly
    def jumps(self) -> Floats | None:
        if not self._jumping:
            return None
        best, least = np.zeros(self.states.size), np.inf
        for cloud in self.refinement.rungs(moments=True) if len(best) else ():
            each = [
                t.jumps()
                for _, t in self.chain.trellises(cloud.points, self.states.resolution)
                if isinstance(t, Renewed)
            ]
            found, errors = cloud.average(np.hstack(each))
            if errors.max() <= self.tolerance(1):
                return found
            best, least = (found, errors.max()) if errors.max() < least else (best, least)
        if len(best):
            fell_short("The chance of a jump", least, self.tolerance(1))
        return best


class _Times(Part):
    def __init__(self, whole: Trellised, names: list[str]) -> None:
        others = {name: partial(whole.marginal, name) for name in names}
        super().__init__(whole, others, whole.averager_of(names), whole.indexed[whole.stem])
        self.states, self.refinement = whole.states, whole.refinement
        self.times = {name: whole.label_of(name)[1] for name in names}

    def joint_law(self, question: Question) -> Law:
        given = question, self.averager, self.states, self.times
        if len(self.times) == 1:
            return Contrast(*given, Replayed(self.refinement.rungs))
        if len(self.times) == 2:
            return TwoTimes(*given, self.refinement)
        return super().joint_law(question)


def _equally(points: Floats, log_weights: Floats) -> WeightedPoints:
    return WeightedPoints(points, log_weights, np.zeros(len(log_weights), dtype=int), 1)


def _typical(posterior: Posterior) -> WeightedPoints:
    """A few points that stand for the posterior, and reach into its tails."""
    cloud = next(posterior.point_sets())
    picks = resample(TEMPER * cloud.log_weights, TYPICAL, np.random.default_rng(0))
    picks, counts = np.unique(picks, return_counts=True)
    return _equally(
        cloud.points[:, picks], (1 - TEMPER) * cloud.log_weights[picks] + np.log(counts)
    )
