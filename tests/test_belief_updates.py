"""Rows go into a belief in any shape, order or batching, or are refused and change nothing."""

import copy
import math
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

import bayesfold as bf
from tests.battery.oracles import Listed, panels

X, K = [1.0, 2.0, 4.0, 2.0], [0, 3, 5, 3]
COLUMNS = {"x": X, "k": K}


def rates():
    return bf.Belief("r ~ Gamma(2, 1)", "k ~ Poisson(r * x)")


def coin():
    return bf.Belief("p ~ Beta(1, 1)", "y ~ Bernoulli(p)")


def assert_saw_the_rows(belief):
    expected = special.gammaln(13) - 13 * math.log(10) + (stats.poisson.logpmf(K, X) + X).sum()
    assert (belief.rows, belief.accuracy.method) == (4, "exact")
    assert belief["r"].closed_form == "Gamma(shape=13, rate=10)"
    assert belief.log_evidence == pytest.approx(expected, abs=1e-9)


SHAPES = {
    "lists": lambda: COLUMNS | {"unused": ["a"]},
    "small types": lambda: {"x": np.float16(X), "k": np.uint8(K)},
    "strided and big-endian": lambda: {"x": np.repeat(X, 2)[::2], "k": np.array(K, ">i4")},
    "decimals": lambda: {"x": list(map(Decimal, X)), "k": iter(K)},
    "rows": lambda: [{"x": x, "k": k} for x, k in zip(X, K, strict=True)],
    "records": lambda: np.rec.fromarrays([X, K], names="x,k"),
    "pandas, repeated index": lambda: pd.DataFrame(COLUMNS, index=[7, 7, 0, -1]),
    "pandas, two-level index": lambda: pd.DataFrame(COLUMNS, index=[list("abab"), [1, 1, 0, 0]]),
    "pandas, nullable": lambda: pd.DataFrame(COLUMNS).astype({"x": "Float32", "k": "Int8"}),
    "pandas, categories": lambda: pd.DataFrame(COLUMNS).astype("category"),
    "pandas, objects": lambda: pd.DataFrame(COLUMNS).astype(object),
    "pandas on Arrow": lambda: pd.DataFrame(COLUMNS).convert_dtypes(dtype_backend="pyarrow"),
    "Polars": lambda: pl.DataFrame(COLUMNS),
    "Polars, decimals": lambda: pl.DataFrame(COLUMNS).cast(pl.Decimal(9, 2)),
    "Arrow, in chunks": lambda: pa.concat_tables([pa.table(COLUMNS)[:1], pa.table(COLUMNS)[1:]]),
    "Arrow batch": lambda: pa.record_batch(COLUMNS),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_of_table(shape):
    assert_saw_the_rows(rates().update(SHAPES[shape]()))


@pytest.mark.parametrize("kind", [list, tuple, iter, np.array, pd.Series, pl.Series, pa.array])
@pytest.mark.parametrize("values", [[1, 0, 1], [True, False, True]])
def test_bare_values(kind, values):
    assert coin().update(kind(values))["p"].closed_form == "Beta(a=3, b=2)"


@pytest.mark.parametrize("row", [1, True, 1.0, np.True_, np.int8(1), np.array(1), {"y": 1}])
def test_one_row(row):
    assert coin().update(row)["p"].closed_form == "Beta(a=2, b=1)"


def test_a_row_of_a_pandas_frame_is_read_by_its_names():
    belief = rates()
    for _, row in pd.DataFrame(COLUMNS).iterrows():
        belief = belief.update(row)
    assert_saw_the_rows(belief)
    assert coin().update(pd.Series({"id": 1, "y": 0}))["p"].closed_form == "Beta(a=1, b=2)"


@pytest.mark.parametrize(
    "nothing", [[], {"y": []}, pd.DataFrame({"y": []}), pl.DataFrame({"y": []})]
)
def test_no_rows_change_nothing(nothing):
    after = coin().update(nothing)
    assert (after.rows, after.log_evidence, after["p"].mean()) == (0, 0, 0.5)


def test_counts():
    data = {"x": [1, 2, 4, 9], "k": [0, 3, 5, 9], "times": [1, 2, 1, 0]}
    assert_saw_the_rows(rates().update(data, counts="times"))
    assert_saw_the_rows(rates().update(data, counts=np.array(data["times"])))
    assert coin().update([1, 0], counts=[3 * 10**9, 10**9])["p"].mean() == pytest.approx(0.75)


@pytest.mark.parametrize(
    "counts", [[1, -1], [1, 0.5], [1, math.inf], [1, None], [1], "n", ["1", "2"]]
)
def test_bad_counts_are_refused(counts):
    with pytest.raises(bf.DataError):
        coin().update({"y": [1, 0]}, counts=counts)


GAPS = {"x": [*X, None, 1], "k": [*K, 1, None]}


@pytest.mark.parametrize(
    "data",
    [
        GAPS,
        {
            name: np.ma.masked_equal([-9 if v is None else v for v in GAPS[name]], -9)
            for name in GAPS
        },
        pd.DataFrame(GAPS),
        pd.DataFrame(GAPS).astype("Int64"),
        pd.DataFrame(GAPS).astype("category"),
        pl.DataFrame(GAPS, strict=False),
        pa.table(GAPS),
    ],
)
def test_missing_values(data):
    with pytest.raises(bf.DataError, match=r"row 5.*x.*missing"):
        rates().update(data)
    after = rates().update(data, missing="skip")
    assert_saw_the_rows(after)
    assert after.skipped == 2


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"x": [1, 1], "k": [1, 2.5]}, "row 2.*k is 2.5.*Poisson"),
        ({"x": 1, "k": -1}, "k is -1"),
        ({"x": -1, "k": 1}, "x is -1"),
        ({"x": 0, "k": 1}, "row 1"),
        ({"x": [1, 0], "k": [1, 1]}, "row 2"),
        ({"x": math.inf, "k": 1}, "x is inf"),
        ({"x": math.nan, "k": 1}, "x.*missing"),
        ({"x": 1, "k": 10**400}, "k"),
        ({"x": [1, 1], "k": [1, 10**400]}, "k"),
        ({"x": np.ones(70_000), "k": np.r_[np.ones(69_999), -1]}, "row 70,?000"),
        ({"x": [1, 1], "k": [1]}, "length"),
        ({"x": [1, 1], "k": [1, "two"]}, "row 2.*k.*two"),
        ({"x": [1j], "k": [1]}, "x"),
        ({"x": [[1, 2]], "k": [1]}, "x"),
        ({"x": pd.to_datetime(["2020-01-01"]), "k": [1]}, "x"),
        ({"x": [1]}, "no column k"),
        ([1, 2], "bare values"),
        ("rows.csv", "bare values"),
        (None, "frame"),
    ],
)
def test_bad_rows_are_refused_and_change_nothing(data, message):
    belief = rates().update(COLUMNS)
    with pytest.raises(bf.DataError, match=message):
        belief.update(data)
    assert_saw_the_rows(belief)


