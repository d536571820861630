"""`path`: a moving parameter, or a quantity that rises or falls with it, at each time."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesfold.arrays import Floats
from bayesfold.beliefs.hierarchy.indexed import rises_with
from bayesfold.beliefs.hierarchy.moving import InTime
from bayesfold.beliefs.inference import Inference
from bayesfold.beliefs.questions import FIGURES
from bayesfold.eliminate.chain.links import times_of
from bayesfold.errors import ModelError, suggestion
from bayesfold.laws.known import axis_for
from bayesfold.model.expression import Expr, parameter
from bayesfold.model.functions import where
from bayesfold.model.model import Model, read_expression
from bayesfold.model.program import Program, evaluate
from bayesfold.model.validity import may_be_undefined
from bayesfold.observations.dates import as_times
from bayesfold.observations.labels import beside
from bayesfold.observations.loglik import GROUP, log_likelihood
from bayesfold.questions.conditional.mapped import mapped_moments
from bayesfold.threads import quietly

if TYPE_CHECKING:
    import polars as pl

ZOOMS = 6  # each places an own estimate four times as closely


def moving_names(model: Model) -> dict[str, Expr]:
    """The moving parameters, and the names defined from one of them alone, without their index."""
    stems, known = {each.name for each in model.prior.moving}, model.scope().known
    alone = (n for n, x in known.items() if len(x.parameters) == 1 and x.parameters <= stems)
    return {name.partition("[")[0]: known[name] for name in alone}


def _asked(model: Model, text: str) -> tuple[Expr, str, bool]:
    """The expression, the moving parameter that it reads, and whether it rises with that."""
    if not (names := moving_names(model)):
        raise ModelError(
            "No parameter moves in time, so there is no path. Declare one in the prior, as in "
            "level[day] ~ RandomWalk(Normal(0, 1), step)."
        )
    scope = model.scope()
    scope.known |= names
    asked = read_expression(text, scope)
    if len(asked.parameters) == 1 and (stem := min(asked.parameters)) in names:
        rises = rises_with(asked, parameter(stem), model.ranges)
        if rises is not None and not may_be_undefined(asked, model.ranges):
            return asked, stem, rises
    raise ModelError(
        f"A path is of one moving parameter ({', '.join(names)}), or of something that only rises "
        f"or only falls with it, not {text}.{suggestion(text, names)} For anything else, use at()."
    )


def figures_at(
    inference: Inference, text: str, level: float, times: slice, tolerance: float = 0.0
) -> Floats:
    """A line of `FIGURES` for each of these times."""
    asked, stem, rises = _asked(inference.model, text)
    assert isinstance(inference, InTime)
    names = inference.index_of(stem).names(stem)[times]
    ends = np.array([1 - level, 1 + level])[:: 1 if rises else -1] / 2
    table = inference.figures(names, np.append(0.5, ends), tolerance)
    if asked.args and names:
        conditionals, members = inference.conditionals(names)
        found = conditionals, members, inference.refinement, max(tolerance, inference.tolerance(1))
        table[:, :2] = mapped_moments(text, asked, *found)
        table[:, 2:] = evaluate(asked, {stem: table[:, 2:]})
    return table


def latest(inference: Inference, level: float) -> tuple[str, dict[str, list[float]]]:
    """The last time, and the `FIGURES` there for each of `moving_names`."""
    assert isinstance(inference, InTime)
    lines = {}
    for name in moving_names(inference.model):
        with suppress(ModelError):  # a definition that turns has no path
            [lines[name]] = figures_at(inference, name, level, slice(-1, None)).tolist()
    return next(reversed(inference.clock.positions)), lines


def jump_chances(inference: Inference) -> dict[str, float] | None:
    """By time, from the second on, if the parameter jumps."""
    if not isinstance(inference, InTime) or inference.jumps is None:
        return None
    return dict(zip([*inference.clock.positions][1:], inference.jumps[1:].tolist(), strict=True))


@quietly
def own_estimates(inference: Inference, text: str) -> Floats:
    """The value that best fits each time's rows alone, with all other parameters at their means.

    Where they only push it one way, that is very far out, and where they say nothing it is NaN.
    """
    asked, stem, _ = _asked(inference.model, text)
    assert isinstance(inference, InTime)
    model, indexes, own = inference.model, inference.indexes, inference.indexed[stem]
    values: dict[str, Any] = {each.name: inference.means([each.name]) for each in inference.plain}
    for each in (each for each in model.prior.parameters if each.columns):
        means = inference.means(indexes.of(each).names(each.original or each.name))
        values[each.name] = means[indexes.codes(each), None]
    values[GROUP.value], times = np.arange(inference.summary.size)[:, None], indexes.codes(own)
    rows = log_likelihood(inference.plan, inference.summary)
    density = Program(model.inline(where(rows.holds, rows.varying, -np.inf)))
    axis, centre = axis_for(own.distribution, model.ranges), np.empty(indexes.size(own.index))
    centre[times] = values[stem][:, 0]
    if axis.discrete:
        return np.full(len(centre), np.nan)
    centre = axis.coordinate(centre)[:, None]
    steps = (np.ptp(centre) + 1e-3 * np.abs(centre).max() + 1e-9) * np.sinh(np.linspace(-9, 9, 19))
    u, every = np.clip(centre + steps, *axis.reach), np.arange(len(centre))
    for turn in range(ZOOMS):
        logs = np.zeros(u.shape)
        np.add.at(logs, times, density(values | {stem: axis.natural(u)[times]})[0])
        best = np.fmax(logs, -np.inf).argmax(axis=1)
        if not turn:
            silent = np.ptp(logs, axis=1) == 0
        low, high = (u[every, np.clip(best + side, 0, u.shape[1] - 1)] for side in (-1, 1))
        found, u = u[every, best], np.linspace(low, high, 9).T
    return np.where(silent, np.nan, evaluate(asked, {stem: axis.natural(found)}))


def path(inference: Inference, text: str, level: float, tolerance: float = 0.0) -> pl.DataFrame:
    import polars as pl

    table = pl.DataFrame(
        figures_at(inference, text, level, slice(None), tolerance), FIGURES, orient="row"
    )
    assert isinstance(inference, InTime)
    if (jumps := inference.jumps) is not None:
        table = table.with_columns(jump=jumps)
    if (times := inference.clock.labels.to_series()).dtype == pl.String:  # of mixed numbers
        times = as_times(times.name, times_of(inference.clock), dated=False)
    return beside(times.to_frame(), table)
