"""Which starts are worth following. Points are (members, axes, any), and values (members, any)."""

import numpy as np

from bayesfold.arrays import Flags, Floats
from bayesfold.integrate.modes.newton import Modes, whiten
from bayesfold.integrate.problem import View

PATH = np.array([0.2, 0.5, 0.8])  # where to look for a valley between a start and the mode
NEAR = 16.0  # squared distance, in widths, within which one start stands for another


def behind_valleys(view: View, starts: Floats, values: Floats, modes: Modes) -> Flags:
    """Whether the density dips on the way from each member's mode to each of its starts."""
    ends = modes.points[..., None, None]
    path = ends + (starts[..., None] - ends) * PATH
    along = view(path.reshape(*path.shape[:2], -1)).reshape(*values.shape, -1)
    heights = np.concatenate([along, values[..., None]], axis=2)
    lowest = np.minimum.accumulate(np.fmax(heights, -np.inf), axis=2)
    return np.asarray((heights > lowest + 1e-6 * (1 + np.abs(heights))).any(axis=2))


def highest(values: Floats, among: Flags, count: int) -> Flags:
    """For each member, that many of the possible starts `among` which to choose."""
    among = among & np.isfinite(values)
    if among.sum(axis=1).max(initial=0) <= count:
        return among
    order = np.argsort(np.where(among, -values, np.inf), axis=1, kind="stable")
    chosen = np.zeros_like(among)
    np.put_along_axis(chosen, order[:, :count], True, axis=1)
    return chosen & among


def scattered(starts: Floats, values: Floats, modes: Modes, count: int) -> Flags:
    """Each member's highest starts, but none near another, in the widths of its mode."""
    scores, values = whiten(modes.factors, starts), values.copy()
    chosen, each = np.zeros(values.shape, dtype=bool), np.arange(len(values))
    for _ in range(count):
        top = values.argmax(axis=1)
        chosen[each, top] |= values[each, top] > -np.inf
        gaps = ((scores - scores[each, :, top, None]) ** 2).sum(axis=1)
        values[(gaps < NEAR) & modes.converged[:, None]] = values[each, top] = -np.inf
    return chosen
