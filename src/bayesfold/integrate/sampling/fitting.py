"""Find a proposal that covers all of a posterior's mass, or the reason why there is none."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesfold.arrays import Flags, Floats
from bayesfold.errors import InferenceError
from bayesfold.integrate.finite import log_sum
from bayesfold.integrate.problem import View
from bayesfold.integrate.refusals import impossible, improper
from bayesfold.integrate.sampling.adaptation import MOST_POINTS, Trial, adapt, tried
from bayesfold.integrate.sampling.chain import chains
from bayesfold.integrate.sampling.importance import check_defined, log_weights_at
from bayesfold.integrate.sampling.modes import Search, search
from bayesfold.integrate.sampling.outskirts import divergences, level_ridge
from bayesfold.integrate.sampling.pinning import pinned
from bayesfold.integrate.sampling.proposal import Bell, Proposal
from bayesfold.integrate.sampling.shaping import MAX_BELLS
from bayesfold.integrate.sampling.tempering import broad, swarm

EXPLORING_MOVES, AUDIT_MOVES = 230, 80  # of each particle, as a rule
SNUG = 0.15  # Normal bells with less mismatch need no audit
UNEVEN = 3.0  # a posterior mean of the weights above this calls for more bells
STRAY_POWER = 1.6  # past 1, particles gather where the proposal is too thin
REPAIRS = 3
TAIL_WIDTHS = 5.0 ** np.arange(1, 7)  # of the bells along a power-law tail, in the main bell's


@dataclass(frozen=True)
class Fit:
    """The best `trial`, and what else is known of the posterior.

    `diverges` is as in `divergences`. `stray_weights` are the weights, relative to their mean, at
    particles that roamed the posterior freely: large ones show mass that the proposal neglects.
    """

    trial: Trial
    found: Search
    diverges: Flags
    stray_weights: Floats

    @cached_property
    def proposal(self) -> Proposal:
        """The trial's, with more bells for what lies too far out for a trial to measure."""
        fitted, background = self.trial.proposal, self.found.background
        more = [*_tail_bells(fitted.main, self.diverges), *([background] if background else [])]
        if not more:
            return fitted
        bells, shares = zip(*more, strict=True)
        return Proposal.of([*fitted.bells, *bells], np.append(fitted.shares, shares))


