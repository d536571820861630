"""Names for the array types that cross module borders."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]

EPSILON = float(np.finfo(np.float64).eps)


def sums_by(positions: Ints, weights: Floats | None, count: int = 0) -> Floats:
    """The total weight at each position."""
    return np.bincount(positions, weights, count).astype(float, copy=False)
