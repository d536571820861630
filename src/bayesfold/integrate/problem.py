"""What the integrators see: a batch of log densities over the same axes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import lru_cache

import numpy as np

from bayesfold.arrays import EPSILON, Floats, Ints, picks_only
from bayesfold.integrate.differences import Quadratic, differenced
from bayesfold.laws.axes import Axis

MAX_AXES = 4  # quadrature is for up to this many
DEPTH = 28  # e-folds below its peak, where a density has tail probabilities under 1e-11
CALL_POINTS = 32_768  # points in one call of a density, so that its temporaries stay in the cache
CALL_COST = 150_000.0  # nanoseconds of interpreter time that go with each call of a density
GRADIENT_COST = 2.5  # of a density with its gradient, in densities alone


@dataclass(frozen=True)
class Breaks:
    """Coordinates along one axis, shaped (members, any), padded with NaN.

    The density may jump or kink at `edges`. It may have a narrow feature at `landmarks`.
    """

    edges: Floats
    landmarks: Floats


class Shape(IntEnum):
    """What the graph proves about a density. Each implies those before it, for the search.

    In a LINEAR one, each of a family's arguments is a monotone function of a linear form, so
    modes arise only where rows, or the rows and the prior, disagree. In a LIGHT_TAILED one each
    row is also log-concave in its location, so no mode can ignore some of the rows. A LOG_CONCAVE
    one has one mode, and falls away from it in every direction.
    """

    ANY = 0
    LINEAR = 1
    LIGHT_TAILED = 2
    LOG_CONCAVE = 3


class Target(ABC):
    """`size` log densities of the coordinates, each up to a constant.

    `nesting` lists the axes from the hardest to the most nearly Gaussian. A `constrained` density
    is zero in parts of its space. A `delicate` one should not be evaluated very far out, and an
    `opaque` one calls a user's own function. A `differentiable` one has a `gradient`, and a
    `proper` one is proved to have a finite mass. Along its `profiled` axes it may have a narrow
    mode that no start is near. `cost` is nanoseconds for one point.
    """

    axes: tuple[Axis, ...]
    nesting: tuple[int, ...]
    size: int = 1
    constrained: bool = False
    fading: bool = False  # in 3 or more axes, it falls to zero at walls: too costly for lines
    delicate: bool = False
    opaque: bool = False
    differentiable: bool = False
    proper: bool = False
    profiled: tuple[int, ...] = ()
    cost: float = 50.0

    def shape(self, free: tuple[int, ...]) -> Shape:
        """What is proved along these axes, wherever the others are held."""
        return Shape.ANY

    @property
    def continuous(self) -> bool:
        """Whether it is differentiable, with no jump, wall or discrete axis. It may have kinks."""
        return False

    @property
    def simple(self) -> bool:
        """Whether one mode is to be expected, if not proved."""
        return self.shape(tuple(range(len(self.axes)))) >= Shape.LINEAR

    @abstractmethod
    def log_density(self, members: Ints, coordinates: Sequence[Floats]) -> Floats:
        """From (m,) and, for each axis, an array that broadcasts to (m, points), to (m, points)."""

    @abstractmethod
    def starts(self, members: Ints) -> Floats:
        """Points to search from, shaped (m or 1, axes, any). Any first few are a fair sample."""

    def gradient(
        self, members: Ints, coordinates: Sequence[Floats], free: tuple[int, ...]
    ) -> tuple[Floats, Floats]:
        """`log_density`, and its (m, free axes, points) slopes: NaN along a discrete axis."""
        raise NotImplementedError

    def quadratic(
        self, members: Ints, coordinates: Sequence[Floats], free: tuple[int, ...], factors: Floats
    ) -> Quadratic | None:
        """At (m, 1) coordinates, along (m, free axes, k) `factors`. None asks for differences."""
        return None

    def breaks(self, axis: int, members: Ints, known: Mapping[int, Floats]) -> Breaks:
        """Where the density may break along `axis`, with the `known` coordinates, each (m,)."""
        return Breaks(np.empty((len(members), 0)), np.empty((len(members), 0)))

    def steps(self, axis: int) -> Floats | None:
        """Sorted coordinates between which only a factor of the prior changes along `axis`."""
        return None

    def prior_part(self, coordinates: Sequence[Floats]) -> Floats:
        """What the prior adds to `log_density`, so that the search can do without it."""
        return np.zeros(())

    def prior_quadratic(
        self, coordinates: Sequence[Floats], free: tuple[int, ...], factors: Floats
    ) -> Quadratic:
        """What the prior adds to a `quadratic`, for a target that gives one."""
        raise NotImplementedError

    def rounding(self, members: Ints, coordinates: Sequence[Floats]) -> Floats:
        """How far rounding may move `log_density`. Shapes as there."""
        return 4 * EPSILON * np.abs(self.log_density(members, coordinates))

    def cost_along(self, free: tuple[int, ...]) -> float:
        """The cost of a point that differs from its neighbours only along these axes."""
        return self.cost

    def subsample(self) -> Target:
        """A cheaper density with much the same modes."""
        return self

    def coarse(self, error: float) -> Target:
        """The same density, perhaps quicker and with up to this much more `rounding`."""
        return self


class Exhausted(Exception):
    """The work allowed for this method is used up."""


@dataclass
class Work:
    """Counts evaluations. Its clock is their estimated cost, so all runs stop at one place."""

    limit: float = np.inf
    report: Callable[[float | None], None] = lambda fraction: None
    spent: float = 0.0
    evaluations: int = 0

    def charge(self, points: int, cost: float, extra: float = 0.0) -> None:
        self.evaluations += points
        self.spent += points * cost + extra + CALL_COST
        self.report(None)
        if self.spent > self.limit:
            raise Exhausted


@dataclass(frozen=True)
class Hints:
    """What an earlier search found: (axes, any) `points`, and a typical width for each axis.

    `zones` gives, for some axes, cuts that enclose everything that matters along them.
    """

    points: Floats
    widths: Floats
    zones: Mapping[int, Floats] = field(default_factory=dict)


@dataclass(frozen=True)
class View:
    """Some members of a target, perhaps repeated, each with some axes held at `fixed` values."""

    target: Target
    members: Ints
    free: tuple[int, ...]
    work: Work
    fixed: Mapping[int, Floats] = field(default_factory=dict)
    hints: Hints | None = None

    @classmethod
    def of(cls, target: Target, work: Work, members: Ints | None = None) -> View:
        """The whole of each density, with the axes in their own order."""
        members = np.arange(target.size) if members is None else members
        return cls(target, members, tuple(range(len(target.axes))), work)

    def __len__(self) -> int:
        return len(self.members)

    @property
    def axes(self) -> list[Axis]:
        return [self.target.axes[axis] for axis in self.free]

    @property
    def shape(self) -> Shape:
        return self.target.shape(self.free)

    @property
    def smooth(self) -> bool:
        return not any(axis.rough or axis.discrete for axis in self.axes)

    def __call__(self, points: Floats) -> Floats:
        """(members, free axes, points) to (members, points)."""
        size, count = len(self.members), points.shape[2]
        if size * count <= CALL_POINTS:
            each = self.target.cost_along(self.free)
            self.work.charge(size * count, each, size * (self.target.cost - each))
            return self.target.log_density(self.members, self._coordinates(points))
        values, step = np.empty((len(self), count)), max(1, CALL_POINTS // count)
        for first in range(0, len(self), step):
            rows = slice(first, first + step)
            for start in range(0, count, CALL_POINTS):
                part = slice(start, start + CALL_POINTS)
                values[rows, part] = self.take(rows)(points[rows, :, part])
        return values

    def gradient(self, points: Floats) -> tuple[Floats, Floats]:
        """The values as from a call, and slopes shaped as `points`, if the target has them."""
        self.work.charge(points[:, 0].size, GRADIENT_COST * self.target.cost)
        return self.target.gradient(self.members, self._coordinates(points), self.free)

    def quadratic(self, points: Floats, factors: Floats, values: Floats) -> Quadratic:
        """The expansion at (members, free axes) `points`, where the density is about `values`.

        It is from the target's derivatives, or else from differences of a part of each factor.
        """
        coordinates = self._coordinates(points[..., None])
        found = self.target.quadratic(self.members, coordinates, self.free, factors)
        if found is not None:
            size = factors.shape[2]
            each = (GRADIENT_COST + size) * self.target.cost + size**3
            self.work.charge(len(self), each, size * CALL_COST / 8)
            return found
        tame = self.clip if self.target.delicate else np.asarray  # no infinite arguments
        return differenced(lambda stencil: self(tame(stencil)), points, factors, values)

    def _coordinates(self, points: Floats) -> list[Floats]:
        each = {axis: values[:, None] for axis, values in self.fixed.items()}
        each |= {axis: points[:, n] for n, axis in enumerate(self.free)}
        return [each[axis] for axis in range(len(each))]

    def prior_part(self, points: Floats) -> Floats:
        return np.broadcast_to(
            self.target.prior_part(self._coordinates(points)), points[:, 0].shape
        )

    def rounding(self, point: Floats) -> Floats:
        """(members, free axes) to (members,)."""
        found = self.target.rounding(self.members, self._coordinates(point[..., None]))[:, 0]
        return np.where(np.isfinite(found), found, 0.0)

    def take(self, rows: Ints | slice) -> View:
        if picks_only(rows, len(self.members)) and type(self) is View:
            return self
        fixed = {axis: values[rows] for axis, values in self.fixed.items()}
        return View(self.target, self.members[rows], self.free, self.work, fixed, self.hints)

    def hold(self, axis: int, values: Floats) -> View:
        free = tuple(other for other in self.free if other != axis)
        return replace(self, free=free, fixed={**self.fixed, axis: values})

    def clip(self, points: Floats) -> Floats:
        """Keep (members, free axes, any) points within each axis's reach."""
        low, high = _reaches(self.target.axes, self.free)
        return np.asarray(np.minimum(np.maximum(points, low), high))


