"""Questions that name groups, such as `p[B] / p[A] - 1`, and those groups' joint posterior."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from scipy import special

from bayesfold.arrays import Floats, Ints
from bayesfold.beliefs.inference import Inference
from bayesfold.beliefs.methods import LISTED_CELLS, TARGETS
from bayesfold.eliminate.exact import Exact, Shares, independent_points
from bayesfold.errors import DataError, InferenceError, ModelError
from bayesfold.integrate.posterior import Posterior
from bayesfold.integrate.problem import MAX_AXES, Breaks, Target
from bayesfold.integrate.targets.expression_target import ExpressionTarget
from bayesfold.integrate.weighted_points import WeightedPoints
from bayesfold.laws import peaks
from bayesfold.laws.known import VALUE, Known
from bayesfold.laws.law import Law
from bayesfold.model.expression import Expr, parameter, substitute
from bayesfold.model.model import Model, read_expression
from bayesfold.model.reader import Scope
from bayesfold.model.syntax import Phrase, Word
from bayesfold.observations.labels import find, titles
from bayesfold.questions.averages import Averager

if TYPE_CHECKING:
    import polars as pl

START_LEVELS = special.ndtr(np.array([0.0, -1, 1, -2, 2, -3, 3, -5, 5]))


@dataclass(kw_only=True)
class _GroupScope(Scope):
    """Reads `p[A]` as group A's `p`, and `share[red, A]` as its `share[red]`.

    `named` collects, for each group's position, the new name of each of its parameters.
    """

    single: Scope
    labels: pl.DataFrame
    named: dict[int, dict[str, str]] = field(default_factory=dict)

    def free(self, word: Word, phrase: Phrase) -> Expr:
        name, label = word.value, word.label
        if label and name in self.single.vectors:
            member, _, label = label.partition(",")
            name = f"{name}[{member.strip()}]"
        own = self.single.resolve(Word("name", name, None, name), phrase)
        if not own.parameters:
            return own
        if not label:
            example = next(iter(titles(self.labels.head(1))), "label")
            spelled = f"{name[:-1]}, " if word.value in self.single.vectors else f"{name}["
            raise phrase.error(f"each group has its own {name}. Name one: {spelled}{example}].")
        try:
            position = find(self.labels, [label])
        except DataError as error:
            raise phrase.error(str(error)) from None
        title = titles(self.labels[position])[0]
        names = {each: f"{each}[{title}]" for each in sorted(own.parameters)}
        self.named.setdefault(position, {}).update(names)
        return substitute(own, {parameter(old): parameter(new) for old, new in names.items()})


@dataclass(frozen=True, eq=False)
class Factor:
    """One group's share in a question: the parameters that it `uses`, and their new names."""

    inference: Inference
    uses: Mapping[str, str]

    @property
    def laws(self) -> list[Law]:
        return [self.inference.marginal(name) for name in self.uses]

    @property
    def _rows(self) -> list[int]:
        return [self.inference.names.index(name) for name in self.uses]

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        return self.inference.posterior.draw(count, rng)[self._rows]

    def transport(self, uniforms: Floats, dimensions: int) -> tuple[Floats, Floats]:
        if len(self.uses) == 1:
            return independent_points(self.laws, uniforms, dimensions)
        points, log_weights = self.inference.posterior.transport(uniforms)
        return points[self._rows], log_weights

    @property
    def uniforms(self) -> int:
        """How many it needs for one point."""
        return 1 if len(self.uses) == 1 else len(self.inference.names)

    def table(self) -> tuple[Floats, Floats] | None:
        """(uses, n) values and their probabilities, if they can all be listed."""
        if not all(law.axis.discrete for law in self.laws):
            return None
        if len(self.uses) == 1:
            listed = peaks.listed(self.laws[0], 0, 1e-15)
            return listed and (listed[0][None], listed[1])
        weighted = next(self.inference.averager.point_sets())
        return (weighted.points[self._rows], weighted.weights) if weighted.replicates == 1 else None

    def target(self) -> tuple[Target, list[str]]:
        """A density over at least the parameters in use, with a name for each of its axes."""
        law = self.laws[0]
        if len(self.uses) == 1 and isinstance(law, Known) and not law.axis.discrete:
            guesses = law.quantile(np.zeros(len(START_LEVELS), dtype=int), START_LEVELS)
            density = law.distribution.log_inside(VALUE)
            target = ExpressionTarget(density, VALUE, law.axis, guesses[None], law.values)
            return target, list(self.uses.values())
        names = [self.uses.get(name, f"#{name}") for name in self.inference.names]
        return self.inference.target, names


