"""Whether the mass and the moments are finite, where the other axes cannot be integrated out."""

from dataclasses import dataclass, replace

import numpy as np

from bayesfold.arrays import Flags, Floats
from bayesfold.integrate.modes.newton import Modes, newton
from bayesfold.integrate.problem import Shape, View
from bayesfold.integrate.sampling.adaptation import Trial
from bayesfold.integrate.sampling.importance import log_density
from bayesfold.integrate.sampling.modes import ascent_cost
from bayesfold.integrate.sampling.proposal import Proposal
from bayesfold.integrate.tail_cutoff import Gaps, TailCutoff, Tails

TAIL_WIDTHS = 5.0 ** np.arange(1, 7)  # of the components along a long tail, in the main one's
ALLOWED_COST, ALLOWED_POINTS = 5e8, 50_000  # for closer looks: nanoseconds, or costly points
STEADY = 0.3  # two slopes that differ by more are not one power law
HEAVY = 9.0  # a kurtosis that calls for a closer look; the exponential's, and a Normal's is 3
POOR = 3.0  # so does a weight variance this large
SLOW = -12.0  # and a tail that falls no faster than this power with the other axes held still,
NEARLY_NORMAL = 0.1  # unless one Normal fits with less weight variance than this
THINNEST = 1e12  # a ridge this many times longer than it is wide is ended only by rounding...
ASTRAY = 1e6  # ...if it also runs this many spans away


@dataclass(frozen=True)
class Divergences:
    """(axes, 5, 2) `flags`: whether the mass and the first four moments diverge on each side.

    `ends` are the (axes, 2) coordinates of any gaps, beyond which the moments leave points out.
    """

    flags: Flags
    ends: Floats

    @property
    def wild(self) -> Flags:
        """The axes that have no variance, or would have none but for a gap."""
        return np.asarray((self.flags[:, 2] | np.isfinite(self.ends)).any(axis=1))

    def covered(self, proposal: Proposal) -> Proposal:
        """With ever longer components along each heavy-tailed axis.

        Without a fourth moment, even draws of the target itself would measure its sd badly.
        """
        main = proposal.main
        centre, factor, widths = (
            proposal.centres[main],
            proposal.factors[main],
            proposal.widths[main],
        )
        for axis in np.flatnonzero(self.flags.any(axis=(1, 2))):
            wild = self.flags[axis, 2].any()
            for width in TAIL_WIDTHS[: None if wild else 4]:
                longer = np.column_stack([factor, width * widths * np.eye(len(centre))[axis]])
                tail = Proposal.normal(centre, np.linalg.qr(longer.T).R.T)
                proposal = proposal.joined(tail, width ** (-0.8 if wild else -2.8))
        return proposal


def level_ridge(view: View, ends: Modes) -> list[str]:
    """The axes that change along an endless ridge on which the best ascent ended, if it did."""
    factor, widths = ends.factors[0], ends.widths[0]
    low, high = np.array([axis.span for axis in view.axes]).T
    astray = np.maximum(widths, np.abs(ends.points[0] - low)) > ASTRAY * (high - low)
    if view.target.proper:
        return []
    if not astray.any() or not np.isfinite(shape := factor / widths[:, None]).all():
        return []
    thin = np.linalg.cond(shape) > THINNEST
    return [axis.name for axis, far in zip(view.axes, astray, strict=True) if far and thin]


def divergences(trial: Trial, highest: Floats) -> Divergences:
    """Every axis is followed outward in straight lines, from the main component and from the
    (axes, any) `highest` points.

    Where that or the trial hints at a long tail, the marginal density far out is found by
    Laplace's approximation, as far as the work allows.
    """
    view, proposal, variance = trial.view, trial.proposal, trial.drawn.weight_variance
    size, concave = len(view.axes), view.shape == Shape.LOG_CONCAVE
    found = Divergences(np.zeros((size, 5, 2), dtype=bool), np.tile([-np.inf, np.inf], (size, 1)))
    if concave and variance < POOR and all(axis.linear for axis in view.axes):
        return found  # it falls exponentially from its mode
    view = replace(view, target=view.target.subsample())
    allowed = max(ALLOWED_COST, ALLOWED_POINTS * view.target.cost)
    deadline = view.work.spent + allowed - 6 * ascent_cost(view)
    cutoffs, points = _lines(view, trial, highest)
    heights = np.fmax(log_density(view, points.reshape(size, -1)), -np.inf).reshape(size, -1, 6)
    kurtoses = np.minimum(trial.squares, 1e150) ** 2 @ trial.drawn.weights
    nearly_normal = variance < NEARLY_NORMAL and len(proposal) == 1
    movable = not (any(axis.discrete for axis in view.axes) or size == 1 or view.target.delicate)
    for n in np.argsort(-kurtoses).tolist():
        tails = cutoffs[n].tails(heights[n].max(axis=0).reshape(1, 2, 3))
        slow = ((tails.slope > SLOW) & tails.unbounded).any() and not nearly_normal
        odd = (kurtoses[n] > HEAVY or variance > POOR) and not (concave and view.axes[n].linear)
        suspect = (slow or odd) and view.work.spent < deadline
        if movable and (suspect or _verdicts(tails)[:3].any()):
            starts = points[:, n, heights[n].argmax(axis=0), range(6)]
            tails = _profiled(cutoffs[n], _maxima(view, proposal, n, starts), tails)
        found.flags[n] = _verdicts(tails)
        if found.flags[n, 2].any() and not found.flags[n, 0].any():
            gaps = _gaps(view, proposal, n, cutoffs[n])
            found.flags[n] = _verdicts(
                replace(tails, gapped=np.where(gaps.moment < 2, gaps.moment, 4))
            )
            found.ends[n] = np.where(gaps.moment[0] > 0, gaps.at[0], found.ends[n])
    found.flags[:, 0] &= not view.target.proper
    return found


