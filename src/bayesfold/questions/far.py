"""What lies beyond a set of points: whether an average gets anything from there, or diverges.

The average is followed outward by the rule of `beyond_gap`, as a parameter's own moments are.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np

from bayesfold.arrays import Flags, Floats, Ints
from bayesfold.integrate.modes.search import first_widths, locate
from bayesfold.integrate.problem import MAX_AXES, Target, View, Work
from bayesfold.integrate.tail_cutoff import LOG_GAP, TailCutoff, beyond_gap
from bayesfold.laws.axes import Axis
from bayesfold.model.expression import Expr, apply, parameter, substitute, walk
from bayesfold.model.functions import maximum, where
from bayesfold.model.operations import EXP_LIMIT
from bayesfold.model.program import Program
from bayesfold.questions.poles import divisors_in

STEPS = 40  # points on each path, from two widths out to the tail cutoff, closest at first
EXPONENTIAL = 1e4  # a log size at the tail cutoff that no power of a parameter reaches
QUERIES = 1_024  # looked at in one call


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
class Paths:
    """(axes, paths, STEPS) coordinates, and the log density there.

    An e-fold of distance holds exp(`log_shares`) of the mass, and each step covers some `folds`.
    """

    points: Floats
    logs: Floats
    log_shares: Floats
    folds: Floats


@dataclass(frozen=True)
class Beyond:
    """For each query: about the `amount` of its average that lies outside the points, and its
    `limit` if that is plainly infinite, else 0. Where the log density is below its `floor`, the
    expression only rises again after a gap."""

    amount: Floats
    limit: Floats
    floor: Floats


def _rays(view: View, centres: Floats, widths: Floats) -> tuple[Floats, Floats]:
    """(members, axes, paths, STEPS) coordinates, and their distances in a Normal's whole widths."""
    points = np.tile(centres[..., None, None], (2 * len(view.axes), STEPS))
    spans = np.empty_like(points[:, 0])
    for n, axis in enumerate(view.axes):
        centre, width = centres[:, n, None, None], widths[:, n, None, None]
        cutoff = TailCutoff.of(axis, centres[:, n], widths[:, n], view.target.delicate)
        reach, own = cutoff.points[..., :1] - centre, slice(2 * n, 2 * n + 2)
        farthest = np.abs(reach) + 1e-300
        nearest = np.minimum(2 * width, farthest)
        distances = nearest * (farthest / nearest) ** np.linspace(0, 1, STEPS) ** 2
        u = centre + np.sign(reach) * distances
        points[:, n, own], spans[:, own] = np.round(u) if axis.discrete else u, distances / width
    return points, spans / np.sqrt(2 * np.pi)


def _placed(expression: Expr, axes: Sequence[Axis]) -> Expr:
    return substitute(expression, {parameter(a.name): a.value_of(parameter(a.name)) for a in axes})


def runs_away(view: View, expression: Expr, rows: Mapping[str, Floats]) -> Flags:
    """For many members, each with its own row: whether a ray alone shows an infinite average."""
    mode, placed = locate(view).best, _placed(expression, view.axes)
    points, spans = _rays(view, mode.points, mode.widths)
    logs = view(points.reshape(*mode.points.shape, -1)) - mode.values[:, None]
    shares = np.fmax(logs.reshape(spans.shape) + np.log(spans), -np.inf)
    given = {a.name: points[:, n] for n, a in enumerate(view.axes)}
    given |= {name: x[:, None, None] for name, x in rows.items()}
    sizes, signed = Program(log_size(placed), placed)(given)
    terms = shares + np.where(np.isfinite(signed), np.log(np.abs(signed)), sizes)
    left = beyond_gap(terms, shares, terms[..., :1].max(axis=1, keepdims=True))
    ends = _runaway(terms, np.ones(terms.shape), left, np.full(terms.shape[:2], STEPS - 1))
    return np.asarray(mode.converged & ((ends > 0) & (terms < np.inf).all(axis=2)).any(axis=1))


