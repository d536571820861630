"""Columns of dates and times as days since 1970, and back."""

import re
from collections.abc import Callable, Iterable, Set
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from bayesfold.arrays import Flags, Floats
from bayesfold.errors import DataError
from bayesfold.observations.batches import Batch
from bayesfold.observations.words import MISSING_WORDS

if TYPE_CHECKING:
    import polars as pl

MICROSECONDS = 86_400_000_000  # in a day
ORDERS = ("ymd", "dmy", "mdy")
FURTHEST = 700_000  # days from 1970: Python has no year before 1
LAST_DAY = 30_000  # in 2052; a spreadsheet's serial numbers are past it from 1982 on

_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
_LOOKS_DATED = re.compile(
    rf"\d[-/.] ?\d\d?[-/.] ?\d\d?(?:\d\d)?(?!\d)|^\d{{4}}([-/]\d\d|-?q\d)$|{_MONTH}\D*\d\d|\d年"
)
_CLOCK = (
    r"^(?<date>.+?)(?:t|,? +|:)(?<hour>\d\d?):(?<minute>\d\d)(?::(?<second>\d\d(?:[.,]\d+)?))?\s*"
    r"(?:(?<half>[ap])\.?m\.?)? ?(?<zone>z|utc|gmt|(?:utc|gmt)?[+-]\d\d(?::?\d\d)?)?$"
)
# In turn, these bring a date to three parts with a hyphen between them.
_TIDIED = (
    (r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +|日$", ""),
    (r"(\d)(st|nd|rd|th)\b", "${1}"),
    (r"(jan|feb)r?uary|(mar)ch|(apr)il|(jun)e|(jul)y|(aug)ust", "${1}${2}${3}${4}${5}${6}"),
    (r"(sep)t(?:ember)?|(oct)ober|(nov|dec)ember", "${1}${2}${3}"),
    (rf"[-/. ]*({_MONTH})[-/., ]*", "-${1}-"),
    (r"[-/.,年月] ?| ", "-"),
    (r"^-|-$", ""),
    (r"^(\d{4}-\d\d)$", "${1}-1"),
    (rf"^({_MONTH})-(\d{{4}})$", "${1}-1-${2}"),
    *((rf"^(\d{{4}})-?q{n + 1}$", f"${{1}}-{3 * n + 1}-1") for n in range(4)),
)
# Spreadsheets and POSIX put a year of two digits in the same century, but for 30 to 68.
_PARTS = {"Y": r"\d{4}", "y": r"(?:[0-27-9]\d|69)", "m": r"\d\d?", "d": r"\d\d?", "b": _MONTH}
_LAYOUTS = {"ymd": ("Ymd", "ymd"), "dmy": ("dmY", "dmy"), "mdy": ("mdY", "mdy")}
_NAMED_MONTH = ("Ybd", "dbY", "bdY", "dby", "bdy")  # which no order can mistake
_ISO = {  # the commonest texts, which Polars reads several times faster than it does _CLOCK
    "%F": r"^\d{4}-\d\d-\d\d$",
    "%FT%T%.f": r"^\d{4}-\d\d-\d\d[T ][\d:.]{8,}$",
    "%FT%T%.f%#z": r"^\d{4}-\d\d-\d\d[T ][\d:.]{8,}(Z|[+-]\d\d:\d\d)$",
}

Place = Callable[[int], str]


def is_dated(column: pl.Series) -> bool:
    """Whether it holds dates, with or without their times, in a type of their own."""
    import polars as pl

    return column.dtype in (pl.Date, pl.Datetime)


def as_days(moments: pl.Series | np.ndarray) -> Floats:
    """With NaN for what is missing. A time that has a zone counts as the same moment in UTC."""
    ticks = np.asarray(moments).astype("M8[us]")
    return np.where(np.isnat(ticks), np.nan, ticks.view(np.int64) / MICROSECONDS)


def as_dates(days: Floats, name: str = "") -> pl.Series:
    """The inverse of `as_days`: dates, with times if any is not midnight. Wild numbers stay."""
    import polars as pl

    column = pl.Series(name, days, pl.Float64, nan_to_null=True)
    if (column.abs() > FURTHEST).any():
        return column
    if (column % 1 == 0).all():
        return column.cast(pl.Int32).cast(pl.Date)
    return (column * MICROSECONDS).round().cast(pl.Int64).cast(pl.Datetime("us"))


def as_times(name: str, numbers: Floats, dated: bool) -> pl.Series:
    """Labels that stand for moments: dates, whole numbers or others."""
    import polars as pl

    if dated:
        return as_dates(numbers, name)
    column = pl.Series(name, numbers, nan_to_null=True)
    whole = column.cast(pl.Int64, strict=False)
    return whole if whole.eq_missing(column).all() else column


def check_dates(batch: Batch, dates: Set[str], numbers: Set[str | None]) -> None:
    """Refuse dates in place of `numbers`, and in place of `dates` what is no count of days."""
    for name in sorted(name for name in batch.dated if name in numbers):
        raise DataError(
            f"{batch.place(0)}: {name} is a date, but a plain number is needed. Correct the column."
        )
    for name in sorted((batch.numbers.keys() & dates) - batch.dated):
        values = batch.numbers[name]
        for row in np.flatnonzero(np.isfinite(values) & (values > LAST_DAY))[:1].tolist():
            raise DataError(
                f"{batch.place(row)}: {name} is {values[row]:.15g}, but a date is needed, and that "
                "looks like a spreadsheet's or a computer's code for one. Write it as 2025-12-31."
            )


def looks_dated(cell: str) -> bool:
    """Whether a text is meant as a date, be it a valid one or not."""
    return _LOOKS_DATED.search(cell.strip().lower()) is not None


@dataclass
class DateColumn:
    """Reads the texts of one column, and remembers from batch to batch what they have settled.

    `whole` gives the column from its start, to look ahead in, and `stated` is the user's order of
    day, month and year. `orders` fit every text so far, and `zoned` is whether times had a zone.
    """

    name: str
    whole: Callable[[], Iterable[tuple[pl.Series, Place]]] = tuple
    stated: str | None = None
    orders: tuple[str, ...] = ORDERS
    zoned: bool | None = None

    def read(self, cells: pl.Series, place: Place) -> Floats:
        """Days since 1970, with NaN for what is missing."""
        readings = self._readings(cells, place)
        if _doubts(readings).any():
            for later, at in self.whole():
                if len(self._readings(later, at)) == 1:
                    break
            readings = self._readings(cells, place)
        for row in np.flatnonzero(_doubts(readings))[:1].tolist():
            meanings = as_dates(np.unique(np.floor(readings[:, row]))).cast(str)
            raise DataError(
                f"{place(row)}: {self.name} is {cells[row].strip()!r}, which may be "
                f"{' or '.join(meanings)}, and no other row settles it. Write dates as 2025-12-31 "
                "or, for a file, give --date-order (date_order= in Python)."
            )
        return np.asarray(readings[0])

    def _readings(self, cells: pl.Series, place: Place) -> Floats:
        """The days, (orders, rows), under each of the orders that are left after these cells."""
        import polars as pl

        def refuse(bad: Flags, reason: str) -> None:
            for row in np.flatnonzero(bad)[:1].tolist():
                raise DataError(f"{place(row)}: {self.name} is {text[row][:60]!r}, {reason}")

        text = cells.cast(pl.String).fill_null("").str.strip_chars()
        ticks, zoned = _microseconds(text)
        if self.stated:
            self.orders = (self.stated,)
            ticks = np.where(text.str.contains(r"^\d{4}").to_numpy(), ticks[0], ticks)
        read = ~np.isnan(ticks)
        if not (filled := read.any(axis=0)).all():
            blank = text.str.to_lowercase().is_in([*MISSING_WORDS, "nat"]).to_numpy()
            refuse(
                ~filled & ~blank,
                "which cannot be read as a date. Write a day of the calendar as 2025-12-31 or "
                "2025-12-31 14:30, or leave the cell empty.",
            )
        misfits = {order: filled & ~read[ORDERS.index(order)] for order in self.orders}
        usual = min(misfits, key=lambda order: np.count_nonzero(misfits[order]))
        refuse(
            misfits[usual],
            f"but the column's dates are in the order {usual}. Write them all one way.",
        )
        self.orders = tuple(order for order, rows in misfits.items() if not rows.any())
        if self.zoned is None and filled.any():
            self.zoned = bool(zoned[filled.argmax()])
        refuse(
            filled & (zoned != self.zoned),
            f"but other rows have {'a' if self.zoned else 'no'} time zone. Give all one, or none.",
        )
        return np.asarray(ticks[[ORDERS.index(order) for order in self.orders]] / MICROSECONDS)


def _doubts(readings: Floats) -> Flags:
    return np.asarray(readings.max(axis=0) > readings.min(axis=0))


def _microseconds(text: pl.Series) -> tuple[Floats, Flags]:
    """Each text's moment under each of `ORDERS`, or NaN, and whether it has a time zone."""
    import polars as pl

    for layout, pattern in _ISO.items():
        if len(text) and re.match(pattern, text[0]) and text.str.contains(pattern).all():
            spelt = text.str.replace(" ", "T", literal=True)
            plain = spelt.str.to_datetime(layout, time_unit="us", strict=False)
            if not plain.has_nulls():
                ticks = np.full((len(ORDERS), len(text)), np.nan)
                ticks[0] = plain.to_physical().to_numpy()
                return ticks, np.full(len(text), layout.endswith("z"))
    cell, zone, hour = pl.col("cell"), pl.col("zone"), pl.col("hour").cast(pl.Float64)
    minute, half = pl.col("minute").cast(pl.Float64), pl.col("half")
    second = pl.col("second").str.replace(",", ".").cast(pl.Float64).fill_null(0)
    offset = zone.str.replace_all(r"\D", "").str.pad_end(4, "0").cast(pl.Int64).fill_null(0)
    ahead = (offset // 100 * 60 + offset % 100) * (1 - 2 * zone.str.contains("-").fill_null(False))
    valid = (hour <= pl.when(half.is_null()).then(24).otherwise(12)) & (minute < 60) & (second < 61)
    hours = pl.when(half.is_null()).then(hour).otherwise(hour % 12 + 12 * (half == "p"))
    clock = pl.when(valid).then((((hours * 60 + minute - ahead) * 60 + second) * 1e6).round())
    parts = (
        text.str.to_lowercase()
        .to_frame("cell")
        .select(cell, cell.str.extract_groups(_CLOCK).struct.unnest())
        .select(
            date=pl.coalesce("date", cell),
            clock=pl.when(hour.is_null()).then(0).otherwise(clock),
            zoned=zone.is_not_null(),
        )
    )
    days = parts.join(_days(parts["date"].unique()), "date", "left", maintain_order="left")
    moments = days.select(pl.col(ORDERS) * MICROSECONDS + pl.col("clock"))
    return moments.to_numpy().T, parts["zoned"].to_numpy()


def _days(dates: pl.Series) -> pl.DataFrame:
    """Each distinct `date`, with its days since 1970 under each of `ORDERS`."""
    import polars as pl

    tidy = dates
    for pattern, rest in _TIDIED:
        tidy = tidy.str.replace_all(pattern, rest)

    def parsed(layout: str) -> pl.Expr:
        fits = pl.col("tidy").str.contains(f"^{'-'.join(_PARTS[part] for part in layout)}$")
        spelling = "-".join(f"%{part}" for part in layout)
        return pl.when(fits).then("tidy").str.to_date(spelling, strict=False)

    return pl.DataFrame({"date": dates, "tidy": tidy}).select(
        "date",
        **{
            order: pl.coalesce(map(parsed, (*layouts, *_NAMED_MONTH))).cast(pl.Int64).cast(float)
            for order, layouts in _LAYOUTS.items()
        },
    )
