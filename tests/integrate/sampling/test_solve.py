"""Posteriors of more than four parameters, against answers that need no sampling."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import special, stats

import bayesfold as bf
from bayesfold.integrate.sampling import fitting
from bayesfold.integrate.sampling.adaptation import tried
from bayesfold.integrate.sampling.fitting import Fitting
from bayesfold.integrate.sampling.solve import MAX_BLACK_BOX
from tests.battery.forms import Alone
from tests.battery.problems import wide
from tests.battery.trials import trials_of

RNG = np.random.default_rng(0)
DESIGN = RNG.normal(size=(30, 5)) + RNG.normal(size=(30, 1))
ROWS = {f"x{n + 1}": DESIGN[:, n] for n in range(5)} | {"y": DESIGN[:, 0] + RNG.normal(size=30)}
COVARIANCE = np.linalg.inv(DESIGN.T @ DESIGN + np.eye(5) / 4)
MEANS = COVARIANCE @ DESIGN.T @ ROWS["y"]


def regression(more="", likelihood="y ~ Normal(dot(b), 1)"):
    return bf.Belief("b{x1...x5} ~ Normal(0, 2)\n" + more, likelihood).update(ROWS)


@pytest.mark.slow
def test_tol_buys_digits():
    problem = replace(wide.counts(np.random.default_rng(2)), target=0.004)
    model = {"prior": problem.prior, "likelihood": problem.likelihood, "tol": 0.004}
    assert {trial.verdict for trial in trials_of(Alone(problem, model, None), "")} == {"ok"}


def test_faint_values_of_a_discrete_parameter_set_its_sd():
    time, values = np.arange(30), np.arange(5, 26)
    y = ROWS["y"] + 6 * (time >= 12)
    prior = "k ~ DiscreteUniform(5, 25); b{x1...x5} ~ Normal(0, 2)"
    belief = bf.Belief(prior, "y ~ Normal(dot(b) + 6 * (time >= k), 1)")
    belief = belief.update(ROWS | {"y": y, "time": time})
    rows = stats.multivariate_normal(cov=np.eye(30) + 4 * DESIGN @ DESIGN.T)
    chances = special.softmax(rows.logpdf(y - 6 * (time >= values[:, None])))
    sd = np.sqrt(chances @ (values - chances @ values) ** 2)
    assert belief.accuracy.method == "sampling"
    assert belief["k"].std() == pytest.approx(sd, rel=0.03)
    assert sd < 0.05


def test_a_discrete_parameter_has_no_mass_between_its_likely_values():
    prior = "k ~ DiscreteUniform(-9, 9); b{x1...x5} ~ Normal(0, 2)"
    belief = bf.Belief(prior, "y ~ Normal(dot(b), 1); z ~ Normal(k**2, 1)")
    belief = belief.update(ROWS | {"z": np.full(30, 16)})
    assert belief.accuracy.method == "sampling"
    assert belief["k"].pmf([-3, 0, 3, 5]) == pytest.approx([0, 0, 0, 0], abs=1e-12)
    assert belief["k"].pmf([-4, 4]) == pytest.approx([0.5, 0.5], abs=1e-3)


def test_faint_modes_far_away_count_towards_an_sd():
    rng = np.random.default_rng(4)
    t, x = rng.uniform(0, 1000, 40), rng.normal(size=40)
    y = np.sin(1.5 * t + 1) + rng.normal(0, 0.4, 40)
    belief = bf.Belief(
        "f ~ Uniform(0.2, 3); a ~ Normal(0, 1); b ~ Normal(0, 1); c{one, x} ~ Normal(0, 1)",
        "y ~ Normal(a * cos(f * t) + b * sin(f * t) + dot(c), 0.4)",
    ).update({"t": t, "x": x, "one": np.ones(40), "y": y})
    f = np.linspace(0.2, 3, 60_000)
    design = np.stack(np.broadcast_arrays(np.cos(np.outer(f, t)), np.sin(np.outer(f, t)), 1, x), 2)
    precisions, pulls = design.mT @ design / 0.4**2 + np.eye(4), y @ design / 0.4**2
    fits = (pulls * np.linalg.solve(precisions, pulls[..., None])[..., 0]).sum(axis=1)
    chances = special.softmax((fits - np.linalg.slogdet(precisions)[1]) / 2)
    sd = np.sqrt(chances @ (f - chances @ f) ** 2)
    assert belief.accuracy.method == "sampling"
    assert belief["f"].std() == pytest.approx(sd, rel=belief.accuracy.error)


def test_a_proposal_that_proves_hopeless_is_fitted_again(monkeypatch):
    fitted = Fitting.first

    def too_narrow(self):
        found = fitted(self)
        good = found.trial.proposal
        narrow = replace(good, factors=good.factors * [0.1, 0.1, 0.1, 1, 1])
        trial = tried(self.view, narrow, self.rng)
        return replace(found, trial=trial, scheme=replace(found.scheme, proposal=narrow))

    monkeypatch.setattr(Fitting, "first", too_narrow)
    belief = regression()
    assert belief.accuracy.method == "sampling"
    assert belief.accuracy.evaluations < 2_000_000  # the narrow proposal alone needs far more
    means = [belief[name].mean() for name in belief.parameters]
    assert np.abs((means - MEANS) / np.sqrt(np.diag(COVARIANCE))).max() <= belief.accuracy.error


def test_a_marginal_has_every_method():
    belief = regression("g ~ Weibull(2, 1)")
    found, exact, x = belief["g"], stats.weibull_min(2), np.array([0.3, 0.8, 1.5])
    assert belief.accuracy.method == "sampling"
    assert found.cdf(x) == pytest.approx(exact.cdf(x), abs=0.01)
    assert found.sf(x) == pytest.approx(exact.sf(x), abs=0.01)
    assert found.pdf(x) == pytest.approx(exact.pdf(x), rel=0.1)
    assert found.cdf(found.ppf([0.01, 0.6])) == pytest.approx([0.01, 0.6])
    assert (found.cdf(-1), found.pdf(-1)) == (0, 0)
    assert exact.pdf(found.mode()) > 0.9 * exact.pdf(0.5**0.5)
    assert sum(np.diff(exact.cdf(piece))[0] for piece in found.hdi(0.9)) == pytest.approx(0.9, 0.02)


def test_discrete_parameters():
    belief = regression("k ~ Poisson(3); c ~ Choice([0.5, 2, 7], [0.2, 0.5, 0.3])")
    assert belief.accuracy.method == "sampling"
    assert belief["k"].pmf(range(8)) == pytest.approx(stats.poisson.pmf(range(8), 3), abs=0.03)
    assert belief["c"].pmf([0.5, 1, 2, 7]) == pytest.approx([0.2, 0, 0.5, 0.3], abs=0.03)
    assert (belief["k"].median(), belief["c"].median()) == (3, 2)
    assert set(belief.sample(100, rng=0)["c"]) == {0.5, 2, 7}


def test_expressions_predictions_and_draws():
    belief, contrast = regression(), np.array([0, 1, -1, 0, 0])
    gap = stats.norm(contrast @ MEANS, np.sqrt(contrast @ COVARIANCE @ contrast))
    assert belief.accuracy.method == "sampling"
    assert belief.prob("b[x2] > b[x3]") == pytest.approx(gap.sf(0), abs=0.03)
    assert belief["b[x2] - b[x3]"].ppf(0.9) == pytest.approx(gap.ppf(0.9), abs=0.03 * gap.std())
    row = belief.predict({f"x{n}": 2.0 for n in range(1, 6)})
    assert row.std() == pytest.approx(np.sqrt(1 + 4 * COVARIANCE.sum()), rel=0.03)
    draws = belief.sample(4000, rng=0).to_numpy()
    assert np.cov(draws.T) == pytest.approx(COVARIANCE, abs=0.1 * COVARIANCE.max())
    uniforms = np.random.default_rng(0).random((5, 20_000))
    points, log_weights = belief.inference.posterior.transport(uniforms)
    assert points @ special.softmax(log_weights) == pytest.approx(MEANS, abs=0.01)


def test_answers_repeat_and_do_not_depend_on_the_order_of_questions():
    first, second = regression("s ~ Gamma(2, 1)"), regression("s ~ Gamma(2, 1)")
    mean = first["s"].mean()
    assert second.summary().equals(first.summary())
    assert second["s"].mean() == mean


def test_moments_that_do_not_exist():
    belief = regression("a ~ Cauchy(0, 1)")
    assert belief.accuracy.method == "sampling"
    assert np.isnan(belief["a"].mean())
    assert belief["a"].std() == np.inf
    assert belief["a"].ppf(0.75) == pytest.approx(1, abs=0.03 * 3.8)


def test_a_tail_beyond_a_gap_is_left_out():
    belief = bf.Belief(
        "b{x1...x5} ~ Normal(0, 2); a ~ HalfCauchy(1)",
        "y ~ Normal(dot(b), 1); z ~ Normal(a / (1 + a), 0.2)",
    ).update(ROWS | {"z": np.full(30, 0.5)})
    a = np.linspace(0, 20, 20_001)
    chances = special.softmax(30 * stats.norm.logpdf(0.5, a / (1 + a), 0.2) - np.log1p(a**2))
    mean, sd = chances @ a, np.sqrt(chances @ (a - chances @ a) ** 2)
    assert belief.accuracy.method == "sampling"
    assert [belief["a"].mean(), belief["a"].std()] == pytest.approx([mean, sd], abs=0.03 * sd)


@pytest.mark.parametrize(
    ("likelihood", "changes"),
    [
        ("y ~ Normal(dot(b), 1)", {"x5": DESIGN[:, 0] + DESIGN[:, 1]}),
        ("y ~ Bernoulli(logistic(dot(b)))", {"y": DESIGN.sum(axis=1) > 0}),
    ],
    ids=["collinear", "separated"],
)
def test_improper_posteriors_are_refused(likelihood, changes):
    with pytest.raises(bf.InferenceError, match=r"improper: .* b\[x"):
        bf.Belief("b{x1...x5} ~ Flat()", likelihood).update(ROWS | changes).summary()


@pytest.mark.parametrize("seed", range(12))
def test_a_level_ridge_is_never_taken_for_a_mode(seed):
    rng, size = np.random.default_rng(seed), 5 + seed % 4
    design = rng.normal(size=(size, 40))
    design[-1] = design[0] + seed % 2 * design[1]
    rows = {f"x{n}": x for n, x in enumerate(design)} | {"y": rng.normal(size=40)}
    belief = bf.Belief(
        f"b{{x0...x{size - 1}}} ~ Flat(); s ~ HalfNormal(1)", "y ~ Normal(dot(b), s)"
    )
    with pytest.raises(bf.InferenceError, match=r"improper: .*b\[x0\].*collinear"):
        belief.update(rows).summary()


def test_timestamps_are_not_taken_for_a_ridge():
    rng = np.random.default_rng(0)
    design, y = (
        np.vstack([np.ones(40), np.arange(40), rng.normal(size=(3, 40))]),
        rng.normal(size=40),
    )
    rows = {f"x{n}": x + 1.7e9 * (n == 1) for n, x in enumerate(design)} | {"y": y}
    slope = bf.Belief("b{x0...x4} ~ Flat()", "y ~ Normal(dot(b), 1)").update(rows)["b[x1]"]
    assert slope.mean() == pytest.approx(np.linalg.lstsq(design.T, y)[0][1], abs=0.03 * slope.std())


def test_impossible_rows_are_refused():
    belief = bf.Belief("b{x1...x5} ~ Normal(0, 1)", "y ~ Uniform(dot(b) - 0.1, dot(b) + 0.1)")
    with pytest.raises(bf.InferenceError, match="impossible together"):
        belief.update(ROWS).summary()


def independent_counts(size, repeats, prior, log_prior):
    """A Poisson regression with a column for each label, and each coefficient's exact posterior."""
    rng, t = np.random.default_rng(size), np.linspace(-12, 8, 8_001)
    y = rng.poisson(np.exp(rng.normal(1.7, 0.3, (size, 1))), (size, repeats))
    rows = {f"x{n}": x for n, x in enumerate(np.eye(size).repeat(repeats, axis=1))}
    belief = bf.Belief(f"b{{x0...x{size - 1}}} ~ {prior}", "y ~ Poisson(exp(dot(b)))")
    logs = y.sum(axis=1)[:, None] * t - repeats * np.exp(t) + log_prior(t)
    evidence = special.logsumexp(logs + np.log(t[1] - t[0]), axis=1).sum()
    evidence -= special.gammaln(y + 1).sum()
    return belief.update(rows | {"y": y.ravel()}), evidence, t, special.softmax(logs, axis=1)


