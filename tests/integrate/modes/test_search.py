"""Regressions in which two quite different fits compete."""

import numpy as np
import pytest
from scipy import special, stats

import bayesfold as bf

LINE = "a ~ Normal(0, 1); b ~ Normal(0, 1); s ~ HalfCauchy(1)", "y ~ Normal(a + b * x, s)"


def exact(columns, y):
    """The log evidence and the first coefficient's mean and sd, under the priors of LINE."""
    u = np.linspace(-10, 9, 40_001)
    left, sizes, right = np.linalg.svd(np.column_stack(columns), full_matrices=False)
    along, noise = left.T @ y, np.exp(2 * u)[:, None]
    rest, total = ((y - left @ along) ** 2).sum(), noise + sizes**2
    logs = -(len(y) - len(sizes)) * u - rest / 2 / noise[:, 0] - len(y) * np.log(2 * np.pi) / 2
    logs += u - np.log(np.pi / 2 * (1 + noise[:, 0]))
    logs -= (np.log(total) + along**2 / total).sum(axis=1) / 2
    weights, means = special.softmax(logs), (along * sizes / total) @ right[:, 0]
    variance = weights @ ((noise / total) @ right[:, 0] ** 2 + (means - weights @ means) ** 2)
    return special.logsumexp(logs) + np.log(u[1] - u[0]), weights @ means, np.sqrt(variance)


def assert_exact(belief, columns, y):
    (log_evidence, mean, sd), error = exact(columns, y), belief.accuracy.error
    assert belief.log_evidence == pytest.approx(log_evidence, abs=error)
    assert (belief["b"].mean(), belief["b"].std()) == pytest.approx((mean, sd), abs=error * sd)


@pytest.mark.parametrize(
    ("rows", "slope", "noise"), [(100, 23, 1), (100, 25.5, 1), (100, 40, 1), (20_000, 588, 0.06)]
)
def test_a_slope_far_out_in_its_prior_is_weighed_against_pure_noise(rows, slope, noise):
    rng = np.random.default_rng(3)
    x = rng.normal(size=rows)
    y = rng.normal(slope * x, noise)
    assert_exact(bf.Belief(*LINE).update({"x": x, "y": y}), [x, np.ones(rows)], y)


def test_so_it_is_in_a_hierarchy():
    rng, site = np.random.default_rng(0), np.arange(300) % 5
    x = rng.normal(size=300)
    y = rng.normal(42 * x, 0.5)
    belief = bf.Belief(
        "b ~ Normal(0, 1); s ~ HalfCauchy(1); a[site] ~ Normal(0, 1)",
        "y ~ Normal(a[site] + b * x, s)",
    )
    assert_exact(belief.update({"site": site, "x": x, "y": y}), [x, *np.eye(5)[site].T], y)


def test_so_it_is_when_the_spread_is_that_of_the_groups():
    rng = np.random.default_rng(4)
    x = rng.normal(size=25)
    y = rng.normal(12.5 * x, 0.03)
    belief = bf.Belief(
        "b ~ Normal(0, 1); tau ~ HalfCauchy(1); a[study] ~ Normal(0, tau)",
        "y ~ Normal(a[study] + b * x, 1e-4)",
    )
    assert_exact(belief.update({"study": np.arange(25), "x": x, "y": y}), [x], y)


def test_so_it_is_beside_a_discrete_parameter():
    x = np.arange(40)
    y = np.random.default_rng(2).normal(17.5 * (x >= 20), 0.05)
    belief = bf.Belief(
        "b ~ Normal(0, 1); s ~ HalfCauchy(1); k ~ Choice([10, 20, 30])",
        "y ~ Normal(b * (x >= k), s)",
    ).update({"x": x, "y": y})
    each = [exact([1.0 * (x >= k)], y)[0] for k in (10, 20, 30)]
    assert belief.log_evidence == pytest.approx(special.logsumexp(each) - np.log(3), abs=1e-4)


def test_two_outcomes_take_sides_apart():
    rng = np.random.default_rng(2)
    x = rng.normal(size=30)
    y, z = rng.normal(16 * x, 0.05), rng.normal(21 * x, 0.05)
    belief = bf.Belief(
        "b ~ Normal(0, 1); c ~ Normal(0, 1); s ~ HalfCauchy(1); u ~ HalfCauchy(1)",
        "y ~ Normal(b * x, s); z ~ Normal(c * x, u)",
    ).update({"x": x, "y": y, "z": z})
    assert belief.log_evidence == pytest.approx(exact([x], y)[0] + exact([x], z)[0], abs=1e-4)
    assert belief["b"].mean() > 15
    assert belief["c"].mean() < 3


@pytest.mark.slow
def test_a_stream_changes_sides_with_the_batch():
    rng, belief = np.random.default_rng(1), bf.Belief(*LINE)
    x = rng.normal(size=110)
    y = rng.normal(23 * x)
    belief, means = belief.update({"x": x[:70], "y": y[:70]}), []
    for seen in range(71, 111):
        belief = belief.update({"x": x[seen - 1], "y": y[seen - 1]})
        _, mean, sd = exact([x[:seen], np.ones(seen)], y[:seen])
        means.append(belief["b"].mean())
        assert means[-1] == pytest.approx(mean, abs=1e-4 * sd)
    assert means[0] < 6
    assert means[-1] > 22


