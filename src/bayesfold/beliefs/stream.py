"""Follow a posterior row by row, by reweighting the last lattice with each new row alone.

This is only for models built to have one mode. The search for modes runs again whenever the
lattice no longer fits, the rows have grown by a quarter, or they have been surprising.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from bayesfold.arrays import Floats
from bayesfold.beliefs.inference import Inference
from bayesfold.integrate.quadrature.lattice import units
from bayesfold.integrate.quadrature.solve import Quadrature
from bayesfold.integrate.quadrature.waves import Reading, powers_of, read
from bayesfold.integrate.weighted_points import BOUNDARY_FACTOR
from bayesfold.laws.law import Moments
from bayesfold.model.program import Program
from bayesfold.threads import quietly

GROWTH = 0.25
USUAL_SURPRISE, MOST_SURPRISE = 4.0, 12.0  # e-folds below a typical row: for one, and in all
MAX_UNREAD = 32  # rows that may pass without a reading before the lattice is let go
STREAM_MARGIN = 0.1  # a lattice that is to be reused is made this much more accurate
REUSED_FROM = 20  # rows; with fewer, each one moves the posterior too far for that to pay

Row = Mapping[str, float]


@dataclass(frozen=True, eq=False)
class _Fixed:
    """What stays the same from row to row. `table` turns the nodes' weights into their sums."""

    points: Mapping[str, Floats]
    table: Floats
    origin: Floats
    unit: Floats
    row_density: Program
    typical: float
    tolerance: float
    rounding: float


@dataclass(frozen=True, eq=False)
class Followed:
    """A reweighted lattice. It may take `rows_left` more rows."""

    fixed: _Fixed
    log_weights: Floats
    log_mass: float
    rows_left: int
    surprise: float = 0.0
    reading: Reading | None = None
    error: float = 0.0

    @classmethod
    @quietly
    def of(cls, inference: Inference) -> Followed | None:
        posterior, model = inference.posterior, inference.model
        if (
            inference.axes != model.names
            or not isinstance(posterior, Quadrature)
            or len(posterior.core.hard)
        ):
            return None
        rivals = len(posterior.core.survey.rivalled)
        if (
            rivals
            or not inference.target.simple
            or inference.target.constrained
            or inference.plan.ceilings
        ):
            return None
        weighted, core, rows = posterior.nodes, posterior.core, float(inference.summary.rows[0])
        assert weighted is not None
        origin, unit = (each[0] for each in units(core.view, core.survey.best))
        waves = np.vstack([patch.nodes.waves for patch in core.fit.patches])
        probes = np.zeros((len(weighted.weights) - len(waves), waves.shape[1]))
        signs = np.column_stack([np.vstack([waves, probes]), np.asarray(weighted.boundary)])
        powers = powers_of(((weighted.points.T - origin) / unit).T[None])[0]
        fixed = _Fixed(
            dict(zip(model.names, weighted.points, strict=True)),
            np.minimum(powers[:, None] * signs.T, 1e300),
            origin,
            unit,
            Program(model.inline(model.likelihood.log_density)),
            inference.log_mass / max(rows, 1),
            inference.tolerance(1) / 2,
            float(posterior.first_error[0]),
        )
        log_weights = weighted.log_weights - np.log(np.exp(weighted.log_weights).sum())
        return cls(fixed, log_weights, inference.log_mass, int(GROWTH * rows))

    @quietly
    def after(self, row: Row) -> Followed | None:
        fixed = self.fixed
        log_weights = self.log_weights + fixed.row_density({**fixed.points, **row})[0]
        top = log_weights.max()
        sums = fixed.table @ np.exp(log_weights - top)
        reading = read(sums[None, :, :-1], len(fixed.unit))
        beyond = (
            BOUNDARY_FACTOR
            * np.abs(sums[:, -1]).max()
            / reading.total[0]
            / min(reading.sd.min() ** 2, 1)
        )
        error = reading.error[0] + beyond + fixed.rounding
        if not (self.rows_left and error <= fixed.tolerance):
            return None
        chance = top + math.log(reading.total[0])
        surprise = self.surprise + max(fixed.typical - chance - USUAL_SURPRISE, 0)
        if surprise > MOST_SURPRISE:
            return None
        return Followed(
            fixed,
            log_weights - chance,
            self.log_mass + chance,
            self.rows_left - 1,
            surprise,
            reading,
            error,
        )

    def moments_of(self, axis: int) -> Moments:
        assert self.reading is not None
        origin, unit = self.fixed.origin[axis], self.fixed.unit[axis]
        return Moments(origin + unit * self.reading.mean[:, axis], unit * self.reading.sd[:, axis])


@dataclass(frozen=True, eq=False)
class Trail:
    """The last posterior that was read, and the single rows that have come since."""

    start: Inference | Followed
    rows: tuple[Row, ...] = ()

    def extended(self, row: Row) -> Trail | None:
        return replace(self, rows=(*self.rows, row)) if len(self.rows) < MAX_UNREAD else None

    def follow(self) -> Followed | None:
        state = self.start if isinstance(self.start, Followed) else Followed.of(self.start)
        for row in self.rows:
            state = state and state.after(row)
        return state
