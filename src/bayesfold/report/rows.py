"""Rows as plots need them: their outcomes, the sets that get a curve each, and draws for them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes

from bayesfold.arrays import Floats, Ints
from bayesfold.beliefs.belief import Belief
from bayesfold.beliefs.curves import RowQuestion
from bayesfold.beliefs.groups.groups import Groups
from bayesfold.errors import DataError
from bayesfold.model.distributions import Distribution
from bayesfold.model.expression import ONE, Expr, number
from bayesfold.model.likelihood import Observed
from bayesfold.model.modifiers import Censored, IntervalCensored
from bayesfold.model.program import evaluate
from bayesfold.observations.batches import Batch, Needs
from bayesfold.observations.gaps import concatenated, only_rows
from bayesfold.observations.given import fetched
from bayesfold.observations.intake import Intake
from bayesfold.observations.label_rule import as_text
from bayesfold.observations.labels import in_order, number_groups
from bayesfold.observations.sifting import Fetched
from bayesfold.report.canvas import COLOURS, DATA

MANY_DOTS, BINS = 200, 15
MAX_DOTS = 5_000  # more would hide each other, and swell a PDF


@dataclass(frozen=True, eq=False)
class Shown:
    """Checked rows, with how often each was seen."""

    intake: Intake
    batch: Batch
    weights: Floats
    weighted: bool = False  # whether those are a survey's weights, not counts

    @classmethod
    def of(cls, subject: Belief | Groups, data: Any, counts: Any, missing: str) -> Shown:
        intake, counts = subject.ledger.intake, subject.ledger.sources.counting(data, counts)[0]
        found = [each for each in intake.rows(data, counts, missing) if each[0].size]
        if not found:
            raise DataError("There are no rows to plot. Give at least one in data=.")
        weights = [np.ones(x.size) if x.counts is None else x.counts for _, x, _ in found]
        batch = concatenated([each[0] for each in found])
        return cls(intake, batch, np.concatenate(weights), found[0][1].weighted)

    def __getitem__(self, rows: Ints) -> Shown:
        return replace(self, batch=only_rows(self.batch, rows), weights=self.weights[rows])

    @cached_property
    def values(self) -> dict[str, Floats]:
        return self.intake.values(self.batch)

    def each(self, expression: Expr) -> Floats:
        return np.broadcast_to(evaluate(expression, self.values), self.batch.size)

    def ends(self, observed: Observed) -> tuple[Floats, Floats]:
        """Each outcome lies above the first and at most at the second, unless they are equal."""
        law, seen = observed.distribution, self.each(observed.value)
        if not isinstance(law, Censored):
            return seen, seen
        left, right = self.each(law.left) == 1, self.each(law.right) == 1
        upper = (
            self.each(law.upper)
            if isinstance(law, IntervalCensored)
            else seen - left * law.support.whole
        )
        return np.where(left, -np.inf, seen), np.where(right, np.inf, upper)

    def dots(
        self, ax: Axes, x: Floats, observed: Observed, per: Expr = ONE, colour: str = DATA
    ) -> None:
        """Draw the outcomes, divided by `per`. A dot's area grows with its count."""
        if trials(observed) is ONE and self.weights.sum() > MANY_DOTS:  # two solid lines otherwise
            which = binned(x, self.weights, BINS)
            n, at, k = (
                np.bincount(which, self.weights * y) for y in (1, x, self.each(observed.value))
            )
            ax.plot(at / n, k / n, "o", ms=4, color=colour, label="data, in bins")
            return
        rows = evenly(len(x), MAX_DOTS)
        with np.errstate(all="ignore"):
            low, high = (each[rows] / self.each(per)[rows] for each in self.ends(observed))
        x, weights, size = x[rows], self.weights[rows], 4.0 if len(rows) <= MANY_DOTS else 2.0
        label = "data" if len(rows) == self.batch.size else f"{len(rows):,} of the rows"
        if (exact := low == high).any():
            spots, which = np.unique([x[exact], low[exact]], axis=1, return_inverse=True)
            repeats = np.bincount(which, weights[exact])
            areas = size**2 * np.maximum(repeats * min(1, 8 / repeats.max()), 0.25)
            ax.scatter(
                spots[0], spots[1], areas, color=colour, alpha=0.75, lw=0, label=label, zorder=3
            )
        # Censored rows often share one value, so they are counted, and ring any exact row there.
        for y, end, marker, words in [(low, high, "^", "at least"), (high, low, "v", "at most")]:
            if (chosen := np.isinf(end)).any():
                label = f"{words} ({weights[chosen].sum():,.0f})"
                ax.plot(
                    x[chosen], y[chosen], marker, ms=2 * size, c=colour, mfc="none", label=label
                )
        if (chosen := (low < high) & np.isfinite(high - low)).any():
            ax.vlines(x[chosen], low[chosen], high[chosen], color=colour, lw=1, label="between")


