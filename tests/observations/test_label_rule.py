"""One value is one label, in any type and from any container, and others stay apart."""

import datetime as dt
import enum
import itertools
import uuid
from dataclasses import replace
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import bayesfold as bf
from bayesfold.observations.label_rule import fold, folded, key, keys
from bayesfold.observations.ledger import Ledger

COIN = bf.Belief("p ~ Beta(1, 1)", "y ~ Bernoulli(p)").by("g")
DAY, MOMENT, ID = dt.datetime(2025, 3, 1), dt.datetime(2025, 3, 1, 9, 30, 1, 500_000), 2**60 + 1
MONTH = pd.Series(pd.period_range("2025-03", periods=1, freq="M"))
Arm = enum.Enum("Arm", {"FIRST": "é"})

# Each list begins with the label as a model would write it.
SAME = {
    "whole": [["1"], ["1.0"], [" 1.00"], [1], np.ones(1), pl.Series([1], dtype=pl.UInt8)],
    "zero": [["0"], np.array([-0.0]), [Decimal("0.00")]],
    "decimal": [["0.10"], [0.1], np.float32([0.1]), [np.float32(0.1)], [Decimal("0.100")]],
    "code": [["007"], [7]],
    "truth": [["true"], ["TRUE"], [True], pd.array([True]), pa.array([True])],
    "id": [[str(ID)], [ID], pd.array([ID], dtype="UInt64"), [Decimal(ID)], pa.array([ID])],
    "long": [["9000000000000001"], [9 * 10**15 + 1], np.array([9e15 + 1])],
    "huge": [[str(10**50)], [10**50]],
    "text": [
        ["é"],
        ["e\u0301 "],
        pl.Series([" é"], dtype=pl.Categorical),
        pl.Series(["é "], dtype=pl.Enum(["", "é", "é "])),
        pa.array(["é"]).dictionary_encode(),
        np.array(["é".encode()]),
        [Arm.FIRST],
    ],
    "day": [
        ["2025-03-01"],
        ["2025-03-01T00:00:00.000"],
        [DAY.date()],
        *(np.array([DAY], dtype=f"M8[{unit}]") for unit in ("D", "h", "s", "ns")),
        [np.datetime64(DAY, "ns")],
        [pd.Period(DAY, "D")],
    ],
    "moment": [
        ["2025-03-01 09:30:01.5"],
        *(pl.Series([MOMENT], dtype=pl.Datetime(unit)) for unit in ("ms", "ns")),
        pd.Series([MOMENT]),
    ],
    "month": [["2025-03"], MONTH, pa.array(MONTH), np.array([DAY], dtype="M8[M]")],
    "time": [["09:30:00"], [dt.time(9, 30)]],
    "duration": [["P1D"], [dt.timedelta(1)], np.array([86_400], dtype="m8[s]")],
    "band": [["(0, 5]"], pd.cut([3], [0, 5])],
    "uuid": [[str(uuid.UUID(int=5))], [uuid.UUID(int=5)]],
}


def rows(labels):
    return {"g": labels, "y": np.ones(len(labels))}


@pytest.mark.parametrize("kind", SAME)
def test_one_group_in_any_two_forms(kind, tmp_path):
    for first, second in itertools.permutations(SAME[kind], 2):
        groups = COIN.update(rows(first)).update(rows(second))
        assert len(groups.labels) == 1, (first, second)
    for form in SAME[kind]:
        COIN.update(rows(form)).save(path := tmp_path / f"{id(form)}.belief")
        assert bf.load(path).update(rows(form)).group(SAME[kind][0][0]).rows == 2, form


@pytest.mark.parametrize("kind", SAME)
def test_a_comparison_matches_every_form(kind):
    text = f"y ~ Bernoulli(where(g == '{SAME[kind][0][0]}', p, 0.5))"
    belief = bf.Belief("p ~ Beta(1, 1)", text)
    for form in SAME[kind]:
        belief = belief.update(rows(form))
    belief = belief.update({"g": SAME[kind][1][0], "y": 1})
    assert belief["p"].closed_form == f"Beta(a={len(SAME[kind]) + 2}, b=1)"


def test_one_label_and_many_have_the_same_key():
    texts = ["1.0", "-0.0", "1.10", "tRUE", "FALSE", "2025-03-01T10:00:00.50Z", "10:00:10", "1:1.0"]
    expected = ["1", "0", "1.10", "true", "false", "2025-03-01 10:00:00.5Z", "10:00:10", "1:1.0"]
    assert [keys(pl.Series([each]))[0] for each in texts] == list(map(key, texts)) == expected


