"""Averages, draws and predictions for rows of many groups, each under its own group's belief."""

from collections.abc import Iterator, Mapping
from functools import cached_property, lru_cache

import numpy as np

from bayesfold.arrays import Floats, Ints
from bayesfold.beliefs.groups.across import solved
from bayesfold.beliefs.groups.lattices import Lattices, Tile
from bayesfold.beliefs.inference import Inference
from bayesfold.beliefs.methods import JOINT_TARGET, TARGETS
from bayesfold.eliminate.exact import Exact, Shares, closed_form
from bayesfold.integrate.posterior import resample
from bayesfold.integrate.tail_cutoff import LOG_GAP
from bayesfold.integrate.targets.target import ModelTarget
from bayesfold.integrate.weighted_points import BOUNDARY_FACTOR, WeightedPoints
from bayesfold.laws.known import axis_for
from bayesfold.laws.law import Law
from bayesfold.laws.tables import Tables
from bayesfold.model.distributions import Distribution
from bayesfold.model.expression import Expr, walk
from bayesfold.model.program import Program, evaluate
from bayesfold.model.ranges import Range, range_of
from bayesfold.observations.labels import united
from bayesfold.observations.summary import Rows, Summary
from bayesfold.questions.averages import FADED, GAP_NODES, UNTOUCHED, Allowance, Averager
from bayesfold.questions.far import QUERIES, runs_away
from bayesfold.questions.features import Features
from bayesfold.questions.poles import divisors_in
from bayesfold.questions.predictive import GUESSES, Predictive
from bayesfold.threads import quietly

MEMBER = "#member"  # the column that gives each query's group
STEEP = frozenset(["exp", "expm1", "gamma", "call"])
KEPT_BELIEFS = 1_024  # of groups that were integrated on their own


class AllGroups(Inference):
    """Its summary has a line for each group. A label that it lacks is a group with no rows."""

    def placed(self, rows: Rows) -> tuple[AllGroups, Ints]:
        """With empty lines for these rows' new labels, and each row's line there."""
        assert rows.labels is not None
        wider = self.summary.merged(Summary.empty(self.plan, rows.labels))
        assert wider.labels is not None
        positions = united(wider.labels, rows.labels)[1][rows.groups]
        return AllGroups(self.model, self.plan, wider, self.tol), positions

    def predictive(self, law: Distribution, rows: Rows) -> Law:
        return Together(*self.placed(rows)).predictive(law, rows)


