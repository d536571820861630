"""The information in new rows and their worth, against closed forms and plain sums."""

import pickle

import numpy as np
import pytest
from scipy import special, stats

import bayesfold as bf
from bayesfold.beliefs.planning import information

LINE = bf.Belief("a ~ Normal(0, 1); b ~ Normal(0, 2)", "y ~ Normal(a + b * x, 1)")
RATES = stats.gamma.ppf((np.arange(400) + 0.5) / 400, 3, scale=0.5)
ARMS = bf.Belief("p ~ Beta(1, 1)", "k ~ Binomial(n, p)").by("arm")
ARMS = ARMS.update({"arm": ["A", "B"], "n": [200, 200], "k": [20, 26]})


def bits(chances, axis=-1):
    return special.entr(chances).sum(axis=axis) / np.log(2)


def mutual(weights, chances):
    return bits(weights @ chances) - weights @ bits(chances)


def near(wanted):
    return pytest.approx(wanted, abs=1e-3)


def test_listed_parameters_and_outcomes_are_exact():
    belief = bf.Belief("p ~ Choice([0.2, 0.5], [0.3, 0.7])", "k ~ Binomial(n, p)")
    tables = (stats.binom.pmf(np.arange(9), n, [[0.2], [0.5]]) for n in (1, 8))
    wanted = [mutual(np.array([0.3, 0.7]), each) for each in tables]
    assert belief.information({"n": [1, 8]}) == pytest.approx(wanted, abs=1e-12)
    assert belief.information({"n": 8}) == pytest.approx(wanted[1], abs=1e-12)


def test_readings_from_useless_to_far_sharper_than_the_prior():
    x = np.array([0, 0.5, 100])
    slope = bf.Belief("b ~ Normal(0, 2)", "y ~ Normal(b * x, 1)")
    assert slope.information({"x": x}) == near(np.log2(1 + 4 * x**2) / 2)
    assert LINE.information({"x": x}) == near(np.log2(2 + 4 * x**2) / 2)


@pytest.mark.parametrize(
    ("prior", "likelihood", "wanted"),
    [
        ("m ~ Cauchy(0, 3)", "y ~ Cauchy(m, 1)", 2),
        ("m ~ Choice([0, 100])", "y ~ Normal(m, 1)", 1),
        ("r ~ Gamma(3, 2)", "y ~ Exponential(r)", (1 / 3 - np.log(3) + special.psi(3)) / np.log(2)),
        ('p ~ Dirichlet({"a": 1, "b": 1})', "y ~ Categorical(p)", 1 - 0.5 / np.log(2)),
    ],
)
def test_closed_forms(prior, likelihood, wanted):
    assert bf.Belief(prior, likelihood).information() == near(wanted)


def test_small_and_large_counts():
    k, exposures = np.arange(2_500), [0.1, 200]
    own = [bits(stats.poisson.pmf(k, e * RATES[:, None])).mean() for e in exposures]
    mixed = [bits(stats.nbinom.pmf(k, 3, 2 / (2 + e))) for e in exposures]
    found = bf.Belief("r ~ Gamma(3, 2)", "k ~ Poisson(r * e)").information({"e": exposures})
    assert found == near(np.subtract(mixed, own))


def test_a_test_that_stops_at_a_limit():
    belief = bf.Belief("r ~ Gamma(3, 2)", "t ~ Censored(Exponential(r), right=running)")
    survival = np.exp(-RATES[:, None] * np.linspace(0, 0.5, 200))
    wanted = mutual(np.full(400, 1 / 400), -np.diff(survival, append=0))
    assert belief.information({"t": 0.5}) == near(wanted)
    assert belief.information({"t": [0.5] * 2, "running": [1, 0]}) == near([wanted, 0.2274])


def test_inspections_and_a_hurdle():
    belief = bf.Belief("r ~ Gamma(3, 2)", "low ~ Censored(Exponential(r), upper=high)")
    ends = [0, 0.2, 1], [0, 0.5]
    tables = (-np.diff(np.exp(-RATES[:, None] * each), append=0) for each in ends)
    wanted = [mutual(np.full(400, 1 / 400), each) for each in tables]
    assert belief.information({"low": [0.2, 0.5], "high": [1, None]}) == near(wanted)
    hurdle = bf.Belief("p ~ Beta(1, 1)", "y ~ Mixture([1 - p, p], [0, LogNormal(0, 1)])")
    assert hurdle.information() == near(1 - 0.5 / np.log(2))


def test_information_about_some_parameters_or_an_expression():
    x = np.array([0, 1])
    assert LINE.information({"x": x}, about="b") == near(np.log2(1 + 2 * x**2) / 2)
    assert LINE.information({"x": 1}, about=["a", "b"]) == near(np.log2(6) / 2)
    assert LINE.information({"x": 0}, about="a + b") == near(np.log2(2 / 1.8) / 2)
    with pytest.raises(bf.ModelError, match="slope"):
        LINE.information({"x": 0}, about="slope")


