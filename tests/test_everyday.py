"""Small problems that come up every day, each standing for a kind of input."""

import itertools
import math
import pickle
from functools import reduce

import pytest

import bayesfold as bf

TOSSES = [1, 0, 0, 0, 1, 0, 0, 0, 0, 0]
BINOMIAL = bf.Belief("p ~ Uniform(0, 1)", "k ~ Binomial(n, p)")


def printed(value):
    """Equal to a figure that is given to six places."""
    return pytest.approx(value, abs=5.1e-7)


def singly(belief, rows):
    return reduce(lambda so_far, row: so_far.update(row), rows, belief)


def coin(a, b):
    return bf.Belief(f"p ~ Beta({a}, {b})", "y ~ Bernoulli(p)")


def test_one_at_a_time():
    for after in (singly(coin(1, 1), TOSSES), coin(1, 1).update(TOSSES)):
        assert (after["p"].closed_form, after.accuracy.method) == ("Beta(a=3, b=9)", "exact")
        assert after.log_evidence == printed(-6.204558)
    few, many = (len(pickle.dumps(singly(coin(1, 1), TOSSES * n))) for n in (1, 100))
    assert many <= few + 8  # whole numbers may take a byte or two more


def test_constants():
    after = BINOMIAL.update({"k": 2, "n": 10})
    assert after.log_evidence == printed(-2.397895)
    assert after.log_evidence - coin(1, 1).update(TOSSES).log_evidence == printed(math.log(45))


def test_not_conjugate_in_every_order():
    before = bf.Belief("rate ~ LogNormal(0, 1)", "y ~ Poisson(rate)")
    for order in itertools.permutations([0, 3, 1, 7]):
        after = singly(before, order)
        rate, error = after["rate"], after.accuracy.error + 5e-7
        assert (after.accuracy.method, error < 1e-4) == ("quadrature", True)
        assert (rate.mean(), rate.std()) == pytest.approx((2.529361, 0.758732), abs=error)
        assert after.log_evidence == pytest.approx(-11.854357, abs=error)


@pytest.mark.parametrize(("firm", "flat"), [("a", "b"), ("b", "a"), (2, 1)])
def test_bayes_factor(firm, flat):
    models = {firm: coin(30, 30), flat: coin(1, 1), "twin": coin(1, 1)}
    after = bf.Hypotheses(list(models), models).update([1, 0], counts=[50, 50])
    assert after.bayes_factor(firm, flat) == printed(4.909762)
    assert after.bayes_factor(flat, "twin") == 1


def test_improper_prior():
    before = bf.Belief("mu ~ Flat()", "y ~ Normal(mu, 1)")
    assert before.update(2)["mu"].closed_form == "Normal(mu=2, sigma=1)"
    with pytest.raises(bf.InferenceError, match="improper prior"):
        _ = before.update(2).log_evidence
    with pytest.raises(bf.InferenceError, match=r"'free'.*improper prior"):
        bf.Hypotheses(["free", "zero"], {"free": before, "zero": "y ~ Normal(0, 1)"})


@pytest.mark.parametrize("model", [lambda p: {1: p, 0: 1 - p}, "y ~ Bernoulli({})".format])
def test_underflow(model):
    before = bf.Hypotheses([0.9, 0.1], {p: model(p) for p in (0.9, 0.1)})
    halfway = singly(before, [1] * 400)
    after = singly(halfway, [0] * 400)
    assert halfway[0.1] == 0
    assert (after[0.9], after[0.1]) == pytest.approx((0.5, 0.5), abs=1e-9)


def test_narrow():
    after = BINOMIAL.update({"k": 503_000, "n": 1_000_000})
    assert (after["p"].mean(), after["p"].std()) == printed((0.503, 0.0005))
    assert after.log_evidence == printed(-13.815512)


@pytest.mark.filterwarnings("error")
def test_natural_edge():
    p = BINOMIAL.update({"k": 0, "n": 20})["p"]
    [(low, high)] = p.hdi(0.95)
    assert (p.closed_form, low) == ("Beta(a=1, b=21)", 0)
    assert high == printed(1 - 0.05 ** (1 / 21))


def test_impossible():
    dice = bf.Hypotheses([4, 6, 8], {n: dict.fromkeys(range(1, n + 1), 1 / n) for n in (4, 6, 8)})
    with pytest.raises(bf.DataError, match="outcome 9"):
        dice.update(9)
    assert (dice.rows, dice[4]) == printed((0, 1 / 3))
    assert [dice.update(6)[n] for n in (4, 6, 8)] == printed([0, 4 / 7, 3 / 7])


def test_sum_of_priors():
    def stated(chances, **options):
        return bf.Hypotheses(dict(enumerate(chances)), lambda name, outcome: 1, **options)

    with pytest.raises(bf.ModelError, match=r"sums to 0\.9,"):
        stated([0.5, 0.3, 0.1])
    assert stated([0.0833] * 11 + [0.0837])[11] == printed(0.0837)
    assert stated([1, 1, 2], normalize=True)[2] == 0.5


def test_rate_or_scale():
    def after(arguments):
        return bf.Belief(f"r ~ Gamma({arguments})", "y ~ Poisson(r)").update([6, 2, 2, 1])

    assert after("10, 2")["r"].mean() == printed(3.5)
    assert "rate=2" in repr(after("10, 2"))
    assert after("10, scale=2")["r"].mean() == printed(4.666667)
    with pytest.raises(bf.ModelError, match="not both"):
        after("10, rate=2, scale=2")


def test_missing():
    before, rows = bf.Belief("r ~ Gamma(1, 1)", "y ~ Poisson(r)"), [2, 5, 2, None, 6, 3]
    with pytest.raises(bf.DataError, match="row 4"):
        before.update(rows)
    after = before.update(rows, missing="skip")
    assert after["r"].closed_form == "Gamma(shape=19, rate=6)"
    assert after.log_evidence == printed(-12.192781)
    assert "1 skipped" in repr(after)


def test_a_no_is_evidence():
    tables = {True: {"on": 0.9999, "off": 0.0001}, False: {"on": 0.66, "off": 0.34}}
    before = bf.Hypotheses({True: 0.66, False: 0.34}, tables)
    assert (before.update("on")[True], before.update("off")[True]) == printed((0.74625, 0.000571))


def test_unlike_evidence():
    models = {"a": coin(1, 1).update([1, 1, 0]), "b": coin(2, 2).update([1, 0, 0])}
    with pytest.raises(bf.ModelError, match="different rows"):
        bf.Hypotheses(["a", "b"], models)


def test_step_by_step():
    first = bf.Hypotheses(["fair", "trick"], {"fair": {"H": 0.5, "T": 0.5}, "trick": {"H": 1}})
    second, third = first.steps(["H", "H"])
    assert [each["fair"] for each in (first, second, third)] == printed([1 / 2, 1 / 3, 1 / 5])
    assert (math.exp(third.log_evidence), first.rows) == printed((5 / 8, 0))
