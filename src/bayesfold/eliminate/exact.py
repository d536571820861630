"""Posteriors that need no integration: conjugate ones, and Dirichlets."""

import math
from collections.abc import Iterator, Sequence, Set

import numpy as np
from scipy import special

from bayesfold.arrays import EPSILON, Floats
from bayesfold.eliminate.conjugate import Conjugate, conjugate, powers
from bayesfold.integrate.posterior import Posterior
from bayesfold.integrate.quadrature.draws import line_points
from bayesfold.integrate.refusals import improper
from bayesfold.integrate.shifted_lattices import widening
from bayesfold.integrate.weighted_points import WeightedPoints
from bayesfold.laws.known import Known
from bayesfold.laws.law import Law
from bayesfold.model.distributions import Distribution, Plain, plain
from bayesfold.model.expression import ONE, ZERO, Expr, column, number, parameter, substitute
from bayesfold.model.model import Model
from bayesfold.model.operations import log_rising
from bayesfold.model.prior import Simplex
from bayesfold.model.program import Program
from bayesfold.observations.loglik import GROUP, LogLikelihood, for_each_group, log_likelihood
from bayesfold.observations.plan import Plan
from bayesfold.observations.summary import Summary
from bayesfold.threads import quietly

LEAST_ERROR = 1e-11  # of SciPy's quantile functions, in sds
ROUNDINGS = 8 * EPSILON  # the relative error of each large term


class Exact(Posterior):
    """Independent parameters, each with a known law."""

    method = "exact"
    evaluations = 0
    factored = True

    def __init__(self, laws: Sequence[Law], log_mass: Floats, rounding: Floats) -> None:
        self.laws, self.dimensions, self.log_mass, self._rounding = (
            laws,
            len(laws),
            log_mass,
            rounding,
        )

    @quietly
    def error(self) -> Floats:
        each = map(self.moments, range(self.dimensions))
        blur = [np.nan_to_num(np.spacing(np.abs(m.mean)) / m.sd, posinf=0) for m in each]
        return np.asarray(
            np.nan_to_num(self._rounding, posinf=0) + 2 * np.max(blur, axis=0) + LEAST_ERROR
        )

    def marginal(self, axis: int) -> Law:
        return self.laws[axis]

    @quietly
    def log_density(self, point: Sequence[Floats]) -> Floats:
        """The joint log density at (n,) values of each parameter."""
        first = np.zeros(len(point[0]), dtype=int)
        return np.asarray(
            sum(np.log(law.density(first, x)) for law, x in zip(self.laws, point, strict=True))
        )

    def point_sets(self) -> Iterator[WeightedPoints]:
        if self.dimensions == 1:
            yield from line_points(self.laws[0])
        yield from super().point_sets()

    def transport(self, uniforms: Floats) -> tuple[Floats, Floats]:
        return independent_points(self.laws, uniforms, self.dimensions)

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        first = np.zeros((count, 1), dtype=int)
        return np.reshape([law.draw(first, rng) for law in self.laws], (self.dimensions, count))


def independent_points(
    laws: Sequence[Law], uniforms: Floats, dimensions: int
) -> tuple[Floats, Floats]:
    """Some of that many axes of a transport, with more points in the tails, and less weight."""
    factor = widening(dimensions)
    scores = special.ndtri(uniforms)
    points = [law.at_scores(factor * each) for law, each in zip(laws, scores, strict=True)]
    return np.reshape(points, uniforms.shape), (1 - factor**2) * (scores**2).sum(axis=0) / 2


