"""Data files on a cluster: each is read by one worker, by the same code as at home."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from bayesfold.beliefs.hypotheses.hypotheses import Hypotheses
from bayesfold.errors import BayesfoldError, DataError, ModelError
from bayesfold.io.reading.read import Files
from bayesfold.io.reading.traces import Reading
from bayesfold.io.sources import Part, counted, screened
from bayesfold.observations.batches import Needs
from bayesfold.observations.intake import Intake, Spread
from bayesfold.observations.summary import Summary

CONNECT_SECONDS = 5  # a scheduler that is up answers at once


@contextmanager
def connected(address: str) -> Iterator[None]:
    """Make the scheduler at `address` the one that Dask uses, for as long as rows are needed."""
    try:
        from distributed import Client
    except ImportError:
        raise DataError("--scheduler needs Dask. Install bayesfold[dask].") from None
    try:
        client = Client(address, timeout=CONNECT_SECONDS)
    except (OSError, ValueError) as error:
        raise DataError(
            f"--scheduler {address}: {str(error).rstrip('.')}. Give the address that the "
            "scheduler prints when it starts, as tcp://HOST:PORT."
        ) from None
    with client:
        if not client.nthreads():
            raise DataError(f"--scheduler {address} has no workers. Start one with dask worker.")
        yield


def take_in_on_workers(belief: Any, files: Files, counts: Any, missing: str) -> Any:
    """As `sources.take_in`. The workers trace all the files, and then summarise the new rows."""
    if isinstance(belief, Hypotheses):
        raise ModelError("Hypotheses are updated on one machine. Leave out --scheduler.")
    with counted(belief, files, counts) as (column, sources):
        parts, sources = screened(belief, files, column, sources, _traced)
    if not parts:
        return belief
    # The counts are settled, so none means none.
    after = belief.update(_OnWorkers(parts), counts=column or False, missing=missing)
    return after.with_sources(sources)


def _traced(parts: Sequence[Part], needs: Needs) -> Iterator[Reading | None]:
    from bayesfold.io.cluster import in_turn, task

    for part in parts:
        if part.file.fingerprint and part.file.fingerprint.path is None:
            raise DataError(
                f"{part.file.name} is a pipe, which workers cannot read. "
                "Write it to a file, or leave out --scheduler."
            )
    return in_turn([task(_on_worker, part, partial(part.traced, needs))() for part in parts])


@dataclass(frozen=True)
class _OnWorkers(Spread):
    parts: Sequence[Part]

    def summarise(self, intake: Intake, counts: Any, missing: str) -> Summary:
        from bayesfold.io.cluster import summarised, task

        works = [(part, partial(intake.summarise, part, counts, missing)) for part in self.parts]
        return summarised(intake, [task(_on_worker, *work)() for work in works])


def _on_worker(part: Part, work: Callable[[], Any]) -> Any:
    """A refusal travels as a value. The file's fingerprint tells whether it is the same here."""
    if not part.file.path.is_file():
        return DataError(
            f"A worker has no file {part.file.path}. Put the data where every worker sees it "
            "under that path, or leave out --scheduler."
        )
    try:
        return work()
    except BayesfoldError as error:
        return error
