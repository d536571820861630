"""Normal approximations to a block whose rows are not Normal, at any values of the rest.

The rows' predictors move little with the shared parameters. So where they lie at a few points is
a good place to expand the rows at every other, and one factorisation there does the work of many.
"""

from dataclasses import dataclass, replace

import numpy as np

from bayesfold.arrays import Floats
from bayesfold.eliminate.block.block import Block, Given, Sites
from bayesfold.eliminate.block.controls import monomials

SETTLED = 1e-5  # squared length, in sds, of a Newton step that a proposal can do without
PASSES, STILL = 10, 0.05  # towards the variational Normal: at most, or until it moves so few sds
DAMPING = 0.6  # of each pass. Under a wide spread, whole ones swing to and fro
POINTS_FOR_A_TERM = 2
SITE_SCORES = np.linspace(-3.0, 3.0, 25)  # of the shared parameters. Further out the sites stay put


class Laplace:
    """The block's approximate mass, which guides the proposal for the shared parameters."""

    exact = False

    def __init__(self, block: Block) -> None:
        self.block, self.model, self.shared = block, block.model, block.shared
        self.cost, self._sites = block.cost, Sites()
        self._top = -np.inf

    def total(self, points: Floats) -> tuple[Floats, Floats]:
        found, step = np.empty((2, points.shape[1])), self.block.tile
        for part in (slice(n, n + step) for n in range(0, points.shape[1], step)):
            given = self.given(points[:, part])
            found[:, part] = given.log_mass, given.rounding
        return found[0], found[1]

    def given(self, points: Floats) -> Given:
        """Newton's method starts from the predictors at the best point so far, if they do well."""
        block, start = self.block, None
        if self._sites:
            near = block.averaged(points, self._sites)
            both = np.dstack([0 * np.isnan(near.mode), near.mode])
            heights = block.height(near.point, both, [design(both) for design in near.designs])
            start = np.where(heights[:, 1:] > heights[:, :1], near.mode, 0)
        given = block.given(points, start, SETTLED)
        logs = np.where(given.rounding < 1, np.fmax(given.log_mass, -np.inf), -np.inf)
        if logs.max() > self._top:
            self._top, best = logs.max(), [logs.argmax()]
            self._sites = [[design(given.mode)[:, best]] for design in given.designs]
        return given


def _variational(block: Block, points: Floats, start: Given) -> Sites:
    sites = block.sites(start)
    for _ in range(PASSES):
        moves, widths = np.zeros((2, points.shape[1], 1))
        for old, new in zip(sites, block.sites(block.averaged(points, sites)), strict=True):
            widths += ((new[0] - new[-1]) ** 2).sum(axis=0)
            for side, better in zip(old, new, strict=True):
                moves += (len(old) - 1) * ((better - side) ** 2).sum(axis=0)
                side += DAMPING * (better - side)
        if not np.any(2 * moves > STILL**2 * widths):
            break
    return sites


@dataclass(frozen=True)
class Variational:
    """Normals centred near the mean. Their sites are polynomials in the shared parameters' scores.

    `values` has each of those parameters at SITE_SCORES. `slopes` are (rows, terms).
    """

    block: Block
    values: Floats
    slopes: Sites

    @classmethod
    def at(cls, block: Block, centre: Floats) -> Variational:
        sites = _variational(block, centre, block.given(centre, None, SETTLED))
        return cls(
            block, np.empty((0, len(SITE_SCORES))), [[x[..., 0] for x in xs] for xs in sites]
        )

    def _terms(self, points: Floats, most: int) -> Floats:
        scores = [
            np.interp(x, own, SITE_SCORES) for x, own in zip(points, self.values, strict=False)
        ]
        return monomials(np.reshape(scores, (-1, points.shape[1])), 3, most)

    def __call__(self, points: Floats) -> Given:
        terms = self._terms(points, self.slopes[0][0].shape[1])
        return self.block.averaged(
            points, [[(x @ terms)[..., None] for x in xs] for xs in self.slopes]
        )

    def refitted(self, points: Floats, values: Floats) -> Variational:
        """To its own better sites at these (shared, n) points."""
        block, found = self.block, []
        for start in range(0, points.shape[1], block.tile):
            some = points[:, start : start + block.tile]
            found.append(_variational(block, some, self(some)))
        sites = [
            [np.hstack(x)[..., 0] for x in zip(*xs, strict=True)] for xs in zip(*found, strict=True)
        ]
        sound = np.isfinite(sum(x.sum(axis=0) for xs in sites for x in xs))
        new = replace(self, values=np.sort(values, axis=1))
        fit = np.linalg.pinv(new._terms(points, points.shape[1] // POINTS_FOR_A_TERM)[:, sound])
        return replace(new, slopes=[[x[:, sound] @ fit for x in xs] for xs in sites])
