"""Hypotheses that are whole models of the same rows."""

import json
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesfold.arrays import Flags, Floats
from bayesfold.beliefs.belief import Belief
from bayesfold.beliefs.groups.groups import Groups
from bayesfold.beliefs.hypotheses.averaged import over_models
from bayesfold.beliefs.marginal import Marginal
from bayesfold.beliefs.methods import Accuracy
from bayesfold.beliefs.questions import (
    also_observed,
    given_needs,
    observed_named,
    refuse_without_evidence,
)
from bayesfold.errors import BayesfoldError, DataError, ImpossibleRow, ModelError
from bayesfold.model.likelihood import Observed
from bayesfold.model.syntax import quoted
from bayesfold.observations.batches import Batch, Needs, Source
from bayesfold.observations.gaps import only_rows
from bayesfold.observations.given import reusable
from bayesfold.observations.ledger import Ledger
from bayesfold.observations.sifting import Fetched, joint_needs, sifted
from bayesfold.observations.summary import Summary
from bayesfold.observations.tables import Table

if TYPE_CHECKING:
    from bayesfold.beliefs.scores import LeaveOneOut


@dataclass(frozen=True, eq=False)
class Rivals:
    """One belief for each name. `ruled_out` is "", or says which row that model did not allow.

    A belief that is ruled out takes in no more rows.
    """

    names: tuple[Any, ...]
    beliefs: tuple[Belief | Groups, ...]
    ruled_out: tuple[str, ...]
    rows: int = 0
    skipped: int = 0

    @property
    def log_likelihood(self) -> Floats:
        logs = np.full(len(self.names), -math.inf)
        for n, (name, belief) in enumerate(zip(self.names, self.beliefs, strict=True)):
            if not self.ruled_out[n]:
                with under(name):
                    logs[n] = belief.log_evidence
        return logs

    def accuracies(self) -> Iterator[Accuracy]:
        """Of the evidence of each model that is left."""
        for name, each, reason in zip(self.names, self.beliefs, self.ruled_out, strict=True):
            if not reason:
                with under(name):
                    yield each.evidence_accuracy if isinstance(each, Groups) else each.accuracy

    @property
    def needs(self) -> Needs:
        return joint_needs(belief.ledger.intake.needs for belief in self.beliefs)

    @property
    def observed(self) -> tuple[str, ...]:
        return self.beliefs[0].ledger.intake.observed

    def baseline(self) -> Rivals:
        """The state from which one more step is measured. Without parameters, the past is moot."""
        beliefs, reasons = list(self.beliefs), list(self.ruled_out)
        for n, belief in enumerate(beliefs):
            if not belief.model.names:
                intake = belief.ledger.intake
                beliefs[n], reasons[n] = Belief.of(Ledger(intake, intake.empty()), belief.tol), ""
        return replace(self, beliefs=tuple(beliefs), ruled_out=tuple(reasons))

    def update(self, data: Any, counts: Any, missing: str, allowed: Flags) -> Rivals:
        state = self
        for batch, counted, skipped in self._batches(data, counts, missing):
            state = state._after(batch, counted, skipped, allowed)
        return state

    def steps(self, data: Any, counts: Any, missing: str, allowed: Flags) -> Iterator[Rivals]:
        state = self
        for batch, counted, skipped in self._batches(data, counts, missing):
            for row in range(batch.size):
                one = only_rows(batch, np.array([row]))
                yield (state := state._after(one, counted, 0 if row else skipped, allowed))

    def _batches(
        self, data: Any, counts: Any, missing: str
    ) -> Iterator[tuple[Batch, str | None, int]]:
        """One pass serves every model, so a row that one must skip is skipped by all."""
        parameters = tuple(name for belief in self.beliefs for name in belief.model.names)
        return sifted(data, self.needs, counts, missing, parameters)

    def _after(self, batch: Batch, counted: str | None, skipped: int, allowed: Flags) -> Rivals:
        beliefs, reasons = list(self.beliefs), list(self.ruled_out)
        readings: dict[int, Any] = {}
        for n, (name, belief) in enumerate(zip(self.names, self.beliefs, strict=True)):
            with under(name):
                try:
                    more = belief.ledger.intake.summarise(Fetched((batch,)), counted)
                    readings.setdefault(more.digest, name)
                except ImpossibleRow as error:
                    reasons[n] = reasons[n] or str(error)
            if not reasons[n]:
                ledger = belief.ledger.with_summary(replace(more, skipped=skipped))
                beliefs[n] = belief.of(ledger, belief.tol)
        if len(readings) > 1:  # the values are the same for all, so it is their censoring
            one, other, *_ = readings.values()
            raise ModelError(
                f"{one!r} and {other!r} cannot be compared: they censor the rows differently, at "
                f"or after {batch.place(0)}, which sets a probability against a density. Give "
                "both Censored(...) with flags that agree on every row."
            )
        if all(reasons[n] for n in np.flatnonzero(allowed)):
            last = [n for n in np.flatnonzero(allowed) if not self.ruled_out[n]]
            raise DataError(
                "The rows are impossible under every hypothesis that is left. "
                + " ".join(f"Under {self.names[n]!r}, {reasons[n]}" for n in last[:3])
            )
        rows = self.rows + int(batch.numbers[counted].sum() if counted else batch.size)
        return Rivals(self.names, tuple(beliefs), tuple(reasons), rows, self.skipped + skipped)

    def loo(self, data: Any, counts: Any, missing: str) -> dict[int, LeaveOneOut]:
        """For each model that is not ruled out, by its position."""
        parts, found = list(self._batches(data, counts, missing)), {}
        rows, counted = Fetched(tuple(part[0] for part in parts)), parts[0][1] if parts else None
        for n in (n for n, reason in enumerate(self.ruled_out) if not reason):
            with under(self.names[n]):
                found[n] = self.beliefs[n].loo(rows, counts=counted or False)
        return found

    def predict(self, weights: Floats, given: Any, name: str | None) -> Marginal:
        beliefs = [self.beliefs[n] for n in np.flatnonzero(weights)]
        needs = joint_needs(given_needs(belief.ledger.intake, name) for belief in beliefs)
        given = reusable(given)
        _refuse_other_observed(beliefs[0], name, needs, given)
        if given is not None and needs != Needs():
            # Fetching them together also refuses bare values that two models would read apart.
            source = given if isinstance(given, Source) else Table(given, {})
            fetched = Fetched(tuple(source.batches(needs)))
            given = fetched if source is given else given
        return over_models([each.predict(given, name) for each in beliefs], weights[weights > 0])


