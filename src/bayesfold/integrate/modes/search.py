"""Find every mode that may matter, for each member of a batch."""

from dataclasses import dataclass, replace

import numpy as np

from bayesfold.arrays import Flags, Floats, Ints, picks_only
from bayesfold.integrate.modes.newton import Modes, newton, triangular, whiten
from bayesfold.integrate.modes.picks import behind_valleys, highest, scattered
from bayesfold.integrate.modes.starting_points import (
    Candidates,
    crosses,
    far_profiles,
    label_switched,
    likelihood_peaks,
    scans,
)
from bayesfold.integrate.problem import MAX_AXES, Shape, View
from bayesfold.integrate.tail_cutoff import LOG_GAP, SIDES

INNER_STARTS = 10  # a slice of a density that has been searched whole needs few fresh starts
BATCH_STARTS = 24  # for many simple densities, or a wide concave one: more would be wasted
FEW_STARTS = 3  # after the one from the best start, in a slice or where one mode is expected
MANY_STARTS = 12  # otherwise, for each of three ways to choose starts, and for each suggestion
PROBE_DEPTH = 200.0  # a start this many e-folds below the best one holds no part of any moment
BITS = 16.0  # a step of this many last bits shows how sharp a peak is
ASKEW = 1e-3  # in widths: nodes placed from a mode then miss special values, such as an exact zero
SAME = 1.0  # squared distance, in widths, within which two ascents found one mode


@dataclass(frozen=True)
class Survey:
    """The `best` mode of each member, by mass, and `others`, whose members are `owners`.

    `probes` are points, shaped (members, axes, any), that a local method must account for.
    """

    best: Modes
    others: Modes
    owners: Ints
    probes: Floats

    @property
    def rivalled(self) -> Ints:
        """The members that have another true peak, however faint. Some may be repeated."""
        return self.owners[self.others.converged]

    def by_member(self, values: Floats, blank: float) -> Floats:
        """Arrange (others, k) values as (members, most others, k), padded with `blank`."""
        if not len(self.owners):
            return np.empty((len(self.probes), 0, values.shape[1]))
        ranks = np.arange(len(self.owners)) - np.searchsorted(self.owners, self.owners)
        table = np.full((len(self.probes), ranks.max(initial=-1) + 1, values.shape[1]), blank)
        table[self.owners, ranks] = values
        return table

    def extent(self, position: int) -> Floats:
        """(members, 2): the ends, along one axis, of all the modes that hold mass."""
        best, others = self.best, self.others
        heavy = others.converged & (others.log_masses > best.log_masses[self.owners] + LOG_GAP)
        ends = others.points[:, [position]] + 10 * SIDES * others.widths[:, [position]]
        table = self.by_member(np.where(heavy[:, None], ends, np.nan), np.nan)
        table = np.column_stack([best.points[:, position], table.reshape(len(table), -1)])
        return np.column_stack([np.nanmin(table, axis=1), np.nanmax(table, axis=1)])

    def take(self, rows: Ints) -> Survey:
        if picks_only(rows, len(self.probes)):
            return self
        position = np.full(len(self.probes), -1)
        position[rows] = np.arange(len(rows))
        kept = np.flatnonzero(position[self.owners] >= 0)
        return Survey(
            self.best.take(rows),
            self.others.take(kept),
            position[self.owners[kept]],
            self.probes[rows],
        )


def starts_of(view: View) -> Floats:
    """Return (members, free axes, starts)."""
    points = view.target.starts(view.members)
    if view.fixed:
        points = points[..., :INNER_STARTS]
    elif view.target.size > 1 or len(view.free) > MAX_AXES:
        enough = Shape.LIGHT_TAILED if view.target.size > 1 else Shape.LOG_CONCAVE
        points = points[..., :BATCH_STARTS] if view.shape >= enough else points
    if view.hints is not None:
        hinted = np.broadcast_to(view.hints.points, (len(points), *view.hints.points.shape))
        points = np.concatenate([hinted, points], axis=2)
    points = points.take(view.free, axis=1)
    return (
        points
        if len(points) == len(view)
        else np.broadcast_to(points, (len(view), *points.shape[1:]))
    )


def first_widths(view: View) -> Floats:
    """A width for each free axis, to use until one has been measured."""
    if view.hints is not None:
        return np.asarray(view.hints.widths[list(view.free)])
    return np.array([(a.span[1] - a.span[0]) / 20 if a.linear else 0.5 for a in view.axes])


def _at(points: Floats, factors: Floats, values: Floats) -> Modes:
    factors = factors[None].repeat(len(points), axis=0)
    return Modes(points, factors, values, np.zeros(len(points), dtype=bool))


