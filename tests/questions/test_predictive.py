"""Predictions against closed forms, and against the evidence that they must multiply to."""

import math

import numpy as np
import pytest
from scipy import stats

import bayesfold as bf
from bayesfold.beliefs import choice

LEVELS = [0.001, 0.05, 0.5, 0.9]
CLOSED = {
    "poisson": ("r ~ Gamma(3, 2)", "y ~ Poisson(r)", [4, 1], stats.nbinom(8, 4 / 5)),
    "prior": ("r ~ Gamma(3, 2)", "y ~ Poisson(r)", [], stats.nbinom(3, 2 / 3)),
    "binomial": ("p ~ Beta(2, 3)", "y ~ Binomial(12, p)", [5], stats.betabinom(12, 7, 10)),
    "normal": ("m ~ Normal(0, 1)", "y ~ Normal(m, 1)", [3], stats.norm(1.5, math.sqrt(1.5))),
    "waits": ("r ~ Gamma(3, 2)", "y ~ Exponential(r)", [1, 2], stats.lomax(5, scale=5)),
    "censored": (
        "r ~ Gamma(3, 2)",
        "y ~ Censored(Exponential(r), right=c)",
        {"y": [1, 2], "c": [0, 1]},
        stats.lomax(4, scale=5),
    ),
}


@pytest.mark.parametrize("case", CLOSED)
def test_conjugate_predictions(case):
    prior, likelihood, rows, truth = CLOSED[case]
    after = bf.Belief(prior, likelihood).update(rows)
    found, x = after.predict(), truth.ppf(LEVELS)
    density = "pmf" if found.discrete else "pdf"
    assert after.accuracy.method == "exact"
    assert getattr(found, density)(x) == pytest.approx(getattr(truth, density)(x), abs=1e-9)
    assert found.cdf(x) == pytest.approx(truth.cdf(x), abs=1e-9)
    assert found.ppf(LEVELS[1:]) == pytest.approx(x[1:], abs=1e-9 * truth.std())
    assert (found.mean(), found.std()) == pytest.approx(
        (truth.mean(), truth.std()), abs=1e-9 * truth.std()
    )
    assert found.sf(truth.isf(1e-8)) == pytest.approx(truth.sf(truth.isf(1e-8)), rel=0.01)
    assert abs(found.sample(4000, rng=1).mean() - truth.mean()) < 4 * truth.std() / math.sqrt(4000)


def test_an_unknown_scale_gives_student_t():
    y = np.random.default_rng(2).normal(280, 9, 8)
    after = bf.Belief("m ~ Flat(); t ~ Flat()", "y ~ Normal(m, exp(t))").update(y)
    truth = stats.t(7, y.mean(), y.std(ddof=1) * math.sqrt(9 / 8))
    assert after.accuracy.method == "quadrature"
    assert after.predict().cdf(truth.ppf(LEVELS)) == pytest.approx(LEVELS, abs=1e-3)
    assert after.predict().std() == pytest.approx(truth.std(), rel=1e-3)


def test_many_rows_at_once():
    x, y, new = np.array([0.0, 1, 2, 3]), np.array([1.2, 2.9, 5.3, 6.8]), np.linspace(-2, 6, 50)
    before = bf.Belief("a ~ Normal(0, 5); b ~ Normal(0, 5)", "y ~ Normal(a + b * x, 1)")
    design, at = np.vander(x, 2), np.vander(new, 2)
    spread = np.linalg.inv(design.T @ design + np.eye(2) / 25)
    truth = stats.norm(at @ spread @ design.T @ y, np.sqrt(1 + (at @ spread * at).sum(axis=1)))
    after = before.update({"x": x, "y": y})
    found = after.predict({"x": new})
    assert found.mean() == pytest.approx(truth.mean(), abs=1e-3)
    assert np.array(found.interval(0.9)) == pytest.approx(np.array(truth.interval(0.9)), abs=1e-3)
    assert found.sample(3).shape == (3, 50)
    assert after.predict({"x": 6}).cdf(12) == pytest.approx(truth.cdf(12)[-1], abs=1e-3)
    with pytest.raises(bf.DataError, match="given="):
        after.predict()


