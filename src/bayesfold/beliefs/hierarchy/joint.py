"""Points of the shared parameters together with some groups, for questions that span them.

Given the shared parameters a group is its conditional quantile at a uniform level.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import special

from bayesfold.arrays import Floats, Ints
from bayesfold.beliefs.hierarchy.conditionals import Conditionals
from bayesfold.beliefs.hierarchy.ladder import Ladder
from bayesfold.integrate.cloud import REPLICATES, Cloud, quasi_uniforms
from bayesfold.integrate.posterior import Law, Posterior
from bayesfold.threads import quietly

SCORES = np.arange(-7.5, 7.6, 0.25)  # each of a rule's two grids takes every other one
MOST_POINTS = 2**21  # in a cloud
REPEATS = 8  # levels for each shared point, whose conditional law is the dear part
KEPT_CELLS = 8_000_000  # quantiles that are remembered


def with_levels(ladder: Ladder, count: int, smooth: bool) -> Iterator[Cloud]:
    """Clouds whose last `count` axes are uniform levels. Equal shared points lie together."""
    for cloud in ladder:
        size = len(cloud.weights)
        if smooth and count == 1 and cloud.replicates <= 2 and size * len(SCORES) < MOST_POINTS:
            grid = np.arange(len(SCORES)) % 2
            own, score = np.nonzero((cloud.replicate[:, None] == grid) | (cloud.replicates == 1))
            rim = (np.abs(SCORES[score]) > SCORES[-3]) | (cloud.rim is not None and cloud.rim[own])
            points = np.vstack([cloud.points[:, own], special.ndtr(SCORES[score])])
            yield Cloud(
                points, cloud.log_weights[own] - SCORES[score] ** 2 / 2, grid[score], 2, rim
            )
        if cloud.replicates == 1:  # nothing is shared
            for power in (10, 13, 16, 18):
                levels, replicate = quasi_uniforms(count, power)
                yield Cloud(levels, np.zeros(len(replicate)), replicate, REPLICATES)
        elif cloud.replicates > 2 and size * REPEATS <= 2 * MOST_POINTS:
            own = np.repeat(np.argsort(cloud.replicate, kind="stable"), REPEATS)
            replicate = cloud.replicate[own]
            rank = np.arange(len(own)) - np.searchsorted(replicate, replicate)
            power, shared = int(np.ceil(np.log2(rank.max() + 1))), len(cloud.points)
            levels = quasi_uniforms(shared + count, power, seed=1)[0][shared:]
            points = np.vstack(
                [cloud.points[:, own], levels[:, (replicate % REPLICATES << power) + rank]]
            )
            yield Cloud(points, cloud.log_weights[own], replicate, cloud.replicates)


def runs(points: Floats) -> tuple[Floats, Ints]:
    """The (axes, n) points without their immediate repeats, and each one's position there."""
    fresh = np.append(True, (points[:, 1:] != points[:, :-1]).any(axis=0))
    return points[:, fresh], np.cumsum(fresh) - 1


@quietly
def quantiles(groups: Conditionals, kinds: Ints, points: Floats, levels: Floats) -> Floats:
    """From (k,) kinds, (shared, n) points and (k, n) levels to the groups' (k, n) values."""
    found, (points, position) = np.empty(levels.shape), runs(points)
    for rows, part in groups.tiles(len(kinds), points.shape[1]):
        some, width = (
            slice(*np.searchsorted(position, [part.start, part.stop])),
            points[:, part].shape[1],
        )
        members = np.arange(len(kinds[rows]))[:, None] * width + position[some] - part.start
        law = groups.law(kinds[rows], points[:, part])
        found[rows, some] = law.quantile(members.ravel(), levels[rows, some].ravel()).reshape(
            members.shape
        )
    return found


class Joint(Posterior):
    """The shared axes, then one for each of `kinds`; or with None, one axis of uniform levels."""

    def __init__(
        self, shared: Posterior, ladder: Ladder, groups: Conditionals, kinds: Ints | None
    ) -> None:
        self.shared, self.ladder, self.groups, self.kinds = shared, ladder, groups, kinds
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
        return np.vstack([shared, quantiles(self.groups, self.kinds, shared, levels)])

    def clouds(self) -> Iterator[Cloud]:
        for cloud in with_levels(self.ladder, self.count, not self.groups.axis.discrete):
            yield Cloud(
                self._natural(cloud.points),
                cloud.log_weights,
                cloud.replicate,
                cloud.replicates,
                cloud.rim,
            )

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        shared = self.shared.draw(count, rng)
        return self._natural(np.vstack([shared, rng.random((self.count, count))]))


class GroupValue:
    """In an expression: the value of a row's kind of group, at (n,) levels and shared points."""

    def __init__(self, groups: Conditionals) -> None:
        self.groups = groups
        self._kept: dict[tuple[int, int], Floats] = {}

    def __call__(self, kind: Any, level: Floats, *shared: Floats) -> Any:
        points = np.reshape(shared, (len(shared), len(level)))
        kinds, position = np.unique(np.asarray(kind, dtype=int), return_inverse=True)
        cloud = hash((level.tobytes(), points.tobytes()))
        if sum(map(len, self._kept.values())) > KEPT_CELLS:
            self._kept.clear()
        new = [each for each in kinds.tolist() if (cloud, each) not in self._kept]
        found = quantiles(
            self.groups, np.array(new, dtype=int), points, np.tile(level, (len(new), 1))
        )
        self._kept |= {(cloud, each): values for each, values in zip(new, found, strict=True)}
        table = np.array([self._kept[cloud, each] for each in kinds.tolist()])
        return table[position.reshape(np.shape(kind)), np.arange(len(level))]
