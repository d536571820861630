"""Questions that name groups, such as `p[B] / p[A] - 1`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

from bayesfold.beliefs.groups.product import Factor, Product, ProductTarget
from bayesfold.beliefs.inference import Inference
from bayesfold.eliminate.exact import Exact, Shares
from bayesfold.errors import DataError, InferenceError, ModelError
from bayesfold.integrate.posterior import Posterior
from bayesfold.integrate.problem import MAX_AXES
from bayesfold.laws.law import Law
from bayesfold.model.expression import Expr, parameter, substitute
from bayesfold.model.model import Model, read_expression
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
