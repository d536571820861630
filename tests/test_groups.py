"""Groups against closed forms, and against one Belief for each group."""

import datetime
import pickle

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy import stats

import bayesfold as bf
from bayesfold.beliefs.groups import chunks

RATE = bf.Belief("p ~ Beta(1, 1)", "k ~ Binomial(n, p)")
ARMS = {"arm": ["B", "A", "B"], "n": [40, 100, 60], "k": [7, 10, 10]}
FIGURES = ["mean", "sd", "median", "low", "high"]


def figures_of(law):
    return np.transpose([law.mean(), law.std(), law.median(), *law.interval(0.95)])


def test_conjugate_groups_match_scipy_across_chunks():
    rng = np.random.default_rng(0)
    n = rng.integers(1, 500, 1000)
    k, order = rng.binomial(n, 0.2), rng.permutation(1000)
    groups = RATE.by("id").update({"id": order, "n": n[order], "k": k[order]})
    table = groups.summary()
    assert table.columns == ["id", "parameter", *FIGURES, "rows", "status"]
    assert table["id"].to_list() == list(range(1000))
    assert groups.accuracy.method == "exact"
    np.testing.assert_allclose(table[FIGURES], figures_of(stats.beta(1 + k, 1 + n - k)), rtol=1e-9)


@pytest.mark.parametrize(
    ("prior", "likelihood", "method"),
    [
        ("m ~ Normal(0, 3)", "y ~ Poisson(exp(m))", "quadrature"),
        ("m ~ Normal(0, 5)", "y ~ StudentT(3, m, 1)", "quadrature"),
        ("m ~ Normal(0, 5)", "y ~ Laplace(m, 1)", "quadrature"),
        ("m ~ Normal(0, 5); s ~ HalfNormal(3)", "y ~ Normal(m, s)", "quadrature"),
        ("top ~ LogNormal(2, 1)", "y ~ Uniform(-1, top)", "quadrature"),
        ("top ~ Pareto(2, 1)", "y ~ Uniform(0, top)", "exact"),
        ("m ~ Normal(0, 5)", "y ~ Normal(m, 2)", "exact"),
        ("n ~ Poisson(12)", "y ~ Binomial(n, 0.4)", "quadrature"),
        ("n ~ DiscreteUniform(1, 30); p ~ Choice([0.2, 0.5])", "y ~ Binomial(n, p)", "exact"),
        ("w ~ Dirichlet({'a': 1, 'b': 2, 'c': 1})", "c ~ Categorical(w)", "exact"),
    ],
)
def test_each_group_equals_its_own_belief(prior, likelihood, method):
    rng, belief = np.random.default_rng(1), bf.Belief(prior, likelihood)
    labels = np.repeat([0, 1, 2], [5, 12, 30])
    rows = pl.DataFrame(
        {"g": labels, "y": rng.poisson(3 + labels), "c": rng.choice(list("abc"), len(labels))}
    )
    groups = belief.by("g").update(rows[30:]).update(rows[:30])
    assert groups.accuracy.method == method
    for label in range(3):
        alone = belief.update(rows.filter(g=label))
        expected, found = alone.summary(0.9), groups.summary(0.9).filter(g=label)
        allowed = groups.accuracy.error + alone.accuracy.error
        gaps = (found[FIGURES] - expected[FIGURES]).to_numpy() / expected[["sd"]].to_numpy()
        assert np.abs(gaps).max() <= allowed
        assert groups.group(label).log_evidence == pytest.approx(alone.log_evidence, abs=allowed)
        assert found["rows"][0] == alone.rows


def test_new_labels_arrive_and_order_does_not_matter():
    rows = pl.DataFrame(ARMS)
    first = RATE.by("arm").update(rows[:1])
    assert_frame_equal(
        first.update(rows[1:]).summary(), RATE.by("arm").update(rows[::-1]).summary()
    )
    assert first.labels["arm"].to_list() == ["B"]


