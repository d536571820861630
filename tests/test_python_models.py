"""`using=` and `log_likelihood=`, against the same models written as text."""

import math
import threading

import numpy as np
import pytest
from scipy import stats

import bayesfold as bf

RNG = np.random.default_rng(0)
ROWS = {"x": RNG.normal(size=40), "y": RNG.normal(1, 1, 40)}
EXTRA = "; c{p, q, r, s} ~ Normal(0, 1)"
PRIORS = {
    "exact": "a ~ Choice([0.5, 1, 1.5])",
    "quadrature": "a ~ Normal(0, 2)",
    "sampling": "a ~ Normal(0, 2)" + EXTRA,
}
TEXT = "y ~ Logistic(a + 0.1 * x, 0.7)"


def agree(found, expected, method, name="a"):
    assert found.accuracy.method == method
    error = found.accuracy.error + expected.accuracy.error
    assert found.log_evidence == pytest.approx(expected.log_evidence, abs=error)
    for figure in ("mean", "std", "median"):
        ours, theirs = (getattr(each[name], figure)() for each in (found, expected))
        assert ours == pytest.approx(theirs, abs=error * expected[name].std())


def by_hand(a, x, y):
    return stats.logistic.logpdf(y, a + 0.1 * x, 0.7)


@pytest.mark.parametrize("method", PRIORS)
@pytest.mark.parametrize(
    "spelling",
    [
        {
            "likelihood": "y ~ Logistic(f(a, x), k)",
            "using": {"f": lambda a, x: a + x / 10, "k": 0.7},
        },
        {"likelihood": "y ~ L(loc=a + 0.1 * x, scale=0.7)", "using": {"L": stats.logistic}},
        {"log_likelihood": by_hand},
    ],
    ids=["function", "family", "log_likelihood"],
)
def test_python_likelihoods_match_the_text(method, spelling):
    expected = bf.Belief(PRIORS[method], TEXT).update(ROWS)
    agree(bf.Belief(PRIORS[method], **spelling).update(ROWS), expected, method)


@pytest.mark.parametrize(("extra", "method"), [("", "quadrature"), (EXTRA, "sampling")])
@pytest.mark.parametrize(
    ("line", "source", "text"),
    [
        ("D", stats.gamma(3, scale=0.5), "Gamma(3, 2)"),
        ("D(3, scale=0.5)", stats.gamma, "Gamma(3, 2)"),
        ("D", stats.Normal(mu=1, sigma=2), "Normal(1, 2)"),
        ("D(mu=1, sigma=2)", stats.Normal, "Normal(1, 2)"),
        ("D(a=3)", stats.make_distribution(stats.gamma), "Gamma(3, 1)"),
    ],
    ids=["frozen", "family", "new", "new family", "made"],
)
def test_scipy_priors_match_the_text(extra, method, line, source, text):
    found = bf.Belief(f"a ~ {line}{extra}", TEXT, using={"D": source}).update(ROWS)
    agree(found, bf.Belief(f"a ~ {text}{extra}", TEXT).update(ROWS), method)


def test_a_discrete_scipy_family_predicts():
    prior, counts = "a ~ LogNormal(0, 1)", [3, 1, 4]
    found = bf.Belief(prior, "y ~ P(a)", using={"P": stats.poisson}).update(counts)
    expected = bf.Belief(prior, "y ~ Poisson(a)").update(counts)
    agree(found, expected, "quadrature")
    assert found.predict().pmf(2) == pytest.approx(expected.predict().pmf(2), abs=2e-4)


def test_vectorize_lets_a_scalar_function_in():
    prior, text, rows = "a ~ Normal(0, 1)", "y ~ Normal(f(a), 1)", [0.3, 0.9]
    with pytest.raises(bf.ModelError, match=r"numpy\.vectorize"):
        bf.Belief(prior, text, using={"f": math.atan}).update(rows).summary()
    found = bf.Belief(prior, text, using={"f": np.vectorize(math.atan)}).update(rows)
    agree(found, bf.Belief(prior, "y ~ Normal(arctan(a), 1)").update(rows), "quadrature")


def test_a_vectorized_log_likelihood_keeps_its_names():
    scalar = np.vectorize(lambda a, y: -math.log(math.pi * (1 + (y - a) ** 2)))
    found = bf.Belief("a ~ Normal(0, 1)", log_likelihood=scalar).update([0.3, 0.9])
    agree(found, bf.Belief("a ~ Normal(0, 1)", "y ~ Cauchy(a, 1)").update([0.3, 0.9]), "quadrature")


def test_a_log_likelihood_takes_a_vector_of_coefficients():
    def line(b, x, y):
        return stats.norm.logpdf(y, b["one"] + b["x"] * x)

    prior, rows = "b{one, x} ~ Normal(0, 2)", ROWS | {"one": np.ones(40)}
    found = bf.Belief(prior, log_likelihood=line).update(rows)
    agree(found, bf.Belief(prior, "y ~ Normal(dot(b), 1)").update(rows), "quadrature", "b[x]")


@pytest.mark.parametrize("method", PRIORS)
def test_wrong_shapes_and_nan_name_the_point(method):
    summed = bf.Belief(PRIORS[method], log_likelihood=lambda a, y: -((y - a) ** 2).sum(axis=-1))
    with pytest.raises(bf.ModelError, match=r"returned shape .* a = "):
        summed.update(ROWS).summary()
    holed = bf.Belief(PRIORS[method], log_likelihood=lambda a, y: np.where(a > 1, np.nan, -a * y))
    with pytest.raises(bf.InferenceError, match="NaN at a = "):
        holed.update(ROWS).summary()


@pytest.mark.parametrize("method", ["quadrature", "sampling"])
def test_functions_run_in_the_callers_thread_only(method):
    threads = set()

    def watched(a, y):
        threads.add(threading.get_ident())
        assert a.shape[1:] == (1,)
        assert y.ndim == 1
        return -((y - a) ** 2)

    rows = np.random.default_rng(1).normal(size=20_000)
    belief = bf.Belief(PRIORS[method], log_likelihood=watched).update(rows)
    assert belief["a"].mean() == pytest.approx(rows.mean(), abs=1e-3)
    assert threads == {threading.get_ident()}


@pytest.mark.parametrize(
    ("mean", "function"),
    [("f(a, x)", lambda a, x: a * (x - x.mean())), ("a * f(x)", np.cumsum)],
)
def test_a_function_that_spans_rows_is_refused(mean, function):
    belief = bf.Belief("a ~ Normal(0, 9)", f"y ~ Normal({mean}, 1)", using={"f": function})
    with pytest.raises(bf.ModelError, match="its own arguments only"):
        belief.update({"x": np.arange(30.0), "y": np.arange(30.0) / 2})["a"].mean()


def test_a_scipy_tail_carries_on_past_its_underflow():
    rows = {"y": [1, 0.5, 3000], "lasted": [0, 0, 1]}
    theirs, ours = (
        bf.Belief(
            "s ~ Gamma(4000, 4000)",
            f"y ~ Censored({family}(2, scale=s), right=lasted)",
            using={"G": stats.gamma},
        ).update(rows)
        for family in ("G", "Gamma")
    )
    assert theirs.log_evidence == pytest.approx(ours.log_evidence, abs=1e-4)
