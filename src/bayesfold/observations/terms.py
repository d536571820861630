"""Split an expression into a sum of (function of parameters) x (function of the row) x (rest)."""

import math
from dataclasses import dataclass

from bayesfold.model.expression import ONE, ZERO, Expr, apply, substitute, total, walk
from bayesfold.model.functions import times, where
from bayesfold.model.operations import COMPARISONS

# (function of the row, function of both) -> function of the parameters. ONE marks an absent factor.
Terms = dict[tuple[Expr, Expr], Expr]

MAX_PRODUCTS = 128  # multiplying two sums out past this many terms would not pay
MAX_BRANCHES = 6  # conditions on the row to take apart, one after another


@dataclass(frozen=True)
class Product:
    """`coefficient`, a function of the parameters, times `row`, a function of the row."""

    coefficient: Expr
    row: Expr


@dataclass(frozen=True)
class KeptTerm:
    """The sum of `scales`, times `mixed`, which has to be computed for each point and row."""

    mixed: Expr
    scales: tuple[Product, ...]


def separate(root: Expr) -> Terms:
    done: dict[Expr, Terms] = {}

    def visit(node: Expr) -> Terms:
        if not node.columns:
            return {} if node is ZERO else {(ONE, ONE): node}
        if not node.parameters:
            return {(node, ONE): ONE}
        if node not in done:
            found = _split(node, [visit(arg) for arg in node.args] if node.op in _OPEN else [])
            done[node] = {(ONE, node): ONE} if found is None else found
        return done[node]

    return visit(root)


def is_linear(terms: Terms) -> bool:
    return all(rest is ONE for _, rest in terms)


def is_summable(rest: Expr) -> bool:
    """Whether a term with this mixed factor reduces to running sums."""
    return rest is ONE or (rest.op == "residual" and is_linear(separate(rest.args[0])))


def separate_by_cases(root: Expr) -> Terms:
    """Separate, first taking apart choices such as where(arm == "A", a, b) if that pays.

    It does if it leaves only sums, or sums over the rows on each side of a change point.
    """
    plain = separate(root)
    tests = {n.args[0] for n in walk(root) if n.op == "where" and n.is_mixed and n.args[0].columns}
    if all(is_summable(rest) for _, rest in plain) or not 0 < len(tests) <= MAX_BRANCHES:
        return plain
    cases = separate(_lift(root))
    moving = {name for test in tests for name in test.parameters}
    return cases if all(is_summable(r) or r.parameters <= moving for _, r in cases) else plain


def _lift(root: Expr) -> Expr:
    choices = [
        node for node in walk(root) if node.op == "where" and node.is_mixed and node.args[0].columns
    ]
    if not choices:
        return root
    test = choices[-1].args[0]
    same = [node for node in choices if node.args[0] is test]
    branches = [_lift(substitute(root, {node: node.args[n] for node in same})) for n in (1, 2)]
    return where(test, *branches)


_OPEN = frozenset(["add", "sub", "neg", "mul", "times", "div", "square", "sqrt", "log", "where"])


def _split(node: Expr, parts: list[Terms]) -> Terms | None:
    match node.op:
        case "add":
            return _sum(parts)
        case "sub":
            return _sum([parts[0], _negated(parts[1])])
        case "neg":
            return _negated(parts[0])
        case "where" if not node.args[0].parameters:
            test = apply("!=", node.args[0], 0)
            masks = {(test, ONE): ONE}, {(1 - test, ONE): ONE}
            return _sum([_product(masks[0], parts[1]), _product(masks[1], parts[2])])
        case "where" if node.args[0].is_mixed and all(map(is_tame, parts[1:])):
            test = node.args[0] if node.args[0].op in COMPARISONS else apply("!=", node.args[0], 0)
            return _sum(
                [_product({(ONE, test): ONE}, parts[1]), _product({(ONE, 1 - test): ONE}, parts[2])]
            )
        case "times" if not node.args[0].parameters:
            return _product(*parts)
        case "mul" if min(map(len, parts)) == 1 or len(parts[0]) * len(parts[1]) <= MAX_PRODUCTS:
            return _product(*parts)
        case "div" if factors := _factors(parts[1]):
            return _product(parts[0], {(1 / factors[1], ONE): 1 / factors[0]})
        case "square" if factors := _factors(parts[0]):
            return {(apply("square", factors[1]), ONE): apply("square", factors[0])}
        case "sqrt" if factors := _factors(parts[0]):
            roots = [apply("sqrt", apply("abs", factor)) for factor in factors]
            return {(roots[1], ONE): roots[0]}
        case "log" if factors := _factors(parts[0]):
            return {
                (ONE, ONE): apply("logabs", factors[0]),
                (apply("logabs", factors[1]), ONE): ONE,
            }
    return None


def is_tame(terms: Terms) -> bool:
    """Whether the terms are finite for every valid row, so that a factor of 0 removes them."""
    return all(
        not coefficient.is_number or math.isfinite(coefficient.value)
        for coefficient in terms.values()
    ) and all(rest is ONE or rest.op in (*COMPARISONS, "sub", "mul") for _, rest in terms)


def _factors(terms: Terms) -> tuple[Expr, Expr] | None:
    """(function of parameters, function of the row), if the terms are just their product."""
    if len(terms) != 1 or not is_linear(terms):
        return None
    [((row, _), coefficient)] = terms.items()
    return coefficient, row


def _negated(terms: Terms) -> Terms:
    return {key: -coefficient for key, coefficient in terms.items()}


def _sum(parts: list[Terms]) -> Terms:
    gathered: dict[tuple[Expr, Expr], list[Expr]] = {}
    for terms in parts:
        for key, coefficient in terms.items():
            gathered.setdefault(key, []).append(coefficient)
    return {key: c[0] if len(c) == 1 else total(c) for key, c in gathered.items()}


def _product(first: Terms, second: Terms) -> Terms:
    return _sum(
        [
            {(times(row, other_row), rest * other_rest): coefficient * other}
            for (row, rest), coefficient in first.items()
            for (other_row, other_rest), other in second.items()
        ]
    )
