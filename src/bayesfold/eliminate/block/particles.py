"""Importance sampling of a block whose rows are not Normal, at some values of the rest.

The dense scores are drawn from the Normal approximation. Given those, the main effect's groups are
independent, so each is summed over a small, randomly shifted rule. Draws come in antithetic pairs.
Nested effects fall into components that are independent given the shared scores, and a pair is
averaged within each, which cancels its skew. Every weight is unbiased.
"""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse, special
from scipy.sparse.csgraph import connected_components

from bayesfold.arrays import Floats, Ints, hashed
from bayesfold.eliminate.block.block import Block, Given, Rows
from bayesfold.eliminate.block.design import adder
from bayesfold.eliminate.block.terms import PREDICTOR

# By the main effect's width: the size and the generator of a Korobov rule. Wider ones are drawn.
RULES = {1: (9, 1), 2: (55, 34), 3: (307, 71)}
NODE_SCALE = 1.8  # a node is this times the logit of its level, so the rule has exponential tails
STRETCH = 3.0  # times the root of the scores drawn: their longer tails then cost a tenth of them
ROUNDING = 1e-3  # the most that single precision may move a log weight, if no errors cancelled
FAINTEST = -80.0  # e-folds below the top at which a node is held, short of slow underflow


@dataclass(frozen=True)
class Drawn:
    """(scores, points, draws), their `shares` of each point, and the (points, pairs) weights.

    At a point the weights average to its mass. `ratios` are the weights that the Normal
    approximation would have, which average to 1.
    """

    scores: Floats
    shares: Floats
    log_weights: Floats
    ratios: Floats

    def thinned(self, values: Floats, room: int) -> tuple[Floats, Floats]:
        """(any, points, draws) values and their shares, resampled if `room` holds fewer."""
        if room >= self.shares.shape[1]:
            return values, self.shares
        rng, points = np.random.default_rng(hashed(self.log_weights[0, :1])), len(self.shares)
        levels = _strata(rng.random(points), room, rng)
        picks = (self.shares.cumsum(axis=1)[:, None, :-1] < levels[..., None]).sum(axis=2)
        return np.take_along_axis(values, picks[None], axis=2), np.ones(picks.shape) / room


class _Sums:
    """A term's log densities, summed by `places`, in single precision where that is enough."""

    def __init__(self, rows: Rows, places: Ints, count: int) -> None:
        matrix, columns = adder(places, count).tocsr(), rows.columns.items()
        self._ways = {
            kind: (program, {n: x[..., 0].astype(kind) for n, x in columns}, matrix.astype(kind))
            for kind, program in ((np.float64, rows.density), (np.float32, rows.density.single()))
        }

    def __call__(self, given: Given, predictor: Floats, kind: Any) -> Floats:
        """From (rows, points x any) to (places, points x any)."""
        program, columns, matrix = self._ways[kind]
        count = predictor.shape[1] // len(given.log_mass)
        values = {name: x.astype(kind).repeat(count) for name, x in given.point.items()}
        [cells] = program(values | columns | {PREDICTOR.value: predictor.astype(kind, copy=False)})
        return np.asarray(matrix @ cells)

    def kind(self, given: Given, predictor: Floats) -> Any:
        """The precision that is needed about this (rows, points) predictor."""
        double, single = (self(given, predictor, kind) for kind in self._ways)
        return np.float32 if np.abs(double - single).sum(axis=0).max() < ROUNDING else np.float64


