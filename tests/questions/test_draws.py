"""Draws: new unless seeded, and each one possible data set."""

import numpy as np
import pytest
from family_oracles import ORACLES

import bayesfold as bf

DRAWS = 4_000
NOISE = 4 / DRAWS**0.5  # four standard errors of a correlation, at most


def assert_follows(draws, law):
    x = np.quantile(draws, [0.1, 0.3, 0.5, 0.7, 0.9], method="inverted_cdf")
    assert (draws[:, None] <= x).mean(axis=0) == pytest.approx(law.cdf(x), abs=NOISE / 2)


def test_only_a_seed_repeats_draws():
    belief = bf.Belief("m ~ Normal(0, 1); s ~ HalfNormal(1)", "y ~ Normal(m, s)").update([1, 2])
    for each in (belief, belief["m"], belief["m + s"], belief["exp(m)"], belief.predict()):
        assert not np.array_equal(each.sample(1), each.sample(1))
        assert np.array_equal(each.sample(2, rng=7), each.sample(2, rng=7))
    assert belief.to_arviz(8).equals(belief.to_arviz(8))


@pytest.mark.parametrize("name", ORACLES)
def test_each_family_is_drawn_from_its_own_cdf(name):
    law = bf.Belief("", f"y ~ {name}({', '.join(map(repr, ORACLES[name].arguments[0]))})").predict()
    assert_follows(law.sample(DRAWS, rng=0), law)


@pytest.mark.parametrize(
    "family",
    [
        "Mixture([w, 1 - w], [Normal(-2, 1), Gamma(3, w + 1)])",
        "Choice([1, 2, 5], [w, 1, 2])",
        "Truncated(Poisson(9 * w), 1, 6)",
        "Poisson(1e4 * w)",
    ],
)
def test_composite_families_are_drawn_from_their_cdf(family):
    law = bf.Belief("w ~ Beta(2, 3)", f"y ~ {family}").predict()
    assert_follows(law.sample(DRAWS, rng=0), law)


def test_a_total_of_predicted_rows_has_the_spread_of_one_long_row():
    belief = bf.Belief("r ~ Gamma(3, 2)", "k ~ Poisson(r * t)")
    totals = belief.predict({"t": np.full(600, 0.5)}).sample(DRAWS, rng=0).sum(axis=1)
    assert_follows(totals, belief.predict({"t": 300}))


@pytest.mark.parametrize("spread", ["Normal(m, 1)", "Logistic(m, 0.5513289)"])
def test_rows_of_one_label_share_its_value(spread):
    belief = bf.Belief(f"m ~ Normal(0, 1); u[g] ~ {spread}", "y ~ Normal(u[g], s)")
    belief = belief.update({"g": ["a"], "y": [0], "s": [1000]})
    draws = belief.predict({"g": ["new", "a", "new", "other", "a"], "s": [1] * 5}).sample(
        DRAWS, rng=0
    )
    label = np.array([0, 1, 0, 2, 1])
    exact = (1 + (label[:, None] == label) + np.eye(5)) / 3
    assert np.corrcoef(draws.T) == pytest.approx(exact, abs=NOISE)


def test_rows_of_crossed_labels_share_their_values():
    belief = bf.Belief("u[g] ~ Normal(0, 1); v[h] ~ Normal(0, 1)", "y ~ Normal(u[g] + v[h], 1)")
    draws = belief.predict({"g": ["a", "a", "b"], "h": ["c", "d", "c"]}).sample(DRAWS, rng=0)
    assert np.corrcoef(draws.T)[[0, 0, 1], [1, 2, 2]] == pytest.approx([1 / 3, 1 / 3, 0], abs=NOISE)


def test_all_the_rows_of_a_draw_come_from_one_hypothesis():
    models = {"up": "y ~ Normal(x, 0.1)", "down": "y ~ Normal(-x, 0.1)"}
    draws = bf.Hypotheses(list(models), models).predict({"x": [1, 2, 3]}).sample(DRAWS, rng=0)
    assert np.sign(draws).mean() == pytest.approx(0, abs=NOISE)
    assert (np.sign(draws) == np.sign(draws[:, :1])).all()


def test_predicted_labels_share_their_hypothesis_and_its_parameters():
    either = bf.Belief("p ~ Choice([0, 1])", 'c ~ Categorical({"b": p * x, "a": 1 - p * x})')
    rivals = bf.Hypotheses(["either", "z"], {"either": either, "z": {"z": 1.0}})
    draws = rivals.predict({"x": [1, 1, 1]}).sample(DRAWS, rng=0)
    assert (draws == draws[:, :1]).all()
    assert [(draws == c).mean() for c in "abz"] == pytest.approx([0.25, 0.25, 0.5], abs=NOISE / 2)
