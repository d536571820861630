"""A distribution that is easy to draw from, shaped to resemble a posterior."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from bayesfold.arrays import Flags, Floats, Ints

HEAVY_SHARE = 0.09  # of the draws for each kind of heavy tail, so that no weight far out is huge
EVEN_SHARE = 0.03  # of the draws is spread evenly over the bells, so that a faint one is measured
SWAY_SHARE = 0.25  # and up to this goes to a bell that, faint or not, causes an axis's variance
NOWHERE = -1e300  # the log of no density at all, which unlike -inf can be subtracted from itself
SPOKE = 3.0  # the scale of the Cauchy score
WARP_SCORES = np.array([-1e12, *np.arange(-3, 3.1, 0.5), 1e12])  # the ends carry the tails' slopes
RAMP_STARTS, RAMP_END = np.linspace(-2.25, 2.25, 7), 8.0
DRAW_COST, BELL_COST, WARP_COST = 30.0, 7.0, 30.0  # nanoseconds for each coordinate of a point


@dataclass(frozen=True, eq=False)
class Bend:
    """The first score moves and stretches the others, as in a banana or a funnel.

    Both arrays are (other axes, ramps), and multiply the `ramps` of the first score.
    """

    shifts: Floats
    log_scales: Floats


def ramps(scores: Floats) -> Floats:
    """A basis for broken lines, which level off far out."""
    scores = np.clip(scores, -RAMP_END, RAMP_END)
    return np.vstack([np.ones_like(scores), scores, np.maximum(scores - RAMP_STARTS[:, None], 0)])


@dataclass(frozen=True, eq=False)
class Bell:
    """The law of `centre + frame @ bend(warp(z))`, for standard Normal scores z.

    Row i of `warp` says where WARP_SCORES go along direction i. Without it the bell is Normal,
    and has no `bend` either. The frame is (axes, rank). Where its row is zero, the bell is
    *pinned*: it keeps to the unit around one whole number of a discrete axis.
    """

    centre: Floats
    frame: Floats
    warp: Floats | None = None
    bend: Bend | None = None

    @property
    def rank(self) -> int:
        return int(self.frame.shape[1])

    @cached_property
    def widths(self) -> Floats:
        return np.asarray(np.sqrt((self.frame**2).sum(axis=1)))

    @cached_property
    def pinned(self) -> Flags:
        return np.asarray(~self.frame.any(axis=1))

    @property
    def directions(self) -> Floats:
        """The unit vector of scores that goes with each axis that is not pinned."""
        return np.asarray(self.frame[~self.pinned] / self.widths[~self.pinned, None])

    @cached_property
    def log_volume(self) -> float:
        return float(np.linalg.slogdet(self.frame[~self.pinned])[1])

    @cached_property
    def _inverse(self) -> Floats:
        inverse = np.zeros(self.frame.T.shape)
        inverse[:, ~self.pinned] = np.linalg.inv(self.frame[~self.pinned])
        return inverse

    def reach(self, points: Floats) -> Ints | slice:
        """Which of the points it could have drawn."""
        if self.rank == len(points):
            return slice(None)
        gaps = points[self.pinned] - self.centre[self.pinned, None]
        return np.flatnonzero((np.abs(gaps) <= 0.5).all(axis=0))

    def whiten(self, points: Floats) -> Floats:
        return self._inverse @ (points - self.centre[:, None])

    def place(self, tails: Floats, uniforms: Floats) -> Floats:
        """Points from (axes, n) uniforms, and (n,) more that pick the kind of tails."""
        scores = _drawn_scores(tails, uniforms[: self.rank])
        if self.warp is not None:
            pairs = zip(scores, self.warp, strict=True)
            scores = np.array([np.interp(z, WARP_SCORES, knots) for z, knots in pairs])
        if self.bend is not None:
            basis = ramps(scores[0])
            scores[1:] *= np.exp(self.bend.log_scales @ basis)
            scores[1:] += self.bend.shifts @ basis
        points = self.centre[:, None] + self.frame @ scores
        points[self.pinned] += uniforms[self.rank :] - 0.5
        return points

    def scores(self, points: Floats) -> tuple[Floats, Floats]:
        """The points' scores, and the log volume of a unit of them."""
        scores, log_volumes = self.whiten(points), np.full(points.shape[1], self.log_volume)
        if self.bend is not None:
            basis = ramps(scores[0])
            log_scales = self.bend.log_scales @ basis
            scores[1:] = (scores[1:] - self.bend.shifts @ basis) * np.exp(-log_scales)
            log_volumes += log_scales.sum(axis=0)
        for line, knots in zip(scores, () if self.warp is None else self.warp, strict=False):
            slopes = np.diff(knots) / np.diff(WARP_SCORES)
            cell = (line > knots[1:-1, None]).sum(axis=0, dtype=np.int8).astype(np.intp)
            anchor = np.maximum(np.arange(len(slopes)), 1)  # never the far end, which has no digits
            line /= slopes[cell]
            line += (WARP_SCORES[anchor] - knots[anchor] / slopes)[cell]
            log_volumes += np.log(slopes)[cell]
        return scores, log_volumes


