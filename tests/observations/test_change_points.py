"""Running sums give what a visit to every row gives, and a change point's posterior is right."""

import numpy as np
import pytest
from scipy import special, stats

import bayesfold as bf
from bayesfold.model.program import evaluate

PRIOR = (
    "a ~ Normal(0, 3); b ~ Normal(0, 3); s ~ HalfNormal(1); c ~ Uniform(0, 9); d ~ Uniform(0, 9)"
)


@pytest.mark.parametrize(
    "likelihood",
    [
        "y ~ Normal(where(t < c, a, b), s)",
        "y ~ Normal(where(t >= c, a + b * t, b), s * w)",
        "y ~ Normal(a + b * (t > c), where(t - d <= 0, s, 1))",
        "y ~ LogNormal(where(t <= c, a, where(t < d, b, 0)), s)",
        "y ~ Poisson(where(c < t, exp(a), s) * w)",
    ],
)
def test_running_sums_match_the_rows(likelihood):
    rng = np.random.default_rng(0)
    rows = {name: rng.integers(1, 8, 60) * 1.0 for name in "tyw"}
    target = bf.Belief(PRIOR, likelihood).update(rows).inference.target
    point = {name: rng.uniform(0.5, 2, (50, 1)) for name in "abs"}
    point |= {name: rng.integers(0, 19, (50, 1)) / 2 for name in "cd"}  # half of them on a row
    found = evaluate(target.log_likelihood, point)[:, 0] + target.likelihood.constant
    assert target.likelihood.cost == 0
    assert found == pytest.approx(evaluate(target.structure.row_density, point | rows).sum(axis=1))


@pytest.mark.parametrize(
    ("text", "prior"),
    [("Uniform(0, 100)", stats.uniform(0, 100)), ("Normal(50, 30)", stats.norm(50, 30))],
)
def test_a_change_at_any_moment(text, prior):
    rng = np.random.default_rng(1)
    t = np.sort(rng.uniform(0, 100, 150))
    k = rng.poisson(np.where(t < 60, 3, 4))
    belief = bf.Belief(
        f"c ~ {text}; a ~ Gamma(2, 0.5); b ~ Gamma(2, 0.5)", "k ~ Poisson(where(t < c, a, b))"
    ).update({"t": t, "k": k})
    before, count = np.append(0, np.cumsum(k)), np.arange(151)
    shapes, rates = 2 + np.array([before, k.sum() - before]), 0.5 + np.array([count, 150 - count])
    logs = np.log(np.diff(prior.cdf([-np.inf, *t, np.inf]))) - special.gammaln(k + 1).sum()
    logs += (special.gammaln(shapes) - shapes * np.log(rates) + 2 * np.log(0.5)).sum(axis=0)
    weights = special.softmax(logs)
    assert belief.accuracy.method == "quadrature"
    assert belief.log_evidence == pytest.approx(special.logsumexp(logs), abs=1e-4)
    assert belief["c"].cdf(t) == pytest.approx(np.cumsum(weights)[:-1], abs=1e-5)
    mean = weights @ (shapes[1] / rates[1])
    assert belief["b"].mean() == pytest.approx(mean, abs=1e-4 * belief["b"].std())
    rises = stats.beta.cdf(rates[0] / rates.sum(axis=0), *shapes)
    assert belief.prob("b > a") == pytest.approx(weights @ rises, abs=1e-3)


@pytest.mark.parametrize(
    ("text", "test", "edges"),
    [
        ("DiscreteUniform(1, 80)", "t <= c", np.arange(0.5, 81)),
        ("DiscreteUniform(1, 80)", "c > t", np.arange(0.5, 81)),
        ("Uniform(0, 81)", "t < c", np.arange(82.0)),
    ],
)
def test_a_change_among_rows_that_must_be_visited(text, test, edges):
    t = np.arange(1, 81)
    y = np.random.default_rng(2).logistic(3.0 * (t > 30))
    belief = bf.Belief(
        f"a ~ Normal(0, 3); c ~ {text}; b ~ Normal(0, 3)", f"y ~ Logistic(where({test}, a, b), 1)"
    ).update({"t": t, "y": y})
    x, c = np.arange(-12, 15, 0.02), (edges[1:] + edges[:-1]) / 2
    before, rows = eval(test, {"t": t, "c": c[:, None]}) * 1.0, stats.logistic.logpdf(y[:, None], x)
    a, b = (
        side @ rows + stats.norm.logpdf(x, 0, 3) + np.log(0.02) for side in (before, 1 - before)
    )
    logs = special.logsumexp(a, axis=1) + special.logsumexp(b, axis=1) - np.log(len(c))
    weights, means = special.softmax(logs), special.softmax(b, axis=1) @ x
    assert belief.inference.posterior.rest.dimensions == 2
    assert belief.log_evidence == pytest.approx(special.logsumexp(logs), abs=1e-4)
    assert belief["c"].cdf(edges[1:]) == pytest.approx(weights.cumsum(), abs=1e-5)
    assert belief["c"].mean() == pytest.approx(weights @ c, abs=1e-4 * belief["c"].std())
    assert belief["b"].mean() == pytest.approx(weights @ means, abs=1e-4 * belief["b"].std())
    product = belief["b * c"]
    assert product.mean() == pytest.approx(weights @ (means * c), abs=1e-3 * product.std())
