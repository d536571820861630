"""Syntax trees to expressions, against a list of what is allowed."""

import ast
import datetime
import math
import numbers
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import numpy as np

from bayesfold.errors import suggestion
from bayesfold.model.dates import days_of, read_date
from bayesfold.model.expression import Expr, apply, call, every, number, total
from bayesfold.model.external import UserFunction
from bayesfold.model.syntax import Phrase, Predictor, Word, phrase

MAX_DEPTH = 100  # operations inside one another, with definitions written out
MAX_TERMS = 2_000  # in one sum

FUNCTIONS = {"minimum": 2, "maximum": 2, "where": 3} | dict.fromkeys(
    "exp log log1p expm1 sqrt abs sin cos arctan gamma lgamma logistic logit Phi probit".split(),  # noqa: SIM905
    1,
)
CONSTANTS = {"pi": math.pi, "inf": math.inf}
_RECIPES = {  # for functions that other tools have, whose nearest name here is another function
    "ln": "log(x)",
    "log10": "log(x) / log(10)",
    "log2": "log(x) / log(2)",
    "tan": "sin(x) / cos(x)",
    "tanh": "2 * logistic(2 * x) - 1",
    "sinh": "(exp(x) - exp(-x)) / 2",
    "cosh": "(exp(x) + exp(-x)) / 2",
    "erf": "2 * Phi(sqrt(2) * x) - 1",
    **dict.fromkeys(["qnorm", "ndtri", "inv_Phi"], "probit(p)"),
    "I": "the expression alone, as in x^2",
    "pow": "x ** y",
    "min": "minimum(x, y)",
    "max": "maximum(x, y)",
} | dict.fromkeys(["expit", "sigmoid", "inv_logit"], "logistic(x)")
_BINARY = {ast.Mult: "mul", ast.Div: "div", ast.Pow: "pow"}
_COMPARISONS = {ast.Lt: "<", ast.LtE: "<=", ast.Eq: "==", ast.NotEq: "!="}
_MIRRORED = {ast.Gt: "<", ast.GtE: "<="}


@dataclass
class Scope:
    """What names mean. Subclasses decide about the names that nothing has declared."""

    using: Mapping[str, Any] = field(default_factory=dict)
    known: dict[str, Expr] = field(default_factory=dict)
    vectors: dict[str, tuple[str, ...]] = field(default_factory=dict)  # b -> the labels of b[...]
    constants: set[str] = field(default_factory=set, init=False)  # those that have been used

    def free(self, word: Word, phrase: Phrase) -> Expr:
        hint = suggestion(word.full, self.known) or f" The names here are {self._names()}."
        raise phrase.error(f"{word.spelling} is not defined.{hint}")

    def has_label(self, word: Word, label: str, phrase: Phrase) -> Expr:
        raise phrase.error(f"only a column can be compared with a quoted label, not {word.full}.")

    def _names(self) -> str:
        return ", ".join(list(self.known)[:12]) or "none yet"

    def resolve(self, word: Word, phrase: Phrase) -> Expr:
        for name in (word.full, word.tidy.full):
            if name in self.known:
                return self.known[name]
        if word.value in self.vectors:
            labels = self.vectors[word.value]
            for label in (each for each in labels if isinstance(each, Predictor)):
                if label.is_spelled(word.label or ""):
                    return self.known[f"{word.value}[{label}]"]
            members = [f"{word.value}[{label}]" for label in labels]
            hint = suggestion(word.full, members) or f" Write {members[0]}, for example."
            raise phrase.error(f"{word.spelling} does not name one parameter.{hint}")
        if word.spelling in CONSTANTS and word.full not in self.using:
            self.constants.add(word.full)
            return number(CONSTANTS[word.full])
        value = self.using.get(word.full)
        if value is None:
            return self.free(word, phrase)
        if isinstance(value, datetime.date):
            return number(days_of(value))
        if not isinstance(value, numbers.Real | np.bool_):
            raise phrase.error(
                f"{word.full} stands for a number here, but `using` gives no number."
            )
        return number(float(value))


