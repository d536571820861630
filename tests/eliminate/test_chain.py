"""Parameters that move, against dense Gaussian algebra, fine grids and enumeration."""

import datetime
import itertools

import numpy as np
import pytest
from chain_oracles import (
    figures,
    jump_moves,
    normal_moves,
    on_grid,
    regression,
    reverting_covariance,
    walk_covariance,
)
from numpy.testing import assert_allclose
from scipy import linalg, special, stats

import bayesfold as bf

TIMES = np.array([0, 1, 2, 4, 4.5, 7, 8, 9, 13, 14, 15])
COUNTS = np.array([5, 7, 4, 6, 9, 2, 0, 1, 0, 2, 1])
GAPS, FIGURES = np.diff(TIMES), ["mean", "sd", "median", "low", "high"]
WALK = "x[t] ~ RandomWalk(Normal(1, 1), 0.3)", "y ~ Poisson(exp(x[t]))"
JUMPS = "x[t] ~ Jumps(Gamma(4, 1), 0.1)", "y ~ Poisson(x[t])"


def counted(model):
    return bf.Belief(*model).update({"t": TIMES, "y": COUNTS})


def assert_path(path, expected, tolerance=1e-3):
    found = path.select(FIGURES).to_numpy()
    assert_allclose((found - expected) / expected[:, [1]], 0, atol=tolerance)


def walked(logs, x, first, step=0.3, gaps=GAPS):
    moves = normal_moves(x, [x] * len(gaps), step * np.sqrt(gaps))
    return on_grid(first * (x[1] - x[0]), moves, np.exp(logs))


@pytest.fixture(scope="module")
def walk():
    """With one more time, 3 units on, that has no row."""
    x = np.linspace(-5, 5, 401)
    logs = np.vstack([stats.poisson.logpmf(COUNTS[:, None], np.exp(x)), 0 * x])
    return x, *walked(logs, x, stats.norm.pdf(x, 1, 1), gaps=np.append(GAPS, 3))


def test_chains_and_effects_add_up_under_normal_rows():
    rng = np.random.default_rng(0)
    at, shop = rng.integers(len(TIMES), size=40), np.arange(40) % 3
    at[: len(TIMES)], dose, y = np.arange(len(TIMES)), rng.normal(size=40), rng.normal(3, 2, 40)
    belief = bf.Belief(
        "a ~ Normal(1, 2); shift[shop] ~ Normal(0, 0.7); own[t] ~ Normal(0, 0.2)\n"
        "level[t] ~ RandomWalk(Normal(2, 3), 0.4); slope[t] ~ Reverting(a, 0.5, 0.8)",
        "y ~ Normal(level[t] + slope[t] * dose + shift[shop] + own[t], 0.6)",
    )
    rows = {"t": TIMES[at], "shop": shop, "dose": dose, "y": y}
    for part in slice(25, None), slice(25):
        belief = belief.update({name: x[part] for name, x in rows.items()})
    picks, size = np.eye(len(TIMES))[at], len(TIMES)
    covariance = linalg.block_diag(
        walk_covariance(TIMES, 3, 0.4),
        4 + reverting_covariance(TIMES, 0.5, 0.8),
        0.49 * np.eye(3),
        0.04 * np.eye(size),
    )
    design = np.hstack([picks, picks * dose[:, None], np.eye(3)[shop], picks])
    prior_mean = np.repeat([2, 1, 0], [size, size, 3 + size])
    evidence, mean, covariance = regression(prior_mean, covariance, design, y, 0.6)
    assert belief.accuracy.method == "exact"
    assert belief.log_evidence == pytest.approx(evidence, abs=1e-9)
    both = np.vstack([belief.path(name).select("mean", "sd") for name in ("level", "slope")])
    assert_allclose(both.T, [mean[: 2 * size], np.sqrt(np.diag(covariance))[: 2 * size]], 1e-9)
    form = np.eye(len(mean))[9] - np.eye(len(mean))[size + 1]
    gap = belief["level[14] - slope[1]"]
    assert_allclose([gap.mean(), gap.std() ** 2], [form @ mean, form @ covariance @ form], 1e-9)
    known = belief.predict({name: rows[name] for name in ("t", "shop", "dose")})
    assert_allclose(known.std() ** 2, np.diag(design @ covariance @ design.T) + 0.36, 1e-4)


