"""Data files on a cluster: each is read by one worker, by the same code as at home."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from bayesfold.beliefs.hypotheses.hypotheses import Hypotheses
from bayesfold.errors import BayesfoldError, DataError, ModelError
from bayesfold.io.reading.read import Files
from bayesfold.io.sources import Kind, Reading, recorded, sources_of, unseen, with_sources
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


def take_in_on_workers(belief: Kind, files: Files, reading: Reading) -> Kind:
    """As `sources.take_in`, with all the files read at once."""
    if isinstance(belief, Hypotheses):
        raise ModelError("Hypotheses are updated on one machine. Leave out --scheduler.")
    known, new = sources_of(belief), []
    for whole in files.files:
        # The fingerprint also lets a worker tell whether it sees the same file.
        file = unseen(whole, known, reading.repeats)
        assert file.fingerprint is not None
        if file.fingerprint.path is None:
            raise DataError(
                f"{file.name} is a pipe, which workers cannot read. "
                "Write it to a file, or leave out --scheduler."
            )
        batches = replace(files, files=(file,)).batches(belief.ledger.intake.needs)
        if file.seen < file.size and any(batch.size for batch in batches):
            new.append(file)
            known = recorded(known, file, reading.counts)
    if not new:
        return belief
    spread = _OnWorkers(tuple(replace(files, files=(file,)) for file in new))
    after = belief.update(spread, counts=reading.counts, missing=reading.missing)
    return with_sources(after, known)  # type: ignore[no-any-return]


@dataclass(frozen=True)
class _OnWorkers(Spread):
    each: tuple[Files, ...]

    def summarise(self, intake: Intake, counts: Any, missing: str) -> Summary:
        from bayesfold.io.cluster import summarised, task

        return summarised(intake, [task(_of_file, intake, counts, missing, f)() for f in self.each])


def _of_file(intake: Intake, counts: Any, missing: str, files: Files) -> Summary | BayesfoldError:
    [file] = files.files
    if not file.path.is_file():
        return DataError(
            f"A worker has no file {file.path}. Put the data where every worker sees it under "
            "that path, or leave out --scheduler."
        )
    try:
        return intake.summarise(files, counts, missing)
    except BayesfoldError as error:
        return error
