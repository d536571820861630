"""Posteriors of up to four axes: the lattice where it fits, and nested lines where it does not."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from bayesfold.arrays import Floats, Ints
from bayesfold.integrate.cloud import Cloud
from bayesfold.integrate.curves import Curves
from bayesfold.integrate.draws import lattice_cloud, lattice_transport, line_cloud, nested_transport
from bayesfold.integrate.integrand import INNOCENT, Integral
from bayesfold.integrate.line import Line
from bayesfold.integrate.locate import Survey, first_widths, locate
from bayesfold.integrate.nested import along
from bayesfold.integrate.posterior import Law, Moments, Posterior
from bayesfold.integrate.problem import Goal, Hints, Target, View, Work, quietly
from bayesfold.integrate.slices import slice_lattices
from bayesfold.integrate.smooth import fit_lattices, rounding

MAX_AXES = 4
MAX_HINTS = 6
ZONE_DEPTH = 1e-15  # panels that hold less than this share are left out of later passes
COLLAPSED = 30.0  # a mode that is fewer last bits wide than this cannot be integrated


class CurveLaw(Law):
    def __init__(self, curves: Curves, known: Moments, error: Floats) -> None:
        self.curves, self.known, self.error, self.axis = curves, known, error, curves.axis

    @quietly
    def tail(self, members: Ints, x: Floats, upper: bool) -> Floats:
        return self.curves.tail(members, x, upper)

    @quietly
    def density(self, members: Ints, x: Floats) -> Floats:
        return self.curves.density(members, x)

    @quietly
    def quantile(self, members: Ints, q: Floats) -> Floats:
        return self.curves.quantile(members, q)

    def mean(self) -> Floats:
        return self.known.mean

    def sd(self) -> Floats:
        return self.known.sd


class Quadrature(Posterior):
    """On the lattice, moments come at once and each marginal when it is first asked for.

    Otherwise each axis in turn is integrated outermost, and the passes check one another.
    Raises `Exhausted` when `work` runs out.
    """

    method = "quadrature"

    @quietly
    def __init__(
        self, target: Target, tolerance: float, work: Work, members: Ints | None = None
    ) -> None:
        self.view, self.tolerance = View.of(target, work, members), tolerance
        self.dimensions = len(target.axes)
        self.survey = locate(self.view)
        self.fit = fit_lattices(
            self.view, self.survey, Goal.of(tolerance / 2, len(self.view)), True
        )
        self.log_mass, self._error = self.fit.log_mass.copy(), self.fit.error.copy()
        self._mean, self._sd = self.fit.mean.copy(), self.fit.sd.copy()
        self.failures = self._failures = {}  # type: dict[int, str]
        self._lines: dict[int, list[tuple[Ints, Curves]]] = {axis: [] for axis in target.nesting}
        self._marginals: dict[int, CurveLaw] = {}
        self._hints = _hints_from_modes(self.view, self.survey) if len(self.view) == 1 else None
        if not self.fit.ok.all():
            self._integrate_hard(np.flatnonzero(~self.fit.ok))

    def _integrate_hard(self, rows: Ints) -> None:
        self._failures |= _collapsed(self.view.take(rows), self.survey.take(rows), rows)
        for axis in self.view.target.nesting:
            rows = np.setdiff1d(rows, list(self._failures))
            if not len(rows):
                return
            line = self._along(rows, axis)
            found, first = line.integral, axis == self.view.target.nesting[0]
            self._failures |= _faults(self.view, found, rows)
            if first:
                self.log_mass[rows], self._error[rows] = found.log_mass, 0.0
                self._learn_from(line, axis)
            disagreement = 2 * np.abs(found.log_mass - self.log_mass[rows])
            self._error[rows] = np.maximum(self._error[rows], np.maximum(found.error, disagreement))
            self._mean[rows, axis], self._sd[rows, axis] = line.mean, line.sd
            self._lines[axis].append((rows, line.curves()))

    def _along(self, rows: Ints, axis: int) -> Line:
        view = replace(self.view.take(rows), hints=self._hints)
        goal = Goal.of(self.tolerance / 3, len(rows))
        return along(view, axis, self.survey.take(rows), goal, moments=True)

    def _learn_from(self, line: Line, axis: int) -> None:
        """Start later passes from where the first found the mass."""
        if self._hints is None or self._failures or self.dimensions == 1:
            return
        f, panels = line.integrand, line.panels
        masses = (f.rule.weights(panels.low, panels.high) * line.heights).sum(axis=1)
        levels = np.array([0.5, 0.1, 0.9, 0.3, 0.7, 0.001, 0.999]) * masses.sum()
        picks = list(dict.fromkeys(np.searchsorted(np.cumsum(masses), levels)))
        points = np.hstack([panels.peak[picks].T, self._hints.points])
        matter = masses > ZONE_DEPTH * masses.sum()
        cuts = f.u(f.everyone, np.union1d(panels.low[matter], panels.high[matter])[None])[0]
        self._hints = replace(
            self._hints,
            points=points,
            zones={axis: cuts} if f.axis.rough or f.axis.discrete else {},
        )
        if not self.survey.best.converged[0]:
            best = replace(self.survey.best, points=panels.peak[picks[:1]])
            self.survey = replace(self.survey, best=best)

    @property
    def evaluations(self) -> int:
        return self.view.work.evaluations

    def moments(self, axis: int) -> Moments:
        return Moments(self._mean[:, axis], self._sd[:, axis])

    def error(self) -> Floats:
        errors = [self.marginal(axis).error for axis in range(self.dimensions)]
        return np.asarray(np.max([self._error, *errors], axis=0))

    @property
    def first_error(self) -> Floats:
        """A bound for the log mass and the moments, which needs no marginal."""
        return self._error

    @quietly
    def marginal(self, axis: int) -> CurveLaw:
        if axis not in self._marginals:
            self.view.work.renew()
            self._marginals[axis] = self._marginal(axis)
        return self._marginals[axis]

    def _marginal(self, axis: int) -> CurveLaw:
        parts, error = list(self._lines[axis]), np.zeros(len(self.view))
        rows = np.flatnonzero(self.fit.ok)
        if len(rows):
            view, survey = self.view.take(rows), self.survey.take(rows)
            allowed = np.maximum(self.tolerance / 2, rounding(view, survey) / 2)
            spacing = float(np.median(self.fit.spacing[rows]))
            sliced = slice_lattices(view, survey.best, axis, spacing, allowed)
            for each in sliced:
                parts.append((rows[each.rows], each.curves))
                error[rows[each.rows]] = each.error
            rows = np.delete(rows, np.concatenate([rows[:0], *(each.rows for each in sliced)]))
        if len(rows):
            line = self._along(rows, axis)
            parts.append((rows, line.curves()))
            disagreement = np.abs(line.integral.log_mass - self.log_mass[rows])
            error[rows] = np.maximum(line.integral.error, disagreement)
        return CurveLaw(Curves.gathered(len(self.view), parts), self.moments(axis), error)

    @cached_property
    def nodes(self) -> Cloud | None:
        """The lattice, with the scouts that found nothing beyond it, if there is one."""
        return lattice_cloud(self.view, self.survey.best, self.fit) if self.fit.ok[0] else None

    @quietly
    def transport(self, uniforms: Floats) -> tuple[Floats, Floats]:
        self.view.work.renew()
        if self.dimensions == 1:
            return super().transport(uniforms)
        if self.fit.ok[0]:
            return lattice_transport(self.view, self.survey.best, self.fit, uniforms)
        outermost = self.marginal(self.view.target.nesting[0]).curves
        return nested_transport(replace(self.view, hints=self._hints), outermost, uniforms)

    def clouds(self) -> Iterator[Cloud]:
        if self.nodes is not None:
            yield self.nodes
        if self.dimensions == 1:
            yield from line_cloud(self.marginal(0))
        yield from super().clouds()


def _hints_from_modes(view: View, survey: Survey) -> Hints:
    points = np.vstack([survey.best.points, survey.others.points[: MAX_HINTS - 1]]).T
    return Hints(points, survey.best.widths[0] if survey.best.converged[0] else first_widths(view))


def improper(cause: str) -> str:
    return (
        f"The posterior is improper: {cause}. "
        "Use a proper prior that vanishes faster there, or add rows that pin the parameter down."
    )


def _collapsed(view: View, survey: Survey, rows: Ints) -> dict[int, str]:
    """Members whose density narrows to nothing as a scale runs away, as it does on tied rows."""
    best, failures = survey.best, {}
    steps = np.array([axis.resolution(u) for axis, u in zip(view.axes, best.points.T, strict=True)])
    for member in np.flatnonzero((best.widths < COLLAPSED * steps.T).any(axis=1) & view.smooth):
        for axis, u in zip(view.axes, best.points[member], strict=True):
            if not axis.linear and not axis.span[0] - 10 < u < axis.span[1] + 10:
                failures[int(rows[member])] = improper(
                    f"it grows without bound as {axis.end(u > axis.span[1])}"
                )
    return failures


def _faults(view: View, found: Integral, rows: Ints) -> dict[int, str]:
    axes, failures = view.axes, {}
    names = ", ".join(axis.name for axis in axes)
    for member in np.flatnonzero(~np.isfinite(found.log_mass) | (found.blame != INNOCENT)):
        axis, upper = divmod(found.blame[member], 2)
        if found.blame[member] != INNOCENT:
            reason = improper(f"it does not fall off fast enough as {axes[axis].end(upper)}")
        elif np.isnan(found.log_mass[member]):
            point = [
                f"{a.name} = {a.natural(u):.6g}"
                for a, u in zip(axes, found.peak[member], strict=True)
            ]
            reason = (
                f"The density is undefined (NaN) near {', '.join(point)}. An argument is invalid "
                "or overflows there: narrow the prior, or rewrite the expression."
            )
        else:
            reason = impossible(names)
        failures[int(rows[member])] = reason
    return failures


def impossible(names: str) -> str:
    return (
        f"The rows are impossible together: no value of {names or 'the model'} was found that "
        "allows them all. Look for a mistaken row, or widen the prior."
    )
