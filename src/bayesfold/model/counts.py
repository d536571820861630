"""The families over whole numbers."""

from typing import Any

import numpy as np

from bayesfold.model.expression import ONE, ZERO, Expr, Operand, call
from bayesfold.model.family import Family
from bayesfold.model.functions import (
    floor,
    lgamma,
    log,
    log1m,
    log1mexp,
    log1p,
    log_choose,
    log_rising,
    maximum,
    minimum,
    square,
    times,
)
from bayesfold.model.special import betainc, betaincc, pdtr, pdtrc
from bayesfold.model.supports import (
    COUNT,
    FLAG,
    NON_NEGATIVE,
    POSITIVE,
    PROBABILITY,
    WHOLE,
    Support,
)
from bayesfold.model.tails import LogSum, LogTail


def binomial(x: Expr, n: Expr, p: Expr) -> Expr:
    return log_choose(n, x) + times(x, log(p)) + times(n - x, log1m(p))


def poisson(x: Expr, rate: Expr) -> Expr:
    return times(x, log(rate)) - rate - lgamma(x + 1)


def negative_binomial(x: Expr, mean: Expr, size: Expr) -> Expr:
    arrangements = log_rising(size, x) - lgamma(x + 1) - x * log(size)
    return arrangements + times(x, log(mean)) - (x + size) * log1p(mean / size)


def beta_binomial(x: Expr, n: Expr, a: Expr, b: Expr) -> Expr:
    return log_choose(n, x) + log_rising(a, x) + log_rising(b, n - x) - log_rising(a + b, n)


def hypergeometric(x: Expr, population: Expr, successes: Expr, draws: Expr) -> Expr:
    failures = log_choose(population - successes, draws - x)
    return log_choose(successes, x) + failures - log_choose(population, draws)


def _binomial_cdf(x: Any, n: Any, p: Any) -> Any:
    return np.where(x >= n, 1.0, betaincc(x + 1, n - x, p))


def _binomial_sf(x: Any, n: Any, p: Any) -> Any:
    return np.where(x >= n, 0.0, betainc(x + 1, n - x, p))


def _negative_binomial_cdf(x: Any, mean: Any, size: Any) -> Any:
    return betaincc(x + 1, size, mean / (mean + size))


def _negative_binomial_sf(x: Any, mean: Any, size: Any) -> Any:
    return betainc(x + 1, size, mean / (mean + size))


def _binomial_slopes(x: Expr, n: Expr, p: Expr) -> list[Operand | None]:
    return [None, None, (x - n) / (1 - p)]


def _poisson_slopes(x: Expr, rate: Expr) -> list[Operand | None]:
    return [None, -1]


def _negative_binomial_slopes(x: Expr, mean: Expr, size: Expr) -> list[Operand | None]:
    return [None, -(x + size) / (mean + size), None]


def _tails(log_density: Any, cdf: Any, sf: Any, slopes: Any) -> dict[str, Any]:
    lower, upper = (LogTail(f, log_density, side, True, slopes) for f, side in ((cdf, -1), (sf, 1)))
    return {"log_cdf": lambda *a: call(lower, *a), "log_sf": lambda *a: call(upper, *a)}


def _summed_tails(log_density: Any, support: Any) -> dict[str, Any]:
    mass = LogSum(log_density)
    return {
        "log_cdf": lambda x, *a: call(mass, support(*a).low, x, *a),
        "log_sf": lambda x, *a: call(mass, x + 1, support(*a).high, *a),
    }


def _up_to(n: Expr, *_: Expr) -> Support:
    return Support(ZERO, n, whole=True)


def _drawable(population: Expr, successes: Expr, draws: Expr) -> Support:
    least = maximum(draws + successes - population, 0)
    return Support(least, minimum(draws, successes), whole=True)


