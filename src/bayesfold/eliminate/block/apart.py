"""Correlated Normal forms as independent ones, given a common part that is drawn."""

import numpy as np
from scipy import special

from bayesfold.arrays import Floats, Ints, hashed
from bayesfold.eliminate.block.block import Given
from bayesfold.eliminate.block.normals import Normals, normal_law
from bayesfold.eliminate.conditionals import Conditionals
from bayesfold.laws.law import Law, Moments
from bayesfold.threads import quietly

COMMON = 12  # uniform levels for the common part. Any more noise comes from the last one's bits


class Apart(Conditionals):
    """Some `members` of `normals`, given the shared parameters and `COMMON` further levels.

    If the forms are `separate`, each reads its own group of the main effect.
    """

    tile, law_cost = Normals.tile, Normals.law_cost

    def __init__(self, normals: Normals, members: Ints, separate: bool) -> None:
        self.normals, self.members, self.separate = normals, members, separate
        self.axis, self.size = normals.axis, len(members)
        self.shared = (*normals.shared, *(f"#common {n}" for n in range(COMMON)))

    @quietly
    def moments(self, kinds: Ints, points: Floats) -> tuple[Moments, Floats]:
        shared, levels = np.split(points, [len(self.normals.shared)])
        _, first, position = np.unique(hashed(0 * levels[0], *shared), True, True)
        mean, sd = np.empty((2, self.size, len(position)))
        for part, given in self.normals.block.tiles(shared[:, first], 1 + self.size // 4):
            own = np.flatnonzero((position >= part.start) & (position < part.stop))
            centres, sds, loadings = self._split(given)
            more = np.arange(max(loadings.shape[2] - COMMON, 0))[:, None]
            rest = ((hashed(levels[-1, own], more) >> 11) + 0.5) / 2.0**53
            noise = special.ndtri(np.vstack([levels[: loadings.shape[2], own], rest]))
            at = position[own] - part.start
            mean[:, own], sd[:, own] = centres[:, at], sds[:, at]
            for n, matrix in enumerate(loadings):
                mean[:, own[at == n]] += matrix @ noise[:, at == n]
        return Moments(mean[kinds].ravel(), sd[kinds].ravel()), np.zeros(sd[kinds].size)

    def _split(self, given: Given) -> tuple[Floats, Floats, Floats]:
        """(members, points) means and sds of their own, and (points, members, any) loadings."""
        [forms], factor = self.normals.forms, given.factor
        design = forms.at(given.point, len(given.log_mass))
        centres, loadings = design(given.mode)[self.members, :, 0], design.times(factor.loadings)
        loadings = loadings[self.members].swapaxes(0, 1)
        if self.separate:
            return centres, np.sqrt(factor.own_variances(design)[self.members]), loadings
        white = factor.whitened(design)[..., self.members].swapaxes(0, 1)
        covariance = white.mT @ white
        # The most that can be independent is a multiple of each form's variance given the others.
        precision = np.linalg.pinv(covariance, hermitian=True)
        sds = np.einsum("pkk->pk", precision) ** -0.5
        sds /= np.sqrt(np.linalg.eigvalsh(precision * sds[:, None] * sds[..., None])[:, -1:])
        sizes, axes = np.linalg.eigh(covariance - sds[..., None] ** 2 * np.eye(self.size))
        return centres, sds.T, (axes * np.sqrt(np.maximum(sizes, 0))[:, None])[..., ::-1]

    def law(self, kinds: Ints, points: Floats) -> Law:
        return normal_law(self.moments(kinds, points)[0])
