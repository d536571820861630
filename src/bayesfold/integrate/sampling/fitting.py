"""Find a scheme that covers all of a posterior's mass, or the reason why there is none."""

from dataclasses import dataclass, replace

import numpy as np

from bayesfold.arrays import Floats
from bayesfold.errors import InferenceError
from bayesfold.integrate.problem import View
from bayesfold.integrate.refusals import impossible, improper, some_names
from bayesfold.integrate.sampling.adaptation import (
    MOST_POINTS,
    UNEVEN,
    Trial,
    adapt,
)
from bayesfold.integrate.sampling.first_fit import first_trial
from bayesfold.integrate.sampling.importance import check_defined, log_weights_at
from bayesfold.integrate.sampling.modes import Search, search
from bayesfold.integrate.sampling.proposal import Proposal
from bayesfold.integrate.sampling.schemes import MOST_POWERS, Scheme, annealing
from bayesfold.integrate.sampling.tails import Divergences, divergences, level_ridge
from bayesfold.integrate.sampling.tempering import temper

SNUG = 0.15  # with less weight variance, a proposal needs no pilot
PILOT_MOVES = 6  # once the particles are on the target
PILOT_PAIRS, PILOT_SHARE = (
    (64, 1_024),
    1e-4,
)  # of particles; the allowance that one of each may take
SURPRISE_MASS = 0.05  # given to a component on the point that outweighed an earlier run


@dataclass(frozen=True)
class Fit:
    """The `scheme` to draw by, the `trial` that it came from, and what else is known.

    `stray_weights` are the weights, relative to their mean, at particles that roamed the posterior
    freely: large ones show mass that weighting neglects.
    """

    scheme: Scheme
    trial: Trial
    found: Search
    diverges: Divergences
    stray_weights: Floats

    @property
    def piloted(self) -> bool:
        """Whether the weights were uneven enough to call for a pilot run."""
        return not self.trial.drawn.weight_variance < SNUG


@dataclass(frozen=True)
class Fitting:
    """The search for a `Fit` for an error of `aim`, in a part of `allowed` nanoseconds."""

    view: View
    aim: float
    allowed: float
    rng: np.random.Generator

    def first(self) -> Fit:
        """Raises `InferenceError` if there is none."""
        view, names = self.view, some_names([axis.name for axis in self.view.axes])
        found = search(view, self.allowed / 5, self.rng)
        if ridge := level_ridge(view, found.ends):
            cause = (
                f"it is level along a ridge in {some_names(ridge)}, as when columns are collinear"
            )
            raise InferenceError(improper(cause))
        if not found.complete:
            raise InferenceError(
                f"The posterior of {names} has too many modes to find them all. Order exchangeable "
                "parameters, as in b ~ Truncated(Normal(0, 1), a, inf), fix their signs, or use "
                "firmer priors."
            )
        trial = first_trial(view, found, self.aim, self.allowed / 4, self.rng)
        if trial.drawn.empty:
            starts = view.target.starts(view.members)
            check_defined(view, starts[0][:, np.isnan(view(starts)[0])])
            raise InferenceError(impossible(names))
        check_defined(view, trial.drawn.undefined)
        highest = found.ends.points[np.argsort(-found.ends.values)[:1]].T
        diverges = divergences(trial, highest)
        for axis, upper in np.argwhere(diverges.flags[:, 0]):
            end = view.axes[axis].end(upper)
            raise InferenceError(improper(f"it does not fall off fast enough as {end}"))
        trial = replace(trial, wild=diverges.wild)
        trial = adapt(trial, self.aim, self.allowed / 2, self.rng)
        return self._fit(trial, trial.proposal, found, diverges)

    def again(self, old: Fit, heaviest: Floats) -> Fit:
        """With more patience, after the `old` one proved too poor at the `heaviest` point.

        Starting again must not be a way to forget that point, so it gets a component.
        """
        proposal = old.trial.proposal
        surprise = Proposal.normal(heaviest, proposal.factors[proposal.main])
        trial = old.trial.of(proposal.joined(surprise, SURPRISE_MASS), MOST_POINTS, self.rng)
        trial = adapt(trial, self.aim / 3, self.allowed / 2, self.rng)
        proposal = trial.proposal.joined(surprise, SURPRISE_MASS**2)
        return self._fit(trial, proposal, old.found, old.diverges)

    def _fit(self, trial: Trial, proposal: Proposal, found: Search, diverges: Divergences) -> Fit:
        """Unless the proposal fits snugly, a pilot run shows whether annealing would be cheaper."""
        view, rng = trial.view, self.rng
        # Moves follow a bend or a skew by themselves, and each component would only slow them.
        whole = len(found.modes.values) < 2 and view.target.continuous and not diverges.wild.any()
        core = proposal.merged() if whole else proposal
        proposal, core = (found.with_background(diverges.covered(p)) for p in (proposal, core))
        weighting = trial.scheme(proposal)
        fit = Fit(weighting, trial, found, diverges, np.empty(0))
        if not fit.piloted:
            return fit
        pairs = int(np.clip(PILOT_SHARE * self.allowed / weighting.cost, *PILOT_PAIRS))
        pilot = temper(view, core, 2 * pairs, MOST_POWERS, rng)
        if pilot is None or not pilot.arrived:
            return fit
        for _ in range(PILOT_MOVES):
            pilot = pilot.moved(rng)
        strays = np.exp(log_weights_at(view, proposal, pilot.points) - pilot.log_mass)
        # Their mean is the mean square of the weights, which the trial may have understated.
        understated = strays.mean() / (len(trial.drawn.weights) * trial.drawn.weights**2).sum()
        weighting = replace(weighting, variance=weighting.variance * max(understated, 1))
        # Uneven weights have a long tail, and settle more slowly than their variance suggests.
        # What far points add to an sd's variance is left out, since annealing would not help there.
        uneven = 2 * trial.drawn.weight_variance * max(understated, 1)
        uneven = uneven if trial.power == 1 else weighting.variance
        price = min(weighting.variance, uneven) * weighting.cost * max(uneven / UNEVEN, 1)
        if (annealed := annealing(pilot)).price < price:
            return replace(fit, scheme=annealed)
        return replace(fit, scheme=weighting, stray_weights=strays)
