"""Indexed parameters, against references on grids, closed forms and plain simulation."""

import copy
import itertools

import numpy as np
import pytest
from scipy import integrate, special, stats

import bayesfold as bf
from bayesfold.eliminate.scalar.grids import grids
from bayesfold.eliminate.scalar.integrated import Integrated
from bayesfold.eliminate.scalar.pairs import Pairs
from tests.battery.oracles import LEVELS, Blend, best_of

SCHOOLS = {
    "school": np.array(list("ABCDEFGH")),
    "effect": np.array([28.0, 8, -3, 7, -1, 1, 18, 12]),
    "se": np.array([15.0, 10, 16, 11, 9, 11, 10, 18]),
}
COUNTS = {"arm": ["b", "a", "c", "d"], "k": [3, 5, 3, 0], "n": [10, 12, 10, 4]}
MEASURED = "effect ~ Normal(theta[school], se)"
POOLED = "mu ~ Normal(0, 5); tau ~ HalfCauchy(5); theta[school] ~ Normal(mu, tau)"


@pytest.fixture(scope="module")
def schools():
    return bf.Belief(POOLED, MEASURED).update(SCHOOLS)


def gaussian(design, y, se, covariance):
    """The posterior and the evidence of a linear model with a Normal prior about 0."""
    posterior = np.linalg.inv(np.linalg.inv(covariance) + design.T @ (design / se[:, None] ** 2))
    seen = stats.multivariate_normal(cov=design @ covariance @ design.T + np.diag(se**2))
    spread = stats.Covariance.from_cholesky(np.linalg.cholesky(posterior))
    return stats.multivariate_normal(posterior @ design.T @ (y / se**2), spread), seen.logpdf(y)


@pytest.fixture(scope="module")
def known_spread():
    """The belief, and the exact joint posterior of mu and the schools."""
    prior = "mu ~ Normal(0, 5); theta[school] ~ Normal(mu, 6)"
    covariance = 25 + np.diag([0] + [36] * 8)
    exact, _ = gaussian(np.eye(9)[1:], SCHOOLS["effect"], SCHOOLS["se"], covariance)
    return bf.Belief(prior, MEASURED).update(SCHOOLS), exact


def test_names_and_figures_do_not_depend_on_the_order_of_rows(schools):
    belief = bf.Belief(POOLED, MEASURED)
    for rows in ([7, 2], [5, 0, 6], [1, 4, 3]):
        belief = belief.update({name: x[rows] for name, x in SCHOOLS.items()})
    assert belief.parameters == ("mu", "tau", *(f"theta[{label}]" for label in "ABCDEFGH"))
    found, expected = (each.summary().drop("parameter").to_numpy() for each in (belief, schools))
    assert found == pytest.approx(expected, abs=3e-3)
    assert found[2, 2] == belief["theta[A]"].median()


def test_expressions_events_and_the_joint_density(known_spread):
    belief, exact = known_spread
    contrast = np.eye(9)[1] - np.eye(9)[3]
    gap = stats.norm(contrast @ exact.mean, np.sqrt(contrast @ exact.cov @ contrast))
    assert belief.prob("theta[A] > theta[C]") == pytest.approx(gap.sf(0), abs=1e-3)
    assert belief["theta[A] - theta[C]"].std() == pytest.approx(gap.std(), rel=1e-3)
    first = stats.norm(exact.mean[1], np.sqrt(exact.cov[1, 1]))
    assert belief["theta[A]"].sf(first.isf(1e-8)) == pytest.approx(1e-8, rel=0.01)
    assert belief["theta[A]"].pdf(3) == pytest.approx(first.pdf(3), rel=1e-3)
    point = dict(zip(belief.parameters, np.arange(9.0), strict=True))
    assert belief.pdf(**point) == pytest.approx(exact.pdf(np.arange(9.0)), rel=1e-3)
    assert np.cov(belief.sample(20_000, rng=1).to_numpy().T) == pytest.approx(exact.cov, abs=1.5)


def test_predictions_for_a_known_label_and_a_new_one(known_spread):
    belief, exact = known_spread
    truth = stats.norm(exact.mean[[1, 0]], np.sqrt(np.diag(exact.cov)[[1, 0]] + [4, 36 + 9]))
    found = belief.predict({"school": ["A", "new"], "se": [2, 3]})
    assert found.mean() == pytest.approx(truth.mean(), abs=1e-3 * truth.std().min())
    assert found.std() == pytest.approx(truth.std(), rel=1e-3)
    assert found.cdf(4.0) == pytest.approx(truth.cdf(4.0), abs=1e-3)


