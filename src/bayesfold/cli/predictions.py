"""The table that `predict` prints: each new row, with what is expected of it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bayesfold.beliefs.marginal import Marginal
from bayesfold.beliefs.questions import FIGURES
from bayesfold.cli.answers import dates_for_json, dates_of, figures_of, json_text
from bayesfold.cli.options import Request
from bayesfold.errors import DataError, ModelError
from bayesfold.model.dates import is_date
from bayesfold.observations.batches import Batch, Needs, Source
from bayesfold.observations.dates import as_dates
from bayesfold.report.beliefs import figure_cells, interval_header, moments_notes
from bayesfold.report.page import Grid, as_text, cell, figure


@dataclass
class _Echoed(Source):
    """Keeps the columns that the model asks for, to print them beside the predictions."""

    source: Source | None
    columns: dict[str, list[Any]] = field(default_factory=dict)

    def batches(self, needs: Needs) -> Iterator[Batch]:
        if self.source is None:
            raise DataError(
                f"A prediction needs {', '.join(needs.names)}. "
                "After SOURCE, name a data file with a row for each prediction."
            )
        self.columns = {}
        for batch in self.source.batches(needs):
            numbers = {
                name: as_dates(x).to_list() if name in batch.dated else x.tolist()
                for name, x in batch.numbers.items()
            }
            labels = {name: column.to_list() for name, column in batch.labels.items()}
            for name, values in (labels | numbers).items():
                self.columns.setdefault(name, []).extend(values)
            yield batch


def predictions(belief: Any, files: Source | None, asked: Request) -> str:
    """With --show, there is a table or a line of JSON for each expression instead."""
    if asked.expressions and (asked.name is not None or not hasattr(belief, "at")):
        raise ModelError("--show asks about one model's parameters. Name a model, and no --name.")
    ask = belief.at if asked.expressions else belief.predict
    texts: Sequence[str | None] = asked.expressions or [asked.name]
    laws = [(ask(given := _Echoed(files), text), given) for text in texts]
    tables = [_table(belief, law, given, asked.level, asked.json) for law, given in laws]
    return ("\n" if asked.json else "\n\n").join(tables)


def _table(belief: Any, law: Marginal, given: _Echoed, level: float, as_json: bool) -> str:
    columns = list(map(law.pmf, law.labels)) or figures_of(law, level)
    lines = np.reshape(columns, (len(columns), -1)).T.tolist()
    rows = list(zip(*given.columns.values(), strict=True)) or [()]
    dated = is_date(law.name, dates_of(belief))
    if as_json:
        keys = list(map(str, law.labels or FIGURES))
        found = [
            {"given": dict(zip(given.columns, row, strict=True))}
            | _nested(dict(zip(keys, line, strict=True)), law, dated)
            for row, line in zip(rows, lines, strict=True)
        ]
        return json_text({"name": law.name, "predictions": found})
    header = [f"P({label})" for label in law.labels] or interval_header(level)
    cells = [
        [
            *(cell(value, 15) for value in row),
            law.name,
            *(map(figure, line) if law.labels else figure_cells(*line, dated=dated)),
        ]
        for row, line in zip(rows, lines, strict=True)
    ]
    grid = Grid([*given.columns, "predicted", *header], cells, len(given.columns) + 1)
    return as_text([grid] if law.labels else [grid, *moments_notes(lines)])


def _nested(figures: dict[str, float], law: Marginal, dated: bool) -> dict[str, Any]:
    if dated:
        return figures | dates_for_json(figures)
    return {"probabilities": figures} if law.labels else figures
