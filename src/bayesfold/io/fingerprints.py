"""What a belief remembers of a file, so that it never takes the same rows in twice."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

HASH_BYTES = 1 << 20  # read at a time: small enough to stay in the cache


@dataclass(frozen=True)
class Fingerprint:
    """A file's resolved path (None for a pipe), its length in bytes and their SHA-256."""

    path: str | None
    size: int
    sha256: str

    def same_bytes(self, other: "Fingerprint") -> bool:
        """Tell whether two files have the same content, whatever their names."""
        return (self.size, self.sha256) == (other.size, other.sha256)

    def extends(self, earlier: "Fingerprint") -> bool:
        """Tell whether this is the earlier file with more appended. Reads the file's start."""
        return (
            self.path is not None
            and self.path == earlier.path
            and self.size > earlier.size
            and digest(Path(self.path), earlier.size) == earlier.sha256
        )


def digest(path: Path, size: int) -> str:
    """Return the SHA-256 of a file's first `size` bytes, in hexadecimal."""
    state = hashlib.sha256()
    with path.open("rb") as file:
        while piece := file.read(min(size, HASH_BYTES)):
            state.update(piece)
            size -= len(piece)
    return state.hexdigest()