@pytest.mark.parametrize("lowest", [False, True])
def test_best_agrees_with_a_grid(known_spread, lowest):
    belief, exact = known_spread
    z, x, se = np.arange(-7, 7, 0.5), np.arange(-70, 70, 0.05), SCHOOLS["se"][:, None, None]
    mu, pull = exact.mean[0] + np.sqrt(exact.cov[0, 0]) * z[:, None], 36 / (36 + se**2)
    means = (mu + pull * (SCHOOLS["effect"][:, None, None] - mu)) * (-1 if lowest else 1)
    cdfs = special.ndtr((x - means) / (se * np.sqrt(pull)))
    chances, losses = best_of(x, special.softmax(-(z**2) / 2), cdfs)
    found, sd = belief.best("theta", lowest), np.sqrt(exact.cov[1, 1])
    assert found["school"].to_list() == list("ABCDEFGH")
    assert found["probability"].to_numpy() == pytest.approx(chances, abs=1e-3)
    assert found["expected_loss"].to_numpy() == pytest.approx(losses, abs=1e-3 * sd)


@pytest.mark.parametrize("lowest", [False, True])
def test_best_among_many_leaves_out_only_the_hopeless(lowest):
    y = np.linspace(-6, 6, 120)
    belief = bf.Belief("a[g] ~ Normal(0, 10)", "y ~ Normal(a[g], 0.5)")
    found = belief.update({"g": np.arange(120), "y": y}).best("a", lowest)["probability"]
    each, x = stats.norm(y[:, None] * 400 / 401, 10 / 401**0.5), np.arange(0, 10, 0.01)
    truth = (np.exp(each.logpdf(x) - each.logcdf(x)) * each.cdf(x).prod(axis=0)).sum(axis=1) / 100
    assert found.to_numpy() == pytest.approx(truth[::-1] if lowest else truth, abs=1e-5)


@pytest.mark.parametrize("label", ["A", "new"])
def test_a_sharp_prediction_keeps_its_far_tail(known_spread, label):
    belief, exact = known_spread
    n, own = (1, 0) if label == "A" else (0, 36)
    truth = stats.norm(exact.mean[n], np.sqrt(exact.cov[n, n] + own + 0.3**2))
    tails = np.array([0.3, 1e-4, 1e-8])
    found = belief.predict({"school": label, "se": 0.3}).sf(truth.isf(tails))
    assert found == pytest.approx(tails, rel=0.01, abs=0)


def test_a_new_group_of_gamma_rates_and_a_mean_that_its_low_tail_makes():
    # The pump failures of Gaver and O'Muircheartaigh (1987).
    hours = np.array([94.3, 15.7, 62.9, 126, 5.24, 31.4, 1.05, 1.05, 2.1, 10.5])
    k = np.array([5, 1, 5, 14, 3, 19, 1, 1, 4, 22])
    belief = bf.Belief(
        "a ~ Exponential(1); b ~ Gamma(0.1, 1); rate[g] ~ Gamma(a, b)",
        "k ~ Poisson(rate[g] * hours)",
    ).update({"g": np.arange(10), "k": k, "hours": hours})
    a, b = np.exp(np.mgrid[-6:3:0.1, -20:4:0.1].reshape(2, -1))
    logs = stats.nbinom.logpmf(k[:, None], a, b / (b + hours[:, None])).sum(axis=0)
    weights = special.softmax(logs - a + np.log(a) - b + 0.1 * np.log(b))
    new, truth = belief.predict({"g": 99, "hours": 10}), stats.nbinom(a, b / (b + 10))
    assert new.sf(200) == pytest.approx(weights @ truth.sf(200), rel=0.01)
    assert new.pmf(100) == pytest.approx(weights @ truth.pmf(100), rel=0.01)
    assert belief["1 / rate[6]"].mean() == pytest.approx(weights @ ((b + 1.05) / a), rel=1e-3)


