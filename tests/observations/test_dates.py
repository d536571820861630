"""Dates are days since 1970, however they are held or spelt. The oracle is Python's datetime."""

import datetime as dt
import json

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xlsxwriter

import bayesfold as bf
from bayesfold.cli.commands import app
from bayesfold.io.reading import text
from bayesfold.model.dates import is_date
from bayesfold.observations.batches import Needs
from bayesfold.observations.tables import Table

DAYS = [dt.date(2025, 3, 4), dt.date(2025, 9, 30)]
MOMENTS = [dt.datetime(2025, 3, 4, 0, 30, 15), dt.datetime(2025, 9, 30, 12, 5)]
TREND = bf.Belief("b ~ Flat()", 'y ~ Normal(b * (day - date("2025-03-01")), 1)')
LINE = bf.Belief("a ~ Flat(); b ~ Flat()", "y ~ Normal(a + b * day, 1)")
ROWS = {"day": DAYS, "y": [6.0, 426.0]}


def days(moments):
    return [(pd.Timestamp(each) - pd.Timestamp(0)) / pd.Timedelta(days=1) for each in moments]


def numbers(source):
    batches = list(source.batches(Needs(("day",))))
    assert batches[-1].dated == {"day"}
    return np.concatenate([batch.numbers["day"] for batch in batches]).tolist()


def csv(folder, cells, name="d.csv"):
    (folder / name).write_text("day;y\n" + "".join(f"{cell};1\n" for cell in cells))
    return folder / name


@pytest.mark.parametrize(
    "column",
    [
        [*DAYS, None],
        [DAYS[0], "2025-09-30", ""],
        np.array([*DAYS, None], "M8[D]"),
        [*np.array([*DAYS, None], "M8[ns]")],
        pl.Series([*DAYS, None]),
        pl.Series(["2025-03-04", "2025-09-30", None], dtype=pl.Categorical),
        pl.Series([*DAYS, None]).cast(pl.Datetime("ns", "UTC")).dt.convert_time_zone("CET"),
        pd.Series(pd.to_datetime([*DAYS, None], utc=True)).dt.tz_convert("Asia/Tokyo"),
        [*pd.to_datetime([*DAYS, None], utc=True).tz_convert("Asia/Tokyo")],
        pd.Series([*DAYS, None], dtype="period[D]"),
        pd.Series([*DAYS, None], dtype="date32[pyarrow]"),
        pa.array([*DAYS, None]),
    ],
)
def test_every_container_gives_the_same_days(column):
    np.testing.assert_array_equal(numbers(Table({"day": column}, {})), [*days(DAYS), np.nan])