@pytest.mark.parametrize("about", [["c"], ["c", "a"]])
def test_information_about_correlated_coefficients_needs_no_samples(about, monkeypatch):
    monkeypatch.setattr(information, "_fresh", lambda *_: pytest.fail("It was sampled."))
    seen, new = (np.vander(x, 3, increasing=True) for x in ([0, 1, 2], [-1, 0.5, 2.5]))
    prior = "a ~ Normal(0, 1); b ~ Normal(0, 1); c ~ Normal(0, 1)"
    curve = bf.Belief(prior, "y ~ Normal(a + b * x + c * x^2, 1)")
    found = curve.update({"x": seen[:, 1], "y": [1, 0, 2]}).information({"x": new[:, 1]}, about)
    precision, rest = np.eye(3) + seen.T @ seen, ~np.isin(["a", "b", "c"], about)
    variance = 1 + np.vecdot(new @ np.linalg.inv(precision), new)
    given = 1 + np.vecdot(new[:, rest] @ np.linalg.inv(precision[rest][:, rest]), new[:, rest])
    assert found == near(np.log2(variance / given) / 2)


def test_readings_that_tell_much_about_one_parameter():
    line, x = (
        bf.Belief("a ~ Normal(0, 3); b ~ Normal(1, 2)", "y ~ Normal(a + b * x, 0.5)"),
        np.r_[0, 5],
    )
    assert line.information({"x": x}, about="a") == near(np.log2(1 + 9 / (4 * x**2 + 0.25)) / 2)


def test_a_lapse_rate_whose_range_is_not_proved_is_carried_too():
    belief = bf.Belief(
        "t ~ Normal(0, 2); e ~ Beta(1, 30)", "y ~ Bernoulli(e / 2 + (1 - e) * logistic(x - t))"
    )
    belief.information({"x": [0, 1]})
    assert belief.update({"x": 0.5, "y": 1})._carried is not None


def test_an_old_and_a_new_label():
    belief = bf.Belief("mu ~ Normal(0, 1); m[g] ~ Normal(mu, 1)", "y ~ Normal(m[g], 1)")
    found = belief.update({"g": ["a"], "y": [1]}).information({"g": ["a", "new"]})
    assert found == near(np.log2([5 / 3, 8 / 3]) / 2)


def test_a_posterior_carried_through_trials_stays_right():
    belief = bf.Belief("t ~ Uniform(-3, 3); w ~ Uniform(0.2, 3)", "y ~ Bernoulli(Phi((x - t) / w))")
    t, w = np.meshgrid(*(a + (3 - a) * (np.arange(150) + 0.5) / 150 for a in (-3, 0.2)))
    x, weights, rng = np.linspace(-3, 3, 13), np.ones(t.size), np.random.default_rng(0)
    yes = special.ndtr((x[:, None] - t.ravel()) / w.ravel())
    tables = np.stack([1 - yes, yes], axis=-1)
    entropies = bits(tables)
    for _ in range(25):
        found, weights = belief.information({"x": x}), weights / weights.sum()
        assert found == near(bits(weights @ tables) - entropies @ weights)
        best = found.argmax()
        y = int(rng.random() < special.ndtr(x[best] - 1))
        belief, weights = belief.update({"x": x[best], "y": y}), weights * tables[best, :, y]
    assert belief._carried is not None
    assert "inference" not in vars(belief)


def test_the_result_knows_its_candidates():
    found = pickle.loads(pickle.dumps(LINE.information({"x": [1, 2, 0]})))
    assert found.tolist() == LINE.information({"x": [1, 2, 0]}).tolist()
    assert found.best == {"x": 2}
    assert found.rows.columns == ["x", "bits"]
    assert "highest x" in found.notes[0]
    assert "highest x" in repr(found)
    assert type(found * 2) is type(found[:2]) is np.ndarray
    assert found.plot().axes[0].get_xlabel() == "x"
    step = bf.Belief("t ~ Normal(0, 1)", "y ~ Bernoulli(Phi(x - t))")
    assert step.information({"x": [-1, 0, 1]}).notes == []


