"""Names for the array types that cross module borders."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]

EPSILON = float(np.finfo(np.float64).eps)


def sums_by(positions: Ints, weights: Floats | None, count: int = 0) -> Floats:
    """The total weight at each position."""
    return np.bincount(positions, weights, count).astype(float, copy=False)


def hashed(*arrays: Any) -> NDArray[np.uint64]:
    """Well-mixed bits for each cell of some arrays of floats, which broadcast."""
    bits = np.zeros(1, dtype=np.uint64)
    for each in arrays:
        bits = bits ^ (np.asarray(each, dtype=float) + 0.0).view(np.uint64)
        for shift in (32, 29, 32):
            bits = (bits ^ (bits >> shift)) * np.uint64(0x9E3779B97F4A7C15)
    return bits
