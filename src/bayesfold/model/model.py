"""A checked model: a prior and a likelihood that fit together."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

from bayesfold.errors import ModelError
from bayesfold.model.correlated import correlated_names
from bayesfold.model.dates import dated_names
from bayesfold.model.density import Normaliser
from bayesfold.model.distributions import Requirement, ordered_ends
from bayesfold.model.expression import Expr, parameter, substitute, total, walk
from bayesfold.model.external import UserFunction
from bayesfold.model.finite import Weighted
from bayesfold.model.functions import where
from bayesfold.model.likelihood import Likelihood, read_likelihood, wrap_function
from bayesfold.model.prior import Prior, read_prior
from bayesfold.model.ranges import Range, range_of
from bayesfold.model.reader import Reader, Scope
from bayesfold.model.syntax import phrase
from bayesfold.model.validity import Witness, describe, find_witness, proven

# Keeps what depends only on a model, never on its rows, for the few that were used last.
once_a_model = lru_cache(maxsize=16)


@dataclass(frozen=True, eq=False)
class Model:
    """`row_requirements` are the arguments that can be judged only once rows arrive."""

    prior: Prior
    likelihood: Likelihood
    using: Mapping[str, Any]
    row_requirements: tuple[Requirement, ...] = ()

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(each.name for each in self.prior.parameters)

    @cached_property
    def indexes(self) -> tuple[str, ...]:
        """The columns whose labels index parameters."""
        indexed = [each for each in self.prior.parameters if each.columns]
        if copied := {each.original for each in indexed} - {None}:
            # An index such as `team` need not be a column, if it is only read through others.
            read = self.inline(self.likelihood.log_density).parameters
            read = read.union(*(p.parents for p in indexed if p.name in read))
            indexed = [each for each in indexed if each.name not in copied - read]
        return tuple(dict.fromkeys(name for each in indexed for name in each.columns))

    @cached_property
    def dates(self) -> frozenset[str]:
        """The parameters, definitions and columns that the text shows to be dates."""
        return dated_names(self.prior.text, self.likelihood.text or "", self.using)

    @cached_property
    def _definitions(self) -> dict[Expr, Expr]:
        return {parameter(name): value for name, value in self.prior.names.items() if value.args}

    @cached_property
    def ranges(self) -> dict[str, Range]:
        """Bounds for every leaf that the likelihood takes from the prior."""
        known = self.prior.ranges
        return known | {
            leaf.value: range_of(value, known) for leaf, value in self._definitions.items()
        }

    def inline(self, expression: Expr) -> Expr:
        """Write out the prior's definitions, which a likelihood's expressions treat as leaves."""
        return substitute(expression, self._definitions)

    def scope(self) -> Scope:
        """The names that a question may use."""
        defined = self.likelihood.definitions.items()
        known = {name: self.inline(value) for name, value in defined if not value.columns}
        return Scope(self.using, known | dict(self.prior.names), dict(self.prior.vectors))


def read_expression(text: str, scope: Scope) -> Expr:
    parsed = phrase(text)
    return Reader(parsed, scope).expression(parsed.tree)


def is_opaque(*expressions: Expr) -> bool:
    """Whether they call a user's function, which may be slow, and unsafe far out or in threads."""
    return any(isinstance(node.value, UserFunction) for node in walk(*expressions))


def build_model(
    prior_text: str,
    likelihood_text: str | None,
    function: Callable[..., Any] | None,
    using: Mapping[str, Any],
    normaliser: Normaliser,
) -> Model:
    if likelihood_text is not None and function is not None:
        raise ModelError("Give a likelihood text or a log_likelihood function, not both.")
    text = "" if likelihood_text is None else likelihood_text
    correlated = correlated_names((prior_text, "prior"), (text, "likelihood"))
    prior = read_prior(prior_text, using, normaliser, correlated)
    for each in prior.parameters:
        for requirement in [*each.distribution.requirements(), ordered_ends(each.distribution)]:
            _check(requirement, prior, each.place)
    if function is not None:
        return Model(prior, wrap_function(function, prior), using)
    likelihood = read_likelihood(text, prior, using, normaliser)
    for index, columns in likelihood.readings:
        prior = prior.read_through(index, columns)
    model = Model(prior, likelihood, using)
    _check_simplex(model)
    return _check_likelihood(model)


def _check_likelihood(model: Model) -> Model:
    later, watched = [], []
    for observed in model.likelihood.observed:
        requirements = observed.distribution.requirements()
        # Ends that parameters put in the wrong order just leave no room for the row.
        if not (ends := ordered_ends(observed.distribution)).value.parameters:
            requirements.append(ends)
        for typed in requirements:
            requirement = replace(typed, value=model.inline(typed.value))
            if typed.value.parameters and is_opaque(requirement.value):
                closed = replace(typed.allowed, open_low=False)
                watched.append(where(closed.contains(typed.value), 0, math.nan))
            elif not requirement.value.columns:
                if not model.prior.simplex:
                    _check(requirement, model.prior, observed.place)
            elif not (
                typed.value.parameters and proven(requirement, model.prior.ranges, model.prior)
            ):
                later.append(requirement)
    log_density = total([model.likelihood.log_density, *watched])
    likelihood = replace(model.likelihood, log_density=log_density)
    return replace(model, likelihood=likelihood, row_requirements=tuple(later))


def _check(requirement: Requirement, prior: Prior, place: str) -> None:
    if proven(requirement, prior.ranges, prior) or is_opaque(requirement.value):
        return
    if witness := find_witness(requirement, prior):
        raise invalid_argument(requirement, witness, prior, place)


def invalid_argument(
    requirement: Requirement, witness: Witness, prior: Prior, place: str
) -> ModelError:
    problem = describe(requirement, witness)
    culprits = [each for each in prior.parameters if each.name in witness.point]
    if not culprits:
        return ModelError(f"{place}: {problem}.")
    first, allowed = culprits[0], requirement.allowed
    if requirement.value is not parameter(first.name):
        remedy = (
            "Narrow the prior, or use exp(...) for a positive value or logistic(...) for a chance."
        )
        return ModelError(f"{place}: {problem}, which the prior allows. {remedy}")
    example = "Beta(1, 1)" if allowed.high.value == 1 else "HalfNormal(1)"
    kind = "negative values" if witness.value < 0 else "invalid values"
    return ModelError(
        f"{first.place}: {first.title} ~ {first.spelled} allows {kind}: {problem} ({place}). "
        f"Try {'DiscreteUniform(1, 100)' if allowed.whole else example}, or Truncated(...)."
    )


def _check_simplex(model: Model) -> None:
    if model.prior.simplex is None:
        return
    shares = tuple(map(parameter, model.names))
    for observed in model.likelihood.observed:
        law = observed.distribution
        if not (isinstance(law, Weighted) and law.labels and law.weights == shares):
            name = model.prior.simplex.name
            raise ModelError(f"{observed.place}: a Dirichlet prior needs Categorical({name}).")
