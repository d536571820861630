"""Curves of many rows, most of which are interpolated."""

import numpy as np
import pytest
from scipy import special, stats

import bayesfold as bf
from bayesfold.laws.axes import Axis
from bayesfold.questions.interpolated import Interpolation

X = np.linspace(0, 3, 200)


def test_a_narrow_bump_cannot_hide_between_known_rows():
    shapes = 2 + X + 30 * np.exp(-(((X - 1.1) / 0.03) ** 2))
    levels, asked = np.random.default_rng(0).random(256), []

    def exact(row):
        asked.append(row)
        return stats.gamma.ppf([0.025, 0.975], shapes[row])

    draws = stats.gamma.ppf(levels, shapes[:, None])
    found = Interpolation(Axis("", 0, np.inf, False), draws, 1e-3).places(exact)
    wanted = stats.gamma.ppf([0.025, 0.975], shapes[:, None])
    assert (np.abs(found - wanted) <= 1e-3 * np.sqrt(shapes)[:, None]).all()
    assert len(asked) < 50


def test_a_curve_of_two_skewed_parameters_against_its_convolution():
    belief = bf.Belief("a ~ Gamma(3, 1); b ~ Gamma(5, 1)")
    curve, sd = belief.at({"x": X}, "a + b * x"), np.sqrt(3 + 5 * X**2)
    b = stats.gamma.ppf((np.arange(2000) + 0.5) / 2000, 5)[:, None]

    def cdf(y):
        return special.gammainc(3, np.maximum(y - b * X, 0)).mean(axis=0)

    low, high = curve.interval(0.8)
    for end, level in ((low, 0.1), (high, 0.9)):
        assert (cdf(end - 1e-3 * sd) < level).all()
        assert (cdf(end + 1e-3 * sd) > level).all()
    assert belief.at({"x": X}, "a + b * x < 8").mean() == pytest.approx(cdf(8), abs=1e-3)


def test_the_mean_revenue_of_a_hurdle_regression():
    """The chance and the coefficients are independent: a Beta, and a Normal."""
    prior = "p ~ Beta(1, 1); a ~ Normal(0, 2); b ~ Normal(0, 2); c ~ Normal(0, 2)"
    x, y = np.linspace(-1, 1, 8), np.array([0, 2.1, 0, 1.4, 3.3, 0, 5.2, 4.0])
    model = bf.Belief(prior, "y ~ Mixture([1 - p, p], [0, LogNormal(a + b * x + c * x^2, 0.5)])")
    design = np.vander(x[y > 0], 3)
    covariance = np.linalg.inv(design.T @ design * 4 + np.eye(3) / 4)
    mean, sd = (covariance @ design.T @ np.log(y[y > 0]) * 4).sum(), np.sqrt(covariance.sum())
    ends = (
        model.update({"x": x, "y": y}).at({"x": 1}, "2 * p * exp(a + b * x + c * x^2)").interval()
    )
    p = stats.beta.ppf((np.arange(4000) + 0.5) / 4000, 6, 4)[:, None]
    found = special.ndtr((np.log(np.array(ends) / 2 / p) - mean) / sd).mean(axis=0)
    assert found == pytest.approx([0.025, 0.975], abs=1e-4)


def test_a_single_value_holds_in_every_row():
    belief = bf.Belief("r ~ Gamma(2, 1)", "k ~ Poisson(r * hours * size)")
    given = {"hours": [1, 2, 3], "size": 2}
    assert belief.at(given, "r * hours * size").mean() == pytest.approx([4, 8, 12])
    assert belief.predict(given).mean() == pytest.approx([4, 8, 12])
    assert belief.simulate(given, 2, 0)["size"].to_list() == [2] * 6
    assert belief.by("g").at(given | {"g": "A"}, "r * hours").mean() == pytest.approx([2, 4, 6])


@pytest.mark.parametrize("sd", [1e-5, 1e-4, 2e-4])
def test_a_narrow_weibull_by_mean_and_sd(sd):
    """Its logarithm is a Gumbel law, of sd pi / sqrt(6) / shape."""
    law = bf.Belief("m ~ Choice([1], [1]); s ~ HalfNormal(1)", "y ~ Weibull(mean=m, sd=s)")
    assert law.parameters == ("m", "s")
    low, high = bf.Belief(f"w ~ Weibull(mean=1, sd={sd})")["w"].interval(0.5)
    wanted = np.log(np.log(4) / np.log(4 / 3)) * np.sqrt(6) / np.pi * sd
    assert high - low == pytest.approx(wanted, rel=1e-3)


def test_an_excess_that_is_zero_for_certain_in_one_row():
    """For two Exponentials, the mean of (a x - b)+ is x^2 / (1 + x)."""
    belief = bf.Belief("a ~ Exponential(1); b ~ Exponential(1)")
    found = belief.at({"x": [0, 1, 3]}, "maximum(a * x - b, 0)").mean()
    assert found == pytest.approx([0, 1 / 2, 9 / 4], abs=1e-3)
