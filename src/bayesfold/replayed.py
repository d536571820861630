"""A lazy sequence that is remembered, and that survives Ctrl-C."""

from collections.abc import Callable, Iterable, Iterator
from itertools import count, islice


class Replayed[Item]:
    """Can be gone through many times. Each item is made when it is first reached.

    An interrupted generator is dead, and would seem to have ended. So `make` is then called again.
    """

    def __init__(self, make: Callable[[], Iterable[Item]]) -> None:
        self._make, self._made = make, list[Item]()
        self._rest: Iterator[Item] | None = None

    def __iter__(self) -> Iterator[Item]:
        for position in count():
            if position == len(self._made):
                rest, self._rest = self._rest or islice(self._make(), position, None), None
                self._made += islice(rest, 1)
                self._rest = rest
            if position == len(self._made):
                return
            yield self._made[position]
