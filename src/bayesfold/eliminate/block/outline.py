"""A small model with the same shared parameters, from which to learn where to search."""

from dataclasses import replace

import numpy as np

from bayesfold.eliminate.shared import Elimination
from bayesfold.errors import Unsuited
from bayesfold.integrate.targets.target import ModelTarget
from bayesfold.model.distributions import plain
from bayesfold.model.expression import ONE, ZERO, parameter, substitute
from bayesfold.model.model import Model, once_a_model
from bayesfold.model.prior import Parameter
from bayesfold.model.ranges import EVERYTHING
from bayesfold.observations.plan import Plan
from bayesfold.observations.summary import Summary

CELLS = 16  # lines of the summary, whose rows suggest starts
_SCORE = Parameter("#score", plain("Normal", ZERO, ONE), EVERYTHING, (), "", "")


@once_a_model
def _small(model: Model, shared: tuple[str, ...]) -> Model:
    prior, others = model.prior, [name for name in model.names if name not in shared]
    members = dict.fromkeys(map(parameter, others), parameter(_SCORE.name) + 1)
    names = {name: substitute(meaning, members) for name, meaning in prior.names.items()}
    names |= {leaf.value: value for leaf, value in members.items()}
    kept = [each for each in prior.parameters if each.name in shared]
    return replace(model, prior=replace(prior, parameters=(*kept, _SCORE), names=names))


def outline(block: Elimination, plan: Plan, summary: Summary) -> ModelTarget:
    """The whole block is one parameter there, and only the largest cells have rows."""
    if summary.labels is not None:
        most = summary.maxima.max(axis=0, initial=-np.inf)  # every row bounds what is shared
        summary = replace(summary, maxima=np.tile(most, (summary.size, 1)))
        largest = np.argsort(-summary.rows, kind="stable")[:CELLS]
        summary = summary.part(largest) if summary.size else Summary.empty(plan)
    return ModelTarget(_small(block.model, block.shared), plan, summary)


def refuse_bounds(block: Elimination, plan: Plan, summary: Summary) -> None:
    """A block knows nothing of what the rows rule out, so the shared axes must end there."""
    if plan.ceilings and outline(block, plan, summary).structure.walls:
        raise Unsuited