@pytest.mark.parametrize(
    "spelling",
    [
        *("%F", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%m/%d/%y", "%d-%m-%y", "%d-%b-%y"),
        *("%d %B %Y", "%A, %B %d, %Y", "%d%b%Y", "%Y年%m月%d日", "%FT%T", "%F %T.%f", "%FT%TZ"),
        *("%m/%d/%Y %I:%M:%S %p", "%d.%m.%Y, %T", "%a, %d %b %Y %T GMT", "%d%b%Y:%T"),
    ],
)
def test_every_spelling_gives_the_same_days(tmp_path, spelling):
    expected = days(MOMENTS if "%T" in spelling or "%S" in spelling else DAYS)
    path = csv(tmp_path, [each.strftime(spelling) for each in MOMENTS])
    assert numbers(bf.read(path)) == pytest.approx(expected, abs=1e-10)


def test_periods_count_from_their_first_day_and_zones_in_utc():
    for cell in "2025-04", "2025Q2", "April 2025", "2025-04-01T05:30+05:30", "2025-03-31 19:00-05":
        assert numbers(Table({"day": cell}, {})) == days(["2025-04-01"])


def test_every_format_of_file(tmp_path):
    frame = pl.DataFrame({"day": MOMENTS})
    frame.write_parquet(tmp_path / "d.parquet")
    frame.write_ndjson(tmp_path / "d.jsonl")
    frame.write_excel(tmp_path / "d.xlsx")
    for path in tmp_path.iterdir():
        assert numbers(bf.read(path)) == pytest.approx(days(MOMENTS), abs=1e-10)


@pytest.mark.parametrize("values", [[dt.time(0, 35)], [1.5, DAYS[0], 2.5], [DAYS[0], 45930]])
def test_a_workbook_with_times_of_day_or_a_stray_date_is_refused(tmp_path, values):
    with xlsxwriter.Workbook(tmp_path / "d.xlsx", {"default_date_format": "d/m/yy h:mm"}) as book:
        book.add_worksheet().write_column("A1", ["day", *values])
    with pytest.raises(bf.DataError, match=r"row [23]: day is"):
        list(bf.read(tmp_path / "d.xlsx").batches(Needs(("day",))))


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["01/01/2025", "03/04/2025"], "line 3: .* may be 2025-03-04 or 2025-04-03"),
        (["13/04/25"], "may be 2013-04-25 or 2025-04-13"),
        (["13/04/2025", "14/04/2025", "04/15/2025"], "line 4: .* order dmy"),
        (["2025-03-04", "2025-03-05", "13/04/2025"], "line 4: .* order ymd"),
        (["2025-02-30"], "cannot be read as a date"),
        (["2025-02-03 25:00"], "cannot be read as a date"),
        (["4-Mar-55"], "cannot be read as a date"),
        (["2025-03-04", "45720"], "line 3: .* cannot be read as a date"),
        (["2025-03-04 10:00", "2025-03-04 11:00Z"], "line 3: .* no time zone"),
        (["45720"], "line 2: day is 45720, but a date is needed"),
        (["20250304"], "but a date is needed"),
    ],
)
def test_what_is_in_doubt_is_refused(tmp_path, cells, message):
    with pytest.raises(bf.DataError, match=message):
        TREND.update(bf.read(csv(tmp_path, cells)))


