"""Improve a proposal by trial, for as long as that is cheaper than drawing more points."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesfold.arrays import Flags, Floats
from bayesfold.integrate.finite import log_sum
from bayesfold.integrate.problem import GRADIENT_COST, View
from bayesfold.integrate.sampling.importance import (
    Weighted,
    effective_size,
    log_weights_at,
    natural,
    tempering_power,
    weigh,
)
from bayesfold.integrate.sampling.mixtures import Sample
from bayesfold.integrate.sampling.proposal import Proposal
from bayesfold.integrate.sampling.schemes import MOMENT_POINTS, QUANTILE_POINTS, Scheme
from bayesfold.integrate.sampling.stein import suits_stein
from bayesfold.integrate.sampling.tempering import temper

FIRST_POINTS, FITTING_POINTS, MOST_POINTS = 128, 1_024, 32_768  # in one trial
MEASURABLE = 0.03  # the effective share of the points, below which their variance is a guess
UNEVEN = 3.0  # a mean weight, at points of the posterior, that shows neglected mass
PAYBACK = 16  # go on while the final run would take this many times the points of a trial
GAIN, PATIENCE = 0.15, 2  # a round that takes less off the log price is idle; how many may be
FAR_SQUARE = 6.0  # in variances: past this, a point matters more to an sd than to a quantile
STAGES = 8  # of tempering, between two fits
EM_STEPS, MAX_COMPONENTS = 6, 48


@dataclass(frozen=True)
class Trial:
    """A proposal, and some points that put it to the test. `wild` axes have no variance."""

    view: View
    proposal: Proposal
    drawn: Weighted
    wild: Flags | bool = False

    def of(self, proposal: Proposal, count: int, rng: np.random.Generator) -> Trial:
        """The trial of another proposal for the same target."""
        return replace(tried(self.view, proposal, rng, count), wild=self.wild)

    @cached_property
    def power(self) -> float:
        """Below 1 if the weights must be flattened before enough of them count."""
        logs = self.drawn.log_weights
        enough = max(MEASURABLE * len(logs), np.sqrt(len(logs)))
        return tempering_power(logs, enough) if np.isfinite(logs).sum() > enough else 0.0

    @cached_property
    def squares(self) -> Floats:
        """(axes, n): each natural value's squared distance from the mean, in variances."""
        values, weights = natural(self.view, self.drawn.points), self.drawn.weights
        squares = np.minimum((values - (values @ weights)[:, None]) ** 2, 1e150)
        squares = np.nan_to_num(squares / (squares @ weights)[:, None])
        return np.where(np.reshape(self.wild, (-1, 1)), 1.0, squares)

    @cached_property
    def _stein_gain(self) -> float:
        """The variance with Stein's control variates, over that without."""
        drawn = self.drawn
        if drawn.residuals is None or self.power < 1:
            return np.inf
        worst = len(drawn.weights) * (drawn.residuals**2 @ drawn.weights**2).max()
        return float(max(worst / drawn.weight_variance, MOMENT_POINTS / QUANTILE_POINTS) / 2)

    def scheme(self, proposal: Proposal) -> Scheme:
        """Weighting alone, from the trial's proposal or one with a few faint components more."""
        view, variance = self.view, float(np.exp(min(self.log_variance, 200)))
        plain = Scheme(view, proposal, variance, view.target.cost + proposal.cost)
        if not suits_stein(view, proposal):
            return plain
        cost = GRADIENT_COST * view.target.cost + 2 * proposal.cost
        stein = Scheme(view, proposal, variance * self._stein_gain, cost, stein=True)
        return min(plain, stein, key=lambda each: each.price)

    @cached_property
    def log_variance(self) -> float:
        """Of a figure from weighting, relative to that from as many draws of the target."""
        if self.power < 1:
            return float(np.log(2 / MEASURABLE) / np.float64(self.power))
        gaps = np.minimum(self.drawn.weights, np.abs(self.drawn.gaps))
        of_sds = len(gaps) * ((gaps * (self.squares - 1) / 2) ** 2).sum(axis=1).max()
        of_quantiles = 2 * self.drawn.weight_variance
        return float(np.log(max(of_quantiles, of_sds * MOMENT_POINTS / QUANTILE_POINTS)))

    @property
    def log_price(self) -> float:
        """Of the time that weighting would take, up to a constant."""
        return float(np.log(self.scheme(self.proposal).price) + max(self.log_variance - 200, 0))

    def covers(self, points: Floats) -> bool:
        """Whether these (axes, n) points from elsewhere would not outweigh its own."""
        mean = log_sum(self.drawn.log_weights) - np.log(len(self.drawn.log_weights))
        weights = (
            np.exp(log_weights_at(self.view, self.proposal, points) - mean)
            if points.size
            else np.zeros(1)
        )
        return bool(weights.mean() < UNEVEN)

    def suffices(self, aim: float, count: int = FITTING_POINTS) -> bool:
        """Whether an error of `aim` is too cheap to repay another trial of `count` points."""
        needed = QUANTILE_POINTS * self.scheme(self.proposal).variance / aim**2
        return self.power == 1 and needed < PAYBACK * count


