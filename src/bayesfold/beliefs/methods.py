"""The choice of method, and the accuracy that each one aims for."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from bayesfold.eliminate.block.members import exact_members
from bayesfold.errors import ModelError
from bayesfold.integrate.enumerated import Enumerated, cell_count
from bayesfold.integrate.posterior import Posterior
from bayesfold.integrate.problem import MAX_AXES, Exhausted, Target, Work
from bayesfold.integrate.quadrature.solve import Quadrature
from bayesfold.integrate.sampling.solve import MAX_PARAMETERS, sample
from bayesfold.integrate.targets.change_point import summed_out
from bayesfold.integrate.targets.target import ModelTarget
from bayesfold.integrate.with_change import WithChange
from bayesfold.model.builder import MAX_CELLS
from bayesfold.model.model import Model
from bayesfold.questions.averages import WORST_ERROR

TARGETS = {"exact": 1e-9, "quadrature": 1e-4, "sampling": 0.03}
JOINT_TARGET = 1e-3  # for events, predictions and expressions that involve several parameters
FADING_TARGET = 5e-3  # reached in a tenth of a second, where 1e-4 can take ten
COARSE_SHARE = 0.125  # of the error of sampling, that single precision may take
MAX_COEFFICIENTS = 1_500  # that are integrated out exactly, which then takes several seconds
MOST_LEFT = 12  # beside a block; with more, a sampler does better with the whole density's gradient
LISTED_CELLS = 2_000_000  # a longer range of one whole number is summed faster in panels
# Quadrature's allowance, in nanoseconds by the integrators' own clock, which runs a little fast.
QUADRATURE_COST = 1.1e9
QUADRATURE_POINTS = 30_000  # allowed however much each costs: a sampler would need as many
PATIENCE = 8  # times as much where a sampler is no substitute: two axes, steps, or a small tol


@dataclass(frozen=True)
class Accuracy:
    """How a belief was computed, and how well.

    `method` is "exact", "quadrature" or "sampling". `error` bounds the error of the log evidence,
    and of each parameter's mean, sd and 2.5-97.5% quantiles in posterior sds. `evaluations` counts
    the points at which the likelihood was computed.
    """

    method: str
    error: float
    evaluations: int


def rounded_up(error: float) -> float:
    """To two digits: a bound has no more."""
    if not 0 < error < math.inf:
        return error
    unit = 10.0 ** (math.floor(math.log10(error)) - 1)
    return float(f"{math.ceil(error / unit) * unit:.2g}")


def within_limits(model: Model) -> Model:
    shared = [each for each in model.prior.parameters if not each.index]
    if len(shared) > MAX_PARAMETERS and not model.prior.simplex:
        left = len(model.names) - len(exact_members(model))
        if left > MOST_LEFT or len(shared) > MAX_COEFFICIENTS:
            raise ModelError(
                f"{shared[MAX_PARAMETERS].place}: the prior has {len(shared):,} parameters, and "
                f"the limit is {MAX_PARAMETERS}, or {MAX_COEFFICIENTS:,} for coefficients with "
                "Normal priors and Normal rows. For one a group, write theta[group] or use by(). "
                "For more, use a sampler such as PyMC, NumPyro or Stan."
            )
    return model


def too_rough(
    names: Sequence[str], error: float, tol: float | None, model: Model, method: str
) -> str:
    """Quadrature stops at rounding, or in a hierarchy or a chain at the work allowed."""
    wanted = f"tol={tol:g}" if tol else f"the limit of {WORST_ERROR}"
    reached = f"The posterior of {', '.join(names)} reached an error of {error:.2g}, above {wanted}"
    if error < TARGETS["exact"]:
        return f"{reached}. Doubles hold few more digits than that. Allow a larger tol."
    if method == "sampling":
        remedy = "It is too far from Normal to sample well. Use"
    elif model.likelihood.discrete:
        remedy = "If the counts are huge, doubles round them: use smaller counts. Otherwise use"
    else:
        remedy = (
            "If a column varies only in its last digits, doubles round it: model its differences "
            "from a typical value. Otherwise use"
        )
    return f"{reached}. {remedy} firmer priors{', or allow a larger tol' if tol else ''}."


def goal_for(target: Target, usual: float = TARGETS["quadrature"]) -> float:
    """Where the density fades out at a wall, a lattice's error falls only as a power."""
    return FADING_TARGET if target.fading else usual


def _allowance(target: Target) -> float:
    return max(QUADRATURE_COST, QUADRATURE_POINTS * target.cost)


def integrate_target(
    target: Target,
    tol: float | None,
    report: Callable[[float | None], None],
    goal: float = TARGETS["quadrature"],
) -> Posterior:
    """The posterior of one density that has no closed form: listed, integrated or sampled.

    Quadrature aims for the error `goal`, or for the user's `tol` if that is smaller.
    """
    axes = target.axes
    most = LISTED_CELLS if len(axes) == 1 and axes[0].values is None else MAX_CELLS
    if isinstance(target, ModelTarget) and cell_count(axes) <= most:
        return Enumerated(target, Work(report=report))
    goal = goal_for(target, goal)
    tolerance = min(goal, tol or goal)
    if len(axes) <= MAX_AXES + 1 and (smooth := summed_out(target)):
        with suppress(Exhausted):  # as when the rows leave it open whether anything changed
            rest = Quadrature(smooth, tolerance, Work(_allowance(smooth) / 2, report))
            if not rest.failures:
                return WithChange(smooth, rest, tolerance)
    if len(axes) <= MAX_AXES:
        allowed = _allowance(target)
        stepped = any(target.steps(n) is not None for n in range(len(axes)))
        if len(axes) <= 2 or stepped or (tol and tol < TARGETS["sampling"]):
            allowed *= PATIENCE * (goal / tolerance) ** 0.25
        with suppress(Exhausted):
            return Quadrature(target, tolerance, Work(allowed, report))
    else:
        target = target.coarse(COARSE_SHARE * min(tol or 1, TARGETS["sampling"]))
    return sample(target, tol, Work(report=report))
