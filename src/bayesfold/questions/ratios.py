"""An average as a ratio of two integrals, for what no set of points can settle."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from bayesfold.arrays import Floats
from bayesfold.integrate.problem import Exhausted, Goal, Target, View, Work
from bayesfold.integrate.quadrature.integrand import INNOCENT
from bayesfold.integrate.quadrature.nested import integrate
from bayesfold.integrate.targets.breaks import BreakFinder
from bayesfold.model.expression import Expr, call, column, substitute
from bayesfold.model.functions import times
from bayesfold.observations.loglik import GROUP, Lookup
from bayesfold.questions.far import Outskirts, log_size
from bayesfold.questions.features import Features
from bayesfold.questions.tilted import Tilted

INTEGRATION_COST = 3e9  # nanoseconds allowed


@dataclass(frozen=True)
class Ratios:
    """For a `target` of this `log_mass`. No figure is to be cruder than `tolerance`.

    Lines are cut where one of `marks` vanishes.
    """

    target: Target
    log_mass: float
    tolerance: float
    outskirts: Callable[[], Outskirts]
    marks: Sequence[Expr]

    def averages(
        self,
        features: Features,
        rows: Mapping[str, Floats],
        sizes: Floats,
        floors: Floats,
        room: Floats,
    ) -> tuple[Floats, Floats] | None:
        """The averages, of about these `sizes`, to within `room`, and their errors.

        Each is taken only where the log density is above its entry in `floors`.
        """
        expression, logarithm = features.expression, features.logarithm
        # Member 0 is the posterior itself. A signed value v is (e^a - e^-a) / 2, for a = asinh(v).
        signs = np.append(0.0, np.repeat([1.0] if logarithm else [1.0, -1.0], len(sizes)))
        columns = {**rows, "#size": sizes}.items()
        each = {name: np.append(x[0], np.resize(x, len(signs) - 1)) for name, x in columns}
        lookups = {column(name): call(Lookup(x), GROUP) for name, x in each.items()}
        scaled = expression / column("#size")
        tilt = expression if logarithm else call(_arcsinh, scaled, log_size(scaled))
        tilt = times(call(Lookup(signs), GROUP), substitute(tilt, lookups))
        places = features.places("step"), self.marks, features.places("wave")
        edges, marks, phases = ([substitute(x, lookups) for x in kind] for kind in places)
        finder = BreakFinder(edges, marks, phases)
        floors = np.append(-np.inf, np.resize(floors, len(signs) - 1))
        view = View.of(Tilted(self.target, tilt, floors, finder), Work(INTEGRATION_COST))
        needed = self.tolerance if logarithm else np.fmin((room / sizes).min(), self.tolerance)
        slack = np.full(len(signs), -np.inf)
        if logarithm:  # a probability far below its room needs no digits
            slack[1:] = self.log_mass + np.log(room / 100)
        try:
            found = integrate(view, Goal(np.clip(needed / 8, 1e-11, 1e-4), slack, depth=0))
        except Exhausted:
            return None
        logs = np.where(found.blame == INNOCENT, found.log_mass - found.log_mass[0], np.inf)
        ratios = np.exp(logs[1:])
        errors = np.where(np.isfinite(ratios), ratios * (found.error[1:] + found.error[0]), 0.0)
        # A slope shows a divergence only where the posterior's own tail has run its course.
        unfinished = (
            np.isinf(ratios).any() and np.nanmax(self.outskirts().rays.log_shares[:, -1]) > -10
        )
        if np.isnan(ratios).any() or unfinished:
            return None
        if logarithm:
            return ratios, errors
        above, below = ratios.reshape(2, -1)
        errors = np.where(np.isfinite(above - below), errors.reshape(2, -1).mean(axis=0), 0.0)
        return sizes * (above - below) / 2, sizes * errors


def _arcsinh(value: Floats, log_value: Floats) -> Floats:
    """Carried on, past overflow, from the logarithm of the value's size."""
    if (finite := np.isfinite(value)).all():
        return np.asarray(np.arcsinh(value))
    size = np.logaddexp(log_value, np.logaddexp(2 * log_value, 0) / 2)
    return np.where(finite, np.arcsinh(value), np.copysign(size, np.nan_to_num(value, nan=1)))
