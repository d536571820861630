"""Delimited text as people save it: read right, or refused by name."""

import csv
import gzip
import io
import random

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from bayesfold.errors import DataError
from bayesfold.io.reading import text
from bayesfold.io.reading.read import read
from bayesfold.observations.batches import Needs

NAN = np.nan


@pytest.fixture(params=[7, text.BLOCK_CHARACTERS], ids=["tiny blocks", "one block"])
def _any_blocks(request, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_CHARACTERS", request.param)


@pytest.fixture
def batches(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def batches(content, numbers=("y",), labels=(), name="d.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return list(read(name, **options).batches(Needs(numbers, labels)))

    return batches


def numbers(batches, name="y"):
    return [value for batch in batches for value in batch.numbers[name]]


def labels(batches, name="arm"):
    return [label for batch in batches for label in batch.labels[name]]


def lines(batches):
    return [int(batch.place(row).split()[-1]) for batch in batches for row in range(batch.size)]


@pytest.mark.usefixtures("_any_blocks")
@pytest.mark.parametrize(
    ("content", "expected_lines"),
    [
        ("arm,y\nA,1.5\nB,2\n", [2, 3]),
        ("arm,y\r\nA,1.5\r\nB,2", [2, 3]),
        ("arm,y\rA,1.5\rB,2\r", [2, 3]),
        ("\ufeffarm\ty\nA\t1.5\nB\t2\n", [2, 3]),
        ("arm|y\nA|1.5\nB|2\n", [2, 3]),
        ("sep=;\narm;y\nA;1,5\nB;2\n", [3, 4]),
        (' ARM , "Y"\n A , 1.5 \n "B",2\n', [2, 3]),
        ('"arm","y"\n"A","1.5"\n"B","2"\n', [2, 3]),
        ('Trial "7, of 2024\n\narm,y\n\nA,1.5\n,\n , \nB,2\n\n\n', [5, 8]),
        (",arm,y,\n0,A,1.5,\n1,B,2,\n", [2, 3]),
        ("arm,y\nA,1.5,\nB,2,,\n", [2, 3]),
        ("arm,y,note\nA,1.5\nB,2,fine\n", [2, 3]),
        ("arm,y\nA,1.5\narm,y\nB,2\n", [2, 4]),
        ('arm,"a\nnote",y\nA,"one,\n\n""two""",1.5\nB,,2\n', [3, 6]),
        ('arm,y,part\nA,1.5,5" nail\nB,2,6" nail\n', [2, 3]),
        ("id,arm,y,x,x\n#1,A,1.5,0,0\n#2,B,2,0,0\n", [2, 3]),
        (gzip.compress(b"arm,y\nA,1.5\nB,2\n", mtime=0), [2, 3]),
    ],
)
def test_layout_changes_nothing(batches, content, expected_lines):
    found = batches(content, labels=("arm",))
    assert numbers(found) == [1.5, 2]
    assert labels(found) == ["A", "B"]
    assert lines(found) == expected_lines


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("y\n\n1\n\n2\n\n\n", [1, NAN, 2]),
        ('y\n""\n1\n""\n', [NAN, 1, NAN]),
        ("y\n1,5\n2\n1,234\n", [1.5, 2, 1.234]),
        ("y\n1.234\n2\n", [1.234, 2]),
        ("Y\nday,y\n1,5\n", [5]),
        ("y\nTRUE\nno\nYes\nfalse\n1\n", [1, 0, 1, 0, 1]),
        ("x,y\n1,NA\n2,nan\n3,\n4,#N/A\n5,7\n", [NAN, NAN, NAN, NAN, 7]),
        ("y\n\u22121.5\n+2\n1E3\n.5\n", [-1.5, 2, 1000, 0.5]),
        ('x,y\n1,"1,234.5"\n2,"1,234"\n', [1234.5, 1234]),
        ("x;y\n1;1.234,5\n2;1.234\n", [1234.5, 1234]),
        ("x;y\n1;1,234\n2;5,678\n", [1.234, 5.678]),
        ("x;y\n1;1.234\n2;0.5\n", [1.234, 0.5]),
        ("x;y\n1;1\u202f234,5\n2;12'000\n", [1234.5, 12000]),
        ("y,Y\n1,2\n", [1]),
        ("", []),
        ("x,y\n", []),
        pytest.param("y\n" + "1\n" * 30_000 + "2.6\n", [1] * 30_000 + [2.6], id="late decimal"),
    ],
)
def test_numbers(batches, content, expected):
    assert_array_equal(numbers(batches(content)), expected)


@pytest.mark.usefixtures("_any_blocks")
@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("x,y\n1,2\n\n3,about 4\n", "d.csv, line 4: y is 'about 4', which is not a number"),
        ("x,y\n1,12%\n2,13%\n3,15\n", "line 4: y is '15.*', but other rows are percentages"),
        ("x,y\n1,15\n2,16\n3,12%\n", "line 4: y is '12%', but other rows are not percentages"),
        ("x,y\n1,=A2*2\n", "line 2: y is '=A2.2', a formula"),
        ("x,y\n1,2\n1,inf\n", "line 3: y is 'inf', but a finite"),
        ('x,y\n1,9\n2,"1,234"\n', "line 3: y is '1,234', which may be a decimal"),
        ("x;y\n1;9\n2;1.234\n", "line 3: y is '1.234', which may be a decimal"),
        ("y\n1.5\n2.5\n3.5\n4,5\n", "line 5: y is '4,5', but other rows have a decimal point"),
        ("y\n1,5\n2,5\n3,5\n4.5\n", "line 5: y is '4.5', but other rows have a decimal comma"),
        ("x,y\n1,2\n3,4,5\n6\n", "line 3 has 3 cells, but the header has 2"),
        ("x,y\n1,2\nSource: a survey\n", "line 3 holds only 'Source: a survey'"),
        ('x,y\n1,2\n"a,3\nb,4\n', "line 3: a cell opens with a quote"),
        ('x,y\n"a,3\n"b,4\nc,5\n', "line 2: a cell opens with a quote"),
        ("x,y\na,1\nb,2\nTotal,3\n\n", "line 4: the row labelled 'Total'"),
        ("y,x\n1,a\n1,GRAND TOTAL:\n1,Average\n", "line 3: the row labelled 'GRAND TOTAL:'"),
        ("y,x,y\n1,2,3\n", "line 1: columns 1 and 3 are both called y"),
        ("Title\nday,yy\n1,2\n", "line 2: there is no column y. Did you mean yy. .*: day, yy"),
        ("1\n2\n", "Add a first line that names the columns"),
        (b"x,y\na,1\n\x81,2\n", "is not UTF-8, UTF-16 or Windows-1252 text.*--encoding"),
        (gzip.compress(b"y\n1\n2\n", mtime=0)[:-9], "damaged gzip"),
    ],
)
def test_refusals(batches, content, message):
    with pytest.raises(DataError, match=message):
        batches(content)


