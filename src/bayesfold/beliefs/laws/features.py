"""Steps, bumps and waves in an expression, which may fall between the points of a cloud."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesfold.arrays import Floats
from bayesfold.integrate.cloud import Cloud
from bayesfold.model.expression import ONE, ZERO, Expr, substitute, walk
from bayesfold.model.functions import exp
from bayesfold.model.model import is_opaque
from bayesfold.model.operations import COMPARISONS
from bayesfold.model.program import Program

ENOUGH_POINTS = 16  # on a feature, for the replicates' disagreement to show its error
FAST_PHASE = 2.0  # radians of sd, past which a rule's even steps may keep time with a wave
_LINEAR = frozenset(["add", "sub", "neg", "mul", "times", "where"])
_FOLDS = frozenset(["square", "residual", "abs"])


@dataclass(frozen=True, eq=False)
class Features:
    """Those of `expression`, or if that is a `logarithm`, of its exponential."""

    expression: Expr
    logarithm: bool = False

    @cached_property
    def steps(self) -> list[Expr]:
        """The comparisons."""
        return [n for n in walk(self.expression) if n.op in COMPARISONS and n.parameters]

    @cached_property
    def folds(self) -> list[Expr]:
        """The squares and absolute values that a further function may turn into a bump."""
        nodes = [n for n in walk(self.expression) if n.op not in _LINEAR | _FOLDS]
        bent = [arg for n in nodes for arg in (n.args[1:] if n.op == "div" else n.args)]
        return [n for n in walk(*bent) if n.op in _FOLDS and n.parameters]

    @property
    def marks(self) -> list[Expr]:
        """What vanishes at the top of each bump."""
        return [fold.args[0] for fold in self.folds]

    @cached_property
    def waves(self) -> list[Expr]:
        return [n for n in walk(self.expression) if n.op in ("sin", "cos") and n.parameters]

    @property
    def phases(self) -> list[Expr]:
        return [wave.args[0] for wave in self.waves]

    def _with(self, node: Expr, value: Expr) -> Expr:
        changed = substitute(self.expression, {node: value})
        return exp(changed) if self.logarithm else changed

    @cached_property
    def _probes(self) -> list[tuple[Expr, Program]]:
        """Each feature, with what marks its place and how much it can change the expression."""
        if is_opaque(self.expression):  # a user's function may not take the altered values
            return []
        trials = [(node, node.args[0] - node.args[1], ONE, ZERO) for node in self.steps]
        trials += [(node, node.args[0], node, ZERO) for node in self.folds]
        trials += [(node, node.args[0], ONE, ZERO) for node in self.waves]
        return [
            (node, Program(place, self._with(node, one) - self._with(node, other)))
            for node, place, one, other in trials
        ]

    def missed(self, cloud: Cloud, values: Mapping[str, Floats], outside: bool) -> Floats | float:
        """For each query, about how much of the average the cloud may not show.

        A feature that lies beyond all of a sample's points counts only if `outside`.
        """
        amount: Floats | float = 0.0
        weights = cloud.weights
        for node, program in self._probes:
            place, effect = (np.atleast_2d(x + 0 * weights) for x in program(values))
            effect = np.nan_to_num(np.abs(effect), posinf=0)
            size = effect @ weights
            if node in self.waves:
                variance = (place - (place @ weights)[:, None]) ** 2 @ weights
                amount += size * (cloud.smooth_only & ~(variance < FAST_PHASE**2))
                continue
            above = place > 0
            if node in self.folds:  # the points near the bump's top
                hits = (effect < size[:, None] / 2).sum(axis=1)
            else:  # a sample is fair to a step with points on both sides, but a rule never is
                sides = [((effect > 0) & side).sum(axis=1) for side in (above, ~above)]
                hits = np.minimum(*sides) * (not cloud.smooth_only)
            share = np.minimum(above @ weights, ~above @ weights)
            if outside or cloud.smooth_only:
                share += weights[np.nan_to_num(np.abs(place), nan=np.inf).argmin(axis=1)]
            share = share if cloud.smooth_only else np.minimum(share, cloud.unseen_share)
            amount += size * share * (hits < ENOUGH_POINTS)
        return amount
