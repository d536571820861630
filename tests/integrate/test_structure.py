"""What is proved of a model follows from its graph, however it is spelled."""

import numpy as np
import pytest

import bayesfold as bf
from bayesfold.integrate.problem import Shape

LINE = "a ~ Normal(0, 5); b ~ Normal(0, 5)"
SCALED = "a ~ Normal(0, 5); s ~ HalfCauchy(1)"


@pytest.mark.parametrize(
    ("prior", "likelihood", "held", "shape"),
    [
        (LINE, "y ~ Binomial(n, logistic(a + b * x))", "", Shape.LOG_CONCAVE),
        (LINE, "y ~ Bernoulli(Phi(a + b * x))", "", Shape.LOG_CONCAVE),
        (LINE, "y ~ NegativeBinomial(exp(a + b * x), 3)", "", Shape.LOG_CONCAVE),
        ("r ~ HalfCauchy(1)", "y ~ Poisson(r * x)", "", Shape.LOG_CONCAVE),
        ("p ~ Truncated(Normal(0.5, 1), 0, 1)", "y ~ Bernoulli(p)", "", Shape.LOG_CONCAVE),
        (SCALED, "y ~ Normal(a, s)", "", Shape.LIGHT_TAILED),
        (SCALED, "y ~ Normal(a, s)", "a", Shape.LOG_CONCAVE),
        (SCALED, "y ~ Normal(a, s)", "s", Shape.LOG_CONCAVE),
        ("a ~ Cauchy(0, 1)", "y ~ Normal(a, 1)", "", Shape.LIGHT_TAILED),
        (SCALED, "y ~ Cauchy(a, s)", "", Shape.LINEAR),
        (SCALED, "y ~ StudentT(1, a, s)", "", Shape.LINEAR),
        (LINE, "y ~ StudentT(4, a + b * x, 1)", "", Shape.ANY),
        (LINE, "y ~ Normal(a * exp(b * x), 1)", "", Shape.ANY),
        (LINE, "y ~ Normal(a * exp(b * x), 1)", "b", Shape.LOG_CONCAVE),
        (LINE, "y ~ Mixture([0.5, 0.5], [Normal(a, 1), Normal(b, 1)])", "b", Shape.ANY),
    ],
)
def test_the_shape_that_is_proved(prior, likelihood, held, shape):
    target = bf.Belief(prior, likelihood).inference.target
    assert target.shape(tuple(n for n, a in enumerate(target.axes) if a.name != held)) == shape


@pytest.mark.parametrize("family", ["StudentT(1, a, 0.1)", "Cauchy(a, 0.1)"])
def test_each_of_many_groups_gets_all_of_its_clusters(family):
    rng, a = np.random.default_rng(7), np.linspace(-130, 130, 13_001)
    sets = [
        np.repeat(rng.normal(0, 30, 12), rng.integers(2, 5, 12))[:40] + rng.normal(0, 1e-3)
        for _ in range(60)
    ]
    rows = {"y": np.concatenate(sets), "g": np.repeat(range(60), list(map(len, sets)))}
    table = bf.Belief("a ~ Normal(0, 30)", f"y ~ {family}").by("g").update(rows).summary()
    for y, mean, sd in zip(sets, table["mean"], table["sd"], strict=True):
        logs = -(a**2) / 1800 - np.log1p(100 * (y[:, None] - a) ** 2).sum(axis=0)
        assert mean == pytest.approx(
            np.average(a, weights=np.exp(logs - logs.max())), abs=1e-4 * sd
        )
