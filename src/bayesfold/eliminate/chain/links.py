"""The times of a chain, and the Normal steps that join one to the next."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from bayesfold.arrays import Floats, Ints
from bayesfold.eliminate.names import Index
from bayesfold.model.expression import ZERO
from bayesfold.model.moving import GAP, Drifting
from bayesfold.model.program import Program
from bayesfold.observations.dates import as_days, is_dated

VARIANCES = 1e-200, 1e200  # a step's variance is held within these, so that it can be inverted


def times_of(index: Index) -> Floats:
    """Rising. A date counts days since 1970."""
    column = index.labels.to_series()
    return as_days(column) if is_dated(column) else column.cast(float).to_numpy()


@dataclass(frozen=True)
class Links:
    """The prior of some chains' distances from their centres, at some points.

    The first has a (chains, points) `precision`. Each later one is `factor` times the one before,
    plus noise of that `variance`, both (chains, points, gaps).
    """

    precision: Floats
    factor: Floats
    variance: Floats

    def take(self, points: Ints) -> Links:
        return Links(self.precision[:, points], self.factor[:, points], self.variance[:, points])

    def _steps(self, x: Floats) -> Floats:
        return x[..., 1:] - self.factor * x[..., :-1]

    def squares(self, x: Floats) -> Floats:
        """x' Q x at each point, for the prior precision Q and (chains, points, times) x."""
        steps = self._steps(x)
        later = np.vecdot(steps, steps / self.variance)
        return np.asarray((later + self.precision * x[..., 0] ** 2).sum(axis=0))

    def times(self, x: Floats) -> Floats:
        """Q x."""
        pulls = self._steps(x) / self.variance
        found = np.concatenate([self.precision[..., None] * x[..., :1], pulls], axis=-1)
        found[..., :-1] -= self.factor * pulls
        return found


class Steps:
    """Works out the `Links` of these chains. What a gap's length decides is done once for each."""

    def __init__(self, laws: Sequence[Drifting], times: Floats) -> None:
        self._gaps, self._kind, self._counts = np.unique(np.diff(times), False, True, True)
        self._program = Program(
            *(x for law in laws for x in (law.precision, law.factor, law.noise))
        )
        self._shape, self.times = (len(laws), 3), times
        self.flat = sum(law.precision is ZERO for law in laws)

    def at(self, point: Mapping[str, Floats], count: int) -> tuple[Links, Floats]:
        """With the log determinant of the steps' covariance."""
        values = {name: x[:, None] for name, x in point.items()}
        zeros = np.zeros((count, len(self._gaps) + 1))
        parts = self._program(values | {GAP.value: np.append(self._gaps, 1.0)})
        table = np.reshape([x + zeros for x in parts], (*self._shape, *zeros.shape))
        factor, variance = table[:, 1, :, :-1], np.clip(table[:, 2, :, :-1], *VARIANCES)
        log_determinant = np.log(variance).sum(axis=0) @ self._counts
        shape = len(table), count, len(self._kind)
        factor, variance = (
            np.broadcast_to(x, shape) if len(self._gaps) == 1 else x[..., self._kind]
            for x in (factor, variance)
        )
        return Links(table[:, 0, :, 0], factor, variance), log_determinant
