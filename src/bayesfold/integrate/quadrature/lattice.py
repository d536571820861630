"""Lattices around one mode: two interleaved cubic grids, grown outward while anything matters.

A node's coordinates k are all even or all odd. It lies at t = k * spacing / 2, which is stretched
to z = STRETCH * sinh(t / STRETCH) and placed at mode + factor @ z. On a smooth density the sum over
such a grid converges exponentially, and the two grids err in opposite directions.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from bayesfold.arrays import Flags, Floats, Ints, stacked
from bayesfold.integrate.modes.newton import Modes
from bayesfold.integrate.problem import View

STRETCH = 4.0  # the grid is even out to about this many widths, and geometric beyond
BITS = 14  # for each coordinate in a node's key
MAX_NODES = {1: 600, 2: 16_000, 3: 60_000, 4: 250_000}  # past these, nesting is quicker...
COSTLY_POINT = 1_000.0  # ...unless a point costs this many nanoseconds: then four times as many
NODE_COST = 100.0  # nanoseconds of bookkeeping for each coordinate of a node
GROWTH = {1: 8, 2: 4, 3: 2, 4: 1}  # layers added at once: few nodes make interpreter time count
FARTHEST = 60.0  # in t, which is millions of widths: a tail that long is for the line integrator


def most_nodes(view: View) -> int:
    return MAX_NODES[len(view.free)] * (
        4 if view.target.cost_along(view.free) > COSTLY_POINT else 1
    )


def stretched(t: Floats) -> tuple[Floats, Floats]:
    """From (..., axes, n) to z and to the log of dz / dt, summed over the axes."""
    return STRETCH * np.sinh(t / STRETCH), np.log(np.cosh(t / STRETCH)).sum(axis=-2)


def unstretched(z: Floats) -> Floats:
    return np.asarray(STRETCH * np.arcsinh(z / STRETCH))


@cache
def _places(dimensions: int) -> Ints:
    return np.asarray(1 << (BITS * np.arange(dimensions)[::-1]))


@cache
def _wave_numbers(dimensions: int) -> Ints:
    """A wave turns its sign when the product of a line here with k grows by 2."""
    eye, (first, second) = np.eye(dimensions, dtype=int), np.triu_indices(dimensions, 1)
    return np.vstack([0 * eye[:1], 2 * eye[:1], eye[first] + eye[second], eye[first] - eye[second]])


@cache
def _offsets(dimensions: int, layers: int) -> Ints:
    """The keys' differences to the nodes within that many diagonal steps."""
    near = np.array(list(itertools.product(range(-layers, layers + 1), repeat=dimensions)))
    near = near[(near % 2 == near[:, :1] % 2).all(axis=1) & near.any(axis=1)]
    return np.asarray(near @ _places(dimensions))[:, None]


@dataclass(frozen=True, eq=False)
class Nodes:
    """Sorted keys, the first coordinate foremost."""

    keys: Ints
    dimensions: int
    spacing: float

    @classmethod
    def at(cls, k: Ints, spacing: float) -> Nodes:
        return cls(distinct_keys(_places(len(k)) @ (k + (1 << BITS - 1))), len(k), spacing)

    @cached_property
    def k(self) -> Ints:
        shifts = BITS * np.arange(self.dimensions)[::-1, None]
        return np.asarray(((self.keys >> shifts) & ((1 << BITS) - 1)) - (1 << BITS - 1))

    @cached_property
    def t(self) -> Floats:
        return np.asarray(self.k * (self.spacing / 2))

    @cached_property
    def placed(self) -> tuple[Floats, Floats]:
        least = self.k.min(initial=0)  # few coordinates differ, so they are looked up
        every = np.arange(least, self.k.max(initial=0) + 1, dtype=np.float64)
        z, logs = stretched(np.asarray(every[None] * (self.spacing / 2)))
        return z[0].take(places := self.k - least), logs.take(places).sum(axis=0)

    @cached_property
    def waves(self) -> Floats:
        """(nodes, any) signs: all ones, the two grids opposed, then each diagonal alternating."""
        return np.asarray(1.0 - (_wave_numbers(self.dimensions) @ self.k & 2)).T

    @cached_property
    def boundary(self) -> Flags:
        return self.borders(self.keys)

    def borders(self, known: Ints) -> Flags:
        """Whether each node has a neighbour that is not among the sorted `known` keys."""
        offsets, keys = _offsets(self.dimensions, 1), self.keys
        found = ~among(keys + _places(self.dimensions) @ np.where(self.k < 0, -1, 1), known)
        rest = np.flatnonzero(~found)  # most have none further out
        found[rest] = ~among(keys[rest] + offsets, known).all(axis=0)
        return np.asarray(found)

    def take(self, chosen: Flags) -> Nodes:
        return Nodes(self.keys[chosen], self.dimensions, self.spacing)

    def grown(self, layers: int) -> Nodes:
        if layers > 1 and self.dimensions > 2:  # two small steps make far fewer repeats to sort
            return self.grown(1).grown(layers - 1)
        near = np.concatenate([(self.keys + _offsets(self.dimensions, layers)).ravel(), self.keys])
        return Nodes(distinct_keys(near), self.dimensions, self.spacing)

    def respaced(self, spacing: float) -> Nodes:
        """Nodes of a finer lattice that cover the same region."""
        even = 2 * np.round(self.t / spacing).astype(int)
        layers = {1: 2, 2: 3}.get(self.dimensions, 2 if self.spacing > 1.4 * spacing else 1)
        return Nodes.at(even, spacing).grown(layers)