@dataclass(frozen=True)
class Reader:
    phrase: Phrase
    scope: Scope

    def expression(self, node: ast.expr, depth: int = 0) -> Expr:
        found = None if depth > MAX_DEPTH else self._read(node, depth + 1)
        if found is None or found.depth > MAX_DEPTH or len(found.args) > MAX_TERMS:
            raise self.phrase.error(
                f"the expression is over {MAX_DEPTH} operations deep or {MAX_TERMS:,} terms long. "
                "Simplify it, or pass a function in `using=`."
            )
        return found

    def _read(self, node: ast.expr, depth: int) -> Expr:
        match node:
            case ast.Name():
                return self._word(node)
            case ast.BinOp(op=ast.Add() | ast.Sub()):
                return self._sum(node, depth)
            case ast.BinOp(left, op, right) if type(op) in _BINARY:
                return apply(_BINARY[type(op)], *self._each([left, right], depth))
            case ast.UnaryOp(ast.USub() | ast.UAdd() | ast.Not() as op, operand):
                value = self.expression(operand, depth)
                if isinstance(op, ast.UAdd):
                    return value
                return apply("neg" if isinstance(op, ast.USub) else "not", value)
            case ast.BoolOp(op, values):
                result, *rest = self._each(values, depth)
                for value in rest:
                    result = apply("and" if isinstance(op, ast.And) else "or", result, value)
                return result
            case ast.Compare(left, ops, rights):
                pairs = zip(ops, pairwise([left, *rights]), strict=True)
                return every(self._compare(op, *sides, depth) for op, sides in pairs)
            case ast.Call(ast.Name() as function, args, []):
                return self._call(function, args, depth)
        raise self.phrase.error(
            f"{self.phrase.spelling(node)[:80]} is not allowed in an expression. Use numbers, "
            "names, + - * / **, comparisons and functions; an awkward name goes in `backticks`."
        )

    def _each(self, nodes: list[ast.expr], depth: int) -> list[Expr]:
        return [self.expression(node, depth) for node in nodes]

    def _word(self, node: ast.Name) -> Expr:
        word = self.phrase.words[int(node.id[1:])]
        if word.kind == "text":
            raise self.phrase.error(f"the label {word.spelling} can only follow == or !=.")
        if word.kind == "number":
            return number(float(word.value))
        return self.scope.resolve(word, self.phrase)

    def _sum(self, node: ast.expr, depth: int) -> Expr:
        """Read a chain of + and - in a loop, so that a long regression does not count as deep."""
        chain = []
        while isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):
            chain.append(node)
            node = node.left
        first, *rest = self._each([node] + [link.right for link in reversed(chain)], depth)
        minus = [isinstance(link.op, ast.Sub) for link in reversed(chain)]
        if minus == [True]:
            return first - rest[0]
        return total([first] + [-term if m else term for m, term in zip(minus, rest, strict=True)])

    def _compare(self, op: ast.cmpop, left: ast.expr, right: ast.expr, depth: int) -> Expr:
        name, text = self.phrase.word(left), self.phrase.word(right)
        if name and name.kind == "text":
            name, text = text, name
        if name and text and (name.kind, text.kind) == ("name", "text"):
            if not isinstance(op, ast.Eq | ast.NotEq):
                raise self.phrase.error(f"the label {text.spelling} can only follow == or !=.")
            same = self.scope.has_label(name, text.value, self.phrase)
            return same if isinstance(op, ast.Eq) else 1 - same
        if type(op) in _MIRRORED:
            return apply(_MIRRORED[type(op)], *self._each([right, left], depth))
        return apply(_COMPARISONS[type(op)], *self._each([left, right], depth))

    def _call(self, function: ast.Name, args: list[ast.expr], depth: int) -> Expr:
        name = self.phrase.spelling(function)
        if callable(self.scope.using.get(name)):
            spelled = tuple(self.phrase.spelling(arg) for arg in args)
            return call(
                UserFunction(name, self.scope.using[name], spelled), *self._each(args, depth)
            )
        if name == "date":
            return number(read_date(args, self.phrase))
        if name == "dot":
            return self._dot(args, depth)
        if name in _RECIPES:
            raise self.phrase.error(f"there is no function {name}. Write {_RECIPES[name]}.")
        if name not in FUNCTIONS:
            hint = suggestion(name, [*FUNCTIONS, *self.scope.using])
            remedy = "A distribution follows ~, and your own function goes in `using=`."
            raise self.phrase.error(f"there is no function {name}.{hint or ' ' + remedy}")
        if len(args) != FUNCTIONS[name]:
            raise self.phrase.error(f"{name} takes {FUNCTIONS[name]} argument(s), not {len(args)}.")
        return apply(name, *self._each(args, depth))

    def _dot(self, args: list[ast.expr], depth: int) -> Expr:
        word = self.phrase.word(args[0]) if len(args) == 1 else None
        if word is None or word.full not in self.scope.vectors:
            raise self.phrase.error("dot takes coefficients declared as b{x1, x2} ~ ...: dot(b).")
        return total(
            self.scope.known[f"{word.value}[{label}]"] * self._predictor(label, word.value, depth)
            for label in self.scope.vectors[word.value]
        )

    def _predictor(self, label: str, name: str, depth: int) -> Expr:
        if not isinstance(label, Predictor):
            return self.scope.resolve(Word("name", label, None, f"`{label}`"), self.phrase)
        parsed = replace(phrase(label), place=f"{self.phrase.place}, in {name}[{label[:80]}]")
        return Reader(parsed, self.scope).expression(parsed.tree, depth)