class Particles:
    """`nodes` is the size of each group's rule, and `drawn` how many scores are drawn instead."""

    def __init__(self, block: Block) -> None:
        self.block, layout = block, block.layout
        self.nodes, self._generator = RULES.get(layout.width, (1, 1))
        self.drawn = layout.dense if self.nodes > 1 else layout.size
        self._groups = layout.groups if self.nodes > 1 else 0
        self._component = component = _components(block, self.drawn)
        count = int(component.max()) + 1
        self._mirror = np.where((component[: self.drawn] == 0) & (count > 1), 1.0, -1.0)
        self._of_scores = adder(component[: self.drawn], count)
        self._of_groups = adder(component[self.drawn :][: self._groups], count)
        self._terms: list[tuple[bool, _Sums]] = []
        for rows in block.terms:
            positions = rows.forms.positions
            if main := [at for at in positions if at[0] >= self.drawn]:
                sums = _Sums(rows, (main[0] - layout.dense) % self._groups, self._groups)
            else:
                each = [np.zeros(rows.forms.rows, dtype=int), *(component[x] for x in positions)]
                sums = _Sums(rows, np.max(each, axis=0), count)
            self._terms.append((bool(main), sums))

    def __call__(
        self, given: Given, shifts: Floats, pairs: int, draws: int, rng: np.random.Generator
    ) -> Drawn:
        """A Latin hypercube of `pairs` at each point, moved by (drawn, points) uniform `shifts`.

        At least that many `draws` are made from them.
        """
        drawn, points = self.drawn, len(given.log_mass)
        normal = special.ndtri(_strata(shifts, pairs, rng))
        scale = math.sqrt(STRETCH * math.sqrt(max(drawn, 1)))
        growth = np.exp(normal / scale)
        stretched = scale / 2 * (growth - 1 / growth)
        noise = np.zeros((self.block.layout.size, points, 2 * pairs))
        noise[:drawn] = np.dstack([stretched, self._mirror[:, None, None] * stretched])
        scores = given.mode + given.factor.colour(noise)
        logs = (normal**2 / 2 + np.log((growth + 1 / growth) / 2)).sum(axis=0)
        ratios = np.exp(logs - np.einsum("mps,mps->ps", stretched, stretched) / 2)
        logs += (given.constant - given.factor.log_determinant / 2)[:, None]
        offsets, lengths = self._rule(given, rng)
        parts, running = self._weighed(given, scores, offsets, lengths)
        both = np.logaddexp(parts[..., :pairs], parts[..., pairs:])
        logs += (both - math.log(2)).sum(axis=0)
        picks, shares = _sides(logs, np.exp(parts[..., pairs:] - both), draws, rng)
        return Drawn(self._picked(scores, picks, offsets, running, rng), shares, logs, ratios)

    def _weighed(
        self, given: Given, scores: Floats, offsets: Floats, lengths: Floats
    ) -> tuple[Floats, Floats]:
        """Each component's (points, particles) log mass, and running sums over the groups' nodes.

        Here points and particles share one axis, since NumPy is slow along a short one.
        """
        drawn, count = self.drawn, scores.shape[2]
        flat, prior = scores.reshape(len(scores), -1), self.block.prior[:, None] / -2
        centres = [design(given.mode)[..., 0] for design in given.designs]
        kinds = [sums.kind(given, x) for (_, sums), x in zip(self._terms, centres, strict=True)]
        kind = np.result_type(np.float32, *kinds)

        def spread(nodes_last: Floats) -> Floats:
            return nodes_last.transpose(2, 0, 1).astype(kind, order="C")

        parts = self._of_scores @ (prior[:drawn] * flat[:drawn] ** 2)
        own, main = spread(lengths).repeat(count, axis=2), flat[drawn:].astype(kind)
        for node, moved in zip(own, spread(offsets[drawn:]), strict=True):
            squares = (main + moved.repeat(count, axis=1)) ** 2 * prior[drawn:].astype(kind)
            for each in np.split(squares, self.block.layout.width or 1):
                node += each
        for (by_group, sums), design, way in zip(self._terms, given.designs, kinds, strict=True):
            predictor = design(scores).reshape(design.forms.rows, -1).astype(kind)
            if not by_group:
                parts += sums(given, predictor, way)
                continue
            for node, moved in zip(own, spread(design.times(offsets)), strict=True):
                node += sums(given, predictor + moved.repeat(count, axis=1), way)
        top = np.fmax.reduce(own, axis=0)
        for n, node in enumerate(own):
            np.exp(np.fmax(node - top, FAINTEST), out=node)
            node += own[n - 1] if n else 0
        parts += self._of_groups @ (top + np.log(own[-1]))
        return parts.reshape(-1, *scores.shape[1:]), own

    def _picked(
        self,
        scores: Floats,
        picks: Ints,
        offsets: Floats,
        running: Floats,
        rng: np.random.Generator,
    ) -> Floats:
        """The scores of the picked particles, with a node of each group by the `running` sums."""
        (size, points, count), groups = scores.shape, self._groups
        at = picks[self._component] + count * np.arange(size * points).reshape(size, points, 1)
        scores = scores.take(at)
        if groups:
            at = at[-groups:] - (size - groups) * points * count
            running = running.reshape(self.nodes, -1).take(at, axis=1)
            levels = _strata(rng.random((groups, points)), picks.shape[2], rng) * running[-1]
            nodes = (running[:-1] < levels.astype(running.dtype)).sum(axis=0, dtype=np.int16)
            nodes = np.tile(nodes, (self.block.layout.width, 1, 1))
            scores[self.drawn :] += np.take_along_axis(offsets[self.drawn :], nodes, axis=2)
        return np.asarray(scores)

    def _rule(self, given: Given, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """What each node adds to the (scores, points, nodes), and its log length in each group."""
        layout, points, nodes = self.block.layout, len(given.log_mass), self.nodes
        steps = np.outer(self._generator ** np.arange(layout.width), np.arange(nodes)) / nodes
        levels = steps[:, None, None] + rng.random((layout.width, self._groups, points, 1))
        levels -= np.floor(levels)
        below, above = np.log(levels), np.log(1 - levels)
        offsets = np.zeros((layout.size, points, nodes))
        if self._groups:
            moved = np.einsum("bagp,bgpj->agpj", given.factor.own, NODE_SCALE * (below - above))
            offsets[layout.dense :] = moved.reshape(-1, points, nodes)
        lengths = math.log(NODE_SCALE / math.sqrt(2 * math.pi)) - below - above
        return offsets, lengths.sum(axis=0) - math.log(nodes)


def _components(block: Block, drawn: int) -> Ints:
    """Each score's component, where the shared ones have 0. So have all, unless the drawn split."""
    layout, scores = block.layout, np.arange(block.layout.size)
    main = scores[layout.dense :]
    links = [(main, np.tile(main[: layout.groups], layout.width))]
    for rows in block.terms:
        links += pairwise(at for at in rows.forms.positions if at[0] >= layout.shared)
    ends = np.hstack(links)
    graph = sparse.coo_array((np.ones(ends.shape[1]), tuple(ends)), (layout.size, layout.size))
    labels = connected_components(graph, directed=False)[1]
    if len(np.unique(labels[layout.shared : drawn])) < 2:
        return 0 * scores
    return np.append(0 * scores[: layout.shared], labels[layout.shared :] + 1 - layout.shared)


def _strata(shifts: Floats, count: int, rng: np.random.Generator) -> Floats:
    """For each uniform shift, that many evenly spread levels in an order of their own."""
    order = rng.permuted(np.broadcast_to(np.arange(count), (*shifts.shape, count)), axis=-1)
    return (order + shifts[..., None]) / count


def _sides(
    logs: Floats, second: Floats, draws: int, rng: np.random.Generator
) -> tuple[Ints, Floats]:
    """(components, points, draws) particles, and each draw's share of its point.

    `second` is each component's chance of a pair's second side. A lone one needs no lot.
    """
    pairs, weights = logs.shape[1], special.softmax(np.fmax(logs, -1e300), axis=1)
    if len(second) == 1:
        weights = np.hstack([weights * (1 - second[0]), weights * second[0]])
    turns = -(-draws // weights.shape[1])
    picks = np.tile(np.arange(weights.shape[1]), (len(second), len(logs), turns))
    if len(second) > 1:
        levels = _strata(rng.random(second.shape[:2]), turns * pairs, rng)
        picks += pairs * (levels < np.tile(second, turns))
    return picks, np.nan_to_num(np.tile(weights, turns) / turns)
