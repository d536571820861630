"""`path`: a moving parameter, or a quantity that rises or falls with it, at each time."""

from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from bayesfold.arrays import Floats
from bayesfold.beliefs.hierarchy.indexed import rises_with
from bayesfold.beliefs.hierarchy.moving import InTime
from bayesfold.beliefs.inference import Inference
from bayesfold.beliefs.questions import FIGURES
from bayesfold.errors import ModelError, suggestion
from bayesfold.model.expression import Expr, parameter
from bayesfold.model.model import Model, read_expression
from bayesfold.model.program import evaluate
from bayesfold.model.validity import may_be_undefined
from bayesfold.observations.labels import beside
from bayesfold.questions.conditional.mapped import mapped_moments

if TYPE_CHECKING:
    import polars as pl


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


def figures_at(inference: Inference, text: str, level: float, times: slice) -> Floats:
    """A line of `FIGURES` for each of these times."""
    asked, stem, rises = _asked(inference.model, text)
    assert isinstance(inference, InTime)
    names = inference.index_of(stem).names(stem)[times]
    ends = np.array([1 - level, 1 + level])[:: 1 if rises else -1] / 2
    table = inference.figures(names, np.append(0.5, ends))
    if asked.args and names:
        conditionals, members = inference.conditionals(names)
        found = conditionals, members, inference.refinement, inference.tolerance(1)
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


def path(inference: Inference, text: str, level: float) -> pl.DataFrame:
    import polars as pl

    table = pl.DataFrame(figures_at(inference, text, level, slice(None)), FIGURES, orient="row")
    assert isinstance(inference, InTime)
    if (jumps := inference.jumps) is not None:
        table = table.with_columns(jump=jumps)
    return beside(inference.clock.labels, table)
