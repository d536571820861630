"""The report on leaving each row out."""

from typing import TYPE_CHECKING

import numpy as np

from bayesfold.report.page import MAX_LINES, Facts, Grid, Page, cell

if TYPE_CHECKING:
    import polars as pl

    from bayesfold.beliefs.scores import LeaveOneOut

WORST = 5  # rows that are shown
SHOWN_COLUMNS = 6  # of a row, the observed ones first


def coverage(check: LeaveOneOut, level: float) -> float:
    """The share of rows within their central intervals. One that straddles an end counts partly."""
    low, high = check.cdfs
    inside = np.minimum(high, (1 + level) / 2) - np.maximum(low, (1 - level) / 2)
    shares = np.where(high > low, inside / np.maximum(high - low, 1e-300), inside >= 0)
    return float(np.average(np.maximum(shares, 0), weights=check.counts))


def describe_check(check: LeaveOneOut, level: float = 0.95) -> Page:
    ordered, refits = not np.isnan(check.cdfs).any(), int(check.refitted.sum())
    within = [
        f"{coverage(check, p):.0%} of rows in their {100 * p:g}% intervals" for p in (0.5, level)
    ]
    facts = [
        ("rows", [f"{check.counts.sum():,.0f}, each predicted from the others"]),
        ("elpd", [f"{check.elpd:.2f} (se {check.se:.2f})"]),
        ("coverage", within if ordered else []),
        (
            "accuracy",
            [f"error at most {check.error:.2g} a row" + f", {refits:,} refitted" * bool(refits)],
        ),
    ]
    surprise = np.minimum(check.cdfs[1], 1 - check.cdfs[0]) if ordered else check.log_density
    worst, frame = np.argsort(surprise, kind="stable")[:WORST], check.rows
    observed = check.own.intake.observed
    kept = sorted(frame.columns[:-2], key=lambda name: name not in observed)[:SHOWN_COLUMNS]
    names = [name for name in frame.columns if name in kept]
    figures = frame.columns[-2:] if ordered else ["log_density"]
    lines = [
        [
            check.own.batch.place(row),
            *(cell(value, 6) for value in frame[names].row(row)),
            *map(_rounded, frame[figures].row(row)),
        ]
        for row in worst.tolist()
    ]
    return [Facts(facts), Grid(["least expected", *names, *figures], lines)]


def _rounded(value: float) -> str:
    return f"{value:.2f}"


def describe_comparison(table: pl.DataFrame) -> Page:
    lines = [
        [str(name), *("-" if x is None else _rounded(x) for x in figures)]
        for name, *figures in table.sort("elpd", descending=True).head(MAX_LINES).rows()
    ]
    return [Grid(table.columns, lines, more=len(table) - len(lines))]
