"""What a belief says about parameters, expressions and events, against closed forms."""

import math

import numpy as np
import pytest
from scipy import optimize, special, stats

import bayesfold as bf

GAMMA, PAIR = "g ~ Gamma(3, 2)", "a ~ Normal(0, 1); b ~ Normal(0, 1)"
GAMMAS = "g ~ Gamma(3, 1); h ~ Gamma(5, 1)"
SHARES = "p ~ Dirichlet({'a': 2, 'b': 3, 'c d': 4})"
HUMPS = "t ~ Mixture([0.5, 0.5], [Normal(-10, 1), Normal(10, 1)])"

# The prior, an expression, its distribution, and the promised accuracy.
KNOWN = [
    (GAMMA, "g", stats.gamma(3, 0, 0.5), 1e-9),
    (GAMMA, "1 / g", stats.invgamma(3, 0, 2), 1e-9),
    (GAMMA, "log(2 * g)", stats.loggamma(3), 1e-9),
    (GAMMA, "1e9 * g - 4", stats.gamma(3, -4, 5e8), 1e-9),
    ("p ~ Beta(2, 5)", "p / (1 - p)", stats.betaprime(2, 5), 1e-9),
    ("p ~ Beta(2, 1.5)", "p / (1 - p)", stats.betaprime(2, 1.5), 1e-9),
    ("a ~ Normal(0, 1)", "a * a", stats.chi2(1), 1e-9),
    ("a ~ Normal(0, 1)", "exp(2 * a)", stats.lognorm(2), 1e-9),
    ("a ~ Normal(1, 1)", "abs(a)", stats.foldnorm(1), 1e-9),
    ("u ~ Uniform(0, 1)", "-log(u)", stats.expon(), 1e-9),
    ("u ~ Uniform(0, 20 * pi)", "sin(u)", stats.arcsine(-1, 2), 1e-9),
    ("u ~ Uniform(0, 1)", "1 / u", stats.pareto(1), 1e-9),
    ("a ~ Normal(0, 1)", "1 / a**2", stats.levy(), 1e-9),
    ("g ~ Density(g**2 * exp(-2 * g), 0)", "g", stats.gamma(3, 0, 0.5), 1e-4),
    ("g ~ Density(g**2 * exp(-2 * g), 0)", "1 / g", stats.invgamma(3, 0, 2), 1e-4),
    ("v ~ InverseGamma(2, 2); m ~ Normal(0, sqrt(v))", "m", stats.t(4), 1e-4),
    ("v ~ InverseGamma(0.5, 0.5); m ~ Normal(0, sqrt(v))", "m", stats.cauchy(), 1e-4),
    ("a ~ Normal(0, 3); b ~ Normal(a, 4)", "exp(b / 5)", stats.lognorm(1), 1e-4),
    ("a ~ Uniform(0, 1); b ~ Uniform(0, 1)", "a + b", stats.triang(0.5, 0, 2), 1e-3),
    ("a ~ Normal(0, 3); b ~ Normal(a, 0.01)", "b - a", stats.norm(0, 0.01), 1e-3),
    (PAIR, "3 * a - 4 * b", stats.norm(0, 5), 1e-3),
    (PAIR, "a / b", stats.cauchy(), 1e-3),
    (PAIR, "sqrt(a**2 + b**2)", stats.rayleigh(), 1e-3),
    (PAIR, "maximum(a, b)", stats.skewnorm(1), 1e-3),
    (PAIR + "; c ~ Normal(0, 1); d ~ Normal(0, 1)", "a * b + c * d", stats.laplace(), 1e-3),
    (GAMMAS, "g / (g + h)", stats.beta(3, 5), 1e-3),
    (GAMMAS, "g / h", stats.betaprime(3, 5), 1e-3),
    (SHARES, "p[c d]", stats.beta(4, 5), 1e-9),
    (SHARES, "p[a] + p[b]", stats.beta(5, 4), 1e-3),
]
NAMES = [f"{prior}: {text}" for prior, text, _, _ in KNOWN]


@pytest.mark.parametrize(("prior", "text", "truth", "error"), KNOWN, ids=NAMES)
def test_parameters_and_expressions(prior, text, truth, error):
    belief = bf.Belief(prior)
    error = max(error, belief.accuracy.error)
    found, levels = belief[text], np.array([[0.05, 0.3], [0.5, 0.95]])
    x = truth.ppf(levels)
    unit = truth.std() if np.isfinite(truth.std()) else (x[1, 1] - x[0, 0]) / 3.29
    assert found.cdf(x) == pytest.approx(levels, abs=error)
    assert found.sf(x) == pytest.approx(1 - levels, abs=error)
    assert found.ppf(levels) == pytest.approx(x, abs=error * unit)
    assert found.median() == pytest.approx(x[1, 0], abs=error * unit)
    assert found.interval(0.9) == pytest.approx(truth.interval(0.9), abs=error * unit)
    assert found.pdf(x[0, 1]) == pytest.approx(truth.pdf(x[0, 1]), rel=max(30 * error, 1e-6))
    assert belief.prob(f"{text} > {x[0, 1]}") == pytest.approx(0.7, abs=error)
    for ours, true in [(found.mean(), truth.mean()), (found.std(), truth.std())]:
        if np.isfinite(true):
            assert ours == pytest.approx(true, abs=error * unit)
        else:
            assert not np.isfinite(ours)
    assert stats.kstest(found.sample(500, rng=1), truth.cdf).pvalue > 1e-3


