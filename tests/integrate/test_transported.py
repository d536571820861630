"""The lattice under a fitted map, against a curve whose linear parameters have a formula."""

import numpy as np
import pytest
from scipy import special, stats

import bayesfold as bf
from bayesfold.beliefs.inference import Inference
from bayesfold.integrate.problem import Work
from bayesfold.integrate.quadrature.solve import Quadrature

PRIOR = "a ~ Normal(0, 5); b ~ Normal(0, 5); k ~ LogNormal(-1, 0.7); s ~ HalfNormal(1)"
LEVELS = np.array([0.025, 0.1, 0.5, 0.8, 0.975])


def decay(seed, rows):
    """The posterior by quadrature, and on a grid of k and s the weights and a's and b's Normals."""
    t = np.linspace(0, 8, rows)
    y = 1 + 3 * np.exp(-0.4 * t) + 0.4 * np.random.default_rng(seed).normal(size=rows)
    belief = bf.Belief(PRIOR, "y ~ Normal(a + b * exp(-k * t), s)").update({"t": t, "y": y})
    inference = belief.inference
    target = Inference(inference.model, inference.plan, inference.summary, None)
    target.posterior = Quadrature(target.target, 1e-4, Work(2e9))
    log_k, log_s = np.mgrid[-6:4:0.02, -4:2:0.08].reshape(2, -1)
    k, s = np.exp(log_k), np.exp(log_s)
    x = np.stack([np.ones((len(k), rows)), np.exp(-k[:, None] * t)], axis=1) / s[:, None, None]
    covariance, pull = np.linalg.inv(x @ x.mT + np.eye(2) / 25), x @ y / s[:, None]
    means = np.einsum("nij,nj->ni", covariance, pull)
    logs = stats.norm.logpdf(log_k, -1, 0.7) + stats.halfnorm.logpdf(s) + log_s * (1 - rows)
    logs += (np.linalg.slogdet(covariance / 25)[1] + (pull * means).sum(1) - y @ y / s**2) / 2
    logs += np.log(0.02 * 0.08) - rows * np.log(2 * np.pi) / 2
    return target, logs, means.T, np.sqrt(covariance.diagonal(0, 1, 2)).T, (k, s)


def misses(inference, logs, means, sds, others):
    """Of the log evidence, and in sds of the moments and the quantiles."""
    weights, found = special.softmax(logs), [inference.log_mass - special.logsumexp(logs)]
    for name, centres, widths in zip("abks", [*means, *others], [*sds, 0, 0], strict=True):
        law, mean = inference.marginal(name), weights @ centres
        sd = np.sqrt(weights @ ((centres - mean) ** 2 + widths**2))
        found += [(law.mean()[0] - mean) / sd, law.sd()[0] / sd - 1]
        if name in "ab":
            z = (law.quantile(np.zeros(5, dtype=int), LEVELS)[:, None] - centres) / widths
            found += [
                *(special.ndtr(z) @ weights - LEVELS) / (stats.norm.pdf(z) / widths @ weights) / sd
            ]
    return np.abs(found)


def test_a_funnel_with_a_curved_ridge():
    inference, *oracle = decay(1, 30)
    assert inference.posterior._mapped is not None
    assert misses(inference, *oracle).max() <= inference.accuracy.error <= 1e-4


def test_a_far_tail_keeps_its_digits():
    inference, logs, means, sds, _ = decay(1, 30)
    tail = special.softmax(logs) @ special.ndtr((means[1] - 6.5) / sds[1])
    assert 1e-9 < tail < 1e-4
    found = inference.marginal("b").tail(np.zeros(1, dtype=int), np.array([6.5]), True)
    assert found[0] == pytest.approx(tail, rel=0.01)


def test_a_scipy_family_whose_end_moves():
    peaks = [41, 55, 38, 62, 47, 90, 52, 44, 71, 58, 36, 49, 66, 120, 53, 45, 60, 78, 42, 57]
    prior = "m ~ Normal(50, 30); s ~ LogNormal(2.5, 1); xi ~ Normal(0, 0.25)"
    belief = bf.Belief(prior, "y ~ G(-xi, loc=m, scale=s)", using={"G": stats.genextreme})
    belief = belief.update({"y": peaks})
    m, log_s, xi = np.ogrid[30:72:1.2, 1.4:3.9:0.08, -0.705:1.3:0.04]
    logs = (
        stats.norm.logpdf(m, 50, 30)
        + stats.norm.logpdf(log_s, 2.5)
        + stats.norm.logpdf(xi, 0, 0.25)
    )
    logs = logs + sum(stats.genextreme.logpdf(y, -xi, m, np.exp(log_s)) for y in peaks)
    assert belief.accuracy.error <= 1e-4
    assert belief["xi"].mean() == pytest.approx((special.softmax(logs) * xi).sum(), abs=2e-5)
