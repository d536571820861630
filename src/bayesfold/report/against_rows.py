"""Plots that take rows: a belief as they arrive, and its predictions beside them."""

import itertools
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bayesfold.arrays import Floats, Ints
from bayesfold.beliefs.belief import Belief, Missing
from bayesfold.beliefs.marginal import Marginal, checked_level
from bayesfold.beliefs.questions import observed_named
from bayesfold.errors import DataError, InferenceError
from bayesfold.laws.known import VALUE
from bayesfold.model.likelihood import Observed
from bayesfold.model.modifiers import Censored
from bayesfold.model.program import evaluate
from bayesfold.observations.batches import Batch
from bayesfold.observations.gaps import concatenated, only_rows
from bayesfold.observations.sifting import Fetched, sifted
from bayesfold.report.canvas import DATA, POSTERIOR, legend, panels, percent, text
from bayesfold.report.densities import MAX_BARS, ceiling, grid, heights, whole_ticks, window

MAX_STEPS = 60  # each costs a posterior
MAX_PREDICTED = 200  # rows whose own interval is drawn


def _fetch(belief: Belief, data: Any, counts: Any, missing: str) -> tuple[Batch, str | None]:
    """All the rows as one batch, and the column of their counts."""
    found = list(sifted(data, belief.ledger.intake.needs, counts, missing, belief.model.names))
    batch = concatenated([each for each, _, _ in found])
    if not batch.size:
        raise DataError("There are no rows to plot. Give at least one in data=.")
    return batch, found[0][1]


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
    batch, counted = _fetch(belief, data, counts, missing)
    # The first rows move a belief most, so the steps shown are closest there.
    spread = np.ceil(np.linspace(0, 1, MAX_STEPS) ** 2 * batch.size).astype(int)
    stops = np.arange(batch.size + 1) if batch.size <= MAX_STEPS else np.unique(spread)
    beliefs = [belief]
    for start, stop in itertools.pairwise(stops):
        rows = Fetched((only_rows(batch, np.arange(start, stop)),))
        beliefs.append(beliefs[-1].update(rows, counts=counted))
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
        panel.set(xlabel="rows seen", ylabel=text(name), xlim=(x[0], x[-1]))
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


def plot_predictive(
    belief: Belief,
    name: str | None = None,
    *,
    data: Any,
    counts: Any = None,
    missing: Missing = "raise",
    level: float = 0.95,
    ax: Axes | None = None,
) -> Figure:
    """What this belief predicts, against the rows of `data`, which it does not take in."""
    intake = belief.ledger.intake
    observed = observed_named(intake, name)
    batch, counted = _fetch(belief, data, counts, missing)
    values = intake.values(batch)
    intake.rules.check(batch, values)
    weights = batch.numbers[counted] if counted else np.ones(batch.size)
    law, seen = observed.distribution, values[observed.value.value]
    figure, [panel] = panels(1, ax)
    if getattr(law, "labels", ()):
        _labels(panel, belief.predict(Fetched((batch,)), name), seen, weights)
    elif intake.keys or law.log_density(VALUE).columns != {VALUE.value}:
        _by_row(panel, belief, observed, batch, level)
    else:
        _histogram(panel, belief.predict(name=name), seen, weights)
    legend(panel)
    return figure


def _labels(ax: Axes, predicted: Marginal, seen: Floats, weights: Floats) -> None:
    x, shares = np.arange(len(predicted.labels)), weights / weights.sum()
    chances = [(predicted.pmf(label) * shares).sum() for label in predicted.labels]
    ax.bar(x, np.bincount(seen.astype(int), shares, len(x)), color=DATA, alpha=0.4, label="data")
    ax.plot(x, chances, "o", color=POSTERIOR, label="predicted")
    ax.set_xticks(x, [text(label) for label in predicted.labels])
    ax.set(xlabel=text(predicted.name), ylabel="probability")


