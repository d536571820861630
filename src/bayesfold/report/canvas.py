"""Figures and panels, made without pyplot, so that they need no display and change no setting."""

import io
import math
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bayesfold.errors import ModelError
from bayesfold.report.page import printable

# Distinct in grey and to colour-blind readers.
PRIOR, POSTERIOR, DATA = "#8c8c8c", "#0072b2", "#d55e00"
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
    count: int, ax: Axes | None, columns: int = 0, height: float = PANEL_INCHES[1]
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
    size = (max(PANEL_INCHES[0] * columns, 5.4), height * rows + 0.4)
    figure = Picture(figsize=size, dpi=120, layout="constrained")
    axes = [figure.add_subplot(rows, columns, n + 1) for n in range(count)]
    for each in axes:
        each.spines[["top", "right"]].set_visible(False)
    return figure, axes


def legend(ax: Axes, title: str | None = None) -> None:
    """Above the panel, where it can hide nothing."""
    ax.legend(
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=3,
        title=title,
        alignment="left",
        frameon=False,
        fontsize="small",
        title_fontsize="small",
        borderaxespad=0.2,
        columnspacing=1.2,
        handlelength=1.6,
    )
