"""Names for the array types that cross module borders."""

from collections.abc import Sequence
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


def stacked(arrays: Sequence[Any], shape: tuple[int, ...] | None = None) -> Floats:
    """One array of floats, with a line for each of these once they are broadcast."""
    if shape is None:
        shapes = {getattr(each, "shape", ()) for each in arrays}
        shape = shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)
    found = np.empty((len(arrays), *shape))
    for line, values in enumerate(arrays):
        found[line] = values
    return found


def picks_only(rows: Ints | slice, size: int) -> bool:
    """Whether `rows` just picks the one member of a batch of this `size`, as it mostly does."""
    return size == 1 and type(rows) is np.ndarray and rows.shape == (1,) and rows.dtype.kind == "i"


def hashed(*arrays: Any) -> NDArray[np.uint64]:
    """Well-mixed bits for each cell of some arrays of floats, which broadcast."""
    bits = np.zeros(1, dtype=np.uint64)
    for each in arrays:
        bits = bits ^ (np.asarray(each, dtype=float) + 0.0).view(np.uint64)
        for shift in (32, 29, 32):
            bits = (bits ^ (bits >> shift)) * np.uint64(0x9E3779B97F4A7C15)
    return bits
