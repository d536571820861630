"""Posteriors of many axes, by importance sampling from a proposal that was fitted first.

Newton's method finds the mass, and a mixture of Normals is fitted over it. Every answer then comes
from fresh points, annealed if their weights would be too uneven. They are kept in independent
sets, whose disagreement is the error.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress

import numpy as np

from bayesfold.arrays import Floats
from bayesfold.errors import InferenceError
from bayesfold.integrate.posterior import Posterior, resample
from bayesfold.integrate.problem import MAX_AXES, Target, View, Work
from bayesfold.integrate.refusals import some_names
from bayesfold.integrate.sampling.importance import chunks, natural
from bayesfold.integrate.sampling.projections import projections
from bayesfold.integrate.sampling.run import Run
from bayesfold.integrate.sampling.sampled_law import SampledLaw, sampled_law
from bayesfold.integrate.sampling.schemes import MOMENT_POINTS, QUANTILE_POINTS, Scheme
from bayesfold.integrate.weighted_points import REPLICATES, WeightedPoints, quasi_uniforms
from bayesfold.laws.law import Law, Moments
from bayesfold.threads import quietly

MAX_PARAMETERS = 500  # the work grows with the cube of their number
MAX_BLACK_BOX = 40  # without a gradient, the weights are too uneven past this
TARGET_ERROR, FEW_AXES_ERROR = 0.03, 1e-4
HEADROOM = 0.97  # so that rounding the error up does not pass the target
MOST_EFFORT = 15.0  # a small tol multiplies the allowance of work by up to this
LAW_COST = 3e6  # nanoseconds to lay a curve through one axis's estimates
COSTLY = 1e5  # nanoseconds a point, from which a question starts with few
SET_CELLS = 2**25  # coordinates held in the largest set of points


def sample(target: Target, tol: float | None, work: Work, spare: bool = True) -> Posterior:
    """The posterior of a target of one member, with an error within `tol` if that can be had.

    With `spare`, up to four axes get as near to quadrature's accuracy as a second's work allows.
    """
    return Sampled(target, tol, work, spare)


@dataclass(frozen=True)
class Figures:
    """The log mass, and each axis's mean, sd and unit of error. `error` bounds them all."""

    log_mass: Floats
    mean: Floats
    sd: Floats
    units: Floats
    error: float

    def distance(self, other: Figures) -> float:
        """The largest difference between the figures that exist."""
        gaps = np.array([self.mean - other.mean, self.sd - other.sd]) / other.units
        return float(np.fmax.reduce(np.abs(np.append(gaps, self.log_mass - other.log_mass))))


