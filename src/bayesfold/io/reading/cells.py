"""Cells as they are stored, to numbers and labels."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from bayesfold.arrays import Flags, Floats
from bayesfold.errors import DataError

if TYPE_CHECKING:
    import polars as pl

MISSING_WORDS = ("", "na", "n/a", "#n/a", "nan", "-nan", "null", "none", "<na>", "\\n")
WORDS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0} | dict.fromkeys(MISSING_WORDS, np.nan)
GROUP_MARKS = " '\u2019\u00a0\u202f\u2009"  # between thousands, whichever the decimal mark is
MARK_NAMES = {".": "point", ",": "comma"}


def to_labels(cells: pl.Series, name: str, place: Callable[[int], str]) -> pl.Series:
    """Return the labels in their own type, with text unpadded and null where it is empty."""
    import polars as pl

    if cells.dtype.is_nested() or cells.dtype == pl.Binary:
        raise DataError(
            f"{place(0)}: {name} holds {cells.dtype}, but a label is needed. Store it as text."
        )
    if cells.dtype == pl.String:
        cells = cells.str.strip_chars().replace("", None)
    elif cells.dtype.is_float():
        cells = cells.fill_nan(None)
    return cells.alias(name)


@dataclass
class NumberColumn:
    """Reads one column of one file, and remembers the decimal `mark` from batch to batch.

    `custom` is the mark that such files usually have. It counts only where no cell shows the mark.
    """

    name: str
    custom: str | None
    mark: str | None = None

    def read(self, cells: pl.Series, place: Callable[[int], str]) -> Floats:
        """Return the next cells as finite numbers, with NaN for the missing ones."""
        import polars as pl

        def refuse(bad: Flags, reason: str) -> None:
            if bad.any():
                row = int(bad.argmax())
                value = str(cells[row : row + 1].to_list()[0]).strip()[:60]
                raise DataError(f"{place(row)}: {self.name} is {value!r}, {reason}")

        if cells.dtype in (pl.String, pl.Categorical, pl.Enum):
            values = self._from_text(cells.cast(pl.String), refuse)
        elif cells.dtype.is_numeric() or cells.dtype in (pl.Boolean, pl.Null):
            values = cells.cast(pl.Float64).to_numpy()
            if self.mark != "." and cells.dtype.is_float():
                self._agree(".", np.abs(values - np.rint(values.clip(-1e18, 1e18))) > 0, refuse)
        else:
            refuse(cells.is_not_null().to_numpy(), "but a number is needed. Convert the column.")
            values = np.full(len(cells), np.nan)
        refuse(np.isinf(values), "but a finite number is needed. Correct it, or leave it empty.")
        return values

    def _from_text(self, cells: pl.Series, refuse: Callable[[Flags, str], None]) -> Floats:
        import polars as pl

        text = cells.fill_null("").str.strip_chars().str.to_lowercase()
        is_word = text.is_in(list(WORDS)).to_numpy()
        words = text.replace_strict(WORDS, default=None, return_dtype=pl.Float64).to_numpy()
        if is_word.all():
            return words
        text = text.str.replace_all("\u2212", "-", literal=True)
        point, comma = _parse(text, ".", ","), _parse(text, ",", ".")
        not_point, not_comma = np.isnan(point), np.isnan(comma)
        refuse(
            not_point & not_comma & ~is_word,
            "which is not a number. Write a plain number, with no unit, or leave the cell empty.",
        )
        shown = {".": not_comma & ~is_word, ",": not_point & ~is_word}
        # The commoner mark goes first, so that the odd one out is the one that is named.
        for mark in sorted(shown, key=lambda mark: -int(shown[mark].sum())):
            self._agree(mark, shown[mark], refuse)
        either_way = (point != comma) & ~is_word
        if self.mark is None and either_way.any():
            commas = text.str.contains(",").to_numpy()
            if self.custom == "." and not commas.any():
                self.mark = "."
            elif self.custom == "," and (commas | is_word).all():
                self.mark = ","
            else:
                refuse(
                    either_way & (commas | (self.custom != ".")),
                    "which may be a decimal or a number in the thousands. Save the column with "
                    "no thousands separator, or with other than three decimals.",
                )
        return np.where(is_word, words, comma if self.mark == "," else point)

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


def _parse(text: pl.Series, decimal: str, thousands: str) -> Floats:
    """Return the numbers that the text spells with these marks, and NaN where it spells none."""
    import polars as pl

    group = f"[{thousands}{GROUP_MARKS}]"
    grouped = rf"^[+-]?[1-9]\d{{0,2}}({group}\d{{3}})+([{decimal}]\d*)?$"
    cell = pl.col("cell")
    digits = (
        pl.when(cell.str.contains(grouped))
        .then(cell.str.replace_all(group, ""))
        .when(~cell.str.contains(thousands, literal=True))
        .then(cell)
        .str.replace(decimal, ".", literal=True)
    )
    return text.to_frame("cell").select(digits.cast(pl.Float64, strict=False))[:, 0].to_numpy()
