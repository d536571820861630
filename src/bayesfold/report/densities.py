"""Plots of one quantity at a time: prior against posterior, and its slices."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from bayesfold.arrays import Floats
from bayesfold.beliefs.belief import Belief
from bayesfold.beliefs.marginal import Marginal
from bayesfold.errors import DataError, InferenceError, ModelError
from bayesfold.laws.known import VALUE, Known
from bayesfold.model.dates import is_date
from bayesfold.observations.columns import as_values
from bayesfold.observations.ledger import Ledger
from bayesfold.report.canvas import (
    POSTERIOR,
    PRIOR,
    legend,
    logarithmic,
    name_axis,
    panels,
    percent,
)

POINTS = 300  # along a curve
MAX_TICKS = 6  # so few values each get their own
MAX_BARS = 60  # more values are drawn as a curve
WIDEST_PRIOR = 8  # times the posterior's width; showing all of a wider one would leave a spike
SKEWED = 12  # an interval that reaches this many times the median needs a logarithmic axis
Span = tuple[float, float]


def prior_of(belief: Belief, name: str) -> Marginal | None:
    """The distribution before any row, if there is one."""
    for each in belief.model.prior.parameters:
        law = each.distribution
        if name == each.name and law.proper and not law.log_density(VALUE).parameters:
            return Marginal(name, lambda: Known(law))  # noqa: B023
    if belief.model.prior.improper or belief.model.indexes:
        return None
    intake = belief.ledger.intake
    try:
        prior = Belief.of(Ledger(intake, intake.empty()), None)[name]
        prior.median()
    except InferenceError:  # the posterior is still worth showing, and the legend says so
        return None
    return prior


def checked_span(span: Any) -> Span:
    """The user's two numbers, or dates."""
    with suppress(TypeError, ValueError, DataError):
        low, high = as_values("span", span)
        if -np.inf < low < high < np.inf:
            return low, high
    raise ModelError(f"span must be two numbers or dates, (low, high), not {span!r:.60}.")


def spread(marginal: Marginal, levels: Any) -> Floats:
    """Quantiles of the values that have a density, which point masses would otherwise swallow."""
    points = marginal.law.axis.point_masses
    chances = [marginal.pmf(point) for point in points]
    levels = np.multiply(levels, 1 - sum(chances))
    for point, chance in zip(points, chances, strict=True):
        levels = levels + chance * (levels > marginal.cdf(point) - chance)
    return marginal.law.body.quantile(np.zeros(len(levels), dtype=int), levels)


def in_decades(marginal: Marginal, level: float = 0.95) -> Span | None:
    """The range of a logarithmic axis, if a plain one would be spent on the tail."""
    if marginal.discrete or marginal.law.axis.low < 0:
        return None
    tail = (1 - max(level, 0.998)) / 2
    least, median, high, most = spread(marginal, [tail, 0.5, 0.975, 1 - tail])
    return (least, most) if least > 0 and high > SKEWED * median else None


def point_masses(marginal: Marginal) -> list[str]:
    """A density cannot show these, so its legend does."""
    points = marginal.law.axis.point_masses
    return [f"exactly {point:g} with chance {marginal.pmf(point):.3g}" for point in points]


def window(marginal: Marginal, level: float = 0.95) -> Span:
    """Nearly all of the probability, but for the far reaches of a heavy tail."""
    tail = (1 - max(level, 0.95)) / 2
    least, low, high, most = spread(marginal, [tail / 50, tail, 1 - tail, 1 - tail / 50])
    reach = (high - low) * (1 if marginal.discrete else 0.3) or np.inf
    low, high = max(least, low - reach), min(most, high + reach)
    near, axis = 0.1 * (high - low), marginal.law.axis
    return (
        axis.low if low - axis.low <= near else low,
        axis.high if axis.high - high <= near else high,
    )


