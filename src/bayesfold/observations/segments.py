"""Sums and maxima by group, over the last axis."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesfold.arrays import Floats, Ints, sums_by


@dataclass(frozen=True)
class Segments:
    """`codes` gives each row's group, out of `count`. Without codes there is one group."""

    codes: Ints | None = None
    count: int = 1

    def sum(self, values: Floats, weights: Floats | None = None) -> Floats:
        """(..., rows) to (..., groups)."""
        if self.codes is None:
            return np.asarray(
                values.sum(axis=-1) if weights is None else np.einsum("...r,r", values, weights)
            )[..., None]
        values = values if weights is None else values * weights
        flat = values.reshape(-1, len(self.codes))
        sums = [sums_by(self.codes, each, self.count) for each in flat]
        return np.array(sums).reshape(*values.shape[:-1], self.count)

    def total(self, weights: Floats | None, rows: int) -> Floats:
        """Each group's weight, where None is 1 for each of so many rows."""
        if weights is not None:
            return self.sum(weights)
        return (
            np.array([float(rows)]) if self.codes is None else sums_by(self.codes, None, self.count)
        )

    def max(self, values: Floats) -> Floats:
        """(rows,) to (groups,)."""
        if self.codes is None:
            return np.array([values.max()])
        result = np.full(self.count, -np.inf)
        np.maximum.at(result, self.codes, values)
        return result

    def spread(self, values: Floats) -> Any:
        """(..., groups) to something that broadcasts against (..., rows)."""
        return values if self.codes is None else values[..., self.codes]
