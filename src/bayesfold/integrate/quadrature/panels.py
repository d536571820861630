"""Panels along one axis: where their nodes lie, how wrong they may be, and where to cut them."""

from dataclasses import dataclass, fields

import numpy as np

from bayesfold.arrays import Flags, Floats, Ints
from bayesfold.integrate.quadrature.curves import NODES, ORDER, TO_SERIES, WEIGHTS

NUDGE = 1 - 1e-9  # the end nodes lie just inside, so each side of a cliff sees its own value
UNRESOLVED_DROP = 3.0  # e-folds between a peak and the next node that mean it may be higher still
_STEPS = np.arange(ORDER)


@dataclass(frozen=True)
class Panels:
    """One line for each panel. `logs` and `errors` are the log height and its relative error at
    each node. `peak` is the best point in all free axes, and `blame` a fault met further in."""

    owner: Ints
    low: Floats
    high: Floats
    logs: Floats
    errors: Floats
    peak: Floats
    blame: Ints

    def take(self, rows: Ints | Flags) -> Panels:
        return Panels(*(getattr(self, field.name)[rows] for field in fields(self)))

    def joined(self, other: Panels) -> Panels:
        """Both, sorted by owner and then along the axis."""
        pairs = ((getattr(self, f.name), getattr(other, f.name)) for f in fields(self))
        both = Panels(*map(np.concatenate, pairs))
        return both.take(np.lexsort([both.low, both.owner]))

    def hidden_peaks(self) -> Floats:
        """How high the log height might rise between nodes, next to a peak that is unresolved."""
        rises = np.diff(self.logs, axis=1)
        before = np.column_stack([np.roll(rises[:, -1], 1), rises])
        after = np.column_stack([rises, np.roll(rises[:, 0], -1)])
        steep = np.pad(np.nan_to_num(np.abs(rises), posinf=0), ((0, 0), (1, 1)))
        drop = np.maximum(steep[:, :-1], steep[:, 1:])
        peaks = (before >= 0) & (after <= 0) & (drop > UNRESOLVED_DROP + 1e-9 * np.abs(self.logs))
        joined = self.owner[1:] == self.owner[:-1]
        peaks[:, 0] &= np.append(False, joined)
        peaks[:, -1] &= np.append(joined, False)
        return np.asarray(np.where(peaks, self.logs + 2 * drop, -np.inf).max(axis=1))


class PanelRule:
    """Clenshaw-Curtis panels."""

    def nodes(self, low: Floats, high: Floats) -> Floats:
        return np.asarray(
            ((low + high) / 2)[:, None] + ((high - low) / 2)[:, None] * (NUDGE * NODES)
        )

    def weights(self, low: Floats, high: Floats) -> Floats:
        return np.asarray(((high - low) / 2)[:, None] * WEIGHTS)

    def errors(self, low: Floats, high: Floats, heights: Floats) -> Floats:
        """A bound on the error of any part of a panel's integral, from its series' last terms."""
        return np.asarray(np.abs(heights @ TO_SERIES[:, -3:]).sum(axis=1) * (high - low) / 2)

    def divisible(self, low: Floats, high: Floats) -> Flags:
        return np.asarray(high - low > 1e-13 * np.maximum(np.abs(low), np.abs(high)) + 1e-200)

    def snapped(self, cuts: Floats) -> Floats:
        return cuts

    def cuts(self, panels: Panels, edges: Floats) -> Floats:
        """(panels, 2): at the most central of its `edges`, or closely round a spike, or midway."""
        low, high, each = panels.low, panels.high, np.arange(len(panels.low))
        middle, top = (low + high) / 2, panels.logs.argmax(axis=1)
        around = np.clip(top[:, None] + np.array([-2, 2]), 0, ORDER - 1)
        beside = np.where(np.abs(_STEPS - top[:, None]) < 2, -np.inf, panels.logs).max(axis=1)
        spiked = (beside < panels.logs[each, top] - 5) & (beside > -np.inf)
        ends = middle[:, None] + ((high - low) / 2)[:, None] * NODES[around]
        ends = np.where(
            around == 0, low[:, None], np.where(around == ORDER - 1, high[:, None], ends)
        )
        cuts = np.where(spiked[:, None], ends, middle[:, None])
        if edges.shape[1]:
            # Complex numbers sort by their real part first.
            keys = np.arange(len(edges))[:, None] + 1j * np.nan_to_num(edges, nan=1e300)
            keys, wanted = np.sort(keys.ravel()), panels.owner + 1j * middle
            after = np.searchsorted(keys, wanted)
            near = keys.take(np.column_stack([after - 1, after]), mode="clip")
            offsets = np.abs(near.imag - middle[:, None])
            offsets[near.real != panels.owner[:, None]] = np.inf
            inside = offsets.min(axis=1) < NUDGE * (high - low) / 2
            cuts = np.where(inside[:, None], near.imag[each, offsets.argmin(axis=1), None], cuts)
        return self.snapped(cuts)


class WholeRule(PanelRule):
    """Sums over whole numbers, in panels that end halfway between them.

    A short panel lists its numbers. A long one is integrated, which differs from the sum only
    through the curvature, and that counts towards its error.
    """

    def nodes(self, low: Floats, high: Floats) -> Floats:
        listed = np.minimum(low[:, None] + 0.5 + _STEPS, high[:, None] - 0.5)
        return np.where(self.divisible(low, high)[:, None], super().nodes(low, high), listed)

    def weights(self, low: Floats, high: Floats) -> Floats:
        listed = (high - low)[:, None] > _STEPS
        return np.where(self.divisible(low, high)[:, None], super().weights(low, high), listed)

    def errors(self, low: Floats, high: Floats, heights: Floats) -> Floats:
        slopes = np.diff(heights) / np.diff(super().nodes(low, high))
        bends = np.abs(np.diff(slopes)).sum(axis=1) / 6
        return np.where(self.divisible(low, high), super().errors(low, high, heights) + bends, 0.0)

    def divisible(self, low: Floats, high: Floats) -> Flags:
        return np.asarray(high - low > ORDER)

    def snapped(self, cuts: Floats) -> Floats:
        return np.asarray(np.floor(cuts) + 0.5)

    def cuts(self, panels: Panels, edges: Floats) -> Floats:
        low, high = panels.low[:, None], panels.high[:, None]
        cuts = np.clip(super().cuts(panels, edges), low + 1, high - 1)
        short = np.minimum(low + ORDER * np.array([1, 2]), high)
        return np.where(high - low <= 3 * ORDER, short, cuts)


def between(cuts: Floats) -> tuple[Ints, Floats, Floats]:
    """From (members, any) cuts, padded with NaN, to each panel's owner and ends."""
    cuts = np.sort(cuts, axis=1)
    owner, place = np.nonzero(cuts[:, 1:] > cuts[:, :-1])
    return owner, cuts[owner, place], cuts[owner, place + 1]
