"""Weighted points for many groups at once: one lattice, placed about each group's mode."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bayesfold.arrays import Flags, Floats, Ints
from bayesfold.beliefs.groups.chunks import MAX_INTEGRATED
from bayesfold.beliefs.methods import TARGETS
from bayesfold.integrate.enumerated import all_cells, cell_count
from bayesfold.integrate.modes.search import locate
from bayesfold.integrate.problem import Goal, View, Work
from bayesfold.integrate.quadrature.draws import NARROWEST
from bayesfold.integrate.quadrature.lattice import ball, stretched
from bayesfold.integrate.quadrature.smooth import BATCH_NODES, FIRST_SPACING, fit_lattices
from bayesfold.integrate.targets.target import ModelTarget
from bayesfold.integrate.weighted_points import BOUNDARY_FACTOR, RULE_POINTS
from bayesfold.threads import quietly

LEVELS = {1: 6, 2: 3, 3: 2, 4: 1}  # by axes; past these, a group is as quick on its own
FINER = 0.6  # each level's spacing, as a share of the last
DEPTHS = 30, 120, 480  # e-folds of a Gaussian that the levels reach: 8, 16 and 31 widths
KEPT_WEIGHTS = 16_000_000  # are remembered from one question to the next
PROPOSAL_WIDTH = 1.5  # in widths of the mode, before the lattice's stretch
POOLS = 4, 16, 64  # proposals for each draw, in the rounds of rejection sampling
LEAST_POOL = 2_048  # so that the highest weight among them is all but the highest there is

Kind = tuple[int, int]  # of a lattice: its level and its depth


@dataclass(frozen=True, eq=False)
class Tile:
    """Some `queries`, with (queries, n) `values` of each parameter, and `weights` that sum to 1.

    `signs` opposes the two grids. It is 0, and there is no `boundary`, in an exact table.
    """

    queries: Ints
    values: dict[str, Floats]
    weights: Floats
    signs: Floats
    boundary: Flags

    def average(self, cells: Floats) -> tuple[Floats, Floats, Floats]:
        """Each query's mean, a bound on its error, and the share of it on the boundary."""
        terms = np.where(self.weights > 0, cells * self.weights, 0.0)
        found, outer = terms.sum(axis=1), np.abs(terms[:, self.boundary]).sum(axis=1)
        gap = 2 * np.abs(terms @ self.signs - found * (self.weights @ self.signs))
        size = np.maximum(np.abs(terms).sum(axis=1), 1e-300)
        return found, gap + BOUNDARY_FACTOR * outer, outer / size

    def resolves(self, bumps: Floats) -> Flags:
        """Whether each of these covers enough nodes for its error to show."""
        terms = np.where(self.weights > 0, bumps * self.weights, 0.0)
        terms = terms / terms.max(axis=1, keepdims=True)
        share = NARROWEST * (len(self.values) > 1) / (self.weights**2).sum(axis=1)
        needed = np.maximum(RULE_POINTS, share) * (terms**2).sum(axis=1)
        return np.asarray(terms.sum(axis=1) ** 2 >= needed)


