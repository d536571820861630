"""Find a proposal that covers all of a posterior's mass, or the reason why there is none."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from bayesfold.arrays import Flags, Floats
from bayesfold.errors import InferenceError
from bayesfold.integrate.finite import log_sum
from bayesfold.integrate.problem import View
from bayesfold.integrate.refusals import impossible, improper
from bayesfold.integrate.sampling.adaptation import MOST_POINTS, Trial, adapt
from bayesfold.integrate.sampling.importance import check_defined, log_weights_at
from bayesfold.integrate.sampling.modes import MAX_MODES, Search, search
from bayesfold.integrate.sampling.outskirts import divergences
from bayesfold.integrate.sampling.pinning import pinned
from bayesfold.integrate.sampling.profile import DEAR, chained
from bayesfold.integrate.sampling.proposal import Bell, Proposal
from bayesfold.integrate.sampling.shaping import MAX_BELLS, mixture
from bayesfold.integrate.sampling.tempering import broad, swarm

EXPLORING_MOVES, AUDIT_MOVES = 230, 80  # of each particle, as a rule
SNUG = 0.15  # Normal bells with less mismatch need no audit
NEARLY_NORMAL = 0.02  # with less, one bell is cheaper than a chain of them
UNEVEN = 3.0  # a posterior mean of the weights above this calls for more bells
STRAY_POWER = 1.6  # past 1, particles gather where the proposal is too thin
REPAIRS = 3
TAIL_WIDTHS = 5.0 ** np.arange(1, 7)  # of the bells along a power-law tail, in the main bell's


@dataclass(frozen=True)
class Fit:
    """`diverges` is as in `divergences`. `stray_weights` are the weights, relative to their mean,
    at particles that roamed the posterior freely: large ones show mass that the proposal neglects.
    """

    trial: Trial
    diverges: Flags
    stray_weights: Floats


def fit(view: View, aim: float, allowed: float, rng: np.random.Generator) -> Fit:
    """For an error of `aim`, in a part of `allowed` nanoseconds. Raises `InferenceError`."""
    names, deadline = ", ".join(axis.name for axis in view.axes), view.work.spent + 0.6 * allowed
    found = search(view, allowed / 5, rng)
    if not found.complete or len(found.modes.values) > MAX_MODES:
        raise InferenceError(
            f"The posterior of {names} has too many modes to find them all. Order exchangeable "
            "parameters, as in b ~ Truncated(Normal(0, 1), a, inf), fix their signs, or use "
            "firmer priors."
        )
    trial = _first_trial(view, found, aim, allowed, rng)
    if trial is None or trial.drawn.empty:
        starts = view.target.starts(view.members)
        check_defined(view, starts[0][:, np.isnan(view(starts)[0])])
        raise InferenceError(impossible(names))
    highest = found.ends.points[np.argsort(-found.ends.values)[:1]].T
    diverges = divergences(view, trial, highest, allowed / 8)
    for axis, upper in np.argwhere(diverges[:, 0]):
        end = view.axes[axis].end(upper)
        raise InferenceError(improper(f"it does not fall off fast enough as {end}"))
    if trial.proposal.normal and trial.drawn.mismatch < SNUG:
        return Fit(_with_tails(trial, diverges), diverges, np.empty(0))
    return _audited(view, trial, diverges, aim, allowed, deadline, rng)


def refit(view: View, old: Fit, aim: float, allowed: float, rng: np.random.Generator) -> Fit:
    """A more patient fit, for when the `old` one has proved too poor to reach the aim."""
    deadline = view.work.spent + allowed
    trial = adapt(view, old.trial.proposal, aim / 3, allowed / 2, rng, old.trial.fit, MOST_POINTS)
    return _audited(view, trial, old.diverges, aim / 3, allowed, deadline, rng)


def _audited(
    view: View,
    trial: Trial,
    diverges: Flags,
    aim: float,
    allowed: float,
    deadline: float,
    rng: np.random.Generator,
) -> Fit:
    """Let particles roam, and add bells wherever they find mass that the proposal neglects."""
    weights: Floats = np.empty(0)
    for repair in range(REPAIRS + 1):
        if (roaming := swarm(view, trial.proposal, AUDIT_MOVES, allowed / 25, rng)) is None:
            break
        weights = _weights_at(view, trial, roaming.points)
        spent = view.work.spent > deadline or len(trial.proposal.bells) > MAX_BELLS
        if weights.mean() < UNEVEN or repair == REPAIRS or spent:
            break
        roaming.cool(STRAY_POWER)
        patched = _joined([trial.proposal, roaming.covered()])
        assert patched is not None
        trial = adapt(view, patched, aim, allowed / 20, rng, trial.fit, MOST_POINTS)
    return Fit(_with_tails(trial, diverges), diverges, weights)


def _weights_at(view: View, trial: Trial, points: Floats) -> Floats:
    """The weights that these points would get, relative to the mean weight."""
    mean = log_sum(trial.drawn.log_weights) - np.log(len(trial.drawn.log_weights))
    return np.asarray(np.exp(log_weights_at(view, trial.proposal, points) - mean))


def _with_tails(trial: Trial, diverges: Flags) -> Trial:
    """Add ever longer bells along heavy-tailed axes: a fitted direction is too inexact far out."""
    heavy, main = np.flatnonzero(diverges.any(axis=(1, 2))), trial.proposal.main
    bells, free = list(trial.proposal.bells), ~main.pinned
    for axis in heavy:
        for width in TAIL_WIDTHS * main.widths[axis]:
            longer = np.column_stack([main.frame, width * np.eye(len(free))[axis]])
            frame = np.zeros_like(main.frame)
            frame[free] = np.linalg.qr(longer[free].T).R.T
            bells.append(Bell(main.centre, frame))
    masses = np.append(trial.proposal.shares, np.tile(TAIL_WIDTHS**-0.8, len(heavy)))
    return replace(trial, proposal=Proposal.of(bells, masses)) if len(heavy) else trial


def _first_trial(
    view: View, found: Search, aim: float, allowed: float, rng: np.random.Generator
) -> Trial | None:
    """From the climbs where they can be trusted, and otherwise from tempered particles too."""
    start, trial = _over_modes(found), None
    awkward = not view.target.simple or any(axis.discrete for axis in view.axes)
    if start and not (found.stalled and awkward):
        if view.target.cost >= DEAR and not view.axes[view.target.nesting[0]].linear:
            skewed = adapt(view, start, aim, -1, rng).drawn.mismatch > NEARLY_NORMAL
            trial = chained(view, found.modes, rng) if skewed else None
        trial = trial or adapt(view, start, aim, allowed / (6 if awkward else 2.5), rng)
        if not trial.drawn.empty and trial.power == 1:
            return trial
        start = trial.proposal
    rough = replace(view, target=view.target.sketch())
    particles = swarm(rough, broad(view), EXPLORING_MOVES, allowed / 8, rng)
    if particles and (cells := pinned(view, allowed / 4)):
        trial = adapt(view, cells, aim, allowed / 5, rng)
        if _weights_at(view, trial, particles.points).mean() < UNEVEN:  # it covers them too
            return trial
    start = _joined([start, particles.covered() if particles else None])
    return adapt(view, start, aim, allowed / 5, rng) if start else None


def _over_modes(found: Search) -> Proposal | None:
    """Laplace's approximation at each peak, or failing those where the best climb stopped."""
    modes = found.modes if found.ends.converged.any() else found.ends.take(slice(1))
    if not np.isfinite(modes.log_masses).all():
        return None
    bells = [Bell(*each) for each in zip(modes.points, modes.frames, strict=True)]
    return mixture(bells, np.exp(modes.log_masses - modes.log_masses.max()))


def _joined(options: list[Proposal | None]) -> Proposal | None:
    parts = [each for each in options if each]
    bells = [bell for each in parts for bell in each.bells]
    return Proposal.of(bells, np.concatenate([each.shares for each in parts])) if parts else None