def _refuse_other_observed(
    belief: Belief | Groups, name: str | None, needs: Needs, given: Any
) -> None:
    """Part of a row is evidence too, so the weights from before it would be wrong."""
    intake = belief.ledger.intake
    if others := also_observed(intake, name, needs, given):
        target, other = observed_named(intake, name).name, others[0].name
        needed = other in needs.names
        remedy = "Predict" if needed else f"Leave {other} out, or predict"
        raise ModelError(
            f"This prediction of {target} {'needs' if needed else 'is given'} {other}, which "
            "the models also observe, so its value would change their probabilities. "
            f"{remedy} from one model: belief(name).predict(...)."
        )


@contextmanager
def under(name: Any) -> Iterator[None]:
    """Add the hypothesis to the place that a refusal names."""
    try:
        yield
    except BayesfoldError as error:
        raise type(error)(f"Hypothesis {name!r}: {error}") from None


def rivals_of(models: Mapping[Any, Belief | Groups | str | Mapping[Any, float]]) -> Rivals:
    """Refuse models whose evidences are not the probabilities of one and the same event."""
    beliefs: dict[Any, Belief | Groups] = {}
    for name, model in models.items():
        if not isinstance(model, Mapping):
            with under(name):
                beliefs[name] = _comparable(Belief("", model) if isinstance(model, str) else model)
    first, reference = next(iter(beliefs.items()))
    for name, model in models.items():
        if isinstance(model, Mapping):
            with under(name):
                beliefs[name] = _from_table(model, reference.model.likelihood.observed[0])
        _check_alike(first, reference, name, beliefs[name])
    for one, other in combinations(beliefs, 2) if reference.rows else ():
        if column := _read_differently(beliefs[one].ledger, beliefs[other].ledger):
            raise ModelError(
                f"{one!r} and {other!r} cannot be compared: they have seen different rows, which "
                f"differ in {column}. Start from beliefs that have seen none, and update the "
                "Hypotheses."
            )
    ordered = tuple(beliefs[name] for name in models)
    return Rivals(tuple(models), ordered, ("",) * len(models), reference.rows, reference.skipped)


