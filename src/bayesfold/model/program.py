"""Evaluation: expressions as a flat list of NumPy calls."""

from collections.abc import Callable, Mapping
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np

from bayesfold.model.expression import Expr, walk
from bayesfold.model.operations import KERNELS, Kernel
from bayesfold.threads import silently

Values = Mapping[str, Any]  # a parameter's or column's name, to its array

# glibc hands large freed blocks back to the system, so each temporary array would fault its pages
# in afresh, at ten times the cost of the arithmetic. Freeing one larger block raises that limit.
np.empty(2**21)


class Program:
    """Computes several expressions together, each shared node once.

    With `in_place`, a step overwrites an intermediate result that nothing needs again. That is
    valid only where all intermediate results have one shape, as they do in a tile.
    """

    def __init__(self, *outputs: Expr, in_place: bool = False) -> None:
        self._source = outputs, in_place
        nodes = walk(*outputs)
        slot = {node: position for position, node in enumerate(nodes)}
        last_use = {arg: node for node in nodes for arg in node.args}
        for output in outputs:
            last_use.pop(output, None)
        self._blank: list[Any] = [np.float64(n.value) if n.is_number else None for n in nodes]
        self._inputs = [(slot[n], n.value) for n in nodes if n.op in ("parameter", "column")]
        self._outputs = [slot[output] for output in outputs]
        self._steps: list[tuple[int, Kernel, Callable[..., Any], list[int], int | None]] = []
        for node in nodes:
            if not node.args:
                continue
            kernel = node.value if node.op == "call" else KERNELS[node.op]
            if node.op == "add" and len(node.args) == 2:
                kernel = np.add
            spent = [arg for arg in node.args if arg.args and last_use.get(arg) is node]
            spare = None
            if in_place and isinstance(kernel, np.ufunc):
                spare = next((slot[arg] for arg in spent if arg.op != "call"), None)
            args = [slot[arg] for arg in node.args]
            fetch = itemgetter(*args) if len(args) > 1 else itemgetter(slice(args[0], args[0] + 1))
            self._steps.append((slot[node], kernel, fetch, [slot[a] for a in spent], spare))

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(Program, in_place=self._source[1]), self._source[0]

    def single(self) -> Program:
        """A twin whose numbers do not promote single precision to double."""
        twin = Program(*self._source[0])
        twin._blank = [x if x is None else np.float32(x) for x in twin._blank]
        return twin

    def __len__(self) -> int:
        return len(self._steps)

    def __call__(self, values: Values) -> list[Any]:
        """Return one array or scalar for each output. Infinities and NaNs pass in silence."""
        return silently(self._run, values)

    def _run(self, values: Values) -> list[Any]:
        slots = self._blank.copy()
        for position, name in self._inputs:
            slots[position] = values[name]
        for position, kernel, fetch, spent, spare in self._steps:
            if spare is None:
                slots[position] = kernel(*fetch(slots))
            else:
                slots[position] = kernel(*fetch(slots), out=slots[spare])
            for arg in spent:
                slots[arg] = None
        return [slots[position] for position in self._outputs]


def evaluate(expression: Expr, values: Values) -> Any:
    """Compute one expression, once."""
    return Program(expression)(values)[0]
