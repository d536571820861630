"""What every benchmark shares: the clock, and the form of a result."""

import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

WINDOW, PATIENCE = (
    1.0,
    3.0,
)  # seconds: a measurement is repeated for the first, never past the second


@dataclass(frozen=True)
class Result:
    """Ours against a peer's, where less is better. The goal is met if theirs / ours reaches it."""

    workload: str
    ours: float
    peer: str
    theirs: float
    goal: float | None = None
    unit: str = "s"

    @property
    def ratio(self) -> float:
        return self.theirs / self.ours

    @property
    def verdict(self) -> str:
        return "" if self.goal is None else "met" if self.ratio >= self.goal else "MISSED"


def quickest(work: Callable[[], Any], repeats: int = 3) -> tuple[float, Any]:
    """The seconds that the quickest of a few calls takes, and what it returned."""
    best, spent, calls = (math.inf, None), 0.0, 0
    while spent < WINDOW or (calls < repeats and spent < PATIENCE):
        start = time.perf_counter()
        value = work()
        seconds = time.perf_counter() - start
        best, spent, calls = (
            min(best, (seconds, value), key=itemgetter(0)),
            spent + seconds,
            calls + 1,
        )
    return best


def fastest(work: Callable[[], object], repeats: int = 5) -> float:
    return quickest(work, repeats)[0]


def show(results: Iterable[Result]) -> None:
    for each in results:
        figures = f"{each.ours:.3g} {each.unit} against {each.theirs:.3g} ({each.peer})"
        goal = f", goal {each.goal:g}x {each.verdict}" if each.goal else ""
        print(f"{each.workload}: {figures}: {each.ratio:.3g}x{goal}", flush=True)
