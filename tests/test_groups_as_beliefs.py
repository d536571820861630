"""Groups' evidence, predictions and draws, against closed forms and single beliefs."""

import numpy as np
import pytest
from scipy import special, stats

import bayesfold as bf
from bayesfold.beliefs.groups.together import Together

RATE = bf.Belief("p ~ Beta(1, 1)", "k ~ Binomial(n, p)")
K, N = np.array([10, 0, 17, 3]), np.array([100, 5, 100, 12])
CELLS = {"arm": list("ABAB"), "device": list("xxyy"), "n": N, "k": K}
ARMS = RATE.by("g").update({"g": list("dcba"), "n": N, "k": K})
# Conjugate, but not by a rule that bayesfold knows: given the rows, m is Student's t.
READING = bf.Belief("v ~ InverseGamma(3, 2); m ~ Normal(0, sqrt(v))", "y ~ Normal(m, sqrt(v))")
Y = np.random.default_rng(0).normal(np.arange(40)[:, None] / 20, 1, (40, 15))
READINGS = READING.by("g").update({"g": np.repeat(np.arange(40), 15), "y": Y.ravel()})
MEAN, SHAPE = Y.sum(axis=1) / 16, 3 + 15 / 2
RATES = 2 + ((Y**2).sum(axis=1) - 16 * MEAN**2) / 2


def student(share):
    return stats.t(2 * SHAPE, MEAN, np.sqrt(RATES / SHAPE * share))


@pytest.fixture
def together(monkeypatch):
    """Fails if any group has to be integrated on its own."""
    monkeypatch.setattr(Together, "_own", lambda *_: pytest.fail("a group was left on its own"))


def test_the_evidence_is_the_product_of_the_groups():
    assert ARMS.log_evidence == pytest.approx(-np.log(N + 1).sum(), abs=1e-10)
    each = special.gammaln(SHAPE) - special.gammaln(3) + 3 * np.log(2) - SHAPE * np.log(RATES)
    total = (each - np.log(16) / 2 - 15 / 2 * np.log(2 * np.pi)).sum()
    assert abs(READINGS.log_evidence - total) <= READINGS.evidence_accuracy.error < 4e-3
    assert RATE.by("g").log_evidence == 0
    with pytest.raises(bf.InferenceError, match="no evidence"):
        ARMS.discount(0.5).log_evidence  # noqa: B018


def test_groups_as_a_hypothesis(tmp_path):
    models = bf.Hypotheses(["same", "differ"], {"same": RATE, "differ": RATE.by("arm")})
    models.update({name: x[:1] for name, x in CELLS.items()}).save(tmp_path / "h")
    models = bf.load(tmp_path / "h").update({name: x[1:] for name, x in CELLS.items()})
    wanted = special.betaln(28, 174) + special.betaln(4, 15) - special.betaln(31, 188)
    assert models.log_bayes_factor("differ", "same") == pytest.approx(wanted, abs=1e-9)
    mean = models["same"] * 31 / 219 + models["differ"] * 4 / 19
    assert models.predict({"arm": "B", "n": 1}).mean() == pytest.approx(mean, abs=1e-5)
    assert models.belief("differ").group("B")["p"].closed_form == "Beta(a=4, b=15)"
    assert "for each arm" in repr(models)


def test_predictions_of_counts_for_old_and_new_labels():
    found = ARMS.predict({"g": [*"dcba", "new"], "n": [50] * 5})
    true = stats.betabinom(50, np.r_[K, 0] + 1, np.r_[N - K, 0] + 1)
    assert found.pmf(4) == pytest.approx(true.pmf(4), abs=1e-5)
    assert found.mean() == pytest.approx(true.mean(), abs=1e-4)
    assert found.std() == pytest.approx(true.std(), abs=1e-4)
    assert (found.ppf(0.9) == true.ppf(0.9)).all()
    sharp = ARMS.predict({"g": "a", "n": 10**7})
    assert sharp.cdf(3e6) == pytest.approx(stats.beta.cdf(0.3, 4, 10), abs=1e-4)


def test_predictions_with_two_parameters_are_found_together(together):
    found, true = READINGS.predict({"g": np.arange(40)}), student(17 / 16)
    assert found.mean() == pytest.approx(true.mean(), abs=1e-3)
    assert found.std() == pytest.approx(true.std(), abs=1e-3)
    assert found.ppf(0.975) == pytest.approx(true.ppf(0.975), abs=1e-3)


def test_a_moment_that_one_group_lacks():
    waits = bf.Belief("r ~ Gamma(0.5, 1)", "t ~ Exponential(r)").by("g")
    found = waits.update({"g": list("abbb"), "t": [1, 1, 1, 2]}).predict({"g": ["a", "b", "new"]})
    assert found.mean() == pytest.approx([2 / 0.5, 5 / 2.5, np.inf], rel=1e-3)
    assert np.isinf(found.std()).tolist() == [True, False, True]


def test_a_mean_that_revives_far_out_is_infinite_as_for_one_belief():
    prior = bf.Belief("m ~ Normal(0, 5); s ~ HalfCauchy(1)", "y ~ LogNormal(m, s)")
    y = np.exp(stats.norm.ppf((np.arange(35) + 0.5) / 35))
    groups = prior.by("g").update({"g": ["a"] * 35, "y": y})
    assert groups.predict({"g": "a"}).mean() == prior.update(y).predict().mean() == np.inf