def test_a_later_batch_settles_the_order_and_so_does_the_user(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_CHARACTERS", 2_000)
    cells = ["03/04/2025"] * 900
    assert len(list(bf.read(csv(tmp_path, cells)).batches(Needs(("y",))))) > 1
    assert numbers(bf.read(csv(tmp_path, [*cells, "13/04/2025"])))[0] == days(["2025-04-03"])[0]
    assert numbers(bf.read(csv(tmp_path, ["04/13/2025", *cells])))[-1] == days(DAYS)[0]
    for cell in cells[0], "2025-03-04":
        assert numbers(bf.read(csv(tmp_path, [cell]), date_order="mdy")) == days(DAYS[:1])
    with pytest.raises(bf.DataError, match="line 903"):
        numbers(bf.read(csv(tmp_path, ["04/13/2025", *cells, "13/04/2025"])))


def test_times_come_as_dates_or_numbers(tmp_path):
    needs = Needs(labels=("day",), times=("day",))
    for cells, expected in (
        (["4 Mar 2025", "30 Sep 2025"], DAYS),
        (["1851", "1852,5"], [1851, 1852.5]),
    ):
        [batch] = bf.read(csv(tmp_path, cells)).batches(needs)
        assert batch.labels["day"].to_list() == expected
    [batch] = Table({"day": [str(each) for each in MOMENTS]}, {}).batches(needs)
    assert batch.labels["day"].to_list() == MOMENTS


def test_a_trend_in_dates_is_fitted_and_predicts():
    after = TREND.update(ROWS)
    assert after["b"].mean() == pytest.approx(2)
    for day in "2025-03-11", dt.date(2025, 3, 11), np.datetime64("2025-03-11"):
        assert after.predict({"day": day}).mean() == pytest.approx(20)


def test_a_column_stays_dates_or_numbers_through_steps_and_saving(tmp_path):
    *_, last = LINE.steps(ROWS)
    last.save(tmp_path / "b.belief")
    loaded, serial = bf.load(tmp_path / "b.belief"), {"day": 45720, "y": 6.0}
    assert loaded["b"].mean() == pytest.approx(2)
    assert loaded.ledger.summary.dated == {"day"}
    for refused in (
        lambda: loaded.update(serial),
        lambda: loaded.predict(serial),
        lambda: LINE.update(serial).update(ROWS),
        lambda: LINE.update({"day": [1, 2, 3], "y": [1, 2, 3]}).predict(ROWS),
        lambda: bf.Belief("r ~ Gamma(1, 1)", "day ~ Poisson(r)").update(ROWS),
    ):
        with pytest.raises(bf.DataError, match="date"):
            refused()


def test_the_text_shows_what_is_a_date():
    prior = 't0 ~ Uniform(date("2025-01-01"), end); t1 ~ Normal(t0 + 30, 5); gap = t1 - t0'
    likelihood = "y ~ Poisson(where(day < t0, 1, 2)); seen ~ Normal(t1, 1)"
    belief = bf.Belief(prior, likelihood, using={"end": dt.date(2025, 1, 11)})
    assert belief.model.dates == {"t0", "t1", "end", "day", "seen"}
    assert belief.prob('t0 < date("2025-01-03 12:00")') == pytest.approx(0.25, abs=1e-4)
    for day in "2025-01-02", dt.date(2025, 1, 2), np.datetime64("2025-01-02T00:00:00"):
        assert belief["t0"].cdf(day) == pytest.approx(0.1, abs=1e-4)
    texts = [
        "t0 + 7",
        "(t0 + t1) / 2",
        "maximum(t0, t1)",
        "gap",
        't0 - date("2025-01-01")',
        "t0 < t1",
    ]
    assert [is_date(each, belief.model.dates) for each in texts] == [True] * 3 + [False] * 3
    for typed in 'date("03/04/2025")', "date(2025)", 'date("2025-02-30")':
        with pytest.raises(bf.ModelError, match="year first"):
            bf.Belief(f"t ~ Normal({typed}, 1)")


def test_the_command_line_shows_dates(tmp_path, capsys):
    model = tmp_path / "m.toml"
    model.write_text(
        "prior = 'mu ~ Normal(date(\"2025-03-01\"), 1e6)'\nlikelihood = 'day ~ Normal(mu + y, 0.5)'"
    )
    rows = [csv(tmp_path, ["03/04/2025 12:00"]), "--date-order", "dmy"]

    def printed(*arguments):
        app(list(map(str, arguments)), standalone_mode=False)
        return capsys.readouterr().out

    report = printed("update", model, *rows, "--show", "mu + 7", "--save", tmp_path / "b")
    assert "0.5 days  2025-04-02 12:00  2025-04-01 12:28" in report  # 1.96 sd is 23 h 31 min
    assert "2025-04-08 12:28" in report
    found = json.loads(printed("show", tmp_path / "b", "--json"))["parameters"]["mu"]
    assert found["dates"]["median"] == "2025-04-02 12:00:00.000"
    assert "2025-04-03 12:00" in printed("predict", tmp_path / "b", *rows)
    assert "2025-04-01 12:28" in printed("update", model, *rows, "--by", "y")


def test_simulated_rows_hold_dates(tmp_path):
    belief = bf.Belief(
        'm ~ Normal(date("2025-03-01"), 1e-9)', "seen ~ Normal(m + y + (day < 0), 1e-9)"
    )
    found = belief.simulate(bf.read(csv(tmp_path, DAYS)), draws=1, rng=0)
    assert found["day"].to_list() == DAYS
    assert found["seen"].dt.round("1s").to_list() == [dt.datetime(2025, 3, 2)] * 2


def test_one_day_does_not_become_two_groups():
    groups = bf.Belief("m ~ Flat()", "y ~ Normal(m, 1)").by("day")
    first = groups.update({"day": "13/03/2025", "y": 1})
    with pytest.raises(bf.DataError, match="two ways"):
        first.update({"day": "2025-03-13", "y": 1}).labels  # noqa: B018
