"""Any text is answered or refused, and never crashes."""

import contextlib
import math

import numpy as np
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import bayesfold as bf
from bayesfold.model import arguments, reader
from bayesfold.model.distributions import FAMILIES


def fuzz(examples):
    checks = list(HealthCheck)
    return settings(
        max_examples=examples,
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=checks,
    )


def calls(name, *parts):
    return st.tuples(*parts).map(lambda each: f"{name}({', '.join(each)})")


def expressions(*names):
    leaves = st.sampled_from([*names, *names, "0", "1", "2", "0.5", "-1", "1e300", "1e-300", "inf"])
    signs = st.sampled_from(["+", "-", "*", "/", "^", "<", "==", "and"])

    def grown(inner):
        functions = [calls(name, *[inner] * count) for name, count in reader.FUNCTIONS.items()]
        sums = st.tuples(inner, signs, inner).map(lambda each: f"({' '.join(each)})")
        return st.sampled_from([sums, sums, st.one_of(functions)]).flatmap(lambda one: one)

    return st.one_of(leaves, st.recursive(leaves, grown, max_leaves=3))


def distributions(value):
    plain = st.one_of([calls(name, *[value] * len(f.arguments)) for name, f in FAMILIES.items()])
    pair = st.tuples(plain, plain).map(lambda each: f"[{', '.join(each)}]")
    modified = calls("Truncated", plain, value, value) | calls("Mixture", st.just("[.5, .5]"), pair)
    return st.sampled_from([plain, plain, modified]).flatmap(lambda one: one)


PIECES = [
    *"a b x y 1 0 .5 1e999 ~ = == ( ) [ ] { } , : ; ... . * ** - ^ < ` ' # not and dot".split(),  # noqa: SIM905
    *["\n", " ", "'r'", "a[x]", "\x00", "é", "a ~ ", "Normal(", "exp(", "scale=", "1)"],
    *(f"{name}(" for name in arguments.SIGNATURES),
]
PRIORS = ["Beta(2, 2)", "Normal(0, 1)", "Gamma(2, 1)", "DiscreteUniform(1, 5)"]


def answered(prior, likelihood, y=1):
    """Whatever happens must be a refusal, or an answer that makes sense."""
    with contextlib.suppress(bf.BayesfoldError, bf.AccuracyWarning):
        belief = bf.Belief(prior, likelihood).update({"y": [y, 1], "x": [0.5, 2]})
        assert repr(belief)
        assert belief.accuracy.error <= 0.03
        assert not np.isnan(belief.summary()["median"].to_numpy().astype(float)).any()
        assert math.isfinite(belief.log_evidence)
        return True
    return False


def share_answered(examples, models):
    found = []

    @fuzz(examples)
    @given(models)
    def read(model):
        found.append(answered(*model))

    read()
    return np.mean(found)


@fuzz(400)
@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join) | st.text(max_size=20))
def test_any_text_is_read_or_refused(text):
    for prior in (text, f"a ~ {text}", f"a = {text}", f"a ~ Choice({text})"):
        answered(prior, "y ~ Normal(a, 1)")
    answered("a ~ Choice([1, 2])", f"y ~ {text}")
    with contextlib.suppress(bf.BayesfoldError):
        bf.Belief("a ~ Choice([1, 2])")[text].mean()


def test_any_prior_is_answered_or_refused():
    priors = distributions(expressions("2", "3")).map("a ~ {}".format)
    assert share_answered(120, st.tuples(priors, st.just("y ~ Cauchy(a, 1)"))) > 0.3


def test_any_likelihood_is_answered_or_refused():
    priors = st.sampled_from(PRIORS).map("a ~ {}".format)
    likelihoods = distributions(expressions("a", "x")).map("y ~ {}".format)
    assert share_answered(200, st.tuples(priors, likelihoods, st.sampled_from([0, 0.5, 3]))) > 0.15
