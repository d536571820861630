"""Slow, plain integration that shares nothing with bayesfold, to check it against.

Each problem says where its features are. Gauss-Legendre panels shrink geometrically towards
those marks, so that a feature of any width is resolved there.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import optimize, special

NODES, WEIGHTS = special.roots_legendre(12)
GROWTH = 1.7  # of one panel over the last: twelve nodes then leave an error near 1e-12
CHUNK = 64  # outer values at a time, so that the inner arrays stay small


def graded(marks, finest, reach, low=-np.inf, high=np.inf):
    """Panel edges around (..., marks), from `finest` out to `reach`, kept from `low` to `high`."""
    steps = finest * GROWTH ** np.arange(np.log(reach / finest) / np.log(GROWTH) + 1)
    edges = np.asarray(marks, dtype=float)[..., None] + np.concatenate([-steps, [0], steps])
    return np.clip(np.sort(edges.reshape(*edges.shape[:-2], -1)), low, high)


def _rule(edges):
    half = np.diff(edges)[..., None] / 2
    return edges[..., :-1, None] + half * (NODES + 1), half * WEIGHTS


def integrated(log_density, edges):
    """From log f(outer, inner) and the inner edges at each outer value, the outer log density."""

    def chunk(outer):
        inner, weights = (each.reshape(len(outer), -1) for each in _rule(edges(outer)))
        logs = np.where(weights > 0, log_density(outer, inner), -np.inf)
        return special.logsumexp(logs, b=weights, axis=1)

    def marginal(outer):
        pieces = np.array_split(outer.reshape(-1, 1), outer.size // CHUNK + 1)
        return np.concatenate([chunk(piece) for piece in pieces]).reshape(outer.shape)

    return marginal


class Ruled:
    """The distribution of `natural(u)`, from the log density of u. Only `moments` moments exist."""

    def __init__(self, log_density, edges, natural=lambda u: u, moments=2):
        self.log_density, self.natural, self.moments = log_density, natural, moments
        self.edges = np.unique(edges)
        nodes, weights = _rule(self.edges)
        logs = log_density(nodes)
        masses = np.exp(logs - logs.max()) * weights
        self.log_mass = logs.max() + np.log(masses.sum())
        self.values, self.masses = natural(nodes), masses / masses.sum()
        self.running = np.append(0, np.cumsum(self.masses.sum(axis=1)))

    def mean(self):
        centre = self.values.flat[self.masses.argmax()]
        return centre + np.sum((self.values - centre) * self.masses) if self.moments else np.nan

    def std(self):
        if self.moments < 2:
            return np.inf
        return np.sqrt(np.sum((self.values - self.mean()) ** 2 * self.masses))

    def _below(self, panel, u):
        nodes, weights = _rule(np.array([self.edges[panel], u]))
        part = np.sum(np.exp(self.log_density(nodes) - self.log_mass) * weights)
        return self.running[panel] + (part if u > self.edges[panel] else 0)

    def _solve(self, function, panel):
        low, high = self.edges[panel : panel + 2]
        return optimize.brentq(function, low, high, xtol=1e-14 * (high - low))

    def ppf(self, q):
        panel = np.searchsorted(self.running, q) - 1
        return self.natural(self._solve(lambda u: self._below(panel, u) - q, panel))

    def cdf(self, x):
        panel = np.searchsorted(self.natural(self.edges), x) - 1
        if not 0 <= panel < len(self.masses):
            return float(panel >= 0)
        return self._below(panel, self._solve(lambda u: self.natural(u) - x, panel))


class Listed:
    """A distribution over rising `values`, from their log weights."""

    def __init__(self, values, logs):
        self.log_mass = special.logsumexp(logs)
        self.values, self.masses = values, np.exp(logs - self.log_mass)
        self.running = np.cumsum(self.masses)

    def mean(self):
        return self.masses @ self.values

    def std(self):
        return np.sqrt(self.masses @ (self.values - self.mean()) ** 2)

    def cdf(self, x):
        return self.masses[self.values <= x].sum()

    def ppf(self, q):
        return self.values[np.searchsorted(self.running, q)]


@dataclass(frozen=True)
class Blend:
    """A mixture of the SciPy distributions that `family` gives, all at once, as arrays."""

    log_weights: np.ndarray
    family: Callable

    @cached_property
    def log_mass(self):
        return special.logsumexp(self.log_weights)

    @cached_property
    def weights(self):
        return np.exp(self.log_weights - self.log_mass)

    def mean(self):
        return self.weights @ self.family.mean()

    def std(self):
        spread = self.family.var() + (self.family.mean() - self.mean()) ** 2
        return np.sqrt(self.weights @ spread)

    def cdf(self, x):
        return self.weights @ self.family.cdf(x)

    def ppf(self, q):
        low, high = self.family.ppf(q / 2).min(), self.family.ppf((1 + q) / 2).max()
        return optimize.brentq(lambda x: self.cdf(x) - q, low, high, xtol=1e-300, maxiter=999)
