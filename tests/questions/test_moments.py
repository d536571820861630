"""Moments of expressions, predictions and losses: followed outward to a gap, or to the end."""

import math

import numpy as np
import pytest
from scipy import integrate, special, stats

import bayesfold as bf

REVENUE = bf.Belief(
    "m ~ Flat(); t ~ Flat(); v = exp(m + exp(2 * t) / 2)", "y ~ LogNormal(m, exp(t))"
)


def revenue_moment(y, power):
    """Given the variance, m is Normal. The variance is followed to five times its estimate."""
    n, logs = len(y), np.log(y)
    variance = stats.invgamma((n - 1) / 2, scale=n * logs.var() / 2)
    growth = power / 2 + power**2 / (2 * n)
    return variance.expect(lambda s: np.exp(power * logs.mean() + growth * s), ub=5 * logs.var())


def test_well_measured_revenue_has_moments():
    y = np.random.default_rng(0).lognormal(2, 1, 300)
    belief, mean = REVENUE.update(y), revenue_moment(y, 1)
    sd = math.sqrt(revenue_moment(y, 2) - mean**2)
    assert (belief["v"].mean(), belief["v"].std()) == pytest.approx((mean, sd), abs=1e-3 * sd)
    assert belief.predict().mean() == pytest.approx(mean, abs=1e-3 * belief.predict().std())
    assert np.isfinite(belief.predict().std())


def test_a_few_rows_leave_no_gap():
    belief = REVENUE.update(np.random.default_rng(0).lognormal(2, 1, 8))
    assert belief["v"].mean() == belief.predict().mean() == belief["v"].std() == math.inf


@pytest.mark.parametrize("rows", [8, 300])
def test_a_loss_is_finite_where_the_means_are(rows):
    y = np.random.default_rng(0).lognormal(2, 1, rows)
    groups = REVENUE.by("g").update({"g": np.repeat([0, 1], rows), "y": np.tile(y, 2)})
    draws = np.sort(groups["v[0]"].sample(20_000, rng=0))
    gini = draws @ np.linspace(-1, 1, len(draws)) / len(draws)  # half the mean distance of a pair
    loss = groups.best("v")["expected_loss"].to_numpy()
    assert loss == pytest.approx(gini if rows > 8 else math.inf, rel=0.03)


def test_a_well_measured_life_has_a_mean():
    y = 20 * np.random.default_rng(0).weibull(1.5, 100)
    belief = bf.Belief("k ~ HalfNormal(5); s ~ HalfNormal(50)", "y ~ Weibull(k, s)").update(y)
    k, s = np.meshgrid(np.linspace(0.6, 2.8, 80), np.linspace(10, 40, 80))
    logs = stats.weibull_min.logpdf(y[:, None, None], k, 0, s).sum(axis=0)
    weights = special.softmax(logs - k**2 / 50 - s**2 / 5000)
    mean = (weights * s * special.gamma(1 + 1 / k)).sum()
    sd = math.sqrt((weights * s**2 * special.gamma(1 + 2 / k)).sum() - mean**2)
    life = belief.predict()
    assert (life.mean(), life.std()) == pytest.approx((mean, sd), abs=1e-3 * sd)


def test_an_integral_stops_at_the_gap_too():
    # No set of points reaches 1e-9 across a kink, so this is integrated afresh.
    t = stats.t(40, 0, 0.1)
    exact = 0.5 + integrate.quad(lambda a: np.exp(a) * t.pdf(a), 0, 5, epsabs=1e-13)[0]
    found = bf.Belief("a ~ StudentT(40, 0, 0.1)")["maximum(exp(a), 1)"]
    assert found.mean() == pytest.approx(exact, abs=1e-10)


def test_a_pole_is_judged_by_its_marginal_chance():
    # Along either axis alone the slope is 30 sds from zero, but in all it is 3.
    x = np.array([99.0, 100, 101]) - 85
    line = bf.Belief("a ~ Flat(); b ~ Flat()", "y ~ Normal(a + b * x, 1)")
    assert math.isnan(line.update({"x": x, "y": 2 * x - 30})["-a / b"].mean())
    assert line.update({"x": x, "y": 20 * x - 300})["-a / b"].mean() == pytest.approx(15, abs=1e-4)


def test_each_predicted_row_has_its_own_pole():
    curve = bf.Belief("k ~ Normal(3, 1)", "y ~ Normal(1 / (k + x), 1)").predict({"x": [0, 30]})
    exact = stats.norm(33).expect(lambda k: 1 / k, lb=20)
    assert curve.mean() == pytest.approx([math.nan, exact], abs=1e-9, nan_ok=True)


def test_an_sd_far_beyond_the_mean():
    rate = bf.Belief("a ~ Normal(0, 12); b ~ Normal(0, 5)")["exp(a - b)"]
    assert np.log([rate.mean(), rate.std()]) == pytest.approx([169 / 2, 169], abs=1e-3)


def test_a_rare_count_is_judged_in_its_own_sd():
    belief = bf.Belief("r ~ Gamma(0.002, 1)", "y ~ Poisson(r)").update([0] * 9)
    count, exact = belief.predict(), stats.nbinom(0.002, 10 / 11)
    assert count.mean() == pytest.approx(exact.mean(), abs=1e-9 * exact.std())


def test_heavy_ratios_of_shares():
    belief = bf.Belief("p ~ Dirichlet({'a': 4, 'b': 2.4, 'c': 1, 'd': 7, 'e': 1, 'f': 2})")
    ratio, exact = belief["p[a] / p[b]"], stats.betaprime(4, 2.4)
    assert (ratio.mean(), ratio.std()) == pytest.approx((exact.mean(), exact.std()), rel=1e-3)
    assert belief["p[a] / p[c]"].mean() == math.inf
