"""A tile's sums with their derivatives, in which a linear predictor stays a matrix product."""

import numpy as np

from bayesfold.arrays import Floats
from bayesfold.model.operations import times
from bayesfold.observations.tiles import Tile


def tile_derivatives(tile: Tile, points: Floats, rows: Floats) -> Floats:
    """From (lines, members, points) and (functions, members, rows) to (scales, lines, ...).

    The lines of `points` are the tile's f functions of the point, and then perhaps the slopes of
    each along k directions. Those of the result are the sum, its f slopes, and its k * k second
    derivatives along the directions.
    """
    size, shape = len(tile.of_point), (*points.shape[1:], rows.shape[2])
    points, directions = points[:size], points[size:].reshape(size, -1, *points.shape[1:])
    # Each input of the body is some functions of the point, times a design of (members, any, rows).
    inputs = [(slice(n, n + 1), np.ones((shape[0], 1, shape[2]))) for n in tile.read]
    inputs += [(of_point, rows[of_row].swapaxes(0, 1)) for of_point, of_row in tile.products]
    values = {f"p{n}": points[n, ..., None] for n in tile.read}
    values |= {f"r{n}": rows[n, :, None] for n in tile.read_rows}
    for n, (of_point, design) in enumerate(inputs[len(tile.read) :]):
        values[f"m{n}"] = points[of_point].transpose(1, 2, 0) @ design
    cells, *slopes = (tile.second_order if directions.size else tile.first_order)(values)
    slopes, bends = slopes[: len(inputs)], slopes[len(inputs) :]
    # Turning the design first keeps the digits of columns that are nearly collinear.
    tangents = [directions[at].transpose(2, 3, 1, 0) @ design[:, None] for at, design in inputs]
    found = np.zeros((tile.scales, *shape[:2], 1 + size + directions.shape[1] ** 2))
    for sums, weights in zip(found, rows[-tile.scales :, :, None], strict=True):
        sums[..., 0] = _weighted(weights, cells, shape).sum(axis=2)
        for (at, design), slope in zip(inputs, slopes, strict=True):
            sums[..., 1:][..., at] = _weighted(weights, slope, shape) @ design.mT
        for n, tangent in enumerate(tangents if bends else ()):
            pairs = zip(bends[n :: len(inputs)], tangents, strict=True)
            bent = sum(_weighted(weights, bend, shape)[:, :, None] * each for bend, each in pairs)
            sums[..., 1 + size :] += (bent @ tangent.mT).reshape(*shape[:2], -1)
    return np.moveaxis(found, -1, 1)


def _weighted(weights: Floats, cells: Floats, shape: tuple[int, ...]) -> Floats:
    return np.broadcast_to(cells if (weights == 1).all() else times(weights, cells), shape)
