"""`Groups.worth`: what each group's new rows may do to its mean, summed or simulated."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesfold.arrays import Floats, Ints
from bayesfold.beliefs.groups.derived import EachGroup
from bayesfold.beliefs.groups.together import Together
from bayesfold.beliefs.inference import Inference
from bayesfold.beliefs.planning.candidates import candidates_of, limit_needs, window_of
from bayesfold.beliefs.planning.information import averager_for, outcome_of
from bayesfold.beliefs.simulation import as_read, given_rows, outcomes, uncensored
from bayesfold.errors import DataError, InferenceError, ModelError
from bayesfold.integrate.posterior import resample
from bayesfold.integrate.weighted_points import REPLICATES, RULE_POINTS
from bayesfold.model.distributions import Distribution
from bayesfold.model.functions import where
from bayesfold.model.modifiers import Censored, IntervalCensored
from bayesfold.model.program import Program, evaluate
from bayesfold.observations.given import reusable
from bayesfold.observations.intake import Intake
from bayesfold.observations.loglik import GROUP, log_likelihood
from bayesfold.observations.summary import Rows, Summary
from bayesfold.progress import progress
from bayesfold.questions.averages import fell_short
from bayesfold.questions.planning.information import TILE_CELLS, Points
from bayesfold.questions.planning.outcomes import Window
from bayesfold.questions.planning.totals import condensed, condenses, total_of
from bayesfold.questions.planning.worth import (
    Shifts,
    controls,
    expected_gain,
    simulated_shifts,
    summed_shifts,
)
from bayesfold.questions.question import Question
from bayesfold.threads import quietly

if TYPE_CHECKING:
    from bayesfold.beliefs.groups.groups import Groups

TARGET = 0.01  # of the gain
# A gain below this share of the widest posterior sd is right only to the target times that share.
SUMMED_FLOOR, SIMULATED_FLOOR = 1e-3, 0.1
ROUNDS, FIRST_SETS = 8, 1_024  # each round simulates twice as many data sets
POINT_SETS = 4
MOST_CELLS = 4e8  # for one group and round: data sets times (rows drawn and likelihoods computed)
DRAW_CELLS = 5  # drawing and summarising a row takes as long as this many likelihoods
PILOT_SETS = 128
STEPS = 1.2207440846057595 ** -np.arange(1.0, 4)  # of an even Kronecker sequence in the unit cube
COARSEST = 0.04  # the replicates' means may differ by this share of how far the mean moves


@dataclass(frozen=True, eq=False)
class _Study:
    """One group's new `rows`, with the `windows` of the censored columns."""

    inference: Inference
    question: Question
    rows: Rows
    windows: Mapping[str, Window]
    seed: int

    @cached_property
    def _equal(self) -> Distribution | None:
        """The law of every row, if they are all alike and have one outcome."""
        first, *others = self.inference.model.likelihood.observed
        equal = not any(map(np.ptp, self.rows.values.values()))
        alike = self.rows.size == 1 or (equal and self.windows[first.name].whole)
        return uncensored(first) if alike and not others else None

    @cached_property
    def pooled(self) -> Distribution | None:
        return self._equal and total_of(self._equal, self.rows.size)

    @cached_property
    def _condensed(self) -> bool:
        law = self.inference.model.likelihood.observed[0].distribution
        return self._equal is not None and condenses(law)

    @property
    def _drawn(self) -> int:
        """The most rows in a simulated data set."""
        return 3 if self._condensed else self.rows.size

    def _values(self, points: Points) -> Floats:
        found = evaluate(self.question.expression, points.values) + np.zeros(points.size)
        return self.question.checked(found)

    def shifts(self) -> Iterator[Shifts]:
        """Ever more accurate ones."""
        sets = islice(
            Points.each_of(averager_for(self.inference, self.inference.name_set)), POINT_SETS
        )
        if self.pooled is not None:
            [window], row = self.windows.values(), {n: x[:1] for n, x in self.rows.values.items()}
            outcome = outcome_of(self.inference.model, self.pooled, row, window.take(slice(1)))
            yield from (summed_shifts(each, self._values(each), outcome) for each in sets)
            return
        rng, found = np.random.default_rng(self.seed), list[Floats]()
        points = next((each for each in sets if self._resolves(each, rng)), None)
        for count in (FIRST_SETS * 2**n for n in range(ROUNDS)):
            if points is None or count * self._cost(points) > MOST_CELLS:
                break
            table = controls(self._values(points), points.weighted.weights)
            more = self._posteriors(points, count - sum(map(len, found)), rng)
            found += [weights @ table for weights in more]
            yield simulated_shifts(np.vstack(found))
        if not found:
            raise InferenceError(
                f"{self.rows.size:,} new rows for one group are too many to simulate with this "
                "model. Give fewer, or put their total in one row, as a Binomial's trials are."
            )

    def _cost(self, points: Points) -> float:
        visited = self._drawn * bool(self.inference.plan.kept_columns)
        return DRAW_CELLS * self._drawn + points.size * (1 + visited)

    def _resolves(self, points: Points, rng: np.random.Generator) -> bool:
        """Whether the points are close enough together for the posteriors after the new rows."""
        if FIRST_SETS * self._cost(points) > MOST_CELLS:
            return False
        weighted, values = points.weighted, self._values(points)
        weights = np.vstack(list(self._posteriors(points, PILOT_SETS, rng)))
        own = weighted.replicate[:, None] == np.arange(weighted.replicates)
        each = (weights * values) @ own / (weights @ own + 1e-300)
        noise = each.std(axis=1) / np.sqrt(weighted.replicates)
        covered = np.median(np.vecdot(weights, weights)) < 1 / RULE_POINTS
        close = np.sqrt(np.mean(noise**2)) <= COARSEST * (weights @ values).std()
        return weighted.replicates == 1 or bool(covered and close)

    def _posteriors(self, points: Points, count: int, rng: np.random.Generator) -> Iterator[Floats]:
        """The (data sets, points) weights after each of `count` simulated data sets."""
        model, weighted = self.inference.model, points.weighted
        # Each replicate's true values are stratified along the quantity, and its noise is even too.
        order = np.argsort(self._values(points))
        each = (
            np.sort(resample(weighted.log_weights[order], count // REPLICATES, rng))
            for _ in range(REPLICATES)
        )
        picks = order[np.column_stack(list(each)).ravel()]
        step = max(2, 4 * TILE_CELLS // max(points.size, self._drawn))
        turns, replicates = np.divmod(np.arange(count), REPLICATES)
        levels = (np.outer(STEPS, turns) + rng.random((len(STEPS), REPLICATES))[:, replicates]) % 1
        for some in np.array_split(np.arange(count), -(-count // step)):
            truth = {name: x[picks[some], None] for name, x in points.values.items()}
            summary = self._summary(truth, levels[:, some, None], rng)
            found = log_likelihood(self.inference.plan, summary)
            program = Program(model.inline(where(found.holds, found.varying, -np.inf)))
            given = {name: x[None] for name, x in points.values.items()}
            [logs] = program(given | {GROUP.value: np.arange(len(some))[:, None]})
            logs = logs + weighted.log_weights + np.zeros((len(some), 1))
            weights = np.exp(logs - logs.max(axis=1, keepdims=True))
            yield weights / weights.sum(axis=1, keepdims=True)

    def _summary(
        self, truth: Mapping[str, Floats], levels: Floats, rng: np.random.Generator
    ) -> Summary:
        """With one simulated data set for each of its groups."""
        import polars as pl

        model, rows, weights, count = self.inference.model, self.rows, None, levels.shape[1]
        if self._condensed:
            [each], values = model.likelihood.observed, {n: x[:1] for n, x in rows.values.items()}
            leaves, counts = {**truth, **values}, np.full((count, 1), float(rows.size))
            value = lambda part: evaluate(model.inline(part), leaves)  # noqa: E731
            parts = zip(*condensed(each.distribution, value, counts, levels), strict=True)
            table, weights = map(np.hstack, parts)
            drawn, weights = {each.name: table}, weights.ravel()
        else:
            drawn, values = outcomes(model, rows, truth, count, rng), dict(rows.values)
        for each in model.likelihood.observed:
            table, law = drawn[each.name], each.distribution
            if isinstance(law, Censored):
                window = self.windows[each.name]
                flags = {law.left: table <= window.low, law.right: table > window.high}
                if isinstance(law, IntervalCensored) or any(flag.args for flag in flags):
                    raise ModelError(
                        f"{each.place}: to weigh several rows for a group, worth needs Censored "
                        "with plain columns of 0 and 1 for its flags."
                    )
                values |= {flag.value: x * 1.0 for flag, x in flags.items() if flag.columns}
                table = np.clip(table, window.low + law.support.whole, window.high)
            values |= as_read(model, each, table)
        flat = {name: np.broadcast_to(x, table.shape).ravel() for name, x in values.items()}
        groups, labels = np.arange(count).repeat(table.shape[1]), pl.DataFrame({"": range(count)})
        found = Rows(flat, len(groups), weights, labels, groups, weighted=self._condensed)
        return Summary.of(self.inference.plan, found)


def _for_each_group(groups: Groups, count: int) -> Any:
    if count < 1 or groups.labels.is_empty():
        raise DataError(
            "A number of new rows for each group must be 1 or more, and needs groups that have "
            "rows. Otherwise give a table of the new rows, with their labels."
        )
    return groups.labels[np.repeat(np.arange(len(groups.labels)), count)]


def _windows(intake: Intake, given: Any, size: int) -> Iterator[tuple[str, Window]]:
    for each in intake.model.likelihood.observed:
        limits: Mapping[str, Floats] = {}
        if isinstance(each.distribution, Censored):
            limits = candidates_of(given, limit_needs(intake, each.name, given), each.name).numbers
        yield each.name, window_of(each, limits, size)


@quietly
def worth(groups: Groups, name: str, given: Any, lowest: bool) -> float:
    intake, model = groups.ledger.intake, groups.model
    if not model.likelihood.observed:
        raise ModelError("worth needs a likelihood written as text, with a family for a column.")
    asked = groups.question(name).expression
    question = Question(name, -asked if lowest else asked, model.prior)
    whole = isinstance(given, int | np.integer)
    given = _for_each_group(groups, given) if whole else reusable(given)
    rows, _ = given_rows(groups.inference, intake, given)
    windows = dict(_windows(intake, given, rows.size))
    everyone, positions = groups.inference.placed(rows)
    law = EachGroup(question, Together(everyone, np.arange(everyone.summary.size)), {})
    means, sds = law.mean(), law.sd()
    if not np.isfinite(means).all():
        raise InferenceError(
            f"Some group's {name} has no finite mean, so no gain can be expected. Use a firmer "
            "prior, or compare a bounded quantity."
        )
    together, studies = Together(everyone, positions), {}
    for member, position in enumerate(together.positions.tolist()):
        own: Ints = np.flatnonzero(together.members == member)
        some = replace(rows, values={n: x[own] for n, x in rows.values.items()}, size=len(own))
        limits = {column: window.take(own) for column, window in windows.items()}
        studies[position] = _Study(together.own(member), question, some, limits, member)
    simulated = any(each.pooled is None for each in studies.values())
    width = sds[together.positions][np.isfinite(sds[together.positions])].max(initial=0)
    floor = width * (SIMULATED_FLOOR if simulated else SUMMED_FLOOR)
    sources = {position: each.shifts() for position, each in studies.items()}
    shifts: list[Shifts | None] = [None] * len(means)
    with progress(f"Weighing new rows for {len(studies):,} groups") as report:
        for _ in range(ROUNDS):
            for done, (position, source) in enumerate(sources.items()):
                shifts[position] = next(source, shifts[position])
                report(done / len(sources))
            gain, error = expected_gain(means, shifts)
            if error <= TARGET * max(gain, floor):
                return gain
    fell_short("As a share of its size, the worth", error / max(gain, floor), TARGET)
    return gain
