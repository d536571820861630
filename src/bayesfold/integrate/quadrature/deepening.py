"""A marginal whose far tails are computed only if someone asks about them."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from bayesfold.arrays import Floats, Ints
from bayesfold.errors import InferenceError
from bayesfold.integrate.problem import Exhausted
from bayesfold.integrate.quadrature.marginals import CurveLaw
from bayesfold.laws.law import Law

SHALLOW_DEPTH = 18  # e-folds; in three or four dimensions that takes half the points of all 28
SHALLOW_TAIL = 1e-3  # the smallest probability that it gives to within 1% of its size


class Deepening(CurveLaw):
    def __init__(self, shallow: CurveLaw, deep: Callable[[], Law]) -> None:
        super().__init__(shallow.curves, shallow.known, shallow.error)
        self._shallow, self._make_deep = shallow, deep

    @property
    def body(self) -> Law:
        return self._shallow

    @cached_property
    def _deep(self) -> Law:
        return self._make_deep()

    def _ask(self, question: Callable[[Law], Floats]) -> Floats:
        try:
            return question(self._deep)
        except Exhausted:
            raise InferenceError(
                f"The tails of {self.axis.name} could not be integrated accurately beyond a "
                f"probability of {SHALLOW_TAIL}. Ask about nearer values, or use firmer priors."
            ) from None

    def tail(self, members: Ints, x: Floats, upper: bool) -> Floats:
        found = super().tail(members, x, upper)
        if (far := (found < SHALLOW_TAIL) & (x > self.axis.low) & (x < self.axis.high)).any():
            found[far] = self._ask(lambda law: law.tail(members[far], x[far], upper))
        return found

    def quantile(self, members: Ints, q: Floats) -> Floats:
        found = super().quantile(members, q)
        if (far := np.minimum(q, 1 - q) < SHALLOW_TAIL).any():
            found[far] = self._ask(lambda law: law.quantile(members[far], q[far]))
        return found
