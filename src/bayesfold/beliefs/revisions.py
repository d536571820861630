"""The same rows under another prior, sliced priors, and update tables."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesfold.errors import InferenceError, ModelError, suggestion
from bayesfold.integrate.enumerated import Enumerated, at_cells
from bayesfold.integrate.family_moments import normalise
from bayesfold.integrate.finite import Update
from bayesfold.integrate.problem import Work
from bayesfold.integrate.refusals import impossible
from bayesfold.integrate.targets.target import ModelTarget
from bayesfold.model.expression import walk
from bayesfold.model.model import Model, build_model
from bayesfold.model.prior import Prior
from bayesfold.observations.dates import is_dated
from bayesfold.observations.intake import Intake
from bayesfold.observations.ledger import Ledger
from bayesfold.observations.plan import Plan
from bayesfold.observations.summary import Summary
from bayesfold.threads import quietly

if TYPE_CHECKING:
    import polars as pl

    from bayesfold.beliefs.update_table import UpdateTable

TABLE_COLUMNS = ("prior", "likelihood", "numerator", "posterior", "log_likelihood")


def with_prior(ledger: Ledger, text: str) -> Ledger:
    old = ledger.intake.model
    model = build_model(text, old.likelihood.text, old.likelihood.function, old.using, normalise)
    same = model.likelihood.numbers == old.likelihood.numbers and model.indexes == old.indexes
    if not same or _outline(model) != _outline(old):
        needed = ", ".join(sorted(old.likelihood.log_density.parameters))
        raise ModelError(
            f"The new prior changes what the likelihood means. It must define {needed}, with the "
            "same indexes and fixed numbers as before, and no name of a column."
        )
    for each in model.prior.moving if not old.prior.moving else ():
        labels = ledger.summary.labels
        assert labels is not None
        if len(times := labels[each.index]) and not (times.dtype.is_numeric() or is_dated(times)):
            raise ModelError(
                f"{each.place}: {each.index} was read as labels, so {each.title} cannot move in "
                "it. Update a belief that has the new prior with the rows."
            )
    intake = Intake(model, ledger.intake.keys)
    intake.rules.recheck(ledger.summary)
    return Ledger(intake, ledger.summary, ledger.sources)


def _outline(model: Model) -> list[tuple[str, Any]]:
    """The likelihood's operations and leaves. Its functions may be new objects each time."""
    nodes = walk(model.likelihood.log_density)
    return [(node.op, None if node.args else repr(node.value)) for node in nodes]


def sliced_prior(prior: Prior, slices: Mapping[str, Any]) -> str:
    """The prior's text, with the named parameters cut into slices."""
    continuous = {p.name: p for p in prior.parameters if not p.discrete and p.name in prior.lines}
    if not slices:
        raise ModelError(
            f"Say what to slice, as in discretize({next(iter(continuous), 'theta')}=20)."
        )
    lines = dict(prior.lines)
    for name, how in slices.items():
        if name not in continuous:
            hint = suggestion(name, continuous) or f" Those are: {', '.join(continuous) or 'none'}."
            raise ModelError(f"Only a continuous parameter can be sliced, not {name}.{hint}")
        each = continuous[name]
        try:
            low, high, count = map(float, (*each.range, how) if np.ndim(how) == 0 else how)
        except TypeError, ValueError:
            raise ModelError(f"Give {name} a number of slices, or (low, high, n).") from None
        if not math.isfinite(high - low):
            raise ModelError(
                f"{name} has no finite range. Give one, as in {name}=(low, high, {count:.0f})."
            )
        if not each.range.low <= low < high <= each.range.high:
            raise ModelError(
                f"The slices of {name} must lie from {each.range.low:g} to {each.range.high:g}."
            )
        lines[name] = f"{each.title} ~ Sliced({each.spelled}, {low!r}, {high!r}, {count:.12g})"
    return "\n".join(lines.values())


@quietly
def update_table(model: Model, plan: Plan, summary: Summary, more: Summary | None) -> pl.DataFrame:
    """Over all of `summary` or, with `more`, from there one step on."""
    if model.indexes:
        raise ModelError("A table needs a fixed set of discrete parameters, with no index.")
    target = ModelTarget(model, plan, summary)
    found = Enumerated(target, Work())
    if found.failures:
        raise InferenceError(found.failures[0])
    update = Update(found.update.log_prior, found.update.log_likelihood + summary.sums[0, 1])
    if more is not None:
        step = ModelTarget(model, plan, more)
        logs = at_cells(step.log_likelihood, step, found.cells, Work()) + more.sums[0, 1]
        update = Update(found.update.log_posterior, logs)
        if update.log_evidence == -math.inf:
            raise InferenceError(impossible(", ".join(model.names)))
    # Where one parameter bounds another, some combinations are no hypotheses at all.
    kept = (found.update.log_prior > -math.inf) | (len(model.names) == 1)
    update = Update(update.log_prior[kept], update.log_likelihood[kept])
    table = table_of(dict(zip(model.names, found.cells[:, kept], strict=True)), update)
    if summary.discounted and more is None:
        table.log_evidence = None  # the total is no longer the probability of any data
    return table


@quietly
def table_of(hypotheses: Mapping[str, Any], update: Update) -> UpdateTable:
    """The columns that name each hypothesis, then Bayes' rule worked from left to right."""
    from bayesfold.beliefs.update_table import UpdateTable

    logs = update.log_prior, update.log_likelihood, update.log_numerator, update.log_posterior
    figures = dict(zip(TABLE_COLUMNS, [*map(np.exp, logs), update.log_likelihood], strict=True))
    table = UpdateTable(
        {f"{n} (value)" if n in figures else n: x for n, x in hypotheses.items()} | figures
    )
    table.log_evidence = update.log_evidence
    return table
