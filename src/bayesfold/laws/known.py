"""Distributions whose arguments are known numbers."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property

import numpy as np

from bayesfold.arrays import Floats, Ints, sums_by
from bayesfold.laws.axes import Axis
from bayesfold.laws.inversion import invert
from bayesfold.laws.law import LAST_SCORE, Law, Moments
from bayesfold.laws.tabulated import Tabulated
from bayesfold.model.distributions import Distribution, Plain
from bayesfold.model.expression import Expr, column, number
from bayesfold.model.finite import Choice, Weighted
from bayesfold.model.functions import exp
from bayesfold.model.modifiers import Mixture, Shifted
from bayesfold.model.program import Program
from bayesfold.model.ranges import Range, range_of
from bayesfold.threads import quietly

VALUE = column("#value")  # what a density, a tail or a quantile is asked at
TABLE_SCORES = np.linspace(
    -LAST_SCORE, LAST_SCORE, 2_049
)  # lines between these err by under 1e-4 of an sd


def axis_for(distribution: Distribution, ranges: Mapping[str, Range], name: str = "") -> Axis:
    """An axis that holds every value of the distribution."""
    support = distribution.support
    low, high = range_of(support.low, ranges).low, range_of(support.high, ranges).high
    values = support.members.values if support.members else None
    return Axis(name, low, high, support.discrete, values, point_masses=distribution.point_masses)


class Known(Law):
    """`distribution`, for each of `size` members, whose leaves have the (size,) `values`."""

    def __init__(
        self, distribution: Distribution, values: Mapping[str, Floats] | None = None, size: int = 1
    ) -> None:
        self.distribution, self.values, self.size = distribution, values or {}, size
        ranges = {name: Range(x.min(), x.max()) for name, x in self.values.items() if len(x)}
        self.axis = axis_for(distribution, ranges)
        self._programs: dict[Expr, Program] = {}

    def _compute(self, expression: Expr, members: Ints, x: Floats | float = 0.0) -> Floats:
        if expression not in self._programs:
            self._programs[expression] = Program(expression)
        values = {name: each[members] for name, each in self.values.items()}
        return np.asarray(
            self._programs[expression](values | {VALUE.value: x})[0] + np.zeros(len(members))
        )

    def tail(self, members: Ints, x: Floats, upper: bool) -> Floats:
        return self._compute(exp(self.distribution.log_tail(VALUE, upper)), members, x)

    def density(self, members: Ints, x: Floats) -> Floats:
        if not self.axis.discrete:  # on an open end, give the limit from inside
            for end, inward in ((self.axis.low, np.inf), (self.axis.high, -np.inf)):
                if end not in self.axis.point_masses:
                    x = np.where(x == end, np.nextafter(x, inward), x)
        return self._compute(exp(self.distribution.log_density(VALUE)), members, x)

    @quietly
    def quantile(self, members: Ints, q: Floats) -> Floats:
        if (formula := self.distribution.quantile(VALUE)) is not None:
            return self._compute(formula, members, q)
        guess = self.distribution.guess(VALUE)
        width = self._compute(guess, members, 0.7) - self._compute(guess, members, 0.3)

        def tail(rows: Ints, x: Floats, upper: bool) -> Floats:
            return self.tail(members[rows], x, upper)

        return invert(tail, q, self.axis, self._compute(guess, members, q), np.abs(width))

    @quietly
    def draw(self, members: Ints, rng: np.random.Generator) -> Floats:
        law, flat = self.distribution, members.ravel()
        if isinstance(law, Mixture | Weighted):
            running = np.cumsum([self._compute(each, flat) for each in law.weights], axis=0)
            picks = (running[:-1] < rng.random(len(flat)) * running[-1]).sum(axis=0)
            picks = picks.reshape(members.shape)
            if isinstance(law, Weighted):
                return np.asarray(law.values[picks])
            found = np.empty(members.shape)
            for n, part in enumerate(law.components):
                found[picks == n] = Known(part, self.values).draw(members[picks == n], rng)
            return found
        if isinstance(law, Shifted):
            by = self._compute(law.by, flat).reshape(members.shape)
            return Known(law.base, self.values).draw(members, rng) + by
        if isinstance(law, Plain) and law.family.draw:
            arguments = [self._compute(each, flat) for each in law.arguments]
            with suppress(ValueError):  # NumPy refuses huge counts, which inversion can reach
                return np.reshape(law.family.draw(rng, *arguments), members.shape).astype(float)
        return super().draw(members, rng)

    def mean(self) -> Floats:
        return self._compute(self.distribution.mean() or number(np.nan), np.arange(self.size))

    def sd(self) -> Floats:
        return np.sqrt(
            self._compute(self.distribution.variance() or number(np.nan), np.arange(self.size))
        )

    @cached_property
    @quietly
    def _table(self) -> Tabulated | None:
        """Only a plain family is sure to have no gap, across which a table would be wrong."""
        if self.size > 1 or self.axis.discrete or not isinstance(self.distribution, Plain):
            return None
        u = self.axis.coordinate(super().at_scores(TABLE_SCORES))
        if (
            not (np.abs(u) < np.inf).all()
            or u[0] < self.axis.reach[0]
            or u[-1] > self.axis.reach[1]
        ):
            return None
        moments = Moments(self.mean(), self.sd())
        return Tabulated(self.axis, moments, u, TABLE_SCORES, np.gradient(TABLE_SCORES, u))

    def at_scores(self, scores: Floats) -> Floats:
        table = self._table if len(scores) > len(TABLE_SCORES) else None
        return table.at_scores(scores) if table else super().at_scores(scores)

    def closed_form(self, member: int) -> str | None:
        law = self.distribution
        if not isinstance(law, Plain):
            return None
        values = [self._compute(argument, np.array([member]))[0] for argument in law.arguments]
        pairs = zip(law.family.arguments, values, strict=True)
        return f"{law.name}({', '.join(f'{name}={value:.12g}' for name, value in pairs)})"


def atoms(values: Floats, probabilities: Floats) -> Known:
    """The distribution with these probabilities at these values, which may repeat."""
    if not np.all(values[1:] > values[:-1]):
        values, position = np.unique(values, return_inverse=True)
        probabilities = sums_by(position, probabilities)
    return Known(Choice(values, probabilities / probabilities.sum()))
