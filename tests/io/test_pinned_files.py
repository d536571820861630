"""Fingerprints, and files that change while they are read."""

import gc
import hashlib
import io

import pytest

from bayesfold.errors import DataError
from bayesfold.io.reading import text
from bayesfold.io.reading.files import DataFile
from bayesfold.io.reading.fingerprints import Fingerprint
from bayesfold.io.reading.read import Files
from bayesfold.observations.batches import Needs


@pytest.fixture(params=[3, 1000])
def path(request, tmp_path, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_CHARACTERS", request.param)
    return tmp_path / "log"


def pinned(path, content):
    path.write_bytes(content)
    return DataFile.at(path).pinned()


def rows(file, encoding="utf-8"):
    """Return each line's number with its value."""
    return {
        int(batch.place(row).split()[-1]): value
        for batch in Files((file,), encoding).batches(Needs(numbers=("y",)))
        for row, value in enumerate(batch.numbers["y"])
    }


def test_fingerprints_tell_copies_from_appended_rows(path):
    old = pinned(path, b"y\n1\n").fingerprint
    assert old == Fingerprint(str(path.resolve()), 4, hashlib.sha256(b"y\n1\n").hexdigest())
    for name, content, start in [
        ("copy", b"y\n1\n", old),
        ("log", b"y\n1\n2\n", old),
        ("other", b"y\n1\n2\n", old),
        ("log", b"y\n3\n2\n", None),
        ("log", b"y\n", None),
    ]:
        file = pinned(path.with_name(name), content).pinned([old])
        assert file.begins_with == start


def test_rows_written_after_the_fingerprint_wait_for_the_next_read(path):
    file = pinned(path, b"y\n1\n")
    later = pinned(path, b"y\n1\n2\n")
    assert rows(file) == {2: 1}
    assert rows(later) == {2: 1, 3: 2}


@pytest.mark.parametrize(
    ("now", "message"),
    [(b"y\n12\n", "line 2 was still being written"), (b"y\n7\n8\n", "rewritten")],
)
def test_a_file_that_no_longer_matches_its_fingerprint_is_refused(path, now, message):
    file = pinned(path, b"y\n1")
    path.write_bytes(now)
    with pytest.raises(DataError, match=message):
        rows(file)


def test_standard_input(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"y\n1\n")))
    file = DataFile.at("-").pinned()
    assert file.fingerprint == Fingerprint(None, 4, hashlib.sha256(b"y\n1\n").hexdigest())
    assert rows(file) == rows(file) == {2: 1}
    copy = file.path
    del file
    gc.collect()
    assert not copy.exists()
