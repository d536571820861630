"""MvNormal as a chain of Normals, each given those before it, and LKJ as partial correlations."""

import ast
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

from bayesfold.model.builder import Builder
from bayesfold.model.distributions import Distribution, Modified, Plain, plain
from bayesfold.model.expression import ONE, ZERO, Expr, number, parameter, total
from bayesfold.model.functions import sqrt
from bayesfold.model.supports import Support
from bayesfold.model.syntax import Statement, statements

MAX_VARIABLES = 10  # in one MvNormal, which then has 45 correlations


@dataclass(frozen=True)
class Stretched(Modified):
    """A distribution on 0 to 1, stretched to run from -1 to 1."""

    base: Plain

    @property
    def name(self) -> str:
        return "LKJ"

    @property
    def support(self) -> Support:
        return Support(number(-1), ONE, open_low=True, open_high=True)

    def log_inside(self, x: Expr) -> Expr:
        return self.base.log_inside((x + 1) / 2) - math.log(2)

    def log_tail_inside(self, x: Expr, upper: bool) -> Expr:
        return self.base.log_tail_inside((x + 1) / 2, upper)

    def quantile(self, q: Expr) -> Expr | None:
        found = self.base.quantile(q)
        return found and 2 * found - 1

    def mean(self) -> Expr:
        return ZERO

    def variance(self) -> Expr:
        return 1 / (2 * self.base.arguments[0] + 1)


def correlated_names(*texts: tuple[str, str]) -> dict[str, tuple[str, ...]]:
    """From each plain name that stands for correlations, to the variables that they are between.

    Each text comes with the name of its section. LKJ needs this before its MvNormal is read.
    """
    found = {}
    for text, section in texts:
        for statement in statements(text, section) if "MvNormal" in str(text) else ():
            call, phrase = statement.phrase.tree, statement.phrase
            if statement.others and isinstance(call, ast.Call):
                for node in [*call.args, *(keyword.value for keyword in call.keywords)]:
                    if word := phrase.word(node):
                        found[word.full] = tuple(each.value for each in statement.targets)
    return found


def _partial_name(matrix: str, names: Sequence[str], first: int, second: int) -> str:
    given = f" | {', '.join(names[:first])}" if first else ""
    return f"{matrix}[{names[first]}, {names[second]}{given}]"


def partial_correlations(matrix: str, names: Sequence[str], eta: Expr) -> dict[str, Distribution]:
    """The independent parameters of LKJ: Lewandowski, Kurowicka and Joe's (2009) C-vine."""
    shapes = [eta + (len(names) - 2 - first) / 2 for first in range(len(names))]
    return {
        _partial_name(matrix, names, first, second): Stretched(plain("Beta", *[shapes[first]] * 2))
        for first, second in combinations(range(len(names)), 2)
    }


def _factor(partials: Mapping[tuple[int, int], Expr], size: int) -> list[list[Expr]]:
    """The rows of the correlation matrix's Cholesky factor, up to the diagonal."""
    rows = []
    for second in range(size):
        row, left = [], ONE
        for partial in (partials[first, second] for first in range(second)):
            row.append(partial * left)
            left = left * sqrt((1 - partial) * (1 + partial))
        rows.append([*row, left])
    return rows


def _partials(matrix: str, names: Sequence[str]) -> dict[tuple[int, int], Expr]:
    pairs = combinations(range(len(names)), 2)
    return {pair: parameter(_partial_name(matrix, names, *pair)) for pair in pairs}


def correlations(matrix: str, names: Sequence[str]) -> dict[str, Expr]:
    """`R[u, v]` and `R[v, u]` for each pair, in terms of the partial correlations."""
    rows = _factor(_partials(matrix, names), len(names))
    found: dict[str, Expr] = {}
    for (one, first), (other, second) in combinations(zip(names, rows, strict=True), 2):
        value = total(a * b for a, b in zip(first, second, strict=False))
        found |= {f"{matrix}[{one}, {other}]": value, f"{matrix}[{other}, {one}]": value}
    return found


def chain(
    statement: Statement, builder: Builder, values: Sequence[Expr]
) -> list[tuple[Plain, Plain]]:
    """For each of an MvNormal's `values`: its law given the earlier ones, and its law alone."""
    phrase, names = statement.phrase, [each.value for each in statement.targets]
    usage = "u, v ~ MvNormal([mean_u, mean_v], [sd_u, sd_v], corr)"
    if builder.name_of(phrase.tree) != "MvNormal" or not statement.is_random:
        raise phrase.error(f"only MvNormal describes several names at once, as in {usage}.")
    given = builder.arguments(phrase.tree)
    means, sds = (builder.expressions(given[key]) for key in ("means", "sds"))
    if not len(means) == len(sds) == len(set(names)) == len(names) <= MAX_VARIABLES:
        raise phrase.error(
            f"MvNormal takes a mean and an sd for each of up to {MAX_VARIABLES} names: {usage}."
        )
    partials = _partials(builder.name_of(given["corr"]), names)
    if not all(each.value in builder.reader.scope.known for each in partials.values()):
        if len(names) > 2:
            raise phrase.error(
                f"the correlations of {len(names)} names need a matrix of their own. "
                "Write R ~ LKJ(2) in the prior, and give R as corr."
            )
        partials = {(0, 1): builder.reader.expression(given["corr"])}
    scores: list[Expr] = []
    laws = []
    for value, mean, sd, row in zip(values, means, sds, _factor(partials, len(names)), strict=True):
        centre = mean + total(sd * a * score for a, score in zip(row, scores, strict=False))
        scores.append((value - centre) / (sd * row[-1]))
        laws.append((plain("Normal", centre, sd * row[-1]), plain("Normal", mean, sd)))
    return laws
