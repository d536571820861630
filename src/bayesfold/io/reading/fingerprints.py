"""What a belief remembers of a file, so that it never takes the same rows in twice."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from bayesfold.io.reading.traces import Trace

HASH_BYTES = 1 << 20  # read at a time: small enough to stay in the cache


@dataclass(frozen=True)
class Fingerprint:
    """A file's resolved path (None for a pipe), its length in bytes and their SHA-256.

    Once it has been read, `trace` has its rows, from the `sheet` that was named. Format 1 kept no
    trace. `partly` says that only some of the rows were taken in.
    """

    path: str | None
    size: int
    sha256: str
    sheet: str | None = None
    trace: Trace | None = None
    partly: bool = False

    @property
    def name(self) -> str:
        return self.path or "a pipe"


def digests(path: Path, sizes: Iterable[int]) -> Iterator[tuple[int, str]]:
    """Yield each of the rising `sizes` with the SHA-256 of so many bytes, in one pass."""
    state = hashlib.sha256()
    with path.open("rb") as file:
        for size in sizes:
            while piece := file.read(min(size - file.tell(), HASH_BYTES)):
                state.update(piece)
            yield size, state.hexdigest()
