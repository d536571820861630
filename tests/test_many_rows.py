"""Costly densities, for which polynomials stand in, and posteriors with several modes."""

import itertools

import numpy as np
import pytest
from scipy import special, stats

import bayesfold as bf
from bayesfold.integrate.quadrature.surrogate import Surrogate
from bayesfold.observations.kept import Block, sampled

ROBUST = "m ~ Normal(0, 10); s ~ HalfNormal(5)", "y ~ StudentT(3, m, s)"
MIXTURE = (
    "w ~ Beta(2, 2); a ~ Normal(-1, 3); b ~ Normal(1, 3)",
    "y ~ Mixture([w, 1 - w], [Normal(a, 1), Normal(b, 1)])",
)


def stood_in(belief):
    return isinstance(belief.inference.posterior.core.view.target, Surrogate)


def hermite(log_density, centres, widths, order):
    """Gauss-Hermite points around each centre, their shares of the mass, and its logarithm."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(order)
    cube = np.array(list(itertools.product(range(order), repeat=len(widths))))
    offsets = nodes[cube] * widths
    points = np.vstack([centre + offsets for centre in centres])
    cells = (np.log(weights) + nodes**2 / 2)[cube].sum(axis=1) + np.log(widths).sum()
    logs = np.array([log_density(*point) for point in points]) + np.tile(cells, len(centres))
    return points.T, special.softmax(logs), special.logsumexp(logs)


def agrees(belief, points, shares, log_evidence):
    error = belief.accuracy.error
    assert belief.accuracy.method == "quadrature"
    assert error <= (belief.tol or 1e-4)
    assert belief.log_evidence == pytest.approx(log_evidence, abs=error)
    for name, x in zip(belief.parameters, points, strict=True):
        sd = np.sqrt(shares @ (x - shares @ x) ** 2)
        assert belief[name].mean() == pytest.approx(shares @ x, abs=error * sd)
        assert belief[name].std() == pytest.approx(sd, abs=error * sd)


@pytest.mark.parametrize("tol", [None, 1e-7])
@pytest.mark.parametrize("rows", [3_000, 30_000])
def test_one_mode(rows, tol):
    y = 1 + 2 * np.random.default_rng(rows).standard_t(3, rows)
    belief = bf.Belief(*ROBUST, tol=tol).update(y)

    def log_density(m, s):
        prior = stats.norm.logpdf(m, 0, 10) + stats.halfnorm.logpdf(s, 0, 5)
        return prior + stats.t.logpdf(y, 3, m, s).sum()

    centre, widths = np.array([(belief[n].mean(), belief[n].std()) for n in "ms"]).T
    agrees(belief, *hermite(log_density, [centre], widths, 12))
    assert stood_in(belief)


def test_far_tails_keep_their_size():
    y = 1 + 2 * np.random.default_rng(1).standard_t(3, 5_000)
    belief = bf.Belief("s ~ HalfNormal(5)", "y ~ StudentT(3, 1, s)").update(y)
    s = belief["s"].mean() + belief["s"].std() * np.linspace(-9, 9, 901)
    logs = [stats.t.logpdf(y, 3, 1, each).sum() - each**2 / 50 for each in s]
    shares, edge = special.softmax(logs), (s[749] + s[750]) / 2
    assert belief["s"].sf(edge) == pytest.approx(shares[750:].sum(), rel=0.01)
    assert shares[750:].sum() < 1e-7
    assert stood_in(belief)


def test_a_cliff_near_the_mode_is_not_smoothed_away():
    y = np.random.default_rng(2).standard_t(3, 5_000)
    smooth = bf.Belief("m ~ Normal(0, 10)", "y ~ StudentT(3, m, 1)").update(y)["m"]
    edge = smooth.ppf(0.998)

    def log_likelihood(m, y):
        return np.where(m < edge, -2 * np.log1p((y - m) ** 2 / 3), -np.inf)

    belief = bf.Belief("m ~ Normal(0, 10)", log_likelihood=log_likelihood).update(y)
    allowed = (belief.accuracy.error + 1e-4) * smooth.std()
    assert belief["m"].ppf(0.9) == pytest.approx(smooth.ppf(0.9 * 0.998), abs=allowed)
    assert not stood_in(belief)


@pytest.mark.parametrize("rows", [300, 6_000])
@pytest.mark.slow
def test_joint_questions_weigh_every_mode(rows):
    rng = np.random.default_rng(3)
    y = rng.normal(np.where(rng.random(rows) < 0.4, -3, 3))
    belief = bf.Belief(*MIXTURE).update(y)

    def log_density(w, a, b):
        prior = np.log(6 * w * (1 - w)) + stats.norm.logpdf([a, b], [-1, 1], 3).sum()
        parts = w * np.exp(-((y - a) ** 2) / 2) + (1 - w) * np.exp(-((y - b) ** 2) / 2)
        return prior + np.log(parts / np.sqrt(2 * np.pi)).sum()

    w, low, high = np.mean(y < 0), y[y < 0].mean(), y[y > 0].mean()
    widths = np.array([0.49, 1.45, 1.45]) / np.sqrt(rows)
    points, shares, evidence = hermite(log_density, [(w, low, high), (1 - w, high, low)], widths, 9)
    agrees(belief, points, shares, evidence)
    w, a, b = points
    assert belief.prob("a < b") == pytest.approx(shares @ (a < b), abs=1e-3)
    assert belief["w * a"].mean() == pytest.approx(shares @ (w * a), abs=1e-3)
    assert belief.predict().cdf(-2) == pytest.approx(
        shares @ (w * special.ndtr(-2 - a) + (1 - w) * special.ndtr(-2 - b)), abs=1e-3
    )
    draws = belief.sample(4_000, rng=0)
    assert (draws["a"] < draws["b"]).mean() == pytest.approx(shares @ (a < b), abs=0.03)
    assert stood_in(belief) or rows < 1_000


@pytest.mark.slow
def test_a_faint_line_among_many_false_ones():
    x = np.linspace(0, 60, 120)
    noise = np.random.default_rng(0).normal(size=120) * (error := 1 + x / 60)
    y = 1e6 + 4 * np.exp(-2 * (x - 41.3) ** 2) + noise
    belief = bf.Belief(
        "m ~ Uniform(0, 60); a ~ Normal(0, 5); c ~ Normal(1e6, 5)",
        "y ~ Normal(c + a * exp(-2 * (x - m) ^ 2), error)",
    ).update({"x": x, "y": y, "error": error})
    # Given m, the model is linear, and Normal throughout.
    m = np.linspace(0, 60, 12_001)
    design = np.stack(np.broadcast_arrays(np.exp(-2 * (x - m[:, None]) ** 2), 1), 1) / error
    precision, pull = design @ design.mT + np.eye(2) / 25, design @ ((y - 1e6) / error)
    means = np.linalg.solve(precision, pull[..., None])[..., 0]
    logs = ((pull * means).sum(axis=1) - np.linalg.slogdet(25 * precision)[1]) / 2
    logs[[0, -1]] -= np.log(2)
    evidence = special.logsumexp(logs) - np.log(12_000) + stats.norm.logpdf(y, 1e6, error).sum()
    stated = belief.accuracy.error
    assert (belief.accuracy.method, stated < 1e-4) == ("quadrature", True)
    assert belief.log_evidence == pytest.approx(evidence, abs=stated)
    for name, values in {"m": m, "a": means[:, 0], "c": 1e6 + means[:, 1]}.items():
        exact = special.softmax(logs) @ values
        assert belief[name].mean() == pytest.approx(exact, abs=stated * belief[name].std())


def test_a_sample_of_rows_keeps_the_one_that_was_seen_most():
    counts = np.append(np.ones(9_999), 90_001)
    [sample] = sampled([Block(np.arange(10_000.0)[None], counts)], 0.01)
    assert sample.weights[sample.values[0] == 9_999].sum() == pytest.approx(90_001, rel=0.02)


def test_one_far_row_among_many_is_not_impossible():
    rng = np.random.default_rng(0)
    x = rng.normal(size=20_000)
    y = rng.poisson(np.exp(0.3 * x))
    x[7], y[7] = 1e4, 3
    slope = bf.Belief("b ~ Normal(0, 2)", "y ~ Poisson(exp(b * x))").update({"x": x, "y": y})["b"]
    b = np.linspace(-6e-4, 5e-4, 500)
    logs = b * (x @ y) - np.exp(np.outer(b, x)).sum(axis=1) - b**2 / 8
    exact = np.average(b, weights=np.exp(logs - logs.max()))
    assert slope.mean() == pytest.approx(exact, abs=1e-4 * slope.std())


@pytest.mark.slow
def test_a_median_regression_goes_straight_to_sampling():
    rng = np.random.default_rng(0)
    x = rng.normal(size=60)
    y = 1 + 2 * x + rng.laplace(size=60)
    prior, likelihood = "a ~ Flat(); b ~ Flat(); s ~ HalfFlat()", "y ~ Laplace(a + b * x, s)"
    belief = bf.Belief(prior, likelihood).update({"x": x, "y": y})
    a, b = np.meshgrid(np.linspace(-0.5, 2.5, 300), np.linspace(0.5, 3.5, 300))
    weights = np.abs(y - a[..., None] - b[..., None] * x).sum(axis=-1) ** (1.0 - len(y))
    assert belief.accuracy.method == "sampling"
    assert belief.accuracy.error < 3e-3
    off = belief["b"].mean() - np.average(b, weights=weights)
    assert abs(off) < belief.accuracy.error * belief["b"].std()