COUNTS = [
    Family(
        "Bernoulli",
        {"p": PROBABILITY},
        FLAG,
        lambda x, p: times(x, log(p)) + times(1 - x, log1m(p)),
        log_cdf=lambda x, p: times(1 - x, log1m(p)),
        log_sf=lambda x, p: log(p) + log(1 - x),
        quantile=lambda q, p: q > 1 - p,
        mean=lambda p: p,
        variance=lambda p: p * (1 - p),
    ),
    Family(
        "Binomial",
        {"n": COUNT, "p": PROBABILITY},
        _up_to,
        binomial,
        **_tails(binomial, _binomial_cdf, _binomial_sf, _binomial_slopes),
        mean=lambda n, p: n * p,
        variance=lambda n, p: n * p * (1 - p),
        draw=lambda rng, n, p: rng.binomial(n.astype(int), p),
    ),
    Family(
        "Poisson",
        {"rate": NON_NEGATIVE},
        COUNT,
        poisson,
        **_tails(poisson, pdtr, pdtrc, _poisson_slopes),
        mean=lambda rate: rate,
        variance=lambda rate: rate,
        draw=lambda rng, rate: rng.poisson(rate),
    ),
    Family(
        "Geometric",
        {"p": Support(ZERO, ONE, open_low=True, words="above 0 and at most 1")},
        Support(ONE, whole=True),
        lambda x, p: log(p) + times(x - 1, log1m(p)),
        log_cdf=lambda x, p: log1mexp(x * log1m(p)),
        log_sf=lambda x, p: x * log1m(p),
        quantile=lambda q, p: maximum(-floor(-log1m(q) / log1m(p)), 1),
        mean=lambda p: 1 / p,
        variance=lambda p: (1 - p) / square(p),
    ),
    Family(
        "NegativeBinomial",
        {"mean": NON_NEGATIVE, "size": POSITIVE},
        COUNT,
        negative_binomial,
        **_tails(
            negative_binomial,
            _negative_binomial_cdf,
            _negative_binomial_sf,
            _negative_binomial_slopes,
        ),
        mean=lambda mean, size: mean,
        variance=lambda mean, size: mean + square(mean) / size,
        draw=lambda rng, mean, size: rng.poisson(rng.gamma(size, mean / size)),
    ),
    Family(
        "BetaBinomial",
        {"n": COUNT, "a": POSITIVE, "b": POSITIVE},
        _up_to,
        beta_binomial,
        **_summed_tails(beta_binomial, _up_to),
        mean=lambda n, a, b: n * a / (a + b),
        variance=lambda n, a, b: n * a * b * (a + b + n) / (square(a + b) * (a + b + 1)),
        draw=lambda rng, n, a, b: rng.binomial(n.astype(int), rng.beta(a, b)),
    ),
    Family(
        "Hypergeometric",
        {"population": COUNT, "successes": COUNT, "draws": COUNT},
        _drawable,
        hypergeometric,
        **_summed_tails(hypergeometric, _drawable),
        mean=lambda total, successes, draws: draws * successes / total,
        variance=lambda total, successes, draws: (
            draws
            * successes
            * (total - successes)
            * (total - draws)
            / (square(total) * maximum(total - 1, 1))
        ),
        draw=lambda rng, total, successes, draws: rng.hypergeometric(
            *(x.astype(int) for x in (successes, total - successes, draws))
        ),
    ),
    Family(
        "DiscreteUniform",
        {"low": WHOLE, "high": WHOLE},
        lambda low, high: Support(low, high, whole=True),
        lambda x, low, high: -log(high - low + 1),
        log_cdf=lambda x, low, high: log((x - low + 1) / (high - low + 1)),
        log_sf=lambda x, low, high: log((high - x) / (high - low + 1)),
        quantile=lambda q, low, high: maximum(low - 1 - floor(-q * (high - low + 1)), low),
        mean=lambda low, high: (low + high) / 2,
        variance=lambda low, high: (square(high - low + 1) - 1) / 12,
    ),
]