class Together(Averager):
    """Over the groups of some rows. What the lattices leave unsettled goes to each group's `own`.

    `members` has each row's group. The one point set stands for a few typical values for each row.
    """

    def __init__(self, whole: Inference, positions: Ints) -> None:
        model, tol = whole.model, whole.tol
        tolerance = min(tol or 1, TARGETS["quadrature"]) if len(model.names) == 1 else JOINT_TARGET
        super().__init__(model.names, Exact([], np.zeros(1), np.zeros(1)), tolerance)
        self.model, self.plan, self.whole = model, whole.plan, whole
        self.positions, self.members = np.unique(positions, return_inverse=True)
        self.summary = whole.summary.part(self.positions)
        self.own = lru_cache(KEPT_BELIEFS)(self._own)

    def _own(self, member: int) -> Inference:
        summary, labels = self.summary.part(np.array([member])), self.whole.summary.labels
        assert labels is not None
        found = Inference(self.model, self.plan, summary, self.whole.tol)
        return solved(found, labels, int(self.positions[member]))

    @cached_property
    def lattices(self) -> Lattices:
        return Lattices(ModelTarget(self.model, self.plan, self.summary))

    def point_sets(self) -> Iterator[WeightedPoints]:
        yield WeightedPoints(np.empty((0, GUESSES)), np.zeros(GUESSES), np.zeros(GUESSES, int), 1)

    def values(self, weighted: WeightedPoints) -> dict[str, Floats]:
        return dict(zip(self.names, self._typical[:, self.members], strict=True))

    @cached_property
    @quietly
    def _typical(self) -> Floats:
        """(parameters, groups, GUESSES): equally likely values."""
        everyone, levels = np.arange(self.summary.size), (np.arange(GUESSES) + 0.5) / GUESSES
        found = np.full((len(self.names), len(everyone), GUESSES), np.nan)
        for tile in self.lattices.tiles(0, everyone, everyone):
            for line, running in enumerate(tile.weights.cumsum(axis=1)):
                if running[-1] > 0:
                    picks = np.searchsorted(running, levels)
                    found[:, tile.queries[line]] = [x[line, picks] for x in tile.values.values()]
        for member in np.flatnonzero(np.isnan(found[0, :, 0])).tolist():
            weighted = next(self.own(member).averager.point_sets())
            picks = resample(weighted.log_weights, GUESSES, np.random.default_rng(0))
            found[:, member] = weighted.points[:, picks]
        return found

    def rough_mean(self, expression: Expr, rows: Mapping[str, Floats]) -> Floats:
        typical = self._typical[:, rows[MEMBER].astype(int)]
        values = dict(zip(self.names, typical, strict=True))
        values |= {name: x[:, None] for name, x in rows.items()}
        return np.asarray(np.mean(evaluate(expression, values) + np.zeros(typical.shape[1:]), 1))

    @quietly
    def mean(
        self,
        what: str,
        expression: Expr,
        rows: Mapping[str, Floats],
        allowed: Allowance,
        logarithm: bool = False,
    ) -> Floats:
        members = rows[MEMBER].astype(int)
        found, waiting = np.zeros(len(members)), np.ones(len(members), dtype=bool)
        features = Features(expression)
        breaks = [*features.places("step"), *(() if logarithm else divisors_in(expression))]
        program, faded = Program(expression, *breaks), _faded(expression)
        for level in range(0 if features.places("wave") else self.lattices.levels):
            for tile in self.lattices.tiles(level, members, np.flatnonzero(waiting)):
                some = tile.queries
                cells, *places = program(tile.values | {n: x[some, None] for n, x in rows.items()})
                found[some], errors = _estimate(tile, cells, places, logarithm, faded)
                waiting[some] = ~(errors <= allowed(some, found[some]))
        if not logarithm:
            endless = self._endless(expression, rows, np.flatnonzero(waiting))
            found[endless], waiting[endless] = np.inf, False
        for member in np.unique(members[waiting]).tolist():
            some = np.flatnonzero(waiting & (members == member))
            found[some] = self.own(member).averager.mean(
                what,
                expression,
                {name: x[some] for name, x in rows.items()},
                lambda own, so_far: allowed(some[own], so_far),  # noqa: B023
                logarithm,
            )
        return found

    def _endless(self, expression: Expr, rows: Mapping[str, Floats], queries: Ints) -> Ints:
        """Those whose average is plainly infinite. With a lower bound, it cannot be undefined."""
        members, view = rows[MEMBER].astype(int), self.lattices.view
        known = {name: Range(x.min(), x.max()) for name, x in rows.items()} | self.model.ranges
        bounded = view.smooth and range_of(expression, known).low > -np.inf
        queries = queries[self.lattices.suited[members[queries]] & bounded]
        found = [
            some[runs_away(view.take(members[some]), expression, {n: rows[n][some] for n in rows})]
            for some in np.split(queries, range(QUERIES, len(queries), QUERIES))
            if len(some)
        ]
        return np.concatenate([queries[:0], *found])

    def draw(self, count: int, rng: np.random.Generator) -> dict[str, Floats]:
        """Each parameter's (groups, count) draws."""
        exact, size = closed_form(self.model, self.plan, self.summary), self.summary.size
        if isinstance(exact, Shares):
            found = np.array([rng.dirichlet(each, count) for each in exact.weights])
            return dict(zip(self.names, found.transpose(2, 0, 1), strict=True))
        if exact and not exact.failures:
            members = np.broadcast_to(np.arange(size), (count, size))
            draws = (law.draw(members, rng).T for law in exact.laws)
            return dict(zip(self.names, draws, strict=True))
        found, undrawn = self.lattices.draw(count, rng)
        for member in undrawn.tolist():
            found[:, member] = self.own(member).posterior.draw(count, rng)
        return dict(zip(self.names, found, strict=True))

    def draw_for_rows(
        self, count: int, rng: np.random.Generator, rows: Ints | None = None
    ) -> dict[str, Floats]:
        """Each parameter's (count, rows) draws, in which the rows of one group share its value."""
        groups, turns = self.members[rows], np.arange(count)[:, None]
        return {name: x[groups, turns] for name, x in self.draw(count, rng).items()}

    def predictive(self, law: Distribution, rows: Rows) -> Law:
        """The next observation from `law`, for each of the rows."""
        model = self.model
        shares = model.prior.simplex and closed_form(model, self.plan, self.summary)
        if isinstance(shares, Shares):  # a label's chance is just the mean of its share
            chances = shares.weights / shares.weights.sum(axis=1, keepdims=True)
            return Tables("", np.arange(float(len(self.names))), chances[self.members])
        known = {name: Range(x.min(), x.max()) for name, x in rows.values.items()} | model.ranges
        values = {**rows.values, MEMBER: self.members.astype(float)}
        return _ByGroup(law, model.inline, axis_for(law, known), self, values, rows.size)


def _faded(expression: Expr) -> float:
    """With less of its average on the boundary, the average exists.

    A power that has faded goes on fading. Anything steeper may revive, and must reach a gap.
    """
    nodes = [node for node in walk(expression) if node.parameters]
    steep = any(n.op in STEEP or (n.op == "pow" and n.args[1].parameters) for n in nodes)
    return float(np.exp(LOG_GAP)) / BOUNDARY_FACTOR if steep else FADED


def _estimate(
    tile: Tile, cells: Floats, breaks: list[Floats], logarithm: bool, faded: float
) -> tuple[Floats, Floats]:
    """The averages and their errors. No lattice is trusted with a step or a pole in the mass."""
    terms = np.exp(cells) if logarithm else cells
    found, errors, outer = tile.average(terms)
    if not tile.signs.any():
        return found, errors
    if logarithm:  # a spike or a ramp may fall between the nodes
        sharp = ~tile.resolves(terms * np.maximum(1 - terms, 0))
        shares = cells + np.log(tile.weights)
        nearest = tile.weights[np.arange(len(found)), shares.argmax(axis=1)]
        lost = (errors >= UNTOUCHED * found) | (sharp & (found < 0.5))
        errors += GAP_NODES * nearest * (lost & (shares.max(axis=1) > -np.inf))
        errors += sharp * np.minimum(found, np.abs(1 - found))
    else:  # and an average that has not faded away may not exist
        errors[~(outer < faded)] = np.inf
    for place in breaks:
        sides = [(tile.weights * side).sum(axis=1) for side in (place > 0, place <= 0)]
        errors[np.minimum(*sides) > np.exp(LOG_GAP)] = np.inf
    return found, errors


class _ByGroup(Predictive):
    """In a draw, the rows of one group share its parameters."""

    averager: Together

    def unknowns(self, members: Ints, rng: np.random.Generator) -> dict[str, Floats]:
        values = {name: x[members] for name, x in self.rows.items()}
        values |= self.averager.draw_for_rows(len(members), rng, members)
        return self.defined(values, self.inline)