@pytest.mark.usefixtures("_any_blocks")
def test_a_gap_in_one_column_is_missing_on_its_own_line(batches):
    found = batches("y\n100\n200\n\n\n\n\n\n\n\n\n\n300\n\n")
    assert_array_equal(numbers(found), [100, 200, *[NAN] * 9, 300])
    assert lines(found) == list(range(2, 14))


def test_very_long_cells(batches):
    assert numbers(batches("y,x\n1," + "a" * 200_000)) == [1]
    assert numbers(batches("y,x\n\n1," + "a" * 200_000)) == [1]
    with pytest.raises(DataError, match="line 2: a cell opens with a quote"):
        batches('y,x\n1,"a\n' + "2,b\n" * 50_000)


def test_labels_stay_as_written(batches):
    found = batches('arm,y\n1.1,1\n1.10,1\n"NA",1\n007,1\n"#3",1\n ,1\n', labels=("arm",))
    assert labels(found) == ["1.1", "1.10", "NA", "007", "#3", None]


def test_labels_alone(batches):
    assert labels(batches("arm,x\nA,p\n,\nB,q\n", (), ("arm",))) == ["A", "B"]
    assert labels(batches("arm,x\nA,p\narm,x\nB,q\n", (), ("arm",))) == ["A", "B"]
    assert labels(batches("heads\ntails\nheads\n", (), ("heads",)), "heads") == ["tails", "heads"]


def test_a_column_is_both_number_and_label(batches):
    found = batches("y\n1.10\n", labels=("y",))
    assert (numbers(found), labels(found, "y")) == ([1.1], ["1.10"])


def test_one_column_does_not_serve_two_names(batches):
    with pytest.raises(DataError, match="there is no column N"):
        batches("n\n1\n", ("n", "N"))


def test_rows_are_counted_when_no_column_is_needed(batches):
    assert lines(batches("Title\nx,y\n1,2\n\n3,4\n", ())) == [3, 5]


@pytest.mark.parametrize("label", ["Zürich", "±½°", "é"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
def test_common_encodings_need_no_name(batches, monkeypatch, encoding, label):
    content = f"arm,y\r\n{label},1\r\n{label},2\r\n".encode(encoding)
    for size in range(20, 30):
        monkeypatch.setattr(text, "SAMPLE_BYTES", size)
        assert labels(batches(content, labels=("arm",))) == [label, label]


@pytest.mark.parametrize("encoding", ["mac_roman", "utf-16-le"])
def test_named_encoding(batches, encoding):
    content = "arm,y\r\nZürich,1\r\n".encode(encoding)
    assert labels(batches(content, labels=("arm",), encoding=encoding)) == ["Zürich"]


def test_a_path_is_not_a_pattern(batches):
    batches("y\n1\n", name="run1.csv")
    assert numbers(batches("y\n2\n", name="run[1].csv")) == [2]


@pytest.mark.parametrize("seed", range(30))
def test_what_the_csv_module_writes_comes_back(batches, monkeypatch, seed):
    rng = random.Random(seed)
    monkeypatch.setattr(text, "BLOCK_CHARACTERS", rng.choice([20, 60, 200]))
    pieces = ["a", "é", ",", ";", '"', " ", "\t", "#", *rng.choice([[], ["\n"]])]

    def word():
        return "".join(rng.choices(pieces, k=rng.randrange(4)))

    rows = [["x" + word(), rng.gauss(0, 1), word()] for _ in range(25)]
    out = io.StringIO()
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC])
    writer = csv.writer(out, delimiter=rng.choice(",;\t"), quoting=quoting)
    writer.writerow(["arm", "y", "note"])
    starts = []
    for row in rows:
        starts.append(out.getvalue().count("\n") + 1)
        writer.writerow(row)
    found = batches(out.getvalue(), labels=("arm",))
    assert labels(found) == [row[0].strip() or None for row in rows]
    assert numbers(found) == [row[1] for row in rows]
    assert lines(found) == starts
