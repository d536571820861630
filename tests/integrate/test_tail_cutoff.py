"""A moment ends at a gap. With no gap, the tail's slope says whether it exists."""

import numpy as np
import pytest
from scipy import special, stats

import bayesfold as bf
from bayesfold.integrate.tail_cutoff import beyond_gap

PLATEAU = "k ~ Binomial(n, 0.25 + 0.65 * logistic(theta))"


def grid_moments(x, logs):
    weights = special.softmax(logs)
    mean = (weights * x).sum()
    return mean, np.sqrt((weights * (x - mean) ** 2).sum())


def test_a_gap_ends_an_average_unless_there_is_mass_beyond_it():
    terms = np.array([0.0, -10, -40, -20, 30])
    assert beyond_gap(terms, np.array([0.0, -12, -45, -50, -60]), 0.0).tolist() == [0, 0, 1, 1, 1]
    assert not beyond_gap(terms, np.array([0.0, -12, -45, -25, -60]), 0.0).any()


def test_a_cauchy_tail_counts_only_where_it_follows_on_from_the_body():
    prior, x = bf.Belief("theta ~ Cauchy(0, 2.5)", PLATEAU), np.linspace(-3, 3, 4001)
    assert prior.update({"k": 30, "n": 50})["theta"].std() == np.inf
    logs = stats.cauchy.logpdf(x, 0, 2.5) + stats.binom.logpmf(
        600, 1000, 0.25 + 0.65 * special.expit(x)
    )
    theta, (mean, sd) = prior.update({"k": 600, "n": 1000})["theta"], grid_moments(x, logs)
    assert (theta.mean(), theta.std()) == pytest.approx((mean, sd), abs=1e-4 * sd)


@pytest.mark.parametrize(
    ("text", "prior"),
    [("HalfCauchy(5)", stats.halfcauchy(0, 5)), ("LogNormal(0, 20)", stats.lognorm(20))],
)
def test_a_well_measured_dispersion_has_moments_under_a_vague_prior(text, prior):
    k = np.random.default_rng(0).negative_binomial(2, 2 / 10, 150)
    m, r = np.exp(np.linspace(1.4, 2.8, 60))[:, None], np.exp(np.linspace(-0.8, 2.4, 80))
    logs = stats.norm.logpdf(np.log(m), 2, 1) + prior.logpdf(r) + np.log(r)
    logs = logs + sum(stats.nbinom.logpmf(each, r, r / (r + m)) for each in k)
    belief = bf.Belief(f"m ~ LogNormal(2, 1); r ~ {text}", "k ~ NegativeBinomial(m, r)")
    size, (mean, sd) = belief.update(k)["r"], grid_moments(r, logs)
    assert (size.mean(), size.std()) == pytest.approx((mean, sd), abs=1e-4 * sd)


def test_a_faint_far_mode_still_counts():
    prior = "x ~ Mixture([0.999999, 0.000001], [Normal(0, 1), Normal(1e7, 1)])"
    assert bf.Belief(prior, "y ~ Normal(x, 1e12)").update([0.0])["x"].mean() == pytest.approx(
        10, 1e-3
    )


@pytest.mark.parametrize(("size", "finite"), [(2, True), (1e6, False)])
def test_a_sampled_parameter_follows_the_same_rule(size, finite):
    k = np.random.default_rng(0).negative_binomial(size, size / (size + 8), 150)
    prior, likelihood = "m ~ LogNormal(2, 1); r ~ HalfCauchy(5)", "k ~ NegativeBinomial(m, r)"
    wider = f"{prior}; a ~ Normal(0, 1); b ~ Normal(0, 1); c ~ Normal(0, 1)"
    sampled, integrated = (bf.Belief(text, likelihood).update(k) for text in (wider, prior))
    assert sampled.accuracy.method == "sampling"
    assert np.isfinite(sampled["r"].std()) == finite
    assert sampled["r"].mean() == pytest.approx(integrated["r"].mean(), rel=0.01)


def test_a_ridge_is_followed_past_the_other_axis_s_cutoff():
    """The rows fix only a / b far out, where the density of a falls as its cube."""
    t, n = np.arange(1, 7), np.array([500, 410, 630, 830, 200, 400])
    y = np.array([51, 41, 53, 73, 21, 40])
    belief = bf.Belief(
        "a ~ HalfCauchy(1); b ~ HalfCauchy(5)", "y ~ Binomial(n, a / (a + b + t - 1))"
    ).update({"t": t, "n": n, "y": y})
    a = np.exp(np.linspace(-3, 25, 281))[:, None]
    b = a * np.exp(np.linspace(0, 4, 201))
    rows = stats.binom.pmf(y, n, a[..., None] / (a[..., None] + b[..., None] + t - 1)).prod(axis=2)
    weights = rows * stats.halfcauchy.pdf(a) * stats.halfcauchy.pdf(b, scale=5) * a * b
    assert belief["a"].mean() == pytest.approx((weights * a).sum() / weights.sum(), rel=1e-4)
    assert belief["a"].std() == belief["b"].std() == np.inf
