"""Replace a file so that it is always either the old one or the new one, whole."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bayesfold.errors import DataError


def located(path: str | os.PathLike[str]) -> Path:
    """The file that a name stands for, through any symbolic links."""
    if not isinstance(path, str | os.PathLike) or path == "" or "\0" in os.fspath(path):
        raise DataError(f"A file's path is needed, not {path!r:.60}.")
    return Path(os.path.realpath(os.path.expanduser(path)))


@contextmanager
def locked(path: str | os.PathLike[str]) -> Iterator[None]:
    """Wait until no one else is changing the file. The system frees the lock of a dead process."""
    from filelock import FileLock

    target = located(path)
    with writing(path):
        target.parent.stat()  # the lock would create a mistyped folder
        name = target.with_name(f".{target.name}.lock")
        # The lock stays behind, so it is open to all. One that is not has to make way.
        if name.exists() and not os.access(name, os.R_OK | os.W_OK):
            name.unlink(missing_ok=True)
        lock = FileLock(name, mode=0o666, is_singleton=True)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def replace_file(
    path: str | os.PathLike[str], pieces: Iterable[bytes], locked: bool = True
) -> None:
    """Write beside the file, flush to the disk, then rename."""
    target = located(path)
    # Under a lock one name will do, so that what a killed process left is cleared by the next.
    draft = target.with_name(f".{target.name}.{'new' if locked else os.getpid()}")
    with writing(path):
        draft.unlink(missing_ok=True)
        try:
            with draft.open("xb") as file:
                if target.exists():
                    _take_permissions(target, draft)
                file.writelines(pieces)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    # This makes the rename outlast a power cut. It has happened, so a failure here is no error.
    with suppress(OSError):
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def _take_permissions(old: Path, new: Path) -> None:
    old.open("r+b").close()  # a rename would get round a read-only file
    status = old.stat()
    # Members may keep a file's group, but only an administrator can keep another's ownership.
    with suppress(OSError, AttributeError):
        os.chown(new, -1, status.st_gid)
        os.chown(new, status.st_uid, -1)
    shutil.copymode(old, new)


@contextmanager
def writing(path: str | os.PathLike[str]) -> Iterator[None]:
    """Turn the system's refusal into one that names the file."""
    try:
        yield
    except OSError as error:
        raise DataError(
            f"Cannot write {os.fspath(path)}: {error.strerror or error}. Nothing was saved. "
            "Check the path, its permissions and the free space."
        ) from None