def test_a_trend_over_years_that_are_not_centred():
    rng, year = np.random.default_rng(6), 1960.0 + np.arange(60)
    y = 315 + rng.uniform(0.9, 1.2) * (year - 1960) + rng.normal(0, 0.5, 60)
    belief = bf.Belief(
        "a ~ Normal(0, 100); b ~ Normal(0, 100); s ~ HalfCauchy(5)", "y ~ Normal(a + b * year, s)"
    )
    # Rescaled so that the priors are those of LINE. The slope is then in hundreds.
    _, mean, sd = 100 * np.array(exact([20 * year, np.full(60, 20.0)], y / 5))
    slope = belief.update({"year": year, "y": y})["b"]
    assert (slope.mean(), slope.std()) == pytest.approx((mean, sd), abs=1e-4 * sd)


def leverage_points(seed):
    rng = np.random.default_rng(seed)
    x, odd = rng.normal(size=60), np.arange(60) < 8
    y = np.where(odd, -3, 2 * x) + 0.3 * rng.normal(size=60)
    return np.where(odd, 6 + 0.2 * x, x), y


def student_slope(x, y):
    a, b = np.arange(-3, 3, 0.05)[:, None, None], np.arange(-2, 3, 0.02)[:, None]
    s = np.exp(np.arange(-2.2, 1.4, 0.12))
    logs = -(a**2 + b**2) / 200 - s**2 / 8 - (len(y) - 1) * np.log(s)
    logs -= 1.5 * sum(np.log1p(((v - a - b * u) / s) ** 2 / 2) for u, v in zip(x, y, strict=True))
    weights = special.softmax(logs)
    mean = (weights * b).sum()
    return mean, np.sqrt((weights * (b - mean) ** 2).sum())


@pytest.mark.slow
def test_heavy_tailed_noise_may_ignore_a_cluster_of_leverage_points():
    prior = bf.Belief(
        "a ~ Normal(0, 10); b ~ Normal(0, 10); s ~ HalfNormal(2)", "y ~ StudentT(2, a + b * x, s)"
    )
    sets = [leverage_points(seed) for seed in range(4)]
    x, y = np.hstack(sets)
    groups = prior.by("run").update({"run": np.arange(240) // 60, "x": x, "y": y})
    table = groups.summary().filter(parameter="b")
    for run, (x, y) in enumerate(sets):
        (mean, sd), alone = student_slope(x, y), prior.update({"x": x, "y": y})["b"]
        assert (alone.mean(), alone.std()) == pytest.approx((mean, sd), abs=1e-4 * sd)
        assert table.select("mean", "sd").row(run) == pytest.approx((mean, sd), abs=1e-4 * sd)


def years(seed):
    rng = np.random.default_rng(seed)
    year = rng.uniform(1990, 2010, 60)
    y, early = rng.normal(100 + 2 * (year - 2000), 0.5), 14
    year[:early], y[:early] = rng.normal(1950, 2, early), rng.normal(120, 3, early)
    return {"x": year, "t": year - 2000, "y": y, "g": np.arange(60) % 3, "f": np.arange(60) % 2}


def cauchy_line(a, b, s, x, y):
    return -np.log1p(((y - a - b * x) / s) ** 2) - np.log(np.pi * s)


WIDE = "b ~ Normal(0, 10); s ~ HalfNormal(20); "
ONE_LINE = WIDE + "a ~ Normal(0, 10000)"
LINES = {
    "function": lambda: bf.Belief(ONE_LINE, log_likelihood=cauchy_line),
    "SciPy": lambda: bf.Belief(
        ONE_LINE, "y ~ C(loc=a + b * x, scale=s)", using={"C": stats.cauchy}
    ),
    "mixture": lambda: bf.Belief(
        ONE_LINE, "y ~ Mixture([0.9, 0.1], [Normal(a + b * x, s), Uniform(0, 200)])"
    ),
    "hierarchy": lambda: bf.Belief(
        WIDE + "a[g] ~ Normal(100, 10)", "y ~ StudentT(1.2, a[g] + b * t, s)"
    ),
    "crossed": lambda: bf.Belief(
        WIDE + "a[g] ~ Normal(100, 10); c[f] ~ Normal(0, 1)",
        "y ~ StudentT(1.2, a[g] + c[f] + b * t, s)",
    ),
}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "form", [pytest.param(form, marks=[pytest.mark.slow] * (form == "hierarchy")) for form in LINES]
)
def test_a_robust_line_ignores_early_outliers_however_it_is_written(form, seed):
    assert LINES[form]().update(years(seed))["b"].mean() == pytest.approx(2, abs=0.15)


@pytest.mark.parametrize("seed", [38, 107])
@pytest.mark.slow
def test_a_group_with_many_rival_lines_matches_its_own_belief(seed):
    rng = np.random.default_rng(seed)
    size = int(rng.choice([30, 60, 150]))
    x = rng.normal(size=size)
    y = 8 * rng.integers(0, rng.integers(2, 7), size) + 0.3 * rng.normal(size=size)
    prior = bf.Belief("a ~ Normal(0, 30); b ~ Normal(0, 10)", "y ~ StudentT(3, a + b * x, 0.3)")
    twice = {"x": np.tile(x, 2), "y": np.tile(y, 2), "copy": np.repeat([0, 1], size)}
    grouped = prior.by("copy").update(twice).summary().filter(copy=0)
    alone = prior.update({"x": x, "y": y}).summary()
    for figure in ("mean", "sd"):
        assert ((grouped[figure] - alone[figure]) / alone["sd"]).abs().max() < 1e-4
