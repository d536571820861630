"""Normal rows under Normal effects. The oracle is the dense joint Normal."""

import numpy as np
import pytest
from scipy import stats

import bayesfold as bf
from bayesfold.eliminate.block import precision, products

N = 90
RNG = np.random.default_rng(0)
G, H = RNG.integers(0, 20, N), RNG.integers(0, 4, N)
G[:20], H[:4] = range(20), range(4)
ROWS = {
    "g": G,
    "h": H,
    "rival": (G + 1 + RNG.integers(0, 19, N)) % 20,
    "room": np.arange(N) // 4 % 2,
    "x": (X := RNG.normal(size=N)),
    "se": RNG.uniform(0.5, 2, N),
    "y": np.round(1024 * RNG.normal(1, 2, N)) / 1024,  # so that adding 1e9 is exact
}
ONES, BY_G, BY_H = np.ones((N, 1)), np.eye(20)[G], np.eye(4)[H]
PAIRED = np.kron([[4, 0.6], [0.6, 0.25]], np.eye(20))


def diagonal(*pairs):
    return np.diag(np.concatenate([np.full(count, sd**2.0) for count, sd in pairs]))


MODELS = {
    "crossed": (
        "a ~ Normal(0, 3); u[g] ~ Normal(0, 2); w[h] ~ Normal(0, 0.5)",
        "a + u[g] + w[h]",
        np.hstack([ONES, BY_G, BY_H]),
        diagonal((1, 3), (20, 2), (4, 0.5)),
    ),
    "centred": (
        "a ~ Normal(0, 3); u[g] ~ Normal(a, 2); w[h] ~ Normal(0, 0.5)",
        "u[g] - w[h] * x",
        np.hstack([0 * ONES, BY_G, -BY_H * X[:, None]]),
        diagonal((1, 0), (20, 2), (4, 0.5)) + 9 * np.pad(np.ones((21, 21)), (0, 4)),
    ),
    "slopes": (
        "a ~ Normal(0, 3); u[g], v[g] ~ MvNormal([0, 0], [2, 0.5], 0.6)",
        "a + u[g] + v[g] * x",
        np.hstack([ONES, BY_G, BY_G * X[:, None]]),
        diagonal((1, 3), (40, 0)) + np.pad(PAIRED, (1, 0)),
    ),
    "contests": (
        "a ~ Normal(0, 3); u[player] ~ Normal(0, 2)",
        "a + u[g] - u[rival]",
        np.hstack([ONES, BY_G - np.eye(20)[ROWS["rival"]]]),
        diagonal((1, 3), (20, 2)),
    ),
    "nested": (
        "a ~ Normal(0, 3); w[h] ~ Normal(0, 2); u[h, room] ~ Normal(0, 1)",
        "a * x + w[h] + u[h,room]",
        np.hstack([X[:, None], BY_H, np.eye(8)[2 * H + ROWS["room"]]]),
        diagonal((1, 3), (4, 2), (8, 1)),
    ),
}


def oracle(design, prior, noise):
    covariance = design @ prior @ design.T + np.diag(noise**2 + np.zeros(N))
    gain = prior @ design.T @ np.linalg.inv(covariance)
    evidence = stats.multivariate_normal(cov=covariance).logpdf(ROWS["y"])
    return gain @ ROWS["y"], prior - gain @ design @ prior, evidence


@pytest.mark.parametrize("way", ["pooled", "dense", "sparse"])
@pytest.mark.parametrize("noise", ["1.5", "se"])
@pytest.mark.parametrize("name", MODELS)
def test_every_layout_is_the_joint_normal(name, noise, way, monkeypatch):
    monkeypatch.setattr(products, "MOST_PRODUCTS", np.inf if way == "pooled" else 0)
    monkeypatch.setattr(precision, "SPARSE_CALLS", -np.inf if way == "sparse" else np.inf)
    prior, centre, design, covariance = MODELS[name]
    sds = ROWS.get(noise, 1.5)
    mean, covariance, evidence = oracle(design, covariance, sds)
    belief = bf.Belief(prior, f"y ~ Normal({centre}, {noise})")
    for part in (slice(50, None), slice(50)):
        belief = belief.update({key: x[part] for key, x in ROWS.items()})
    summary, (*_, one, other) = belief.summary(), belief.parameters
    assert belief.accuracy.method == "exact"
    assert belief.log_evidence == pytest.approx(evidence, abs=1e-9)
    assert summary["mean"].to_numpy() == pytest.approx(mean, abs=1e-9)
    assert summary["sd"].to_numpy() == pytest.approx(np.diag(covariance) ** 0.5, abs=1e-9)
    contrast = np.append(np.zeros(len(mean) - 2), [2, -1])
    exact = stats.norm(contrast @ mean, np.sqrt(contrast @ covariance @ contrast))
    assert belief[f"2 * {one} - {other}"].interval(0.95) == pytest.approx(exact.interval(0.95))
    assert belief.prob(f"2 * {one} > {other}") == pytest.approx(exact.sf(0), abs=1e-9)
    spread = np.sqrt(np.diag(design @ covariance @ design.T) + sds**2)
    assert belief.predict(ROWS).cdf(0) == pytest.approx(stats.norm.cdf(0, design @ mean, spread))
    point = dict(zip(belief.parameters, mean, strict=True))
    assert belief.pdf(**point) == pytest.approx(stats.multivariate_normal(cov=covariance).pdf(0))


