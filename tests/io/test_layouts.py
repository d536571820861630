"""Text as R, NumPy, pandas, Stata and people lay it out."""

import gzip
import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import bayesfold as bf
from bayesfold.errors import DataError
from bayesfold.io.reading import layouts, text
from bayesfold.observations.batches import Needs


@pytest.fixture(params=[7, text.BLOCK_CHARACTERS], ids=["tiny blocks", "one block"])
def _any_blocks(request, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_CHARACTERS", request.param)


@pytest.fixture
def saved(tmp_path):
    def saved(content):
        path = tmp_path / "d.txt"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return bf.read(path)

    return saved


def numbers(source):
    return [value for batch in source.batches(Needs(("y",))) for value in batch.numbers["y"]]


def labels(source):
    return [label for batch in source.batches(Needs((), ("g",))) for label in batch.labels["g"]]


@pytest.mark.usefixtures("_any_blocks")
@pytest.mark.parametrize(
    "content",
    [
        "x y z\n1 7.5 0\n2 9 0\n",
        "   x      y\n   1    7.5\n\n  22      9  \n",
        "x \t y\n1 \t7.5\n2   \t9\n",
        "home town    y\nNew York     7.5\nRio          9\n",
        "town\t\ty\tz\nRio\t\t7.5\t1\nJohannesburg\t9\t2\n",
        "municipality\ty\tz\nRio\t\t7.5\t1\nJohannesburg\t9\t2\n",
        "Yield of y by plot\n\nplot y\nA 7.5\nB 9\n",
        '"g" "y"\n"1" "New York" 7.5\n"2" "a \\"b\\"" 9\n',
        '"y"\n"1" 7.5\n"2" 9\n',
        '"y"\n"1",7.5\n"2",9\n',
        '"y"\t"z"\n"a"\t7.5\t1\n"b"\t9\t2\n',
        "y z\n1 7.5 3\n2 9 4\n",
        "y\n1 7.5\n2 9\n",
        "        y z\nFiat  7.5 1\nVolvo 9.0 2\n",
        "# y\n7.5\n# 8\n#8.5\n9\n",
        "# x,y\n1,7.5\n2,9\n",
        "#\ty\n1\t7.5\n2\t9\n",
        "# columns: x, y, and no more\nx,y\n1,7.5\n2,9\n",
        "# y\n" + "# remark\n" * 15 + "x,y\n1,7.5\n2,9\n",
        'x,y\n1,7.5\n# a 5" gap, "and\n# moved, again\n2,9\n# end\n',
        "y,x\n7.5,1\n#8,2\n9,3\n",
        "x,y\n#N/A,7.5\n2,9\n",
        'x,y\n"one\n# two",7.5\n"#3",9\n',
        'x,y\n"Bo" said,7.5\n"Cy" ,9\n',
    ],
)
def test_layouts(saved, content):
    assert numbers(saved(content)) == [7.5, 9]


def test_what_numpy_and_pandas_print(saved):
    frame = pd.DataFrame({"x": [1.0, 2.0], "y": [7.5, 9.0]})
    for delimiter in " ,\t":
        out = io.StringIO()
        np.savetxt(out, frame, delimiter=delimiter, header=f"x{delimiter}y", footer="done")
        assert numbers(saved(out.getvalue())) == [7.5, 9]
    for index in True, False:
        assert numbers(saved(frame.to_string(index=index))) == [7.5, 9]


@pytest.mark.usefixtures("_any_blocks")
@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("x,y\n1,7\n#2,8\n3,9\n", "line 3 starts with #, unlike other rows"),
        ("x,y\n# 1,7\n2,8\n", "line 2 starts with #, unlike other rows"),
        ("x y z\n1 7 0\n2   0\n3 9 0\n", "line 3 has 2 cells.*write NA"),
        ("g y\nRio 7\nNew York 8\nOslo 9\n", "line 3 has 3 cells.*put quotes"),
        ("g\t\ty\tz\nRio\t\t7\t\nJohannesburg\t9\t2\n", "line 3 has 3 cells.*write NA"),
        ("y\n1 120\n2 340\n", "'1 120' may be one number, or a row's name"),
        ("x\ty\n1\t7\t0\n2\t9\t0\n", "line 2 has 3 cells.*Name every column"),
    ],
)
def test_what_could_be_read_two_ways(saved, content, message):
    with pytest.raises(DataError, match=message):
        numbers(saved(content))


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("x,y\n1,.\n2,.a\n3,#DIV/0!\n4,#NULL!\n5,.5\n", [*[np.nan] * 4, 0.5]),
        ("x,y\n1,12.3%\n2,0\n3,\n4,-5 %\n", [0.123, 0, np.nan, -0.05]),
        ("x;y\n1;12,3 %\n2;1.000,5%\n", [0.123, 10.005]),
        ("y\n12 %\n15 %\n", [0.12, 0.15]),
        ("y\n1 120\n1 340\n", [1120, 1340]),
        ('x,y\n1,"4,023"\n2,950\n', [4023, 950]),
        ("x;y\n1;4.023\n2;950\n", [4023, 950]),
    ],
)
def test_numbers(saved, content, expected):
    assert_array_equal(numbers(saved(content)), expected)


