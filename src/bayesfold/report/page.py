"""A report as plain data, and its two renderings. Users' text stays text in both."""

import html
import math
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

FIRST_DAY, LAST_DAY = -719_162, 2_932_896  # from 1970, of the years 1 and 9999
MAX_LINES = 40  # of a table; the rest are counted, and are in the frame that the report came from
MAX_WIDTH = 60  # of a column; a longer cell pushes its own line out, and leaves the others alone


@dataclass(frozen=True)
class Facts:
    """Lines under short headings."""

    items: Sequence[tuple[str, Sequence[str]]]


@dataclass(frozen=True)
class Grid:
    """A table: `left` columns of text, then figures. `more` lines are left out."""

    header: Sequence[str]
    lines: Sequence[Sequence[str]]
    left: int = 1
    more: int = 0

    @property
    def footer(self) -> list[str]:
        return [f"... and {self.more:,} more"] if self.more else []


Page = Sequence[Facts | Grid | str]


def figure(value: float, unit: float = math.nan) -> str:
    """Four digits or, given the `unit` in which it varies, down to a thousandth of that."""
    if not math.isfinite(value):
        return "none" if math.isnan(value) else str(value)
    extra = (
        math.floor(math.log10(abs(value))) - math.floor(math.log10(unit))
        if value and 0 < unit < math.inf
        else 0
    )
    digits = min(max(4 + extra, 3), 16)
    return (
        f"{value:.0f}"
        if 1e3 <= abs(value) < 1e15 and abs(value) >= 10 ** (digits - 1)
        else f"{value:.{digits}g}"
    )


def cell(value: object, digits: int) -> str:
    """A value that the user gave."""
    return f"{value:.{digits}g}" if isinstance(value, float) else str(value)


def moment(days: float, unit: float = math.inf) -> str:
    """Days since 1970 as a date, with as much of the time as the `unit` of its variation needs."""
    if not FIRST_DAY < days < LAST_DAY:
        return figure(days, unit)
    shown = "m" if unit > 1 / 24 else "s" if unit > 1e-4 else "ms"
    shown = shown if unit < 3 and days % 1 else "D"
    ticks = np.datetime64(round(days * 86_400_000), "ms")
    return str(ticks.astype(f"M8[{shown}]")).replace("T", " ")


def printable(text: str) -> str:
    """Spell out control characters, so that a label cannot steer a terminal."""
    return "".join(
        repr(c)[1:-1] if unicodedata.category(c) in ("Cc", "Cf", "Zl", "Zp", "Cs") else c
        for c in text
    )


def as_text(page: Page) -> str:
    return "\n\n".join("\n".join(_text_lines(part)) for part in page)


def _text_lines(part: Facts | Grid | str) -> list[str]:
    if isinstance(part, str):
        return [printable(part)]
    if isinstance(part, Facts):
        lines = [
            ("" if n else heading, line)
            for heading, each in part.items
            for n, line in enumerate(each)
        ]
        return _aligned(lines, 2)
    return _aligned([part.header, *part.lines], part.left) + part.footer


def _aligned(lines: Sequence[Sequence[str]], left: int) -> list[str]:
    cells = [list(map(printable, line)) for line in lines]
    widths = [
        max((len(text) for text in column if len(text) <= MAX_WIDTH), default=0)
        for column in zip(*cells, strict=True)
    ]
    return [
        "  ".join(
            text.ljust(widths[n]) if n < left else text.rjust(widths[n])
            for n, text in enumerate(line)
        ).rstrip()
        for line in cells
    ]


def as_html(page: Page) -> str:
    # The classes keep MathJax from reading a label's dollar signs.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(map(_html, page))}</div>'


def _html(part: Facts | Grid | str) -> str:
    if not isinstance(part, Grid):
        return f"<pre>{html.escape(as_text([part]))}</pre>"
    rows = [
        _html_row(part.header, "th", part.left),
        *(_html_row(line, "td", part.left) for line in part.lines),
    ]
    return f"<table>{''.join(rows)}</table>" + "".join(f"<p>{line}</p>" for line in part.footer)


def _html_row(cells: Sequence[str], tag: str, left: int) -> str:
    sides = ["left" if n < left else "right" for n in range(len(cells))]
    parts = [
        f'<{tag} style="text-align: {s}">{html.escape(printable(c))}</{tag}>'
        for s, c in zip(sides, cells, strict=True)
    ]
    return f"<tr>{''.join(parts)}</tr>"
