"""Newton's method on many starts at once, in covariance factors that adapt to the density.

Steps are measured in the density's own widths, so its scale and correlations do not matter.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesfold.arrays import Flags, Floats, Ints, picks_only
from bayesfold.integrate.problem import View

MAX_STEPS = 80
CLOSE = 0.04  # squared distance to the mode, in widths, at which one last Newton step suffices
FLATTEST = 0.01  # so a factor grows at most tenfold a step
STEEPEST = 1e8  # past this curvature a step is meaningless, and the factor only shrinks
LENGTHS = np.array([1.0, 2.0, 6.0, 40.0, 0.4, 0.1, 0.01, 1e-4, 1e-5])  # of Newton's step, to try
# In widths. On a steep, straight slope the last two are cut down to these, since a width there
# may have grown past the peak.
LONGEST = np.array([*[np.inf] * 7, 0.3, 0.02])
KNOWN = 100.0  # squared distance, in widths, out to which a known mode may explain a point
PATIENCE = 12  # steps without gain before a start is given up


@dataclass(frozen=True)
class Modes:
    """Shapes: (n, axes), (n, axes, axes), (n,), (n,).

    Near a `converged` point, the density is like a Normal with covariance factor @ factor.T.
    """

    points: Floats
    factors: Floats
    values: Floats
    converged: Flags

    def take(self, rows: Ints | slice) -> Modes:
        if picks_only(rows, len(self.values)):
            return self
        return Modes(self.points[rows], self.factors[rows], self.values[rows], self.converged[rows])

    @cached_property
    def widths(self) -> Floats:
        return np.asarray(np.sqrt((self.factors**2).sum(axis=2)))

    @cached_property
    def log_volumes(self) -> Floats:
        return np.asarray(np.linalg.slogdet(self.factors)[1])

    @cached_property
    def whiteners(self) -> Floats:
        """The inverse of each factor, or NaN where it is singular."""
        return whiten(self.factors, np.eye(self.factors.shape[1]))

    @property
    def log_masses(self) -> Floats:
        """Laplace's approximation."""
        return np.asarray(self.values + self.log_volumes + self.points.shape[1] * 0.9189385332)


def whiten(factors: Floats, gaps: Floats) -> Floats:
    """Express (n, axes, any) `gaps` in (n, axes, axes) `factors`. NaN where one is singular."""
    if factors.shape[1] == 1:
        return np.asarray(gaps / factors)
    singular = ~np.isfinite(np.linalg.slogdet(factors)[1])[:, None, None]
    inverses = np.linalg.inv(np.where(singular, np.eye(factors.shape[1]), factors))
    return np.where(singular, np.nan, inverses @ gaps)


def triangular(view: View, modes: Modes, *leading: int) -> Modes:
    """Turn the factors so that direction n moves only the nth axis and those after it.

    The order is `leading`, then the target's nesting. So a step along a location, however long,
    does not move a scale.
    """
    order = [
        view.free.index(n)
        for n in dict.fromkeys([*leading, *view.target.nesting])
        if n in view.free
    ]
    lower = modes.factors[:, order]
    if len(order) > 1:
        lower = np.asarray(np.linalg.qr(lower.mT, mode="r")).mT
    lower = lower * np.copysign(1, lower.diagonal(axis1=1, axis2=2))[:, None]
    return replace(modes, factors=lower[:, np.argsort(order)])


