"""The prior: parameters with their distributions, and names defined from them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from bayesfold.errors import ModelError, suggestion
from bayesfold.model.builder import Builder
from bayesfold.model.correlated import chain, correlations, partial_correlations
from bayesfold.model.density import Normaliser
from bayesfold.model.distributions import Distribution, plain, rewritten
from bayesfold.model.expression import Expr, number, parameter, substitute
from bayesfold.model.moving import Moving
from bayesfold.model.ranges import EVERYTHING, Range, range_of
from bayesfold.model.reader import Reader, Scope
from bayesfold.model.syntax import Phrase, Statement, Word, quoted, statements


@dataclass(frozen=True)
class Parameter:
    """`range` holds every value that it can take. `columns` index it, as in `theta[school]`.

    Where the likelihood reads `skill[team]` as `skill[home]`, that is a copy whose `original` is
    named. The integrators see only the originals.
    """

    name: str
    distribution: Distribution
    range: Range
    columns: tuple[str, ...]
    place: str
    spelled: str  # the distribution, with every argument's name
    original: str | None = None

    @property
    def index(self) -> str:
        return ", ".join(self.columns)

    @cached_property
    def log_inside(self) -> Expr:
        """Its log prior, within its support."""
        return self.distribution.log_inside(parameter(self.name))

    @cached_property
    def parents(self) -> frozenset[str]:
        """The parameters that its distribution reads."""
        read = self.distribution.log_density(parameter(self.name)).parameters - {self.name}
        steps = self.distribution.requirements() if self.moves else ()
        return read.union(*(each.value.parameters for each in steps))

    @property
    def moves(self) -> bool:
        return isinstance(self.distribution, Moving)

    @property
    def title(self) -> str:
        return quoted(self.name) + (f"[{self.index}]" if self.index else "")

    @property
    def discrete(self) -> bool:
        return self.distribution.support.discrete


@dataclass(frozen=True)
class Simplex:
    """`name ~ Dirichlet(...)`. Its parameters are `name[label]`, each with its Beta marginal."""

    name: str
    labels: tuple[str, ...]
    weights: tuple[float, ...]


@dataclass(frozen=True)
class Prior:
    """`names` maps every name as typed, such as `theta[school]`, to an expression in parameters.

    `lines` holds each statement as it was understood, by the name that it declares.
    """

    text: str
    parameters: tuple[Parameter, ...]
    names: Mapping[str, Expr]
    vectors: Mapping[str, tuple[str, ...]]
    simplex: Simplex | None
    lines: Mapping[str, str]

    @cached_property
    def ranges(self) -> dict[str, Range]:
        return {each.name: each.range for each in self.parameters}

    @property
    def improper(self) -> list[Parameter]:
        return [each for each in self.parameters if not each.distribution.proper]

    @property
    def moving(self) -> list[Parameter]:
        return [each for each in self.parameters if each.moves]

    def read_through(self, index: str, columns: tuple[str, ...]) -> Prior:
        """With a copy of each name that has this `index`, to be looked up in other `columns`."""
        own = [each for each in self.parameters if each.index == index and not each.original]
        leaves = {parameter(p.name): parameter(copy_name(p.name, columns)) for p in own}
        others = {each.name for each in self.parameters if each.columns and each not in own}
        for each in own:
            if each.moves:
                raise ModelError(
                    f"{each.place}: {each.title} moves in {index}, so it cannot be read as "
                    f"{each.name}[{', '.join(columns)}]. Name the same column in both places."
                )
            if each.parents & others:
                raise ModelError(
                    f"{each.place}: {each.title} depends on a parameter with another index, so it "
                    f"cannot be read as {each.name}[{', '.join(columns)}]. Add that parameter in "
                    "the likelihood instead."
                )
        copies = [
            replace(
                each,
                name=copy_name(each.name, columns),
                distribution=rewritten(each.distribution, leaves),
                columns=columns,
                original=each.name,
            )
            for each in own
        ]
        defined = {
            copy_name(name, columns): substitute(meaning, leaves)
            for name, meaning in self.names.items()
            if meaning.args and name.endswith(f"[{index}]")
        }
        return replace(
            self, parameters=(*self.parameters, *copies), names={**self.names, **defined}
        )


def copy_name(name: str, columns: tuple[str, ...]) -> str:
    return f"{name}@{', '.join(columns)}"


@dataclass
class _PriorScope(Scope):
    parameters: list[Parameter] = field(default_factory=list)
    ranges: dict[str, Range] = field(default_factory=dict)

    def free(self, word: Word, phrase: Phrase) -> Expr:
        hint = suggestion(word.full, self.known)
        raise phrase.error(
            f"{word.spelling} is not defined on an earlier line.{hint} "
            "A prior cannot use columns; they belong in the likelihood."
        )

    def claim(self, name: str, phrase: Phrase) -> None:
        taken = {known.partition("[")[0] for known in [*self.known, *self.using]}
        if name in taken:
            raise phrase.error(f"{name} is already defined. Give one of them another name.")

    def add(
        self, name: str, columns: tuple[str, ...], law: Distribution, spelled: str, at: Phrase
    ) -> None:
        ranges = self.ranges
        span = Range(range_of(law.support.low, ranges).low, range_of(law.support.high, ranges).high)
        self.parameters.append(Parameter(name, law, span, columns, at.place, spelled))
        ranges[name] = span
        self.known[f"{name}[{', '.join(columns)}]" if columns else name] = parameter(name)


def read_prior(
    text: str,
    using: Mapping[str, Any],
    normaliser: Normaliser,
    correlated: Mapping[str, tuple[str, ...]],
) -> Prior:
    """`correlated` has the variables of each name that an MvNormal takes for its correlations."""
    scope, lines, simplex = _PriorScope(using), {}, None
    for statement in statements(text, "prior"):
        target, phrase = statement.target, statement.phrase
        scope.claim(target.value, phrase)
        builder = Builder(Reader(phrase, scope), target.value, normaliser)
        if statement.members and (target.label is not None or not statement.is_random):
            raise phrase.error("braces declare coefficients, as in b{x1, x2} ~ Normal(0, 1).")
        if target.label == "":
            raise phrase.error(f"name a column in the brackets, as in {target.value}[group].")
        if statement.others:
            lines[target.value] = _declare_correlated(statement, builder, scope)
        elif statement.is_random and builder.name_of(phrase.tree) == "LKJ":
            lines[target.value] = _declare_matrix(statement, builder, scope, correlated)
        elif not statement.is_random:
            scope.known[target.full] = builder.reader.expression(phrase.tree)
            lines[target.value] = f"{target.spelling} = {phrase.spelling(phrase.tree)}"
        elif builder.name_of(phrase.tree) == "Dirichlet":
            simplex = _declare_simplex(statement, builder, scope)
            lines[target.value] = f"{target.spelling} ~ {builder.spelled(phrase.tree)}"
        else:
            lines[target.value] = _declare(statement, builder, scope)
        if simplex and len(scope.parameters) != len(simplex.labels):
            raise phrase.error(
                "a Dirichlet must be the only unknown in its model. Beside other parameters, "
                "build shares from Gammas: a ~ Gamma(1, 1); b ~ Gamma(1, 1); share = a / (a + b)."
            )
    return Prior(text, tuple(scope.parameters), scope.known, scope.vectors, simplex, lines)


def _declare(statement: Statement, builder: Builder, scope: _PriorScope) -> str:
    target, phrase = statement.target, statement.phrase
    law, spelled = builder.distribution(phrase.tree), builder.spelled(phrase.tree)
    if isinstance(law, Moving):
        _check_moving(statement, law, scope)
    if not statement.members:
        scope.add(target.value, target.parts, law, spelled, phrase)
        return f"{target.spelling} ~ {spelled}"
    if len(set(statement.members)) < len(statement.members):
        raise phrase.error("a column is listed twice in the braces. Remove one.")
    for member in statement.members:
        scope.add(f"{target.value}[{member}]", (), law, spelled, phrase)
    scope.vectors[target.value] = statement.members
    return f"{target.spelling}{{{', '.join(map(quoted, statement.members))}}} ~ {spelled}"


def _check_moving(statement: Statement, law: Moving, scope: _PriorScope) -> None:
    target, phrase = statement.target, statement.phrase
    if statement.members or target.label is None or len(target.parts) != 1:
        raise phrase.error(
            f"{law.name} needs one column of times, as in {target.value}[day] ~ {law.name}(...). "
            "For a series in each group, use by()."
        )
    read = Parameter(target.value, law, EVERYTHING, (), "", "").parents
    for each in scope.parameters:
        if each.columns and each.name in read:
            raise phrase.error(
                f"{law.name}'s arguments are each one value, so they cannot depend on "
                f"{each.title}. Add that in the likelihood instead."
            )
        if each.moves and each.columns != target.parts:
            raise phrase.error(
                f"{each.title} moves too, and a model has one column of times. Use {each.index}."
            )


def _declare_correlated(statement: Statement, builder: Builder, scope: _PriorScope) -> str:
    targets, phrase = statement.targets, statement.phrase
    laws = chain(statement, builder, [parameter(each.value) for each in targets])
    if statement.members or len({each.label for each in targets}) > 1:
        raise phrase.error("MvNormal's names share one index or have none, as in u[g], v[g].")
    spelled = builder.spelled(phrase.tree)
    for target, (law, _) in zip(targets, laws, strict=True):
        scope.claim(target.value, phrase)
        scope.add(target.value, target.parts, law, spelled, phrase)
    return f"{', '.join(each.spelling for each in targets)} ~ {spelled}"


def _declare_matrix(
    statement: Statement,
    builder: Builder,
    scope: _PriorScope,
    correlated: Mapping[str, tuple[str, ...]],
) -> str:
    name, phrase = statement.target.full, statement.phrase
    if statement.members or statement.target.label or name not in correlated:
        raise phrase.error(
            "LKJ is a prior for the correlations of an MvNormal. Give it a plain name, and use "
            "that, as in R ~ LKJ(2); u[g], v[g] ~ MvNormal([0, 0], [sd_u, sd_v], R)."
        )
    eta = builder.reader.expression(builder.arguments(phrase.tree)["eta"])
    if not (eta.is_number and 0 < eta.value < float("inf")):
        raise phrase.error("LKJ's eta must be a fixed, positive number, such as 2.")
    spelled = builder.spelled(phrase.tree)
    for partial, law in partial_correlations(name, correlated[name], eta).items():
        scope.add(partial, (), law, spelled, phrase)
    scope.known |= correlations(name, correlated[name])
    return f"{statement.target.spelling} ~ {spelled}"


def _declare_simplex(statement: Statement, builder: Builder, scope: _PriorScope) -> Simplex:
    name, phrase = statement.target.value, statement.phrase
    if statement.members or statement.target.label:
        raise phrase.error("a Dirichlet takes no index. For one a group, use by().")
    given = builder.labelled(builder.arguments(phrase.tree)["weights"])
    if not all(weight.is_number and 0 < weight.value < float("inf") for weight in given.values()):
        raise phrase.error("each of Dirichlet's weights must be a fixed, positive number.")
    weights = [float(weight.value) for weight in given.values()]
    for label, weight in zip(given, weights, strict=True):
        share = plain("Beta", number(weight), number(sum(weights) - weight))
        scope.add(f"{name}[{label}]", (), share, builder.spelled(phrase.tree), phrase)
    scope.vectors[name] = tuple(given)
    return Simplex(name, tuple(given), tuple(weights))
