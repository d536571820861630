"""Adaptive integration along one axis, for a batch: cut panels until each member is accurate."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from bayesfold.arrays import Flags, Floats, Ints
from bayesfold.integrate.curves import Curves
from bayesfold.integrate.integrand import FAULT_DEPTH, INNOCENT, Integral, Integrand
from bayesfold.integrate.panels import Panels, between
from bayesfold.integrate.slices import QUANTILE_FACTOR

MAX_ROUNDS = 70  # enough to halve a panel down to the last bit
MAX_PANELS, MAX_INNER_PANELS = 20_000, 400  # beyond those that the first cuts make
PEAK_DEPTH = 35.0  # a peak that cannot come within this many e-folds of the top is left alone
TAIL_ERROR, SMALLEST_TAIL = 0.01, 1e-10  # the panels' error bound is over ten times their error
PANEL_COST = 2_500.0  # nanoseconds of bookkeeping for one panel in one round


@dataclass(frozen=True)
class Line:
    """The result, for each member. Moments are NaN unless they were asked for.

    Then `integral.error` also bounds the mean, the sd and the quantiles, in sds.
    """

    integral: Integral
    mean: Floats
    sd: Floats
    panels: Panels
    heights: Floats
    integrand: Integrand

    def curves(self) -> Curves:
        f, owner, low, high, heights = (
            self.integrand,
            self.panels.owner,
            self.panels.low,
            self.panels.high,
            self.heights,
        )
        if f.axis.discrete:  # each listed number becomes a level panel of its own
            listed = ~f.rule.divisible(low, high)
            counts = np.where(listed, high - low, 1).astype(int)
            source = np.repeat(np.arange(len(owner)), counts)
            step, listed = np.arange(len(source)) - np.searchsorted(source, source), listed[source]
            heights = np.where(listed[:, None], heights[source, step][:, None], heights[source])
            owner, low = owner[source], low[source] + step
            high = np.where(listed, low + 1, high[source])
        return Curves(f.axis, f.centre, f.scale, owner, low, high, heights)


class _Assessment:
    """The state of one round: each member's mass and moments, and each panel's error."""

    def __init__(self, f: Integrand, panels: Panels, noise: Floats, moments: bool) -> None:
        self.f, self.panels, self.owner = f, panels, panels.owner
        self.first = np.searchsorted(panels.owner, f.everyone)
        self.logs = np.fmax(panels.logs, -np.inf)
        self.top = np.maximum.reduceat(self.logs.max(axis=1), self.first)
        self.heights = np.exp(
            self.logs - np.where(self.top > -np.inf, self.top, 0)[self.owner, None]
        )
        weights = f.rule.weights(panels.low, panels.high) * self.heights
        self.mass = self.total(weights.sum(axis=1))
        divisor = np.where(self.mass > 0, self.mass, 1)[self.owner]
        self.shares = weights / divisor[:, None]
        self.plain_errors = f.rule.errors(panels.low, panels.high, self.heights) / divisor
        self.errors, importance = self.plain_errors, 1.0
        self.mean = self.sd = np.full(len(self.mass), np.nan)
        if moments:
            scores = self._scores()
            far = f.rule.errors(panels.low, panels.high, self.heights * scores) / divisor
            self.errors, importance = QUANTILE_FACTOR * self.plain_errors + far, 1 + scores
        self.inherited = (self.shares * importance * panels.errors).sum(axis=1)
        blurred = (self.shares * importance).sum(axis=1) * noise[self.owner] + self.inherited / 20
        self.floor = blurred * (QUANTILE_FACTOR if moments else 1)

    def total(self, values: Floats) -> Floats:
        return np.asarray(np.add.reduceat(values, self.first))

    def _scores(self) -> Floats:
        """Set the moments. Return each node's share in the highest one that exists."""
        f, owner = self.f, self.owner
        offsets = f.offsets(owner, f.rule.nodes(self.panels.low, self.panels.high))
        self.mean = self.total((self.shares * offsets).sum(axis=1))
        power = f.power[owner, None]
        sizes = np.abs(offsets - self.mean[owner, None])
        sizes = np.where(power == 2, sizes**2, sizes * power)
        moment = self.total((self.shares * sizes).sum(axis=1))
        self.sd = np.sqrt(moment)
        return np.asarray(sizes / np.where(moment > 0, moment, np.inf)[owner, None])

    def undefined(self) -> Flags:
        """Panels with a NaN next to mass that matters, or of a member that has nothing else."""
        near = self.logs.max(axis=1) >= self.top[self.owner] - FAULT_DEPTH
        return np.asarray(np.isnan(self.panels.logs).any(axis=1) & near)

    def wanting(self, allowed: Floats, moments: bool) -> Flags:
        """The panels to cut."""
        owner = self.owner
        errors = np.where(self.errors > self.floor, self.errors, 0.0)
        counts, largest = self.total(np.ones(len(owner))), np.maximum.reduceat(errors, self.first)
        enough = np.maximum(allowed / counts, np.minimum(largest / 100, allowed / 8))
        cut = (self.total(errors) > allowed)[owner] & (errors >= enough[owner])
        if moments:
            masses = self.shares.sum(axis=1)
            below = np.cumsum(masses) - masses
            below -= below[self.first][owner]
            tail = np.maximum(np.minimum(below, 1 - below - masses), SMALLEST_TAIL)
            cut |= (errors > 0) & (self.plain_errors > TAIL_ERROR * tail)
        lowest = (
            np.maximum(self.top, self.f.goal.slack - 2 * np.log(self.f.scale + 1 / self.f.scale))
            - PEAK_DEPTH
        )
        cut |= replace(self.panels, logs=self.logs).hidden_peaks() > lowest[owner]
        return np.asarray(cut & self.f.rule.divisible(self.panels.low, self.panels.high))


