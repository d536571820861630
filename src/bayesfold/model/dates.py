"""Dates in model text. They count days since 1970, and only the text shows which numbers do."""

import ast
import datetime
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from itertools import pairwise
from typing import Any

from bayesfold.errors import ModelError
from bayesfold.model.syntax import Phrase, phrase, statements

EPOCH = datetime.datetime(1970, 1, 1)
DAY = datetime.timedelta(days=1)
_CHOOSING = ("where", "minimum", "maximum")  # functions whose value is one of their arguments


def days_of(moment: datetime.date) -> float:
    """A time that has a zone counts as the same moment in UTC."""
    if not isinstance(moment, datetime.datetime):
        return float((moment - EPOCH.date()).days)
    return (moment - EPOCH.replace(tzinfo=moment.tzinfo and datetime.UTC)) / DAY


def read_date(args: list[ast.expr], at: Phrase) -> float:
    """The value of `date(...)`."""
    word = at.word(args[0]) if len(args) == 1 else None
    if word and word.kind == "text":
        with suppress(ValueError):
            return days_of(datetime.datetime.fromisoformat(word.value))
    raise at.error(
        'date takes one day of the calendar, in quotes and year first: date("2025-03-01") or '
        'date("2025-03-01 14:30"). A column of dates needs no date() around it.'
    )


def dated_names(prior: str, likelihood: str, using: Mapping[str, Any]) -> frozenset[str]:
    """The names that are given in dates, and the columns that are held against one."""
    names = {name for name, value in using.items() if isinstance(value, datetime.date)}
    if not names and "date" not in prior + likelihood:
        return frozenset()
    declared = set(using)
    for line in [*statements(prior, "prior"), *statements(likelihood, "likelihood")]:
        names |= set(_beside_dates(line.phrase, names)) - declared
        targets = {each.value for each in line.targets}
        if _dates_in(line.phrase.tree, line.phrase, names, line.is_random) == 1:
            names |= targets
        declared |= targets
    return frozenset(names)


def is_date(text: str, names: Collection[str]) -> bool:
    """Whether an expression is a date, as `t0 + 7` is and `t1 - t0` is not."""
    if not names and "date" not in text:
        return False
    try:
        parsed = phrase(text)
    except ModelError:  # a bare name that an expression would need backticks for
        return text.partition("[")[0] in names
    return _dates_in(parsed.tree, parsed, names, False) == 1


def _dates_in(node: ast.expr, at: Phrase, names: Collection[str], random: bool) -> float:
    """By how many days it would move if every date moved by one. `random` is a distribution."""

    def count(part: ast.expr) -> float:
        return _dates_in(part, at, names, random)

    match node:
        case ast.Name() if (word := at.word(node)) and word.kind == "name":
            return word.value in names
        case ast.BinOp(left, ast.Add() | ast.Sub() as op, right):
            return count(left) + count(right) * (1 if isinstance(op, ast.Add) else -1)
        case ast.BinOp(left, ast.Div(), right) if at.spelling(right).isdecimal():
            return count(left) / max(float(at.spelling(right)), 1)
        case ast.UnaryOp(ast.USub(), operand):
            return -count(operand)
        case ast.List(parts) | ast.Tuple(parts):
            return 1 in map(count, parts)
        case ast.Call(function, args, keywords):
            name, parts = at.spelling(function), [*args, *(each.value for each in keywords)]
            passed_on = name in _CHOOSING or (random and name[:1].isupper())
            return name == "date" or (passed_on and 1 in map(count, parts))
    return 0


def _beside_dates(at: Phrase, names: Collection[str]) -> Iterator[str]:
    """The names that are compared with a date, or that have one taken from them."""
    for node in ast.walk(at.tree):
        match node:
            case ast.BinOp(left, ast.Sub(), right):
                pairs = [(left, right)]
            case ast.Compare(left, _, rights):
                pairs = [pair for a, b in pairwise([left, *rights]) for pair in ((a, b), (b, a))]
            case _:
                continue
        for one, other in pairs:
            word = at.word(one)
            if word and word.kind == "name" and _dates_in(other, at, names, False) == 1:
                yield word.value
