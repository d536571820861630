"""What formulas cannot give about a distribution: some moments, and a Density's normalisation."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesfold.arrays import Floats
from bayesfold.beliefs.laws.known import VALUE, axis_for
from bayesfold.beliefs.posteriors.expression_target import ExpressionTarget
from bayesfold.errors import InferenceError
from bayesfold.integrate.axes import Axis
from bayesfold.integrate.posterior import Law
from bayesfold.integrate.problem import Work
from bayesfold.integrate.quadrature.solve import Quadrature
from bayesfold.model.density import Normalised
from bayesfold.model.distributions import Distribution
from bayesfold.model.expression import Expr, call, walk
from bayesfold.model.program import evaluate
from bayesfold.model.ranges import Range
from bayesfold.model.supports import Support
from bayesfold.threads import quietly

LEVELS = np.array([0.5, 0.1, 0.9, 0.001, 0.999])
MOMENT_TOLERANCE, SHAPE_TOLERANCE = 1e-6, 1e-10
BATCH = 4_096  # members integrated at once


def moments_of(distribution: Distribution) -> tuple[Expr, Expr]:
    """The mean and the variance, as expressions in the distribution's own leaves."""
    mean, variance = distribution.mean(), distribution.variance()
    if mean is not None and variance is not None:
        return mean, variance
    leaves = [
        n
        for n in walk(distribution.log_density(VALUE))
        if n.op in ("parameter", "column") and n is not VALUE
    ]
    names = tuple(leaf.value for leaf in leaves)
    return call(_Moment(distribution, names, 1), *leaves), call(
        _Moment(distribution, names, 2), *leaves
    )


@dataclass(frozen=True, eq=False)
class _Moment:
    distribution: Distribution
    names: tuple[str, ...]
    order: int

    @quietly
    def __call__(self, *arrays: Any) -> Any:
        shape = np.broadcast_shapes(*map(np.shape, arrays))
        flat = {
            n: np.broadcast_to(x, shape).ravel() for n, x in zip(self.names, arrays, strict=True)
        }
        found = np.empty(int(np.prod(shape)))
        for start in range(0, len(found), BATCH):
            rows = slice(start, start + BATCH)
            values = {name: x[rows] for name, x in flat.items()}
            guesses = evaluate(
                self.distribution.guess(VALUE),
                {n: x[:, None] for n, x in values.items()} | {VALUE.value: LEVELS},
            )
            axis = axis_for(
                self.distribution, {n: Range(x.min(), x.max()) for n, x in values.items()}
            )
            guesses = np.broadcast_to(guesses, (len(found[rows]), len(LEVELS)))
            target = ExpressionTarget(
                self.distribution.log_density(VALUE), VALUE, axis, guesses, values
            )
            integrated = Quadrature(target, MOMENT_TOLERANCE, Work())
            if not (np.abs(integrated.log_mass) < 1e-3).all():
                raise InferenceError(
                    f"The moments of {self.distribution.name} could not be integrated. "
                    "Ask for a quantile."
                )
            moments = integrated.moments(0)
            found[rows] = moments.mean if self.order == 1 else moments.sd**2
        return found.reshape(shape)


@dataclass(frozen=True, eq=False)
class _Elementwise:
    law: Law
    method: str
    options: tuple[bool, ...] = ()

    def __call__(self, x: Any) -> Any:
        flat: Floats = np.ravel(x)
        return getattr(self.law, self.method)(
            np.zeros(len(flat), dtype=int), flat, *self.options
        ).reshape(np.shape(x))


@quietly
def normalise(variable: Expr, logarithm: Expr, support: Support) -> Normalised:
    axis = Axis(variable.value, support.low.value, support.high.value)
    outward = np.geomspace(1e-6, 1e6, 97)
    guesses = axis.natural(
        np.append(-outward, outward) if axis.linear else np.linspace(-14, 14, 281)
    )
    if np.isfinite(axis.high - axis.low):
        guesses = np.append(guesses, np.linspace(axis.low, axis.high, 1002)[1:-1])
    values = evaluate(logarithm, {variable.value: guesses}) + 0 * guesses
    if np.isnan(values[np.abs(guesses) < 1e2 if np.isinf(axis.high - axis.low) else ...]).any():
        first = guesses[np.isnan(values).argmax()]
        raise InferenceError(f"It is negative or undefined at {variable.value} = {first:.6g}.")
    found = Quadrature(
        ExpressionTarget(logarithm, variable, axis, guesses[None], {}), SHAPE_TOLERANCE, Work()
    )
    if found.failures or found.error()[0] > MOMENT_TOLERANCE:
        raise InferenceError("Its integral is zero or does not converge.")
    law = found.marginal(0)
    cdf, sf = (_Elementwise(law, "tail", (upper,)) for upper in (False, True))
    return Normalised(float(found.log_mass[0]), cdf, sf, _Elementwise(law, "quantile"))
