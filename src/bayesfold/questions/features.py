"""Steps, bumps and waves in an expression, which may fall between the points of a point set."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from bayesfold.arrays import Floats
from bayesfold.integrate.weighted_points import WeightedPoints
from bayesfold.model.continuous import STUDENT_CDF
from bayesfold.model.expression import MINUS_INFINITY, ONE, ZERO, Expr, column, substitute, walk
from bayesfold.model.functions import exp
from bayesfold.model.model import is_opaque
from bayesfold.model.operations import COMPARISONS
from bayesfold.model.program import Program, evaluate

RAMP = 2.0  # a logistic or the like rises while its argument is within about this of 0
FAST_PHASE = 2.0  # radians of sd, past which a rule's even steps may keep time with a wave
NARROW = 0.15  # a feature that covers less of the belief than this may be missed by a search
MIDDLE = column("#middle")
_LINEAR = frozenset(["add", "sub", "neg", "mul", "times", "where"])
_FOLDS = frozenset(["square", "residual", "abs"])

Kind = Literal["step", "ramp", "bump", "wave"]


@dataclass(frozen=True)
class Feature:
    """It lies where `place` vanishes, or for a wave repeats with it.

    Putting each of `extremes` for `node` shows how much it matters.
    """

    kind: Kind
    node: Expr
    place: Expr
    extremes: tuple[Expr, ...]


def features_in(expression: Expr) -> Iterator[Feature]:
    nodes = [node for node in walk(expression) if node.parameters]
    # A square makes a bump only inside some further function.
    bending = [node for node in nodes if node.op not in _LINEAR | _FOLDS]
    bent = set(walk(*(arg for n in bending for arg in (n.args[1:] if n.op == "div" else n.args))))
    for node in nodes:
        if node.op in COMPARISONS:
            yield Feature("step", node, node.args[0] - node.args[1], (ONE, ZERO))
        elif node.op in ("minimum", "maximum"):
            yield Feature("step", node, node.args[0] - node.args[1], node.args)
        elif node.op == "abs":
            yield Feature("step", node, node.args[0], (node.args[0], -node.args[0]))
        elif node.op in ("sin", "cos"):
            yield Feature("wave", node, node.args[0], (ONE, ZERO))
        elif node.op in ("logistic", "Phi", "arctan"):
            yield Feature("ramp", node, node.args[0], (ONE, ZERO))
        elif node.value is STUDENT_CDF:  # its long tail is smooth enough to hide the ramp
            yield Feature("ramp", node, node.args[0], (ZERO, MINUS_INFINITY))
        elif node.value is np.arctan2:  # and so is Cauchy's
            yield Feature("ramp", node, node.args[1] / node.args[0], (ONE, ZERO))
        if node.op in _FOLDS and node in bent:
            yield Feature("bump", node, node.args[0], (node, ZERO))


@dataclass(frozen=True, eq=False)
class Features:
    """Those of `expression`, or if that is a `logarithm`, of its exponential."""

    expression: Expr
    logarithm: bool = False

    @cached_property
    def _each(self) -> list[Feature]:
        return list(features_in(self.expression))

    def places(self, *kinds: Kind) -> list[Expr]:
        return [each.place for each in self._each if each.kind in kinds]

    def _probe(self, feature: Feature, place: Expr) -> Program:
        """Computes the `place` to which the feature is moved, and how much the feature matters."""
        one, other = (substitute(self.expression, {feature.node: x}) for x in feature.extremes)
        effect = exp(one) - exp(other) if self.logarithm else one - other
        return Program(place, substitute(effect, {feature.place: place}))

    @cached_property
    def _probes(self) -> list[tuple[Feature, Program]]:
        opaque = is_opaque(self.expression)  # a user's function may not take the extreme values
        return [] if opaque else [(each, self._probe(each, each.place)) for each in self._each]

    def missed(
        self, weighted: WeightedPoints, values: Mapping[str, Floats], outside: bool
    ) -> Floats | float:
        """For each query, about how much of the average the point set may not show.

        A feature that lies beyond all of a sample's points counts only if `outside`.
        """
        amount: Floats | float = 0.0
        for feature, program in self._probes:
            place, size, shape = _probed(feature.kind, program, weighted, values)
            if feature.kind == "wave":
                amount += size * _aliased(weighted, place)
            else:
                lone = feature.kind == "step" and len(self._probes) == 1
                hidden = feature.kind == "step" or ~weighted.resolves(shape)
                amount += size * hidden * _share_at(weighted, place, outside, lone)
        return amount

    def marks(self, weighted: WeightedPoints, values: Mapping[str, Floats]) -> Iterator[Expr]:
        """The places of the ramps and bumps that would be narrow even in the points' middle."""
        for feature, _ in self._probes:
            if feature.kind in ("ramp", "bump"):
                place = feature.place
                offset, scale = place.args if place.op == "div" else (place, ONE)
                middle = (evaluate(offset, values) * weighted.weights).sum(axis=-1, keepdims=True)
                program = self._probe(feature, (offset - MIDDLE) / scale)
                *_, shape = _probed(
                    feature.kind, program, weighted, {**values, MIDDLE.value: middle}
                )
                if (shape @ weighted.weights < NARROW).any():
                    yield place


def _probed(
    kind: Kind, program: Program, weighted: WeightedPoints, values: Mapping[str, Floats]
) -> tuple[Floats, Floats, Floats]:
    """A feature's (queries, n) place, its mean effect, and from 0 to 1 how near each point is."""
    place, effect = (np.atleast_2d(x + 0 * weighted.weights) for x in program(values))
    effect = np.nan_to_num(np.abs(effect), posinf=0)
    size = effect @ weighted.weights
    distance = (place / RAMP) ** 2 if kind == "ramp" else 2 * effect / size[:, None]
    return place, size, np.fmax(1 - distance, 0)


def _aliased(weighted: WeightedPoints, phase: Floats) -> Floats:
    variance = (phase - (phase @ weighted.weights)[:, None]) ** 2 @ weighted.weights
    return np.where(variance < FAST_PHASE**2, 0.0, weighted.smooth_only)


def _share_at(weighted: WeightedPoints, place: Floats, outside: bool, lone: bool) -> Floats:
    """The most mass that may lie unseen where `place` vanishes."""
    weights = weighted.weights
    share = np.minimum((place > 0) @ weights, (place <= 0) @ weights)
    # A sample shows what lies on both sides. Only a second feature could hide a window there.
    shown = (share > weighted.unseen_share) & lone
    if outside or weighted.smooth_only:
        share += weights[np.nan_to_num(np.abs(place), nan=np.inf).argmin(axis=1)]
    return np.asarray(
        share if weighted.smooth_only else np.minimum(share, weighted.unseen_share) * ~shown
    )
