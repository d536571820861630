"""The expression graph: immutable nodes, shared when equal, simplified as they are built.

The simplifications keep logarithms exact far into the tails: log(logistic(x)) never passes
through a probability that has rounded to 0 or 1.
"""

import math
import operator
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache, reduce
from typing import Any

import numpy as np

from bayesfold.model.operations import KERNELS, Kernel

_NO_NAMES: frozenset[str] = frozenset()
_NODES: weakref.WeakValueDictionary[object, Expr] = weakref.WeakValueDictionary()
_NODES_LOCK = threading.Lock()


class Expr:
    """A node. Equal expressions are one object, so `is` compares them.

    `op` is "number", "parameter" or "column" for a leaf, "call" for a function held in `value`,
    and otherwise a key of `KERNELS`.
    """

    __slots__ = ("__weakref__", "args", "columns", "depth", "op", "parameters", "value")
    op: str
    args: tuple[Expr, ...]
    value: Any
    parameters: frozenset[str]
    columns: frozenset[str]
    depth: int

    def __new__(cls, op: str, args: tuple[Expr, ...] = (), value: Any = None) -> Expr:
        key = (op, args, value)
        node = _NODES.get(key)
        if node is not None:
            return node
        node = object.__new__(cls)
        parameters = frozenset([value]) if op == "parameter" else _NO_NAMES
        columns = frozenset([value]) if op == "column" else _NO_NAMES
        depth = 0
        for arg in args:
            if arg.parameters:
                parameters = parameters | arg.parameters if parameters else arg.parameters
            if arg.columns:
                columns = columns | arg.columns if columns else arg.columns
            if arg.depth >= depth:
                depth = arg.depth + 1
        node.op, node.args, node.value = key
        node.parameters, node.columns, node.depth = parameters, columns, depth
        with _NODES_LOCK:
            return _NODES.setdefault(key, node)

    def __reduce__(self) -> tuple[Any, ...]:
        return Expr, (self.op, self.args, self.value)

    def __repr__(self) -> str:
        if not self.args:
            return repr(self.value) if self.is_number else str(self.value)
        name = getattr(self.value, "__name__", "call") if self.op == "call" else self.op
        return f"{name}({', '.join(map(repr, self.args))})"

    @property
    def is_number(self) -> bool:
        return self.op == "number"

    @property
    def is_mixed(self) -> bool:
        """Whether it depends on both the parameters and the row."""
        return bool(self.parameters and self.columns)

    def __add__(self, other: Operand) -> Expr:
        return apply("add", self, other)

    def __radd__(self, other: Operand) -> Expr:
        return apply("add", other, self)

    def __sub__(self, other: Operand) -> Expr:
        return apply("sub", self, other)

    def __rsub__(self, other: Operand) -> Expr:
        return apply("sub", other, self)

    def __mul__(self, other: Operand) -> Expr:
        return apply("mul", self, other)

    def __rmul__(self, other: Operand) -> Expr:
        return apply("mul", other, self)

    def __truediv__(self, other: Operand) -> Expr:
        return apply("div", self, other)

    def __rtruediv__(self, other: Operand) -> Expr:
        return apply("div", other, self)

    def __pow__(self, other: Operand) -> Expr:
        return apply("pow", self, other)

    def __neg__(self) -> Expr:
        return apply("neg", self)

    def __lt__(self, other: Operand) -> Expr:
        return apply("<", self, other)

    def __le__(self, other: Operand) -> Expr:
        return apply("<=", self, other)

    def __gt__(self, other: Operand) -> Expr:
        return apply("<", other, self)

    def __ge__(self, other: Operand) -> Expr:
        return apply("<=", other, self)


Operand = Expr | float


def number(value: Operand) -> Expr:
    return value if isinstance(value, Expr) else _number(float(value) + 0.0)


@lru_cache(maxsize=256)  # formulas use the same few numbers again and again
def _number(value: float) -> Expr:
    return Expr("number", (), value)


def parameter(name: str) -> Expr:
    return Expr("parameter", (), name)


def column(name: str) -> Expr:
    return Expr("column", (), name)


ZERO, ONE, INFINITY, MINUS_INFINITY = (number(x) for x in (0, 1, math.inf, -math.inf))


def apply(op: str, *operands: Operand) -> Expr:
    """Return the node for `op`, simplified."""
    args = tuple([a if isinstance(a, Expr) else number(a) for a in operands])
    for arg in args:
        if arg.op != "number":
            rule = _RULES.get(op)
            return (rule and rule(*args)) or Expr(op, args)
    if op in _ARITHMETIC:  # Python's floats are quicker, and never raise on these
        return number(reduce(_ARITHMETIC[op], [arg.value for arg in args]))
    return _fold(KERNELS[op], args)


def call(function: Kernel, *operands: Operand) -> Expr:
    """Return a node that applies an elementwise function of arrays."""
    args = tuple([number(a) for a in operands])
    if all(arg.is_number for arg in args):
        return _fold(function, args)
    return Expr("call", args, function)


def total(terms: Iterable[Operand]) -> Expr:
    return apply("add", ZERO, *terms)