def _lines(view: View, trial: Trial, highest: Floats) -> tuple[list[TailCutoff], Floats]:
    """Each axis's cutoff, and (coordinates, axes, lines, 6) points there."""
    proposal, cutoffs, lines = trial.proposal, [], []
    middle, widths = proposal.centres[proposal.main], proposal.widths[proposal.main]
    linear, delicate = np.array([[axis.linear] for axis in view.axes]), view.target.delicate
    for n, axis in enumerate(view.axes):
        centre, width = middle[[n]], widths[[n]]
        if trial.drawn.weight_variance > POOR:  # the proposal may have run away
            centre, width = np.clip(centre, *axis.span), np.minimum(width, np.ptp(axis.span))
        cutoffs.append(TailCutoff.of(axis, centre, width, delicate))
        far = cutoffs[-1].points.ravel()
        bases = np.column_stack([*[middle] * 3, highest])[..., None].repeat(6, axis=2)
        if axis.linear and not delicate:
            drift = proposal.factors[proposal.main] @ proposal.directions[n] / widths[n]
            bases[:, 1] += linear * np.outer(drift, far - middle[n])
            bases[:, 2] *= np.where(linear, far / middle[n], 1)
        bases[n] = far
        lines.append(bases)
    return cutoffs, np.stack(lines, axis=1)


def _verdicts(tails: Tails) -> Flags:
    steady = tails.doubt[0] < STEADY
    return np.array([tails.diverges(moment)[0] & steady for moment in range(5)])


def _maxima(view: View, proposal: Proposal, axis: int, starts: Floats) -> Modes:
    """The other axes at their best, from (axes, any) `starts` at which this one is held."""
    count = starts.shape[1]
    held = view.take(np.zeros(count, dtype=int)).hold(axis, starts[axis])
    points = np.delete(starts, axis, axis=0).T
    factors = np.tile(np.diag(np.delete(proposal.widths[proposal.main], axis)), (count, 1, 1))
    values = held(points[..., None])[:, 0]
    return newton(held, Modes(points, factors, values, np.zeros(count, dtype=bool)))


def _profiled(cutoff: TailCutoff, tops: Modes, lines: Tails) -> Tails:
    """The tails from the `tops` at the cutoff, on each side where those follow a power law."""
    peaked = tops.converged.reshape(2, 3).all(axis=1).repeat(3)
    found = cutoff.tails(np.where(peaked, tops.log_masses, tops.values).reshape(1, 2, 3))
    # Without the volumes, a narrowing funnel would pass for a level ridge.
    narrowing = np.diff(tops.log_volumes.reshape(2, 3)).min(axis=1) > 1
    better = (found.doubt < STEADY) & (peaked[::3] | ~narrowing)
    slope = np.where(better, found.slope, np.where(narrowing, -np.inf, lines.slope))
    return replace(lines, slope=slope, doubt=np.where(better, found.doubt, lines.doubt))


def _gaps(view: View, proposal: Proposal, axis: int, cutoff: TailCutoff) -> Gaps:
    """Judged along the rays, with the other axes at their best if they are continuous."""
    width, centres = proposal.widths[proposal.main, [axis]], proposal.centres[:, axis]
    u = np.append(cutoff.centre, cutoff.rays(width))
    starts = proposal.centres[proposal.main, :, None].repeat(len(u), axis=1)
    starts[axis] = u
    logs = log_density(view, starts := view.clip(starts))
    if len(starts) > 1 and not any(each.discrete for n, each in enumerate(view.axes) if n != axis):
        tops = _maxima(view, proposal, axis, starts)
        logs = tops.values + np.where(tops.converged, tops.log_volumes - tops.log_volumes[0], 0)
    return cutoff.gaps(
        width, (logs[1:] - logs[0]).reshape(1, 2, -1), np.array([[centres.min(), centres.max()]])
    )
