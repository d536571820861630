"""What every posterior with indexed parameters shares: their names."""

from __future__ import annotations

from abc import ABC, abstractmethod
from functools import cached_property
from typing import TYPE_CHECKING

from bayesfold.arrays import Floats
from bayesfold.beliefs.inference import Inference
from bayesfold.eliminate.names import Index, LabelScope
from bayesfold.errors import InferenceError, ModelError, suggestion
from bayesfold.model.expression import Expr, parameter
from bayesfold.model.model import Model
from bayesfold.model.prior import Parameter
from bayesfold.model.reader import Scope
from bayesfold.observations.labels import beside
from bayesfold.observations.plan import Plan
from bayesfold.observations.summary import Summary

if TYPE_CHECKING:
    import polars as pl


class Hierarchy(Inference, ABC):
    """`names` has the shared parameters, then each indexed one for each of its sorted labels."""

    def __init__(self, model: Model, plan: Plan, summary: Summary, tol: float | None) -> None:
        super().__init__(model, plan, summary, tol)
        assert summary.labels is not None
        self.declared = model
        self.indexes = {name: Index.of(summary.labels, name) for name in model.indexes}
        self.shared = tuple(each for each in model.prior.parameters if not each.index)
        self.indexed = {each.name: each for each in model.prior.parameters if each.index}
        for each in self.shared:
            if used := sorted(self.parents(each)):
                raise ModelError(
                    f"{each.place}: {each.title} is one value, so it cannot depend on "
                    f"{self.indexed[used[0]].title}. Give it an index too."
                )
        labelled = [name for stem in self.indexed for name in self.index_of(stem).names(stem)]
        self.names = (*(each.name for each in self.shared), *labelled)

    def index_of(self, stem: str) -> Index:
        return self.indexes[self.indexed[stem].index or ""]

    def parents(self, each: Parameter) -> frozenset[str]:
        """The indexed parameters that its distribution reads."""
        used = each.distribution.log_density(parameter(each.name)).parameters
        return used.intersection(self.indexed) - {each.name}

    def leaves(self, column: str, label: str) -> dict[Expr, Expr]:
        """From each indexed leaf that this label settles, to its scalar parameter."""
        stems = [stem for stem, each in self.indexed.items() if each.index == column]
        return {parameter(stem): parameter(f"{stem}[{label}]") for stem in stems}

    def scope(self) -> Scope:
        return self._scope

    @cached_property
    def _scope(self) -> LabelScope:
        plain = self.declared.scope()
        families: dict[str, tuple[Index, Expr]] = {}
        scope = LabelScope(plain.using, {}, plain.vectors, families, self.leaves)
        for name, meaning in plain.known.items():
            columns = {
                self.indexed[stem].index for stem in meaning.parameters & self.indexed.keys()
            }
            if not columns:
                scope.known[name] = meaning
            elif len(columns) == 1:
                families[name.partition("[")[0]] = self.indexes[columns.pop() or ""], meaning
        return scope

    def refuse_improper(self, each: Parameter) -> None:
        """Called before predicting for a label that no row has had."""
        if not each.distribution.proper:
            raise InferenceError(
                f"There is no prediction for a new {each.index} under an improper prior "
                f"({each.title} ~ {each.spelled}). Use a proper prior."
            )

    @abstractmethod
    def contest(self, stem: str, lowest: bool) -> tuple[Floats, Floats]:
        """For each label, its chance of being best and its expected loss."""

    def best(self, name: str, lowest: bool = False) -> pl.DataFrame:
        """Each label's `probability` of being best, and the `expected_loss` of choosing it."""
        import polars as pl

        stem = next((s for s, each in self.indexed.items() if name in (s, each.title)), None)
        if stem is None:
            hint = suggestion(str(name), self.indexed) or f" Name {' or '.join(self.indexed)}."
            raise ModelError(f"best compares the labels of an indexed parameter, not {name}.{hint}")
        labels = self.index_of(stem).labels
        if not len(labels):
            raise ModelError(f"No {labels.name} has been seen, so none is best. Update first.")
        probability, loss = self.contest(stem, lowest)
        figures = pl.DataFrame({"probability": probability, "expected_loss": loss})
        return beside(labels.to_frame(), figures)
