"""The distribution of the next observation: the likelihood, averaged over the belief."""

import copy
from collections.abc import Callable, Mapping
from functools import cached_property

import numpy as np
from scipy import special

from bayesfold.arrays import Floats, Ints
from bayesfold.errors import InferenceError, ModelError
from bayesfold.integrate.family_moments import moments_of
from bayesfold.integrate.posterior import resample
from bayesfold.laws.axes import Axis
from bayesfold.laws.inversion import invert
from bayesfold.laws.known import VALUE, Known
from bayesfold.laws.law import Law
from bayesfold.model.distributions import Distribution
from bayesfold.model.expression import Expr, call, column, every, parameter
from bayesfold.model.program import Program, evaluate
from bayesfold.questions.averages import Allowance, Averager
from bayesfold.questions.moments import TotalMoments
from bayesfold.threads import quietly

TAIL_SHARE, SMALLEST_TAIL = 0.005, 1e-9  # a small probability keeps this share of its own size
SAMPLED_TAILS = 0.06, 0.02  # the same two, where the target is 0.03 of an sd
BODY_TAIL = 1e-3
BODY_QUANTILE = 1e-3  # the error of quantiles that only lay out a grid
NEGLIGIBLE = 1e-12  # a share of the belief where a guess at a moment does no harm
LOG_UNIT = column("#log unit")
DRAWN_CELLS = 2_000_000  # draws times rows, made at once
GUESSES = 64  # draws from which a rough location and spread are read


def _capped(log_tail: Floats) -> Floats:
    """A formula that is tried outside the support must still give a probability."""
    return np.minimum(log_tail, 0)


