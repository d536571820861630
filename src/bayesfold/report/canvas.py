"""Figures and panels, made without pyplot, so that they need no display and change no setting."""

import datetime
import io
import math
from typing import Any

import numpy as np
from matplotlib import dates, ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure

from bayesfold.arrays import Floats
from bayesfold.errors import ModelError
from bayesfold.report.page import FIRST_DAY, LAST_DAY, printable

# Distinct in grey and to colour-blind readers.
PRIOR, POSTERIOR, DATA = "#8c8c8c", "#0072b2", "#d55e00"
COLOURS = (POSTERIOR, "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#000000")  # Okabe and Ito's
PANEL_INCHES = (4.2, 3.0)
MAX_PANELS = 16
MAX_LABEL = 40  # characters; a longer label would squeeze the panel away


class Picture(Figure):
    """A figure that a notebook shows even where pyplot was never imported."""

    def _repr_png_(self) -> bytes:
        stream = io.BytesIO()
        self.savefig(stream, format="png")
        return stream.getvalue()


def text(label: Any) -> str:
    """A user's label, which Matplotlib would read as mathematics between dollar signs."""
    plain = printable(str(label))
    short = plain if len(plain) <= MAX_LABEL else plain[: MAX_LABEL - 3] + "..."
    return short.replace("$", r"\$")


def percent(level: float) -> str:
    return f"{100 * level:.6g}%"


def panels(
    count: int,
    ax: Axes | None,
    columns: int = 0,
    height: float = PANEL_INCHES[1],
    width: float = PANEL_INCHES[0],
) -> tuple[Figure, list[Axes]]:
    """The user's own panel, or a new figure with `count` of them."""
    if ax is not None:
        if count != 1:
            raise ModelError(f"ax= holds one panel, but this plot has {count}. Name fewer things.")
        return ax.figure.figure, [ax]  # the second step leaves a subfigure
    if not 0 < count <= MAX_PANELS:
        raise ModelError(
            f"A figure holds 1 to {MAX_PANELS} panels, not {count}. Name the parameters to plot."
        )
    columns = columns or (count if count <= 3 else math.ceil(math.sqrt(count)))
    rows = math.ceil(count / columns)
    size = (max(width * columns, 5.4), height * rows + 0.4)
    figure = Picture(figsize=size, dpi=120, layout="constrained")
    axes = [figure.add_subplot(rows, columns, n + 1) for n in range(count)]
    for each in axes:
        each.spines[["top", "right"]].set_visible(False)
    return figure, axes


def name_axis(axis: Axis, name: str, dated: bool = False) -> None:
    """Call this once the axis has its range. Matplotlib too counts days from 1970."""
    axis.set_label_text(text(name))
    low, high = sorted(axis.get_view_interval())
    if dated and low > FIRST_DAY and high < LAST_DAY:
        locator = dates.AutoDateLocator(datetime.UTC, minticks=3, maxticks=7)  # type: ignore[no-untyped-call]
        axis.set_major_locator(locator)
        axis.set_major_formatter(dates.ConciseDateFormatter(locator, datetime.UTC))  # type: ignore[no-untyped-call]


def logarithmic(axis: Axis, low: float, high: float) -> None:
    """From `low` to `high`, with plain numbers for ticks."""
    axis.axes.set(**{f"{axis.axis_name}scale": "log", f"{axis.axis_name}lim": (low, high)})  # type: ignore[attr-defined]
    axis.set_minor_formatter(ticker.NullFormatter())
    if low > 1e-4 and high < 1e6:
        steps = ticker.LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,))
        axis.set_major_locator(steps if high > 6 * low else ticker.MaxNLocator(6))
        axis.set_major_formatter("{x:g}")


def band(ax: Axes, x: Floats, draws: Floats, level: float, colour: str, title: str) -> None:
    """The median and the central interval of draws, (draws, x), of a curve."""
    levels = [(1 - level) / 2, 0.5, (1 + level) / 2]
    found = np.quantile(draws, levels, axis=0, method="nearest")
    low, median, high = np.where(np.isfinite(found), found, np.nan)
    ax.plot(x, median, color=colour, label=text(title) or "median")
    label = "" if title else f"{percent(level)} interval"
    ax.fill_between(x, low, high, color=colour, alpha=0.2, lw=0, label=label)


def legend(ax: Axes, title: str | None = None) -> None:
    """Above the panel, where it can hide nothing. A label that recurs is listed once."""
    for axis in ax.xaxis, ax.yaxis:
        if isinstance(numbers := axis.get_major_formatter(), ticker.ScalarFormatter):
            numbers.set_useMathText(not 1e-3 < np.abs(axis.get_view_interval()).max() < 1e6)
            numbers.set_powerlimits((-4, 6))
    ax.yaxis.get_offset_text().set_horizontalalignment("right")  # an exponent, out of the way
    handles, labels = ax.get_legend_handles_labels()
    ax.legend(
        [handles[labels.index(label)] for label in dict.fromkeys(labels)],
        dict.fromkeys(labels),
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=4 if len(set(labels)) == 4 and len("".join(set(labels))) < 45 else 3,
        title=title or None,
        alignment="left",
        frameon=False,
        fontsize="small",
        title_fontsize="small",
        borderaxespad=0.2,
        columnspacing=1.2,
        handlelength=1.6,
    )
