"""A parameter that drifts under rows of any family, by Gauss-Hermite rules that follow its path.

Laplace's approximation is a Gaussian chain. Each time's nodes lie about its own mean and sd there,
and what that leaves out of the rows is a smooth factor. In standard scores a step multiplies the
n-th Hermite polynomial by its correlation to the power n (Mehler's formula). So a step of any size
is resolved, and a dozen nodes serve however far the path wanders.
"""

import math
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from numpy.polynomial import hermite_e

from bayesfold.arrays import EPSILON, Floats, Ints
from bayesfold.eliminate.chain.links import Links, Steps
from bayesfold.eliminate.chain.reduction import Reduction
from bayesfold.eliminate.chain.trellis import Point, Series, Trellis, neighbours
from bayesfold.integrate.problem import Shape
from bayesfold.integrate.quadrature.lattice import stretched, unstretched
from bayesfold.integrate.quadrature.tabled import Tabled, tabled
from bayesfold.laws.blended import Blended
from bayesfold.laws.known import VALUE
from bayesfold.laws.law import Law, Moments
from bayesfold.model.functions import square
from bayesfold.model.moving import Drifting
from bayesfold.model.program import Program

NODES = (8, 12, 18, 28, 42, 64, 96, 144)  # at each resolution
# Rows often have tails longer than a Normal's. So a finer rule also counts the rows' curvature for
# less, by this power of its nodes, and reaches further. Past `FADE` sds the density is made to
# fall as fast as the rule's own weights, without which the outermost nodes would blow up.
WIDENING, FADE = -0.6, 6.0
NEWTON_STEPS, SHORTENINGS = 40, 30
NEAR = 1.0  # sds. The nodes need only lie about the path, so Newton's method stops this near it
FIRST_SPAN = 0.01  # of the first value's sd: how far apart the very first differences are taken
TABLE, LEAST_REACH = 61, 8.5  # the fewest places in a table of the cdf, and how many sds it spans
STENCIL, OVERSHOOT = 6, 0.5  # nodes in an interpolation, and how far it may pass the nearest two
PINS = np.linspace(-5.25, 5.25, 15)  # scores at one time, between which the next is interpolated
SCAN = stretched(np.linspace(-30, 30, 121)[None])[0][0]  # in sds, for other peaks of the rows
RIVAL_DEPTH = 12.0  # another path that is this many e-folds less likely does not matter
_SIDES = np.array([0.0, -1.0, 1.0])


def _polynomials(z: Floats, count: int) -> Floats:
    """The first orthonormal Hermite polynomials, along a new first axis."""
    found = np.ones((count, *z.shape))
    found[1] = z
    for n in range(2, count):
        found[n] = (z * found[n - 1] - math.sqrt(n - 1) * found[n - 2]) / math.sqrt(n)
    return found


@dataclass(frozen=True)
class _Rule:
    """Values at the nodes `z` times `analysis` are coefficients, and `synthesis` undoes that.

    Times `between`, they are the values at the stretched scores `t`, which lie in these `cells`.
    """

    z: Floats
    weights: Floats
    analysis: Floats
    synthesis: Floats
    t: Floats
    between: Floats
    cells: Ints


