"""A summary of rows as plain data, and back."""

from typing import TYPE_CHECKING, Any

import numpy as np

from bayesfold.arrays import Floats
from bayesfold.io.saving.container import count, field, floats, hashes, require, texts
from bayesfold.io.saving.statistic_names import names_of
from bayesfold.io.saving.stored_values import (
    restore_labels,
    restore_vocabulary,
    store_labels,
    store_vocabulary,
)
from bayesfold.observations.held import gathered
from bayesfold.observations.intake import Intake
from bayesfold.observations.kept import GROUP_TYPE, Block
from bayesfold.observations.plan import Plan
from bayesfold.observations.squares import Squares
from bayesfold.observations.summary import Summary

if TYPE_CHECKING:
    import polars as pl

MAX_ROWS = 2.0**63  # what a count of rows can hold


class Unmatched(Exception):
    """The model needs this statistic, and the file does not hold it."""


def _names(plan: Plan) -> dict[str, list[str]]:
    return {
        "sums": names_of([(function,) for function in plan.summed]),
        "maxima": names_of([(ceiling.row,) for ceiling in plan.ceilings]),
        "squares": names_of([tuple(p.row for p in (s.scale, *s.slopes)) for s in plan.squares]),
    }


def store_summary(summary: Summary, plan: Plan) -> dict[str, Any]:
    statistics = {
        "sums": [{"values": column} for column in summary.sums.T],
        "maxima": [{"values": column} for column in summary.maxima.T],
        "squares": [
            {"weight": s.weight, "origin": s.origin, "offset": s.offset, "factor": s.factor}
            for s in summary.squares
        ],
    }
    named = {
        kind: [{"of": name, **each} for name, each in zip(names, statistics[kind], strict=True)]
        for kind, names in _names(plan).items()
    }
    blocks = [
        {"size": b.size, "columns": [{"values": x} for x in b.values]}
        | {"counts": b.counts, "groups": b.groups}
        for b in gathered(summary.blocks)
    ]
    examples = (
        () if summary.examples is None else zip(plan.exemplified, summary.examples, strict=True)
    )
    return {
        "labels": [] if summary.labels is None else list(map(store_labels, summary.labels)),
        "rows": summary.rows,
        "skipped": int(summary.skipped),
        "discounted": bool(summary.discounted),
        "weighted": bool(summary.weighted),
        "digests": summary.digests,
        "given": [{"of": name, "digests": x} for name, x in summary.given.items()],
        "examples": [{"of": name, "values": x} for name, x in examples],
        "vocabulary": store_vocabulary(summary.vocabulary),
        "dated": sorted(summary.dated),
        **named,
        "kept": list(plan.kept_columns),
        "blocks": blocks,
    }


def restore_summary(stored: Any, intake: Intake) -> Summary:
    plan, labels = intake.plan, _labels(stored, intake.keys)
    size = 1 if labels is None else len(labels)
    rows = floats(stored, "rows", size, low=0, high=MAX_ROWS)
    given = {field(e, "of", str): hashes(e, "digests", size) for e in field(stored, "given", list)}
    found = {kind: _matched(stored, kind, names) for kind, names in _names(plan).items()}
    sums = np.array([floats(each, "values", size) for each in found["sums"]])
    require((sums[0] >= 0).all() and (rows == rows.round()).all(), "the rows are miscounted")
    maxima = [floats(each, "values", size, low=-np.inf) for each in found["maxima"]]
    widths = [len(square.slopes) for square in plan.squares]
    kept = texts(stored, "kept")
    for name in (name for name in plan.kept_columns if name not in kept):
        raise Unmatched(f"the values of {name}")
    blocks = field(stored, "blocks", list) if plan.kept_columns else []
    return Summary(
        rows=rows,
        sums=sums.T,
        maxima=np.reshape(maxima, (len(maxima), size)).T,
        squares=tuple(_squares(s, size, k) for s, k in zip(found["squares"], widths, strict=True)),
        digests=hashes(stored, "digests", size),
        blocks=tuple(
            _block(each, kept, intake, None if labels is None else size) for each in blocks
        ),
        labels=labels,
        skipped=count(stored, "skipped"),
        discounted=field(stored, "discounted", bool),
        weighted=stored.get("weighted") is True,
        given=given,
        examples=_examples(stored, intake),
        vocabulary=restore_vocabulary(stored.get("vocabulary")),
        dated=frozenset(texts(stored, "dated") if "dated" in stored else ()),
    )


def _examples(stored: Any, intake: Intake) -> Floats | None:
    plan = intake.plan
    columns = {field(each, "of", str): each for each in field(stored, "examples", list)}
    if not plan.exemplified or not columns.keys() >= set(plan.exemplified):
        return None
    size = field(columns[plan.exemplified[0]], "values", np.ndarray).size
    require(size, "examples are missing")
    return np.array(
        [_column(columns[n], size, n in intake.needs.endless) for n in plan.exemplified]
    )


def _column(stored: Any, size: int, endless: bool) -> Floats:
    """A column of rows, which is finite unless it holds the upper ends of intervals."""
    values = field(stored, "values", np.ndarray)
    unended = (values == np.inf) & endless
    finite = floats({"values": np.where(unended, 0, values) if endless else values}, "values", size)
    return np.where(unended, np.inf, finite) if endless else finite


def _matched(stored: Any, kind: str, names: list[str]) -> list[Any]:
    held = {field(each, "of", str): each for each in field(stored, kind, list)}
    for name in (name for name in names if name not in held):
        raise Unmatched(f"the {kind} of {name}")
    return [held[name] for name in names]


def _labels(stored: Any, keys: tuple[str, ...]) -> pl.DataFrame | None:
    columns = [restore_labels(each) for each in field(stored, "labels", list)]
    require(tuple(column.name for column in columns) == keys, "its labels are of other columns")
    if not keys:
        return None
    import polars as pl

    require(len(set(map(len, columns))) == 1, "its columns of labels differ in length")
    labels = pl.DataFrame(columns)
    require(labels.n_unique() == len(labels), "a group is listed twice")
    return labels


def _squares(stored: Any, size: int, width: int) -> Squares:
    return Squares(
        floats(stored, "weight", size),
        floats(stored, "origin", size, width),
        floats(stored, "offset", size, width),
        floats(stored, "factor", size, width, width),
    )


def _block(stored: Any, kept: tuple[str, ...], intake: Intake, group_count: int | None) -> Block:
    size, columns = count(stored, "size"), field(stored, "columns", list)
    require(size and len(columns) == len(kept), "a block of rows has the wrong shape")
    values: list[Floats] = [
        _column(columns[kept.index(name)], size, name in intake.needs.endless)
        for name in intake.plan.kept_columns
    ]
    counts = groups = None
    if field(stored, "counts") is not None:
        counts = floats(stored, "counts", size, low=0, high=MAX_ROWS)
    if group_count is not None:
        groups = floats(stored, "groups", size, low=0, high=group_count).astype(GROUP_TYPE)
    return Block(np.array(values), counts, groups)