@pytest.mark.parametrize("rows", [1, 5, 5000])
def test_later_changes_to_the_arrays_change_nothing(rows):
    before = bf.Belief("m ~ Choice(values)", "y ~ Cauchy(m, 1)", using={"values": [0, 1]})
    y, counts = np.linspace(0, 1, rows), np.ones(rows)
    expected = special.logsumexp(stats.cauchy.logpdf(y, [[0], [1]]).sum(axis=1), b=0.5)
    frame, row = pd.DataFrame({"y": y}), {"y": 0.0}
    beliefs = [before.update(y), before.update(y, counts=counts), before.update(frame)]
    beliefs.append(before.update(y[1:]).update(row))
    y[:], counts[:], frame.loc[:, "y"], row["y"] = 9, 9, 9, 9
    assert [each.log_evidence for each in beliefs] == pytest.approx([expected] * 4)


def test_branches_from_one_belief_stay_apart():
    trunk = coin().update(1)
    heads, tails = trunk.update(1), trunk.update(0)
    forms = [each["p"].closed_form for each in (heads, tails, trunk)]
    assert forms == ["Beta(a=3, b=1)", "Beta(a=2, b=2)", "Beta(a=2, b=1)"]


# Each model, and whether running sums stand in for its rows.
MODELS = {
    "y ~ Normal(a, b)": True,
    "y ~ Normal(a * x + 1, b)": True,
    "y ~ LogNormal(a, b)": True,
    "y ~ Gamma(b, exp(a))": True,
    "y ~ Uniform(a - 9, b)": True,
    "y ~ Pareto(b, exp(a))": True,
    "y ~ Truncated(Normal(a, b), 0)": True,
    "y ~ Censored(Exponential(b), right=x > 0)": True,
    "k ~ Poisson(b * exp(x))": True,
    "k ~ Binomial(20, logistic(a))": True,
    "y ~ StudentT(4, a, b)": False,
    "y ~ Weibull(b, exp(a))": False,
    "k ~ Poisson(b * exp(a * x))": False,
}
PRIOR = "a ~ Logistic(0, 1); b ~ LogNormal(0, 1)"