def evenly(size: int, most: int) -> Ints:
    """All the positions, or `most` of them from first to last."""
    return np.linspace(0, size - 1, min(size, most)).round().astype(int)


def binned(values: Floats, weights: Floats, count: int) -> Ints:
    """Each row's bin, of about equal weight. Rows with the same value share one."""
    kinds = np.unique(values.round(12), return_inverse=True)[1]
    sizes = np.bincount(kinds, weights)
    middles = (np.cumsum(sizes) - sizes / 2) / sizes.sum()
    bins = np.arange(len(sizes)) if len(sizes) <= count else np.floor(middles * count)
    return np.unique(bins, return_inverse=True)[1][kinds]


def uncensored(observed: Observed) -> Distribution:
    law = observed.alone or observed.distribution
    return law.base if isinstance(law, Censored) else law


def trials(observed: Observed) -> Expr | None:
    """Out of how many, where the outcome is a yes or a no, or a count of them."""
    law = observed.distribution
    if isinstance(law, Censored) or law.support.high.parameters:
        return None
    return {
        "Bernoulli": number(1),
        "Binomial": law.support.high,
        "BetaBinomial": law.support.high,
    }.get(law.name)


@dataclass(frozen=True, eq=False)
class Stratum:
    """The `rows` that one curve stands for, and the belief to draw it from."""

    title: str
    colour: str
    belief: Belief
    rows: Ints


def few_valued(batch: Batch, needs: Needs) -> list[str]:
    """The needed columns that tell kinds of row apart: labels, and numbers such as 0 and 1."""
    few = (n for n in needs.numbers if 1 < len(np.unique(batch.numbers[n])) <= len(COLOURS))
    return [*needs.labels, *few]


def strata(subject: Belief | Groups, batch: Batch, columns: Sequence[str]) -> list[Stratum] | None:
    """One for each group and each combination in the columns. None if there are too many."""
    keys = subject.ledger.intake.keys if isinstance(subject, Groups) else ()
    cells: dict[str, Any] = {**batch.numbers, **batch.labels}
    found = {n: pl.Series(n, cells[n]) for n in [*keys, *columns]}
    if isinstance(subject, Belief) and not found:
        return [Stratum("", COLOURS[0], subject, np.arange(batch.size))]
    table, codes = number_groups(found)
    if len(table) > len(COLOURS):
        return None
    texts = [as_text(x) if x.name in batch.labels else f"{x.name} = " + as_text(x) for x in table]
    return [
        Stratum(
            ", ".join(each[line] for each in texts),
            colour,
            subject.group(*table.row(line)[: len(keys)])
            if isinstance(subject, Groups)
            else subject,
            np.flatnonzero(codes == line),
        )
        for line, colour in zip(in_order(table).tolist(), COLOURS, strict=False)
    ]


def asked(subject: Belief | Groups, text: str, made: Expr | None = None) -> RowQuestion:
    """Any one group shows what the question needs."""
    if isinstance(subject, Groups):
        if subject.labels.is_empty():
            raise DataError("There are no groups to plot yet. Plot the belief before by().")
        subject = subject.group(*subject.labels.row(0))
    return RowQuestion(subject.inference, subject.ledger.intake, text, made)


def given_rows(subject: Belief | Groups, given: Any, needs: Needs, text: str) -> Batch:
    """The user's own rows, in which a lone value serves for all."""
    keys = subject.ledger.intake.keys if isinstance(subject, Groups) else ()
    needs = replace(needs, labels=tuple(dict.fromkeys([*keys, *needs.labels])))
    if needs == Needs():
        return Batch({}, {}, 1, str)
    if isinstance(given, Mapping):
        size = max((np.size(each) for each in given.values()), default=1)
        given = {name: x if np.ndim(x) else [x] * size for name, x in given.items()}
    return fetched(given, needs, text, subject.model.names)[0]


def draws_along(question: RowQuestion, batch: Batch, name: str, x: Floats, count: int) -> Floats:
    """(count, rows, x): each row with its column `name` at each of `x`. The draws are seeded."""
    wide = only_rows(batch, np.repeat(np.arange(batch.size), len(x)))
    wide = replace(wide, numbers={**wide.numbers, name: np.tile(x, batch.size)})
    found = question.at(Fetched((wide,))).sample(count, rng=0)
    return np.reshape(found, (count, batch.size, len(x)))
