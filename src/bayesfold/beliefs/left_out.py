"""`loo`: each row predicted from the others, by reweighting where that is right, or by a refit."""

import math
from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import chain, islice

import numpy as np
from scipy import special

from bayesfold.arrays import Flags, Floats, Ints
from bayesfold.beliefs.choice import inference_for
from bayesfold.beliefs.hierarchy.collapsed import Collapsed
from bayesfold.beliefs.hierarchy.linear import Linear
from bayesfold.beliefs.inference import Inference
from bayesfold.beliefs.own_rows import OwnRows
from bayesfold.beliefs.placed import Placed
from bayesfold.beliefs.simulation import uncensored
from bayesfold.errors import InferenceError
from bayesfold.integrate.enumerated import Enumerated
from bayesfold.integrate.quadrature.draws import natural
from bayesfold.integrate.quadrature.solve import Quadrature
from bayesfold.integrate.sampling.solve import Sampled
from bayesfold.integrate.shifted_lattices import lattice_rules
from bayesfold.integrate.weighted_points import WeightedPoints
from bayesfold.laws.axes import Axis
from bayesfold.model.distributions import Distribution, plain
from bayesfold.model.expression import ZERO, Expr, call, parameter, substitute, total, walk
from bayesfold.model.functions import equal, exp, sqrt, square, where
from bayesfold.model.likelihood import Observed
from bayesfold.model.model import is_opaque
from bayesfold.model.modifiers import Censored, IntervalCensored, just_below
from bayesfold.model.prior import Parameter
from bayesfold.model.program import Program, evaluate
from bayesfold.observations.kept import distinct_rows
from bayesfold.progress import progress
from bayesfold.questions.averages import Averager
from bayesfold.questions.conditional.mixture import KIND, given_moments
from bayesfold.questions.conditional.predictions import CENTRE, SPREAD, AboutCentres
from bayesfold.questions.conditional.refinement import Refinement
from bayesfold.questions.predictive import Predictive
from bayesfold.questions.reweighting import (
    EFFECT,
    LEVEL,
    ROW,
    SLIGHT,
    STEEPEST,
    GroupTerms,
    OwnTerms,
    Reweighting,
    Terms,
    thinned,
)
from bayesfold.threads import quietly

ROW_TARGET = 0.01
MOST_REFITS, MOST_SAMPLED_REFITS = 1_000, 100
SIZES = (31, 257, 1_153, 3_457, 7_681)  # of each replicate of a sample
SMALL_GROUP = 12  # rows; in a larger one, more points are cheaper than such a rule
TOGETHER_CELLS = 2**17
LEAST_SPARE = 1e-8  # of a row's variance: what its own leverage must leave, to keep any digits


def ends(observed: Observed) -> tuple[Expr, Expr]:
    """The row says that the value lies above the first, and at most at the second."""
    law, value = observed.distribution, observed.value
    below = just_below(uncensored(observed), value)
    if not isinstance(law, Censored):
        return below, value
    if isinstance(law, IntervalCensored):
        return where(value < law.upper, value, below), law.upper
    low, high = where(law.left, -math.inf, below), where(law.left, below, value)
    return where(law.right, value, low), where(law.right, math.inf, high)


def _cdf(law: Distribution, x: Expr) -> Expr:
    found = exp(law.log_tail(x, upper=False))
    return where(equal(x, math.inf), 1, where(equal(x, -math.inf), 0, found))


def _evidence(inference: Collapsed) -> Expr:
    """Of a row's KIND of group, given the shared parameters, without the rows' constants."""

    def logs(kinds: Floats, *shared: Floats) -> Floats:
        points = np.array(shared) if shared else np.empty((0, 1))
        return inference.groups.log_evidence(kinds[:, 0].astype(int), points)[0]

    return call(logs, KIND, *map(parameter, inference.axes))


