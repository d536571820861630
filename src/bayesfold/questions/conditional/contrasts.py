"""An expression in one or two groups, such as their difference, with the last one integrated out.

If the expression is monotone in that group, then given all else its cdf is the group's own cdf at
a threshold. That is smooth, so rules can average it, where counting samples would take millions.
"""

import copy
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesfold.arrays import Floats, Ints
from bayesfold.eliminate.conditionals import Conditionals, members_in, runs
from bayesfold.integrate.posterior import resample
from bayesfold.integrate.weighted_points import WeightedPoints
from bayesfold.laws.axes import Axis
from bayesfold.laws.inversion import invert
from bayesfold.laws.law import Law
from bayesfold.model.program import Program
from bayesfold.questions.averages import Averager, fell_short
from bayesfold.questions.conditional.levels import REPEATS, with_levels
from bayesfold.questions.conditional.refinement import SPARE, pruned
from bayesfold.questions.features import Features
from bayesfold.questions.joint import GAP_FACTOR, Joint
from bayesfold.questions.question import Question
from bayesfold.threads import quietly

LEVELS = special.ndtr(np.linspace(-5, 5, 11))  # of the last group, where monotony is checked
QUARTILES = [4, 6]  # about: their positions there
HALVINGS = 16  # of the space between two levels, which leaves 2e-5 of an sd
RUNGS, MOST_POINTS = 4, 600_000  # past these, counting samples takes over
NEARLY = 10.0  # times the target: counting samples would place a quantile no better than that
STEP = 0.05  # in widths, on each side of a quantile, to measure the density
GUESSES = 256


@dataclass(frozen=True)
class Tile:
    """At some points of a cloud: the `others`' values, and the `members` of the last group's law.

    `marks` are its (LEVELS, points) quantiles as coordinates, and `heights` the expression there.
    """

    others: Mapping[str, Floats]
    law: Law
    members: Ints
    marks: Floats
    heights: Floats


@dataclass(frozen=True)
class Rung:
    """`program` computes the expression, in which the last group is called `name`."""

    cloud: WeightedPoints
    tiles: list[Tile]
    program: Program
    name: str
    axis: Axis

    def _below(self, tile: Tile, x: float) -> Floats:
        under, each = tile.heights <= x, np.arange(len(tile.members))
        cell = np.clip((under == under[0]).sum(axis=0), 1, len(LEVELS) - 1)
        low, high = tile.marks[cell - 1, each], tile.marks[cell, each]
        for _ in range(HALVINGS):
            middle = (low + high) / 2
            same = (
                self.program({**tile.others, self.name: self.axis.natural(middle)})[0] <= x
            ) == under[0]
            low, high = np.where(same, middle, low), np.where(same, high, middle)
        found, crossed = under[0] * 1.0, under[0] != under[-1]
        thresholds = self.axis.natural((low + high)[crossed] / 2)
        before = tile.law.tail(tile.members[crossed], thresholds, False)
        found[crossed] = np.where(under[0, crossed], before, 1 - before)
        return np.asarray(found)

    def cdf(self, x: Floats) -> tuple[Floats, Floats]:
        cells = (np.concatenate([self._below(tile, at) for tile in self.tiles]) for at in x)
        found, errors = np.reshape([self.cloud.average(each) for each in cells], (-1, 2)).T
        return found, errors


