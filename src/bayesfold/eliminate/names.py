"""From `theta[school]` to one parameter a label: `theta[A]`, `theta[B]` and so on."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesfold.arrays import Ints
from bayesfold.errors import suggestion
from bayesfold.model.distributions import Distribution
from bayesfold.model.expression import Expr, parameter, substitute
from bayesfold.model.prior import Parameter
from bayesfold.model.reader import Scope
from bayesfold.model.syntax import Phrase, Word
from bayesfold.observations.columns import as_labels
from bayesfold.observations.label_rule import as_text, located
from bayesfold.observations.labels import in_order, number_groups

if TYPE_CHECKING:
    import polars as pl


@dataclass(frozen=True, eq=False)
class Index:
    """A column's distinct `labels`, sorted, and the position there of each line of a summary."""

    labels: pl.Series
    codes: Ints

    @classmethod
    def of(cls, table: pl.DataFrame, name: str) -> Index:
        distinct, codes = table, np.arange(len(table))
        if table.width > 1:
            distinct, codes = number_groups({name: table[name]})
        order = in_order(distinct)
        return cls(distinct.to_series().gather(order), np.argsort(order)[codes])

    @cached_property
    def positions(self) -> dict[str, int]:
        """By each label's text."""
        return {text: n for n, text in enumerate(as_text(self.labels).to_list())}

    def spelt(self, label: str | None) -> str | None:
        """The text of the label that this one is the same as, if there is one."""
        if label is None or label in self.positions:
            return label
        [at] = located(as_labels(self.labels.name, [label]), self.labels)
        return None if at < 0 else list(self.positions)[at]

    def names(self, stem: str) -> list[str]:
        return [f"{stem}[{text}]" for text in self.positions]


@dataclass
class LabelScope(Scope):
    """Reads `name[label]` for each of `families`: an index, and an expression in indexed leaves.

    Labels are looked up when they are asked for, since there may be very many.
    """

    families: Mapping[str, tuple[Index, Expr]] = field(default_factory=dict)
    leaves: Callable[[str, str], Mapping[Expr, Expr]] = lambda column, label: {}

    def free(self, word: Word, phrase: Phrase) -> Expr:
        if word.value not in self.families:
            return super().free(word, phrase)
        index, meaning = self.families[word.value]
        if (label := index.spelt(word.label)) is not None:
            return substitute(meaning, self.leaves(index.labels.name, label))
        names = index.names(word.value)
        remedy = f" Write {names[0]}, for example." if names else " Update the belief first."
        problem = f"no row has {index.labels.name} {word.label!r}"
        if word.label in (None, index.labels.name):
            problem = f"{word.spelling} is one value for each {index.labels.name}"
        raise phrase.error(f"{problem}.{suggestion(word.full, names) or remedy}")


def written_out(each: Parameter, leaves: Mapping[Expr, Expr]) -> Parameter:
    """The scalar parameter for one label. `leaves` maps the indexed leaves to that label's."""
    name = leaves[parameter(each.name)].value
    return replace(each, name=name, index=None, distribution=_rewritten(each.distribution, leaves))


def _rewritten(part: Any, leaves: Mapping[Expr, Expr]) -> Any:
    if isinstance(part, Expr):
        return substitute(part, leaves)
    if isinstance(part, tuple):
        return tuple(_rewritten(each, leaves) for each in part)
    if isinstance(part, dict):
        return {key: _rewritten(each, leaves) for key, each in part.items()}
    if not isinstance(part, Distribution):
        return part
    whole: Any = part  # every distribution is a dataclass
    return replace(
        whole, **{f.name: _rewritten(getattr(whole, f.name), leaves) for f in fields(whole)}
    )
