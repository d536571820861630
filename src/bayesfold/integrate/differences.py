"""The gradient and the curvature of a density that is a black box."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from bayesfold.arrays import Floats, Ints

DIFFERENCE = 0.1  # in widths: far above rounding noise, and well inside a curved ridge


@dataclass(frozen=True)
class Quadratic:
    """A log density near one point of each member, along the columns of a covariance factor.

    `values`, `gradients` and `curvatures` (minus the Hessians) are (m,), (m, k) and (m, k, k). An
    entry is not finite where its directions meet a wall or an overflow.
    """

    values: Floats
    gradients: Floats
    curvatures: Floats


@cache
def _stencil(dimensions: int) -> tuple[Floats, Ints, Floats]:
    """Offsets to the centre, then ahead along each axis and each pair, then behind.

    Also each pair's place among those ahead, and a factor: an axis with itself goes twice as far.
    """
    eye, places = np.eye(dimensions), np.diag(np.arange(dimensions))
    first, second = np.triu_indices(dimensions, 1)
    places[first, second] = places[second, first] = dimensions + np.arange(len(first))
    half = np.vstack([eye, eye[first] + eye[second]])
    return np.vstack([np.zeros(dimensions), half, -half]).T, places, 1 + 3 * eye


def differenced(
    density: Callable[[Floats], Floats], points: Floats, factors: Floats, values: Floats
) -> Quadratic:
    """By central differences, at (m, axes) `points` where the log density is about `values`."""
    count = factors.shape[2]
    offsets, places, doubled = _stencil(count)
    # Far from the mode the values are huge, and so is their rounding noise.
    size = np.sqrt(DIFFERENCE**2 + 1e-12 * np.abs(values))[:, None]
    around = density(points[..., None] + size[..., None] * (factors @ offsets))
    rises, half = around[:, 1:] - around[:, :1], offsets.shape[1] // 2
    ahead, behind = rises[:, :half], rises[:, half:]
    bends = (ahead + behind) / (-2 * size * size)
    curvatures = bends[:, places] * doubled - bends[:, :count, None] - bends[:, None, :count]
    return Quadratic(around[:, 0], (ahead - behind)[:, :count] / (2 * size), curvatures)
