"""Model text to syntax trees. Nothing here, or anywhere, evaluates the text as Python.

Every name, number and label is swapped for a placeholder before `ast` sees the line, so `lambda`
is an ordinary name and a label in brackets may hold anything.
"""

import ast
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from bayesfold.errors import ModelError
from bayesfold.model.spellings import MIXED_MODEL

MAX_CHARACTERS = 100_000  # the longest published models we know take under 2,000
MAX_BRACKETS = 40

_TOKEN = re.compile(
    r"""(?P<comment>\#[^\n]*)
    | (?P<text>"[^"\n]*"|'[^'\n]*')
    | (?P<number>(?:[0-9]+(?:_[0-9]+)*\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)
    | (?P<name>[^\W\d]\w*|`[^`\n]+`) (?:\[(?P<label>(?:[^\[\]\n]|\[[^\[\]\n]*\])*)\])?
    | (?P<end>[\n;])
    | (?P<space>[^\S\n]+)
    | (?P<symbol>.)""",
    re.VERBOSE,
)
_SYMBOLS = frozenset("+-*/^()[]{},:<>=!~.")
_STATEMENT = re.compile(
    r"\s*(_\d+(?:\s*,\s*_\d+)*)\s*(?:\{([^{}]*)\})?\s*(~|=(?!=))(.*)", re.DOTALL
)
_GROUP_TERM = re.compile(r"[\w .+*-]+")  # what comes before the bar in a formula's (1 + x | g)
_PLACEHOLDER = re.compile(r"_(\d+)")


@dataclass(frozen=True)
class Word:
    """A name with its label in brackets, if any; a number; or a quoted text."""

    kind: Literal["name", "number", "text"]
    value: str
    label: str | None
    spelling: str

    @property
    def full(self) -> str:
        return self.value if self.label is None else f"{self.value}[{self.label}]"

    @property
    def parts(self) -> tuple[str, ...]:
        """What commas separate in the brackets, outside backticks."""
        inside = "" if self.label is None else self.spelling[:-1].partition(self.value)[2]
        found = re.findall(r"(?:`[^`]*`|[^,])+", inside.partition("[")[2])
        return tuple(clean_label(part.strip().strip("`")) for part in found)

    @property
    def tidy(self) -> Word:
        """With one space after each comma in the brackets."""
        return self if self.label is None else replace(self, label=", ".join(self.parts))


@dataclass(frozen=True)
class Phrase:
    """One expression. `place` is words such as "prior, line 2"."""

    place: str
    source: str
    tree: ast.expr
    words: list[Word]

    def word(self, node: ast.AST | str | None) -> Word | None:
        name = node.id if isinstance(node, ast.Name) else node
        return self.words[int(name[1:])] if isinstance(name, str) else None

    def spelling(self, node: ast.expr) -> str:
        """A part of the expression, as it was typed."""
        part = self.source[node.col_offset : node.end_col_offset]
        return _PLACEHOLDER.sub(lambda found: self.words[int(found[1])].spelling, part)

    def error(self, problem: str) -> ModelError:
        return ModelError(f"{self.place}: {problem}")


@dataclass(frozen=True)
class Statement:
    """`target ~ phrase` or `target = phrase`. `members` lists the names in `b{x1, x2}`.

    In `u, v ~ phrase`, the names after the first are `others`.
    """

    target: Word
    members: tuple[str, ...]
    is_random: bool
    phrase: Phrase
    others: tuple[Word, ...] = ()

    @property
    def targets(self) -> tuple[Word, ...]:
        return self.target, *self.others


class Predictor(str):
    """An expression in the braces of `b{x, x^2}`. Any other member is the name of a column."""

    def is_spelled(self, text: str) -> bool:
        """Whether `text` is this expression, but for its spaces and its sign for a power."""
        ours, theirs = (re.sub(r"[\s`]", "", x).replace("**", "^") for x in (self, text))
        return ours == theirs


def clean_label(text: str) -> str:
    """Labels that differ only in padding or Unicode form are the same label."""
    return unicodedata.normalize("NFC", text.strip())


def quoted(name: str) -> str:
    """A name as model text must spell it."""
    plain = re.fullmatch(r"[^\W\d]\w*(\[.*\])?", name) and name not in ("and", "or", "not")
    return name if plain or isinstance(name, Predictor) else f"`{name}`"


def statements(text: str, section: str) -> Iterator[Statement]:
    for place, source, words in _lines(text, section):
        found = _STATEMENT.fullmatch(source)
        names = [words[int(n)].tidy for n in _PLACEHOLDER.findall(found[1] if found else "")]
        if not found or any(each.kind != "name" for each in names):
            raise ModelError(f"{place}: expected `name ~ Family(...)` or `name = expression`.")
        members = () if found[2] is None else _members(found[2], words, place)
        phrase = _parse(place, found[4], words)
        yield Statement(names[0], members, found[3] == "~", phrase, tuple(names[1:]))


def phrase(text: str) -> Phrase:
    """Parse a lone expression, such as an event."""
    lines = list(_lines(text, "expression"))
    if len(lines) != 1:
        raise ModelError(f"Expected one expression, such as 'a > b', but got {text[:80]!r}.")
    return _parse(repr(text[:80]), lines[0][1], lines[0][2])


