"""Importance sampling of a block whose rows are not Normal, at some values of the rest.

The dense scores are drawn from the Normal approximation. Given those, the main effect's groups are
independent, so each is summed over a small, randomly shifted rule. Every weight is unbiased.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesfold.arrays import Floats
from bayesfold.eliminate.block.block import Block, Given
from bayesfold.eliminate.block.design import adder

# By the main effect's width: the size and the generator of a Korobov rule. Wider ones are drawn.
RULES = {1: (9, 1), 2: (55, 34), 3: (307, 71)}
LEAST_DRAWS, PARTICLES_FOR_A_DRAW = 8, 2  # at each point
NODE_SCALE = 1.8  # a node is this times the logit of its level, so the rule has exponential tails
STRETCH = 3.0  # times the root of the scores drawn: their longer tails then cost a tenth of them


@dataclass(frozen=True)
class Drawn:
    """Equally weighted (scores, points, draws), and the (points, particles) weights they came from.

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

    def __call__(self, given: Given, pairs: int, rng: np.random.Generator) -> Drawn:
        block, drawn, points = self.block, self.drawn, len(given.log_mass)
        normal = rng.standard_normal((drawn, points, pairs))
        scale = math.sqrt(STRETCH * math.sqrt(max(drawn, 1)))
        noise = np.zeros((block.layout.size, points, 2 * pairs))
        noise[:drawn, :, ::2] = scale * np.sinh(normal / scale)
        noise[:drawn, :, 1::2] = -noise[:drawn, :, ::2]
        scores, prior = given.mode + given.factor.colour(noise), block.prior / -2
        logs = (normal**2 / 2 + np.log(np.cosh(normal / scale))).sum(axis=0).repeat(2, axis=1)
        ratios = np.exp(logs - np.einsum("mps,mps->ps", noise, noise) / 2)
        logs += np.einsum("m,mps,mps->ps", prior[:drawn], scores[:drawn], scores[:drawn])
        logs += (given.constant - given.factor.log_determinant / 2)[:, None]
        offsets, own = self._rule(given, rng)
        # Arrays of groups or rows have the nodes first, so that sums over them are quick.
        main = (scores[drawn:] + offsets[drawn:].transpose(2, 0, 1)[..., None]) ** 2
        main *= prior[drawn:, None, None]
        own = own[..., None] + main.reshape(
            self.nodes, block.layout.width, *own.shape[1:], 2 * pairs
        ).sum(axis=1)
        for rows, design, by_group in zip(block.terms, given.designs, self._by_group, strict=True):
            predictor = design(scores)
            if by_group is None:
                logs += rows.run(rows.density, given.point, predictor)[0].sum(axis=0)
                continue
            for node, moved in zip(own, design.times(offsets).transpose(2, 0, 1), strict=True):
                [cells] = rows.run(rows.density, given.point, predictor + moved[..., None])
                node += (by_group @ cells.reshape(len(cells), -1)).reshape(node.shape)
        top = np.fmax.reduce(own, axis=0)
        running = np.exp(np.fmax(own - top, -200))
        for node in range(1, self.nodes):
            running[node] += running[node - 1]
        logs += (top + np.log(running[-1])).sum(axis=0)
        return Drawn(self._resampled(scores, logs, offsets, running, rng), logs, ratios)

    def _resampled(
        self,
        scores: Floats,
        logs: Floats,
        offsets: Floats,
        running: Floats,
        rng: np.random.Generator,
    ) -> Floats:
        """Stratified picks of the particles, and of each group's node, by their `running` sums."""
        points, count = len(logs), max(LEAST_DRAWS, logs.shape[1] // PARTICLES_FOR_A_DRAW)
        sums = np.exp(np.fmax(logs - logs.max(axis=1, keepdims=True), -200)).cumsum(axis=1)
        levels = (np.arange(count) + rng.random((points, 1))) / count
        picked = (
            slice(None),
            np.arange(points)[:, None],
            (sums[:, None, :-1] < (levels * sums[:, -1:])[..., None]).sum(axis=2),
        )
        scores, running = scores[picked], running[:, *picked]
        levels = (rng.permutation(count) + rng.random((*running.shape[1:3], 1))) / count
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
