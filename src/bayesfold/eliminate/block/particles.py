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

from bayesfold.arrays import Floats, Ints
from bayesfold.eliminate.block.block import Block, Given
from bayesfold.eliminate.block.design import adder

# By the main effect's width: the size and the generator of a Korobov rule. Wider ones are drawn.
RULES = {1: (9, 1), 2: (55, 34), 3: (307, 71)}
LEAST_DRAWS = 8  # at each point
NODE_SCALE = 1.8  # a node is this times the logit of its level, so the rule has exponential tails
STRETCH = 3.0  # times the root of the scores drawn: their longer tails then cost a tenth of them


@dataclass(frozen=True)
class Drawn:
    """Equally weighted (scores, points, draws), and the (points, pairs) weights they came from.

    At a point the weights average to its mass. `ratios` are the weights that the Normal
    approximation would have, which average to 1.
    """

    scores: Floats
    log_weights: Floats
    ratios: Floats


class Particles:
    """`nodes` is the size of each group's rule, and `drawn` how many scores are drawn instead."""

    def __init__(self, block: Block) -> None:
        self.block, layout = block, block.layout
        self.nodes, self._generator = RULES.get(layout.width, (1, 1))
        self.drawn = layout.dense if self.nodes > 1 else layout.size
        mains = [[at for at in rows.forms.positions if at[0] >= self.drawn] for rows in block.terms]
        self._by_group = [
            adder((main[0] - layout.dense) % layout.groups, layout.groups) if main else None
            for main in mains
        ]
        self._component = component = _components(block, self.drawn)
        count = int(component.max()) + 1
        self._mirror = np.where((component[: self.drawn] == 0) & (count > 1), 1.0, -1.0)
        self._of_scores = adder(component[: self.drawn], count)
        self._of_groups = adder(component[self.drawn :][: layout.groups], count)
        self._of_rows = []
        for forms in (rows.forms for rows in block.terms):
            each = [np.zeros(forms.rows, dtype=int), *(component[at] for at in forms.positions)]
            self._of_rows.append(adder(np.max(each, axis=0), count))

    def __call__(self, given: Given, pairs: int, rng: np.random.Generator) -> Drawn:
        block, drawn, points = self.block, self.drawn, len(given.log_mass)
        normal = special.ndtri(_strata((drawn, points, pairs), rng))  # a Latin hypercube
        scale = math.sqrt(STRETCH * math.sqrt(max(drawn, 1)))
        noise = np.zeros((block.layout.size, points, 2 * pairs))
        noise[:drawn, :, ::2] = scale * np.sinh(normal / scale)
        noise[:drawn, :, 1::2] = self._mirror[:, None, None] * noise[:drawn, :, ::2]
        scores, prior = given.mode + given.factor.colour(noise), block.prior / -2
        logs = (normal**2 / 2 + np.log(np.cosh(normal / scale))).sum(axis=0)
        ratios = np.exp(logs - np.einsum("mps,mps->ps", noise[..., ::2], noise[..., ::2]) / 2)
        logs += (given.constant - given.factor.log_determinant / 2)[:, None]
        parts = _summed(self._of_scores, prior[:drawn, None, None] * scores[:drawn] ** 2)
        offsets, own = self._rule(given, rng)
        # Arrays of groups or rows have the nodes first, so that sums over them are quick.
        main = (scores[drawn:] + offsets[drawn:].transpose(2, 0, 1)[..., None]) ** 2
        main *= prior[drawn:, None, None]
        own = own[..., None] + main.reshape(
            self.nodes, block.layout.width, *own.shape[1:], 2 * pairs
        ).sum(axis=1)
        each = zip(block.terms, given.designs, self._by_group, self._of_rows, strict=True)
        for rows, design, by_group, by_component in each:
            predictor = design(scores)
            if by_group is None:
                parts += _summed(by_component, rows.run(rows.density, given.point, predictor)[0])
                continue
            for node, moved in zip(own, design.times(offsets).transpose(2, 0, 1), strict=True):
                [cells] = rows.run(rows.density, given.point, predictor + moved[..., None])
                node += _summed(by_group, cells)
        top = np.fmax.reduce(own, axis=0)
        running = np.exp(np.fmax(own - top, -200))
        for node in range(1, self.nodes):
            running[node] += running[node - 1]
        parts += _summed(self._of_groups, top + np.log(running[-1]))
        both = np.logaddexp(parts[..., ::2], parts[..., 1::2])
        logs += (both - math.log(2)).sum(axis=0)
        picks = _resampled(logs, np.exp(parts[..., 1::2] - both), rng)[self._component]
        return Drawn(self._picked(scores, picks, offsets, running, rng), logs, ratios)

    def _picked(
        self,
        scores: Floats,
        picks: Ints,
        offsets: Floats,
        running: Floats,
        rng: np.random.Generator,
    ) -> Floats:
        """The scores of the picked particles, with a node of each group by the `running` sums."""
        scores = np.take_along_axis(scores, picks, axis=2)
        running = np.take_along_axis(running, picks[None, self.drawn :][:, : len(running[0])], 3)
        levels = _strata(running.shape[1:], rng)
        nodes = np.tile(
            (running[:-1] < levels * running[-1]).sum(axis=0), (self.block.layout.width, 1, 1)
        )
        scores[self.drawn :] += np.take_along_axis(offsets[self.drawn :], nodes, axis=2)
        return scores

    def _rule(self, given: Given, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """What each node adds to the (scores, points, nodes), and its (nodes, groups, points) log
        length."""
        layout, points, nodes = self.block.layout, len(given.log_mass), self.nodes
        groups = layout.groups if nodes > 1 else 0
        steps = np.outer(self._generator ** np.arange(layout.width), np.arange(nodes)) / nodes
        levels = (steps[:, None, None] + rng.random((layout.width, groups, points, 1))) % 1
        lengths = NODE_SCALE / math.sqrt(2 * math.pi) / (levels * (1 - levels))
        offsets = np.zeros((layout.size, points, nodes))
        if groups:
            moved = np.einsum(
                "bagp,bgpj->agpj", given.factor.own, NODE_SCALE * special.logit(levels)
            )
            offsets[layout.dense :] = moved.reshape(-1, points, nodes)
        return offsets, (np.log(lengths).sum(axis=0) - math.log(nodes)).transpose(2, 0, 1)


def _summed(matrix: Any, cells: Floats) -> Floats:
    lines = cells.reshape(len(cells), math.prod(cells.shape[1:]))
    return np.reshape(matrix @ lines, (matrix.shape[0], *cells.shape[1:]))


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


def _strata(shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
    """Uniform levels, evenly spread along the last axis, in an order of their own on each line."""
    order = rng.permuted(np.broadcast_to(np.arange(shape[-1]), shape), axis=-1)
    return (order + rng.random((*shape[:-1], 1))) / shape[-1]


def _resampled(logs: Floats, second: Floats, rng: np.random.Generator) -> Ints:
    """(components, points, draws) particles: a pair by its weight, then each component's side."""
    count = max(LEAST_DRAWS, logs.shape[1])
    sums = np.exp(np.fmax(logs - logs.max(axis=1, keepdims=True), -200)).cumsum(axis=1)
    levels = _strata((len(logs), count), rng) * sums[:, -1:]
    pairs = (sums[:, None, :-1] < levels[..., None]).sum(axis=2)
    chances = np.take_along_axis(second, pairs[None], axis=2)
    return np.asarray(2 * pairs + (_strata(chances.shape, rng) < chances))
