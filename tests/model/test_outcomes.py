"""Hurdles, intervals, ratings, choices, extremes and thresholds, against SciPy and dense grids."""

import math

import numpy as np
import pytest
from scipy import special, stats

import bayesfold as bf
from bayesfold.integrate.problem import Shape
from bayesfold.model.elicited import FROM_INTERVAL, FROM_MOMENTS

HURDLE = "y ~ Mixture([1 - p, p], [0, LogNormal(m, s)])"
INSPECTED = (
    "k ~ LogNormal(0, 1); s ~ LogNormal(5, 2)",
    "low ~ Censored(Weibull(k, s), upper=high)",
)
LOW, HIGH = [0, 24, 168, 300, 500, 1000], [24, 168, 500, 300, math.inf, math.inf]


def evidence(likelihood, **rows):
    return bf.Belief("", likelihood).update(rows).log_evidence


def grid(log_density, *spans, cells=60):
    """The midpoint rule's points, their weights and the log of the mass."""
    lines = (a + (b - a) * (np.arange(cells) + 0.5) / cells for a, b in spans)
    points = np.meshgrid(*lines, indexing="ij")
    logs = log_density(*points)
    whole = special.logsumexp(logs)
    return points, np.exp(logs - whole), whole + sum(math.log((b - a) / cells) for a, b in spans)


def test_a_hurdle_is_its_two_parts():
    amounts = np.array([12.5, 30, 8.2, 55])
    belief = bf.Belief("p ~ Beta(1, 1); m ~ Normal(3, 2); s = 0.5", HURDLE)
    belief = belief.update([0] * 6 + list(amounts))
    logs = stats.multivariate_normal([3] * 4, 4 + 0.25 * np.eye(4)).logpdf(np.log(amounts))
    expected = special.betaln(5, 7) + logs - np.log(amounts).sum()
    assert belief.log_evidence == pytest.approx(expected, abs=1e-4)
    assert not belief.ledger.intake.plan.kept_columns
    variance, chance = 1 / (1 / 4 + 16), 5 / 12
    centre = variance * (3 / 4 + 4 * np.log(amounts).sum())
    buyer, found = stats.lognorm(math.sqrt(variance + 0.25), 0, math.exp(centre)), belief.predict()
    close = {"rel": 2e-3}
    assert found.cdf([-1, 0, 20]) == pytest.approx(
        [0, 1 - chance, 1 - chance * buyer.sf(20)], **close
    )
    assert found.sf([-1, 0]) == pytest.approx([1, chance], **close)
    assert found.pmf([0, 20]) == pytest.approx([1 - chance, 0], **close)
    assert found.pdf([0, 20]) == pytest.approx([0, chance * buyer.pdf(20)], **close)
    assert found.ppf([0.01, 0.58, 0.9]) == pytest.approx([0, 0, buyer.isf(0.1 / chance)], **close)
    assert found.mean() == pytest.approx(chance * buyer.mean(), **close)
    assert found.var() == pytest.approx(chance * buyer.moment(2) - found.mean() ** 2, **close)
    assert found.mode() == 0
    assert (found.sample(4000, 0) == 0).mean() == pytest.approx(1 - chance, abs=0.03)


def test_point_masses_inside_and_at_the_ends():
    found = bf.Belief("", "y ~ Mixture([0.2, 0.3, 0.5], [0, 1, Beta(2, 1)])").predict()
    assert found.ppf([0.2, 0.325, 0.71]) == pytest.approx([0, 0.5, 1])
    assert found.cdf([0, 0.5, 1]) == pytest.approx([0.2, 0.325, 1])
    assert found.pdf(1) == pytest.approx(1)
    found = bf.Belief("", "y ~ Mixture([0.5, 0.5], [-1, Truncated(Normal(0, 1), -2, 3)])").predict()
    rest = stats.truncnorm(-2, 3)
    assert found.ppf([0.01, 0.5, 0.9]) == pytest.approx([rest.ppf(0.02), -1, rest.ppf(0.8)])
    assert found.mean() == pytest.approx((rest.mean() - 1) / 2)
    below = evidence("y ~ Censored(Mixture([0.5, 0.5], [0, Normal(0, 1)]), left=f)", y=0, f=1)
    assert below == pytest.approx(math.log(0.25))