def test_information_about_which_hypothesis_is_true():
    tables = {"fair": {"H": 0.5, "T": 0.5}, "trick": {"H": 1}}
    coins = bf.Hypotheses(list(tables), tables).update(["H"])
    wanted = mutual(np.array([1, 2]) / 3, np.array([[0.5, 0.5], [1, 0]]))
    assert coins.information() == pytest.approx(wanted)
    slope = bf.Belief("b ~ Normal(0, 1)", "y ~ Normal(b * x, 1)")
    models = bf.Hypotheses(["flat", "sloped"], {"flat": "y ~ Normal(0, 1)", "sloped": slope})
    cells = np.diff(stats.norm.cdf(np.linspace(-30, 30, 6_001), 0, [[1], [np.sqrt(10)]]))
    assert models.information({"x": [0, 3]}) == near([0, mutual(np.full(2, 0.5), cells)])
    rate = bf.Belief("p ~ Beta(1, 1)", "k ~ Binomial(n, p)")
    models = bf.Hypotheses(["fair", "any"], {"fair": "k ~ Binomial(n, 0.5)", "any": rate})
    cells = np.array([[1 / 4, 1 / 2, 1 / 4], [1 / 3] * 3])
    assert models.information({"n": [1, 2]}) == near([0, mutual(np.full(2, 0.5), cells)])


def test_information_about_hypotheses_needs_no_far_tail_of_a_count():
    walk = bf.Belief("x[t] ~ RandomWalk(Normal(-3, 0.1), 0.1)", "k ~ Binomial(n, logistic(x[t]))")
    models = bf.Hypotheses(["walk", "fixed"], {"walk": walk, "fixed": "k ~ Binomial(n, 0.08)"})
    models = models.update({"t": 0, "n": 0, "k": 0})
    odds = stats.norm.ppf((np.arange(2_000) + 0.5) / 2_000, -3, np.sqrt(0.02))
    k = np.arange(101)
    cells = [
        stats.binom.pmf(k, 100, p).mean(axis=0) for p in (special.expit(odds)[:, None], [[0.08]])
    ]
    assert models.information({"t": 1, "n": 100}) == near(mutual(np.full(2, 0.5), np.array(cells)))


@pytest.mark.parametrize("lowest", [False, True])
def test_the_worth_of_rows_summed_or_simulated(lowest):
    k, sign = np.arange(301), -1 if lowest else 1
    a, b = (stats.betabinom.pmf(k, 300, s, 202 - s) for s in (21, 27))
    after = a @ np.maximum(sign * (21 + k[:, None]), sign * (27 + k)) @ b / 502
    wanted = pytest.approx(after - max(sign * 21, sign * 27) / 202, rel=0.01)
    assert ARMS.worth("p", {"arm": ["A", "B"], "n": [300, 300]}, lowest) == wanted
    assert ARMS.worth("p", {"arm": list("AAABB"), "n": [100] * 4 + [200]}, lowest) == wanted


def test_the_worth_of_readings_with_an_unknown_spread():
    """The mean after n more rows is Student's t, and the other group's stays where it is."""
    prior = bf.Belief("v ~ InverseGamma(4, 3); m ~ Normal(0, sqrt(v))", "y ~ Normal(m, sqrt(v))")
    groups = prior.by("g").update({"g": ["A"] * 3 + ["B"], "y": [-1, 0, 1, 0.4]})
    after = stats.t(11, 0, np.sqrt(4 / 5.5 * (1 / 4 - 1 / 14)))
    wanted = after.expect(lambda m: m - 0.2, lb=0.2)
    assert groups.worth("m", {"g": ["A"] * 10}) == pytest.approx(wanted, rel=0.01)


def test_the_worth_of_many_rows_beside_a_point_mass():
    """Only the count of zeros tells of p, so the gain is that of Binomial rows."""
    hurdle = bf.Belief(
        "p ~ Beta(1, 9); r ~ Gamma(9, 9)", "y ~ Mixture([p, 1 - p], [Exponential(r), 0])"
    )
    k = np.arange(51)
    chances = stats.betabinom.pmf(k, 50, 1, 9)
    wanted = chances @ (1 + np.maximum(k[:, None], k)) @ chances / 60 - 0.1
    assert hurdle.by("g").worth("p", {"g": list("AB") * 50}) == pytest.approx(wanted, rel=0.01)


def test_worth_for_a_number_of_rows_and_for_what_cannot_be_weighed():
    means = bf.Belief("m ~ Normal(0, 1)", "y ~ Normal(m, 1)").by("g")
    tied = means.update({"g": list("AB"), "y": [0, 0]})
    assert tied.worth("m", 8) == pytest.approx(np.sqrt((1 / 2 - 1 / 10) / np.pi), rel=0.01)
    with pytest.raises(bf.DataError, match="groups that have rows"):
        means.worth("m", 8)
    with pytest.raises(bf.DataError, match="n"):
        ARMS.worth("p", 8)


def test_rows_that_stop_at_once_add_nothing_to_the_worth():
    tests = bf.Belief("r ~ Gamma(3, 2)", "t ~ Censored(Exponential(r), right=running)").by("g")
    summed = tests.worth("r", {"g": list("ab"), "t": [0.5, 0.5]})
    simulated = tests.worth("r", {"g": list("aabb"), "t": [0.5, 1e-9] * 2})
    assert simulated == pytest.approx(summed, rel=0.01)