class Product(Posterior):
    """Its axes are the parameters that each factor uses, in turn."""

    factored = True

    def __init__(self, factors: Sequence[Factor]) -> None:
        self.factors, self.log_mass = factors, np.zeros(1)
        self._parts = [each.inference.posterior for each in factors]
        self.method = max((part.method for part in self._parts), key=TARGETS.__getitem__)
        self.dimensions = sum(each.uniforms for each in factors)

    @property
    def evaluations(self) -> int:
        return sum(part.evaluations for part in self._parts)

    def error(self) -> Floats:
        return np.array([max(each.inference.accuracy.error for each in self.factors)])

    def marginal(self, axis: int) -> Law:
        return [law for each in self.factors for law in each.laws][axis]

    def transport(self, uniforms: Floats) -> tuple[Floats, Floats]:
        shares = np.split(uniforms, np.cumsum([each.uniforms for each in self.factors])[:-1])
        parts = (f.transport(u, self.dimensions) for f, u in zip(self.factors, shares, strict=True))
        points, log_weights = zip(*parts, strict=True)
        return np.vstack(points), np.sum(log_weights, axis=0)

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        return np.vstack([each.draw(count, rng) for each in self.factors])

    def point_sets(self) -> Iterator[WeightedPoints]:
        tables = [table for each in self.factors if (table := each.table())]
        sizes = [len(weights) for _, weights in tables]
        if len(tables) < len(self.factors) or math.prod(sizes) > LISTED_CELLS:
            yield from super().point_sets()
            return
        picks = list(zip(tables, np.indices(sizes).reshape(len(sizes), -1), strict=True))
        points = np.vstack([values[:, pick] for (values, _), pick in picks])
        with np.errstate(divide="ignore"):
            log_weights = np.sum([np.log(weights)[pick] for (_, weights), pick in picks], axis=0)
        yield WeightedPoints(points, log_weights, np.zeros(len(log_weights), dtype=int), 1)


class ProductTarget(Target):
    """The product of one-member `parts`, whose axes take these `names`."""

    def __init__(self, parts: Sequence[Target], names: Sequence[str]) -> None:
        self.parts = parts
        axes = [axis for part in parts for axis in part.axes]
        self.axes = tuple(replace(a, name=name) for a, name in zip(axes, names, strict=True))
        starts = np.cumsum([0] + [len(part.axes) for part in parts]).tolist()
        self._spans = [
            (part, range(n, n + len(part.axes))) for part, n in zip(parts, starts, strict=False)
        ]
        self.nesting = tuple(span[n] for part, span in self._spans for n in part.nesting)
        self.constrained, self.delicate = (
            any(p.constrained for p in parts),
            any(p.delicate for p in parts),
        )
        self.cost = sum(part.cost for part in parts)

    def log_density(self, members: Ints, coordinates: Sequence[Floats]) -> Floats:
        logs = [p.log_density(members, [coordinates[n] for n in s]) for p, s in self._spans]
        return np.asarray(sum(logs))

    def starts(self, members: Ints) -> Floats:
        each = [part.starts(np.zeros(1, dtype=int)) for part in self.parts]
        turns = np.arange(max(points.shape[2] for points in each))
        return np.concatenate([points.take(turns, axis=2, mode="wrap") for points in each], axis=1)

    def breaks(self, axis: int, members: Ints, known: Mapping[int, Floats]) -> Breaks:
        part, span = next(pair for pair in self._spans if axis in pair[1])
        own = {n - span.start: u for n, u in known.items() if n in span}
        return part.breaks(axis - span.start, members, own)