@dataclass(frozen=True)
class Fitting:
    """The search for a `Fit` for an error of `aim`, in a part of `allowed` nanoseconds."""

    view: View
    aim: float
    allowed: float
    rng: np.random.Generator

    def first(self) -> Fit:
        """Raises `InferenceError` if there is none."""
        view, deadline = self.view, self.view.work.spent + 0.6 * self.allowed
        names = ", ".join(axis.name for axis in view.axes)
        found = search(view, self.allowed / 5, self.rng)
        if ridge := level_ridge(view, found.ends):
            cause = (
                f"it is level along a ridge in {', '.join(ridge)}, as when columns are collinear"
            )
            raise InferenceError(improper(cause))
        if not found.complete:
            raise InferenceError(
                f"The posterior of {names} has too many modes to find them all. Order exchangeable "
                "parameters, as in b ~ Truncated(Normal(0, 1), a, inf), fix their signs, or use "
                "firmer priors."
            )
        trial = self._from_climbs(found)
        if trial is None or trial.drawn.empty or trial.power < 1:
            trial = self._from_particles(found, trial.proposal if trial else found.proposal)
        if trial is None or trial.drawn.empty:
            starts = view.target.starts(view.members)
            check_defined(view, starts[0][:, np.isnan(view(starts)[0])])
            raise InferenceError(impossible(names))
        highest = found.ends.points[np.argsort(-found.ends.values)[:1]].T
        diverges = divergences(view, trial, highest, self.allowed / 8)
        for axis, upper in np.argwhere(diverges[:, 0]):
            end = view.axes[axis].end(upper)
            raise InferenceError(improper(f"it does not fall off fast enough as {end}"))
        fit = Fit(trial, found, diverges, np.empty(0))
        snug = trial.proposal.normal and trial.drawn.weight_variance < SNUG
        return fit if snug else self._audited(fit, deadline)

    def again(self, old: Fit) -> Fit:
        """With more patience, after the `old` one has proved too poor."""
        deadline, fussy = self.view.work.spent + self.allowed, replace(self, aim=self.aim / 3)
        trial = tried(self.view, old.trial.proposal, self.rng, MOST_POINTS, old.trial.fit)
        return fussy._audited(replace(old, trial=fussy._adapted(trial, 1 / 2)), deadline)

    def _adapted(self, trial: Trial, share: float) -> Trial:
        return adapt(self.view, trial, self.aim, share * self.allowed, self.rng)

    def _from_climbs(self, found: Search) -> Trial | None:
        """None where the climbs cannot be trusted."""
        view, start = self.view, found.proposal
        awkward = not view.target.simple or any(axis.discrete for axis in view.axes)
        if start is None or (found.stalled and awkward):
            return None
        trial = tried(view, start, self.rng)
        for chain in chains(
            view, start.main, trial.drawn.weight_variance, self.allowed / 8, self.rng
        ):
            # The first peak may lie in a funnel's neck, with no mass. No other may be left out.
            if _covers(view, chain, start.centres[:, 1:]):
                return chain
        return self._adapted(trial, 1 / 6 if awkward else 0.4)

    def _from_particles(self, found: Search, known: Proposal | None) -> Trial | None:
        """From tempered particles, together with whatever is `known`."""
        view, rng = self.view, self.rng
        rough = replace(view, target=view.target.subsample())
        particles = swarm(rough, broad(view), EXPLORING_MOVES, self.allowed / 8, rng)
        if particles is None:
            return self._adapted(tried(view, known, rng), 1 / 5) if known else None
        covered = particles.covered()
        plain = tried(view, _joined(covered, known) if known else covered, rng)
        if cells := pinned(view, self.allowed / 4):
            options: Iterable[Trial] = [self._adapted(tried(view, cells, rng), 1 / 5)]
        else:
            options = chains(view, covered.main, plain.drawn.weight_variance, self.allowed / 8, rng)
        for trial in options:
            if _covers(view, trial, particles.points) and _covers(
                view, trial, found.modes.points.T
            ):
                return trial
        return self._adapted(plain, 1 / 5)

    def _audited(self, fit: Fit, deadline: float) -> Fit:
        """Let particles roam, and add bells wherever they find mass that the proposal neglects."""
        view, rng, trial, weights = self.view, self.rng, fit.trial, fit.stray_weights
        for repair in range(REPAIRS + 1):
            if (
                roaming := swarm(view, trial.proposal, AUDIT_MOVES, self.allowed / 25, rng)
            ) is None:
                break
            weights = _weights_at(view, trial, roaming.points)
            spent = view.work.spent > deadline or len(trial.proposal.bells) > MAX_BELLS
            if weights.mean() < UNEVEN or repair == REPAIRS or spent:
                break
            roaming.cool(STRAY_POWER)
            patched = _joined(trial.proposal, roaming.covered())
            trial = self._adapted(tried(view, patched, rng, MOST_POINTS, trial.fit), 1 / 20)
        return replace(fit, trial=trial, stray_weights=weights)


def _weights_at(view: View, trial: Trial, points: Floats) -> Floats:
    """The weights that these points would get, relative to the mean weight."""
    mean = log_sum(trial.drawn.log_weights) - np.log(len(trial.drawn.log_weights))
    return np.asarray(np.exp(log_weights_at(view, trial.proposal, points) - mean))


def _covers(view: View, trial: Trial, points: Floats) -> bool:
    return not points.size or bool(_weights_at(view, trial, points).mean() < UNEVEN)


def _tail_bells(main: Bell, diverges: Flags) -> Iterator[tuple[Bell, float]]:
    """Ever longer bells along heavy-tailed axes: a fitted direction is too inexact far out."""
    free = ~main.pinned
    for axis in np.flatnonzero(diverges.any(axis=(1, 2))):
        for width in TAIL_WIDTHS:
            longer = np.column_stack([main.frame, width * main.widths * np.eye(len(free))[axis]])
            frame = np.zeros_like(main.frame)
            frame[free] = np.linalg.qr(longer[free].T).R.T
            yield Bell(main.centre, frame), width**-0.8


def _joined(first: Proposal, second: Proposal) -> Proposal:
    return Proposal.of([*first.bells, *second.bells], np.append(first.shares, second.shares))
