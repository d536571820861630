"""Update tables as they are printed, and the report on hypotheses."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import special

from bayesfold.beliefs.hypotheses.rivals import Rivals
from bayesfold.beliefs.revisions import TABLE_COLUMNS
from bayesfold.errors import InferenceError
from bayesfold.report.page import MAX_LINES, Facts, Grid, Page, figure

if TYPE_CHECKING:
    import polars as pl

    from bayesfold.beliefs.hypotheses.hypotheses import Hypotheses

LARGEST_LOG = 700.0  # a double holds the exponential of no more than about this


def from_log(logarithm: float) -> str:
    """Four digits of exp(logarithm), even where a double would hold only 0 or inf."""
    if math.isnan(logarithm) or abs(logarithm) < LARGEST_LOG or math.isinf(logarithm):
        return figure(math.exp(logarithm))
    power, fraction = divmod(logarithm / math.log(10), 1)
    digits, carry = f"{10**fraction:.3e}".split("e")
    return f"{digits}e{int(power) + int(carry):+d}"


def _cell(value: Any) -> str:
    return f"{value:.10g}" if isinstance(value, float) else str(value)


def most_probable(table: pl.DataFrame, count: int = MAX_LINES) -> pl.DataFrame:
    """The lines that matter most, in their own order."""
    return table[np.sort(np.argsort(-table["posterior"].to_numpy(), kind="stable")[:count])]


def _grid(table: pl.DataFrame, log_evidence: float) -> Grid:
    names = [name for name in table.columns if name not in TABLE_COLUMNS]
    lines = []
    for row in most_probable(table).rows():
        *cells, prior, _, _, _, likelihood = row
        numerator = math.log(prior) + likelihood if prior else -math.inf
        logs = likelihood, numerator, numerator - log_evidence
        lines.append([*map(_cell, cells), figure(prior), *map(from_log, logs)])
    lines.append(["total", *[""] * (len(names) - 1), "1", "", from_log(log_evidence), "1"])
    return Grid([*names, *TABLE_COLUMNS[:4]], lines, len(names))


def describe_table(table: Any) -> Page:
    """The page for what `table()` returns."""
    total = f"P(E) = {from_log(table.log_evidence)}, log P(E) = {table.log_evidence:.6f}"
    shown = f"The {MAX_LINES} most probable of {len(table):,} hypotheses are shown."
    return [_grid(table, table.log_evidence), *[shown] * (len(table) > MAX_LINES), total]


def describe_hypotheses(hypotheses: Hypotheses) -> Page:
    skipped = f" ({hypotheses.skipped:,} skipped for a missing value)" * bool(hypotheses.skipped)
    facts = Facts([*_models(hypotheses), ("rows", [f"{hypotheses.rows:,}{skipped}"])])
    try:
        summary, accuracy = hypotheses.summary(), hypotheses.accuracy
    except InferenceError as error:
        return [facts, str(error)]
    places = min(max(-math.floor(math.log10(accuracy.error)) - 1, 2), 6)
    total, lines = hypotheses.log_evidence, []
    compared, best = isinstance(hypotheses.state, Rivals), summary["log_evidence"].to_numpy().max()
    for name, prior, _, own in most_probable(summary).rows():
        posterior = from_log(math.log(prior) + own - total if prior else -math.inf)
        posterior = _nearly_one(summary, total) if posterior == "1" else posterior
        factor = [from_log(own - best)] * compared
        lines.append([_cell(name), figure(prior), posterior, f"{own:.{places}f}", *factor])
    header = ["hypothesis", "prior", "posterior", "log evidence", *["Bayes factor"] * compared]
    method = f"{accuracy.method}, error at most {accuracy.error:.2g}"
    return [
        facts,
        Grid(header, lines, more=len(summary) - len(lines)),
        Facts([("log evidence", [f"{total:.{places}f}"]), ("accuracy", [method])]),
    ]


def _nearly_one(summary: pl.DataFrame, log_evidence: float) -> str:
    """The leader's posterior as 1 less all the others', so that only certainty reads as 1."""
    logs = (summary["prior"].log() + summary["log_evidence"]).sort().to_numpy()[:-1]
    if not np.isfinite(logs).any():
        return "1"
    return f"1 - {from_log(float(special.logsumexp(logs)) - log_evidence)}"


def _models(hypotheses: Hypotheses) -> list[tuple[str, list[str]]]:
    if not isinstance(state := hypotheses.state, Rivals):
        return []
    models = [belief.model for belief in state.beliefs[:MAX_LINES]]
    return [
        (str(name), [*model.prior.lines.values(), *model.likelihood.lines])
        for name, model in zip(state.names, models, strict=False)
    ]
