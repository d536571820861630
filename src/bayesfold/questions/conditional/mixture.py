"""Each group's marginal: its conditional posterior, averaged over the shared parameters.

Where the groups' spread may be near 0, the conditionals are spikes, and a few hundred points make
a ragged average. So each figure climbs the ladder of clouds until its replicates agree.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np
from scipy import special

from bayesfold.arrays import Flags, Floats, Ints
from bayesfold.eliminate.conditionals import Conditionals
from bayesfold.integrate.posterior import resample
from bayesfold.integrate.problem import CALL_POINTS
from bayesfold.integrate.weighted_points import WeightedPoints
from bayesfold.laws.inversion import invert, sided
from bayesfold.laws.law import Law
from bayesfold.model.expression import Expr, call, column, parameter
from bayesfold.questions.conditional.refinement import Refinement, average_chance
from bayesfold.threads import quietly

KIND = column("#kind")
RUNG_COST = 2e10  # nanoseconds: past a figure's first, a rung that would cost more is not climbed
QUERY_COST = 1_500.0  # nanoseconds to solve for one quantile, for each point
LEAP = 1.7  # a sample that misses by this factor will not do at twice the size either
RAGGED = 60.0  # nor will any compact rule, after one has missed by this factor
GUESSES = 16  # draws from which a rough location and width are read
STEP = 0.04  # in widths, between the three places at which a cdf is computed
PASSES = 6  # of Newton's method, before a bracket is used instead

# From a law, some of its members, their queries' positions and a value for each, to a figure.
Figure = Callable[[Law, Ints, Ints, Floats], Floats]
Mean = Callable[[WeightedPoints, Floats], tuple[Floats, Floats]]
# From a cloud and the positions of some queries, to their figures and the error of each.
Attempt = Callable[[WeightedPoints, Ints], tuple[Floats, Floats]]


def given_moments(groups: Conditionals) -> tuple[Expr, Expr]:
    """A member's mean and sd, as expressions in KIND and the shared parameters."""
    both = call(partial(_moments_at, groups), KIND, *map(parameter, groups.shared))
    return call(itemgetter(0), both), call(itemgetter(1), both)


def _moments_at(groups: Conditionals, kind: Any, *shared: Any) -> Floats:
    """The mean and the sd, along a first axis, for arrays that broadcast."""
    arrays = np.array(np.broadcast_arrays(0.0, *shared))
    kinds, line = np.unique(np.asarray(kind, dtype=int), return_inverse=True)
    points = arrays.reshape(len(arrays), -1)[1:]
    table = np.empty((2, len(kinds), points.shape[1]))
    for rows, part in groups.tiles(*table.shape[1:]):
        found = groups.moments(kinds[rows], points[:, part])[0]
        table[:, rows, part] = np.reshape([found.mean, found.sd], (2, len(kinds[rows]), -1))
    return table[
        :, line.reshape(np.shape(kind)), np.arange(arrays[0].size).reshape(arrays.shape[1:])
    ]


@dataclass(frozen=True)
class Climbed:
    """For each query: its best figures, their error, and the height of the rung that gave them."""

    values: Floats
    errors: Floats
    heights: Ints


