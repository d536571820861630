"""Adaptive integration along one axis, for a batch: cut panels until each member is accurate."""

from dataclasses import replace

import numpy as np

from bayesfold.arrays import Flags, Floats
from bayesfold.integrate.quadrature.curves import ORDER, Curves
from bayesfold.integrate.quadrature.integrand import (
    FAULT_DEPTH,
    INNOCENT,
    Integral,
    Integrand,
    Pass,
    Stations,
)
from bayesfold.integrate.quadrature.panels import Panels, between
from bayesfold.integrate.quadrature.slices import QUANTILE_FACTOR
from bayesfold.integrate.quadrature.track import Track
from bayesfold.laws.law import Moments

MAX_ROUNDS = 70  # enough to halve a panel down to the last bit
MAX_PANELS, MAX_INNER_PANELS = 20_000, 400  # beyond those that the first cuts make
PEAK_DEPTH = 35.0  # a peak that cannot come within this many e-folds of the top is left alone
TAIL_ERROR = 0.01  # the panels' error bound is over ten times their error
NARROWEST = 500  # last bits; the nodes of a narrower panel would be mostly rounding
PANEL_COST = 1_500.0  # nanoseconds of bookkeeping for one panel in one round


def integrate_line(f: Integrand, noise: Floats) -> Pass:
    """`noise` is the rounding error in each member's log density."""
    track = Track(f)
    panels = track.panels(*between(track.cuts))
    most = np.bincount(panels.owner) + (MAX_INNER_PANELS if f.view.fixed else MAX_PANELS)
    hopeless = f.tails.diverges(0).any(axis=1)
    for _ in range(MAX_ROUNDS):
        line = Line(track, panels, noise)
        f.view.work.charge(0, 0, PANEL_COST * len(panels.owner))
        f.level = line.top + np.log(line.mass)
        stopped = (
            hopeless
            | (line.total((line.undefined | (panels.blame != INNOCENT)) * 1.0) > 0)
            | (np.bincount(panels.owner) > most)
        )
        cut = line.wanting() & ~stopped[panels.owner]
        if not cut.any():
            break
        panels = line.divided(cut)
    return Pass(f.everyone, line.integral(), line.moments, line.curves, line)


