"""What to keep of the rows, worked out once from the likelihood's expression."""

import math
from dataclasses import dataclass
from functools import cached_property

from bayesfold.model.expression import ONE, ZERO, Expr, column, every, total
from bayesfold.model.functions import equal, times, where
from bayesfold.model.likelihood import Likelihood
from bayesfold.model.modifiers import Censored, IntervalCensored
from bayesfold.model.program import Program
from bayesfold.observations.digests import observed_values
from bayesfold.observations.terms import KeptTerm, Product, is_summable, separate, separate_by_cases
from bayesfold.observations.tiles import Tile, make_tile


@dataclass(frozen=True)
class SquareTerm:
    """`scale` times the square of (`intercept` plus the sum of `slopes`)."""

    scale: Product
    intercept: Expr
    slopes: tuple[Product, ...]


@dataclass(frozen=True)
class Ceiling:
    """Every row's `row` must be at most `limit`, a function of the parameters."""

    row: Expr
    limit: Expr


@dataclass(frozen=True, eq=False)
class Plan:
    """A row's log density is `constant` plus all the terms, where the ceilings and `fits` hold.

    `fits` has the conditions that do not reduce to a maximum. Reports count the rows that are
    `censored`, and those that `match` each label that the model tests for. `given` are the
    columns that are read but not observed. Of those in `exemplified`, a few rows are kept.
    """

    constant: Expr
    sums: tuple[Product, ...]
    squares: tuple[SquareTerm, ...]
    kept: tuple[KeptTerm, ...]
    ceilings: tuple[Ceiling, ...]
    fits: tuple[Expr, ...]
    censored: dict[str, Expr]
    match: dict[str, Expr]
    observed: Program
    given: tuple[str, ...] = ()
    exemplified: tuple[str, ...] = ()

    @cached_property
    def tallies(self) -> dict[str, Expr]:
        return self.censored | self.match

    @cached_property
    def summed(self) -> tuple[Expr, ...]:
        """The functions of the row that get running sums, in the order of `Summary.sums`."""
        return ONE, self.constant, *(term.row for term in self.sums), *self.tallies.values()

    @cached_property
    def kept_columns(self) -> tuple[str, ...]:
        """The columns whose distinct rows are stored. None where statistics suffice."""
        parts = [*self.fits, *(term.mixed for term in self.kept)]
        parts += [scale.row for term in self.kept for scale in term.scales]
        return tuple(sorted({name for part in parts for name in part.columns}))

    @cached_property
    def tiles(self) -> tuple[Tile, ...]:
        """One for each kept term, and a last one that counts the rows that break `fits`."""
        broken = [KeptTerm(1 - every(self.fits), (Product(ONE, ONE),))] if self.fits else []
        return tuple(map(make_tile, [*self.kept, *broken]))

    @cached_property
    def of_row(self) -> Program:
        """Computes `summed`, each ceiling's row, then each square's weight and slopes' rows."""
        squares = [p.row for square in self.squares for p in (square.scale, *square.slopes)]
        return Program(*self.summed, *(ceiling.row for ceiling in self.ceilings), *squares)


def make_plan(likelihood: Likelihood) -> Plan:
    constants, sums, squares = [], [], []
    kept: dict[Expr, list[Product]] = {}
    for (row, rest), coefficient in separate_by_cases(likelihood.log_density).items():
        if not is_summable(rest):
            kept.setdefault(rest, []).append(Product(coefficient, row))
        elif rest is not ONE:
            linear = separate(rest.args[0])
            intercept = linear.pop((ONE, ONE), ZERO)
            slopes = tuple(Product(slope, factor) for (factor, _), slope in linear.items())
            squares.append(SquareTerm(Product(coefficient, row), intercept, slopes))
        else:
            parts = coefficient.args if coefficient.op == "add" else (coefficient,)
            constants += [times(row, part) for part in parts if part.is_number]
            if coefficient.parameters:
                sums.append(Product(total(part for part in parts if part.parameters), row))
    ceilings, fits = [], []
    censored: dict[str, Expr] = {}
    for observed in likelihood.observed:
        law = observed.distribution
        for condition in law.conditions(observed.value):
            if condition.holds.parameters:
                ceiling = _as_ceiling(condition.holds)
                ceilings += [ceiling] if ceiling else []
                fits += [] if ceiling else [condition.holds]
        if isinstance(law, Censored):
            flags = {"right-censored": law.right, "left-censored": law.left}
            flags["interval-censored"] = law.between if isinstance(law, IntervalCensored) else ZERO
            censored |= {f"with {observed.name} {k}": f for k, f in flags.items() if f is not ZERO}
    tested = [key for key, coding in likelihood.codings.items() if len(coding.labels) == 1]
    outcomes = {name for each in likelihood.observed for name in each.value.columns}
    return Plan(
        constant=total(constants),
        sums=tuple(sums),
        squares=tuple(squares),
        kept=tuple(KeptTerm(mixed, tuple(scales)) for mixed, scales in kept.items()),
        ceilings=tuple(ceilings),
        fits=tuple(fits),
        censored=censored,
        match={f"where {key}": equal(column(key), 0) for key in tested},
        observed=Program(*observed_values(likelihood)),
        given=tuple(sorted(likelihood.log_density.columns - outcomes)) if outcomes else (),
    )


def _as_ceiling(holds: Expr) -> Ceiling | None:
    if holds.op == "where" and holds.args[1] is ONE and not holds.args[0].parameters:
        inner = _as_ceiling(holds.args[2])
        return inner and Ceiling(where(holds.args[0], -math.inf, inner.row), inner.limit)
    if holds.op != "<=" or any(side.is_mixed for side in holds.args):
        return None
    lower, upper = holds.args
    return Ceiling(lower, upper) if upper.parameters else Ceiling(-upper, -lower)
