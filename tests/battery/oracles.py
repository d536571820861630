"""Plain integration that shares nothing with bayesfold. Each law's `error` compares two rules."""

from collections import namedtuple
from functools import cached_property

import numpy as np
from scipy import interpolate, special, stats
from scipy.optimize.elementwise import find_root

LEVELS = np.array([0.025, 0.05, 0.25, 0.5, 0.75, 0.95, 0.975])
TAILS = np.array([1e-8, 1e-5, 1e-3])
RULE, COARSE_RULE = special.roots_legendre(12), special.roots_legendre(10)
GROWTH = 1.7  # of one panel over the last: twelve nodes then leave an error near 1e-12
NEGLIGIBLE = -34  # the log of a share of the mass that not even a tail of 1e-8 can feel
MAX_CELLS = 500_000

Scale = namedtuple("Scale", "value coordinate log_slope")
LINEAR = Scale(lambda u: u, lambda x: x, np.zeros_like)
LOG = Scale(np.exp, np.log, lambda u: u)
LOGIT = Scale(special.expit, special.logit, stats.logistic.logpdf)
# For a spread that may be 0. Its density is even, so the midpoint rule stays exponentially good.
SINH = Scale(
    lambda u: np.sinh(u) / 4, lambda x: np.arcsinh(4 * x), lambda u: np.log(np.cosh(u) / 4)
)


def around(centre):
    """A log scale that is finest near `centre`, for a narrow peak with long skirts."""
    return Scale(
        lambda u: centre * np.exp(SINH.value(u)),
        lambda x: SINH.coordinate(np.log(x / centre)),
        lambda u: np.log(centre) + SINH.value(u) + SINH.log_slope(u),
    )


def normal(x, mu, sigma):
    return -0.5 * ((x - mu) / sigma) ** 2 - np.log(sigma) - 0.5 * np.log(2 * np.pi)


def graded(marks, finest, reach, low=-np.inf, high=np.inf):
    """Panel edges around (..., marks), from `finest` out to `reach`, kept from `low` to `high`."""
    steps = finest * GROWTH ** np.arange(np.log(reach / finest) / np.log(GROWTH) + 1)
    edges = np.asarray(marks, dtype=float)[..., None] + np.concatenate([-steps, [0], steps])
    return np.clip(np.sort(edges.reshape(*edges.shape[:-2], -1)), low, high)


def panels(edges, rule=RULE):
    """Gauss-Legendre nodes and weights, shaped (..., panels, nodes)."""
    half = np.diff(edges)[..., None] / 2
    return edges[..., :-1, None] + half * (rule[0] + 1), half * rule[1]


