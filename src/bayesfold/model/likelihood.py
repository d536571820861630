"""The likelihood: observed columns with their distributions.

It is written in terms of the prior's names, whether those are parameters or definitions, so it
stays the same, and so do summaries of rows, when only the prior changes.
"""

import inspect
from annotationlib import Format
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from bayesfold.errors import ModelError, suggestion
from bayesfold.model.builder import Builder
from bayesfold.model.correlated import chain
from bayesfold.model.density import Normaliser
from bayesfold.model.distributions import Distribution
from bayesfold.model.expression import Expr, call, column, parameter, total
from bayesfold.model.external import UserFunction
from bayesfold.model.finite import Weighted
from bayesfold.model.functions import equal
from bayesfold.model.prior import Prior, copy_name
from bayesfold.model.reader import Reader, Scope
from bayesfold.model.syntax import Phrase, Statement, Word, statements


@dataclass(frozen=True)
class Coding:
    """A number made from a column of labels: the label's position in `labels`, or else -1."""

    column: str
    labels: tuple[str, ...]


@dataclass(frozen=True)
class Observed:
    """The column `name`, which expressions know as `value`.

    In an MvNormal, `distribution` is given the columns before it, and `alone` is not.
    """

    name: str
    value: Expr
    distribution: Distribution
    place: str
    alone: Distribution | None = None


@dataclass(frozen=True)
class Likelihood:
    """`log_density` is one row's, and is right where the observed values meet their conditions.

    Its column leaves are the names in `numbers` and the keys of `codings`. `readings` pairs an
    index with other columns through which it is read, as "team" with ("home",).
    """

    text: str | None
    function: Callable[..., Any] | None
    observed: tuple[Observed, ...]
    log_density: Expr
    numbers: tuple[str, ...]
    codings: Mapping[str, Coding]
    definitions: Mapping[str, Expr]
    lines: tuple[str, ...]
    constants: frozenset[str] = frozenset()
    readings: tuple[tuple[str, tuple[str, ...]], ...] = ()

    @property
    def discrete(self) -> bool:
        """Whether it is a probability, and so at most 1."""
        supports = (each.distribution.support for each in self.observed)
        return self.function is None and all(support.discrete for support in supports)


@dataclass
class _LikelihoodScope(Scope):
    numbers: dict[str, None] = field(default_factory=dict)
    codings: dict[str, Coding] = field(default_factory=dict)
    indexes: dict[str, int] = field(default_factory=dict)  # how many columns each has
    readings: dict[tuple[str, tuple[str, ...]], None] = field(default_factory=dict)

    def free(self, word: Word, phrase: Phrase) -> Expr:
        indexed = [name for name in self.known if name.partition("[")[0] == word.value]
        for name in indexed:
            index, leaf = name.partition("[")[2][:-1], self.known[name]
            if self.indexes.get(index) == len(word.parts) and leaf.parameters:
                self.readings[index, word.parts] = None
                return parameter(copy_name(leaf.value, word.parts))
        if indexed or word.label is not None:
            hint = suggestion(word.full, indexed or self.known)
            raise phrase.error(f"the prior does not declare {word.spelling}.{hint}")
        self.numbers[word.value] = None
        return column(word.value)

    def has_label(self, word: Word, label: str, phrase: Phrase) -> Expr:
        if word.full in self.known or word.label is not None:
            return super().has_label(word, label, phrase)
        return equal(self.coded(word.value, (label,), f"{word.value} is {label!r}"), 0)

    def coded(self, name: str, labels: tuple[str, ...], key: str) -> Expr:
        self.codings[key] = Coding(name, labels)
        return column(key)


def _stand_ins(prior: Prior) -> dict[str, Expr]:
    """The prior's names as leaves. A fixed number is written in, so that it does not hide sums."""
    return {
        name: meaning if meaning.is_number or not meaning.args else parameter(name)
        for name, meaning in prior.names.items()
    }