def simulated(rows, seed=0):
    rng = np.random.default_rng(seed)
    columns = {"x": rng.normal(size=rows), "y": rng.gamma(4, 0.5, rows), "k": rng.poisson(2, rows)}
    return pl.DataFrame(columns)


@pytest.mark.parametrize("likelihood", MODELS)
def test_which_models_keep_no_rows(likelihood):
    after = bf.Belief(PRIOR, likelihood).update(simulated(3000))
    assert (len(pickle.dumps(after.ledger.summary)) < 5000) == MODELS[likelihood]


def assert_agree(one, other):
    assert one.accuracy.method == other.accuracy.method == "quadrature"
    error = one.accuracy.error + other.accuracy.error
    assert one.rows == other.rows
    assert one.log_evidence == pytest.approx(other.log_evidence, abs=error)
    for name in one.parameters:
        ours, theirs = ((each[name].mean(), each[name].std()) for each in (one, other))
        assert ours == pytest.approx(theirs, abs=error * theirs[1])


@settings(max_examples=20, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(list(MODELS)), st.permutations(range(14)), st.sets(st.integers(1, 13)))
def test_order_and_batching_do_not_matter(likelihood, order, cuts):
    data, belief = simulated(14), bf.Belief(PRIOR, likelihood)
    whole = belief.update(data)
    for rows in np.split(np.array(order), sorted(cuts)):
        belief = belief.update(data.row(rows[0], named=True) if len(rows) == 1 else data[rows])
    assert_agree(belief, whole)


@pytest.mark.parametrize(
    ("prior", "likelihood"),
    [
        (PRIOR, "y ~ StudentT(4, a, b)"),
        ("a ~ Density(exp(-a), 0, 9); b ~ Choice([1, 2])", "y ~ Gamma(b, a)"),
        ("a ~ Mixture([0.5, 0.5], [Normal(0, 1), Normal(2, 1)])", "y ~ Normal(a, 1)"),
    ],
)
def test_pickled_and_copied_beliefs_carry_on(prior, likelihood):
    data = simulated(12)
    start = bf.Belief(prior, likelihood, tol=1e-5).update(data[:5]).update(data.row(5, named=True))
    assert start.accuracy.error <= 1e-5
    for twin in (pickle.loads(pickle.dumps(start)), copy.deepcopy(start)):
        assert twin.tol == 1e-5
        assert_agree(twin.update(data[6:]), start.update(data[6:]))


def calm_then(rng, *later):
    return np.concatenate([rng.normal(0, 1, 60), *later])


STREAMS = {
    "steady": ("Logistic(t, 1)", stats.logistic.logpdf, lambda rng: rng.normal(0, 1, 150)),
    "drifting": ("Logistic(t, 1)", stats.logistic.logpdf, lambda rng: np.linspace(0, 25, 150)),
    "one wild row": ("Gumbel(t, 1)", stats.gumbel_r.logpdf, lambda rng: calm_then(rng, [-15, 0])),
    "another mode takes over": (
        "Cauchy(t, 1)",
        stats.cauchy.logpdf,
        lambda rng: calm_then(rng, rng.normal(25, 0.3, 75)),
    ),
    "a rival mode that lay in wait": (
        "StudentT(2, t, 1)",
        lambda y, t: stats.t.logpdf(y, 2, t),
        lambda rng: calm_then(rng, rng.normal(12, 1, 55), rng.normal(12, 0.1, 15)),
    ),
}


@pytest.mark.parametrize("stream", STREAMS)
def test_the_promise_holds_at_every_step_of_a_stream(stream):
    family, log_density, rows = STREAMS[stream]
    belief = bf.Belief("t ~ Normal(0, 8)", f"y ~ {family}")
    edges = np.r_[-80:-20:2, -20:30:0.1, 30:80:2]
    nodes, weights = map(np.ravel, panels(edges))
    logs = stats.norm.logpdf(nodes, 0, 8) + np.log(weights)
    for y in rows(np.random.default_rng(1)):
        # Reading the accuracy integrates afresh, so a twin states it and the stream stays as it is.
        belief, stated = belief.update(y), belief.update(y).accuracy
        logs = logs + log_density(y, nodes)
        truth = Listed(nodes, logs)
        found, expected = (belief["t"].mean(), belief["t"].std()), (truth.mean(), truth.std())
        assert stated.method == "quadrature"
        assert stated.error <= 1e-4
        assert found == pytest.approx(expected, abs=stated.error * truth.std())
        assert belief.log_evidence == pytest.approx(truth.log_mass, abs=stated.error)


