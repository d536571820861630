"""SciPy's special functions, under their own names, mended where they are wrong.

The tests hold these, and the ones that are used as they come, to mpmath.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from bayesfold.arrays import Flags, Floats
from bayesfold.bisection import last_before_change

TEMME_FROM = 1e5  # past this shape SciPy's series is cut short, and two of Temme's terms are exact
TEMME_SDS = 4.0  # nearer the mean than this, SciPy is right and Temme's terms cancel
SYMMETRIC_FROM = 1e9  # SciPy's betainc fails just below the median for equal shapes past 1e10
POWER_TAIL_FROM = 1e100  # Student's tail is a pure power here, and t ** 2 will soon overflow
LEVEL_ERROR = 1e-9  # a quantile is right if its tail is within this share of the level,
ROUNDING = 1e-13  # or if it is within this share of a value that is
SMALLEST = 1e-300  # a quantile below this is as good as 0

Function = Callable[..., Any]


def _mended(found: Any, wrong: Any, remedy: Function, *arrays: Any) -> Any:
    """`found`, with `remedy(*arrays)` where it is `wrong`."""
    if not np.any(wrong):
        return found
    found, wrong = np.array(found), np.broadcast_to(wrong, np.shape(found))
    found[wrong] = remedy(*(np.broadcast_to(each, wrong.shape)[wrong] for each in arrays))
    return found


def _far_below(a: Any, x: Any) -> Any:
    return (a > TEMME_FROM) & (x > 0) & (x < a - TEMME_SDS * np.sqrt(a))


def _temme(a: Floats, x: Floats) -> Any:
    """The lower tail by Temme's uniform expansion (DLMF 8.12), with mu for its lambda - 1."""
    mu = (x - a) / a
    eta = -np.sqrt(2 * (mu - np.log1p(mu)))
    series = 1 / mu - 1 / eta + (1 / eta**3 - 1 / mu**3 - 1 / mu**2 - 1 / (12 * mu)) / a
    score = eta * np.sqrt(a)
    return special.ndtr(score) - np.exp(-(score**2) / 2) / np.sqrt(2 * np.pi * a) * series


def gammainc(a: Any, x: Any) -> Any:
    return _mended(special.gammainc(a, x), _far_below(a, x), _temme, a, x)


def gammaincc(a: Any, x: Any) -> Any:
    return _mended(special.gammaincc(a, x), _far_below(a, x), lambda *at: 1 - _temme(*at), a, x)


def pdtr(k: Any, rate: Any) -> Any:
    return gammaincc(k + 1, rate)


def pdtrc(k: Any, rate: Any) -> Any:
    return gammainc(k + 1, rate)


def betainc(a: Any, b: Any, x: Any) -> Any:
    symmetric = (a == b) & (a > SYMMETRIC_FROM)
    return _mended(special.betainc(a, b, x), symmetric, special.betaincc, b, a, 1 - x)


def betaincc(a: Any, b: Any, x: Any) -> Any:
    """SciPy's is four times slower, so it is kept for where 1 - x loses the digits of x."""
    return _mended(betainc(b, a, 1 - x), x < 1e-4, special.betaincc, a, b, x)


def stdtr(nu: Any, t: Any) -> Any:
    def power(nu: Floats, t: Floats) -> Any:
        return special.stdtr(nu, -POWER_TAIL_FROM) * (POWER_TAIL_FROM / -t) ** nu

    return _mended(special.stdtr(nu, t), t < -POWER_TAIL_FROM, power, nu, t)


def checked_quantile(
    guess: Any,
    q: Any,
    tails: tuple[Function, Function],
    arguments: tuple[Any, ...],
    ends: tuple[Any, Any],
    slack: float = 0.0,
) -> Any:
    """`guess` where a continuous distribution's tails bear it out, and elsewhere their root.

    `tails` are the cdf and the survival function, of `(*arguments, x)`. They may be off by `slack`.
    """
    shape = np.shape(guess)
    x, q, low, high, *given = (
        np.broadcast_to(each, shape).astype(float).ravel() for each in (guess, q, *ends, *arguments)
    )
    level = np.minimum(q, 1 - q)
    allowed = LEVEL_ERROR * level + slack

    def excess(at: Floats, rows: Any) -> Floats:
        """cdf - q, from the smaller tail."""
        found, upper = np.empty(len(rows)), q[rows] > 0.5
        for tail, side, sign in zip(tails, (~upper, upper), (1, -1), strict=True):
            if len(some := rows[side]):
                found[side] = sign * (tail(*(each[some] for each in given), at[side]) - level[some])
        return found

    x = np.where(q == 0, low, np.where(q == 1, high, x))
    rows = np.flatnonzero(level > 0)
    rows = rows[~(np.abs(excess(x[rows], rows)) <= allowed[rows])]
    if len(rows):
        step = ROUNDING * np.abs(x[rows]) + SMALLEST
        below, above = (np.clip(x[rows] + s, low[rows], high[rows]) for s in (-step, step))
        rows = rows[~((excess(below, rows) <= 0) & (excess(above, rows) >= 0))]
        rows = rows[~np.isnan(excess(low[rows], rows))]  # invalid arguments have no quantile

        def short(at: Floats) -> Flags:
            return excess(at, rows) < 0

        x[rows] = np.nextafter(last_before_change(short, low[rows], high[rows]), np.inf)
    return x.reshape(shape)


def betaincinv(a: Any, b: Any, q: Any) -> Any:
    """SciPy's fails for a shape of exactly 1000. Starting beside it saves most of the searches."""
    guess = special.betaincinv(a + 1e-12 * (a == 1000), b + 1e-12 * (b == 1000), q)
    return checked_quantile(guess, q, (betainc, betaincc), (a, b), (0, 1))


def gammaincinv(a: Any, q: Any) -> Any:
    return checked_quantile(special.gammaincinv(a, q), q, (gammainc, gammaincc), (a,), (0, np.inf))


def gammainccinv(a: Any, q: Any) -> Any:
    """The negative of the quantile of -x."""
    tails = (lambda a, x: gammaincc(a, -x), lambda a, x: gammainc(a, -x))
    return np.abs(checked_quantile(-special.gammainccinv(a, q), q, tails, (a,), (-np.inf, 0)))


def stdtrit(nu: Any, q: Any) -> Any:
    tails = (stdtr, lambda nu, t: stdtr(nu, -t))
    return checked_quantile(special.stdtrit(nu, q), q, tails, (nu,), (-np.inf, np.inf))
