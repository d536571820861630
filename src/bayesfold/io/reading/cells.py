"""Cells as they are stored, to numbers and labels."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from bayesfold.arrays import Flags, Floats
from bayesfold.errors import DataError
from bayesfold.observations.dates import DateColumn, as_days, is_dated, looks_dated
from bayesfold.observations.label_rule import cleaned
from bayesfold.observations.words import MISSING_WORDS, WORDS

if TYPE_CHECKING:
    import polars as pl

GROUP_MARKS = " '\u2019\u00a0\u202f\u2009"  # between thousands, whichever the decimal mark is
CALCULATE = "Open the file in a spreadsheet, let it calculate, and save it again."
MARK_NAMES = {".": "point", ",": "comma"}


def to_labels(cells: pl.Series, name: str, place: Callable[[int], str]) -> pl.Series:
    """Return the labels in their own type, with text unpadded and null where it is missing."""
    import polars as pl

    if cells.dtype.is_nested() or cells.dtype == pl.Binary:
        raise DataError(
            f"{place(0)}: {name} holds {cells.dtype}, but a label is needed. Store it as text."
        )
    return cleaned(cells.alias(name))


@dataclass
class NumberColumn:
    """Reads one column of one file, and remembers the decimal `mark` from batch to batch.

    `custom` is the mark that such files usually have. It counts only where no cell shows the mark.
    `whole` says that the model expects whole numbers, and `percent` whether cells have had a %.
    In an `endless` column, inf is as good as a blank.
    The first filled cell says whether the column is `dated`, and `dates` reads the texts if so.
    """

    name: str
    dates: DateColumn
    custom: str | None
    whole: bool = False
    endless: bool = False
    mark: str | None = None
    percent: bool | None = None
    dated: bool | None = None

    def read(self, cells: pl.Series, place: Callable[[int], str]) -> Floats:
        """Return the next cells as finite numbers, with NaN for the missing ones."""
        import polars as pl

        def refuse(bad: Flags, reason: str) -> None:
            if bad.any():
                row = int(bad.argmax())
                value = str(cells[row : row + 1].to_list()[0]).strip()[:60]
                raise DataError(f"{place(row)}: {self.name} is {value!r}, {reason}")

        if self.dated is None:
            self.dated = _starts_with_date(cells)
        if self.dated:
            return as_days(cells) if is_dated(cells) else self.dates.read(cells, place)
        if cells.dtype in (pl.String, pl.Categorical, pl.Enum):
            values = self._from_text(cells.cast(pl.String), refuse)
        elif cells.dtype.is_numeric() or cells.dtype in (pl.Boolean, pl.Null):
            values = cells.cast(pl.Float64).to_numpy()
            if self.percent is not False:
                self._one_scale(np.zeros(len(values), bool), np.abs(values) > 0, refuse)
            if self.mark != "." and cells.dtype.is_float():
                self._agree(".", np.floor(values) < values, refuse)
        else:
            refuse(cells.is_not_null().to_numpy(), "but a number is needed. Convert the column.")
            values = np.full(len(cells), np.nan)
        values = np.where(values == np.inf, np.nan, values) if self.endless else values
        refuse(np.isinf(values), "but a finite number is needed. Correct it, or leave it empty.")
        return values

    def _from_text(self, cells: pl.Series, refuse: Callable[[Flags, str], None]) -> Floats:
        import polars as pl

        text = cells.fill_null("").str.strip_chars().str.to_lowercase()
        is_word = text.is_in(list(WORDS)).to_numpy()
        words = np.full(len(text), np.nan)
        words[is_word] = text.filter(is_word).replace_strict(WORDS, return_dtype=pl.Float64)
        if is_word.all():
            return words
        text = text.str.replace_all("\u2212", "-", literal=True)
        point, comma = spelled(text, "."), spelled(text, ",")
        not_point, not_comma = np.isnan(point), np.isnan(comma)
        if (unread := not_point & not_comma & ~is_word).any():
            refuse(text.str.starts_with("=").to_numpy(), f"a formula. {CALCULATE}")
            refuse(
                unread,
                "which is not a number. Write a plain number, with no unit, or leave the cell "
                "empty.",
            )
        percent = text.str.ends_with("%").to_numpy()
        self._one_scale(percent, ~percent & ~is_word & (point != 0) & (comma != 0), refuse)
        shown = {".": not_comma & ~is_word, ",": not_point & ~is_word}
        # The commoner mark goes first, so that the odd one out is the one that is named.
        for mark in sorted(shown, key=lambda mark: -int(shown[mark].sum())):
            self._agree(mark, shown[mark], refuse)
        either_way = (point != comma) & ~is_word
        if self.mark is None and either_way.any():
            self.mark = self._likely_mark(text.filter(~is_word))
            if self.mark is None:
                refuse(
                    either_way & (text.str.contains(",").to_numpy() | (self.custom != ".")),
                    "which may be a decimal or a number in the thousands. Save the column with "
                    "no thousands separator, or with other than three decimals.",
                )
        return np.where(is_word, words, comma if self.mark == "," else point)

    def _likely_mark(self, text: pl.Series) -> str | None:
        """Return the decimal mark of cells such as 1,234 and 1.234, or None if it is in doubt."""
        points, commas = text.str.contains(".", literal=True), text.str.contains(",")
        if points.any() and commas.any():
            return None
        seen, other = (",", ".") if commas.any() else (".", ",")
        if seen == self.custom:
            return seen if seen == "." or commas.all() else None
        # Beside 950, and with no decimal of another length, 4,023 is not a little over four.
        hundreds = self.custom is not None and text.str.contains(r"^[+-]?[1-9]\d\d$").any()
        counts = self.whole and not text.str.ends_with(f"{seen}000").all()
        return other if counts or hundreds else None

    def _one_scale(
        self, percent: Flags, plain: Flags, refuse: Callable[[Flags, str], None]
    ) -> None:
        """Refuse 15 beside 12%, since it may be 15% that has lost its sign."""
        if self.percent is None and (percent.any() or plain.any()):
            self.percent = bool(percent.sum() > plain.sum())
        refuse(
            plain if self.percent else percent,
            f"but other rows are {'' if self.percent else 'not '}percentages. "
            "Write the whole column one way.",
        )

    def _agree(self, mark: str, shown: Flags, refuse: Callable[[Flags, str], None]) -> None:
        """Take `mark` as the decimal mark if any cell has `shown` it, unless another was."""
        if self.mark is None and shown.any():
            self.mark = mark
        elif self.mark is not None and self.mark != mark:
            refuse(
                shown,
                f"but other rows have a decimal {MARK_NAMES[self.mark]}. "
                "Write the whole column one way.",
            )


def _starts_with_date(cells: pl.Series) -> bool | None:
    """None if no cell is filled."""
    texts = (str(cell).strip().lower() for cell in cells.drop_nulls())
    first = next((text for text in texts if text not in MISSING_WORDS), None)
    return first if first is None else not cells.dtype.is_nested() and looks_dated(first)


def may_be_number(cell: str) -> bool:
    """Tell at a glance whether a cell is a number or stands for one, and is no remark."""
    plain = re.fullmatch(r"[^\w#]*\d([\d\WeE]|(?<=\d)[TZ])*", cell)
    return cell.strip().lower() in WORDS or plain is not None


def spelled(text: pl.Series, decimal: str) -> Floats:
    """Return the numbers that the text spells with this mark, and NaN where it spells none."""
    import polars as pl

    thousands = "," if decimal == "." else "."
    group = f"[{thousands}{GROUP_MARKS}]"
    grouped = rf"^[+-]?[1-9]\d{{0,2}}({group}\d{{3}})+([{decimal}]\d*)?(e-2)?$"
    cell = pl.col("cell")
    if text.str.ends_with("%").any():
        text = text.str.replace(r"\s*%$", "e-2")  # unlike a division, this rounds only once
    digits = (
        pl.when(cell.str.contains(grouped))
        .then(cell.str.replace_all(group, ""))
        .when(~cell.str.contains(thousands, literal=True))
        .then(cell)
        .str.replace(decimal, ".", literal=True)
    )
    return text.to_frame("cell").select(digits.cast(pl.Float64, strict=False))[:, 0].to_numpy()
