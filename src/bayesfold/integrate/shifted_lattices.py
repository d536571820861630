"""Randomly shifted rank-1 lattice rules: the points from which joint questions are answered.

Under a proposal that is wider than the posterior, an integrand fades out at the edges of the unit
cube, and so is periodic. These rules then converge far faster than Sobol points do.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache

import numpy as np
from scipy import special

from bayesfold.arrays import EPSILON, Floats, Ints
from bayesfold.integrate.weighted_points import REPLICATES, Transport, WeightedPoints

# The prime number of points in a replicate, and a primitive root of it.
ROOTS = {31: 3, 257: 3, 577: 5, 1_153: 5, 2_017: 5, 3_457: 7, 7_681: 17, 18_433: 5}
ROOTS |= {40_961: 3, 163_841: 3, 524_287: 3}
RULES = (1_153, 7_681, 40_961, 163_841, 524_287)  # the others suit a sampler's rougher target


def widening(dimensions: int) -> float:
    """How much wider than the posterior to propose. The weights' variance grows with each axis."""
    return 1 + min(0.7, 9 / dimensions**2)


@cache
def _generating_vector(size: int, dimensions: int) -> Ints:
    """Nuyens and Cools' fast construction, component by component, for the least P2 criterion."""
    powers = np.ones(1, dtype=np.int64)
    while len(powers) < size - 1:
        powers = np.append(powers, powers * pow(ROOTS[size], len(powers), size) % size)
    powers = powers[: size // 2]  # the rest are their negatives, and the kernel is even
    kernel = 2 * np.pi**2 * ((powers / size - 0.5) ** 2 - 1 / 12) / max(1, dimensions - 1)
    spectrum, product, picks = np.fft.rfft(kernel), 1 + kernel, [0]
    for _ in range(dimensions - 1):
        criteria = np.fft.irfft(spectrum * np.fft.rfft(product).conj(), len(powers))
        # A multiplier ties with its inverse, and rounding must not choose between them.
        picks.append(int((criteria <= criteria.min() + 1e-11 * np.ptp(criteria)).argmax()))
        product *= 1 + np.roll(kernel, -picks[-1])
    return np.asarray(powers[picks])


def shifted_uniforms(size: int, dimensions: int, seed: int | None = None) -> Floats:
    """(dimensions, n): REPLICATES copies of the rule of that `size`, one after another."""
    rng = np.random.default_rng(size if seed is None else seed)
    nodes = _generating_vector(size, dimensions)[:, None] * np.arange(size) % size / size
    shifted = nodes[:, None] + rng.random((dimensions, REPLICATES, 1))
    return np.asarray((shifted - np.floor(shifted)).reshape(dimensions, -1))


def lattice_rules(
    transport: Transport, dimensions: int, sizes: Sequence[int] = RULES
) -> Iterator[WeightedPoints]:
    """Ever larger ones."""
    for size in sizes:
        replicate = np.repeat(np.arange(REPLICATES), size)
        yield WeightedPoints(*transport(shifted_uniforms(size, dimensions)), replicate, REPLICATES)


def aligned(
    transport: Transport, dimensions: int, function: Callable[[Floats], Floats], trial: int
) -> Transport:
    """The same, turned so that its first axis is the one along which `function` rises.

    A rule is perfectly even along one axis, but in many dimensions hardly better than random
    along a diagonal. The rule of size `trial` finds the direction.
    """
    uniforms = shifted_uniforms(trial, dimensions)
    points, log_weights = transport(uniforms)
    values, weights = function(points), np.exp(log_weights - log_weights.max())
    scores = special.ndtri(uniforms)
    ordered = np.sort(values)  # ranks are safe from heavy tails
    ranks = np.searchsorted(ordered, values) + np.searchsorted(ordered, values, "right")
    design = np.vstack([scores, np.ones(len(values))])
    direction = np.linalg.solve(design * weights @ design.T, design * weights @ ranks)[:-1]
    turn = np.linalg.qr(np.column_stack([direction, np.eye(dimensions)])).Q
    factor = widening(1) / widening(dimensions)  # the function's own tails get the most points

    def turned(uniforms: Floats) -> tuple[Floats, Floats]:
        scores = special.ndtri(uniforms)
        log_weights = (1 - factor**2) * scores[0] ** 2 / 2
        scores[0] *= factor
        points, logs = transport(np.clip(special.ndtr(turn @ scores), EPSILON, 1 - EPSILON))
        return points, logs + log_weights

    return turned