@cache
def _rule(count: int) -> _Rule:
    z, weights = hermite_e.hermegauss(count)
    weights, synthesis = weights / weights.sum(), _polynomials(z, count)
    t = np.linspace(-1, 1, TABLE + count) * unstretched(np.maximum(z[-1], LEAST_REACH))
    scores = np.clip(stretched(t[None])[0][0], z[0], z[-1])
    cells = np.clip(np.searchsorted(z, scores) - 1, 0, count - 2)
    between = np.zeros((count, len(t)))
    for n, first in enumerate(np.clip(cells + 1 - STENCIL // 2, 0, count - STENCIL)):
        powers = np.vander(z[first : first + STENCIL] - scores[n], increasing=True)
        between[first : first + STENCIL, n] = np.linalg.inv(powers)[0]
    return _Rule(z, weights, (synthesis * weights).T.copy(), synthesis, t, between, cells)


@dataclass(frozen=True)
class Laplace:
    """The prior times exp(pull * d - bend * d^2 / 2), for d from `mean`. Each is (points, times).

    `height` is the prior's log density at the mean, and `log_determinant` is its own precision's.
    """

    mean: Floats
    sd: Floats
    correlation: Floats  # with the next time
    pull: Floats
    bend: Floats
    height: Floats
    log_determinant: Floats


class Drift:
    """Finds Laplace's approximation, by differences about an sd apart, so kinks do no harm.

    Whatever `first` has beyond a Normal shape counts as one more row at the first time.
    """

    sizes = NODES

    def __init__(self, series: Series, law: Drifting) -> None:
        self._start: Laplace | None = None
        self._last: tuple[object, Laplace] | None = None
        self.series, self.steps, self._centre = (
            series,
            Steps([law], series.times),
            Program(law.centre),
        )
        normal = law.precision * square(VALUE - law.centre) / 2
        self._first = Program(law.first.log_density(VALUE) + normal)

    def logs(self, point: Point, times: slice, x: Floats) -> Floats:
        logs = self.series.logs(point, times, x)
        if not times.start:
            values = {name: each[:, None] for name, each in point.items()}
            logs = logs.copy()
            logs[0] += self._first(values | {VALUE.value: x[0]})[0]
        return logs

    def anchor(self, point: Point) -> None:
        fit = self.fit(point, 1, self._start)
        self._start = fit if np.isfinite(fit.height[0]) else self._start

    def trellis(self, point: Point, count: int, resolution: int) -> Trellis:
        key = count, *(x.tobytes() for x in point.values())
        if self._last is None or self._last[0] != key:  # another resolution is often tried next
            self._last = key, self.fit(point, count, self._start)
        fit = self._last[1]
        if resolution:
            bend = fit.bend * (NODES[resolution] / NODES[0]) ** WIDENING
            chain = Reduction(self.steps.at(point, count)[0], bend[None, None])
            fit = Laplace(
                fit.mean, *_spreads(chain), fit.pull, bend, fit.height, chain.log_determinant
            )
        return Hermite(self, point, fit, resolution)

    def has_rival(self, point: Point, shape: Shape) -> bool:
        """Whether the rows may allow a path at this one point that the nodes would not reach.

        Rows of any `shape` must have one peak. Those with heavy tails may be followed or ignored,
        so a search is also begun from their own peaks.
        """
        fit, (links, _) = self.fit(point, 1, self._start), self.steps.at(point, 1)
        reach = LEAST_REACH * np.sqrt(1 / links.precision[0, 0] + links.variance.sum())
        centre = self._centre(point)[0]
        x = np.clip(_around(fit.mean, fit.sd, SCAN), centre - reach, centre + reach)
        x, logs = x[:, 0], np.fmax(self.series.logs(point, slice(None), x)[:, 0], -1e300)
        sides = np.maximum.accumulate(logs, 1), np.maximum.accumulate(logs[:, ::-1], 1)[:, ::-1]
        valleys = np.minimum(*sides) - logs > 1 + 1e-9 * np.abs(logs)
        if shape == Shape.ANY and valleys.any():
            return True
        order = np.argsort(np.abs(SCAN))  # of equal peaks, the nearest
        peaks = x[np.arange(len(x)), order[logs[:, order].argmax(axis=1)]]
        other = self.fit(point, 1, replace(fit, mean=peaks[None]))
        gain = Hermite(self, point, other, 0).log_mass - Hermite(self, point, fit, 0).log_mass
        return bool(
            gain[0] > -RIVAL_DEPTH and (np.abs(other.mean - fit.mean) > FADE * fit.sd).any()
        )

    def fit(self, point: Point, count: int, start: Laplace | None) -> Laplace:
        """Newton's method at each point, from the path of `start` or else from the prior's."""
        links, log_determinant = self.steps.at(point, count)
        centre = (self._centre(point)[0] + np.zeros(count))[:, None]
        zeros = np.zeros((count, len(self.series.times)))
        if start:
            x, span = start.mean + zeros, start.sd + zeros
        else:
            width = np.where(links.precision > 0, links.precision, 1).T ** -0.5
            x, span = centre + zeros, FIRST_SPAN * width + zeros
        found, rows = np.zeros((5, *zeros.shape)), np.arange(count)
        volumes = np.empty(count)
        for _ in range(NEWTON_STEPS):
            some = {name: each[rows] for name, each in point.items()}
            own = links.take(rows) if len(rows) < count else links
            here, below, above = self.logs(some, slice(None), _around(x, span, _SIDES)).T
            slope, bend = (above - below) / (2 * span), (2 * here - above - below) / span**2
            known = np.isfinite(bend)
            slope, bend = np.where(known, slope, 0), np.where(known, bend, 0)
            bend = np.where(bend > 1e-9 * slope**2, bend, slope**2 / 4)  # as for a heavy tail
            chain = Reduction(own, bend[None, None])
            wanted = (slope + bend * (x - centre[rows]))[None, None]
            mean = centre[rows] + chain.colour(chain.whiten(wanted))[0, 0]
            (sd, correlation), step = _spreads(chain), mean - x
            found[:, rows] = mean, sd, correlation, slope - bend * step, bend
            volumes[rows] = chain.log_determinant
            far, uneven = (np.abs(step) / sd).max(axis=1), np.abs(np.log(sd / span)).max(axis=1)
            if (far > NEAR).any():
                share = self._searched(some, own, centre[rows], x, step, here, far)
                step, far = step * share[:, None], far * (share > 0)
            going = (far > NEAR) | (uneven > NEAR)
            # Where the rows say little, an sd is too far for a difference, so it is neared slowly.
            x, span, rows = (x + step)[going], np.minimum(sd, 3 * span)[going], rows[going]
            if not len(rows):
                break
        mean, sd, correlation, pull, bend = found
        height = (
            math.log(2 * math.pi) - log_determinant - links.squares((mean - centre)[None])
        ) / 2
        return Laplace(mean, sd, correlation, pull, bend, height, volumes)

    def _searched(
        self,
        point: Point,
        links: Links,
        centre: Floats,
        x: Floats,
        step: Floats,
        here: Floats,
        far: Floats,
    ) -> Floats:
        """The share of each step to take. It is 0 if only a negligible one would go uphill."""
        height = here.sum(axis=1) - links.squares((x - centre)[None]) / 2
        share, rows = np.ones(len(x)), np.flatnonzero(far > NEAR)
        for _ in range(SHORTENINGS):
            tried = x[rows] + share[rows, None] * step[rows]
            some = {name: each[rows] for name, each in point.items()}
            logs = self.logs(some, slice(None), tried.T[..., None]).sum(axis=(0, 2))
            logs -= links.take(rows).squares((tried - centre[rows])[None]) / 2
            rows = rows[~(logs >= height[rows])]
            share[rows] *= np.where(share[rows] * far[rows] > NEAR / 4, 0.25, 0)
            if not len(rows := rows[share[rows] > 0]):
                break
        return share


def _spreads(chain: Reduction) -> tuple[Floats, Floats]:
    """Each time's sd, and its correlation with the next, or 0."""
    [[variance]], [[cross]] = chain.covariances()
    sd, correlation = np.sqrt(variance), np.zeros(variance.shape)
    correlation[:, :-1] = np.clip(cross / (sd[:, :-1] * sd[:, 1:]), -1, 1)
    return sd, correlation


def _around(centre: Floats, width: Floats, z: Floats) -> Floats:
    """From (points, times) to a table."""
    return np.asarray(centre.T[..., None] + width.T[..., None] * z)


class Hermite(Trellis):
    def __init__(self, drift: Drift, point: Point, fit: Laplace, resolution: int) -> None:
        super().__init__(drift.series, point, len(fit.height))
        self.drift, self.fit, self.rule = drift, fit, _rule(NODES[resolution])
        self.log_weights = np.log(self.rule.weights)[None]
        self.constant = fit.height - fit.log_determinant / 2

    def _residuals(self, times: slice, z: Floats) -> Floats:
        fit = self.fit
        mean, sd, pull, bend = (
            x[:, times].T[..., None] for x in (fit.mean, fit.sd, fit.pull, fit.bend)
        )
        d, squares = sd * z, z**2 / 2 - 2 * np.maximum(np.abs(z) - FADE, 0) ** 2
        gaussian: Floats = pull * d - (bend * sd**2) * squares
        return self.drift.logs(self.point, times, mean + d) - gaussian

    def logs(self, times: slice) -> Floats:
        return self._residuals(times, self.rule.z)

    def _damping(self, correlation: Floats) -> Floats:
        powers = np.repeat(np.clip(correlation, -1, 1)[..., None], len(self.rule.z), axis=-1)
        powers[..., 0] = 1
        return np.cumprod(powers, axis=-1)

    def gaps(self, start: int, stop: int) -> Floats:
        return self._damping(self.fit.correlation.T[np.arange(start, stop)])

    def moved(self, message: Floats, gap: Floats) -> Floats:
        return np.asarray((message.dot(self.rule.analysis) * gap).dot(self.rule.synthesis))

    def values(self, times: Ints) -> Floats:
        return _around(self.fit.mean[:, times], self.fit.sd[:, times], self.rule.z)

    def law(self, times: Ints, chances: Floats) -> Law:
        return self._tabled(self.fit.mean[:, times].T, self.fit.sd[:, times].T, chances)

    def _tabled(self, centre: Floats, width: Floats, chances: Floats) -> Tabled:
        rule, chances = self.rule, chances.reshape(-1, chances.shape[-1])
        centre, width, mean = centre.ravel(), width.ravel(), chances @ rule.z
        moments = Moments(centre + width * mean, width * np.sqrt(chances @ rule.z**2 - mean**2))
        ratios = np.log(np.abs(chances) / rule.weights + 1e-100)
        limits = np.maximum(ratios[:, :-1], ratios[:, 1:])[:, rule.cells] + OVERSHOOT
        logs = np.minimum(ratios @ rule.between, limits) - stretched(rule.t[None])[0] ** 2 / 2
        return tabled(self.axis, rule.t, centre, width, logs, moments)

    def onward(self, start: int, end: int, owners: Ints, x: Floats) -> Law:
        fit = self.fit
        z = (x - fit.mean[owners, start]) / fit.sd[owners, start]
        if np.array_equal(owners, np.arange(self.count)):
            return self._pinned(start, end, z[:, None])
        law = self._pinned(start, end, np.tile(PINS, (self.count, 1)))
        pins, weights = neighbours((z - PINS[0]) / (PINS[1] - PINS[0]), len(PINS))
        # What is interpolated is only the departure from a straight line through the pins' means.
        means = law.mean().reshape(self.count, -1)[:, len(PINS) // 2 + np.array([-1, 1])]
        slopes = np.diff(means)[owners, 0] / (2 * (PINS[1] - PINS[0]))
        return Blended(law, owners * len(PINS) + pins, weights, slopes * (z - PINS[pins]))

    def _pinned(self, start: int, end: int, pins: Floats) -> Tabled:
        """The law at `end`, given (points, any) scores at `start`. That chain has its own nodes."""
        fit, rule = self.fit, self.rule
        message, pins = np.ones((*pins.shape, len(rule.z))), pins[..., None]
        carried, spread = np.ones((self.count, 1, 1)), np.zeros((self.count, 1, 1))
        for time in range(start + 1, end + 1):
            correlation = fit.correlation[:, time - 1, None, None]
            carried, before = carried * correlation, spread
            spread = np.sqrt(np.maximum(1 - carried**2, EPSILON))
            damping = self._damping((correlation * before / spread)[..., 0])
            z = carried * pins + spread * rule.z
            logs = self._residuals(slice(time, time + 1), z.reshape(1, self.count, -1))
            logs = logs.reshape(z.shape)
            message = (message @ rule.analysis * damping) @ rule.synthesis
            message *= np.exp(logs - (logs + self.log_weights).max(axis=2, keepdims=True))
            message /= (message @ rule.weights)[..., None]
        found = self.stretch(end)
        later = found.after[end - found.start] @ rule.analysis
        basis = _polynomials(np.clip(z, rule.z[0], rule.z[-1]), len(rule.z))
        chances = rule.weights * message * np.einsum("pn,npqk->pqk", later, basis)
        mean, sd = fit.mean[:, end, None, None], fit.sd[:, end, None, None]
        chances /= chances.sum(axis=2, keepdims=True)
        return self._tabled(mean + sd * carried * pins, sd * spread + 0 * pins, chances)
