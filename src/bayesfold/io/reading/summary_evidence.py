"""Whether a row sums up others, judged by the odds against a coincidence.

A figure that equals a statistic of other rows is evidence, in bits: the less likely an observation
was to hit it, the more. A plain row needs a great deal. One that is marked, by a word such as
"Total" or by a cell unlike the rest of its column, needs little. Rows with the same mark are judged
together, so a label that is merely a category gathers evidence against.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesfold.arrays import Flags, Floats, Ints
from bayesfold.io.reading.cells import spelled
from bayesfold.io.reading.summary_marks import Mark, marks_in

if TYPE_CHECKING:
    import polars as pl

PLAIN_BITS = 12.0  # for a row with no mark: odds of 4,000 to 1
SHAPE_BITS = {
    "sum": 3.0,
    "mean": 7.0,
}  # for a blank in the first column; twice that for one in another
WORD_BITS = 0.5  # for a row that names its statistic: anything but a trivial match
TIE_BITS = 5.0  # for Min or Max, who may be people with the same score as another
ODD_WORD_BITS = 1.5  # for any word among numbers or dates
CATEGORY_BITS = 2.0  # more, where the other labels of the column repeat
FEWEST_TERMS = 1.5  # effective terms, as Kish counts them, in the sum of a row with no mark
MOST_TERMS = 8  # in heavy tails, a value as large as many others together is not so rare
DESCRIPTIONS: dict[str, list[Callable[[Floats], Any]]] = {
    "median": [np.median],
    "standard deviation": [np.std, partial(np.std, ddof=1)],
    "minimum": [np.min],
    "maximum": [np.max],
    "count": [len],
}


@dataclass(frozen=True)
class Window:
    """A file's rows from number `start`: their first `cells` as text, and the needed `numbers`.

    `numbers` is rows by columns, and `before` holds its `moments` over all the earlier rows.
    """

    cells: pl.DataFrame
    numbers: Floats
    start: int
    before: Floats
    place: Callable[[int], str]


def moments(columns: Sequence[Floats]) -> Floats:
    """Return each column's count, sum and sum of squares, as three rows."""
    found = np.zeros((3, len(columns)))
    with np.errstate(all="ignore"):
        for at, values in enumerate(columns):
            if np.isnan(total := values.sum()):
                values = values[~np.isnan(values)]
                total = values.sum()
            found[:, at] = len(values), total, np.einsum("i,i", values, values)
    return found


def find_summary(window: Window, size: int, totals: Floats) -> str | None:
    """Describe a summary row, if there is one. The file has `size` rows, with these `moments`."""
    with np.errstate(all="ignore"):
        rows = _Rows(window, size, totals)
        for row, label, statistic in rows.summaries():
            subject = f"the row labelled {label!r}" if label else "this row"
            return f"{window.place(row)}: {subject} looks like the {statistic} of other rows"
    return None


