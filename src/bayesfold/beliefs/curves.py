"""`at`: the distribution of an expression in parameters and columns, for each of some rows."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, lru_cache
from typing import Any

import numpy as np

from bayesfold.arrays import Floats, Ints
from bayesfold.beliefs.hierarchy.indexed import rises_with
from bayesfold.beliefs.hierarchy.linear import Linear
from bayesfold.beliefs.hierarchy.mixed import Mixed
from bayesfold.beliefs.hierarchy.moving import Trellised
from bayesfold.beliefs.inference import Inference
from bayesfold.beliefs.marginal import Marginal, Seed, checked_count
from bayesfold.beliefs.placed import Placed
from bayesfold.beliefs.questions import marginal
from bayesfold.eliminate.block.corrected import Corrected
from bayesfold.eliminate.block.members import exact_members, linear, linear_parts
from bayesfold.eliminate.block.normals import Normals
from bayesfold.eliminate.block.quantities import in_rows
from bayesfold.errors import InferenceError, ModelError, Unsuited
from bayesfold.integrate.sampling.solve import Sampled
from bayesfold.laws.blended import Blended
from bayesfold.laws.law import Law
from bayesfold.model.distributions import plain
from bayesfold.model.expression import ONE, ZERO, Expr, column, number, parameter, substitute
from bayesfold.model.functions import equal
from bayesfold.model.likelihood import Coding
from bayesfold.model.model import Model, read_expression
from bayesfold.model.prior import copy_name
from bayesfold.model.program import evaluate
from bayesfold.model.ranges import Range
from bayesfold.model.reader import Scope
from bayesfold.model.syntax import Phrase, Word
from bayesfold.model.validity import may_be_undefined
from bayesfold.observations.batches import Batch, Needs
from bayesfold.observations.dates import check_dates
from bayesfold.observations.given import fetched
from bayesfold.observations.intake import Intake
from bayesfold.observations.kept import distinct_rows
from bayesfold.observations.label_rule import as_text
from bayesfold.observations.labels import number_groups, positions
from bayesfold.observations.summary import Rows
from bayesfold.questions.features import Features
from bayesfold.questions.interpolated import Interpolation
from bayesfold.questions.question import Question, is_event
from bayesfold.questions.rowwise import FORM, Monotone, Stacked, stacked

KEPT_LAWS = 8  # one row's law may hold ten megabytes of sorted points
FEW_ROWS = 8  # an interpolation would work out about this many in full anyway
SHAPE_DRAWS = 256  # they only steer an interpolation, whose error does not rest on their number
UNNAMED = "(a new label)"  # stands in for the labels that a row need not give


@dataclass(kw_only=True)
class _RowScope(Scope):
    """As in the likelihood, a name that nothing declares is a column."""

    model: Model
    inference: Inference
    codings: dict[str, Coding] = field(default_factory=dict)

    def free(self, word: Word, phrase: Phrase) -> Expr:
        own = [name for name in self.known if name.partition("[")[0] == word.value]
        if not own and word.label is None:
            return column(word.value)
        for name in own:
            if (through := copy_name(name, word.parts)) in self.known:
                return self.known[through]
        if (through := copy_name(word.value, word.parts)) in self.model.names:
            return parameter(through)
        return self.inference.scope().resolve(word, phrase)

    def has_label(self, word: Word, label: str, phrase: Phrase) -> Expr:
        if word.full in self.known or word.label is not None:
            return super().has_label(word, label, phrase)
        self.codings[key := f"{word.value} is {label!r}"] = Coding(word.value, (label,))
        return equal(column(key), 0)


def at(inference: Inference, intake: Intake, given: Any, text: str) -> Marginal:
    asked = RowQuestion(inference, intake, text)
    return marginal(inference, text) if asked.needs == Needs() else asked.at(given)


class RowQuestion:
    """An expression in parameters and columns, typed or ready `made`, and what it `needs`."""

    def __init__(
        self, inference: Inference, intake: Intake, text: str, made: Expr | None = None
    ) -> None:
        self.inference, self.intake, self.text = inference, intake, text
        model, likelihood = intake.model, intake.model.likelihood
        known = {**likelihood.definitions, **model.prior.names}
        scope = _RowScope(
            model.using, known, dict(model.prior.vectors), model=model, inference=inference
        )
        typed = read_expression(text, scope) if made is None else made
        self.expression, self.sources = _through_keys(intake, model.inline(typed))
        codings, columns = {**likelihood.codings, **scope.codings}, self.expression.columns
        self.codings = {key: each for key, each in codings.items() if key in columns}
        labels = dict.fromkeys([*self.sources.values(), *(c.column for c in self.codings.values())])
        self.needs = intake.wanting(sorted(columns - codings.keys()), labels)

    def at(self, given: Any) -> Curve:
        inference, model, sources = self.inference, self.intake.model, self.sources
        batch, many = fetched(given, self.needs, self.text, model.names)
        batch = replace(
            batch, labels={**batch.labels} | {k: batch.labels[n] for k, n in sources.items()}
        )
        check_dates(batch, inference.summary.dated | model.dates, set())
        self.intake.rules.check_new_labels(batch, inference.summary)
        values = dict(batch.numbers) | {
            key: positions(batch.labels[c.column].alias(c.column), c.labels)
            for key, c in self.codings.items()
        }
        rows = Rows(values, batch.size)
        if sources:
            keys = _keys(inference, batch, [*sources])
            rows = Rows(values, batch.size, None, *number_groups(keys))
        placed = Placed(inference, model, rows)
        return Curve(self.text, self.expression, placed, (rows.size,) if many else ())


def _through_keys(intake: Intake, expression: Expr) -> tuple[Expr, dict[str, str]]:
    """The expression, and for each of the belief's index columns that it reads, the given one.

    They differ for `skill[team]` where the rows had only `home` and `away`.
    """
    parameters, sources = intake.model.prior.parameters, dict[str, str]()
    for each in [each for each in parameters if each.name in expression.parameters]:
        own = (p for p in parameters if each.name in (p.name, p.original))
        read = next(p for p in own if {*p.columns} <= {*intake.keys})
        expression = substitute(expression, {parameter(each.name): parameter(read.name)})
        for key, name in zip(read.columns, each.columns, strict=True):
            if sources.setdefault(key, name) != name:
                raise ModelError(
                    f"{each.title} cannot stand beside the same index read through "
                    f"{sources[key]}. Use the columns that the likelihood uses."
                )
    return expression, sources


def _keys(inference: Inference, batch: Batch, given: list[str]) -> dict[str, Any]:
    """Every index column. Those not `given` are as in a row that was seen, or else are new."""
    import polars as pl

    seen = inference.summary.labels
    assert seen is not None
    keys = {name: batch.labels[name].alias(name) for name in given}
    if missing := [name for name in seen.columns if name not in given]:
        ours = [positions(keys[name], seen[name].unique(maintain_order=True)) for name in given]
        theirs = [positions(seen[name], seen[name].unique(maintain_order=True)) for name in given]
        lines = {key: n for n, key in enumerate(zip(*theirs, strict=True))}
        found = pl.Series([lines.get(key) for key in zip(*ours, strict=True)], dtype=pl.Int64)
        for name in missing:
            own = seen[name].gather(found)
            keys[name] = as_text(own).fill_null(UNNAMED) if own.has_nulls() else own
    return {name: keys[name] for name in seen.columns}


class Curve(Marginal):
    """In a draw, all the rows share their parameters."""

    def __init__(self, text: str, expression: Expr, placed: Placed, shape: tuple[int, ...]) -> None:
        super().__init__(text, self._law, shape)
        self.expression, self.placed = expression, placed
        self._indexed = [
            p
            for p in placed.model.prior.parameters
            if p.columns and p.name in expression.parameters
        ]

    @cached_property
    def _ranges(self) -> dict[str, Range]:
        columns = self.placed.rows.values.items()
        return {name: Range(x.min(), x.max()) for name, x in columns} | self.placed.model.ranges

    @cached_property
    def _blocked(self) -> Inference:
        """A curve's height and offset are Normal, given its other parameters."""
        whole, model = self.placed.whole, self.placed.model
        own = self.expression.parameters & exact_members(model)
        straight = own and not model.indexes and linear(self.expression, own)
        return _with_block(whole, model) if straight else whole

    def _one_by_one(self, expression: Expr) -> Stacked:
        placed, values = self.placed, self.placed.rows.values
        labels = [placed.labels(each) for each in self._indexed]
        first, kinds = distinct_rows(np.array([*values.values(), *labels], dtype=float))
        stems = [each.original or each.name for each in self._indexed]
        names = [placed.indexes.of(p).names(s) for p, s in zip(self._indexed, stems, strict=True)]
        many = len(first) > FEW_ROWS and len(expression.parameters) > 1

        @lru_cache(KEPT_LAWS)
        def law(kind: int) -> Law:
            row = first[kind]
            leaves = {column(name): number(float(x[row])) for name, x in values.items()}
            for each, own, at in zip(self._indexed, names, labels, strict=True):
                leaves[parameter(each.name)] = parameter(own[at[row]])
            return (self._blocked if many else placed.whole).law(
                self.name, substitute(expression, leaves)
            )

        axis = Question(self.name, expression, placed.model.prior).axis_within(self._ranges)
        found = Stacked(law(0).axis if len(first) == 1 else axis, law, kinds)
        if many and not axis.discrete:

            @cache
            def interpolation() -> Interpolation:
                draws = self._drawn(expression, SHAPE_DRAWS, 0)[:, first].T
                return Interpolation(axis, draws, placed.whole.tolerance(2))

            found.interpolation = interpolation
        return found

    def _without_noise(self) -> Law | None:
        """The expression as a prediction, where that averages over the same points in each row."""
        placed, used = self.placed, self.expression.parameters
        inference, model = placed.inference, placed.model
        alone = placed.rows.size == 1 or not used or not used <= {*model.names}
        if alone or isinstance(inference, Linear) or model.prior.simplex:
            return None
        if (model.indexes and not self._indexed) or may_be_undefined(self.expression, self._ranges):
            return None
        rows = placed.rows
        if len(self._flat) == rows.size:
            return None
        lent = np.arange(rows.size)
        lent[self._flat] = np.delete(lent, self._flat)[0]
        rows = replace(rows, values={name: x[lent] for name, x in rows.values.items()})
        return inference.predictive(plain("Normal", self.expression, ZERO), rows)

    @cached_property
    def _flat(self) -> Ints:
        """Rows on the flat side of a hinge. No average can prove that one is constant."""
        if not Features(self.expression).places("step") or is_event(self.expression):
            return np.empty(0, dtype=int)
        return np.flatnonzero(np.ptp(self._drawn(self.expression, SHAPE_DRAWS, 0), axis=0) == 0)

    def _law(self) -> Law:
        """Rows are found together where they rise or fall with one linear form."""
        careful, used = self._one_by_one(self.expression), self.expression.parameters
        forms, careful.together = linear_parts(self.expression, used), self._without_noise()
        if careful.together:
            careful.apart = self._flat
        if len(forms) != 1 or careful.axis.discrete or not used <= {*self.placed.model.names}:
            return careful
        outer = substitute(self.expression, {forms[0]: FORM})
        rises = rises_with(outer, FORM, self._ranges)
        if rises is None or may_be_undefined(outer, self._ranges):
            return careful
        base = _form_law(self.placed, forms[0], self.name)
        if base is None and (outer is FORM or len(used) == 1):
            return careful
        base = base or self._one_by_one(forms[0])  # a form's quantiles settle on fewer points
        return Monotone(base, outer, rises, self.placed.rows.values, careful)

    def mean(self) -> Any:
        """An event's mean is its probability, which is found sooner, and from its margin."""
        event = self.expression
        if event.op in ("<", "<=") and len(event.parameters) > 1 and self.placed.rows.size > 1:
            margin = Curve(self.name, event.args[0] - event.args[1], self.placed, self.shape)
            listed = any(p.discrete for p in self.placed.model.prior.parameters)
            if not listed and not margin.discrete:
                return margin.cdf(0 if event.op == "<=" else np.nextafter(0, -1))
        return self.sf(0.5) if is_event(event) else super().mean()

    def sample(self, n: int, rng: Seed = None) -> Any:
        found = self._drawn(self.expression, checked_count(n), rng)
        return found if self.shape else found[:, 0]

    def _drawn(self, expression: Expr, count: int, rng: Seed) -> Floats:
        placed = self.placed
        found: Floats = np.zeros((count, placed.rows.size))
        if count:
            values = placed.draw(expression.parameters, count, np.random.default_rng(rng))
            found += evaluate(expression, {**placed.rows.values, **values})
        return Question(self.name, expression, placed.model.prior).checked(found)


