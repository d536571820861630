"""Bisection over the doubles, which ends within 64 steps at any scale."""

from collections.abc import Callable

import numpy as np

from bayesfold.arrays import Flags, Floats, Ints


def last_before_change(test: Callable[[Floats], Flags], low: Floats, high: Floats) -> Floats:
    """The last double at which `test` still answers as at `low`, found by halving their bits."""
    sign = np.int64(-(2**63))

    def flip(bits: Ints) -> Ints:  # between a double's bits and integers in the same order
        return np.where(bits < 0, sign - bits, bits)

    left, right, first = flip(low.view(np.int64)), flip(high.view(np.int64)), test(low)
    while len(left) and (right - 1 > left).any():
        middle = (left >> 1) + (right >> 1) + (left & right & 1)
        same = test(flip(middle).view(np.float64)) == first
        left, right = np.where(same, middle, left), np.where(same, right, middle)
    return np.asarray(flip(left).view(np.float64))
