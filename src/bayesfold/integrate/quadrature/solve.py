"""Posteriors of up to four axes: the lattice where it fits, and nested lines where it does not."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from bayesfold.arrays import Floats, Ints
from bayesfold.integrate.finite import log_sum
from bayesfold.integrate.modes.search import Survey, first_widths, locate
from bayesfold.integrate.posterior import Posterior
from bayesfold.integrate.problem import (
    CALL_COST,
    CALL_POINTS,
    DEPTH,
    MAX_AXES,
    Exhausted,
    Goal,
    Hints,
    Target,
    View,
    Work,
)
from bayesfold.integrate.quadrature.blend import blend
from bayesfold.integrate.quadrature.conditional_proposal import ConditionalProposal, best_proposal
from bayesfold.integrate.quadrature.curves import Curves
from bayesfold.integrate.quadrature.deepening import SHALLOW_DEPTH, Deepening
from bayesfold.integrate.quadrature.draws import (
    lattice_points,
    lattice_transport,
    line_points,
    nested_transport,
)
from bayesfold.integrate.quadrature.far_tails import FarTails
from bayesfold.integrate.quadrature.integrand import INNOCENT, Integral, Pass, Stations
from bayesfold.integrate.quadrature.lattice import COSTLY_POINT, NODE_COST
from bayesfold.integrate.quadrature.marginals import (
    CurveLaw,
    Marginals,
    Piece,
    gathered,
    lacking,
    piece_of,
)
from bayesfold.integrate.quadrature.modal import heavy_modes, mixed_law, mode_lattices
from bayesfold.integrate.quadrature.smooth import VERY_COSTLY_POINT, LatticeFit
from bayesfold.integrate.quadrature.surrogate import Surrogate
from bayesfold.integrate.quadrature.transported import Transported, transported
from bayesfold.integrate.refusals import impossible, improper, undefined
from bayesfold.integrate.sampling.solve import sample
from bayesfold.integrate.shifted_lattices import lattice_rules
from bayesfold.integrate.targets.target import ModelTarget
from bayesfold.integrate.weighted_points import WeightedPoints
from bayesfold.laws.law import Moments
from bayesfold.threads import quietly

SAFETY = 1.5  # on a curved ridge, both grids together may err as much as one alone
MARGINALS_COST = 2  # allowances, for all the marginals together, once the mass has been found
DEEP_COST = 8  # times all that, for their far tails
DEEP_TOLERANCE = 1e-3  # at most, or those would not keep 1% of their size
POINT_SET_COST = (
    1e10  # nanoseconds: no costlier set of points is made, and the error reached is stated
)
POINT_SET_GROWTH = 8  # each set has at most this many times the points of the last
CHEAP_NESTING = 1e9  # nanoseconds spent on the whole posterior
MAX_HINTS = 6
MAPPED_NODES = {2: 5_000, 3: 16_000, 4: 20_000}  # past these, a map costs less than the marginals
ZONE_DEPTH = 1e-15  # panels that hold less than this share are left out of later passes


class Quadrature(Posterior):
    """On a lattice, the moments come at once and each marginal when it is first asked for.

    Otherwise the hardest axis is integrated outermost. The others' marginals are mixtures along
    it or, failing that, each has a turn outermost. Raises `Exhausted` when `work` runs out.
    """

    method = "quadrature"

    @quietly
    def __init__(
        self,
        target: Target,
        tolerance: float,
        work: Work,
        members: Ints | None = None,
        deep: bool = False,
    ) -> None:
        view = View.of(target, work, members)
        self.dimensions, self.tolerance = len(target.axes), tolerance
        # A member that was set apart shares its batch's allowance.
        self._whole_allowance = work.limit * (1 + MARGINALS_COST * (members is None))
        costly = self.dimensions > 2 or (self.dimensions > 1 and target.cost > VERY_COSTLY_POINT)
        self._shallow = costly and tolerance >= 1e-5 and not deep
        goal = replace(
            Goal.of(tolerance / 2, len(view)), depth=SHALLOW_DEPTH if self._shallow else DEPTH
        )
        survey = locate(view)
        cheap = Surrogate.of(view, heavy_modes(view, survey), tolerance) if len(view) == 1 else None
        self.target, view = target, replace(view, target=cheap or target)
        self._search_cost = work.spent
        self._is_deep, self._lattices = deep, list[Marginals]()
        self.core = Marginals(view, goal, survey, LatticeFit.blank(len(view), self.dimensions))
        # What was integrated out is averaged over a lattice's nodes, which are then worth more.
        hasty = self._mappable and isinstance(target, ModelTarget)
        if core := self._quickly(self._fit_lattices) if hasty else None:
            self.core = core
        elif not (hasty and self._mapped):
            self.core = self._fit_lattices()
        fit = self.core.fit
        self.log_mass, self._error = fit.log_mass.copy(), SAFETY * fit.error
        self._mean, self._sd = fit.mean.copy(), fit.sd.copy()
        self.failures: dict[int, str] = {}
        self._pieces: dict[int, list[Piece]] = {axis: [] for axis in view.free}
        self._marginals: dict[int, CurveLaw] = {}
        if len(view) == 1:
            self.core = replace(self.core, view=replace(view, hints=_hints(view, self.core.survey)))
        hard, self._lattice_cost = self.core.hard, work.spent * (members is None)
        if len(view) > 1 and self.dimensions > 1:
            apart = np.isin(hard, survey.rivalled) | (self.dimensions > 2)
            for row in hard[apart].tolist():
                self._adopt(row, Quadrature(target, tolerance, work, view.members[[row]], deep))
            hard = hard[~apart]
        if len(hard) and not self._lattices and (found := self._mapped):
            self.log_mass[0], self._error[0] = found.log_mass, found.error
            self._mean[0], self._sd[0] = found.mean, found.sd
        elif len(hard):
            self._integrate_hard(hard)
        self._allow_marginals()

    def _quickly[Answer](self, job: Callable[[], Answer], times: int = 1) -> Answer | None:
        """None if that takes more than so many `times` the work at which a map is cheaper."""
        work = self.core.view.work
        whole, work.limit = work.limit, min(work.limit, work.spent + times * self._mapped_cost)
        try:
            return job()
        except Exhausted:
            return None
        finally:
            work.limit = whole

    def _fit_lattices(self) -> Marginals:
        view = self.core.view
        core = Marginals.of(view, self.core.goal, self.core.survey)
        many = self.dimensions > 2 or (self.target.delicate and self.dimensions > 1)
        if len(view) == 1 and core.fit.ok[0]:
            self._lattices = [core]
        elif len(view) == 1 and (many or view.target is not self.target):  # lines would be costly
            self._lattices = mode_lattices(core, self.tolerance)
        return core

    @cached_property
    def _mappable(self) -> bool:
        """Only lines find the steps and the narrow features along a rough axis."""
        view = self.core.view
        costly = self.dimensions > 2 or (self.dimensions > 1 and self.target.cost > COSTLY_POINT)
        if len(view) > 1 or not costly or self.tolerance < 1e-5 or self._is_deep:
            return False
        return view.smooth or (self.target.simple and self.target.continuous)

    @property
    def _mapped_cost(self) -> float:
        each = self.core.view.target.cost + NODE_COST * self.dimensions
        return MAPPED_NODES[self.dimensions] * each + 20 * CALL_COST

    @cached_property
    def _mapped(self) -> Transported | None:
        """If it fails, three axes may still be nested, so its work is not held against them."""
        if not self._mappable:
            return None
        view, work = self.core.view, self.core.view.work
        before, found = work.spent, None
        with suppress(Exhausted):
            found = transported(view, self.core.survey, self.tolerance)
        work.limit += (work.spent - before) * (self.dimensions < MAX_AXES)
        return found

    @cached_property
    def mapped(self) -> Transported | None:
        """What gives the marginals, unless there are lattices that are cheap to slice."""
        if not self._lattices:
            return self._mapped
        if not self._mappable or self._lattice_cost < self._mapped_cost + self._search_cost:
            return None
        return self._mapped

    def _allow_marginals(self) -> None:
        """Once the mass has been found, the rest is likely to succeed and is worth more work."""
        work, again = self.core.view.work, (2 + self.dimensions) * bool(self._lattices)
        work.limit = max(work.limit, self._whole_allowance, again * self._lattice_cost)

    def _adopt(self, row: int, alone: Quadrature) -> None:
        """Only a member on its own gets hints, a lattice for each mode, or blended marginals."""
        self.log_mass[row] = alone.log_mass[0]
        if alone.failures:
            self.failures[row] = alone.failures[0]
            return
        for axis, pieces in self._pieces.items():
            pieces.append(Piece(np.array([row]), alone.marginal(axis)))
        self._mean[row], self._sd[row] = alone._mean[0], alone._sd[0]
        self._error[row] = alone._error[0]

    def _integrate_hard(self, rows: Ints) -> None:
        view = self.core.view
        laws: dict[int, CurveLaw] = {}
        cheap_ways = len(view) == 1 and self.dimensions > 2
        if len(self._lattices) > 1:
            self._allow_marginals()
            self.log_mass[0] = log_sum(np.array([each.fit.log_mass[0] for each in self._lattices]))
            laws = {axis: mixed_law(self._lattices, axis, self.tolerance) for axis in view.free}
        for turn, axis in enumerate(view.target.nesting):
            rows = np.setdiff1d(rows, list(self.failures))
            pieces = [Piece(rows, laws[axis])] if axis in laws else []
            for each in self._passes(rows, axis) if len(rows) and not pieces else ():
                if self.target.proper and (each.integral.blame != INNOCENT).any():
                    raise Exhausted  # a tail was measured wrongly
                self.failures |= _faults(view, each.integral, each.rows)
                if turn == 0:
                    new = ~self.core.fit.ok[each.rows]
                    self.log_mass[each.rows[new]] = each.integral.log_mass[new]
                pieces.append(piece_of(each, self.log_mass[each.rows]))
                if turn == 0 and len(view) == 1 and not self.failures and each.stations:
                    self._learn_from(each.stations)
                    if view.hold(axis, np.zeros(len(rows))).smooth:
                        self._allow_marginals()
                    laws = blend(each.stations, self.tolerance / 4) if cheap_ways else {}
            self._pieces[axis] += pieces
            for piece in pieces:
                new, law = ~self.core.fit.ok[piece.rows], piece.law
                at, old = piece.rows[new], piece.rows[~new]
                moved = np.abs(
                    [law.mean()[~new] - self._mean[old, axis], law.sd()[~new] - self._sd[old, axis]]
                )
                self._error[old] = np.maximum(
                    self._error[old], SAFETY * moved.max(axis=0) / self._sd[old, axis]
                )
                self._error[at] = np.maximum(self._error[at] if turn else 0, law.error[new])
                self._mean[at, axis], self._sd[at, axis] = law.mean()[new], law.sd()[new]

    def _passes(self, rows: Ints, axis: int) -> list[Pass]:
        """Lines run far from the modes, where a surrogate is no help."""
        view = replace(self.core.view, target=self.target)
        return replace(self.core, view=view).passes(rows, axis)

    def _learn_from(self, stations: Stations) -> None:
        """Start later passes from where the first found the mass."""
        view, survey = self.core.view, self.core.survey
        assert view.hints is not None
        levels = np.array([0.5, 0.1, 0.9, 0.3, 0.7, 0.001, 0.999])
        peaks = stations.peaks[np.searchsorted(np.cumsum(stations.shares)[:-1], levels)]
        zone = stations.zone(ZONE_DEPTH)
        zones = {} if zone is None else {stations.f.index: zone}
        hints = Hints(np.hstack([peaks.T, view.hints.points]), view.hints.widths, zones)
        if not survey.best.converged[0]:
            survey = replace(survey, best=replace(survey.best, points=peaks[:1]))
        self.core = replace(self.core, view=replace(view, hints=hints), survey=survey)

    @property
    def evaluations(self) -> int:
        return self.core.view.work.evaluations

    def moments(self, axis: int) -> Moments:
        return Moments(self._mean[:, axis], self._sd[:, axis])

    def error(self) -> Floats:
        errors = [self.marginal(axis).error for axis in range(self.dimensions)]
        return np.asarray(np.max([self._error, *errors], axis=0))

    @property
    def first_error(self) -> Floats:
        return self._error

    @quietly
    def marginal(self, axis: int) -> CurveLaw:
        if axis not in self._marginals:
            self._marginals[axis] = self._marginal(axis)
        return self._marginals[axis]

    def _marginal(self, axis: int) -> CurveLaw:
        view, pieces, sliced = self.core.view, self._pieces[axis], None
        if self._mappable and not pieces:
            sliced = None if self.mapped else self._quickly(partial(self.core.sliced, axis), 2)
            if not sliced and self._mapped:
                found, whole = self._mapped.laws[axis], replace(view, target=self.target)
                law = CurveLaw(found.curves, self.moments(axis), found.error)
                return Deepening(law, partial(FarTails, whole, axis, law, self.log_mass[0]))
        if len(lacking(np.flatnonzero(self.core.fit.ok), pieces)):
            sliced = self.core.sliced(axis) if sliced is None else sliced
            rows = lacking(np.flatnonzero(self.core.fit.ok), [*pieces, *sliced])
            if len(rows):  # the tails are too long for a lattice
                self._integrate_hard(rows)
            pieces = [*pieces, *sliced]
        law = gathered(view.target.axes[axis], len(view), pieces)
        law = CurveLaw(law.curves, self.moments(axis), law.error)
        return Deepening(law, lambda: self._deep.marginal(axis)) if self._shallow else law

    @cached_property
    def _deep(self) -> Quadrature:
        view = self.core.view
        work = Work(DEEP_COST * view.work.limit)
        return Quadrature(
            self.target, min(self.tolerance, DEEP_TOLERANCE), work, view.members, deep=True
        )

    @cached_property
    def nodes(self) -> WeightedPoints | None:
        """The points of the lattices, if there are any."""
        return lattice_points(self._lattices) if self._lattices else None

    @quietly
    def transport(self, uniforms: Floats) -> tuple[Floats, Floats]:
        if self.dimensions == 1:
            return super().transport(uniforms)
        if self.mapped:
            return self.mapped.transport(uniforms)
        if self._lattices:
            return lattice_transport(self._lattices, uniforms)
        if self._proposal is not None:
            return self._proposal.transport(uniforms)
        if self._sampler is not None:
            return self._sampler.transport(uniforms)
        return nested_transport(*self.outermost, uniforms)

    @property
    def outermost(self) -> tuple[View, Curves]:
        """A view with no limit on work, and the marginal from which nested points are drawn."""
        view = replace(self.core.view, target=self.target, work=Work())
        return view, self.marginal(view.target.nesting[0]).curves

    @cached_property
    def _proposal(self) -> ConditionalProposal | None:
        target = self._lattices[0].view.target if self._lattices else self.target
        view = replace(self.core.view, target=target, work=Work())
        return best_proposal(view, lambda axis: self.marginal(axis).curves, self.log_mass[0])

    @cached_property
    def _sampler(self) -> Posterior | None:
        """For joint questions, if nested curves are costly: a sampler that finds the same mass."""
        if self.dimensions == 2 and self.core.view.work.spent < CHEAP_NESTING:
            return None
        found = sample(self.target, None, Work(), spare=False)
        same = abs(found.log_mass[0] - self.log_mass[0]) < found.first_error[0]
        return found if same and not found.failures else None

    def _careful_transport(self, uniforms: Floats) -> tuple[Floats, Floats]:
        """A lattice's Normal fits a funnel poorly, and many points repay a better proposal."""
        many = (
            uniforms.shape[1] > CALL_POINTS
            and not self.mapped
            and len(self._lattices) == 1 < self.dimensions
        )
        return ((many and self._proposal) or self).transport(uniforms)

    def point_sets(self) -> Iterator[WeightedPoints]:
        if self.nodes is not None:
            yield self.nodes
        if self.dimensions == 1:
            yield from line_points(self.marginal(0))
        for weighted in lattice_rules(self._careful_transport, self.dimensions):
            yield weighted
            weighed = self._lattices[0].view.target if self._lattices else self.target
            cost = POINT_SET_GROWTH * len(weighted.weights) * weighed.cost
            if self.dimensions > 1 and cost > POINT_SET_COST:
                return


def _hints(view: View, survey: Survey) -> Hints:
    points = np.vstack([survey.best.points, survey.others.points[: MAX_HINTS - 1]]).T
    return Hints(points, survey.best.widths[0] if survey.best.converged[0] else first_widths(view))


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
            reason = undefined(", ".join(point))
        else:
            reason = impossible(names)
        failures[int(rows[member])] = reason
    return failures