@pytest.mark.parametrize("likelihood", ["y ~ StudentT(4, a, b)", "k ~ Poisson(b * exp(a * x))"])
def test_a_stream_in_two_parameters_agrees_with_batches(likelihood):
    data = pl.concat([simulated(40), simulated(10, 1).select(pl.all() * 4)])
    start = bf.Belief(PRIOR, likelihood)
    for belief in start.steps(data):
        found, batch = belief["b"].mean(), start.update(data[: belief.rows])
        assert found == pytest.approx(batch["b"].mean(), abs=2e-4 * batch["b"].std())
        assert belief.log_evidence == pytest.approx(batch.log_evidence, abs=2e-4)


def test_a_long_stream_of_single_rows_loses_none():
    belief, y = coin(), np.arange(1000) % 4 == 0
    for each in y:
        belief = belief.update(each)
    assert belief["p"].closed_form == "Beta(a=251, b=751)"


def test_a_label_that_never_matches_shows_in_the_report():
    belief = bf.Belief("b ~ Normal(0, 1)", "y ~ Normal(b * (arm == 'treated'), 1)")
    after = belief.update({"y": [1, 2], "arm": ["placebo", "control"]})
    assert "0 where arm is 'treated'" in str(after)


def test_single_rows_with_labels_equal_a_table():
    arms = bf.Belief("a ~ Beta(1, 1); b ~ Beta(1, 1)", 'y ~ Bernoulli(where(arm == "B", b, a))')
    for arm, y in [("A", 1), ("B", 0), (" B ", 0), ("C", 1)]:
        arms = arms.update({"arm": arm, "y": y})
    assert [arms[name].closed_form for name in "ab"] == ["Beta(a=3, b=1)", "Beta(a=1, b=3)"]
    for label, message in [("b", "letter case"), ("", "missing"), (None, "missing")]:
        with pytest.raises(bf.DataError, match=message):
            arms.update({"arm": label, "y": 1})
    shares = bf.Belief('p ~ Dirichlet({"x": 1, "y": 1})', "c ~ Categorical(p)").update("x")
    assert shares["p[x]"].mean() == pytest.approx(2 / 3)
    with pytest.raises(bf.DataError, match="one of x, y"):
        shares.update("z")


@pytest.mark.parametrize("rows", [{"y": 1, "pi": 2}, {"y": [1], "pi": iter([2])}])
def test_a_column_named_like_a_constant(rows):
    with pytest.raises(bf.DataError, match="backticks"):
        bf.Belief("b ~ Normal(0, 1)", "y ~ Normal(b * pi, 1)").update(rows)
    slope = bf.Belief("b ~ Normal(0, 1)", "y ~ Normal(b * `pi`, 1)").update({"y": 1, "pi": 2})
    assert slope["b"].mean() == pytest.approx(2 / 5)
    turns = bf.Belief("b ~ Normal(0, 1)", "y ~ Normal(b * pi, 1)").update(iter([1, 2]))
    assert turns["b"].mean() == pytest.approx(3 * np.pi / (1 + 2 * np.pi**2))


def test_a_date_is_one_label_in_any_type():
    import datetime

    import polars as pl

    days = bf.Belief("p ~ Beta(1, 1)", "y ~ Bernoulli(p)").by("day")
    day, noon = datetime.datetime(2026, 3, 1), datetime.datetime(2026, 3, 1, 12)
    for label in (pl.Series([day], dtype=pl.Datetime("ns")), [day], [day.date()], ["2026-03-01"]):
        days = days.update({"day": label, "y": [1]})
    assert days.summary()["rows"].to_list() == [4]
    assert days.update({"day": [noon], "y": [1]}).summary()["rows"].to_list() == [4, 1]
    with pytest.raises(bf.DataError, match="dates in two ways"):
        days.update({"day": ["1/3/2026"], "y": [1]}).update({"day": [day], "y": [1]})
