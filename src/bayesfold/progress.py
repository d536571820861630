"""A progress bar for long work, on standard error. Silent for short work and in pipes."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

QUIET_SECONDS = 1.0  # shorter work is over before a bar could be read


@contextmanager
def progress(description: str) -> Iterator[Callable[[float | None], None]]:
    """Yield a function that reports the fraction done, or None where that is unknown."""
    started = time.monotonic()
    show: Callable[[float | None], None] | None = None

    def report(fraction: float | None) -> None:
        nonlocal show
        if show is None and time.monotonic() - started > QUIET_SECONDS:
            show = _open_bar(description, stack)
        if show is not None:
            show(fraction)

    with ExitStack() as stack:
        yield report


def _open_bar(description: str, stack: ExitStack) -> Callable[[float | None], None]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    console = Console(stderr=True)
    watched = console.is_jupyter or (sys.stderr.isatty() and sys.stdout.isatty())
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
    bar = Progress(*columns, console=console, transient=True, disable=not watched)
    if watched:
        stack.enter_context(bar)
    task = bar.add_task(description, total=None)
    return lambda done: bar.update(task, total=None if done is None else 1, completed=done)