def read_likelihood(
    text: str, prior: Prior, using: Mapping[str, Any], normaliser: Normaliser
) -> Likelihood:
    scope = _LikelihoodScope(using, _stand_ins(prior), dict(prior.vectors))
    scope.indexes = {each.index: len(each.columns) for each in prior.parameters if each.columns}
    observed: list[Observed] = []
    definitions, lines = {}, []
    for statement in statements(text, "likelihood"):
        target, phrase = statement.target, statement.phrase
        name = target.value
        used = [*scope.numbers, *(coding.column for coding in scope.codings.values())]
        if statement.members or target.label is not None:
            raise phrase.error(f"only the prior can index a name. Write just {name} here.")
        if name in definitions and statement.is_random:
            raise phrase.error(
                f"{name} is worked out on an earlier line, but only a column can follow a "
                "distribution. Move the change into the family's arguments or, for a shift, pass "
                "a SciPy family, which takes loc, in `using=`."
            )
        if name in [*scope.known, *scope.vectors, *using, *used]:
            raise phrase.error(
                f"{name} is already a parameter, or is used on an earlier line. "
                "Rename it, or put this line first."
            )
        builder = Builder(Reader(phrase, scope), name, normaliser, observed=True)
        if statement.others:
            observed += _jointly_observed(statement, builder, scope)
            names = ", ".join(each.spelling for each in statement.targets)
            lines.append(f"{names} ~ {builder.spelled(phrase.tree)}")
            continue
        if not statement.is_random:
            scope.known[name] = definitions[name] = builder.reader.expression(phrase.tree)
            lines.append(f"{target.spelling} = {phrase.spelling(phrase.tree)}")
            continue
        law = builder.distribution(phrase.tree, outermost=True)
        if name in scope.numbers or not law.proper:
            raise phrase.error(
                f"{name} needs a proper distribution that does not use {name} itself. "
                "A flag for Censored goes in a column of its own."
            )
        if isinstance(law, Weighted) and law.labels:
            value = scope.coded(name, law.labels, f"position of {name}")
        else:
            value = scope.free(target, phrase)
        observed.append(Observed(name, value, law, phrase.place))
        lines.append(f"{target.spelling} ~ {builder.spelled(phrase.tree)}")
    if text.strip() and not observed:
        raise ModelError("likelihood, line 1: no column is observed. Write `column ~ Family(...)`.")
    log_density = total(each.distribution.log_inside(each.value) for each in observed)
    return Likelihood(
        text,
        None,
        tuple(observed),
        log_density,
        tuple(scope.numbers),
        scope.codings,
        definitions,
        tuple(lines),
        frozenset(scope.constants),
        tuple(scope.readings),
    )


def _jointly_observed(
    statement: Statement, builder: Builder, scope: _LikelihoodScope
) -> Iterator[Observed]:
    targets, phrase = statement.targets, statement.phrase
    laws = chain(statement, builder, [column(each.value) for each in targets])
    for target, (law, alone) in zip(targets, laws, strict=True):
        if target.label is not None or target.value in [*scope.known, *scope.numbers]:
            raise phrase.error(f"{target.spelling} must be a column that nothing has used before.")
        yield Observed(target.value, scope.free(target, phrase), law, phrase.place, alone)


def wrap_function(function: Callable[..., Any], prior: Prior) -> Likelihood:
    """A likelihood whose log density is a function of parameters and columns, matched by name."""
    try:
        plain = getattr(function, "pyfunc", function)
        signature = inspect.signature(plain, annotation_format=Format.STRING).parameters.values()
    except TypeError, ValueError:
        raise ModelError("log_likelihood must be a function with named arguments.") from None
    members = {b: [f"{b}[{label}]" for label in labels] for b, labels in prior.vectors.items()}
    known = {
        n if n.partition("[")[0] in members else n.partition("[")[0]: x
        for n, x in _stand_ins(prior).items()
    }
    named = [p for p in signature if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    names = tuple(p.name for p in named if p.default is p.empty or p.name in known)
    columns = tuple(name for name in names if name not in known and name not in members)
    if not columns:
        raise ModelError(
            "log_likelihood takes no column. Name one of its arguments after a column."
        )
    spelled = tuple(each for name in names for each in members.get(name, [name]))
    wrapped = UserFunction("log_likelihood", function, spelled, by_keyword=True)
    log_density = call(wrapped, *[known.get(name) or column(name) for name in spelled])
    line = f"{getattr(function, '__name__', 'log_likelihood')}({', '.join(names)})"
    return Likelihood(None, function, (), log_density, columns, {}, {}, (line,))
