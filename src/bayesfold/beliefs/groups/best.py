"""Each group's chance of having the best value of a parameter, and the cost of choosing it."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import TYPE_CHECKING

import numpy as np

from bayesfold.arrays import Ints
from bayesfold.beliefs.groups.chunks import Chunk, alone, chunks, figures
from bayesfold.beliefs.inference import Inference
from bayesfold.errors import AccuracyWarning, InferenceError, ModelError
from bayesfold.laws.axes import Axis
from bayesfold.laws.known import axis_for
from bayesfold.model.expression import parameter
from bayesfold.model.model import read_expression
from bayesfold.observations.labels import beside, number_groups, titles
from bayesfold.observations.ledger import Ledger
from bayesfold.questions.best.contenders import compare, levels_for
from bayesfold.questions.best.independent import Runners
from bayesfold.questions.question import Question

if TYPE_CHECKING:
    import polars as pl

EXPRESSION_GROUPS = 30  # each is sampled on its own, in a fraction of a second


def best_label(inference: Inference, name: str, lowest: bool) -> pl.DataFrame:
    if inference.summary.labels is None:
        raise ModelError(
            f"best compares groups, and this belief has one {name} for all its rows. Split it "
            f"first, as in by('arm').best({name!r}), or index the prior, as in {name}[arm] ~ ..."
        )
    return inference.best(name, lowest)  # type: ignore[attr-defined,no-any-return]


@dataclass(frozen=True)
class _Quantity:
    """What is compared: the law at `index` in the chunks that `source` gives for some groups."""

    source: Callable[[Ints], Iterable[Chunk]]
    index: int
    axis: Axis


def _quantity(ledger: Ledger, tol: float | None, text: str) -> _Quantity:
    model = ledger.intake.model
    asked = parameter(text) if text in model.names else read_expression(text, model.scope())
    if asked.op == "parameter":
        index = model.names.index(asked.value)
        axis = axis_for(model.prior.parameters[index].distribution, model.prior.ranges, text)
        return _Quantity(partial(chunks, ledger, tol), index, axis)
    question = Question(text, asked, model.prior)
    if question.axis.discrete or ledger.summary.size > EXPRESSION_GROUPS:
        raise ModelError(
            f"best compares an expression such as {text!r} only if it is continuous, and for up to "
            f"{EXPRESSION_GROUPS} groups. Compare a parameter: {', '.join(model.names)}."
        )
    one = cache(lambda position: alone(ledger, tol, np.array([position]), question))
    return _Quantity(lambda positions: map(one, positions), 0, question.axis)


def best_group(
    ledger: Ledger,
    tol: float | None,
    order: Ints,
    name: str,
    lowest: bool,
    within: str | Sequence[str],
) -> pl.DataFrame:
    """For the groups at `order`: the labels, `probability` and `expected_loss`."""
    import polars as pl

    quantity, labels = _quantity(ledger, tol, name), ledger.summary.labels
    assert labels is not None
    segments, index = _segments(labels[order], within), quantity.index
    # Every segment has its contenders, so it is not worth integrating those again.
    kept = list(quantity.source(order)) if len(segments) > 1 else None
    parts = kept or quantity.source(order)
    found = figures(parts, len(order), levels_for(lowest), range(index, index + 1))
    standing, results = ~found.failed, np.full((2, len(order)), np.nan)
    if found.failures:
        line, reason = next(iter(found.failures.items()))
        first = f"The first is {titles(labels[order[[line]]])[0]!r}. {reason}"
        if not standing.any():
            raise InferenceError(f"No group has a posterior. {first}")
        count = f"{len(found.failures):,} of {len(order):,} groups have no posterior"
        message = f"{count}, so best compares only the others. {first}"
        warnings.warn(message, AccuracyWarning, stacklevel=3)
    for lines in (each[standing[each]] for each in segments if standing[each].any()):
        mean, _, *quantiles = found.values[lines, 0].T
        field = partial(_field, quantity, order[lines])
        if kept:
            field = partial(_kept_field, kept, index, lines)
        results[:, lines] = compare(field, quantity.axis, lowest, np.array([mean, *quantiles]))
    columns = {"probability": results[0], "expected_loss": results[1]}
    return beside(labels[order], pl.DataFrame(columns, nan_to_null=True))


def _segments(labels: pl.DataFrame, within: str | Sequence[str]) -> list[Ints]:
    """The lines of each set of groups that are compared with one another."""
    columns = [within] if isinstance(within, str) else list(within or ())
    if not columns:
        return [np.arange(len(labels))]
    if not set(columns) < set(labels.columns):
        raise ModelError(
            f"within={within!r} must be some of the group columns ({', '.join(labels.columns)}), "
            "and leave one to compare, as in by('arm', 'device').best(..., within='device')."
        )
    codes = number_groups({name: labels[name] for name in columns})[1]
    return np.split(np.argsort(codes, kind="stable"), np.bincount(codes).cumsum()[:-1])


def _kept_field(kept: list[Chunk], index: int, lines: Ints, places: Ints) -> Iterator[Runners]:
    start = 0
    for chunk in kept:
        members = lines[places] - start
        if (inside := (members >= 0) & (members < len(chunk.positions))).any():
            yield Runners(chunk.laws[index], members[inside], places[inside])
        start += len(chunk.positions)


def _field(quantity: _Quantity, positions: Ints, places: Ints) -> Iterator[Runners]:
    start = 0
    for chunk in quantity.source(positions[places]):
        for reason in chunk.failures.values():
            raise InferenceError(reason)
        members = chunk.standing
        yield Runners(chunk.laws[quantity.index], members, places[start + members])
        start += len(members)
