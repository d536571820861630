"""`best`, and expressions across groups, against closed forms and direct sums."""

import itertools

import numpy as np
import pytest
from scipy import integrate, stats

import bayesfold as bf
from bayesfold.questions.best import contenders

RATES = bf.Belief("p ~ Beta(1, 1)", "k ~ Binomial(n, p)").by("g")
MEANS = bf.Belief("m ~ Flat()", "y ~ Normal(m, s)").by("g")
DICE = bf.Belief("sides ~ Choice([4, 6, 8, 12, 20])", "y ~ DiscreteUniform(1, sides)").by("g")
ROLLS = {"g": [0, 0, 1, 2, 2, 2], "y": [3, 5, 2, 1, 4, 4]}


def rates(k, n):
    return RATES.update({"g": list("ABCDEF")[: len(k)], "k": k, "n": n})


@pytest.mark.parametrize("lowest", [False, True])
@pytest.mark.parametrize(
    ("y", "s"), [([0, 1], [1, 2]), ([0, 30], [1e-6, 100]), ([5, 0], [1e-3, 1e3]), ([0, 9], [1, 1])]
)
def test_two_normals_of_any_widths(y, s, lowest):
    table = MEANS.update({"g": [0, 1], "y": y, "s": s}).best("m", lowest)
    sd = np.hypot(*s)
    lead = np.array([1, -1]) * (y[0] - y[1]) / sd * (-1 if lowest else 1)
    np.testing.assert_allclose(table["probability"], stats.norm.cdf(lead), atol=1e-4)
    loss = stats.norm.pdf(lead) - lead * stats.norm.sf(lead)
    np.testing.assert_allclose(table["expected_loss"] / sd, loss, atol=1e-6)


def test_thousands_of_exponentials():
    # The least of independent exponentials is each one in proportion to its rate.
    rate = np.append(np.random.default_rng(0).uniform(1, 3, 2000), [500, 2000])
    groups = bf.Belief("r ~ HalfFlat()", "y ~ Poisson(r * t)").by("g")
    table = groups.update({"g": range(len(rate)), "y": 0 * rate, "t": rate}).best("r", lowest=True)
    np.testing.assert_allclose(table["probability"], rate / rate.sum(), rtol=1e-4)
    np.testing.assert_allclose(table["expected_loss"], 1 / rate - 1 / rate.sum(), rtol=1e-4)


@pytest.mark.parametrize("kept", [0, 100])
def test_integrated_groups_against_direct_integration(kept, monkeypatch):
    monkeypatch.setattr(contenders, "KEPT_GROUPS", kept)
    k, n = np.array([0, 30, 3100, 1]), np.array([4, 100, 10000, 900])
    groups = rates(k, n).with_prior("p ~ Density(exp(-p), 0, 1)")
    assert groups.accuracy.method == "quadrature"
    x = np.linspace(0, 1, 200_001)
    density = stats.binom.pmf(k[:, None], n[:, None], x) * np.exp(-x)
    cdf = integrate.cumulative_simpson(density, x=x, initial=0)
    density, cdf = density / cdf[:, -1:], cdf / cdf[:, -1:]
    others = np.array([np.delete(cdf, each, axis=0).prod(axis=0) for each in range(4)])
    table = groups.best("p")
    np.testing.assert_allclose(table["probability"], np.trapezoid(density * others, x), atol=1e-4)
    np.testing.assert_allclose(
        table["expected_loss"], np.trapezoid(cdf * (1 - others), x), atol=1e-6
    )


@pytest.mark.parametrize("lowest", [False, True])
@pytest.mark.parametrize(
    ("prior", "values"),
    [("Choice([4, 6, 8, 12, 20])", [4, 6, 8, 12, 20]), ("Poisson(6)", range(1, 31))],
)
def test_ties_share_the_win(prior, values, lowest):
    groups = DICE.update(ROLLS).with_prior(f"sides ~ Truncated({prior}, 1, inf)")
    cells = np.array(list(itertools.product(values, repeat=3)))
    weights = np.prod([groups.group(g)["sides"].pmf(cells[:, g]) for g in range(3)], axis=0)
    top = (cells.min if lowest else cells.max)(axis=1, keepdims=True)
    shares = (cells == top) / (cells == top).sum(axis=1, keepdims=True)
    table = groups.best("sides", lowest)
    np.testing.assert_allclose(table["probability"], weights @ shares, atol=1e-4)
    np.testing.assert_allclose(table["expected_loss"], weights @ np.abs(cells - top), atol=1e-5)


@pytest.mark.parametrize("shape", [0.5, 1.03, 1.5])
def test_heavy_tails_make_the_loss_large_or_endless(shape):
    # Two Paretos of shape a from 1: the maximum's mean is 2a / (a - 1) - 2a / (2a - 1).
    groups = bf.Belief("top ~ Pareto(0.25, 1)", "y ~ Uniform(0, top)").by("g")
    groups = groups.update({"g": [0, 1], "y": [1, 1]}, counts=[2, 2]).discount((shape - 0.25) / 2)
    table = groups.best("top")
    np.testing.assert_allclose(table["probability"], 0.5, atol=1e-4)
    loss = shape / (shape - 1) - 2 * shape / (2 * shape - 1) if shape > 1 else np.inf
    np.testing.assert_allclose(table["expected_loss"], loss, rtol=1e-4)


