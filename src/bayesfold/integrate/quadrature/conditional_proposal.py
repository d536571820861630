"""A proposal that follows funnels and ridges: one axis from its marginal, and the rest given it.

The conditionals are found at some knots and interpolated. The weights make up for that.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesfold.arrays import EPSILON, Flags, Floats, Ints
from bayesfold.integrate.modes.search import locate
from bayesfold.integrate.problem import CALL_POINTS, Exhausted, View
from bayesfold.integrate.quadrature.curves import Curves
from bayesfold.integrate.quadrature.draws import conditionals, natural
from bayesfold.integrate.quadrature.lattice import stretched
from bayesfold.integrate.shifted_lattices import lattice_rules, widening

SCORES, STEP = np.linspace(-6.5, 6.5, 417, retstep=True)  # where quantiles are tabulated
LEVELS = special.ndtr(SCORES)
OVERSHOOT = 0.002  # of a conditional's width: a wall that curves between knots must not be cut
GOOD_TRIAL, WORST_TRIAL = 7e-4, 0.1  # errors in the mass: enough for any question, and of no use
KNOT_STEP = 3  # of those, between two conditionals

# From each point's knot, its share of the way to the next, and (axes, n) normal scores, to the
# inner coordinates and their log density.
Inner = Callable[[Ints, Floats, Floats], tuple[Floats, Floats]]


@dataclass(frozen=True, eq=False)
class ConditionalProposal:
    """The outer axis, at `index`, is uniform between `edges`, at which its cdf is `below`."""

    view: View
    index: int
    log_mass: float
    edges: Floats
    below: Floats
    knots: Floats
    inner: Inner

    @classmethod
    def of(
        cls, view: View, index: int, outer: Curves, log_mass: float
    ) -> ConditionalProposal | None:
        """None if the conditionals cannot be found or interpolated."""
        first = np.zeros(len(LEVELS), dtype=int)
        edges = np.unique(outer.quantile_coordinate(first, LEVELS))
        knots = edges[::KNOT_STEP]
        if outer.axis.discrete:
            whole = np.arange(edges[0], min(edges[-1] + 1, edges[0] + len(LEVELS)))
            knots = np.union1d(edges, whole)
            edges = np.append(knots[0] - 1, knots) + 0.5
        below = outer.tail(np.zeros(len(edges), dtype=int), outer.axis.natural(edges), False)
        below = np.maximum.accumulate(np.concatenate([[0], below[1:-1], [1]]))
        knots = knots if len(knots) > 1 else np.append(knots, knots)
        slices = view.take(np.zeros(len(knots), dtype=int)).hold(index, knots)
        if any(axis.discrete for axis in slices.axes):
            return None
        inner = _tabulated(slices) if len(slices.free) == 1 else _normal(slices)
        return inner and cls(view, index, log_mass, edges, below, knots, inner)

    def transport(self, uniforms: Floats) -> tuple[Floats, Floats]:
        starts = range(0, uniforms.shape[1], CALL_POINTS)
        parts = (self._weighted(uniforms[:, start : start + CALL_POINTS]) for start in starts)
        points, log_weights = map(np.hstack, zip(*parts, strict=True))
        return points, log_weights

    def _weighted(self, uniforms: Floats) -> tuple[Floats, Floats]:
        view, index = self.view, self.index
        scores, factor = special.ndtri(uniforms), widening(len(uniforms))
        wide = factor * scores
        levels = np.clip(special.ndtr(wide[0]), EPSILON, 1 - EPSILON)
        cell = np.searchsorted(self.below, levels) - 1
        slopes = np.diff(self.edges)[cell] / np.diff(self.below)[cell]
        u = self.edges[cell] + slopes * (levels - self.below[cell])
        u = np.round(u) if view.axes[index].discrete else u
        knot, share = _cells(np.interp(u, self.knots, np.arange(len(self.knots))), len(self.knots))
        rest, log_inner = self.inner(knot, share, wide[1:])
        points = view.clip(np.insert(rest, index, u, axis=0)[None])
        log_widened = (scores**2 - wide**2).sum(axis=0) / 2 + len(scores) * np.log(factor)
        logs = view(points)[0] - self.log_mass + np.log(slopes) - log_inner + log_widened
        return natural(view, points[0]), np.where(logs < np.inf, logs, -np.inf)


def best_proposal(
    view: View, marginal: Callable[[int], Curves], log_mass: float
) -> ConditionalProposal | None:
    """Try each axis outermost, until the weights of some trial points are even.

    They must also find the same mass, as they would not with a mode left out.
    """
    best, least = None, WORST_TRIAL
    for index in view.target.nesting:
        try:
            outer = marginal(index)
        except Exhausted:
            break
        if found := ConditionalProposal.of(view, index, outer, log_mass):
            trial = next(lattice_rules(found.transport, len(view.free)))
            masses = np.exp(trial.log_weights).reshape(trial.replicates, -1).mean(axis=1)
            error = float(trial.spread(masses))
            if error < least and abs(masses.mean() - 1) < error + GOOD_TRIAL:
                best, least = found, error
        if least < GOOD_TRIAL:
            break
    return best


def _cells(places: Floats, nodes: int) -> tuple[Ints, Floats]:
    cells = np.clip(places.astype(int), 0, nodes - 2)
    return cells, places - cells


def _between(table: Floats, knot: Ints, share: Floats) -> Floats:
    """Along the table's last axis."""
    return np.asarray(table[..., knot] + share * np.diff(table)[..., knot])