class Shares(Exact):
    """A Dirichlet posterior, with (groups, labels) `weights`."""

    def __init__(self, simplex: Simplex, names: Sequence[str], likelihood: LogLikelihood) -> None:
        size = len(likelihood.constant)
        terms = likelihood.varying.args if likelihood.varying.op == "add" else [likelihood.varying]
        counts = dict.fromkeys(names, ZERO)
        for term in terms:
            for name in term.parameters - {GROUP.value}:
                counts[name] = counts[name] + (powers(term, name, True) or {})["log"]
        seen, prior = (
            np.array(_each_group(list(counts.values()), size)).T,
            np.array(simplex.weights),
        )
        self.names, self.weights = names, prior + seen
        total, share = self.weights.sum(axis=1), plain("Beta", column("a"), column("b"))
        laws = [Known(share, {"a": each, "b": total - each}, size) for each in self.weights.T]
        whole = log_rising(prior.sum(), seen.sum(axis=1))
        super().__init__(
            laws, log_rising(prior, seen).sum(axis=1) - whole, 2 * ROUNDINGS * np.abs(whole)
        )

    def sticks(self, used: Set[str]) -> tuple[dict[str, Distribution], dict[Expr, Expr]]:
        """Independent Betas, and in terms of them the `used` shares, whose names they take.

        Each share is a part of what the earlier ones left. The largest comes last, so that what is
        left keeps its digits.
        """
        weights = dict(zip(self.names, self.weights[0].tolist(), strict=True))
        laws: dict[str, Distribution] = {}
        shares, left = {}, ONE
        for name in sorted(used, key=lambda each: (weights[each], each)):
            own, leaf = weights.pop(name), parameter(name)
            shares[leaf], left = left * leaf if weights else left, left * (1 - leaf)
            if weights:
                laws[name] = plain("Beta", number(own), number(sum(weights.values())))
        return laws, shares

    def transport(self, uniforms: Floats) -> tuple[Floats, Floats]:
        """Shares of independent Gammas."""
        laws = [Known(plain("Gamma", number(each), ONE)) for each in self.weights[0]]
        points, log_weights = independent_points(laws, uniforms, self.dimensions)
        return points / points.sum(axis=0), log_weights

    @quietly
    def log_density(self, point: Sequence[Floats]) -> Floats:
        shares, weights = np.array(point), self.weights[0]
        logs = special.xlogy(weights[:, None] - 1, shares).sum(axis=0)
        logs += special.gammaln(weights.sum()) - special.gammaln(weights).sum()
        return np.where(
            (shares >= 0).all(axis=0) & np.isclose(shares.sum(axis=0), 1), logs, -np.inf
        )

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        return rng.dirichlet(self.weights[0], count).T


def _each_group(expressions: Sequence[Expr], size: int) -> list[Floats]:
    return [x + np.zeros(size) for x in Program(*expressions)({GROUP.value: np.arange(size)})]


def floor_of(name: str, model: Model, plan: Plan, summary: Summary) -> Expr | None:
    """The least value that the rows allow a parameter, where they set one directly."""
    limits = [model.inline(ceiling.limit) is parameter(name) for ceiling in plan.ceilings]
    return for_each_group(summary.maxima[:, limits].max(axis=1)) if any(limits) else None


@quietly
def closed_form(model: Model, plan: Plan, summary: Summary) -> Exact | None:
    """The exact posterior, if each parameter is conjugate and independent of the others."""
    if model.prior.simplex:
        return Shares(model.prior.simplex, model.names, log_likelihood(plan, summary))
    direct = all(not model.inline(ceiling.limit).args for ceiling in plan.ceilings)
    listable = len(model.names) != 1 and all(
        each.discrete and each.range.high - each.range.low < math.inf
        for each in model.prior.parameters
    )
    coupled = any(  # a Normal's mean and its scale
        squares.weight.any() and term.scale.coefficient.parameters and term.intercept.parameters
        for term, squares in zip(plan.squares, summary.squares, strict=True)
    )
    if summary.blocks or not direct or listable or coupled:
        return None
    varying, found = model.inline(log_likelihood(plan, summary).varying), []
    for each in model.prior.parameters:
        rule = conjugate(each, varying, floor_of(each.name, model, plan, summary))
        if rule is None:
            return None
        needed = [rule.correction, rule.point, *(r.value for r in rule.posterior.requirements())]
        if any(part.parameters - {GROUP.value} for part in needed):
            return None
        found.append(rule)
    return _posterior(model, found, varying, summary.size)


def _posterior(model: Model, found: list[Conjugate], varying: Expr, size: int) -> Exact:
    at_point = substitute(
        varying, {parameter(n): r.point for n, r in zip(model.names, found, strict=True)}
    )
    parts = _each_group([at_point, *(rule.correction for rule in found)], size)
    laws = []
    failures: dict[int, str] = {}
    for name, rule in zip(model.names, found, strict=True):
        law, values = rule.posterior, {}
        if isinstance(law, Plain):
            values = dict(zip(law.family.arguments, _each_group(law.arguments, size), strict=True))
            invalid = np.zeros(size, dtype=bool)
            for key, allowed in law.family.arguments.items():
                invalid |= ~np.isfinite(values[key]) | (allowed.open_low & (values[key] <= 0))
            reason = improper(f"it does not fall off fast enough in {name}")
            failures |= dict.fromkeys(np.flatnonzero(invalid).tolist(), reason)
            law = Plain(law.family, tuple(map(column, values)))
        laws.append(Known(law, values, size))
    # The correction's own terms, such as lgamma of a count, are up to 30 times what they sum to.
    exact = Exact(laws, np.sum(parts, axis=0), 4 * ROUNDINGS * np.abs(parts).sum(axis=0))
    exact.failures = failures
    return exact
