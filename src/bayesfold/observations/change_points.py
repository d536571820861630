"""Sums over the rows on each side of a change point, from running sums in the rows' order.

With `where(t < t0, a, b)` the rows must be kept, but a point then costs the same however many
there are, if each side alone would reduce to statistics.
"""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from bayesfold.arrays import Floats
from bayesfold.model.expression import ONE, ZERO, Expr, call, number, substitute, total, walk
from bayesfold.model.functions import maximum, minimum, times
from bayesfold.model.program import evaluate
from bayesfold.observations.terms import KeptTerm, is_summable, separate

MAX_TESTS = 3  # each doubles the number of cases


@dataclass(frozen=True)
class Threshold:
    """A test that holds where `row` is `below` the `point`, or else above it.

    `ties` says whether a row that equals the point counts as below.
    """

    row: Expr
    point: Expr
    below: bool
    ties: bool


def thresholds(root: Expr) -> dict[Expr, Threshold]:
    """The comparisons in `root` of a function of the row with a function of the parameters."""
    found = {}
    for node in walk(root):
        if node.op in ("<", "<=") and node.is_mixed:
            terms = separate(node.args[0] - node.args[1])
            rest = terms.pop((ONE, ONE), ZERO)
            if len(terms) == 1:
                [((row, mixed), slope)] = terms.items()
                if mixed is ONE and slope.is_number and abs(slope.value) == 1:
                    below = slope is ONE
                    found[node] = Threshold(row, -slope * rest, below, below == (node.op == "<="))
    return found


@dataclass(frozen=True, eq=False)
class _Rank:
    """How many of the sorted `keys` lie below a point."""

    keys: Floats
    ties: bool

    def __call__(self, point: Any) -> Any:
        return np.searchsorted(self.keys, point, "right" if self.ties else "left") * 1.0

    def partial(self, position: int, *arguments: Expr) -> Expr:
        return ZERO


@dataclass(frozen=True, eq=False)
class _Running:
    """A running sum, read at a rank."""

    sums: Floats

    def __call__(self, rank: Any) -> Any:
        return self.sums[np.asarray(rank, dtype=int)]


def running_terms(term: KeptTerm, rows: Mapping[str, Floats], counts: Floats) -> list[Expr] | None:
    """Terms that add up to the sum of `term` over the rows. None if it has no such form."""
    tests = thresholds(term.mixed)
    if len({test.row for test in tests.values()}) != 1 or len(tests) > MAX_TESTS:
        return None
    cases = {
        sides: separate(substitute(term.mixed, dict(zip(tests, map(number, sides), strict=True))))
        for sides in itertools.product((False, True), repeat=len(tests))
    }
    if not all(is_summable(rest) for terms in cases.values() for _, rest in terms):
        return None
    keys = evaluate(next(iter(tests.values())).row, rows)
    order = np.argsort(keys, kind="stable")
    rows, counts = {name: x[order] for name, x in rows.items()}, counts[order]
    ranks = [(call(_Rank(keys[order], t.ties), t.point), t.below) for t in tests.values()]
    found = []
    for sides, terms in cases.items():
        starts = [rank for (rank, below), side in zip(ranks, sides, strict=True) if below != side]
        ends = [rank for rank, _ in ranks if rank not in starts]
        for ((row, rest), factor), scale in itertools.product(terms.items(), term.scales):
            weights = counts * evaluate(times(scale.row, row), rows)
            for coefficient, values in _expanded(rest, rows, 0 if ends else -1):
                if not np.isfinite(values := weights * values).all():
                    return None
                product = coefficient * factor * scale.coefficient
                found += [times(each, product) for each in _between(values, starts, ends)]
    return found


def _expanded(rest: Expr, rows: Mapping[str, Floats], origin: int) -> Iterator[tuple[Expr, Any]]:
    """`rest` as products of a coefficient and rows. A square is centred on the row `origin`."""
    if rest is ONE:
        yield ONE, 1.0
        return
    linear = separate(rest.args[0])
    intercept = linear.pop((ONE, ONE), ZERO)
    slopes = [(slope, evaluate(row, rows)) for (row, _), slope in linear.items()]
    parts = [(total([intercept, *(slope * x[origin] for slope, x in slopes)]), 1.0)]
    parts += [(slope, x - x[origin]) for slope, x in slopes]
    for (m, (a, x)), (n, (b, y)) in itertools.combinations_with_replacement(enumerate(parts), 2):
        yield a * b, x * y * (1 if m == n else 2)


def _between(values: Floats, starts: list[Expr], ends: list[Expr]) -> list[Expr]:
    """Terms for the sum from the last of `starts` to the first of `ends`.

    A sum that reaches either end runs from there, so that the other side's rows cost it no digits.
    """
    if not ends:
        return [
            call(_Running(np.append(np.cumsum(values[::-1])[::-1], 0)), reduce(maximum, starts))
        ]
    running, end = _Running(np.append(0, np.cumsum(values))), reduce(minimum, ends)
    if not starts:
        return [call(running, end)]
    start = reduce(maximum, starts)
    return [times(start < end, call(running, end)), times(start < end, -call(running, start))]
