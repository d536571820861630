"""An expression in one or two groups, such as their difference, with the last one integrated out.

If the expression is monotone in that group, then given all else its cdf is the group's own cdf at
a threshold. That is smooth, so rules can average it, where counting samples would take millions.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from bayesfold.arrays import Floats, Ints
from bayesfold.eliminate.conditionals import Conditionals, members_in, runs
from bayesfold.integrate.quadrature.tabled import ENDS
from bayesfold.integrate.weighted_points import WeightedPoints
from bayesfold.laws.inversion import invert
from bayesfold.laws.law import Law, Moments
from bayesfold.laws.tabulated import Tabulated, normal_density
from bayesfold.model.program import Program
from bayesfold.questions.averages import Averager, fell_short
from bayesfold.questions.conditional.levels import REPEATS, with_levels
from bayesfold.questions.conditional.refinement import SPARE, average_chance, pruned
from bayesfold.questions.features import Features
from bayesfold.questions.joint import GAP_FACTOR, Joint
from bayesfold.questions.question import Question
from bayesfold.replayed import Replayed
from bayesfold.threads import quietly

LEVELS = special.ndtr(np.linspace(-5, 5, 11))  # of the last group, where monotony is checked
QUARTILES = [4, 6]  # about: their positions there
TURNS, CLOSE = 33, 1e-5  # to find a threshold, as a share of the space between two levels
RUNGS, MOST_POINTS = 4, 600_000  # past these, counting samples takes over
NEARLY = 10.0  # times the target: counting samples would place a quantile no better than that
STEP = 0.05  # in widths, on each side of a quantile, to measure the density
SPLITS, BEND = 3, 0.03  # a cell is halved where the log density bends more than this
SCORES = np.linspace(-4, 4, 33)  # about, of the places at which the cdf is tabulated


@dataclass(frozen=True)
class Tile:
    """At some points of a cloud: the `others`' values, and the `members` of the last group's law.

    `marks` are its (LEVELS, points) quantiles, and `heights` the expression there.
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

    def _below(self, tile: Tile, x: float) -> Floats:
        under = tile.heights <= x
        found, at = under[0] * 1.0, np.flatnonzero(under[0] != under[-1])
        cells = (under[:, at] == under[0, at]).sum(axis=0) - 1 + ENDS
        ends, gaps = tile.marks[cells, at], tile.heights[cells, at] - x
        others, close = {n: v[at] for n, v in tile.others.items()}, CLOSE * np.ptp(gaps, axis=0)
        for turn in range(TURNS):  # a line through the ends, which is often exact, or a halving
            share = 0.5 if turn % 2 else np.nan_to_num(gaps[0] / (gaps[0] - gaps[1]), nan=0.5)
            middle = ends[0] + share * (ends[1] - ends[0])
            gap = self.program({**others, self.name: middle})[0] - x
            if (np.abs(gap) < close).all():
                break
            moved = ((gap <= 0) == under[0, at]) == (ENDS == 0)
            ends, gaps = np.where(moved, middle, ends), np.where(moved, gap, gaps)
        before = tile.law.tail(tile.members[at], middle, False)
        found[at] = np.where(under[0, at], before, 1 - before)
        return np.asarray(found)

    def cdf(self, x: Floats) -> tuple[Floats, Floats]:
        cells = (np.concatenate([self._below(tile, at) for tile in self.tiles]) for at in x)
        found, errors = np.reshape([average_chance(self.cloud, p) for p in cells], (-1, 2)).T
        return found, errors

    def guesses(self, q: Floats) -> Floats:
        """Rough quantiles, from the expression's values at the levels."""
        heights = np.hstack([tile.heights for tile in self.tiles]).ravel()
        weights = np.outer(normal_density(special.ndtri(LEVELS)), self.cloud.weights).ravel()
        running = np.cumsum(weights[order := np.argsort(heights)])
        return np.asarray(np.interp(q * running[-1], running, heights[order]))


class Contrast(Joint):
    """`kinds` has the kind of each group in the question, by name."""

    smooth = True  # whether no value has a chance of its own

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

        def rungs() -> Iterator[Rung | None]:
            sets = with_levels(point_sets, 1, groups, REPEATS) if len(kinds) == 2 else point_sets
            turns = itertools.count(1)
            few = itertools.takewhile(lambda x: x.gaussian or next(turns) <= RUNGS, sets)
            return itertools.takewhile(bool, map(self._rung, few if usable else ()))

        self._rungs = Replayed(rungs)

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
                best, most = Rung(cloud, list(tiles), self._program, name), sway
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
                tiles.append(Tile(others, law, members[last], marks, heights))
            yield tiles

    def _smoothly(
        self, attempt: Callable[[Rung], tuple[Floats, Floats]], rough: bool = False
    ) -> Floats | None:
        tolerance = self.averager.tolerance
        found, error = None, np.inf
        for rung in self._rungs:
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

    @cached_property
    @quietly
    def body(self) -> Law:
        """A spline through the cdf's normal scores."""
        from scipy.interpolate import CubicSpline

        def attempt(rung: Rung) -> tuple[Floats, Floats]:
            u = np.unique(self.axis.coordinate(rung.guesses(special.ndtr(SCORES))))
            below, errors = rung.cdf(self.axis.natural(u))
            for _ in range(SPLITS * (len(u) > 3 and errors.max() <= self.averager.tolerance)):
                bends = np.abs(np.diff(np.log(np.diff(special.ndtri(below)) / np.diff(u)), 2))
                rough = np.convolve(bends > BEND, np.ones(3)) > 0
                more = (u[1:] + u[:-1])[rough & (np.abs(below[1:] - 0.5) < 0.49)] / 2
                u, order = np.unique(np.append(u, more), return_index=True)
                below = np.append(below, rung.cdf(self.axis.natural(more))[0])[order]
            return np.array([u, special.ndtri(below)]), errors

        found = self._smoothly(attempt) if self.smooth and not self.axis.discrete else None
        if found is None or found.size < len(SCORES) or not (np.diff(found) > 0).all():
            return super().body
        u, scores = found[:, np.isfinite(found).all(axis=0)]
        spline, u = (
            CubicSpline(u, scores),
            np.interp(np.linspace(0, len(u) - 1, 8 * len(u) - 7), range(len(u)), u),
        )
        if not (spline(u, 1) > 0).all():
            return super().body
        return Tabulated(self.axis, Moments(*np.full((2, 1), np.nan)), u, spline(u), spline(u, 1))

    @quietly
    def quantile(self, members: Ints, q: Floats) -> Floats:
        def attempt(rung: Rung) -> tuple[Floats, Floats]:
            def tail(_: Ints, x: Floats, upper: bool) -> Floats:
                return np.abs(upper - rung.cdf(x)[0])

            low, high, *start = rung.guesses(np.append([0.05, 0.95], q))
            width = np.full(len(q), (unit := (high - low) / 3.29) / 8)
            x = invert(tail, q, self.axis, np.array(start), width, self.averager.tolerance / 20)
            below, errors = np.reshape(
                rung.cdf(np.append(x - STEP * unit, x + STEP * unit)), (2, 2, -1)
            )
            in_sds = np.fmin(2 * STEP / (below[1] - below[0]), GAP_FACTOR)
            return x, errors.max(axis=0) * np.where(np.abs(q - 0.5) < 0.476, in_sds, 1)

        few = not self._event and len(q) <= len(LEVELS) and (np.abs(q - 0.5) < 0.4999).all()
        found = self._smoothly(attempt, rough=True) if few else None
        return super().quantile(members, q) if found is None else found