class Across(Inference):
    """The posterior of the parameters that one question names. Its `factors` are independent.

    A Dirichlet's factors are Betas, and `shares` has the question's names in terms of them.
    """

    def __init__(
        self, factors: Sequence[Factor], scope: Scope, shares: Mapping[Expr, Expr]
    ) -> None:
        first = factors[0].inference
        parameters = [
            replace(each, name=factor.uses[each.name])
            for factor in factors
            for name in factor.uses
            for each in factor.inference.model.prior.parameters
            if each.name == name
        ]
        prior = replace(first.model.prior, parameters=tuple(parameters), simplex=None)
        super().__init__(replace(first.model, prior=prior), first.plan, first.summary, first.tol)
        self.factors, self._scope, self.shares = factors, scope, shares

    def scope(self) -> Scope:
        return self._scope

    def solve(self) -> Posterior:
        return Product(self.factors)

    @cached_property
    def averager(self) -> Averager:
        targets = [each.target() for each in self.factors]
        names = [name for _, each in targets for name in each]
        product = ProductTarget([target for target, _ in targets], names)
        tolerance, integrable = self.tolerance(len(self.names)), len(names) <= MAX_AXES
        return Averager(self.names, self.posterior, tolerance, lambda: product, integrable)

    def law(self, text: str, expression: Expr) -> Law:
        expression = substitute(expression, self.shares)
        if len(self.factors) > 1:
            return super().law(text, expression)
        [factor] = self.factors
        old_names = {parameter(new): parameter(old) for old, new in factor.uses.items()}
        return factor.inference.law(text, substitute(expression, old_names))


def _factors(
    inference: Inference, uses: Mapping[str, str]
) -> tuple[list[Factor], dict[Expr, Expr]]:
    """One group's independent parts, and for a Dirichlet its shares in terms of them."""
    shares: dict[Expr, Expr] = {}
    if len(uses) > 1 and isinstance(inference.posterior, Shares):
        inference, old = inference.broken(uses.keys())
        renamed = {parameter(name): parameter(new) for name, new in uses.items()}
        shares = {renamed[leaf]: substitute(value, renamed) for leaf, value in old.items()}
        uses = {name: uses[name] for name in inference.names}
    if isinstance(inference.posterior, Exact):
        return [Factor(inference, {name: new}) for name, new in uses.items()], shares
    return [Factor(inference, uses)], shares


def refusal_of(labels: pl.DataFrame, position: int, reason: str) -> InferenceError:
    return InferenceError(f"Group {titles(labels[position])[0]!r}: {reason}")


def solved(inference: Inference, labels: pl.DataFrame, position: int) -> Inference:
    """The same, unless the group at this position has no posterior."""
    try:
        inference.posterior  # noqa: B018
    except InferenceError as error:
        raise refusal_of(labels, position, str(error)) from None
    return inference


def across(
    text: str, model: Model, labels: pl.DataFrame, inference_of: Callable[[int], Inference]
) -> Across:
    """The posterior that answers `text`. `inference_of` takes a group's position."""
    scope = _GroupScope(model.using, single=model.scope(), labels=labels)
    used = read_expression(text, scope).parameters
    factors: list[Factor] = []
    shares: dict[Expr, Expr] = {}
    for position, names in scope.named.items():
        solved(inference_of(position), labels, position)
        if uses := {old: new for old, new in names.items() if new in used}:
            parts, own = _factors(inference_of(position), uses)
            factors += parts
            shares |= own
    if not factors:
        raise ModelError(f"{text!r} depends on no group. Name one, as in {model.names[0]}[label].")
    return Across(factors, scope, shares)