def _with_block(inference: Inference, model: Model) -> Inference:
    """A small model was not worth a block until many rows were asked about."""
    with suppress(Unsuited, InferenceError):
        if not isinstance(inference, Linear):
            members = exact_members(model)
            return Linear(model, inference.plan, inference.summary, inference.tol, members)
    return inference


def _form_law(placed: Placed, form: Expr, text: str) -> Law | None:
    """The law of a linear form in each row, where the method has a way to find them all at once."""
    inference, model, rows = placed.inference, placed.model, placed.rows
    used, posterior = form.parameters, inference.posterior
    if not model.indexes and len(used) > 1 and used <= exact_members(model):
        inference = _with_block(inference, model)
    if isinstance(inference, Linear) and used <= (block := inference.block).names:
        if placed.wider.size > inference.summary.size:
            block = type(block)(model, inference.plan, placed.wider, placed.indexes, block.names)
        normals = Normals(block, [in_rows(block, form, rows, placed.cells)], text)
        return inference.mixture(normals, inference.tolerance(2))
    if isinstance(inference, Trellised) and form is parameter(inference.stem):
        times, chain = placed.labels(inference.indexed[form.value]), placed.whole
        assert isinstance(chain, Trellised)
        return Blended.picked(chain.mixture(chain.states), times)
    if isinstance(inference, Mixed) and isinstance(whole := placed.whole, Mixed):
        if used <= whole.block.names and isinstance(whole.posterior, Corrected):
            own = whole.posterior.about([in_rows(whole.block, form, rows, placed.cells)])
            if own.error()[0] <= own.tolerance:
                return stacked([*map(own.marginal, range(len(whole.block.shared), own.dimensions))])
    elif not model.indexes and isinstance(posterior, Sampled) and used <= {*inference.axes}:
        slopes = linear(form, used) or {}
        leaves = [*map(parameter, inference.axes), ONE]
        table = [
            evaluate(slopes.get(each, ZERO), rows.values) + 0.0 * placed.cells for each in leaves
        ]
        if laws := posterior.projections(np.array(table[:-1]).T, table[-1]):
            return stacked(laws)
    return None