@pytest.mark.parametrize(
    ("annealed", "model"),
    [
        (False, (120, 40, "StudentT(3, 0, 1)", stats.t(3).logpdf)),
        (True, (66, 1, "Normal(0, 1)", stats.norm.logpdf)),
    ],
    ids=["weighted", "annealed"],
)
def test_many_coefficients(annealed, model, monkeypatch):
    monkeypatch.setattr(fitting, "UNEVEN", 1e-9 if annealed else fitting.UNEVEN)
    belief, evidence, t, chances = independent_counts(*model)
    scheme, error = belief.inference.posterior._run.fit.scheme, belief.accuracy.error
    assert (scheme.annealed, scheme.stein) == (annealed, True)
    assert abs(belief.log_evidence - evidence) <= error <= 0.03
    for name, each in zip(belief.parameters, chances, strict=True):
        mean, found = each @ t, belief[name]
        sd = np.sqrt(each @ (t - mean) ** 2)
        exact = [mean, sd, *np.interp([0.05, 0.5, 0.95], np.cumsum(each) - each / 2, t)]
        figures = [found.mean(), found.std(), *found.ppf([0.05, 0.5, 0.95])]
        assert figures == pytest.approx(exact, abs=error * sd)
    draws = belief.sample(2_000, rng=0).to_numpy()
    assert draws.mean(axis=0) == pytest.approx(chances @ t, abs=0.12 * draws.std(axis=0).max())


