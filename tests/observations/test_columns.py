"""Columns of frames: gaps, words and indexes."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import bayesfold as bf

COIN = bf.Belief("p ~ Beta(1, 1)", "y ~ Bernoulli(p)")


def encoded(values):
    return pa.array(values).dictionary_encode()


CONTAINERS = {
    "list": list,
    "dictionary": encoded,
    "chunked dictionary": lambda values: pa.chunked_array(map(encoded, (values[:2], values[2:]))),
    "pandas on a dictionary": lambda values: pd.Series(
        pd.arrays.ArrowExtensionArray(encoded(values))
    ),
    "pandas on Arrow": lambda values: pd.Series(pd.arrays.ArrowExtensionArray(pa.array(values))),
    "nullable": pd.array,
    "nullable series": lambda values: pd.Series(pd.array(values)),
    "categories": lambda values: pd.Series(pd.Categorical(values)),
    "categorical": pd.Categorical,
    "polars": pl.Series,
    "arrow": pa.array,
}


@pytest.mark.parametrize("kind", CONTAINERS)
@pytest.mark.parametrize("values", [[1, None, 0, 1], ["Yes", None, " no", "TRUE"]], ids=str)
def test_numbers_with_gaps(kind, values):
    after = COIN.update({"y": CONTAINERS[kind](values)}, missing="skip")
    assert (after["p"].closed_form, after.skipped) == ("Beta(a=3, b=2)", 1)


@pytest.mark.parametrize("kind", CONTAINERS)
def test_large_ids_with_gaps(kind):
    ids = [2**62 + 1, None, 2**62 + 2, 2**62 + 1]
    groups = COIN.by("g").update({"g": CONTAINERS[kind](ids), "y": np.ones(4)}, missing="skip")
    assert groups.summary().select("g", "rows").rows() == [(ids[0], 2), (ids[2], 1)]


def test_other_words_and_other_objects_are_refused():
    with pytest.raises(bf.DataError, match="row 2: y is 'maybe'"):
        COIN.update(["yes", "maybe"])
    for label in (object(), {"a": 1}):
        with pytest.raises(bf.DataError, match="must hold labels"):
            COIN.by("g").update({"g": [label], "y": [1]})


def test_a_series_is_a_column_if_it_has_the_name_or_repeats_its_index():
    assert COIN.update(pd.Series([1, 0, 1], index=["x", "y", "z"], name="y")).rows == 3
    assert COIN.update(pd.Series([1, 0, 1], index=["y", "n", "y"])).rows == 3


def test_a_column_that_is_the_index_is_named_so():
    with pytest.raises(bf.DataError, match="reset_index"):
        COIN.by("g").update(pd.DataFrame({"g": ["a"], "y": [1]}).set_index("g"))


@pytest.mark.parametrize("data", [pd.Series([0, 1]), pd.DataFrame({"y": [0, 1]})])
@pytest.mark.parametrize(
    "before", [COIN, bf.Hypotheses(["a", "b"], {"a": {0: 0.5, 1: 0.5}, "b": {0: 0.1, 1: 0.9}})]
)
def test_counts_must_share_the_index(before, data):
    assert before.update(data, counts=pd.Series([3, 4])).rows == 7
    with pytest.raises(bf.DataError, match="counts have different pandas indexes"):
        before.update(data, counts=pd.Series([3, 4], index=[1, 0]))


def test_value_counts_are_never_paired_with_other_values():
    counts = pd.Series([1, 1, 1, 0], name="y").value_counts()
    with pytest.raises(bf.DataError, match="in another order"):
        COIN.update([0, 1], counts=counts)
    for values in ([1, 0], counts.index):
        assert COIN.update(values, counts=counts)["p"].closed_form == "Beta(a=4, b=2)"
