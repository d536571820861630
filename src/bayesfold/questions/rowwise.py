"""The distributions of one expression in many rows."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy import special

from bayesfold.arrays import Flags, Floats, Ints
from bayesfold.bisection import last_before_change
from bayesfold.laws.axes import LARGEST, Axis
from bayesfold.laws.known import VALUE
from bayesfold.laws.law import Law
from bayesfold.laws.tabulated import Tabulated
from bayesfold.model.derivatives import derivative
from bayesfold.model.expression import Expr, parameter
from bayesfold.model.program import evaluate
from bayesfold.questions.interpolated import Interpolation
from bayesfold.threads import quietly

FORM = parameter(VALUE.value)
SCORES = np.linspace(-7, 7, 141)  # of the trapezoid rule over a table's quantiles


@dataclass
class Stacked(Law):
    """Row n has the law `of(kinds[n])`, which is made whenever it is needed.

    A law that has the same moments may be there, to find them `together` for all the rows but
    those set `apart`. Of many kinds, most may be left to an `interpolation`.
    """

    axis: Axis
    of: Callable[[int], Law]
    kinds: Ints
    together: Law | None = None
    apart: Ints = field(default_factory=lambda: np.empty(0, dtype=int))
    interpolation: Callable[[], Interpolation] | None = None

    @cached_property
    def body(self) -> Law:
        return replace(self, of=lambda kind: self.of(kind).body, interpolation=None)

    def _each(self, members: Ints, ask: Callable[[Law, Ints, Ints], Floats]) -> Floats:
        found, kinds = np.empty(len(members)), self.kinds[members]
        order = np.argsort(kinds, kind="stable")
        for at in np.split(order, np.flatnonzero(np.diff(kinds[order])) + 1) if len(order) else ():
            found[at] = ask(self.of(int(kinds[at[0]])), 0 * at, at)
        return found

    def _patched(self, figures: Floats, ask: Callable[[Law, Ints, Ints], Floats]) -> Floats:
        found = figures.copy()
        found[self.apart] = self._each(self.apart, ask)
        return found

    @quietly
    def tail(self, members: Ints, x: Floats, upper: bool) -> Floats:
        table = np.full(self.kinds.max() + 1, np.nan)
        table[self.kinds[members]] = x
        whole = np.isfinite(table).all() and (table[self.kinds[members]] == x).all()
        if self.interpolation and whole:  # one value for each kind of row
            first, at = np.zeros(1, dtype=int), table[:, None]
            found = self.interpolation().chances(
                lambda kind: self.of(kind).tail(first, at[kind], upper), at, upper
            )
            return found[:, 0].take(self.kinds[members])
        return self._each(members, lambda law, first, at: law.tail(first, x[at], upper))

    def density(self, members: Ints, x: Floats) -> Floats:
        return self._each(members, lambda law, first, at: law.density(first, x[at]))

    @quietly
    def quantile(self, members: Ints, q: Floats) -> Floats:
        levels, which = np.unique(q, return_inverse=True)
        whole = len(members) == len(levels) * len(self.kinds)  # the same levels in every row
        if self.interpolation and whole and levels[0] > 0 and levels[-1] < 1:
            first = np.zeros(len(levels), dtype=int)
            table = self.interpolation().places(lambda kind: self.of(kind).quantile(first, levels))
            return table[self.kinds[members], which]
        return self._each(members, lambda law, first, at: law.quantile(first, q[at]))

    @quietly
    def mean(self) -> Floats:
        if self.together:
            return self._patched(self.together.mean(), lambda law, *_: law.mean())
        if self.interpolation:
            return (
                self.interpolation()
                .places(lambda kind: self.of(kind).mean())[:, 0]
                .take(self.kinds)
            )
        return self._each(np.arange(len(self.kinds)), lambda law, *_: law.mean())

    @quietly
    def sd(self) -> Floats:
        if self.together:
            return self._patched(self.together.sd(), lambda law, *_: law.sd())
        if self.interpolation:
            return (
                self.interpolation().widths(lambda kind: self.of(kind).sd())[:, 0].take(self.kinds)
            )
        return self._each(np.arange(len(self.kinds)), lambda law, *_: law.sd())

    def closed_form(self, member: int) -> str | None:
        return self.of(int(self.kinds[member])).closed_form(0)


@dataclass
class Monotone(Law):
    """`expression`, which `rises` or falls with FORM, and reads the `rows`. `base` is FORM's law.

    Moments that may hang on a far tail are left to the `careful` law of the same quantity.
    """

    base: Law
    expression: Expr
    rises: bool
    rows: Mapping[str, Floats]
    careful: Stacked

    def __post_init__(self) -> None:
        self.axis = self.careful.axis

    @property
    def body(self) -> Law:
        return self if self._tabulated else self.careful.body

    @property
    def _tabulated(self) -> bool:
        return isinstance(self.base, Stacked) and isinstance(self.base.of(0), Tabulated)

    def _value(self, expression: Expr, members: Ints, form: Floats) -> Floats:
        values = {name: x[members] for name, x in self.rows.items()} | {FORM.value: form}
        return np.asarray(evaluate(expression, values) + np.zeros(form.shape))

    def _inverse(self, members: Ints, x: Floats) -> Floats:
        def within(form: Floats) -> Flags:
            return np.equal(self._value(self.expression, members, form) <= x, self.rises)

        ends = np.full(len(x), LARGEST)
        return np.where(within(-ends), last_before_change(within, -ends, ends), -ends)

    @quietly
    def tail(self, members: Ints, x: Floats, upper: bool) -> Floats:
        form = self._inverse(members, x)
        found, inside = ((form < 0) == (upper == self.rises)) * 1.0, np.abs(form) < LARGEST / 2
        found[inside] = self.base.tail(members[inside], form[inside], upper == self.rises)
        return np.asarray(found)

    @quietly
    def density(self, members: Ints, x: Floats) -> Floats:
        form, found = self._inverse(members, x), np.zeros(len(x))
        slopes = np.abs(self._value(derivative(self.expression, FORM), members, form))
        inside = (np.abs(form) < LARGEST / 2) & (slopes > 0)
        found[inside] = self.base.density(members[inside], form[inside]) / slopes[inside]
        return found

    def quantile(self, members: Ints, q: Floats) -> Floats:
        form = self.base.quantile(members, q if self.rises else 1 - q)
        return self._value(self.expression, members, form)

    @cached_property
    def _table(self) -> tuple[Floats, Floats] | None:
        """Each row's values at the nodes of a rule, and their weights."""
        if not self._tabulated or np.isinf(self.axis.high - self.axis.low):
            return None
        assert isinstance(self.base, Stacked)
        forms = np.array([self.base.of(kind).at_scores(SCORES) for kind in self.base.kinds])
        members = np.arange(len(forms))[:, None]
        return self._value(self.expression, members, forms), special.softmax(-(SCORES**2) / 2)

    def mean(self) -> Floats:
        if self._table:
            return self._table[0] @ self._table[1]
        return (self.base if self.expression is FORM else self.careful).mean()

    def sd(self) -> Floats:
        if self._table:
            return np.sqrt((self._table[0] - self.mean()[:, None]) ** 2 @ self._table[1])
        return (self.base if self.expression is FORM else self.careful).sd()


def stacked(laws: list[Law]) -> Stacked:
    return Stacked(replace(laws[0].axis, name=""), laws.__getitem__, np.arange(len(laws)))
