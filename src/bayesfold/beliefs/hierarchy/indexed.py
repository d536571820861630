"""What every posterior with indexed parameters shares: their names, and their joint density."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesfold.arrays import Floats, Ints
from bayesfold.beliefs.inference import Inference
from bayesfold.eliminate.names import Index, Indexes, LabelScope, written_out
from bayesfold.errors import InferenceError, ModelError
from bayesfold.laws.law import Law
from bayesfold.model.derivatives import derivative
from bayesfold.model.distributions import plain
from bayesfold.model.expression import Expr, parameter, substitute
from bayesfold.model.functions import where
from bayesfold.model.model import Model, read_expression
from bayesfold.model.prior import Parameter
from bayesfold.model.program import evaluate
from bayesfold.model.ranges import EVERYTHING, Range, range_of
from bayesfold.model.reader import Scope
from bayesfold.observations.labels import beside, united
from bayesfold.observations.loglik import GROUP, log_likelihood
from bayesfold.observations.plan import Plan
from bayesfold.observations.summary import Rows, Summary
from bayesfold.questions.averages import Averager
from bayesfold.questions.best.points import MOST_COMPARED, best_among
from bayesfold.questions.features import Features
from bayesfold.threads import quietly

if TYPE_CHECKING:
    import polars as pl


_ANY_NUMBER = Parameter("#form", plain("Flat"), EVERYTHING, (), "", "")


class Hierarchy(Inference):
    """`names` has the `plain` parameters, then each `indexed` one for each of its sorted labels."""

    def __init__(self, model: Model, plan: Plan, summary: Summary, tol: float | None) -> None:
        super().__init__(model, plan, summary, tol)
        self.declared, self.indexes = model, Indexes(model, summary.labels)
        own = [each for each in model.prior.parameters if not each.original]
        self.plain = tuple(each for each in own if not each.columns)
        self.indexed = {each.name: each for each in own if each.columns}
        for each in self.plain if self.indexed else ():
            if used := sorted(each.parents & self.indexed.keys()):
                raise ModelError(
                    f"{each.place}: {each.title} is one value, so it cannot depend on "
                    f"{self.indexed[used[0]].title}. Give it an index too."
                )
        labelled = [name for stem in self.indexed for name in self.index_of(stem).names(stem)]
        self.names = self.axes = (*(each.name for each in self.plain), *labelled)

    def index_of(self, stem: str) -> Index:
        return self.indexes.of(self.indexed[stem])

    def label_of(self, name: str) -> tuple[str, int]:
        """For `theta[B]`: "theta", and the position of B. A plain parameter is its own stem."""
        stem, _, label = name.partition("[")
        return (
            (stem, self.index_of(stem).positions[label[:-1]]) if stem in self.indexed else (name, 0)
        )

    def ranked(self) -> dict[str, list[str]]:
        labelled = {
            each.title: self.index_of(stem).names(stem) for stem, each in self.indexed.items()
        }
        return {
            title: [names[n] for n in np.argsort(-self.means(names), kind="stable")]
            for title, names in labelled.items()
        }

    def scope(self) -> Scope:
        return self._scope

    @cached_property
    def _scope(self) -> LabelScope:
        plain = self.declared.scope()
        families: dict[str, tuple[Index, Expr]] = {}
        scope = LabelScope(plain.using, {}, plain.vectors, families, frozenset(self.indexed))
        scope.moving = frozenset(each.name for each in self.declared.prior.moving)
        for name, meaning in plain.known.items():
            used = [self.indexes.parameters[each] for each in meaning.parameters]
            indexes = {each.index for each in used if each.columns}
            if not indexes:
                scope.known[name] = meaning
            elif len(indexes) == 1 and not any(each.original for each in used):
                families[name.partition("[")[0]] = self.indexes[indexes.pop()], meaning
        return scope

    def widened(self, rows: Rows) -> tuple[Summary, Ints]:
        """The summary with empty lines for the new rows' labels, and each row's line there."""
        if rows.labels is None or rows.groups is None or self.summary.labels is None:
            return self.summary, np.zeros(rows.size, dtype=int)
        wider = self.summary.merged(Summary.empty(self.plan, rows.labels))
        assert wider.labels is not None
        indexes = Indexes(self.declared, wider.labels)
        for each in self.indexed.values():
            if indexes.size(each.index) > self.indexes.size(each.index):
                self.refuse_improper(each)
        return wider, united(wider.labels, rows.labels)[1][rows.groups]

    def refuse_improper(self, each: Parameter) -> None:
        """Called before predicting for a label that no row has had."""
        if not each.distribution.proper:
            raise InferenceError(
                f"There is no prediction for a new {each.index} under an improper prior "
                f"({each.title} ~ {each.spelled}). Use a proper prior."
            )

    @quietly
    def log_density(self, point: Mapping[str, Floats]) -> Floats:
        tables = {
            stem: np.array([point[name] for name in self.index_of(stem).names(stem)])
            for stem in self.indexed
        }
        shared: dict[str, Any] = {each.name: point[each.name][None] for each in self.plain}
        terms = [evaluate(_log_prior(each), shared) for each in self.plain]
        for each in self.indexed.values() if self.summary.size else ():
            own = {name: tables[name][at] for name, at in self.indexes.lineage(each).items()}
            terms.append(evaluate(_log_prior(each), shared | own))
        if self.summary.size:
            cells = log_likelihood(self.plan, self.summary)
            shared[GROUP.value] = np.arange(self.summary.size)[:, None]
            for each in (p for p in self.declared.prior.parameters if p.columns):
                shared[each.name] = tables[each.original or each.name][self.indexes.codes(each)]
            own = evaluate(
                self.declared.inline(where(cells.holds, cells.varying, -math.inf)), shared
            )
            terms.append(own + np.zeros((self.summary.size, 1)))
        logs: Any = -self.posterior.log_mass[0]
        for term in terms:  # outside one line's support, the later lines may be undefined
            logs = np.where(logs > -math.inf, logs + np.atleast_2d(term).sum(axis=0), -math.inf)
        return np.asarray(logs)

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
        if asked.args:
            means = np.concatenate(
                [self.law("the quantity compared", x).mean() for x in quantities]
            )
        else:
            means = self.means([each.value for each in quantities])
        used = set().union(*(each.parameters for each in quantities))
        averager = self.averager_of([name for name in self.names if name in used])
        return best_among(averager, quantities, means, lowest)

    def averager_of(self, names: Sequence[str]) -> Averager:
        """Over at least these parameters."""
        return self.averager

    def best(self, name: str, lowest: bool = False) -> pl.DataFrame:
        """Each label's `probability` of being best, and the `expected_loss` of choosing it."""
        import polars as pl

        scope = self.declared.scope()
        scope.known |= {
            key.partition("[")[0]: each
            for key, each in scope.known.items()
            if each.parameters & self.indexed.keys() and "@" not in key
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
            raise ModelError(
                f"No {self.indexed[stems[0]].index} has been seen, so none is best. Update first."
            )
        probability, loss = self.contest(asked, lowest)
        return beside(labels, pl.DataFrame({"probability": probability, "expected_loss": loss}))


class Part(Inference):
    """The shared parameters and a few others, as an ordinary belief, for expressions.

    `others` has a way to find each one's marginal. They may take the values that `like` may.
    """

    def __init__(
        self,
        whole: Hierarchy,
        others: Mapping[str, Callable[[], Law]],
        averager: Averager,
        like: Parameter = _ANY_NUMBER,
    ) -> None:
        shared = [each for each in whole.plain if each.name in whole.axes]
        own = (written_out(like, {parameter(like.name): parameter(name)}) for name in others)
        prior = replace(whole.model.prior, parameters=(*shared, *own))
        super().__init__(replace(whole.model, prior=prior), whole.plan, whole.summary, whole.tol)
        self.whole, self.posterior, self.averager = whole, whole.posterior, averager
        self._others = others

    def marginal(self, name: str) -> Law:
        return self._others[name]() if name in self._others else self.whole.marginal(name)

    def tolerance(self, parameters: int) -> float:
        return self.whole.tolerance(parameters)


def rises_with(asked: Expr, leaf: Expr, ranges: Mapping[str, Range]) -> bool | None:
    """Whether an expression rises or falls with a leaf. None unless one of them is proved."""
    slope = range_of(derivative(asked, leaf), ranges)
    return None if slope.low < 0 < slope.high or Features(asked).places("step") else slope.low >= 0


def _log_prior(each: Parameter) -> Expr:
    return each.distribution.log_density(parameter(each.name))
