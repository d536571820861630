"""Questions that rounding, or a point set's limited reach, could answer wrongly without a word."""

import numpy as np
import pytest
from scipy import stats

import bayesfold as bf

LEVELS = np.array([1e-4, 1e-6, 1e-7, 1e-8, 2e-9])


@pytest.mark.parametrize(
    ("prior", "text", "function"),
    [
        ("", "(1 - (1 + a / 100) ^ -20) / a", lambda a: (1 - (1 + a / 100) ** -20) / a),
        ("", "sin(a) / a", lambda a: np.sinc(a / np.pi)),
        ("", "(1 - cos(a)) / a ^ 2", lambda a: np.sinc(a / 2 / np.pi) ** 2 / 2),
        ("", "exp(-1 / a ^ 2)", lambda a: np.exp(-1 / a**2)),
        ("c ~ Normal(0, 1)", "expm1(a) / a + c", lambda a: np.expm1(a) / a),
        ("c ~ Normal(0, 1)", "log(abs(a)) + c", lambda a: np.log(np.abs(a))),
    ],
)
def test_a_zero_divisor_need_not_be_a_pole(prior, text, function):
    belief = bf.Belief(f"a ~ Truncated(Normal(0, 1), -8, 8); {prior}")
    exact = sum(stats.norm.expect(function, lb=low, ub=low + 8) for low in (-8, 0))
    assert belief[text].mean() == pytest.approx(exact, abs=1e-3 if prior else 1e-4)
    assert np.isfinite(belief[text].median())


@pytest.mark.parametrize("text", ["c / a", "1 / (a - c)", "c / a ^ 2", "exp(-1 / a)", "1 / a - 90"])
def test_only_a_pole_before_any_gap_leaves_no_mean(text):
    near, far = (bf.Belief(f"a ~ Normal({a}, 1); c ~ Normal(1, 1)")[text] for a in (6, 30))
    assert not np.isfinite(near.mean())
    assert far.mean() == pytest.approx(far.sample(10_000, rng=0).mean(), abs=far.std() / 25)


def test_a_bounded_mean_with_most_of_the_mass_next_to_a_bound():
    rate = bf.Belief("r ~ Gamma(0.01, 0.01)", "k ~ Poisson(r * t)").update({"k": 0, "t": 1e4})
    assert rate["exp(-1e4 * r)"].mean() == pytest.approx((10_000.01 / 20_000.01) ** 0.01, abs=1e-9)
    sd = stats.beta(10.1, 0.1).std()
    assert bf.Belief("p ~ Beta(10.1, 0.1)")["1 - p"].std() == pytest.approx(sd, rel=1e-9)


@pytest.mark.parametrize(
    "ask",
    [
        lambda: bf.Belief("a ~ Gamma(0.001, 0.001); b ~ Gamma(0.001, 0.001)").prob("a > b"),
        lambda: bf.Belief("a ~ Beta(10, 0.01); b ~ Beta(10, 0.01)")["a - b"].cdf(0),
        lambda: bf.Belief("a ~ Gamma(0.001, 1)").prob("log(a) < -1000"),
        lambda: bf.Belief("a ~ Gamma(0.001, 1)")["log(a)"].ppf(0.1),
        lambda: bf.Belief("a ~ Beta(3, 0.01)").prob("a < 1"),
    ],
)
def test_values_that_round_to_a_bound_decide_nothing(ask):
    with pytest.raises(bf.InferenceError, match="too near"):
        ask()


def test_rounding_to_a_bound_is_harmless_elsewhere():
    belief = bf.Belief("a ~ Gamma(0.001, 1); b ~ Gamma(1, 1)")
    assert belief.prob("a > b") == pytest.approx(stats.beta(0.001, 1).sf(0.5), abs=1e-3)


def test_decimal_values_tie():
    belief = bf.Belief("p ~ Choice([0.1, 0.2, 0.3]); q ~ Choice([0.1, 0.2])")
    assert belief.prob("p + q <= 0.3") == pytest.approx(1 / 2)
    assert belief.prob("p + q - 0.3 == 0") == pytest.approx(1 / 3)
    assert belief["p + q"].pmf([0.3, 0.4]) == pytest.approx([1 / 3, 1 / 3])
    assert belief["p - q - 0.1"].cdf(0) == pytest.approx(5 / 6)
    sliced = bf.Belief("t ~ Uniform(0.1, 0.8)").discretize(t=7)
    centres = [0.15, 0.25, 0.35, 0.45, 0.55, 0.65, 0.75]
    assert sliced["t"].pmf(centres) == pytest.approx([1 / 7] * 7)
    assert [sliced.prob(f"t < {x}") for x in centres] == pytest.approx(np.arange(7) / 7)


def test_large_whole_numbers_do_not_tie():
    belief = bf.Belief("n ~ Choice([1e14, 100000000000001]); m ~ Choice([0, 1])")
    assert belief.prob("n + m > 1e14") == pytest.approx(3 / 4)


