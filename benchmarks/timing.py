"""What every benchmark shares: the clock, and the form of a result."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

PATIENCE = 3.0  # seconds after which a measurement is not repeated again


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


def fastest(work: Callable[[], object], repeats: int = 5) -> float:
    """The seconds that the quickest of a few calls takes."""
    times: list[float] = []
    while len(times) < repeats and sum(times) < PATIENCE:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def show(results: Iterable[Result]) -> None:
    for each in results:
        figures = f"{each.ours:.3g} {each.unit} against {each.theirs:.3g} ({each.peer})"
        goal = f", goal {each.goal:g}x {each.verdict}" if each.goal else ""
        print(f"{each.workload}: {figures}: {each.ratio:.3g}x{goal}", flush=True)