@pytest.mark.parametrize(
    "labels",
    [
        pl.Series([2, 10], dtype=pl.UInt8),
        pl.Series(["2", "10"]),
        pl.Series([False, True]),
        pl.Series([0.5, 2.0]),
        pl.Series([datetime.date(2020, 1, 2), datetime.date(2021, 1, 1)]),
        pl.Series(["a", "b"], dtype=pl.Categorical),
        pl.Series(["low", "high"], dtype=pl.Enum(["low", "high"])),
    ],
)
def test_labels_keep_their_type_and_are_sorted(labels):
    groups = RATE.by("g").update(pl.DataFrame({"g": labels[::-1], "n": [5, 5], "k": [4, 1]}))
    assert groups.summary()["g"].equals(labels, check_dtypes=True)
    assert groups.group(labels[1])["p"].closed_form == "Beta(a=5, b=2)"


def test_several_columns_and_a_column_named_like_a_figure():
    rows = {"arm": ["A", "A", "B"], "status": [1, 2, 1], "n": [9, 9, 9], "k": [1, 2, 3]}
    groups = RATE.by(["arm", "status"]).update(rows)
    assert groups.summary().columns[:3] == ["arm", "status (group)", "parameter"]
    assert groups.group("A", 2)["p"].mean() == pytest.approx(3 / 11)
    assert groups["p[A,2]"].mean() == pytest.approx(3 / 11)


def test_counts_and_skipped_rows():
    rows = {"g": ["a", "a", None], "y": [1, 0, 1], "times": [3, 5, 1]}
    groups = bf.Belief("p ~ Beta(1, 1)", "y ~ Bernoulli(p)").by("g")
    groups = groups.update(rows, counts="times", missing="skip")
    assert (groups.rows, groups.skipped) == (8, 1)
    assert groups["p[a]"].closed_form == "Beta(a=4, b=6)"


def test_other_prior_discount_and_pickle():
    groups = pickle.loads(pickle.dumps(RATE.by("arm").update(ARMS)))
    assert groups.with_prior("p ~ Beta(2, 3)")["p[A]"].closed_form == "Beta(a=12, b=93)"
    assert groups.discount(0.5)["p[A]"].closed_form == "Beta(a=6, b=46)"


@pytest.mark.parametrize(
    ("prior", "likelihood", "bad", "reason"),
    [
        ("m ~ Flat(); s ~ HalfFlat()", "y ~ Normal(m, s)", [1], "improper"),
        ("m ~ Normal(0, 9)", "y ~ Uniform(m - 3, m + 3)", [0, 9], "impossible"),
        ("m ~ DiscreteUniform(0, 9)", "y ~ Uniform(m - 3, m + 3)", [0, 9], "impossible"),
        ("r ~ HalfFlat()", "y ~ Exponential(r)", [0], "improper"),
    ],
)
def test_a_bad_group_gets_a_status_and_the_rest_stand(prior, likelihood, bad, reason):
    belief, good = bf.Belief(prior, likelihood), [1, 2, 2.5, 3, 4, 1.5, 2]
    groups = belief.by("g").update({"g": ["bad"] * len(bad) + ["good"] * 7, "y": bad + good})
    failed, stands = groups.summary().partition_by("g")
    assert reason in failed["status"][0]
    assert failed[FIGURES].null_count().row(0) == (len(failed),) * 5
    assert set(stands["status"]) == {"ok"}
    np.testing.assert_allclose(stands[FIGURES], belief.update(good).summary()[FIGURES], atol=2e-4)
    assert "bad: " in repr(groups)
    with pytest.raises(bf.InferenceError, match=f"Group 'bad'.*{reason}"):
        groups[f"{groups.parameters[0]}[bad]"]


def test_a_group_past_tol_gets_a_status():
    belief = bf.Belief("p ~ Beta(1, 1)", "k ~ Binomial(n, p)", tol=1e-9)
    groups = belief.by("g").update({"g": [1, 2], "n": [10, 1e12], "k": [3, 4e11]})
    small, huge = groups.summary()["status"]
    assert small == "ok"
    assert "above tol=1e-09" in huge
    assert groups.accuracy.error <= 1e-9


def test_chunks_shrink_when_work_runs_out(monkeypatch):
    belief = bf.Belief("p ~ Truncated(Normal(0.3, 0.2), 0, 1)", "k ~ Binomial(n, p)")
    expected = belief.by("arm").update(ARMS).summary()
    monkeypatch.setattr(chunks, "MOST_COST", 1.0)
    assert_frame_equal(belief.by("arm").update(ARMS).summary(), expected, abs_tol=1e-6)


