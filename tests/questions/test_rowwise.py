"""`at` and `simulate`, for each kind of belief, against closed forms and grids."""

import numpy as np
import pytest
from scipy import special, stats

import bayesfold as bf

STUDIES = {"s": list("ABCD"), "y": [0.41, 0.12, 0.55, -0.05], "se": [0.18, 0.15, 0.26, 0.22]}


def test_a_band_is_students_t_under_flat_priors():
    x = np.arange(12.0)
    y = 2 + x + np.sin(7 * x)
    prior = "a ~ Flat(); b ~ Flat(); u ~ Flat()"
    belief = bf.Belief(prior, "mu = a + b * x; y ~ Normal(mu, exp(u))").update({"x": x, "y": y})
    new, (line, unscaled) = np.array([0.0, 5, 20]), np.polyfit(x, y, 1, cov=True)
    design = np.column_stack([new, np.ones(3)])
    oracle = stats.t(10, design @ line, np.sqrt(np.diag(design @ unscaled @ design.T)))
    band, falling = belief.at({"x": new}, "mu"), belief.at({"x": new}, "exp(-mu)")
    assert np.allclose(band.interval(), oracle.interval(0.95), atol=2e-4)
    assert np.allclose(band.std(), oracle.std(), rtol=1e-3)
    assert np.allclose(-np.log(falling.ppf(0.1)), oracle.ppf(0.9), atol=2e-4)
    at = oracle.ppf(0.3)
    assert np.allclose(falling.cdf(np.exp(-at)), 0.7, atol=1e-3)
    assert np.allclose(falling.pdf(np.exp(-at)), oracle.pdf(at) * np.exp(at), rtol=1e-2)
    assert falling.cdf(-1).tolist() == [0, 0, 0]
    draws = band.sample(5, rng=0)
    assert np.allclose(draws[:, 2] - draws[:, 0], 4 * (draws[:, 1] - draws[:, 0]))


def test_a_survival_curve_from_time_zero():
    belief = bf.Belief("r ~ Gamma(2, 1)", "t ~ Exponential(r)").update([1, 2, 3])
    t = np.array([0.0, 1, 4])
    curve = belief.at({"t": t}, "exp(-r * t)")
    assert np.allclose(curve.mean(), (7 / (7 + t)) ** 5, atol=1e-6)
    assert np.allclose(curve.median(), np.exp(-t * stats.gamma(5, scale=1 / 7).median()))
    assert belief.at({"t": 4}, "r * t > 2").mean() == pytest.approx(stats.gamma.sf(3.5, 5))


def test_a_sampled_regression_has_its_rows_found_together():
    x, k = np.eye(5), np.array([1, 4, 9, 6, 2])
    rows = {f"x{n}": x[n] for n in range(5)} | {"k": k}
    model = "b{x0, x1, x2, x3, x4} ~ Normal(0, 2)", "p = logistic(dot(b)); k ~ Binomial(12, p)"
    belief = bf.Belief(*model).update(rows)
    curve, b = belief.at(rows, "p"), np.linspace(-9, 9, 4001)
    assert belief.accuracy.method == "sampling"
    assert hasattr(curve.law, "base")
    p = special.expit(b)
    weights = stats.binom.pmf(k[:, None], 12, p) * stats.norm.pdf(b, 0, 2)
    weights /= weights.sum(axis=1, keepdims=True)
    sd = np.sqrt(weights @ p**2 - (weights @ p) ** 2)
    assert (np.abs([curve.mean() - weights @ p, curve.std() - sd]) < 0.03 * sd).all()
    median = [np.interp(0.5, each.cumsum(), p) for each in weights]
    assert (np.abs(curve.median() - median) < 0.03 * sd).all()


@pytest.mark.parametrize("mean", ["mu ~ Normal(0, 1)", "mu ~ Truncated(Normal(0, 1), -9, 9)"])
def test_new_and_seen_labels(mean):
    prior = f"{mean}; theta[s] ~ Normal(mu, 0.3)"
    belief = bf.Belief(prior, "y ~ Normal(theta[s], se)").update(STUDIES)
    precisions = 1 / (0.09 + np.square(STUDIES["se"]))
    variance = 1 / (1 + precisions.sum())
    centre, sd = variance * precisions @ STUDIES["y"], np.sqrt(variance + 0.09)
    own = belief.at({"s": ["new", "B"]}, "theta[s]")
    assert np.allclose(own.mean(), [centre, belief["theta[B]"].mean()], atol=3e-4)
    assert own.ppf(0.9)[0] == pytest.approx(stats.norm.ppf(0.9, centre, sd), abs=3e-4)
    assert belief.at({"s": "B"}, "theta[s] - theta[A]").mean() == pytest.approx(
        belief["theta[B] - theta[A]"].mean(), abs=3e-4
    )
    given = {"s": ["new", "B", "new"], "se": [0.3] * 3}
    y = belief.simulate(given, 4000, rng=0)["y"].to_numpy().reshape(-1, 3)
    assert np.allclose(y.mean(axis=0), own.mean()[[0, 1, 0]], atol=0.03)
    assert np.cov(y.T)[0, 2] == pytest.approx(sd**2, abs=0.015)


def test_an_index_that_the_rows_read_through_other_columns():
    games = {"home": list("ABC"), "away": list("BCA"), "y": [1.0, 2, -2]}
    belief = bf.Belief("s[team] ~ Normal(0, 1)", "y ~ Normal(s[home] - s[away], 1)").update(games)
    own = belief.at({"team": ["C", "Z"]}, "s[team]")
    assert np.allclose([own.mean(), own.std()], [[-1, 0], [0.5**0.5, 1]])
    assert belief.at({"home": "A", "away": "C"}, "s[home] - s[away]").mean() == pytest.approx(1.75)


def test_nested_groups_before_any_data():
    prior = "u[town] ~ Normal(0, 2); v[school] ~ Normal(u[town], 1)"
    given = {"town": list("aaab"), "school": [1, 1, 2, 3], "note": list("wxyz")}
    found = bf.Belief(prior, "y ~ Normal(v[school], 1)").simulate(given, 20_000, rng=0)
    assert found.columns == ["draw", "town", "school", "note", "y"]
    assert np.allclose(np.cov(found["y"].to_numpy().reshape(-1, 4).T)[0], [6, 5, 4, 0], atol=0.2)


def test_a_later_column_reads_an_earlier_one():
    text = 'kind ~ Categorical({"a": p, "b": 1 - p}); k ~ Poisson(where(kind == "a", 1, 9))'
    found = bf.Belief("p ~ Beta(1, 3)", text).simulate(5, 2000, rng=0)
    assert found["k"].dtype.is_integer()
    assert (found["kind"] == "a").mean() == pytest.approx(0.25, abs=0.02)
    assert found.filter(kind="b")["k"].mean() == pytest.approx(9, abs=0.15)


@pytest.mark.parametrize(
    ("ask", "words"),
    [
        (lambda b: b.at({"x": [1]}, "slop * x"), "no column slop"),
        (lambda b: b.at(None, "slope * x"), "given="),
        (lambda b: b.at({"x": [1]}, "log(slope * x)").median(), "undefined"),
        (lambda b: b.simulate(3), "number of rows will not do"),
        (lambda b: b.simulate({"x": [1], "draw": [1]}), "column draw"),
        (lambda b: b.simulate({"x": [1, 2]}, 10**9), "limit"),
    ],
)
def test_refusals(ask, words):
    with pytest.raises(bf.BayesfoldError, match=words):
        ask(bf.Belief("slope ~ Normal(0, 1)", "y ~ Normal(slope * x, 1)"))
