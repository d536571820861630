"""A name for each statistic that says which function of the row it sums.

A summary's layout follows the way a release splits the likelihood, but a sum of log(y) means the
same in every release. So saved statistics are found by these names, never by their position.
"""

import dataclasses
import hashlib
import json
from collections import Counter
from collections.abc import Sequence
from typing import Any

from bayesfold.model.expression import Expr, walk
from bayesfold.model.external import UserFunction

DIGITS = 12  # a computed constant's last digits differ between machines
LONGEST = 120  # shared parts can make a text exponentially long, so longer ones are hashed
COMMUTATIVE = ("add", "mul")


def name_of(function: Expr) -> str:
    """The same text in every process, such as ``log("y")``."""
    names: dict[Expr, str] = {}
    for node in walk(function):
        if not node.args:
            names[node] = f"{node.value:.{DIGITS}g}" if node.is_number else json.dumps(node.value)
            continue
        parts = [names[arg] for arg in node.args]
        head = _called(node.value) if node.op == "call" else node.op
        text = f"{head}({', '.join(sorted(parts) if node.op in COMMUTATIVE else parts)})"
        short = len(text) <= LONGEST
        names[node] = text if short else "#" + hashlib.sha256(text.encode()).hexdigest()[:32]
    return names[function]


def names_of(statistics: Sequence[tuple[Expr, ...]]) -> list[str]:
    """Name statistics of one or more functions each. Unequal ones that read alike get numbers."""
    names, seen = {}, Counter[str]()
    for functions in dict.fromkeys(statistics):
        name = "; ".join(map(name_of, functions))
        seen[name] += 1
        names[functions] = name if seen[name] == 1 else f"{name} #{seen[name]}"
    return [names[functions] for functions in statistics]


def _called(function: Any) -> str:
    if isinstance(function, UserFunction):
        return f"using {function.name}"
    if isinstance(function, str | int):
        return str(function)
    if dataclasses.is_dataclass(function):
        parts = [getattr(function, each.name) for each in dataclasses.fields(function)]
        # A SciPy object is the user's to supply, and its class is SciPy's to rename.
        own = [p for p in parts if isinstance(p, str | int) or hasattr(p, "__name__")]
        return f"[{' '.join(map(_called, own))}]"
    return str(getattr(function, "__name__", type(function).__name__)).lstrip("_")