def test_joint_questions_where_the_groups_have_no_closed_form(known_spread):
    prior = "mu ~ Normal(0, 5); theta[school] ~ Normal(mu, 6)"
    belief = bf.Belief(prior, "effect ~ Truncated(Normal(theta[school], se), -1e30)").update(
        SCHOOLS
    )
    assert isinstance(belief.inference.groups, Integrated)
    exact, contrast = known_spread[1], np.eye(9)[1] - np.eye(9)[3]
    gap = stats.norm(contrast @ exact.mean, np.sqrt(contrast @ exact.cov @ contrast))
    assert belief.prob("theta[A] > theta[C]") == pytest.approx(gap.sf(0), abs=1e-3)
    assert belief["theta[A] - theta[C]"].std() == pytest.approx(gap.std(), rel=1e-3)
    first = stats.norm(exact.mean[1], np.sqrt(exact.cov[1, 1]))
    assert belief["theta[A]"].hdi(0.9) == [pytest.approx(first.interval(0.9), abs=0.005)]
    growth = np.exp(first.mean() / 5 + first.var() / 50)
    assert belief["exp(theta[A] / 5)"].mean() == pytest.approx(growth, rel=1e-3)


@pytest.mark.parametrize(
    ("prior", "likelihood"),
    [
        ("Normal(mu, tau)", "Poisson(exp(a[g]))"),
        ("StudentT(3, mu, tau)", "Poisson(exp(a[g] + mu * x))"),
        ("LogNormal(mu, tau)", "Poisson(a[g])"),
        ("StudentT(4, mu, tau)", "Normal(a[g] + 3 * mu, 0.3)"),
        ("Normal(mu, 30 * tau)", "Binomial(900, logistic(a[g]))"),
    ],
)
def test_shared_grids_agree_with_a_search_at_every_point(prior, likelihood):
    rows = {"g": np.arange(6), "k": [0, 1, 2, 7, 40, 900], "x": np.linspace(-1, 1, 6)}
    text = f"mu ~ Normal(0, 2); tau ~ HalfNormal(1); a[g] ~ {prior}"
    groups = bf.Belief(text, f"k ~ {likelihood}").update(rows).inference.groups
    rng, kinds = np.random.default_rng(0), np.arange(6)
    points = np.array([rng.normal(1, 0.5, 70), rng.lognormal(-1, 1, 70)])
    pairs, members = Pairs(groups, kinds, points), np.arange(420)
    with np.errstate(all="ignore"):
        assert len({row for grid in grids(pairs, members >= 0, 1e-6) for row in grid.rows}) > 400
    searched = copy.copy(groups)
    searched.regular = False
    (found, error), (truth, own) = (x.log_evidence(kinds, points) for x in (groups, searched))
    assert (np.abs(found - truth) <= error + own + 1e-9).all()
    found, truth = (x.law(kinds, points) for x in (groups, searched))
    np.testing.assert_allclose((found.mean() - truth.mean()) / truth.sd(), 0, atol=2e-4)
    for q in (0.05, 0.5, 0.95):
        x, expected = (law.quantile(members, np.full(420, q)) for law in (found, truth))
        np.testing.assert_allclose((x - expected) / truth.sd(), 0, atol=2e-4)
    body, x = (
        groups.body.law(kinds, points),
        truth.quantile(members, levels := rng.uniform(0.01, 0.99, 420)),
    )
    np.testing.assert_allclose(body.tail(members, x, False), levels, atol=1e-4)
    np.testing.assert_allclose(body.density(members, x), truth.density(members, x), rtol=0.02)
    np.testing.assert_allclose((body.quantile(members, levels) - x) / truth.sd(), 0, atol=1e-3)
    far = found.quantile(members, np.full(420, 1e-8))
    worst = np.abs(truth.tail(members, far, False) - 1e-8).argmax(keepdims=True)
    ends = groups.axis.coordinate(truth.quantile(worst.repeat(2), np.array([0.001, 0.999])))
    u = (
        groups.axis.coordinate(far[worst])
        + np.ptp(ends) * np.sinh(np.linspace(-14, 14, 100_000)) / 1e4
    )
    with np.errstate(all="ignore"):
        cells = special.softmax(pairs.log_density(worst, [u[None]])[0] + np.log(np.gradient(u)))
    assert cells[:50_000].sum() == pytest.approx(1e-8, rel=0.01)