def _from_nearest(sound: Flags) -> Ints:
    """For each knot, itself if it is `sound`, and else a near one that is."""
    found = np.flatnonzero(sound)
    return np.asarray(found[np.searchsorted(found[:-1], np.arange(len(sound)))])


def _tabulated(slices: View) -> Inner | None:
    """One inner axis, of any shape: a table of its quantiles at each knot."""
    members, levels = np.repeat(np.arange(len(slices)), len(LEVELS)), np.tile(LEVELS, len(slices))
    table = conditionals(slices, slices.free[0]).quantile_coordinate(members, levels)
    table = table.reshape(len(slices), -1)
    if not (sound := np.asarray(np.isfinite(table).all(axis=1))).any():
        return None
    table = table[_from_nearest(sound)]
    table += OVERSHOOT * SCORES * table[:, np.abs(SCORES) < 2].std(axis=1, keepdims=True)

    def inner(knot: Ints, share: Floats, scores: Floats) -> tuple[Floats, Floats]:
        cell, part = _cells((scores[0] - SCORES[0]) / STEP, len(LEVELS))
        low, high = (
            table[knot, at] * (1 - share) + table[knot + 1, at] * share for at in (cell, cell + 1)
        )
        logs = -(scores[0] ** 2) / 2 - np.log(np.sqrt(2 * np.pi) * (high - low) / STEP)
        return (low + part * (high - low))[None], logs

    return inner


def _normal(slices: View) -> Inner | None:
    """Several inner axes: a Normal at each knot's mode, with its tails stretched."""
    modes = locate(slices).best
    if not modes.converged.any():
        return None
    modes = modes.take(_from_nearest(modes.converged))
    # Only a triangular factor changes smoothly from one knot to the next.
    factors = np.linalg.qr(modes.factors.mT).R
    factors = (factors * np.sign(factors.diagonal(0, 1, 2))[..., None]).T

    def inner(knot: Ints, share: Floats, scores: Floats) -> tuple[Floats, Floats]:
        z, log_slopes = stretched(scores)
        factor = _between(factors, knot, share)
        points = _between(modes.points.T, knot, share) + np.einsum("ijn,jn->in", factor, z)
        volumes = np.log(np.sqrt(2 * np.pi) * factor.diagonal()).sum(axis=1)
        return points, -(scores**2).sum(axis=0) / 2 - log_slopes - volumes

    return inner