def locate(view: View, subsampled: bool = True) -> Survey:
    """Run Newton's method from the best start, then from those that may lead elsewhere.

    Along a discrete axis, or a rough one inside a slice, Newton's method is no help. There the
    best start stands in for the mode, and the line integrator does the searching.
    """
    rough = replace(view, target=view.target.subsample()) if subsampled else view
    starts, factor, everyone = starts_of(view), np.diag(first_widths(view)), np.arange(len(view))
    values = np.minimum(np.fmax(rough(starts), -np.inf), np.finfo(float).max)
    first = values.argmax(axis=1)
    best = _at(starts[everyone, :, first], factor, values[everyone, first])
    if any(axis.discrete for axis in view.axes) or (view.fixed and not view.smooth):
        return Survey(best, best.take(slice(0)), everyone[:0], starts)
    modes, owners = newton(rough, best), everyone
    if view.shape < Shape.LOG_CONCAVE or not (view.fixed or modes.converged.all()):
        if not (view.fixed and view.shape >= Shape.LIGHT_TAILED):
            suspects = _suspects(rough, starts, values, modes)
            modes, owners = _and_from(rough, modes, owners, *suspects)
        modes, owners = _with_relatives(rough, modes, owners)
    if rough.target is not view.target:
        modes, owners = distinct_modes(newton(view.take(owners), modes), owners)
        if not view.fixed and not (modes.values > -np.inf).any():
            return locate(view, subsampled=False)  # a row that the subsample lacks rules them out
    # A peak that is a few bits wide is where an ascent ran away, as it does to a scale of zero.
    modes = replace(modes, converged=modes.converged & (blur(view, modes) < 0.03))
    if view.shape < Shape.LOG_CONCAVE and 1 < len(view.free) <= MAX_AXES:
        modes = triangular(view, modes)
    if not view.fixed:
        askew = modes.factors @ (ASKEW * np.sin(1.0 + np.arange(len(view.free))))
        modes = replace(modes, points=modes.points + np.where(modes.converged[:, None], askew, 0))
    firsts = _firsts(owners)
    rest, near = (~firsts).nonzero()[0], values > values.max(axis=1, keepdims=True) - PROBE_DEPTH
    probes = starts[..., near.any(axis=0)]
    return Survey(modes.take(firsts.nonzero()[0]), modes.take(rest), owners[rest], probes)


def blur(view: View, modes: Modes) -> Floats:
    """The last bits of each mode's coordinates, as a share of its widths."""
    steps = [axis.resolution(u) for axis, u in zip(view.axes, modes.points.T, strict=True)]
    return np.asarray((np.array(steps).T / modes.widths).sum(axis=1))


def noise_at(view: View, points: Floats, held: int) -> Floats:
    """The rounding noise in the log density at (members, free axes) points.

    It comes from the density's terms, and from the last bit of each axis but the one `held`: a
    peak that is only a few bits wide cannot be integrated.
    """
    steps = np.array([axis.resolution(u) for axis, u in zip(view.axes, points.T, strict=True)]).T
    steps[:, held] = 0
    if not steps.any():
        return view.rounding(points)
    values = view(
        points[..., None]
        + BITS
        * steps[..., None]
        * np.hstack(
            [np.eye(len(view.free)), -np.eye(len(view.free)), np.zeros((len(view.free), 1))]
        )
    )
    ahead, behind = np.split(values[:, :-1] - values[:, -1:], 2, axis=1)
    bends = np.abs(ahead + behind).sum(axis=1)
    noise = view.rounding(points)
    bends = np.where(view.target.constrained & np.isinf(bends), 0, bends)
    bends = np.fmax(bends - 4 * len(view.free) * noise, 0)
    return np.asarray(noise + np.maximum(np.sqrt(bends) / BITS, bends / BITS**2))


def _firsts(owners: Ints) -> Flags:
    """Where each run of one member begins, which is at its best mode."""
    return np.concatenate([[True], owners[1:] != owners[:-1]])


def _and_from(
    view: View, modes: Modes, owners: Ints, members: Ints, starts: Modes
) -> tuple[Modes, Ints]:
    """The modes so far, with those that these members reach from these starts."""
    if not len(members):
        return modes, owners
    found = newton(view.take(members), starts, known=modes.take(np.searchsorted(owners, members)))
    if not len(new := np.flatnonzero(found.values > -np.inf)):
        return modes, owners
    return distinct_modes(joined_modes(modes, found.take(new)), np.append(owners, members[new]))


def _chosen(view: View, starts: Floats, values: Floats, chosen: Flags) -> tuple[Ints, Modes]:
    members, picks = np.nonzero(chosen)
    return members, _at(starts[members, :, picks], np.diag(first_widths(view)), values[chosen])