def _histogram(ax: Axes, predicted: Marginal, seen: Floats, weights: Floats) -> None:
    low, high = window(predicted)
    # A misfit must show, but one wild value must not squeeze the rest into a single bar.
    first, last = np.quantile(seen, [0.025, 0.975], method="nearest")
    low, high = min(low, first), max(high, last)
    near = (seen >= 1.5 * low - 0.5 * high) & (seen <= 1.5 * high - 0.5 * low)
    low, high = min(low, seen[near].min()), max(high, seen[near].max())
    x, shares = grid(predicted, (low, high)), weights / weights.sum()
    found = heights(predicted, x)
    label = "data" if near.all() else f"data ({weights[~near].sum():,.0f} off the axis)"
    if predicted.discrete and (len(x) <= MAX_BARS or predicted.law.axis.values is not None):
        distinct, position = np.unique(seen[near], return_inverse=True)
        width = 0.8 * (np.diff(x).min() if len(x) > 1 else 1)
        ax.bar(
            distinct, np.bincount(position, shares[near]), width, color=DATA, alpha=0.4, label=label
        )
        ax.plot(x, found, "o", ms=4, color=POSTERIOR, label="predicted")
        whole_ticks(ax, x)
    else:
        bins = int(np.clip(2 * np.sqrt(weights.sum()), 8, 50))
        edges = np.linspace(low, high, bins + 1)
        if predicted.discrete:  # each bar must span as many whole numbers as the next
            step = np.ceil((high - low) / bins)
            edges = np.arange(low - 0.5, high + step, step)
        bars = np.histogram(seen, edges, weights=shares)[0] / np.diff(edges)
        top = max(bars.max(), ceiling(predicted, found))
        ax.stairs(bars, edges, fill=True, color=DATA, alpha=0.4, label=label)
        ax.plot(x, np.minimum(found, 2 * top), color=POSTERIOR, label="predicted")
        ax.set_ylim(0, 1.06 * top)
    ax.set(xlabel=text(predicted.name), ylabel="probability" if predicted.discrete else "density")


def _alike(batch: Batch, along: list[str]) -> tuple[Ints, Ints]:
    """The first row of each kind that has its own prediction, and the kind of every row."""
    columns: list[Any] = [*(batch.numbers[name] for name in along), *batch.labels.values()]
    firsts: dict[tuple[Any, ...], int] = {}
    rows = [firsts.setdefault(tuple(each[n] for each in columns), n) for n in range(batch.size)]
    return np.unique(rows, return_inverse=True)


def _by_row(ax: Axes, belief: Belief, observed: Observed, batch: Batch, level: float) -> None:
    """Each row has its own prediction: along its one other column, or else in rank order."""
    law, values = observed.distribution, belief.ledger.intake.values(batch)
    others = (law.base if isinstance(law, Censored) else law).log_density(VALUE).columns
    along = [name for name in batch.numbers if name in others]
    seen = values[observed.value.value]
    distinct = np.unique(values[along[0]], return_index=True)[1] if len(along) == 1 else seen[:0]
    labelled = belief.ledger.intake.keys or others & belief.model.likelihood.codings.keys()
    curve = len(distinct) > 1 and not labelled
    order = distinct if curve else np.argsort(seen, kind="stable")
    shown = order[np.unique(np.linspace(0, len(order) - 1, MAX_PREDICTED).astype(int))]
    firsts, alike = _alike(only_rows(batch, shown), along)
    predicted = belief.predict(Fetched((only_rows(batch, shown[firsts]),)), observed.name)
    centre = predicted.mean() if predicted.discrete else predicted.median()
    centre, low, high = (
        (each + np.zeros(len(firsts)))[alike] for each in (centre, *predicted.interval(level))
    )
    band: dict[str, Any] = {"color": POSTERIOR, "alpha": 0.2, "label": f"{percent(level)} interval"}
    if curve:
        x, at, rows = values[along[0]][shown], values[along[0]], np.arange(batch.size)
        ax.fill_between(x, low, high, lw=0, **band)
        ax.set_xlabel(text(along[0]))
    else:
        rank = np.argsort(centre, kind="stable")
        centre, rows = centre[rank], shown[rank]
        x = at = np.arange(1.0, len(rows) + 1)
        ax.vlines(x, low[rank], high[rank], lw=min(6, 250 / len(x)), **band)
        some = "rows" if len(rows) == batch.size else f"{len(rows)} of {batch.size:,} rows"
        ax.set_xlabel(f"{some}, in order of their prediction")
        whole_ticks(ax, x)
    ax.plot(x, centre, color=POSTERIOR, label="mean" if predicted.discrete else "median")
    side = np.zeros(batch.size)
    if isinstance(law, Censored):
        side += evaluate(law.right - law.left, values)
    if (exact := side[rows] == 0).any():
        ax.plot(at[exact], seen[rows][exact], "o", ms=4, color=DATA, label="data")
    # Censored rows often share one value, so they are counted, and ring any exact row there.
    for code, marker, words in [(1, "^", "at least"), (-1, "v", "at most")]:
        if (chosen := side[rows] == code).any():
            label = f"{words} ({chosen.sum():,})"
            ax.plot(at[chosen], seen[rows][chosen], marker, ms=8, c=DATA, mfc="none", label=label)
    ax.set_ylabel(text(observed.name))
