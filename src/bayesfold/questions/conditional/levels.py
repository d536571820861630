"""Points of the shared parameters together with some groups, for questions that span them.

Given the shared parameters a group is its conditional quantile at a uniform level.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain

import numpy as np
from scipy import special

from bayesfold.arrays import Flags, Floats, Ints, sums_by
from bayesfold.eliminate.conditionals import Conditionals
from bayesfold.integrate.posterior import Posterior
from bayesfold.integrate.quadrature.lattice import ball
from bayesfold.integrate.weighted_points import REPLICATES, WeightedPoints, quasi_uniforms
from bayesfold.laws.law import Law

SCORE_STEP = 0.25  # at most. Each of a rule's two grids takes every other normal score
RIM = 0.3  # in normal scores: what lies this near an end shows what may lie beyond it
HIGHEST_SCORE = 7.5  # past this, a level is too near 1 for a double
# A replicate has 2 ** power levels: where nothing is shared, and over a rule.
POWERS, RULE_POWERS = (10, 13, 16, 18), (9, 11, 13, 15)
SPACINGS, LATTICE_DEPTH = {2: 0.8, 3: 0.9}, 24  # of a lattice over two or three levels
MOST_POINTS = 2**21  # in a cloud
BUDGETS = (0, 2**14, 2**18, MOST_POINTS)  # points that the first rules may be refined to, in turn
# Levels for each shared point, whose conditional laws are the dear part. An event in groups
# is a step in their levels but smooth in the shared parameters, so it gains most from many.
REPEATS, MANY_REPEATS = 8, 64


def with_levels(
    point_sets: Iterable[WeightedPoints], count: int, groups: Conditionals, repeats: int = 1
) -> Iterator[WeightedPoints]:
    """Clouds whose last `count` axes are uniform levels. Equal shared points lie together."""
    lowest, ruled = groups.lowest_score, count == 1 and not groups.axis.discrete
    height = 0
    for cloud in point_sets:
        size = len(cloud.weights)
        if ruled and cloud.replicates <= 2:
            height += not cloud.gaussian
            # What is averaged may be sharp in the level, so each rule has finer scores.
            for budget in BUDGETS if cloud.replicates == 1 else BUDGETS[: height or 1][-1:]:
                steps = max(round((HIGHEST_SCORE - lowest) / SCORE_STEP), budget // size - 1)
                if size * steps < MOST_POINTS:
                    yield _with_scores(cloud, np.linspace(lowest, HIGHEST_SCORE, steps + 1))
        elif cloud.replicates == 1:  # nothing is shared
            yield from (_scattered(cloud, count, power) for power in POWERS)
        elif cloud.replicates == 2 and count > 1 and not cloud.gaussian:
            yield from (_scattered(cloud, count, power) for power in RULE_POWERS)
        elif cloud.replicates > 2 and size * REPEATS <= 2 * MOST_POINTS:
            yield _repeated(cloud, count, repeats if size * repeats <= MOST_POINTS else REPEATS)


def _with_scores(rule: WeightedPoints, scores: Floats) -> WeightedPoints:
    """The product of a rule and the trapezoid rule over one level's normal score."""
    ends = (scores < scores[0] + RIM) | (scores > scores[-1] - RIM)
    return _product(rule, scores[None], 0 * scores, np.arange(len(scores)) % 2, ends)


def _product(
    rule: WeightedPoints, scores: Floats, log_cells: Floats, grid: Ints, ends: Flags
) -> WeightedPoints:
    """Each grid of the one meets each of the other: a mere pair would err alike across a ridge."""
    own, node = np.indices((len(rule.weights), len(grid))).reshape(2, -1)
    each = rule.take(own)
    return WeightedPoints(
        np.vstack([each.points, special.ndtr(scores)[:, node]]),
        each.log_weights + (log_cells - (scores**2).sum(axis=0) / 2)[node],
        2 * each.replicate + grid[node],
        2 * rule.replicates,
        ends[node] | (each.boundary is not None and each.boundary),
        nulls=None if each.nulls is None else np.column_stack([each.nulls, 4 * grid[node] - 2]),
    )


