"""How the final points are drawn from a proposal: weighted as they fall, or annealed first."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import special

from bayesfold.arrays import Floats
from bayesfold.integrate.problem import View
from bayesfold.integrate.sampling.annealing import Trajectory, anneal, move
from bayesfold.integrate.sampling.importance import Weighted, weigh
from bayesfold.integrate.sampling.proposal import Proposal
from bayesfold.integrate.sampling.stein import suits_stein
from bayesfold.integrate.sampling.tempering import Ratio, Tempered

# Independent draws for an error of 1 sd: (5 standard errors of a mean, of a 5% quantile) squared.
MOMENT_POINTS, QUANTILE_POINTS = 25.0, 110.0
PATH_VARIANCE = 0.35  # of the annealed weights, which sets the number of powers
FEWEST_POWERS, MOST_POWERS = 6, 400


@dataclass(frozen=True, eq=False)
class Scheme:
    """Each point is annealed through `powers`, and then gives `draws` points, a move apart.

    With the one power 1 it is only weighted. With `stein`, the points come with residuals for
    those control variates. Its figures have `variance` times the variance of those from as many
    independent draws of the target. Costs are in nanoseconds.
    """

    view: View
    proposal: Proposal
    variance: float
    evaluation_cost: float
    stein: bool = False
    powers: Floats = field(default_factory=lambda: np.ones(1))
    trajectory: Trajectory = field(default_factory=Trajectory)
    draws: int = 1

    @property
    def annealed(self) -> bool:
        return len(self.powers) > 1

    @property
    def cost(self) -> float:
        """Of a point."""
        moves = len(self.powers) / self.draws + self.annealed
        return moves * self.trajectory.leaps * self.evaluation_cost

    def with_draws(self, draws: float) -> Scheme:
        """More draws than powers would save little."""
        return replace(self, draws=int(np.clip(draws, 1, len(self.powers))))

    @property
    def price(self) -> float:
        return self.variance * self.cost

    def points(self, uniforms: Floats, rng: np.random.Generator) -> Iterator[Weighted]:
        """From (1 + axes, n) uniforms to `draws` sets of n points. To anneal, n must be even."""
        view, proposal = self.view, self.proposal
        if not self.annealed:
            yield weigh(view, proposal, uniforms, self.stein)
            return
        ratio = Ratio(view, proposal, proposal.picks(uniforms[0]))
        scores = special.ndtri(uniforms[1:])
        particles, logs = anneal(ratio, scores, self.powers, self.trajectory, rng)
        for _ in range(self.draws):
            particles, _ = move(ratio, particles, 1.0, self.trajectory, rng)
            points = proposal.place(ratio.picks, particles.scores)
            residuals = proposal.directions @ particles.gradients if self.stein else None
            yield Weighted(points, logs, np.zeros_like(logs), points[:, :0], residuals)


def annealing(pilot: Tempered) -> Scheme:
    """The scheme that takes equal steps along the path that the `pilot` measured."""
    view, proposal, length = pilot.ratio.view, pilot.ratio.proposal, pilot.lengths[-1]
    whole = pilot.weight_memory * length**2  # the log weights' variance, times the number of powers
    count = int(np.clip(math.ceil(whole / PATH_VARIANCE), FEWEST_POWERS, MOST_POWERS))
    powers = np.interp(np.linspace(0, length, count + 1)[1:], pilot.lengths, pilot.powers)
    spread = math.expm1(min(whole / count, 20))
    each, stein = (1 + spread) * pilot.memory, suits_stein(view, proposal)
    if stein:
        each *= min(((proposal.directions @ pilot.particles.gradients) ** 2).mean(axis=1).max(), 1)
    # The evidence needs many paths. Each gives about as many draws as the quantiles then need.
    evidence = spread * MOMENT_POINTS / QUANTILE_POINTS
    found = Scheme(view, proposal, each, pilot.ratio.cost, stein, powers, pilot.trajectory)
    found = found.with_draws(each / evidence / 2)
    return replace(found, variance=max(each, found.draws * evidence))