def test_a_mean_that_does_not_exist():
    assert not np.isfinite(bf.Belief("r ~ Gamma(1, 1)", "y ~ Exponential(r)").predict().mean())
    assert not np.isfinite(bf.Belief("m ~ Normal(0, 1)", "y ~ Cauchy(m, 1)").predict().mean())


CHAINS = {
    "coin": ("p ~ Beta(2, 1)", "y ~ Bernoulli(p)", [1, 0, 0, 1], "exact"),
    "dice": ("n ~ Choice([4, 6, 8])", "y ~ DiscreteUniform(1, n)", [2, 6, 3], "exact"),
    "labels": (
        'p ~ Dirichlet({"a": 1, "b": 2, "c": 1})',
        "y ~ Categorical(p)",
        ["a", "c", "a"],
        "exact",
    ),
    "counts": ("r ~ LogNormal(0, 1)", "y ~ Poisson(r)", [0, 3, 1, 7], "quadrature"),
    "two": (
        "m ~ Normal(0, 2); s ~ LogNormal(0, 0.5)",
        "y ~ Normal(m, s)",
        [0.3, 1.9, -0.4],
        "quadrature",
    ),
    "mixture": (
        "m ~ Normal(0, 3)",
        "y ~ Mixture([0.7, 0.3], [Normal(m, 1), Normal(0, 5)])",
        [2, -6, 2.5],
        "quadrature",
    ),
    "truncated": (
        "m ~ Normal(0, 2)",
        "y ~ Truncated(Normal(m, 1), 0, 3)",
        [0.2, 2.5, 1],
        "quadrature",
    ),
    "edge": ("top ~ LogNormal(1, 1)", "y ~ Uniform(0, top)", [1, 3, 2], "quadrature"),
}


@pytest.mark.parametrize("case", CHAINS)
def test_one_step_predictions_multiply_to_the_evidence(case):
    prior, likelihood, rows, method = CHAINS[case]
    before = bf.Belief(prior, likelihood)
    *earlier, last = before, *before.steps(rows)
    ahead = [each.predict() for each in earlier]
    chances = [(p.pmf if p.discrete else p.pdf)(y) for p, y in zip(ahead, rows, strict=True)]
    target = 1e-9 if method == "exact" else 1e-3 if len(last.parameters) > 1 else 1e-4
    assert last.accuracy.method == method
    assert np.log(chances).sum() == pytest.approx(last.log_evidence, abs=len(rows) * target)


def test_a_censored_row_multiplies_in_its_tail():
    before = bf.Belief("s ~ LogNormal(1, 1)", "t ~ Censored(Weibull(2, s), right=c)")
    first, second = before.steps({"t": [2, 5], "c": [0, 1]})
    product = before.predict().pdf(2) * first.predict().sf(5)
    assert second.accuracy.method == "quadrature"
    assert math.log(product) == pytest.approx(second.log_evidence, abs=2e-4)


def test_several_observed_columns():
    after = bf.Belief("r ~ Gamma(1, 1)", "a ~ Poisson(r); b ~ Poisson(2 * r)").update(
        {"a": 1, "b": 2}
    )
    assert after.predict(name="b").mean() == pytest.approx(2, abs=1e-9)
    with pytest.raises(bf.ModelError, match="name="):
        after.predict()


@pytest.mark.parametrize(
    ("second", "likelihood"),
    [
        ("", "y ~ Normal(m, 1); z ~ Normal(m, 1)"),
        ("", "y ~ Normal(m, 1); z ~ Normal(m + y, 1)"),
        ("a = 2 * m", "y ~ Normal(m, 1); z ~ Normal(a, 1)"),
        ("a ~ Normal(m, 1)", "y ~ Normal(m, 1); z ~ Normal(a, 1)"),
        ("a ~ Uniform(m, m + 1)", "y ~ Normal(m, 1); z ~ Normal(a, 1)"),
        ("a ~ Normal(0, 1)", "y ~ Normal(m, 1); z ~ Normal(a, 1); w ~ Normal(a + m, 1)"),
        ("", "z ~ Normal(m, 1); y ~ Normal(z, 1)"),
        ("", "z ~ Normal(m, 1); w ~ Normal(z, 1); y ~ Normal(w, 1)"),
    ],
)
def test_another_observed_column_is_not_silently_dropped(second, likelihood):
    belief = bf.Belief(f"m ~ Normal(0, 1); {second}", likelihood)
    with pytest.raises(bf.ModelError, match="y is observed too"):
        belief.predict({"y": 5}, "z")