@dataclass(frozen=True, eq=False)
class Proposal:
    """A mixture of bells, its *core*, and the three copies of that from which points are drawn.

    One is a little wider. In one, the scores follow Student's t with 2 degrees of freedom. In one,
    a single score follows Cauchy's law, which reaches the long tail that one direction may have.
    The bells have their `shares` of the core's mass, and their `draws` of the points.
    """

    bells: tuple[Bell, ...]
    shares: Floats

    @classmethod
    def of(cls, bells: list[Bell], masses: Floats) -> Proposal:
        return cls(tuple(bells), masses / masses.sum())

    @property
    def dimensions(self) -> int:
        return len(self.bells[0].centre)

    @property
    def normal(self) -> bool:
        """Whether the core's marginals are mixtures of Normals, and so known exactly."""
        return all(bell.warp is None for bell in self.bells)

    @property
    def main(self) -> Bell:
        return self.bells[self.shares.argmax()]

    @cached_property
    def sways(self) -> Floats:
        """The largest part of any axis's variance that each bell causes."""
        offsets = self.centres - (self.centres @ self.shares)[:, None]
        parts = (offsets**2 + self.widths**2) * self.shares
        return np.asarray(np.fmax(parts / parts.sum(axis=1, keepdims=True), 0).max(axis=0))

    @cached_property
    def draws(self) -> Floats:
        least = np.maximum(EVEN_SHARE / len(self.bells), SWAY_SHARE * self.sways)
        draws = np.maximum(self.shares, least)
        return np.asarray(draws / draws.sum())

    @cached_property
    def cost(self) -> float:
        """Nanoseconds to draw a point and find its density."""
        each = np.array([BELL_COST + WARP_COST * (b.warp is not None) / 2 for b in self.bells])
        reached = np.where([bell.pinned.any() for bell in self.bells], self.draws, 1)
        drawing = self.dimensions * (DRAW_COST + WARP_COST * (not self.normal))
        return float(drawing + each @ (self.dimensions * reached + 4))

    @cached_property
    def centres(self) -> Floats:
        """(axes, bells)."""
        return np.array([bell.centre for bell in self.bells]).T

    @cached_property
    def widths(self) -> Floats:
        """(axes, bells)."""
        return np.array([bell.widths for bell in self.bells]).T

    def picks(self, uniforms: Floats) -> Ints:
        """The bell that each of these (n,) uniforms stands for."""
        return np.searchsorted(np.cumsum(self.draws)[:-1], uniforms)

    def place(self, uniforms: Floats) -> Floats:
        """From (1 + axes, n) uniforms to points. The first picks the bell and the tails."""
        if len(self.bells) == 1:
            return self.bells[0].place(uniforms[0], uniforms[1:])
        picks, points = self.picks(uniforms[0]), np.empty_like(uniforms[1:])
        tails = (np.cumsum(self.draws)[picks] - uniforms[0]) / self.draws[picks]
        for n, bell in enumerate(self.bells):
            own = np.flatnonzero(picks == n)
            points[:, own] = bell.place(tails[own], uniforms[1:, own])
        return points

    def log_parts(self, points: Floats) -> tuple[Floats, Floats]:
        """Each bell's part of the core's density and of the whole density: (bells, n) logs."""
        core, whole = np.full((2, len(self.bells), points.shape[1]), NOWHERE)
        for n, bell in enumerate(self.bells):
            own = bell.reach(points)
            scores, log_volumes = bell.scores(points[:, own])
            core[n, own], whole[n, own] = _score_densities(scores) - log_volumes
        return core + np.log(self.shares)[:, None], whole + np.log(self.draws)[:, None]

    def log_densities(self, points: Floats) -> tuple[Floats, Floats]:
        """Of the core, and of the whole."""
        core, whole = self.log_parts(points)
        return _log_total(core), _log_total(whole)


def _wider(rank: int) -> float:
    """The variance of the scores that are drawn as Normal.

    A target differs most from its bell far out. This adds about 4 to the squared radius, which
    halves the points needed in a few dimensions, and does no harm in many.
    """
    return 1 + 4 / (rank + 2)


def _drawn_scores(tails: Floats, uniforms: Floats) -> Floats:
    """Student's scores for the lowest `tails`, then those with a spoke, then Normal ones."""
    kinds, scores = np.clip(tails, 1e-12, 1) / HEAVY_SHARE, special.ndtri(uniforms)
    variances = np.where(kinds < 2, 1.0, _wider(len(scores)))
    scores *= np.sqrt(np.where(kinds < 1, -1 / np.log(kinds), variances))
    spokes = np.flatnonzero((kinds >= 1) & (kinds < 2))
    turns = ((kinds[spokes] - 1) * len(scores)).astype(int)
    scores[turns, spokes] = SPOKE * np.tan(np.pi * (uniforms[turns, spokes] - 0.5))
    return np.asarray(scores)


def _score_densities(scores: Floats) -> Floats:
    """(2, n) logs: of the standard Normal, and of the mixture that `_drawn_scores` follows."""
    half, squares = len(scores) / 2, scores**2 / 2
    energy = squares.sum(axis=0)
    student = math.lgamma(half + 1) - (half + 1) * np.log1p(energy)
    # Each law is taken relative to Student's, which is never very much the smaller.
    others = np.exp(np.clip(squares - (energy + student), -80, 600))
    others /= squares + SPOKE**2 / 2
    spokes = others.mean(axis=0) * (SPOKE / math.sqrt(2 * math.pi))
    wider = _wider(len(scores))
    normal = np.exp(np.maximum(-energy / wider - half * math.log(wider) - student, -80))
    whole = student + np.log(HEAVY_SHARE * (1 + spokes) + (1 - 2 * HEAVY_SHARE) * normal)
    whole = np.where(np.isnan(whole), NOWHERE, whole)  # a bend may overflow far from its bell
    return np.asarray(np.array([-energy, whole]) - half * math.log(2 * math.pi))


def _log_total(parts: Floats) -> Floats:
    if len(parts) == 1:
        return np.asarray(parts[0])
    top = parts.max(axis=0)
    return np.asarray(top + np.log(np.exp(np.maximum(parts - top, -50)).sum(axis=0)))