@pytest.mark.parametrize("hurdle", [False, True])
def test_counts_with_extra_zeros(hurdle):
    y, own = np.array([0, 0, 1, 4]), stats.poisson(2.5)
    rest = "Truncated(Poisson(2.5), 1)" if hurdle else "Poisson(2.5)"
    text = f"y ~ Mixture([0.3, 0.7], [0, {rest}])"

    def chances(k):
        return 0.3 * (k == 0) + 0.7 * own.pmf(k) * ((k > 0) / own.sf(0) if hurdle else 1)

    assert evidence(text, y=y) == pytest.approx(np.log(chances(y)).sum())
    found, k = bf.Belief("", text).predict(), np.arange(40)
    assert found.cdf(k) == pytest.approx(chances(k).cumsum())
    assert found.mean() == pytest.approx(chances(k) @ k)
    assert found.var() == pytest.approx(chances(k) @ (k - found.mean()) ** 2)


def test_a_hurdle_regression_predicts_and_is_checked_like_its_buyers_alone():
    rng = np.random.default_rng(0)
    x = rng.normal(size=30)
    y = np.exp(1 + x + rng.normal(size=30) / 2) * (np.arange(30) < 18)
    prior = "a ~ Normal(0, 3); b{x, x^2} ~ Normal(0, 1); s ~ HalfNormal(1)"
    all_rows, buyers = {"x": x, "y": y}, {"x": x[:18], "y": y[:18]}
    both = bf.Belief(prior + "; p ~ Beta(1, 1)", "m = a + dot(b);" + HURDLE).update(all_rows)
    alone = bf.Belief(prior, "y ~ LogNormal(a + dot(b), s)").update(buyers)
    found, expected = (each.predict({"x": [0.5, 1]}) for each in (both, alone))
    assert found.sf(5) == pytest.approx(19 / 32 * expected.sf(5), abs=1e-3)
    assert (found.sample(2000, 0) > 5).mean(axis=0) == pytest.approx(found.sf(5), abs=0.04)
    logs = np.append(
        alone.loo(buyers).rows["log_density"] + math.log(18 / 31), [math.log(12 / 31)] * 12
    )
    assert both.loo(all_rows).rows["log_density"].to_numpy() == pytest.approx(logs, abs=0.01)


def test_intervals_from_frames_files_and_saved_beliefs(tmp_path):
    def logs(k, s):
        law = stats.weibull_min(np.exp(k), 0, np.exp(s))
        with np.errstate(all="ignore"):
            rows = [
                law.logpdf(a) if a == b else np.log(law.sf(a) - law.sf(b))
                for a, b in zip(LOW, HIGH, strict=True)
            ]
        return sum(rows) + stats.norm.logpdf(k) + stats.norm.logpdf(s, 5, 2)

    before, path = bf.Belief(*INSPECTED), tmp_path / "rows.csv"
    path.write_text("low,high\n0,24\n24,168\n168,500\n300,300\n500,\n1000,Inf\n")
    rows = {"low": LOW, "high": [*HIGH[:-1], None]}
    before.update(rows).save(tmp_path / "saved")
    expected = grid(logs, (-4, 2), (-1, 16), cells=150)[2]
    for after in [
        before.update(bf.read(path)),
        bf.load(tmp_path / "saved"),
        [*before.steps(rows)][-1],
    ]:
        assert after.log_evidence == pytest.approx(expected, abs=1e-4)
    assert "2 with low right-censored, 3 with low interval-censored, 1 observed exactly" in repr(
        after
    )
    for low, high in [(5, 4), (-3, 0), (0, 0), (None, 3), (1, -math.inf)]:
        with pytest.raises(bf.DataError, match="row 1"):
            before.update({"low": [low], "high": [high]})


def test_intervals_of_counts_and_of_rounded_values():
    found = evidence("low ~ Censored(Poisson(3), upper=high)", low=[-1, 2, 4], high=[1, 2, None])
    law = stats.poisson(3)
    assert found == pytest.approx(law.logcdf(1) + law.logpmf(2) + law.logsf(4))
    found = evidence("age ~ Censored(Normal(0, 1), upper=age + 1)", age=[40])
    assert found == pytest.approx(stats.norm.logsf(40))


