"""What formulas cannot give about a distribution: some moments, and a Density's normalisation."""

from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import numpy as np
from scipy.special import ndtr

from bayesfold.arrays import Floats
from bayesfold.errors import InferenceError
from bayesfold.integrate.problem import Work
from bayesfold.integrate.quadrature.solve import Quadrature
from bayesfold.integrate.targets.expression_target import ExpressionTarget
from bayesfold.laws.axes import Axis
from bayesfold.laws.known import VALUE, axis_for
from bayesfold.laws.law import Law
from bayesfold.laws.tabulated import normal_density
from bayesfold.model.density import Normalised
from bayesfold.model.distributions import Distribution
from bayesfold.model.expression import ZERO, Expr, call, number, total, walk
from bayesfold.model.modifiers import Mixture
from bayesfold.model.program import evaluate
from bayesfold.model.ranges import Range
from bayesfold.model.supports import Support
from bayesfold.threads import quietly

LEVELS = np.array([0.5, 0.1, 0.9, 0.001, 0.999])
SCORES = np.linspace(-7.2, 7.2, 49)
MOMENT_TOLERANCE, SHAPE_TOLERANCE = 1e-6, 1e-10
BATCH = 4_096  # members integrated at once


@dataclass(frozen=True)
class Formulas:
    """Expressions in a distribution's own leaves. Unless `rough` is 0, the moments are guesses."""

    mean: Expr
    variance: Expr
    rough: Expr


def moments_of(distribution: Distribution) -> Formulas:
    mean, variance = distribution.mean(), distribution.variance()
    if mean is not None and variance is not None:
        return Formulas(mean, variance, ZERO)
    if isinstance(distribution, Mixture):  # its point masses have no density to integrate
        parts = [moments_of(part) for part in distribution.components]
        pooled = distribution.pooled([p.mean for p in parts], [p.variance for p in parts])
        return Formulas(*pooled, total(part.rough for part in parts))
    leaves = [
        n
        for n in walk(distribution.log_density(VALUE))
        if n.op in ("parameter", "column") and n is not VALUE
    ]
    integrate = _Moments(distribution, tuple(leaf.value for leaf in leaves))
    if not leaves:
        return Formulas(*map(number, integrate()))
    return Formulas(*(call(itemgetter(n), call(integrate, *leaves)) for n in range(3)))


@dataclass(frozen=True, eq=False)
class _Moments:
    """From the values of the leaves `names` to the three `Formulas`, along a first axis."""

    distribution: Distribution
    names: tuple[str, ...]

    @quietly
    def __call__(self, *arrays: Any) -> Any:
        shape = np.broadcast_shapes(*map(np.shape, arrays))
        flat = [np.broadcast_to(x, shape).ravel() for x in arrays]
        found = np.empty((3, int(np.prod(shape))))
        for start in range(0, found.shape[1], BATCH):
            rows = slice(start, start + BATCH)
            values = {name: x[rows] for name, x in zip(self.names, flat, strict=True)}
            found[:, rows] = self._from_quantiles(values)
            if len(hard := np.flatnonzero(found[2, rows])):
                found[:, start + hard] = self._integrated({n: x[hard] for n, x in values.items()})
        return found.reshape(3, *shape)

    def _from_quantiles(self, values: dict[str, Floats]) -> Floats:
        """The trapezoid rule over normal scores, where the guessed quantiles prove to be exact.

        It needs no search, and no cuts at bounds that differ from one member to the next.
        """
        law, columns = self.distribution, {n: x[:, None] for n, x in values.items()}
        guess = law.guess(VALUE)
        if law.support.discrete or guess.parameters | guess.columns != {*values, VALUE.value}:
            return np.ones((3, 1))
        x = np.atleast_2d(evaluate(guess, columns | {VALUE.value: ndtr(SCORES)}))
        below = evaluate(law.log_tail(VALUE, False), columns | {VALUE.value: x[:, ::6]})
        exact = np.abs(np.exp(below) - ndtr(SCORES[::6])).max(axis=1) < MOMENT_TOLERANCE / 10
        weights = normal_density(SCORES) / normal_density(SCORES).sum()
        mean = x @ weights
        squares = (x - mean[:, None]) ** 2 * weights
        variance, alternating = squares.sum(axis=1), squares @ (-1.0) ** np.arange(len(SCORES))
        error = np.abs(alternating) + 10 * (squares[:, 0] + squares[:, -1])
        return np.array([mean, variance, ~(exact & (error < MOMENT_TOLERANCE * variance))])

    def _integrated(self, values: dict[str, Floats]) -> Floats:
        law, columns = self.distribution, {n: x[:, None] for n, x in values.items()}
        guesses = evaluate(law.guess(VALUE), columns | {VALUE.value: LEVELS})
        guesses = guesses + np.zeros((max(map(len, values.values()), default=1), len(LEVELS)))
        middle, spread = guesses[:, 0], (guesses[:, 2] - guesses[:, 1]) / 2.56
        found = np.array([middle, spread**2, np.ones(len(middle))])
        axis = axis_for(law, {n: Range(x.min(), x.max()) for n, x in values.items()})
        fixed = law.support.low.is_number and law.support.high.is_number
        kinked = any(node.op in ("abs", "where") for node in walk(law.log_inside(VALUE)))
        smooth = fixed and not kinked and not law.landmarks()
        target = ExpressionTarget(law.log_density(VALUE), VALUE, axis, guesses, values, smooth)
        integrated = Quadrature(target, MOMENT_TOLERANCE, Work())
        moments, whole = integrated.moments(0), np.abs(integrated.log_mass) < 1e-3
        found[:, whole] = np.array([moments.mean, moments.sd**2, 0 * whole])[:, whole]
        return found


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
