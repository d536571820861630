"""Hierarchies with funnels and heavy tails, and comparisons of their groups."""

import numpy as np
import pytest
from scipy import integrate, special, stats

import bayesfold as bf
from bayesfold.integrate.quadrature import lattice

COUNTS = [10, 7, 4, 5, 3, 14, 17, 12, 8, 8, 6, 4, 3, 6, 3]
COUNTS += [6, 8, 5, 8, 11, 11, 21, 5, 10, 12, 7, 3, 6, 3, 10]


@pytest.fixture(scope="module")
def shelved():
    """A spread with a long shelf towards 0, kept from lattices, and a grid that fits it.

    The grid has the shared weights, and (groups, shared, scores) values and conditional weights.
    """
    prior = "mu ~ Normal(0, 2); tau ~ HalfNormal(0.5); t[g] ~ Normal(mu, tau)"
    belief = bf.Belief(prior, "k ~ Poisson(exp(t[g]))").update({"g": range(30), "k": COUNTS})
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(lattice.MAX_NODES, 2, 0)
        assert belief.accuracy.method == "quadrature"
    mu, tau = (
        x.ravel() for x in np.meshgrid(np.linspace(1.3, 2.7, 36), np.arange(0.01, 1.3, 0.02))
    )
    z = np.linspace(-7, 7, 141)
    t = mu[:, None] + tau[:, None] * z
    each = stats.poisson.pmf(np.reshape(COUNTS, (-1, 1, 1)), np.exp(t)) * stats.norm.pdf(z)
    logs = np.log(each.sum(axis=2)).sum(axis=0) - mu**2 / 8 - 2 * tau**2
    return belief, special.softmax(logs), t, each / each.sum(axis=2, keepdims=True)


def test_groups_where_no_lattice_fits(shelved):
    belief, weights, t, chances = shelved
    assert not belief.inference.posterior.core.fit.ok[0]
    assert belief.accuracy.error <= 1e-3
    mean = weights @ (chances[21] * t).sum(axis=1)
    sd = np.sqrt(weights @ (chances[21] * (t - mean) ** 2).sum(axis=1))
    found = belief["t[21]"]
    assert [found.mean(), found.std()] == pytest.approx([mean, sd], abs=1e-3 * sd)


def test_one_group_above_another(shelved):
    belief, weights, _, chances = shelved
    below = np.cumsum(chances[1], axis=1) - chances[1] / 2
    exact = weights @ (chances[0] * below).sum(axis=1)
    assert belief.prob("t[0] > t[1]") == pytest.approx(exact, abs=1e-3)
    assert belief["exp(t[1]) / exp(t[0])"].cdf(1) == pytest.approx(exact, abs=1e-3)


@pytest.mark.parametrize(
    ("text", "signs"), [("t[0] - t[1]", [0, 1, -1]), ("mu - t[1]", [1, 0, -1])]
)
def test_the_quantiles_of_a_contrast(text, signs):
    y, se = np.array([3.0, -1.0]), np.array([0.3, 2.0])
    belief = bf.Belief("mu ~ Normal(0, 5); t[g] ~ Normal(mu, 2)", "y ~ Normal(t[g], se)")
    found = belief.update({"g": [0, 1], "y": y, "se": se})[text]
    covariance = np.linalg.inv(np.linalg.inv(25 + np.diag([0, 4, 4])) + np.diag([0, *se**-2]))
    mean = covariance @ [0, *(y / se**2)]
    exact = stats.norm(signs @ mean, np.sqrt(signs @ covariance @ signs))
    levels = [0.05, 0.5, 0.95]
    assert found.ppf(levels) == pytest.approx(exact.ppf(levels), abs=1e-3 * exact.std())


@pytest.mark.slow
def test_a_group_inherits_the_heavy_tail_of_its_spread():
    prior = "tau ~ HalfCauchy(1); t[g] ~ Normal(0, tau)"
    rows = {"g": ["none", "some"], "k": [0, 5], "n": [20, 20]}
    belief = bf.Belief(prior, "k ~ Binomial(n, logistic(t[g]))").update(rows)
    assert belief["t[none]"].std() == np.inf  # tau's density falls as tau ** -3
    assert np.isfinite([belief["t[none]"].mean(), belief["t[some]"].std()]).all()


def shortfall(own, rival):
    """E max(rival - own, 0), from their cdfs."""
    return integrate.quad(lambda u: own(x := np.exp(u)) * (1 - rival(x)) * x, -30, 30, limit=300)[0]


def test_the_loss_of_a_group_with_one_row():
    belief = bf.Belief("s ~ HalfCauchy(1)", "y ~ Normal(0, s)").by("g")
    found = belief.update({"g": ["a", "b"], "y": [-1.05, 0.75]}).best("s")["expected_loss"]

    def cdf(y):  # a substitution turns the integral into an exponential one
        return lambda s: special.exp1(y**2 / 2 * (1 + s**-2)) / special.exp1(y**2 / 2)

    exact = [shortfall(cdf(1.05), cdf(0.75)), shortfall(cdf(0.75), cdf(1.05))]
    assert found.to_list() == pytest.approx(exact, rel=1e-4)