@pytest.mark.parametrize(("step", "noise"), [(1e-9, 1.0), (1.0, 1e-7)])
def test_a_tiny_spread_keeps_its_digits(step, noise):
    belief = counted((f"x[t] ~ RandomWalk(Normal(0, 3), {step})", f"y ~ Normal(x[t], {noise})"))
    covariance = walk_covariance(TIMES, 3, step) + noise**2 * np.eye(len(TIMES))
    assert belief.log_evidence == pytest.approx(
        stats.multivariate_normal.logpdf(COUNTS, cov=covariance), abs=1e-6
    )


def test_a_walk_under_counts(walk):
    x, evidence, chances, joint = walk
    belief = counted(WALK)
    assert belief.log_evidence == pytest.approx(evidence, abs=1e-4)
    assert_path(belief.path("x"), figures(x, chances[:-1]))
    assert_allclose(belief.path("exp(x)")["mean"], chances[:-1] @ np.exp(x), 1e-4)
    assert belief.predict({"t": 18}).pmf(0) == pytest.approx(
        chances[-1] @ np.exp(-np.exp(x)), abs=1e-3
    )
    assert belief.at({"t": [18]}, "x[t]").std() == pytest.approx(figures(x, chances)[-1, 1], 1e-3)
    fall = (joint(3, 5) * np.heaviside(np.subtract.outer(x, x) - 0.5125, 0)).sum()
    assert belief.prob("x[4] - x[7] > 0.5125") == pytest.approx(fall, abs=1e-3)


def test_draws_are_whole_paths(walk):
    x, _, _, joint = walk
    variance = (joint(3, 4) * np.subtract.outer(x, x) ** 2).sum()
    draws = counted(WALK).sample(2000, rng=0)
    assert ((draws["x[4]"] - draws["x[4.5]"]) ** 2).mean() == pytest.approx(variance, rel=0.12)


def test_a_leap_far_beyond_the_steps():
    """The likely paths pass where a forward message is under 1e-100 of its peak."""
    x, y = np.linspace(8, 9.3, 651), np.array([4000, 4100, 9000, 9100])
    logs = stats.poisson.logpmf(y[:, None], np.exp(x))
    evidence, chances, _ = walked(logs, x, stats.norm.pdf(x, 8, 1), 0.02, np.ones(3))
    belief = bf.Belief("x[t] ~ RandomWalk(Normal(8, 1), 0.02)", WALK[1]).update(
        {"t": range(4), "y": y}
    )
    assert belief.log_evidence == pytest.approx(evidence, abs=1e-4)
    assert_path(belief.path("x"), figures(x, chances))


def test_heavy_tails_in_the_rows_and_the_first_value():
    x = np.linspace(-8, 18, 521)
    logs = stats.t.logpdf(COUNTS[:, None], 4, x, 1.5)
    evidence, chances, _ = walked(logs, x, stats.cauchy.pdf(x, 4, 3), 0.6)
    belief = counted(("x[t] ~ RandomWalk(Cauchy(4, 3), 0.6)", "y ~ StudentT(4, x[t], 1.5)"))
    assert belief.log_evidence == pytest.approx(evidence, abs=1e-3)
    assert_path(belief.path("x"), figures(x, chances))