def test_ratings_keep_their_digits():
    text = "y ~ OrderedLogistic(x, [-1, 0.5, 2])"
    chances = np.diff(special.expit(np.array([-np.inf, -1, 0.5, 2, np.inf]) - 0.3))
    assert evidence(text, y=[1, 2, 3, 4], x=[0.3] * 4) == pytest.approx(np.log(chances).sum())
    assert evidence(text, y=2, x=-900) == pytest.approx(-899 + math.log(-math.expm1(-1.5)))
    found = bf.Belief("", text).predict({"x": 0.3})
    assert found.cdf([1, 2, 3, 4]) == pytest.approx(chances.cumsum())
    assert np.bincount(found.sample(4000, 0).astype(int))[1:] / 4000 == pytest.approx(
        chances, abs=0.03
    )


def test_choices_by_their_logits():
    x, y = np.array([-1, 0, 1, 2.0]), [0, 2, 1, 1]

    def chances(a, b, x):
        return special.softmax([0 * a, a + b * x, -b + 0 * a], axis=0)

    def logs(a, b):
        rows = sum(np.log(chances(a, b, at)[k]) for at, k in zip(x, y, strict=True))
        return rows + stats.norm.logpdf(a) + stats.norm.logpdf(b)

    points, weights, expected = grid(logs, (-6, 6), (-6, 6))
    text = 'y ~ Categorical(logits={"bus": 0, "car": a + b * x, "walk": -b})'
    belief = bf.Belief("a ~ Normal(0, 1); b ~ Normal(0, 1)", text)
    belief = belief.update({"x": x, "y": np.array(["bus", "car", "walk"])[y]})
    assert belief.log_evidence == pytest.approx(expected, abs=1e-4)
    chance = (weights * chances(*points, 1)[1]).sum()
    assert belief.predict({"x": 1}).pmf("car") == pytest.approx(chance, abs=1e-3)
    assert belief.inference.target.shape((0, 1)) == Shape.LOG_CONCAVE


def test_ratings_are_proved_to_have_one_mode():
    prior = "b ~ Normal(0, 1); c ~ Normal(0, 2); d ~ Gamma(2, 1)"
    belief = bf.Belief(prior, "y ~ OrderedLogistic(b * x, [c, c + d])").update({"x": 1, "y": 2})
    assert belief.inference.target.shape((0, 1, 2)) == Shape.LOG_CONCAVE


@pytest.mark.parametrize("shape", [0, 1e-14, -1e-9, 0.049, -0.051])
def test_extreme_values_through_shape_zero(shape):
    found = bf.Belief("", f"y ~ GEV(1, 2, {shape})").predict()
    law = stats.genextreme(-shape, 1, 2) if abs(shape) > 1e-3 else stats.gumbel_r(1, 2)
    ours, theirs = (
        [each.pdf(4), each.sf(9), each.ppf(0.99), each.mean(), each.std()] for each in (found, law)
    )
    assert ours == pytest.approx(theirs, rel=2e-8)


def test_a_bounded_tail_is_fitted_to_its_stated_error():
    y = stats.genextreme(0.25, 50, 10).rvs(30, random_state=30)

    def logs(m, s, xi):
        rows = sum(stats.genextreme.logpdf(each, -xi, m, s) for each in y)
        return rows + stats.norm.logpdf(m, 50, 30) + stats.norm.logpdf(xi, 0, 0.25) - math.log(29)

    points, weights, expected = grid(logs, (37, 65), (3, 26), (-1.2, 0.8), cells=40)
    prior = "m ~ Normal(50, 30); s ~ Uniform(1, 30); xi ~ Normal(0, 0.25)"
    belief = bf.Belief(prior, "y ~ GEV(m, s, xi)").update(y)
    error = belief.accuracy.error
    assert belief.log_evidence == pytest.approx(expected, abs=error)
    mean = (weights * points[2]).sum()
    assert belief["xi"].mean() == pytest.approx(mean, abs=error * belief["xi"].std())


