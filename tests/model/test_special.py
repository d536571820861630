"""Every special function that we rely on, against mpmath."""

import mpmath as mp
import numpy as np
import pytest
from scipy import special as theirs
from scipy import stats

import bayesfold as bf
from bayesfold.model import special
from bayesfold.model.operations import KERNELS

SCORES = (-30, -5, -0.3, 4.6, 25)


@pytest.fixture(autouse=True)
def digits():
    with mp.workdps(35), np.errstate(all="ignore"):
        yield


def close(expected, error=1e-8):
    return pytest.approx(np.array(expected, dtype=float), rel=error, abs=1e-290)


def both_tails(log_density, u, slope, curvature):
    """The masses below and above `u`, of a log-concave density on the whole line."""
    side, top = -1 if slope > 0 else 1, log_density(u)
    cuts = [0, 1 / (abs(slope) + mp.sqrt(curvature) + 1)]
    while log_density(u + side * cuts[-1]) > top - 40:
        cuts.append(3 * cuts[-1])
    relative = mp.quad(
        lambda t: mp.exp(log_density(u + side * t) - top),
        cuts,
        method="gauss-legendre",
        maxdegree=3,
    )
    outer = mp.exp(top) * relative
    return [outer, 1 - outer][::-side]


def gamma_tails(a, x):
    a, x = mp.mpf(a), mp.mpf(x)
    constant = mp.loggamma(a)
    return both_tails(lambda u: a * u - mp.exp(u) - constant, mp.log(x), a - x, x)


def beta_tails(a, b, x):
    a, b, x = map(mp.mpf, (a, b, x))
    constant = mp.loggamma(a) + mp.loggamma(b) - mp.loggamma(a + b)

    def log_density(u):
        return a * u - (a + b) * mp.log1p(mp.exp(u)) - constant

    return both_tails(log_density, mp.log(x / (1 - x)), a - (a + b) * x, (a + b) * x * (1 - x))


@pytest.mark.parametrize("a", [0.5, 30, 1e4, 100_001, 1e6, 1e9, 1e12])
def test_incomplete_gamma(a):
    x = a * np.exp(np.array(SCORES) * min(a**-0.5, 0.2))
    below, above = zip(*(gamma_tails(a, each) for each in x), strict=True)
    assert special.gammainc(a, x) == close(below)
    assert special.gammaincc(a, x) == close(above)


@pytest.mark.parametrize(
    ("a", "b"), [(0.5, 0.5), (3, 1e9), (1000, 9106), (1e8, 0.7), (1e9, 3e9), (1e11, 1e11)]
)
def test_incomplete_beta(a, b):
    x = theirs.expit(np.log(a / b) + np.array(SCORES) * min(np.sqrt(1 / a + 1 / b), 0.4))
    below, above = zip(*(beta_tails(a, b, each) for each in x), strict=True)
    assert special.betainc(a, b, x) == close(below)
    assert special.betaincc(a, b, x) == close(above)


@pytest.mark.parametrize("nu", [0.01, 1, 2.5, 30, 1e3])
def test_students_tail(nu):
    t = [1e-3, 1, 30, 1e8, 1e200]
    expected = [mp.betainc(nu / 2, 0.5, 0, nu / (nu + mp.mpf(each) ** 2), True) / 2 for each in t]
    assert special.stdtr(nu, -np.array(t)) == close(expected)


def assert_inverts(x, q, cdf, sf):
    """The true quantile lies within rounding of `x`, or its level is within 1e-8 of `q`."""
    x = np.clip(x, -1e308, 1e308)
    step = 1e-12 * np.abs(x) + 1e-300
    below, above = (
        np.where(q < 0.5, cdf(at) / q - 1, 1 - sf(at) / (1 - q)) for at in (x - step, x + step)
    )
    assert np.all((below < 1e-8) | (x == -1e308))
    assert np.all((above > -1e-8) | (x == 1e308))


