"""`Belief.information`, with point sets that are carried from one trial to the next."""

import math
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesfold.arrays import Floats, Ints
from bayesfold.beliefs.hierarchy.indexed import Hierarchy
from bayesfold.beliefs.inference import Inference
from bayesfold.beliefs.methods import LISTED_CELLS
from bayesfold.beliefs.placed import Placed
from bayesfold.beliefs.planning.candidates import Information, candidates_of, limit_needs, window_of
from bayesfold.beliefs.questions import expression_of, next_rows
from bayesfold.eliminate.exact import Exact
from bayesfold.errors import ModelError
from bayesfold.integrate.enumerated import Enumerated, cell_count
from bayesfold.integrate.problem import MAX_AXES, Work
from bayesfold.integrate.targets.target import ModelTarget
from bayesfold.laws.known import VALUE, axis_for
from bayesfold.model.distributions import Distribution
from bayesfold.model.expression import Expr, every, parameter, substitute, total
from bayesfold.model.functions import where
from bayesfold.model.model import Model, read_expression
from bayesfold.model.program import Program
from bayesfold.model.ranges import Range
from bayesfold.observations.given import reusable
from bayesfold.questions.averages import WORST_ERROR, Averager, fell_short
from bayesfold.questions.planning.aligned import aligned_lattices
from bayesfold.questions.planning.information import TARGET, Points, information
from bayesfold.questions.planning.outcomes import Outcome, Window
from bayesfold.threads import quietly

if TYPE_CHECKING:
    from bayesfold.beliefs.belief import Belief

CARRIED_POINTS = 70_000  # past this, a fresh posterior is quicker than a larger set from an old one
CARRIED_ROWS = 64  # beyond as many as it was made from; then the modes are searched for again
MOST_POINTS = 400_000

Row = Mapping[str, float]


@dataclass(frozen=True, eq=False)
class Carried:
    """Point set number `level` of an earlier posterior, and the single `rows` that came since.

    The `points` have been weighted by the first `weighed` of those. It may take `room` in all.
    """

    averager: Averager
    model: Model
    room: int
    level: int
    points: Points
    rows: tuple[Row, ...] = ()
    weighed: int = 0

    def extended(self, row: Row) -> Carried | None:
        return replace(self, rows=(*self.rows, row)) if len(self.rows) < self.room else None

    @cached_property
    def _density(self) -> Program:
        likelihood = self.model.likelihood
        tests = (c.holds for o in likelihood.observed for c in o.distribution.conditions(o.value))
        return Program(self.model.inline(where(every(tests), likelihood.log_density, -math.inf)))

    @quietly
    def current(self) -> Carried:
        points, logs = self.points, self.points.weighted.log_weights
        for row in self.rows[self.weighed :]:
            logs = logs + self._density({**points.values, **row})[0]
        points = replace(points, weighted=replace(points.weighted, log_weights=logs))
        return replace(self, points=points, weighed=len(self.rows))

    def and_finer(self, most: int) -> Iterator[Carried]:
        found, finer = self, islice(Points.each_of(self.averager), self.level + 1, None)
        while np.isfinite((found := found.current()).points.weighted.log_weights.max()):
            yield found
            if 4 * found.points.size > most or (points := next(finer, None)) is None:
                return
            found = replace(found, level=found.level + 1, points=points, weighed=0)


def averager_for(inference: Inference, names: Set[str], smooth: bool = True) -> Averager:
    """Over at least these parameters, and an exact table if all the values can be listed.

    Unless what is averaged is `smooth`, it has samples.
    """
    if isinstance(inference, Hierarchy):
        found = inference.averager_of([name for name in inference.names if name in names])
        return getattr(found, "means", found) if smooth else found
    discrete = all(each.discrete for each in inference.model.prior.parameters)
    closed = isinstance(inference.posterior, Exact)
    if discrete and closed and cell_count(inference.target.axes) <= LISTED_CELLS:
        return Averager(inference.names, Enumerated(inference.target, Work()), TARGET)
    return inference.averager


def _fresh(averager: Averager, belief: Belief, most: int) -> Iterator[Carried]:
    first = next(Points.each_of(averager))
    return Carried(averager, belief.model, belief.rows + CARRIED_ROWS, 0, first).and_finer(most)


def outcome_of(
    model: Model, law: Distribution, rows: Mapping[str, Floats], window: Window
) -> Outcome:
    """A point mass at an end is one outcome, as a censored value is."""
    known = {name: Range(x.min(), x.max()) for name, x in rows.items()} | model.ranges
    axis, low, high = axis_for(law, known), window.low, window.high
    for value in () if axis.discrete or window.coarse else law.point_masses:
        if value <= axis.low:
            low = np.maximum(low, value)
        elif value >= axis.high:
            high = np.minimum(high, np.nextafter(value, -np.inf))
        else:
            raise ModelError(
                f"Planning takes a point mass only at an end of the range, not at {value:g}. "
                "Estimate it from simulate() instead."
            )
    return Outcome(law, model.inline, axis, rows, Window(low, high, window.coarse))