ALONE = [n for n, (_, text, _, error) in enumerate(KNOWN) if error < 1e-3 and text != "sin(u)"]


@pytest.mark.parametrize("case", ALONE, ids=NAMES.__getitem__)
def test_tails_of_one_parameter_keep_their_size(case):
    prior, text, truth, _ = KNOWN[case]
    belief, tails = bf.Belief(prior), np.array([1e-3, 1e-6, 1e-9])
    assert belief[text].cdf(truth.ppf(tails)) == pytest.approx(tails, rel=0.01)
    assert belief[text].sf(truth.isf(tails)) == pytest.approx(tails, rel=0.01)
    assert belief.prob(f"{text} > {truth.isf(1e-9)}") == pytest.approx(1e-9, rel=0.01)


@pytest.mark.parametrize(
    ("prior", "text", "mean", "sd"),
    [
        ("a ~ Normal(4, 1)", "1 / a", math.nan, math.inf),
        ("a ~ Normal(5, 1); b ~ Normal(4, 1)", "a / b", math.nan, math.inf),
        ("a ~ Cauchy(0, 1); b ~ Normal(0, 1)", "a + b", math.nan, math.inf),
        ("a ~ StudentT(5, 0, 0.1)", "exp(a)", math.inf, math.inf),
        (GAMMA, "exp(g)", 8, math.inf),
        ("k ~ Geometric(0.5)", "2**k", math.inf, math.inf),
        ("k ~ Poisson(2)", "4**k", math.exp(6), math.sqrt(math.exp(30) - math.exp(12))),
    ],
)
def test_moments_that_far_tails_decide(prior, text, mean, sd):
    found = bf.Belief(prior)[text]
    assert (found.mean(), found.std()) == pytest.approx((mean, sd), rel=1e-6, nan_ok=True)


@pytest.mark.parametrize(
    ("prior", "text"), [("p ~ Beta(1, 0.05)", "log(1 - p)"), ("g ~ Gamma(0.001, 1)", "log(g)")]
)
def test_a_mean_decided_where_doubles_run_out_is_refused_not_called_infinite(prior, text):
    with pytest.raises(bf.InferenceError, match="could not be computed"):
        bf.Belief(prior)[text].mean()


def test_a_narrow_peak_on_a_plateau():
    belief = bf.Belief("m ~ Normal(0, 1)", "y ~ Normal(10 * exp(-((m - 1.3) / 1e-3)**2), 1)")
    assert belief.update([10])["m"].median() == pytest.approx(1.3, abs=1e-6)


def test_a_narrow_window_is_not_taken_for_impossible():
    belief = bf.Belief("m ~ Normal(0, 100)", "y ~ Uniform(m**3 - 1e-3, m**3 + 1e-3)").update([27])
    assert belief.log_evidence == pytest.approx(math.log(stats.norm.pdf(3, 0, 100) / 27), abs=1e-4)


def test_a_jump_along_a_diagonal_is_not_taken_for_improper():
    likelihood, y = "y ~ Cauchy(log1p(b**2) + where(a > b, a, 0.5), 0.2)", [2.7, 2.85, 2.55]
    belief = bf.Belief("a ~ Uniform(-3, 3); b ~ Uniform(-3, 3)", likelihood).update(y)
    nodes, weights = special.roots_legendre(400)
    b = 3 * nodes[:, None]
    a = b + (3 - b) * (nodes + 1) / 2
    above, below = (
        math.prod(stats.cauchy.pdf(each, np.log1p(b**2) + shift, 0.2) for each in y)
        for shift in (a, 0.5)
    )
    mass = 3 * weights @ ((3 - b) / 2 * above + (b + 3) / 2 * below) @ weights / 36
    assert belief.log_evidence == pytest.approx(math.log(mass), abs=belief.accuracy.error)