@pytest.mark.parametrize("nudge", [0, 1e-6])
def test_groups_share_a_factor_only_if_their_designs_are_equal(nudge):
    g, x = np.arange(N) // 6, np.arange(N) % 6 * 0.3 + nudge * (np.arange(N) == 0)
    by_g = np.eye(15)[g]
    design = np.hstack([ONES, by_g, by_g * x[:, None]])
    prior = diagonal((1, 3), (30, 0)) + np.pad(np.kron(PAIRED[::20, ::20], np.eye(15)), (1, 0))
    mean, covariance, evidence = oracle(design, prior, 1.5)
    belief = bf.Belief(MODELS["slopes"][0], f"y ~ Normal({MODELS['slopes'][1]}, 1.5)")
    belief = belief.update({"g": g, "x": x, "y": ROWS["y"]})
    assert len(set(belief.inference.block._products.kind)) == 1 + bool(nudge)
    assert belief.log_evidence == pytest.approx(evidence, abs=1e-9)
    assert belief.summary()["mean"].to_numpy() == pytest.approx(mean, abs=1e-9)
    assert belief.summary()["sd"].to_numpy() == pytest.approx(np.diag(covariance) ** 0.5, abs=1e-9)


FEW = {"one": ROWS["g"] % 5, "other": ROWS["rival"] % 5}
FEW_PLAYERS = (
    MODELS["contests"][0],
    "a + u[one] - u[other]",
    np.hstack([ONES, np.eye(5)[FEW["one"]] - np.eye(5)[FEW["other"]]]),
    diagonal((1, 3), (5, 2)),
)


@pytest.mark.parametrize(
    ("model", "labels"), [(MODELS["crossed"], 20), (FEW_PLAYERS, 5), (MODELS["slopes"], 20)]
)
def test_best_allows_for_the_effects_correlations(model, labels):
    prior, centre, design, covariance = model
    mean, covariance, _ = oracle(design, covariance, 1.5)
    draws = np.random.default_rng(1).multivariate_normal(mean, covariance, 200_000)[
        :, 1 : 1 + labels
    ]
    found = bf.Belief(prior, f"y ~ Normal({centre}, 1.5)").update(ROWS | FEW).best("u")
    wins = np.bincount(draws.argmax(axis=1), minlength=labels) / len(draws)
    assert found["probability"].to_numpy() == pytest.approx(wins, abs=0.005)
    losses = (draws.max(axis=1, keepdims=True) - draws).mean(axis=0)
    assert found["expected_loss"].to_numpy() == pytest.approx(losses, abs=0.015)


def test_rows_of_one_new_label_share_its_effect():
    prior, centre, design, covariance = MODELS["crossed"]
    _, covariance, _ = oracle(design, covariance, 1.5)
    belief = bf.Belief(prior, f"y ~ Normal({centre}, 1.5)").update(ROWS)
    found = belief.predict({"g": [77, 77, 88], "h": [0, 0, 0]})
    common = covariance[np.ix_([0, 21], [0, 21])].sum()
    exact = common + 4 * np.array([[1, 1, 0], [1, 1, 0], [0, 0, 1]]) + 2.25 * np.eye(3)
    assert found.var() == pytest.approx(np.diag(exact))
    assert np.cov(found.sample(40_000, rng=0).T) == pytest.approx(exact, abs=0.2)


