"""Forests: a median and an interval a line."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.special import ndtri

from bayesfold.arrays import Floats
from bayesfold.beliefs.belief import Belief
from bayesfold.beliefs.marginal import checked_level
from bayesfold.beliefs.modelled import Missing
from bayesfold.errors import ModelError
from bayesfold.model.dates import is_date
from bayesfold.model.expression import parameter
from bayesfold.model.program import Program
from bayesfold.model.ranges import range_of
from bayesfold.model.syntax import quoted
from bayesfold.observations.labels import in_order, number_groups, titles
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
from bayesfold.report.page import MAX_LINES, moment
from bayesfold.report.rows import Shown

LINE_INCHES = 0.24
MAX_RANKS = 2_000  # lines of an unlabelled forest; a page cannot tell more apart
FIGURES = ["median", "low", "high"]
OWN = ["own", "own_low", "own_high"]  # what a label's rows say alone
REACH = 3  # typical widths beyond the medians, at which a far longer line is cut
TRIED = np.sinh(np.linspace(-8, 8, 3201))  # widths from a median: 0.5% apart, out to 1,500


def members(belief: Belief, names: Sequence[str]) -> list[str]:
    """`theta` stands for every `theta[label]`, and no name for every parameter."""
    known = belief.parameters
    families = [
        [each for each in known if each.startswith(f"{name}[")] or _defined(belief, name) or [name]
        for name in names
    ]
    return [each for family in families for each in family] or list(known)


def _index(belief: Belief, stem: str) -> list[str]:
    """The columns by which a parameter or a definition is indexed, if the rows have them."""
    for name in (name for name in belief.model.prior.names if name.startswith(f"{stem}[")):
        if set(columns := name[len(stem) + 1 : -1].split(", ")) <= set(belief.model.indexes):
            return columns
    return []


def _defined(belief: Belief, stem: str) -> list[str]:
    labels = belief.ledger.summary.labels
    if labels is None or not (columns := _index(belief, stem)):
        return []
    table = labels[columns].unique()
    return [f"{stem}[{title}]" for title in titles(table[in_order(table)])]


def plot_forest(
    belief: Belief,
    *names: str,
    data: Any = None,
    counts: Any = None,
    missing: Missing = "raise",
    pooled: str | None = None,
    reference: float | None = None,
    ratio: bool = False,
    level: float = 0.95,
    ax: Axes | None = None,
) -> Figure:
    """A line for each parameter. Each indexed one has a panel, and the others share one."""
    level, stems = checked_level(level), [name for name in names if _index(belief, name)]
    centre = pooled or (_centre(belief, stems[0]) if len(stems) == 1 else None)
    alone = len(stems) == 1 and set(names) <= {*stems, centre}
    if not alone and (pooled is not None or data is not None):
        raise ModelError(
            "pooled= and data= go with one indexed parameter, as in plot('theta', kind='forest', "
            "pooled='mu', data=rows). Name just that one."
        )
    chosen, known = members(belief, stems if alone else names), set(belief.parameters)
    lines = {}
    if len(known.intersection(chosen)) > len(known) / 2:  # all at once is quicker than one by one
        lines = {name: figures for name, _, _, *figures in belief.summary(level).rows()}
    figures = [lines.get(n) or [belief[n].median(), *belief[n].interval(level)] for n in chosen]
    families = [
        n.partition("[")[0] if "[" in n and n not in set(names) - known else "" for n in chosen
    ]
    labels = [n[len(f) + 1 : -1] if f else n for n, f in zip(chosen, families, strict=True)]
    table = pl.DataFrame({"label": labels, "parameter": families}).hstack(
        pl.DataFrame(np.reshape(figures, (-1, 3)), FIGURES, orient="row")
    )
    if data is not None:
        own = _own_rows(belief, stems[0], Shown.of(belief, data, counts, missing), table, level)
        table = table.join(own, "label", "left", maintain_order="left")
    below = {}
    if alone and centre is not None:
        below[f"pooled: {centre}"] = belief[centre]
        if len(columns := _index(belief, stems[0])) == 1 and not pooled:
            new = f"{quoted(stems[0])}[{columns[0]}]"
            below[f"a new {columns[0]}"] = belief.at({columns[0]: "(a new label)"}, new)
    return forest(
        table,
        pooled={title: (x.median(), *x.interval(level)) for title, x in below.items()},
        reference=reference,
        ratio=ratio,
        dates=belief.ledger.dates,
        level=level,
        ax=ax,
    )


def _centre(belief: Belief, stem: str) -> str | None:
    """The shared parameter about which an indexed one lies, as `mu` in `Normal(mu, tau)`."""
    prior = belief.model.prior
    shared = {parameter(each.name): each.name for each in prior.parameters if not each.columns}
    for each in prior.parameters:
        arguments: Any = getattr(each.distribution, "arguments", ())
        if each.name == stem and each.distribution.name in ("Normal", "StudentT", "Cauchy"):
            return shared.get(arguments[-2])
    return None


def lone_leaf(belief: Belief, stem: str) -> str | None:
    """The likelihood's name for an indexed quantity, if it reads no other indexed one."""
    model, full = belief.model, f"{stem}[{', '.join(_index(belief, stem))}]"
    indexed = {each.name for each in model.prior.parameters if each.columns}
    read = model.likelihood.log_density.parameters
    leaves = [name for name in read if indexed & model.inline(parameter(name)).parameters]
    return leaves[0] if leaves in ([stem], [full]) else None