def test_edges_of_the_arguments():
    for belief in (bf.Belief("p ~ Beta(2, 1)"), bf.Belief("p ~ Density(p, 0, 1)")):
        found, x = belief["p"], [-math.inf, -1, 2, math.inf, math.nan]
        np.testing.assert_array_equal(found.cdf(x), [0, 0, 1, 1, math.nan])
        np.testing.assert_array_equal(found.pdf(x), [0, 0, 0, 0, math.nan])
        np.testing.assert_array_equal(found.ppf([0, 1, 2]), [0, 1, math.nan])
        assert found.pdf([0, 1]) == pytest.approx([0, 2], abs=1e-3)
        assert found.cdf([]).shape == found.sample(0).shape == (0,)
        assert belief["3 - p**2"].ppf([0, 1]) == pytest.approx([2, 3])


@pytest.mark.parametrize(
    "question",
    [
        lambda belief: belief["p"].pmf(0.5),
        lambda belief: belief["p"].interval(95),
        lambda belief: belief["p"].hdi(0),
        lambda belief: belief["p"].cdf("half"),
        lambda belief: belief["p"].sample(-1),
        lambda belief: belief["log(p - 0.5)"].mean(),
        lambda belief: belief["y"],
        lambda belief: belief[0],
        lambda belief: belief.prob("p"),
        lambda belief: belief.prob("log(p - 0.5) > -1"),
        lambda belief: belief.pdf(q=1),
        lambda belief: belief.sample(2.5),
        lambda belief: belief.update([1], missing="drop"),
    ],
)
def test_mistaken_questions_are_refused(question):
    with pytest.raises(bf.BayesfoldError):
        question(bf.Belief("p ~ Beta(2, 1)", "y ~ Bernoulli(p)"))


@pytest.mark.parametrize(
    ("prior", "text", "mode", "pieces", "error"),
    [
        ("a ~ Normal(1, 2)", "a", 1, [(1 - 3.289707, 1 + 3.289707)], 1e-5),
        ("a ~ Exponential(1)", "a", 0, [(0, math.log(10))], 1e-6),
        ("a ~ Exponential(1)", "-a", 0, [(-math.log(10), 0)], 1e-6),
        ("p ~ Density(p, 0, 1)", "p", 1, [(0.1**0.5, 1)], 1e-4),
        ("p ~ Beta(0.5, 1)", "p", 0, [(0, 0.81)], 1e-6),
        ("p ~ Beta(0.5, 0.5)", "p", None, [(0, 0.421783), (0.578217, 1)], 1e-5),
        (HUMPS, "t", None, [(-11.644854, -8.355146), (8.355146, 11.644854)], 1e-3),
        (HUMPS, "abs(t)", 10, [(8.355146, 11.644854)], 1e-3),
        (PAIR, "a + b", 0, [(-2.326174, 2.326174)], 0.01),
        (PAIR, "a**2 + b**2", 0, [(0, 2 * math.log(10))], 0.01),
        ("k ~ Poisson(2.5)", "k", 2, [(0, 5)], 0),
    ],
)
def test_modes_and_highest_density_regions(prior, text, mode, pieces, error):
    found = bf.Belief(prior)[text]
    assert np.array(found.hdi(0.9)) == pytest.approx(np.array(pieces), abs=error)
    assert mode is None or found.mode() == pytest.approx(mode, abs=5 * error)


def test_a_skewed_region_has_equal_density_at_its_ends():
    truth = stats.gamma(3, 0, 0.5)
    start = optimize.brentq(lambda q: np.diff(truth.pdf(truth.ppf([q, q + 0.9])))[0], 1e-9, 0.09)
    [piece] = bf.Belief("g ~ Density(g**2 * exp(-2 * g), 0)")["g"].hdi(0.9)
    assert piece == pytest.approx(truth.ppf([start, start + 0.9]), abs=1e-4 * truth.std())


def test_a_mode_on_a_cliff_that_the_rows_set():
    belief = bf.Belief("t ~ LogUniform(0.1, 1e6)", "y ~ Uniform(0, t)").update([1, 3, 2, 0.5])
    assert belief["t"].mode() == pytest.approx(3, abs=1e-4)
    assert belief["t"].hdi(0.9) == [pytest.approx((3, 3 * 10**0.25), abs=2e-4)]
    assert belief.prob("t < 3") == belief.pdf(t=2.999) == 0


