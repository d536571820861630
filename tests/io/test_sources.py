"""No row is counted twice, and no fresh row is turned away. The oracle is the table in memory."""

import datetime
import gzip
import io
import itertools
import shutil
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from saved_cases import SAVED

import bayesfold as bf
from bayesfold.io import screening
from bayesfold.io.reading import regular, text, traces

MEAN = bf.Belief("m ~ Normal(0, 100)", "y ~ Normal(m, 1)")
RNG = np.random.default_rng


def dates(size):
    return [datetime.date(2025, 1, 30) + datetime.timedelta(day) for day in range(size)]


def sales(size=12):
    rng = RNG(0)
    columns = {"day": dates(size), "y": rng.poisson(6, size), "shop": ["Süd 1"] * size}
    return pl.DataFrame(columns | {"open": rng.random(size) < 0.7, "heat": rng.normal(size=size)})


@pytest.fixture
def put(tmp_path):
    numbers = itertools.count()

    def written(frame, write=pl.DataFrame.write_csv, **options):
        write(pl.DataFrame(frame), path := tmp_path / f"{next(numbers)}.data")
        return bf.read(path, **options)

    return written


def assert_holds(belief, table):
    assert belief.rows == len(table)
    assert belief["m"].mean() == pytest.approx(MEAN.update(table)["m"].mean(), rel=1e-9)


def shuffled(table):
    return table[RNG(1).permutation(len(table))]


WRITERS = {
    "windows": lambda t, p: t.write_csv(p, line_terminator="\r\n", include_bom=True),
    "quoted": lambda t, p: t.write_csv(p, quote_style="always"),
    "european": lambda t, p: t.write_csv(p, separator=";", decimal_comma=True),
    "gzip": lambda t, p: p.write_bytes(gzip.compress(t.write_csv().encode())),
    "titled": lambda t, p: p.write_bytes(f"Sales to {len(t)} March\n\n{t.write_csv()}".encode()),
    "pandas": lambda t, p: t.with_columns(pl.col("y") * 1.0).to_pandas().to_csv(p),
    "parquet": lambda t, p: t.select(t.columns[::-1]).write_parquet(p),
    "jsonl": lambda t, p: t.write_ndjson(p),
    "workbook": lambda t, p: (
        t.write_excel(p.with_suffix(".xlsx")) and p.with_suffix(".xlsx").rename(p)
    ),
}
EXPORTS = {
    "same": lambda t: (t[:8], t[:8]),
    "cut short": lambda t: (t[:5], t[:8]),
    "grown": lambda t: (t, t),
    "newest first": lambda t: (t.reverse(), t),
    "moved and shuffled": lambda t: (shuffled(t[3:]), t),
    "one day shared": lambda t: (t[7:], t),
}


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_an_export_is_known_however_it_is_saved(put, write):
    belief = MEAN.update(put(sales()[:8]))
    for export in EXPORTS.values():
        table, whole = export(sales())
        with pytest.raises(bf.DataError, match="already been taken in"):
            belief.update(put(table, write))
        assert_holds(belief.update(put(table, write, new_rows=True)), whole)
    assert_holds(belief.update(put(sales()[8:], write)), sales())


@pytest.mark.parametrize("row", [2, 7])
@pytest.mark.parametrize("column", ["y", "heat"])
@pytest.mark.parametrize("new_rows", [False, True])
def test_an_edited_export_is_refused(put, row, column, new_rows):
    table = sales()
    belief = MEAN.update(put(table[:8]))
    table[row, column] = 99
    with pytest.raises(bf.DataError, match="changed or gone" if new_rows else "taken in"):
        belief.update(put(table[1:], new_rows=new_rows))


@pytest.mark.parametrize("new_rows", [False, True])
def test_other_columns_do_not_hide_old_rows(put, new_rows):
    belief = MEAN.update(put(sales(30)[:20]))
    for change in (pl.lit("new").alias("note"), pl.col("day").dt.strftime("%d/%m/%Y")):
        with pytest.raises(bf.DataError, match="named or written differently"):
            belief.update(put(sales(30).with_columns(change), new_rows=new_rows))


