"""`loo`, against closed forms and against refits on a grid."""

import numpy as np
import pytest
from scipy import special, stats

import bayesfold as bf

X = np.array([0.0, 1, 2, 3, 4, 5, 6, 30])
Y = np.array([0.2, 1.1, 1.7, 9.0, 4.2, 5.1, 5.8, 20.0])


def from_grid(log_prior, logs, cdfs):
    """Each row's log density and pit, from (rows, cells) tables."""
    weights = special.softmax(log_prior + logs.sum(axis=0) - logs, axis=1)
    return special.logsumexp(logs, b=weights, axis=1), (weights * cdfs).sum(axis=1)


def assert_rows(check, log_density, pit, within=0.01):
    assert np.allclose(check.rows["log_density"], log_density, atol=within, rtol=0)
    assert np.allclose(check.rows["pit"], pit, atol=within, rtol=0)


def test_an_outlier_and_a_lever_in_a_regression():
    rows = {"x": X, "y": Y}
    model = "a ~ Flat(); b ~ Flat(); u ~ Flat()", "y ~ Normal(a + b * x, exp(u))"
    check, laws = bf.Belief(*model).update(rows).loo(rows), []
    for n in range(8):
        line, cov = np.polyfit(np.delete(X, n), np.delete(Y, n), 1, cov=True)
        noise = np.sum(np.delete(Y - np.polyval(line, X), n) ** 2) / 5
        laws.append([np.polyval(line, X[n]), np.sqrt(noise + [X[n], 1] @ cov @ [X[n], 1])])
    oracle = stats.t(5, *np.transpose(laws))
    assert_rows(check, oracle.logpdf(Y), oracle.cdf(Y))
    assert check.se == pytest.approx(np.sqrt(8 * oracle.logpdf(Y).var()), abs=0.02)
    assert "row 4" in repr(check).split("least expected")[1].splitlines()[1]
    assert len(check.plot().axes) == 2


def test_the_row_that_sets_a_bound_is_refitted():
    y = [1.0, 2.0, 7.0]
    check = bf.Belief("t ~ Pareto(2, 1)", "y ~ Uniform(0, t)").update(y).loo(y)
    assert check.refitted.tolist() == [False, False, True]
    assert np.allclose(np.exp(check.log_density), [0.8 / 7, 0.8 / 7, 0.8 * 2**4 / 7**5], rtol=0.01)


def test_a_row_that_rules_a_hypothesis_out_is_refitted():
    check = bf.Belief("p ~ Choice([0.5, 1])", "y ~ Bernoulli(p)").update([1, 1, 0]).loo([1, 1, 0])
    assert np.allclose(np.exp(check.log_density), [0.5, 0.5, 0.1])


def test_counts_leave_one_of_many_out():
    rows = {"k": [0, 1, 9], "n": [5, 3, 1]}
    belief = bf.Belief("r ~ Gamma(2, 1)", "k ~ Poisson(r)").update(rows, counts="n")
    k = np.array(rows["k"])
    check, oracle = belief.loo(rows), stats.nbinom(14 - k, 9 / 10)
    assert_rows(check, oracle.logpmf(k), oracle.cdf(k) - oracle.pmf(k) / 2)
    assert check.elpd == pytest.approx(oracle.logpmf(k) @ rows["n"], abs=0.02)
    assert belief.to_arviz(40, data=rows)["log_likelihood"]["k"].shape == (4, 10, 9)


def test_a_censored_row_scores_its_probability():
    rows = {"t": [1.0, 2, 4], "open": [0, 0, 1]}
    belief = bf.Belief("r ~ Gamma(2, 1)", "t ~ Censored(Exponential(r), right=open)").update(rows)
    last = belief.loo(rows).rows.row(2)[-2:]
    assert last == pytest.approx((np.log(1 / 16), 1 - 1 / 32), abs=0.01)


@pytest.mark.parametrize("mean", ["Normal(0, 2)", "Truncated(Normal(0, 2), -20, 20)"])
def test_groups_of_one_row_and_of_several(mean):
    g, y = np.array([0, 1, 2, 2, 2, 3]), np.array([0.3, 4.0, -1.0, -0.9, -0.7, 1.0])
    rows = {"g": g, "y": y}
    belief = bf.Belief(f"m ~ {mean}; u[g] ~ Normal(m, 1)", "y ~ Normal(u[g], 0.1)").update(rows)
    precision = np.linalg.inv(4 + (g[:, None] == g) + 0.01 * np.eye(6))
    oracle = stats.norm(y - precision @ y / precision.diagonal(), precision.diagonal() ** -0.5)
    check = belief.loo(rows)
    assert_rows(check, oracle.logpdf(y), oracle.cdf(y))
    assert not check.refitted[[0, 5]].any()


