"""Slices, update tables, steps, other priors and discounts, against closed forms."""

import math

import numpy as np
import pytest
from scipy import special, stats

import bayesfold as bf

COIN = bf.Belief("theta ~ Uniform(0, 1)", "heads ~ Bernoulli(theta)")
NORMAL = bf.Belief("mu ~ Normal(0, 2); sigma ~ HalfNormal(3)", "y ~ Normal(mu, sigma)")
ROWS = np.array([0.3, 1.9, -0.4, 1.1])


def exactly(expected):
    return pytest.approx(expected, rel=1e-9, abs=1e-12)


@pytest.mark.parametrize("n", [4, 8, 20])
def test_the_bent_coin_in_slices(n):
    centres = (np.arange(n) + 0.5) / n
    for after in (COIN.discretize(theta=n).update([0]), COIN.update([0]).discretize(theta=n)):
        table = after.table()
        assert table.columns == [
            "theta",
            "prior",
            "likelihood",
            "numerator",
            "posterior",
            "log_likelihood",
        ]
        expected = [
            centres,
            np.full(n, 1 / n),
            1 - centres,
            (1 - centres) / n,
            2 * (1 - centres) / n,
            np.log(1 - centres),
        ]
        assert exactly(np.array(expected)) == table.to_numpy().T
        assert (after.rows, after.accuracy.method) == (1, "exact")
        assert after.log_evidence == exactly(math.log(0.5))
        assert "P(E) = 0.5," in str(table)


def test_several_parameters_take_their_slices_prior_mass():
    table = NORMAL.update(ROWS).discretize(mu=(-2, 2, 4), sigma=(0, 6, 3)).table()
    mu = np.diff(stats.norm(0, 2).cdf(np.linspace(-2, 2, 5)))
    sigma = np.diff(stats.halfnorm(0, 3).cdf(np.linspace(0, 6, 4)))
    prior = np.outer(mu / mu.sum(), sigma / sigma.sum()).ravel()
    likelihood = stats.norm.pdf(ROWS[:, None], table["mu"], table["sigma"]).prod(axis=0)
    assert table["prior"].to_numpy() == exactly(prior)
    assert table["likelihood"].to_numpy() == exactly(likelihood)
    assert table["posterior"].to_numpy() == exactly(prior * likelihood / (prior @ likelihood))


def test_thin_slices_approach_the_continuous_belief():
    before = bf.Belief("r ~ Gamma(2, 1)", "y ~ Poisson(r)").update([3, 5])
    errors = [abs(before.discretize(r=(0, 40, n))["r"].mean() - 10 / 3) for n in (100, 1000)]
    assert errors[1] < errors[0] / 50  # the midpoint rule is of second order


def test_one_of_two_parameters_can_be_sliced():
    model = bf.Belief("a ~ Uniform(0, 2); b ~ Normal(a, 1)", "y ~ Normal(b, 1)")
    after, chances = model.discretize(a=2).update(2), stats.norm.pdf(2, [0.5, 1.5], math.sqrt(2))
    assert after["a"].pmf([0.5, 1.5]) == pytest.approx(chances / chances.sum(), abs=1e-4)
    assert after.accuracy.method == "quadrature"


@pytest.mark.parametrize(
    ("slices", "reason"),
    [
        ({}, "Say what"),
        ({"nu": 4}, "not nu"),
        ({"mu": 4}, "no finite range"),
        ({"sigma": (-1, 1, 4)}, "must lie"),
        ({"mu": (0, 1, 0)}, "slices"),
        ({"mu": (0, 1, 2.5)}, "slices"),
        ({"mu": "x"}, "number of slices"),
    ],
)
def test_unfit_slices_are_refused(slices, reason):
    with pytest.raises(bf.ModelError, match=reason):
        NORMAL.discretize(**slices)


def test_a_table_one_step_on_keeps_every_constant():
    before = bf.Belief("r ~ Choice([1, 2, 4])", "y ~ Poisson(r)").update(3)
    table, prior = before.table([0, 5]), stats.poisson.pmf(3, [1, 2, 4])
    assert table["prior"].to_numpy() == exactly(prior / prior.sum())
    assert table["likelihood"].to_numpy() == exactly(
        stats.poisson.pmf([[0], [5]], [1, 2, 4]).prod(axis=0)
    )
    assert table.log_evidence == exactly(before.update([0, 5]).log_evidence - before.log_evidence)


