"""Points from a proposal, weighted to stand for the target."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesfold.arrays import Floats
from bayesfold.errors import InferenceError
from bayesfold.integrate import refusals
from bayesfold.integrate.problem import View
from bayesfold.integrate.sampling.proposal import Proposal
from bayesfold.integrate.tail_cutoff import DELICATE_FAR

CORE_EDGE = 0.1  # the core ends where its weights fall to this part of their usual size
SPIKE_WIDTH = 0.04  # so that a Normal stays within its unit to twelve sds
CHUNK, CHUNK_CELLS = 8_192, 2**19  # points, and coordinates, that are handled at once


class Spiked(View):
    """Spreads a whole number's mass as a narrow Normal, and not evenly over its unit.

    That suits a proposal with a component for each whole number, which can then match it exactly.
    """


def snapped(view: View, points: Floats) -> Floats:
    """Every axis is sampled as if continuous: a whole number owns the unit around it."""
    discrete = np.array([axis.discrete for axis in view.axes])
    return np.where(discrete[:, None], np.round(points), points) if discrete.any() else points


def natural(view: View, points: Floats) -> Floats:
    inside = view.clip(snapped(view, points))
    return np.array([axis.natural(u) for axis, u in zip(view.axes, inside, strict=True)])


def log_density(view: View, points: Floats) -> Floats:
    """At (axes, n) points, for a view of one member. It is -inf beyond the axes' reach."""
    inside = view.clip(snapped(view, points))
    return _around(view, points, inside, view(inside[None])[0])


def with_gradient(view: View, points: Floats) -> tuple[Floats, Floats]:
    """The same and its gradient, for a target that is differentiable."""
    inside = view.clip(snapped(view, points))
    values, gradients = view.gradient(inside[None])
    return _around(view, points, inside, values[0]), gradients[0]


def _around(view: View, points: Floats, inside: Floats, values: Floats) -> Floats:
    """The log density at `points`, from its `values` at the nearest possible ones."""
    if isinstance(view, Spiked):
        scores = (points - inside)[[axis.discrete for axis in view.axes]] / SPIKE_WIDTH
        values = values - (scores**2 / 2 + np.log(SPIKE_WIDTH * np.sqrt(2 * np.pi))).sum(axis=0)
    values = np.where((inside == snapped(view, points)).all(axis=0), values, -np.inf)
    return np.where(values == np.inf, np.nan, values)


def log_density_near(view: View, proposal: Proposal, points: Floats) -> Floats:
    """As `log_density`, but a delicate target counts as zero far from every component."""
    if not view.target.delicate:
        return log_density(view, points)
    margins = DELICATE_FAR * proposal.widths
    low, high = (proposal.centres - margins).min(axis=0), (proposal.centres + margins).max(axis=0)
    near = ((points > low[:, None]) & (points < high[:, None])).all(axis=0)
    logs = np.full(len(near), -np.inf)
    logs[near] = log_density(view, points[:, near])
    return logs


@dataclass(frozen=True, eq=False)
class Weighted:
    """(axes, n) `points`, with the target's density over the proposal's, as logs.

    `controls` are the weights that the proposal's core would get, or zeros if the points have been
    moved. `undefined` lists the points within the core at which the target is NaN: far outside it,
    NaN is only overflow. `residuals`, shaped as the points, are for Stein's control variates.
    """

    points: Floats
    log_weights: Floats
    controls: Floats
    undefined: Floats
    residuals: Floats | None = None

    @cached_property
    def weights(self) -> Floats:
        """They sum to 1."""
        weights = np.exp(self.log_weights - self.log_weights.max())
        return np.asarray(weights / weights.sum())

    @property
    def empty(self) -> bool:
        return not np.isfinite(self.log_weights.max())

    @cached_property
    def gaps(self) -> Floats:
        """What the core leaves unexplained of each weight."""
        return np.asarray(self.weights - self.controls / self.controls.sum())

    @cached_property
    def weight_variance(self) -> float:
        """Their variance, relative to the mean weight: 0 for a perfect fit."""
        return np.inf if self.empty else float(len(self.gaps) * (self.gaps @ self.gaps))


def chunks(count: int, dimensions: int) -> list[slice]:
    """Parts of so many points that stay in the cache. No pair of neighbours is parted."""
    size = min(CHUNK, CHUNK_CELLS // dimensions // 2 * 2)
    return [slice(start, start + size) for start in range(0, count, size)]


def weigh(view: View, proposal: Proposal, uniforms: Floats, stein: bool = False) -> Weighted:
    """From (1 + axes, n) uniforms."""
    count = uniforms.shape[1]
    points, (logs, core, whole, usual) = np.empty_like(uniforms[1:]), np.empty((4, count))
    residuals = np.empty_like(points) if stein else None
    for part in chunks(count, len(points)):
        placed, picks = proposal.draw(uniforms[:, part])
        points[:, part], usual[part] = placed, (proposal.shares / proposal.draws)[picks]
        core[part], whole[part] = proposal.log_densities(placed)
        if residuals is None:
            logs[part] = log_density_near(view, proposal, placed)
        else:
            logs[part], gradients = with_gradient(view, placed)
            along = proposal.directions @ proposal.pulled_back(picks, gradients)
            scores = (placed - proposal.centres.T) / proposal.widths.T
            residuals[:, part] = np.where(np.isfinite(along), along + scores, 0.0)
    view.work.charge(0, 0, count * proposal.cost)
    controls = np.exp(core - whole)
    undefined = points[:, np.isnan(logs) & (controls > CORE_EDGE * usual)]
    return Weighted(points, np.fmax(logs - whole, -np.inf), controls, undefined, residuals)


def log_weights_at(view: View, proposal: Proposal, points: Floats) -> Floats:
    """What (axes, n) points from elsewhere would weigh, had the proposal drawn them."""
    logs = log_density(view, points) - proposal.log_densities(points)[1]
    return np.asarray(np.fmax(logs, -np.inf))


def check_defined(view: View, undefined: Floats) -> None:
    """Refuse if there are any of these (axes, n) points, at which the density is NaN."""
    if undefined.size:
        values = zip(view.axes, natural(view, undefined[:, :1])[:, 0], strict=True)
        point = ", ".join(f"{axis.name} = {x:.6g}" for axis, x in values)
        raise InferenceError(refusals.undefined(point))


def effective_size(weights: Floats) -> float:
    """How many unweighted points they are worth."""
    return float(weights.sum() ** 2 / max(float(weights @ weights), 1e-300))


def tempering_power(log_weights: Floats, size: float, most: float = 1.0) -> float:
    """The highest power of the weights, up to `most`, that leaves them an effective `size`."""
    logs = log_weights[np.isfinite(log_weights)] - log_weights.max()
    if effective_size(np.exp(most * logs)) >= size:
        return most
    low, high = -200.0, 0.0
    for _ in range(14):
        middle = (low + high) / 2
        enough = effective_size(np.exp(most * np.exp(middle) * logs)) >= size
        low, high = (middle, high) if enough else (low, middle)
    return float(most * np.exp(low))
