"""Labels that are probably slips of the pen for others, in the model or in rows to predict.

A comparison is simply false for any other label, so only the labels that rows have shown can
reveal a slip. A label that has not come yet is no slip unless one that has is nearly the same.
"""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from bayesfold.errors import DataError, ModelError
from bayesfold.observations.label_rule import among, as_text, located, remembered

if TYPE_CHECKING:
    import polars as pl

MIN_LETTERS = 4  # shorter words that differ by a letter are mostly codes, such as UK and US
MAX_LETTERS = 40  # a longer word is an identifier, and has many variants
MAX_DIGITS = 15  # a float holds no more
MAX_LABELS = 2_000  # among more than this, near ones are no rarity, and slow to look for

Words = tuple[str, ...]
Pairs = frozenset[tuple[str, str]]  # of a column and a label


def _words(label: str) -> Words:
    """Words, numbers and signs, without case, accents or separators."""
    if len(label) <= MAX_DIGITS and re.fullmatch(r"[+-]?\d*\.?\d+", label):
        return (repr(float(label)),)
    text = re.sub(r"[\u0300-\u036f]", "", unicodedata.normalize("NFD", label))
    text = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[^\W\d])-(?=\w)", " ", text)
    return tuple(re.findall(r"[^\W\d_]+|\d+|[^\s_]", text.casefold()))


def _variants(words: Words) -> Iterator[str]:
    """Near labels share one of these."""
    yield "".join(words)
    for n, word in enumerate(words):
        if word.isalpha() and MIN_LETTERS <= len(word) <= MAX_LETTERS:
            for at in range(len(word)):
                yield "".join((*words[:n], word[:at], word[at + 1 :], *words[n + 1 :]))


def _near(ours: Words, theirs: Words) -> bool:
    """Whether they differ at most by a letter that is dropped, added, changed or swapped."""
    if "".join(ours) == "".join(theirs):
        return [*filter(str.isdigit, ours)] == [*filter(str.isdigit, theirs)]
    differing = [pair for pair in zip(ours, theirs, strict=False) if pair[0] != pair[1]]
    if len(ours) != len(theirs) or len(differing) != 1:
        return False
    short, long = sorted(differing[0], key=len)
    at = next((n for n, letter in enumerate(short) if letter != long[n]), len(short))
    if len(short) < len(long):
        return short[at:] == long[at + 1 :]
    swapped = short[at : at + 2] == long[at : at + 2][::-1]
    return short[at + 1 + swapped :] == long[at + 1 + swapped :]


class Spellings:
    """Some labels, indexed so that the one near another is found at once."""

    def __init__(self, labels: Iterable[str]) -> None:
        self._index: dict[str, list[str]] = {}
        for label in sorted(labels):
            for variant in _variants(_words(label)):
                self._index.setdefault(variant, []).append(label)

    def near(self, label: str) -> str | None:
        words = _words(label)
        candidates = (each for v in _variants(words) for each in self._index.get(v, ()))
        return next((each for each in candidates if _near(words, _words(each))), None)


@dataclass(frozen=True)
class Vocabulary:
    """The labels that compared columns have shown.

    `close` are those that the model names, in its spelling, and those near them. The `others`
    are None once there are too many.
    """

    close: Pairs = frozenset()
    others: Pairs | None = frozenset()

    @classmethod
    def of(cls, named: Mapping[str, tuple[str, ...]], rows: Mapping[str, pl.Series]) -> Vocabulary:
        found = cls()
        for column, labels in named.items():
            found = found.merged(
                _vocabulary(rows[column].unique(maintain_order=True).alias(column), labels)
            )
        return found

    def merged(self, other: Vocabulary) -> Vocabulary:
        if other == self:
            return self
        others = None if self.others is None or other.others is None else self.others | other.others
        few = others is not None and len(others) <= MAX_LABELS
        return Vocabulary(self.close | other.close, others if few else None)

    def covers(self, column: str, label: str, named: tuple[str, ...]) -> bool:
        """Whether a row with this label would surely add nothing."""
        if (column, label) in self.close:
            return True
        if self.others is None:
            return Spellings(named).near(label) is None
        return (column, label) in self.others

    def shown(self, column: str) -> set[str]:
        return {label for name, label in self.close | (self.others or set()) if name == column}

    def refuse_slip(self, column: str, label: str, named: tuple[str, ...]) -> None:
        """Refuse a `label` of the model's that no row has had, if rows have had a near one."""
        close = {each for name, each in self.close if name == column}
        if label not in close and (meant := Spellings(close - set(named)).near(label)):
            raise ModelError(
                f"likelihood: no row has had {column} {label!r}. Did you mean {meant!r}? If they "
                f"are different labels, add rows that have {label!r}, or compare {column} with "
                "both."
            )


@remembered
def _vocabulary(distinct: pl.Series, named: tuple[str, ...]) -> Vocabulary:
    import polars as pl

    at = located(distinct, pl.Series(named))
    rest = as_text(distinct).filter(at < 0)
    # Near labels have the same digits, which rules out most identifiers quickly.
    digits = [re.sub("[^1-9]", "", label) for label in named]
    alike = rest.filter(rest.str.replace_all("[^1-9]", "").is_in(digits))
    close = {named[n] for n in at[at >= 0]} | set(filter(Spellings(named).near, alike))
    others = set(rest.head(MAX_LABELS + len(close) + 1)) - close
    return Vocabulary(*(frozenset((distinct.name, x) for x in s) for s in (close, others)))


def refuse_new_slips(labels: pl.Series, known: pl.Series) -> None:
    """Refuse any label to predict for that is new, but near one that is `known`."""
    if not 0 < len(known) <= MAX_LABELS:
        return
    distinct = labels.unique(maintain_order=True)
    if len(new := as_text(distinct).filter(~among(distinct, known))):
        spellings = Spellings(as_text(known))
        for label in new:
            if meant := spellings.near(label):
                raise DataError(
                    f"Column {labels.name}: no row has had the label {label!r}. Did you mean "
                    f"{meant!r}? If it is a new label, give it a less similar name: all new "
                    "labels have the same prediction."
                )
