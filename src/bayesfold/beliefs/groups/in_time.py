"""Groups whose parameters move: each is a belief of its own, over its own times."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Never

import numpy as np

from bayesfold.arrays import Floats, Ints
from bayesfold.beliefs import paths, questions
from bayesfold.beliefs.belief import Belief
from bayesfold.beliefs.curves import RowQuestion
from bayesfold.beliefs.groups.across import refusal_of
from bayesfold.beliefs.groups.chunks import Figures, worst
from bayesfold.beliefs.groups.groups import Groups
from bayesfold.beliefs.marginal import Marginal, Seed
from bayesfold.eliminate.scalar.integrated import Patch, Patched
from bayesfold.errors import InferenceError, ModelError
from bayesfold.laws.law import Law
from bayesfold.observations.batches import Needs
from bayesfold.observations.gaps import only_rows
from bayesfold.observations.given import fetched
from bayesfold.observations.intake import Intake
from bayesfold.observations.labels import beside, number_groups, united
from bayesfold.observations.ledger import Ledger
from bayesfold.observations.sifting import Fetched, joint_needs
from bayesfold.progress import progress

if TYPE_CHECKING:
    import polars as pl


class _Gathered(Marginal):
    """The independent `parts` answer for these `rows`."""

    def __init__(self, parts: list[Marginal], rows: list[Ints], shape: tuple[int, ...]) -> None:
        super().__init__(parts[0].name, self._patched, shape, parts[0].labels)
        self.parts, self.rows = parts, rows

    def _patched(self) -> Law:
        axes = [each.law.axis for each in self.parts]
        axis = replace(axes[0], low=min(a.low for a in axes), high=max(a.high for a in axes))
        pairs = zip(self.rows, self.parts, strict=True)
        patches = [Patch(rows, each.law, np.zeros(1)) for rows, each in pairs]
        return Patched(axis, sum(map(len, self.rows)), patches)

    def sample(self, n: int, rng: Seed = None) -> Any:
        generator = np.random.default_rng(rng)
        draws = np.hstack([each.sample(n, generator) for each in self.parts])
        return draws[:, np.argsort(np.concatenate(self.rows)) if self.shape else 0]


class GroupsInTime(Groups):
    """The summary has a line for each group and time. A group's figures are its latest."""

    @property
    def parameters(self) -> tuple[str, ...]:
        plain = (each.name for each in self.model.prior.parameters if not each.columns)
        return (*plain, *paths.moving_names(self.model))

    @cached_property
    def _lines(self) -> tuple[pl.DataFrame, Ints]:
        """The groups' labels, and the group of each line."""
        assert self.ledger.summary.labels is not None
        labels = self.ledger.summary.labels.drop(self.model.indexes)
        return number_groups(labels.to_dict()) if len(labels) else (labels, np.empty(0, dtype=int))

    @property
    def _labels(self) -> pl.DataFrame:
        return self._lines[0]

    @property
    def _sizes(self) -> Floats:
        return np.bincount(self._lines[1], self.ledger.summary.rows, len(self._labels))

    def _belief(self, position: int) -> Belief:
        if position not in self._beliefs:
            whole, lines = self.ledger.summary, np.flatnonzero(self._lines[1] == position)
            intake = Intake(self.model, self.model.indexes)
            summary = whole.labelled_part(lines, intake.keys) if len(lines) else intake.empty()
            self._beliefs[position] = Belief.of(
                Ledger(intake, summary, self.ledger.sources), self.tol
            )
        return self._beliefs[position]

    def _each[Answer](self, ask: Callable[[Belief], Answer]) -> list[Answer | str]:
        """In the labels' order, with the reason in place of an answer that cannot be had."""
        found: list[Answer | str] = []
        with progress(f"Integrating {len(self._order):,} series") as report:
            for position in self._order.tolist():
                report(len(found) / len(self._order))
                try:
                    found.append(ask(self._belief(position)))
                except InferenceError as error:
                    found.append(str(error))
        return found

    def _figures_at(self, level: float) -> Figures:
        if level not in self._figures:
            each = self._each(lambda belief: (belief.accuracy, belief.inference.log_mass))
            failures = {n: found for n, found in enumerate(each) if isinstance(found, str)}
            known = [found for found in each if not isinstance(found, str)]
            self._figures[level] = Figures(
                np.empty((len(each), 0, 0)),
                failures,
                worst([accuracy for accuracy, _ in known]),
                sum(log_mass for _, log_mass in known),
                sum(accuracy.error for accuracy, _ in known),
            )
        return self._figures[level]

    def _values(self, text: str, level: float) -> Floats:
        def line(belief: Belief) -> Any:
            if text in self.parameters and text not in paths.moving_names(self.model):
                return belief.inference.figures([text], questions.levels_of(level))[0]
            return paths.figures_at(belief.inference, text, level, slice(-1, None))[0]

        lines = [np.full(5, np.nan) if isinstance(x, str) else x for x in self._each(line)]
        return np.reshape(lines, (-1, 5))

    def _masses(self) -> Figures:
        return self._figures_at(0.95)

    def path(self, name: str, level: float = 0.95) -> pl.DataFrame:
        import polars as pl

        parts = []
        for line, found in enumerate(self._each(lambda belief: belief.path(name, level))):
            if isinstance(found, str):
                raise refusal_of(self.labels, line, found)
            parts.append(beside(self.labels[[line] * len(found)], found))
        return pl.concat(
            parts or [beside(self.labels, self._belief(0).path(name, level))],
            how="vertical_relaxed",
        )

    def _by_group(
        self, given: Any, needs: Needs, text: str, ask: Callable[[Belief, Any], Marginal]
    ) -> Marginal:
        """Put each group's rows to its own belief. A new label has the prior."""
        keys = tuple(self._labels.columns)
        batch, many = fetched(
            given, joint_needs([Needs(labels=keys), needs]), text, self.model.names
        )
        self.ledger.intake.rules.check_new_labels(batch, self.ledger.summary)
        labels, groups = number_groups({key: batch.labels[key].alias(key) for key in keys})
        groups = united(self._labels, labels)[1][groups] if len(self._labels) else groups
        rows = [np.flatnonzero(groups == each) for each in np.unique(groups)]
        parts = [
            ask(self._belief(int(groups[x[0]])), Fetched((only_rows(batch, x),))) for x in rows
        ]
        return _Gathered(parts, rows, (batch.size,) if many else ())

    def predict(self, given: Any = None, name: str | None = None) -> Marginal:
        needs = questions.given_needs(self.ledger.intake, name)
        return self._by_group(given, needs, "a prediction", lambda b, rows: b.predict(rows, name))

    def at(self, given: Any, expression: str) -> Marginal:
        prior = self._belief(-1)
        needs = RowQuestion(prior.inference, prior.ledger.intake, expression).needs
        return self._by_group(given, needs, expression, lambda b, rows: b.at(rows, expression))

    def _apart(self, *given: Any, **options: Any) -> Never:
        raise ModelError(
            "Each group here is a series over its own times, so this cannot be asked of them "
            "together. Ask one, with group(label), or read summary() and path()."
        )

    _across = best = loo = sample = worth = _apart
    inference = property(_apart)
