"""The trapezoid rule along a smooth axis that has others inside it.

Each node costs a whole inner integral, and this needs a tenth as many as panels do. The inner
lattices follow the density as it bends or narrows, so funnels and bananas are no obstacle.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesfold.arrays import Flags, Floats, Ints
from bayesfold.integrate.problem import View
from bayesfold.integrate.quadrature.curves import Curves
from bayesfold.integrate.quadrature.integrand import INNOCENT, Integral, Integrand, Pass, Stations
from bayesfold.integrate.quadrature.slices import interpolated
from bayesfold.integrate.quadrature.smooth import MARGIN, RIVAL_DEPTH
from bayesfold.laws.law import Moments

STRETCH = 2.0  # u = centre + STRETCH * scale * sinh(t)
STEP = 0.25  # in t, at first: half a width near the centre
FIRST, STRIDE, LAST = 9, 5, 72  # nodes on each side: at first, added at once, and at most
HALVINGS = 3


@dataclass(frozen=True, eq=False)
class TrapezoidRule(Stations):
    """Nodes at `t` for the members at `rows`. The table holds log densities in t, or -inf."""

    f: Integrand
    rows: Ints
    t: Floats
    table: Integral

    @property
    def depth(self) -> float:
        return self.f.goal.depth if self.f.moments else MARGIN - np.log(self.f.goal.tolerance)

    @cached_property
    def coordinates(self) -> Floats:
        f, rows = self.f, self.rows
        return np.asarray(f.centre[rows, None] + STRETCH * f.scale[rows, None] * np.sinh(self.t))

    def evaluate(self, wanted: Flags) -> TrapezoidRule:
        """Fill in those nodes, or mark them NaN if they lie past the cutoff."""
        if not wanted.any():  # a faint mode's whole mass may be below what matters
            return self
        f, (line, node) = self.f, np.nonzero(wanted)
        owner, u = self.rows[line], self.coordinates[wanted]
        ends = f.cutoff.points[owner, :, 0].T
        log_slopes = np.log(STRETCH * f.scale[owner] * np.cosh(self.t[node]))
        # Interpolation draws on light nodes too, so these are kept more accurate than their share.
        found = f.heights(owner, np.clip(u, *ends)[:, None], log_slopes[:, None] + 4 * f.moments)
        logs = np.where(u == np.clip(u, *ends), found.log_mass[:, 0] + log_slopes, np.nan)
        self.table.fill(
            (line, node), Integral(logs, found.error[:, 0], found.peak[:, 0], found.blame[:, 0])
        )
        rule = replace(self)
        f.level[self.rows] = rule.log_mass
        return rule

    @cached_property
    def weights(self) -> Floats:
        logs = np.fmax(self.table.log_mass, -np.inf)
        weights = np.exp(logs - logs.max(axis=1, keepdims=True))
        return np.asarray(weights / weights.sum(axis=1, keepdims=True))

    @property
    def log_mass(self) -> Floats:
        top = np.fmax(self.table.log_mass, -np.inf).max(axis=1)
        return np.asarray(top - np.log(self.weights.max(axis=1)) + np.log(self.t[1] - self.t[0]))

    @cached_property
    def scored(self) -> tuple[Moments, Floats]:
        if not self.f.moments:
            unknown = np.full((2, len(self.rows)), np.nan)
            return Moments(*unknown), np.zeros_like(self.weights)
        return self.f.scores(self.rows, self.coordinates, self.weights, lambda each: each)

    @cached_property
    def significant(self) -> Flags:
        enough = np.exp(-self.depth) * self.weights.max(axis=1, keepdims=True)
        needed = np.exp(
            np.minimum(self.f.goal.slack[self.rows] - self.log_mass - RIVAL_DEPTH / 2, 0)
        )
        return np.asarray(
            self.weights * (1 + self.scored[1]) > np.fmax(enough, needed[:, None] / 10)
        )

    def beside(self, chosen: Flags) -> Flags:
        padded = np.pad(chosen, ((0, 0), (1, 1)))
        return np.asarray(padded[:, 2:] | padded[:, :-2] | chosen)

    @property
    def broken(self) -> Flags:
        """Members with a fault, or with mass that runs to the end of the rule."""
        faults = ~(self.table.log_mass < np.inf) | (self.table.blame != INNOCENT)
        near = self.beside(self.significant)
        return np.asarray(
            (faults & near).any(axis=1) | near[:, 0] | near[:, -1] | ~np.isfinite(self.log_mass)
        )

    def take(self, lines: Flags) -> TrapezoidRule:
        """Those members, without the nodes that none of them uses."""
        used = np.flatnonzero((self.table.log_mass[lines] != -np.inf).any(axis=0))
        nodes = slice(max(used[0] - 2, 0), used[-1] + 3)
        table = Integral(*(each[lines, nodes] for each in vars(self.table).values()))
        return TrapezoidRule(self.f, self.rows[lines], self.t[nodes], table)

    def halved(self) -> TrapezoidRule:
        t = self.t[0] + (self.t[1] - self.t[0]) / 2 * np.arange(2 * len(self.t) - 1)
        table = Integral.blank((len(self.rows), len(t)), self.table.peak.shape[2])
        table.fill(np.s_[:, ::2], self.table)
        wanted = np.zeros(table.error.shape, dtype=bool)
        wanted[:, 1::2] = self.significant[:, 1:] | self.significant[:, :-1]
        return TrapezoidRule(self.f, self.rows, t, table).evaluate(wanted)

    def sum_errors(self, values: Floats) -> Floats:
        """The worst error in the averages of (figures, members, nodes) values.

        A coarser rule's error shows as a wave along the nodes. The fall from a rule four times
        as coarse to one twice as coarse is carried on.
        """
        terms, turns = self.weights * values, np.arange(len(self.t))
        twice, four_times = (np.abs(terms @ wave**turns).max(axis=0) for wave in (-1.0, 1j))
        return np.asarray(twice * np.fmin(2 * twice / four_times, 1))

    def judged(self) -> tuple[Integral, Curves | None]:
        f, (moments, scores), table = self.f, self.scored, self.table
        centred = self.t - (self.weights @ self.t)[:, None]
        error = self.sum_errors(np.array([1 + 0 * scores, centred, scores]))
        curves = None
        if f.moments:
            heights = self.weights / self.weights.max(axis=1, keepdims=True)
            scale = STRETCH * f.scale[self.rows]
            curves, misses = interpolated(
                f.axis, f.centre[self.rows], scale, self.t, heights, f.goal.depth
            )
            error = np.fmax(
                error + np.nan_to_num(misses, nan=np.inf),
                np.spacing(abs(moments.mean)) / 2 / moments.sd,
            )
        peak = table.peak[np.arange(len(self.rows)), self.weights.argmax(axis=1)]
        return Integral(self.log_mass, error, peak, np.full(len(self.rows), INNOCENT)), curves

    def result(self, noise: Floats) -> Pass:
        found, curves = self.judged()
        inherited = (self.weights * (1 + self.scored[1]) * self.table.error).sum(axis=1)
        found = replace(found, error=found.error + inherited + noise[self.rows] / 2)
        return Pass(self.rows, found, self.scored[0], lambda: curves, self)  # type: ignore[arg-type, return-value]

    @property
    def u(self) -> Floats:
        return np.asarray(self.coordinates[0])

    @property
    def shares(self) -> Floats:
        return np.asarray(self.weights[0])

    @property
    def peaks(self) -> Floats:
        return np.asarray(self.table.peak[0])

    def errors(self, values: Floats) -> Floats:
        # A wave can vanish by chance, but then not also when it is weighted by position.
        position = self.t - self.shares @ self.t
        return self.sum_errors(np.array([values, values * position])[:, None])

    def refined(self, pieces: Flags) -> Stations:
        return self.halved()


def suits_trapezoids(view: View, axis: int) -> bool:
    outer = view.target.axes[axis]
    return not (outer.rough or outer.discrete or view.target.constrained) and len(view.free) > 1


def integrate_by_trapezoids(f: Integrand, noise: Floats) -> list[Pass]:
    """The members for which the trapezoid rule is accurate."""
    rows = np.flatnonzero(_suitable(f))
    if not len(rows):
        return []
    nodes = np.arange(-LAST, LAST + 1)
    f.level[rows] = np.fmax(
        f.estimate(rows, f.centre[rows, None]).log_mass[:, 0], -np.inf
    ) + np.log(f.scale[rows])
    rule = TrapezoidRule(
        f,
        rows,
        STEP * nodes.astype(float),
        Integral.blank((len(rows), len(nodes)), len(f.view.free)),
    )
    known = wanted = np.tile(np.abs(nodes) <= FIRST, (len(rows), 1))
    while wanted.any():
        rule = rule.evaluate(wanted)
        wanted = rule.significant & rule.beside(~known)
        for _ in range(STRIDE):
            wanted = rule.beside(wanted)
        wanted &= ~known
        known = known | wanted
    found, going = [], ~rule.broken
    for halvings in range(HALVINGS + 1):
        if not going.any():
            break
        rule = rule.take(going).halved() if halvings else rule.take(going)
        allowed = np.maximum(f.goal.take(rule.rows).allowed(rule.log_mass) / 2, noise[rule.rows])
        good = (rule.judged()[0].error <= allowed) & ~rule.broken
        found += [rule.take(good).result(noise)] if good.any() else []
        going = ~good & ~rule.broken
    return found


def _suitable(f: Integrand) -> Flags:
    """Any other mode must lie where the first nodes can see it."""
    best, others, owners = f.survey.best, f.survey.others, f.survey.owners
    suitable = np.ones(len(f.view), dtype=bool)
    if f.moments:
        suitable &= ~f.tails.diverges(0).any(axis=1)
    z = (others.points[:, f.position] - f.centre[owners]) / f.scale[owners]
    gap = STEP * f.scale[owners] * np.hypot(STRETCH, z)
    seen = (np.abs(z) < STRETCH * np.sinh(STEP * FIRST)) & (others.widths[:, f.position] > gap / 2)
    heavy = (
        others.log_masses + f.power[owners] * np.log1p(np.abs(z))
        > best.log_masses[owners] - RIVAL_DEPTH
    )
    suitable[owners[others.converged & heavy & ~seen]] = False
    return suitable
