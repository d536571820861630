"""One battery over every family, against SciPy in the bulk and mpmath far out."""

import math

import mpmath as mp
import numpy as np
import pytest
from family_oracles import ORACLES, Numerical
from scipy import stats

import bayesfold as bf
from bayesfold.model.distributions import FAMILIES

IMPROPER = {"Flat", "HalfFlat"}
LEVELS = np.array([1e-6, 0.013, 0.27, 0.51, 0.83, 0.991, 1 - 1e-6])


CASES = [(name, each) for name, oracle in ORACLES.items() for each in oracle.arguments]
every_case = pytest.mark.parametrize(("name", "arguments"), CASES, ids=str)
every_family = pytest.mark.parametrize("name", ORACLES)


def spelled(name, arguments):
    return f"{name}({', '.join(map(repr, arguments))})"


def is_discrete(oracle):
    return hasattr(oracle, "logpmf")


def log_density(oracle, x):
    return oracle.logpmf(x) if is_discrete(oracle) else oracle.logpdf(x)


def evidence(likelihood, **row):
    return bf.Belief("", likelihood).update(row).log_evidence


def assert_same_distribution(found, oracle, error):
    x = oracle.ppf(LEVELS)
    density = found.pmf(x) if is_discrete(oracle) else found.pdf(x)
    assert density == pytest.approx(np.exp(log_density(oracle, x)), rel=max(100 * error, 1e-7))
    for ours, theirs in [(found.cdf(x), oracle.cdf(x)), (found.sf(x), oracle.sf(x))]:
        assert ours == pytest.approx(theirs, abs=max(error, 1e-9))
        assert ours == pytest.approx(theirs, rel=0.01, abs=1e-15)
    unit = math.sqrt(oracle.var()) if np.isfinite(oracle.var()) else (x[-2] - x[1]) / 3.29
    assert found.ppf(LEVELS[2:-2]) == pytest.approx(x[2:-2], abs=max(error, 1e-9) * unit)
    assert oracle.cdf(found.ppf(1e-6)) == pytest.approx(oracle.cdf(x[0]), rel=0.01)
    for ours, theirs in [(found.mean(), oracle.mean()), (found.std(), math.sqrt(oracle.var()))]:
        if np.isfinite(theirs):
            assert ours == pytest.approx(theirs, abs=max(error, 1e-9) * unit)
        else:
            assert not np.isfinite(ours)


def test_every_family_has_an_oracle():
    assert set(FAMILIES) == set(ORACLES) | IMPROPER


@every_case
def test_as_a_prior(name, arguments):
    belief = bf.Belief(f"x ~ {spelled(name, arguments)}")
    assert belief.accuracy.method in ("exact", "quadrature")
    assert belief.accuracy.error <= 1e-4
    assert_same_distribution(belief["x"], ORACLES[name].scipy(*arguments), belief.accuracy.error)


@every_case
def test_as_a_prediction(name, arguments):
    found = bf.Belief("", f"y ~ {spelled(name, arguments)}").predict()
    assert_same_distribution(found, ORACLES[name].scipy(*arguments), 1e-9)


@every_case
def test_as_a_likelihood_with_arguments_by_position_and_from_columns(name, arguments):
    oracle = ORACLES[name].scipy(*arguments)
    y = oracle.ppf(LEVELS)
    expected = pytest.approx(log_density(oracle, y).sum(), abs=1e-8)
    assert evidence(f"y ~ {spelled(name, arguments)}", y=y) == expected
    keys = list(FAMILIES[name].arguments)
    columns = {key: np.full(len(y), value) for key, value in zip(keys, arguments, strict=True)}
    named = ", ".join(f"{key}={key}" for key in reversed(keys))
    assert evidence(f"y ~ {name}({named})", y=y, **columns) == expected


@every_family
def test_as_a_likelihood_with_each_argument_unknown(name):
    arguments = ORACLES[name].arguments[0]
    y = ORACLES[name].scipy(*arguments).ppf(LEVELS[1:-1])
    for position, allowed in enumerate(FAMILIES[name].arguments.values()):
        value = arguments[position]
        values = [value, value + 1 if allowed.whole else value * 1.01]
        before, after = arguments[:position], arguments[position + 1 :]
        logs = [log_density(ORACLES[name].scipy(*before, v, *after), y).sum() for v in values]
        text = ", ".join([*map(str, before), "t", *map(str, after)])
        belief = bf.Belief(f"t ~ Choice({values})", f"y ~ {name}({text})").update(y)
        assert belief.accuracy.method == "exact"
        assert belief.log_evidence == pytest.approx(np.logaddexp(*logs) - math.log(2), abs=1e-8)
        chance = math.exp(logs[0] - np.logaddexp(*logs))
        assert belief["t"].pmf(value) == pytest.approx(chance, abs=1e-8)


