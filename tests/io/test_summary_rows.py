"""Totals and averages are refused wherever they stand, and observations never are."""

import numpy as np
import polars as pl
import pytest

from bayesfold.errors import DataError
from bayesfold.io.reading import summary_rows, text
from bayesfold.io.reading.read import read
from bayesfold.observations.batches import Needs

NAMES = ["Ada", "Bo", "Cy", "Di", "Ed", "Flo"]
VISITS = [412, 377, 529, 468, 391, 446]  # the sum is 2623, and the mean 437.17
PEOPLE = [f"{name},{visits}" for name, visits in zip(NAMES, VISITS, strict=True)]


@pytest.fixture
def count(tmp_path):
    def count(*lines):
        (tmp_path / "d.csv").write_text("\n".join(lines) + "\n", encoding="utf-8")
        return sum(batch.size for batch in read(tmp_path / "d.csv").batches(Needs(("y",))))

    return count


@pytest.mark.parametrize("at", [0, 3, 6])
@pytest.mark.parametrize("label", ["Total", "All staff", "Итого", "合计", "Whole firm", ""])
def test_a_total_in_any_wording_and_place(count, label, at):
    with pytest.raises(DataError, match=f"line {at + 2}: .* looks like the sum"):
        count("name,y", *PEOPLE[:at], f"{label},2623", *PEOPLE[at:])


@pytest.mark.parametrize(
    ("row", "statistic"),
    [
        ("Avg,437", "mean"),
        ("Overall score,437.2", "mean"),
        ("Moyenne,437.17", "mean"),
        (",437.1667", "mean"),
        ("Median,429", "median"),
        ("Std. dev.,56.3", "standard deviation"),
        ("Max,529", "maximum"),
        ("Count,6", "count"),
        ("Sum,2700", "sum"),
        ("Average,450", "mean"),
        ("Grand total,1", "sum"),
    ],
)
def test_other_statistics(count, row, statistic):
    with pytest.raises(DataError, match=f"line 8: .* looks like the {statistic}"):
        count("name,y", *PEOPLE, row)


@pytest.mark.parametrize(
    ("lines", "line"),
    [
        ("id,y 1,4 2,7 3,5 Entire,16", 5),
        ("id,y 1,4 2,8 3,9 Typical,7", 5),
        ("id,y 1,4 2,7 3,5 ,16", 5),
        ("day,y 2025-01-01,4 2025-01-02,7 Total,9", 4),
        (",shop,y 0,a,14 1,b,27 2,c,15 3,Total,56", 5),
        ("area,shop,y N,a,4 N,b,7 N,Subtotal,11 S,c,5 S,d,3 S,Subtotal,8", 4),
        ("area,shop,y N,,11 N,a,4 N,b,7 S,,8 S,c,5 S,d,3", 2),
        ("sex,year,y all,1,31 all,2,45 f,1,14 f,2,22 m,1,17 m,2,23", 2),
        ("shop,visits,y a,410,0.2 b,377,0.4 Total,787,0.296", 4),
        ("shop,y a,1.3 b,2.6 c,3.4 Sum,7.2", 5),
        ("shop,y a,1.318 b,2.642 c,3.497 Mean,2.49", 5),
        ("y 12.31 45.62 33.17 28.45 119.55", 6),
    ],
)
def test_summaries_in_other_shapes(count, lines, line):
    with pytest.raises(DataError, match=f"line {line}: .* looks like the"):
        count(*lines.split())


@pytest.mark.parametrize(
    "lines",
    [
        "y 1 2 3 6",
        "name,y a,100 b,200 c,300 d,600",
        "id,graft,y 1,partial,10 2,partial,20 3,total,30",
        "graft,y none,1.2 partial,3.1 total,5.5",
        "firm,y Shell,310 BP,240 Eni,90 Exxon,400 Total,210",
        "size,y small,1 average,2 large,3",
        "name,y Ada,3 Bo,9 Cy,1 Max,9",
        "id,y,note 1,10,fine 2,20,late 3,30,",
        "dose,y 5,1.2 10,1.9 20,2.4 placebo,0.3",
        "y 0.182321556 -0.182321556 0.182321556 0.182321556 0.7",
        "x,y -1.37,-2.74 1.37,2.74 0,0",
        "y 1 " + " ".join(str(2**power) for power in range(40)),
    ],
)
def test_coincidences_are_observations(count, lines):
    assert count(*lines.split()) == len(lines.split()) - 1


@pytest.mark.parametrize("seed", range(4))
def test_random_observations_with_suggestive_labels(count, seed):
    rng = np.random.default_rng(seed)
    for values in (
        rng.integers(0, 2, 200),
        rng.poisson(3, 60),
        rng.lognormal(0, 3, 300).round(2),
        rng.normal(0, 5, 40).round(1),
    ):
        labels = rng.choice(["none", "partial", "total", "average", "all", ""], len(values))
        rows = [f"{label},{value}" for label, value in zip(labels, values, strict=True)]
        assert count("kind,y", *rows) == len(values)


@pytest.mark.parametrize("at", [0, 150, 300])
def test_a_total_in_a_file_of_many_blocks(count, monkeypatch, at):
    monkeypatch.setattr(text, "BLOCK_CHARACTERS", 200)
    monkeypatch.setattr(summary_rows, "WINDOW_ROWS", 40)
    values = np.random.default_rng(0).integers(1000, 9000, 300)
    rows = [f"a{value},{value}" for value in values]
    assert count("id,y", *rows) == 300
    with pytest.raises(DataError, match=f"line {at + 2}: this row looks like the sum"):
        count("id,y", *rows[:at], f"b1,{values[: at or None].sum()}", *rows[at:])


@pytest.mark.parametrize("writer", ["write_parquet", "write_ndjson", "write_excel"])
def test_every_format(tmp_path, writer):
    frame = pl.DataFrame({"name": [*NAMES, "Mean"], "y": [*VISITS, 2623 / 6]}, strict=False)
    getattr(frame, writer)(tmp_path / "d.any")
    with pytest.raises(DataError, match="labelled 'Mean' looks like the mean"):
        list(read(tmp_path / "d.any").batches(Needs(("y",))))
