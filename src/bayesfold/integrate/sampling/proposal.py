"""A distribution that is easy to draw from, shaped to resemble a posterior."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from bayesfold.arrays import Floats

HEAVY_SHARE = 0.09  # of the draws for each kind of heavy tail, so that no weight far out is huge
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
    and has no `bend` either.
    """

    centre: Floats
    frame: Floats
    warp: Floats | None = None
    bend: Bend | None = None

    @cached_property
    def _inverse(self) -> Floats:
        return np.asarray(np.linalg.inv(self.frame))

    @cached_property
    def widths(self) -> Floats:
        return np.asarray(np.sqrt((self.frame**2).sum(axis=1)))

    @cached_property
    def log_volume(self) -> float:
        return float(np.linalg.slogdet(self.frame)[1])

    def whiten(self, points: Floats) -> Floats:
        return self._inverse @ (points - self.centre[:, None])

    def place(self, scores: Floats) -> Floats:
        if self.warp is not None:
            pairs = zip(scores, self.warp, strict=True)
            scores = np.array([np.interp(z, WARP_SCORES, knots) for z, knots in pairs])
        if self.bend is not None:
            basis = ramps(scores[0])
            scores[1:] = (
                self.bend.shifts @ basis + np.exp(self.bend.log_scales @ basis) * scores[1:]
            )
        return self.centre[:, None] + self.frame @ scores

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
    """A mixture of bells, its *core*, together with two heavy-tailed copies of that.

    In one, the scores follow Student's t with 2 degrees of freedom. In the other, a single score
    follows Cauchy's law, which reaches the long tail that one direction may have.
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

    @cached_property
    def cost(self) -> float:
        """Nanoseconds to draw a point and find its density."""
        each = [BELL_COST + WARP_COST * (bell.warp is not None) / 2 for bell in self.bells]
        return self.dimensions * (DRAW_COST + WARP_COST * (not self.normal)) + sum(each) * (
            self.dimensions + 4
        )

    @cached_property
    def centres(self) -> Floats:
        """(axes, bells)."""
        return np.array([bell.centre for bell in self.bells]).T

    @cached_property
    def widths(self) -> Floats:
        """(axes, bells)."""
        return np.array([bell.widths for bell in self.bells]).T

    def place(self, uniforms: Floats) -> Floats:
        """From (1 + axes, n) uniforms to points. The first picks the bell and the tails."""
        ends = np.cumsum(self.shares)
        picks = np.searchsorted(ends[:-1], uniforms[0])
        rest = np.clip((ends[picks] - uniforms[0]) / self.shares[picks], 1e-12, 1) / HEAVY_SHARE
        scores = special.ndtri(uniforms[1:])
        scores *= np.where(rest < 1, -np.log(rest), 1.0) ** -0.5
        spokes = np.flatnonzero((rest >= 1) & (rest < 2))
        turns = ((rest[spokes] - 1) * self.dimensions).astype(int)
        scores[turns, spokes] = SPOKE * np.tan(np.pi * (uniforms[1 + turns, spokes] - 0.5))
        if len(self.bells) == 1:
            return self.bells[0].place(scores)
        for position, bell in enumerate(self.bells):
            chosen = np.flatnonzero(picks == position)
            scores[:, chosen] = bell.place(scores[:, chosen])
        return np.asarray(scores)

    def log_parts(self, points: Floats) -> tuple[Floats, Floats]:
        """Each bell's part of the core's density and of the whole density: (bells, n) logs."""
        core, whole = np.empty((2, len(self.bells), points.shape[1]))
        for n, bell in enumerate(self.bells):
            scores, log_volumes = bell.scores(points)
            core[n], whole[n] = _score_densities(scores) + (np.log(self.shares[n]) - log_volumes)
        return core, whole

    def log_densities(self, points: Floats) -> tuple[Floats, Floats]:
        """Of the core, and of the whole."""
        core, whole = self.log_parts(points)
        return _log_total(core), _log_total(whole)


def _score_densities(scores: Floats) -> Floats:
    """(2, n) logs: of the standard Normal, and of its mixture with the two heavy-tailed laws."""
    half, squares = len(scores) / 2, scores**2 / 2
    energy = squares.sum(axis=0)
    student = math.lgamma(half + 1) - (half + 1) * np.log1p(energy)
    # Each law is taken relative to Student's, which is never very much the smaller.
    others = np.exp(np.clip(squares - (energy + student), -80, 600))
    others /= squares + SPOKE**2 / 2
    spokes = others.mean(axis=0) * (SPOKE / math.sqrt(2 * math.pi))
    normal = np.exp(np.maximum(-energy - student, -80))
    whole = student + np.log(HEAVY_SHARE * (1 + spokes) + (1 - 2 * HEAVY_SHARE) * normal)
    whole = np.where(np.isnan(whole), -1e300, whole)  # a bend may overflow far from its bell
    return np.asarray(np.array([-energy, whole]) - half * math.log(2 * math.pi))


def _log_total(parts: Floats) -> Floats:
    if len(parts) == 1:
        return np.asarray(parts[0])
    top = parts.max(axis=0)
    return np.asarray(top + np.log(np.exp(np.maximum(parts - top, -50)).sum(axis=0)))