def test_best_says_which_groups_it_left_out():
    groups = bf.Belief("r ~ HalfFlat()", "y ~ Exponential(r)").by("g")
    with pytest.warns(bf.AccuracyWarning, match="1 of 3 groups.*'b'.*improper"):
        table = groups.update({"g": list("abc"), "y": [2, 0, 2]}).best("r")
    assert table["probability"].round(4).to_list() == [0.5, None, 0.5]


def test_values_that_doubles_cannot_rank_are_refused():
    groups = bf.Belief("r ~ Gamma(0.001, 0.001)", "y ~ Poisson(r)").by("g")
    with pytest.raises(bf.InferenceError, match="too near a bound"):
        groups.update({"g": [0, 1, 2], "y": [0, 0, 3]}).best("r", lowest=True)


def test_lift_and_difference():
    groups, a, b = rates([10, 17], [100, 100]), stats.beta(11, 91), stats.beta(18, 84)
    lift, mean = groups["p[B] / p[A] - 1"], b.mean() * 101 / 10
    sd = np.sqrt(b.moment(2) * 101 * 100 / 90 - mean**2)
    assert (lift.mean(), lift.std()) == pytest.approx((mean - 1, sd), abs=1e-3 * sd)
    expected = a.expect(b.sf)
    assert groups.prob("p[B] > p[A]") == pytest.approx(expected, abs=1e-3)
    assert groups["p[B] - p[A]"].sf(0) == pytest.approx(expected, abs=1e-3)
    assert groups.prob("p[A] > 0.3") == pytest.approx(a.sf(0.3), rel=1e-6)


def test_moments_that_do_not_exist():
    groups = rates([0, 1, 5], [20, 20, 20])
    assert groups["p[C] / p[A]"].mean() == np.inf
    assert groups["p[C] / p[B]"].mean() == pytest.approx(6 / 22 * 21, rel=1e-3)
    assert groups["p[C] / p[B]"].std() == np.inf
    assert np.isnan(MEANS.update({"g": [0, 1], "y": [5, 5], "s": [1, 1]})["m[0] / m[1]"].mean())


def test_several_parameters_of_each_group_stay_dependent():
    rng = np.random.default_rng(0)
    x, y = rng.uniform(1, 3, (2, 6)), rng.normal(size=(2, 6))
    model = bf.Belief("a ~ Flat(); b ~ Flat(); at2 = a + 2 * b", "y ~ Normal(a + b * x, 1)")
    groups = model.by("g").update({"g": np.repeat([0, 1], 6), "x": x.ravel(), "y": y.ravel()})
    fits = [np.polyfit(x[g] - 2, y[g], 1, cov="unscaled") for g in (0, 1)]
    sd, gap = np.sqrt(fits[0][1][1, 1] + fits[1][1][1, 1]), groups["at2[1] - at2[0]"]
    expected = fits[1][0][1] - fits[0][0][1], sd
    assert (gap.mean(), gap.std()) == pytest.approx(expected, abs=1e-3 * sd)


def test_discrete_questions_are_exact():
    groups, values = DICE.update(ROLLS), [4, 6, 8, 12, 20]
    same = groups["sides[0]"].pmf(values) @ groups["sides[1]"].pmf(values)
    assert groups.prob("sides[0] == sides[1]") == pytest.approx(same, abs=1e-12)


def test_shares_are_named_with_their_group():
    shares = bf.Belief("w ~ Dirichlet({'x': 1, 'y': 1, 'z': 1})", "c ~ Categorical(w)").by("g")
    groups = shares.update({"g": list("AAAB"), "c": list("xxyz")})
    gap = groups["w[x, A] + w[y, A] - w[x, B]"]
    assert gap.mean() == pytest.approx(5 / 6 - 1 / 4, abs=1e-3 * gap.std())
    expected = stats.beta(3, 3).expect(stats.beta(1, 3).cdf)
    assert groups.best("w[x]")["probability"][0] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("lowest", [False, True])
def test_best_of_a_definition_in_two_parameters(lowest):
    # Each total is Normal, with the sum of two variances.
    belief = bf.Belief(
        "a ~ Flat(); b ~ Flat(); total = a + b", "x ~ Normal(a, 3); y ~ Normal(b, s)"
    )
    groups = belief.by("g").update({"g": [0, 1], "x": [0, 2], "y": [1, 2], "s": [4, 1]})
    table, sd = groups.best("total", lowest), np.sqrt(25 + 10)
    lead = np.array([-3, 3]) / sd * (-1 if lowest else 1)
    np.testing.assert_allclose(table["probability"], stats.norm.cdf(lead), atol=1e-3)
    loss = stats.norm.pdf(lead) - lead * stats.norm.sf(lead)
    np.testing.assert_allclose(table["expected_loss"] / sd, loss, atol=1e-3)


def test_best_of_an_expression_in_one_parameter():
    groups = rates([3, 5, 9], [10, 10, 30])
    plain, turned = groups.best("p"), groups.best("1 - p", lowest=True)
    np.testing.assert_allclose(turned.drop("g"), plain.drop("g"), atol=1e-4)
    with pytest.raises(bf.ModelError, match="only if it is continuous"):
        groups.best("p > 0.5")