def test_a_learnt_correlation():
    x, (nodes, weights) = np.linspace(-4, 6, 141), special.roots_sh_legendre(16)
    likelihoods, rhos = stats.poisson.pmf(COUNTS[:, None], np.exp(x)), 0.9 * nodes
    each = [
        on_grid(
            stats.norm.pdf(x, 1, 0.8) * (x[1] - x[0]),
            normal_moves(x, 1 + np.outer(rho**GAPS, x - 1), 0.8 * np.sqrt(1 - rho ** (2 * GAPS))),
            likelihoods,
        )
        for rho in rhos
    ]
    weights = weights * np.exp([evidence for evidence, *_ in each])
    belief = counted(("rho ~ Uniform(0, 0.9); x[t] ~ Reverting(1, 0.8, rho)", WALK[1]))
    assert belief.log_evidence == pytest.approx(np.log(weights.sum()), abs=1e-3)
    assert belief["rho"].mean() == pytest.approx(np.average(rhos, weights=weights), abs=2e-4)
    means = np.average([chances @ x for _, chances, _ in each], axis=0, weights=weights)
    assert_allclose(belief.path("x")["mean"], means, atol=3e-4)


def test_jumps_against_every_way_to_cut_the_series():
    """Between two jumps the rate is conjugate."""
    stays, masses, means, cuts = 0.9**GAPS, [], [], []
    for jumped in map(np.array, itertools.product([False, True], repeat=len(GAPS))):
        segment = np.append(0, np.cumsum(jumped))
        shape, rate = 4 + np.bincount(segment, COUNTS), 1 + np.bincount(segment)
        logs = special.gammaln(shape) - special.gammaln(4) - shape * np.log(rate)
        masses.append(np.where(jumped, 1 - stays, stays).prod() * np.exp(logs.sum()))
        means.append((shape / rate)[segment])
        cuts.append(jumped)
    belief, chances = counted(JUMPS), np.array(masses) / sum(masses)
    evidence = np.log(sum(masses)) - special.gammaln(COUNTS + 1).sum()
    assert belief.log_evidence == pytest.approx(evidence, abs=1e-4)
    assert_allclose(belief.path("x")["mean"], chances @ means, atol=1e-4)
    assert_allclose(belief.path("x")["jump"], [0, *(chances @ cuts)], atol=1e-4)
    ahead = 0.9**5 * (chances @ means)[-1] + (1 - 0.9**5) * 4
    assert belief.predict({"t": 20}).mean() == pytest.approx(ahead, abs=2e-3)


def test_two_times_of_a_rate_that_jumps():
    x = np.linspace(0.025, 19.975, 400)
    first, likelihoods = stats.gamma.pdf(x, 4) * 0.05, stats.poisson.pmf(COUNTS[:, None], x)
    _, _, joint = on_grid(first, jump_moves(first, 0.9**GAPS), likelihoods)
    fall = (joint(2, 5) * (np.subtract.outer(x, x) > 1.025)).sum()
    assert counted(JUMPS).prob("x[2] - x[7] > 1.025") == pytest.approx(fall, abs=1e-3)


def test_a_hidden_regime_is_exact():
    first, rates = np.array([0.75, 0.25]), np.array([1.0, 6.0])
    likelihoods = stats.poisson.pmf(COUNTS[:, None], rates)
    evidence, chances, _ = on_grid(first, jump_moves(first, 0.8**GAPS), likelihoods)
    belief = counted(("x[t] ~ Jumps(Choice([1, 6], [3, 1]), 0.2)", JUMPS[1]))
    assert (belief.accuracy.method, belief.log_evidence) == ("exact", pytest.approx(evidence))
    assert belief.prob("x[7] == 6") == pytest.approx(chances[5, 1])


def test_the_daily_job(tmp_path):
    days = [datetime.date(2025, 1, 1) + datetime.timedelta(n) for n in range(len(COUNTS))]
    bf.Belief(*WALK).update({"t": days[1:], "y": COUNTS[1:]}).save(tmp_path / "rate.bf")
    (tmp_path / "late.csv").write_text("t,y\n2025-01-01,5\n")
    found = bf.load(tmp_path / "rate.bf").update(bf.read(tmp_path / "late.csv")).path("x")
    plain = bf.Belief(*WALK).update({"t": range(len(COUNTS)), "y": COUNTS}).path("x")
    assert found["t"].to_list() == days
    assert_allclose(found.select(FIGURES), plain.select(FIGURES))