@pytest.mark.parametrize("rows", [4, 8])
def test_predictive_tails_beyond_every_point(rows):
    y = np.array([28, 26, 33, 24, 34, 27, 16, 40.0])[:rows]
    belief = bf.Belief("mu ~ Flat(); ls ~ Flat()", "y ~ Normal(mu, exp(ls))").update(y)
    exact = stats.t(rows - 1, y.mean(), y.std(ddof=1) * np.sqrt(1 + 1 / rows))
    assert belief.predict().sf(exact.isf(LEVELS)) == pytest.approx(LEVELS, rel=0.01, abs=0)
    assert exact.cdf(belief.predict().ppf(1e-7)) == pytest.approx(1e-7, rel=0.01)


def test_predictive_tails_where_the_noise_is_small():
    belief = bf.Belief("a ~ Normal(0, 1); c ~ Normal(0, 1)", "y ~ Normal(a + c, 0.01)")
    x = stats.norm(0, np.sqrt(2.0001)).isf(LEVELS)
    assert belief.predict().sf(x) == pytest.approx(LEVELS, rel=0.01, abs=0)


def test_an_underflow_far_out_in_the_prior_is_no_fault():
    prior, rows = "K ~ LogNormal(0, 1); h ~ LogNormal(0, 0.5)", {"x": [0, 1, 2], "y": [0, 4, 7]}
    typed, safe = (
        bf.Belief(prior, f"y ~ Binomial(10, {curve})").update(rows)
        for curve in ("x ^ h / (K ^ h + x ^ h)", "1 / (1 + (K / x) ^ h)")
    )
    assert typed.log_evidence == pytest.approx(safe.log_evidence, abs=2e-4)


@pytest.mark.slow
def test_one_row_under_proper_priors_is_proper():
    belief = bf.Belief(
        "mu ~ Normal(0, 10); sigma ~ HalfNormal(5); nu ~ Gamma(2, 0.1)",
        "y ~ StudentT(nu, mu, sigma)",
    ).update([-2.29130063])
    u = stats.qmc.Sobol(3, rng=0).random_base2(15).T
    noise = stats.halfnorm.ppf(u[0], 0, 5) * stats.t.ppf(u[1], stats.gamma.ppf(u[2], 2, 0, 10))
    evidence = stats.norm.pdf(-2.29130063 - noise, 0, 10).mean()
    assert belief.log_evidence == pytest.approx(np.log(evidence), abs=2e-4)


def test_a_guard_that_leaves_the_pole_in_leaves_no_mean():
    queue = bf.Belief("arrivals ~ Normal(2, 0.1); service ~ Normal(4, 0.1)")
    busy = bf.Belief("arrivals ~ Normal(3.3, 0.1); service ~ Normal(4, 0.1)")
    assert busy["where(arrivals < service, 1 / (service - arrivals), 0)"].mean() == np.inf
    exact = stats.norm(2, np.sqrt(0.02)).expect(lambda gap: 1 / gap, lb=0.5)
    assert queue["minimum(1 / abs(service - arrivals), 9)"].mean() == pytest.approx(exact, abs=4e-5)


def test_decimal_multiples_of_a_count_tie():
    tenths, truth = bf.Belief("n ~ Poisson(3)")["n * 0.1"], stats.poisson(3)
    assert [tenths.cdf(0.3), tenths.pmf(0.3)] == pytest.approx([truth.cdf(3), truth.pmf(3)])


def test_a_tail_that_is_heavy_only_as_the_scale_grows():
    rows = np.random.default_rng(0).normal(size=10)
    loose, firm = (
        bf.Belief(f"m ~ Flat(); s ~ {scale}", "y ~ Normal(m, s)").update(rows)
        for scale in ("HalfFlat()", "HalfNormal(0.5)")
    )
    assert loose["exp(m)"].mean() == np.inf  # m has a Student-t posterior
    assert np.isfinite(firm["exp(m)"].mean())


@pytest.mark.parametrize(
    ("text", "safe"),
    [
        ("exp(m) / (exp(m) + exp(s))", "logistic(m - s)"),
        ("log(exp(m) + exp(s))", "maximum(m, s) + log1p(exp(-abs(m - s)))"),
    ],
)
def test_an_overflow_on_the_way_to_a_modest_value(text, safe):
    rows = np.random.default_rng(0).normal(size=30)
    belief = bf.Belief("m ~ Flat(); s ~ HalfFlat()", "y ~ Normal(m, s)").update(rows)
    assert belief[text].mean() == pytest.approx(belief[safe].mean(), abs=2e-3 * belief[safe].std())


def test_a_mixture_whose_parts_have_different_supports():
    parts = "[Choice([0]), Truncated(Poisson(r), 1, inf)]"
    hurdle = bf.Belief("w ~ Beta(1, 1); r ~ Gamma(2, 1)", f"y ~ Mixture([w, 1 - w], {parts})")
    assert hurdle.update([0, 0, 3, 2, 5])["w"].mean() == pytest.approx(3 / 7, abs=1e-5)


def test_the_predicted_mean_of_a_truncated_family():
    belief = bf.Belief("r ~ Gamma(2, 1)", "y ~ Truncated(Poisson(r), 1, inf)").update([1, 1, 2, 4])
    assert belief.predict().mean() == pytest.approx(belief["-r / expm1(-r)"].mean(), abs=1e-4)