def test_binomial_groups_with_one_row_each():
    k, n = np.array([[2, 30, 11, 0, 7]]).T, np.array([[20, 40, 50, 9, 30]]).T
    rows = {"g": list("abcde"), "k": k[:, 0], "n": n[:, 0]}
    prior = "m ~ Beta(2, 2); p[g] ~ Beta(8 * m, 8 * (1 - m))"
    check = bf.Belief(prior, "k ~ Binomial(n, p[g])").update(rows).loo(rows)
    m = np.linspace(0.002, 0.998, 250)
    law = stats.betabinom(n, 8 * m, 8 * (1 - m))
    pits = law.cdf(k) - law.pmf(k) / 2
    assert_rows(check, *from_grid(stats.beta.logpdf(m, 2, 2), law.logpmf(k), pits))


def test_a_sampled_regression():
    x, k = np.eye(5).repeat(4, axis=1), np.arange(20) % 3 + np.arange(20) // 8
    rows = {f"x{n}": x[n] for n in range(5)} | {"k": k}
    model = "b{x0, x1, x2, x3, x4} ~ Normal(0, 1)", "k ~ Binomial(6, logistic(dot(b)))"
    belief, b = bf.Belief(*model).update(rows), np.linspace(-6, 6, 300)
    law, k = stats.binom(6, special.expit(b)), k.reshape(5, 4, 1)
    found = [from_grid(-(b**2) / 2, law.logpmf(x), law.cdf(x) - law.pmf(x) / 2) for x in k]
    assert belief.accuracy.method == "sampling"
    assert_rows(belief.loo(rows), *np.hstack(found), within=0.03)


@pytest.mark.parametrize(
    "other",
    [
        {"x": X[:7], "y": Y[:7], "g": list("aaaabbb")},
        {"x": X[::-1]},
        {"y": Y + 1},
        {"g": list("abababab")},
        {"g": list("aaaacccc")},
    ],
)
def test_other_rows_are_refused(other):
    rows = {"x": X, "y": Y, "g": list("aaaabbbb")}
    belief = bf.Belief("u[g] ~ Normal(0, 1)", "y ~ Normal(u[g] * x, 1)").update(rows)
    with pytest.raises(bf.DataError, match="has seen 8 rows"):
        belief.loo(rows | other)


def test_a_row_that_the_others_cannot_predict():
    with pytest.raises(bf.InferenceError, match="row 1 cannot be predicted"):
        bf.Belief("m ~ Flat()", "y ~ Normal(m, 1)").update([3.0]).loo([3.0])


def test_groups_with_beliefs_of_their_own():
    rows = {"g": list("abaa"), "y": [1, 1, 0, 1]}
    check = bf.Belief("p ~ Beta(1, 1)", "y ~ Bernoulli(p)").by("g").update(rows).loo(rows)
    assert np.allclose(np.exp(check.log_density), [0.5, 0.5, 0.25, 0.5], rtol=0.01)


def test_models_are_compared_row_by_row():
    y = np.array([1, 1, 0, 1])
    models = {"free": bf.Belief("p ~ Beta(1, 1)", "y ~ Bernoulli(p)"), "fair": "y ~ Bernoulli(0.5)"}
    table = bf.Hypotheses(["free", "fair", "sure"], models | {"sure": {1: 1.0}}).update(y).loo(y)
    gaps = np.log(np.where(y, 0.6, 0.2) / 0.5)
    assert table["difference"].to_list() == pytest.approx([gaps.sum(), 0, -np.inf], abs=0.01)
    assert table["difference_se"][0] == pytest.approx(2 * gaps.std(), abs=0.01)


def test_arviz_gets_the_likelihood_of_its_own_draws():
    rows = {"y": Y, "g": list("abcaabbc")}
    belief = bf.Belief("u[g] ~ Normal(0, 9)", "y ~ Normal(u[g], 2)").update(rows)
    tree = belief.to_arviz(400, data=rows)
    centres = tree["posterior"]["u"].sel(u_dim=rows["g"]).to_numpy()
    assert np.allclose(tree["log_likelihood"]["y"], stats.norm.logpdf(Y, centres, 2))
    assert np.std(tree["posterior_predictive"]["y"].to_numpy() - centres) == pytest.approx(
        2, abs=0.1
    )
    assert np.array_equal(tree["observed_data"]["y"], Y)


