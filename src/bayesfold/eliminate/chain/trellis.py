"""Forward-backward over a few states at each time, for many values of the shared parameters.

A message is a density relative to the states' `weights`. Without its rows the chain is reversible
under those, so one recursion serves both directions.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from bayesfold.arrays import Floats, Ints
from bayesfold.eliminate.chain.links import times_of
from bayesfold.eliminate.names import Index
from bayesfold.laws.axes import Axis
from bayesfold.laws.known import axis_for
from bayesfold.laws.law import Law
from bayesfold.model.functions import where
from bayesfold.model.model import Model
from bayesfold.model.program import Program
from bayesfold.observations.loglik import GROUP, log_likelihood
from bayesfold.observations.plan import Plan
from bayesfold.observations.summary import Summary

STRETCH_CELLS = 100_000  # times by points by states in one stretch, which then stays in the cache
LEAST_LOG = -300.0  # of a factor: arithmetic on underflows is ten times slower
FEW_STATES = 20  # NumPy is slow to reduce a shorter axis than this
Point = Mapping[str, Floats]  # the shared parameters, each (points,)


class Series:
    """A model's one moving parameter, and the likelihood of the rows at each of its `times`."""

    def __init__(self, model: Model, plan: Plan, summary: Summary, index: Index) -> None:
        [self.parameter], self.times = model.prior.moving, times_of(index)
        self.axis = axis_for(self.parameter.distribution, model.prior.ranges, self.parameter.name)
        self._lines = np.argsort(index.codes[self.parameter.columns])
        found = log_likelihood(plan, summary if summary.size else Summary.empty(plan))
        self.density = model.inline(where(found.holds, found.varying, -math.inf))
        self.rows, self._program = found.cost, Program(self.density)

    def logs(self, point: Point, times: slice, x: Floats) -> Floats:
        """The log likelihood, (times, points, any), at values that broadcast to that shape."""
        lines, used = self._lines[times], self.density.parameters & point.keys()
        count = max([x.shape[1], *(len(point[name]) for name in used)])
        values = {name: point[name].repeat(x.shape[2])[None] for name in used}
        flat = np.broadcast_to(x, (len(x), count, x.shape[2])).reshape(len(x), -1)
        [logs] = self._program(values | {self.parameter.name: flat, GROUP.value: lines[:, None]})
        return np.broadcast_to(logs, (len(lines), flat.shape[1])).reshape(len(lines), count, -1)


@dataclass(frozen=True)
class Stretch:
    """From the time `start` on: what the rows `before`, `at` and `after` each time say of it."""

    start: int
    before: Floats
    at: Floats
    after: Floats


