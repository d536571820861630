"""Sums of squared residuals, at points that differ only in what enters linearly.

An integral over a curve's height and offset, with its shape held, then visits the rows once.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bayesfold.arrays import Floats, stacked
from bayesfold.observations.tiles import TILE_CELLS, Tile

SHARED_POINTS = 5  # a QR factor of the rows costs about as much as this many points


def factored_sums(tile: Tile, pieces: Sequence[Floats], of_point: Sequence[Any]) -> Floats | None:
    """The tile's (scales, members, points) sums, or None if they must be found cell by cell.

    `pieces` hold its functions of the row. Each of `of_point` broadcasts to (members, points).
    """
    shape = np.broadcast_shapes(*map(np.shape, of_point))
    if len(shape) != 2 or shape[1] < SHARED_POINTS:
        return None
    form = tile.linear_form(tuple(np.shape(each)[-1:] == shape[1:] for each in of_point))
    if form is None:
        return None
    values = {f"p{n}": each + np.zeros((shape[0], 1)) for n, each in enumerate(of_point)}
    coefficients = stacked(form.coefficients(values), shape).swapaxes(0, 1)
    sums = np.zeros((tile.scales, *shape))
    for rows in pieces:
        step = max(1, TILE_CELLS // rows.shape[1])
        for members in (slice(start, start + step) for start in range(0, shape[0], step)):
            known = {name: each[members] for name, each in values.items()}
            known |= {f"r{n}": row for n, row in enumerate(rows)}
            cells = len(coefficients[members]), rows.shape[1]
            bases = stacked(form.bases(known), cells).swapaxes(0, 1)
            for total, weights in zip(sums, rows[-tile.scales :], strict=True):
                factors = np.linalg.qr((bases * np.sqrt(weights)).mT, mode="r")
                total[members] += ((factors @ coefficients[members]) ** 2).sum(axis=1)
    return sums if np.isfinite(sums).all() else None  # a factor turns an infinite sum into NaN