class Mixtures:
    """Averages over one cloud at a time. Errors come from its replicates and the inner laws."""

    def __init__(self, groups: Conditionals, ladder: Refinement) -> None:
        self.groups, self.ladder, self.axis = groups, ladder, groups.axis
        # A member may inherit a tail so long that no points show it.
        posterior = ladder.posterior
        self.far_reaching = self.axis.high - self.axis.low == np.inf and not all(
            np.isfinite(posterior.moments(n).sd[0]) for n in range(posterior.dimensions)
        )
        self._last: tuple[object, Law] | None = None

    @quietly
    def climb(
        self,
        kinds: Ints,
        attempt: Attempt,
        tolerance: float,
        floors: Ints,
        insist: Flags | bool = True,
        moments: bool = False,
    ) -> Climbed:
        """Try each query on each rung from its floor, until it is accurate or too dear.

        Only those that `insist` go on from rules to samples. `moments` may use any rule.
        """
        errors, heights = np.full(len(kinds), np.nan), floors.copy()
        floors, waiting, values = floors.copy(), np.ones(len(kinds), dtype=bool), None
        for height, cloud in enumerate(self.ladder.rungs(moments)):
            fresh = np.isnan(errors)
            waiting &= fresh | insist | cloud.smooth_only
            hopeless = (cloud.gaussian and not moments) & (errors > RAGGED * tolerance)
            rows = np.flatnonzero(waiting & (floors <= height) & ~hopeless)
            cost = len(np.unique(kinds[rows])) * self.groups.law_cost + len(rows) * QUERY_COST
            if cost * len(cloud.weights) > RUNG_COST:
                waiting &= fresh | cloud.smooth_only
                rows = rows[fresh[rows]]
            for batch in self._batches(cloud, kinds[rows]) if len(rows) else ():
                found, error = attempt(cloud, some := rows[batch])
                values = np.empty((len(kinds), *found.shape[1:])) if values is None else values
                error = np.where(np.isnan(error), np.inf, error)
                some = some[better := ~(error >= errors[some])]
                values[some], errors[some], heights[some] = found[better], error[better], height
            waiting &= ~(errors <= tolerance)
            if not cloud.smooth_only:
                floors[rows] = height + 1 + (errors[rows] > LEAP * tolerance)
            if not waiting.any():
                break
        assert values is not None
        return Climbed(values, errors, heights)

    def law(self, kinds: Ints, cloud: WeightedPoints, part: slice) -> Law:
        """The last one is kept, since a search asks for it again and again."""
        key = kinds.tobytes(), cloud, part.start
        if self._last is None or self._last[0] != key:
            self._last = key, self.groups.law(kinds, cloud.points[:, part])
        return self._last[1]

    def _batches(self, cloud: WeightedPoints, kinds: Ints) -> list[Ints]:
        """The positions of the queries, in sets whose kinds fill one tile."""
        distinct, position = np.unique(kinds, return_inverse=True)
        order, step = (
            np.argsort(position, kind="stable"),
            self.groups.tile // len(cloud.weights) or 1,
        )
        return np.split(order, np.searchsorted(position[order], range(step, len(distinct), step)))

    def average(
        self, cloud: WeightedPoints, kinds: Ints, x: Floats, figure: Figure, mean: Mean
    ) -> tuple[Floats, Floats]:
        """For one batch of (queries,) `kinds` and `x`: the average, and its error."""
        distinct, position = np.unique(kinds, return_inverse=True)
        size, tile = len(cloud.weights), self.groups.tile
        found, errors = np.empty((2, len(x)))
        step = max(1, 128 * CALL_POINTS // size)
        for start in range(0, len(x), step):
            queries = np.arange(start, min(start + step, len(x)))
            cells = np.empty((len(queries), size))
            for first in range(0, size, tile):
                part, width = slice(first, first + tile), min(tile, size - first)
                law = self.law(distinct, cloud, part)
                for rows in np.array_split(queries, -(-len(queries) * width // CALL_POINTS)):
                    members = (position[rows, None] * width + np.arange(width)).ravel()
                    each = np.repeat(rows, width)
                    cells[rows - start, part] = figure(law, members, each, x[each]).reshape(
                        -1, width
                    )
            found[queries], errors[queries] = mean(cloud, cells)
        return found, errors

    def tails(
        self, cloud: WeightedPoints, kinds: Ints, x: Floats, upper: Flags
    ) -> tuple[Floats, Floats]:
        """P(X > x) for the queries that are `upper`, and P(X <= x) for the others."""

        def tail(law: Law, members: Ints, queries: Ints, at: Floats) -> Floats:
            return sided(law.tail, members, at, upper[queries])

        return self.average(cloud, kinds, x, tail, average_chance)

    def densities(self, cloud: WeightedPoints, kinds: Ints, x: Floats) -> tuple[Floats, Floats]:
        def density(law: Law, members: Ints, _: Ints, at: Floats) -> Floats:
            return law.density(members, at)

        return self.average(cloud, kinds, x, density, WeightedPoints.average)

    @quietly
    def moments(self, cloud: WeightedPoints, kinds: Ints) -> tuple[Floats, Floats]:
        """For one batch of distinct kinds: (kinds, 2) means and sds, and their error in sds."""
        parts = self.groups.tiles(1, len(cloud.weights))
        each = [self.groups.moments(kinds, cloud.points[:, part]) for _, part in parts]
        means, sds, inner = (
            np.hstack([table.reshape(len(kinds), -1) for table in tables])
            for tables in zip(*((m.mean, m.sd, error) for m, error in each), strict=True)
        )
        mean = means @ cloud.weights
        offsets = means - mean[:, None]
        variance, error = cloud.average(sds**2 + offsets**2)
        sd = np.where(np.isfinite(mean), np.sqrt(variance), np.inf)
        unit = np.where(np.isfinite(sd), sd, np.abs(offsets) @ cloud.weights)
        error = np.fmax(
            cloud.average(offsets)[1] / unit * np.isfinite(mean), error / (2 * variance)
        )
        error = np.nan_to_num(error) + np.nan_to_num(inner) @ cloud.weights
        undefined = np.isnan(sds).any(axis=1)
        return np.column_stack([mean, sd]), np.where(undefined, np.inf, error)

    @quietly
    def guesses(self, kinds: Ints) -> tuple[Floats, Floats]:
        """A rough centre and width for each of the distinct kinds, as coordinates."""
        cloud, rng = next(self.ladder.rungs(moments=True)), np.random.default_rng(0)
        points = cloud.points[:, resample(cloud.log_weights, GUESSES, rng)]
        u, levels = np.empty((len(kinds), GUESSES)), (np.arange(GUESSES) + 0.5) / GUESSES
        for rows, _ in self.groups.tiles(*u.shape):
            law, q = self.groups.law(kinds[rows], points), np.tile(levels, len(kinds[rows]))
            u[rows] = self.axis.coordinate(law.quantile(np.arange(len(q)), q)).reshape(-1, GUESSES)
        low, centre, high = np.quantile(np.clip(u, *self.axis.reach), [0.16, 0.5, 0.84], axis=1)
        return centre, np.where(high > low, (high - low) / 2, 1.0)

    @quietly
    def solve(
        self, cloud: WeightedPoints, kinds: Ints, q: Floats, u: Floats, width: Floats, close: float
    ) -> tuple[Floats, Floats, Floats]:
        """For one batch, from the coordinates `u`: the quantiles' coordinates, the error of the
        probability at each, and the density there. `close` is how near to get, in normal scores.
        """
        axis, upper, u = self.axis, q > 0.5, u.copy()
        errors, densities = np.full((2, len(q)), np.inf)
        wanted, rows = special.ndtri(q), np.arange(0 if axis.discrete else len(q))
        unsolved = np.ones(len(q), dtype=bool)
        for _ in range(PASSES):
            if not len(rows):
                break
            step, thrice = STEP * width[rows], np.tile(rows, 3)
            x = axis.natural(np.clip(u[rows] + np.outer([-1, 0, 1], step), *axis.reach))
            tails, error = self.tails(cloud, kinds[thrice], x.ravel(), upper[thrice])
            tails = np.clip(tails, 1e-300, 1 - 1e-16).reshape(3, -1)
            before, here, after = special.ndtri(tails) * np.where(upper[rows], -1, 1)
            errors[rows] = error.reshape(3, -1).max(axis=0)
            densities[rows] = np.abs((tails[2] - tails[0]) / (x[2] - x[0]))
            move = (wanted[rows] - here) / np.where(
                wanted[rows] > here, after - here, here - before
            )
            miss = np.abs((after - 2 * here + before) * move) * (1 + np.abs(move))
            # There is no use in solving more closely than the cloud knows the cdf.
            blur = errors[rows] * np.sqrt(2 * np.pi) * np.exp(wanted[rows] ** 2 / 2)
            settled = (miss < np.maximum(close, blur / 4)) & (np.abs(move) < 4)
            u[rows] += np.clip(np.nan_to_num(move) * step, -3 * width[rows], 3 * width[rows])
            unsolved[rows[settled]] = False
            rows = rows[~settled]
        if len(rows := np.flatnonzero(unsolved)):

            def tail(some: Ints, x: Floats, _: bool) -> Floats:
                some = rows[some]
                found, errors[some] = self.tails(cloud, kinds[some], x, upper[some])
                return found

            start = np.round(u[rows]) if axis.discrete else u[rows]
            start = axis.natural(np.clip(start, *axis.reach))
            x = invert(tail, q[rows], axis, start, width[rows] / 4)
            u[rows] = np.clip(axis.coordinate(x), *axis.reach)
            errors[rows] = self.tails(cloud, kinds[rows], x, upper[rows])[1]
            densities[rows] = self.densities(cloud, kinds[rows], x)[0]
        return u, errors, densities
