"""A moving parameter's path and its band, over what each time's own rows say."""

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bayesfold.beliefs import paths
from bayesfold.beliefs.marginal import checked_level
from bayesfold.errors import DataError, ModelError
from bayesfold.model.moving import Jumps
from bayesfold.observations.dates import is_dated
from bayesfold.observations.labels import titles
from bayesfold.report.canvas import (
    DATA,
    MAX_PANELS,
    POSTERIOR,
    legend,
    name_axis,
    panels,
    percent,
    text,
)

if TYPE_CHECKING:
    from bayesfold.beliefs.belief import Belief
    from bayesfold.beliefs.groups.groups import Groups

WIDTH, HEIGHT, JUMP_SHARE = 7.5, 2.9, 0.35  # inches, and the height of the jumps under a path
PIXEL = 0.02  # in sds: a band of four sds is seldom 200 pixels high
MANY_TIMES = 2_000  # past this, the rows' marks are drawn as one image


def _chosen(belief: Belief, names: tuple[str, ...]) -> tuple[str, ...]:
    """By default each moving parameter or, in its place, the names that are defined from it."""
    known = paths.moving_names(belief.model)
    defined = {stem for each in known.values() if each.args for stem in each.parameters}
    return names or tuple(name for name in known if name not in defined) or ("",)


def plot_path(belief: Belief, *names: str, level: float = 0.95, ax: Axes | None = None) -> Figure:
    """A panel for each name, with the chance of a jump beneath."""
    return _plot([(belief, name, "") for name in _chosen(belief, names)], level, ax)


def plot_paths(groups: Groups, *names: str, level: float = 0.95, ax: Axes | None = None) -> Figure:
    """A panel for each group and name."""
    if len(groups.labels) > MAX_PANELS:
        raise ModelError(
            f"A figure holds up to {MAX_PANELS} series, not {len(groups.labels):,}. Plot one with "
            'group(label).plot(), or all their latest values with kind="forest".'
        )
    each = zip(map(groups.group, groups.labels.rows()), titles(groups.labels), strict=True)
    return _plot([(b, name, title) for b, title in each for name in _chosen(b, names)], level, ax)


def _plot(asked: list[tuple[Belief, str, str]], level: float, ax: Axes | None) -> Figure:
    if not asked or not asked[0][0].rows:
        raise DataError("There are no times yet, so there is no path to plot. Update first.")
    jumps = any(isinstance(p.distribution, Jumps) for p in asked[0][0].model.prior.moving)
    columns = 1 + (len(asked) > 4)
    figure, axes = panels(len(asked), ax, columns, HEIGHT * (1 + JUMP_SHARE * jumps))
    if ax is None:
        figure.set_figwidth(WIDTH * columns)
    for (belief, name, title), panel in zip(asked, axes, strict=True):
        path, lower = paths.path(belief.inference, name, checked_level(level), PIXEL), panel
        x, band = path[:, 0].to_numpy(), f"{percent(level)} interval"
        panel.fill_between(
            x, path["low"], path["high"], color=POSTERIOR, alpha=0.25, lw=0, label=band
        )
        panel.plot(x, path["median"], color=POSTERIOR, marker="." * (len(x) == 1), label="median")
        _own_estimates(panel, x, paths.own_estimates(belief.inference, name))
        if jumps:
            lower = _beneath(panel)
            lower.vlines(x, 0, path["jump"], color=POSTERIOR, lw=1.2)
            lower.set(ylim=(0, 1), ylabel="P(jump)")
            lower.spines[["top", "right"]].set_visible(False)
            panel.tick_params(labelbottom=False)
        name_axis(lower.xaxis, path.columns[0], is_dated(path[:, 0]))
        panel.xaxis.get_offset_text().set_visible(not jumps)
        panel.set_ylabel(text(name))
        legend(panel, text(title) or None)
    return figure


def _beneath(panel: Axes) -> Axes:
    """A low panel with the same times, in part of this one's room."""
    if (room := panel.get_subplotspec()) is None:
        return panel.inset_axes((0, -JUMP_SHARE - 0.1, 1, JUMP_SHARE), sharex=panel)
    parts = room.subgridspec(2, 1, height_ratios=(1, JUMP_SHARE))
    panel.set_subplotspec(parts[0])
    return panel.figure.add_subplot(parts[1], sharex=panel)


def _own_estimates(ax: Axes, x: np.ndarray, y: np.ndarray) -> None:
    """Those far outside the band, as a count of 0 is for a log rate, are marks on the edge."""
    low, high = ax.get_ylim()
    near = np.abs(y - (low + high) / 2) < 3 * (high - low)
    style: dict[str, Any] = {"color": DATA, "ls": "", "ms": 3, "alpha": 0.6, "zorder": 0.5}
    ax.plot(
        x[near],
        y[near],
        marker="o",
        mew=0,
        label="that time's rows alone",
        rasterized=len(x) > MANY_TIMES,
        **style,
    )
    for edge, marker, beyond in [(0.01, "v", y < low), (0.99, "^", y > high)]:
        at = x[beyond & ~near]
        ax.plot(
            at, np.full(len(at), edge), marker=marker, transform=ax.get_xaxis_transform(), **style
        )
