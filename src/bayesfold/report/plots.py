"""What the `plot` methods call, with the plots of groups and of hypotheses."""

import inspect
from annotationlib import Format
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bayesfold.beliefs.belief import Belief
from bayesfold.beliefs.groups.groups import Groups
from bayesfold.beliefs.hypotheses.hypotheses import Hypotheses
from bayesfold.beliefs.paths import moving_names
from bayesfold.errors import ModelError, suggestion
from bayesfold.observations.sifting import counts_or_weights
from bayesfold.report.calibration import plot_calibration
from bayesfold.report.canvas import POSTERIOR, PRIOR, legend, panels, text
from bayesfold.report.curves import plot_curve
from bayesfold.report.densities import plot_marginals, plot_posteriors, plot_slices
from bayesfold.report.forests import LINE_INCHES, forest, members, plot_forest
from bayesfold.report.pairs import plot_joint
from bayesfold.report.paths import plot_path, plot_paths
from bayesfold.report.predictive import plot_predictive
from bayesfold.report.steps import plot_steps
from bayesfold.report.survival import plot_survival
from bayesfold.report.tables import most_probable

MAX_MARGINALS = 9  # a belief with more parameters is shown as a forest


def plot_belief(belief: Belief, *names: str, kind: str | None = None, **options: Any) -> Figure:
    """Draw one of `KINDS`. By default a path or marginals, and for many parameters a forest."""
    kind = kind or ("path" if _moves(belief, names) and "data" not in options else None)
    chosen = members(belief, names) if kind is None else []
    indexed = belief.model.indexes and chosen != list(names)
    if kind is None and ("data" not in options or (indexed and names)):
        kind = "forest" if indexed or len(chosen) > MAX_MARGINALS else "marginal"
        names = names if kind == "forest" else tuple(chosen)
    return with_options(_of_kind(kind, KINDS), belief, names, options)


def _of_kind(kind: str | None, kinds: Mapping[str, Callable[..., Figure]]) -> Callable[..., Figure]:
    if kind is None or kind not in kinds:
        hint = suggestion(str(kind), kinds)
        raise ModelError(f"Say which plot to draw, with kind=: {', '.join(kinds)}.{hint}")
    return kinds[kind]


def with_options(
    draw: Callable[..., Figure], subject: Any, names: Sequence[str], options: Mapping[str, Any]
) -> Figure:
    """Call `draw`, or say which options it takes."""
    signature = inspect.signature(draw, annotation_format=Format.STRING)
    if "weights" in options and "counts" in signature.parameters:
        options = dict(options)
        options["counts"] = counts_or_weights(options.get("counts"), options.pop("weights"))
    try:
        signature.bind(subject, *names, **options)
    except TypeError as error:
        takes = (
            name for name, each in signature.parameters.items() if each.kind is each.KEYWORD_ONLY
        )
        raise ModelError(f"This plot: {error}. Its options are {', '.join(takes)}.") from None
    return draw(subject, *names, **options)


def _moves(subject: Belief | Groups, names: Sequence[str]) -> bool:
    return bool(subject.rows and (moving := moving_names(subject.model)) and {*names} <= {*moving})


def plot_groups(groups: Groups, *names: str, kind: str | None = None, **options: Any) -> Figure:
    kind = kind or ("path" if _moves(groups, names) else "forest")
    return with_options(_of_kind(kind, GROUP_KINDS), groups, names, options)


def _group_panels(
    groups: Groups,
    *names: str,
    reference: float | None = None,
    ratio: bool = False,
    level: float = 0.95,
    ax: Axes | None = None,
) -> Figure:
    """A forest for each quantity that every group has. Or densities, of those that name groups."""
    if not all(map(groups.each_has, names)):
        return plot_posteriors([groups[name] for name in names], level, ax, groups.ledger.dates)
    return forest(
        groups.summary(level, names),
        reference=reference,
        ratio=ratio,
        dates=groups.ledger.dates,
        level=level,
        ax=ax,
    )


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
    "path": plot_path,
    "curve": plot_curve,
    "survival": plot_survival,
    "calibration": plot_calibration,
}
GROUP_KINDS: dict[str, Callable[..., Figure]] = {
    "forest": _group_panels,
    "path": plot_paths,
    "curve": plot_curve,
    "survival": plot_survival,
}
