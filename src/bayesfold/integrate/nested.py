"""Integration over any few axes: a lattice where one fits, else a line with the rest inside it."""

import numpy as np

from bayesfold.integrate.integrand import INNOCENT, Integral, Integrand
from bayesfold.integrate.line import Line, integrate_line
from bayesfold.integrate.locate import Survey, locate
from bayesfold.integrate.problem import Goal, View
from bayesfold.integrate.smooth import fit_lattices, rounding

ESTIMATE_ERROR = 3.0  # what is assumed of a Gaussian's volume, as a relative error
ESTIMATE_SAFE = 300.0  # it is used only where even this relative error would not matter
BATCH = 4_096  # members integrated at once


def integrate(view: View, goal: Goal) -> Integral:
    """The mass over all free axes, for each member."""
    if len(view) > BATCH:
        batches = [slice(start, start + BATCH) for start in range(0, len(view), BATCH)]
        parts = [vars(integrate(view.take(rows), goal.take(rows))).values() for rows in batches]
        return Integral(*map(np.concatenate, zip(*parts, strict=True)))
    survey = locate(view)
    best = survey.best
    found = Integral(
        best.log_masses,
        np.full(len(view), ESTIMATE_ERROR),
        best.points.copy(),
        np.full(len(view), INNOCENT),
    )
    crude = goal.estimate | (goal.allowed(found.log_mass) > ESTIMATE_SAFE)
    rows = np.flatnonzero(~(best.converged & crude))
    if len(rows) and view.smooth:
        fit = fit_lattices(view.take(rows), survey.take(rows), goal.take(rows), moments=False)
        found.log_mass[rows], found.error[rows] = fit.log_mass, fit.error
        rows = rows[~fit.ok]
    if len(rows):
        outermost = next(axis for axis in view.target.nesting if axis in view.free)
        line = along(view.take(rows), outermost, survey.take(rows), goal.take(rows), moments=False)
        for name, values in vars(line.integral).items():
            getattr(found, name)[rows] = values
    return found


def along(view: View, axis: int, survey: Survey, goal: Goal, moments: bool) -> Line:
    """Integrate with `axis` outermost, which also gives its marginal density."""
    integrand = Integrand(view, axis, survey, goal, integrate, moments)
    return integrate_line(integrand, rounding(view, survey), moments)
