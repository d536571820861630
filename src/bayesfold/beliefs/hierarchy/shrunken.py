"""The groups' marginals as a law with one member for each kind, accurate to a tolerance."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from bayesfold.arrays import Floats, Ints
from bayesfold.beliefs.averages import fell_short
from bayesfold.beliefs.hierarchy.mixture import Mixtures
from bayesfold.beliefs.predictive import SMALLEST_TAIL, TAIL_SHARE
from bayesfold.integrate.cloud import Cloud
from bayesfold.integrate.posterior import Law, Moments
from bayesfold.integrate.problem import quietly

LANDMARKS = np.array([0.025, 0.05, 0.5, 0.95, 0.975])  # the quantiles that vouch for a cloud
GAP_FACTOR = 100.0  # a quantile that moves more sds than this for a unit of probability is in a gap
DENSITY_SHARE = 10.0  # a density is a derivative, so it is allowed this many times the tolerance
SOLVED = 0.1  # the share of the tolerance that solving for a quantile may take


class Shrunken(Law):
    """Each kind's `LANDMARKS` are found when it is first asked for a quantile or a tail.

    The height on the ladder at which they all settle is where its other central figures start.
    """

    def __init__(self, mixtures: Mixtures, tolerance: float) -> None:
        self.mixtures, self.tolerance, self.axis = mixtures, tolerance, mixtures.axis
        self.size = size = mixtures.groups.kinds.unseen
        self._heights, self._widths, self._errors = np.full(size, -1), *np.zeros((2, size))
        self._landmarks = np.zeros((size, len(LANDMARKS)))

    @cached_property
    def moments(self) -> tuple[Moments, Floats]:
        """With the error of each, in sds."""
        (mean, sd), errors, waiting = (
            np.zeros((2, self.size)),
            np.full(self.size, np.inf),
            np.arange(self.size),
        )
        for _, cloud in self.mixtures.rungs(lambda: waiting):
            for rows in self.mixtures.batches(cloud, waiting):
                found, error = self.mixtures.moments(cloud, kinds := waiting[rows])
                better = error <= errors[kinds]
                kinds = kinds[better]
                mean[kinds], sd[kinds], errors[kinds] = (
                    found.mean[better],
                    found.sd[better],
                    error[better],
                )
            waiting = waiting[errors[waiting] > self.tolerance]
        return Moments(mean, sd), errors

    def mean(self) -> Floats:
        return self.moments[0].mean

    def sd(self) -> Floats:
        return self.moments[0].sd

    def errors(self, kinds: Ints) -> Floats:
        """A bound for the moments and the central quantiles of these kinds."""
        self._survey(kinds)
        return np.maximum(self.moments[1][kinds], self._errors[kinds])

    @quietly
    def _survey(self, kinds: Ints) -> None:
        waiting = np.unique(kinds[self._heights[kinds] < 0])
        if not len(waiting):
            return
        centre, self._widths[waiting] = self.mixtures.guesses(waiting)
        u = centre[:, None] + self._widths[waiting, None] * special.ndtri(LANDMARKS)
        self._errors[waiting], heights = np.inf, self._heights.copy()
        for height, cloud in self.mixtures.rungs(lambda: np.repeat(waiting, len(LANDMARKS))):
            each, q = np.repeat(waiting, len(LANDMARKS)), np.tile(LANDMARKS, len(waiting))
            u, errors = (
                x.reshape(len(waiting), -1) for x in self._solve(cloud, each, q, u.ravel())
            )
            error = errors.max(axis=1)
            better = ~(error > self._errors[waiting])
            kinds = waiting[better]
            self._landmarks[kinds], self._errors[kinds], heights[kinds] = (
                u[better],
                error[better],
                height,
            )
            u, waiting = u[error > self.tolerance], waiting[error > self.tolerance]
        self._heights = heights

    def _solve(self, cloud: Cloud, kinds: Ints, q: Floats, u: Floats) -> tuple[Floats, Floats]:
        """The quantiles' coordinates, and their errors on the scale of the tolerance."""
        found, close = np.empty((3, len(q))), SOLVED * self.tolerance
        for rows in self.mixtures.batches(cloud, kinds):
            widths = self._widths[kinds[rows]]
            found[:, rows] = self.mixtures.solve(
                cloud, kinds[rows], q[rows], u[rows], widths, close
            )
        u, errors, densities = found
        if self.axis.discrete:
            return u, errors
        sd, tail = self.sd()[kinds], np.minimum(q, 1 - q)
        rough = self._widths[kinds] * np.exp(self.axis.log_slope(u))
        in_sds = errors * np.fmin(
            1 / (densities * np.where(np.isfinite(sd), sd, rough)), GAP_FACTOR
        )
        return u, np.where(tail > 0.0499, in_sds + close, self._scaled(errors, tail))

    def _scaled(self, errors: Floats, tails: Floats) -> Floats:
        """Errors in probability, enlarged where the tail is small and must keep its digits."""
        least = TAIL_SHARE * np.maximum(tails, SMALLEST_TAIL)
        return np.asarray(errors * np.maximum(1, self.tolerance / least))

    def _climb(
        self, kinds: Ints, attempt: Callable[[Cloud, Ints], tuple[Floats, Floats]], limit: float
    ) -> tuple[Floats, Floats]:
        """Try the queries on each rung up to `limit`, and keep each one's best figure.

        Below a kind's own height two grids may agree by chance, so there no figure is final.
        """
        self._survey(kinds)
        found, errors, waiting = (
            np.zeros(len(kinds)),
            np.full(len(kinds), np.inf),
            np.arange(len(kinds)),
        )
        for height, cloud in self.mixtures.rungs(lambda: kinds[waiting]):
            rows = waiting[
                (self._heights[kinds[waiting]] <= height) | (cloud.smooth_only and height > 0)
            ]
            if len(rows):
                values, error = attempt(cloud, rows)
                trusted = (self._heights[kinds[rows]] <= height) | (error < SOLVED * self.tolerance)
                better = ~(np.where(trusted, error, error + self.tolerance) > errors[rows])
                found[rows[better]] = values[better]
                errors[rows[better]] = np.where(trusted, error, error + self.tolerance)[better]
            spent = (self._heights[kinds[waiting]] + limit <= height) & (not cloud.smooth_only)
            waiting = waiting[(errors[waiting] > self.tolerance) & ~spent]
        return found, errors

    def _checked(self, what: str, found: Floats, errors: Floats) -> Floats:
        if not errors.max(initial=0) <= self.tolerance / (1 - 2 * SOLVED):
            fell_short(f"{what} of {self.axis.name}", errors.max(), self.tolerance)
        return found

    @quietly
    def quantile(self, members: Ints, q: Floats) -> Floats:
        self._survey(members)
        nearest = np.abs(q[:, None] - LANDMARKS).argmin(axis=1)
        u = self._landmarks[members, nearest]
        rest = np.flatnonzero(np.abs(q - LANDMARKS[nearest]) > 1e-15)
        if len(rest):
            kinds, q = members[rest], q[rest]
            shift = special.ndtri(q) - special.ndtri(LANDMARKS[nearest[rest]])
            start = u[rest] + self._widths[kinds] * shift

            def attempt(cloud: Cloud, rows: Ints) -> tuple[Floats, Floats]:
                start[rows], errors = self._solve(cloud, kinds[rows], q[rows], start[rows])
                return start[rows], errors

            u[rest], errors = self._climb(kinds, attempt, 1)
            central = (np.minimum(q, 1 - q) > 0.0499) & (errors > self._errors[kinds])
            self._checked("A quantile", q, errors[central] / 2)
        return np.asarray(self.axis.natural(u))

    def _averaged(
        self, cloud: Cloud, kinds: Ints, one: Callable[[Ints], tuple[Floats, Floats]]
    ) -> Floats:
        found = np.empty((2, len(kinds)))
        for rows in self.mixtures.batches(cloud, kinds):
            found[:, rows] = one(rows)
        return found

    @quietly
    def tail(self, members: Ints, x: Floats, upper: bool) -> Floats:
        def attempt(cloud: Cloud, rows: Ints) -> tuple[Floats, Floats]:
            kinds, at, sides = members[rows], x[rows], np.full(len(rows), upper)
            found, errors = self._averaged(
                cloud,
                kinds,
                lambda some: self.mixtures.tails(cloud, kinds[some], at[some], sides[some]),
            )
            return np.minimum(found, 1), self._scaled(errors, found)

        return self._checked("A probability", *self._climb(members, attempt, np.inf))

    @quietly
    def density(self, members: Ints, x: Floats) -> Floats:
        def attempt(cloud: Cloud, rows: Ints) -> tuple[Floats, Floats]:
            kinds, at = members[rows], x[rows]
            found, errors = self._averaged(
                cloud,
                kinds,
                lambda some: self.mixtures.average(
                    cloud, kinds[some], at[some], lambda law, m, _, at: law.density(m, at)
                ),
            )
            if self.axis.discrete:
                return found, errors
            return found, np.nan_to_num(
                errors / np.maximum(found, 1 / self.sd()[kinds])
            ) / DENSITY_SHARE

        return self._checked("The density", *self._climb(members, attempt, np.inf))


@dataclass
class Member(Law):
    """One member of a batch, as a batch of one."""

    law: Law
    member: int
    sample: Callable[[int, np.random.Generator], Floats]

    def __post_init__(self) -> None:
        self.axis = self.law.axis

    def tail(self, members: Ints, x: Floats, upper: bool) -> Floats:
        return self.law.tail(members + self.member, x, upper)

    def density(self, members: Ints, x: Floats) -> Floats:
        return self.law.density(members + self.member, x)

    def quantile(self, members: Ints, q: Floats) -> Floats:
        return self.law.quantile(members + self.member, q)

    def mean(self) -> Floats:
        return self.law.mean()[[self.member]]

    def sd(self) -> Floats:
        return self.law.sd()[[self.member]]

    def closed_form(self, member: int) -> str | None:
        return self.law.closed_form(self.member)

    def draw(self, member: int, count: int, rng: np.random.Generator) -> Floats:
        return self.sample(count, rng)
