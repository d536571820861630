"""Plots of one quantity at a time: prior against posterior, and its slices."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from bayesfold.arrays import Floats
from bayesfold.beliefs.belief import Belief
from bayesfold.beliefs.marginal import Marginal
from bayesfold.errors import InferenceError, ModelError
from bayesfold.laws.known import VALUE, Known
from bayesfold.observations.ledger import Ledger
from bayesfold.report.canvas import POSTERIOR, PRIOR, legend, panels, percent, text

POINTS = 300  # along a curve
MAX_TICKS = 6  # so few values each get their own
MAX_BARS = 60  # more values are drawn as a curve
WIDEST_PRIOR = 8  # times the posterior's width; showing all of a wider one would leave a spike
SKEWED = 20  # an interval that reaches this many times the median needs a logarithmic axis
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


def window(marginal: Marginal, level: float = 0.95) -> Span:
    """Nearly all of the probability, but for the far reaches of a heavy tail."""
    tail = (1 - max(level, 0.95)) / 2
    least, low, high, most = marginal.ppf([tail / 50, tail, 1 - tail, 1 - tail / 50])
    reach = (high - low) * (1 if marginal.discrete else 0.5) or np.inf
    low, high = max(least, low - reach), min(most, high + reach)
    near, axis = 0.1 * (high - low), marginal.law.axis
    return (
        axis.low if low - axis.low <= near else low,
        axis.high if axis.high - high <= near else high,
    )


def grid(marginal: Marginal, span: Span) -> Floats:
    """Where to draw it: its own values or, if continuous, points that crowd into its peaks."""
    even = np.linspace(*span, POINTS)
    crowded = marginal.ppf(np.linspace(0.01, 0.99, 50))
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
    usual = marginal.pdf(marginal.ppf(np.linspace(0.2, 0.8, 4))).max()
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
        _draw(panel, belief[name], prior, level, span, bool(belief.rows))
        legend(panel, "no proper prior to draw" if belief.rows and prior is None else None)
    return figure


def plot_posteriors(marginals: Sequence[Marginal], level: float, ax: Axes | None) -> Figure:
    """A panel for each posterior, with the central interval shaded."""
    figure, axes = panels(len(marginals), ax)
    for marginal, panel in zip(marginals, axes, strict=True):
        _draw(panel, marginal, None, level, None, updated=True)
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


def _draw(
    ax: Axes,
    marginal: Marginal,
    prior: Marginal | None,
    level: float,
    span: Span | None,
    updated: bool,
) -> None:
    low, high = marginal.interval(level)
    skewed = marginal.law.axis.low >= 0 and high > SKEWED * marginal.median()
    if decades := skewed and low > 0 and not marginal.discrete and span is None:
        x = np.geomspace(*marginal.interval(max(level, 0.998)), POINTS)
        span = x[0], x[-1]
        ax.set_xscale("log")
    else:
        span = span or _shared_window(marginal, prior, level)
        x = grid(marginal, span)
        x = np.union1d(x, grid(prior, span)) if prior is not None and prior.discrete else x
    x = np.union1d(x, [end for end in (low, high) if span[0] <= end <= span[1]])
    stretch = x * np.log(10) if decades else 1.0  # so that areas are still probabilities
    found, inside = heights(marginal, x) * stretch, (x >= low) & (x <= high)
    before = None if prior is None else heights(prior, x) * stretch
    unit = "probability" if marginal.discrete else "density per decade" if decades else "density"
    title, shaded = "posterior" if updated else "prior", f"{percent(level)} interval"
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
    ax.set(xlabel=text(marginal.name), ylabel=unit)


def plot_slices(
    belief: Belief, *names: str, slices: Sequence[int] = (4, 8, 20), span: Span | None = None
) -> Figure:
    """Density histograms of the sliced prior and posterior, under the continuous curves."""
    names = names or belief.parameters
    if len(names) != 1:
        raise ModelError(f"Name the one parameter to slice: {', '.join(belief.parameters)}.")
    [name] = names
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
        axes[n + len(slices)].set_xlabel(text(name))
    for panel in axes:
        panel.set_ylim(0, 1.06 * top)
    return figure
