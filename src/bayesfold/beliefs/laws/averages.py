"""Posterior averages of expressions, each computed until it is accurate enough."""

from __future__ import annotations

import itertools
import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from bayesfold.arrays import Floats, Ints
from bayesfold.beliefs.laws.far import Rays, log_size
from bayesfold.beliefs.posteriors.exact import Exact
from bayesfold.beliefs.posteriors.target import ModelTarget
from bayesfold.errors import AccuracyWarning, InferenceError
from bayesfold.integrate.cloud import Cloud
from bayesfold.integrate.posterior import Law, Posterior
from bayesfold.integrate.problem import Exhausted, Goal, View, Work
from bayesfold.integrate.quadrature.integrand import INNOCENT
from bayesfold.integrate.quadrature.nested import integrate
from bayesfold.model.expression import Expr, call, column, substitute
from bayesfold.model.functions import exp, times
from bayesfold.model.program import Program
from bayesfold.observations.loglik import GROUP, Lookup
from bayesfold.observations.tiles import TILE_CELLS
from bayesfold.threads import quietly

WORST_ERROR = 0.03  # past this there is no answer, only a refusal
INTEGRATE_FROM = 100_000  # points: rather than so large a cloud, integrate afresh where we can
UNTOUCHED = 0.1  # a relative error this large shows that a cloud has missed what matters
UNDERFLOW = 1e-100  # below about this, the squares that make an error estimate are lost
INTEGRATION_COST = 3e9  # nanoseconds allowed for that

# From some queries' positions and their values so far, to the absolute error allowed in each.
Allowance = Callable[[Ints, Floats], Floats]


def fell_short(what: str, error: float, target: float) -> None:
    """Say what was reached, or refuse if that is too little."""
    if not error <= WORST_ERROR:
        raise InferenceError(
            f"{what} could not be computed accurately (error {error:.1g}), and may not exist. "
            "Use the median and an interval, or work from sample()."
        )
    message = f"{what} is accurate to {error:.2g}, short of the target {target:.1g}."
    warnings.warn(message, AccuracyWarning, stacklevel=2)


@dataclass(frozen=True)
class _Estimate:
    """What one cloud says of each query. `unseen` bounds what lies outside the cloud, and `size`
    is a finite, positive scale for the value."""

    value: Floats
    error: Floats
    unseen: Floats
    size: Floats