def test_before_any_rows():
    belief = bf.Belief("mu ~ Normal(1, 3); theta[school] ~ Normal(mu, 4)", MEASURED)
    assert belief.parameters == ("mu",)
    assert "theta[school]" in str(belief)
    assert belief.predict({"school": "A", "se": 12}).std() == pytest.approx(13, rel=1e-3)
    with pytest.raises(bf.ModelError, match="No school has been seen"):
        belief.best("theta")


def test_a_fixed_prior_makes_a_categorical_predictor():
    belief = bf.Belief("p[arm] ~ Beta(2, 3)", "k ~ Binomial(n, p[arm])").update(COUNTS)
    assert belief.accuracy.method == "exact"
    assert belief["p[a]"].closed_form == "Beta(a=7, b=10)"
    evidence = stats.betabinom.logpmf(COUNTS["k"], COUNTS["n"], 2, 3).sum()
    assert belief.log_evidence == pytest.approx(evidence, abs=1e-9)
    assert belief.predict({"arm": ["a", "z"], "n": [1, 1]}).pmf(1) == pytest.approx([7 / 17, 0.4])


def test_discrete_groups_and_their_ties():
    belief = bf.Belief(
        "share ~ Beta(2, 2); good[arm] ~ Bernoulli(share)", "k ~ Binomial(n, 0.2 + 0.3 * good[arm])"
    ).update(COUNTS)
    k, n = (np.array(COUNTS[name])[[1, 0, 2, 3]] for name in "kn")
    states = np.array(list(itertools.product([0, 1], repeat=4)))
    weights = stats.binom.pmf(k, n, 0.2 + 0.3 * states).prod(axis=1)
    weights *= special.beta(2 + states.sum(axis=1), 6 - states.sum(axis=1)) / special.beta(2, 2)
    assert belief.accuracy.method == "quadrature"
    assert belief.log_evidence == pytest.approx(np.log(weights.sum()), abs=1e-3)
    weights /= weights.sum()
    assert belief["good[a]"].pmf(1) == pytest.approx(weights @ states[:, 0], abs=1e-3)
    for sign in (1, -1):
        losses = (sign * states).max(axis=1, keepdims=True) - sign * states
        wins = (losses == 0) / (losses == 0).sum(axis=1, keepdims=True)
        found = belief.best("good", lowest=sign < 0)
        assert found["probability"].to_numpy() == pytest.approx(weights @ wins, abs=1e-3)
        assert found["expected_loss"].to_numpy() == pytest.approx(weights @ losses, abs=1e-3)


def test_a_definition_is_indexed_like_its_parameter():
    prior = "odds[arm] ~ Normal(0, 1); p[arm] = logistic(odds[arm])"
    belief = bf.Belief(prior, "k ~ Binomial(n, p[arm])").update(COUNTS)

    def integral(power):
        def height(x):
            return special.expit(x) ** (5 + power) * special.expit(-x) ** 7 * stats.norm.pdf(x)

        return integrate.quad(height, -9, 9, epsabs=0)[0]

    assert belief.accuracy.method == "quadrature"
    assert belief["p[a]"].mean() == pytest.approx(integral(1) / integral(0), abs=1e-5)


def assert_exact(belief, exact, evidence):
    error, sd = belief.accuracy.error, np.sqrt(np.diag(exact.cov))
    assert belief.accuracy.method == "exact"
    assert abs(belief.log_evidence - evidence) <= error <= 1e-9
    truth = np.column_stack(
        [exact.mean, sd, stats.norm.ppf([[0.5, 0.05, 0.95]], exact.mean[:, None], sd[:, None])]
    )
    assert (error * sd >= np.abs(belief.summary(0.9).drop("parameter").to_numpy() - truth).T).all()


def test_many_shared_coefficients_are_integrated_out():
    rng = np.random.default_rng(0)
    x, g, y = rng.normal(size=(5, 40)), np.arange(40) % 6, rng.normal(size=40)
    prior = "; ".join(f"b{n} ~ Normal(0, 1)" for n in range(5)) + "; a[g] ~ Normal(0, 2)"
    likelihood = f"y ~ Normal(a[g] + {' + '.join(f'b{n} * x{n}' for n in range(5))}, 1)"
    belief = bf.Belief(prior, likelihood).update(
        {"g": g, "y": y} | {f"x{n}": x[n] for n in range(5)}
    )
    design = np.hstack([x.T, np.eye(6)[g]])
    assert_exact(belief, *gaussian(design, y, np.ones(40), np.diag([1] * 5 + [4] * 6)))


