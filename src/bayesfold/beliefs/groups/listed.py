"""Many groups' posteriors over the same finite set of hypotheses."""

import numpy as np

from bayesfold.arrays import Floats
from bayesfold.integrate.enumerated import all_cells
from bayesfold.integrate.finite import Update
from bayesfold.integrate.posterior import Posterior
from bayesfold.integrate.problem import View, Work
from bayesfold.integrate.refusals import impossible
from bayesfold.integrate.targets.target import ModelTarget
from bayesfold.laws.law import Law
from bayesfold.laws.tables import Tables
from bayesfold.threads import quietly

CELL_COST = 200.0  # nanoseconds charged for keeping one probability, which also bounds the memory


class Listed(Posterior):
    """One finite update for each member of the target."""

    method = "exact"

    @quietly
    def __init__(self, target: ModelTarget, work: Work) -> None:
        self.axes, self.dimensions = target.axes, len(target.axes)
        self.cells = all_cells(self.axes)
        work.charge(0, 0, CELL_COST * target.size * self.cells.shape[1])
        points = np.array([a.coordinate(x) for a, x in zip(self.axes, self.cells, strict=True)])
        logs = View.of(target, work)(np.broadcast_to(points, (target.size, *points.shape)))
        update = Update(np.zeros(1), logs)
        self.log_mass, self._error = np.asarray(update.log_evidence), np.asarray(update.error)
        self.weights = np.exp(update.log_posterior)
        names = ", ".join(target.model.names)
        undefined = f"The likelihood is undefined at some value of {names}. Narrow the prior."
        self.failures = {
            int(member): impossible(names) if self.log_mass[member] == -np.inf else undefined
            for member in np.flatnonzero(~np.isfinite(self.log_mass))
        }

    @property
    def evaluations(self) -> int:
        return int(self.weights.size)

    def error(self) -> Floats:
        return self._error

    def marginal(self, axis: int) -> Law:
        values = [np.unique(each) for each in self.cells]
        table = self.weights.reshape(-1, *map(len, values))
        others = tuple(n + 1 for n in range(self.dimensions) if n != axis)
        return Tables(self.axes[axis].name, values[axis], table.sum(axis=others))