def test_predictions_and_draws_of_labels_and_of_listed_values():
    shares = bf.Belief('p ~ Dirichlet({"a": 1, "b": 1})', "y ~ Categorical(p)").by("g")
    shares = shares.update({"g": [2, 2, 1], "y": list("aab")})
    assert shares.predict({"g": [1, 2, 3]}).pmf("a") == pytest.approx([1 / 3, 3 / 4, 1 / 2])
    assert shares.sample(4000, 0)["p[a, 2]"].mean() == pytest.approx(0.75, abs=0.015)
    coins = bf.Belief("p ~ Choice([0.5, 1])", "y ~ Bernoulli(p)").by("g")
    coins = coins.update({"g": [1, 2], "y": [1, 0]})
    assert coins.predict({"g": [1, 2]}).pmf(1) == pytest.approx([5 / 6, 0.5])
    assert coins.sample(4000, 0).mean().row(0) == pytest.approx([5 / 6, 0.5], abs=0.015)


def test_draws_follow_each_groups_posterior(together):
    draws = READINGS.sample(500, 0)
    levels = student(1 / 16).cdf(draws.select(f"m[{n}]" for n in range(40)).to_numpy())
    assert stats.kstest(levels.ravel(), "uniform").pvalue > 0.01
    assert ARMS.sample(2, 0).columns == ["p[a]", "p[b]", "p[c]", "p[d]"]
    assert stats.kstest(ARMS.sample(2000, 0)["p[a]"], stats.beta(4, 10).cdf).pvalue > 0.01


def test_rows_of_one_group_share_its_parameters_in_a_draw():
    draws = ARMS.predict({"g": list("aac"), "n": [1000] * 3}).sample(2000, 0)
    correlations = np.corrcoef(draws.T)
    assert correlations[0, 1] > 0.97
    assert abs(correlations[0, 2]) < 0.08


def test_best_within_segments():
    cells = RATE.by("arm", "device").update(CELLS)
    best = cells.best("p", within="device")
    x = (np.arange(20_000) + 0.5) / 20_000
    for device, (a, b) in zip("xy", [(0, 1), (2, 3)], strict=True):
        one, other = (stats.beta(K[n] + 1, N[n] - K[n] + 1) for n in (a, b))
        chance = (one.pdf(x) * other.cdf(x)).mean()
        found = best.filter(device=device)["probability"]
        assert found.to_list() == pytest.approx([chance, 1 - chance], abs=1e-4)
    with pytest.raises(bf.ModelError, match="group columns"):
        cells.best("p", within="country")


def test_an_expression_for_each_row_is_found_together(together):
    x = np.linspace(0, 2, 40)
    found = READINGS.at({"g": np.arange(40), "x": x}, "m + x")
    true, unit = student(1 / 16), student(1 / 16).std()
    assert (abs(found.mean() - x - true.mean()) < 1e-3 * unit).all()
    assert (abs(found.std() - unit) < 1e-3 * unit).all()
    assert (abs(found.ppf(0.025) - x - true.ppf(0.025)) < 1e-3 * unit).all()
    assert found.sf(x + MEAN + 0.2) == pytest.approx(true.sf(MEAN + 0.2), abs=1e-3)
    assert found.pdf(x + MEAN + 0.2) == pytest.approx(true.pdf(MEAN + 0.2), rel=1e-2)
    assert found.sample(3, 0).shape == (3, 40)


def test_derived_quantities_in_a_summary():
    table = ARMS.summary(names=["p", "p / (1 - p)", "p > 0.15"])
    odds, true = table.filter(parameter="p / (1 - p)"), stats.betaprime(K + 1, N - K + 1)
    for column, wanted in [("mean", true.mean()), ("sd", true.std()), ("high", true.ppf(0.975))]:
        assert (abs(odds[column].to_numpy()[::-1] - wanted) < 1e-4 * true.std()).all()
    chances = table.filter(parameter="p > 0.15")["mean"].to_numpy()[::-1]
    assert chances == pytest.approx(stats.beta.sf(0.15, K + 1, N - K + 1), abs=1e-4)
    assert ARMS.plot("p / (1 - p)").axes[0].get_xlabel() == "p / (1 - p)"
    assert ARMS.at({"g": "new"}, "p").ppf([1e-6, 0.3]) == pytest.approx([1e-6, 0.3], rel=1e-3)


def test_simulated_data_sets():
    table = ARMS.simulate({"g": ["a", "new"], "n": [100, 100]}, 2000, 0)
    assert table.columns == ["draw", "g", "n", "k"]
    means = table["k"].to_numpy().reshape(-1, 2).mean(axis=0)
    assert means == pytest.approx([100 * 4 / 14, 50], abs=2)


def test_infinite_means_are_found_for_all_groups_at_once(monkeypatch):
    """A lognormal's mean outgrows this prior, so it is finite only where the rows leave a gap."""
    model = bf.Belief("m ~ Normal(0, 5); s ~ HalfNormal(3)", "y ~ Normal(m, s)")
    rows = {"g": np.repeat(["few", "many"], [12, 400]), "y": np.tile([-1, 0, 1, 2], 103)}
    groups = model.by("g").update(rows)
    wanted = [groups.group(g)["exp(m + s^2 / 2)"].mean() for g in ("few", "many")]
    assert wanted == pytest.approx([np.inf, np.exp(0.5 + 1.25 / 2)], rel=0.02)
    monkeypatch.setattr(Together, "_own", lambda *_: pytest.fail("A group was taken alone."))
    found = groups.at({"g": ["few", "many"]}, "exp(m + s^2 / 2)").mean()
    assert found == pytest.approx(wanted, rel=1e-4)
