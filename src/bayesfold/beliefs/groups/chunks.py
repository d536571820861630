"""Many groups' posteriors, a chunk at a time, so that memory stays bounded."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from bayesfold.arrays import Flags, Floats, Ints
from bayesfold.beliefs.inference import CONSTANT_ROUNDING, Inference
from bayesfold.beliefs.methods import (
    LISTED_CELLS,
    TARGETS,
    Accuracy,
    goal_for,
    rounded_up,
    too_rough,
)
from bayesfold.eliminate.exact import closed_form
from bayesfold.errors import InferenceError
from bayesfold.integrate.enumerated import all_cells, cell_count
from bayesfold.integrate.finite import Update
from bayesfold.integrate.posterior import Posterior
from bayesfold.integrate.problem import MAX_AXES, Exhausted, View, Work
from bayesfold.integrate.quadrature.solve import Quadrature
from bayesfold.integrate.refusals import impossible
from bayesfold.integrate.targets.target import ModelTarget
from bayesfold.laws.law import Law
from bayesfold.laws.tables import Tables
from bayesfold.observations.ledger import Ledger
from bayesfold.observations.summary import Summary
from bayesfold.progress import progress
from bayesfold.questions.averages import WORST_ERROR
from bayesfold.questions.joint import Joint
from bayesfold.questions.question import Question
from bayesfold.threads import quietly

FIRST_CHUNK = 64  # groups; what they cost sets the size of the next chunk
MAX_INTEGRATED, MAX_EXACT = 1_024, 65_536  # groups in a chunk: some tens of megabytes
MOST_COST = 8e9  # nanoseconds for a chunk
CHUNK_COST = MOST_COST / 8  # aimed at, so that a chunk dearer than the last still finishes
CELL_COST = 200.0  # nanoseconds charged for keeping one probability, which also bounds the memory
STEP = 8  # the most that a chunk grows by, and what it shrinks by when it runs out of work


@dataclass(frozen=True, eq=False)
class Chunk:
    """Member n of each of the `laws`, one for each parameter, is the group at `positions[n]`.

    Only the members that have no entry in `failures` may be asked about. `log_mass` and
    `mass_error` are sums over them all.
    """

    positions: Ints
    failures: Mapping[int, str]
    laws: list[Law] = field(default_factory=list)
    accuracy: Accuracy | None = None
    log_mass: float = math.nan
    mass_error: float = math.nan

    @property
    def standing(self) -> Ints:
        return np.delete(np.arange(len(self.positions)), list(self.failures))


def chunks(
    ledger: Ledger, tol: float | None, positions: Ints, laws: bool = True
) -> Iterator[Chunk]:
    """The groups at `positions`, in turn. Chunks shrink until a hard group is on its own.

    Without `laws`, only the mass is sure to be there.
    """
    ledger.intake.rules.check_labels(ledger.summary)
    done, size = 0, FIRST_CHUNK
    with progress(f"Integrating {len(positions):,} groups") as report:
        while done < len(positions):
            some = positions[done : done + size]
            work = Work(MOST_COST, lambda _: report(done / len(positions)))  # noqa: B023
            if len(some) == 1:
                yield alone(ledger, tol, some)
            else:
                try:
                    chunk = _together(ledger, tol, some, work, laws)
                except Exhausted, InferenceError:
                    size = max(1, len(some) // STEP)
                    continue
                yield chunk
            done += len(some)
            report(done / len(positions))
            affordable = max(2, int(len(some) * CHUNK_COST / max(work.spent, 1)))
            size = min(STEP * len(some), affordable, MAX_INTEGRATED if work.spent else MAX_EXACT)


def alone(
    ledger: Ledger, tol: float | None, position: Ints, asked: Question | None = None
) -> Chunk:
    """With all the work, and every method, that a single belief may use.

    If an expression is `asked` for, its law takes the place of the parameters'.
    """
    intake = ledger.intake
    inference = Inference(intake.model, intake.plan, ledger.summary.part(position), tol)
    try:
        accuracy = inference.accuracy
        if asked:
            law = inference.law(asked.text, asked.expression)
            return Chunk(
                position, {}, [law.tabulated() if isinstance(law, Joint) else law], accuracy
            )
        laws = list(map(inference.marginal, inference.names))
        return Chunk(position, {}, laws, accuracy, inference.log_mass, accuracy.error)
    except InferenceError as error:
        return Chunk(position, {0: str(error)})


def _together(
    ledger: Ledger, tol: float | None, positions: Ints, work: Work, marginals: bool
) -> Chunk:
    summary = ledger.summary.part(positions)
    posterior = _solve(ledger, summary, tol, work)
    failures = dict(posterior.failures)
    if len(failures) == len(positions):
        return Chunk(positions, failures)
    errors = posterior.error() if marginals else posterior.first_error
    errors = errors + CONSTANT_ROUNDING * np.abs(summary.sums[:, 1])
    for member in np.flatnonzero(~(errors <= (tol or WORST_ERROR))).tolist():
        model = ledger.intake.model
        reason = too_rough(model.names, errors[member], tol, model, posterior.method)
        failures.setdefault(member, reason)
    error = np.delete(errors, list(failures)).max(initial=0)
    laws = [posterior.marginal(axis) for axis in range(posterior.dimensions * marginals)]
    accuracy = Accuracy(posterior.method, rounded_up(float(error)), posterior.evaluations)
    log_mass = float(posterior.log_mass.sum() + summary.sums[:, 1].sum())
    return Chunk(positions, failures, laws, accuracy, log_mass, float(errors.sum()))


class _Listed(Posterior):
    """One finite update for each member of the target."""

    method = "exact"

    @quietly
    def __init__(self, target: ModelTarget, work: Work) -> None:
        self.axes, self.dimensions = target.axes, len(target.axes)
        self.cells = all_cells(self.axes)
        work.charge(0, 0, CELL_COST * target.size * self.cells.shape[1])
        points = np.array([a.coordinate(x) for a, x in zip(self.axes, self.cells, strict=True)])
        logs = View.of(target, work)(np.broadcast_to(points, (target.size, *points.shape)))
        update = Update(np.zeros(1), logs)
        self.log_mass, self._error = np.asarray(update.log_evidence), np.asarray(update.error)
        self.weights = np.exp(update.log_posterior)
        names = ", ".join(target.model.names)
        undefined = f"The likelihood is undefined at some value of {names}. Narrow the prior."
        self.failures = {
            int(member): impossible(names) if self.log_mass[member] == -np.inf else undefined
            for member in np.flatnonzero(~np.isfinite(self.log_mass))
        }

    @property
    def evaluations(self) -> int:
        return int(self.weights.size)

    def error(self) -> Floats:
        return self._error

    def marginal(self, axis: int) -> Law:
        values = [np.unique(each) for each in self.cells]
        table = self.weights.reshape(-1, *map(len, values))
        others = tuple(n + 1 for n in range(self.dimensions) if n != axis)
        return Tables(self.axes[axis].name, values[axis], table.sum(axis=others))


def _solve(ledger: Ledger, summary: Summary, tol: float | None, work: Work) -> Posterior:
    model, plan = ledger.intake.model, ledger.intake.plan
    if exact := closed_form(model, plan, summary):
        return exact
    target = ModelTarget(model, plan, summary)
    if cell_count(target.axes) <= LISTED_CELLS:
        return _Listed(target, work)
    # Only a group on its own has axes that end at its thresholds.
    if len(target.axes) > (2 if plan.ceilings and target.constrained else MAX_AXES):
        raise Exhausted
    return Quadrature(target, min(tol or 1, goal_for(target)), work)


@dataclass(frozen=True, eq=False)
class Figures:
    """`values` is (groups, parameters, figures): the mean, the sd and some quantiles.

    It is NaN for the groups in `failures`. `accuracy` is the worst among the others.
    With no failures, `log_mass` is the sum over the groups, and `mass_error` a bound for it.
    """

    values: Floats
    failures: Mapping[int, str]
    accuracy: Accuracy
    log_mass: float
    mass_error: float

    @property
    def failed(self) -> Flags:
        flags = np.zeros(len(self.values), dtype=bool)
        flags[list(self.failures)] = True
        return flags


def figures(parts: Iterable[Chunk], size: int, levels: Floats, axes: range) -> Figures:
    """For the `size` groups in these chunks, in turn, and the laws at `axes`."""
    values = np.full((size, len(axes), 2 + len(levels)), np.nan)
    failures: dict[int, str] = {}
    accuracies, start, log_mass, error = [], 0, 0.0, 0.0
    for chunk in parts:
        members = chunk.standing
        failures |= {start + member: reason for member, reason in chunk.failures.items()}
        if len(members) and chunk.accuracy:
            accuracies.append(chunk.accuracy)
            for n, law in enumerate(chunk.laws[axis] for axis in axes):
                quantiles = [law.quantile(members, np.full(len(members), q)) for q in levels]
                columns = [law.mean()[members], law.sd()[members], *quantiles]
                values[start + members, n] = np.transpose(columns)
        start += len(chunk.positions)
        log_mass, error = log_mass + chunk.log_mass, error + chunk.mass_error
    return Figures(values, dict(sorted(failures.items())), worst(accuracies), log_mass, error)


def worst(each: list[Accuracy]) -> Accuracy:
    """The roughest method and the largest error."""
    method = max((a.method for a in each), key=TARGETS.__getitem__, default="exact")
    error = max((a.error for a in each), default=0.0)
    return Accuracy(method, error, sum(a.evaluations for a in each))