@every_family
@pytest.mark.parametrize("side", ["left", "right"])
def test_tails_far_out(name, side):
    oracle = ORACLES[name]
    x, tail = (oracle.far[0], oracle.below) if side == "left" else (oracle.far[1], oracle.above)
    with mp.workdps(40):
        expected = float(mp.log(tail(mp.mpf(x), *map(mp.mpf, oracle.arguments[0]))))
    text = f"y ~ Censored({spelled(name, oracle.arguments[0])}, {side}=flag)"
    assert evidence(text, y=x, flag=1) == pytest.approx(expected, rel=1e-9, abs=1e-9)


@every_family
def test_values_outside_the_support_are_refused_by_name(name):
    arguments = ORACLES[name].arguments[0]
    oracle = ORACLES[name].scipy(*arguments)
    low, high = oracle.support()
    inside = oracle.ppf(0.5)
    belief = bf.Belief("", f"height ~ {spelled(name, arguments)}")
    for value in [low - 1, high + 1, *[inside + 0.5] * is_discrete(oracle)]:
        for data in ([inside, value], value):
            with pytest.raises(bf.DataError, match="height") as refusal:
                belief.update(data)
            assert not np.isfinite(value) or name in str(refusal.value)


@every_family
def test_invalid_arguments_are_refused_by_name(name):
    arguments = ORACLES[name].arguments[0]
    for position, (key, allowed) in enumerate(FAMILIES[name].arguments.items()):
        invalid = ["inf", "0 / 0", *["-1"] * (allowed.low.value == 0), *["1.5"] * allowed.whole]
        for value in invalid:
            text = ", ".join(value if n == position else str(a) for n, a in enumerate(arguments))
            with pytest.raises(bf.ModelError, match=f"line 1.*{name}'s {key}"):
                bf.Belief(f"x ~ {name}({text})")


@pytest.mark.parametrize(
    ("prior", "likelihood", "oracle"),
    [
        ("Flat()", "Normal(t, 2)", stats.norm(2, 2 / math.sqrt(3))),
        ("HalfFlat()", "Exponential(t)", stats.gamma(4, 0, 1 / 6)),
    ],
)
def test_improper_families(prior, likelihood, oracle):
    before = bf.Belief(f"t ~ {prior}", f"y ~ {likelihood}")
    with pytest.raises(bf.InferenceError, match="improper"):
        before["t"].mean()
    after = before.update([1, 2, 3])
    assert_same_distribution(after["t"], oracle, after.accuracy.error)
    with pytest.raises(bf.InferenceError, match="improper"):
        _ = after.log_evidence


def listed(values, weights):
    return stats.rv_discrete(values=(values, np.divide(weights, np.sum(weights))))()


def blended(weights, parts):
    whole = stats.Mixture(parts, weights=weights)
    found = Numerical(whole.logpdf, whole.cdf, whole.icdf, whole.support(), whole.variance())
    found.mean = whole.mean
    return found


def far_normal(low, high):
    """SciPy's own variance loses digits this far out."""
    whole = stats.truncnorm(low, high)
    with mp.workdps(30):
        cuts = mp.linspace(low - high, 0, 9)
        m = [mp.quad(lambda t, k=k: t**k * mp.exp(-t * (high + t / 2)), cuts) for k in range(3)]
    variance = float(m[2] / m[0] - (m[1] / m[0]) ** 2)
    found = Numerical(whole.logpdf, whole.cdf, whole.ppf, (low, high), variance)
    found.mean = lambda: float(high + m[1] / m[0])
    return found


