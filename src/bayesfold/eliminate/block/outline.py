"""A small model with the same shared parameters, from which to learn where to search."""

from dataclasses import replace

import numpy as np

from bayesfold.eliminate.shared import Elimination
from bayesfold.errors import Unsuited
from bayesfold.integrate.targets.target import ModelTarget
from bayesfold.model.distributions import plain
from bayesfold.model.expression import ONE, ZERO, parameter, substitute
from bayesfold.model.prior import Parameter
from bayesfold.model.ranges import EVERYTHING
from bayesfold.observations.plan import Plan
from bayesfold.observations.summary import Summary

CELLS = 16  # lines of the summary, whose rows suggest starts
_SCORE = Parameter("#score", plain("Normal", ZERO, ONE), EVERYTHING, (), "", "")


def outline(block: Elimination, plan: Plan, summary: Summary) -> ModelTarget:
    """The whole block is one parameter there, and only the largest cells have rows."""
    prior = block.model.prior
    members = {
        parameter(name): parameter(_SCORE.name) + 1
        for name in block.model.names
        if name not in block.shared
    }
    names = {name: substitute(meaning, members) for name, meaning in prior.names.items()}
    names |= {leaf.value: value for leaf, value in members.items()}
    shared = [each for each in prior.parameters if each.name in block.shared]
    model = replace(block.model, prior=replace(prior, parameters=(*shared, _SCORE), names=names))
    if summary.labels is not None:
        most = summary.maxima.max(axis=0, initial=-np.inf)  # every row bounds what is shared
        summary = replace(summary, maxima=np.tile(most, (summary.size, 1)))
        largest = np.argsort(-summary.rows, kind="stable")[:CELLS]
        summary = summary.part(largest) if summary.size else Summary.empty(plan)
    return ModelTarget(model, plan, summary)


def refuse_bounds(block: Elimination, plan: Plan, summary: Summary) -> None:
    """A block knows nothing of what the rows rule out, so the shared axes must end there."""
    if plan.ceilings and outline(block, plan, summary).structure.walls:
        raise Unsuited