@dataclass
class Averager:
    """Averages over a posterior whose axes are the parameters `names`.

    A `target` shows what lies beyond the clouds. If it is `integrable`, what they cannot settle
    is found as a ratio of two integrals, which also shows when an average does not exist.
    """

    names: Sequence[str]
    posterior: Posterior
    tolerance: float
    target: Callable[[], ModelTarget] | None = None
    integrable: bool = True
    _clouds: list[Cloud] = field(default_factory=list)

    @cached_property
    def source(self) -> Iterator[Cloud]:
        return self.posterior.clouds()

    def alone(self, name: str, law: Law, tolerance: float) -> Averager:
        """For expressions in one parameter, whose own `law` gives finer clouds."""
        if len(self.names) == 1:
            return self
        alone = Exact([law], np.zeros(1), np.zeros(1))
        return Averager([name], alone, tolerance, self.target, self.integrable)

    def draw(self, count: int, rng: np.random.Generator) -> dict[str, Floats]:
        return dict(zip(self.names, self.posterior.draw(count, rng), strict=True))

    def clouds(self) -> Iterator[Cloud]:
        for position in itertools.count():
            if position == len(self._clouds):
                self._clouds += itertools.islice(self.source, 1)
            if position == len(self._clouds):
                return
            yield self._clouds[position]

    def values(self, cloud: Cloud) -> dict[str, Floats]:
        return dict(zip(self.names, cloud.points, strict=True))

    @quietly
    def mean(
        self,
        what: str,
        expression: Expr,
        rows: Mapping[str, Floats],
        allowed: Allowance,
        logarithm: bool = False,
    ) -> Floats:
        """The average of `expression`, or if that is a `logarithm`, of its exponential.

        `rows` gives the expression's columns, with one value for each query.
        """
        count = max(map(len, rows.values()), default=1)
        found, errors, waiting = np.zeros(count), np.zeros(count), np.arange(count)
        may_integrate = self.target is not None and self.integrable
        for cloud in self.clouds():
            given = {name: x[waiting] for name, x in rows.items()}
            guess = self._estimate(cloud, expression, given, len(waiting), logarithm)
            found[waiting], errors[waiting] = guess.value, guess.error + guess.unseen
            room = np.nan_to_num(allowed(waiting, guess.value), posinf=0)
            rough = errors[waiting] > room
            waiting = waiting[rough]
            # A larger cloud would be too dear, or would still not reach far enough.
            last = (
                8 * len(cloud.weights) > INTEGRATE_FROM or (guess.unseen > guess.error)[rough].any()
            )
            if len(waiting) and may_integrate and last:
                may_integrate, given = False, {name: x[rough] for name, x in given.items()}
                if better := self._ratio(
                    expression, given, logarithm, guess.size[rough], room[rough]
                ):
                    found[waiting], errors[waiting] = better
                    waiting = waiting[errors[waiting] > allowed(waiting, found[waiting])]
            if not len(waiting):
                return found
            if not may_integrate and np.isinf(errors[waiting]).all():
                break
        shortfall = (errors[waiting] / allowed(waiting, found[waiting])).max()
        fell_short(what, shortfall * self.tolerance, self.tolerance)
        return found

    def _estimate(
        self,
        cloud: Cloud,
        expression: Expr,
        rows: Mapping[str, Floats],
        count: int,
        logarithm: bool,
    ) -> _Estimate:
        program = Program(exp(expression) if logarithm else expression)
        step, values = max(1, TILE_CELLS // len(cloud.weights)), self.values(cloud)
        found, errors = np.zeros((2, count))
        unseen: Floats = np.zeros(count)
        for start in range(0, count, step):
            part = slice(start, start + step)
            [cells] = program(values | {name: x[part, None] for name, x in rows.items()})
            shape = len(found[part]), len(cloud.weights)
            found[part], errors[part] = cloud.average(np.broadcast_to(cells, shape))
        sizes = np.abs(found) + errors
        if self.target and cloud.replicates > 1 and not logarithm:
            unseen, limits = self._rays.beyond(cloud, list(self.names), expression, rows, count)
            # An infinite value in the cloud may be no more than an overflow.
            unseen = np.where(np.isfinite(sizes) | (not self.integrable), unseen, np.inf)
            errors, unseen = np.where(limits == 0, [np.nan_to_num(errors, posinf=0), unseen], 0)
            found = np.where(limits == 0, found, limits)
        elif self.target and self.integrable and cloud.replicates > 1:
            # A probability that the cloud hardly touches may come from anywhere outside it.
            unseen = np.where(errors >= UNTOUCHED * found - UNDERFLOW, cloud.unseen_share, 0.0)
        sizes = np.where(np.isfinite(sizes) & (sizes > 0), sizes, 1.0)
        return _Estimate(found, errors, unseen, sizes)

    @cached_property
    def _rays(self) -> Rays:
        assert self.target is not None
        return Rays.of(self.target())

    def _ratio(
        self,
        expression: Expr,
        rows: Mapping[str, Floats],
        logarithm: bool,
        sizes: Floats,
        room: Floats,
    ) -> tuple[Floats, Floats] | None:
        """The averages as ratios of integrals, to within `room`, and their errors."""
        assert self.target is not None
        # Member 0 is the posterior itself. A signed value v is (e^a - e^-a) / 2, for a = asinh(v).
        signs = np.append(0.0, np.repeat([1.0] if logarithm else [1.0, -1.0], len(sizes)))
        columns = {**rows, "#size": sizes}.items()
        each = {name: np.append(x[0], np.resize(x, len(signs) - 1)) for name, x in columns}
        lookups = {column(name): call(Lookup(x), GROUP) for name, x in each.items()}
        scaled = expression / column("#size")
        tilt = expression if logarithm else call(_arcsinh, scaled, log_size(scaled))
        tilt = times(call(Lookup(signs), GROUP), substitute(tilt, lookups))
        view = View.of(self.target().tilted(tilt, len(signs)), Work(INTEGRATION_COST))
        needed = self.tolerance if logarithm else np.fmin((room / sizes).min(), self.tolerance)
        slack = np.full(len(signs), -np.inf)
        if logarithm:  # a probability far below its room needs no digits
            slack[1:] = self.posterior.log_mass[0] + np.log(room / 100)
        try:
            found = integrate(view, Goal(np.clip(needed / 8, 1e-11, 1e-4), slack, depth=0))
        except Exhausted:
            return None
        logs = np.where(found.blame == INNOCENT, found.log_mass - found.log_mass[0], np.inf)
        ratios = np.exp(logs[1:])
        errors = np.where(np.isfinite(ratios), ratios * (found.error[1:] + found.error[0]), 0.0)
        # A slope shows a divergence only where the posterior's own tail has run its course.
        unfinished = np.isinf(ratios).any() and np.nanmax(self._rays.log_shares[:, -1]) > -10
        if np.isnan(ratios).any() or unfinished:
            return None
        if logarithm:
            return ratios, errors
        above, below = ratios.reshape(2, -1)
        return sizes * (above - below) / 2, sizes * errors.reshape(2, -1).mean(axis=0)


def _arcsinh(value: Floats, log_value: Floats) -> Floats:
    """Carried on, past overflow, from the logarithm of the value's size."""
    large = np.copysign(log_value + math.log(2), np.nan_to_num(value, nan=1))
    return np.where(np.isfinite(value), np.arcsinh(value), large)