def on_lattices(
    rules: Iterable[WeightedPoints], count: int, spacings: dict[int, float] = SPACINGS
) -> Iterator[WeightedPoints]:
    """As `with_levels`, for smooth averages over two or three continuous quantities."""
    nodes = ball(count, spacings[count], LATTICE_DEPTH)
    nodes = nodes.take((nodes.placed[0] ** 2).sum(axis=0) < HIGHEST_SCORE**2)
    ends = (nodes.placed[0] ** 2).sum(axis=0) > (HIGHEST_SCORE - 1) ** 2
    small = (rule for rule in rules if len(rule.weights) * len(ends) < MOST_POINTS)
    return (_product(rule, *nodes.placed, nodes.k[0] % 2, ends) for rule in small)


def _scattered(rule: WeightedPoints, count: int, power: int) -> WeightedPoints:
    """Quasi-random levels, dealt out to a rule's nodes. The replicates take its grids in turn."""
    uniforms, replicate = quasi_uniforms(count + 1, power)
    uniforms = np.roll(uniforms, -2, axis=0)  # Sobol's best axes go to the node and the last level
    own, dues = np.empty(len(replicate), dtype=int), np.sqrt(rule.weights)
    dues *= 2**power / sums_by(rule.replicate, dues)[rule.replicate]
    for grid in range(rule.replicates):
        running = np.cumsum(dues * (rule.replicate == grid))
        dealt = replicate % rule.replicates == grid
        own[dealt] = np.searchsorted(running, uniforms[-1, dealt] * running[-1])
    order = np.argsort(own, kind="stable")
    own, replicate = own[order], replicate[order]
    # A node that is due two levels is sure of one, and can keep its weight exactly.
    hands = own * REPLICATES + replicate
    sizes = np.where(dues[own] >= 2, np.bincount(hands)[hands], dues[own])
    each = rule.take(own)
    points, logs = np.vstack([each.points, uniforms[:-1, order]]), each.log_weights - np.log(sizes)
    return WeightedPoints(points, logs, replicate, REPLICATES, each.boundary)


def _repeated(sample: WeightedPoints, count: int, repeats: int) -> WeightedPoints:
    """Each point of a sample, with the next few of its replicate's quasi-random levels."""
    own = np.repeat(np.argsort(sample.replicate, kind="stable"), repeats)
    replicate = sample.replicate[own]
    rank = np.arange(len(own)) - np.searchsorted(replicate, replicate)
    power, shared = int(np.ceil(np.log2(rank.max() + 1))), len(sample.points)
    levels = quasi_uniforms(shared + count, power, seed=1)[0][shared:]
    points = np.vstack([sample.points[:, own], levels[:, (replicate % REPLICATES << power) + rank]])
    return WeightedPoints(points, sample.log_weights[own], replicate, sample.replicates)


class Joint(Posterior):
    """The shared axes, then one for each of `kinds`; or with None, one axis of uniform levels.

    Its clouds are built, once, on these `rungs` of the shared parameters. Those that come `first`
    have their levels already.
    """

    def __init__(
        self,
        shared: Posterior,
        rungs: Iterable[WeightedPoints],
        groups: Conditionals,
        kinds: Ints | None,
        first: Iterable[WeightedPoints] = (),
    ) -> None:
        self.shared, self.rungs, self.groups, self.kinds = shared, rungs, groups, kinds
        self.first = first
        self.count = 1 if kinds is None else len(kinds)
        self.method, self.log_mass = shared.method, shared.log_mass
        self.dimensions = shared.dimensions + self.count

    @property
    def evaluations(self) -> int:
        return self.shared.evaluations

    def error(self) -> Floats:
        return self.shared.error()

    def marginal(self, axis: int) -> Law:
        return self.shared.marginal(axis)

    def _natural(self, points: Floats) -> Floats:
        if self.kinds is None:
            return points
        shared, levels = np.split(points, [self.shared.dimensions])
        return np.vstack([shared, self.groups.quantiles(self.kinds, shared, levels)])

    def point_sets(self) -> Iterator[WeightedPoints]:
        repeats = REPEATS if self.kinds is None or self.method == "sampling" else MANY_REPEATS
        ruled = False
        for cloud in chain(self.first, with_levels(self.rungs, self.count, self.groups, repeats)):
            if ruled and self.kinds is None and not cloud.smooth_only:
                return  # a sample would miss a prediction's far tail, and show no error
            ruled = cloud.smooth_only
            yield replace(cloud, points=self._natural(cloud.points))

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        shared = self.shared.draw(count, rng)
        return self._natural(np.vstack([shared, rng.random((self.count, count))]))