def integrated(log_density, edges):
    """From log f(outer, inner) and the inner edges at each outer value, the outer log density."""

    def chunk(outer):
        inner, weights = (each.reshape(len(outer), -1) for each in panels(edges(outer)))
        return special.logsumexp(log_density(outer, inner), b=weights, axis=1)

    def marginal(outer):
        pieces = np.array_split(outer.reshape(-1, 1), outer.size // 64 + 1)
        return np.concatenate([chunk(piece) for piece in pieces]).reshape(outer.shape)

    return marginal


class Law:
    """A distribution with SciPy's methods, which take arrays."""

    discrete, error = False, 0.0

    @cached_property
    def marks(self):
        """The quantiles at TAILS, at LEVELS, and at TAILS from above."""
        return self.ppf(np.r_[TAILS, LEVELS, 1 - TAILS[::-1]])

    @cached_property
    def unit(self):
        return self.std() if np.isfinite(self.std()) else (self.marks[8] - self.marks[4]) / 3.29

    def spanned(self, steps):
        """Points over all of the mass, `steps` from each mark to the next."""
        x = np.linspace(self.marks[:-1], self.marks[1:], steps + 1)
        return np.unique(x.round() if self.discrete else x)

    @cached_property
    def curve(self):
        return self.spanned(12), self.pdf(self.spanned(12))

    def distance(self, other):
        x = self.mean() + self.std() * np.arange(-3, 3, 0.6) if self.std() < np.inf else self.marks
        return np.abs(other.cdf(x) - self.cdf(x)).max()


class Listed(Law):
    """A distribution over rising `values`, from their log weights."""

    discrete = True

    def __init__(self, values, logs):
        self.log_mass = special.logsumexp(logs)
        self.values, self.masses = values, np.exp(logs - self.log_mass)
        self.running = np.append(0, np.cumsum(self.masses))

    def mean(self):
        centre = self.values[self.masses.argmax()]
        return centre + self.masses @ (self.values - centre)

    def std(self):
        return np.sqrt(self.masses @ (self.values - self.mean()) ** 2)

    def pdf(self, x):
        return self.cdf(x) - self.cdf(x - 0.5)

    def cdf(self, x):
        return self.running[np.searchsorted(self.values, x, "right")]

    def ppf(self, q):
        return self.values[np.searchsorted(self.running, q) - 1]


class Blend(Law):
    """A SciPy distribution or, if its arguments are arrays, their mixture by these log weights."""

    def __init__(self, family, logs=(0.0,)):
        self.family, self.weights = family, special.softmax(logs)
        self.log_mass, self.discrete = special.logsumexp(logs), hasattr(family, "pmf")
        self.means, self.variances = np.atleast_1d(*family.stats())

    def mean(self):
        return self.weights @ self.means

    def std(self):
        return np.sqrt(self.weights @ (self.variances + (self.means - self.mean()) ** 2))

    def pdf(self, x):
        return (self.family.pmf if self.discrete else self.family.pdf)(x[..., None]) @ self.weights

    def cdf(self, x):
        return self.family.cdf(x[..., None]) @ self.weights

    def ppf(self, q):
        low, high = self.family.ppf(q.min() / 2).min(), self.family.isf((1 - q.max()) / 2).max()
        if self.discrete:
            return low + np.searchsorted(self.cdf(np.arange(low, high)), q)
        return find_root(lambda x, q: self.cdf(x) - q, (low, high), args=(q,)).x


class Averaging:
    """`rules` holds a fine pair and a coarse one, of (axes, n) points and their log masses."""

    def blend(self, family):
        """The average of the SciPy distribution `family(*point)`."""
        kept = [logs > logs.max() + NEGLIGIBLE for _, logs in self.rules]
        pairs = zip(self.rules, kept, strict=True)
        law, coarse = (
            Blend(family(*points[:, keep]), logs[keep]) for (points, logs), keep in pairs
        )
        law.error = law.distance(coarse)
        return law


class Ruled(Law, Averaging):
    """The law of `scale.value(u)`, from the log density of u. Only `moments` moments exist."""

    def __init__(self, log_density, edges, scale=LINEAR, moments=2):
        self.log_density, self.edges, self.scale = log_density, np.unique(edges), scale
        self.moments, self.rules = moments, []
        for nodes, weights in (panels(self.edges, rule) for rule in (RULE, COARSE_RULE)):
            logs = log_density(nodes) + np.log(weights)
            self.rules.append((scale.value(nodes).reshape(1, -1), logs.ravel()))
        self.nodes, coarse = (Listed(points[0], logs) for points, logs in self.rules)
        self.log_mass, self.running = self.nodes.log_mass, self.nodes.running[:: len(RULE[0])]
        self.error = abs(self.log_mass - coarse.log_mass)

    def mean(self):
        return self.nodes.mean() if self.moments else np.nan

    def std(self):
        return self.nodes.std() if self.moments == 2 else np.inf

    def _coordinate(self, x):
        u = self.scale.coordinate(np.clip(x, *self.scale.value(self.edges[[0, -1]])))
        return np.clip(u, *self.edges[[0, -1]])

    def _below(self, u):
        panel = np.searchsorted(self.edges, u, "right") - 1
        nodes, weights = panels(np.stack([self.edges[panel], u], axis=-1))
        masses = np.exp(self.log_density(nodes) - self.log_mass) * weights
        return self.running[panel] + np.nansum(masses, axis=(-2, -1))

    def pdf(self, x):
        u = self._coordinate(x)
        density = np.exp(self.log_density(u) - self.log_mass - self.scale.log_slope(u))
        return np.where(u == self.scale.coordinate(x), density, 0)

    def cdf(self, x):
        return self._below(self._coordinate(x))

    def ppf(self, q):
        ends = self.edges[np.searchsorted(self.running, q) - [[1], [0]]]
        return self.scale.value(find_root(lambda u, q: self._below(u) - q, ends, args=(q,)).x)


class Grid(Averaging):
    """The midpoint rule, closed in on the mass and refined until its `marginals` stop changing.

    An axis is (scale, low, high), in coordinates. Mass may lie against an end only if that is 0.
    """

    def __init__(self, log_density, *axes, precision=1e-7):
        (scales, *ends), cells = zip(*axes, strict=True), 20
        box, self.rules, self.marginals, error = np.array(ends, dtype=float).T, [], [], np.inf
        while not error < precision:
            cells, before = round(1.3 * cells), self.marginals
            assert cells ** len(axes) < MAX_CELLS, f"the oracle's grid stopped at {error:.1g}"
            edges, steps = np.linspace(*box.T, cells + 1, axis=1), np.diff(box)[:, 0] / cells
            centres = edges[:, 1:] - steps[:, None] / 2
            mesh = list(zip(scales, np.meshgrid(*centres, indexing="ij"), strict=True))
            points = np.array([scale.value(u).ravel() for scale, u in mesh])
            logs = log_density(*points) + sum(scale.log_slope(u).ravel() for scale, u in mesh)
            logs = np.maximum(logs, logs.max() + 20 * NEGLIGIBLE) + np.log(steps).sum()
            self.rules, self.log_mass = [(points, logs), *self.rules[:1]], special.logsumexp(logs)
            self.marginals, cube = [], logs.reshape([cells] * len(axes))
            for n, scale in enumerate(scales):
                line = special.logsumexp(cube.swapaxes(0, n).reshape(cells, -1), axis=1)
                held = np.flatnonzero(line > line.max() + NEGLIGIBLE)
                box[n] = edges[n, np.clip(held[[0, -1]] + [-1, 2], 0, cells)]
                spline = interpolate.make_interp_spline(centres[n], line - np.log(steps[n]), 7)
                self.marginals.append(Ruled(spline, edges[n], scale))
            changes = [a.distance(b) for a, b in zip(self.marginals, before, strict=False)]
            error = np.max(changes or np.inf)
        for law in self.marginals:
            ends = np.diff(law.running)[[0, -1]][law.edges[[0, -1]] != 0]
            assert ends.max() < TAILS[0] / 1_000, "the oracle's grid leaves mass out"


class Linear:
    """y ~ Normal(x @ b, noise) with b ~ Normal(0, widths), by dense matrices.

    `x` is (..., rows, k), `widths` is (..., k), and `noise` is (..., rows) or (..., 1).
    """

    def __init__(self, y, x, widths, noise):
        self.widths = np.asarray(widths, dtype=float)
        white = x * self.widths[..., None, :] / noise[..., None]
        precision = white.mT @ white + np.eye(x.shape[-1])
        self.covariance = np.linalg.inv(precision)
        self.mean = (self.covariance @ (white.mT @ (y / noise)[..., None]))[..., 0]
        fit = normal(y, (white @ self.mean[..., None])[..., 0] * noise, noise).sum(axis=-1)
        self.log_mass = fit - ((self.mean**2).sum(axis=-1) + np.linalg.slogdet(precision)[1]) / 2

    def law(self, contrast, noise=0.0):
        """Of `contrast @ b`, with Normal noise added."""
        c = contrast * self.widths
        variance = np.vecdot(c, (self.covariance @ c[..., None])[..., 0])
        return stats.norm(np.vecdot(c, self.mean), np.sqrt(variance + noise**2))


def best_of(x, weights, cdfs):
    """Each group's chance of being highest, and its loss, from cdfs shaped (groups, points, x).

    The groups are independent at each of the weighted points.
    """
    middles = (cdfs[..., 1:] + cdfs[..., :-1]) / 2
    others = np.array([np.delete(middles, g, 0).prod(axis=0) for g in range(len(cdfs))])
    chances = (np.diff(cdfs) * others).sum(axis=-1) @ weights
    return chances, (middles * (1 - others)) @ np.diff(x) @ weights