@pytest.mark.parametrize(
    ("prior", "words"),
    [
        ("x ~ RandomWalk(Normal(0, 1), 1)", "needs one column of times"),
        ("s ~ Normal(0, 1); x[t] ~ RandomWalk(Normal(0, 1), s)", "allows negative values"),
        ("x[t] ~ Truncated(RandomWalk(Normal(0, 1), 1), 0)", "must stand alone"),
        ("x[t] ~ Jumps(Flat(), 0.1)", "needs a proper distribution"),
        ("x[t] ~ Reverting(0, 1, -0.5)", "no meaning over a fraction"),
        ("s[y] ~ HalfNormal(1); x[t] ~ RandomWalk(Flat(), s[y])", "cannot depend on s"),
        ("x[t] ~ Reverting(0, 1, 0.5); u[t] ~ Normal(0, 1)", "only if both are Normal"),
    ],
)
def test_what_cannot_be_done_is_refused(prior, words):
    with pytest.raises(bf.ModelError, match=words):
        counted((prior, WALK[1])).summary()


def test_a_walk_has_no_past():
    with pytest.raises(bf.DataError, match="starts at 0"):
        counted(WALK).predict({"t": -1})


def test_the_interval_of_a_difference(walk):
    x, _, _, joint = walk
    table, steps = joint(3, 7), np.arange(-200, 201)
    chances = np.array([[np.trace(table, offset) for offset in steps]])
    [expected], found = figures(steps * (x[1] - x[0]), chances), counted(WALK)["x[9] - x[4]"]
    ours = [found.mean(), found.std(), found.median(), *found.interval()]
    assert_allclose(ours, expected, atol=1e-3 * expected[1])


def test_with_no_jump_a_difference_is_exactly_nothing():
    belief = counted(JUMPS)
    assert belief["x[15] - x[14]"].median() == 0
    moved = belief.prob("x[15] > x[14]") + 1 - belief.prob("x[15] >= x[14]")
    assert moved == pytest.approx(belief.path("x")["jump"][-1], abs=1e-3)


def test_each_group_has_a_series_of_its_own(tmp_path):
    shops = np.array(["north", "south"])[np.arange(len(TIMES)) % 2]
    groups = bf.Belief(*WALK).by("shop").update({"shop": shops, "t": TIMES, "y": COUNTS})
    groups.save(tmp_path / "shops.bf")
    groups = bf.load(tmp_path / "shops.bf")
    each = [bf.Belief(*WALK).update({"t": TIMES[n::2], "y": COUNTS[n::2]}) for n in (0, 1)]
    assert groups.path("x").filter(shop="south").drop("shop").equals(each[1].path("x"))
    assert groups.log_evidence == pytest.approx(sum(one.log_evidence for one in each))
    assert_allclose(groups.summary()["mean"], [one.path("x")["mean"][-1] for one in each])
    ahead = groups.predict({"shop": ["east", "south"], "t": [16, 16]}).mean()
    assert_allclose(ahead, [np.exp(1.5), each[1].predict({"t": 16}).mean()], 1e-3)


def test_the_plot_shows_each_time_s_own_rate():
    path, jumps = counted(JUMPS).plot().axes
    assert_allclose(path.lines[1].get_ydata(), COUNTS, atol=0.02)
    assert jumps.get_ylabel() == "P(jump)"


def test_a_path_that_could_be_either_sign_is_refused():
    with pytest.raises(bf.InferenceError, match="lie far apart"):
        counted((WALK[0], "y ~ Normal(x[t]^2 - 9, 2)")).summary()


def test_a_discount_drops_the_rows_that_no_longer_count():
    model = bf.Belief("m ~ Normal(0, 10)", "y ~ StudentT(4, m, 1)")
    found = model.update(COUNTS + 0.5).discount(1e-8).update([3.0]).discount(1e-8).update([2.0])
    assert sum(block.size for block in found.ledger.summary.blocks) == 2
    assert found["m"].mean() == pytest.approx(model.update([2.0])["m"].mean(), abs=1e-4)


