"""The marginal density along any free axis, for each member of a view."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bayesfold.arrays import Floats, Ints
from bayesfold.integrate.modes.search import Survey, locate
from bayesfold.integrate.problem import Exhausted, Goal, View
from bayesfold.integrate.quadrature.curves import Curves
from bayesfold.integrate.quadrature.integrand import Pass
from bayesfold.integrate.quadrature.nested import along
from bayesfold.integrate.quadrature.slices import SlicedLattice, only_members, slice_lattices
from bayesfold.integrate.quadrature.smooth import LatticeFit, fit_lattices, rounding
from bayesfold.laws.axes import Axis
from bayesfold.laws.law import Law, Moments
from bayesfold.threads import quietly

CROSS_FACTOR = 10.0  # quantiles may be off by this many times the gap between two lattices
LEAST_DEPTH = 12  # e-folds: enough slices to interpolate between


class CurveLaw(Law):
    """`error` bounds each member's mean, sd and 2.5-97.5% quantiles, in sds."""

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
class Piece:
    """The law of the members at `rows`."""

    rows: Ints
    law: CurveLaw


@dataclass(frozen=True)
class Marginals:
    """A view whose modes have been found, and to which lattices have been fitted where they can."""

    view: View
    goal: Goal
    survey: Survey
    fit: LatticeFit
    log_shares: Floats | float = 0.0  # a member that is a small part of a mixture needs less tail

    @classmethod
    def of(cls, view: View, goal: Goal, survey: Survey | None = None) -> Marginals:
        survey = survey or locate(view)
        return cls(view, goal, survey, fit_lattices(view, survey, goal, moments=True))

    @property
    def hard(self) -> Ints:
        return np.flatnonzero(~self.fit.ok)

    def passes(self, rows: Ints, axis: int) -> list[Pass]:
        """Integrate those members with `axis` outermost."""
        if self.view.target.fading:
            raise Exhausted
        goal = replace(self.goal.take(rows), tolerance=self.goal.tolerance * 2 / 3)
        found = along(self.view.take(rows), axis, self.survey.take(rows), goal, moments=True)
        return [replace(each, rows=rows[each.rows]) for each in found]

    def _slices(self, axis: int) -> Iterator[tuple[Ints, SlicedLattice]]:
        fit, depth = self.fit, self.goal.depth
        depths = np.clip(depth + 4 * np.ceil(self.log_shares / 4), LEAST_DEPTH, depth)
        kinds = fit.spacing + 1j * depths
        for kind in np.unique(kinds[fit.ok]):
            rows = np.flatnonzero(fit.ok & (kinds == kind))
            view, survey = self.view.take(rows), self.survey.take(rows)
            allowed = np.maximum(
                self.goal.take(rows).allowed(fit.log_mass[rows]), rounding(view, survey) / 2
            )
            for each in slice_lattices(view, survey.best, axis, kind.real, int(kind.imag), allowed):
                yield rows[each.rows], each

    def sliced(self, axis: int) -> list[Piece]:
        """The marginals that lattices give."""
        fit, position, pieces = self.fit, self.view.free.index(axis), []
        for rows, each in self._slices(axis):
            # A lattice can meet a sharp edge at the same phase in every slice, and not show it.
            # But the first lattice was turned another way, so the two check each other.
            mean, sd = fit.mean[rows, position], fit.sd[rows, position]
            gap = np.maximum(
                np.abs(each.log_mass - fit.log_mass[rows]), np.abs(each.mean - mean) / sd
            )
            error = np.max([each.error, fit.error[rows], CROSS_FACTOR * gap], axis=0)
            good = error <= 2 * np.maximum(
                self.goal.take(rows).allowed(fit.log_mass[rows]), fit.error[rows]
            )
            if good.any():
                law = CurveLaw(
                    only_members(each.curves, good), Moments(mean[good], sd[good]), error[good]
                )
                pieces.append(Piece(rows[good], law))
        return pieces

    def law(self, axis: int) -> CurveLaw:
        pieces = self.sliced(axis)
        if len(rows := lacking(np.arange(len(self.view)), pieces)):
            pieces += [piece_of(each, each.integral.log_mass) for each in self.passes(rows, axis)]
        return gathered(self.view.target.axes[axis], len(self.view), pieces)


def shares_of(parts: Sequence[Marginals]) -> Floats:
    """Each one's share of the mass, where they are the parts of one density."""
    return np.asarray(np.exp(np.array([each.log_shares for each in parts])))


def lacking(rows: Ints, pieces: Sequence[Piece]) -> Ints:
    return np.setdiff1d(rows, np.concatenate([rows[:0], *(piece.rows for piece in pieces)]))


def piece_of(found: Pass, log_mass: Floats) -> Piece:
    """`log_mass` may have been found another way, and any disagreement counts as error."""
    error = np.maximum(found.integral.error, 2 * np.abs(found.integral.log_mass - log_mass))
    return Piece(found.rows, CurveLaw(found.curves(), found.moments, error))


def gathered(axis: Axis, size: int, pieces: Sequence[Piece]) -> CurveLaw:
    """One law for the whole batch. Members that are in no piece get NaN."""
    mean, sd, error = np.full((3, size), np.nan)
    for piece in pieces:
        mean[piece.rows], sd[piece.rows], error[piece.rows] = (
            piece.law.mean(),
            piece.law.sd(),
            piece.law.error,
        )
    curves = Curves.gathered(axis, size, [(piece.rows, piece.law.curves) for piece in pieces])
    return CurveLaw(curves, Moments(mean, sd), error)
