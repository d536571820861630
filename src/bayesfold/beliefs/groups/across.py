"""Questions that name groups, such as `p[B] / p[A] - 1`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from bayesfold.beliefs.groups.product import START_LEVELS, Factor, Product, ProductTarget
from bayesfold.beliefs.inference import Inference
from bayesfold.errors import DataError, InferenceError, ModelError
from bayesfold.integrate.posterior import Posterior
from bayesfold.integrate.problem import MAX_AXES
from bayesfold.laws.known import atoms
from bayesfold.laws.law import Law
from bayesfold.model.distributions import Distribution, plain
from bayesfold.model.expression import Expr, number, parameter, substitute
from bayesfold.model.model import Model, read_expression
from bayesfold.model.prior import Parameter
from bayesfold.model.reader import Scope
from bayesfold.model.syntax import Phrase, Word
from bayesfold.observations.labels import find, titles
from bayesfold.questions.averages import Averager

if TYPE_CHECKING:
    import polars as pl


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


class Across(Inference):
    """The posterior of the parameters that one question names. Its `factors` are independent."""

    def __init__(self, factors: Sequence[Factor], scope: Scope) -> None:
        first = factors[0].inference
        parameters = [
            replace(each, name=factor.uses[each.name], distribution=_stand_in(each, law))
            for factor in factors
            for name, law in zip(factor.uses, factor.laws, strict=True)
            for each in first.model.prior.parameters
            if each.name == name
        ]
        prior = replace(first.model.prior, parameters=tuple(parameters), simplex=None)
        super().__init__(replace(first.model, prior=prior), first.plan, first.summary, first.tol)
        self.factors, self._scope = factors, scope

    def scope(self) -> Scope:
        return self._scope

    def solve(self) -> Posterior:
        return Product(self.factors)

    @cached_property
    def averager(self) -> Averager:
        targets = [found for each in self.factors if (found := each.target())]
        names = [name for _, each in targets for name in each]
        integrable = len(targets) == len(self.factors) and len(names) <= MAX_AXES
        product = ProductTarget([target for target, _ in targets], names)
        target = (lambda: product) if integrable else None
        return Averager(self.names, self.posterior, self.tolerance(len(self.names)), target)

    def law(self, text: str, expression: Expr) -> Law:
        if len(self.factors) > 1:
            return super().law(text, expression)
        [factor] = self.factors
        old_names = {parameter(new): parameter(old) for old, new in factor.uses.items()}
        return factor.inference.law(text, substitute(expression, old_names))


def _stand_in(each: Parameter, law: Law) -> Distribution:
    """A distribution over the same values that needs no other parameter, to look for poles in."""
    if not each.discrete:
        return plain("Uniform", *map(number, each.range))
    values = law.quantile(np.zeros(len(START_LEVELS), dtype=int), START_LEVELS)
    return atoms(values, np.ones(len(values))).distribution


def across(
    text: str, model: Model, labels: pl.DataFrame, inference_of: Callable[[int], Inference]
) -> Across:
    """The posterior that answers `text`. `inference_of` takes a group's position."""
    scope = _GroupScope(model.using, single=model.scope(), labels=labels)
    used = read_expression(text, scope).parameters
    factors = []
    for position, names in scope.named.items():
        uses = {old: new for old, new in names.items() if new in used}
        if uses:
            factors.append(Factor(inference_of(position), uses))
        try:
            inference_of(position).posterior  # noqa: B018
        except InferenceError as error:
            raise InferenceError(f"Group {titles(labels[position])[0]!r}: {error}") from None
    if not factors:
        raise ModelError(f"{text!r} depends on no group. Name one, as in {model.names[0]}[label].")
    return Across(factors, scope)