class Predictive(Law):
    """One member for each of `size` new rows, whose other columns have the values `rows`.

    `inline` writes the distribution's expressions in terms of the averager's parameters.
    """

    costly, roughest = True, 0.0

    def __init__(
        self,
        distribution: Distribution,
        inline: Callable[[Expr], Expr],
        axis: Axis,
        averager: Averager,
        rows: Mapping[str, Floats],
        size: int,
    ) -> None:
        self.distribution, self.inline, self.axis = distribution, inline, axis
        self.averager, self.rows, self.size = averager, rows, size
        sampled = averager.posterior.method == "sampling"
        self.share, self.smallest_tail = SAMPLED_TAILS if sampled else (TAIL_SHARE, SMALLEST_TAIL)

    @cached_property
    def body(self) -> Law:
        body = copy.copy(self)
        body.smallest_tail, body.roughest = max(self.smallest_tail, BODY_TAIL), BODY_QUANTILE
        return body

    def _given(self, members: Ints, x: Floats) -> dict[str, Floats]:
        return {name: each[members] for name, each in self.rows.items()} | {VALUE.value: x}

    def _average(
        self,
        upper: bool | None,
        members: Ints,
        x: Floats,
        allowed: Allowance,
        unit: Floats | None = None,
    ) -> Floats:
        """The upper or the lower tail, or for None the density times a typical width, `unit`."""
        if not len(members):
            return x
        law, support = self.distribution, self.distribution.support
        if upper is None:
            logarithm, possible = law.log_density(VALUE), [c.holds for c in law.conditions(VALUE)]
        else:
            closed = support.discrete or law.point_masses
            above_low = support.low <= VALUE if closed else support.low < VALUE
            logarithm = call(_capped, law.log_tail(VALUE, upper))
            possible = [support.high > VALUE if upper else above_low]
        given = self._given(members, x)
        if unit is not None:
            logarithm, given[LOG_UNIT.value] = logarithm + LOG_UNIT, np.log(unit)
        # Where no value of the parameters allows x, a zero is exact and needs no second look.
        ruled_out = 1 - evaluate(every(each for each in possible if not each.parameters), given)
        ruled_out = np.broadcast_to(ruled_out, len(x))
        found = self.averager.mean(
            "A prediction",
            self.inline(logarithm),
            given,
            lambda rows, so_far: allowed(rows, so_far) + ruled_out[rows],
            logarithm=True,
        )
        if np.isnan(found[~np.isnan(x)]).any():
            raise ModelError(
                f"The prediction is undefined: the belief allows arguments that "
                f"{self.distribution.name} does not. Narrow the prior, or add rows."
            )
        return found

    def _allowed(self, probability: Floats) -> Floats:
        return np.minimum(
            self.averager.tolerance, self.share * np.maximum(probability, self.smallest_tail)
        )

    def tail(self, members: Ints, x: Floats, upper: bool) -> Floats:
        return np.minimum(
            self._average(upper, members, x, lambda _, found: self._allowed(found)), 1
        )

    def density(self, members: Ints, x: Floats) -> Floats:
        unit = np.ones(len(x)) if self.axis.discrete else self._guesses[1][members]
        unit = np.where(np.isin(x, self.axis.point_masses), 1, unit)

        def allowed(_: Ints, found: Floats) -> Floats:
            """Near a pole, the error is relative."""
            return np.asarray(self._allowed(found) * np.maximum(found, 1))

        found = self._average(None, members, x, allowed, unit)
        return found / unit

    @cached_property
    @quietly
    def _guesses(self) -> tuple[Floats, Floats]:
        """A rough median and sd for each member."""
        weighted, rng = next(self.averager.point_sets()), np.random.default_rng(0)
        picks = resample(weighted.log_weights, GUESSES, rng)
        values = {name: x[..., picks] for name, x in self.averager.values(weighted).items()}
        values |= {name: x[:, None] for name, x in self.rows.items()}
        values[VALUE.value] = (np.arange(GUESSES) + 0.5) / GUESSES
        [draws] = Program(self.inline(self.distribution.guess(VALUE)))(values)
        draws = np.sort(np.nan_to_num(np.broadcast_to(draws, (self.size, GUESSES))), axis=1)
        spread = (draws[:, GUESSES * 5 // 6] - draws[:, GUESSES // 6]) / 2
        return draws[:, GUESSES // 2], np.where(spread > 0.5 * self.axis.discrete, spread, 0.5)

    @quietly
    def quantile(self, members: Ints, q: Floats) -> Floats:
        wanted, tolerance = np.minimum(q, 1 - q), max(self.averager.tolerance, self.roughest)
        least = np.minimum(
            self.share * np.maximum(wanted, self.smallest_tail),
            tolerance * np.maximum(2 * wanted, 0.05),
        )

        def tail(rows: Ints, x: Floats, upper: bool) -> Floats:
            def allowed(some: Ints, so_far: Floats) -> Floats:
                """Far from the quantile, it is enough to know on which side it lies."""
                return np.asarray(
                    np.maximum(least[rows[some]], np.abs(so_far - wanted[rows[some]]) / 4)
                )

            return self._average(upper, members[rows], x, allowed)

        middle, spread = (each[members] for each in self._guesses)
        start = middle + spread * special.ndtri(q) * self.axis.linear
        return invert(tail, q, self.axis, start, spread / 4, tolerance / 20)

    @cached_property
    def _moments(self) -> TotalMoments:
        found, weighted = moments_of(self.distribution), next(self.averager.point_sets())
        values = self.averager.values(weighted) | {
            name: x[:, None] for name, x in self.rows.items()
        }
        if (
            np.max(np.sum(evaluate(self.inline(found.rough), values) * weighted.weights, -1))
            > NEGLIGIBLE
        ):
            raise InferenceError(
                f"The moments of {self.distribution.name} could not be integrated. "
                "Ask for a quantile."
            )
        mean, variance = self.inline(found.mean), self.inline(found.variance)
        name = "the prediction"
        return TotalMoments(name, self.averager, mean, variance, self.rows, *self._guesses)

    def mean(self) -> Floats:
        return self._moments.mean

    def sd(self) -> Floats:
        return self._moments.sd

    def unknowns(self, members: Ints, rng: np.random.Generator) -> dict[str, Floats]:
        """Draws of the names in the distribution, which broadcast to (draws, rows) `members`."""
        values = {name: x[:, None] for name, x in self.averager.draw(len(members), rng).items()}
        values |= {name: x[members] for name, x in self.rows.items()}
        return self.defined(values, self.inline)

    def defined(
        self, values: dict[str, Floats], inline: Callable[[Expr], Expr]
    ) -> dict[str, Floats]:
        """The values of the distribution's own leaves, from those of parameters and columns."""
        density = self.distribution.log_inside(VALUE)
        names = sorted(density.parameters)
        found = Program(*(inline(parameter(name)) for name in names))(values)
        columns = {name: values[name] for name in density.columns - {VALUE.value}}
        return columns | dict(zip(names, found, strict=True))

    def draw(self, members: Ints, rng: np.random.Generator) -> Floats:
        found = np.empty(members.shape)
        step = max(1, DRAWN_CELLS // members.shape[1])
        for start in range(0, len(members), step):
            some = members[start : start + step]
            drawn = self.unknowns(some, rng).items()
            values = {name: np.broadcast_to(x, some.shape).ravel() for name, x in drawn}
            cells = np.arange(some.size).reshape(some.shape)
            found[start : start + step] = Known(self.distribution, values).draw(cells, rng)
        return found