def test_spellings_in_one_batch_and_in_questions():
    groups = COIN.update(rows(["1.0", "TRUE", "1", "true", "1.1", "1.10", "01"]))
    found = dict(groups.summary().select("g", "rows").rows())
    assert found == {"1.0": 2, "TRUE": 2, "1.1": 1, "1.10": 1, "01": 1}
    assert groups["p[1]"].closed_form == groups["p[true]"].closed_form == "Beta(a=3, b=1)"
    pairs = bf.Belief("p ~ Beta(1, 1)", "y ~ Bernoulli(p)").by("g", "h")
    pairs = pairs.update({"g": [1, 2], "h": [True, True], "y": [1, 0]})
    pairs = pairs.update({"g": ["1.0"], "h": ["True"], "y": [1]})
    assert pairs["p[1, TRUE]"].closed_form == "Beta(a=3, b=1)"


def test_indexed_parameters_follow_the_rule():
    belief = bf.Belief("m[g] ~ Normal(0, 1)", "y ~ Normal(m[g], 1)").update(rows([0.5, 2.5]))
    assert belief["m[0.50]"].mean() == pytest.approx(0.5)
    assert belief.predict({"g": "0.50"}).mean() == pytest.approx(0.5, abs=1e-3)


@pytest.mark.parametrize("order", [1, -1])
def test_a_number_that_two_texts_spell_is_refused(order):
    first, second = [rows(["1.1", "1.10"]), rows([1.1])][::order]
    with pytest.raises(bf.DataError, match=r"'1\.1' or '1\.10'"):
        COIN.update(first).update(second)


def test_types_that_cannot_hold_one_another_lose_no_label():
    moments = np.array([0, 1], dtype="M8[ns]"), np.array([0, 10**13], dtype="M8[ms]")
    ids = pl.Series([2**64 - 1, 2**64 - 2], dtype=pl.UInt64), [-1]
    for first, second in [*itertools.permutations(moments), ids, ([ID, ID + 1], [0.5])]:
        assert len(COIN.update(rows(first)).update(rows(second)).labels) == 3


@pytest.mark.parametrize("kind", [pl.String, pl.Categorical])
def test_blanks_are_missing_in_frames_and_files(kind, tmp_path):
    frame = pl.DataFrame(rows(pl.Series(["NA", " NA", " ", "#N/A", None], dtype=kind)))
    frame.write_parquet(tmp_path / "rows.parquet")
    for data in (frame, bf.read(tmp_path / "rows.parquet")):
        groups = COIN.update(data, missing="skip")
        assert (groups.labels.rows(), groups.skipped) == ([("NA",)], 3)


@pytest.mark.parametrize("length", "DMQYW")
def test_periods_in_parquet(length, tmp_path):
    frame = pd.DataFrame(rows(pd.period_range("1969-11-30", periods=3, freq=length)))
    frame.to_parquet(path := tmp_path / "rows.parquet")
    assert bf.Belief("p ~ Beta(1, 1)", "y ~ Bernoulli(p)").update(bf.read(path)).rows == 3
    for data in (bf.read(path), pl.read_parquet(path)):
        if length == "W":
            with pytest.raises(bf.DataError, match="text"):
                COIN.update(data)
        else:
            assert COIN.update(frame).update(data).summary()["rows"].to_list() == [2, 2, 2]


def test_ids_that_became_floats_are_refused():
    with pytest.raises(bf.DataError, match="integers or text"):
        COIN.update(rows(pd.Series([ID, ID + 1, None], dtype=float)), missing="skip")


def test_a_belief_that_holds_two_spellings_keeps_both(tmp_path):
    ledger = COIN.update(rows(["a", "b"])).ledger
    split = replace(ledger.summary, labels=pl.DataFrame({"g": ["1", "1.0"]}))
    bf.Groups.of(Ledger(ledger.intake, split), None).save(tmp_path / "b")
    groups = bf.load(tmp_path / "b").update(rows(["1.0", "2"]))
    assert [groups.group(label).rows for label in ("1", "1.0", 2)] == [1, 2, 1]
    with pytest.raises(bf.DataError, match="could be"):
        groups.update(rows([1]))


TWINS = ["control.", "control ;", "\uff43ontrol", "control\u200b", "'control'", '"Control."']


@pytest.mark.parametrize("twin", TWINS)
def test_labels_that_differ_in_stray_marks_are_refused(twin):
    compared = bf.Belief("b ~ Normal(0, 1)", 'y ~ Normal(b * (g == "control"), 1)')
    for start in (COIN, compared):
        with pytest.raises(bf.DataError, match="differ only in punctuation"):
            start.update({"g": ["control", twin], "y": [0, 1]})
        with pytest.raises(bf.DataError, match="differ only in punctuation"):
            start.update({"g": "control", "y": 0}).update({"g": twin, "y": 1}).summary()


def test_signs_that_mean_something_keep_labels_apart():
    names = ["A", "A+", "A-", "A*", "net", ".net", "5", ".5", "5'", '5"', ",", ";", "a.b", "a_b"]
    assert len(COIN.update({"g": names, "y": [1] * len(names)}).labels) == len(names)
    assert folded(pl.Series(names + TWINS)).to_list() == list(map(fold, names + TWINS))