def test_a_wide_regression_keeps_the_quadrature_target():
    rng = np.random.default_rng(2)
    x, y = rng.normal(size=(N, 60)), ROWS["y"]
    sigmas = np.linspace(0.8, 3.5, 136)
    means, _, logs = zip(*(oracle(x, 0.04 * np.eye(60), s) for s in sigmas), strict=True)
    weights = np.exp(logs) * stats.halfnorm.pdf(sigmas, scale=2) * 0.02
    model = bf.Belief("b{x1...x60} ~ Normal(0, 0.2); s ~ HalfNormal(2)", "y ~ Normal(dot(b), s)")
    belief = model.update({"y": y} | {f"x{n + 1}": x[:, n] for n in range(60)})
    assert (belief.accuracy.method, belief.accuracy.error <= 1e-4) == ("quadrature", True)
    assert belief.log_evidence == pytest.approx(np.log(weights.sum()), abs=1e-4)
    exact = weights @ np.array(means) / weights.sum()
    assert belief.summary()["mean"].to_numpy()[:60] == pytest.approx(exact, abs=1e-5)


def test_a_ridge_regression_is_diagonalised_beside_its_intercept():
    x = np.column_stack([np.ones(N), np.random.default_rng(3).normal(size=(N, 70))])
    prior = "tau ~ Choice([0.1, 0.2]); a ~ Normal(0, 3); b{x1...x70} ~ Normal(0, tau)"
    rows = {f"x{n}": x[:, n] for n in range(1, 71)}
    belief = bf.Belief(prior, "y ~ Normal(a + dot(b), 1.5)").update(rows | {"y": ROWS["y"]})
    each = [oracle(x, np.diag([9] + [tau**2] * 70), 1.5) for tau in (0.1, 0.2)]
    means, covariances, logs = map(np.array, zip(*each, strict=True))
    weights = np.exp(logs) / np.exp(logs).sum()
    gaps = means - weights @ means
    covariance = np.tensordot(weights, covariances + gaps[:, None] * gaps[..., None], 1)
    assert belief.log_evidence == pytest.approx(np.log(np.exp(logs).mean()), abs=1e-6)
    assert belief.summary()["sd"].to_numpy()[1:] == pytest.approx(covariance.diagonal() ** 0.5)
    assert belief.predict(rows).var() == pytest.approx((x @ covariance @ x.T).diagonal() + 2.25)


def test_an_effect_size_is_a_ratio_of_a_form_and_the_spread():
    x, y = np.column_stack([ONES, X, X**2, np.sin(X)]), ROWS["y"]
    sigmas = np.linspace(0.8, 4.5, 186)
    means, covariances, logs = zip(*(oracle(x, np.eye(4), s) for s in sigmas), strict=True)
    weights = np.exp(logs) * stats.expon.pdf(sigmas)
    centres, variances = np.array(means)[:, 1] / sigmas, np.array(covariances)[:, 1, 1] / sigmas**2
    mean = np.average(centres, weights=weights)
    sd = np.average(variances + (centres - mean) ** 2, weights=weights) ** 0.5
    model = bf.Belief("b{x0...x3} ~ Normal(0, 1); s ~ Exponential(1)", "y ~ Normal(dot(b), s)")
    found = model.update({"y": y} | {f"x{n}": x[:, n] for n in range(4)})["b[x1] / s"]
    assert [found.mean(), found.std()] == pytest.approx([mean, sd], abs=1e-3 * sd)


def test_a_huge_location_loses_no_digits():
    prior, centre, design, covariance = MODELS["crossed"]
    mean, _, evidence = oracle(design, covariance, 1.5)
    shifted = bf.Belief(
        prior.replace("Normal(0, 3)", "Normal(1e9, 3)"), f"y ~ Normal({centre}, 1.5)"
    )
    belief = shifted.update(ROWS | {"y": ROWS["y"] + 1e9})
    assert belief.log_evidence == pytest.approx(evidence, abs=belief.accuracy.error)
    assert belief["u[3]"].mean() == pytest.approx(mean[4], abs=belief.accuracy.error)
    assert belief.accuracy.error < 1e-4


def test_a_flat_factor_beside_a_flat_intercept_is_refused():
    many = ROWS | {"g": np.arange(N) % 45}
    belief = bf.Belief(
        "a ~ Flat(); w[h] ~ Flat(); u[g] ~ Normal(0, 1)", "y ~ Normal(a + w[h] + u[g], 1)"
    )
    with pytest.raises(bf.InferenceError, match="improper"):
        belief.update(many).summary()


def test_a_report_ranks_each_long_effect():
    belief = bf.Belief(MODELS["slopes"][0], "y ~ Normal(a + u[g] + v[g] * x, 1)").update(ROWS)
    names = belief.summary().sort("mean", descending=True)["parameter"]
    ranked = [name for name in names if name.startswith("u[")]
    shown = [line.split()[0] for line in str(belief).splitlines() if line.startswith("u[")]
    assert shown == ["u[g],", *ranked[:3], *ranked[-3:]]
