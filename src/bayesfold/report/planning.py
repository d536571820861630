"""The plot of the bits that candidate rows are expected to give."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bayesfold.observations.labels import titles
from bayesfold.report.canvas import DATA, POSTERIOR, legend, panels, text
from bayesfold.report.page import MAX_LINES

if TYPE_CHECKING:
    from bayesfold.beliefs.planning.candidates import Information

MAX_CURVES = 6
LINE_INCHES = 0.24


def plot_information(found: Information, ax: Axes | None) -> Figure:
    """Curves along the number that varies most, one for each value of the rest. Or else bars."""
    table, bits = found.rows[:, :-1], found.bits
    varied = [each for each in table if each.n_unique() > 1] or list(table)
    numbers = [each for each in varied if each.dtype.is_float()]
    along = max(numbers, key=lambda each: each.n_unique(), default=None)
    others = table.select(each.name for each in varied if each is not along)
    curves = titles(others).to_numpy() if others.width else np.full(len(bits), "")
    if along is None or len(set(curves)) > MAX_CURVES:
        shown = np.argsort(-bits, kind="stable")[:MAX_LINES]
        figure, [panel] = panels(1, ax, height=0.8 + LINE_INCHES * max(len(shown), 3))
        panel.barh(range(len(shown)), bits[shown], color=POSTERIOR)
        columns = table.select(each.name for each in varied)
        panel.set_yticks(range(len(shown)), map(text, titles(columns[shown])))
        panel.set(xlabel="expected bits", ylim=(len(shown) - 0.4, -0.6))
        panel.set_ylabel(text(", ".join(columns.columns)))
        return figure
    (figure, [panel]), x = panels(1, ax), along.to_numpy()
    for curve in dict.fromkeys(curves):
        own = np.flatnonzero(curves == curve)
        own = own[np.argsort(x[own])]
        label, color = (f" {text(curve)}", None) if others.width else (None, POSTERIOR)
        panel.plot(
            x[own], bits[own], marker="." if len(own) <= MAX_LINES else "", label=label, color=color
        )
    best = bits.argmax()
    label = "best, at an end" if found.notes else "best"
    panel.plot(x[best], bits[best], "o", mfc="none", ms=9, color=DATA, label=label, clip_on=False)
    panel.set(xlabel=text(along.name), ylabel="expected bits", ylim=(0, 1.1 * bits.max() or 1))
    legend(panel, text(", ".join(others.columns)) or None)
    return figure
