"""The mean and the sd of an expression or a prediction, from its own given the parameters."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesfold.arrays import Floats, Ints
from bayesfold.model.expression import Expr, column
from bayesfold.model.functions import square
from bayesfold.questions.averages import Averager
from bayesfold.threads import quietly

MIDDLE = column("#middle value")


@dataclass(frozen=True, eq=False)
class TotalMoments:
    """For each of the `rows`, whose rough median is `middle`, and rough width `spread`.

    Both moments are taken about the middle. That is within an sd of the mean, so few digits cancel,
    and unlike the mean it cannot lie beyond a gap in the tail.
    """

    name: str
    averager: Averager
    given_mean: Expr
    given_variance: Expr
    rows: Mapping[str, Floats]
    middle: Floats
    spread: Floats

    @property
    def _rows(self) -> dict[str, Floats]:
        return {**self.rows, MIDDLE.value: self.middle}

    @property
    def _square(self) -> Expr:
        return self.given_variance + square(self.given_mean - MIDDLE)

    @cached_property
    @quietly
    def mean(self) -> Floats:
        # A rare event has a far smaller sd than any draws of it would suggest.
        unit = np.fmin(self.spread, np.sqrt(self.averager.rough_mean(self._square, self._rows)))
        rounding = 4 * np.spacing(np.abs(self.middle))

        def allowed(rows: Ints, found: Floats) -> Floats:
            size = np.maximum(unit[rows], np.nan_to_num(np.abs(found), posinf=0))
            return np.asarray(self.averager.tolerance * size + rounding[rows])

        what, offset = f"The mean of {self.name}", self.given_mean - MIDDLE
        return self.middle + self.averager.mean(what, offset, self._rows, allowed)

    @cached_property
    @quietly
    def sd(self) -> Floats:
        rows, found = np.flatnonzero(np.isfinite(self.mean)), np.full(len(self.mean), np.inf)
        if len(rows):
            given = {name: x[rows] for name, x in self._rows.items()}
            bias, tolerance = (self.mean - self.middle)[rows] ** 2, self.averager.tolerance

            def allowed(some: Ints, total: Floats) -> Floats:
                return np.asarray(2 * tolerance * np.maximum(total - bias[some], total / 4))

            total = self.averager.mean(f"The sd of {self.name}", self._square, given, allowed)
            found[rows] = np.sqrt(np.maximum(total - bias, 0))
        return np.where(np.isnan(found), np.inf, found)
