"""What SciPy and mpmath say of each family."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import mpmath as mp
from scipy import stats


@dataclass(frozen=True)
class Oracle:
    """`below` and `above` are P(X < x) and P(X > x) in mpmath, and `far` is where to try them."""

    scipy: Callable[..., Any]
    arguments: list[tuple[float, ...]]
    below: Callable[..., Any]
    above: Callable[..., Any]
    far: tuple[float, float]  # for the first of `arguments`


def beta_below(x, a, b):
    return mp.betainc(a, b, 0, x, regularized=True)


def gamma_below(x, shape):
    return mp.gammainc(shape, 0, x, regularized=True)


def gamma_above(x, shape):
    return mp.gammainc(shape, x, mp.inf, regularized=True)


def student_beyond(z, nu):
    return beta_below(nu / (nu + z * z), nu / 2, 0.5) / 2


def von_mises(low, high, mu, kappa):
    cuts = mp.linspace(low, high, 20)
    mass = mp.quad(lambda t: mp.exp(kappa * mp.cos(t - mu)), cuts)
    return mass / (2 * mp.pi * mp.besseli(0, kappa))


def summed(mass, last):
    return (
        lambda x, *a: mp.fsum(mass(k, *a) for k in range(int(x))),
        lambda x, *a: mp.fsum(mass(k, *a) for k in range(int(x) + 1, int(last(*a)) + 1)),
    )


class Numerical:
    """SciPy's interface for a distribution whose moments SciPy lacks or takes on the circle."""

    def __init__(self, logpdf, cdf, ppf, ends, variance=None):
        self.logpdf, self.cdf, self.ppf, self.ends = logpdf, cdf, ppf, ends
        self.variance = variance

    def support(self):
        return self.ends

    def sf(self, x):
        return 1 - self.cdf(x)

    def _moment(self, power):
        return float(mp.quad(lambda x: x**power * math.exp(self.logpdf(float(x))), self.ends))

    def mean(self):
        return self._moment(1)

    def var(self):
        return self.variance or self._moment(2) - self.mean() ** 2


def half_student(nu, sigma):
    whole = stats.t(nu, 0, sigma)
    return Numerical(
        lambda x: whole.logpdf(x) + math.log(2),
        lambda x: 2 * whole.cdf(x) - 1,
        lambda q: whole.ppf((1 + q) / 2),
        (0, math.inf),
        math.inf if nu <= 2 else None,
    )


def on_the_circle(mu, kappa):
    whole = stats.vonmises(kappa, mu)
    start = whole.cdf(-math.pi)
    return Numerical(
        whole.logpdf,
        lambda x: whole.cdf(x) - start,
        lambda q: (whole.ppf((q + start) % 1) + math.pi) % (2 * math.pi) - math.pi,
        (-math.pi, math.pi),
    )


