"""Sets of allowed values: a support gives the check and the words for a message."""

from dataclasses import dataclass

import numpy as np

from bayesfold.arrays import Floats
from bayesfold.model.expression import (
    INFINITY,
    MINUS_INFINITY,
    ONE,
    ZERO,
    Expr,
    apply,
    call,
    every,
)
from bayesfold.model.functions import equal, floor


@dataclass(frozen=True, eq=False)
class Members:
    """A finite set of numbers, in rising order. Calling it tests for membership."""

    values: Floats

    def __call__(self, x: Floats) -> Floats:
        return np.asarray(self.values[self.position(x)] == x, dtype=float)

    def position(self, x: Floats) -> np.ndarray:
        """The place of the last member that is at most `x`, or 0."""
        return np.asarray(np.maximum(np.searchsorted(self.values, x, side="right") - 1, 0))


@dataclass(frozen=True)
class Condition:
    """`holds` is 1 where a value is allowed. `need` ends the sentence "Poisson needs ..."."""

    holds: Expr
    need: str


@dataclass(frozen=True)
class Support:
    """An interval, whose ends may depend on parameters and columns, or the listed `members`."""

    low: Expr = MINUS_INFINITY
    high: Expr = INFINITY
    whole: bool = False
    open_low: bool = False
    open_high: bool = False
    members: Members | None = None
    words: str = "a finite number"  # ends the sentence "Normal's sigma must be ..."

    @property
    def discrete(self) -> bool:
        return self.whole or self.members is not None

    def conditions(self, x: Expr) -> list[Condition]:
        if self.members is not None:
            listed = ", ".join(f"{value:g}" for value in self.members.values[:8])
            more = ", ..." * (len(self.members.values) > 8)
            return [Condition(call(self.members, x), f"one of {listed}{more}")]
        found = [Condition(equal(floor(x), x), "a whole number")] if self.whole else []
        if self.low is not MINUS_INFINITY:
            words = "above" if self.open_low else "of at least"
            holds = apply("<" if self.open_low else "<=", self.low, x)
            found.append(Condition(holds, f"a value {words} {_name(self.low, 'lower')}"))
        if self.high is not INFINITY:
            words = "below" if self.open_high else "of at most"
            holds = apply("<" if self.open_high else "<=", x, self.high)
            found.append(Condition(holds, f"a value {words} {_name(self.high, 'upper')}"))
        return found

    def contains(self, x: Expr) -> Expr:
        return every(condition.holds for condition in self.conditions(x))


def _name(end: Expr, side: str) -> str:
    if end.is_number:
        return f"{end.value:.12g}"
    return f"its {side} bound" if end.args else str(end.value)


REAL = Support()
POSITIVE = Support(ZERO, open_low=True, words="positive")
NON_NEGATIVE = Support(ZERO, words="zero or more")
PROBABILITY = Support(ZERO, ONE, words="from 0 to 1")
OPEN_UNIT = Support(ZERO, ONE, open_low=True, open_high=True, words="between 0 and 1")
WHOLE = Support(whole=True, words="a whole number")
COUNT = Support(ZERO, whole=True, words="a whole number, zero or more")
FLAG = Support(ZERO, ONE, whole=True, words="0 or 1")
