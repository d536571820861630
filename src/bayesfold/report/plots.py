"""What the `plot` methods call, with the plots of labelled lines: forests and bars."""

import inspect
from annotationlib import Format
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bayesfold.errors import ModelError, suggestion
from bayesfold.report.against_rows import plot_predictive, plot_steps
from bayesfold.report.canvas import POSTERIOR, PRIOR, legend, panels, percent, text
from bayesfold.report.densities import plot_marginals, plot_posteriors, plot_slices
from bayesfold.report.page import MAX_LINES
from bayesfold.report.pairs import plot_joint
from bayesfold.report.tables import most_probable

if TYPE_CHECKING:
    from bayesfold.beliefs.belief import Belief
    from bayesfold.beliefs.groups.groups import Groups
    from bayesfold.beliefs.hypotheses.hypotheses import Hypotheses

LINE_INCHES = 0.24
MAX_MARGINALS = 9  # a belief with more parameters is shown as a forest
MAX_RANKS = 2_000  # lines of an unlabelled forest; a page cannot tell more apart


def plot_belief(belief: Belief, *names: str, kind: str | None = None, **options: Any) -> Figure:
    """Draw one of `KINDS`. By default marginals or, for indexed or many parameters, a forest."""
    if kind is None and "data" not in options:
        chosen = _members(belief, names)
        indexed = belief.model.indexes and chosen != list(names)
        kind = "forest" if indexed or len(chosen) > MAX_MARGINALS else "marginal"
        names = names if kind == "forest" else tuple(chosen)
    if kind not in KINDS:
        hint = suggestion(str(kind), KINDS)
        raise ModelError(f"Say which plot to draw, with kind=: {', '.join(KINDS)}.{hint}")
    return with_options(KINDS[kind], belief, names, options)


def with_options(
    draw: Callable[..., Figure], subject: Any, names: Sequence[str], options: Mapping[str, Any]
) -> Figure:
    """Call `draw`, or say which options it takes."""
    signature = inspect.signature(draw, annotation_format=Format.STRING)
    try:
        signature.bind(subject, *names, **options)
    except TypeError as error:
        takes = (
            name for name, each in signature.parameters.items() if each.kind is each.KEYWORD_ONLY
        )
        raise ModelError(f"This plot: {error}. Its options are {', '.join(takes)}.") from None
    return draw(subject, *names, **options)


def _members(belief: Belief, names: Sequence[str]) -> list[str]:
    """`theta` stands for every `theta[label]`, and no name for every parameter."""
    known = belief.parameters
    families = [[each for each in known if each.startswith(f"{name}[")] or [name] for name in names]
    return [each for family in families for each in family] or list(known)


def plot_forest(belief: Belief, *names: str, level: float = 0.95, ax: Axes | None = None) -> Figure:
    """A line for each parameter. Each indexed one has a panel, and the others share one."""
    chosen, known = _members(belief, names), set(belief.parameters)
    lines = {}
    if len(chosen) > len(known) / 2:  # all at once is quicker than most of them one by one
        lines = {name: figures for name, _, _, *figures in belief.summary(level).rows()}
    figures = np.array(
        [lines.get(n) or [belief[n].median(), *belief[n].interval(level)] for n in chosen]
    )
    families = [n.partition("[")[0] if n in known and "[" in n else "" for n in chosen]
    labels = [n[len(f) + 1 : -1] if f else n for n, f in zip(chosen, families, strict=True)]
    summary = pl.DataFrame({"label": labels, "parameter": families}).hstack(
        pl.DataFrame(figures.reshape(-1, 3), ["median", "low", "high"], orient="row")
    )
    return forest(summary, level=level, ax=ax)


def plot_groups(groups: Groups, *names: str, **options: Any) -> Figure:
    return with_options(_group_panels, groups, names, options)


def _group_panels(
    groups: Groups, *names: str, level: float = 0.95, ax: Axes | None = None
) -> Figure:
    """A forest for each of the named parameters, or of all. Or a density for each expression."""
    if not set(names) <= set(groups.parameters):
        return plot_posteriors([groups[name] for name in names], level, ax)
    chosen = pl.col("parameter").is_in(names or groups.parameters)
    return forest(groups.summary(level).filter(chosen), level=level, ax=ax)


