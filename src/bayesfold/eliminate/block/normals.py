"""Linear forms in a block, which are Normal given the other parameters."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from bayesfold.arrays import Floats, Ints, hashed
from bayesfold.eliminate.block.block import Block, Given
from bayesfold.eliminate.block.cholesky import SMALL
from bayesfold.eliminate.block.design import Forms
from bayesfold.eliminate.conditionals import Conditionals
from bayesfold.integrate.posterior import Posterior
from bayesfold.laws.axes import Axis
from bayesfold.laws.known import Known
from bayesfold.laws.law import Law, Moments
from bayesfold.model.distributions import plain
from bayesfold.model.expression import column
from bayesfold.threads import quietly

KEPT_CELLS = 20_000_000  # forms times points whose moments are remembered
CELL_COST = 5.0  # nanoseconds to move one of them, as remembering more does
DRAW_COST, LEAST_DRAWS = 5e8, 100  # nanoseconds to spend on factors, and the fewest to make
_NORMAL = plain("Normal", column("mu"), column("sigma"))


def normal_law(moments: Moments) -> Law:
    values = {"mu": moments.mean, "sigma": np.maximum(moments.sd, 1e-300)}
    return Known(_NORMAL, values, len(moments.mean))


class Normals(Conditionals):
    """One member for each row of each of `forms`.

    The block is factored once at a point for all of them, so their moments there are remembered.
    """

    tile, law_cost, lowest_score = 262_144, 20.0, -10.0

    def __init__(self, block: Block, forms: Sequence[Forms], name: str) -> None:
        self.block, self.forms, self.axis = block, forms, Axis(name)
        self.shared, self.size = block.shared, sum(each.rows for each in forms)
        self._keys, self._order = np.empty(0, dtype=np.uint64), np.empty(0, dtype=int)
        self._table = np.empty((2, self.size, 0))

    @quietly
    def table(self, kinds: Ints | slice, points: Floats) -> Floats:
        """(2, kinds, n): the means and the sds."""
        keys = _keys(points)
        unknown = np.flatnonzero(np.append(self._keys, np.uint64(0))[self._places(keys)] != keys)
        if len(unknown):
            new = unknown[np.sort(np.unique(keys[unknown], return_index=True)[1])]
            cells, cost = self.size * (len(new) + len(self._keys)), self.block.cost
            if cells > min(KEPT_CELLS, len(new) * (cost / CELL_COST + 8 * self.size)):
                return self._computed(kinds, points)
            self._table = np.dstack([self._table, self._computed(slice(None), points[:, new])])
            self._keys = np.append(self._keys, keys[new])
            self._order = np.argsort(self._keys)
        return self._table[:, kinds].take(self._places(keys), axis=2)

    def _places(self, keys: np.ndarray) -> Ints:
        """In the table, which is in order of arrival. They mean nothing for unknown keys."""
        return np.append(self._order, -1)[np.searchsorted(self._keys[self._order], keys)]

    def _computed(self, kinds: Ints | slice, points: Floats) -> Floats:
        block = self.block
        if not self.size:
            return np.empty((2, 0, points.shape[1]))
        at_once = 1 if block.dense <= SMALL else min(self.size, SMALL)
        columns = at_once * (1 + self.size // max(block.rows, 1))

        def moments(given: Given) -> list[Floats]:
            designs = [each.at(given.point, len(given.log_mass)) for each in self.forms]
            means = np.vstack([design(given.mode)[..., 0] for design in designs])
            return [means[kinds], np.sqrt(given.factor.variances(designs)[kinds])]

        return np.concatenate(block.mapped(moments, points, 1 + columns // 4), axis=2)

    def moments(self, kinds: Ints, points: Floats) -> tuple[Moments, Floats]:
        mean, sd = self.table(kinds, points).reshape(2, -1)
        return Moments(mean, sd), np.zeros(len(mean))

    def law(self, kinds: Ints, points: Floats) -> Law:
        return normal_law(self.moments(kinds, points)[0])

    @quietly
    def quantiles(self, kinds: Ints, points: Floats, levels: Floats) -> Floats:
        """The forms are correlated, so each level moves them along one principal axis."""
        if len(kinds) == 1:
            mean, sd = self.table(kinds, points)
            return np.asarray(mean + sd * special.ndtri(levels))
        _, first, position = np.unique(_keys(points), return_index=True, return_inverse=True)
        means, roots = np.empty((len(kinds), len(first))), np.empty((len(first), *[len(kinds)] * 2))
        for part, given in self.block.tiles(points[:, first], 1 + self.size // 4):
            designs = [each.at(given.point, len(given.log_mass)) for each in self.forms]
            means[:, part] = np.vstack([design(given.mode)[..., 0] for design in designs])[kinds]
            white = np.dstack([given.factor.whitened(design) for design in designs])[..., kinds]
            white = np.nan_to_num(white.swapaxes(0, 1))
            sizes, axes = np.linalg.eigh(white.mT @ white)
            axes *= np.where(axes.sum(axis=1, keepdims=True) < 0, -1, 1)
            roots[part] = (axes * np.sqrt(np.maximum(sizes, 0))[:, None])[..., ::-1]
        found = means[:, position]
        for axis, scores in enumerate(special.ndtri(levels)):
            found += roots[position, :, axis].T * scores
        return found

    @quietly
    def draw(self, shared: Posterior, size: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """Joint draws of the `shared` parameters and of the forms, each (any, size).

        Each draw of the former costs a factor, so in a large block several draws share one.
        """
        distinct = min(size, max(round(DRAW_COST / self.block.cost), LEAST_DRAWS))
        points = shared.draw(distinct, rng)[:, np.arange(size) % max(distinct, 1)]
        found = np.empty((self.size, points.shape[1]))
        _, first, position, counts = np.unique(_keys(points), True, True, True)
        order, starts = np.argsort(position, kind="stable"), np.cumsum(counts) - counts
        for count in np.unique(counts):
            alike = np.flatnonzero(counts == count)
            for part, given in self.block.tiles(points[:, first[alike]], count):
                at = order[starts[alike[part], None] + np.arange(count)]
                noise = rng.standard_normal((self.block.layout.size, *at.shape))
                scores = given.mode + given.factor.colour(noise)
                found[:, at] = np.vstack([f.at(given.point, len(at))(scores) for f in self.forms])
        return points, found


def _keys(points: Floats) -> np.ndarray:
    """A 64-bit hash of each of (axes, n) points."""
    return hashed(np.ones(points.shape[1]), *points)