@pytest.mark.parametrize(
    ("prior", "event", "chance", "error"),
    [
        ("a ~ Normal(0, 1)", "1 < a < 1.0001", special.ndtr(1.0001) - special.ndtr(1), 1e-9),
        ("a ~ Normal(0, 1)", "abs(a - 1) < 1e-6", 2e-6 * stats.norm.pdf(1), 1e-9),
        ("a ~ Normal(0, 1)", "a < -1 or not a < 2", special.ndtr(-1) + special.ndtr(-2), 1e-9),
        ("a ~ Normal(0, 1)", "a == 0", 0, 0),
        ("u ~ Uniform(0, 1)", "sin(2000 * pi * u) > 0.5", 1 / 3, 1e-4),
        ("k ~ Poisson(3)", "k >= 2 and k != 4", 1 - stats.poisson.pmf([0, 1, 4], 3).sum(), 1e-9),
        ("k ~ DiscreteUniform(1, 6); j ~ DiscreteUniform(1, 6)", "k + j == 7", 1 / 6, 1e-9),
        ("k ~ Bernoulli(0.3); a ~ Normal(k, 1)", "k == 1 and a > 1", 0.15, 1e-3),
        ("k ~ Bernoulli(0.3); a ~ Normal(0, 1)", "k * a == 0", 0.7, 1e-3),
        (PAIR + "; c ~ Normal(0, 1)", "a < b < c", 1 / 6, 1e-3),
        (SHARES, "p[a] > p[b]", stats.beta.sf(0.5, 2, 3), 1e-3),
    ],
)
def test_events(prior, event, chance, error):
    assert bf.Belief(prior).prob(event) == pytest.approx(chance, abs=error)


def test_an_expression_with_an_atom():
    found = bf.Belief("a ~ Normal(0, 1)")["maximum(a, 0)"]
    assert found.cdf([-1e-9, 0, 1]) == pytest.approx([0, 0.5, special.ndtr(1)], abs=1e-9)
    assert found.ppf([0.2, 0.9]) == pytest.approx([0, special.ndtri(0.9)], abs=1e-9)
    assert found.mean() == pytest.approx(stats.norm.pdf(0), abs=1e-9)


def correlated(tol=None):
    """A regression under priors that hide its conjugacy, with its true joint posterior."""
    x, y = np.column_stack([np.ones(4), [3, 4, 5, 7]]), np.array([1, 2.5, 2, 4])
    covariance = np.linalg.inv(x.T @ x + np.eye(2))
    prior = "a ~ Density(exp(-a**2 / 2)); b ~ Density(exp(-b**2 / 2))"
    belief = bf.Belief(prior, "y ~ Normal(a + b * x, 1)", tol=tol).update({"x": x[:, 1], "y": y})
    return belief, stats.multivariate_normal(covariance @ x.T @ y, covariance)


def test_joint_density_and_draws():
    belief, truth = correlated()
    assert belief.accuracy.method == "quadrature"
    expected = truth.pdf([[0, 0.5], [1, 0.5]])
    assert belief.pdf(b=0.5, a=[0, 1]) == pytest.approx(expected, rel=1e-4)
    draws = belief.sample(4000, rng=3)
    assert draws.columns == ["a", "b"]
    assert draws.equals(belief.sample(4000, rng=3))
    white = np.linalg.solve(np.linalg.cholesky(truth.cov), (draws.to_numpy() - truth.mean).T)
    assert stats.kstest((white**2).sum(axis=0), stats.chi2(2).cdf).pvalue > 1e-3
    assert abs(np.corrcoef(white[0, 1:], white[0, :-1])[0, 1]) < 0.06


@pytest.mark.parametrize("tol", [1e-2, 1e-6, 1e-8])
def test_tol_is_met_and_the_summary_is_that_accurate(tol):
    belief, truth = correlated(tol)
    assert belief.accuracy.error <= tol
    summary = belief.summary(0.9)
    assert summary.columns == ["parameter", "mean", "sd", "median", "low", "high"]
    for row, mean, sd in zip(summary.rows(), truth.mean, np.diag(truth.cov) ** 0.5, strict=True):
        expected = (mean, sd, mean, *stats.norm.interval(0.9, mean, sd))
        assert row[1:] == pytest.approx(expected, abs=belief.accuracy.error * sd)


def test_a_tol_out_of_reach_is_refused():
    with pytest.raises(bf.InferenceError, match="tol"):
        bf.Belief("a ~ Normal(0, 1)", "y ~ Cauchy(a, 1)", tol=1e-18).update([1])["a"].mean()


def test_dirichlet():
    belief = bf.Belief(SHARES, "y ~ Categorical(p)").update(["a", "c d", "a"]).update("b")
    assert belief.accuracy.method == "exact"
    assert belief["p[a]"].closed_form == "Beta(a=4, b=9)"
    assert belief.log_evidence == pytest.approx(math.log(2 / 9 * 4 / 10 * 3 / 11 * 3 / 12))
    point = {"p[a]": 0.2, "p[b]": 0.3, "p[c d]": 0.5}
    assert belief.pdf(**point) == pytest.approx(stats.dirichlet.pdf([0.2, 0.3, 0.5], [4, 4, 5]))
    draws = belief.sample(1000, rng=0).to_numpy()
    assert draws.sum(axis=1) == pytest.approx(1)
    assert stats.kstest(draws[:, 2], stats.beta(5, 8).cdf).pvalue > 1e-3
    with pytest.raises(bf.DataError, match=r"\be\b"):
        belief.update("e")