class LeftOut:
    """Equal rows are worked out once: `first` has one of each kind, seen `counts` times."""

    def __init__(self, inference: Inference, own: OwnRows) -> None:
        self.inference, self.own, self.model = inference, own, own.intake.model
        self.rows = rows = own.rows
        self.placed = Placed(inference, self.model, rows)
        keys = [*(x for name, x in rows.values.items() if name != own.counted), self.placed.cells]
        self.first, self.kinds = distinct_rows(np.array(keys, dtype=float))
        self.counts = np.bincount(self.kinds, rows.counts).astype(float)
        self.tolerance = ROW_TARGET
        if inference.posterior.method == "sampling":
            self.tolerance = max(ROW_TARGET, inference.accuracy.error)
        self.observed = next(iter(self.model.likelihood.observed), None)
        self.law = uncensored(self.observed) if self.observed else plain("Flat")
        self.ordered = self.observed is not None and not getattr(self.law, "labels", ())

    def figures(self) -> tuple[Floats, Flags]:
        """(3, rows): the log density, and the cdf at both `ends`. And which rows were refitted."""
        found, free = (
            np.full((3, len(self.first)), np.nan),
            ~(self._binding() | self._suppressing()),
        )
        for some, way, sets in self._ways():
            waiting = np.flatnonzero(some & free & np.isnan(found[0]))
            waiting = waiting[np.argsort(self._labels[waiting], kind="stable")]
            found[:, waiting] = way.settle(sets, self.first[waiting], self.tolerance)
        failed = np.flatnonzero(refitted := np.isnan(found[0]))
        sampled = self.inference.posterior.method == "sampling"
        if len(failed) > (most := MOST_SAMPLED_REFITS if sampled else MOST_REFITS):
            raise InferenceError(
                f"{len(failed):,} rows each sway the belief so much that it must be fitted again "
                f"without them, and the limit is {most:,}. Hold some rows out of the update, and "
                "judge predict() on those."
            )
        with progress("Leaving rows out") as report:
            for done, kind in enumerate(failed):
                report(done / len(failed))
                found[:, kind] = self._refit(int(self.first[kind]))
        found[1:] = np.clip(found[1:], 0, 1) if self.ordered else np.nan
        return found[:, self.kinds], refitted[self.kinds]

    def _terms(self, law: Distribution, log_density: Expr) -> list[Expr]:
        if not (self.observed and self.ordered):
            return [log_density, ZERO, ZERO]
        if isinstance(self.observed.distribution, Censored):
            return [log_density, *(_cdf(law, x) for x in ends(self.observed))]
        low, high = (exp(law.log_tail(x, upper=False)) for x in ends(self.observed))
        mass = exp(law.log_inside(self.observed.value))  # which is cheaper than a second tail
        return [log_density, high - mass if law.support.discrete else low, high]

    def _ways(self) -> Iterator[tuple[Flags, Reweighting, Iterator[WeightedPoints]]]:
        """Which kinds of row to try, how, and on what points."""
        inference, model = self.inference, self.model
        every, values = np.ones(len(self.first), dtype=bool), self.rows.values
        terms = [*map(model.inline, self._terms(self.law, model.likelihood.log_density))]
        if type(inference) is Inference:
            yield every, *self._way(Terms(terms), values, inference.averager)
            return
        if isinstance(inference, Linear) and len(model.likelihood.observed) > 1:
            if not model.indexes:
                names = (*inference.axes, *(n for n in model.names if n not in inference.axes))
                way = Reweighting(Terms(terms), values, names, inference.posterior.evaluations)
                yield every, way, lattice_rules(inference.transport, len(names), SIZES)
            return
        found = inference.predictive(self.law, self.rows)
        if not isinstance(found, Predictive):
            return
        averager = getattr(found.averager, "careful", found.averager)
        if isinstance(found, AboutCentres):
            yield every, *self._way(self._normal_terms(found), found.rows, found.averager)
        if found.distribution is not self.law:
            return
        usual, each = Terms([*map(found.inline, terms)]), self._effect
        if each is None:
            yield every, *self._way(usual, found.rows, averager)
            return
        sizes = np.bincount(self._labels, self.counts)[self._labels]
        if isinstance(inference, Collapsed):
            if quantile := each.distribution.quantile(LEVEL):
                lone = [substitute(term, {parameter(each.name): quantile}) for term in terms]
                lone[0] = _evidence(inference) + inference.plan.constant  # of a label's only row
                yield sizes == 1, *self._way(OwnTerms(lone), found.rows, inference.averager)
            yield (sizes > 1) | (not quantile), *self._way(usual, found.rows, averager)
            return
        way, sets = self._way(usual, found.rows, averager)
        yield sizes > 1, way, islice(sets, 1)
        yield sizes > SMALL_GROUP, *self._way(usual, found.rows, averager)
        own = self._group_terms(found, terms, each)
        way, sets = self._way(own, {**found.rows, ROW: self.kinds.astype(float)}, averager)
        yield every, way, thinned(sets)

    def _group_terms(self, found: Predictive, terms: list[Expr], each: Parameter) -> GroupTerms:
        """The effect is integrated in its unbounded coordinate."""
        leaf, axis = parameter(each.name), Axis(each.name, *each.range)
        prior = self.model.inline(each.distribution.log_density(leaf)) + axis.log_slope_of(EFFECT)
        own = {leaf: axis.value_of(EFFECT)}
        *figures, prior = (found.inline(substitute(term, own)) for term in (*terms, prior))
        columns = {name: x[self.first] for name, x in found.rows.items()}
        drawn = call(axis.coordinate, found.inline(leaf))
        return GroupTerms(figures, drawn, prior, columns, self._labels, self.counts)

    def _way(
        self, terms: Terms, rows: Mapping[str, Floats], averager: Averager
    ) -> tuple[Reweighting, Iterator[WeightedPoints]]:
        posterior, sets = averager.posterior, averager.point_sets()
        if isinstance(posterior, Sampled):  # one row moves it little, so a few points may do
            sets = lattice_rules(posterior.transport, posterior.dimensions, SIZES)
        elif isinstance(posterior, Quadrature):
            rules = Refinement.of(posterior, None)
            sets = chain(rules.compact, islice(rules.turned, not posterior.nodes), sets)
        cost = self.inference.posterior.evaluations
        return Reweighting(terms, rows, tuple(averager.names), cost), sets

    def _normal_terms(self, found: AboutCentres) -> Terms:
        """Given the shared parameters, a Normal row is taken out of a block exactly."""
        assert self.observed is not None
        law, value = found.distribution, self.observed.value
        mean, sd = given_moments(found.centres)
        [miss] = (node.args[0] for node in walk(law.log_inside(value)) if node.op == "residual")
        miss, spare = substitute(miss, {CENTRE: mean}), 1 - square(sd / found.noise)
        spare = where(spare > LEAST_SPARE, spare, math.nan)
        apart = total(equal(value, x) for x in law.point_masses)  # such a row never entered it
        without = {
            CENTRE: where(apart, mean, mean + miss * (1 - 1 / spare)),
            SPREAD: where(apart, SPREAD, found.noise / sqrt(spare)),
        }
        each = self._terms(law, law.log_inside(value))
        terms = Terms([found.inline(substitute(term, without)) for term in each])
        # The block is factored at each point, for all the rows at once.
        terms.rows, terms.points = self.rows.size, max(TOGETHER_CELLS // self.rows.size, 8)
        return terms

    @cached_property
    def _effect(self) -> Parameter | None:
        """Of the effects that only their own labels' rows read, that with most labels."""
        prior = self.model.prior
        bound = {name for each in prior.parameters for name in (*each.parents, each.original)}
        bound |= {
            each.name for each in (*prior.moving, *(p for p in prior.parameters if p.discrete))
        }
        free = self.model.inline(self.model.likelihood.log_density).parameters - bound
        found = [p for p in prior.parameters if p.columns and p.name in free and not p.original]
        return max(found, key=lambda each: self.placed.labels(each).max(), default=None)

    @cached_property
    def _labels(self) -> Ints:
        """Each kind of row's label for that effect."""
        return (self.placed.labels(self._effect) if self._effect else self.placed.cells)[self.first]

    def _binding(self) -> Flags:
        """The rows that may alone rule values out. No point lies there, for a weight to revive."""
        plan, likelihood = self.inference.plan, self.model.likelihood
        values = {name: x[self.first] for name, x in self.rows.values.items()}
        found, cells = np.zeros(len(self.first), dtype=bool), self.placed.cells[self.first]
        tops = [evaluate(each.row, values) + np.zeros(len(cells)) for each in plan.ceilings]
        columns = {name for each in plan.fits for name in each.columns}
        if len(columns) > 1 or self._has_gaps:
            found[:] = True
        columns |= likelihood.log_density.columns if is_opaque(likelihood.log_density) else set()
        for x in [*tops, *(side * values[name] for name in columns for side in (-1, 1))]:
            most = np.full(cells.max() + 1, -np.inf)
            np.maximum.at(most, cells, x)
            highest = x == most[cells]
            found |= highest & (np.bincount(cells, self.counts * highest)[cells] == 1)
        return np.asarray(found & (self.counts == 1))

    @quietly
    def _suppressing(self) -> Flags:
        """The rows that alone hold down another mode, where few points lie or none."""
        posterior, model = self.inference.posterior, self.model
        if type(self.inference) is not Inference or not isinstance(posterior, Quadrature):
            return np.zeros(len(self.first), dtype=bool)
        view, survey = posterior.core.view, posterior.core.survey
        modes = survey.best, survey.others.take(np.flatnonzero(survey.others.converged))
        before = np.concatenate([each.log_masses for each in modes])
        points = natural(view, np.vstack([each.points for each in modes]).T)
        values = {name: x[self.first, None] for name, x in self.rows.values.items()}
        values |= dict(zip(model.names, points, strict=True))
        own = evaluate(model.inline(model.likelihood.log_density), values)
        after = special.softmax(before - own + np.zeros((len(self.first), 1)), axis=1)
        return np.asarray((after - STEEPEST * special.softmax(before) > SLIGHT).any(axis=1))

    @cached_property
    def _has_gaps(self) -> bool:
        """Whether a list of hypotheses has some that the rows rule out, but not by a ceiling."""
        posterior = self.inference.posterior
        listed = isinstance(posterior, Enumerated) and not self.inference.plan.ceilings
        return listed and bool(np.isneginf(next(posterior.point_sets()).log_weights).any())

    def _refit(self, row: int) -> Floats:
        """The density is a ratio of two evidences, which holds however far out the row lies."""
        whole, own = self.inference, self.own
        one = own.only(row)
        rest = inference_for(self.model, whole.plan, own.without(row), whole.tol)
        try:
            found = np.array([whole.log_mass - rest.log_mass, 0.0, 0.0])
            if self.observed and self.ordered:
                x = np.array([np.ravel(x)[0] for x in Program(*ends(self.observed))(one.values)])
                found[1:], inside = x > 0, np.isfinite(x)
                law = rest.predictive(self.law, one).body
                found[1:][inside] = law.tail(np.zeros(inside.sum(), dtype=int), x[inside], False)
        except InferenceError as error:
            raise InferenceError(
                f"{own.batch.place(row)} cannot be predicted from the other rows. {error}"
            ) from None
        return found
