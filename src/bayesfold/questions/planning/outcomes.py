"""The outcome of a row that has yet to be observed, cut into bins that can be summed over."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from bayesfold.arrays import Floats, Ints
from bayesfold.errors import ModelError
from bayesfold.integrate.posterior import resample
from bayesfold.laws.axes import Axis
from bayesfold.laws.known import VALUE, Known
from bayesfold.model.distributions import Distribution
from bayesfold.model.expression import Expr, apply, parameter
from bayesfold.model.program import Program, evaluate

MOST_LISTED = 256  # values of a count that are summed one by one
LAST_SCORE = 5.0  # the bins leave out a probability of 3e-7 on each side
SCOUTS = 256  # points whose own quantiles show where to lay the bins

Values = Mapping[str, Floats]


@dataclass(frozen=True, eq=False)
class Bins:
    """Outcomes told apart: the `listed` values, or what lies below, above and between `edges`.

    The edges are (..., 4 k + 1) coordinates on the `axis`. The two outer bins count as single
    outcomes: a censored value, a point mass, or next to nothing.
    """

    axis: Axis
    listed: Floats | None = None
    edges: Floats | None = None

    def entropy(self, chances: Floats) -> Floats:
        """In nats, from (..., bins) chances: the best estimate, and one from half as many bins."""
        return self.total(lambda widths, p: p * (np.log(widths) - np.log(p + 1e-300)), chances)

    def total(self, term: Callable[..., Floats], *tables: Floats) -> Floats:
        """The same for any sum of a `term` of each bin's width and its entries in the `tables`."""
        if self.edges is None:
            return np.array([term(1.0, *tables).sum(axis=-1)] * 2)
        outer = term(1.0, *(x[..., [0, -1]] for x in tables)).sum(axis=-1)
        inner, widths, levels = [x[..., 1:-1] for x in tables], np.diff(self.edges), []
        for _ in range(3):
            levels.append((term(np.maximum(widths, self.axis.discrete or 1e-300), *inner), widths))
            inner, widths = list(map(_pairs, inner)), _pairs(widths)
        return np.asarray(
            outer + np.array([self._extrapolated(*levels[n], levels[n + 1][0]) for n in (0, 1)])
        )

    def _extrapolated(self, fine: Floats, widths: Floats, coarse: Floats) -> Floats:
        """Richardson's rule, pair by pair. A bin hides entropy as the cube of its width."""
        left, right = widths[..., ::2], widths[..., 1::2]
        ratio = np.fmin(
            (left * (left - right) + right**2 - self.axis.discrete) / (3 * left * right), 1
        )
        return np.asarray(
            fine.sum(axis=-1) - (np.maximum(ratio, 0) * (coarse - _pairs(fine))).sum(axis=-1)
        )


def _pairs(x: Floats) -> Floats:
    return x[..., :-1:2] + x[..., 1::2]


@dataclass(frozen=True, eq=False)
class Window:
    """Values up to a row's `low` cannot be told apart, nor those above its `high`.

    If it is `coarse`, neither can those between.
    """

    low: Floats
    high: Floats
    coarse: bool = False

    def take(self, rows: Ints | slice) -> Window:
        return Window(self.low[rows], self.high[rows], self.coarse)

    @property
    def ends(self) -> Floats:
        return np.column_stack([self.low, self.high])

    @property
    def whole(self) -> bool:
        return bool(np.isinf(self.ends).all())

    def listed(self, axis: Axis) -> Floats | None:
        """Every value, if they are few and none is censored."""
        first, last = axis.reach
        few = axis.values is not None or (axis.discrete and last - first < MOST_LISTED)
        return axis.natural(np.arange(first, last + 1)) if few and self.whole else None