def test_an_observed_covariate_with_parameters_of_its_own_is_allowed():
    belief = bf.Belief(
        "m ~ Normal(0, 1); a ~ Normal(2, 1)", "y ~ Normal(m, 1); z ~ Normal(a + y, 1)"
    )
    assert belief.predict({"y": 5}, "z").mean() == pytest.approx(7, abs=1e-3)


def test_series_with_different_indexes_are_refused():
    import pandas as pd

    x = pd.Series([1.0, 2.0, 3.0])
    with pytest.raises(bf.DataError, match="different pandas indexes"):
        bf.Belief("b ~ Normal(0, 1)", "y ~ Normal(b * x, 1)").update({"x": x, "y": x[::-1]})


def test_a_sampled_belief_answers_for_rows_whose_tails_are_tiny(monkeypatch):
    monkeypatch.setattr(choice, "QUICK_AXES", 5)
    x = np.random.default_rng(1).normal(size=(30, 5))
    rows, y = {f"x{n + 1}": x[:, n] for n in range(5)}, x.sum(axis=1)
    belief = bf.Belief("b{x1...x5} ~ Normal(0, 1)", "y ~ Normal(dot(b), 1)").update(rows | {"y": y})
    covariance = np.linalg.inv(np.eye(5) + x.T @ x)
    exact = stats.norm(x @ covariance @ x.T @ y, np.sqrt(1 + np.diag(x @ covariance @ x.T))).cdf(-5)
    assert belief.accuracy.method == "sampling"
    assert belief.predict(rows).cdf(-5) == pytest.approx(exact, rel=0.06, abs=0.0012)


def test_a_density_near_its_pole_needs_only_a_relative_error():
    belief = bf.Belief("a ~ LogNormal(-1, 0.3); b ~ Gamma(3, 3)", "y ~ Gamma(a, b)")
    scores = np.linspace(-9, 9, 361)
    given_a = stats.betaprime.pdf(1e-9, np.exp(-1 + 0.3 * scores), 3, scale=3)
    expected = given_a @ stats.norm.pdf(scores) * 0.05
    assert belief.predict().pdf(1e-9) == pytest.approx(expected, rel=2e-3)
    assert belief.predict().mode() == 0


def test_the_moments_of_a_life_past_an_unknown_threshold():
    prior = "start ~ Uniform(0, 10); rate ~ Gamma(20, 100)"
    life = bf.Belief(prior, "y ~ Truncated(Exponential(rate), low=start)").predict()
    wait = stats.lomax(20, scale=100)
    assert life.mean() == pytest.approx(5 + wait.mean(), abs=6e-3)
    assert life.std() == pytest.approx(np.sqrt(100 / 12 + wait.var()), abs=6e-3)


def test_moments_of_a_family_whose_quantiles_are_only_guessed():
    angle = bf.Belief("kappa ~ Choice([2, 5])", "y ~ VonMises(0, kappa)").predict()
    variance = np.mean([stats.vonmises(kappa).expect(np.square) for kappa in (2, 5)])
    assert (angle.mean(), angle.var()) == pytest.approx((0, variance), abs=1e-5)


@pytest.mark.parametrize("ends", ["-1e30", "-1e30, 1e30", "-1e30, 50"])
def test_a_remote_bound_costs_a_quantile_no_digits(ends):
    belief = bf.Belief("m ~ Normal(0, 1)", f"y ~ Truncated(Normal(m, se), {ends})")
    assert belief.predict({"se": 1}).ppf(0.9) == pytest.approx(1.281552 * 2**0.5, abs=1e-4)
