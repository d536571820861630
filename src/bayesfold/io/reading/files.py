"""One data file as bytes: where they are, which of them count, and whether they changed."""

import gzip
import io
import os
import shutil
import sys
import tempfile
import weakref
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any, cast

from bayesfold.errors import DataError
from bayesfold.io.reading.fingerprints import Fingerprint, digests

GZIP_MAGIC = b"\x1f\x8b"


@dataclass(frozen=True)
class DataFile:
    """A file to read. With a `fingerprint`, exactly the bytes that it describes are read.

    `name` is for messages.
    `begins_with` is the longest earlier file whose bytes are the first of this one, or all of it.
    """

    name: str
    path: Path
    fingerprint: Fingerprint | None = None
    begins_with: Fingerprint | None = None
    _stamp: tuple[int, ...] = ()
    _spool: _Spool | None = None

    @classmethod
    def at(cls, path: str | os.PathLike[str]) -> DataFile:
        """Find the file. Standard input ("-") and other pipes are read to their end now."""
        name = "standard input" if path == "-" else os.fspath(path)
        with explained(name):
            if path == "-":
                if sys.stdin is None:
                    raise DataError("Standard input is closed. Name a file in place of -.")
                spool = _Spool(sys.stdin.buffer)
            else:
                # Unlike Path's own, this expanduser allows ~$book.xlsx.
                location = Path(os.path.expanduser(path))
                with location.open("rb") as file:
                    if location.is_file():
                        return cls(name, location.resolve())
                    spool = _Spool(file)
        return cls(name, spool.path, _spool=spool)

    def pinned(self, earlier: Sequence[Fingerprint] = ()) -> DataFile:
        """Fingerprint the file as it is now. Rows appended from now on are not read.

        The same pass over its bytes compares it with all the `earlier` files.
        """
        with explained(self.name):
            stamp = _stamp(self.path)
            size = self.path.stat().st_size
            sizes = sorted({size, *(each.size for each in earlier if each.size < size)})
            starts = dict(digests(self.path, sizes))
        fingerprint = Fingerprint(None if self._spool else str(self.path), size, starts[size])
        found = [each for each in earlier if starts.get(each.size) == each.sha256]
        longest = max(reversed(found), key=lambda each: each.size, default=None)
        return replace(self, fingerprint=fingerprint, begins_with=longest, _stamp=stamp)

    @property
    def size(self) -> int:
        """How many bytes count."""
        with explained(self.name):
            return self.fingerprint.size if self.fingerprint else self.path.stat().st_size

    @contextmanager
    def open(self, size: int | None = None) -> Iterator[Stream]:
        """Open the bytes that count, or the first `size` of them."""
        with explained(self.name), self.path.open("rb", buffering=0) as file:
            start = _Start(file, self.size if size is None else size)
            with io.BufferedReader(start) as stored:
                packed = stored.peek().startswith(GZIP_MAGIC)
                content = cast(IO[bytes], gzip.GzipFile(fileobj=stored)) if packed else stored
                yield Stream(content, packed, start)

    def changed(self) -> bool:
        """Tell whether a pinned file has been written to since."""
        with explained(self.name):
            return self.fingerprint is not None and _stamp(self.path) != self._stamp

    def refuse_if_rewritten(self) -> None:
        """Raise unless a pinned file still starts with the bytes that were fingerprinted."""
        pin = self.fingerprint
        if pin and self.changed() and (pin.size, pin.sha256) not in digests(self.path, [pin.size]):
            raise DataError(
                f"{self.name} was rewritten while it was being read. Try again once it is complete."
            )


@dataclass(frozen=True)
class Stream:
    """An open file. `content` is already unpacked where the file is `packed` with gzip."""

    content: IO[bytes]
    packed: bool
    _start: _Start

    @property
    def done(self) -> float:
        """The fraction read so far."""
        return 1 - self._start.left / max(self._start.size, 1)


class _Start(io.RawIOBase):
    """The first `size` bytes of a file, however long it grows."""

    def __init__(self, file: io.FileIO, size: int) -> None:
        self.file, self.size, self.left = file, size, size

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self.file.readinto(memoryview(buffer)[: self.left]) or 0
        self.left -= count
        return count


class _Spool:
    """A pipe's bytes on disk, where they can be read twice. Deleted with the last reference."""

    def __init__(self, pipe: IO[bytes]) -> None:
        with tempfile.NamedTemporaryFile(prefix="bayesfold-", delete=False) as copy:
            self.path = Path(copy.name)
            weakref.finalize(self, self.path.unlink, missing_ok=True)
            shutil.copyfileobj(pipe, copy)


def _stamp(path: Path) -> tuple[int, ...]:
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@contextmanager
def explained(name: str) -> Iterator[None]:
    try:
        yield
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise DataError(f"{name} is a damaged gzip file: {error}. Get a whole copy.") from None
    except OSError as error:
        raise DataError(f"Cannot read {name}: {error.strerror}. Check the path.") from None
