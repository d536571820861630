"""What every posterior with indexed parameters shares: their names."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from bayesfold.arrays import Floats
from bayesfold.beliefs.inference import Inference
from bayesfold.eliminate.names import Index, LabelScope
from bayesfold.errors import InferenceError, ModelError
from bayesfold.model.expression import Expr, parameter, substitute
from bayesfold.model.model import Model, read_expression
from bayesfold.model.prior import Parameter
from bayesfold.model.reader import Scope
from bayesfold.observations.labels import beside
from bayesfold.observations.plan import Plan
from bayesfold.observations.summary import Summary
from bayesfold.questions.best.points import MOST_COMPARED, best_among

if TYPE_CHECKING:
    import polars as pl


class Hierarchy(Inference):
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

    def contest(self, asked: Expr, lowest: bool) -> tuple[Floats, Floats]:
        """For each label, its chance of having the best value of `asked`, and its expected loss."""
        stems = sorted(asked.parameters & self.indexed.keys())
        quantities = [
            substitute(asked, {parameter(s): parameter(n) for s, n in zip(stems, own, strict=True)})
            for own in zip(*(self.index_of(stem).names(stem) for stem in stems), strict=True)
        ]
        if asked.args and len(quantities) > MOST_COMPARED:
            raise ModelError(
                f"best compares such an expression for up to {MOST_COMPARED} labels. Compare "
                f"{stems[0]} itself, or work from sample()."
            )
        laws = (self.law("the quantity compared", each) for each in quantities)
        means = np.concatenate([law.mean() for law in laws])
        return best_among(self.averager, quantities, means, lowest)

    def best(self, name: str, lowest: bool = False) -> pl.DataFrame:
        """Each label's `probability` of being best, and the `expected_loss` of choosing it."""
        import polars as pl

        scope = self.declared.scope()
        scope.known |= {
            key.partition("[")[0]: each
            for key, each in scope.known.items()
            if each.parameters & self.indexed.keys()
        }
        asked = parameter(name) if name in self.indexed else read_expression(name, scope)
        stems = sorted(asked.parameters & self.indexed.keys())
        if len({self.indexed[stem].index for stem in stems}) != 1:
            raise ModelError(
                "best compares the labels of an indexed parameter, or of an expression with one "
                f"index, not {name}. Name {' or '.join(self.indexed)}."
            )
        labels = self.index_of(stems[0]).labels
        if not len(labels):
            raise ModelError(f"No {labels.name} has been seen, so none is best. Update first.")
        probability, loss = self.contest(asked, lowest)
        figures = pl.DataFrame({"probability": probability, "expected_loss": loss})
        return beside(labels.to_frame(), figures)