@lru_cache(maxsize=16)
def _reaches(axes: tuple[Axis, ...], free: tuple[int, ...]) -> tuple[Floats, Floats]:
    low, high = np.array([axes[n].reach for n in free]).T[..., None]
    return low, high


@dataclass(frozen=True)
class Goal:
    """The relative error allowed in each integral.

    An integral that is a small part of a larger one may be cruder: `slack` is the log of the
    absolute error that would not matter there. With `estimate`, a Gaussian's volume will do.
    Marginal densities are to be right down to `depth` e-folds below their peak. If `hasty`,
    a density counts as zero where an ascent stopped short below the slack.
    """

    tolerance: float
    slack: Floats
    estimate: bool = False
    depth: int = DEPTH
    hasty: bool = False

    TAIL_TOLERANCE = 3e-3  # tail probabilities keep 1% of their size...
    BODY_DEPTH = 15  # ...for as many e-folds below the slack as `depth` exceeds this

    @classmethod
    def of(cls, tolerance: float, size: int, estimate: bool = False) -> Goal:
        return cls(tolerance, np.full(size, -np.inf), estimate)

    def take(self, rows: Ints | slice) -> Goal:
        return self if picks_only(rows, len(self.slack)) else replace(self, slack=self.slack[rows])

    @property
    def tail_depth(self) -> int:
        return max(self.depth - self.BODY_DEPTH, 0)

    def allowed(self, log_mass: Floats) -> Floats:
        room = np.minimum(np.fmax(self.slack - log_mass, -np.inf), 50)
        capped = np.minimum(np.exp(room), self.TAIL_TOLERANCE)
        tails = np.maximum(capped, np.exp(room - self.tail_depth))
        return np.asarray(np.maximum(tails, self.tolerance))
