"""A proposal for a few shared parameters: a Normal copula with tabulated margins.

Each margin is a rising function of one standard score, so its cdf is known exactly.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesfold.arrays import Floats
from bayesfold.errors import Unsuited
from bayesfold.integrate.modes.newton import Modes
from bayesfold.integrate.modes.search import locate
from bayesfold.integrate.problem import View

SCORES = np.linspace(-6.0, 6.0, 241)
OFFSETS = np.array([[1, 2, 3, 4.5, 6.5], [9, 13, 19, 27, 40], [60, 90, 140, 220, 400]])  # in widths
DEPTH = 16.0  # e-folds that a margin, times its squared distance, must fall
TEMPERING, SHRINKING = 0.8, 0.75  # of the first margins and of the correlations, for safety
BANDWIDTH = 0.5  # in scores, over which a trial's weights are averaged


@dataclass(frozen=True)
class Copula:
    """`table` has each axis's coordinate at SCORES. `factor` is that of the scores'
    correlations."""

    table: Floats
    factor: Floats

    @classmethod
    def around(cls, view: View | None) -> Copula:
        """Each margin is at first the density along a line through the mode.

        Raises Unsuited if there are rival modes, or tails too long for their sds to be sampled.
        """
        if view is None:
            return cls(np.empty((0, len(SCORES))), np.empty((0, 0)))
        survey = locate(view)
        mode, others = survey.best, survey.others
        if (
            not mode.converged[0]
            or (others.converged & (others.log_masses > mode.log_masses - DEPTH)).any()
        ):
            raise Unsuited
        [factor] = mode.factors
        table = []
        for axis in range(len(factor)):
            (low, falls), (high, more) = (_outward(view, mode, axis, side) for side in (-1, 1))
            u = np.concatenate([low[::-1], mode.points[:, axis], high])
            fine = np.interp(np.linspace(0, len(u) - 1, 40 * len(u)), np.arange(len(u)), u)
            logs = np.interp(fine, u, np.concatenate([falls[::-1], [0], more]))
            table.append(_at_scores(fine, np.exp(TEMPERING * logs) * np.gradient(fine)))
        return cls(np.array(table), _factor(factor @ factor.T))

    def margins(self, scores: Floats) -> Floats:
        """From scores that broadcast to (axes, n), to coordinates."""
        scores = np.broadcast_to(scores, (len(self.table), scores.shape[-1]))
        each = [np.interp(z, SCORES, u) for z, u in zip(scores, self.table, strict=True)]
        return np.reshape(each, scores.shape)

    def draw(self, uniforms: Floats) -> tuple[Floats, Floats]:
        """From (axes, n) uniforms to scores, and the log density of their coordinates."""
        noise = special.ndtri(uniforms)
        scores = self.factor @ noise
        cells = np.searchsorted(SCORES[1:-1], scores)
        slopes = np.take_along_axis(np.diff(self.table) / np.diff(SCORES), cells, axis=1)
        widths = math.sqrt(2 * math.pi) * slopes * self.factor.diagonal()[:, None]
        return scores, -(noise**2 / 2 + np.log(widths)).sum(axis=0)

    def refitted(self, scores: Floats, log_weights: Floats, values: Floats) -> Copula:
        """To weighted draws of its own, with more in the tails, where sds and quantiles rest.

        `values` is the table in natural units.
        """
        weights = np.exp(log_weights - log_weights.max())
        weights = np.minimum(weights / weights.mean(), math.sqrt(len(weights)))  # Ionides (2008)
        table = []
        for z, u, x in zip(scores, self.table, values, strict=True):
            nearness = np.exp(-(((SCORES.clip(-2.5, 2.5)[:, None] - z) / BANDWIDTH) ** 2) / 2)
            ratios = (nearness @ weights + 1) / (nearness.sum(axis=1) + 1)
            masses = ratios * np.exp(-(SCORES**2) / 2)
            squares = (x - np.average(x, weights=masses)) ** 2
            squares = np.maximum(
                squares / np.average(squares, weights=masses), _scores(masses) ** 2
            )
            tails = 1 + squares / (2 * len(scores))
            table.append(_at_scores(u, masses * tails))
        return Copula(np.array(table), _factor(np.atleast_2d(np.cov(scores, aweights=weights))))


def _outward(view: View, mode: Modes, axis: int, side: int) -> tuple[Floats, Floats]:
    """Coordinates on one side of the mode, and the log density there, relative to its top.

    The other axes either stay, or lean as they do near the mode, whichever is higher.
    """
    [centre], [factor], width = mode.points, mode.factors, mode.widths[0, axis]
    lines = np.column_stack([factor @ factor[axis] / width, width * np.eye(len(centre))[axis]])
    own, found = view.axes[axis], np.empty((2, 0))
    for offsets in side * OFFSETS:
        points = view.clip((centre[:, None] + np.kron(lines[:, : len(centre)], offsets))[None])
        logs = (
            np.fmax(view(points) - mode.values[0], -3 * DEPTH).reshape(-1, len(offsets)).max(axis=0)
        )
        found = np.hstack([found, [u := points[0, axis, : len(offsets)], logs]])
        distances = (
            (own.natural(u) - own.natural(centre[axis]))
            / width
            / np.exp(own.log_slope(centre[axis]))
        )
        if (ended := logs + np.log1p(distances**2) < -DEPTH).any():
            coordinates, falls = found[:, : found.shape[1] - len(offsets) + ended.argmax() + 1]
            return coordinates, falls
    raise Unsuited


def _scores(masses: Floats) -> Floats:
    below, above = masses.cumsum() - masses / 2, masses[::-1].cumsum()[::-1] - masses / 2
    return np.asarray(
        np.sign(above - below) * special.ndtri(np.minimum(below, above) / masses.sum())
    )


def _at_scores(u: Floats, masses: Floats) -> Floats:
    return np.asarray(np.interp(SCORES, _scores(masses), u) + 1e-12 * np.ptp(u) * SCORES)


def _factor(covariance: Floats) -> Floats:
    sds = np.sqrt(covariance.diagonal())
    shrunk = SHRINKING * covariance / np.outer(sds, sds) + (1 - SHRINKING) * np.eye(len(sds))
    return np.asarray(np.linalg.cholesky(shrunk))
