"""Whether the mass and the moments are finite, where the other axes cannot be integrated out."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from bayesfold.arrays import Flags, Floats
from bayesfold.integrate.modes.newton import Modes, newton
from bayesfold.integrate.problem import Shape, View
from bayesfold.integrate.sampling.adaptation import Trial
from bayesfold.integrate.sampling.importance import log_density
from bayesfold.integrate.sampling.modes import climb_cost
from bayesfold.integrate.sampling.proposal import Proposal
from bayesfold.integrate.tail_cutoff import Gaps, TailCutoff, Tails

TAIL_WIDTHS = 5.0 ** np.arange(1, 7)  # of the components along a long tail, in the main one's
ALLOWED_COST, ALLOWED_POINTS = 5e8, 50_000  # for closer looks: nanoseconds, or costly points
STEADY = 0.3  # two slopes that differ by more are not one power law
HEAVY = 9.0  # a kurtosis that calls for a closer look; the exponential's, and a Normal's is 3
POOR = 3.0  # so does a mismatch this large
SLOW = -12.0  # and a tail that falls no faster than this power with the other axes held still,
BELL_SHAPED = 0.1  # unless one bell fits with less mismatch than this
THINNEST = 1e12  # a ridge this many times longer than it is wide is ended only by rounding...
ASTRAY = 1e6  # ...if it also runs this many spans away


def level_ridge(view: View, ends: Modes) -> list[str]:
    """The axes that change along an endless ridge on which the best climb ended, if it did."""
    frame, widths = ends.factors[0], ends.widths[0]
    low, high = np.array([axis.span for axis in view.axes]).T
    astray = np.maximum(widths, np.abs(ends.points[0] - low)) > ASTRAY * (high - low)
    if (
        view.target.proper
        or not astray.any()
        or not np.isfinite(shape := frame / widths[:, None]).all()
    ):
        return []
    thin = np.linalg.cond(shape) > THINNEST
    return [axis.name for axis, far in zip(view.axes, astray, strict=True) if far and thin]


def divergences(view: View, trial: Trial, ends: Floats) -> Flags:
    """(axes, 5, 2): whether the mass and the first four moments diverge on each side.

    Every axis is followed outward in straight lines, from the best bell and from `ends`, shaped
    (axes, any). Where that or the trial hints at a long tail, the marginal density far out is
    found by Laplace's approximation, as far as the work allows.
    """
    concave = [view.shape == Shape.LOG_CONCAVE and axis.linear for axis in view.axes]
    if all(concave) and trial.drawn.weight_variance < POOR:  # it falls exponentially from its mode
        return np.zeros((len(concave), 5, 2), dtype=bool)
    view = replace(view, target=view.target.subsample())
    deadline = view.work.spent + max(ALLOWED_COST, ALLOWED_POINTS * view.target.cost)
    deadline -= 6 * climb_cost(view)
    proposal = trial.proposal
    middle, widths = proposal.centres[proposal.main], proposal.widths[proposal.main]
    horizons, lines = [], []
    for n, axis in enumerate(view.axes):
        centre, width = middle[n], widths[n]
        if trial.drawn.weight_variance > POOR:  # the bell may have run away
            centre, width = np.clip(centre, *axis.span), min(width, np.ptp(axis.span))
        horizons.append(
            TailCutoff.of(axis, np.array([centre]), np.array([width]), view.target.delicate)
        )
        far = horizons[-1].points.ravel()
        bases = np.column_stack([*[middle] * 3, ends])[..., None].repeat(6, axis=2)
        if axis.linear and not view.target.delicate:
            drift = proposal.factors[proposal.main] @ proposal.directions[n] / widths[n]
            bases[:, 1] += np.outer(drift * [a.linear for a in view.axes], far - middle[n])
            bases[:, 2] *= np.where([[a.linear] for a in view.axes], far / middle[n], 1)
        bases[n] = far
        lines.append(bases)
    points = np.stack(lines, axis=1)  # coordinates, axes, lines, places
    heights = np.fmax(log_density(view, points.reshape(len(points), -1)), -np.inf)
    heights = heights.reshape(points.shape[1:])
    tails = [
        h.tails(each.max(axis=0).reshape(1, 2, 3))
        for h, each in zip(horizons, heights, strict=True)
    ]
    kurtoses = np.minimum(trial.squares, 1e150) ** 2 @ trial.drawn.weights
    bell_shaped = trial.drawn.weight_variance < BELL_SHAPED and len(proposal) == 1
    continuous = not any(axis.discrete for axis in view.axes) and len(view.axes) > 1
    for n in np.argsort(-kurtoses) if continuous and not view.target.delicate else ():
        slow = ((tails[n].slope > SLOW) & tails[n].unbounded).any() and not bell_shaped
        odd = kurtoses[n] > HEAVY or trial.drawn.weight_variance > POOR
        suspect = slow or (odd and not concave[n])
        if (suspect and view.work.spent < deadline) or _verdicts(tails[n])[:3].any():
            starts = points[:, n, heights[n].argmax(axis=0), range(6)]
            tails[n] = _profiled(view, int(n), horizons[n], starts, widths, tails[n])
    for n, each in enumerate(tails):
        if _verdicts(each)[2].any() and not _verdicts(each)[0].any():
            moment = _gaps(view, n, horizons[n], proposal).moment
            tails[n] = replace(each, gapped=np.where(moment == 2, 4, moment))
    found = np.array([_verdicts(each) for each in tails])
    found[:, 0] &= not view.target.proper
    return found


def _gaps(view: View, axis: int, cutoff: TailCutoff, proposal: Proposal) -> Gaps:
    """Judged with the other axes at their best, if they are continuous."""
    width, main = proposal.widths[proposal.main, [axis]], proposal.main
    u = np.append(cutoff.centre, cutoff.rays(width))
    held = view.take(np.zeros(len(u), dtype=int)).hold(axis, u)
    points = np.tile(np.delete(proposal.centres[main], axis), (len(u), 1))
    logs = held(points[..., None])[:, 0] if held.free else view(u[None, None])[0]
    if held.free and not any(each.discrete for each in held.axes):
        factors = np.tile(np.diag(np.delete(proposal.widths[main], axis)), (len(u), 1, 1))
        tops = newton(held, Modes(points, factors, logs, np.zeros(len(u), dtype=bool)))
        logs = tops.values + np.where(tops.converged, tops.log_volumes - tops.log_volumes[0], 0)
    centres = proposal.centres[:, axis]
    extent = np.array([[centres.min(), centres.max()]])
    return cutoff.gaps(width, (logs[1:] - logs[0]).reshape(1, 2, -1), extent)


def _verdicts(tails: Tails) -> Flags:
    steady = tails.doubt[0] < STEADY
    return np.array([tails.diverges(moment)[0] & steady for moment in range(5)])


def with_long_tails(proposal: Proposal, diverges: Flags) -> Proposal:
    """With ever longer components along each heavy-tailed axis.

    Without a fourth moment, even draws of the target itself would measure its sd badly.
    """
    main = proposal.main
    centre, factor, widths = proposal.centres[main], proposal.factors[main], proposal.widths[main]
    for axis in np.flatnonzero(diverges.any(axis=(1, 2))):
        wild = diverges[axis, 2].any()
        for width in TAIL_WIDTHS[: None if wild else 4]:
            longer = np.column_stack([factor, width * widths * np.eye(len(centre))[axis]])
            tail = Proposal.normal(centre, np.linalg.qr(longer.T).R.T)
            proposal = proposal.joined(tail, width ** (-0.8 if wild else -2.8))
    return proposal


def _profiled(
    view: View, axis: int, horizon: TailCutoff, starts: Floats, widths: Floats, lines: Tails
) -> Tails:
    """The tails with the other axes at their best, on each side where that is a power law."""
    held = view.take(np.zeros(6, dtype=int)).hold(axis, starts[axis])
    points = np.delete(starts, axis, axis=0).T
    factors = np.tile(np.diag(np.delete(widths, axis)), (6, 1, 1))
    tops = newton(
        held, Modes(points, factors, held(points[..., None])[:, 0], np.zeros(6, dtype=bool))
    )
    peaked = tops.converged.reshape(2, 3).all(axis=1).repeat(3)
    found = horizon.tails(np.where(peaked, tops.log_masses, tops.values).reshape(1, 2, 3))
    # Without the volumes, a narrowing funnel would pass for a level ridge.
    narrowing = np.diff(tops.log_volumes.reshape(2, 3)).min(axis=1) > 1
    better = (found.doubt < STEADY) & (peaked[::3] | ~narrowing)
    slope = np.where(better, found.slope, np.where(narrowing, -np.inf, lines.slope))
    return replace(lines, slope=slope, doubt=np.where(better, found.doubt, lines.doubt))