def _own_rows(
    belief: Belief, stem: str, shown: Shown, table: pl.DataFrame, level: float
) -> pl.DataFrame:
    """Each label's likeliest value and likelihood interval, with other parameters at medians.

    For Normal rows with a known sd, these are the observed mean and its usual interval.
    """
    model, columns = belief.model, _index(belief, stem)
    if (leaf := lone_leaf(belief, stem)) is None:
        raise ModelError(
            f"A label's own rows give an estimate of {stem} only if it is the one indexed name in "
            "the likelihood. Leave out data=."
        )
    labels, codes = number_groups({name: shown.batch.labels[name] for name in columns})
    centre, width = table.select(
        pl.median("median"), (pl.col("high") - pl.col("low")).median()
    ).row(0)
    others = model.likelihood.log_density.parameters - {leaf}
    least, most = range_of(model.inline(parameter(leaf)), model.prior.ranges)
    tried = np.unique(np.clip(centre + (width or 1) * TRIED, least, most))
    density, logs = Program(model.likelihood.log_density), np.zeros((len(labels), len(tried)))
    values = {name: belief[name].median() for name in others} | {leaf: tried}
    for rows in np.array_split(np.arange(len(codes)), len(codes) // 200 + 1):
        [found] = density(values | {name: x[rows, None] for name, x in shown.values.items()})
        np.add.at(
            logs, codes[rows], shown.weights[rows, None] * np.where(np.isnan(found), -np.inf, found)
        )
    inside = logs >= logs.max(axis=1, keepdims=True) - ndtri((1 + level) / 2) ** 2 / 2
    # Where the likelihood never falls again, as with no events, there is no end and no best value.
    tried[[0, -1]] = np.where(
        np.isin(tried[[0, -1]], [least, most]), tried[[0, -1]], [-np.inf, np.inf]
    )
    low, high = tried[inside.argmax(axis=1)], tried[::-1][inside[:, ::-1].argmax(axis=1)]
    best = np.where(np.isfinite(high - low), tried[logs.argmax(axis=1)], np.nan)
    return pl.DataFrame({"label": titles(labels)} | dict(zip(OWN, (best, low, high), strict=True)))


def forest(
    summary: pl.DataFrame,
    *,
    pooled: dict[str, tuple[float, ...]] | None = None,
    reference: float | None = None,
    ratio: bool = False,
    dates: Collection[str] = (),
    level: float = 0.95,
    ax: Axes | None = None,
) -> Figure:
    """Draw each line of a summary as its median and its interval.

    Parameters
    ----------
    summary : polars.DataFrame
        Columns of labels, then ``parameter``, then figures, among them ``median low high``.
        With labels, each parameter has a panel. Without, the parameters are the labels.
    pooled : dict, optional
        Lines to draw below the others: a median, a low and a high for each title.
    reference : float, optional
        Where to draw a vertical line. By default at no effect, if that is in view.
    ratio : bool
        Whether the figures are logarithms, to be shown as the ratios that they stand for.
    dates : collection of str
        The parameters that are dates.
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
    if not {"parameter", *FIGURES} <= set(summary.columns) or not len(summary):
        raise ModelError("A forest needs a summary: some lines of parameter, median, low and high.")
    if reference is not None and not (0 if ratio else -np.inf) < reference < np.inf:
        raise ModelError(f"reference must be finite and, as a ratio, positive, not {reference}.")
    keys, pooled = summary.columns[: summary.columns.index("parameter")], pooled or {}
    parts = summary.partition_by("parameter") if keys else [summary]
    lines = max(len(part) if len(part) <= MAX_LINES else 12 for part in parts) + len(pooled)
    height = 0.8 + LINE_INCHES * max(lines, 3) * (1.2 if OWN[0] in summary.columns else 1)
    figure, axes = panels(len(parts), ax, height=height, width=5.2 + (len(parts) == 1))
    for part, panel in zip(parts, axes, strict=True):
        name = part["parameter"][0] if keys else ""
        labels = [", ".join(map(str, row)) for row in part.select(keys or "parameter").rows()]
        dated = all(is_date(each, dates) for each in ([name] if name else labels)) and not ratio
        _Panel(panel, ratio, dated, level).draw(part, labels, pooled, reference)
        name_axis(panel.xaxis, f"exp({name})" if ratio and name else name, dated)
    return figure


class _Panel:
    def __init__(self, ax: Axes, ratio: bool, dated: bool, level: float) -> None:
        self.ax, self.ratio, self.dated, self.level = ax, ratio, dated, level

    def _placed(self, values: Any) -> Floats:
        return np.exp(np.clip(values, -230, 230)) if self.ratio else np.asarray(values)

    def draw(
        self,
        part: pl.DataFrame,
        labels: list[str],
        pooled: dict[str, tuple[float, ...]],
        reference: float | None,
    ) -> None:
        ax, few = self.ax, len(part) <= MAX_LINES
        figures = part.select(FIGURES).cast(pl.Float64).to_numpy()
        own = part.select(OWN).to_numpy() if OWN[0] in part.columns else figures[:0]
        failed, y = np.isnan(figures[:, 0]).sum(), np.arange(len(part))
        if not few:
            ranked = np.argsort(figures[:, 0], kind="stable")[: len(part) - failed]
            y = np.arange(0, len(ranked), len(ranked) // MAX_RANKS + 1)
            figures, own = figures[ranked[y]], own[ranked[y]] if len(own) else own
        below = np.reshape([*pooled.values()], (-1, 3))
        step = max(len(part) / 12, 1) if not few else 1
        under = len(part) + step * (np.arange(len(below)) + 0.4)
        null = 0.0 if reference is None else np.log(reference) if self.ratio else reference
        must = [null] if reference is not None or self.ratio else []
        ends = _ends(np.vstack([figures, own, below]), must)
        if self.ratio:
            logarithmic(ax.xaxis, *self._placed(ends))
        shift = 0.17 * bool(len(own) and few)
        self._lines(y + shift, figures, ends, POSTERIOR, few, "median")
        if len(own):
            self._lines(
                y - shift, own if few else own[:, [0, 0, 0]], ends, DATA, few, "own rows alone"
            )
        if len(below):
            median, low, high = self._placed(below[0].clip(*ends))
            rise = under[0] + step * np.array([0, 0.35, 0, -0.35])
            ax.fill([low, median, high, median], rise, color="black", lw=0)
            self._lines(under[1:], below[1:], ends, "black", True, "")
        if ends[0] < null < ends[1]:
            ax.axvline(float(self._placed(null)), color="0.3", lw=0.8, zorder=0.9)
        rows = [*(y if few else []), *under]
        ax.set_yticks(rows, [text(each) for each in [*(labels if few else []), *pooled]])
        ax.set_ylabel("" if few else f"{len(part) - failed:,} labels, by rank")
        ax.set(
            xlim=self._placed(ends), ylim=(max([len(part) - 1, *under]) + 0.6 * step, -0.6 * step)
        )
        cells = self._placed(np.vstack([figures if few else figures[:0], below]))
        beside = ax.secondary_yaxis("right")
        beside.set_ticks(rows, self._cells(cells), fontsize="small")
        beside.tick_params(length=0)
        beside.spines[:].set_visible(False)
        ax.grid(axis="x", color="0.92")
        ax.set_axisbelow(True)
        legend(ax, f"{failed:,} without an answer" * bool(failed))

    def _lines(
        self, y: Any, figures: Floats, ends: Floats, colour: str, few: bool, label: str
    ) -> None:
        ax, (median, low, high) = self.ax, self._placed(figures.clip(*ends)).T
        main, width = label == "median", (2 if label == "median" else 1) if few else 0.5
        size = (5 if main else 3.5) if few else 1.5
        ax.plot(median, y, "o" if main else "s", ms=size, color=colour, label=label)
        band = f"{percent(self.level)} interval" * main
        ax.hlines(y, low, high, color=colour, alpha=0.6, lw=width, label=band)
        for x, cut, marker in (low, figures[:, 1] < ends[0], 4), (high, figures[:, 2] > ends[1], 5):
            ax.plot(x[cut], y[cut], ls="", marker=marker, ms=size, color=colour)

    def _cells(self, figures: Floats) -> list[str]:
        """Such as 0.49 [0.33, 0.73], to two digits of the narrowest interval's width."""
        widths = figures[:, 2] - figures[:, 1]
        digits = 1 - np.floor(np.log10(min(widths[widths > 0], default=1)))
        plain = digits < 7 and not (np.abs(figures) > 1e7).any()
        form = (
            moment
            if self.dated
            else f"{{:z.{max(digits, 0):.0f}f}}".format
            if plain
            else "{:.4g}".format
        )
        cells = ["{} [{}, {}]".format(*map(form, line)) for line in figures]
        return ["" if np.isnan(width) else cell for width, cell in zip(widths, cells, strict=True)]


def _ends(lines: Floats, must: list[float]) -> Floats:
    """The axis holds every median, and every interval but those far longer than most."""
    finite = np.where(np.isfinite(lines), lines, np.nan)
    if np.isnan(widths := finite[:, 2] - finite[:, 1]).all():
        return np.array([0.0, 1.0])
    reach = REACH * np.nanmedian(widths) or np.inf
    low = min([max(np.nanmin(finite), np.nanmin(finite[:, 0]) - reach), *must])
    high = max([min(np.nanmax(finite), np.nanmax(finite[:, 0]) + reach), *must])
    margin = 0.04 * (high - low) or 1.0
    return np.array([low - margin, high + margin])