def _suspects(view: View, starts: Floats, values: Floats, modes: Modes) -> tuple[Ints, Modes]:
    """The members and starts to try next."""
    behind = behind_valleys(view, starts, values, modes) | ~modes.converged[:, None]
    if few := bool(view.fixed) or view.shape >= Shape.LIGHT_TAILED:
        chosen = highest(values, behind, FEW_STARTS)
    else:
        chosen = scattered(starts, np.where(behind, values, -np.inf), modes, MANY_STARTS)
    # A start may lead elsewhere with no valley in sight, unless the only axis has one at each row.
    if not few and (len(view.free) > 1 or view.shape == Shape.ANY):
        chosen |= highest(values, ~chosen, MANY_STARTS)
        # The highest starts may all be alike, but the first few are a fair sample.
        chosen[:, :MANY_STARTS] |= np.isfinite(values[:, :MANY_STARTS])
    return _chosen(view, starts, values, chosen)


def _with_relatives(view: View, modes: Modes, owners: Ints) -> tuple[Modes, Ints]:
    """The modes so far, with those that the best of them lead to."""
    target, count = view.target, FEW_STARTS if view.fixed else MANY_STARTS
    # Where a held axis is smooth, the whole density has been searched, and has left its hints.
    whole = all(target.axes[n].discrete or target.axes[n].rough for n in view.fixed)
    scan = target.opaque and not view.fixed
    suggestions = [
        (likelihood_peaks, whole),
        (scans, scan),
        (far_profiles, target.profiled and not view.fixed and len(view.free) > 1),
        (label_switched, view.shape == Shape.ANY),
        (scans, scan),
    ]
    for suggest in (each for each, wanted in suggestions if wanted):
        best = modes.take(_firsts(owners).nonzero()[0])
        if np.isfinite((found := suggest(view, best)).values).any():
            modes, owners = _and_from(view, modes, owners, *_likely(view, best, found, count))
    crossed = whole and len(view.free) > 1 and len(owners) > len(view)
    return _with_crosses(view, modes, owners) if crossed else (modes, owners)


def _with_crosses(view: View, modes: Modes, owners: Ints) -> tuple[Modes, Ints]:
    """The modes so far, with those that lie between each member's best and its next few."""
    first = np.searchsorted(owners, owners)
    ranks = np.arange(len(owners)) - first
    rest = np.flatnonzero((ranks > 0) & (ranks <= FEW_STARTS) & modes.converged)
    if not len(rest):
        return modes, owners
    pairs, best = view.take(owners[rest]), modes.take(first[rest])
    rows, starts = _likely(pairs, best, crosses(pairs, best, modes.take(rest)), FEW_STARTS)
    return _and_from(view, modes, owners, owners[rest][rows], starts)


def _likely(view: View, modes: Modes, found: Candidates, count: int) -> tuple[Ints, Modes]:
    """The members and the highest starts that do not just lead back to their modes."""
    picks = np.argsort(-found.values, axis=1)[:, : 4 * count]
    starts = np.take_along_axis(found.points, picks[:, None], axis=2)
    values = np.take_along_axis(found.values, picks, axis=1)
    behind = behind_valleys(view, starts, values, modes)
    return _chosen(view, starts, values, highest(values, behind, count))


def joined_modes(first: Modes, second: Modes) -> Modes:
    return Modes(
        np.concatenate([first.points, second.points]),
        np.concatenate([first.factors, second.factors]),
        np.concatenate([first.values, second.values]),
        np.concatenate([first.converged, second.converged]),
    )


def distinct_modes(modes: Modes, owners: Ints) -> tuple[Modes, Ints]:
    """Sort by member and by falling mass, and drop the repeats of each mode."""
    # An ascent that stopped short may have any factor, so it gets no more volume than a mode.
    volumes = np.nan_to_num(modes.log_volumes, nan=-np.inf, neginf=-np.inf)
    cap = np.full(owners.max() + 1, np.inf)
    np.minimum.at(cap, owners[modes.converged], volumes[modes.converged] - 1)
    masses = modes.values + np.where(modes.converged, volumes, np.minimum(volumes, cap[owners]))
    order = np.lexsort([-np.fmax(masses, -np.inf), owners])
    modes, owners = modes.take(order), owners[order]
    waiting, kept = np.arange(len(owners)), []
    while len(waiting):
        firsts = _firsts(owners[waiting])
        kept.append(waiting[firsts])
        heaviest = waiting[firsts][np.cumsum(firsts) - 1]
        gaps = whiten(
            modes.factors[heaviest], (modes.points[waiting] - modes.points[heaviest])[..., None]
        )
        waiting = waiting[~firsts & ~((gaps**2).sum(axis=(1, 2)) < SAME)]
    found = np.sort(np.concatenate(kept))
    return modes.take(found), owners[found]
