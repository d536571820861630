"""Fingerprints, appended rows, and files that change while they are read."""

import gc
import gzip
import hashlib
import io

import polars as pl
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
    assert pinned(path.with_name("copy"), b"y\n1\n").fingerprint.same_bytes(old)
    for name, content, start in [
        ("log", b"y\n1\n2\n", old),
        ("other", b"y\n1\n2\n", old),
        ("log", b"y\n3\n2\n", None),
        ("log", b"y\n", None),
    ]:
        file = pinned(path.with_name(name), content).pinned([old])
        assert file.begins_with == start
        assert not file.fingerprint.same_bytes(old)


@pytest.mark.parametrize(
    ("old", "added", "expected"),
    [
        (b"Title\nx,y\n0,1\n", b"0,2\n0,3", {4: 2, 5: 3}),
        (b"x,y\r\n0,1", b"\r\n0,2\r\n", {3: 2}),
        (b"x,y\r\n0,1\r", b"\n0,2\r\n", {3: 2}),
        (b'x,y\n"a\nb",1\n', b"c,2\n", {4: 2}),
        (b"y\n", b"2\n", {2: 2}),
        (b"", b"y\n2\n", {2: 2}),
        (b"y\n1", b"\n", {}),
        (b"y\n1", b"", {}),
        (b'{"y": 1}\n', b'{"y": 2}\n', {2: 2}),
        (gzip.compress(b"y\n1\n", mtime=0), gzip.compress(b"2\n", mtime=0), {3: 2}),
    ],
)
def test_only_appended_rows_are_read(path, old, added, expected):
    assert rows(pinned(path, old + added).after(len(old))) == expected


def test_appended_rows_in_another_encoding(path):
    file = pinned(path, "y\n1\n2\n".encode("utf-16"))
    assert rows(file.after(len("y\n1\n".encode("utf-16"))), "utf-16") == {3: 2}


def test_an_extended_last_line_is_refused(path):
    with pytest.raises(DataError, match="line 2 has been extended"):
        rows(pinned(path, b"y\n12\n3\n").after(3))


def test_new_rows_need_a_longer_text_file(path):
    with pytest.raises(DataError, match="shorter"):
        pinned(path, b"y\n1\n").after(5)
    pl.DataFrame({"y": [1]}).write_parquet(path)
    with pytest.raises(DataError, match="not a text file"):
        rows(DataFile.at(path).after(10))


def test_rows_written_after_the_fingerprint_wait_for_the_next_read(path):
    file = pinned(path, b"y\n1\n")
    later = pinned(path, b"y\n1\n2\n")
    assert rows(file) == {2: 1}
    assert rows(later.after(file.fingerprint.size)) == {3: 2}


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
    with pytest.raises(DataError, match="standard input is a pipe"):
        file.after(2)
    copy = file.path
    del file
    gc.collect()
    assert not copy.exists()