def _comparable(belief: Belief | Groups) -> Belief | Groups:
    refuse_without_evidence(belief.ledger)
    if not belief.model.likelihood.observed:
        raise ModelError(
            "a comparison needs a likelihood written as text, which shows what is observed. "
            "The text can call your own functions and distributions, through using=."
        )
    return belief


def _from_table(table: Mapping[Any, float], observed: Observed) -> Belief:
    """A table among whole models, as a model of the column that they observe."""
    if labels := getattr(observed.distribution, "labels", ()):
        chances = dict.fromkeys(labels, 0.0) | {str(o): p for o, p in table.items()}
        law = f"Categorical({json.dumps(chances, ensure_ascii=False)})"
    else:
        law = f"Choice([{', '.join(map(str, table))}], {list(table.values())})"
    return Belief("", f"{quoted(observed.name)} ~ {law}")


def _kind(observed: Observed) -> str:
    law = observed.distribution
    if getattr(law, "labels", ()):
        return "a probability of a label"
    if points := ", ".join(f"{value:.12g}" for value in law.point_masses):
        return f"a probability at {points} and a density elsewhere"
    return "a probability" if law.support.discrete else "a density"


def _check_alike(
    name: Any, belief: Belief | Groups, other_name: Any, other: Belief | Groups
) -> None:
    pair = f"{name!r} and {other_name!r} cannot be compared"
    ours, theirs = ({o.name: o for o in b.model.likelihood.observed} for b in (belief, other))
    if ours.keys() != theirs.keys():
        raise ModelError(
            f"{pair}: one observes {', '.join(ours)} and the other {', '.join(theirs)}. "
            "Write both as models of the same columns."
        )
    for column in ours:
        if _kind(ours[column]) != _kind(theirs[column]):
            raise ModelError(
                f"{pair}: one gives {column} {_kind(ours[column])} and the other "
                f"{_kind(theirs[column])}. Use families of one kind."
            )
    if belief.rows != other.rows or belief.ledger.summary.digest != other.ledger.summary.digest:
        raise ModelError(
            f"{pair}: they have seen different rows ({belief.rows:,} and {other.rows:,} of them), "
            "or censored them differently. Start from beliefs that have seen none, and update "
            "the Hypotheses."
        )


def _read_differently(one: Ledger, other: Ledger) -> str | None:
    """A column that both read, and in which they saw different values."""
    ours, theirs = one.summary, other.summary
    for name in sorted(ours.given.keys() & theirs.given.keys()):
        if ours.given[name].sum() != theirs.given[name].sum():
            coding = one.intake.model.likelihood.codings.get(name)
            return coding.column if coding else name
    for key in set(one.intake.keys) & set(other.intake.keys):
        if _by_label(ours, key) != _by_label(theirs, key):
            return key
    return None


def _by_label(summary: Summary, key: str) -> list[tuple[float, int]]:
    """The number and digest of each label's rows, sorted, since a label's spelling is moot."""
    assert summary.labels is not None
    codes = summary.labels[key].rank("dense").to_numpy() - 1
    rows, digests = np.bincount(codes, summary.rows), np.zeros(codes.max() + 1, np.uint64)
    np.add.at(digests, codes, summary.digests)
    return sorted(zip(rows.tolist(), digests.tolist(), strict=True))