def every(conditions: Iterable[Expr]) -> Expr:
    """Return 1 where all of the 0/1 conditions hold."""
    result = ONE
    for condition in conditions:
        result = result * condition
    return result


def rebuild(node: Expr, args: Iterable[Expr]) -> Expr:
    """Return the same operation on other arguments."""
    return call(node.value, *args) if node.op == "call" else apply(node.op, *args)


def walk(*roots: Expr) -> list[Expr]:
    """Each node once, after its arguments."""
    done: dict[Expr, None] = {}
    _visit(roots, done)
    return list(done)


def _visit(nodes: tuple[Expr, ...], done: dict[Expr, None]) -> None:
    for node in nodes:
        if node not in done:
            if node.args:
                _visit(node.args, done)
            done[node] = None


def summands(node: Expr) -> list[Expr]:
    """The terms of a log density, whose sizes set its rounding error."""
    if node.op == "where" and node.args[2].is_number:
        return summands(node.args[1])
    if node.op in ("add", "sub"):
        return [term for arg in node.args for term in summands(arg)]
    return [node]


def substitute(root: Expr, replacements: Mapping[Expr, Expr]) -> Expr:
    """Replace nodes, all at once, and simplify what changed."""
    if not replacements:
        return root
    done = dict(replacements)

    def visit(node: Expr) -> Expr:
        if node not in done:
            args = tuple([visit(arg) for arg in node.args])
            done[node] = node if args == node.args else rebuild(node, args)
        return done[node]

    return visit(root)


def _fold(function: Kernel, args: tuple[Expr, ...]) -> Expr:
    with np.errstate(all="ignore"):
        return number(float(function(*[np.float64(arg.value) for arg in args])))


def _add(*args: Expr) -> Expr:
    flat = [term for arg in args for term in (arg.args if arg.op == "add" else (arg,))]
    constant = sum([term.value for term in flat if term.op == "number"])
    terms = [term for term in flat if term.op != "number"] + [number(constant)] * (constant != 0)
    return terms[0] if len(terms) == 1 else Expr("add", tuple(terms))


def _sub(a: Expr, b: Expr) -> Expr | None:
    if b.is_number:
        return a + -float(b.value)
    if a is ZERO:
        return -b
    if a is ONE and b.op in ("logistic", "Phi"):
        return apply(b.op, -b.args[0])
    return None


def _mul(a: Expr, b: Expr) -> Expr | None:
    if b.is_number:
        a, b = b, a
    if not a.is_number:
        return apply("square", a) if a is b else None
    if b.op == "mul" and b.args[0].is_number:
        return a * b.args[0] * b.args[1]
    if a is ZERO or a is ONE:
        return ZERO if a is ZERO else b
    return -b if a.value == -1 else Expr("mul", (a, b))


def _div(a: Expr, b: Expr) -> Expr | None:
    if b is ONE:
        return a
    if b.op == "add" and b.args[1:] == (ONE,) and b.args[0].op == "exp":
        exponent = b.args[0].args[0]
        if a is ONE or a is b.args[0]:
            return apply("logistic", -exponent if a is ONE else exponent)
    return None


def _pow(a: Expr, b: Expr) -> Expr | None:
    if b.is_number and b.value in (1, 2, 0.5):
        return a if b is ONE else apply("square" if b.value == 2 else "sqrt", a)
    return None


def _log(x: Expr) -> Expr | None:
    if x.op == "exp":
        return x.args[0]
    if x.op == "logistic":
        return -apply("softplus", -x.args[0])
    if x.op == "Phi":
        return apply("log_Phi", x.args[0])
    if x.op == "sub" and x.args[0] is ONE:
        return apply("log1m", x.args[1])
    return None


def _log1m(x: Expr) -> Expr | None:
    if x.op == "exp":
        return apply("log1mexp", x.args[0])
    if x.op in ("logistic", "Phi"):
        return apply("log", 1 - x)
    if x.op == "sub" and x.args[0] is ONE:
        return apply("log", x.args[1])
    return None


def _where(condition: Expr, a: Expr, b: Expr) -> Expr | None:
    if condition.is_number:
        return a if condition.value else b
    return a if a is b else None


_ARITHMETIC = {"add": operator.add, "sub": operator.sub, "mul": operator.mul}
_RULES: dict[str, Callable[..., Expr | None]] = {
    "add": _add,
    "sub": _sub,
    "mul": _mul,
    "div": _div,
    "pow": _pow,
    "log": _log,
    "log1m": _log1m,
    "logit": lambda x: x.args[0] if x.op == "logistic" else None,
    "where": _where,
    "logabs": lambda x: _log(x) if x.op in ("exp", "logistic", "Phi") else None,
    "probit": lambda x: x.args[0] if x.op == "Phi" else None,
    "neg": lambda x: x.args[0] if x.op == "neg" else None,
    "times": lambda a, b: a * b if a.is_number or b is ONE else None,
    "<=": lambda a, b: ONE if a is MINUS_INFINITY or b is INFINITY else None,
    "maximum": lambda a, b: a if b is MINUS_INFINITY else None,
    "minimum": lambda a, b: a if b is INFINITY else None,
}
