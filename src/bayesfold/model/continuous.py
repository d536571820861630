"""The continuous families."""

import math
from typing import Any

import numpy as np
from scipy import special

from bayesfold.model.expression import ZERO, Expr, apply, call, number
from bayesfold.model.family import Family
from bayesfold.model.functions import (
    exp,
    expm1,
    lgamma,
    log,
    log1m,
    log1mexp,
    log1p,
    log_phi,
    log_rising,
    softplus,
    square,
    where,
)
from bayesfold.model.special import (
    betainc,
    betaincc,
    betaincinv,
    gammainc,
    gammaincc,
    gammainccinv,
    gammaincinv,
    stdtr,
    stdtrit,
)
from bayesfold.model.special_derivatives import Differenced, with_partial
from bayesfold.model.supports import NON_NEGATIVE, OPEN_UNIT, POSITIVE, REAL, Support
from bayesfold.model.tails import LogTail, von_mises_mass

LOG_2, LOG_PI = math.log(2), math.log(math.pi)
INF, NAN = math.inf, math.nan


def normal(x: Expr, mu: Expr, sigma: Expr) -> Expr:
    # The sign stays outside: where sigma is a column, 1 / sigma ** 2 is the row's weight.
    squared = apply("residual", x - mu) * (1 / square(sigma))
    return -0.5 * squared - log(sigma) - (LOG_2 + LOG_PI) / 2


def student(x: Expr, nu: Expr, mu: Expr, sigma: Expr) -> Expr:
    constant = log_rising(nu / 2, 0.5) - (log(nu) + LOG_PI) / 2 - log(sigma)
    return constant - (nu + 1) / 2 * log1p(square(x - mu) * (1 / (nu * square(sigma))))


def gamma(x: Expr, shape: Expr, rate: Expr) -> Expr:
    return shape * log(rate) - lgamma(shape) + (shape - 1) * log(x) - rate * x


def beta(x: Expr, a: Expr, b: Expr) -> Expr:
    return (a - 1) * log(x) + (b - 1) * log1m(x) + log_rising(a, b) - lgamma(b)


def _standard_student(x: Expr, nu: Expr) -> Expr:
    return student(x, nu, ZERO, number(1))


def _standard_gamma(x: Expr, shape: Expr) -> Expr:
    return gamma(x, shape, number(1))


def _student_cdf(x: Any, nu: Any) -> Any:
    return stdtr(nu, x)


def _gamma_cdf(x: Any, shape: Any) -> Any:
    return gammainc(shape, x)


def _gamma_sf(x: Any, shape: Any) -> Any:
    return gammaincc(shape, x)


def _beta_cdf(x: Any, a: Any, b: Any) -> Any:
    return betainc(a, b, x)


STUDENT_CDF = LogTail(_student_cdf, _standard_student, -1)
GAMMA_CDF, GAMMA_SF = (
    LogTail(_gamma_cdf, _standard_gamma, -1),
    LogTail(_gamma_sf, _standard_gamma, 1),
)
BETA_CDF = LogTail(_beta_cdf, beta, -1)


def _beta_log_sf_partial(position: int, *arguments: Expr) -> Expr:
    if position:
        return Differenced(_beta_log_sf).partial(position, *arguments)
    return -exp(beta(*arguments) - call(_beta_log_sf, *arguments))


@with_partial(_beta_log_sf_partial)
def _beta_log_sf(x: Any, a: Any, b: Any) -> Any:
    direct = betaincc(a, b, x)
    return (
        np.log(direct)
        if np.all(direct > 1e-280)
        else np.where(direct > 1e-280, np.log(direct), BETA_CDF(1 - x, b, a))
    )


@with_partial(lambda _, z: where(z < 0, 1, exp(-z) / (2 - exp(-z))))
def _laplace_log_cdf(z: Any) -> Any:
    return np.where(z < 0, z - LOG_2, np.log1p(-np.exp(-z) / 2))


def _log_weibull_hazard(x: Expr, shape: Expr, scale: Expr) -> Expr:
    return shape * (log(x) - log(scale))


def log1mexp_exp(x: Expr) -> Expr:
    """log(1 - exp(-exp(x))), which is x itself once exp(x) underflows."""
    return call(_log_cloglog, x)


@with_partial(lambda _, x: exp(x - exp(x) - log1mexp_exp(x)))
def _log_cloglog(x: Any) -> Any:
    chance = -np.expm1(-np.exp(x))
    return np.where(x < -40, x, np.log(chance))


