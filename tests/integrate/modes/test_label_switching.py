"""Where two parameters can trade places, each has half of its mass at the other's value."""

import numpy as np
import pytest

import bayesfold as bf

SCALES = "w ~ Beta(1, 1); a ~ LogNormal(1, 2); "


def lifetimes(seed, rows=600):
    rng = np.random.default_rng(seed)
    return rng.weibull(3, rows) * np.where(rng.random(rows) < 0.4, 1, 9)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("prior", "scale"),
    [("b ~ LogNormal(1, 2)", "b"), ("b ~ Normal(1, 2)", "exp(b)")],
    ids=["scale", "log scale"],
)
@pytest.mark.slow
def test_the_components_of_a_mixture_trade_places(prior, scale, seed):
    belief = bf.Belief(
        f"{SCALES}{prior}; k ~ LogNormal(0, 1)",
        f"y ~ Mixture([w, 1 - w], [Weibull(k, a), Weibull(k, {scale})])",
    ).update(lifetimes(seed))
    assert belief["w"].mean() == pytest.approx(0.5, abs=1e-4 * belief["w"].std())
    assert belief.accuracy.method == "quadrature"


def test_three_components_have_six_modes_in_each_group():
    rng = np.random.default_rng(0)
    rows = {"y": 9 * rng.integers(3, size=600) + rng.normal(size=600), "k": np.arange(600) % 2}
    groups = bf.Belief(
        "a ~ Normal(0, 10); b ~ Normal(0, 10); c ~ Normal(0, 10)",
        "y ~ Mixture([1 / 3, 1 / 3, 1 / 3], [Normal(a, 1), Normal(b, 1), Normal(c, 1)])",
    ).by("k")
    table = groups.update(rows).summary()
    for label in (0, 1):
        own = table.filter(table["k"] == label)
        assert np.ptp(own["mean"].to_numpy()) < 2e-4 * own["sd"].min()


def figures_by_group(prior, likelihood, curve):
    """The summaries of a and of b, in six groups of noisy points on the curve."""
    rng = np.random.default_rng(1)
    x = rng.uniform(0, 3, 1200)
    rows = {"x": x, "y": rng.normal(curve(x), 0.1), "run": np.arange(1200) % 6}
    table = bf.Belief(prior, likelihood).by("run").update(rows).summary()
    return (table.filter(table["parameter"] == name) for name in "ab")


def test_two_peaks_of_a_curve_trade_places():
    a, b = figures_by_group(
        "a ~ Normal(1.5, 2); b ~ Normal(1.5, 2); h ~ LogNormal(-1, 1)",
        "y ~ Normal(exp(-((x - a) / h)^2) + exp(-((x - b) / h)^2), 0.1)",
        lambda x: np.exp(-(((x - 0.7) / 0.2) ** 2)) + np.exp(-(((x - 2.3) / 0.2) ** 2)),
    )
    assert ((a["mean"] - b["mean"]).abs() < 2e-4 * a["sd"]).all()


def test_absorption_and_elimination_trade_places_with_a_new_dose():
    a, _ = figures_by_group(
        "a ~ LogNormal(1, 2); b ~ LogNormal(1, 2); dose ~ LogNormal(3, 2)",
        "y ~ Normal(dose * a / (a - b) * (exp(-b * x) - exp(-a * x)), 0.1)",
        lambda x: 9 * (np.exp(-0.5 * x) - np.exp(-6 * x)),
    )
    assert (a["low"] < 0.6).all()
    assert (a["high"] > 5).all()


@pytest.mark.slow
def test_two_tones_trade_three_parameters_each():
    rng = np.random.default_rng(0)
    t = np.sort(rng.uniform(0, 100, 150))
    y = rng.normal(2 * np.sin(0.7 * t + 1) + 0.7 * np.sin(2.5 * t - 1), 0.5)
    belief = bf.Belief(
        """A ~ HalfNormal(3); f ~ Uniform(0, 1); p ~ Uniform(-pi, pi)
        B ~ HalfNormal(3); g ~ Uniform(0, 1); q ~ Uniform(-pi, pi); s ~ HalfNormal(2)""",
        "y ~ Normal(A * sin(2 * pi * f * t + p) + B * sin(2 * pi * g * t + q), s)",
    ).update({"t": t, "y": y})
    error = 2 * belief.accuracy.error * belief["f"].std()
    assert belief["f"].mean() == pytest.approx(belief["g"].mean(), abs=error)


def test_the_aliases_of_a_wave_in_a_function_are_all_found():
    t = np.arange(60.0)
    y = np.random.default_rng(0).normal(np.cos(2 * np.pi * 0.29 * t), 0.3)
    belief = bf.Belief(
        "A ~ HalfNormal(3); f ~ Uniform(0, 2); s ~ HalfNormal(2)",
        "y ~ Normal(A * wave(f, t), s)",
        using={"wave": lambda f, t: np.cos(2 * np.pi * f * t)},
    ).update({"t": t, "y": y})
    assert belief["f"].cdf([0.5, 1, 1.5]) == pytest.approx([0.25, 0.5, 0.75], abs=1e-4)