def _lines(text: str, section: str) -> Iterator[tuple[str, str, list[Word]]]:
    if not isinstance(text, str):
        raise ModelError(f"The {section} must be text, not {type(text).__name__}.")
    if len(text) > MAX_CHARACTERS:
        raise ModelError(
            f"The {section} has {len(text):,} characters, and the limit is {MAX_CHARACTERS:,}. "
            "Move long lists of numbers into `using=` or into columns."
        )
    line = first_line = 1
    depth, source, after_word = 0, "", False
    words: list[Word] = []
    for token in _TOKEN.finditer(text + "\n"):
        piece, kind = token[0], token.lastgroup
        place = f"{section}, line {first_line}"
        if kind == "end":
            line += piece == "\n"
            if depth <= 0:
                if source.strip():
                    yield place, source, words
                depth, source, words, first_line = 0, "", [], line
            piece = " "
        elif kind in ("comment", "space"):
            piece = " "
        elif kind == "symbol":
            depth += (piece in "([{") - (piece in ")]}")
            if piece == "|" and _GROUP_TERM.fullmatch(text[: token.start()].rpartition("(")[2]):
                raise ModelError(f"{place}: write `or` in place of '|' for logic. {MIXED_MODEL}")
            _check_symbol(piece, depth, place)
            piece = "**" if piece == "^" else piece
        elif after_word:
            raise ModelError(f"{place}: an operator, such as *, is missing before {piece}.")
        elif piece not in ("and", "or", "not"):
            words.append(_word(token))
            piece = f"_{len(words) - 1}"
        after_word = kind not in ("end", "comment", "space", "symbol")
        source += piece
    if depth > 0:
        raise ModelError(f"{section}, line {first_line}: a bracket is opened but never closed.")


def _check_symbol(symbol: str, depth: int, place: str) -> None:
    if word := {"&": "and", "|": "or"}.get(symbol):
        raise ModelError(f"{place}: write `{word}` in place of {symbol!r}.")
    if symbol not in _SYMBOLS:
        raise ModelError(
            f"{place}: {symbol!r} is not allowed here. "
            "Put an awkward column name in `backticks`, and a label in straight quotes."
        )
    if depth > MAX_BRACKETS:
        raise ModelError(f"{place}: brackets nest over {MAX_BRACKETS} deep. Split the line.")


def _word(token: re.Match[str]) -> Word:
    if token["number"]:
        return Word("number", token[0], None, token[0])
    if token["text"]:
        return Word("text", clean_label(token[0][1:-1]), None, token[0])
    label = token["label"] and clean_label(token["label"].strip().strip("`"))
    return Word("name", token["name"].strip("`"), label, token[0])


def _members(source: str, words: list[Word], place: str) -> tuple[str, ...]:
    """Expand `x1, x2`, `x1...x20` and expressions."""
    names: list[str] = []
    for item in _items(source):
        found = re.fullmatch(r"\s*_(\d+)\s*(?:\.\.\.?\s*_(\d+)\s*)?", item)
        ends = [words[int(group)] for group in found.groups() if group] if found else []
        numbered = [re.fullmatch(r"(.*?)([0-9]{1,4})", end.value) for end in ends]
        match [end.kind for end in ends], numbered:
            case ["name"], _:
                names.append(ends[0].value)
            case ["name", "name"], [re.Match() as first, re.Match() as last] if first[1] == last[1]:
                span = range(int(first[2]), int(last[2]) + 1)
                names += [f"{first[1]}{n:0{len(first[2])}}" for n in span]
            case _ if item.strip() and "..." not in item and ":" not in item:
                parsed = _parse(place, item, words)
                typed = " ".join(parsed.source.replace("**", "^").split())
                names.append(
                    Predictor(_PLACEHOLDER.sub(lambda n: words[int(n[1])].spelling, typed))
                )
            case _:
                names.clear()
                break
    if not names:
        raise ModelError(
            f"{place}: list columns in the braces, as b{{age, dose}} or b{{x1...x9}}, "
            "or expressions, as b{x, x^2, dose * age}."
        )
    return tuple(names)


def _items(source: str) -> list[str]:
    """What commas separate, outside brackets."""
    items: list[str] = []
    for piece in source.split(","):
        unclosed = items and items[-1].count("(") > items[-1].count(")")
        items.append(f"{items.pop()},{piece}" if unclosed else piece)
    return items


def _parse(place: str, source: str, words: list[Word]) -> Phrase:
    source = source.strip()
    try:
        return Phrase(place, source, ast.parse(source, mode="eval").body, words)
    except RecursionError, MemoryError:
        raise ModelError(f"{place}: the expression is too long. Split it over lines.") from None
    except SyntaxError:
        typed = _PLACEHOLDER.sub(lambda found: words[int(found[1])].spelling, source)
        raise ModelError(
            f"{place}: cannot read {typed[:80]!r}. Check its brackets, commas and operators; "
            "equality is ==, and a name with spaces goes in `backticks`."
        ) from None