class Sampled(Posterior):
    """The mass and the moments come at once, and the marginals when one is first asked for."""

    method = "sampling"

    @quietly
    def __init__(self, target: Target, tol: float | None, work: Work, spare: bool) -> None:
        self.view, self.dimensions = View.of(target, work), len(target.axes)
        self.log_mass, self._error = np.full(1, np.nan), np.full(1, np.inf)
        tol = min(tol or TARGET_ERROR, TARGET_ERROR)
        required, effort = HEADROOM * tol, min(TARGET_ERROR / tol, MOST_EFFORT)
        self._required, self._laws = required, list[SampledLaw]()
        few = spare and self.dimensions <= MAX_AXES and not target.fading
        wished = min(required, FEW_AXES_ERROR) if few else required
        try:
            if self.dimensions > MAX_BLACK_BOX and not target.differentiable:
                raise InferenceError(
                    f"The posterior has {self.dimensions} parameters to sample and no gradient, "
                    f"for which the limit is {MAX_BLACK_BOX}. Write the model as text, with no "
                    "Python function and no indexed parameter, or use fewer."
                )
            self._run = Run(self.view, required, wished, effort)
            if spare and self._run.fit.piloted:  # a poor fit's first points may mislead
                self._error[0] = self._run.refine(self._measure_all, QUANTILE_POINTS)
            else:
                self._error[0] = self._run.refine(self._measure_moments, MOMENT_POINTS)
            if not self._error[0] <= TARGET_ERROR:
                raise InferenceError(self._shortfall())
        except InferenceError as failure:
            self.failures = {0: str(failure)}
            return
        # The run goes on for the marginals, but answers must not depend on the order of asking.
        self.log_mass = self._first.log_mass
        self._scheme = replace(self._run.fit.scheme, stein=False)

    def _shortfall(self) -> str:
        names = [axis.name for axis in self.view.axes]
        if self._run.rounding > TARGET_ERROR / 2:
            cause = "Rounding is the cause: centre and rescale large numbers in the data."
        elif long := list(compress(names, map(np.any, self._run.fit.diverges.flags))):
            cause = (
                f"The rows leave {some_names(long)} with a very long tail. Use a prior with "
                "lighter tails there, such as a Normal."
            )
        else:
            cause = (
                "It is far from Normal, as when the rows barely pin some parameters down. Use "
                "firmer priors, and write effects of unknown spread as tau times standard scores."
            )
        reached = f"reached an error of {self._error[0]:.2g}, above the limit of {TARGET_ERROR}"
        return f"The posterior of {some_names(names)} {reached}. {cause}"

    def _measure_moments(self) -> float:
        self._first = self._figures()
        return self._first.error

    def _measure_all(self) -> float:
        error = self._measure_moments()
        return error if error > 2 * self._required else max(error, self._measure_laws())

    def _measure_laws(self) -> float:
        self.view.work.charge(0, 0, LAW_COST * self.dimensions)
        found = [self._law(axis, self.moments(axis)) for axis in range(self.dimensions)]
        self._laws = [law for law, _ in found]
        return float(np.max([error for _, error in found]))

    def _figures(self) -> Figures:
        tally, diverges = self._run.tally, self._run.fit.diverges.flags
        mass, (mean, variance) = tally.log_mass(), tally.moments()
        (low, high), wild = diverges[:, 1].T, diverges[:, 2].any(axis=1)
        means = mean.value + np.where(low, -np.inf, 0) + np.where(high, np.inf, 0)
        sds = np.where(wild, np.inf, np.sqrt(np.maximum(variance.value, 0)))
        units = sds.copy()
        for axis in np.flatnonzero(wild):
            units[axis] = self._law(int(axis), Moments(means[[axis]], sds[[axis]]))[0].unit()
        errors = [
            np.where(low | high | (mean.error == 0), 0, mean.error / units),
            np.where(wild | (variance.error == 0), 0, variance.error / (2 * sds**2)),
            mass.error,
        ]
        return Figures(mass.value, means, sds, units, float(np.concatenate(errors).max()))

    def _law(self, axis: int, known: Moments) -> tuple[SampledLaw, float]:
        """The marginal as the tally has it now, and the error of its quantiles."""
        knots, below = self._run.tally.knots[axis], self._run.tally.below(axis)
        law = sampled_law(self.view.axes[axis], known, knots, below)
        return law, law.quantile_error(knots, below)

    @cached_property
    @quietly
    def _marginals(self) -> tuple[list[SampledLaw], float]:
        if self._laws:
            return self._laws, float(self._error[0])
        error = self._run.refine(self._measure_laws, QUANTILE_POINTS)
        # The further points are also a test of the figures that came from the first ones.
        return self._laws, float(np.maximum(error, self._first.distance(self._figures())))

    @property
    def evaluations(self) -> int:
        return self.view.work.evaluations

    @property
    def annealed(self) -> bool:
        return self._scheme.annealed

    @property
    def first_error(self) -> Floats:
        return self._error

    def error(self) -> Floats:
        if self.failures:
            return self._error
        return np.asarray(np.maximum(self._error, self._marginals[1]))

    def moments(self, axis: int) -> Moments:
        return Moments(self._first.mean[[axis]], self._first.sd[[axis]])

    def marginal(self, axis: int) -> Law:
        laws, error = self._marginals
        return replace(laws[axis], error=np.array([error]))

    def projections(self, slopes: Floats, offsets: Floats) -> list[Law] | None:
        """The marginals of (forms, axes) linear combinations, if they can be had all at once."""
        plain = np.array([axis.linear and not axis.discrete for axis in self.view.axes])
        if slopes[:, ~(plain & np.isfinite(self._first.sd))].any():
            return None
        return projections(self._scheme, slopes, offsets, self.log_mass[0], self._required)

    @quietly
    def _weighted(
        self, scheme: Scheme, uniforms: Floats, rng: np.random.Generator
    ) -> tuple[Floats, Floats]:
        """The natural values and log weights of each of the scheme's draws, one after another."""
        size, count = self.dimensions, uniforms.shape[1]
        paired = np.hstack([uniforms, uniforms[:, :1]]) if count % 2 else uniforms
        found = np.empty((size + 1, scheme.draws, paired.shape[1]))
        for part in chunks(count, size):
            for n, drawn in enumerate(scheme.points(paired[:, part], rng)):
                found[:size, n, part] = natural(self.view, drawn.points)
                found[size, n, part] = drawn.log_weights - self.log_mass
        flat = found[..., :count].reshape(size + 1, -1)
        return flat[:size], flat[size]

    def transport(self, uniforms: Floats) -> tuple[Floats, Floats]:
        # The proposal takes one uniform more, which the last one's late digits supply.
        uniforms = np.vstack([uniforms[-1] * 2**16 % 1, uniforms])
        return self._weighted(replace(self._scheme, draws=1), uniforms, np.random.default_rng(0))

    def point_sets(self) -> Iterator[WeightedPoints]:
        most = int(np.log2(SET_CELLS / REPLICATES / max(self.dimensions, 16)))
        fewer = self._scheme.draws.bit_length() - 1  # a path of several draws is the unit
        scheme, rng = replace(self._scheme, draws=2**fewer), np.random.default_rng(0)
        first = 7 if scheme.evaluation_cost > COSTLY else 10
        for power in (*range(first, most, 2), most):
            uniforms, replicate = quasi_uniforms(self.dimensions + 1, power - fewer)
            points, log_weights = self._weighted(scheme, uniforms, rng)
            yield WeightedPoints(points, log_weights, np.tile(replicate, scheme.draws), REPLICATES)

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        scheme = self._scheme
        pool = max(4 * count, 4_096) * min(1 + 2 * scheme.variance, 16) / scheme.draws
        uniforms = rng.random((self.dimensions + 1, int(pool)))
        points, log_weights = self._weighted(scheme, uniforms, rng)
        return np.asarray(points[:, resample(log_weights, count, rng)])