def grid(marginal: Marginal, span: Span) -> Floats:
    """Where to draw it: its own values or, if continuous, points that crowd into its peaks."""
    even = np.linspace(*span, POINTS)
    crowded = spread(marginal, np.linspace(0.01, 0.99, 50))
    crowded = crowded[(crowded >= span[0]) & (crowded <= span[1])]
    if (values := marginal.law.axis.values) is not None:
        inside = values[(values >= span[0]) & (values <= span[1])]
        return np.union1d(inside[:: max(len(inside) // (10 * POINTS), 1)], crowded)
    x = np.union1d(even, crowded)
    return np.unique(np.round(x)) if marginal.discrete else x


def heights(marginal: Marginal, x: Floats) -> Floats:
    return np.asarray(marginal.pmf(x) if marginal.discrete else marginal.pdf(x))


def ceiling(marginal: Marginal, found: Floats) -> float:
    """The height worth showing. A density may be infinite at an edge."""
    if marginal.discrete:
        return float(found.max(initial=0))
    usual = marginal.pdf(spread(marginal, np.linspace(0.2, 0.8, 4))).max()
    at_edge = found.argmax() in (0, len(found) - 1)
    return float(min(found.max(), 2 * usual if at_edge else np.inf))


def whole_ticks(ax: Axes, x: Floats) -> None:
    if not (x % 1).any():
        ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))


def plot_marginals(
    belief: Belief,
    *names: str,
    level: float = 0.95,
    span: Span | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Prior against posterior, with the central interval shaded."""
    names = names or belief.parameters
    figure, axes = panels(len(names), ax)
    for name, panel in zip(names, axes, strict=True):
        prior = prior_of(belief, name) if belief.rows else None
        title = "posterior" if belief.rows else "prior"
        density(panel, belief[name], prior, level, span, title, belief.ledger.dates)
        legend(panel, "no proper prior to draw" if belief.rows and prior is None else None)
    return figure


def plot_posteriors(
    marginals: Sequence[Marginal], level: float, ax: Axes | None, dates: Collection[str] = ()
) -> Figure:
    """A panel for each posterior, with the central interval shaded."""
    figure, axes = panels(len(marginals), ax)
    for marginal, panel in zip(marginals, axes, strict=True):
        density(panel, marginal, None, level, None, "posterior", dates)
        legend(panel)
    return figure


def _shared_window(marginal: Marginal, prior: Marginal | None, level: float) -> Span:
    low, high = window(marginal, level)
    if prior is None:
        return low, high
    least, most = window(prior)
    least, most = min(low, least), max(high, most)
    few = prior.discrete and len(grid(prior, (least, most))) <= MAX_BARS
    return (least, most) if few or most - least <= WIDEST_PRIOR * (high - low) else (low, high)


def _bars(ax: Axes, x: Floats, found: Floats, before: Floats | None, title: str) -> float:
    """Return how far each group of bars reaches to either side of its value."""
    gap = max(np.diff(x).min() if len(x) > 1 else 1.0, np.ptp(x) / MAX_BARS)
    width, shift = (0.8 * gap, 0.0) if before is None else (0.4 * gap, 0.2 * gap)
    if before is not None:
        ax.bar(x - shift, before, width, color=PRIOR, alpha=0.6, label="prior")
    ax.bar(x + shift, found, width, color=POSTERIOR, label=title)
    return float(gap / 2)


def density(
    ax: Axes,
    marginal: Marginal,
    prior: Marginal | None,
    level: float,
    span: Span | None,
    title: str,
    dates: Collection[str],
) -> None:
    """Draw one distribution, over its `prior` if there is one."""
    low, high = marginal.interval(level)
    if decades := in_decades(marginal, level) if span is None else None:
        span, x = decades, np.geomspace(*decades, POINTS)
        logarithmic(ax.xaxis, *span)
    else:
        span = _shared_window(marginal, prior, level) if span is None else checked_span(span)
        x = grid(marginal, span)
        x = np.union1d(x, grid(prior, span)) if prior is not None and prior.discrete else x
    x = np.union1d(x, [end for end in (low, high) if span[0] <= end <= span[1]])
    stretch = x * np.log(10) if decades else 1.0  # so that areas are still probabilities
    found, inside = heights(marginal, x) * stretch, (x >= low) & (x <= high)
    before = None if prior is None else heights(prior, x) * stretch
    unit = "probability" if marginal.discrete else "density per decade" if decades else "density"
    shaded = f"{percent(level)} interval"
    if marginal.discrete and len(x) <= MAX_BARS:
        reach = _bars(ax, x, found, before, title)
        ax.axvspan(
            low - reach, high + reach, color=POSTERIOR, alpha=0.12, lw=0, zorder=0, label=shaded
        )
    else:
        top = found.max() if decades else ceiling(marginal, found)
        if before is not None:
            top = max(top, min(before[2:-2].max(), 2 * top))
            ax.plot(x, np.minimum(before, 2 * top), "--", color=PRIOR, label="prior")
        found = np.minimum(found, 2 * top)
        ax.plot(x, found, color=POSTERIOR, label=title)
        ax.fill_between(x[inside], found[inside], color=POSTERIOR, alpha=0.2, lw=0, label=shaded)
        ax.set(xlim=span, ylim=(0, 1.06 * top or None))
    if marginal.discrete and len(x) <= MAX_TICKS:
        ax.set_xticks(x)
    elif marginal.discrete:
        whole_ticks(ax, x)
    elif not decades:
        ax.locator_params("x", nbins=6)  # a narrow posterior has long numbers
    ax.set_ylabel(unit)
    name_axis(ax.xaxis, marginal.name, is_date(marginal.name, dates))


def plot_slices(
    belief: Belief, *names: str, slices: Sequence[int] = (4, 8, 20), span: Span | None = None
) -> Figure:
    """Density histograms of the sliced prior and posterior, under the continuous curves."""
    names = names or belief.parameters
    if len(names) != 1:
        raise ModelError(f"Name the one parameter to slice: {', '.join(belief.parameters)}.")
    [name] = names
    span = None if span is None else checked_span(span)
    sliced = [belief.discretize(**{name: (*span, n) if span else n}) for n in slices]
    low, high = span or belief.model.prior.ranges[name]
    figure, axes = panels(2 * len(slices), None, len(slices), height=2.4)
    top = 0.0
    for n, (count, cut) in enumerate(zip(slices, sliced, strict=True)):
        edges, centres = np.linspace(low, high, count + 1), cut.model.prior.parameters
        [members] = [each.distribution.support.members for each in centres if each.name == name]
        assert members is not None
        views = [
            (axes[n], "prior", PRIOR, prior_of(cut, name), prior_of(belief, name)),
            (axes[n + len(slices)], "posterior", POSTERIOR, cut[name], belief[name]),
        ]
        for panel, title, colour, steps, curve in views:
            if steps is not None:
                bars = steps.pmf(members.values) / np.diff(edges)
                panel.bar(
                    members.values, bars, np.diff(edges), color=colour, alpha=0.45, ec="white"
                )
                top = max(top, bars.max())
            if curve is not None:
                found = curve.pdf(x := grid(curve, (low, high)))
                top = max(top, highest := ceiling(curve, found))
                panel.plot(x, np.minimum(found, 1e3 * highest), color="black", lw=1.2)
            panel.set(xlim=(low, high), ylabel="" if n else f"{title} density")
        axes[n].set_title(f"{count} slices")
        name_axis(axes[n].xaxis, "", name in belief.ledger.dates)
        name_axis(axes[n + len(slices)].xaxis, name, name in belief.ledger.dates)
    for panel in axes:
        panel.set_ylim(0, 1.06 * top)
    return figure
