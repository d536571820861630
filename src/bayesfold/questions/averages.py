"""Posterior averages of expressions, each computed until it is accurate enough."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from bayesfold.arrays import Flags, Floats, Ints
from bayesfold.eliminate.exact import Exact
from bayesfold.errors import AccuracyWarning, InferenceError
from bayesfold.integrate.posterior import Posterior
from bayesfold.integrate.problem import Target
from bayesfold.integrate.sampling.solve import Sampled
from bayesfold.integrate.shifted_lattices import RULES, aligned, lattice_rules
from bayesfold.integrate.tail_cutoff import LOG_GAP
from bayesfold.integrate.weighted_points import WeightedPoints
from bayesfold.laws.law import Law
from bayesfold.model.expression import Expr
from bayesfold.model.program import Program
from bayesfold.observations.tiles import TILE_CELLS
from bayesfold.questions.far import Outskirts
from bayesfold.questions.features import Features
from bayesfold.questions.poles import divisors_in, pole_limits
from bayesfold.questions.ratios import Ratios
from bayesfold.replayed import Replayed
from bayesfold.threads import quietly

WORST_ERROR = 0.03  # past this there is no answer, only a refusal
INTEGRATE_FROM = 60_000  # points, times the axes squared, past which integrating afresh is cheaper
UNTOUCHED = 0.1  # a relative error this large shows that a point set has missed what matters
UNDERFLOW = 1e-100  # below about this, the squares that make an error estimate are lost
BEST_SAMPLE = 1e-5  # no set of samples has a smaller error
RESIZE, RESIZINGS = 10.0, 3  # an average this much below its guess is integrated again, so often
REMOTE = 1e-20  # a point with less weight may lie beyond a gap, so averages leave it to the paths
FADED = 1e-8  # with less of an average on its boundary, a rule has all but reached a gap
POLE_CELLS = 2_000_000  # rows times points, searched at once
MARKED_QUERIES = 32  # are enough to tell which features are narrow
SAMPLED_RULES = (257, 1_153, 3_457, 7_681, 40_961)
GAP_NODES = 100.0  # a spike between two nodes may hold the weight of this many nodes

# From some queries' positions and their values so far, to the absolute error allowed in each.
Allowance = Callable[[Ints, Floats], Floats]


def fell_short(what: str, error: float, target: float, moment: bool = False) -> None:
    """Say what was reached, or refuse if that is too little."""
    if not error <= WORST_ERROR:
        remedy = ", and may not exist. Read the median and an interval instead."
        raise InferenceError(
            f"{what} could not be computed accurately (error {error:.1g})"
            + (remedy if moment else ". Estimate it from sample() instead.")
        )
    message = f"{what} is accurate to {error:.2g}, short of the target {target:.1g}."
    warnings.warn(message, AccuracyWarning, stacklevel=2)


@dataclass(frozen=True)
class _Estimate:
    """What one set of points says of each query. `unseen` bounds what lies outside it, `size` is
    a finite, positive scale for the value, and `floor` is as in `Beyond`."""

    value: Floats
    error: Floats
    unseen: Floats
    size: Floats
    floor: Floats


class _Best:
    """The best value so far for each query, and the positions of those still `waiting`."""

    def __init__(self, count: int, allowed: Allowance) -> None:
        self.values, self.errors = np.zeros(count), np.full(count, np.inf)
        self.waiting, self.integrated = np.arange(count), np.zeros(count, dtype=bool)
        self._allowed = allowed

    def of(self, rows: Mapping[str, Floats]) -> dict[str, Floats]:
        return {name: x[self.waiting] for name, x in rows.items()}

    @property
    def room(self) -> Floats:
        return np.nan_to_num(self._allowed(self.waiting, self.values[self.waiting]), posinf=0)

    @property
    def shortfall(self) -> float:
        return float((self.errors[self.waiting] / self.room).max())

    def offer(self, values: Floats, errors: Floats, integrated: bool = False) -> Flags:
        """Return which of the waiting queries go on waiting.

        A later point set always beats an earlier one, but must show that it beats an integral.
        """
        new = ~(self.integrated[self.waiting] & (self.errors[self.waiting] <= errors))
        at = self.waiting[new]
        self.values[at], self.errors[at], self.integrated[at] = values[new], errors[new], integrated
        rough = self.errors[self.waiting] > self.room
        self.waiting = self.waiting[rough]
        return rough


@dataclass
class Averager:
    """Averages over a posterior whose axes are the parameters `names`.

    A `target` shows what lies beyond the point sets. If it is `integrable`, what they cannot settle
    is found as a ratio of two integrals, which also shows when an average does not exist.
    The distribution of a smooth expression is first sought from any `rules`.
    """

    names: Sequence[str]
    posterior: Posterior
    tolerance: float
    target: Callable[[], Target] | None = None
    integrable: bool = True
    rules: Iterable[WeightedPoints] = field(default=(), kw_only=True)

    @cached_property
    def source(self) -> Replayed[WeightedPoints]:
        return Replayed(self.posterior.point_sets)

    def held_to(self, tolerance: float) -> Averager:
        """With the same points."""
        found = replace(self, tolerance=tolerance)
        found.source = self.source
        return found

    def alone(self, name: str, law: Law, tolerance: float) -> Averager:
        """For expressions in one parameter, whose own `law` gives finer point sets."""
        if len(self.names) == 1:
            return self
        alone = Exact([law], np.zeros(1), np.zeros(1))
        return Averager([name], alone, tolerance, self.target, self.integrable)

    def draw(self, count: int, rng: np.random.Generator) -> dict[str, Floats]:
        return dict(zip(self.names, self.posterior.draw(count, rng), strict=True))

    def point_sets(self) -> Iterator[WeightedPoints]:
        return iter(self.source)

    def along(self, expression: Expr) -> Averager:
        """With points that suit the distribution of this one expression."""
        posterior, program = self.posterior, Program(expression)
        sampled = isinstance(posterior, Sampled) and not posterior.annealed
        if not (posterior.factored or sampled) or posterior.dimensions < 3:
            return self
        sizes = SAMPLED_RULES if sampled else RULES
        found = replace(self)
        transport = aligned(
            posterior.transport,
            posterior.dimensions,
            lambda points: program(dict(zip(self.names, points, strict=True)))[0],
            sizes[0],
        )
        found.source = Replayed(lambda: lattice_rules(transport, posterior.dimensions, sizes))
        return found

    def values(self, weighted: WeightedPoints) -> dict[str, Floats]:
        return dict(zip(self.names, weighted.points, strict=True))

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
        best, features = _Best(count, allowed), Features(expression, logarithm)
        may_integrate = self.target is not None and self.integrable
        if not logarithm and divisors_in(expression):
            limits = self._poles(expression, rows, count)
            best.offer(limits, np.where(limits == 0, np.inf, 0))
            if not len(best.waiting):
                return best.values
        before = np.inf
        for weighted in self.point_sets():
            guess = self._estimate(weighted, features, best.of(rows), len(best.waiting))
            rough = best.offer(guess.value, guess.error + guess.unseen)
            # A larger point set would be too costly, or would still not reach far enough.
            most = max(INTEGRATE_FROM * len(self.names) ** 2, 3 * self.posterior.evaluations)
            now = best.shortfall if rough.any() and not weighted.smooth_only else np.inf
            # Under a heavy tail the error hardly falls from one set to the next.
            costly, before = 8 * len(weighted.weights) > most or now > before / 2, now
            if (
                may_integrate
                and rough.any()
                and not weighted.gaussian
                and (costly or (guess.unseen > guess.error)[rough].any())
            ):
                may_integrate = False
                self._integrate(best, features, rows, guess.size[rough], guess.floor[rough])
            if not len(best.waiting):
                return best.values
            reached = self.tolerance * best.shortfall
            beyond_samples = best.integrated[best.waiting].all() and reached < BEST_SAMPLE
            hopeless = not may_integrate and np.isinf(guess.error + guess.unseen)[rough].all()
            if beyond_samples or hopeless:
                break
        fell_short(what, reached, self.tolerance, moment=not logarithm)
        return best.values

    @quietly
    def rough_mean(self, expression: Expr, rows: Mapping[str, Floats]) -> Floats:
        """Over the first points alone, with no error."""
        weighted, count = next(self.point_sets()), max(map(len, rows.values()), default=1)
        tiles = self._tiles(weighted, expression, rows, count)
        return np.concatenate([_near(weighted, cells) @ weighted.weights for _, _, cells in tiles])

    def _tiles(
        self, weighted: WeightedPoints, expression: Expr, rows: Mapping[str, Floats], count: int
    ) -> Iterator[tuple[slice, dict[str, Floats], Floats]]:
        """Some queries at a time, with the values of the leaves and of the expression."""
        program, size = Program(expression), len(weighted.weights)
        step, values = max(1, TILE_CELLS // size), self.values(weighted)
        for start in range(0, count, step):
            part = slice(start, min(start + step, count))
            given = values | {name: x[part, None] for name, x in rows.items()}
            yield part, given, np.broadcast_to(program(given)[0], (part.stop - start, size))

    def _poles(self, expression: Expr, rows: Mapping[str, Floats], count: int) -> Floats:
        """Only a pole with no gap in the mass before it counts."""
        weighted = next(self.point_sets())
        if weighted.replicates == 1:
            return np.zeros(count)
        near = weighted.weights > np.exp(LOG_GAP)
        points, weights = (
            {n: x[near] for n, x in self.values(weighted).items()},
            weighted.weights[near],
        )
        discrete = {name for name, x in points.items() if (x % 1 == 0).all()}
        if self.target:
            discrete |= {axis.name for axis in self._outskirts.axes if axis.discrete}
            far, shares = self._outskirts.reached(self._outskirts.paths_for(expression, rows, True))
            points = {name: np.append(x, far[name]) for name, x in points.items()}
            weights = np.append(weights, shares * weights.max())
        step = max(1, POLE_CELLS // len(weights))
        parts = ({n: x[at : at + step] for n, x in rows.items()} for at in range(0, count, step))
        return np.concatenate(
            [pole_limits(expression, points, weights, p, discrete) for p in parts]
        )

    def _integrate(
        self,
        best: _Best,
        features: Features,
        rows: Mapping[str, Floats],
        sizes: Floats,
        floors: Floats,
    ) -> None:
        """The accuracy rests on the `sizes`, which a point set may have misjudged."""
        assert self.target is not None
        weighted, step = next(self.point_sets()), len(best.waiting) // MARKED_QUERIES + 1
        some = {name: x[::step, None] for name, x in best.of(rows).items()}
        marks = list(features.marks(weighted, self.values(weighted) | some))
        log_mass = self.posterior.log_mass[0]
        ratios = Ratios(self.target(), log_mass, self.tolerance, lambda: self._outskirts, marks)
        for _ in range(1 if features.logarithm else RESIZINGS):
            if (
                found := ratios.averages(features, best.of(rows), sizes, floors, best.room)
            ) is None:
                return
            rough = best.offer(*found, integrated=True)
            floors = floors[rough]
            guessed, sizes = sizes[rough], (np.abs(found[0]) + found[1])[rough]
            if not (sizes < guessed / RESIZE).any():
                return

    def _estimate(
        self, weighted: WeightedPoints, features: Features, rows: Mapping[str, Floats], count: int
    ) -> _Estimate:
        expression, logarithm = features.expression, features.logarithm
        found, errors, missed = np.zeros((3, count))
        unseen: Floats = np.zeros(count)
        faded = weighted.smooth_only and not logarithm
        floors: Floats = np.full(count, -np.inf)
        for part, given, cells in self._tiles(weighted, expression, rows, count):
            terms = np.exp(cells) if logarithm else _near(weighted, cells)
            found[part], errors[part] = weighted.average(terms)
            if faded and weighted.boundary is not None:
                limit = weighted.weights * (weighted.boundary - FADED)
                faded = bool((np.abs(terms) @ limit <= 0).all())
            if weighted.replicates > 1:
                missed[part] = features.missed(
                    weighted, given, bool(self.target) and self.integrable
                )
            if logarithm and weighted.smooth_only:
                missed[part] += _between_nodes(weighted, cells, found[part], errors[part])
        sizes = np.abs(found) + errors + missed
        if self.target and weighted.replicates > 1 and not logarithm:
            inner = (weighted.weights > REMOTE) & (weighted.boundary is None or ~weighted.boundary)
            seen = {name: x[inner] for name, x in self.values(weighted).items()}
            far = self._outskirts.beyond(seen, expression, rows, count, faded)
            unseen, limits, floors = far.amount, far.limit, far.floor
            # An infinite value in the point set may be no more than an overflow.
            unseen = np.where(np.isfinite(sizes) | (not self.integrable), unseen, np.inf)
            errors, unseen = np.where(limits == 0, [np.nan_to_num(errors, posinf=0), unseen], 0)
            found = np.where(limits == 0, found, limits)
        elif self.target and self.integrable and weighted.replicates > 1:
            # A probability that the point set hardly touches may come from anywhere outside it.
            unseen = np.where(errors >= UNTOUCHED * found - UNDERFLOW, weighted.unseen_share, 0.0)
        sizes = np.where(np.isfinite(sizes) & (sizes > 0), sizes, 1.0)
        if len(self.names) == 1:  # a line is integrated sooner than it is sampled
            return _Estimate(found, errors, unseen + missed, sizes, floors)
        return _Estimate(found, errors + missed, unseen, sizes, floors)

    @cached_property
    def _outskirts(self) -> Outskirts:
        assert self.target is not None
        return Outskirts(self.target())


def _near(weighted: WeightedPoints, cells: Floats) -> Floats:
    return cells if weighted.replicates == 1 else np.where(weighted.weights > REMOTE, cells, 0.0)


def _between_nodes(weighted: WeightedPoints, logs: Floats, found: Floats, errors: Floats) -> Floats:
    """How much of each probability may lie in a spike too narrow for the rule's nodes."""
    shares, chances = logs + np.log(weighted.weights), np.exp(logs)
    top, nearest = shares.max(axis=1), shares.argmax(axis=1)
    sharp = ~weighted.resolves(chances * np.maximum(1 - chances, 0))  # a spike, or a tail's ramp
    assert weighted.boundary is not None
    # What the rim adds to the error is no sign of a spike, unless the peak is there.
    gaps = np.where(
        weighted.boundary[nearest], errors, replace(weighted, boundary=None).average(chances)[1]
    )
    lost = (gaps >= UNTOUCHED * found - UNDERFLOW) | (sharp & (found < 0.5))
    hidden = np.where(lost & (top > -np.inf), GAP_NODES * weighted.weights[nearest], 0.0)
    return np.asarray(hidden + sharp * np.minimum(found, abs(1 - found)))
