"""What a belief predicts, alone or against rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bayesfold.arrays import Floats
from bayesfold.beliefs.belief import Belief
from bayesfold.beliefs.marginal import Marginal, checked_level
from bayesfold.beliefs.modelled import Missing
from bayesfold.beliefs.questions import given_needs, observed_named
from bayesfold.errors import ModelError
from bayesfold.model.expression import ONE
from bayesfold.model.finite import Weighted
from bayesfold.model.likelihood import Observed
from bayesfold.model.modifiers import Censored
from bayesfold.observations.batches import Batch, Needs
from bayesfold.observations.gaps import only_rows
from bayesfold.observations.kept import distinct_rows
from bayesfold.observations.sifting import Fetched
from bayesfold.report.calibration import plot_calibration
from bayesfold.report.canvas import (
    DATA,
    POSTERIOR,
    legend,
    logarithmic,
    name_axis,
    panels,
    percent,
    text,
)
from bayesfold.report.densities import (
    MAX_BARS,
    POINTS,
    SKEWED,
    ceiling,
    density,
    grid,
    heights,
    in_decades,
    point_masses,
    whole_ticks,
    window,
)
from bayesfold.report.drawn import drawn
from bayesfold.report.rows import (
    MAX_DOTS,
    Shown,
    asked,
    evenly,
    given_rows,
    trials,
    uncensored,
)
from bayesfold.report.survival import plot_survival

MAX_PREDICTED = 200  # rows whose own interval is drawn
PRIOR_DRAWS, SIMULATED = 10_000, "from simulated rows"
DRAWS = 1_000  # for each row, of the chances of its labels


def plot_predictive(
    belief: Belief,
    name: str | None = None,
    *,
    data: Any = None,
    counts: Any = None,
    missing: Missing = "raise",
    given: Mapping[str, Any] | None = None,
    level: float = 0.95,
    ax: Axes | None = None,
) -> Figure:
    """The prediction against the rows of `data`, which are not taken in, or for those `given`."""
    intake = belief.ledger.intake
    level = checked_level(level)
    observed, needs = observed_named(intake, name), given_needs(intake, name)
    law, alike = observed.distribution, needs == Needs()
    if data is not None and given is not None:
        raise ModelError("A predictive plot is for the rows of data= or of given=. Give one.")
    options = {"data": data, "counts": counts, "missing": missing, "level": level, "ax": ax}
    if data is not None and alike and isinstance(law, Censored):
        return plot_survival(belief, name, **options)
    if data is not None and not alike and trials(observed) is ONE:
        return plot_calibration(belief, name, **options)
    shown = None if data is None else Shown.of(belief, data, counts, missing)
    batch = shown.batch if shown else given_rows(belief, given, needs, observed.name)
    dates, notes = belief.ledger.dates | batch.dated, []
    figure, [panel] = panels(1, ax)
    if isinstance(law, Weighted):
        _shares(panel, belief, observed, batch, shown)
    elif alike or (batch.size == 1 and not shown):
        columns: dict[str, Any] = {**batch.numbers, **batch.labels}
        row = {name: x[0] for name, x in columns.items()}
        predicted = belief.predict(None if alike else row, name)
        if _by_draws(belief) and not predicted.discrete:
            predicted, notes = drawn(predicted), [SIMULATED]
        if shown:
            notes += _histogram(panel, predicted, shown.each(observed.value), shown.weights)
            name_axis(panel.xaxis, observed.name, observed.name in dates)
        else:
            title = "predicted" if belief.rows else "prior predictive"
            density(panel, predicted, None, level, None, title, dates)
            notes += point_masses(predicted)
    else:
        _by_row(panel, belief, observed, batch, shown, level)
        notes = [SIMULATED] * _by_draws(belief)
    legend(panel, "\n".join(notes))
    return figure


def _by_draws(belief: Belief) -> bool:
    """With hardly any rows a scale may be near 0, which makes each point a hard integral."""
    count = len(belief.model.names)
    return count > 1 and belief.rows <= count


def _shares(
    ax: Axes, belief: Belief, observed: Observed, batch: Batch, shown: Shown | None
) -> None:
    """For labels and ratings: each one's share of the rows, and its mean chance over them."""
    law, rows = uncensored(observed), evenly(batch.size, MAX_DOTS)
    assert isinstance(law, Weighted)
    weights, some = (
        shown.weights if shown else np.ones(batch.size),
        Fetched((only_rows(batch, rows),)),
    )
    if given_needs(belief.ledger.intake, observed.name) == Needs():
        chances = belief.predict(name=observed.name).pmf(law.labels or law.values)
    else:
        draws = (asked(belief, observed.name, w).at(some).sample(DRAWS, rng=0) for w in law.weights)
        chances = [np.average(each.mean(axis=0), weights=weights[rows]) for each in draws]
    x = np.arange(len(law.values))
    if shown:
        which = np.searchsorted(law.values, shown.each(observed.value))
        shares = np.bincount(which, weights / weights.sum(), len(x))
        ax.bar(x, shares, color=DATA, alpha=0.4, label="data")
    ax.plot(x, chances / np.sum(chances), "o", color=POSTERIOR, label="predicted")
    ax.set_xticks(x, [text(each) for each in law.labels or map("{:g}".format, law.values)])
    ax.set(xlabel=text(observed.name), ylabel="probability", ylim=(0, None))