def test_quantiles_invert_their_tails():
    rng = np.random.default_rng(0)
    a, b = 10 ** rng.uniform(-2, 11, (2, 3000))
    a[::10], b[1::10], a[2::10] = 1000, 1000, 2
    q = theirs.ndtr(rng.choice([1, 4, 15], 3000) * rng.normal(size=3000)).clip(1e-250, 1 - 1e-15)
    assert_inverts(
        special.betaincinv(a, b, q),
        q,
        lambda x: special.betainc(a, b, x.clip(0, 1)),
        lambda x: special.betaincc(a, b, x.clip(0, 1)),
    )
    below, above = (lambda x, f=f: f(a, x.clip(0)) for f in (special.gammainc, special.gammaincc))
    assert_inverts(special.gammaincinv(a, q), q, below, above)
    assert_inverts(-special.gammainccinv(a, q), q, lambda x: above(-x), lambda x: below(-x))
    assert_inverts(
        special.stdtrit(a, q), q, lambda t: special.stdtr(a, t), lambda t: special.stdtr(a, -t)
    )


def test_quantiles_at_the_ends_and_of_invalid_arguments():
    assert list(special.stdtrit(3, np.array([0, 0.5, 1]))) == close([-np.inf, 0, np.inf])
    assert list(special.gammainccinv(3, np.array([0, 1]))) == [np.inf, 0]
    assert np.isnan(special.betaincinv(np.array([-1, np.nan, 2]), 2, [0.5, 0.5, np.nan])).all()


def powers(low, high):
    return 1.01 * np.logspace(low, high, 25)


@pytest.mark.parametrize(
    ("function", "oracle", "x"),
    [
        (theirs.ndtr, mp.ncdf, np.linspace(-36, 8, 25)),
        (theirs.log_ndtr, lambda x: mp.log(mp.ncdf(x)), [*-powers(-5, 12), *powers(-5, 0.8)]),
        (lambda q: mp.ncdf(theirs.ndtri(q)), mp.mpf, powers(-280, -0.1)),
        (lambda q: mp.log(mp.ncdf(theirs.ndtri_exp(q))), mp.mpf, -powers(-12, 12)),
        (theirs.erf, mp.erf, powers(-20, 1)),
        (theirs.erfinv, mp.erfinv, [*powers(-20, -0.1), *(1 - powers(-15, -1))]),
        (theirs.i0e, lambda x: mp.besseli(0, x) * mp.exp(-x), powers(-10, 15)),
        (KERNELS["lgamma"], mp.loggamma, [*powers(-300, 300), *powers(-1, 2)]),
        (KERNELS["gamma"], mp.gamma, [*powers(-10, 2.2), *-powers(-10, 2)[:-1]]),
        (KERNELS["logit"], lambda p: mp.log(p / (1 - p)), [1e-300, 0.3, 0.5001, 1 - 1e-15]),
    ],
    ids="ndtr log_ndtr ndtri ndtri_exp erf erfinv i0e gammaln gamma logit".split(),  # noqa: SIM905
)
def test_functions_that_are_used_as_they_come(function, oracle, x):
    assert [float(function(each)) for each in x] == close([oracle(mp.mpf(e)) for e in x], 1e-10)


@pytest.mark.parametrize("text", ["Beta(1000, 20_000)", "D", "F(1000, 20_000)"])
def test_a_beta_with_a_shape_of_1000(text):
    using = {"D": stats.beta(1000, 20_000), "F": stats.beta}
    levels = np.linspace(0.025, 0.975, 9)
    found = bf.Belief(f"p ~ {text}", using=using)["p"].ppf(levels)
    assert levels == close([beta_tails(1000, 20_000, x)[0] for x in found], 1e-5)


def test_far_tails_of_a_huge_count():
    rate, count = 1e8, 1e8 + 5e4
    assert bf.Belief("", f"y ~ Poisson({rate})").predict().sf(count) == close(
        gamma_tails(count + 1, rate)[0]
    )
    point = bf.Belief("x ~ Gamma(1e8, 1)")["x"].ppf(1e-7)
    assert close(gamma_tails(1e8, point)[0]) == 1e-7
