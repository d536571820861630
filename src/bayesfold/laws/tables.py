"""Many distributions over the same listed values."""

from functools import cached_property

import numpy as np

from bayesfold.arrays import Floats, Ints
from bayesfold.laws.axes import Axis
from bayesfold.laws.law import Law


class Tables(Law):
    """Rising `values`, with (members, values) `probabilities`."""

    def __init__(self, name: str, values: Floats, probabilities: Floats) -> None:
        self.values, self.probabilities = values, probabilities
        self.axis = Axis(name, values[0], values[-1], True, values)

    @cached_property
    def _tails(self) -> tuple[Floats, Floats]:
        """Below and above each gap between values, each summed from its own end."""
        padded = np.pad(self.probabilities, ((0, 0), (1, 1)))
        return padded[:, :-1].cumsum(axis=1), padded[:, :0:-1].cumsum(axis=1)[:, ::-1]

    def tail(self, members: Ints, x: Floats, upper: bool) -> Floats:
        return np.minimum(self._tails[upper][members, np.searchsorted(self.values, x, "right")], 1)

    def density(self, members: Ints, x: Floats) -> Floats:
        nearest = np.searchsorted(self.values[:-1], x)
        return np.where(self.values[nearest] == x, self.probabilities[members, nearest], 0.0)

    def quantile(self, members: Ints, q: Floats) -> Floats:
        return np.asarray(self.values[(self._tails[0][members, 1:-1] < q[:, None]).sum(axis=1)])

    def mean(self) -> Floats:
        return np.asarray(self.probabilities @ self.values)

    def sd(self) -> Floats:
        squares = (self.values - (self.probabilities @ self.values)[:, None]) ** 2
        return np.asarray(np.sqrt((self.probabilities * squares).sum(axis=1)))