def crossed_rows(size):
    return {"g": np.arange(24) % 4, "h": np.arange(24) % size, "y": np.sin(np.arange(24.0))}


def test_crossed_indexes():
    rows = crossed_rows(3)
    prior = "a[g] ~ Normal(0, 1); b[h] ~ Normal(0, 2)"
    belief = bf.Belief(prior, "y ~ Normal(a[g] + b[h], 1)").update(rows)
    design = np.hstack([np.eye(4)[rows["g"]], np.eye(3)[rows["h"]]])
    exact, evidence = gaussian(design, rows["y"], np.ones(24), np.diag([1] * 4 + [4] * 3))
    assert_exact(belief, exact, evidence)
    found = belief.predict({"g": [1, 9], "h": [2, 2]})
    assert found.mean() == pytest.approx([exact.mean[[1, 6]].sum(), exact.mean[6]])
    assert found.std()[1] == pytest.approx(np.sqrt(exact.cov[6, 6] + 2))
    wins = np.bincount(exact.rvs(100_000, random_state=0)[:, 4:].argmax(axis=1)) / 100_000
    assert belief.best("b")["probability"].to_numpy() == pytest.approx(wins, abs=0.006)


def test_crossed_indexes_with_a_spread_near_zero():
    rows = crossed_rows(3)
    prior = "s ~ HalfNormal(1); a[g] ~ Normal(0, s); b[h] ~ Normal(0, 2)"
    belief = bf.Belief(prior, "y ~ Normal(a[g] + b[h], 1)").update(rows)
    design = np.hstack([np.eye(4)[rows["g"]], np.eye(3)[rows["h"]]])
    spreads = np.exp(np.arange(-14, 2, 0.1))  # the median lies in a spike at 0
    step = 0.1 * spreads
    priors = [np.diag([s**2] * 4 + [4] * 3) for s in spreads]
    fits, logs = zip(*(gaussian(design, rows["y"], np.ones(24), c) for c in priors), strict=True)
    logs = np.array(logs) + stats.halfnorm.logpdf(spreads) + np.log(step)
    first = stats.norm([fit.mean[0] for fit in fits], [fit.cov[0, 0] ** 0.5 for fit in fits])
    truth, found, error = Blend(first, logs), belief["a[0]"], belief.accuracy.error
    assert belief.accuracy.method == "quadrature"
    assert belief.log_evidence == pytest.approx(truth.log_mass, abs=error)
    ours, true = ([x.mean(), x.std(), *x.ppf(LEVELS[1:-1])] for x in (found, truth))
    assert ours == pytest.approx(true, abs=error * truth.std())


def test_one_index_within_another():
    rows = crossed_rows(2)
    prior = bf.Belief("b[h] ~ Normal(0, 2); a[g] ~ Normal(b[h], 1)", "y ~ Normal(a[g], 1)")
    lineage = np.eye(2)[[0, 1, 0, 1, 0, 1]]
    covariance = 4 * lineage @ lineage.T + np.diag([0, 0, 1, 1, 1, 1])
    design = np.eye(6)[2 + rows["g"]]
    assert_exact(prior.update(rows), *gaussian(design, rows["y"], np.ones(24), covariance))
    with pytest.raises(bf.DataError, match="g 0 occurs with more than one h"):
        prior.update(crossed_rows(3)).summary()


def test_refusals(schools):
    with pytest.raises(bf.ModelError, match="one value for each school"):
        schools["theta"]
    with pytest.raises(bf.ModelError, match="no row has school 'Z'"):
        schools["theta[Z]"]
    with pytest.raises(bf.ModelError, match="with one index, not mu"):
        schools.best("mu")
    many = {"g": np.arange(50), "y": np.zeros(50)}
    both = bf.Belief("a[g] ~ Normal(0, 1); s[g] ~ HalfNormal(1)", "y ~ Normal(a[g], s[g])")
    with pytest.raises(bf.InferenceError, match="100 parameters"):
        both.update(many).summary()
    flat = bf.Belief("odds[arm] ~ Flat()", "k ~ Binomial(n, logistic(odds[arm]))")
    with pytest.raises(bf.InferenceError, match="improper"):
        flat.update(COUNTS).summary()
    with pytest.raises(bf.InferenceError, match="new arm"):
        flat.update({"arm": "a", "k": 1, "n": 3}).predict({"arm": "b", "n": 1})
