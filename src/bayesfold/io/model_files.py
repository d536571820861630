"""Model files: TOML with a prior and a likelihood, or with a table of hypotheses."""

import io
import os
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from bayesfold.beliefs.belief import Belief
from bayesfold.beliefs.hypotheses.hypotheses import Hypotheses
from bayesfold.errors import BayesfoldError, DataError, ModelError, suggestion
from bayesfold.io.reading.files import explained
from bayesfold.io.saving.atomic import located
from bayesfold.io.saving.container import MAGIC
from bayesfold.io.saving.store import load

MAX_BYTES = 4 << 20  # room for thousands of hypotheses, and a data file is not read whole
EXAMPLE = 'prior = "p ~ Beta(1, 1)" and, on the next line, likelihood = "y ~ Bernoulli(p)"'


def open_source(name: str, tol: float | None = None) -> Any:
    """The belief in a model file or a saved file."""
    with explained(name), open(os.path.expanduser(name), "rb") as file:
        data = file.read(MAX_BYTES + 1)
    if data.startswith(MAGIC):
        if not located(name).is_file():
            raise DataError(f"{name} is a pipe, and a saved belief is read from a file. Name one.")
        return load(name, tol=tol)
    with _placed(name):
        table = _parsed(data)
        return _hypotheses(table, tol) if "hypotheses" in table else _belief(table, tol)


@contextmanager
def _placed(place: str) -> Iterator[None]:
    try:
        yield
    except BayesfoldError as error:
        message = str(error).replace("pass normalize=True", "put normalize = true at the top")
        raise type(error)(f"{place}: {message}") from None


def _parsed(data: bytes) -> dict[str, Any]:
    problem = f"it is over {MAX_BYTES >> 20} MB"
    try:
        if len(data) <= MAX_BYTES:
            return tomllib.loads(io.TextIOWrapper(io.BytesIO(data), "utf-8-sig").read())
    except UnicodeDecodeError:
        problem = "it is not UTF-8 text"
    except (ValueError, RecursionError) as error:
        problem = f"as TOML, {error}"
    raise ModelError(
        f"this is neither a saved belief nor a model file ({problem}). A model file is UTF-8 and "
        f'holds, for example, {EXAMPLE}. Text of several lines goes between """.'
    )


def _only(table: Mapping[str, Any], *keys: str) -> None:
    for key in (key for key in table if key not in keys):
        hint = suggestion(key, keys) or f" The keys are: {', '.join(keys)}."
        raise ModelError(f"{key!r} is not a key here.{hint}")


def _text(table: Mapping[str, Any], key: str) -> str:
    """A text, or a list of its lines."""
    if key not in table:
        raise ModelError(f"there is no {key}. Write, for example, {EXAMPLE}.")
    lines = table[key] if isinstance(table[key], list) else [table[key]]
    if not all(isinstance(line, str) for line in lines):
        raise ModelError(f"{key} must be text in quotes, such as {EXAMPLE}.")
    return "\n".join(lines)


def _belief(table: Mapping[str, Any], tol: float | None) -> Belief:
    _only(table, "prior", "likelihood", "hypotheses")
    likelihood = _text(table, "likelihood") if "likelihood" in table else None
    return Belief(_text(table, "prior"), likelihood, tol=tol)


def _hypotheses(table: Mapping[str, Any], tol: float | None) -> Hypotheses:
    _only(table, "hypotheses", "column", "normalize")
    entries, normalize = table["hypotheses"], table.get("normalize", False)
    if not isinstance(normalize, bool):
        raise ModelError("normalize must be true or false, without quotes.")
    if not entries or not isinstance(entries, dict):
        raise ModelError("give each hypothesis a section, headed [hypotheses.NAME].")
    chances, models = {}, {}
    for name, entry in entries.items():
        with _placed(f"hypothesis {name!r}"):
            chances[name], models[name] = _hypothesis(entry, tol)
    unstated = [name for name, chance in chances.items() if chance is None]
    if 0 < len(unstated) < len(chances):
        raise ModelError(
            f"hypothesis {unstated[0]!r} has no probability. Give every hypothesis one or, to "
            "make them equally likely, none."
        )
    column = _text(table, "column") if "column" in table else None
    return Hypotheses(unstated or chances, models, normalize=normalize, column=column)


def _hypothesis(entry: Any, tol: float | None) -> tuple[Any, Belief | dict[str, Any]]:
    """Its probability, if it states one, and its model."""
    if not isinstance(entry, dict):
        raise ModelError("give it a section, headed [hypotheses.NAME], that holds its likelihood.")
    _only(entry, "probability", "prior", "likelihood")
    if type(entry.get("prior")) in (int, float):
        raise ModelError(
            f"write probability = {entry['prior']}. Its prior is for its own parameters, if any."
        )
    if not isinstance(entry.get("likelihood"), dict):
        prior = _text(entry, "prior") if "prior" in entry else ""
        return entry.get("probability"), Belief(prior, _text(entry, "likelihood"), tol=tol)
    if "prior" in entry:
        raise ModelError("a table of outcomes has no parameters. Leave its prior out.")
    return entry.get("probability"), entry["likelihood"]
