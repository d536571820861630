"""Some kinds of group at some values of the shared parameters, as one batch of densities."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from bayesfold.arrays import Floats, Ints
from bayesfold.integrate.problem import Breaks, Hints, Shape, Target, View, Work
from bayesfold.observations.loglik import GROUP

if TYPE_CHECKING:
    from bayesfold.eliminate.scalar.integrated import Integrated

OWN_STARTS = 3  # starts that the group's rows suggest, beside the three from its prior
NARROW = 1e-5  # a range this small, relative to its place, leaves a density few digits
TINY = 1e-12  # and one this small is too far for a climb to narrow its frame
FLAT = 1e-3  # a log-likelihood that changes less than this over such a range is a constant


class Pairs(Target):
    """Member n is of `kinds[n]`, at the column `positions[n]` of the (shared, any) `points`.

    `guesses` are rough quantiles of the prior at each point, and `marks` their coordinates.
    """

    def __init__(self, groups: Integrated, kinds: Ints, points: Floats) -> None:
        joint, count = groups.joint, points.shape[1]
        self.groups, self.points, self.guesses = groups, points, groups.guesses(points)
        self.nesting, self.size = (0,), len(kinds) * count
        self.constrained, self.delicate = joint.constrained, joint.delicate
        self._lines, self.positions = np.divmod(np.arange(self.size), count)
        self.kinds = kinds[self._lines]
        own = joint.starts(kinds)[:, groups.position, : 2 * OWN_STARTS : 2]
        self._own_starts = own = np.broadcast_to(own, (len(kinds), OWN_STARTS))
        if self.shape((0,)) < Shape.LIGHT_TAILED:  # any cluster of its rows may have a mode
            rows = groups.axis.coordinate(joint.seen[kinds])
            self._own_starts = np.hstack([own, np.where(np.isfinite(rows), rows, own[:, :1])])
        self.marks = groups.axis.coordinate(self.guesses)
        # The hyperprior's span may be vast. That of these points' own priors says more.
        seen = self._placed(np.append(self.marks[np.isfinite(self.marks)], own))
        self.axes = (replace(groups.axis, span=(seen.min() - 1e-9, seen.max() + 1e-9)),)

    def shape(self, free: tuple[int, ...]) -> Shape:
        return self.groups.joint.shape((self.groups.position,))

    def _placed(self, u: Floats) -> Floats:
        axis = self.groups.axis
        return np.asarray(np.clip(np.round(u) if axis.discrete else u, *axis.reach))

    def shared(self, members: Ints | slice = slice(None)) -> dict[str, Floats]:
        return dict(zip(self.groups.shared, self.points[:, self.positions[members]], strict=True))

    def values(self, members: Ints, u: Floats) -> dict[str, Floats | Ints]:
        """What the programs of `groups` read, for (members, any) coordinates."""
        given = self.shared(members) | {GROUP.value: self.kinds[members]}
        return {name: x[:, None] for name, x in given.items()} | {self.groups.axis.name: u}

    def log_density(self, members: Ints, coordinates: Sequence[Floats]) -> Floats:
        [u] = coordinates
        [logs] = self.groups.density(self.values(members, u))
        return logs if np.shape(logs) == u.shape else np.full(u.shape, logs)

    @cached_property
    def pinned(self) -> Floats:
        """The log-likelihood of each member whose prior is as good as a point. NaN for others."""
        middle, low, high = self.guesses[:3]
        narrow = (np.abs(high - low) < NARROW * np.abs(middle) + TINY) & (not self.axes[0].discrete)
        found = np.full(self.size, np.nan)
        if len(rows := np.flatnonzero(narrow[self.positions])):
            x = self.guesses.T[self.positions[rows]]
            logs = self.groups.natural_likelihood(self.values(rows, x))[0] + np.zeros(x.shape)
            found[rows] = np.where(np.ptp(logs, axis=1) < FLAT, logs[:, 0], np.nan)
        return found

    def view(self, members: Ints) -> View:
        """A climb narrows its frame faster than it widens it, unless it begins far too wide."""
        centre, low, high, own = np.median(self.starts(members)[:, 0, :4], axis=0)
        width = min(abs(high - low) / 6, max(1.0, abs(own - centre))) or 1.0
        hints = Hints(np.empty((1, 0)), np.array([width]))
        return replace(View.of(self, Work(), members), hints=hints)

    def starts(self, members: Ints) -> Floats:
        u, own = self.marks[:3].T[self.positions[members]], self._own_starts[self._lines[members]]
        return self._placed(np.hstack([np.where(np.isfinite(u), u, own[:, :3]), own]))[:, None]

    def breaks(self, axis: int, members: Ints, known: Mapping[int, Floats]) -> Breaks:
        joint, shared = self.groups.joint, self.shared(members)
        held = {
            n: a.coordinate(shared[a.name]) for n, a in enumerate(joint.axes) if a.name in shared
        }
        return joint.breaks(self.groups.position, self.kinds[members], held)
