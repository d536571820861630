"""What sets a summary row apart to the eye: its wording, or a cell unlike the rest of a column."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from bayesfold.arrays import Ints
from bayesfold.observations.words import MISSING_WORDS

if TYPE_CHECKING:
    import polars as pl

LABEL_LENGTH = 60  # a longer cell is a remark

_EITHER = (
    "all|overall|combined|pooled|everyone|both|aggregate|global|result|summary|alle|ergebnis|"
    "ensemble|tous|toutes|todos|todas|tutti|alla|все|全体|全部|전체"
)

# Regular expressions for whole words in lower case, by the statistic that they announce.
WORDS = {
    "sum": (
        r"(?:grand|sub|sous)? ?tot(?:als?|ale|ales|ali|aal|alt|aux)?|eindtotaal|sums?|ytd|"
        r"(?:ins)?gesamt\w*|\w*summe|zusammen|somme|suma|soma|somma|summa|som|i alt|yhteensä|"
        r"razem|ogółem|celkem|spolu|összesen|ukupno|toplam|jumlah|tổng|итого?|всего|сумма|разом|"
        rf"σύνολο|∑|المجموع|[合总總小][计計]|합계|총계|{_EITHER}"
    ),
    "mean": (
        r"means?|averages?|avg|mittel(?:wert)?|durchschnitt|ø|moyenne|m[eé]dia|promedio|"
        rf"gemiddelde?|medel\w*|gennemsnit|keskiarvo|średnia|průměr|среднее|平均值?|평균|{_EITHER}"
    ),
    "median": r"m[eé]dian[ae]?",
    "standard deviation": r"sd|std|st(?:d|andard)?[ .]*dev\w*|standardabweichung|[eé]cart.type",
    "minimum": r"min|minimum|lowest",
    "maximum": r"max|maximum|highest",
    "count": r"count|anzahl|nombre",
}
UNMISTAKABLE = re.compile(r"grand.?totals?|gesamt(?:ergebnis|summe)|total g[eé]n[eé]ral|.*:")
CLOSING_WORDS = ("total", "all", "overall", "mean", "average")
MANY_NAMES = 6  # more than a scale such as none, partial, total has steps
ANY_WORD = "|".join(WORDS.values())


@dataclass(frozen=True)
class Mark:
    """The `rows` that stand out alike in one column. `label` is the first one's cell.

    They are `odd` if they have a blank among filled cells, or a word among numbers or dates.
    `named` lists the statistics that their wording announces, and `among_categories` says that
    the column's other labels repeat. `closes_list` is for a plain Total or Mean below many names.
    """

    rows: Ints
    column: int
    label: str
    odd: bool
    blank: bool = False
    named: tuple[str, ...] = ()
    among_categories: bool = False
    closes_list: bool = False

    @property
    def certain(self) -> bool:
        """Whether this is a total or an average whatever its figures are."""
        return bool({"sum", "mean"} & set(self.named)) and (
            (self.odd and self.column == 0) or bool(UNMISTAKABLE.fullmatch(self.label.lower()))
        )


def marks_in(text: pl.DataFrame) -> Iterator[Mark]:
    """Yield the marks in a table of unpadded text, column by column."""
    for column, cells in enumerate(text):
        if cells.cast(float, strict=False).is_finite().fill_null(False).all():
            continue
        lower = cells.str.to_lowercase()
        blank = (lower.is_in(MISSING_WORDS) & (lower != "none")).to_numpy()
        digits = lower.str.contains(r"\d").to_numpy()
        wordy = ~blank & ~digits
        named = np.zeros(len(cells), bool)
        for word, rows in _worded(lower).items():
            named[rows] = True
            others = np.delete(np.arange(len(cells)), rows)
            odd = digits[others].sum() > wordy[others].sum()
            statistics = tuple(name for name, words in WORDS.items() if re.fullmatch(words, word))
            repeat = not odd and cells[others].n_unique() < len(others)
            closes = rows == [len(others)] and len(others) >= MANY_NAMES and not repeat
            closes = closes and not column and lower[-1] in CLOSING_WORDS
            label = cells[rows[0]]
            yield Mark(np.array(rows), column, label, odd, False, statistics, repeat, closes)
        for unlike, usual in (wordy & ~named, digits), (blank, ~blank):
            if 0 < unlike.sum() < usual.sum():
                label = cells[int(unlike.argmax())]
                yield Mark(np.flatnonzero(unlike), column, label, True, unlike is blank)


def _worded(cells: pl.Series) -> dict[str, list[int]]:
    """Return the rows whose cell begins or ends with each summary word."""
    found: dict[str, list[int]] = {}
    words = {}
    for row, cell in enumerate(cells.to_list()):
        if cell not in words:
            parts = re.findall(r"[^\W\d_]+|∑", cell) if len(cell) <= LABEL_LENGTH else []
            ends = [" ".join(parts), *parts[:1], *parts[-1:]]
            words[cell] = next((end for end in ends if re.fullmatch(ANY_WORD, end)), "")
        if word := words[cell]:
            found.setdefault(word, []).append(row)
    return found
