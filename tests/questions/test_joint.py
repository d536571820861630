"""Printed quantiles, densities, modes and regions of expressions, against closed forms."""

import numpy as np
import pytest
from scipy import special, stats

import bayesfold as bf

PRINTED = np.array([0.025, 0.5, 0.975])


def assert_same(found, truth):
    x, unit = truth.ppf(PRINTED), truth.std()
    assert found.ppf(PRINTED) == pytest.approx(x, abs=1e-3 * unit)
    assert found.pdf(x) == pytest.approx(truth.pdf(x), rel=0.01)
    fine = np.linspace(x[0], x[2], 20_001)
    assert found.mode() == pytest.approx(fine[truth.pdf(fine).argmax()], abs=0.01 * unit)


@pytest.mark.parametrize("rows", [6, 30])
def test_a_band_through_a_funnel(rows):
    x, y = np.arange(rows) - (rows - 1) / 2, np.random.default_rng(1).normal(size=rows)
    model = bf.Belief("a ~ Flat(); b ~ Flat(); t ~ Flat()", "y ~ Normal(a + b * x, exp(t))")
    fit = stats.linregress(x, y)
    scale = np.hypot(fit.intercept_stderr, 3 * fit.stderr)
    truth = stats.t(rows - 2, fit.intercept + 3 * fit.slope, scale)
    assert_same(model.update({"x": x, "y": y})["a + 3 * b"], truth)


def test_an_expression_across_a_discrete_parameter():
    belief = bf.Belief("k ~ Poisson(2); g ~ Gamma(k + 1, 1); h ~ Gamma(1, 1)")
    # Twice a Gamma whose shape is 2 + Poisson(2) is noncentral chi-squared.
    assert_same(belief["2 * (g + h)"], stats.ncx2(4, 4))


def test_a_sum_of_many_parameters():
    belief = bf.Belief("; ".join(f"g{n} ~ Gamma({n}, 1)" for n in range(1, 7)))
    assert_same(belief["g1 + g2 + g3 + g4 + g5 + g6"], stats.gamma(21))


def test_an_atom_is_not_smoothed_away():
    belief = bf.Belief("a ~ Normal(0, 3); b ~ Normal(0, 4)")
    gain = belief["maximum(a + b, 0)"]
    assert gain.ppf([0.025, 0.45]).tolist() == [0, 0]
    assert gain.ppf([0.6, 0.975]) == pytest.approx(5 * special.ndtri([0.6, 0.975]), abs=3e-3)
    assert gain.cdf([-1e-9, 0]) == pytest.approx([0, 0.5], abs=1e-3)
    assert belief.prob("maximum(a + b, 0) < 0") == 0
    assert belief.prob("maximum(a + b, 0) <= 0") == pytest.approx(0.5, abs=1e-3)


@pytest.mark.parametrize(("a", "b"), [(30, 2), (1, 7), (0.7, 0.6)])
def test_the_density_of_log_odds(a, b):
    odds = bf.Belief(f"p ~ Beta({a}, {b})")["logit(p)"]
    [ends] = np.array(odds.hdi(0.9))
    p = special.expit(ends)
    assert odds.mode() == pytest.approx(np.log(a / b), abs=1e-5)
    assert np.diff(stats.beta(a, b).cdf(p)) == pytest.approx(0.9, abs=1e-6)
    assert np.diff(a * np.log(p) + b * np.log1p(-p)) == pytest.approx(0, abs=1e-5)


def test_a_level_density_has_one_central_region():
    share = bf.Belief("a ~ Exponential(1); b ~ Exponential(1)")["a / (a + b)"]
    assert share.hdi(0.8) == [pytest.approx((0.1, 0.9), abs=0.02)]


def test_the_mode_of_an_atom():
    belief = bf.Belief("a ~ Normal(0, 1); b ~ Normal(0, 1); k ~ Bernoulli(0.5)")
    modes = [
        belief[text].mode() for text in ("maximum(a + b, 0)", "k * (a + 2)", "maximum(a * b, 99)")
    ]
    assert modes == pytest.approx([0, 0, 99], abs=0.01)


@pytest.mark.slow
def test_a_predicted_count_under_a_vague_prior():
    count = bf.Belief("a ~ Normal(0, 8); b ~ Normal(0, 6)", "y ~ Poisson(exp(a + b))").predict()
    assert special.ndtr(np.log(count.ppf(0.975)) / 10) == pytest.approx(0.975, abs=1e-4)


@pytest.mark.parametrize("more", ["", "; c ~ Normal(0, 1); d ~ Normal(0, 1)"])
def test_a_ratio_of_coefficients_is_read_from_a_rule(more):
    """Fieller: the ratio is below r where a - r * b is below 0, and that is Student's t."""
    x = np.linspace(-1, 1, 40)
    y = 2 + 3 * x + np.random.default_rng(0).normal(size=40)
    model = bf.Belief("a ~ Flat(); b ~ Flat(); t ~ Flat()" + more, "y ~ Normal(a + b * x, exp(t))")
    ratio, fit = model.update({"x": x, "y": y})["a / b"], stats.linregress(x, y)
    r = ratio.ppf(PRINTED)
    scores = (r * fit.slope - fit.intercept) / np.hypot(fit.intercept_stderr, r * fit.stderr)
    assert scores == pytest.approx(stats.t(38).ppf(PRINTED), abs=1e-3)
    assert next(ratio.law._levels()).weighted.smooth_only


def test_a_ratio_of_rates_across_a_change():
    """Given the interval of the change, the ratio is a multiple of Fisher's F."""
    k, t = np.array([5, 7, 4, 6, 3, 1, 2, 0, 1, 2]), np.arange(10)
    prior = "at ~ Uniform(0, 9); a ~ Exponential(1); b ~ Exponential(1)"
    belief = bf.Belief(prior, "k ~ Poisson(where(t < at, a, b))").update({"t": t, "k": k})
    shapes = 1 + np.array([k.cumsum(), k.sum() - k.cumsum()])[:, :-1]
    rates = np.array([t + 2, 10 - t])[:, :-1]
    shares = special.softmax((special.gammaln(shapes) - shapes * np.log(rates)).sum(axis=0))
    laws = stats.f(*2 * shapes, scale=np.divide(*shapes / rates))
    found = belief["a / b"].ppf(PRINTED)
    assert laws.cdf(found[:, None]) @ shares == pytest.approx(PRINTED, abs=5e-5)
