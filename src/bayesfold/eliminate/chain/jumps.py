"""A parameter that is now and then drawn afresh, on one grid of states for all the times."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesfold.arrays import Floats, Ints
from bayesfold.eliminate.chain.trellis import LEAST_LOG, Point, Series, Trellis, neighbours
from bayesfold.errors import InferenceError
from bayesfold.integrate.enumerated import all_cells, cell_count
from bayesfold.integrate.quadrature.lattice import STRETCH, stretched, unstretched
from bayesfold.integrate.quadrature.tabled import tabled
from bayesfold.integrate.tail_cutoff import SIDES
from bayesfold.laws.blended import Blended
from bayesfold.laws.known import VALUE
from bayesfold.laws.law import Law, Moments
from bayesfold.laws.tables import Tables
from bayesfold.model.moving import GAP, Jumps
from bayesfold.model.program import Program

STATES = (43, 65, 97, 145, 217, 325, 487, 731, 1097, 1645, 2467, 3701, 5551)  # at each resolution
WIDENING = 0.35  # in t, for each resolution, so that a finer grid also shows what lay beyond
LEVELS = np.array([0.5, 0.16, 0.84])
CORE = 0.5  # in widths: the unit of the grid, which is even out to a few of those
NEGLIGIBLE = 1e-10  # the chance of a state, given one time's rows, that the grid need not reach
SURVEYED, ZOOMS = 24, 12  # times whose rows place the grid, and the most passes that this takes
SURVEY = np.linspace(-30, 30, 61)  # out to 3,600 widths
FAINTEST = -600.0  # the log of the least weight, whose inverse is a factor that fits a double
BINS = 25  # of a value, on which the time of the next jump depends


class Renewal:
    """Places the grid: densest where the rows lie, and reaching as far as they allow."""

    sizes = STATES

    def __init__(self, series: Series, law: Jumps) -> None:
        self.series, self.axis, dist = series, series.axis, law.first
        self.chances, self._guess = Program(law.stay, law.leave), Program(dist.guess(VALUE))
        self.gaps, self.kinds = np.unique(np.append(np.diff(series.times), 1), return_inverse=True)
        self._density = Program(dist.log_density(VALUE))
        self._tails = Program(dist.log_tail(VALUE, False), dist.log_tail(VALUE, True))
        self._used = dist.log_density(VALUE).parameters | series.density.parameters
        if self.axis.discrete and cell_count([self.axis]) > STATES[-1]:
            raise InferenceError(
                f"{series.parameter.place}: Jumps can list up to {STATES[-1]:,} values. Give "
                f"{series.parameter.title} fewer, with Truncated, or a continuous distribution."
            )

    def _run(self, program: Program, point: Point, x: Floats) -> list[Floats]:
        values = {name: each[:, None] for name, each in point.items()}
        return [np.atleast_2d(found) for found in program(values | {VALUE.value: x})]

    def _nodes(
        self, point: Point, centre: Floats, width: Floats, t: Floats
    ) -> tuple[Floats, Floats]:
        """The (points, any) coordinates at these `t`, and their log weights."""
        [z], log_slopes = stretched(t[None])
        u = centre + width * z
        inside = np.clip(u, *self.axis.reach)
        [logs] = self._run(self._density, point, self.axis.natural(inside))
        logs = logs + self.axis.log_slope(inside) + np.log(width * (t[1] - t[0])) + log_slopes
        return inside, np.where(u == inside, logs, -np.inf)

    def _shares(
        self, point: Point, times: slice, centre: Floats, width: Floats
    ) -> tuple[Floats, Floats]:
        """A coarse grid of coordinates, and their mean chances given each time's own rows."""
        u, log_weights = self._nodes(point, centre, width / STRETCH, SURVEY)
        logs = self.series.logs(point, times, self.axis.natural(u)[None]) + log_weights
        logs = np.fmax(logs - np.fmax.reduce(logs, axis=2, keepdims=True), LEAST_LOG)
        shares = np.exp(logs)
        return u, (shares / shares.sum(axis=2, keepdims=True)).mean(axis=0)

    def _placed(self, point: Point, centre: Floats, width: Floats) -> tuple[Floats, Floats]:
        """Each point's centre and width, by zooming in from these on some times' own rows."""
        times = slice(None, None, len(self.series.times) // SURVEYED + 1)
        for _ in range(ZOOMS):
            (u, shares), before = self._shares(point, times, centre, width), width
            centre = np.vecdot(shares, u)[:, None]
            blur = (u - centre) ** 2 + np.gradient(u, axis=1) ** 2 / 4
            width = np.sqrt(np.vecdot(shares, blur) + 1e-200)[:, None]
            if (np.abs(np.log(width / before)) < 1).all():
                break
        return centre, width

    def anchor(self, point: Point) -> None:
        """The range of t is what the rows of any one time allow here."""
        if self.axis.discrete:
            return
        [marks] = self._run(self._guess, point, LEVELS)
        middle, low, high = np.clip(np.nan_to_num(self.axis.coordinate(marks)), *self.axis.reach).T
        self._start = self._placed(point, middle[None], np.fmax(high - low, 1e-100)[None] / 2)
        shares = self._shares(point, slice(None), *self._start)[1][0] * len(self.series.times)
        held = np.flatnonzero(np.convolve(shares > NEGLIGIBLE, np.ones(3), "same"))
        self._span = unstretched(stretched(SURVEY[None, held[[0, -1]]])[0][0] / STRETCH / CORE)

    def trellis(self, point: Point, count: int, resolution: int) -> Trellis:
        """Points that differ only in the chance of a jump share one grid and one likelihood."""
        own = {name: each for name, each in point.items() if name in self._used}
        if self.axis.discrete:
            x = all_cells([self.axis])
            return Renewed(self, point, count, Grid(x, self._run(self._density, own, x)[0]))
        centre, width = self._placed(own, *self._start) if own else self._start
        low, high = self._span + WIDENING * resolution * SIDES
        t = np.linspace(low, high, STATES[resolution])
        u, logs = self._nodes(own, centre, CORE * width, t)
        x = self.axis.natural(u)
        below, above = self._run(self._tails, own, x[:, [0, -1]])
        logs[:, 0] = np.logaddexp(logs[:, 0], below[:, 0])  # the ends stand for all beyond them
        logs[:, -1] = np.logaddexp(logs[:, -1], above[:, -1])
        return Renewed(self, point, count, Grid(x, logs, (t, centre, CORE * width)))


@dataclass(frozen=True)
class Grid:
    """Each is (points or 1, states). Unless they are listed, they lie at centre + width * z(t)."""

    values: Floats
    log_weights: Floats
    placement: tuple[Floats, Floats, Floats] | None = None


class Renewed(Trellis):
    def __init__(self, renewal: Renewal, point: Point, count: int, grid: Grid) -> None:
        super().__init__(renewal.series, point, count)
        self.grid, self.log_weights = grid, np.maximum(grid.log_weights, FAINTEST)
        values = {name: x[:, None] for name, x in point.items()}
        chances = renewal.chances(values | {GAP.value: renewal.gaps[:, None, None]})
        zeros = np.zeros((len(renewal.gaps), count, 1))
        self._chances, self._kinds = np.stack([x + zeros for x in chances], axis=1), renewal.kinds
        if grid.placement is None or not self._chances[:, 1].all():  # then a row may rule out all
            self.least_log = -np.inf

    def logs(self, times: slice) -> Floats:
        logs = self.series.logs(self.point, times, self.grid.values[None])
        possible = self.grid.log_weights > -np.inf
        return logs if possible.all() else np.where(possible, logs, -np.inf)

    def gaps(self, start: int, stop: int) -> Floats:
        """The chances of staying and of leaving."""
        return self._chances[self._kinds[np.arange(start, stop)]]

    def moved(self, message: Floats, gap: Floats) -> Floats:
        message *= gap[0]
        message += gap[1]
        return message

    def values(self, times: Ints) -> Floats:
        return self.grid.values

    def beyond(self, chances: Floats) -> Floats:
        return np.asarray(np.vecdot(chances, self.grid.log_weights < FAINTEST))

    def law(self, times: Ints, chances: Floats) -> Law:
        owners = np.tile(np.arange(self.count), len(chances))
        return self._law(owners, chances.reshape(len(owners), -1))

    def _law(self, owners: Ints, chances: Floats) -> Law:
        """For each line of chances, which is at the point of that owner."""
        grid, lines = self.grid, owners % len(self.grid.values)
        if grid.placement is None:
            return Tables(self.axis.name, grid.values[0], chances)
        (t, centre, width), moments = grid.placement, Moments.of(grid.values[lines], chances)
        logs = np.log(chances) - stretched(t[None])[1]
        return tabled(self.axis, t, centre[lines, 0], width[lines, 0], logs, moments)

    def jumps(self) -> Floats:
        """(times, points): the chance of a fresh draw since the time before."""
        found = np.zeros((self.size, self.count))
        for some, before, rest in self.messages(np.arange(1, self.size)):
            fresh = self._chances[self._kinds[some], 1, :, 0] * np.vecdot(rest, self.weights)
            found[some + 1] = fresh / np.vecdot(rest * self.weights, before)
        return found

    def _place(self, owners: Ints, x: Floats) -> Floats:
        """Each value's position among the states."""
        if self.grid.placement is None:
            return np.searchsorted(self.grid.values[0], x).astype(float)
        (t, centre, width), lines = self.grid.placement, owners % len(self.grid.values)
        z = (self.axis.coordinate(x) - centre[lines, 0]) / width[lines, 0]
        return np.asarray(np.clip((unstretched(z) - t[0]) / (t[1] - t[0]), 0, len(t) - 1))

    def staying(self, start: int, end: int, owners: Ints, x: Floats) -> Floats:
        found = self.stretch(end)
        stayed = whole = found.after[end - found.start]
        for time in range(end, start, -1):
            [factor], [gap] = self.factors(time, time + 1)[0], self.gaps(time - 1, time)
            mass = np.vecdot(whole := whole * factor, self.weights)[:, None]
            stayed, whole = stayed * factor * gap[0] / mass, self.moved(whole / mass, gap)
        share, place = stayed / np.maximum(whole, 1e-300), self._place(owners, x)
        if self.grid.placement is None:
            return np.asarray(share[owners, place.astype(int)])
        near, weights = neighbours(place, share.shape[1])
        return np.asarray(np.clip((share[owners, near] * weights).sum(axis=0), 0, 1))

    def onward(self, start: int, end: int, owners: Ints, x: Floats) -> Law:
        """Once it has jumped, `x` tells only of when it first did so."""
        (bins, chances), found = self._after_jump(start, end), self.stretch(end)
        nodes = self._place(owners, x).round().astype(int)
        used, members = np.unique(bins[owners, nodes] * self.count + owners, return_inverse=True)
        lines, own = np.divmod(used, self.count)
        chances = chances[lines, own] * found.after[end - found.start, own] + 1e-300
        return Blended.picked(self._law(own, chances / chances.sum(axis=1)[:, None]), members)

    def _after_jump(self, start: int, end: int) -> tuple[Ints, Floats]:
        """Each state's bin at `start`, and from each bin the chances of those that it jumps to."""
        count, found = BINS if end > start + 1 else 1, self.stretch(start)
        filtered = found.before[start - found.start] * found.at[start - found.start]
        chances = self.weights * filtered * found.after[start - found.start]
        below = (np.cumsum(chances, axis=1) - chances / 2) / chances.sum(axis=1, keepdims=True)
        bins = np.searchsorted(special.ndtr(np.linspace(-3, 3, count - 1)), below)
        stayed, jumped = filtered * (bins == np.arange(count)[:, None, None]), np.zeros(1)
        for time in range(start + 1, end + 1):
            [factor], [[stay, leave]] = self.factors(time, time + 1)[0], self.gaps(time - 1, time)
            mass = np.vecdot(stayed + jumped, self.weights)[..., None]
            kept = factor * stay / mass
            stayed, jumped = stayed * kept, jumped * kept + factor * leave
        return bins, jumped * self.weights
