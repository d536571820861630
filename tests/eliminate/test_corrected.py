"""Effects under rows that are not Normal. The oracle is a grid, with one more axis for a group."""

import numpy as np
import pytest
from scipy import special, stats

import bayesfold as bf

TRIALS, WINS = np.array([6, 9, 4, 12, 7, 8, 5]), np.array([0, 3, 4, 5, 1, 6, 2])
ROWS = {"g": np.arange(7), "site": ["one"] * 7, "n": TRIALS, "k": WINS}
LEVELS = np.array([0.05, 0.5, 0.95])
SPELLINGS = {
    "centred": ("u[g] ~ Normal(0, tau)", "u[g]", "u[{}]"),
    "not centred": ("z[g] ~ Normal(0, 1)", "tau * z[g]", "tau * z[{}]"),
}


def quantiles(values, weights):
    order = np.argsort(values.ravel())
    weights = np.broadcast_to(weights, values.shape).ravel()[order]
    return np.interp(
        LEVELS, (weights.cumsum() - weights / 2) / weights.sum(), values.ravel()[order]
    )


@pytest.fixture(scope="module")
def grid():
    a, tau, z = np.ix_(np.arange(-5, 5, 0.05), np.arange(0.01, 6, 0.02), np.arange(-6, 6, 0.2))
    chances = special.expit(a + tau * z)
    each = [
        stats.binom.pmf(k, n, chances) * stats.norm.pdf(z) * 0.2
        for k, n in zip(WINS, TRIALS, strict=True)
    ]
    masses = [x.sum(axis=2, keepdims=True) for x in each]
    shared = np.prod(masses, axis=0) * stats.norm.pdf(a) * stats.halfnorm.pdf(tau) * 0.05 * 0.02
    first = shared * each[0] / masses[0] / shared.sum()
    return np.log(shared.sum()), a + 0 * first, tau + 0 * first, tau * z + 0 * first, first


@pytest.fixture(scope="module", params=SPELLINGS)
def fitted(request):
    """An index with one label is an intercept, but keeps the model from being a plain hierarchy."""
    prior, effect, name = SPELLINGS[request.param]
    likelihood = f"k ~ Binomial(n, logistic(a[site] + {effect}))"
    return bf.Belief(f"tau ~ HalfNormal(1); a[site] ~ Normal(0, 1); {prior}", likelihood).update(
        ROWS
    ), name


def test_figures_are_within_the_stated_error(fitted, grid):
    (belief, name), (evidence, a, tau, u, weights) = fitted, grid
    error = belief.accuracy.error
    assert (belief.accuracy.method, error <= 0.03) == ("sampling", True)
    assert belief.log_evidence == pytest.approx(evidence, abs=error)
    for text, values, allowed in (
        ("tau", tau, error),
        ("a[one]", a, error),
        (name.format(0), u, 0.03),
        (f"a[one] + {name.format(0)}", a + u, 0.03),
    ):
        mean = (values * weights).sum()
        sd, found = np.sqrt(((values - mean) ** 2 * weights).sum()), belief[text]
        distinct, position = np.unique(values.round(9), return_inverse=True)
        exact = quantiles(distinct, np.bincount(position.ravel(), weights.ravel()))
        ours = [found.mean(), found.std(), *found.ppf(LEVELS)]
        assert ours == pytest.approx([mean, sd, *exact], abs=allowed * sd)


def test_predictions_for_a_known_label_and_a_new_one(fitted, grid):
    (belief, _), (_, a, tau, u, weights) = fitted, grid
    fresh = stats.norm.pdf(u / tau) * 0.2 * weights.sum(axis=2, keepdims=True)
    exact = [(special.expit(a + u) * each).sum() for each in (weights, fresh)]
    found = belief.predict({"g": [0, 50], "site": ["one"] * 2, "n": [1, 1]})
    assert found.mean() == pytest.approx(exact, abs=0.012)
    twice = belief.predict({"g": [50, 50, 60], "site": ["one"] * 3, "n": [1000] * 3})
    [_, same, other], *_ = np.corrcoef(twice.sample(2000, rng=0).T)
    assert same > 0.98 > 0.5 > other


def test_figures_do_not_depend_on_the_order_of_asking(fitted):
    belief, _ = fitted
    again = belief.discount(1)
    again.sample(20_000)
    assert again.summary().equals(belief.summary())


