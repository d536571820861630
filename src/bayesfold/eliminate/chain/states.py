"""One moving parameter on a trellis: the mass of all its paths, and its law at each time."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import pairwise, repeat

import numpy as np
from scipy import special

from bayesfold.arrays import Floats, Ints
from bayesfold.eliminate.chain.hermite import Drift
from bayesfold.eliminate.chain.jumps import Renewal
from bayesfold.eliminate.chain.trellis import STRETCH_CELLS, Series, Trellis
from bayesfold.eliminate.conditionals import Conditionals, Scalars, runs
from bayesfold.eliminate.scalar.integrated import Patch, Patched
from bayesfold.errors import InferenceError
from bayesfold.integrate.problem import Shape
from bayesfold.integrate.quadrature.tabled import HALVING
from bayesfold.integrate.weighted_points import WeightedPoints
from bayesfold.laws.law import Law, Moments
from bayesfold.laws.tabulated import normal_density
from bayesfold.model.model import Model
from bayesfold.model.moving import Drifting, Jumps
from bayesfold.threads import quietly

TILE_CELLS = 2_000_000  # points times the times or the states, whichever are more
STEP_CELLS = 8_000  # points times states: enough to outweigh NumPy's calls at each time
TABLE_CELLS = 1_000_000  # members of a law, times their states
NOISE = 1e-3  # of the tolerance: how far the nodes' own placement may move a log mass
LAW_SHARE = 2.0  # times the tolerance, for a gap between resolutions of which the finer is used
LAWS_FROM = 3  # the first resolution whose nodes reach a tail of 1e-9
CHECKED = 12  # times whose whole laws are compared between two resolutions
SCORES = np.array([-1.96, -1.0, 0.0, 1.0, 1.96])  # at which they are
KEPT = 6  # sets of points whose trellises are remembered


class Chain:
    """An elimination. Its `resolution` and its anchor are fixed before any integral is begun."""

    exact = False

    def __init__(self, model: Model, series: Series, tolerance: float) -> None:
        self.model, self.series, self.tolerance = model, series, tolerance
        self.shared = tuple(name for name in model.names if name != series.parameter.name)
        law = series.parameter.distribution
        assert isinstance(law, Drifting | Jumps)
        self.method = Renewal(series, law) if isinstance(law, Jumps) else Drift(series, law)
        self.resolution, self.anchored = 0, False
        self._kept: dict[tuple[bytes, int, int], list[tuple[slice, Trellis]]] = {}
        self.finest = 0 if series.axis.discrete else len(self.method.sizes) - 1

    def states(self, resolution: int) -> int:
        return self.method.sizes[min(resolution, self.finest)]

    @property
    def cost(self) -> float:
        states = self.states(self.resolution) + 30 * isinstance(self.method, Drift)
        return len(self.series.times) * states * (8.0 + 10 * self.series.rows)

    @quietly
    def anchor(self, point: Floats) -> None:
        """Begin every search from what is found at this (shared, 1) point."""
        self.anchored, self._kept = True, {}
        if len(self.series.times):
            self.method.anchor(dict(zip(self.shared, point, strict=True)))

    def _tiles(self, points: Floats, resolution: int) -> Iterator[tuple[slice, Trellis]]:
        size, states = len(self.series.times), self.states(resolution)
        step = max(1, min(STEP_CELLS // states, TILE_CELLS // max(size, int(size**0.5) * states)))
        for part in (slice(n, n + step) for n in range(0, points.shape[1], step)):
            point = dict(zip(self.shared, points[:, part], strict=True))
            yield part, self.method.trellis(point, points[:, part].shape[1], resolution)

    def trellises(
        self, points: Floats, resolution: int, keep: bool = True
    ) -> Iterable[tuple[slice, Trellis]]:
        """For each tile of the points. Those that are not kept are made one at a time."""
        if not keep:
            return self._tiles(points, resolution)
        key = points.tobytes(), points.shape[1], resolution
        found = self._kept.pop(key, None) or list(self._tiles(points, resolution))
        self._kept = dict(list(self._kept.items())[1 - KEPT :]) | {key: found}
        return found

    @quietly
    def log_mass(self, points: Floats, resolution: int) -> Floats:
        found, size = np.zeros(points.shape[1]), len(self.series.times)
        few = size * len(found) < STRETCH_CELLS
        for part, trellis in self.trellises(points, resolution, few) if size else ():
            found[part] = trellis.log_mass
        return found

    def total(self, points: Floats) -> tuple[Floats, Floats]:
        logs = self.log_mass(points, self.resolution)
        return logs, np.full(len(logs), NOISE * self.tolerance * bool(self.finest))

    @quietly
    def refine(self, cloud: WeightedPoints, share: float = 1.0) -> float:
        """Raise the resolution until the next one gives these points much the same mass.

        Returns the error that is left.
        """
        logs, error = self.log_mass(cloud.points, self.resolution) if self.finest else 0.0, 0.0
        for resolution in range(self.resolution, self.finest):
            self.resolution, finer = resolution, self.log_mass(cloud.points, resolution + 1)
            gaps = np.where(finer == logs, 0, np.abs(np.expm1(finer - logs)))
            if (error := 2 * float(gaps @ cloud.weights)) <= share * self.tolerance:
                break
            logs = finer
        return error

    @quietly
    def refuse_rivals(self, point: Floats, shape: Shape) -> None:
        """`shape` is what is proved of the rows, along the moving parameter."""
        if (
            isinstance(self.method, Drift)
            and shape < Shape.LIGHT_TAILED
            and len(self.series.times)
            and self.method.has_rival(dict(zip(self.shared, point, strict=True)), shape)
        ):
            raise InferenceError(
                f"The rows allow paths of {self.series.parameter.title} that lie far apart, "
                "and only one can be followed. Use Jumps, rows with lighter tails, or a form "
                "in which the rows' mean only rises or only falls with it."
            )

    def too_rough(self, error: float) -> InferenceError:
        each = self.series.parameter
        cause = (
            "Its rows may have a kink or a bound, or tails too heavy for its steps. Use a smooth "
            "family such as Normal or StudentT, Jumps, or a firmer prior for its steps"
            if isinstance(self.method, Drift)
            else "Its rows may bound it, or lie far out in the distribution that it is drawn from, "
            "or that may have no variance. Use a smooth family, and a distribution near the rows. "
            "Levels a hundred sds apart are too far for one grid: fit their stretches separately"
        )
        return InferenceError(
            f"{each.title} reached an error of {np.fmin(error, np.inf):.2g}. {cause}."
        )


class States(Scalars):
    """A member for each time.

    Moments and whole laws each have the first resolution at which, at the `typical` points, they
    agree with the one before. The `judge` is told of the gap that is left.
    """

    def __init__(
        self, chain: Chain, typical: WeightedPoints, judge: Callable[[float], None]
    ) -> None:
        self.chain, self.typical, self.shared = chain, typical, chain.shared
        self.model, self.parameter = chain.model, chain.series.parameter
        self.axis, self.size = chain.series.axis, len(chain.series.times)
        if not chain.anchored:  # its posterior came from a belief with fewer times
            chain.anchor(typical.points[:, [typical.weights.argmax()]])
        self._judge, self._tolerance = judge, LAW_SHARE * chain.tolerance
        self.law_error = chain.tolerance * bool(chain.finest)
        self.resolution, self._errors = 0, np.zeros(self.size)
        if chain.finest and self.size:
            self._refine()
        states = 60 + 2 * chain.states(self.resolution + 2)
        self.tile, self.law_cost = max(TABLE_CELLS // states, 256), 30.0 * states

    @quietly
    def _refine(self) -> None:
        chain, points, weights = self.chain, self.typical.points, self.typical.weights
        times, first = np.arange(self.size), min(chain.resolution, chain.finest - 1)
        rough = self._moments(times, points, first)
        for resolution in range(first + 1, chain.finest + 1):
            self.resolution, fine = resolution, self._moments(times, points, resolution)
            gaps, rough = np.abs(fine - rough)[:2].max(axis=0), fine
            self._errors = gaps @ weights / (fine[1] @ weights) + fine[2] @ weights
            if self._errors.max() <= self._tolerance:
                break
        self._judge(self._errors.max())

    @cached_property
    @quietly
    def law_resolution(self) -> int:
        """Quantiles are compared where the moments agreed least, and at the last time."""
        if not self.resolution:
            return 0
        points, weights = self.typical.points, self.typical.weights
        times = np.unique([*np.argsort(self._errors)[-CHECKED:], self.size - 1])
        members, scores = (x.ravel() for x in np.meshgrid(range(len(times) * len(weights)), SCORES))
        first = max(self.resolution, LAWS_FROM)
        levels, coarser = special.ndtr(scores), self._law(times, points, first - 1)
        for resolution in range(first, self.chain.finest + 1):
            finer = self._law(times, points, resolution)
            gaps = coarser.tail(members, finer.quantile(members, levels), False) - levels
            gaps, coarser = np.abs(gaps / normal_density(scores)) / HALVING, finer
            if (error := (gaps.reshape(-1, len(weights)) @ weights).max()) <= self._tolerance:
                break
        self._judge(error)
        return resolution

    def _moments(self, kinds: Ints, points: Floats, resolution: int) -> Floats:
        """(3, kinds, points): the mean, the sd, and the chance that no state can hold."""
        table = np.empty((3, len(kinds), points.shape[1]))
        for part, trellis in self.chain.trellises(points, resolution):
            for some, before, rest in trellis.messages(kinds):
                chances = trellis.chances_of(before, rest)
                found = Moments.of(trellis.values(kinds[some]), chances)
                figures = found.mean, found.sd, trellis.beyond(chances).ravel()
                table[:, some, part] = np.reshape(figures, (3, len(some), -1))
        return table

    def _law(self, kinds: Ints, points: Floats, resolution: int) -> Law:
        trellises = list(self.chain.trellises(points, resolution))
        parts = [each.law(kinds, each.chances(kinds)) for _, each in trellises]
        if len(parts) == 1:
            return parts[0]
        members = np.arange(len(kinds) * points.shape[1]).reshape(len(kinds), -1)
        rows = [members[:, part].ravel() for part, _ in trellises]
        return Patched(self.axis, members.size, list(map(Patch, rows, parts, repeat(np.zeros(1)))))

    @quietly
    def moments(self, kinds: Ints, points: Floats) -> tuple[Moments, Floats]:
        mean, sd, error = self._moments(kinds, points, self.resolution).reshape(3, -1)
        return Moments(mean, sd), error

    @quietly
    def law(self, kinds: Ints, points: Floats) -> Law:
        return self._law(kinds, points, self.law_resolution)

    def nodes(self, kinds: Ints, points: Floats) -> tuple[Floats, Floats]:
        each = [
            np.broadcast_arrays(t.values(kinds), t.chances(kinds))
            for _, t in self.chain.trellises(points, self.resolution)
        ]
        values, chances = np.concatenate(each, axis=2).reshape(2, len(kinds) * points.shape[1], -1)
        return values, chances

    def drawn(self, kinds: Ints, points: Floats, rng: np.random.Generator) -> Floats:
        return self.paths.quantiles(kinds, points, rng.random((len(kinds), points.shape[1])))

    @cached_property
    def paths(self) -> Paths:
        return Paths(self)


class Paths(Conditionals):
    """The same members, whose `quantiles` are joint: each time's is given the one before it."""

    def __init__(self, states: States) -> None:
        self.states, self.shared, self.size, self.axis = (
            states,
            states.shared,
            states.size,
            states.axis,
        )
        self.tile, self.law_cost, self.law_error = states.tile, states.law_cost, states.law_error

    def moments(self, kinds: Ints, points: Floats) -> tuple[Moments, Floats]:
        return self.states.moments(kinds, points)

    def law(self, kinds: Ints, points: Floats) -> Law:
        return self.states.law(kinds, points)

    @quietly
    def quantiles(self, kinds: Ints, points: Floats, levels: Floats) -> Floats:
        found, (points, position) = np.empty(levels.shape), runs(points)
        order = np.argsort(kinds).tolist()
        for part, trellis in self.states.chain.trellises(
            points, self.states.law_resolution, keep=False
        ):
            some = slice(*np.searchsorted(position, [part.start, part.stop]))
            owners, first = position[some] - part.start, kinds[order[:1]]
            x = trellis.law(first, trellis.chances(first)).quantile(owners, levels[order[0], some])
            found[order[0], some] = x
            for before, n in pairwise(order):
                span = int(kinds[before]), int(kinds[n])
                staying = trellis.staying(*span, owners, x)
                if len(moved := np.flatnonzero(levels[n, some] >= staying)):
                    rest = ((levels[n, some] - staying) / (1 - staying))[moved]
                    law = trellis.onward(*span, owners[moved], x[moved])
                    x[moved] = law.quantile(np.arange(len(moved)), rest)
                found[n, some] = x
        return found
