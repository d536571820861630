"""Read a user's question, and put it to the posterior."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bayesfold.arrays import Floats
from bayesfold.beliefs.inference import Inference
from bayesfold.beliefs.marginal import Marginal
from bayesfold.errors import InferenceError, ModelError, suggestion
from bayesfold.laws.known import VALUE
from bayesfold.model.distributions import Distribution
from bayesfold.model.expression import Expr, parameter
from bayesfold.model.finite import Weighted
from bayesfold.model.likelihood import Observed
from bayesfold.model.model import Model, read_expression
from bayesfold.model.modifiers import Censored
from bayesfold.observations.batches import Needs
from bayesfold.observations.given import also_holds, reusable
from bayesfold.observations.intake import Intake
from bayesfold.observations.ledger import Ledger
from bayesfold.observations.summary import Rows, Summary
from bayesfold.questions.predictive import SMALLEST_TAIL
from bayesfold.questions.question import is_event

FIGURES = ("mean", "sd", "median", "low", "high")


class Probability(float):
    """A float. Below `floor` it is known only to be that small."""

    floor: float = 0.0


def expression_of(inference: Inference, text: str) -> Expr:
    if isinstance(text, str) and text in inference.name_set:
        return parameter(text)
    return read_expression(text, inference.scope())


def marginal(inference: Inference, text: str) -> Marginal:
    expression = expression_of(inference, text)
    inference.posterior  # noqa: B018  (an improper posterior is refused here, not later)
    moments = inference.moments(expression.value) if expression.op == "parameter" else None
    return Marginal(text, lambda: inference.law(text, expression), moments=moments)


def probability(inference: Inference, text: str) -> Probability:
    event = expression_of(inference, text)
    if not is_event(event):
        raise ModelError(
            f"{text!r} is not an event. Compare it with something, as in '{text} > 0'."
        )
    found = Probability(
        inference.law(text, event).tail(np.zeros(1, dtype=int), np.array([0.5]), True)[0]
    )
    by_points = len(event.parameters) > 1 or inference.posterior.method == "sampling"
    listed = inference.posterior.method == "exact" and all(
        p.discrete for p in inference.model.prior.parameters
    )
    found.floor = 0.0 if listed else inference.tolerance(2) if by_points else SMALLEST_TAIL
    return found


def refuse_without_evidence(ledger: Ledger) -> None:
    if improper := ledger.intake.model.prior.improper:
        raise InferenceError(
            f"There is no evidence under an improper prior ({improper[0].title} ~ "
            f"{improper[0].spelled}), whose scale is arbitrary. Use a proper prior."
        )
    if ledger.discounted and ledger.summary.weighted:
        raise InferenceError(
            "A belief with weighted rows has no evidence: its likelihood is not the probability of "
            "any data. If the weights say how often rows were seen, give them as counts."
        )
    if ledger.discounted:
        raise InferenceError(
            "A discounted belief has no evidence: its likelihood is no longer the probability "
            "of any data. Read the evidence before discounting."
        )


def joint_density(inference: Inference, values: Mapping[str, Any]) -> Any:
    names = inference.names
    if values.keys() != set(names):
        if len(values) == 1 and values.keys() <= set(names):
            [(name, x)] = values.items()
            one = marginal(inference, name)
            return one.pmf(x) if one.discrete else one.pdf(x)
        raise ModelError(f"pdf takes one parameter, or all of them: {', '.join(names)}.")
    arrays = np.broadcast_arrays(*(np.asarray(values[name], dtype=float) for name in names))
    flat = {name: x.ravel() for name, x in zip(names, arrays, strict=True)}
    found = np.exp(inference.log_density(flat) + np.zeros(arrays[0].size)).reshape(arrays[0].shape)
    return found if found.ndim else float(found)


def levels_of(level: float) -> Floats:
    """Those of the median, and of the ends of the central interval."""
    return np.array([0.5, (1 - level) / 2, (1 + level) / 2])


def figures(
    inference: Inference, level: float, names: Sequence[str] | None = None
) -> dict[str, list[Any]]:
    """The columns of a summary, for these parameters or for all."""
    names = inference.names if names is None else names
    columns = inference.figures(names, levels_of(level)).T.tolist()
    return {"parameter": list(names)} | dict(zip(FIGURES, columns, strict=True))


def observed_named(intake: Intake, name: str | None) -> Observed:
    observed = {each.name: each for each in intake.model.likelihood.observed}
    if not observed:
        raise ModelError(
            "A prediction needs a likelihood written as text, with a family for the column."
        )
    if name is None and len(observed) == 1:
        return next(iter(observed.values()))
    if name not in observed:
        hint = suggestion(name or "", observed)
        raise ModelError(f"Say which column, with name= or --name: {', '.join(observed)}.{hint}")
    return observed[name]


def given_needs(intake: Intake, name: str | None) -> Needs:
    """The columns that a prediction of `name` reads."""
    observed, codings = observed_named(intake, name), intake.model.likelihood.codings
    law = observed.alone or observed.distribution
    keys = (law.base if isinstance(law, Censored) else law).log_density(VALUE).columns
    labels = dict.fromkeys([*intake.keys, *(codings[k].column for k in codings if k in keys)])
    return intake.wanting((name for name in intake.needs.numbers if name in keys), labels)


def also_observed(intake: Intake, name: str | None, needs: Needs, given: Any) -> list[Observed]:
    """The other observed columns that a prediction of `name` reads or is given."""
    target, read = observed_named(intake, name), (*needs.numbers, *needs.labels)
    others = (each for each in intake.model.likelihood.observed if each is not target)
    return [each for each in others if each.name in read or also_holds(given, needs, each.name)]


def _refuse_evidence(model: Model, target: Observed, others: Sequence[Observed]) -> None:
    """Another observed column is evidence, which the posterior has not seen.

    It may serve as a covariate if no chain of statements links its unknowns to the target's.
    """
    unseen = {each.name for each in model.likelihood.observed} - {each.name for each in others}
    codings = model.likelihood.codings

    def unknowns(law: Distribution, value: Expr) -> set[str]:
        density = model.inline(law.log_density(value))
        columns = {codings[key].column if key in codings else key for key in density.columns}
        return (columns & unseen) | density.parameters

    statements = [unknowns(each.distribution, each.value) for each in model.likelihood.observed]
    statements += [unknowns(p.distribution, parameter(p.name)) for p in model.prior.parameters]
    linked = unknowns(target.distribution, target.value)
    for _ in statements:
        linked = linked.union(*(each for each in statements if each & linked))
    for other in others:
        if linked & unknowns(other.distribution, other.value):
            raise ModelError(
                f"{other.name} is observed too, and is linked to {target.name}, so its value "
                f"would change the belief that predicts {target.name}. Leave {other.name} out of "
                "the new rows, or predict from a model that does not observe it."
            )


def next_rows(
    intake: Intake, seen: Summary, given: Any, name: str | None
) -> tuple[Observed, Distribution, Rows, bool]:
    """The column to predict, its uncensored law, the new rows, and whether they are several."""
    observed, needs = observed_named(intake, name), given_needs(intake, name)
    if len(intake.model.likelihood.observed) > 1:
        given = reusable(given)
        _refuse_evidence(intake.model, observed, also_observed(intake, name, needs, given))
    law = observed.alone or observed.distribution
    law = law.base if isinstance(law, Censored) else law
    return observed, law, *intake.given(given, needs, observed.name, seen)


def prediction(inference: Inference, intake: Intake, given: Any, name: str | None) -> Marginal:
    observed, law, rows, many = next_rows(intake, inference.summary, given, name)
    found = inference.predictive(law, rows)
    labels = law.labels if isinstance(law, Weighted) else ()
    return Marginal(observed.name, lambda: found, (rows.size,) if many else (), labels)
