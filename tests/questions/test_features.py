"""Averages of things far narrower or faster than the belief, which fall between its points."""

import numpy as np
import pytest
from scipy import stats

import bayesfold as bf

ONE, TWO = "a ~ Normal(0, 1)", "a ~ Normal(0, 1); c ~ Normal(0, 1)"
BUMP = stats.norm.pdf(1) * 1e-5 * np.sqrt(np.pi)  # the mean of exp(-((a - 1) / 1e-5) ^ 2)
PEAK = stats.norm.pdf(0)
RAMP = [stats.norm(0.25).expect(lambda x, n=n: x**n, lb=0, epsabs=1e-13) for n in (1, 2)]


@pytest.mark.parametrize(
    ("prior", "family", "truth", "x"),
    [
        ("r ~ Gamma(2, 1)", "Poisson(1e5 * r)", stats.nbinom(2, 1 / (1 + 1e5)), [3e4, 15e4, 2e6]),
        ("p ~ Beta(2, 3)", "Binomial(1e6, p)", stats.betabinom(10**6, 2, 3), [1e5, 4e5]),
        ("m ~ Logistic(0, 1)", "Normal(m, 1e-4)", stats.logistic, [0, 0.3, 2, 15]),
        ("m ~ Logistic(0, 1)", "Gumbel(m, 1e-5)", stats.logistic, [0, 0.3, 2]),
        ("m ~ Normal(0, 100)", "Uniform(m - 0.5, m + 0.5)", stats.norm(0, 100), [2, 30, 100]),
        (TWO, "Normal(a + c, 1e-3)", stats.norm(0, np.sqrt(2)), [0, 0.3, 2]),
    ],
)
def test_noise_far_below_the_beliefs_spread(prior, family, truth, x):
    found = bf.Belief(prior, f"y ~ {family}").predict()
    ours, theirs = (found.pmf, truth.pmf) if found.discrete else (found.pdf, truth.pdf)
    assert ours(x) == pytest.approx(theirs(x), rel=1e-3)


def test_a_narrow_component_on_a_wide_one():
    family = "Mixture([0.5, 0.5], [Normal(a, 1e-4), Normal(0, 1)])"
    found = bf.Belief(ONE, f"y ~ {family}").predict()
    assert found.pdf([0.3, 1.1]) == pytest.approx(stats.norm.pdf([0.3, 1.1]), rel=1e-6)


@pytest.mark.parametrize(
    ("prior", "text", "mean", "variance"),
    [
        (ONE, "cos(50 * a)", 0, 0.5),
        (ONE, "cos(16 * pi * a)", 0, 0.5),
        (ONE, "exp(-((a - 1) / 1e-5) ^ 2)", BUMP, BUMP / np.sqrt(2) - BUMP**2),
        (ONE, "(a > 1) * (a < 1.001)", p := stats.norm.sf(1) - stats.norm.sf(1.001), p - p * p),
        (
            ONE,
            "maximum(0, minimum(a, 2e-5 - a))",
            PEAK * 1e-10,
            PEAK * 2e-15 / 3 - (PEAK * 1e-10) ** 2,
        ),
        (ONE, "maximum(a, -0.25) + 0.25", RAMP[0], RAMP[1] - RAMP[0] ** 2),
        (TWO, "a + 1e9 * (a + c > 8)", 1e9 * (p := stats.norm.sf(8 / np.sqrt(2))), 1e18 * p),
    ],
)
def test_moments_of_waves_bumps_and_steps(prior, text, mean, variance):
    found, error = bf.Belief(prior)[text], (1e-3 if prior == TWO else 1e-8) * np.sqrt(variance)
    assert found.mean() == pytest.approx(mean, abs=error)
    assert found.std() == pytest.approx(np.sqrt(variance), abs=error)


def test_a_window_between_two_ramps():
    window = bf.Belief(TWO)["c + 100 * (Phi(1e3 * a) - Phi(1e3 * (a - 0.003)))"]
    assert window.mean() == pytest.approx(0.3 * PEAK, abs=1e-3 * window.std())


def test_predicted_means_of_waves_and_bumps():
    waves = bf.Belief(ONE, "y ~ Normal(cos(a * t), 0.5)").predict({"t": [0, 3, 50.2, 100.5]})
    assert waves.mean() == pytest.approx([1, np.exp(-4.5), 0, 0], abs=1e-8)
    bump = bf.Belief(ONE, "y ~ Normal(exp(-((x - a) / 1e-5) ^ 2), 1)").predict({"x": 1})
    assert bump.mean() == pytest.approx(BUMP, abs=1e-9)


def test_the_distribution_of_a_fast_wave():
    found, levels = bf.Belief(ONE)["sin(200 * a)"], np.array([0.25, 0.9])
    assert found.sf(0.5) == pytest.approx(1 / 3, abs=1e-9)
    assert found.ppf(levels) == pytest.approx(np.sin(np.pi * (levels - 0.5)), abs=1e-8)
    with pytest.raises(bf.InferenceError, match="could not be computed"):
        bf.Belief(ONE).prob("sin(1e9 * a) > 0.5")


def test_the_densest_interval_where_the_noise_is_small():
    [ends] = bf.Belief("m ~ Logistic(0, 1)", "y ~ Normal(m, 0.01)").predict().hdi()
    assert ends == pytest.approx(stats.logistic.interval(0.95), abs=1e-4)


SUM = "a ~ Truncated(Normal(0, 0.6), -30, 30); c ~ Density(exp(-c ^ 2 / 1.28), -inf, inf)"


def test_a_ridge_that_lies_along_a_lattices_diagonal():
    belief, x = bf.Belief(SUM, "y ~ Normal(a + c, 0.1)"), np.linspace(-2, 2, 21)
    assert belief.inference.posterior.nodes is not None
    truth = stats.norm(0, np.hypot(1, 0.1))
    assert belief.predict().cdf(x) == pytest.approx(truth.cdf(x), abs=1e-3)
    assert belief.predict().pdf(x) == pytest.approx(truth.pdf(x), abs=1e-3)


def test_a_heavy_tail_does_not_hide_the_beliefs_own():
    found, x = bf.Belief(SUM, "y ~ StudentT(4, a + c, 0.002)").predict(), [-3.535, -5.11]
    assert found.cdf(x) == pytest.approx(stats.norm.cdf(x), rel=0.003)
