"""The report on groups: the model, the first groups' figures, and why any have none."""

from typing import TYPE_CHECKING

from bayesfold.beliefs.groups.groups import OK, Groups
from bayesfold.model.dates import is_date
from bayesfold.observations.label_rule import as_text
from bayesfold.observations.labels import titles
from bayesfold.report.beliefs import (
    accuracy_fact,
    figure_cells,
    interval_header,
    model_facts,
    moments_notes,
)
from bayesfold.report.page import MAX_LINES, Facts, Grid, Page

if TYPE_CHECKING:
    import polars as pl

MAX_REASONS = 5  # the rest are in the summary's status column


def describe(groups: Groups, level: float = 0.95) -> Page:
    keys, table = groups.labels.columns, groups.summary(level)
    each_group = table.gather_every(len(groups.parameters))
    failed = each_group.filter(each_group["status"] != OK)
    count = f"{len(each_group):,}, by {', '.join(keys)}"
    if moving := groups.model.prior.moving:
        count += f", each at its latest {moving[0].index}"
    if len(failed):
        count += f" ({len(failed):,} with no posterior)"
    facts = Facts([*model_facts(groups.ledger), ("groups", [count])])
    if table.is_empty():
        return [facts]
    closing = [("no posterior", _reasons(failed, len(keys)))]
    if len(failed) < len(each_group):
        closing.append(accuracy_fact(groups.accuracy))
    figures = table.head(MAX_LINES)[:, len(keys) + 1 : len(keys) + 3].drop_nulls()
    notes = moments_notes(figures.iter_rows())
    return [facts, _grid(table, len(keys), level, groups.ledger.dates), *notes, Facts(closing)]


def _grid(table: pl.DataFrame, keys: int, level: float, dates: frozenset[str]) -> Grid:
    shown = table.head(MAX_LINES)
    shown = shown.with_columns(as_text(shown[name]) for name in shown.columns[:keys])
    lines = []
    for line in shown.iter_rows():
        *figures, rows, status = line[keys + 1 :]
        dated = is_date(line[keys], dates)
        cells = figure_cells(*figures, dated=dated) if status == OK else ["-"] * len(figures)
        lines.append([*line[: keys + 1], *cells, f"{rows:,}"])
    header = [*table.columns[: keys + 1], *interval_header(level), "rows"]
    return Grid(header, lines, keys + 1, len(table) - len(shown))


def _reasons(failed: pl.DataFrame, keys: int) -> list[str]:
    shown, more = failed.head(MAX_REASONS), len(failed) - MAX_REASONS
    pairs = zip(titles(shown[:, :keys]), shown["status"], strict=True)
    reasons = [f"{title}: {why}" for title, why in pairs]
    return [*reasons, f"... and {more:,} more"] if more > 0 else reasons