def test_a_table_lists_only_combinations_that_exist():
    table = bf.Belief("n ~ DiscreteUniform(1, 2); k ~ DiscreteUniform(1, n)").table()
    assert table.select("n", "k").rows() == [(1, 1), (2, 1), (2, 2)]
    assert table["posterior"].to_list() == exactly([0.5, 0.25, 0.25])


def test_a_table_needs_discrete_parameters():
    with pytest.raises(bf.ModelError, match="discretize"):
        COIN.table()


def test_a_long_table_prints_its_most_probable_lines():
    printed = str(COIN.discretize(theta=1000).update([1] * 9).table())
    assert "40 most probable of 1,000" in printed
    assert "0.9995" in printed


def test_steps():
    steps = list(COIN.steps([1, None, 0, 1], counts=[1, 1, 2, 3], missing="skip"))
    assert [b["theta"].closed_form for b in steps] == [
        f"Beta(a={a}, b={b})" for a, b in [(2, 1), (2, 3), (5, 3)]
    ]
    assert steps[-1].skipped == 1
    shares = bf.Belief('p ~ Dirichlet({"a": 1, "b": 1})', "c ~ Categorical(p)")
    assert [b["p[a]"].mean() for b in shares.steps(["a", "b", "b"])] == exactly(
        [2 / 3, 1 / 2, 2 / 5]
    )


def test_another_prior():
    after = COIN.update([1, 1, 0]).with_prior("theta ~ Beta(3, 5)")
    assert after["theta"].closed_form == "Beta(a=5, b=6)"
    assert after.log_evidence == exactly(special.betaln(5, 6) - special.betaln(3, 5))
    tilted = after.with_prior("theta ~ Density(2 * theta, 0, 1)")
    assert tilted["theta"].mean() == pytest.approx(4 / 6, abs=1e-5)


def test_another_prior_over_rows_that_are_kept():
    heavy = bf.Belief("m ~ Normal(0, 1)", "y ~ Cauchy(m, 1)").update(ROWS)
    chances = stats.cauchy.pdf(ROWS[:, None], [0, 1]).prod(axis=0)
    assert heavy.with_prior("m ~ Choice([0, 1])")["m"].mean() == exactly(chances[1] / chances.sum())


@pytest.mark.parametrize(
    "prior", ["p ~ Beta(1, 1)", "theta ~ Normal(0, 1)", "theta ~ Beta(1, 1); heads ~ Beta(1, 1)"]
)
def test_a_prior_that_does_not_fit_is_refused(prior):
    with pytest.raises(bf.ModelError):
        COIN.update(1).with_prior(prior)


def test_a_discount_spares_the_prior():
    after = COIN.with_prior("theta ~ Beta(2, 3)").update([1, 0], counts=[8, 4])
    assert after.discount(0.25).update(1)["theta"].closed_form == "Beta(a=5, b=4)"
    assert after.discount(0)["theta"].closed_form == "Beta(a=2, b=3)"
    assert after.discount(1).log_evidence == after.log_evidence
    with pytest.raises(bf.InferenceError, match="discounted"):
        _ = after.discount(0.5).update(1).log_evidence
    with pytest.raises(bf.ModelError, match="from 0 to 1"):
        after.discount(1.5)


@pytest.mark.parametrize("family", ["Normal", "Cauchy"])
def test_half_of_every_row_twice_is_every_row_once(family):
    before = bf.Belief("mu ~ Normal(0, 2); s ~ LogNormal(0, 1)", f"y ~ {family}(mu, s)")
    halved, once = before.update(np.tile(ROWS, 2)).discount(0.5), before.update(ROWS)
    assert halved.accuracy.method == "quadrature"
    assert halved.summary().drop("parameter").to_numpy() == pytest.approx(
        once.summary().drop("parameter").to_numpy(), abs=1e-4
    )


def test_a_discounted_table_states_no_evidence():
    table = COIN.discretize(theta=2).update([1, 1]).discount(0.5).table()
    assert table["posterior"].to_list() == exactly([0.25, 0.75])
    assert "P(E)" not in str(table)


def test_only_certainty_prints_as_one():
    coin = bf.Belief("p ~ Choice([0.5, 1])", "y ~ Bernoulli(p)")
    assert "1 - 9.313e-10" in str(coin.update([1] * 30).table())  # 2 ** -30
    assert "1 - " not in str(coin.update([0]).table())
