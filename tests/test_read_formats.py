"""Parquet, JSON Lines and Excel, and the arguments of `read`."""

import datetime
import gzip

import numpy as np
import polars as pl
import pytest
import xlsxwriter
from numpy.testing import assert_array_equal

from bayesfold.errors import DataError
from bayesfold.io.reading import parquet, text
from bayesfold.io.reading.read import read
from bayesfold.observations.batches import Needs

Y = Needs(numbers=("y",))
FRAME = pl.DataFrame({"Arm": [7, 8, None], "y": [0.1, None, 3.0], "won": [True, False, True]})
WRITERS = {"parquet": "write_parquet", "jsonl": "write_ndjson", "xlsx": "write_excel"}


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(frame, kind):
    getattr(frame, WRITERS[kind])(f"d.{kind}")
    return f"d.{kind}"


def workbook(**sheets):
    with xlsxwriter.Workbook("d.xlsx") as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for at, row in enumerate(rows):
                sheet.write_row(at, 0, row)
    return "d.xlsx"


def values(source):
    return [value for batch in source.batches(Y) for value in batch.numbers["y"]]


def places(source, needs=Y):
    return [batch.place(row) for batch in source.batches(needs) for row in range(batch.size)]


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("kind", WRITERS)
def test_types_are_kept_whatever_the_name(tmp_path, kind, packed):
    content = (tmp_path / write(FRAME, kind)).read_bytes()
    (tmp_path / "run[1]").write_bytes(gzip.compress(content) if packed else content)
    (batch,) = read("run[1]").batches(Needs(("y", "won"), ("arm",)))
    assert_array_equal(batch.numbers["y"], [0.1, np.nan, 3])
    assert_array_equal(batch.numbers["won"], [1, 0, 1])
    assert batch.labels["arm"].dtype == pl.Int64
    assert batch.labels["arm"].to_list() == [7, 8, None]


@pytest.mark.parametrize("kind", WRITERS)
def test_rows_are_counted_when_no_column_is_needed(kind):
    assert len(places(read(write(FRAME, kind)), Needs())) == 3


@pytest.mark.parametrize("kind", WRITERS)
def test_no_rows(kind):
    assert values(read(write(FRAME.clear(), kind))) == []


@pytest.mark.parametrize("kind", WRITERS)
@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"day": ["Mon", "Total"], "y": [12, 12]}, "labelled 'Total'"),
        ({"yy": [1]}, "no column y. Did you mean yy"),
        ({"y": ["1", "many"]}, "y is 'many'"),
        ({"y": [datetime.time(9, 30)]}, "y is '09:30"),
    ],
)
def test_refusals(kind, columns, message):
    with pytest.raises(DataError, match=message):
        values(read(write(pl.DataFrame(columns), kind)))


@pytest.mark.parametrize("kind", WRITERS)
def test_a_file_cut_short_is_refused(tmp_path, kind):
    path = tmp_path / write(FRAME, kind)
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(DataError, match=path.name):
        values(read(path))


def test_parquet_in_batches(monkeypatch):
    monkeypatch.setattr(parquet, "BATCH_ROWS", 2)
    source = read(write(FRAME, "parquet"))
    assert_array_equal(values(source), [0.1, np.nan, 3])
    assert places(source) == [f"d.parquet, row {row}" for row in (1, 2, 3)]


@pytest.mark.parametrize("block", [5, 1000])
def test_json_lines_of_mixed_types(tmp_path, monkeypatch, block):
    monkeypatch.setattr(text, "BLOCK_CHARACTERS", block)
    (tmp_path / "d.jsonl").write_text(
        '{"y": 1, "x": [1]}\n\n{"y": 0.1234567890123456, "x": "NaN"}\n  \n'
        '{"x": {"a": 1}}\n{"y": "2.5"}\n{"y": NaN}\n{"y": true}'
    )
    source = read("d.jsonl")
    assert_array_equal(values(source), [1, 0.1234567890123456, np.nan, 2.5, np.nan, 1])
    assert places(source) == [f"d.jsonl, line {line}" for line in (1, 3, 5, 6, 7, 8)]


@pytest.mark.parametrize("line", ['{"y": }', "[1]", "3", '{"y": 1}{"y": 2}'])
def test_a_bad_json_line_is_named(tmp_path, line):
    (tmp_path / "d.jsonl").write_text(f'{{"y": 1}}\n\n{line}\n{{"y": 1}}\n')
    with pytest.raises(DataError, match=r"line 3: .* is not a JSON object"):
        values(read("d.jsonl"))


def test_a_sheet_with_a_title_a_margin_and_mixed_cells():
    rows = [
        [],
        ["Trial"],
        [],
        ["day", " Y "],
        [1, 1e-12 / 3],
        [],
        [2, "NA"],
        [3, "2.5"],
        [4, 1.234],
    ]
    source = read(workbook(Notes=[["About"]], Empty=[], Data=[[None, *row] for row in rows]))
    np.testing.assert_allclose(values(source), [1e-12 / 3, np.nan, 2.5, 1.234], rtol=1e-15)
    assert places(source) == [f"d.xlsx, sheet Data, row {row}" for row in (5, 7, 8, 9)]


def test_a_gap_in_a_sheet_of_one_column_is_missing():
    assert_array_equal(values(read(workbook(Data=[["y"], [1], [], [2]]))), [1, np.nan, 2])


def test_text_in_a_sheet_has_no_customary_decimal_mark():
    with pytest.raises(DataError, match=r"row 3: y is '1\.200', which may be"):
        values(read(workbook(Data=[["y"], [35], ["1.200"]])))


def test_choosing_a_sheet():
    path = workbook(March=[["y"], [1]], April=[["y"], [2]])
    assert values(read(path, sheet="April")) == [2]
    with pytest.raises(DataError, match="several sheets: March, April"):
        values(read(path))
    with pytest.raises(DataError, match="Did you mean April"):
        values(read(path, sheet="Apirl"))


def test_several_files(tmp_path):
    (tmp_path / "a.csv").write_text("x;y\n0;1,5\n")
    paths = [tmp_path / "a.csv", write(pl.DataFrame({"y": [2.5]}), "parquet")]
    assert values(read(*paths)) == values(read(paths)) == [1.5, 2.5]


@pytest.mark.parametrize(
    ("paths", "options", "message"),
    [
        ([], {}, "no files"),
        (["absent.csv"], {}, "Cannot read absent.csv"),
        (["."], {}, "Cannot read ."),
        ([[1, 2]], {}, "takes paths"),
        (["a.csv", "./a.csv"], {}, "given twice"),
        (["a.csv"], {"encoding": "klingon"}, "no encoding 'klingon'"),
    ],
)
def test_bad_arguments(tmp_path, paths, options, message):
    (tmp_path / "a.csv").write_text("y\n1\n")
    with pytest.raises(DataError, match=message):
        read(*paths, **options)
