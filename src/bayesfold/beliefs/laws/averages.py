"""Posterior averages of expressions, each computed until it is accurate enough."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from bayesfold.arrays import Floats, Ints
from bayesfold.beliefs.laws.far import Rays, log_size
from bayesfold.beliefs.laws.features import Features
from bayesfold.beliefs.posteriors.breaks import BreakFinder
from bayesfold.beliefs.posteriors.exact import Exact
from bayesfold.beliefs.posteriors.structure import switches_of
from bayesfold.beliefs.posteriors.tilted import Tilted
from bayesfold.errors import AccuracyWarning, InferenceError
from bayesfold.integrate.cloud import Cloud
from bayesfold.integrate.posterior import Law, Posterior
from bayesfold.integrate.problem import Exhausted, Goal, Target, View, Work
from bayesfold.integrate.quadrature.integrand import INNOCENT
from bayesfold.integrate.quadrature.nested import integrate
from bayesfold.model.expression import Expr, call, column, substitute
from bayesfold.model.functions import times
from bayesfold.model.program import Program
from bayesfold.observations.loglik import GROUP, Lookup
from bayesfold.observations.tiles import TILE_CELLS
from bayesfold.threads import quietly

WORST_ERROR = 0.03  # past this there is no answer, only a refusal
INTEGRATE_FROM = 100_000  # points in a cloud, at least, from which integrating afresh is cheaper
UNTOUCHED = 0.1  # a relative error this large shows that a cloud has missed what matters
UNDERFLOW = 1e-100  # below about this, the squares that make an error estimate are lost
BEST_SAMPLE = 1e-5  # no cloud of samples has a smaller error
RESIZE = 10.0  # an average this much smaller than was guessed is integrated again
SPIKE = 0.3  # a rule that gets this share of a probability from one node has not resolved it
GAP_NODES = 100.0  # such a spike may hold the weight of this many nodes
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
    target: Callable[[], Target] | None = None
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
        found, errors, waiting = np.zeros(count), np.full(count, np.inf), np.arange(count)
        features = Features(expression, logarithm)
        may_integrate = self.target is not None and self.integrable
        integrated = np.zeros(count, dtype=bool)

        def room() -> Floats:
            return np.nan_to_num(allowed(waiting, found[waiting]), posinf=0)

        for cloud in self.clouds():
            given = {name: x[waiting] for name, x in rows.items()}
            guess = self._estimate(cloud, features, given, len(waiting))
            error = guess.error + guess.unseen
            new = ~(integrated[waiting] & (errors[waiting] <= error))
            found[waiting[new]], errors[waiting[new]] = guess.value[new], error[new]
            rough = errors[waiting] > room()
            waiting, sizes = waiting[rough], guess.size[rough]
            # A larger cloud would be too dear, or would still not reach far enough.
            dear = 8 * len(cloud.weights) > max(INTEGRATE_FROM, 3 * self.posterior.evaluations)
            last = dear or (guess.unseen > guess.error)[rough].any()
            while len(waiting) and may_integrate and last:
                given = {name: x[waiting] for name, x in rows.items()}
                may_integrate = False
                if better := self._ratio(features, given, sizes, room()):
                    (found[waiting], errors[waiting]), integrated[waiting] = better, True
                    rough = errors[waiting] > room()
                    waiting, sizes, old = waiting[rough], np.abs(better[0][rough]), sizes[rough]
                    # The cloud may have misjudged even the size, on which the accuracy rests.
                    may_integrate = not logarithm and bool(
                        (errors[waiting] < sizes).all() and (sizes < old / RESIZE).all()
                    )
            if not len(waiting):
                return found
            reached = self.tolerance * (errors[waiting] / allowed(waiting, found[waiting])).max()
            if not may_integrate and (
                np.isinf(errors[waiting]).all()
                or (integrated[waiting].all() and reached < BEST_SAMPLE)
            ):
                break
        fell_short(what, reached, self.tolerance)
        return found

    def _estimate(
        self, cloud: Cloud, features: Features, rows: Mapping[str, Floats], count: int
    ) -> _Estimate:
        expression, logarithm = features.expression, features.logarithm
        program = Program(expression)
        step, values = max(1, TILE_CELLS // len(cloud.weights)), self.values(cloud)
        found, errors, missed = np.zeros((3, count))
        unseen: Floats = np.zeros(count)
        for start in range(0, count, step):
            part = slice(start, start + step)
            given = values | {name: x[part, None] for name, x in rows.items()}
            cells = np.broadcast_to(program(given)[0], (len(found[part]), len(cloud.weights)))
            found[part], errors[part] = cloud.average(np.exp(cells) if logarithm else cells)
            if cloud.replicates > 1:
                missed[part] = features.missed(cloud, given, bool(self.target) and self.integrable)
            if logarithm and cloud.smooth_only:
                missed[part] += _between_nodes(cloud, cells, found[part], errors[part])
        sizes = np.abs(found) + errors + missed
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
        if len(self.names) == 1:  # a line is integrated sooner than it is sampled
            return _Estimate(found, errors, unseen + missed, sizes)
        return _Estimate(found, errors + missed, unseen, sizes)

    @cached_property
    def _rays(self) -> Rays:
        assert self.target is not None
        return Rays.of(self.target())

    def _ratio(
        self, features: Features, rows: Mapping[str, Floats], sizes: Floats, room: Floats
    ) -> tuple[Floats, Floats] | None:
        """The averages as ratios of integrals, to within `room`, and their errors."""
        assert self.target is not None
        expression, logarithm = features.expression, features.logarithm
        # Member 0 is the posterior itself. A signed value v is (e^a - e^-a) / 2, for a = asinh(v).
        signs = np.append(0.0, np.repeat([1.0] if logarithm else [1.0, -1.0], len(sizes)))
        columns = {**rows, "#size": sizes}.items()
        each = {name: np.append(x[0], np.resize(x, len(signs) - 1)) for name, x in columns}
        lookups = {column(name): call(Lookup(x), GROUP) for name, x in each.items()}
        scaled = expression / column("#size")
        tilt = expression if logarithm else call(_arcsinh, scaled, log_size(scaled))
        tilt = times(call(Lookup(signs), GROUP), substitute(tilt, lookups))
        places = switches_of([expression], {}), features.marks, features.phases
        edges, marks, phases = ([substitute(x, lookups) for x in kind] for kind in places)
        finder = BreakFinder(edges, marks, phases)
        view = View.of(Tilted(self.target(), tilt, len(signs), finder), Work(INTEGRATION_COST))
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
        errors = np.where(np.isfinite(above - below), errors.reshape(2, -1).mean(axis=0), 0.0)
        return sizes * (above - below) / 2, sizes * errors


def _between_nodes(cloud: Cloud, logs: Floats, found: Floats, errors: Floats) -> Floats:
    """How much of each probability may lie in a spike too narrow for the rule's nodes."""
    shares = logs + np.log(cloud.weights)
    top, nearest = shares.max(axis=1), shares.argmax(axis=1)
    coarse = (errors >= UNTOUCHED * found - UNDERFLOW) | (np.exp(top) > SPIKE * found)
    return np.where(coarse & (top > -np.inf), GAP_NODES * cloud.weights[nearest], 0.0)


def _arcsinh(value: Floats, log_value: Floats) -> Floats:
    """Carried on, past overflow, from the logarithm of the value's size."""
    if (finite := np.isfinite(value)).all():
        return np.asarray(np.arcsinh(value))
    size = np.logaddexp(log_value, np.logaddexp(2 * log_value, 0) / 2)
    return np.where(finite, np.arcsinh(value), np.copysign(size, np.nan_to_num(value, nan=1)))