def test_joint_draws_keep_the_groups_apart():
    """Given the intercept the groups are independent, and alike, so the best is any of them."""
    rows = {"g": range(12), "site": ["one"] * 12, "k": [3] * 12}
    prior = "a[site] ~ Normal(1, 0.01); u[g] ~ Normal(0, 1)"
    draws = bf.Belief(prior, "k ~ Poisson(exp(a[site] + u[g]))").update(rows).sample(4000, rng=0)
    assert np.corrcoef(draws["u[0]"], draws["u[1]"])[0, 1] == pytest.approx(0, abs=0.06)


def test_nested_effects_are_weighed_component_by_component():
    counts = np.array([[0, 0], [1, 4], [0, 2], [7, 3]])
    rows = {"g": np.arange(8), "h": np.arange(8) // 2, "k": counts.ravel()}
    prior = "a ~ Normal(0, 1); u[g] ~ Normal(0, 0.5); w[h] ~ Normal(0, 1)"
    belief = bf.Belief(prior, "k ~ Poisson(exp(a + u[g] + w[h]))").update(rows)
    z = np.arange(-6, 6, 0.2)
    (a, w, u), chances = np.ix_(z, z, z / 2), 0.2 * stats.norm.pdf(z)
    each = (stats.poisson.pmf(counts[..., None, None, None], np.exp(a + w + u)) @ chances).prod(1)
    joint = (chances * (each[1:] @ chances).prod(axis=0))[:, None] * each[0] * chances
    error = belief.accuracy.error
    assert belief.log_evidence == pytest.approx(np.log(joint.sum()), abs=error)
    for name, weights in (("a", joint.sum(axis=1)), ("w[0]", joint.sum(axis=0))):
        mean = np.average(z, weights=weights)
        sd = np.average((z - mean) ** 2, weights=weights) ** 0.5
        found = belief[name]
        assert [found.mean(), found.std()] == pytest.approx([mean, sd], abs=error * sd)


def test_a_costly_hierarchy_is_corrected_unless_quadrature_is_asked_for():
    rows = {"g": np.arange(300) // 10, "x": np.sin(np.arange(300)), "y": np.arange(300) % 3 == 0}
    prior = "a ~ Normal(0, 2); b ~ Normal(0, 1); s ~ HalfNormal(1); u[g] ~ Normal(0, s)"
    model = prior, "y ~ Bernoulli(logistic(a + b * x + u[g]))"
    kinds = [type(bf.Belief(*model, tol=tol).update(rows).inference) for tol in (None, 1e-3)]
    assert [kind.__name__ for kind in kinds] == ["Mixed", "Collapsed"]


def test_paired_contests_rank_their_players():
    games = {"home": list("ABCA"), "away": list("BCAC"), "won": [1, 1, 0, 1]}
    model = bf.Belief(
        "skill[team] ~ Normal(0, 1)", "won ~ Bernoulli(logistic(skill[home] - skill[away]))"
    )
    belief = model.update(games)
    a, b, c = np.ix_(*[np.arange(-6, 6, 0.1)] * 3)
    weights = special.expit(a - b) * special.expit(b - c) * special.expit(a - c) ** 2
    weights = weights * np.exp(-(a**2 + b**2 + c**2) / 2) * (0.1 / np.sqrt(2 * np.pi)) ** 3
    assert belief.parameters == ("skill[A]", "skill[B]", "skill[C]")
    assert belief.log_evidence == pytest.approx(np.log(weights.sum()), abs=belief.accuracy.error)
    assert belief["skill[A]"].mean() == pytest.approx((a * weights).sum() / weights.sum(), abs=0.02)
    assert belief.best("skill").sort("probability")["team"].to_list() == ["C", "B", "A"]
    assert model.parameters == ()


def test_too_many_effects_that_are_no_block_are_refused_with_the_cause():
    rows = {"g": np.arange(60), "h": np.arange(60) % 3, "y": np.sin(np.arange(60))}
    model = bf.Belief(
        "u[g] ~ Normal(0, 1); w[h] ~ Normal(0, 1)", "y ~ StudentT(3, u[g] + w[h], 0.1)"
    )
    with pytest.raises(bf.InferenceError, match="heavy tails"):
        model.update(rows).summary()


def test_huge_counts_keep_their_digits():
    """So many counts pin each sum down, and single precision could not tell the nodes apart."""
    counts = np.array([3e8, 5e8, 9e8])
    rows = {"g": range(3), "site": ["one"] * 3, "k": counts}
    prior = "a[site] ~ Normal(20, 1); u[g] ~ Normal(0, 0.5)"
    belief = bf.Belief(prior, "k ~ Poisson(exp(a[site] + u[g]))").update(rows)
    logs = stats.multivariate_normal.logpdf(np.log(counts), [20] * 3, 1 + np.eye(3) / 4)
    assert belief.log_evidence == pytest.approx(logs - np.log(counts).sum(), abs=0.01)


def test_an_arm_with_no_failures_has_its_long_tail():
    rows = {"g": range(10), "arm": ["A"] * 10, "k": [4] * 10}
    prior = "a[arm] ~ Normal(0, 3); u[g] ~ Normal(0, 0.5)"
    belief = bf.Belief(prior, "k ~ Binomial(4, logistic(a[arm] + u[g]))").update(rows)
    a, z = np.arange(-2, 22, 0.01), np.arange(-6, 6, 0.2)
    each = special.expit(a[:, None] + z / 2) ** 4 @ stats.norm.pdf(z)
    weights, found = stats.norm.pdf(a / 3) * each**10, belief["a[A]"]
    allowed = belief.accuracy.error * found.std()
    assert found.ppf(LEVELS) == pytest.approx(quantiles(a, weights), abs=allowed)


def test_a_small_spread_under_a_heavy_tailed_prior():
    """Three labels leave each spread a long tail, where a fitted control variate could soar."""
    g, h = np.arange(9) % 3, np.arange(9) // 3
    y = np.array([18, 52, 33, 21, 49, 30, 19, 55, 31])
    belief = bf.Belief(
        "su ~ HalfStudentT(3, 2.5); sv ~ HalfStudentT(3, 2.5); a ~ Normal(0, 5);"
        "u[g] ~ Normal(a, su); v[h] ~ Normal(0, sv)",
        "y ~ Poisson(exp(u[g] + v[h]))",
    ).update({"g": g, "h": h, "y": y})
    # Log counts are nearly Normal. Their exact likelihood weighs draws from that approximation.
    spreads = np.exp(np.mgrid[-3:4.5:0.3, -9:4.5:0.3].reshape(2, -1))
    su, sv = spreads[..., None, None]
    prior = 25 + su**2 * (g == g[:, None]) + sv**2 * (h == h[:, None])
    whole = prior + np.diag(1 / y)
    gain = np.linalg.solve(whole, prior).mT
    sizes, axes = np.linalg.eigh(prior - gain @ prior)
    z = np.random.default_rng(0).normal(size=(9, 200))
    gaps = (gain @ np.log(y) - np.log(y))[..., None]
    gaps = gaps + axes @ (np.sqrt(sizes.clip(0))[..., None] * np.hstack([z, -z]))
    logs = np.log(np.exp(y @ (gaps - np.expm1(gaps) + gaps**2 / 2)).mean(axis=1))
    logs -= (np.linalg.slogdet(whole)[1] + np.linalg.solve(whole, np.log(y)) @ np.log(y)) / 2
    weights = special.softmax(logs + (stats.t.logpdf(spreads / 2.5, 3) + np.log(spreads)).sum(0))
    for name, x in zip(("su", "sv"), spreads, strict=True):
        sd = np.sqrt(weights @ x**2 - (weights @ x) ** 2)
        found = belief[name].mean(), belief[name].std()
        assert found == pytest.approx((weights @ x, sd), abs=belief.accuracy.error * sd)


def test_the_long_tail_of_a_precision_under_a_vague_prior():
    belief = bf.Belief(
        "prec ~ Gamma(0.001, 0.001); a[site] ~ Normal(0, 1); u[g] ~ Normal(0, 1 / sqrt(prec))",
        "k ~ Binomial(n, logistic(a[site] + u[g]))",
    ).update(ROWS)
    a, logs, z = np.ix_(np.arange(-4, 4, 0.1), np.arange(-5, 10, 0.05), np.arange(-6, 6, 0.2))
    chances, prec = special.expit(a + np.exp(-logs / 2) * z), np.exp(logs.ravel())
    each = zip(WINS, TRIALS, strict=True)
    masses = [stats.binom.pmf(k, n, chances) @ stats.norm.pdf(z.ravel()) for k, n in each]
    weights = stats.norm.pdf(a.ravel()) @ np.prod(masses, axis=0)
    weights *= prec * stats.gamma.pdf(prec, 0.001, scale=1000)
    levels = np.linspace(0.05, 0.95, 19)
    exact = np.exp(
        np.interp(levels, (weights.cumsum() - weights / 2) / weights.sum(), logs.ravel())
    )
    allowed = belief.accuracy.error * belief["prec"].std()
    assert belief["prec"].ppf(levels) == pytest.approx(exact, abs=allowed)
