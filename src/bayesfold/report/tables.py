"""Update tables as they are printed, and the report on hypotheses."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesfold.beliefs.hypotheses.rivals import Rivals
from bayesfold.beliefs.revisions import TABLE_COLUMNS
from bayesfold.errors import InferenceError
from bayesfold.integrate.finite import log_sum
from bayesfold.report.beliefs import accuracy_fact, evidence_cell, noted
from bayesfold.report.page import MAX_LINES, Facts, Grid, Page, cell, figure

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


def most_probable(table: pl.DataFrame, count: int = MAX_LINES) -> pl.DataFrame:
    """The lines that matter most, in their own order."""
    return table[np.sort(np.argsort(-table["posterior"].to_numpy(), kind="stable")[:count])]


def _grid(table: pl.DataFrame, log_evidence: float) -> Grid:
    names = [name for name in table.columns if name not in TABLE_COLUMNS]
    lines = []
    for row in most_probable(table).rows():
        *values, prior, _, _, _, likelihood = row
        numerator = _log_numerator(prior, likelihood)
        figures = figure(prior), from_log(likelihood), from_log(numerator)
        posterior = _posterior(table, numerator - log_evidence)
        lines.append([*(cell(value, 10) for value in values), *figures, posterior])
    lines.append(["total", *[""] * (len(names) - 1), "1", "", from_log(log_evidence), "1"])
    return Grid([*names, *TABLE_COLUMNS[:4]], lines, len(names))


def describe_table(table: Any) -> Page:
    """The page for what `table()` returns."""
    total = f"P(E) = {from_log(table.log_evidence)}, log P(E) = {table.log_evidence:.6f}"
    shown = f"The {MAX_LINES} most probable of {len(table):,} hypotheses are shown."
    grid = _grid(table, table.log_evidence)
    return [grid, shown, total] if len(table) > MAX_LINES else [grid, total]


def describe_hypotheses(hypotheses: Hypotheses) -> Page:
    rows = f"{hypotheses.rows:,}"
    if hypotheses.skipped:
        rows += f" ({hypotheses.skipped:,} skipped for a missing value)"
    facts = Facts([*_models(hypotheses), ("rows", [rows])])
    try:
        table, accuracy = hypotheses.table(), hypotheses.accuracy
    except InferenceError as error:
        return [facts, str(error)]
    total, best, lines = hypotheses.log_evidence, table["log_likelihood"].to_numpy().max(), []
    for name, prior, *_, own in most_probable(table).rows():
        posterior = _posterior(table, _log_numerator(prior, own) - total)
        evidence = evidence_cell(own, accuracy)
        lines.append([cell(name, 10), figure(prior), posterior, evidence, from_log(own - best)])
    header = ["hypothesis", "prior", "posterior", "log evidence", "Bayes factor"]
    shown = slice(None if isinstance(hypotheses.state, Rivals) else -1)
    return [
        facts,
        Grid(header[shown], [line[shown] for line in lines], more=len(table) - len(lines)),
        *noted(hypotheses.notes),
        Facts([("log evidence", [evidence_cell(total, accuracy)]), accuracy_fact(accuracy)]),
    ]


def _log_numerator(prior: float, log_likelihood: float) -> float:
    return math.log(prior) + log_likelihood if prior else -math.inf


def _posterior(table: pl.DataFrame, logarithm: float) -> str:
    """A clear leader's is 1 less all the others', so that only certainty reads as 1."""
    if (plain := from_log(logarithm)) != "1":
        return plain
    logs = (table["prior"].log() + table["log_likelihood"]).fill_nan(-math.inf).sort().to_numpy()
    others = log_sum(np.append(logs[:-1], -math.inf)) - log_sum(logs)
    return plain if others == -math.inf else f"1 - {from_log(others)}"


def _models(hypotheses: Hypotheses) -> list[tuple[str, list[str]]]:
    if not isinstance(state := hypotheses.state, Rivals):
        return []
    facts = []
    for name, belief in zip(state.names, state.beliefs[:MAX_LINES], strict=False):
        model, keys = belief.model, ", ".join(belief.ledger.intake.keys)
        split = [f"for each {keys}"] if keys and not model.indexes else []
        facts.append((str(name), [*model.prior.lines.values(), *model.likelihood.lines, *split]))
    return facts
