"""The inner axes' marginals, as mixtures of their conditionals along the outermost line.

That is far cheaper than integrating again with each axis outermost. It fails across a thin ridge,
where neighbouring conditionals do not overlap, and then says so.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bayesfold.arrays import Floats, Ints
from bayesfold.integrate.curves import ORDER
from bayesfold.integrate.lattice import units
from bayesfold.integrate.line import Line
from bayesfold.integrate.locate import Survey, locate
from bayesfold.integrate.marginals import CurveLaw, Marginals
from bayesfold.integrate.panels import Panels, between
from bayesfold.integrate.posterior import Moments
from bayesfold.integrate.problem import Breaks, Goal, Target, View
from bayesfold.integrate.slices import QUANTILE_FACTOR

MAX_ROUNDS, MAX_GROWTH = 8, 6  # of refinement, and in the number of panels
NEGLIGIBLE = 1e-11  # a node's share of the mass, or of any variance
LEVELS = np.array([0.05, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.95, 1e-3, 1e-6, 1e-9])
LEVELS = np.append(LEVELS, 1 - LEVELS[-3:])
TAIL_FACTOR = 1e-4  # lets a tail's error bound reach a fifth of it: the error is 30 times less
MAX_LANDMARKS = 24
DENSITY_COST = 150.0  # nanoseconds for one curve at one point


@dataclass(frozen=True)
class _Part:
    """Some panels, and the conditional laws at those of their nodes, `used`, that matter."""

    panels: Panels
    used: Ints
    laws: Mapping[int, CurveLaw]


def blend(line: Line, tolerance: float) -> dict[int, CurveLaw]:
    """For a line of one member: the law of each inner axis for which a mixture is accurate."""
    f = line.integrand
    waiting = [axis for axis in f.view.free if axis != f.index]
    parts, found, fresh = [], {}, line.panels
    alive: list[np.ndarray] = []
    for _ in range(MAX_ROUNDS if _variances_exist(line) else 0):
        parts.append(_conditionals(line, fresh, waiting, tolerance))
        alive.append(np.ones(len(fresh.low), dtype=bool))
        cut = np.zeros(sum(map(len, alive)), dtype=bool)
        for axis in list(waiting):
            law, errors = _Mixture(line, parts, np.concatenate(alive), axis).judged()
            if law is None or errors.sum() <= tolerance / 2:
                waiting.remove(axis)
                found |= {axis: law} if law and law.error[0] <= 2 * tolerance else {}
            else:
                cut |= errors >= min(tolerance / 16, errors.max() / 10)
        if not waiting or len(cut) > MAX_GROWTH * len(line.panels.low):
            break
        each = np.split(cut, np.cumsum([len(kept) for kept in alive])[:-1])
        alive = [kept & ~gone for kept, gone in zip(alive, each, strict=True)]
        low, high = (
            np.concatenate([getattr(p.panels, end) for p in parts])[cut] for end in ("low", "high")
        )
        _, low, high = between(np.column_stack([low, f.rule.snapped((low + high) / 2), high]))
        fresh = f.panels(np.zeros(len(low), dtype=int), low, high)
    return found


def _heights(line: Line, panels: Panels) -> Floats:
    return np.asarray(np.exp(np.fmax(panels.logs, -np.inf) - line.integral.log_mass[0]))


def _importance(line: Line, u: Floats) -> tuple[View, Survey, Floats]:
    """The slices at `u`, their modes, and 1 plus each one's rough share in the inner variances."""
    f = line.integrand
    at = np.append(np.clip(u, *f.horizon.points[0, :, 0]), line.integral.peak[:, f.position])
    view = f.view.take(np.zeros(len(at), dtype=int)).hold(f.index, at)
    survey = locate(view)
    values, widths = units(view, survey.best)
    squares = ((values - values[-1]) ** 2 + widths**2) / widths[-1] ** 2
    return view, survey, 1 + np.nan_to_num(squares[:-1]).sum(axis=1)


def _variances_exist(line: Line) -> bool:
    """Whether the conditionals spread more slowly, far out, than their weight falls."""
    f = line.integrand
    logs = np.log(_importance(line, f.horizon.points.ravel())[2]).reshape(2, 3)
    return bool((f.tails.slope[0] + (logs[:, 0] - logs[:, 1]) / f.horizon.step[0] < -0.3).all())


def _conditionals(line: Line, panels: Panels, axes: Sequence[int], tolerance: float) -> _Part:
    f = line.integrand
    u = f.u(panels.owner, f.rule.nodes(panels.low, panels.high)).ravel()
    shares = (f.rule.weights(panels.low, panels.high) * _heights(line, panels)).ravel()
    nodes = np.flatnonzero(shares > 1e-60)
    view, survey, importance = _importance(
        line, np.round(u[nodes]) if f.axis.discrete else u[nodes]
    )
    used = np.flatnonzero(shares[nodes] * importance > NEGLIGIBLE)
    if not len(used):
        return _Part(panels, used, {})
    room = np.log(tolerance / (shares[nodes] * importance)[used] / len(used))
    goal = Goal(
        tolerance / 2,
        np.where(survey.best.converged[used], survey.best.log_masses[used] + room, -np.inf),
    )
    marginals = Marginals.of(view.take(used), goal, survey.take(used))
    marginals = replace(marginals, log_shares=np.log(shares[nodes[used]]))
    return _Part(panels, nodes[used], {axis: marginals.law(axis) for axis in axes})


