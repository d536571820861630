"""A distribution that is easy to draw from, shaped to resemble a posterior."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from bayesfold.arrays import Floats

HEAVY_SHARE = 0.125  # of the draws have Student's tails, so that no weight far out is huge
WARP_SCORES = np.array([-1e12, *np.arange(-3, 3.1, 0.5), 1e12])  # the ends carry the tails' slopes
DRAW_COST, BELL_COST, WARP_COST = 30.0, 4.0, 30.0  # nanoseconds for each coordinate of a point


@dataclass(frozen=True, eq=False)
class Bell:
    """The law of `centre + frame @ warp(z)`, for standard Normal scores z.

    Row i of `warp` says where WARP_SCORES go along direction i. Without it the bell is Normal.
    """

    centre: Floats
    frame: Floats
    warp: Floats | None = None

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
        return self.centre[:, None] + self.frame @ scores

    def measure(self, points: Floats) -> tuple[Floats, Floats]:
        """The squared length of each point's scores, and the log volume of a unit of them."""
        scores, log_volumes = self.whiten(points), np.full(points.shape[1], self.log_volume)
        for line, knots in zip(scores, () if self.warp is None else self.warp, strict=False):
            slopes = np.diff(knots) / np.diff(WARP_SCORES)
            cell = (line > knots[1:-1, None]).sum(axis=0, dtype=np.int8).astype(np.intp)
            anchor = np.maximum(np.arange(len(slopes)), 1)  # never the far end, which has no digits
            line /= slopes[cell]
            line += (WARP_SCORES[anchor] - knots[anchor] / slopes)[cell]
            log_volumes += np.log(slopes)[cell]
        return np.einsum("an,an->n", scores, scores), log_volumes


@dataclass(frozen=True, eq=False)
class Proposal:
    """A mixture of bells, its *core*, together with a heavy-tailed copy of that.

    In the copy, the scores follow Student's t with 2 degrees of freedom.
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
        if len(self.bells) == 1:
            return self.bells[0].place(scores)
        for position, bell in enumerate(self.bells):
            chosen = np.flatnonzero(picks == position)
            scores[:, chosen] = bell.place(scores[:, chosen])
        return np.asarray(scores)

    def log_parts(self, points: Floats) -> tuple[Floats, Floats]:
        """Each bell's part of the core's density and of the whole density: (bells, n) logs."""
        lengths, log_volumes = np.array([bell.measure(points) for bell in self.bells]).swapaxes(
            0, 1
        )
        half = self.dimensions / 2
        base = np.log(self.shares)[:, None] - log_volumes - half * math.log(2 * math.pi)
        heavy = math.lgamma(half + 1) - (half + 1) * np.log1p(lengths / 2)
        ratio = np.exp(np.maximum(-lengths / 2 - heavy, -50))
        return base - lengths / 2, base + heavy + np.log(HEAVY_SHARE + (1 - HEAVY_SHARE) * ratio)

    def log_densities(self, points: Floats) -> tuple[Floats, Floats]:
        """Of the core, and of the whole."""
        core, whole = self.log_parts(points)
        return _log_total(core), _log_total(whole)


def _log_total(parts: Floats) -> Floats:
    if len(parts) == 1:
        return np.asarray(parts[0])
    top = parts.max(axis=0)
    return np.asarray(top + np.log(np.exp(np.maximum(parts - top, -50)).sum(axis=0)))
