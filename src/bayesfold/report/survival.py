"""The chance of outlasting each time, against the estimate that assumes no model."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bayesfold.arrays import Floats
from bayesfold.beliefs.belief import Belief
from bayesfold.beliefs.curves import RowQuestion
from bayesfold.beliefs.groups.groups import Groups
from bayesfold.beliefs.marginal import checked_level
from bayesfold.beliefs.modelled import Missing
from bayesfold.beliefs.questions import observed_named
from bayesfold.errors import DataError, ModelError
from bayesfold.model.expression import column
from bayesfold.model.functions import exp
from bayesfold.model.likelihood import Observed
from bayesfold.observations.batches import Batch
from bayesfold.observations.gaps import only_rows
from bayesfold.observations.kept import distinct_rows
from bayesfold.observations.sifting import Fetched
from bayesfold.report.canvas import COLOURS, DATA, band, legend, name_axis, panels, percent
from bayesfold.report.densities import Span, checked_span, window
from bayesfold.report.rows import (
    MAX_DOTS,
    Shown,
    asked,
    draws_along,
    evenly,
    few_valued,
    given_rows,
    strata,
    uncensored,
)

TIME = "\0time"  # no user's column has this name
POINTS = 60
DRAWS, FEWEST_DRAWS = 10_000, 1_000  # for one kind of row, and for many
MAX_KINDS = 60  # of row in an average; more are stood for by these, evenly spaced in their risk
MAX_SWEEPS, SETTLED = 5_000, 1e-7  # of Turnbull's iteration


def plot_survival(
    subject: Belief | Groups,
    name: str | None = None,
    *,
    data: Any = None,
    counts: Any = None,
    missing: Missing = "raise",
    span: Span | None = None,
    given: Mapping[str, Any] | None = None,
    level: float = 0.95,
    ax: Axes | None = None,
) -> Figure:
    """For each set of rows, the mean of their survival curves, and their Kaplan-Meier estimate."""
    observed, level = observed_named(subject.ledger.intake, name), checked_level(level)
    law = uncensored(observed)
    if getattr(law, "labels", ()):
        raise ModelError(f"{observed.name} takes labels, so it has no survival curve.")
    if data is not None and given is not None:
        raise ModelError("A survival plot is for the rows of data= or of given=. Give one.")
    made = exp(law.log_tail(column(TIME), upper=True))
    needs = asked(subject, observed.name, made).needs
    needs = replace(needs, numbers=tuple(each for each in needs.numbers if each != TIME))
    shown = None if data is None else Shown.of(subject, data, counts, missing)
    batch = shown.batch if shown else given_rows(subject, given, needs, observed.name)
    splits = (
        [few_valued(batch, needs), needs.labels, []] if shown else [[*needs.labels, *needs.numbers]]
    )
    if not (sets := next(filter(None, (strata(subject, batch, each) for each in splits)), None)):
        raise ModelError(f"There would be over {len(COLOURS)} curves. Give the rows of fewer.")
    if span is None and shown:
        span = _reach(*shown.ends(observed), law.support.low.value == 0)
    elif span is None:
        firsts = [(s.belief, Fetched((only_rows(batch, s.rows[:1]),))) for s in sets]
        ends = [window(each.predict(row, observed.name)) for each, row in firsts]
        span = np.min(ends), np.max(ends)
    x = np.linspace(*checked_span(span), POINTS)
    figure, [panel] = panels(1, ax)
    for each in sets:
        weights = shown.weights[each.rows] if shown else np.ones(len(each.rows))
        question = asked(each.belief, observed.name, made)
        draws = _averaged(question, only_rows(batch, each.rows), weights, x)
        band(panel, x, draws, level, each.colour, each.title)
    for each in sets if shown else ():
        assert shown is not None
        _estimate(panel, shown[each.rows], observed, each.colour if len(sets) > 1 else DATA, x)
    panel.set(
        xlim=(x[0], x[-1] + 0.02 * np.ptp(x)), ylim=(0, 1.02), ylabel="chance of lasting longer"
    )
    name_axis(panel.xaxis, observed.name, observed.name in subject.ledger.dates | batch.dated)
    legend(panel, f"median and {percent(level)} interval" * (len(sets) > 1))
    return figure


def _reach(low: Floats, high: Floats, from_zero: bool) -> Span:
    """To the last row, unless a few far ones would leave the rest no room."""
    times = np.concatenate([low, high])
    times = times[np.isfinite(times)]
    first = 0.0 if from_zero else times.min()
    last = min(times.max(), first + 2 * (np.quantile(times, 0.9) - first) or np.inf)
    if not first < last:
        raise DataError("The rows cover no stretch of time. Give span=(low, high).")
    return first, last


def _averaged(question: RowQuestion, batch: Batch, weights: Floats, x: Floats) -> Floats:
    """Draws, (draws, x), of the weighted mean of the rows' curves."""
    keys = [batch.numbers[name] for name in question.needs.numbers if name != TIME]
    keys += [batch.labels[name].rank("dense").to_numpy() for name in question.needs.labels]
    rows, kinds = distinct_rows(np.array([np.zeros(batch.size), *keys], dtype=float))
    shares = np.bincount(kinds, weights) / weights.sum()
    if len(rows) > MAX_KINDS:
        some = evenly(len(rows), MAX_DOTS)
        risks = draws_along(question, only_rows(batch, rows[some]), TIME, x[5::10], 50)
        order = some[np.argsort(risks.mean(axis=(0, 2)))]
        below, middles = np.cumsum(shares[order]), (np.arange(MAX_KINDS) + 0.5) / MAX_KINDS
        rows = rows[order[np.searchsorted(below, middles * below[-1])]]
        shares = np.full(MAX_KINDS, 1 / MAX_KINDS)
    count = max(DRAWS // len(rows), FEWEST_DRAWS)
    return shares @ draws_along(question, only_rows(batch, rows), TIME, x, count)


def _estimate(ax: Axes, shown: Shown, observed: Observed, colour: str, x: Floats) -> None:
    low, high = shown.ends(observed)
    plain = ((low == high) | (high == np.inf)).all()
    starts, stops, masses = (kaplan_meier if plain else turnbull)(low, high, shown.weights)
    ended = stops < np.inf
    after = np.append(1, 1 - np.cumsum(masses[ended]))
    inner = np.column_stack([starts[ended].clip(x[0]), stops[ended]]).ravel()
    times = np.array([x[0], *inner, max(low.max(), inner.max(initial=x[0]))])
    ax.plot(
        times,
        np.repeat(after, 2),
        color=colour,
        lw=1,
        label="Kaplan-Meier" if plain else "Turnbull",
    )
    if plain and len(open_ends := np.unique(low[high == np.inf])):
        marks = open_ends[evenly(len(open_ends), 200)]
        heights = after[np.searchsorted(stops[ended], marks, "right")]
        ax.plot(marks, heights, "|", ms=6, color=colour, label="censored")


def kaplan_meier(low: Floats, high: Floats, weights: Floats) -> tuple[Floats, Floats, Floats]:
    """As `turnbull`, where rows are exact or censored on the right."""
    times, which = np.unique(low, return_inverse=True)
    events = np.bincount(which, weights * (low == high))
    at_risk = np.cumsum(np.bincount(which, weights)[::-1])[::-1]
    masses = -np.diff(np.cumprod(1 - events / at_risk), prepend=1)
    return times[events > 0], times[events > 0], masses[events > 0]


def turnbull(low: Floats, high: Floats, weights: Floats) -> tuple[Floats, Floats, Floats]:
    """The starts, stops and masses of the stretches on which the likeliest distribution lies."""
    first, kinds = distinct_rows(np.array([low, high]))
    low, high, shares = low[first], high[first], np.bincount(kinds, weights) / weights.sum()
    opens = np.where(low < high, np.nextafter(low, np.inf), low)
    # Mass can lie only where a lower end is followed at once by an upper one.
    ends = np.concatenate([opens, high])
    order = np.argsort(ends, kind="stable")
    inner = np.flatnonzero((order[:-1] < len(low)) & (order[1:] >= len(low)))
    starts, stops = ends[order[inner]], ends[order[inner + 1]]
    begin, end = np.searchsorted(starts, opens), np.searchsorted(stops, high, "right")
    masses, size = np.full(len(starts), 1 / len(starts)), len(starts) + 1
    for _ in range(MAX_SWEEPS):
        below = np.append(0, np.cumsum(masses))
        pulls = shares / (below[end] - below[begin])
        steps = np.bincount(begin, pulls, size) - np.bincount(end, pulls, size)
        masses, before = masses * np.cumsum(steps)[:-1], masses
        if np.abs(masses - before).max() < SETTLED:
            break
    return starts, stops, masses