class _Mixture(Target):
    """One inner axis's marginal density, from the panels that are still `alive`."""

    def __init__(self, line: Line, parts: Sequence[_Part], alive: np.ndarray, axis: int) -> None:
        self.rule, self.work = line.integrand.rule, line.integrand.view.work
        self.low, self.high = (
            np.concatenate([getattr(p.panels, end) for p in parts]) for end in ("low", "high")
        )
        self.heights = np.vstack([_heights(line, p.panels) for p in parts]) * alive[:, None]
        starts = ORDER * np.cumsum([0, *(len(p.panels.low) for p in parts)])
        self.used = np.concatenate(
            [p.used + start for p, start in zip(parts, starts, strict=False)]
        )
        self.laws = [p.laws[axis] for p in parts if len(p.used)]
        weights = (self.rule.weights(self.low, self.high) * self.heights).ravel()[self.used]
        self.weights = weights / weights.sum()
        self.axes, self.nesting = (replace(self.laws[0].axis, rough=True),), (0,)
        self.cost = DENSITY_COST * len(self.used)

    def _each(self, x: Floats, ask: str, *options: bool) -> Floats:
        """(points,) to (points, nodes)."""
        found = []
        for law in self.laws:
            size = len(law.error)
            found.append(
                getattr(law, ask)(
                    np.tile(np.arange(size), len(x)), np.repeat(x, size), *options
                ).reshape(len(x), size)
            )
        return np.hstack(found)

    def log_density(self, members: Ints, coordinates: Sequence[Floats]) -> Floats:
        [axis], u = self.axes, coordinates[0].ravel()
        x, step = axis.natural(u), max(1, 50_000 // len(self.used))
        densities = [
            np.nan_to_num(self._each(x[n : n + step], "density")) @ self.weights
            for n in range(0, len(x), step)
        ]
        return np.asarray(np.log(np.concatenate(densities)) + axis.log_slope(u)).reshape(
            coordinates[0].shape
        )

    def _marks(self) -> Floats:
        """Some conditionals' quantiles, as coordinates: the heavy ones, and some from all over."""
        marks = np.hstack(
            [
                [
                    law.curves.quantile_coordinate(
                        np.arange(len(law.error)), np.full(len(law.error), q)
                    )
                    for q in (0.5, 0.001, 0.999)
                ]
                for law in self.laws
            ]
        )
        order = np.argsort(marks[0])
        levels = np.append(
            np.linspace(0, 1, MAX_LANDMARKS // 3)[1:-1], [1e-9, 1e-5, 1 - 1e-5, 1 - 1e-9]
        )
        return np.asarray(
            marks[:, order[np.searchsorted(np.cumsum(self.weights[order])[:-1], levels)]].ravel()
        )

    def starts(self, members: Ints) -> Floats:
        return self._marks()[None, None]

    def breaks(self, axis: int, members: Ints, known: Mapping[int, Floats]) -> Breaks:
        return Breaks(np.empty((1, 0)), self._marks()[None])

    def _errors(self, values: Floats) -> Floats:
        """The error that each panel adds to the average of (nodes,) `values`."""
        table = np.zeros(self.heights.size)
        table[self.used] = values
        return self.rule.errors(
            self.low, self.high, self.heights * table.reshape(self.heights.shape)
        )

    def judged(self) -> tuple[CurveLaw | None, Floats]:
        """The mixture, or None if it cannot be trusted, and the error in sds from each panel."""
        means, sds, inner = (
            np.concatenate(each)
            for each in zip(*((law.mean(), law.sd(), law.error) for law in self.laws), strict=True)
        )
        mean = self.weights @ means
        squares = (means - mean) ** 2 + sds**2
        variance = self.weights @ squares
        if not np.isfinite(variance):
            return None, self.low * 0
        marks = self._marks()
        self.axes = (replace(self.axes[0], span=(marks.min() - 1e-300, marks.max() + 1e-300)),)
        line = Marginals.of(View.of(self, self.work), Goal.of(1e-5, 1)).line(
            np.zeros(1, dtype=int), 0
        )
        curves = line.curves()
        x = curves.quantile(np.zeros(len(LEVELS), dtype=int), LEVELS)
        tails = np.where(
            (LEVELS > 0.5)[:, None], self._each(x, "tail", True), self._each(x, "tail", False)
        )
        errors = [
            self._errors((means - mean) / np.sqrt(variance)),
            self._errors(squares / variance) / 2,
        ]
        for level, tail in zip(np.minimum(LEVELS, 1 - LEVELS), np.nan_to_num(tails), strict=True):
            errors.append(
                self._errors(tail) * (QUANTILE_FACTOR if level > 0.01 else TAIL_FACTOR / level)
            )
        worst = max(errors, key=np.sum)
        inherited = (self.weights * (1 + squares / variance) / 2) @ np.nan_to_num(inner, nan=1.0)
        lost = QUANTILE_FACTOR * abs(line.integral.log_mass[0])
        error = np.array([worst.sum() + inherited + max(lost, line.integral.error[0])])
        return CurveLaw(curves, Moments(np.array([mean]), np.sqrt([variance])), error), worst
