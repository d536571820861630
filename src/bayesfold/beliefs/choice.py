"""Which parameters are integrated out, and how. `methods` then deals with those that are left."""

from contextlib import suppress

from bayesfold.beliefs.inference import Inference
from bayesfold.beliefs.methods import MOST_LEFT
from bayesfold.eliminate.block.members import effect_members, exact_members
from bayesfold.eliminate.exact import closed_form
from bayesfold.errors import ModelError, Unsuited
from bayesfold.integrate.problem import MAX_AXES
from bayesfold.model.expression import walk
from bayesfold.model.model import Model
from bayesfold.model.operations import COMPARISONS
from bayesfold.observations.plan import Plan
from bayesfold.observations.summary import Summary

QUICK_AXES = 3  # quadrature over this many takes no longer than setting up a block
BREAKS = {*COMPARISONS, "minimum", "maximum"}


def inference_for(model: Model, plan: Plan, summary: Summary, tol: float | None) -> Inference:
    """The first kind that suits the model."""
    given = model, plan, summary, tol
    if not model.indexes and (len(model.names) <= QUICK_AXES or closed_form(model, plan, summary)):
        return Inference(*given)
    # These need SciPy's sparse matrices, which small models are spared.
    from bayesfold.beliefs.hierarchy.collapsed import Collapsed
    from bayesfold.beliefs.hierarchy.crossed import Crossed
    from bayesfold.beliefs.hierarchy.linear import Linear
    from bayesfold.beliefs.hierarchy.mixed import Mixed

    if model.prior.moving:
        return _in_time(*given)
    indexed = {each.name for each in model.prior.parameters if each.columns}
    members = exact_members(model)
    left = len(model.names) - len(members)
    few = left <= MAX_AXES or (left <= MOST_LEFT and (indexed or left < len(members)))
    scalar = len(indexed) == 1  # and if it is all that could be integrated out, that is quicker
    density = model.inline(model.likelihood.log_density)
    # A change point has its running sums, and a knot takes many points, each dear in a block.
    stepped = any(node.op in BREAKS and node.is_mixed for node in walk(density))
    worthwhile = indexed or (
        members & density.parameters and not (stepped and len(model.names) <= MAX_AXES)
    )
    if len(members) > scalar and indexed <= members and few and worthwhile:
        with suppress(Unsuited):
            return Linear(*given, members)
    if not indexed:
        return Inference(*given)
    collapsed = Collapsed(*given) if scalar else None
    if summary.size and not (collapsed and collapsed.affordable):
        with suppress(Unsuited):
            if indexed <= (members := effect_members(model)):
                return Mixed(*given, members)
    return collapsed or Crossed(*given)


def _in_time(model: Model, plan: Plan, summary: Summary, tol: float | None) -> Inference:
    from bayesfold.beliefs.hierarchy.moving import InTime, Kalman, Trellised

    indexed = [each for each in model.prior.parameters if each.columns]
    found: InTime | None = None
    if {each.name for each in indexed} <= (members := exact_members(model)):
        with suppress(Unsuited):
            found = Kalman(model, plan, summary, tol, members)
    if found is None and len(indexed) > 1:
        moving = model.prior.moving[0]
        other = next(each for each in indexed if each is not moving)
        raise ModelError(
            f"{other.place}: {other.title} can stand beside {moving.title} only if both are Normal "
            "or move by Normal steps, and add up to the mean of Normal rows. Otherwise use one "
            "moving parameter with ordinary coefficients, or a series for each label with by()."
        )
    found = found or Trellised(model, plan, summary, tol)
    found.check_times(found.clock)
    return found