class _Rows:
    """A window's cells as `text` and as `values`, both rows by columns."""

    def __init__(self, window: Window, size: int, totals: Floats) -> None:
        import polars as pl

        self.text = window.cells.select(pl.all().fill_null("").str.strip_chars())
        height = self.text.height
        cells = pl.concat(self.text.get_columns())
        point, comma = (spelled(cells, mark).reshape(-1, height).T for mark in ".,")
        unused = np.where(np.isfinite(comma).sum(0) > np.isfinite(point).sum(0), comma, point)
        distinct = {each.tobytes(): each for each in unused.T if np.isfinite(each).sum() > 1}
        for each in window.numbers.T:
            distinct.pop(each.tobytes(), None)
        self.values = np.column_stack([window.numbers, *distinct.values()])
        # A row that lacks a needed number is never counted, so it can do no harm.
        self.counted: Flags = np.all(~np.isnan(window.numbers), axis=1)
        # The unused columns are known only inside the window.
        self.before, self.after = (
            np.column_stack([known, np.full((3, len(distinct)), np.nan if rows else 0.0)])
            for known, rows in [
                (window.before, window.start),
                (
                    totals - window.before - moments(list(window.numbers.T)),
                    size - window.start - height,
                ),
            ]
        )
        position = window.start + np.arange(height)
        self.search_bits = np.where((position == 0) | (position == size - 1), 0, np.log2(size))
        self.ends_file = window.start + height == size
        self.steps = _steps(self.values)
        self.numbering = np.array((np.diff(self.values, axis=0) == 1).all(axis=0))
        self.numbering[: window.numbers.shape[1]] = False

    def summaries(self) -> Iterator[tuple[int, str, str]]:
        """Yield the position, label and statistic of each row that is no observation."""
        marks, marked = list(marks_in(self.text)), np.zeros(self.text.height, bool)
        for mark in marks:
            marked[mark.rows] = True
        for mark in marks:
            rows = mark.rows[self.counted[mark.rows]]
            if rows.size and (statistic := self._judged(mark, rows, marked)):
                yield int(rows[0]), mark.label, statistic
        # In a series that doubles, every row is the sum of those before it.
        halves = [np.roll(self.values, shift, axis=0) * 2 == self.values for shift in (1, -1)]
        rows = np.flatnonzero(self.counted & ~np.hstack(halves).any(axis=1))
        x = self.values[rows]
        above, _, rest = self._whole_spans(np.zeros_like(marked), rows)
        for span in above, rest:
            bits = self._sum_bits(x, span, 0.0)
            # Many digits are no evidence if the sum is one term, or of terms that cancel.
            bits[span[1] ** 2 <= FEWEST_TERMS * span[2]] = np.nan
            for row in rows[self._joined(bits) >= PLAIN_BITS + self.search_bits[rows]]:
                yield int(row), "", "sum"

    def _judged(self, mark: Mark, rows: Ints, marked: Flags) -> str | None:
        """Return the statistic that the marked rows hold, if the evidence is enough."""
        if mark.certain or (mark.closes_list and self.ends_file):
            return mark.named[0] if len(mark.named) == 1 else "summary"
        own = np.isin(np.arange(len(marked)), mark.rows)
        lone_gap = mark.blank and mark.column > 0 and len(rows) == 1
        search = self.search_bits[rows[0]] if len(rows) == 1 else len(rows) ** 0.5
        for statistic in dict.fromkeys([*mark.named, *SHAPE_BITS]):
            named = statistic in mark.named
            if statistic == "mean" and not named and search:
                continue  # too many observations are near the mean
            if named:
                tie = statistic in ("minimum", "maximum") and not mark.odd
                needed = TIE_BITS if tie else WORD_BITS
            elif mark.odd and not mark.blank:
                needed = ODD_WORD_BITS
            else:
                needed = SHAPE_BITS[statistic] * (2 if lone_gap else 1)
            if mark.among_categories:
                needed += CATEGORY_BITS * (1 if statistic == "sum" else 2)
            if mark.among_categories or not (named and statistic == "sum"):
                needed += search
            for bits in self._comparisons(statistic, rows, own, marked, named):
                # A grand total may share its mark with the subtotals, but no other row may miss.
                missed = (~(bits >= 0).any(axis=1)).sum()
                if missed <= (len(rows) > 2) and self._joined(bits).sum() >= needed:
                    return statistic
        return None

    def _comparisons(
        self, statistic: str, rows: Ints, own: Flags, marked: Flags, named: bool
    ) -> Iterator[Floats]:
        """Yield the bits, rows by columns, for each set of other rows that they may describe."""
        x, spans = self.values[rows], self._runs(own, rows)
        for apart in (own, marked) if (marked != own).any() else (own,):
            above, below, rest = self._whole_spans(apart, rows)
            spans += [above, below]
            if statistic == "sum":
                spans.append(rest)
                if 1 < len(rows) <= (~apart).sum() / 2:  # subtotals, in whatever order
                    together = self._sum_bits(x.sum(axis=0, keepdims=True), rest[:, :1], 0.0)
                    yield np.where(together >= PLAIN_BITS / 2, together, -np.inf)
            elif statistic != "mean":
                for each in self._described(statistic, apart):
                    yield self._near_bits(x, each, rest)
        for span in spans:
            if statistic == "sum":
                # Figures are rounded for show, and a total may be older or wider than the rows.
                loose = named and len(rows) == 1 and not self.search_bits[rows[0]]
                yield self._sum_bits(x, span, np.sqrt(span[0]) * named, loose)
            elif statistic == "mean":
                yield self._near_bits(x, span[1] / span[0], span)

    def _described(self, statistic: str, apart: Flags) -> list[Floats]:
        columns = [each[np.isfinite(each)] for each in self.values[~apart].T]
        return [
            np.array([describe(each) if len(each) > 1 else np.nan for each in columns])
            for describe in DESCRIPTIONS[statistic]
        ]

    @cached_property
    def _terms(self) -> Floats:
        known = np.isfinite(self.values)
        return np.where(known, [known, self.values, self.values**2], 0.0)

    def _running(self, apart: Flags) -> Floats:
        """The moments of the rows above each row and the window's end: 3 by rows by columns."""
        terms = np.where(apart[:, None], 0.0, self._terms)
        return np.concatenate([np.zeros_like(terms[:, :1]), terms.cumsum(axis=1)], axis=1)

    def _whole_spans(self, apart: Flags, rows: Ints) -> list[Floats]:
        """The moments of the file above each of `rows`, below it, and on both sides."""
        running = self._running(apart)
        above = self.before[:, None] + running[:, rows]
        below = self.after[:, None] + running[:, -1:] - running[:, rows + 1]
        return [above, below, above + below]

    def _runs(self, apart: Flags, rows: Ints) -> list[Floats]:
        """The moments of the rows up to the nearest that is `apart`: above, and below."""
        running, edges = self._running(apart), np.r_[-1, np.flatnonzero(apart), len(apart)]
        at = np.searchsorted(edges, rows)
        return [
            running[:, rows] - running[:, edges[at - 1] + 1],
            running[:, edges[at + 1]] - running[:, rows + 1],
        ]

    def _sum_bits(
        self, x: Floats, span: Floats, rounding: Floats | float, loose: bool = False
    ) -> Floats:
        """Bits for each figure being the span's sum: for its digits, and for its sheer size."""
        count, total, squares = span
        fractional = self.steps * (self.steps < 1)
        allowed = np.maximum(fractional * (1 + rounding) / 2, 1e-9 * abs(total))
        size = np.clip(total**2 / squares - 1, 0, MOST_TERMS)
        steps = abs(total) / np.maximum(self.steps, 2 * allowed)
        digits = np.log2(np.maximum(steps, 1))
        bits = np.where(count > 1, digits + size, np.minimum(digits, len(self.values) == 2))
        towers = loose & (size > MOST_TERMS / 2) & (x / total > 0.75)
        bits = np.where(abs(x - total) <= allowed, bits, np.where(towers, size, -np.inf))
        return np.where(np.isnan(x + total) | (count == 0), np.nan, bits)

    def _near_bits(self, x: Floats, statistic: Floats, span: Floats) -> Floats:
        """Bits for each figure being a statistic that lies among the span's own values."""
        count, total, squares = span
        spread = np.sqrt(2 * np.pi * np.maximum(squares / count - (total / count) ** 2, 0))
        miss, least = abs(x - statistic), 1e-9 * abs(statistic)
        shown = np.minimum(_steps(x.reshape(1, -1)).reshape(x.shape), 1)
        width = np.where(miss <= least, np.minimum(self.steps / 2, shown), shown)
        widths = spread / np.maximum(width, least)
        bits = np.log2(np.maximum(widths, 1))
        bits = np.where(miss <= shown / 2 + least, bits, -np.inf)
        return np.where(np.isnan(miss) | (count < 2), np.nan, bits)

    def _joined(self, bits: Floats) -> Floats:
        """Add up the columns' log likelihood ratios, if each is summed up with even odds."""
        ratios = np.nan_to_num(np.logaddexp2(bits, 0) - 1)
        # A row that has its turn in a numbering is less likely to have been added afterwards.
        return np.asarray(np.where(self.numbering, -2.0, ratios).sum(axis=1))


def _steps(values: Floats) -> Floats:
    """Return the largest power of ten that divides all of each column."""
    steps = np.full(values.shape[1], 1e-12)
    for step in 10.0 ** np.arange(-11, 7):
        units = values / step
        steps[~(abs(units - np.rint(units)) > 1e-12 * abs(units)).any(axis=0)] = step
    return steps
