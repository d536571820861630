"""Workbooks, Parquet and JSON Lines with odd cells, inside and outside the model's columns."""

import datetime
import decimal
import json
import os
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter

from bayesfold.errors import DataError
from bayesfold.io.reading.parquet import ZONE_SWITCH
from bayesfold.io.reading.read import read
from bayesfold.observations.batches import Needs


def values(path, **options):
    return [x for batch in read(path, **options).batches(Needs(("y",))) for x in batch.numbers["y"]]


@pytest.fixture
def book(tmp_path):
    """A workbook whose y, in column C, is 7 and 9."""
    book = xlsxwriter.Workbook(tmp_path / "d.xlsx", {"default_date_format": "yyyy-mm-dd"})
    sheet = book.add_worksheet("Data")
    sheet.write_row("B1", ["x", "y", "note"])
    sheet.write_column("C2", [7, 9])
    return book


@pytest.mark.parametrize("result", [0, ""])
def test_an_uncalculated_formula(book, result):
    book.worksheets()[0].write_formula("C4", "=C2*3", None, result)
    book.close()
    with pytest.raises(DataError, match="row 4: y is a formula that has not been calculated"):
        values(book.filename)


def test_formulas_that_are_calculated_or_unused(book):
    sheet = book.worksheets()[0]
    sheet.write_formula("C4", "=C2*3", None, 21)
    sheet.write_formula("C5", "=C2*0", None, 0)
    sheet.write_formula("B2", "=C2*3")
    book.close()
    assert values(book.filename) == [7, 9, 21, 0]


def test_unused_columns_of_a_sheet(book):
    book.worksheets()[0].write_column("B2", [datetime.date(2025, 1, 2), True])
    book.worksheets()[0].write("D9000", " ")
    book.close()
    assert values(book.filename) == [7, 9]


def test_the_reader_prints_nothing(book):
    book.close()
    code = "import sys, bayesfold as bf; bf.Belief(*sys.argv[2:]).update(bf.read(sys.argv[1]))"
    model = "m ~ Normal(0, 9)", "y ~ Normal(m, 1)"
    done = subprocess.run([sys.executable, "-c", code, book.filename, *model], capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")


def test_a_stray_cell(book):
    book.add_worksheet("Notes").write("XFD1048576", "x")
    book.close()
    with pytest.raises(DataError, match="Notes reaches to row 1,048,576 and column 16,384"):
        values(book.filename)
    assert values(book.filename, sheet="Data") == [7, 9]


@pytest.mark.parametrize(
    "unused",
    [
        pa.array([0, 1], pa.timestamp("ms", "-03:30")),
        pa.array([2**62, 1], pa.timestamp("ms")),
        pa.array([decimal.Decimal(10**50), None], pa.decimal256(60, 2)),
        pa.array([b"\xff", b"a"]).view(pa.string()),
        pa.array([[1], []]),
    ],
    ids=lambda array: str(array.type),
)
def test_unused_columns_of_parquet(tmp_path, capfd, unused):
    pq.write_table(pa.table({"x": unused, "y": [7, 9]}), tmp_path / "d.parquet")
    assert values(tmp_path / "d.parquet") == [7, 9]
    assert capfd.readouterr().err == ""
    assert ZONE_SWITCH not in os.environ


@pytest.mark.parametrize(
    "unused",
    ["{}", "-Infinity", "1e999", "9" * 50, json.dumps({f"user{n}": n for n in range(300)})],
    ids=lambda text: text[:10],
)
def test_unused_keys(tmp_path, unused):
    (tmp_path / "d.jsonl").write_text(f'{{"y": 7, "x": [1]}}\n{{"x": {unused}, "y": 9.5}}\n')
    assert values(tmp_path / "d.jsonl") == [7, 9.5]


@pytest.mark.parametrize("formula", ["=SUM(C2:C3)", "=AVERAGE(C$2:C$3)", "=SUBTOTAL(9,C2:C3)"])
def test_a_formula_over_its_own_column_is_a_summary(book, formula):
    book.worksheets()[0].write_formula("C4", formula, None, 16)
    book.close()
    with pytest.raises(DataError, match="row 4: y is a formula that sums up other rows"):
        values(book.filename)


def test_a_formula_over_other_columns_is_data(book):
    book.worksheets()[0].write_formula("C4", "=SUM(D4:F4)", None, 3)
    book.worksheets()[0].write_formula("C5", "=SUM(B2:B5)", None, 4)
    book.close()
    assert values(book.filename) == [7, 9, 3, 4]


def test_list_views_in_parquet(tmp_path, capfd):
    views = pa.array([[1], [2, 3]], pa.list_view(pa.int64()))
    large = pa.array([[1], None], pa.large_list_view(pa.int64()))
    nested = pa.StructArray.from_arrays([large], ["inner"])
    pq.write_table(pa.table({"a": views, "y": [7, 9], "b": nested}), tmp_path / "d.parquet")
    assert values(tmp_path / "d.parquet") == [7, 9]
    assert capfd.readouterr().err == ""