def test_a_three_parameter_weibull():
    y = 40 + 20 * np.random.default_rng(0).weibull(1.5, 25)

    def logs(k, s, gap):  # each is a logarithm
        law = stats.weibull_min(np.exp(k), y.min() - np.exp(gap), np.exp(s))
        prior = stats.norm.logpdf(k, 0.5, 0.3) + stats.norm.logpdf(s, 3, 0.3)
        return (
            sum(map(law.logpdf, y)) + prior + gap + stats.norm.logpdf(y.min() - np.exp(gap), 38, 5)
        )

    points, weights, expected = grid(logs, (-0.8, 1.8), (1.8, 4.4), (-14, 4), cells=50)
    prior = "k ~ LogNormal(0.5, 0.3); s ~ LogNormal(3, 0.3); t ~ Normal(38, 5)"
    belief = bf.Belief(prior, "y ~ Shifted(Weibull(k, s), t)").update(y)
    assert belief.log_evidence == pytest.approx(expected, abs=2e-4)
    assert belief["t"].mean() == pytest.approx(
        y.min() - (weights * np.exp(points[2])).sum(), abs=1e-3
    )
    assert belief.inference.posterior.method == "quadrature"


def test_a_threshold_beside_effects():
    g = np.repeat(np.arange(20), 2)
    y = 5 + np.exp(np.random.default_rng(1).normal(size=40) / 2 + np.sin(g) / 2)
    variances, axes = np.linalg.eigh(1 + 0.25 * (g[:, None] == g))

    def logs(gap, s):  # the gap is a logarithm
        gaps = np.log(y - y.min() + np.exp(gap)[..., None])
        rows = stats.norm.logpdf(gaps @ axes, 0, np.sqrt(variances + s[..., None] ** 2)) - gaps
        return rows.sum(axis=-1) + gap - math.log(10 * 0.9)

    (gap, _), weights, expected = grid(logs, (-9, 1.5), (0.1, 1))
    prior = "a ~ Normal(0, 1); u[g] ~ Normal(0, 0.5); s ~ Uniform(0.1, 1); t ~ Uniform(0, 10)"
    belief = bf.Belief(prior, "y ~ Shifted(LogNormal(a + u[g], s), t)").update({"g": g, "y": y})
    assert belief.log_evidence == pytest.approx(expected, abs=2e-3)
    assert belief["t"].mean() == pytest.approx(y.min() - (weights * np.exp(gap)).sum(), abs=1e-3)
    assert belief.inference.axes == ("s", "t")


@pytest.mark.parametrize(
    ("text", "law"),
    [("Gamma(2, 0.5), -3", stats.gamma(2, -3, 2)), ("Poisson(2), 1", stats.poisson(2, 1))],
)
def test_a_shift(text, law):
    for found in [
        bf.Belief(f"x ~ Shifted({text})")["x"],
        bf.Belief("", f"y ~ Shifted({text})").predict(),
    ]:
        ours, theirs = (
            [each.cdf(2), each.ppf(0.9), each.mean(), each.std()] for each in (found, law)
        )
        assert ours == pytest.approx(theirs, abs=1e-4)
        assert found.sample(2000, 0).mean() == pytest.approx(law.mean(), abs=0.2)


def test_probit():
    assert bf.Belief("p ~ Uniform(0, 1)")["probit(p)"].ppf(0.975) == pytest.approx(
        1.959964, abs=1e-4
    )


@pytest.mark.parametrize("name", FROM_MOMENTS)
def test_a_family_by_its_mean_and_sd(name):
    mean, sd = (0.3, 0.1) if name == "Beta" else (5, 3)
    found = bf.Belief(f"x ~ {name}(mean={mean}, sd={sd})")["x"]
    assert [found.mean(), found.std()] == pytest.approx([mean, sd], rel=1e-9)
    with pytest.raises(bf.ModelError, match="must be positive"):
        bf.Belief(f"x ~ {name}(mean={mean}, sd={-sd})")


@pytest.mark.parametrize("sd", [1e-3, 0.4, 30])
def test_a_weibull_of_any_spread(sd):
    assert bf.Belief(f"x ~ Weibull(mean=1, sd={sd})")["x"].std() == pytest.approx(sd, rel=1e-7)