def newton(view: View, start: Modes, steps: int = MAX_STEPS, known: Modes | None = None) -> Modes:
    """Ascend from one start for each member of the view.

    A start that comes near its member's `known` mode stops there, with a value of -inf.
    """
    ends = start.points.copy(), start.factors.copy(), start.values.copy()
    converged, active = np.zeros(len(view), dtype=bool), np.arange(len(view))
    idle, widest = np.zeros(len(view), dtype=int), np.abs(start.factors).max(axis=(1, 2))
    here, going = Modes(*ends, converged), np.isfinite(start.values)
    for step in range(steps + 1):
        if known is not None and step < steps:
            same = going & _explained(known, here.points, here.values)
            here, going = replace(here, values=np.where(same, -np.inf, here.values)), going & ~same
        if step == steps or not going.all():
            for end, each in zip(ends, (here.points, here.factors, here.values), strict=True):
                end[active] = each
            converged[active] = here.converged
            if step == steps or not len(rest := going.nonzero()[0]):
                break
            view, here, known = view.take(rest), here.take(rest), known and known.take(rest)
            active, idle, widest = active[rest], idle[rest], widest[rest]
        elif not len(active):
            break
        before, here = here.values, _step(view, here)
        if (going := ~here.converged).any():
            # On a plateau a factor must grow before any gain, but not by turns with shrinking.
            size = np.abs(here.factors).max(axis=(1, 2))
            gained = here.values > before + 1e-3 + 1e-9 * np.abs(before)
            idle = np.where(gained, 0, idle + ~(size > 5 * widest))
            widest = np.where(gained, size, np.maximum(widest, size))
            going &= (idle < PATIENCE) & np.isfinite(here.values)
    return Modes(*ends, converged)


def _explained(modes: Modes, points: Floats, values: Floats) -> Flags:
    """Whether each point is on the slope of its mode: near, and about as high as that predicts."""
    squares = ((modes.whiteners @ (points - modes.points)[..., None]) ** 2).sum(axis=(1, 2))
    expected = np.abs(modes.values - values - squares / 2) < 1 + squares / 6
    return np.asarray(modes.converged & expected & (squares < KNOWN))


def _step(view: View, here: Modes) -> Modes:
    found = view.quadratic(here.points, here.factors, here.values)
    values, gradients, bends = found.values, found.gradients, found.curvatures
    factors, least = here.factors, np.asarray(FLATTEST)
    if not (np.abs(bends).max() < STEEPEST and np.isfinite(gradients).all()):
        blind = ~(np.abs(bends) < STEEPEST) | ~np.isfinite(gradients)[..., None]
        unseen = blind.any(axis=(1, 2))
        factors, least = _narrowed(factors, blind), np.where(unseen, 1.0, FLATTEST)[:, None]
        gradients[unseen] = bends[unseen] = 0
    curvatures, directions = _eigen(bends)
    turned = directions * np.maximum(np.abs(curvatures), least)[:, None] ** -0.5
    slopes, factors = gradients[:, None] @ turned, factors @ turned
    step, distance = factors @ slopes.mT, (slopes * slopes).sum(axis=(1, 2))
    settled = (curvatures[:, 0] > 0.04) & (curvatures[:, -1] < 25)
    converged = settled & (distance < CLOSE * (1 + 1e-10 * np.abs(values)))  # rounding grows too
    points, values = here.points + step[..., 0], np.where(converged, values + distance / 2, values)
    if len(rest := (~converged).nonzero()[0]):
        rows, each = slice(None) if len(rest) == len(values) else rest, np.arange(len(rest))
        lengths = np.fmin(LENGTHS, LONGEST / np.sqrt(distance[rows, None, None]))
        tried = view.clip(here.points[rows, :, None] + step[rows] * lengths)
        gains = np.fmax(view.take(rest)(tried) - values[rows, None], 0)
        gains[gains == np.inf] = 0  # an overflow is no peak
        best = gains.argmax(axis=1)
        moved = (gain := gains[each, best]) > 0
        points[rows] = np.where(moved[:, None], tried[each, :, best], here.points[rows])
        values[rows] += gain
        converged[rows] = settled[rows] & ~moved & (distance[rows] < 1)
    return Modes(points, factors, values, converged)


def _eigen(matrices: Floats) -> tuple[Floats, Floats]:
    if matrices.shape[1] == 1:  # far faster than LAPACK, called once for each member
        return matrices[:, 0], np.ones_like(matrices)
    values, vectors = np.linalg.eigh(matrices)
    return values, vectors


def _narrowed(factors: Floats, blind: Flags) -> Floats:
    """Shrink each factor along the directions in which the density ran off a cliff."""
    guilty = blind.diagonal(axis1=1, axis2=2).copy()
    guilty[blind.any(axis=(1, 2)) & ~guilty.any(axis=1)] = True
    return np.asarray(factors * np.where(guilty, 0.01, 1.0)[:, None, :])