def _about(belief: Belief, about: str | Sequence[str] | None) -> list[Expr] | None:
    """A name such as `theta` or `b` stands for all of its labels."""
    if about is None:
        return None
    texts, model = [about] if isinstance(about, str) else list(about), belief.model
    if not texts or not all(isinstance(text, str) for text in texts):
        raise ModelError('about takes a name or a list of them, as in about=["a", "b"].')
    names, found = belief.parameters if model.indexes else model.names, list[Expr]()
    for text in texts:
        if own := [name for name in names if name == text or name.startswith(f"{text}[")]:
            found += map(parameter, own)
        elif model.indexes:
            found.append(expression_of(belief.inference, text))
        else:
            found.append(read_expression(text, model.scope()))
    return list(dict.fromkeys(found))


def _by_label(placed: Placed, outcome: Outcome) -> Iterator[tuple[Ints, Outcome]]:
    """The rows of each combination of labels, with their outcome in terms of its own parameters."""
    model, used = placed.model, outcome.inline(outcome.law.log_density(VALUE)).parameters
    indexed = [each for each in model.prior.parameters if each.columns and each.name in used]
    names = [placed.indexes.of(each).names(each.original or each.name) for each in indexed]
    labels = list(map(placed.labels, indexed))
    for cell in np.unique(placed.cells):
        some = np.flatnonzero(placed.cells == cell)
        own = zip(indexed, names, labels, strict=True)
        leaves = {parameter(p.name): parameter(all_[at[some[0]]]) for p, all_, at in own}
        inline = lambda part, leaves=leaves: substitute(model.inline(part), leaves)  # noqa: E731
        yield some, replace(outcome.take(some), inline=inline)


class _Bits:
    """The best figure so far for each row of an outcome."""

    def __init__(self, outcome: Outcome, about: list[Expr] | None) -> None:
        used = outcome.inline(outcome.law.log_density(VALUE)).parameters
        self.outcome, self.about = outcome, about
        if about is not None and {*map(parameter, used)} <= {*about}:
            self.about = None  # given these, the outcome tells nothing of any others
        self.names = used | total(self.about or ()).parameters
        self.found, self.errors = np.zeros(len(outcome)), np.full(len(outcome), np.inf)

    def settled_on_lattices(self, inference: Inference) -> bool:
        """The quick way, for a continuous outcome and some of a few continuous parameters.

        A row's error is how much it changed from the lattice before.
        """
        model, about, summary = inference.model, self.about or (), inference.summary
        listed = model.prior.simplex or any(each.discrete for each in model.prior.parameters)
        few = not (model.indexes or listed) and 1 < len(model.names) <= MAX_AXES
        if not (few and {each.op for each in about} == {"parameter"}) or self.outcome.common:
            return False
        target = ModelTarget(model, inference.plan, summary)
        rough = next(Points.each_of(averager_for(inference, inference.name_set)))
        log_mass, before = inference.log_mass - summary.sums[0, 1], self.errors.copy()
        for points in aligned_lattices(target, log_mass, rough, total(about).parameters):
            some = np.flatnonzero(self.errors > TARGET)
            found, errors = information(points, self.outcome.take(some), about)
            self.errors[some] = np.maximum(errors, np.abs(found - before[some]))
            self.found[some] = before[some] = found
            if self.errors.max() <= TARGET:
                return True
        self.errors[self.errors > TARGET] = np.inf
        return False

    def settled_by(self, sets: Iterator[Carried]) -> Carried | None:
        """The first of the sets after which every row is within the target."""
        for each in sets:
            some = np.flatnonzero((self.errors > TARGET) | bool(self.outcome.common))
            found, errors = information(each.points, self.outcome.take(some), self.about)
            better = errors < self.errors[some]
            self.found[some[better]], self.errors[some[better]] = found[better], errors[better]
            if self.errors.max() <= TARGET:
                return each
        return None


def information_of(
    belief: Belief, candidates: Any, about: str | Sequence[str] | None, name: str | None
) -> Information | float:
    intake, model, candidates = belief.ledger.intake, belief.model, reusable(candidates)
    observed, law, rows, many = next_rows(intake, belief.ledger.summary, candidates, name)
    batch = candidates_of(candidates, limit_needs(intake, name, candidates), observed.name)
    values = {key: x + np.zeros(batch.size) for key, x in rows.values.items()}
    outcome = outcome_of(model, law, values, window_of(observed, {**batch.numbers}, batch.size))
    asked, sampled = _about(belief, about), False
    bits = _Bits(outcome, asked)
    old, settled = belief._carried, bits.about and bits.settled_on_lattices(belief.inference)
    if not settled:
        belief._used = old and bits.settled_by(old.and_finer(CARRIED_POINTS))
    if not (settled or belief._used):
        placed = Placed(belief.inference, model, rows)
        whole, everyone = placed.whole, np.arange(batch.size)
        sampled = whole.posterior.method == "sampling"
        for some, part in _by_label(placed, outcome) if model.indexes else [(everyone, outcome)]:
            own = _Bits(part, asked)
            own.found, own.errors = bits.found[some], bits.errors[some]
            averager = averager_for(whole, own.names, own.about is None)
            costly = (sampled or len(own.about or ()) > 1) and not part.common
            most = CARRIED_POINTS if costly else MOST_POINTS
            last = own.settled_by(_fresh(averager, belief, most))
            bits.found[some], bits.errors[some] = own.found, own.errors
            belief._used = last if {*averager.names} == {*model.names} else None
    if (error := float(bits.errors.max())) > (WORST_ERROR if sampled else TARGET):
        fell_short("The information", error, TARGET)
    return (
        Information.of(bits.found, error, batch) if many or batch.size > 1 else float(bits.found[0])
    )
