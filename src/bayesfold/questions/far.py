"""What lies beyond a cloud of points: whether an average gets anything from there, or diverges."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np

from bayesfold.arrays import Floats
from bayesfold.integrate.modes.search import first_widths, locate
from bayesfold.integrate.problem import MAX_AXES, Target, View, Work
from bayesfold.integrate.tail_cutoff import TailCutoff
from bayesfold.integrate.weighted_points import WeightedPoints
from bayesfold.laws.axes import Axis
from bayesfold.model.expression import Expr, apply, parameter, substitute, walk
from bayesfold.model.functions import maximum, where
from bayesfold.model.operations import EXP_LIMIT
from bayesfold.model.program import Program

STEPS = 24  # points on each ray, from two widths out to the horizon
EXPONENTIAL = 1e4  # a log size at the horizon that no power of a parameter reaches
QUERIES = 4_096  # looked at in one call


def log_size(root: Expr) -> Expr:
    """About log |root|, and finite where `root` itself overflows."""
    sizes: dict[Expr, Expr] = {}
    for node in walk(root):
        parts = [sizes[arg] for arg in node.args]
        match node.op:
            case "add" | "sub":
                sizes[node] = reduce(maximum, parts)
            case "mul" | "times":
                sizes[node] = parts[0] + parts[1]
            case "div":
                sizes[node] = parts[0] - parts[1]
            case "neg" | "abs" | "square" | "sqrt":
                sizes[node] = {"square": 2.0, "sqrt": 0.5}.get(node.op, 1.0) * parts[0]
            case "pow":
                sizes[node] = node.args[1] * parts[0]
            case "expm1":
                sizes[node] = maximum(node.args[0], 0)
            case "log" | "log1p":
                direct = apply("logabs", node)
                sizes[node] = where(direct < math.inf, direct, apply("logabs", parts[0]))
            case "minimum" | "maximum":
                first = node.args[0] < node.args[1]
                sizes[node] = where(first, *(parts if node.op == "minimum" else parts[::-1]))
            case "gamma":
                sizes[node] = apply("lgamma", node.args[0])
            case "where":
                sizes[node] = where(node.args[0], *parts[1:])
            case _:
                sizes[node] = apply("logabs", node)
    return sizes[root]


@dataclass(frozen=True)
class Rays:
    """Points from the mode out to the horizon, along each axis both ways.

    `points` is (axes, rays, STEPS) coordinates, and `log_shares` the mass that each stands for.
    """

    axes: tuple[Axis, ...]
    points: Floats
    log_shares: Floats
    view: View
    log_mass: float

    @classmethod
    def of(cls, target: Target) -> Rays:
        view = View.of(target, Work())
        mode = locate(view).best
        widths = mode.widths[0] if mode.converged[0] else first_widths(view)
        points = np.tile(mode.points[0, :, None, None], (1, 2 * len(widths), STEPS))
        lengths = np.empty(points.shape[1:])
        for n, axis in enumerate(target.axes):
            centre, own = mode.points[:, n], slice(2 * n, 2 * n + 2)
            reach = (
                TailCutoff.of(axis, centre, widths[n : n + 1], target.delicate).points[0, :, 0]
                - centre
            )
            nearest = np.minimum(2 * widths[n], np.abs(reach) + 1e-300)
            distances = np.geomspace(nearest, np.abs(reach) + 1e-300, STEPS).T
            u = centre + np.sign(reach)[:, None] * distances
            points[n, own] = np.round(u) if axis.discrete else u
            lengths[own] = np.gradient(distances, axis=1) / widths[n]
        logs = view(points.reshape(1, len(points), -1)).reshape(lengths.shape)
        log_shares = logs - mode.values[0] + np.log(lengths / 2.5)
        return cls(target.axes, points, log_shares, view, float(mode.log_masses[0]))

    @cached_property
    def _crests(self) -> tuple[Floats, Floats]:
        """The rays' last two points with the other axes at their best, and the log density there.

        A location's tail is heavier than its ray shows, if a scale may grow with it.
        """
        points, logs = self.points[..., -2:].copy(), np.empty((2 * len(self.axes), 2))
        view = replace(self.view, target=self.view.target.subsample())  # only the trend is wanted
        for n in range(len(self.axes)):
            own, others = slice(2 * n, 2 * n + 2), np.arange(len(self.axes)) != n
            slices = view.take(np.zeros(4, dtype=int)).hold(n, points[n, own].ravel())
            best = locate(slices).best
            points[others, own] = best.points.T.reshape(-1, 2, 2)
            logs[own] = best.values.reshape(2, 2) - self.log_mass
        return points, logs

    def _along_crests(self, program: Program, rows: Mapping[str, Floats]) -> Floats:
        """For each query, an infinity if the average grows steeply along a crest, else 0."""
        points, logs = self._crests
        sizes, signed = program(
            {**{a.name: u for a, u in zip(self.axes, points, strict=True)}, **rows}
        )
        return _runaway(np.fmax(logs + sizes, -np.inf), signed)

    def beyond(
        self,
        cloud: WeightedPoints,
        names: list[str],
        expression: Expr,
        rows: Mapping[str, Floats],
        count: int,
    ) -> tuple[Floats, Floats]:
        """For each query: about how much of the average of `expression` lies outside the cloud,
        and the average itself where that is plainly infinite, else 0."""
        inner = cloud.points[:, cloud.weights > 0 if cloud.boundary is None else ~cloud.boundary]
        outside, blurred = np.zeros((2, *self.log_shares.shape), dtype=bool)
        for axis, u in zip(self.axes, self.points, strict=True):
            if axis.name in names:
                seen = axis.coordinate(inner[names.index(axis.name)])
                outside |= (u < seen.min()) | (u > seen.max())
                blurred |= (u < axis.reach[0] + 1) | (u > axis.reach[1] - 1)
        placed = substitute(
            expression, {parameter(a.name): a.value_of(parameter(a.name)) for a in self.axes}
        )
        program, values = (
            Program(log_size(placed), placed),
            {a.name: u for a, u in zip(self.axes, self.points, strict=True)},
        )
        amounts, limits = np.zeros(count), np.zeros(count)
        for start in range(0, count, QUERIES):
            part = slice(start, start + QUERIES)
            given = {name: x[part, None, None] for name, x in rows.items()}
            sizes, signed = program(values | given)
            sizes = np.where(np.isfinite(signed), np.log(np.abs(signed)), sizes)
            logs = np.fmax(self.log_shares + sizes, -np.inf)
            # The cloud has values that round to a bound, but misses how the expression goes on.
            drift = np.log(np.abs(np.diff(signed + np.zeros_like(logs), prepend=0)))
            missed = np.where(blurred, np.fmin(logs, self.log_shares + drift), -np.inf)
            amounts[part] = np.exp(np.where(outside, logs, missed)).sum(axis=(-1, -2))
            limits[part] = _runaway(logs, signed)
            if 1 < len(self.axes) <= MAX_AXES and (sizes[..., -1] > EXPONENTIAL).any():
                limits[part] += self._along_crests(program, given)
            # An infinite or undefined value counts where there is mass, unless it is an overflow.
            wild = ~(sizes < np.inf) & (self.log_shares > -EXP_LIMIT) & ~np.isfinite(signed)
            limits[part] += np.where(wild, signed, 0).sum(axis=(-1, -2))
        return amounts, limits


def _runaway(logs: Floats, signed: Floats) -> Floats:
    """Only a steep rise to a large value counts. Gentle slopes are left to integration."""
    rising = logs[..., -1] > np.maximum(logs[..., -2], 0) + 1
    signs = np.broadcast_to(np.nan_to_num(signed, nan=1), logs.shape)[..., -1]
    return np.asarray(np.where(rising, np.copysign(np.inf, signs), 0).sum(axis=-1))