def tried(view: View, proposal: Proposal, rng: np.random.Generator, count: int = 0) -> Trial:
    """On `count` points, or by default on a few for each component."""
    size = proposal.dimensions
    count = count or min(FIRST_POINTS * len(proposal), MOST_POINTS)
    drawn = weigh(view, proposal, rng.random((size + 1, count)), suits_stein(view, proposal))
    return Trial(view, proposal, drawn)


def adapt(first: Trial, aim: float, allowed: float, rng: np.random.Generator) -> Trial:
    """Fit ever finer mixtures to ever larger trials, for about `allowed` nanoseconds at most."""
    view, trial, idle = first.view, first, 0
    deadline = view.work.spent + allowed
    count = max(len(first.drawn.controls), 8 * first.proposal.dimensions**2, FITTING_POINTS)
    while count <= MOST_POINTS and idle < PATIENCE and view.work.spent < deadline:
        if trial.suffices(aim, count):
            break
        if len(trial.drawn.controls) < count:
            trial = trial.of(trial.proposal, count, rng)
        if (found := _fitted_to(trial, count, rng)) is None:
            break
        sample, arrived = found
        fitted = sample.refitted(trial.proposal, 1)
        if arrived and 1 < len(finer := sample.split(fitted)) <= MAX_COMPONENTS:
            fitted = sample.refitted(finer, EM_STEPS)
        view.work.charge(0, 0, EM_STEPS * len(sample.weights) * fitted.cost)
        count = min(2 * count, MOST_POINTS) if arrived else count
        latest = trial.of(fitted, count, rng)
        gain = trial.log_price - latest.log_price
        idle += arrived and gain < GAIN and (count == MOST_POINTS or len(fitted) == 1)
        # The newer fit is kept even if it looks worse: a trial looks best when it misses most.
        trial = latest
    return trial


def _fitted_to(trial: Trial, count: int, rng: np.random.Generator) -> tuple[Sample, bool] | None:
    """Points to fit, and whether they stand for the target or only lie nearer to it."""
    if trial.power == 1:
        # Far points make the sds, so they are worth more than their weight. The few that are worth
        # most would drag a component their own way.
        weights = trial.drawn.weights
        worth = weights * np.maximum(trial.squares.max(axis=0) / FAR_SQUARE, 1)
        most = worth.sum() / (8 * effective_size(weights) ** 0.5)
        return Sample(trial.drawn.points, weights, np.minimum(worth, most)), True
    if (tempered := temper(trial.view, trial.proposal, count // 8 * 2, STAGES, rng)) is None:
        return None
    points = np.hstack([(tempered := tempered.moved(rng)).points for _ in range(4)])
    return Sample(points, np.ones(points.shape[1]), np.ones(points.shape[1])), tempered.arrived
