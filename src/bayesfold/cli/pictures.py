"""The `plot` command: any kind of plot, with its options as the shell spells them."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from bayesfold.beliefs.belief import Belief
from bayesfold.cli.destinations import draw
from bayesfold.errors import BayesfoldError, ModelError

WITHOUT_ROWS = ("marginal", "joint", "slices", "path")
_SPELLINGS = (
    (r"span=\(low, high\)", "--span LOW,HIGH"),
    (r"given=\{'([^']*)'[^}]*\}", r"--given \1=VALUE"),
    (r"\bdata=", "DATA"),
    (r'\b(kind|along|given|pooled)=(?:"(\w+)")?', r"--\1 \2"),
    (r" ([.,:]) ", r"\1 "),
)


def plot_options(span: str | None, given: Sequence[str], **others: Any) -> dict[str, Any]:
    """Those that were set, as `plot` takes them in Python."""
    columns: dict[str, list[Any]] = {}
    for name, sign, value in (each.partition("=") for each in given):
        if not sign:
            raise ModelError(f"--given {name}: write COLUMN=VALUE.")
        columns.setdefault(name.strip(), []).append(_value(value))
    others["given"] = {name: x if len(x) > 1 else x[0] for name, x in columns.items()} or None
    others["span"] = span and [*map(_value, span.split(","))]
    return {name: x for name, x in others.items() if x is not None and x is not False}


def _value(text: str) -> Any:
    with suppress(ValueError):
        return float(text)
    return text


def picture(
    belief: Any,
    path: str | None,
    names: Sequence[str],
    options: Mapping[str, Any],
    rows: Mapping[str, Any],
) -> None:
    """The `rows` are drawn too, where the plot has a place for them."""
    from bayesfold.report.forests import lone_leaf

    kind = options.get("kind")
    still = isinstance(belief, Belief) and not belief.model.prior.moving
    forest = still and len(names) == 1 and lone_leaf(belief, names[0]) is not None
    takes_rows = forest if kind in (None, "forest") else kind not in WITHOUT_ROWS
    takes_rows = kind == "curve" or (takes_rows and "given" not in options)
    try:
        draw(belief, path, *names, **options, **(rows if takes_rows else {}))
    except BayesfoldError as error:
        message = str(error)
        for pattern, spelling in _SPELLINGS:
            message = re.sub(pattern, spelling, message)
        raise type(error)(message) from None