class Contrast(Joint):
    """`kinds` has the kind of each group in the question, by name."""

    def __init__(
        self,
        question: Question,
        averager: Averager,
        groups: Conditionals,
        kinds: Mapping[str, int],
        point_sets: Iterable[WeightedPoints],
    ) -> None:
        super().__init__(question, averager)
        self.groups, self.kinds, root = groups, kinds, question.guarded
        self._event = root.op in ("<", "<=")
        measure = root.args[1] - root.args[0] if self._event else root
        self._program = Program(measure)
        plain = not Features(measure).places("step", "bump", "wave")
        usable = plain and len(kinds) <= 2 and not groups.axis.discrete
        point_sets = with_levels(point_sets, 1, groups, REPEATS) if len(kinds) == 2 else point_sets
        turns = itertools.count(1)
        few = itertools.takewhile(lambda x: x.gaussian or next(turns) <= RUNGS, point_sets)
        rungs = map(self._rung, few if usable else ())
        [self._rungs] = itertools.tee(itertools.takewhile(bool, rungs), 1)

    @quietly
    def _rung(self, cloud: WeightedPoints) -> Rung | None:
        """With that group last which moves the expression most. None if neither is monotone."""
        cloud = pruned(cloud, SPARE * self.averager.tolerance)
        if len(cloud.weights) > MOST_POINTS:
            return None
        choices, best, most = list(zip(*self._tiles(cloud), strict=True)), None, 0.0
        for name, tiles in zip(self.kinds, choices, strict=True):
            heights = np.hstack([tile.heights for tile in tiles])
            rises = np.diff(heights, axis=0)
            monotone = (rises >= 0).all(axis=0) | (rises <= 0).all(axis=0)
            tied = np.diff(LEVELS) @ ~(np.diff(np.hstack([t.marks for t in tiles]), axis=0) > 0)
            doubt = (~monotone + tied) @ cloud.weights
            sway = float(np.ptp(heights[QUARTILES], axis=0) @ cloud.weights)
            if doubt < self.averager.tolerance / 20 and sway > most:
                best, most = Rung(cloud, list(tiles), self._program, name, self.groups.axis), sway
        return best

    def _tiles(self, cloud: WeightedPoints) -> Iterator[list[Tile]]:
        """For each part of the cloud, a tile with each of the groups last."""
        groups, names = self.groups.body, list(self.kinds)
        points, position = runs(cloud.points[: len(groups.shared)])
        for start in range(0, points.shape[1], step := groups.tile // len(names)):
            part = slice(start, start + step)
            law = groups.law(np.array(list(self.kinds.values())), points[:, part])
            some, members = members_in(part, position, len(names))
            shared = dict(zip(groups.shared, cloud.points[:, some], strict=False))
            tiles = []
            for last, name in enumerate(names):
                others = shared.copy()
                if len(names) == 2:
                    others[names[1 - last]] = law.quantile(
                        members[1 - last], cloud.points[-1, some]
                    )
                distinct, which = np.unique(members[last], return_inverse=True)
                marks = law.quantile(np.tile(distinct, len(LEVELS)), LEVELS.repeat(len(distinct)))
                marks = marks.reshape(len(LEVELS), -1)[:, which]
                [heights] = self._program({**others, name: marks})
                marks = np.clip(groups.axis.coordinate(marks), *groups.axis.reach)
                tiles.append(Tile(others, law, members[last], marks, heights))
            yield tiles

    def _smoothly(
        self, attempt: Callable[[Rung], tuple[Floats, Floats]], rough: bool = False
    ) -> Floats | None:
        tolerance = self.averager.tolerance
        found, error = None, np.inf
        for rung in copy.copy(self._rungs):
            assert rung is not None
            found, errors = attempt(rung)
            if (error := errors.max(initial=0) + self.groups.law_error) <= tolerance:
                return found
        if rough and error < NEARLY * tolerance:
            fell_short(f"A quantile of {self.question.text}", error, tolerance)
            return found
        return None

    @quietly
    def _tail(self, x: Floats, upper: bool) -> Floats:
        below = self._smoothly(lambda rung: rung.cdf(np.zeros(1) if self._event else x))
        if below is None:
            return super()._tail(x, upper)
        if self._event:
            below = np.where(x < 0, 0.0, np.where(x < 1, below, 1.0))
        return np.clip(1 - below if upper else below, 0, 1)

    @quietly
    def quantile(self, members: Ints, q: Floats) -> Floats:
        def attempt(rung: Rung) -> tuple[Floats, Floats]:
            def tail(_: Ints, x: Floats, upper: bool) -> Floats:
                return np.abs(upper - rung.cdf(x)[0])

            rng, heights = np.random.default_rng(0), np.hstack([t.heights for t in rung.tiles])
            picks = resample(rung.cloud.log_weights, GUESSES, rng)
            draws = heights[
                np.searchsorted(LEVELS, rng.random(GUESSES)) - rng.integers(2, size=GUESSES), picks
            ]
            unit = np.ptp(np.quantile(draws, [0.05, 0.95])) / 3.29
            start, width = np.quantile(draws, q), np.full(len(q), unit / 4)
            x = invert(tail, q, self.axis, start, width, self.averager.tolerance / 20)
            below, errors = np.reshape(
                rung.cdf(np.append(x - STEP * unit, x + STEP * unit)), (2, 2, -1)
            )
            in_sds = np.fmin(2 * STEP / (below[1] - below[0]), GAP_FACTOR)
            return x, errors.max(axis=0) * np.where(np.abs(q - 0.5) < 0.476, in_sds, 1)

        few = not self._event and len(q) <= len(LEVELS) and (np.abs(q - 0.5) < 0.4999).all()
        found = self._smoothly(attempt, rough=True) if few else None
        return super().quantile(members, q) if found is None else found
