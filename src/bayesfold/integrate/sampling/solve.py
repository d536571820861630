"""Posteriors of many axes, by importance sampling from a proposal that was fitted first.

Climbs, and tempered particles where those stall, find the mass. Trials shape a mixture over it.
Every answer then comes from fresh points, in independent sets whose disagreement is the error.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from bayesfold.arrays import Floats
from bayesfold.errors import InferenceError
from bayesfold.integrate.cloud import REPLICATES, Cloud, quasi_uniforms
from bayesfold.integrate.posterior import Law, Moments, Posterior, resample
from bayesfold.integrate.problem import MAX_AXES, Target, View, Work
from bayesfold.integrate.sampling.adaptation import POINTS_FOR_UNIT_ERROR
from bayesfold.integrate.sampling.fitting import check_defined, fit
from bayesfold.integrate.sampling.importance import natural, weigh
from bayesfold.integrate.sampling.profile import small_clouds
from bayesfold.integrate.sampling.sampled_law import SampledLaw, sampled_law
from bayesfold.integrate.sampling.tally import SETS, Tally
from bayesfold.threads import quietly

MAX_PARAMETERS = 40  # past this, the weights are too uneven for all but Normal posteriors
TARGET_ERROR, FEW_AXES_ERROR = 0.03, 1e-4
HEADROOM = 0.97  # so that rounding the error up does not pass the target
ALLOWED_COST = 4e9  # nanoseconds, by the integrators' own clock
ALLOWED_POINTS = 400_000  # allowed however much each costs, so that big data is no obstacle
SPARE_COST = 1e9  # spent on digits that nobody demanded, where there are few axes
MOST_EFFORT = 15.0  # a small tol multiplies the allowance by up to this
LEAST_POWER, RANDOM_POWER = 4, 8  # up to the second, Sobol points do not repay their import
UNSEEN_FACTOR = 10.0  # sds by which a 5% quantile moves, for each unit of mass left out
BELL_POINTS, MOST_FIRST_POINTS = 64, 16_384  # at least for each bell; at most before a first look
BATCH_CELLS = 2**21  # coordinates drawn at once
CLOUD_CELLS = 2**25  # and held in the largest cloud


def sample(target: Target, tol: float | None, work: Work, spare: bool = True) -> Posterior:
    """The posterior of a target of one member, with an error within `tol` if that can be had.

    With `spare`, up to four axes get as near to quadrature's accuracy as a second's work allows.
    """
    return Sampled(target, tol, work, spare)


class Sampled(Posterior):
    """The mass and the moments come at once, and the marginals when one is first asked for."""

    method = "sampling"

    @quietly
    def __init__(self, target: Target, tol: float | None, work: Work, spare: bool) -> None:
        self.view, self.dimensions = View.of(target, work), len(target.axes)
        self._required = HEADROOM * min(tol or TARGET_ERROR, TARGET_ERROR)
        self._aim = min(
            self._required, FEW_AXES_ERROR if spare and self.dimensions <= MAX_AXES else 1
        )
        self._allowed = max(ALLOWED_COST, ALLOWED_POINTS * target.cost)
        effort = min(HEADROOM * TARGET_ERROR / self._required, MOST_EFFORT)
        self._began, self._deadline = work.spent, work.spent + effort * self._allowed
        self._rng, self._batches = np.random.default_rng(0), 0
        self.log_mass, self._error = np.full(1, np.nan), np.full(1, np.inf)
        try:
            self._fit = fit(self.view, max(self._aim, self._required / 5), self._allowed, self._rng)
            self._trial = self._fit.trial
            self._tally = Tally(self.view, self._trial.proposal)
            self._extend(1)
            self._error = np.array([self._refine(self._moment_error)])
        except InferenceError as failure:
            self.failures = {0: str(failure)}

    def _extend(self, wanted: float) -> None:
        """Tally about this many more points."""
        least = POINTS_FOR_UNIT_ERROR / 16 * self._trial.variance / self._required**2
        # Too few points could agree with one another while all missing a bell or a direction.
        coverage = max(4 * self.dimensions**2, BELL_POINTS * len(self._trial.proposal.bells))
        wanted = max(wanted, min(least, MOST_FIRST_POINTS), coverage)
        most = np.log2(BATCH_CELLS / REPLICATES / (self.dimensions + 1))
        power = int(np.clip(np.round(np.log2(wanted / SETS)), LEAST_POWER, most))
        for first in range(0, SETS, REPLICATES):
            self._batches += 1
            if power > RANDOM_POWER:
                uniforms, sets = quasi_uniforms(self.dimensions + 1, power, self._batches)
            else:
                sets = np.repeat(np.arange(REPLICATES), 2**power)
                uniforms = self._rng.random((self.dimensions + 1, len(sets)))
            drawn = weigh(self.view, self._trial.proposal, uniforms)
            check_defined(self.view, drawn.undefined)
            self._tally.add(drawn, first + sets)

    def _refine(self, measure: Callable[[], float]) -> float:
        """Add points until `measure` is content or the work runs out. Return its last word."""
        work = self.view.work
        while not (error := measure()) <= self._aim:
            spare = work.spent - self._began < SPARE_COST
            if work.spent > self._deadline or (error <= self._required and not spare):
                break
            goal = self._aim if spare else self._required
            self._extend(
                self._tally.count * np.clip(np.fmin((error / goal) ** 2 - 0.8, 3), 0.25, 3)
            )
        return error

    def _moment_error(self) -> float:
        mass, (mean, variance) = self._tally.log_mass(), self._tally.moments()
        self.log_mass, sd = mass.value, np.sqrt(np.maximum(variance.value, 0))
        low, high = self._fit.diverges[:, 1].T
        wild = self._fit.diverges[:, 2].any(axis=1)
        self._mean = mean.value + np.where(low, -np.inf, 0) + np.where(high, np.inf, 0)
        self._sd = np.where(wild, np.inf, sd)
        units = self._sd.copy()
        for axis in np.flatnonzero(wild):
            units[axis] = self._law(int(axis))[0].unit()
        errors = [
            np.where(low | high | (mean.error == 0), 0, mean.error / units),
            np.where(wild | (variance.error == 0), 0, variance.error / (2 * sd**2)),
            mass.error,
        ]
        return float(np.concatenate(errors).max()) + self._floor()

    def _floor(self) -> float:
        """What the sets cannot show: rounding, and mass that hardly a point has reached."""
        unseen = self._fit.stray_weights > self._tally.count / SETS
        return self._rounding + UNSEEN_FACTOR * float(unseen.sum()) / max(len(unseen), 1)

    @cached_property
    def _rounding(self) -> float:
        """The noise in the log density: from its terms, and from the points' last bits."""
        bell = self._trial.proposal.bells[self._trial.proposal.shares.argmax()]
        steps = [axis.resolution(u) for axis, u in zip(self.view.axes, bell.centre, strict=True)]
        return float(self.view.rounding(bell.centre[None])[0] + (steps / bell.widths).sum())

    def _law(self, axis: int) -> tuple[SampledLaw, float]:
        knots, below = self._tally.knots[axis], self._tally.below(axis)
        law = sampled_law(self.view.axes[axis], self.moments(axis), knots, below)
        return law, law.quantile_error(knots, below)

    @cached_property
    @quietly
    def _marginals(self) -> tuple[list[SampledLaw], float]:
        laws: list[SampledLaw] = []

        def measure() -> float:
            self.view.work.charge(0, 0, 3e6 * self.dimensions)
            found = [self._law(axis) for axis in range(self.dimensions)]
            laws[:] = [law for law, _ in found]
            return float(np.max([error for _, error in found])) + self._floor()

        return laws, self._refine(measure)

    @property
    def evaluations(self) -> int:
        return self.view.work.evaluations

    @property
    def first_error(self) -> Floats:
        return self._error

    def error(self) -> Floats:
        if self.failures:
            return self._error
        return np.asarray(np.maximum(self._error, self._marginals[1]))

    def moments(self, axis: int) -> Moments:
        return Moments(self._mean[[axis]], self._sd[[axis]])

    def marginal(self, axis: int) -> Law:
        laws, error = self._marginals
        return replace(laws[axis], error=np.array([error]))

    @quietly
    def _weighted(self, uniforms: Floats) -> tuple[Floats, Floats]:
        drawn = weigh(self.view, self._trial.proposal, uniforms)
        return natural(self.view, drawn.points), drawn.log_weights - self.log_mass

    def transport(self, uniforms: Floats) -> tuple[Floats, Floats]:
        # The proposal takes one uniform more, which the last one's late digits supply.
        return self._weighted(np.vstack([uniforms[-1] * 2**16 % 1, uniforms]))

    def clouds(self) -> Iterator[Cloud]:
        most = int(np.log2(CLOUD_CELLS / REPLICATES / max(self.dimensions, 16)))
        yield from small_clouds(self.view, self._trial.proposal)
        for power in (*range(10, most, 2), most):
            uniforms, replicate = quasi_uniforms(self.dimensions + 1, power)
            yield Cloud(*self._weighted(uniforms), replicate, REPLICATES)

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        pool = int(max(4 * count, 4_096) * min(1 + 4 * self._trial.drawn.mismatch, 16))
        points, log_weights = self._weighted(rng.random((self.dimensions + 1, pool)))
        return np.asarray(points[:, resample(log_weights, count, rng)])