class Outskirts:
    """Paths from the mode to the tail cutoff, along each axis both ways."""

    def __init__(self, target: Target) -> None:
        self.axes, self.view = target.axes, View.of(target, Work())
        self.mode = mode = locate(self.view).best
        widths = mode.widths if mode.converged[0] else first_widths(self.view)[None]
        points, [spans] = _rays(self.view, mode.points, widths)
        logs, folds = self._logs(points[0]), np.gradient(np.log(spans), axis=1)
        self._log_spans = np.log(spans)
        self.rays = Paths(points[0], logs, logs - mode.values[0] + self._log_spans, folds)

    def _logs(self, points: Floats) -> Floats:
        return self.view(points.reshape(1, len(points), -1)).reshape(points.shape[1:])

    @cached_property
    def _with_profiles(self) -> Paths:
        """The rays, and then their points with the other axes at their best.

        A location's tail is heavier than its ray shows, if a scale may grow with it.
        """
        rays, view = self.rays, replace(self.view, target=self.view.target.subsample())
        points = rays.points.copy()
        for n in range(len(self.axes)):
            own, others = slice(2 * n, 2 * n + 2), np.arange(len(self.axes)) != n
            slices = view.take(np.zeros(2 * STEPS, dtype=int)).hold(n, points[n, own].ravel())
            points[others, own] = locate(slices).best.points.T.reshape(-1, 2, STEPS)
        logs = self._logs(points)
        better = logs > rays.logs
        log_shares = np.where(better, logs - self.mode.values[0] + self._log_spans, rays.log_shares)
        return Paths(
            np.hstack([rays.points, np.where(better, points, rays.points)]),
            np.vstack([rays.logs, np.where(better, logs, rays.logs)]),
            np.vstack([rays.log_shares, log_shares]),
            np.vstack([rays.folds, 0 * rays.folds]),
        )

    def _values(self, paths: Paths, rows: Mapping[str, Floats]) -> dict[str, Floats]:
        given = {name: x[:, None, None] for name, x in rows.items()}
        return {a.name: u for a, u in zip(self.axes, paths.points, strict=True)} | given

    def paths_for(self, expression: Expr, rows: Mapping[str, Floats], faded: bool = False) -> Paths:
        """Profiles are costly. Only what outgrows every power can outgrow them and not the rays.

        Even that needs none if it has all but `faded` at the boundary of a rule.
        """
        if not 1 < len(self.axes) <= MAX_AXES:
            return self.rays
        step = max(map(len, rows.values()), default=1) // QUERIES + 1
        placed, some = _placed(expression, self.axes), {name: x[::step] for name, x in rows.items()}
        sizes, *divisors = Program(log_size(placed), *divisors_in(placed))(
            self._values(self.rays, some)
        )
        # A zero that the rays reach before any gap needs no second way to it.
        inside, zeros = self.rays.log_shares > LOG_GAP, [*map(_turned, divisors)]
        steep = (not faded and np.any(sizes > EXPONENTIAL)) or any(
            np.any((x & ~inside).any(axis=(-2, -1)) > (x & inside).any(axis=(-2, -1)))
            for x in zeros
        )
        return self._with_profiles if steep else self.rays

    def reached(self, paths: Paths) -> tuple[dict[str, Floats], Floats]:
        """The natural values on the paths before any gap in the mass, and their shares."""
        inside = paths.log_shares > LOG_GAP
        values = {
            a.name: a.natural(u[inside]) for a, u in zip(self.axes, paths.points, strict=True)
        }
        return values, np.exp(paths.log_shares[inside])

    def beyond(
        self,
        seen: Mapping[str, Floats],
        expression: Expr,
        rows: Mapping[str, Floats],
        count: int,
        faded: bool,
    ) -> Beyond:
        """For the average of `expression` over points that have the natural values `seen`."""
        paths, placed = self.paths_for(expression, rows, faded), _placed(expression, self.axes)
        outside, blurred = np.zeros((2, *paths.logs.shape), dtype=bool)
        for axis, u in zip(self.axes, paths.points, strict=True):
            if axis.name in seen:
                low, high = axis.coordinate(
                    np.array([f(seen[axis.name]) for f in (np.min, np.max)])
                )
                outside |= (u < low) | (u > high)
                blurred |= (u < axis.reach[0] + 1) | (u > axis.reach[1] - 1)
        program = Program(log_size(placed), placed, *divisors_in(placed))
        found = Beyond(*np.zeros((3, count)))
        for part in (slice(start, start + QUERIES) for start in range(0, count, QUERIES)):
            given = self._values(paths, {name: x[part] for name, x in rows.items()})
            shape = len(found.amount[part]), *paths.logs.shape
            sizes, signed, *divisors = (np.broadcast_to(x, shape) for x in program(given))
            sizes = np.where(np.isfinite(signed), np.log(np.abs(signed)), sizes)
            # An infinite or undefined value counts where there is mass, unless it is an overflow.
            wild = ~(sizes < np.inf) & ~np.isfinite(signed)
            terms = np.where(wild, -np.inf, np.fmax(paths.log_shares + sizes, -np.inf))
            body = terms[..., 0].max(axis=-1)[:, None, None]
            left = beyond_gap(np.where(wild, body, terms), np.fmax(paths.log_shares, -np.inf), body)
            lost = np.logical_or.accumulate(wild & (paths.log_shares < -EXP_LIMIT), axis=-1)
            ends = _runaway(terms, signed, left, np.maximum((~lost).sum(axis=-1) - 1, 1))
            left |= lost
            # The points have values that round to a bound, but miss how the expression goes on.
            drift = paths.log_shares + np.log(np.abs(np.diff(signed, prepend=0)))
            missed = np.where(outside, terms, np.where(blurred, np.fmin(terms, drift), -np.inf))
            missed = np.where(left | (paths.folds == 0), -np.inf, missed)
            found.amount[part] = (np.exp(missed) * paths.folds).sum(axis=(1, 2))
            found.limit[part] = ends.sum(axis=1) + np.where(wild & ~left, signed, 0).sum((1, 2))
            revived = left & reduce(np.logical_or, map(_turned, divisors), wild | (terms > body))
            found.floor[part] = _floors(paths, terms, left, revived)
        return found


def _runaway(terms: Floats, signed: Floats, left: Flags, last: Ints) -> Floats:
    """An infinity for each path that meets no gap and rises steeply at its `last` step, else 0.

    Gentle slopes are left to integration.
    """
    before, end, sign, gap = (
        np.take_along_axis(each, (last - back)[..., None], axis=-1)[..., 0]
        for each, back in ((terms, 1), (terms, 0), (signed, 0), (left, 0))
    )
    rising = (gap == 0) & (end > np.maximum(before, 0) + 1)
    return np.where(rising, np.copysign(np.inf, np.nan_to_num(sign, nan=1)), 0)


def _turned(values: Floats) -> Flags:
    """Where a path's values have another sign than at its start."""
    return np.asarray(values * values[..., :1] < 0)


def _floors(paths: Paths, terms: Floats, left: Flags, revived: Flags) -> Floats:
    """The log density at the bottom of the shallowest gap after which the terms are `revived`."""
    gap = left & ~np.logical_or.accumulate(revived, axis=-1)
    bottom = np.where(gap.any(axis=-1), np.where(gap, terms, np.inf).argmin(-1), left.argmax(-1))
    logs = paths.logs[np.arange(len(paths.logs)), bottom]
    return np.asarray(np.fmax.reduce(np.where(revived.any(axis=-1), logs, -np.inf), axis=1))