def test_a_long_series_against_a_kalman_filter():
    rng = np.random.default_rng(0)
    y = rng.normal(np.cumsum(rng.normal(0, 0.1, 2_000)))
    step, sigma = np.meshgrid(np.linspace(0.04, 0.2, 41), np.linspace(0.88, 1.12, 25))
    mean, variance, logs = 0, 9, np.log(4e-5 * stats.halfnorm.pdf([step, sigma]).prod(axis=0))
    for value in y:
        total = variance + sigma**2
        logs -= ((value - mean) ** 2 / total + np.log(2 * np.pi * total)) / 2
        mean, variance = (
            mean + variance / total * (value - mean),
            variance * sigma**2 / total + step**2,
        )
    belief = bf.Belief(
        "step ~ HalfNormal(1); sigma ~ HalfNormal(1); x[t] ~ RandomWalk(Normal(0, 3), step)",
        "y ~ Normal(x[t], sigma)",
    ).update({"t": range(len(y)), "y": y})
    assert belief.log_evidence == pytest.approx(special.logsumexp(logs), abs=1e-3)
    assert belief["x[1999]"].mean() == pytest.approx((special.softmax(logs) * mean).sum(), abs=3e-4)


def test_a_flat_start_forecasts_once_it_has_rows():
    belief = bf.Belief("x[t] ~ RandomWalk(Flat(), 2)", "y ~ Normal(x[t], 1)")
    assert belief.update({"t": [1], "y": [7]}).predict({"t": 3}).std() == pytest.approx(10**0.5)


def test_a_regime_that_cannot_change_rules_rows_out():
    belief = bf.Belief("x[t] ~ Jumps(Choice([0, 1]), 0)", "y ~ Bernoulli(x[t])")
    with pytest.raises(bf.InferenceError, match="impossible"):
        belief.update({"t": [1, 2, 3], "y": [0, 1, 1]}).summary()


def test_times_are_finite_numbers_of_any_type():
    belief = bf.Belief(*WALK).update({"t": [10, 2], "y": [1, 2]})
    assert belief.update({"t": [2.5], "y": [1]}).path("x")["t"].to_list() == [2, 2.5, 10]
    with pytest.raises(bf.DataError, match="row 2: t is infinite"):
        belief.update({"t": [3, np.inf], "y": [1, 2]})


def test_a_time_with_no_rows_points_to_at():
    with pytest.raises(bf.ModelError, match=r"use at"):
        counted(JUMPS)["x[20]"]


def test_regimes_whose_levels_may_be_swapped():
    """Given the regimes, the two levels are Normal, so each of the 256 paths has a closed form."""
    y = np.array([0.1, -0.3, 0.2, 3.1, 2.8, 3.2, 1.5, 0.1])
    after = bf.Belief(
        "a ~ Normal(0.5, 1); b ~ Normal(2, 1); z[t] ~ Jumps(Choice([0, 1]), 0.2)",
        "y ~ Normal(where(z[t] == 1, b, a), 0.4)",
    ).update({"t": range(8), "y": y})
    paths = np.array(list(itertools.product([0, 1], repeat=8)))
    weights = np.where(np.diff(paths), 0.1, 0.9).prod(axis=1) * [
        stats.multivariate_normal.pdf(y, 0.5 + 1.5 * z, (z == z[:, None]) + 0.16 * np.eye(8))
        for z in paths
    ]
    assert_allclose(after.path("z")["mean"], weights @ paths / weights.sum(), atol=1e-4)


def test_a_forecast_has_a_chance_for_every_count():
    walk = bf.Belief("x[t] ~ RandomWalk(Normal(-3, 1), 0.1)", "k ~ Binomial(n, logistic(x[t]))")
    ahead = walk.update({"t": [1, 2], "n": [12_000] * 2, "k": [515, 560]}).predict(
        {"t": 3, "n": 100}
    )
    chances = ahead.pmf(np.arange(101))
    assert (chances.sum(), chances @ np.arange(101)) == pytest.approx((1, ahead.mean()), abs=1e-4)