@pytest.mark.parametrize("ends", [[0.001, 0.9], [0.4, 0.401]])
@pytest.mark.parametrize("name", FROM_INTERVAL)
def test_a_family_by_an_interval(name, ends):
    belief = bf.Belief(f"x ~ {name}(between={ends}, mass=0.8)")
    assert belief["x"].interval(0.8) == pytest.approx(ends, rel=1e-7)
    assert belief.model.prior.lines["x"] == f"x ~ {belief['x'].closed_form}"


def test_a_mean_and_an_sd_may_be_expressions():
    found = evidence("y ~ Gamma(mean=2 * x, sd=3)", x=3, y=4)
    assert found == pytest.approx(stats.gamma(4, 0, 1.5).logpdf(4))


def test_expressions_as_predictors():
    rows = {"x": [1, 2, 3, 4], "a b": [0, 2, 1, 3], "arm": list("ABAB"), "y": [2, 5, 4, 9]}
    prior = 'b{x**2, `a b` * x, maximum(x, 2.5), arm == "B"} ~ Normal(0, 1)'
    belief = bf.Belief(prior, "y ~ Normal(dot(b), 1)").update(rows)
    x = np.array(rows["x"])
    design = np.column_stack([x**2, x * rows["a b"], np.maximum(x, 2.5), [0, 1, 0, 1]])
    means = np.linalg.solve(design.T @ design + np.eye(4), design.T @ rows["y"])
    assert belief.parameters[0] == "b[x^2]"
    asked = ["b[x ** 2]", "b[`a b`*x]", "b[maximum(x, 2.5)]", 'b[arm == "B"]']
    assert [belief[each].mean() for each in asked] == pytest.approx(means)


@pytest.mark.parametrize(
    ("prior", "likelihood", "words"),
    [
        ("", "y ~ ZeroInflatedPoisson(0.3, 2)", "Mixture([1 - p, p], [0, Poisson(rate)])"),
        ("", "y ~ hurdle_negbinomial(1, 2)", "[0, Truncated(NegativeBinomial(mean, size), low=1)]"),
        ("", "y ~ HurdleGamma(0.3, 2, 1)", "[0, Gamma(shape, rate)]"),
        ("", "y ~ x + (1 + x | g)", "u[g] + v[g] * x"),
        ("x ~ Mixture([0.5, 0.5], [0, Normal(0, 1)])", None, "on ~ Bernoulli"),
        ("", "y ~ Mixture([0.5, 0.5], [0.5, Poisson(1)])", "whole"),
        ("a ~ Normal(0, 1)", "y ~ Mixture([0.5, 0.5], [a, Normal(0, 1)])", "fixed number"),
        ("", "y ~ Truncated(Mixture([0.5, 0.5], [0, Normal(0, 1)]), 0)", "outermost"),
        ("c ~ Normal(0, 1); d ~ Normal(1, 1)", "y ~ OrderedLogistic(0, [c, d])", "must rise"),
        ("x ~ Shifted(Poisson(1), 0.5)", None, "whole number"),
        ("x ~ Beta(mean=0.5, sd=0.6)", None, "sd must be below"),
        ("x ~ Gamma(between=[-1, 2], mass=0.9)", None, "inside its range"),
        ("x ~ Gamma(between=[1, 2])", None, "lacks its mass"),
        ("x ~ Gamma(2, sd=1)", None, "cannot take sd"),
    ],
)
def test_refusals_show_the_way(prior, likelihood, words):
    with pytest.raises(bf.ModelError) as refusal:
        bf.Belief(prior, likelihood)
    assert words in str(refusal.value)


def test_only_models_of_the_same_event_are_compared():
    hurdle = "y ~ Mixture([0.5, 0.5], [0, Exponential(1)])"
    with pytest.raises(bf.ModelError, match="cannot be compared"):
        bf.Hypotheses(["a", "b"], {"a": hurdle, "b": "y ~ Exponential(1)"})
    both = bf.Hypotheses(["a", "b"], {"a": hurdle, "b": hurdle.replace("0.5, 0.5", "0.1, 0.9")})
    assert both.predict().ppf([0.29, 0.65]) == pytest.approx([0, math.log(2)])
