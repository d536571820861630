"""Tail probabilities that `scipy.special` lacks, or loses to underflow."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from scipy import special

from bayesfold.arrays import Floats
from bayesfold.model.expression import Expr, Operand, call, parameter
from bayesfold.model.functions import exp
from bayesfold.model.program import Program
from bayesfold.model.special_derivatives import Differenced

UNDERFLOW = 1e-280  # below this, the special functions start to lose digits
FAR_TERMS = 64  # terms of a far discrete tail summed before a geometric series takes over
BLOCK = 256  # terms of a finite sum that are held in memory at once, for each value


@cache
def _density(formula: Callable[..., Expr], arity: int) -> Callable[..., Any]:
    names = [str(position) for position in range(arity + 1)]
    program = Program(formula(*map(parameter, names)))
    return lambda *arrays: program(dict(zip(names, arrays, strict=True)))[0]


@dataclass(frozen=True)
class LogTail:
    """The log of `probability(x, *arguments)`, carried on from the density past underflow.

    `direction` is +1 for the survival function and -1 for the cdf. `slopes` gives the cdf's
    derivatives over the density, by x and by each argument: None where there is no closed form.
    Without it only the first is known, which for a continuous family is 1.
    """

    probability: Callable[..., Any]
    log_density: Callable[..., Expr]
    direction: int
    discrete: bool = False
    slopes: Callable[..., list[Operand | None]] | None = None

    def __call__(self, *arrays: Any) -> Any:
        probability = np.asarray(self.probability(*arrays))
        result = np.array(np.log(probability))
        far = probability < UNDERFLOW
        if far.any():
            x, *arguments = (np.broadcast_to(a, far.shape)[far][:, None] for a in arrays)
            density = _density(self.log_density, len(arguments))
            tail = far_sum if self.discrete else far_integral
            found = tail(lambda at: density(at, *arguments), x, self.direction)
            result[far] = np.where(np.isfinite(found), found, result[far])
        return result

    def partial(self, position: int, *arguments: Expr) -> Expr:
        slope = self.slopes(*arguments)[position] if self.slopes else None if position else 1
        if slope is None:
            return Differenced(self).partial(position, *arguments)
        return -self.direction * slope * exp(self.log_density(*arguments) - call(self, *arguments))


@cache
def _laguerre() -> tuple[Floats, Floats]:
    nodes, weights = special.roots_laguerre(8)
    return nodes, np.log(weights) + nodes


def far_integral(density: Callable[[Floats], Floats], x: Floats, direction: int) -> Any:
    """The log of the mass beyond each of the (n, 1) `x`, from a log density.

    Far from a centre near 0, the mass falls almost exponentially in log |x|, as suits Laguerre.
    """

    def mass(u: Floats) -> Floats:
        return np.asarray(density(x * np.exp(u)) + u + np.log(np.abs(x)))

    step = direction * np.sign(x) * 1e-5
    length = 2 * step / (mass(-step) - mass(step))
    nodes, log_weights = _laguerre()
    terms = np.nan_to_num(mass(length * nodes), nan=-np.inf, neginf=-np.inf)
    return special.logsumexp(terms + log_weights, axis=1) + np.log(np.abs(length[:, 0]))


def far_sum(density: Callable[[Floats], Floats], x: Floats, direction: int) -> Any:
    """The same for whole numbers."""
    at = x + (direction > 0) + direction * np.arange(FAR_TERMS)
    terms = np.nan_to_num(np.where(at < 0, -np.inf, density(at)), nan=-np.inf, neginf=-np.inf)
    terms[:, -1] -= np.log1p(-np.nan_to_num(np.exp(terms[:, -1] - terms[:, -2])))
    return special.logsumexp(terms, axis=1)


@dataclass(frozen=True)
class LogSum:
    """The log of the probability of the whole numbers from `first` to `last`, term by term."""

    log_density: Callable[..., Expr]

    def __call__(self, first: Any, last: Any, *arguments: Any) -> Any:
        first, last, *columns = (a[..., None] for a in np.broadcast_arrays(first, last, *arguments))
        density = _density(self.log_density, len(columns))
        result = np.full(first.shape[:-1], -np.inf)
        count = int(np.nanmax(last - first, initial=-1)) + 1
        for start in range(0, count, BLOCK):
            at = first + np.arange(start, min(start + BLOCK, count))
            terms = np.where(at <= last, density(at, *columns), -np.inf)
            result = np.logaddexp(result, special.logsumexp(terms, axis=-1))
        return np.minimum(result, 0)


def von_mises_mass(low: Any, high: Any, mu: Any, kappa: Any) -> Any:
    """The probability of an arc no longer than the circle, by Gauss-Legendre on graded pieces."""
    low, high, kappa = (a[..., None] for a in np.broadcast_arrays(low - mu, high - mu, kappa))
    shift = 2 * np.pi * np.floor((low + np.pi) / (2 * np.pi))
    offsets = np.minimum(np.array([2, 4, 7, 10]) / np.sqrt(kappa + 1), np.pi)
    around = np.concatenate([-offsets[..., ::-1], 0 * kappa, offsets], axis=-1)
    cuts = np.concatenate([low - shift, around, around + 2 * np.pi, high - shift], axis=-1)
    cuts = np.clip(cuts, low - shift, high - shift)
    nodes, weights = special.roots_legendre(16)
    pieces = np.diff(cuts) / 2
    used = pieces > 0  # most lie outside the arc
    half, kappas = pieces[used, None], np.broadcast_to(kappa, used.shape)[used, None]
    angles = cuts[..., :-1][used, None] + half * (nodes + 1)
    pieces[used] = half * np.exp(kappas * (np.cos(angles) - 1)) @ weights
    mass = pieces.sum(axis=-1)
    return mass / (2 * np.pi * special.i0e(kappa[..., 0]))