COUNTS = np.arange(80)
MODIFIED = {
    "Truncated(Normal(1, 2), -1, 2)": stats.truncnorm(-1, 0.5, 1, 2),
    "Truncated(Normal(0, 1), low=12)": stats.truncnorm(12, np.inf),
    "Truncated(Normal(0, 1), -41, -40)": far_normal(-41, -40),
    "Truncated(Truncated(Normal(0, 1), -1, 3), -2, 1)": stats.truncnorm(-1, 1),
    "Truncated(Exponential(2), high=1)": stats.truncexpon(2, 0, 0.5),
    "Truncated(Cauchy(0, 3), 0, inf)": stats.halfcauchy(0, 3),
    "Truncated(Poisson(3), 1)": listed(COUNTS[1:], stats.poisson(3).pmf(COUNTS[1:])),
    "Truncated(Binomial(20, 0.3), 2.5, 8)": listed(
        COUNTS[3:9], stats.binom(20, 0.3).pmf(COUNTS[3:9])
    ),
    "Truncated(Choice([1, 2, 5, 9]), 2, 6)": listed([2, 5], [1, 1]),
    "Mixture([0.3, 0.7], [Normal(-2, 1), Normal(3, 0.5)])": blended(
        [0.3, 0.7], [stats.Normal(mu=-2, sigma=1), stats.Normal(mu=3, sigma=0.5)]
    ),
    "Mixture([0.4, 0.6], [Uniform(0, 1), Uniform(3, 7)])": blended(
        [0.4, 0.6], [stats.Uniform(a=0, b=1), stats.Uniform(a=3, b=7)]
    ),
    "Mixture([0.2, 0.8], [Choice([0]), Poisson(4)])": listed(
        COUNTS, 0.2 * (COUNTS == 0) + 0.8 * stats.poisson(4).pmf(COUNTS)
    ),
    "Choice([5, -1, 2], [1, 2, 4])": listed([-1, 2, 5], [2, 4, 1]),
    "Choice([0.5, 0.25, 0.5])": listed([0.25, 0.5], [1, 2]),
    "Sliced(Beta(2, 1), 0, 1, 4)": listed([0.125, 0.375, 0.625, 0.875], [1, 3, 5, 7]),
    "Density(x, 0, 1)": stats.beta(2, 1),
    "Density(x**2 * exp(-x), low=0)": stats.gamma(3),
    "Density(exp(-abs(x - 4)))": stats.laplace(4),
    "Density(1 / sqrt(x), 0, 1)": stats.beta(0.5, 1),
    "Gamma(3, scale=2)": stats.gamma(3, 0, 2),
    "Exponential(scale=4)": stats.expon(0, 4),
}


@pytest.mark.parametrize("text", MODIFIED)
def test_modifiers_as_priors(text):
    belief = bf.Belief(f"x ~ {text}")
    assert_same_distribution(belief["x"], MODIFIED[text], belief.accuracy.error)


@pytest.mark.parametrize("text", MODIFIED)
def test_modifiers_as_likelihoods(text):
    oracle, belief = MODIFIED[text], bf.Belief("", f"x ~ {text}")
    x = oracle.ppf(LEVELS)
    assert belief.update(x).log_evidence == pytest.approx(log_density(oracle, x).sum(), abs=1e-8)
    assert_same_distribution(belief.predict(), oracle, 1e-9)
    with pytest.raises(bf.DataError, match="x"):
        belief.update([oracle.support()[0] - 1])


def test_censoring_in_each_coding():
    oracle, y = stats.gamma(2, 0, 0.5), [0.5, 1.5, 2.5]
    expected = pytest.approx(oracle.logcdf(0.5) + oracle.logpdf(1.5) + oracle.logsf(2.5))
    text = "y ~ Censored(Gamma(2, 2), {}=a, left=b)"
    assert evidence(text.format("right"), y=y, a=[0, 0, 1], b=[1, 0, 0]) == expected
    assert evidence(text.format("observed"), y=y, a=[0, 1, 0], b=[1, 0, 0]) == expected
    for a, b in [(2, 0), (1, 1), (0.5, 0)]:
        with pytest.raises(bf.DataError, match="flag"):
            evidence(text.format("right"), y=1, a=a, b=b)


def test_categorical_with_fixed_probabilities():
    text = 'y ~ Categorical({"red": 0.2, "dark blue": 0.8})'
    assert evidence(text, y=["red", "dark blue", "red"]) == pytest.approx(math.log(0.032))
    with pytest.raises(bf.DataError, match=r"row 2.*green"):
        evidence(text, y=["red", "green"])