def distinct_keys(keys: Ints) -> Ints:
    keys = np.sort(keys)
    return np.asarray(np.concatenate([keys[:1], keys[1:][keys[1:] != keys[:-1]]]))


def among(keys: Ints, known: Ints) -> Flags:
    return np.asarray(known.take(known.searchsorted(keys), mode="clip") == keys)


@cache
def ball(dimensions: int, spacing: float, depth: int) -> Nodes:
    """The nodes that a Gaussian needs, down to `depth` e-folds below its peak."""
    radius = np.sqrt(2 * depth + 8.0)
    most = int(unstretched(np.array(radius)) / spacing) + 1
    cube = 2 * (np.indices([2 * most + 1] * dimensions).reshape(dimensions, -1) - most)
    nodes = Nodes.at(np.hstack([cube, cube + 1]), spacing)
    return nodes.take((nodes.placed[0] ** 2).sum(axis=0) < radius**2).grown(
        3 if dimensions == 1 else 1
    )


@dataclass(frozen=True)
class Patch:
    """Some members' density at some nodes.

    `weights`, shaped (members, nodes), are relative to the mode. `scores`, where moments are
    wanted, are natural values in widths from the mode, shaped (members, axes, nodes).
    """

    members: Ints
    nodes: Nodes
    weights: Floats
    scores: Floats | None
    significant: Flags


def units(view: View, modes: Modes) -> tuple[Floats, Floats]:
    """Each mode's natural value, and its width in natural units. Both (members, axes)."""
    pairs = list(zip(view.axes, modes.points.T, strict=True))
    logs = stacked([axis.log_slope(u) for axis, u in pairs], modes.values.shape)
    return stacked([axis.natural(u) for axis, u in pairs]).T, np.exp(logs).T * modes.widths


def scores_of(view: View, points: Floats, origin: Floats, unit: Floats) -> Floats:
    scores = points.copy()
    for n, axis in enumerate(view.axes):
        if not axis.linear or axis.values is not None:
            scores[:, n] = axis.natural(points[:, n])
    scores -= origin[..., None]
    scores /= unit[..., None]
    return scores


def flood(
    view: View, modes: Modes, first: Nodes, depths: Floats, moments: bool, failed: Flags
) -> Iterator[Patch]:
    """Evaluate `first`, then grow from each node that is within `depths` e-folds of the mode.

    Marks in `failed` the members for which a lattice will not do.
    """
    members, nodes, known = np.arange(len(view)), first, first.keys
    origin, unit = units(view, modes) if moments else (modes.points, modes.points)
    costly = len(view) * view.target.cost_along(view.free) > COSTLY_POINT
    layers = 1 if costly and first.dimensions > 2 else GROWTH[first.dimensions]
    plain = not (costly or view.target.delicate or view.target.constrained)
    if len(view) == 1 and first.dimensions <= 2 and plain:
        layers *= 2  # a call takes as long as hundreds of its nodes
    while True:
        part, peak = view.take(members), modes.take(members)
        z, log_slopes = nodes.placed
        unclipped = peak.points[..., None] + peak.factors @ z
        points = part.clip(unclipped)
        values = part(points)
        view.work.spent += NODE_COST * nodes.k.size
        weights = np.exp(values + (log_slopes - peak.values[:, None]))
        scores = scores_of(part, points, origin[members], unit[members]) if moments else None
        sizes = (
            weights if scores is None else weights * (1 + np.einsum("man,man->mn", scores, scores))
        )
        significant = sizes > np.exp(-depths[members, None])
        wrong = ~np.isfinite(sizes.sum(axis=1))
        if (clipped := points != unclipped).any():
            wrong |= (significant & clipped.any(axis=1)).any(axis=1)
        if view.target.constrained:  # at a cliff a lattice converges slowly, and may not show it
            wrong |= (values == -np.inf).any(axis=1)
        failed[members] |= wrong
        yield Patch(members, nodes, weights, scores, significant)
        if nodes is first:
            frontier = significant & nodes.boundary
        else:
            frontier, asked = significant.copy(), significant.any(axis=0)
            frontier[:, asked] &= nodes.take(asked).borders(known)
        if not (open_ended := frontier.any(axis=1) & ~failed[members]).any():
            return
        members = members[open_ended]
        nodes = nodes.take(frontier[open_ended].any(axis=0)).grown(layers)
        nodes = nodes.take(~among(nodes.keys, known))
        known = np.sort(np.concatenate([known, nodes.keys]))
        if len(known) > most_nodes(view) or np.abs(nodes.t).max() > FARTHEST:
            failed[members] = True
            return
