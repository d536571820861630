"""A mixture of Normals that resembles a posterior, with heavier tails to draw from."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from bayesfold.arrays import Floats, Ints

HEAVY_SHARE = 0.09  # of the draws for each kind of heavy tail, so that no weight far out is huge
EVEN_SHARE = 0.03  # of the draws is spread evenly, so that a faint component is measured
SWAY_SHARE = 0.25  # and up to this goes to one that, faint or not, causes an axis's variance
CAUCHY_SCALE = 3.0  # of the one score that is drawn from Cauchy's law
LOG_NEGLIGIBLE = -80.0  # terms are raised to this, since underflow in exp is slow
DRAW_COST, SCORE_COST, COMPONENT_COST = 35.0, 1.5, 25.0  # nanoseconds; the first two for each axis
PRODUCT_COST = 0.06  # and for each term of a matrix product


@dataclass(frozen=True, eq=False)
class Proposal:
    """The *core* has Normal components with (k, axes) `centres`, (k, axes, axes) covariance
    `factors` and (k,) `shares` of its mass. The shares of the points that are `wanted` may differ.

    Points for weighting come from a defensive mixture of three laws: the core a little wider, the
    core with Student's t scores of 2 degrees of freedom, and the main component with one Cauchy
    score, which reaches the long tail that a single direction may have.
    """

    centres: Floats
    factors: Floats
    shares: Floats
    wanted: Floats

    @classmethod
    def of(cls, centres: Floats, factors: Floats, masses: Floats) -> Proposal:
        return cls(centres, factors, masses / masses.sum(), masses / masses.sum())

    @classmethod
    def normal(cls, centre: Floats, factor: Floats) -> Proposal:
        return cls.of(centre[None], factor[None], np.ones(1))

    def joined(self, other: Proposal, mass: float) -> Proposal:
        """With the components of the `other`, which together have `mass` times as much."""
        return Proposal(
            np.concatenate([self.centres, other.centres]),
            np.concatenate([self.factors, other.factors]),
            np.append(self.shares, mass * other.shares) / (1 + mass),
            np.append(self.wanted, mass * other.wanted) / (1 + mass),
        )

    def take(self, components: Ints) -> Proposal:
        shares, wanted = (x[components] / x[components].sum() for x in (self.shares, self.wanted))
        return Proposal(self.centres[components], self.factors[components], shares, wanted)

    def merged(self) -> Proposal:
        """The one Normal with the core's mean and covariance."""
        centre, roots = self.shares @ self.centres, np.sqrt(self.shares)[:, None, None]
        spreads = roots * np.dstack([self.factors, self.centres - centre])
        return Proposal.normal(centre, np.linalg.qr(np.hstack(list(spreads)).T).R.T)

    def __len__(self) -> int:
        return len(self.shares)

    @property
    def dimensions(self) -> int:
        return int(self.centres.shape[1])

    @property
    def main(self) -> int:
        return int(self.shares.argmax())

    @cached_property
    def widths(self) -> Floats:
        """(k, axes)."""
        return np.asarray(np.sqrt((self.factors**2).sum(axis=2)))

    @cached_property
    def directions(self) -> Floats:
        """(axes, axes): the unit vector of the main component's scores that goes with each axis."""
        return np.asarray(self.factors[self.main] / self.widths[self.main, :, None])

    @cached_property
    def sways(self) -> Floats:
        """The largest part of any axis's variance that each component causes."""
        offsets = self.centres - self.shares @ self.centres
        parts = (offsets**2 + self.widths**2) * self.shares[:, None]
        return np.asarray(np.fmax(parts / parts.sum(axis=0), 0).max(axis=1))

    @cached_property
    def draws(self) -> Floats:
        """Each component's share of the points."""
        draws = np.maximum(self.wanted, np.maximum(EVEN_SHARE / len(self), SWAY_SHARE * self.sways))
        return np.asarray(draws / draws.sum())

    @cached_property
    def cost(self) -> float:
        """Nanoseconds to draw a point and find its density."""
        size = self.dimensions
        each = COMPONENT_COST + SCORE_COST * size + PRODUCT_COST * size**2
        return DRAW_COST * size + (len(self) + 1) * each

    @cached_property
    def _inverses(self) -> Floats:
        return np.asarray(np.linalg.inv(self.factors))

    @cached_property
    def log_peaks(self) -> Floats:
        """(k, 1): each component's log density at its centre."""
        logs = np.linalg.slogdet(self.factors)[1] + self.dimensions * math.log(2 * math.pi) / 2
        return np.asarray(-logs[:, None])

    def picks(self, uniforms: Floats) -> Ints:
        """The component that each of these (n,) uniforms stands for."""
        return np.searchsorted(np.cumsum(self.draws)[:-1], uniforms)

    def _owned(self, picks: Ints) -> Iterator[tuple[int, Ints | slice]]:
        for k in range(len(self)):
            yield k, np.flatnonzero(picks == k) if len(self) > 1 else slice(None)

    def place(self, picks: Ints, scores: Floats) -> Floats:
        """From (axes, n) scores in the picked components to points."""
        points = np.empty_like(scores)
        for k, own in self._owned(picks):
            points[:, own] = self.centres[k, :, None] + self.factors[k] @ scores[:, own]
        return points

    def pulled_back(self, picks: Ints, gradients: Floats) -> Floats:
        """From (axes, n) gradients at placed points to gradients by their scores."""
        found = np.empty_like(gradients)
        for k, own in self._owned(picks):
            found[:, own] = self.factors[k].T @ gradients[:, own]
        return found

    def whiten(self, k: int, points: Floats) -> Floats:
        return np.asarray(self._inverses[k] @ (points - self.centres[k, :, None]))

    def _energies(self, points: Floats) -> Floats:
        scores = (self.whiten(k, points) for k in range(len(self)))
        return np.array([np.einsum("an,an->n", each, each) / 2 for each in scores])

    def log_parts(self, points: Floats) -> Floats:
        """(k, n): each component's own log density."""
        return np.asarray(self.log_peaks - self._energies(points))

    def log_normals(self, points: Floats) -> tuple[Floats, Floats]:
        """The log density and its gradient, for the core with the `draws` as its shares."""
        parts = self.log_parts(points) + np.log(self.draws)[:, None]
        logs, gradients = log_total(parts), np.zeros_like(points)
        for k, part in enumerate(parts):
            own = np.flatnonzero(part > logs - 8)  # only a force depends on the others
            pull = self.whiten(k, points[:, own]) * np.exp(part[own] - logs[own])
            gradients[:, own] -= self._inverses[k].T @ pull
        return logs, gradients

    @property
    def _wider(self) -> float:
        """The variance of the defensive scores that are Normal.

        A target differs most from the core far out. This adds about 4 to the squared radius, which
        halves the points needed in a few dimensions, and does no harm in many.
        """
        return 1 + 4 / (self.dimensions + 2)

    def draw(self, uniforms: Floats) -> tuple[Floats, Ints]:
        """From (1 + axes, n) uniforms to defensive points, and their components."""
        picks, scores = self.picks(uniforms[0]), special.ndtri(uniforms[1:])
        within = (np.cumsum(self.draws)[picks] - uniforms[0]) / self.draws[picks]
        kinds = np.clip(within, 1e-12, 1) / HEAVY_SHARE
        scores *= np.sqrt(
            np.where(kinds < 1, -1 / np.log(kinds), np.where(kinds < 2, 1, self._wider))
        )
        cauchy = np.flatnonzero((kinds >= 1) & (kinds < 2))
        turns = ((kinds[cauchy] - 1) * len(scores)).astype(int)
        scores[turns, cauchy] = CAUCHY_SCALE * np.tan(np.pi * (uniforms[1 + turns, cauchy] - 0.5))
        picks[cauchy] = self.main
        return self.place(picks, scores), picks

    def log_densities(self, points: Floats) -> tuple[Floats, Floats]:
        """Of the core, and of the defensive mixture."""
        half, energies = self.dimensions / 2, self._energies(points)
        peaks = self.log_peaks + np.log(self.draws)[:, None]
        wider = (
            math.log(1 - 2 * HEAVY_SHARE) - half * math.log(self._wider) - energies / self._wider
        )
        student = math.log(HEAVY_SHARE) + math.lgamma(half + 1) - (half + 1) * np.log1p(energies)
        squares = self.whiten(self.main, points) ** 2 / 2
        top = squares.max(axis=0)
        ratios = np.exp(np.maximum(squares - top, LOG_NEGLIGIBLE)) / (squares + CAUCHY_SCALE**2 / 2)
        cauchy = np.log(HEAVY_SHARE * CAUCHY_SCALE / math.sqrt(2 * math.pi) * ratios.mean(axis=0))
        cauchy += self.log_peaks[self.main] + (top - squares.sum(axis=0))
        core = log_total(self.log_peaks + np.log(self.shares)[:, None] - energies)
        return core, log_total(np.vstack([peaks + wider, peaks + student, cauchy]))


def log_total(parts: Floats) -> Floats:
    """The log of the sum down the first axis."""
    top = parts.max(axis=0)
    shares = np.exp(np.fmax(parts - top, LOG_NEGLIGIBLE))
    return np.asarray(top + np.log(shares.sum(axis=0)))