def test_a_walk_keeps_its_start_when_the_first_row_is_left_out():
    y, t = np.array([4.0, 0.1, 0.4, 0.2]), np.array([0, 1, 2, 5])
    belief = bf.Belief("x[t] ~ RandomWalk(Normal(0, 1), 0.5)", "y ~ StudentT(1e9, x[t], 0.3)")
    precision = np.linalg.inv(1 + 0.25 * np.minimum.outer(t, t) + 0.09 * np.eye(4))
    oracle = stats.norm(y - precision @ y / precision.diagonal(), precision.diagonal() ** -0.5)
    check = belief.update({"t": t, "y": y}).loo({"t": t, "y": y})
    assert check.refitted[0]
    assert_rows(check, oracle.logpdf(y), oracle.cdf(y))


def test_residuals_are_not_drawn_against_the_outcomes_own_upper_end():
    rows = {"low": [0, 2, 5, 9], "high": [2, 5, 9, None]}
    model = bf.Belief("r ~ Gamma(2, 8)", "low ~ Censored(Exponential(r), upper=high)")
    assert model.update(rows).loo(rows).plot().axes[0].get_xlabel() == "row"


def test_an_effect_is_integrated_out_beside_another():
    """Each group's two effects add up to one standard Normal, so the groups are independent."""
    y, g = np.array([0, 1, 12, 3, 2, 0, 7]), np.array([0, 0, 0, 1, 1, 2, 3])
    prior = "u[g] ~ Normal(0, 0.96); v[h] ~ Normal(0, 0.28)"
    rows = {"y": y, "g": g, "h": g}
    check = bf.Belief(prior, "y ~ Poisson(exp(u[g] + v[h]))").update(rows).loo(rows)
    u = np.linspace(-8, 8, 801)
    law = stats.poisson(np.exp(u))
    logs, cdfs = law.logpmf(y[:, None]), law.cdf(y[:, None]) - law.pmf(y[:, None]) / 2
    each = [from_grid(-(u**2) / 2, logs[g == n], cdfs[g == n]) for n in range(4)]
    assert_rows(check, *np.hstack(each), within=check.error)
    assert not check.refitted[y < 7].any()


def test_correlated_columns_need_no_refits():
    x, y = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]], 40).T
    prior = "a ~ Flat(); b ~ Flat(); s ~ HalfNormal(3); t ~ HalfNormal(3)"
    belief, rows = bf.Belief(prior, "x, y ~ MvNormal([a, b], [s, t], 0.5)"), {"x": x, "y": y}
    check, s = belief.update(rows).loo(rows), np.linspace(0.3, 2.5, 100)[:, None]

    def log_mass(x, y):
        (xx, xy), (_, yy) = np.cov(x, y) * (len(x) - 1)
        logs = -(xx / s**2 - xy / s / s.T + yy / s.T**2) / 1.5 - (s**2 + s.T**2) / 18
        logs -= (len(x) - 1) * np.log(2 * np.pi * s * s.T * 0.75**0.5)
        return special.logsumexp(logs) - np.log(len(x))

    truth = [log_mass(x, y) - log_mass(np.delete(x, n), np.delete(y, n)) for n in range(40)]
    assert check.log_density == pytest.approx(truth, abs=0.01)
    assert not check.refitted.any()


def test_a_row_that_alone_cuts_off_a_heavy_prior_tail():
    rows = {"x": [0, 1, 0], "y": [17.3, 24.7, 21.7]}
    belief = bf.Belief(
        "m ~ Normal(20, 10); d ~ Cauchy(0, 1); s ~ Gamma(2, 0.5)", "y ~ Normal(m + d * x, s)"
    ).update(rows)
    m, s = np.ix_(np.arange(-20, 60, 0.1), np.arange(0.05, 40, 0.1))
    others = stats.norm.pdf(17.3, m, s) * stats.norm.pdf(21.7, m, s)
    weights = others * stats.norm.pdf(m, 20, 10) * stats.gamma.pdf(s, 2, scale=2)
    exact = np.log((weights * special.voigt_profile(24.7 - m, s, 1)).sum() / weights.sum())
    assert belief.loo(rows).rows["log_density"][1] == pytest.approx(exact, abs=0.01)


def test_a_row_that_alone_settles_an_aliased_frequency():
    t = np.array([1.621, 2.73, 2.438, 1.989, 3.56, 1.897])
    y = np.array([-0.825, 0.336, -0.949, 0.796, -0.115, 0.013])
    belief = bf.Belief("f ~ Uniform(0, 3)", "y ~ Normal(sin(2 * pi * f * t), 0.4)")
    each = stats.norm.pdf(y, np.sin(2 * np.pi * np.linspace(0, 3, 6_001)[:, None] * t), 0.4)
    whole = each.prod(axis=1, keepdims=True)
    exact = np.log(whole.sum() / (whole / each).sum(axis=0))
    found = belief.update(rows := {"t": t, "y": y}).loo(rows).rows["log_density"]
    assert found.to_numpy() == pytest.approx(exact, abs=0.01)