choose = mp.binomial
ORACLES = {
    "Normal": Oracle(
        stats.norm,
        [(1.5, 2), (-1e3, 1e-2)],
        lambda x, m, s: mp.ncdf((x - m) / s),
        lambda x, m, s: mp.ncdf((m - x) / s),
        (-300, 2e4),
    ),
    "StudentT": Oracle(
        stats.t,
        [(30, 1, 2), (1.5, -3, 0.5), (0.7, 0, 1), (1e6, 0, 1)],
        lambda x, n, m, s: student_beyond((x - m) / s, n),
        lambda x, n, m, s: student_beyond((x - m) / s, n),
        (-1e15, 1e40),
    ),
    "Cauchy": Oracle(
        stats.cauchy,
        [(1, 3)],
        lambda x, m, s: mp.atan2(s, m - x) / mp.pi,
        lambda x, m, s: mp.atan2(s, x - m) / mp.pi,
        (-1e30, 1e90),
    ),
    "Laplace": Oracle(
        stats.laplace,
        [(-1, 0.5)],
        lambda x, m, s: mp.exp((x - m) / s) / 2,
        lambda x, m, s: mp.exp((m - x) / s) / 2,
        (-900, 1e5),
    ),
    "Logistic": Oracle(
        stats.logistic,
        [(2, 0.7)],
        lambda x, m, s: mp.sigmoid((x - m) / s),
        lambda x, m, s: mp.sigmoid((m - x) / s),
        (-900, 1e5),
    ),
    "Gumbel": Oracle(
        stats.gumbel_r,
        [(1, 2)],
        lambda x, m, s: mp.exp(-mp.exp((m - x) / s)),
        lambda x, m, s: -mp.expm1(-mp.exp((m - x) / s)),
        (-20, 1e4),
    ),
    "GEV": Oracle(
        lambda m, s, xi: stats.genextreme(-xi, m, s),
        [(1, 2, 0.2), (50, 10, -0.3)],
        lambda x, m, s, xi: mp.exp(-((1 + xi * (x - m) / s) ** (-1 / xi))),
        lambda x, m, s, xi: -mp.expm1(-((1 + xi * (x - m) / s) ** (-1 / xi))),
        (-8, 1e40),
    ),
    "HalfNormal": Oracle(
        lambda s: stats.halfnorm(0, s),
        [(2.5,)],
        lambda x, s: mp.erf(x / s / mp.sqrt(2)),
        lambda x, s: mp.erfc(x / s / mp.sqrt(2)),
        (1e-200, 900),
    ),
    "HalfStudentT": Oracle(
        half_student,
        [(7, 2), (2, 0.5)],
        lambda x, n, s: beta_below(x * x / (x * x + n * s * s), 0.5, n / 2),
        lambda x, n, s: 2 * student_beyond(x / s, n),
        (1e-90, 1e60),
    ),
    "HalfCauchy": Oracle(
        lambda s: stats.halfcauchy(0, s),
        [(3,)],
        lambda x, s: 2 * mp.atan(x / s) / mp.pi,
        lambda x, s: 2 * mp.atan(s / x) / mp.pi,
        (1e-90, 1e90),
    ),
    "LogNormal": Oracle(
        lambda m, s: stats.lognorm(s, 0, math.exp(m)),
        [(0.5, 0.8), (-20, 3)],
        lambda x, m, s: mp.ncdf((mp.log(x) - m) / s),
        lambda x, m, s: mp.ncdf((m - mp.log(x)) / s),
        (1e-40, 1e40),
    ),
    "Exponential": Oracle(
        lambda r: stats.expon(0, 1 / r),
        [(2.5,), (1e-9,)],
        lambda x, r: -mp.expm1(-r * x),
        lambda x, r: mp.exp(-r * x),
        (1e-200, 1e5),
    ),
    "Gamma": Oracle(
        lambda a, r: stats.gamma(a, 0, 1 / r),
        [(30, 2), (0.3, 5), (1e4, 1)],
        lambda x, a, r: gamma_below(r * x, a),
        lambda x, a, r: gamma_above(r * x, a),
        (1e-20, 5e3),
    ),
    "InverseGamma": Oracle(
        lambda a, s: stats.invgamma(a, 0, s),
        [(12, 2), (1.5, 3), (0.6, 1)],
        lambda x, a, s: gamma_above(s / x, a),
        lambda x, a, s: gamma_below(s / x, a),
        (1e-4, 1e40),
    ),
    "Weibull": Oracle(
        lambda k, s: stats.weibull_min(k, 0, s),
        [(6, 3), (0.5, 2)],
        lambda x, k, s: -mp.expm1(-((x / s) ** k)),
        lambda x, k, s: mp.exp(-((x / s) ** k)),
        (1e-80, 40),
    ),
    "Pareto": Oracle(
        lambda a, m: stats.pareto(a, 0, m),
        [(5, 2), (1.5, 0.1), (0.8, 3)],
        lambda x, a, m: 1 - (m / x) ** a,
        lambda x, a, m: (m / x) ** a,
        (2 + 2**-20, 1e90),
    ),
    "Beta": Oracle(
        stats.beta,
        [(40, 90), (0.5, 2), (1, 1)],
        beta_below,
        lambda x, a, b: beta_below(1 - x, b, a),
        (1e-12, 1 - 2**-30),
    ),
    "Uniform": Oracle(
        lambda a, b: stats.uniform(a, b - a),
        [(-2, 5)],
        lambda x, a, b: (x - a) / (b - a),
        lambda x, a, b: (b - x) / (b - a),
        (-2 + 2**-40, 5 - 2**-40),
    ),
    "LogUniform": Oracle(
        stats.loguniform,
        [(0.125, 64), (1e-9, 1e9)],
        lambda x, a, b: mp.log(x / a) / mp.log(b / a),
        lambda x, a, b: mp.log(b / x) / mp.log(b / a),
        (0.125 + 2**-25, 64 - 2**-15),
    ),
    "VonMises": Oracle(
        on_the_circle,
        [(0.25, 45), (2.5, 1.5)],
        lambda x, m, k: von_mises(-mp.pi, x, m, k),
        lambda x, m, k: von_mises(x, mp.pi, m, k),
        (-2.5, 2.8),
    ),
    "Bernoulli": Oracle(
        stats.bernoulli, [(0.3,), (1e-12,)], lambda x, p: 1 - p, lambda x, p: p, (1, 0)
    ),
    "Binomial": Oracle(
        stats.binom,
        [(3000, 0.4), (7, 0.9), (1e5, 1e-4)],
        lambda x, n, p: beta_below(1 - p, n - x + 1, x),
        lambda x, n, p: beta_below(p, x + 1, n - x),
        (5, 2990),
    ),
    "Poisson": Oracle(
        stats.poisson,
        [(2000,), (0.3,)],
        lambda x, r: gamma_above(r, x),
        lambda x, r: gamma_below(r, x + 1),
        (20, 9000),
    ),
    "Geometric": Oracle(
        stats.geom,
        [(0.2,), (1e-5,)],
        lambda x, p: 1 - (1 - p) ** (x - 1),
        lambda x, p: (1 - p) ** x,
        (2, 1e6),
    ),
    "NegativeBinomial": Oracle(
        lambda m, s: stats.nbinom(s, s / (s + m)),
        [(5000, 600), (3, 0.4)],
        lambda x, m, s: beta_below(s / (s + m), s, x),
        lambda x, m, s: beta_below(m / (s + m), x + 1, s),
        (3, 30_000),
    ),
    "BetaBinomial": Oracle(
        stats.betabinom,
        [(1500, 900, 1100), (12, 0.5, 0.7)],
        *summed(
            lambda k, n, a, b: choose(n, k) * mp.beta(k + a, n - k + b) / mp.beta(a, b),
            lambda n, a, b: n,
        ),
        (3, 1495),
    ),
    "Hypergeometric": Oracle(
        stats.hypergeom,
        [(4000, 2000, 1200), (20, 15, 12)],
        *summed(
            lambda k, t, s, d: choose(s, k) * choose(t - s, d - k) / choose(t, d),
            lambda t, s, d: d,
        ),
        (3, 1195),
    ),
    "DiscreteUniform": Oracle(
        lambda a, b: stats.randint(a, b + 1),
        [(-3, 9), (4, 5)],
        lambda x, a, b: (x - a) / (b - a + 1),
        lambda x, a, b: (b - x) / (b - a + 1),
        (-2, 8),
    ),
}
