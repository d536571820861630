"""Laws that are interpolated between the members of another."""

from dataclasses import dataclass

import numpy as np

from bayesfold.arrays import Floats, Ints
from bayesfold.laws.law import Law


@dataclass
class Blended(Law):
    """Each member has some `near` members of `law`, which are moved by `shifts` and then averaged
    with `weights`. All three are (any, members). The moved laws must be much alike."""

    law: Law
    near: Ints
    weights: Floats
    shifts: Floats

    def __post_init__(self) -> None:
        self.axis = self.law.axis

    @classmethod
    def picked(cls, law: Law, members: Ints) -> Blended:
        return cls(law, members[None], np.ones((1, len(members))), np.zeros((1, len(members))))

    def _parts(self, members: Ints | slice) -> zip[tuple[Ints, Floats, Floats]]:
        return zip(
            self.near[:, members], self.weights[:, members], self.shifts[:, members], strict=True
        )

    def tail(self, members: Ints, x: Floats, upper: bool) -> Floats:
        return np.sum([w * self.law.tail(n, x - s, upper) for n, w, s in self._parts(members)], 0)

    def density(self, members: Ints, x: Floats) -> Floats:
        return np.sum([w * self.law.density(n, x - s) for n, w, s in self._parts(members)], 0)

    def quantile(self, members: Ints, q: Floats) -> Floats:
        return np.sum([w * (self.law.quantile(n, q) + s) for n, w, s in self._parts(members)], 0)

    def mean(self) -> Floats:
        return np.sum(self.weights * (self.law.mean()[self.near] + self.shifts), 0)

    def sd(self) -> Floats:
        return np.sum(self.weights * self.law.sd()[self.near], 0)