def test_the_same_values_on_other_days_are_new(put):
    later = sales().with_columns(pl.col("day").dt.offset_by("1y"))
    assert MEAN.update(put(sales())).update(put(later)).rows == 24


LOOK_ALIKES = {
    "coins": lambda r, n: {"y": r.integers(2, size=n)},
    "rounded": lambda r, n: {"y": r.normal(20 + r.normal(), r.uniform(0.5, 3), n).round(1)},
    "counts": lambda r, n: {"y": r.poisson(4, n)},
    "arms": lambda r, n: {"arm": r.choice(["A", "B"], n), "y": r.integers(2, size=n)},
    "numbered": lambda r, n: {"id": range(n), "y": (y := r.integers(2, size=n)), "paid": 5 * y},
    "shops": lambda r, n: {"shop": [f"s{i}" for i in range(n)], "y": r.poisson(np.arange(n) + 1)},
}


@pytest.mark.parametrize("make", LOOK_ALIKES.values(), ids=LOOK_ALIKES)
def test_fresh_rows_that_look_alike_are_taken(put, make):
    belief, rng, sizes = MEAN, RNG(0), [25, 25, 40, 300, 300, 30, 1000, 1000, 200]
    for size in sizes:
        belief = belief.update(put(make(rng, size)))
    assert belief.rows == sum(sizes)


def test_one_row_in_another_format_is_old_only_if_something_marks_it(put):
    plain, lines = {"arm": ["A"], "y": [3]}, pl.DataFrame.write_ndjson
    assert MEAN.update(put(plain)).update(put(plain, lines)).rows == 2
    for marked in ({"day": dates(1), "y": [3]}, {"y": [3.14159]}):
        with pytest.raises(bf.DataError, match="already been taken in"):
            MEAN.update(put(marked)).update(put(marked, lines))


def test_small_daily_counts_are_taken(put):
    belief, rng = bf.Belief("p ~ Beta(1, 1)", "k ~ Binomial(n, p)").by("arm"), RNG(0)
    for _ in range(30):
        day = {"arm": ["A", "B"], "n": rng.integers(48, 53, 2), "k": rng.poisson(4, 2)}
        belief = belief.update(put(day))
    assert belief.rows == 60


@pytest.mark.parametrize("kind", ["coins", "rounded", "counts", "arms", "numbered"])
def test_a_moving_window_of_look_alikes(put, kind, tmp_path):
    table, belief = pl.DataFrame(LOOK_ALIKES[kind](RNG(2), 400)), MEAN
    for start in range(0, 201, 40):
        belief.update(put(table[start : start + 200], new_rows=True)).save(tmp_path / "saved")
        belief = bf.load(tmp_path / "saved")
    assert_holds(belief, table)
    with pytest.raises(bf.DataError, match="already been taken in"):
        belief.update(put(table[250:350]))


def test_look_alikes_in_no_order_cannot_be_told_apart(put):
    table = pl.DataFrame(LOOK_ALIKES["coins"](RNG(0), 300))
    with pytest.raises(bf.DataError, match="cannot be told from the old"):
        MEAN.update(put(table[:200])).update(put(shuffled(table), new_rows=True))


def test_a_whole_export_after_its_parts(put):
    table, belief = sales(), MEAN
    for part in (table[:3], table[3:4], table[6:9]):
        belief = belief.update(put(part))
    assert_holds(belief.update(put(shuffled(table), new_rows=True)), table)


def test_a_last_line_that_was_extended_is_refused(tmp_path):
    (tmp_path / "a").write_text("y\n1")
    (tmp_path / "b").write_text("y\n12\n3\n")
    with pytest.raises(bf.DataError, match="cut short"):
        MEAN.update(bf.read(tmp_path / "a")).update(bf.read(tmp_path / "b", new_rows=True))


