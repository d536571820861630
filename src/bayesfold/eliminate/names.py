"""From `theta[school]` to one parameter a label: `theta[A]`, `theta[B]` and so on."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from bayesfold.arrays import Ints
from bayesfold.errors import DataError, suggestion
from bayesfold.model.distributions import rewritten
from bayesfold.model.expression import Expr, parameter, substitute
from bayesfold.model.model import Model
from bayesfold.model.prior import Parameter
from bayesfold.model.reader import Scope
from bayesfold.model.syntax import Phrase, Word
from bayesfold.observations.columns import as_labels
from bayesfold.observations.label_rule import located
from bayesfold.observations.labels import in_order, number_groups, titles, united

if TYPE_CHECKING:
    import polars as pl

SUGGESTED_FROM = 2_000  # labels compared with a mistaken one; more would take seconds


@dataclass(frozen=True, eq=False)
class Index:
    """The distinct `labels` of some columns, sorted.

    For each set of columns that it is read through, `codes` has the position there of each line of
    a summary.
    """

    labels: pl.DataFrame
    codes: Mapping[tuple[str, ...], Ints]

    @classmethod
    def of(
        cls, table: pl.DataFrame, columns: tuple[str, ...], read: list[tuple[str, ...]]
    ) -> Index:
        pooled, codes = None, {}
        for names in read:
            own = table if list(names) == table.columns else table[list(names)]
            own = own if names == columns else own.rename(dict(zip(names, columns, strict=True)))
            codes[names] = np.arange(len(own))
            if own.width < table.width and len(own):
                own, codes[names] = number_groups(own.to_dict())
            if pooled is None or not len(pooled):
                pooled = own
            else:
                pooled, position = united(pooled, own)
                codes[names] = position[codes[names]]
        assert pooled is not None
        order = in_order(pooled)
        ranks = np.argsort(order)
        pooled = pooled[order] if (np.diff(order) < 0).any() else pooled
        return cls(pooled, {names: ranks[each] for names, each in codes.items()})

    @cached_property
    def positions(self) -> dict[str, int]:
        """By each label's text."""
        return {text: n for n, text in enumerate(titles(self.labels).to_list())}

    def spelt(self, word: Word) -> str | None:
        """The text of the label that the one in brackets is the same as, if there is one."""
        if word.label is None or word.label in self.positions:
            return word.label
        parts, same = word.parts if self.labels.width > 1 else [word.label], True
        for labels, part in zip(self.labels, parts, strict=False):
            distinct = labels.unique(maintain_order=True)
            [at] = located(as_labels(labels.name, [part]), distinct)
            same &= (labels == distinct[int(at)]).to_numpy() & (at >= 0) if len(labels) else False
        found = np.any(same) and len(parts) == self.labels.width
        return list(self.positions)[np.argmax(same)] if found else None

    def names(self, stem: str) -> list[str]:
        return [f"{stem}[{text}]" for text in self.positions]


class Indexes(dict[str, Index]):
    """Each of a model's indexes, such as "school" or "batch, cask", for a summary's `labels`."""

    def __init__(self, model: Model, labels: pl.DataFrame | None) -> None:
        self.parameters = {each.name: each for each in model.prior.parameters}
        read: dict[tuple[str, ...], dict[tuple[str, ...], None]] = {}
        for each in self.parameters.values():
            if each.columns and set(each.columns) <= set(model.indexes):
                read.setdefault(self.declared(each).columns, {})[each.columns] = None
        for columns, through in read.items():
            assert labels is not None
            self[", ".join(columns)] = Index.of(labels, columns, list(through))

    def declared(self, each: Parameter) -> Parameter:
        return self.parameters[each.original or each.name]

    def of(self, each: Parameter) -> Index:
        return self[self.declared(each).index]

    def size(self, index: str) -> int:
        return len(self[index].labels)

    def codes(self, each: Parameter) -> Ints:
        """Its label's position, for each line of the summary. Zero if no line reads it."""
        codes = self.of(each).codes
        return codes.get(each.columns, 0 * next(iter(codes.values())))

    def lineage(self, each: Parameter) -> dict[str, Ints]:
        """For it and each indexed parameter that it rests on: their label for each of its own."""
        found = {each.name: np.arange(self.size(each.index))}
        for parent in (self.parameters[name] for name in sorted(each.parents)):
            if not parent.columns:
                continue
            labels = found[each.name]
            if parent.index != each.index:
                own, labels = np.unique([self.codes(each), self.codes(parent)], axis=1)
                if len(own) > self.size(each.index):
                    label, *_ = self.of(each).labels.row(int(own[(np.diff(own) == 0).argmax()]))
                    raise DataError(
                        f"{each.place}: {each.title} depends on {parent.title}, but {each.index} "
                        f"{label!r} occurs with more than one {parent.index}. Give each a label of "
                        f"its own, or write {each.name}[{parent.index}, {each.index}]."
                    )
            found |= {name: codes[labels] for name, codes in self.lineage(parent).items()}
        return found


@dataclass
class LabelScope(Scope):
    """Reads `name[label]` for each of `families`: an index, and an expression in indexed leaves.

    Labels are looked up when they are asked for, since there may be very many.
    """

    families: Mapping[str, tuple[Index, Expr]] = field(default_factory=dict)
    stems: frozenset[str] = frozenset()
    moving: frozenset[str] = frozenset()

    def free(self, word: Word, phrase: Phrase) -> Expr:
        if word.value not in self.families:
            return super().free(word, phrase)
        index, meaning = self.families[word.value]
        if (label := index.spelt(word)) is not None:
            stems = meaning.parameters & self.stems
            return substitute(meaning, {parameter(s): parameter(f"{s}[{label}]") for s in stems})
        names, title = index.names(word.value)[:SUGGESTED_FROM], ", ".join(index.labels.columns)
        remedy = f" Write {names[0]}, for example." if names else " Update the belief first."
        problem = f"no row has {title} {word.label!r}"
        if word.tidy.label in (None, title):
            problem = f"{word.spelling} is one value for each {title}"
        elif names and meaning.parameters & self.moving:
            call = f'at({{"{title}": ...}}, "{word.value}[{title}]")'
            raise phrase.error(f"{problem}. For a time with no rows, use {call}, or predict.")
        raise phrase.error(f"{problem}.{suggestion(word.full, names) or remedy}")


def written_out(each: Parameter, leaves: Mapping[Expr, Expr]) -> Parameter:
    """The scalar parameter for one label. `leaves` maps the indexed leaves to that label's."""
    name = leaves[parameter(each.name)].value
    return replace(each, name=name, columns=(), distribution=rewritten(each.distribution, leaves))