@dataclass(frozen=True, eq=False)
class Outcome:
    """A value from `law` in each of some `rows`, which `inline` writes in parameters."""

    law: Distribution
    inline: Callable[[Expr], Expr]
    axis: Axis
    rows: Values
    window: Window

    def __len__(self) -> int:
        return len(self.window.low)

    def take(self, some: Ints) -> Outcome:
        rows = {name: x[some] for name, x in self.rows.items()}
        return replace(self, rows=rows, window=self.window.take(some))

    @cached_property
    def common(self) -> Bins | None:
        """Bins that serve all the rows, whatever the parameters."""
        listed = self.window.listed(self.axis)
        return Bins(self.axis, listed) if self.window.coarse or listed is not None else None

    @cached_property
    def _definitions(self) -> tuple[list[str], Program]:
        names = sorted(self.law.log_density(VALUE).parameters)
        return names, Program(*(self.inline(parameter(name)) for name in names))

    def _leaves(self, points: Values) -> dict[str, Floats]:
        """The law's own leaves, which broadcast to (points, rows, bins)."""
        (names, program), columns = self._definitions, {n: x[:, None] for n, x in self.rows.items()}
        found = program({name: x[:, None, None] for name, x in points.items()} | columns)
        return columns | dict(zip(names, found, strict=True))

    def _cdf(self, leaves: Values, x: Floats) -> Floats:
        logs = self.law.log_tail(VALUE, False)
        cdf = apply("Phi", *logs.args) if logs.op == "log_Phi" else apply("exp", logs)
        return np.where(np.isinf(x), x > 0, evaluate(cdf, {**leaves, VALUE.value: x}))

    def chances(self, points: Values, count: int, bins: Bins) -> Floats:
        """(points, rows, bins), for `count` points."""
        leaves = self._leaves(points)
        if bins.listed is not None:
            logs = evaluate(self.law.log_density(VALUE), leaves | {VALUE.value: bins.listed})
            found = np.exp(logs)
        else:
            x = self.window.ends if bins.edges is None else self.axis.natural(bins.edges)
            found = np.maximum(np.diff(self._cdf(leaves, x), prepend=0, append=1), 0)
        return self._checked(np.broadcast_to(found, (count, len(self), found.shape[-1])))

    def _checked(self, found: Floats) -> Floats:
        if np.isnan(found).any():
            raise ModelError(
                f"The outcome is undefined: the belief allows arguments that {self.law.name} does "
                "not. Narrow the prior, or add rows."
            )
        return found

    def _quantiles(self, points: Values, count: int, scores: Floats) -> tuple[Floats, Floats]:
        """For one row: each point's levels between `low` and `high`, and the coordinates there."""
        leaves = self._leaves(points)
        ends = self._cdf(leaves, self.window.ends[0]) + np.zeros((count, 1, 2))
        levels = ends[:, 0, :1] + np.diff(ends[:, 0]) * special.ndtr(scores)
        inside = np.clip(levels, 1e-300, 1 - 1e-15)
        flat = {name: np.broadcast_to(x, (count, 1, 1)).ravel() for name, x in leaves.items()}
        if (formula := self.law.quantile(VALUE)) is not None:
            x = evaluate(formula, {n: x[:, None] for n, x in flat.items()} | {VALUE.value: inside})
        else:
            members = np.repeat(np.arange(count), len(scores))
            x = Known(self.law, flat).quantile(members, inside.ravel()).reshape(levels.shape)
        u = self.axis.coordinate(np.clip(self._checked(x), *self.window.ends[0]))
        return levels, np.clip(u, *self.axis.reach)

    def own_entropy(self, points: Values, count: int, size: int) -> Floats:
        """For one row: (2, points) entropies as in `Bins`, each from `size` bins of its own."""
        levels, u = self._quantiles(points, count, np.linspace(-LAST_SCORE, LAST_SCORE, size + 1))
        if self.axis.discrete:
            u[:, 0] = np.maximum(u[:, 0] - 1, self.axis.coordinate(self.window.low))
            levels = self._cdf(self._leaves(points), self.axis.natural(u)[:, None])[:, 0]
        chances = np.maximum(np.diff(levels, prepend=0, append=1), 0)
        return Bins(self.axis, edges=u).entropy(chances)

    def bins(self, points: Values, weights: Floats, size: int) -> Bins:
        """For one row: `size` bins, half by the prediction's normal scores and half by width."""
        axis, scores = self.axis, np.linspace(-LAST_SCORE, LAST_SCORE, 17)
        picks = np.arange(len(weights))
        shares = weights
        if len(weights) > SCOUTS:  # flattened weights reach further into the tails
            picks = resample(np.log(weights) / 4, SCOUTS, np.random.default_rng(0))
            shares = weights[picks] ** (3 / 4)
        levels, u = self._quantiles({n: x[picks] for n, x in points.items()}, len(picks), scores)
        masses = (shares * (np.ptp(levels, axis=1) + 1e-300))[:, None] * np.exp(-(scores**2) / 2)
        u, which = np.unique(u.ravel(), return_inverse=True)
        masses = np.bincount(which, masses.ravel()) / masses.sum()
        reached = special.ndtri(np.clip(masses.cumsum() - masses / 2, 1e-15, 1 - 1e-15))
        marks = np.interp(scores * 1.05, reached, u)
        if len(weights) > SCOUTS:  # a narrow outcome's tails are those of the points, not its own
            middles = evaluate(
                self.law.guess(VALUE), self._leaves(points) | {VALUE.value: np.array(0.5)}
            )
            far = np.quantile(
                np.ravel(middles) + 0 * weights,
                special.ndtr(scores[[0, -1]]),
                weights=weights,
                method="inverted_cdf",
            )
            low, high = np.clip(axis.coordinate(np.clip(far, *self.window.ends[0])), *axis.reach)
            marks[[0, -1]] = np.fmin(marks[0], low), np.fmax(marks[-1], high)
        if axis.discrete:
            first, last = max(np.floor(marks[0]), axis.reach[0]), np.ceil(marks[-1])
            if last - first < MOST_LISTED and self.window.whole:
                return Bins(axis, axis.natural(np.arange(first, last + 1)))
            marks[0] = max(first - 1, axis.coordinate(self.window.low[0]))
        # Widths are measured so that a long tail takes few bins, and a gap between modes many.
        middle, unit = marks[8], (marks[11] - marks[5]) or 1
        drawn = np.arcsinh((marks - middle) / unit)
        way = np.linspace(0, 1, len(marks)) + (drawn - drawn[0]) / (np.ptp(drawn) or 1)
        edges = middle + unit * np.sinh(np.interp(np.linspace(0, way[-1], size + 1), way, drawn))
        return Bins(axis, edges=np.round(edges) if axis.discrete else edges)