def _histogram(ax: Axes, predicted: Marginal, seen: Floats, weights: Floats) -> list[str]:
    """Return words for the point masses, which neither bars nor a density can show."""
    points, shares = predicted.law.axis.point_masses, weights / weights.sum()
    pairs = zip(point_masses(predicted), points, strict=True)
    notes = [f"{words}; in the data, {shares[seen == x].sum():.3g}" for words, x in pairs]
    seen, weights, shares = (each[~np.isin(seen, points)] for each in (seen, weights, shares))
    decades = in_decades(predicted) if (seen > 0).all() else None
    along, back = (np.log10, lambda u: 10**u) if decades else (np.asarray, np.asarray)
    (low, high), seen = along(decades or window(predicted)), along(seen)
    # A misfit must show, but one wild value must not squeeze the rest into a single bar.
    first, last = np.quantile(seen if len(seen) else low, [0.025, 0.975], method="nearest")
    low, high = min(low, first), max(high, last)
    near = (seen >= 1.25 * low - 0.25 * high) & (seen <= 1.25 * high - 0.25 * low)
    low, high = seen[near].min(initial=low), seen[near].max(initial=high)
    x = np.logspace(low, high, POINTS) if decades else grid(predicted, (low, high))
    found = heights(predicted, x) * (x * np.log(10) if decades else 1)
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
        top = max(bars.max(), found.max() if decades else ceiling(predicted, found))
        ax.stairs(bars, back(edges), fill=True, color=DATA, alpha=0.4, label=label)
        ax.plot(x, np.minimum(found, 2 * top), color=POSTERIOR, label="predicted")
        ax.set_ylim(0, 1.06 * top)
    if decades:
        logarithmic(ax.xaxis, x[0], x[-1])
    ax.set_ylabel(
        "probability" if predicted.discrete else "density" + " per decade" * bool(decades)
    )
    return notes


def _by_row(
    ax: Axes, belief: Belief, observed: Observed, batch: Batch, shown: Shown | None, level: float
) -> None:
    """Each row has its own prediction: along its one other column, or else in rank order."""
    needs = given_needs(belief.ledger.intake, observed.name)
    keys = [batch.numbers[name] for name in needs.numbers]
    keys += [batch.labels[name].rank("dense").to_numpy() for name in needs.labels]
    firsts, kinds = distinct_rows(np.array(keys, dtype=float))
    varying = [
        name for name, x in zip(needs.numbers + needs.labels, keys, strict=True) if np.ptp(x)
    ]
    curve = len(varying) == 1 and varying[0] in needs.numbers
    order = np.argsort(shown.each(observed.value), kind="stable") if shown and not curve else firsts
    rows = order[evenly(len(order), MAX_PREDICTED)]
    own, alike = np.unique(kinds[rows], return_inverse=True)
    predicted = belief.predict(Fetched((only_rows(batch, firsts[own]),)), observed.name)
    by_mean = predicted.discrete or bool(predicted.law.axis.point_masses)
    if _by_draws(belief):
        draws = predicted.sample(PRIOR_DRAWS, rng=0)
        median, *ends = np.quantile(
            draws, [0.5, (1 - level) / 2, (1 + level) / 2], axis=0, method="inverted_cdf"
        )
        found, by_mean = [median, *ends], False
    else:
        found = [predicted.mean() if by_mean else predicted.median(), *predicted.interval(level)]
    centre, low, high = ((each + np.zeros(len(own)))[alike] for each in found)
    band: dict[str, Any] = {"color": POSTERIOR, "alpha": 0.2, "label": f"{percent(level)} interval"}
    dates = belief.ledger.dates | batch.dated
    if curve:
        at = batch.numbers[varying[0]]
        x = at[rows]
        ax.fill_between(x, low, high, lw=0, **band)
        name_axis(ax.xaxis, varying[0], varying[0] in dates)
    else:
        rank = np.argsort(centre, kind="stable")
        centre, shown = centre[rank], shown and shown[rows[rank]]
        x = at = np.arange(1.0, len(rows) + 1)
        ax.vlines(x, low[rank], high[rank], lw=min(6, 250 / len(x)), **band)
        some = "rows" if len(rows) == len(order) else f"{len(rows)} of {len(order):,} rows"
        ax.set_xlabel(f"{some}, in order of their prediction")
        whole_ticks(ax, x)
    ax.plot(x, centre, color=POSTERIOR, label="mean" if by_mean else "median")
    if shown:
        shown.dots(ax, at, observed)
    if low.min() > 0 and ax.dataLim.y0 > 0 and high.max() > SKEWED * np.median(centre):
        logarithmic(ax.yaxis, ax.dataLim.y0 / 1.2, ax.dataLim.y1 * 1.2)
    name_axis(ax.yaxis, observed.name, observed.name in dates)
