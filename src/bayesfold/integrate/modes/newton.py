"""Newton's method on many starts at once, in covariance factors that adapt to the density.

Steps are measured in the density's own widths, so its scale and correlations do not matter.
"""

from dataclasses import dataclass, replace

import numpy as np

from bayesfold.arrays import Flags, Floats, Ints
from bayesfold.integrate.problem import View

MAX_STEPS = 80
CLOSE = 0.04  # squared distance to the mode, in widths, at which one last Newton step suffices
FLATTEST = 0.01  # so a factor grows at most tenfold a step
STEEPEST = 1e8  # past this curvature a step is meaningless, and the factor only shrinks
LENGTHS = np.array([1.0, 2.0, 6.0, 40.0, 0.4, 0.1, 0.01, 1e-4, 1e-5])  # of Newton's step, to try
# In widths. On a steep, straight slope the last two are cut down to these, since a width there
# may have grown past the peak.
SHORTEST = np.array([0.3, 0.02])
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
        return Modes(self.points[rows], self.factors[rows], self.values[rows], self.converged[rows])

    @property
    def widths(self) -> Floats:
        return np.asarray(np.sqrt((self.factors**2).sum(axis=2)))

    @property
    def log_volumes(self) -> Floats:
        return np.asarray(np.linalg.slogdet(self.factors)[1])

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
    points, factors, values = start.points.copy(), start.factors.copy(), start.values.copy()
    converged = np.zeros(len(points), dtype=bool)
    idle, widest = np.zeros(len(points), dtype=int), np.abs(factors).max(axis=(1, 2))
    active = np.flatnonzero(np.isfinite(values))
    for _ in range(steps):
        if known is not None and len(active):
            same = _explained(known.take(active), points[active], values[active])
            values[active[same]], active = -np.inf, active[~same]
        if not len(active):
            break
        here = Modes(points[active], factors[active], values[active], converged[active])
        there = _step(view.take(active), here)
        # On a plateau a factor must grow before there is any gain, but not by turns with shrinking.
        size = np.abs(there.factors).max(axis=(1, 2))
        gained = there.values > here.values + 1e-3 + 1e-9 * np.abs(here.values)
        idle[active] = np.where(gained, 0, idle[active] + ~(size > 5 * widest[active]))
        widest[active] = np.where(gained, size, np.maximum(widest[active], size))
        points[active], factors[active] = there.points, there.factors
        values[active], converged[active] = there.values, there.converged
        active = active[~there.converged & (idle[active] < PATIENCE) & np.isfinite(there.values)]
    return Modes(points, factors, values, converged)


def _explained(modes: Modes, points: Floats, values: Floats) -> Flags:
    """Whether each point is on the slope of its mode: near, and about as high as that predicts."""
    squares = (whiten(modes.factors, (points - modes.points)[..., None]) ** 2).sum(axis=(1, 2))
    expected = np.abs(modes.values - values - squares / 2) < 1 + squares / 6
    return np.asarray(modes.converged & expected & (squares < KNOWN))


def _step(view: View, here: Modes) -> Modes:
    found = view.quadratic(here.points, here.factors, here.values)
    values, gradients, bends, factors = (
        found.values,
        found.gradients,
        found.curvatures,
        here.factors,
    )
    blind = ~(np.abs(bends) < STEEPEST) | ~np.isfinite(gradients)[..., None]
    seen = np.asarray(~blind.any(axis=(1, 2)))
    if not seen.all():
        factors = _narrowed(factors, blind)
        gradients[~seen] = bends[~seen] = 0
    curvatures, directions = _eigen(bends)
    scales = np.where(seen[:, None], np.maximum(np.abs(curvatures), FLATTEST), 1.0) ** -0.5
    slopes = (gradients[:, None] @ directions)[:, 0] * scales
    factors = factors @ (directions * scales[:, None, :])
    step = (factors @ slopes[..., None])[..., 0]
    distance = (slopes**2).sum(axis=1)
    settled = (curvatures[:, 0] > 0.04) & (curvatures[:, -1] < 25)
    converged = settled & (distance < CLOSE * (1 + 1e-10 * np.abs(values)))  # rounding grows too
    points, values = here.points + step, np.where(converged, values + distance / 2, values)
    if not converged.all():
        rest = np.flatnonzero(~converged)
        lengths = np.tile(LENGTHS, (len(rest), 1, 1))
        lengths[:, 0, -2:] = np.minimum(LENGTHS[-2:], SHORTEST / np.sqrt(distance[rest, None]))
        tried = view.clip(here.points[rest, :, None] + step[rest, :, None] * lengths)
        gains = np.fmax(view.take(rest)(tried) - values[rest, None], 0)
        gains[gains == np.inf] = 0  # an overflow is no peak
        best, gain = gains.argmax(axis=1), gains.max(axis=1)
        points[rest] = np.where(
            gain[:, None] > 0, tried[range(len(rest)), :, best], here.points[rest]
        )
        values[rest] += gain
        converged[rest] = settled[rest] & (gain == 0) & (distance[rest] < 1)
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
