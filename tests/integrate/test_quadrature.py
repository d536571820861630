"""Ordinary posteriors with a pole, a funnel or a thin tail."""

import numpy as np
import pytest
from scipy import integrate, special, stats

import bayesfold as bf


def test_one_row_leaves_a_pole_but_a_proper_posterior():
    belief = bf.Belief("m ~ Normal(1, 4); s ~ Exponential(1)", "y ~ Normal(m, s)").update([3.0])

    def average(power):
        def weight(s):
            return stats.norm.pdf(3, 1, np.hypot(4, s)) * np.exp(-s) * (16 / (16 + s**2)) ** power

        return integrate.quad(weight, 0, np.inf)[0]

    assert belief.log_evidence == pytest.approx(np.log(average(0)), abs=1e-4)
    assert belief["m"].mean() == pytest.approx(1 + 2 * average(1) / average(0), abs=1e-4)


def test_a_slope_lost_in_rounding_is_no_divergence():
    x, k = np.arange(10.0), np.array([20, 22, 19, 21, 18, 20, 14, 9, 6, 4])
    t, b = np.arange(0.005, 9, 0.01)[:, None], np.arange(-5, 2, 0.01)
    logs = stats.norm.logpdf(b) + np.log(1e-4 / 9)
    for at, count in zip(x, k, strict=True):
        logs = logs + stats.poisson.logpmf(count, np.exp(3 + b * np.maximum(at - t, 0)))
    belief = bf.Belief(
        "t ~ Uniform(0, 9); b ~ Normal(0, 1)", "k ~ Poisson(exp(3 + b * maximum(x - t, 0)))"
    ).update({"x": x, "k": k})
    assert belief.log_evidence == pytest.approx(special.logsumexp(logs), abs=1e-4)


def test_the_sd_of_a_slope_in_a_funnel():
    t, y = np.arange(1995, 2001), np.array([1.2, 0.8, 2.0, 2.9, 2.7, 3.9])
    belief = bf.Belief("a ~ Flat(); b ~ Flat(); u ~ Flat()", "y ~ Normal(a + b * t, exp(u))")
    belief = belief.update({"t": t, "y": y})
    sd = stats.t(4, 0, stats.linregress(t, y).stderr).std()
    assert belief["b"].std() == pytest.approx(sd, rel=belief.accuracy.error)
    assert belief.accuracy.error <= 1e-4


def test_a_tail_along_a_thin_ridge():
    belief = bf.Belief(
        "m ~ Normal(0, 10); s ~ HalfCauchy(2)", "y ~ Censored(Normal(m, s), left=c)"
    ).update({"y": [0] * 7 + [0.4, 1.5], "c": [1] * 7 + [0, 0]})
    m, s = np.arange(-89.99, 10, 0.02)[:, None], np.exp(np.arange(-3, 8, 0.05))
    logs = -(m**2) / 200 - np.log1p(s**2 / 4) - np.log(s) + 7 * special.log_ndtr(-m / s)
    weights = special.softmax(logs - ((0.4 - m) ** 2 + (1.5 - m) ** 2) / s**2 / 2).sum(axis=1)
    for x in (-20, -30, -40, -50):
        assert belief["m"].cdf(x) == pytest.approx(weights[m[:, 0] < x].sum(), rel=0.01)


def test_counts_are_not_told_to_rescale():
    belief = bf.Belief("r ~ LogNormal(30, 5)", "k ~ Poisson(r)").update([1e15, 1e15 + 3e7])
    with pytest.raises(bf.InferenceError, match="smaller counts"):
        belief["r"].mean()


def test_a_function_is_never_called_with_nan():
    seen = []

    def double(x):
        seen.append(np.isnan(x).any())
        return 2 * x

    belief = bf.Belief("m ~ Normal(50, 1)", "y ~ Normal(f(log(m)), 1e6)", using={"f": double})
    assert belief.update([8.0])["m"].mean() == pytest.approx(50, abs=1e-4)
    assert not any(seen)


def test_a_tol_past_all_digits_is_not_blamed_on_the_rows():
    belief = bf.Belief("m ~ Cauchy(0, 1)", "y ~ Normal(m, 1)", tol=1e-15).update([1.0, 2.0])
    with pytest.raises(bf.InferenceError, match=r"digits than that\. Allow a larger tol\.$"):
        belief["m"].mean()


def test_a_lift_in_log_odds_under_a_kinked_prior_is_cheap():
    rows = {"n": [1527, 4073], "x": [0, 1], "y": [47, 119]}
    likelihood = "y ~ Binomial(n, logistic(logit(p) + lift * x))"
    belief = bf.Belief("p ~ Beta(3, 97); lift ~ Laplace(0, 0.05)", likelihood).update(rows)
    p, lift = np.linspace(0.01, 0.05, 101)[:, None], np.linspace(-0.7, 0.7, 2801)
    treated = special.expit(special.logit(p) + lift)
    logs = 49 * np.log(p) + 1576 * np.log1p(-p) - np.abs(lift) / 0.05
    weights = special.softmax(logs + 119 * np.log(treated) + 3954 * np.log1p(-treated))
    assert belief["lift"].mean() == pytest.approx((weights * lift).sum(), abs=6e-6)
    assert belief.accuracy.evaluations < 500_000


def test_a_discrete_spread_is_summed_over_its_values():
    y, spreads = np.array([2.1, 0.3, 3.5, 1.2, 2.8]), [0.5, 1, 3, 8]
    prior = f"tau ~ Choice({spreads}); c ~ LogNormal(0, 0.3); theta[g] ~ Normal(1, tau)"
    belief = bf.Belief(prior, "y ~ Normal(theta[g], c)").update({"g": list("ABCDE"), "y": y})
    tau, c = np.meshgrid(spreads, np.exp(np.arange(-2, 2, 0.04)))
    logs = sum(stats.norm.logpdf(each, 1, np.hypot(tau, c)) for each in y) - np.log(c) ** 2 / 0.18
    variances = 1 / (tau**-2 + c**-2)
    given = stats.norm(variances * (tau**-2 + y[1] / c**2), np.sqrt(variances))
    below = (special.softmax(logs) * given.cdf(belief["theta[B]"].ppf(0.025))).sum()
    assert below == pytest.approx(0.025, abs=5e-6)
