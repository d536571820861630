"""Integration over any few axes: a lattice where one fits, else a line with the rest inside it."""

from dataclasses import replace

import numpy as np

from bayesfold.integrate.modes.search import Survey, locate
from bayesfold.integrate.problem import Goal, View
from bayesfold.integrate.quadrature.curves import Curves
from bayesfold.integrate.quadrature.integrand import INNOCENT, Integral, Integrand, Pass
from bayesfold.integrate.quadrature.line import integrate_line
from bayesfold.integrate.quadrature.smooth import fit_lattices, rounding
from bayesfold.integrate.quadrature.trapezoid import integrate_by_trapezoids, suits_trapezoids
from bayesfold.laws.law import Moments

ESTIMATE_ERROR = 3.0  # what is assumed of a Gaussian's volume, as a relative error
ESTIMATE_SAFE = 300.0  # it is used only where even this relative error would not matter
NEAR_CENTRE = np.array([-0.07, 0.03])  # in widths; both slices diverge, unless one is on a pole
BATCH = 4_096  # members integrated at once


def integrate(view: View, goal: Goal) -> Integral:
    """The mass over all free axes, for each member."""
    if len(view) > BATCH:
        found = Integral.blank((len(view),), len(view.free))
        for start in range(0, len(view), BATCH):
            batch = slice(start, start + BATCH)
            found.fill(batch, integrate(view.take(batch), goal.take(batch)))
        return found
    survey = locate(view)
    best, ones = survey.best, np.ones(len(view), dtype=int)
    found = Integral(best.log_masses, ESTIMATE_ERROR * ones, best.points.copy(), INNOCENT * ones)
    crude = goal.estimate | (goal.allowed(found.log_mass) > ESTIMATE_SAFE)
    lost = goal.hasty & ~best.converged & (best.values < goal.slack)
    found.log_mass[lost] = -np.inf
    rows = np.flatnonzero(~(best.converged & crude) & ~lost)
    if len(rows) and view.smooth:
        fit = fit_lattices(view.take(rows), survey.take(rows), goal.take(rows), moments=False)
        found.log_mass[rows], found.error[rows] = fit.log_mass, fit.error
        rows = rows[~fit.ok]
    if len(rows):
        outermost = next(axis for axis in view.target.nesting if axis in view.free)
        for each in along(view.take(rows), outermost, survey.take(rows), goal.take(rows), False):
            found.fill(rows[each.rows], each.integral)
    return found


def along(view: View, axis: int, survey: Survey, goal: Goal, moments: bool) -> list[Pass]:
    """Integrate with `axis` outermost, which also gives its marginal density."""
    noise, rows, passes = rounding(view, survey), np.arange(len(view)), []
    if suits_trapezoids(view, axis):
        f = Integrand(view, axis, survey, goal, integrate, moments, hasty=True)
        if fault := _divergence(f):
            return [fault]
        passes = integrate_by_trapezoids(f, noise)
        rows = np.delete(rows, np.concatenate([rows[:0], *(each.rows for each in passes)]))
    if not len(rows):
        return passes
    f = Integrand(view.take(rows), axis, survey.take(rows), goal.take(rows), integrate, moments)
    if len(view) == 1 and (fault := _divergence(f)):
        return [fault]
    return [*passes, replace(integrate_line(f, noise[rows]), rows=rows)]


def _divergence(f: Integrand) -> Pass | None:
    """For one member: a pass that only lays the blame, if the mass is plainly infinite."""
    if len(f.view) > 1 or not f.moments:
        return None
    near = f.centre[:, None] + f.scale[:, None] * NEAR_CENTRE
    near = np.clip(np.round(near) if f.axis.discrete else near, *f.axis.reach)
    blame = f.estimate(f.everyone, near).blame.min()
    if blame == INNOCENT:
        [sides] = f.tails.diverges(0)
        if not sides.any():
            return None
        blame = 2 * f.index + sides[1]
    nothing = np.full(1, np.nan)
    found = Integral(np.full(1, np.inf), nothing, f.survey.best.points, np.full(1, blame))
    return Pass(
        f.everyone, found, Moments(nothing, nothing), lambda: Curves.gathered(f.axis, 1, []), None
    )