class Line(Stations):
    """The panels of one round, with each member's mass and moments, and each panel's error."""

    def __init__(self, track: Track, panels: Panels, noise: Floats) -> None:
        self.track, self.f, self.panels, self.noise = track, track.f, panels, noise
        f, rule, owner, ends = track.f, track.rule, panels.owner, (panels.low, panels.high)
        self.first = np.searchsorted(owner, f.everyone)
        self.logs = np.fmax(panels.logs, -np.inf)
        highest = self.logs.max(axis=1)
        self.top = np.maximum.reduceat(highest, self.first)
        # A NaN counts if it is next to mass that matters, or if there is nothing else.
        self.undefined = np.isnan(panels.logs).any(axis=1) & (
            highest >= self.top[owner] - FAULT_DEPTH
        )
        heights = np.exp(self.logs - np.where(self.top > -np.inf, self.top, 0)[owner, None])
        weights = rule.weights(*ends)
        self.mass = self.total((weights * heights).sum(axis=1))
        self.heights = heights / np.where(self.mass > 0, self.mass, 1)[owner, None]
        self._shares = weights * self.heights
        self.plain_errors = self.panel_errors = rule.errors(*ends, self.heights)
        self.moments, important = Moments(self.mass * np.nan, self.mass * np.nan), self._shares
        if f.moments:
            self.moments, scores = f.scores(
                owner, track.u(owner, rule.nodes(*ends)), self._shares, self.total
            )
            self.panel_errors = QUANTILE_FACTOR * self.plain_errors + rule.errors(
                *ends, self.heights * scores
            )
            important = self._shares * (1 + scores)
        self.inherited = (important * panels.errors).sum(axis=1)
        blurred = important.sum(axis=1) * noise[owner] + self.inherited / 20
        self.resolved = self.panel_errors <= blurred * (QUANTILE_FACTOR if f.moments else 1)

    def total(self, values: Floats) -> Floats:
        return np.asarray(np.add.reduceat(values, self.first))

    def wanting(self) -> Flags:
        """The panels to cut."""
        f, owner = self.f, self.panels.owner
        allowed = f.goal.allowed(f.level) * (1.0 if f.moments else 0.5)
        errors = np.where(self.resolved, 0.0, self.panel_errors)
        largest = np.maximum.reduceat(errors, self.first)
        enough = np.maximum(allowed / np.bincount(owner), np.minimum(largest / 100, allowed / 8))
        cut = (self.total(errors) > allowed)[owner] & (errors >= enough[owner])
        if f.moments:
            masses = self._shares.sum(axis=1)
            below = np.cumsum(masses) - masses
            below -= below[self.first][owner]
            tail = np.maximum(np.minimum(below, 1 - below - masses), np.exp(5 - f.goal.depth))
            cut |= ~self.resolved & (self.plain_errors > TAIL_ERROR * tail)
        low, high = self.panels.low, self.panels.high
        lowest = np.maximum(f.level - PEAK_DEPTH, f.goal.slack - f.goal.tail_depth)
        hidden = replace(self.panels, logs=self.logs).hidden_peaks() + np.log(high - low)
        cut = (cut | (hidden > lowest[owner])) & self.track.rule.divisible(low, high)
        if cut.any():
            ends = self.track.u(owner[cut], np.column_stack([low, high])[cut])
            cut[cut] = ends[:, 1] - ends[:, 0] > NARROWEST * f.axis.resolution(ends).min(axis=1)
        return np.asarray(cut)

    def divided(self, cut: Flags) -> Panels:
        track, parents = self.track, self.panels.take(cut)
        cuts = np.column_stack([parents.low, track.rule.cuts(parents, track.edges), parents.high])
        parent, low, high = between(cuts)
        return self.panels.take(~cut).joined(track.panels(parents.owner[parent], low, high))

    def integral(self) -> Integral:
        f, panels, diverging = self.f, self.panels, self.f.tails.diverges(0)
        heights = np.where(self.undefined, np.inf, self.logs.max(axis=1))
        best = np.lexsort([-heights, panels.owner])[self.first]
        log_mass = np.where(self.undefined[best], np.nan, self.top + np.log(self.mass))
        blame = np.maximum.reduceat(panels.blame, self.first)
        blame = np.where(diverging.any(axis=1), 2 * f.index + diverging[:, 1], blame)
        # Noise shows in the panels' errors at full strength, but mostly cancels in an integral.
        errors = self.panel_errors / np.where(self.resolved, QUANTILE_FACTOR, 1)
        error = self.total(errors + self.inherited) + self.noise / 2 + f.goal.tolerance / 100
        if not f.axis.discrete:
            error = np.fmax(error, np.spacing(abs(self.moments.mean)) / 2 / self.moments.sd)
        return Integral(
            log_mass, error, panels.peak[best], np.where(log_mass == -np.inf, INNOCENT, blame)
        )

    def curves(self) -> Curves:
        f, heights = self.f, self.heights
        owner, low, high = self.panels.owner, self.panels.low, self.panels.high
        if f.axis.discrete:  # each listed number becomes a level panel of its own
            listed = ~self.track.rule.divisible(low, high)
            source = np.repeat(np.arange(len(owner)), np.where(listed, high - low, 1).astype(int))
            step, listed = np.arange(len(source)) - np.searchsorted(source, source), listed[source]
            heights = np.where(listed[:, None], heights[source, step][:, None], heights[source])
            owner, low = owner[source], low[source] + step
            high = np.where(listed, low + 1, high[source])
        return Curves(f.axis, f.centre, f.scale, owner, low, high, heights)

    @property
    def u(self) -> Floats:
        u = self.track.u(
            self.panels.owner, self.track.rule.nodes(self.panels.low, self.panels.high)
        )
        return (np.round(u) if self.track.discrete else u).ravel()

    @property
    def shares(self) -> Floats:
        return np.ravel(self._shares)

    @property
    def peaks(self) -> Floats:
        return np.repeat(self.panels.peak, ORDER, axis=0)

    def errors(self, values: Floats) -> Floats:
        return self.track.rule.errors(
            self.panels.low, self.panels.high, self.heights * values.reshape(-1, ORDER)
        )

    def refined(self, pieces: Flags) -> Stations:
        return Line(self.track, self.divided(pieces), self.noise)

    def zone(self, least: float) -> Floats | None:
        if not (self.f.axis.rough or self.f.axis.discrete):
            return None
        panels = self.panels.take(self._shares.sum(axis=1) > least)
        return np.asarray(
            self.track.u(self.f.everyone, np.union1d(panels.low, panels.high)[None])[0]
        )
