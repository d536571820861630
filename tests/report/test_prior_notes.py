"""`notes`: given where the prior overrules the rows, and rare where it is sound."""

import numpy as np
import pytest

import bayesfold as bf

MEAN, COIN = "y ~ Normal(m, 1)", "y ~ Bernoulli(p)"


@pytest.mark.parametrize(
    ("prior", "likelihood", "rows", "words"),
    [
        ("m ~ Uniform(0, 10)", MEAN, [14, 15], "upper limit of its prior, 10"),
        ("m ~ Truncated(Normal(3, 3), low=0)", MEAN, [-4, -5], "lower limit"),
        ("s ~ Uniform(0, 1)", "y ~ Normal(0, s)", [4, -5, 3], "upper limit"),
        ("p ~ Uniform(0, 0.5)", COIN, [1] * 40, "upper limit"),
        ("n ~ DiscreteUniform(1, 9)", "y ~ Poisson(n)", [20, 25], "upper limit"),
        ("m ~ Normal(0, 1)", MEAN, [-9], "far below"),
        ("p ~ Beta(2, 200)", COIN, [1] * 30, "conflict"),
        ("p ~ Choice([0.1, 0.9], [1, 0])", COIN, [1] * 9, "favour p = 0.9"),
    ],
)
def test_a_note_is_given_and_printed(prior, likelihood, rows, words):
    belief = bf.Belief(prior, likelihood).update(rows)
    [note] = belief.notes
    assert words in note
    assert note in repr(belief)


@pytest.mark.parametrize(
    ("prior", "likelihood", "rows"),
    [
        ("p ~ Uniform(0, 1)", COIN, [1] * 50),
        ("p ~ Beta(1, 1)", "y ~ Binomial(1000000, p)", [3]),
        ("r ~ Uniform(0, 9)", "y ~ Poisson(r)", [0] * 9),
        ("r ~ Gamma(0.001, 0.001)", "y ~ Poisson(r)", [3, 5]),
        ("s ~ HalfNormal(100)", "y ~ Normal(0, s)", [0.001, -0.002, 0.001, 0.002]),
        ("m ~ Uniform(0, 10)", MEAN, [9.8] * 900),
        ("m ~ Truncated(Exponential(1), high=3)", "y ~ Normal(m, 100)", [1]),
    ],
)
def test_a_sound_model_has_none(prior, likelihood, rows):
    assert not bf.Belief(prior, likelihood).update(rows).notes


def test_data_from_the_prior_seldom_conflict_with_it():
    belief = bf.Belief("r ~ Gamma(2, 1)", "y ~ Poisson(r)")
    sets = belief.simulate(5, 150, rng=0)["y"].to_numpy().reshape(-1, 5)
    assert np.mean([bool(belief.update(rows).notes) for rows in sets]) < 0.01


def test_a_hypothesis_with_a_prior_of_zero():
    coins = bf.Hypotheses(
        {"fair": 1, "trick": 0}, {"fair": {"H": 0.5, "T": 0.5}, "trick": {"H": 1}}
    )
    assert not coins.update(["H"] * 3).notes
    assert "favour 'trick'" in repr(coins.update(["H"] * 12))