@pytest.fixture
def _small_limits(monkeypatch):
    monkeypatch.setattr(traces, "MAX_ROWS", 3000)
    monkeypatch.setattr(traces, "END_ROWS", 1024)
    monkeypatch.setattr(text, "BLOCK_CHARACTERS", 5000)
    monkeypatch.setattr(regular, "PIECE_BYTES", 100)


@pytest.mark.usefixtures("_small_limits")
@pytest.mark.parametrize("kind", ["coins", "numbered"])
def test_files_too_large_to_remember_whole(put, kind):
    table = pl.DataFrame(LOOK_ALIKES[kind](RNG(0), 24_000))
    belief = MEAN.update(put(table[:12_000]))
    assert len(belief.ledger.sources.files[0].trace.outcomes) < 4000
    for export in (table[5555:17_000], shuffled(table[:12_000]), table[11_900:], table[3000:4500]):
        with pytest.raises(bf.DataError, match="already been taken in"):
            belief.update(put(export))
    for export in (table, table.reverse()):
        assert_holds(belief.update(put(export, pl.DataFrame.write_parquet, new_rows=True)), table)
    assert_holds(belief.update(put(table[12_000:])), table)
    edited = table.clone()
    edited[6000, "y"] = 7
    for export in (table[5555:], edited):
        with pytest.raises(bf.DataError, match="cannot be told from the old"):
            belief.update(put(export, new_rows=True))


@pytest.mark.usefixtures("_small_limits")
def test_older_files_are_thinned_but_still_known(put):
    table, belief = pl.DataFrame({"y": RNG(0).normal(size=10_000)}), MEAN
    for part in table.iter_slices(2500):
        belief = belief.update(put(part))
    held = [len(each.trace.outcomes) for each in belief.ledger.sources.files]
    assert max(held[:3]) < 1.2 * screening.OLDER_ROWS < held[3]
    with pytest.raises(bf.DataError, match="already been taken in"):
        belief.update(put(shuffled(table[:2000])))


@pytest.mark.parametrize(
    "start",
    [
        MEAN.by("open"),
        bf.Hypotheses(["a", "b"], {"a": "y ~ Poisson(5)", "b": "y ~ Poisson(7)"}),
        bf.Hypotheses([0.3, 0.6], lambda p, seen: p if seen else 1 - p, column="open"),
    ],
    ids=["groups", "models", "outcomes"],
)
def test_every_kind_of_belief_keeps_the_record(put, start):
    belief = start.update(put(sales()[:8]))
    with pytest.raises(bf.DataError, match="already been taken in"):
        belief.update(put(shuffled(sales())))
    after = belief.update(put(shuffled(sales()), new_rows=True))
    assert after.summary()[:, 2].to_list() == pytest.approx(start.update(sales()).summary()[:, 2])
    assert (after.rows, after.update(put(sales(), again=True)).rows) == (12, 24)


def test_standard_input_is_recorded_too(monkeypatch):
    belief = MEAN
    for table in (sales()[:8], shuffled(sales())):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(table.write_csv().encode())))
        belief = belief.update(bf.read("-", new_rows=True))
    assert_holds(belief, sales())


def test_steps_keep_the_record(put):
    first, *_, last = MEAN.steps(put(sales()[:8]))
    assert_holds(list(last.steps(put(sales(), new_rows=True)))[-1], sales())
    with pytest.raises(bf.DataError, match="did not reach the end"):
        first.update(put(sales()[:8], new_rows=True))


