"""What every benchmark shares: the clock, and the form of a result."""

import itertools
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

WINDOW, PATIENCE = 1.0, 3.0  # seconds: calls are repeated for the first, never past the second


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


def timed_calls(
    work: Callable[[Any], Any], inputs: Iterable[Any], repeats: int = 3
) -> list[tuple[float, Any]]:
    """The seconds and the result of a call on each of the first few `inputs`, made untimed."""
    calls, spent = [], 0.0
    for each in inputs:
        start = time.perf_counter()
        value = work(each)
        calls.append((time.perf_counter() - start, value))
        spent += calls[-1][0]
        if spent >= (WINDOW if len(calls) >= repeats else PATIENCE):
            break
    return calls


def middle[Call](calls: Iterable[Call], key: Any = 0) -> Call:
    """The call whose seconds, at `key`, are the median. Of two, the quicker."""
    ordered = sorted(calls, key=itemgetter(key))
    return ordered[(len(ordered) - 1) // 2]


def median_call(work: Callable[[], Any], repeats: int = 3) -> tuple[float, Any]:
    """The seconds that the median call takes, and what the last one returned."""
    last = [None]

    def keep(_: int) -> None:
        last[0] = work()

    return middle(timed_calls(keep, itertools.count(), repeats))[0], last[0]


def median_time(work: Callable[[], object], repeats: int = 5) -> float:
    return median_call(work, repeats)[0]


def show(results: Iterable[Result]) -> None:
    for each in results:
        figures = f"{each.ours:.3g} {each.unit} against {each.theirs:.3g} ({each.peer})"
        goal = f", goal {each.goal:g}x {each.verdict}" if each.goal else ""
        print(f"{each.workload}: {figures}: {each.ratio:.3g}x{goal}", flush=True)
