"""A belief as its rows arrive."""

import itertools
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bayesfold.arrays import Floats
from bayesfold.beliefs.belief import Belief
from bayesfold.beliefs.marginal import checked_level
from bayesfold.beliefs.modelled import Missing
from bayesfold.errors import InferenceError
from bayesfold.model.dates import is_date
from bayesfold.observations.gaps import only_rows
from bayesfold.observations.sifting import Fetched, Weights
from bayesfold.report.canvas import POSTERIOR, legend, name_axis, panels, percent
from bayesfold.report.densities import whole_ticks
from bayesfold.report.rows import Shown

COUNTS = "\0counts"  # no user's column has this name
MAX_STEPS = 60  # each costs a posterior


def plot_steps(
    belief: Belief,
    *names: str,
    data: Any,
    counts: Any = None,
    missing: Missing = "raise",
    level: float = 0.95,
    ax: Axes | None = None,
) -> Figure:
    """The median and the central interval, from this belief on through the rows of `data`."""
    shown = Shown.of(belief, data, counts, missing)
    batch = replace(shown.batch, numbers={**shown.batch.numbers, COUNTS: shown.weights})
    counted = Weights(COUNTS) if shown.weighted else (shown.weights != 1).any() and COUNTS
    # The first rows move a belief most, so the steps shown are closest there.
    spread = np.ceil(np.linspace(0, 1, MAX_STEPS) ** 2 * batch.size).astype(int)
    stops = np.arange(batch.size + 1) if batch.size <= MAX_STEPS else np.unique(spread)
    beliefs = [belief]
    for start, stop in itertools.pairwise(stops):
        rows = Fetched((only_rows(batch, np.arange(start, stop)),))
        beliefs.append(beliefs[-1].update(rows, counts=counted or False))
    names = names or beliefs[-1].parameters
    figure, axes = panels(len(names), ax)
    x, tail = np.array([each.rows for each in beliefs]), (1 - checked_level(level)) / 2
    levels = np.array([tail, 0.5, 1 - tail])
    for name, panel in zip(names, axes, strict=True):
        last = beliefs[-1][name].ppf(levels)
        found = np.array([*(_quantiles(each, name, levels) for each in beliefs[:-1]), last])
        panel.plot(x, found[:, 1], color=POSTERIOR, marker="." * (len(x) <= 30), label="median")
        band = f"{percent(level)} interval"
        panel.fill_between(
            x, found[:, 0], found[:, 2], color=POSTERIOR, alpha=0.2, lw=0, label=band
        )
        # A vague start would flatten all that follows.
        later = found[len(found) // 4 :]
        low, high = np.nanmin(later), np.nanmax(later)
        if np.nanmax(found) - np.nanmin(found) > 4 * (high - low) > 0:
            panel.set_ylim(
                max(2 * low - high, np.nanmin(found)), min(2 * high - low, np.nanmax(found))
            )
        panel.set(xlabel="rows seen", xlim=(x[0], x[-1]))
        name_axis(panel.yaxis, name, is_date(name, belief.ledger.dates))
        whole_ticks(panel, x)
        legend(panel)
    return figure


def _quantiles(belief: Belief, name: str, levels: Floats) -> Floats:
    """A gap while the belief is still improper, or has not yet met that label."""
    try:
        unmet = belief.model.indexes and name not in belief.parameters
        return levels * np.nan if unmet else np.asarray(belief[name].ppf(levels))
    except InferenceError:
        return levels * np.nan