def _student_variance(nu: Expr, sigma: Expr) -> Expr:
    return where(nu > 2, square(sigma) * nu / (nu - 2), INF)


def _half_student_mean(nu: Expr, sigma: Expr) -> Expr:
    ratio = exp(log_rising(nu / 2, 0.5) + (log(nu) - LOG_PI) / 2)
    return where(nu > 1, 2 * sigma * ratio / (nu - 1), INF)


def _log_uniform_mean(low: Expr, high: Expr) -> Expr:
    return (high - low) / log(high / low)


LOCATION_SCALE = {"loc": REAL, "scale": POSITIVE}

CONTINUOUS = [
    Family(
        "Normal",
        {"mu": REAL, "sigma": POSITIVE},
        REAL,
        normal,
        log_cdf=lambda x, mu, sigma: log_phi((x - mu) / sigma),
        log_sf=lambda x, mu, sigma: log_phi((mu - x) / sigma),
        quantile=lambda q, mu, sigma: mu + sigma * call(special.ndtri, q),
        mean=lambda mu, sigma: mu,
        variance=lambda mu, sigma: square(sigma),
    ),
    Family(
        "StudentT",
        {"nu": POSITIVE, "mu": REAL, "sigma": POSITIVE},
        REAL,
        student,
        log_cdf=lambda x, nu, mu, sigma: call(STUDENT_CDF, (x - mu) / sigma, nu),
        log_sf=lambda x, nu, mu, sigma: call(STUDENT_CDF, (mu - x) / sigma, nu),
        quantile=lambda q, nu, mu, sigma: mu + sigma * call(stdtrit, nu, q),
        mean=lambda nu, mu, sigma: where(nu > 1, mu, NAN),
        variance=lambda nu, mu, sigma: _student_variance(nu, sigma),
        draw=lambda rng, nu, mu, sigma: mu + sigma * rng.standard_t(nu),
    ),
    Family(
        "Cauchy",
        LOCATION_SCALE,
        REAL,
        lambda x, loc, scale: -log1p(square((x - loc) / scale)) - log(scale) - LOG_PI,
        log_cdf=lambda x, loc, scale: log(call(np.arctan2, scale, loc - x)) - LOG_PI,
        log_sf=lambda x, loc, scale: log(call(np.arctan2, scale, x - loc)) - LOG_PI,
        quantile=lambda q, loc, scale: loc - scale / call(np.tan, math.pi * q),
        mean=lambda loc, scale: NAN,
        variance=lambda loc, scale: INF,
    ),
    Family(
        "Laplace",
        LOCATION_SCALE,
        REAL,
        lambda x, loc, scale: -apply("abs", x - loc) / scale - log(scale) - LOG_2,
        log_cdf=lambda x, loc, scale: call(_laplace_log_cdf, (x - loc) / scale),
        log_sf=lambda x, loc, scale: call(_laplace_log_cdf, (loc - x) / scale),
        quantile=lambda q, loc, scale: loc + scale * where(q < 0.5, log(2 * q), -log(2 - 2 * q)),
        mean=lambda loc, scale: loc,
        variance=lambda loc, scale: 2 * square(scale),
    ),
    Family(
        "Logistic",
        LOCATION_SCALE,
        REAL,
        lambda x, loc, scale: (x - loc) / scale - 2 * softplus((x - loc) / scale) - log(scale),
        log_cdf=lambda x, loc, scale: -softplus((loc - x) / scale),
        log_sf=lambda x, loc, scale: -softplus((x - loc) / scale),
        quantile=lambda q, loc, scale: loc + scale * apply("logit", q),
        mean=lambda loc, scale: loc,
        variance=lambda loc, scale: square(math.pi * scale) / 3,
    ),
    Family(
        "Gumbel",
        LOCATION_SCALE,
        REAL,
        lambda x, loc, scale: (loc - x) / scale - exp((loc - x) / scale) - log(scale),
        log_cdf=lambda x, loc, scale: -exp((loc - x) / scale),
        log_sf=lambda x, loc, scale: log1mexp_exp((loc - x) / scale),
        quantile=lambda q, loc, scale: loc - scale * log(-log(q)),
        mean=lambda loc, scale: loc + np.euler_gamma * scale,
        variance=lambda loc, scale: square(math.pi * scale) / 6,
    ),
    Family("Flat", {}, REAL, lambda x: ZERO),
    Family(
        "HalfNormal",
        {"sigma": POSITIVE},
        NON_NEGATIVE,
        lambda x, sigma: square(x) * (-0.5 / square(sigma)) - log(sigma) + (LOG_2 - LOG_PI) / 2,
        log_cdf=lambda x, sigma: log(call(special.erf, x / sigma / math.sqrt(2))),
        log_sf=lambda x, sigma: log_phi(-x / sigma) + LOG_2,
        quantile=lambda q, sigma: math.sqrt(2) * sigma * call(special.erfinv, q),
        mean=lambda sigma: math.sqrt(2 / math.pi) * sigma,
        variance=lambda sigma: (1 - 2 / math.pi) * square(sigma),
    ),
    Family(
        "HalfStudentT",
        {"nu": POSITIVE, "sigma": POSITIVE},
        NON_NEGATIVE,
        lambda x, nu, sigma: student(x, nu, ZERO, sigma) + LOG_2,
        log_cdf=lambda x, nu, sigma: call(BETA_CDF, 1 / (1 + nu * square(sigma / x)), 0.5, nu / 2),
        log_sf=lambda x, nu, sigma: call(STUDENT_CDF, -x / sigma, nu) + LOG_2,
        quantile=lambda q, nu, sigma: -sigma * call(stdtrit, nu, (1 - q) / 2),
        mean=_half_student_mean,
        variance=lambda nu, sigma: where(
            nu > 2, _student_variance(nu, sigma) - square(_half_student_mean(nu, sigma)), INF
        ),
        draw=lambda rng, nu, sigma: sigma * abs(rng.standard_t(nu)),
    ),
    Family(
        "HalfCauchy",
        {"scale": POSITIVE},
        NON_NEGATIVE,
        lambda x, scale: -log1p(square(x / scale)) - log(scale) + (LOG_2 - LOG_PI),
        log_cdf=lambda x, scale: log(apply("arctan", x / scale)) + (LOG_2 - LOG_PI),
        log_sf=lambda x, scale: log(apply("arctan", scale / x)) + (LOG_2 - LOG_PI),
        quantile=lambda q, scale: scale * call(np.tan, math.pi / 2 * q),
        mean=lambda scale: INF,
        variance=lambda scale: INF,
    ),
    Family(
        "LogNormal",
        {"mu": REAL, "sigma": POSITIVE},
        POSITIVE,
        lambda x, mu, sigma: normal(log(x), mu, sigma) - log(x),
        log_cdf=lambda x, mu, sigma: log_phi((log(x) - mu) / sigma),
        log_sf=lambda x, mu, sigma: log_phi((mu - log(x)) / sigma),
        quantile=lambda q, mu, sigma: exp(mu + sigma * call(special.ndtri, q)),
        mean=lambda mu, sigma: exp(mu + square(sigma) / 2),
        variance=lambda mu, sigma: expm1(square(sigma)) * exp(2 * mu + square(sigma)),
    ),
    Family(
        "Exponential",
        {"rate": POSITIVE},
        NON_NEGATIVE,
        lambda x, rate: log(rate) - rate * x,
        log_cdf=lambda x, rate: log1mexp(-rate * x),
        log_sf=lambda x, rate: -rate * x,
        quantile=lambda q, rate: -log1m(q) / rate,
        mean=lambda rate: 1 / rate,
        variance=lambda rate: 1 / square(rate),
    ),
    Family(
        "Gamma",
        {"shape": POSITIVE, "rate": POSITIVE},
        POSITIVE,
        gamma,
        log_cdf=lambda x, shape, rate: call(GAMMA_CDF, rate * x, shape),
        log_sf=lambda x, shape, rate: call(GAMMA_SF, rate * x, shape),
        quantile=lambda q, shape, rate: call(gammaincinv, shape, q) / rate,
        mean=lambda shape, rate: shape / rate,
        variance=lambda shape, rate: shape / square(rate),
        draw=lambda rng, shape, rate: rng.gamma(shape) / rate,
    ),
    Family(
        "InverseGamma",
        {"shape": POSITIVE, "scale": POSITIVE},
        POSITIVE,
        lambda x, shape, scale: (
            shape * log(scale) - lgamma(shape) - (shape + 1) * log(x) - scale / x
        ),
        log_cdf=lambda x, shape, scale: call(GAMMA_SF, scale / x, shape),
        log_sf=lambda x, shape, scale: call(GAMMA_CDF, scale / x, shape),
        quantile=lambda q, shape, scale: scale / call(gammainccinv, shape, q),
        mean=lambda shape, scale: where(shape > 1, scale / (shape - 1), INF),
        variance=lambda shape, scale: where(
            shape > 2, square(scale / (shape - 1)) / (shape - 2), INF
        ),
        draw=lambda rng, shape, scale: scale / rng.gamma(shape),
    ),
    Family(
        "Weibull",
        {"shape": POSITIVE, "scale": POSITIVE},
        POSITIVE,
        lambda x, shape, scale: (
            log(shape)
            - log(x)
            + _log_weibull_hazard(x, shape, scale)
            - exp(_log_weibull_hazard(x, shape, scale))
        ),
        log_cdf=lambda x, shape, scale: log1mexp_exp(_log_weibull_hazard(x, shape, scale)),
        log_sf=lambda x, shape, scale: -exp(_log_weibull_hazard(x, shape, scale)),
        quantile=lambda q, shape, scale: scale * (-log1m(q)) ** (1 / shape),
        mean=lambda shape, scale: scale * exp(lgamma(1 + 1 / shape)),
        variance=lambda shape, scale: (
            square(scale)
            * exp(lgamma(1 + 2 / shape))
            * -expm1(2 * lgamma(1 + 1 / shape) - lgamma(1 + 2 / shape))
        ),
    ),
    Family(
        "Pareto",
        {"shape": POSITIVE, "minimum": POSITIVE},
        lambda shape, minimum: Support(minimum),
        lambda x, shape, minimum: log(shape) + shape * log(minimum) - (shape + 1) * log(x),
        log_cdf=lambda x, shape, minimum: log1mexp(shape * log(minimum / x)),
        log_sf=lambda x, shape, minimum: shape * log(minimum / x),
        quantile=lambda q, shape, minimum: minimum * exp(-log1m(q) / shape),
        mean=lambda shape, minimum: where(shape > 1, shape * minimum / (shape - 1), INF),
        variance=lambda shape, minimum: where(
            shape > 2, square(minimum / (shape - 1)) * shape / (shape - 2), INF
        ),
    ),
    Family("HalfFlat", {}, POSITIVE, lambda x: ZERO),
    Family(
        "Beta",
        {"a": POSITIVE, "b": POSITIVE},
        OPEN_UNIT,
        beta,
        log_cdf=lambda x, a, b: call(BETA_CDF, x, a, b),
        log_sf=lambda x, a, b: call(_beta_log_sf, x, a, b),
        quantile=lambda q, a, b: call(betaincinv, a, b, q),
        mean=lambda a, b: a / (a + b),
        variance=lambda a, b: a * b / (square(a + b) * (a + b + 1)),
        draw=lambda rng, a, b: rng.beta(a, b),
    ),
    Family(
        "Uniform",
        {"low": REAL, "high": REAL},
        Support,
        lambda x, low, high: -log(high - low),
        log_cdf=lambda x, low, high: log((x - low) / (high - low)),
        log_sf=lambda x, low, high: log((high - x) / (high - low)),
        quantile=lambda q, low, high: low + q * (high - low),
        mean=lambda low, high: (low + high) / 2,
        variance=lambda low, high: square(high - low) / 12,
    ),
    Family(
        "LogUniform",
        {"low": POSITIVE, "high": POSITIVE},
        Support,
        lambda x, low, high: -log(x) - log(log(high / low)),
        log_cdf=lambda x, low, high: log(log(x / low) / log(high / low)),
        log_sf=lambda x, low, high: log(log(high / x) / log(high / low)),
        quantile=lambda q, low, high: low * (high / low) ** q,
        mean=_log_uniform_mean,
        variance=lambda low, high: (
            _log_uniform_mean(low, high) * ((low + high) / 2 - _log_uniform_mean(low, high))
        ),
    ),
    Family(
        "VonMises",
        {"mu": REAL, "kappa": NON_NEGATIVE},
        Support(number(-math.pi), number(math.pi)),
        lambda x, mu, kappa: (
            kappa * apply("cos", mu) * apply("cos", x)
            + kappa * apply("sin", mu) * apply("sin", x)
            - (kappa + log(call(special.i0e, kappa)) + (LOG_2 + LOG_PI))
        ),
        log_cdf=lambda x, mu, kappa: log(call(von_mises_mass, -math.pi, x, mu, kappa)),
        log_sf=lambda x, mu, kappa: log(call(von_mises_mass, x, math.pi, mu, kappa)),
        draw=lambda rng, mu, kappa: rng.vonmises(mu, kappa),
    ),
]