def forest(summary: pl.DataFrame, *, level: float = 0.95, ax: Axes | None = None) -> Figure:
    """Draw each line of a summary as its median and its interval.

    Parameters
    ----------
    summary : polars.DataFrame
        Columns of labels, then ``parameter``, then figures, among them ``median low high``.
        With labels, each parameter has a panel. Without, the parameters are the labels.
    level : float
        The probability that the intervals hold, for the legend.
    ax : matplotlib.axes.Axes, optional
        Where to draw, if there is one panel.

    Examples
    --------
    >>> import bayesfold as bf
    >>> len(forest(bf.Belief("a ~ Normal(0, 1); b ~ Beta(2, 2)").summary()).axes)
    1
    """
    if not {"parameter", "median", "low", "high"} <= set(summary.columns) or not len(summary):
        raise ModelError("A forest needs a summary: some lines of parameter, median, low and high.")
    keys = summary.columns[: summary.columns.index("parameter")]
    parts = summary.partition_by("parameter") if keys else [summary]
    lines = max(len(part) if len(part) <= MAX_LINES else 12 for part in parts)
    figure, axes = panels(len(parts), ax, height=0.8 + LINE_INCHES * max(lines, 3))
    for part, panel in zip(parts, axes, strict=True):
        _intervals(panel, part, keys or ["parameter"], level)
        panel.set_xlabel(text(part["parameter"][0]) if keys else "")
    return figure


def _intervals(ax: Axes, part: pl.DataFrame, keys: list[str], level: float) -> None:
    median, low, high = part.select("median", "low", "high").cast(pl.Float64).to_numpy().T
    failed, labelled = np.isnan(median), len(part) <= MAX_LINES
    y = shown = np.arange(len(part))
    if labelled:
        ax.set_yticks(y, [text(", ".join(map(str, row))) for row in part.select(keys).rows()])
        ax.set_ylim(len(part) - 0.4, -0.6)
    else:
        ranked = np.argsort(median, kind="stable")[: (~failed).sum()]
        y = np.arange(0, len(ranked), len(ranked) // MAX_RANKS + 1)
        shown = ranked[y]
        ax.set_ylabel(f"rank among {len(ranked):,}")
    band = f"{percent(level)} interval"
    ax.plot(median[shown], y, "o", ms=5 if labelled else 1.5, color=POSTERIOR, label="median")
    ax.hlines(
        y,
        low[shown],
        high[shown],
        color=POSTERIOR,
        alpha=0.5,
        lw=2 if labelled else 0.5,
        label=band,
    )
    ax.grid(axis="x", color="0.92")
    ax.set_axisbelow(True)
    legend(ax, f"{failed.sum():,} without an answer" if failed.any() else None)


def plot_hypotheses(hypotheses: Hypotheses, **options: Any) -> Figure:
    return with_options(_bars, hypotheses, (), options)


def _bars(hypotheses: Hypotheses, *, ax: Axes | None = None) -> Figure:
    """Bars of each hypothesis's probability, before and after the rows."""
    shown = most_probable(hypotheses.summary())
    figure, [panel] = panels(1, ax, height=0.9 + 1.7 * LINE_INCHES * len(shown))
    y = np.arange(len(shown))
    panel.barh(y - 0.2, shown["prior"], 0.38, color=PRIOR, alpha=0.6, label="prior")
    bars = panel.barh(y + 0.2, shown["posterior"], 0.38, color=POSTERIOR, label="posterior")
    panel.bar_label(bars, fmt="%.3g", padding=3, fontsize="small")
    panel.set_yticks(y, [text(name) for name in shown["hypothesis"]])
    panel.margins(x=0.16)
    panel.set(xlabel="probability", ylim=(len(shown) - 0.4, -0.6))
    total = len(hypotheses.names)
    legend(panel, f"the {len(shown)} most probable of {total:,}" if total > len(shown) else None)
    return figure


KINDS: dict[str, Callable[..., Figure]] = {
    "marginal": plot_marginals,
    "joint": plot_joint,
    "steps": plot_steps,
    "predictive": plot_predictive,
    "slices": plot_slices,
    "forest": plot_forest,
}
