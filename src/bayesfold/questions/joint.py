"""The distribution of an expression in several parameters."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache, cached_property
from itertools import takewhile

import numpy as np
from scipy import special

from bayesfold.arrays import Floats, Ints
from bayesfold.integrate.quadrature.solve import Quadrature
from bayesfold.integrate.weighted_points import WeightedPoints
from bayesfold.laws.known import atoms
from bayesfold.laws.law import Law, Moments
from bayesfold.laws.tabulated import Tabulated, normal_density
from bayesfold.model.functions import equal, where
from bayesfold.model.model import is_opaque
from bayesfold.model.program import Program, evaluate
from bayesfold.questions.averages import Averager, fell_short
from bayesfold.questions.conditional.refinement import Rungs
from bayesfold.questions.derived import Derived
from bayesfold.questions.empirical import SCORES, Empirical
from bayesfold.questions.features import Features
from bayesfold.questions.question import Question
from bayesfold.questions.spectral import Spectral, rules_of
from bayesfold.threads import quietly

PRINTED, SAMPLED = special.ndtri([0.975, 0.95])  # out to these scores a quantile is judged in sds
DENSITY_POINTS = 300_000  # no more are spent on a density, whose cusps would never settle
DENSITY_ERROR = 0.01  # of its own size: a smoothed density promises no more
GAP_FACTOR = 30.0  # in a gap, a quantile moves more sds than this for each unit of probability
UNSEEN = 0.01  # of the tolerance: what a step or a bump between a rule's nodes may add to the mean
VALLEY = 0.5  # a gap between modes has less than this share of the density on either side


class Joint(Derived):
    """An expression in several parameters, read off ever larger sets of weighted points."""

    def __init__(self, question: Question, averager: Averager) -> None:
        super().__init__(question, averager)
        self._level, self._features = cache(self._read), Features(question.expression)

    @cached_property
    def _points(self) -> Averager:
        expression = self.question.expression
        return self.averager if self.axis.discrete else self.averager.along(expression)

    @cached_property
    def _margin(self) -> Joint | None:
        """For a comparison, the difference of its sides, whose cdf can be smoothed."""
        event = self.question.expression
        if event.op not in ("<", "<="):
            return None
        margin = where(equal(*event.args), 0, event.args[0] - event.args[1])
        question = replace(self.question, expression=margin)
        found = Joint(question, self.averager)
        found._features = Features(event.args[0] - event.args[1])
        return None if question.axis.discrete else found

    @cached_property
    def _rules(self) -> Iterable[WeightedPoints]:
        """Ever finer ones, if the expression may be smooth."""
        posterior = self.averager.posterior
        if self.axis.discrete or is_opaque(self._features.expression):
            return ()
        return (
            Rungs(lambda: rules_of(posterior))
            if isinstance(posterior, Quadrature)
            else self.averager.rules
        )

    def _levels(self) -> Iterator[Empirical]:
        yield from filter(None, takewhile(bool, map(self._level, self._rules)))
        samples = (each for each in self._points.point_sets() if not each.smooth_only)
        yield from filter(None, map(self._level, samples))

    @quietly
    def _read(self, weighted: WeightedPoints) -> Empirical | None:
        """None for a rule that cannot be trusted with this expression."""
        given = self.averager.values(weighted)
        values = np.where(weighted.weights > 0, evaluate(self.question.guarded, given), 0.0)
        if not weighted.smooth_only:
            return Empirical.of(weighted, self.axis, self.question.checked(values))
        level = Spectral.of(weighted, self.axis, values)
        missed = self._features.missed(weighted, given, False) / self._unit(level)
        sound = np.max(missed) < UNSEEN * self.averager.tolerance and not np.isnan(values).any()
        return level if sound and np.isfinite(level.smoothed.slopes).all() else None

    def _settled(self, what: str, errors: Callable[[Empirical], Floats]) -> Empirical:
        for level in self._levels():
            if (error := errors(level).max(initial=0)) <= self.averager.tolerance:
                return level
        fell_short(f"{what} of {self.question.text}", error, self.averager.tolerance)
        return level

    def _tail(self, x: Floats, upper: bool) -> Floats:
        self.check_decided(list(self._undecided(x)))
        if self._margin is None:
            below = self._cdf(x)
        else:
            strict = self.question.expression.op == "<"
            chance = self._margin._cdf(np.array([np.nextafter(0, -1) if strict else 0.0]))
            below = np.where(x < 0, 0.0, np.where(x < 1, 1 - chance, 1.0))
        return 1 - below if upper else below

    def _cdf(self, x: Floats) -> Floats:
        return self._settled("A probability", lambda level: level.cdf(x)[1]).cdf(x)[0]

    def _undecided(self, x: Floats) -> Iterator[tuple[str, float, float]]:
        weighted = next((self._margin or self)._levels()).weighted
        values, program = self.averager.values(weighted), Program(self.question.expression)
        for name, bound, inside in self.question.bounds():
            if (stuck := np.abs(values.get(name, np.nan) - bound) < abs(inside - bound)).any():
                there = {each: value[stuck] for each, value in values.items()}
                moved = there | {name: np.full(stuck.sum(), inside)}
                before, after = (program(at)[0] <= x[:, None] for at in (there, moved))
                yield name, bound, ((before != after) @ weighted.weights[stuck]).max(initial=0)

    def _quantiles(self, level: Empirical, q: Floats) -> tuple[Floats, Floats]:
        """With their errors: in sds, or in probability if discrete, far out or in a gap."""
        plain = level.quantile(q)
        doubts = level.counted(plain)[1]
        if self.axis.discrete:
            return plain, doubts
        low, high = (level.quantile(np.clip(q + side * doubts, 0, 1)) for side in (-1, 1))
        smoothed, scores = level.smoothed, special.ndtri(q)
        u, misses = (np.interp(scores, SCORES, each) for each in (smoothed.u, smoothed.errors))
        misses = misses * np.exp(self.axis.log_slope(u))
        # An atom, such as the 0 of maximum(a + b, 0), is known exactly from the points themselves.
        smooth = (misses < (high - low) / 2) & np.isfinite(plain) & (np.abs(scores) < SCORES[-1])
        misses = np.where(smooth, misses, np.where(high > low, (high - low) / 2, 0))
        errors = np.where(misses > 0, misses / self._unit(level), 0)
        heights = normal_density(SCORES) / np.abs(smoothed.slopes)
        sides = np.minimum(np.fmax.accumulate(heights), np.fmax.accumulate(heights[::-1])[::-1])
        gaps = np.interp(scores, SCORES, heights < VALLEY * sides) > 0
        errors = np.where(gaps, np.fmin(errors, GAP_FACTOR * doubts), errors)
        last = SAMPLED if self.averager.posterior.method == "sampling" else PRINTED
        errors *= np.minimum(normal_density(scores) / normal_density(last), 1)
        errors = np.where(np.abs(scores) > 1.001 * PRINTED, np.fmin(errors, doubts), errors)
        return np.where(smooth, self.axis.natural(u), plain), np.nan_to_num(errors, nan=np.inf)

    def _unit(self, level: Empirical) -> float:
        """The sd of the central 98% or its stand-in from the quantiles, whichever is larger."""
        x = level.quantile(np.arange(0.01, 0.995, 0.01))
        return float(np.fmax(np.ptp(x[[4, -5]]) / 3.29, x.std()))

    @quietly
    def quantile(self, members: Ints, q: Floats) -> Floats:
        found = cache(lambda level: self._quantiles(level, q))
        return self.question.finite(found(self._settled("A quantile", lambda x: found(x)[1]))[0])

    @cached_property
    def body(self) -> Law:
        return self._table(max(self.averager.tolerance, DENSITY_ERROR))

    @quietly
    def _table(self, allowed: float) -> Law:
        """The smoothed quantiles, with this relative error in the density, and no moments."""
        if self.axis.discrete:
            return self
        central = np.abs(SCORES) < PRINTED
        for level in self._levels():
            found = level.smoothed
            error = (found.slope_errors / np.abs(found.slopes))[central].max()
            enough = len(level.weighted.weights) >= DENSITY_POINTS
            if error <= allowed or (enough and not level.weighted.smooth_only):
                break
        # Further out than a few points in each replicate, a slope is only their spacing.
        low, high = level.ends()
        inside = (np.diff(found.u, prepend=-np.inf) > 0) & (low < SCORES) & (high > SCORES)
        if inside.sum() < 2:  # all but a constant
            return atoms(level.quantile(np.array([0.5])), np.ones(1))
        u, slopes = found.u[inside], np.maximum(found.slopes, found.slope_errors)[inside]
        unknown = Moments(*np.full((2, 1), np.nan))
        return Tabulated(self.axis, unknown, u, SCORES[inside], 1 / np.maximum(slopes, 1e-300))

    def tabulated(self) -> Law:
        """The table with its mean, for `best`, which asks for very many probabilities."""
        if not isinstance(table := self._table(self.averager.tolerance), Tabulated):
            return table
        self.quantile(np.zeros(3, dtype=int), np.array([0.1, 0.5, 0.9]))  # it may fall short
        mean, weights = self.mean(), normal_density(SCORES) / normal_density(SCORES).sum()
        x = table.at_scores(SCORES)
        # A heavy tail keeps part of the mean beyond the table.
        missed = abs(x @ weights - mean[0]) / np.sqrt((x - x @ weights) ** 2 @ weights)
        if np.isfinite(mean[0]) and missed > 2 * self.averager.tolerance:
            fell_short(f"The expected loss in {self.axis.name}", missed, self.averager.tolerance)
        return replace(table, known=replace(table.known, mean=mean))

    def _density(self, x: Floats) -> Floats:
        return self.body.density(np.zeros(len(x), dtype=int), x)

    def draw(self, members: Ints, rng: np.random.Generator) -> Floats:
        values = self.averager.draw(members.size, rng)
        return np.reshape(evaluate(self.question.expression, values), members.shape)