class Trellis(ABC):
    """`weights` are (points or 1, states). Tables are (times, points, states).

    The chain is gone through in stretches. Only the messages between those are kept, so memory
    grows as the square root of the times.
    """

    axis: Axis
    log_weights: Floats
    least_log = LEAST_LOG
    constant: Floats | float = 0.0  # of the log mass

    def __init__(self, series: Series, point: Point, count: int) -> None:
        self.series, self.point, self.count = series, point, count
        self.axis, self.size = series.axis, len(series.times)
        self._last: Stretch | None = None
        self._backward: dict[int, Floats] = {}  # the message that meets each stretch's last time

    @abstractmethod
    def logs(self, times: slice) -> Floats:
        """The log of the factor that each time adds at each state."""

    @abstractmethod
    def gaps(self, start: int, stop: int) -> Floats:
        """What `moved` needs to know of the gap after each of these times, or of an end."""

    @abstractmethod
    def moved(self, message: Floats, gap: Floats) -> Floats:
        """A message of unit mass, carried across a gap. It may be overwritten."""

    @abstractmethod
    def values(self, times: Ints) -> Floats:
        """The states' values, which broadcast to a table."""

    @abstractmethod
    def law(self, times: Ints, chances: Floats) -> Law:
        """From the states' chances, with a member for each time and point."""

    @abstractmethod
    def onward(self, start: int, end: int, owners: Ints, x: Floats) -> Law:
        """At the time `end`, if it has moved from each `x` at `start`, at the points `owners`."""

    def staying(self, start: int, end: int, owners: Ints, x: Floats) -> Floats:
        """The chance that it has not."""
        return np.zeros(len(x))

    @cached_property
    def weights(self) -> Floats:
        return np.exp(self.log_weights)

    @cached_property
    def _length(self) -> int:
        return max(math.isqrt(self.size), STRETCH_CELLS // (self.count * self.weights.shape[1]), 1)

    def factors(self, start: int, stop: int) -> tuple[Floats, Floats]:
        """Those of these times, scaled so that none overflows, and the log of the whole scale."""
        logs = self.logs(slice(start, stop))
        tops = logs + self.log_weights
        few = tops.shape[2] < FEW_STATES
        tops = (reduce(np.maximum, np.moveaxis(tops, 2, 0)) if few else tops.max(axis=2))[..., None]
        logs = logs - np.where(tops == -np.inf, 0, tops)
        return np.exp(np.maximum(logs, self.least_log, out=logs), out=logs), tops.sum(axis=(0, 2))

    def _swept(self, message: Floats, factors: Floats, gaps: Floats) -> tuple[Floats, Floats]:
        """The message that meets each of these times and then the next, and the masses there."""
        messages = np.empty((len(factors) + 1, *message.shape))
        masses, messages[0] = np.empty((len(factors), self.count)), message
        alike = len(self.weights) == 1  # then one product of a matrix serves all the points
        mass: Callable[..., Floats] = np.dot if alike else np.vecdot
        weights = self.weights[0] if alike else self.weights
        for n, gap in enumerate(gaps):
            message = message * factors[n]
            message /= mass(message, weights, out=masses[n])[:, None]
            messages[n + 1] = message = self.moved(message, gap)
        return messages, masses

    def _spans(self) -> list[tuple[int, int]]:
        return [(n, min(n + self._length, self.size)) for n in range(0, self.size, self._length)]

    @cached_property
    def _forward(self) -> tuple[list[Floats], Floats]:
        messages, log_mass = [np.ones((self.count, self.weights.shape[1]))], self.constant
        for start, stop in self._spans():
            factors, scale = self.factors(start, stop)
            found, masses = self._swept(messages[-1], factors, self.gaps(start, stop))
            messages.append(found[-1].copy())
            logs = scale + np.log(np.abs(masses)).sum(axis=0)
            log_mass = log_mass + np.where((masses == 0).any(axis=0), -np.inf, logs)
            messages[-1][log_mass == -np.inf] = 1.0
        return messages, np.asarray(log_mass)

    @property
    def log_mass(self) -> Floats:
        return self._forward[1]

    def stretch(self, time: int) -> Stretch:
        """The one that holds this time. The last is kept, and each leaves the message that the one
        before it needs, so they are cheapest from the end."""
        number, entering = time // self._length, self._forward[0]
        if self._last is None or self._last.start != number * self._length:
            first = max(number, min(self._backward, default=len(entering) - 2))
            for n in range(first, number - 1, -1):
                start, stop = n * self._length, min((n + 1) * self._length, self.size)
                at, gaps = self.factors(start, stop)[0], self.gaps(start - 1, stop)
                after = self._swept(self._backward.get(n, entering[0]), at[::-1], gaps[-2::-1])[0]
                self._backward[n - 1] = after[-1].copy()
            before = self._swept(entering[number], at, gaps[1:])[0][:-1]
            self._last = Stretch(start, before, at, after[-2::-1])
        return self._last

    def messages(self, times: Ints) -> Iterator[tuple[Ints, Floats, Floats]]:
        """Positions in `times`, with the message from before, and from the time itself onward."""
        numbers = times // self._length
        for number in np.unique(numbers)[::-1].tolist():
            some, found = np.flatnonzero(numbers == number), self.stretch(number * self._length)
            rows = times[some] - found.start
            yield some, found.before[rows], found.at[rows] * found.after[rows]

    def chances(self, times: Ints) -> Floats:
        """Of the states, given all the rows."""
        found = np.empty((len(times), self.count, self.weights.shape[1]))
        for some, before, rest in self.messages(times):
            found[some] = self.chances_of(before, rest)
        return found

    def chances_of(self, before: Floats, rest: Floats) -> Floats:
        found = self.weights * rest * before
        return np.asarray(found / found.sum(axis=2, keepdims=True))

    def beyond(self, chances: Floats) -> Floats:
        """The chance of the states whose weights doubles cannot hold."""
        return np.zeros(chances.shape[:2])


def neighbours(place: Floats, count: int) -> tuple[Ints, Floats]:
    """The four of `count` even nodes around each place, and their weights in a cubic through it."""
    place = np.clip(place, 0, count - 1)
    first = np.clip(place.astype(int) - 1, 0, count - 4)
    a, b, c, d = place - first - np.arange(4)[:, None]
    weights = [b * c * d / -6, a * c * d / 2, a * b * d / -2, a * b * c / 6]
    return first + np.arange(4)[:, None], np.array(weights)