def test_the_counts_column_is_remembered(put, tmp_path):
    MEAN.update({"y": [1], "n": [10]}, counts="n").save(tmp_path / "saved")
    belief, more = bf.load(tmp_path / "saved"), {"y": [2], "n": [5]}
    assert belief.update(more).rows == belief.update(put(more)).rows == 15
    assert belief.update(more, counts=False).rows == belief.update(2).rows == 11
    with pytest.raises(bf.DataError, match="counts=False"):
        belief.update(put({"y": [2]}))


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_saved_beliefs_still_know_their_files(version, tmp_path):
    """Both took in days.csv with its counts. Version 2 fails here if a hash has changed."""
    belief, path = bf.load(SAVED / version / "with-file.belief"), tmp_path / "days.csv"
    shutil.copy(SAVED / "days.csv", path)
    with pytest.raises(bf.DataError, match="already been taken in"):
        belief.update(bf.read(path))
    path.write_bytes(path.read_bytes() + b"2025-03-04,C,true,0.5,100\n")
    with pytest.raises(bf.DataError, match="has grown"):
        belief.update(bf.read(path))
    grown = belief.update(bf.read(path, new_rows=True))
    assert (belief.rows, grown.rows) == (9, 109)
    pl.read_csv(path, try_parse_dates=True)[::-1].write_parquet(path := tmp_path / "later")
    assert (grown if version == "v1" else belief).update(bf.read(path, new_rows=True)).rows == 109


def visits(ids, size=10):
    return pl.DataFrame({"id": ids, "y": [1, 0, 0, 1, 0, 1, 1, 0, 0, 1]})[:size]


@pytest.mark.parametrize("ids", [range(1, 11), [f"u{7 * n % 11}" for n in range(10)]])
def test_ids_tell_even_a_few_yes_or_no_rows(put, ids):
    belief, edited = MEAN.update(put(visits(ids, 8))), visits(ids, 8)
    edited[2, "y"] = 1
    for export in (edited, visits(ids, 7), visits(ids)[7:8], shuffled(visits(ids))):
        with pytest.raises(bf.DataError, match="already been taken in"):
            belief.update(put(export))
    with pytest.raises(bf.DataError, match="changed or gone"):
        belief.update(put(edited, new_rows=True))
    assert_holds(belief.update(put(shuffled(visits(ids)), new_rows=True)), visits(ids))


@pytest.mark.parametrize("new_rows", [False, True])
@pytest.mark.parametrize(
    "table",
    [sales(6), pl.DataFrame(LOOK_ALIKES["numbered"](RNG(0), 40)), sales(30).select(y="heat")],
    ids=["dates", "ids", "readings"],
)
def test_a_time_of_export_does_not_hide_old_rows(put, table, new_rows, tmp_path):
    def exported(rows, day):
        return rows.with_columns(exported=pl.lit(f"2025-06-0{day} 04:00:12"))

    MEAN.update(put(exported(table[:-2], 1))).save(tmp_path / "saved")
    belief = bf.load(tmp_path / "saved")
    with pytest.raises(bf.DataError, match="time of export"):
        belief.update(put(exported(table, 2), new_rows=new_rows))
    assert_holds(belief.update(put(exported(table[-2:], 2), new_rows=new_rows)), table)


def test_the_same_subjects_on_another_day_or_site_are_new(put):
    status, rng = RNG(0).integers(2, size=300), RNG(1)
    panels = [
        [
            {"id": range(300), "day": day, "y": status ^ (rng.random(300) < 0.03)}
            for day in dates(3)
        ],
        [{"id": range(300), "day": day, "y": 0} for day in dates(3)],
        [{"day": dates(8), "site": site, "y": range(8)} for site in "abc"],
    ]
    for files in panels:
        belief = MEAN
        for columns in files:
            belief = belief.update(put(columns))
        assert_holds(belief, pl.concat(map(pl.DataFrame, files)))


def test_format_1_knows_the_rows_of_its_latest_file_where_that_still_lies(tmp_path):
    belief = bf.load(SAVED / "v1" / "with-file.belief")
    sources = belief.sources
    moved = replace(sources.files[-1], path=str(SAVED / "days.csv"))
    belief = belief.with_sources(replace(sources, files=(moved,)))
    pl.read_csv(SAVED / "days.csv")[::-1].write_ndjson(path := tmp_path / "later")
    with pytest.raises(bf.DataError, match="already been taken in"):
        belief.update(bf.read(path))
    assert belief.update(bf.read(path, new_rows=True)).rows == 9
