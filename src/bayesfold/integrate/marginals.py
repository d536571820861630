"""The marginal density along any free axis, for each member of a view."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from bayesfold.arrays import Floats, Ints
from bayesfold.integrate.curves import Curves
from bayesfold.integrate.line import Line
from bayesfold.integrate.locate import Survey, locate
from bayesfold.integrate.nested import along
from bayesfold.integrate.posterior import Law, Moments
from bayesfold.integrate.problem import Goal, View, quietly
from bayesfold.integrate.slices import DEPTH, Sliced, slice_lattices
from bayesfold.integrate.smooth import Fit, fit_lattices, rounding

LEAST_DEPTH = 12  # e-folds: enough slices to interpolate between


class CurveLaw(Law):
    """`error` bounds each member's mean, sd and 5-95% quantiles, in sds."""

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


@dataclass(frozen=True)
class Marginals:
    """A view whose modes have been found, and to which lattices have been fitted where they can."""

    view: View
    goal: Goal
    survey: Survey
    fit: Fit
    log_shares: Floats | float = 0.0  # a member that is a small part of a mixture needs less tail

    @classmethod
    def of(cls, view: View, goal: Goal, survey: Survey | None = None) -> Marginals:
        survey = survey or locate(view)
        return cls(view, goal, survey, fit_lattices(view, survey, goal, moments=True))

    @property
    def hard(self) -> Ints:
        return np.flatnonzero(~self.fit.ok)

    def line(self, rows: Ints, axis: int) -> Line:
        goal = replace(self.goal.take(rows), tolerance=self.goal.tolerance * 2 / 3)
        return along(self.view.take(rows), axis, self.survey.take(rows), goal, moments=True)

    def _sliced(self, axis: int) -> Iterator[tuple[Ints, Sliced]]:
        fit = self.fit
        depths = np.clip(4 * np.ceil((DEPTH + self.log_shares) / 4), LEAST_DEPTH, DEPTH)
        kinds = fit.spacing + 1j * depths
        for kind in np.unique(kinds[fit.ok]):
            rows = np.flatnonzero(fit.ok & (kinds == kind))
            view, survey = self.view.take(rows), self.survey.take(rows)
            allowed = np.maximum(
                self.goal.take(rows).allowed(fit.log_mass[rows]), rounding(view, survey) / 2
            )
            for each in slice_lattices(view, survey.best, axis, kind.real, int(kind.imag), allowed):
                yield rows[each.rows], each

    def law(
        self, axis: int, hard: tuple[Ints, CurveLaw] | None = None, skip_hard: bool = False
    ) -> CurveLaw:
        """With `skip_hard`, the members that no lattice fits are in `hard`, or have no answer."""
        fit, position, size = self.fit, self.view.free.index(axis), len(self.view)
        mean, sd, error = fit.mean[:, position].copy(), fit.sd[:, position].copy(), fit.error.copy()
        parts, waiting = [], fit.ok | (not skip_hard)
        for rows, each in self._sliced(axis):
            # This lattice is turned another way, so it also checks the first one.
            error[rows] = np.max(
                [error[rows], each.error, 2 * np.abs(each.log_mass - fit.log_mass[rows])], axis=0
            )
            parts.append((rows, each.curves))
            waiting[rows] = False
        laws = [hard] if hard else []
        if len(rows := np.flatnonzero(waiting)):
            line = self.line(rows, axis)
            laws.append(
                (
                    rows,
                    law_of(
                        line, np.where(fit.ok[rows], fit.log_mass[rows], line.integral.log_mass)
                    ),
                )
            )
        for rows, law in laws:
            mean[rows], sd[rows], error[rows] = law.mean(), law.sd(), law.error
            parts.append((rows, law.curves))
        return CurveLaw(
            Curves.gathered(self.view.target.axes[axis], size, parts), Moments(mean, sd), error
        )


def law_of(line: Line, log_mass: Floats) -> CurveLaw:
    """`log_mass` was found another way, and any disagreement with it counts as error."""
    disagreement = 2 * np.abs(line.integral.log_mass - log_mass)
    return CurveLaw(
        line.curves(), Moments(line.mean, line.sd), np.maximum(line.integral.error, disagreement)
    )
