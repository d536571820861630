"""Normal rows: a Gaussian block whose main effect is one or more chains in the same times."""

import math
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesfold.arrays import Floats
from bayesfold.eliminate.block.block import Block
from bayesfold.eliminate.block.cholesky import Factor, remaining
from bayesfold.eliminate.block.design import Design, Layout
from bayesfold.eliminate.block.precision import Weights
from bayesfold.eliminate.chain.links import Steps, times_of
from bayesfold.eliminate.chain.reduction import Reduction
from bayesfold.eliminate.names import Indexes
from bayesfold.errors import InferenceError, Unsuited
from bayesfold.model.expression import ONE, ZERO
from bayesfold.model.model import Model
from bayesfold.model.moving import Drifting, Reverting
from bayesfold.observations.plan import Plan
from bayesfold.observations.summary import Summary

MOST_LINKS = 20_000_000  # moving values times other coefficients: 160 MB at each point
_UNLINKED = Reverting.about(ZERO, ONE, ZERO)  # the scores of an ordinary effect for each time


def _by_time(main: Floats, layout: Layout) -> Floats:
    """From (main scores, points, any) to (chains, any, points, times)."""
    return main.reshape(layout.width, layout.groups, *main.shape[1:]).transpose(0, 3, 2, 1)


def _by_score(values: Floats) -> Floats:
    """The inverse of `_by_time`."""
    width, columns, points, times = values.shape
    return values.transpose(0, 3, 2, 1).reshape(width * times, points, columns)


@dataclass(frozen=True, kw_only=True)
class _ChainFactor(Factor):
    chain: Reduction

    def _own(self, main: Floats, transposed: bool) -> Floats:
        solve = self.chain.colour if transposed else self.chain.whiten
        return _by_score(solve(_by_time(main, self.layout)))

    @cached_property
    def within(self) -> Floats:
        return self.chain.covariances()[0].swapaxes(2, 3)

    def variances(self, designs: Sequence[Design]) -> Floats:
        """A lone form may span several times, between which `within` knows no covariance."""
        if all(each.forms.rows == 1 for each in designs):
            return np.vstack([(self.whitened(each) ** 2).sum(axis=0).T for each in designs])
        return super().variances(designs)


class Banded(Block):
    """The scores of a moving parameter are its distances from its centre."""

    def __init__(
        self, model: Model, plan: Plan, summary: Summary, indexes: Indexes, names: Set[str]
    ) -> None:
        self.index = model.prior.moving[0].index
        super().__init__(model, plan, summary, indexes, names)
        own = [each for each in self.members if each.index == self.index]
        if not self.exact or not all(each.moves or each.distribution.proper for each in own):
            raise Unsuited
        layout = self.layout
        if (links := layout.width * layout.groups * layout.dense) > MOST_LINKS:
            raise InferenceError(
                f"{layout.groups:,} times with {layout.dense:,} coefficients and effects beside "
                f"them are too many: the limit for their product is {MOST_LINKS:,}. Use coarser "
                "times, merge rare labels, or give each label a series of its own with by()."
            )
        laws = [p.distribution if isinstance(p.distribution, Drifting) else _UNLINKED for p in own]
        self.steps = Steps(laws, times_of(indexes[self.index]))
        self.prior[layout.dense :] = 0.0
        self._constant -= (sum(p.moves for p in own) * layout.groups) * math.log(2 * math.pi) / 2
        self._constant += self.steps.flat * math.log(2 * math.pi) / 2 * bool(layout.groups)
        self.tile = max(1, min(self.tile, MOST_LINKS // (links + 1)))

    def _main(self, counts: Mapping[str, int]) -> str | None:
        return self.index if counts[self.index] else None

    @property
    def cost(self) -> float:
        layout = self.layout
        return super().cost + layout.groups * layout.width * (
            60.0 * layout.width + 20 * layout.dense
        )

    def height(
        self, point: Mapping[str, Floats], scores: Floats, predictors: list[Floats]
    ) -> Floats:
        found = super().height(point, scores, predictors)
        if not self.layout.width:
            return found
        links, log_determinant = self.steps.at(point, scores.shape[1])
        log_determinant -= np.log(np.where(links.precision > 0, links.precision, 1)).sum(axis=0)
        x = np.ascontiguousarray(_by_time(scores[self.layout.dense :], self.layout)[:, 0])
        return found - (links.squares(x) + log_determinant)[:, None] / 2

    def _pull(self, point: Mapping[str, Floats], scores: Floats) -> Floats:
        found, dense = super()._pull(point, scores), self.layout.dense
        if scores[dense:].any():
            links, _ = self.steps.at(point, scores.shape[1])
            x = _by_time(scores[dense:], self.layout)[:, 0]
            found[dense:] -= _by_score(links.times(x)[:, None])
        return found

    def _factor(
        self,
        point: Mapping[str, Floats],
        designs: Sequence[Design],
        weights: Sequence[Weights],
        count: int,
    ) -> Factor:
        layout = self.layout
        if not layout.width:
            return super()._factor(point, designs, weights, count)
        own, links, rest = self.precision.entries(designs, weights, count)
        chain = Reduction(self.steps.at(point, count)[0], own.swapaxes(2, 3))
        slopes = self.precision.filled(links).swapaxes(0, 1)
        white = _by_score(chain.whiten(_by_time(slopes, layout)))
        coupling = np.ascontiguousarray(white.swapaxes(0, 1))
        dense, log_determinant, rounding = remaining(rest, self.prior[: layout.dense], coupling)
        return _ChainFactor(
            layout,
            own,
            coupling,
            dense,
            chain.log_determinant + log_determinant,
            chain.rounding + rounding,
            chain=chain,
        )
