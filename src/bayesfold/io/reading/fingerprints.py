"""What a belief remembers of a file, so that it never takes the same rows in twice."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

HASH_BYTES = 1 << 20  # read at a time: small enough to stay in the cache


@dataclass(frozen=True)
class Fingerprint:
    """A file's resolved path (None for a pipe), its length in bytes and their SHA-256.

    `counts` is the column that said how often each row was seen, if it was taken in with one.
    """

    path: str | None
    size: int
    sha256: str
    counts: str | None = None

    def same_bytes(self, other: "Fingerprint") -> bool:
        """Tell whether two files have the same content, whatever their names."""
        return (self.size, self.sha256) == (other.size, other.sha256)


def digests(path: Path, sizes: Iterable[int]) -> Iterator[tuple[int, str]]:
    """Yield each of the rising `sizes` with the SHA-256 of so many bytes, in one pass."""
    state = hashlib.sha256()
    with path.open("rb") as file:
        for size in sizes:
            while piece := file.read(min(size - file.tell(), HASH_BYTES)):
                state.update(piece)
            yield size, state.hexdigest()


def digest(path: Path, size: int) -> str:
    """Return the SHA-256 of a file's first `size` bytes, in hexadecimal."""
    return dict(digests(path, [size]))[size]