@pytest.mark.slow
def test_a_loss_where_no_group_has_an_sd():
    prior, rows = "s[g] ~ InverseGamma(0.5, b)", {"g": ["a", "b"], "y": [10, 30]}
    belief = bf.Belief(f"b ~ Uniform(5, 5.0001); {prior}", "y ~ Exponential(scale=s[g])")
    a, b = (stats.invgamma(1.5, scale=5 + y).cdf for y in rows["y"])
    found = belief.update(rows).best("s")["expected_loss"]
    assert found.to_list() == pytest.approx([shortfall(a, b), shortfall(b, a)], abs=0.02)


def test_a_loss_against_a_group_with_no_mean():
    rows = {"g": list("abbbbb"), "y": [10] + [12] * 5, "c": [1] + [0] * 5}
    indexed = bf.Belief("s[g] ~ HalfCauchy(10)", "y ~ Censored(Exponential(scale=s[g]), right=c)")
    split = bf.Belief("s ~ HalfCauchy(10)", "y ~ Censored(Exponential(scale=s), right=c)").by("g")
    ours, theirs = (each.update(rows).best("s")["expected_loss"] for each in (indexed, split))
    assert ours[1] == np.inf
    assert ours[0] == pytest.approx(theirs[0], rel=1e-4)


def test_crossed_effects_that_the_rows_pin_down():
    rng, (rater, item) = np.random.default_rng(3), np.divmod(np.arange(120) % 60, 10)
    y = rng.normal(size=6)[rater] / 2 + rng.normal(size=10)[item] + rng.normal(0, 0.7, 120)
    belief = bf.Belief(
        "mu ~ Normal(0, 5); u ~ HalfNormal(1); v ~ HalfNormal(1)\n"
        "a[rater] ~ Normal(0, u); b[item] ~ Normal(0, v)",
        "y ~ Normal(mu + a[rater] + b[item], 0.7)",
    ).update({"y": y, "rater": rater, "item": item})
    spreads, same = np.arange(0.04, 4, 0.08), [each == each[:, None] for each in (rater, item)]
    design = np.linalg.qr(np.hstack([np.eye(6)[rater], np.eye(10)[item][:, 1:]]))[0]
    inside, parts = y @ design, [design.T @ each @ design for each in (np.ones((120, 120)), *same)]
    u, v = (each[..., None, None] for each in np.meshgrid(spreads, spreads))
    covariance = 0.49 * np.eye(15) + 25 * parts[0] + u**2 * parts[1] + v**2 * parts[2]
    logs = -(np.linalg.slogdet(covariance)[1] + inside @ np.linalg.inv(covariance) @ inside) / 2
    logs += (stats.halfnorm.logpdf(u) + stats.halfnorm.logpdf(v))[..., 0, 0]
    rest = -(y @ y - inside @ inside) / 0.98 - 105 * np.log(0.7) - 60 * np.log(2 * np.pi)
    exact = special.logsumexp(logs) + 2 * np.log(0.08) + rest
    assert belief.log_evidence == pytest.approx(exact, abs=0.03)


def test_a_quantity_that_is_nearly_fixed_by_the_shared_parameters():
    x, rng = np.linspace(-2, 2, 60), np.random.default_rng(5)
    y = 1 + 2 * x + rng.normal(size=60) * np.exp(0.9 * x)
    prior = "a ~ Flat(); b ~ Flat(); c ~ Normal(0, 1); d ~ Normal(0, 2)"
    belief = bf.Belief(prior, "y ~ Normal(a + b * x, exp(c + d * x))").update({"x": x, "y": y})
    c, d = (z.ravel() for z in np.meshgrid(np.linspace(-0.8, 0.6, 301), np.linspace(0.3, 1.5, 101)))
    weights, design = np.exp(-2 * (c[:, None] + d[:, None] * x)), np.vander(x, 2)
    covariance = np.linalg.inv((design.T * weights[:, None]) @ design)
    fit = np.matvec(covariance, weights * y @ design)
    logs = (np.log(weights) - weights * (y - fit @ design.T) ** 2).sum(axis=1)
    chances = special.softmax((logs + np.linalg.slogdet(covariance)[1] - c**2 - d**2 / 4) / 2)
    form = np.array([-1.5, 1])
    given = stats.norm(fit @ form + 3 * np.exp(c + d), np.sqrt(covariance @ form @ form))
    values = chances @ given.mean() + np.linspace(-1, 1, 7)
    found = belief["a - 1.5 * b + 3 * exp(c + d)"].cdf(values)
    assert found == pytest.approx(given.cdf(values[:, None]) @ chances, abs=1e-3)