def test_a_wide_black_box_is_refused_at_once():
    names = [f"x{n}" for n in range(MAX_BLACK_BOX + 1)]
    belief = bf.Belief(
        f"b{{x0...x{MAX_BLACK_BOX}}} ~ Normal(0, 1)",
        "y ~ Poisson(rate(dot(b)))",
        using={"rate": lambda x: np.exp(x)},
    ).update(dict.fromkeys([*names, "y"], 1))
    with pytest.raises(
        bf.InferenceError, match=f"no gradient, for which the limit is {MAX_BLACK_BOX}"
    ):
        belief.summary()


@pytest.mark.slow
def test_rounding_does_not_decide_a_mixture_with_a_faint_long_arm():
    rng = np.random.default_rng(8)
    y = np.append(rng.negative_binomial(4, 0.8, 150), rng.negative_binomial(4, 0.35, 150))
    parts = "[w, 1 - w], [NegativeBinomial(m, r), NegativeBinomial(m + gap, s)]"
    shapes = "m ~ LogNormal(0, 1); r ~ LogNormal(1, 1); s ~ LogNormal(1, 1); w ~ Beta(2, 2)"
    first, second = (
        bf.Belief(f"{shapes}; gap ~ LogNormal({centre!r}, 1)", f"y ~ Mixture({parts})").update(y)
        for centre in (2.0, 2 + 1e-15)
    )
    error = first.accuracy.error + second.accuracy.error
    assert error <= 0.06
    assert first.log_evidence == pytest.approx(second.log_evidence, abs=error)
    assert first["s"].std() == pytest.approx(second["s"].std(), rel=error)
