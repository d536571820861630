"""Leave-one-out residuals: each row's place in its own prediction, as a Normal score."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import special

from bayesfold.arrays import Floats
from bayesfold.beliefs.marginal import checked_level
from bayesfold.beliefs.simulation import predictors
from bayesfold.errors import ModelError, suggestion
from bayesfold.report.canvas import POSTERIOR, PRIOR, legend, panels, percent, text

if TYPE_CHECKING:
    from bayesfold.beliefs.scores import LeaveOneOut

FARTHEST = 5.0  # a residual beyond this is drawn at the edge, as a triangle
MOST_POINTS = 20_000  # of more rows, a sample is drawn
MOST_LABELS = 20


def plot_residuals(
    check: LeaveOneOut, x: str | None, ax: Axes | None = None, level: float = 0.95
) -> Figure:
    """A count or a censored value stands for a range of scores, from which one is drawn."""
    rng, level = np.random.default_rng(0), checked_level(level)
    counts = check.counts
    rows = np.arange(len(counts))
    if counts.sum() > MOST_POINTS:
        rows = rng.choice(rows, MOST_POINTS, p=counts / counts.sum())
    else:
        rows = rows.repeat(counts.astype(int))
    if np.isnan(check.cdfs).any():
        figure, [panel] = panels(1, ax)
        _against(panel, check, x, rows, check.log_density[rows])
        panel.set_ylabel("log density, left out")
        return figure
    low, high = check.cdfs[:, rows]
    scores = np.clip(special.ndtri(low + (high - low) * rng.random(len(rows))), -FARTHEST, FARTHEST)
    figure, [panel, *others] = panels(2 if ax is None else 1, ax)
    end = special.ndtri((1 + level) / 2)
    panel.axhspan(-end, end, color=PRIOR, alpha=0.2, lw=0, label=f"where {percent(level)} belong")
    panel.axhline(0, color=PRIOR, lw=0.8)
    _against(panel, check, x, rows, scores)
    panel.set_ylabel("leave-one-out residual")
    legend(panel)
    for other in others:
        _quantiles(other, np.sort(scores), level)
    return figure


def _dots(ax: Axes, x: np.ndarray, y: Floats) -> None:
    size, alpha = (16, 0.9) if len(y) < 300 else (5, 0.4)
    for marker, some in (("o", abs(y) != FARTHEST), ("^", y == FARTHEST), ("v", y == -FARTHEST)):
        area = size if marker == "o" else 36
        ax.scatter(x[some], y[some], area, POSTERIOR, marker=marker, alpha=alpha, lw=0, zorder=3)


def _against(ax: Axes, check: LeaveOneOut, x: str | None, rows: np.ndarray, y: Floats) -> None:
    """By default, against the first column that is read but not observed, or else in order."""
    frame, intake = check.rows, check.own.intake
    names = frame.columns[:-2]
    if x is not None and x not in names:
        hint = suggestion(str(x), names) or f" It reads {', '.join(names)}."
        raise ModelError(f"The model reads no column {x}.{hint}")
    # A column that tells of censoring is part of the outcome, and would show a false trend.
    needs = predictors(intake)
    read = {*needs.labels, *needs.numbers} if intake.model.likelihood.observed else {*names}
    x = x or next((n for n in (*intake.keys, *intake.plan.given) if n in names and n in read), None)
    ax.set_xlabel("row" if x is None else text(x))
    if x is None or frame[x].dtype.is_numeric() or frame[x].dtype.is_temporal():
        _dots(ax, rows + 1 if x is None else frame[x].to_numpy()[rows], y)
        if x is not None and frame[x].dtype.is_temporal():
            ax.tick_params("x", labelrotation=30)
        return
    labels, places = np.unique(frame[x].cast(str).to_numpy(), return_inverse=True)
    _dots(ax, places[rows], y)
    shown = np.arange(len(labels))[:: -(-len(labels) // MOST_LABELS)]
    crowded = sum(len(label) + 2 for label in labels[shown]) > 40
    ax.set_xticks(shown, [text(label) for label in labels[shown]], rotation=90 * crowded)


def _quantiles(ax: Axes, scores: Floats, level: float) -> None:
    """The band holds each ordered score, taken alone, with that probability."""
    count = len(scores)
    ranks = np.arange(1, count + 1)
    chances = np.array([(1 - level) / 2, 0.5, (1 + level) / 2])[:, None]
    low, middle, high = special.ndtri(special.betaincinv(ranks, count + 1 - ranks, chances))
    label = f"{percent(level)} band for each"
    ax.fill_between(middle, low, high, color=PRIOR, alpha=0.2, lw=0, label=label)
    ax.plot(middle, middle, color=PRIOR, lw=0.8)
    _dots(ax, middle, scores)
    ax.set(xlabel="expected under the model", ylabel="residuals, in order")
    legend(ax)
