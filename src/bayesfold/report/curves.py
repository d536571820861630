"""A fitted curve with its band, over the data."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bayesfold.beliefs.belief import Belief
from bayesfold.beliefs.groups.groups import Groups
from bayesfold.beliefs.marginal import checked_level
from bayesfold.beliefs.modelled import Missing
from bayesfold.beliefs.questions import observed_named
from bayesfold.errors import ModelError
from bayesfold.model.dates import is_date
from bayesfold.model.expression import ONE, Expr, number
from bayesfold.model.likelihood import Observed
from bayesfold.observations.batches import Batch, Needs
from bayesfold.observations.gaps import only_rows
from bayesfold.observations.tables import column_names
from bayesfold.report.canvas import COLOURS, DATA, band, legend, name_axis, panels, percent
from bayesfold.report.densities import Span, checked_span
from bayesfold.report.page import figure as rounded
from bayesfold.report.rows import (
    Shown,
    asked,
    draws_along,
    few_valued,
    given_rows,
    strata,
    trials,
    uncensored,
)

DRAWS = 10_000  # these place the edge of a 95% band to about 0.03 sd, and every x shares them
POINTS = 120
EXAMPLES = 20  # curves drawn singly, since a prior's band does not show their shape


def plot_curve(
    subject: Belief | Groups,
    expression: str | None = None,
    *,
    data: Any = None,
    counts: Any = None,
    missing: Missing = "raise",
    along: str | None = None,
    span: Span | None = None,
    given: Mapping[str, Any] | None = None,
    level: float = 0.95,
    ax: Axes | None = None,
) -> Figure:
    """An observed column's mean, or any expression, along one column."""
    intake, level = subject.ledger.intake, checked_level(level)
    own = expression is None or expression in intake.observed
    lone = len(intake.model.likelihood.observed) == 1
    observed = observed_named(intake, expression if own else None) if own or lone else None
    title, made = _centre(observed) if own and observed else (expression or "", None)
    per = ONE if observed is None or (per := trials(observed)) is None else per
    needs = asked(subject, title, made).needs
    span = None if span is None else checked_span(span)
    given = (
        None if given is None else _columns(given, [*needs.numbers, *needs.labels, *intake.keys])
    )
    shown = None if data is None else Shown.of(subject, data, counts, missing)
    free = [n for n in needs.numbers if n not in (given or ()) and n not in per.columns]
    along = _along(free, along, shown, title)
    needs = replace(needs, numbers=tuple(n for n in needs.numbers if n != along))
    if not span and not (shown and along in shown.values):
        raise ModelError(f"A curve needs the range of {along}. Give data=, or span=(low, high).")
    x = np.linspace(*(span or _range(shown, along)), POINTS)
    batch, split, note = _settings(subject, needs, per, shown, given, title)
    if (sets := strata(subject, batch, split)) is None:
        raise ModelError(
            f"There would be over {len(COLOURS)} curves. Choose some with given=, as in "
            f"given={{{[*intake.keys, *split][0]!r}: [...]}}."
        )
    figure, [panel] = panels(1, ax)
    for each in sets:
        row = only_rows(batch, each.rows[:1])
        draws = draws_along(asked(each.belief, title, made), row, along, x, DRAWS)[:, 0]
        band(panel, x, draws, level, each.colour, each.title)
        if len(sets) == 1 and not subject.rows:
            lines = panel.plot(
                x, draws[:EXAMPLES].T, color=each.colour, lw=0.5, alpha=0.5, scaley=False
            )
            lines[0].set_label("draws")
    if shown and observed and along in shown.values:
        apart = len(sets) > 1 and given is None
        for part, colour in [(shown[s.rows], s.colour) for s in sets] if apart else [(shown, DATA)]:
            part.dots(panel, part.values[along], observed, per, colour)
    dates = subject.ledger.dates | (shown.batch.dated if shown else set())
    if span:
        panel.set_xlim(x[0], x[-1])
    name_axis(panel.xaxis, along, along in dates)
    name_axis(panel.yaxis, title, is_date(observed.name if own and observed else title, dates))
    bands = f"median and {percent(level)} interval" * (len(sets) > 1)
    legend(panel, "; ".join(filter(None, [bands, note])))
    return figure


def _columns(given: Any, read: list[str]) -> dict[str, Any]:
    if not (names := column_names(given)) or not set(names) <= set(read):
        listed = ", ".join(dict.fromkeys(read))
        raise ModelError(f"given= sets some of the columns that the curve reads: {listed}.")
    return {name: given[name] for name in names}


def _centre(observed: Observed) -> tuple[str, Expr]:
    law, name = uncensored(observed), observed.name
    mean, median = law.mean(), law.quantile(number(0.5))
    if mean is not None and (per := trials(observed)) is not None:
        return f"{'chance' if per is ONE else 'share'} of {name}", mean / per
    if law.name == "StudentT":  # its mean need not exist
        mean = None
    if mean is not None and mean.parameters and not getattr(law, "labels", ()):
        return f"mean of {name}", mean
    if median is not None and median.parameters:
        return f"median of {name}", median
    raise ModelError(f"{name} has no formula for its mean. Name the expression to draw.")


def _along(free: list[str], along: str | None, shown: Shown | None, title: str) -> str:
    """The one column to run along. Those of only a few values get a curve for each instead."""
    if shown and len(free) > 1 and set(free) <= shown.values.keys() and along is None:
        few = few_valued(shown.batch, Needs(tuple(free)))
        free = [name for name in free if name not in few] or free
    if along in free or (along is None and len(free) == 1):
        return along or free[0]
    if not free:
        raise ModelError(f"The {title} varies with no column of numbers, so there is no curve.")
    raise ModelError(f"Say which column the curve runs along, with along=: {', '.join(free)}.")


def _range(shown: Shown | None, along: str) -> Span:
    assert shown is not None
    low, high = shown.values[along].min(), shown.values[along].max()
    return (low, high) if low < high else (low - 1, high + 1)


def _settings(
    subject: Belief | Groups,
    needs: Needs,
    per: Expr,
    shown: Shown | None,
    given: Mapping[str, Any] | None,
    title: str,
) -> tuple[Batch, list[str], str]:
    """Rows that set the other columns, those that vary between curves, and the rest in words."""
    fixed: dict[str, Any] = dict.fromkeys(per.columns, 1.0)  # a share is the same for any number
    numbers = [name for name in needs.numbers if name not in fixed]
    held = [n for n in numbers if shown and n in shown.values and n not in (given or ())]
    if shown and given is None and held == numbers and {*needs.labels} <= {*shown.batch.labels}:
        split = few_valued(shown.batch, Needs(tuple(numbers), needs.labels))
        split = split if strata(subject, shown.batch, split) else list(needs.labels)
        fixed |= {n: _median(shown, n) for n in numbers if n not in split}
        columns = {name: np.full(shown.batch.size, x) for name, x in fixed.items()}
        batch = replace(shown.batch, numbers={**shown.batch.numbers, **columns})
    else:
        fixed |= {name: _median(shown, name) for name in held if shown}
        batch = given_rows(subject, fixed | dict(given or {}), needs, title)
        split = [*needs.labels, *(name for name in numbers if np.ptp(batch.numbers[name]))]
    rest = [f"{n} = {rounded(batch.numbers[n][0])}" for n in numbers if n not in split]
    return (
        batch,
        split,
        "at " + (", ".join(rest) if len(rest) < 4 else "set values of the other columns")
        if rest
        else "",
    )


def _median(shown: Shown, name: str) -> Any:
    return np.quantile(shown.values[name], 0.5, weights=shown.weights, method="inverted_cdf")