@pytest.mark.parametrize("content", ['n,k\n"4,023","1,500"\n', "n;k\n4.023;1.500\n"])
def test_what_the_model_counts_is_in_the_thousands(saved, content):
    belief = bf.Belief("p ~ Beta(1, 1)", "k ~ Binomial(n, p)").update(saved(content))
    assert belief["p"].mean() == pytest.approx(1501 / 4025)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('"g","y"\n"a",1\nNA,2\n"NA",3\n', ["a", None, "NA"]),
        ('"g","y"\n"EU",1\nNA,2\n', ["EU", None]),
        ("g,y\nA,1\nNA,2\nDNA,3\n", ["A", None, "DNA"]),
        ("g,y\nEU,1\nNA,2\nAPAC,3\n", ["EU", "NA", "APAC"]),
        ("     g y\n1    a 1\n2 <NA> 2\n", ["a", None]),
        ("g,y\na\0\0,1\n\x1b[32ma\x1b[0m,2\n", ["a", "a"]),
        ("g\n1 mg\n2 mg\n", ["1 mg", "2 mg"]),
        ("g\nstrain g\nother g\n", ["strain g", "other g"]),
        ("g,y\n#f00,1\n# a remark\n#0f0,2\n", ["#f00", "#0f0"]),
    ],
)
def test_labels(saved, content, expected):
    assert labels(saved(content)) == expected


def test_a_wide_header_over_a_missing_value(saved):
    header = ",".join(f"How often did you use feature number {n} last month?" for n in range(2000))
    rest = ",1" * 2000
    assert_array_equal(numbers(saved(f"y,{header}\n{rest}\n3{rest}\n")), [np.nan, 3])


def test_limits(saved, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_CHARACTERS", 50)
    monkeypatch.setattr(text, "LINE_CHARACTERS", 100)
    monkeypatch.setattr(layouts, "MAX_COLUMNS", 20)
    assert numbers(saved("y,x\n1," + "a" * 90 + "\n2,b\n")) == [1, 2]
    for end in "", "\n2\n":
        with pytest.raises(DataError, match="line 2 is longer than 100 characters"):
            numbers(saved(gzip.compress(f"y\n{'1' * 120}{end}".encode())))
    with pytest.raises(DataError, match="line 1 has more than 20 cells"):
        numbers(saved("y" + ",x" * 30))


@pytest.mark.parametrize(
    "content",
    ['"y" "x"\n"1" 5 100\n"2" 6 250\n', '"g" "y" "x"\n"a b" 5 100\n"c" 6 250\n'],
    ids=["row names", "labels"],
)
def test_r_parts_numbers_by_one_space(saved, content):
    assert numbers(saved(content)) == [5, 6]