def integrate_line(f: Integrand, noise: Floats, moments: bool) -> Line:
    """`noise` is the rounding error in each member's log density."""
    panels = f.panels(*between(f.cuts))
    diverging = f.tails.diverges(0)
    most = np.bincount(panels.owner) + (MAX_INNER_PANELS if f.view.fixed else MAX_PANELS)
    for _ in range(MAX_ROUNDS):
        state = _Assessment(f, panels, noise, moments)
        f.view.work.charge(0, 0, PANEL_COST * len(panels.owner))
        f.level = state.top + np.log(state.mass)
        allowed = f.goal.allowed(f.level) * (1.0 if moments else 0.5)
        stopped = (state.total(state.undefined() * 1.0) > 0) | (np.bincount(panels.owner) > most)
        stopped |= diverging.any(axis=1) & (not f.view.fixed)
        cut = state.wanting(allowed, moments) & ~stopped[panels.owner]
        if not cut.any():
            break
        parents = panels.take(cut)
        parent, low, high = between(
            np.column_stack([parents.low, f.rule.cuts(parents, f.edges), parents.high])
        )
        panels = panels.take(~cut).joined(f.panels(parents.owner[parent], low, high))
    return _result(state, diverging, noise, moments)


def _result(state: _Assessment, diverging: Flags, noise: Floats, moments: bool) -> Line:
    f, panels = state.f, state.panels
    undefined = state.undefined()
    heights = np.where(undefined, np.inf, state.logs.max(axis=1))
    best: Ints = np.lexsort([-heights, panels.owner])[state.first]
    blame = np.maximum.reduceat(panels.blame, state.first)
    blame = np.where(diverging.any(axis=1), 2 * f.index + diverging[:, 1], blame)
    log_mass = np.where(undefined[best], np.nan, state.top + np.log(state.mass))
    # Noise shows in the panels' errors at full strength, but mostly cancels in an integral.
    errors = np.where(state.errors > state.floor, state.errors, state.errors / QUANTILE_FACTOR)
    error = state.total(errors + state.inherited) + noise / 2
    mean, sd = f.axis.natural(f.centre) + state.mean, state.sd
    if moments:
        if not f.axis.discrete:
            error = np.fmax(error, np.where(f.power == 2, np.spacing(np.abs(mean)) / 2 / sd, 0))
        wild = f.tails.diverges(1)
        mean = np.where(
            wild.all(axis=1),
            np.nan,
            np.where(wild.any(axis=1), np.where(wild[:, 1], np.inf, -np.inf), mean),
        )
        sd = np.where(f.power < 2, np.inf, sd)
    blame = np.where(log_mass == -np.inf, INNOCENT, blame)
    return Line(
        Integral(log_mass, error, panels.peak[best], blame), mean, sd, panels, state.heights, f
    )