def test_no_groups_yet():
    groups = RATE.by("arm")
    assert groups.summary().shape == (0, 9)
    assert groups.best("p").shape == (0, 3)
    assert "0, by arm" in repr(groups)


def test_labels_stay_text_in_reports():
    groups = RATE.by("g").update({"g": ["<b>\x1b[31m"], "n": [3], "k": [1]})
    assert "\x1b" not in repr(groups)
    assert "&lt;b&gt;" in groups._repr_html_()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: RATE.update({"n": 3, "k": 1}).by("arm"), "before the first update"),
        (lambda: RATE.by(), "names of different columns"),
        (lambda: RATE.by("a", "a"), "names of different columns"),
        (lambda: bf.Belief("b{x1...x5} ~ Flat()", "y ~ Normal(dot(b), 1)").by("g"), "up to 4"),
        (lambda: bf.Belief("m[g] ~ Flat()", "y ~ Normal(m[g], 1)").by("h"), "for each g"),
        (lambda: RATE.by("arm").update(ARMS).group("C"), "no group 'C' of arm.*A; B"),
        (lambda: RATE.by("arm").update(ARMS)["p"], r"its own p. Name one: p\[B\]"),
        (lambda: RATE.by("arm").update(ARMS)["q[A]"], "q is not defined"),
        (lambda: RATE.by("arm").update(ARMS).prob("p[C] > 0"), "no group 'C'"),
        (lambda: RATE.by("arm").update(ARMS).best("q"), "q is not defined"),
        (lambda: RATE.best("p"), "Split it first"),
    ],
)
def test_mistakes_are_explained(mistake, message):
    with pytest.raises(bf.BayesfoldError, match=message):
        mistake()


def test_narrow_modes_are_sought_at_each_groups_own_rows():
    belief = bf.Belief(
        "m ~ Normal(0, 2000)", "y ~ Mixture([0.9, 0.1], [Normal(m, 0.1), Normal(0, 1000)])"
    )
    y = np.random.default_rng(0).normal(0, 1000, 400)
    table = belief.by("g").update({"g": range(len(y)), "y": y}).summary()
    near = 0.9 * stats.norm.pdf(y, 0, np.hypot(2000, 0.1))
    share = near / (near + 0.1 * stats.norm.pdf(y, 0, 1000))
    assert np.abs((table["mean"] - share * y) / table["sd"]).max() < 1e-4


@pytest.mark.slow
def test_hard_groups_of_three_parameters_match_their_own_beliefs_and_fail_alone():
    prior = bf.Belief("a ~ Flat(); b ~ Flat(); s ~ HalfFlat()", "y ~ Normal(a + b * x, s)")
    rng, site = np.random.default_rng(0), np.repeat(["few", "many", "two"], [7, 80, 2])
    rows = {"site": site, "x": rng.normal(size=89), "y": rng.normal(size=89)}
    table = prior.by("site").update(rows).summary()
    assert "improper" in table.filter(site="two")["status"][0]
    for label in ("few", "many"):
        alone = prior.update({name: rows[name][site == label] for name in "xy"}).summary()
        for figure in ("mean", "sd", "low", "high"):
            gaps = (table.filter(site=label)[figure] - alone[figure]) / alone["sd"]
            assert gaps.abs().max() < 2e-4


def test_a_group_with_one_reading_has_a_posterior():
    """Oracle: with the mean integrated out, the reading is Normal(0, sqrt(100 + s^2))."""
    prior = bf.Belief("s ~ HalfNormal(2); m ~ Normal(0, 10)", "y ~ Normal(m, s)")
    groups = prior.by("g").update({"y": [3.1, 3.4, -6.44782546], "g": list("AAB")})
    s = np.linspace(0, 20, 20_001)
    weights = stats.halfnorm.pdf(s, 0, 2) * stats.norm.pdf(-6.44782546, 0, np.hypot(10, s))
    mean = np.trapezoid(weights * s) / np.trapezoid(weights)
    assert groups.summary()["mean"][2] == pytest.approx(mean, abs=1e-4)
