"""An expression in two times of one chain, such as their difference.

It is a contrast in the later value alone, with the earlier one among the shared parameters.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bayesfold.arrays import Floats, Ints
from bayesfold.eliminate.chain.states import States
from bayesfold.eliminate.chain.trellis import Trellis
from bayesfold.eliminate.conditionals import Conditionals, runs
from bayesfold.eliminate.scalar.integrated import Patch, Patched
from bayesfold.integrate.weighted_points import WeightedPoints
from bayesfold.laws.law import Law, Moments
from bayesfold.questions.averages import Averager
from bayesfold.questions.conditional.contrasts import MOST_POINTS, Contrast, Rung, Tile
from bayesfold.questions.conditional.levels import Joint
from bayesfold.questions.conditional.refinement import Refinement
from bayesfold.questions.question import Question
from bayesfold.replayed import Replayed
from bayesfold.threads import quietly


class _Onward(Conditionals):
    """One member: the value at the time `end`, if it has moved from the last of the `shared`."""

    size, tile = 1, MOST_POINTS

    def __init__(self, states: States, name: str, start: int, end: int) -> None:
        self.states, self.start, self.end = states, start, end
        self.shared, self.axis = (*states.shared, name), states.axis
        self.law_cost, self.law_error = states.law_cost, states.law_error

    def _parts(self, points: Floats) -> Iterator[tuple[Ints, Trellis, Ints]]:
        distinct, position = runs(points[:-1])
        for part, trellis in self.states.chain.trellises(distinct, self.states.law_resolution):
            rows = np.arange(*np.searchsorted(position, [part.start, part.stop]))
            yield rows, trellis, position[rows] - part.start

    def staying(self, points: Floats) -> Floats:
        each = self._parts(points)
        return np.hstack([t.staying(self.start, self.end, n, points[-1, at]) for at, t, n in each])

    def law(self, kinds: Ints, points: Floats) -> Law:
        patches = [
            Patch(at, trellis.onward(self.start, self.end, owners, points[-1, at]), np.zeros(1))
            for at, trellis, owners in self._parts(points)
        ]
        return Patched(self.axis, points.shape[1], patches)

    def moments(self, kinds: Ints, points: Floats) -> tuple[Moments, Floats]:
        law = self.law(kinds, points)
        return Moments(law.mean(), law.sd()), np.zeros(points.shape[1])


@dataclass(frozen=True)
class _Tied(Rung):
    """With the chance `staying`, the two values are one, and the expression is `tied`."""

    staying: Floats
    tied: Floats

    def _below(self, tile: Tile, x: float) -> Floats:
        return self.staying * (self.tied <= x) + (1 - self.staying) * super()._below(tile, x)


class TwoTimes(Contrast):
    """`times` has the position of each of the two names."""

    smooth = False

    def __init__(
        self,
        question: Question,
        averager: Averager,
        states: States,
        times: dict[str, int],
        refinement: Refinement,
    ) -> None:
        first, last = sorted(times, key=times.__getitem__)
        self._onward = _Onward(states, first, times[first], times[last])
        rules = Joint(
            refinement.posterior, Replayed(refinement.rungs), states, np.array([times[first]])
        )
        super().__init__(question, averager, self._onward, {last: 0}, Replayed(rules.point_sets))

    def _rung(self, cloud: WeightedPoints) -> Rung | None:
        if (rung := super()._rung(cloud)) is None:
            return None
        points = rung.cloud.points
        values = dict(zip(self._onward.shared, points, strict=True)) | {rung.name: points[-1]}
        [tied] = rung.program(values)
        if self.question.guarded.op == "<=":  # an event counts as true above 0
            tied = np.nextafter(tied, np.inf)
        return _Tied(**vars(rung), staying=self._onward.staying(points), tied=tied)

    @quietly
    def quantile(self, members: Ints, q: Floats) -> Floats:
        """A difference is exactly 0 if there was no jump, and no search would land on that."""
        found, rung = np.full(len(q), np.nan), next(iter(self._rungs), None)
        if isinstance(rung, _Tied) and rung.staying.any() and np.ptp(rung.tied) == 0:
            [atom] = rung.tied[:1]
            low, high = self._tail(np.array([np.nextafter(atom, -np.inf), atom]), False)
            found[(low < q) & (q <= high)] = atom
        if (rest := np.isnan(found)).any():
            found[rest] = super().quantile(members[rest], q[rest])
        return found
