"""The choice of method, and the accuracy that each one aims for."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from bayesfold.errors import ModelError
from bayesfold.integrate.enumerated import Enumerated, cell_count
from bayesfold.integrate.posterior import Posterior
from bayesfold.integrate.problem import MAX_AXES, Exhausted, Work
from bayesfold.integrate.quadrature.solve import Quadrature
from bayesfold.integrate.sampling.solve import MAX_PARAMETERS, sample
from bayesfold.integrate.targets.target import ModelTarget
from bayesfold.model.builder import MAX_CELLS
from bayesfold.model.model import Model
from bayesfold.questions.averages import WORST_ERROR

TARGETS = {"exact": 1e-9, "quadrature": 1e-4, "sampling": 0.03}
JOINT_TARGET = 1e-3  # for events, predictions and expressions that involve several parameters
LISTED_CELLS = 2_000_000  # a longer range of one whole number is summed faster in panels
QUADRATURE_COST = 8e9  # nanoseconds, by the integrators' own clock, which runs about twice too fast
QUADRATURE_POINTS = 150_000  # allowed however much each costs, so that big data is no obstacle
MAX_CREASES = 32  # with more, and a third axis, quadrature only uses up its allowance


@dataclass(frozen=True)
class Accuracy:
    """How a belief was computed, and how well.

    `method` is "exact", "quadrature" or "sampling". `error` bounds the error of the log evidence,
    and of each parameter's mean, sd and 5-95% quantiles in posterior sds. `evaluations` counts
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
        raise ModelError(
            f"{shared[MAX_PARAMETERS].place}: the prior has {len(shared)} parameters, and the "
            f"limit is {MAX_PARAMETERS}. For one a group, write theta[group] or use by(). "
            "For more, use a sampler such as PyMC, NumPyro or Stan."
        )
    return model


def too_rough(names: Sequence[str], error: float, tol: float | None) -> str:
    wanted = f"tol={tol:g}" if tol else f"the limit of {WORST_ERROR}"
    last_resort = ", or allow a larger tol" if tol else ""
    return (
        f"The posterior of {', '.join(names)} reached an error of {error:.2g}, above {wanted}. "
        f"Use firmer priors, or centre and rescale the data{last_resort}."
    )


def integrate_target(
    target: ModelTarget,
    tol: float | None,
    report: Callable[[float | None], None],
    margin: float = 1.0,
) -> Posterior:
    """The posterior of one belief that has no closed form.

    `margin` is the share of the usual error to aim for, where a stream can reuse the lattice.
    """
    cells, axes = cell_count(target.axes), target.axes
    one_range = len(axes) == 1 and axes[0].values is None
    if cells <= (LISTED_CELLS if one_range else MAX_CELLS):
        return Enumerated(target, Work(report=report))
    if len(axes) <= MAX_AXES and (tol or len(axes) < 3 or target.creases <= MAX_CREASES):
        tolerance = min(tol or math.inf, (margin if target.simple else 1) * TARGETS["quadrature"])
        allowed = max(QUADRATURE_COST, QUADRATURE_POINTS * target.cost)
        try:
            return Quadrature(
                target,
                tolerance,
                Work(allowed * (TARGETS["quadrature"] / tolerance) ** 0.25, report),
            )
        except Exhausted:
            pass
    return sample(target, tol, Work(report=report))