class Lattices:
    """For the members of a target that are `suited`: smooth with one mode, or a short list."""

    @quietly
    def __init__(self, target: ModelTarget) -> None:
        self.view = view = View.of(target, Work())
        size, axes = target.size, len(target.axes)
        self.listed = cell_count(target.axes) <= BATCH_NODES
        free = not target.model.prior.simplex  # a Dirichlet's shares are not the target's axes
        self.levels = 1 if self.listed else LEVELS[axes] if free else 0
        self.suited = np.full(size, self.listed)
        self._modes, self._factors = np.zeros((size, axes, 1)), np.zeros((size, axes, axes))
        self._kept: dict[tuple[Kind, int], Floats] = {}
        for start in range(0, size * (view.smooth and free), MAX_INTEGRATED):
            some = slice(start, start + MAX_INTEGRATED)
            survey = locate(part := view.take(some))
            goal = Goal.of(TARGETS["quadrature"], len(part))
            self.suited[some] = fit_lattices(part, survey, goal, moments=True).ok
            self._modes[some, :, 0], self._factors[some] = survey.best.points, survey.best.factors

    def spacing(self, level: int) -> float:
        return FIRST_SPACING[len(self.view.axes)] * FINER**level

    def _placed(self, members: Ints, z: Floats) -> Floats:
        if self.listed:
            return np.broadcast_to(z, (len(members), *z.shape))
        return self.view.clip(self._modes[members] + self._factors[members] @ z)

    def _natural(self, points: Floats) -> dict[str, Floats]:
        return {axis.name: axis.natural(points[:, n]) for n, axis in enumerate(self.view.axes)}

    def _weights(self, kind: Kind, members: Ints, z: Floats, log_slopes: Floats) -> Floats:
        if len(self._kept) * len(log_slopes) > KEPT_WEIGHTS:
            self._kept.clear()
        keys = [(kind, member) for member in members.tolist()]
        if new := [key for key in dict.fromkeys(keys) if key not in self._kept]:
            fresh = np.array([member for _, member in new])
            logs = self.view.take(fresh)(self._placed(fresh, z)) + log_slopes
            weights = np.exp(logs - logs.max(axis=1, keepdims=True))
            self._kept |= zip(new, weights / weights.sum(axis=1, keepdims=True), strict=True)
        return np.array([self._kept[key] for key in keys])

    def tiles(self, level: int, members: Ints, queries: Ints, deep: bool = True) -> Iterator[Tile]:
        """Of these `queries`, those whose `members` are suited. Higher levels are finer.

        If they are `deep`, they also reach further.
        """
        depth = DEPTHS[min(level * deep, len(DEPTHS) - 1)]
        axes, queries = self.view.axes, queries[self.suited[members[queries]]]
        if not len(queries):
            return
        if self.listed:
            z = np.array([a.coordinate(x) for a, x in zip(axes, all_cells(axes), strict=True)])
            log_slopes = signs = np.zeros(z.shape[1])
            boundary = signs > 0
        else:
            nodes = ball(len(axes), self.spacing(level), depth)
            (z, log_slopes), signs, boundary = nodes.placed, nodes.waves[:, 1], nodes.boundary
        step = max(1, BATCH_NODES // 4 // len(signs))
        for start in range(0, len(queries), step):
            own = members[some := queries[start : start + step]]
            weights = self._weights((level, depth), own, z, log_slopes)
            yield Tile(some, self._natural(self._placed(own, z)), weights, signs, boundary)

    @quietly
    def draw(self, count: int, rng: np.random.Generator) -> tuple[Floats, Ints]:
        """(axes, members, count) draws by rejection, and the members that it left undrawn."""
        axes, everyone = len(self.view.axes), np.arange(len(self.view))
        found, waiting = np.empty((axes, len(everyone), count)), np.ones(len(everyone), dtype=bool)
        for tile in self.tiles(0, everyone, everyone) if self.listed else ():
            cells = np.array(list(tile.values.values()))[:, 0]
            for member, weights in zip(tile.queries, tile.weights, strict=True):
                if not np.isnan(weights[0]):
                    found[:, member] = rng.choice(cells, count, p=weights, axis=1)
                    waiting[member] = False
        for pool in () if self.listed else POOLS:
            size, members = pool * count + LEAST_POOL, np.flatnonzero(waiting & self.suited)
            step = max(1, BATCH_NODES // size)
            for start in range(0, len(members), step):
                some = members[start : start + step]
                scores = rng.standard_normal((len(some), axes, size))
                z, log_slopes = stretched(PROPOSAL_WIDTH * scores)
                points = self._placed(some, z)
                logs = self.view.take(some)(points) + log_slopes + (scores**2).sum(axis=1) / 2
                kept = rng.exponential(size=logs.shape) > logs.max(axis=1, keepdims=True) - logs
                picks = np.argsort(~kept, axis=1, kind="stable")[:, None, :count]
                values = self._natural(np.take_along_axis(points, picks, axis=2))
                found[:, some], waiting[some] = list(values.values()), kept.sum(axis=1) < count
        return found, np.flatnonzero(waiting)
