"""Parameters that move: one value for each time, each resting on the one before it."""

from dataclasses import dataclass

from scipy import special

from bayesfold.errors import ModelError
from bayesfold.model.distributions import Distribution, Plain, Requirement, plain
from bayesfold.model.expression import ONE, ZERO, Expr, column, number
from bayesfold.model.functions import exp, expm1, log, log1m, square
from bayesfold.model.supports import POSITIVE, PROBABILITY, REAL, Support

GAP = column("#gap")  # the time since the value before
CORRELATION = Support(number(-1), ONE, open_low=True, open_high=True, words="between -1 and 1")


@dataclass(frozen=True)
class Moving(Distribution):
    """`first` is the distribution at the earliest time, and the density here is that one's."""

    first: Distribution

    @property
    def parts(self) -> tuple[Distribution, ...]:
        return (self.first,)

    def log_inside(self, x: Expr) -> Expr:
        return self.first.log_inside(x)

    def log_tail_inside(self, x: Expr, upper: bool) -> Expr:
        raise ModelError(f"{self.name} has no one distribution. Ask about a time, as in x[12].")


@dataclass(frozen=True)
class Drifting(Moving):
    """Its distance from `centre` is `factor` times the one before, plus noise of `noise` variance.

    `precision` is about that of `first`, and is exact if that is Normal or flat.
    """

    sigma: Expr

    @property
    def support(self) -> Support:
        return REAL

    def requirements(self) -> list[Requirement]:
        return [Requirement(self.sigma, POSITIVE, f"{self.name}'s sigma"), *super().requirements()]

    @property
    def normal(self) -> bool:
        return isinstance(self.first, Plain) and self.first.name in ("Normal", "Flat")

    @property
    def centre(self) -> Expr:
        if isinstance(self.first, Plain) and self.first.name == "Normal":
            return self.first.arguments[0]
        return self.first.guess(number(0.5)) if self.proper else self.first.clip(ZERO)

    @property
    def precision(self) -> Expr:
        if isinstance(self.first, Plain) and self.first.name == "Normal":
            return 1 / square(self.first.arguments[1])
        if not self.proper:
            return ZERO
        low, high = (self.first.guess(number(special.ndtr(score))) for score in (-1, 1))
        return 4 / square(high - low)

    @property
    def factor(self) -> Expr:
        return ONE

    @property
    def noise(self) -> Expr:
        return square(self.sigma) * GAP


class RandomWalk(Drifting):
    """A gap adds Normal noise whose variance is in proportion to it."""


@dataclass(frozen=True)
class Reverting(Drifting):
    """Stationary, with a correlation of `rho` for each unit of time."""

    rho: Expr

    @classmethod
    def about(cls, mean: Expr, sigma: Expr, rho: Expr) -> Reverting:
        return cls(plain("Normal", mean, sigma), sigma, rho)

    def requirements(self) -> list[Requirement]:
        return [Requirement(self.rho, CORRELATION, "Reverting's rho"), *super().requirements()]

    @property
    def factor(self) -> Expr:
        return self.rho**GAP

    @property
    def noise(self) -> Expr:
        return -square(self.sigma) * expm1(GAP * log(square(self.rho)))


@dataclass(frozen=True)
class Jumps(Moving):
    """In each unit of time it is drawn afresh from `first` with this `chance`."""

    chance: Expr

    @property
    def support(self) -> Support:
        return self.first.support

    def requirements(self) -> list[Requirement]:
        return [Requirement(self.chance, PROBABILITY, "Jumps' chance"), *super().requirements()]

    @property
    def stay(self) -> Expr:
        return exp(GAP * log1m(self.chance))

    @property
    def leave(self) -> Expr:
        """1 - `stay`, with all its digits."""
        return -expm1(GAP * log1m(self.chance))
