"""Weighted points from a posterior that quadrature has found."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy import special

from bayesfold.arrays import EPSILON, Flags, Floats, Ints
from bayesfold.integrate.enumerated import all_cells, cell_count
from bayesfold.integrate.finite import log_sum
from bayesfold.integrate.modes.search import ASKEW
from bayesfold.integrate.problem import Goal, View, Work
from bayesfold.integrate.quadrature.curves import Curves
from bayesfold.integrate.quadrature.lattice import stretched
from bayesfold.integrate.quadrature.marginals import Marginals, shares_of
from bayesfold.integrate.shifted_lattices import widening
from bayesfold.integrate.weighted_points import REPLICATES, WeightedPoints
from bayesfold.laws.law import Law

NARROWEST = 0.5  # in sds: on a Gaussian ridge this wide, a lattice errs by under 1e-4
LEVELLING = 0.5  # a light mode may lie far out, and so count for more than its mass
SCORE_STEPS = (0.125, 0.01)  # spacings of the rules over normal scores
LAST_SCORE = 7.5  # a probability of 3e-14
BOUNDARY = 0.3  # in normal scores
LISTED = 2_000  # values of a discrete parameter, which is as many as a first sample has
CURVE_TOLERANCE = 5e-4
COST_FOR_EACH_DRAW = 2_000.0  # nanoseconds to spend on conditional curves, for each point drawn
LEAST_COST = 3e8  # but at least this in all


def natural(view: View, coordinates: Floats) -> Floats:
    return np.array([axis.natural(u) for axis, u in zip(view.axes, coordinates, strict=True)])


def lattice_points(lattices: Sequence[Marginals]) -> WeightedPoints:
    """The nodes, with the probes that found nothing beyond them."""
    points, log_weights, grid, boundary = map(np.hstack, zip(*map(_nodes, lattices), strict=True))
    return WeightedPoints(points, log_weights, grid, 2, boundary, NARROWEST * (len(points) > 1))


def _nodes(fitted: Marginals) -> tuple[Floats, Floats, Ints, Flags]:
    view, mode, fit = fitted.view, fitted.survey.best, fitted.fit
    z = np.hstack([patch.nodes.placed[0] for patch in fit.patches])
    nodes = view.clip(mode.points[..., None] + mode.factors @ z)[0]
    with np.errstate(divide="ignore"):
        log_weights = np.log(np.concatenate([patch.weights[0] for patch in fit.patches]))
    log_scale = fitted.log_shares - log_sum(log_weights)
    grid = np.concatenate([patch.nodes.k[0] % 2 for patch in fit.patches])
    keys = np.concatenate([patch.nodes.keys for patch in fit.patches])
    boundary = ~np.concatenate([patch.significant[0] for patch in fit.patches])  # or it had grown
    boundary[boundary] = replace(fit.patches[0].nodes, keys=keys[boundary]).borders(np.sort(keys))
    if fit.probes is not None:
        far = fit.probes.outside[0] & np.isfinite(fit.probes.log_weights[0])
        nodes = np.hstack([nodes, fit.probes.points[0][:, far]])
        log_weights = np.append(log_weights, fit.probes.log_weights[0, far])
        grid, boundary = np.pad(grid, (0, far.sum())), np.append(boundary, far[far])
    return natural(view, nodes), log_weights + log_scale, grid, boundary


def line_points(law: Law) -> Iterator[WeightedPoints]:
    """For a law of one member: its few values, or else the trapezoid rule over normal scores."""
    if cell_count([law.axis]) <= LISTED:
        values = all_cells([law.axis])
        masses = law.density(first := np.zeros(values.shape[1], dtype=int), values[0])
        some = masses > 0
        yield WeightedPoints(values[:, some], np.log(masses[some]), first[some], 1)
    for step in () if law.axis.discrete else SCORE_STEPS:
        scores = np.arange(-LAST_SCORE, LAST_SCORE + step / 2, step) + ASKEW
        points = law.quantile(np.zeros(len(scores), dtype=int), special.ndtr(scores))
        boundary = np.abs(scores) > LAST_SCORE - 0.2
        yield WeightedPoints(
            points[None], -(scores**2) / 2, np.arange(len(scores)) % 2, 2, boundary
        )


def lattice_transport(lattices: Sequence[Marginals], uniforms: Floats) -> tuple[Floats, Floats]:
    """The first uniform also picks the lattice. Light ones get more than their share of points."""
    chances = shares_of(lattices) ** LEVELLING
    chances /= chances.sum()
    starts = np.cumsum(chances) - chances
    picks = np.searchsorted(starts[1:], uniforms[0])
    first = np.clip((uniforms[0] - starts[picks]) / chances[picks], EPSILON, 1 - EPSILON)
    uniforms = np.vstack([first, uniforms[1:]])
    points, log_weights = np.empty_like(uniforms), -np.log(chances[picks])
    for n in np.unique(picks):
        points[:, picks == n], logs = _weighed_draws(lattices[n], uniforms[:, picks == n])
        log_weights[picks == n] += logs
    return points, log_weights


def _weighed_draws(fitted: Marginals, uniforms: Floats) -> tuple[Floats, Floats]:
    """Importance sampling from a Normal in the lattice's own, stretched, coordinates."""
    view, mode, fit = replace(fitted.view, work=Work()), fitted.survey.best, fitted.fit
    nodes = np.hstack([patch.nodes.t for patch in fit.patches])
    weights = np.concatenate([patch.weights[0] for patch in fit.patches])
    factor = widening(len(nodes)) * np.linalg.cholesky(np.cov(nodes, aweights=weights, ddof=0))
    scores = special.ndtri(uniforms)
    z, log_slopes = stretched(np.average(nodes, 1, weights)[:, None] + factor @ scores)
    points = view.clip(mode.points[..., None] + mode.factors @ z)
    log_proposal = -(scores**2).sum(axis=0) / 2 - log_slopes - np.log(factor.diagonal()).sum()
    log_density = np.fmax(view(points)[0], -np.inf) - fit.log_mass + fitted.log_shares
    return natural(view, points[0]), log_density + mode.log_volumes - log_proposal


def nested_transport(view: View, outermost: Curves, uniforms: Floats) -> tuple[Floats, Floats]:
    """Draw one axis after another, each from its density given those before it.

    Each distinct set of earlier values costs one curve. Where that is too costly, points whose
    uniforms are close share a value, which leaves each point's distribution as it was.
    """
    count, order = uniforms.shape[1], view.target.nesting
    budget = max(COST_FOR_EACH_DRAW * count, LEAST_COST) / (len(order) - 1)
    coordinates, curves = np.empty_like(uniforms), outermost
    owner, replicate = np.zeros(count, dtype=int), np.arange(count) * REPLICATES // count
    for level, axis in enumerate(order[:-1]):
        coordinates[axis] = curves.quantile_coordinate(owner, uniforms[level])
        spent, trial = view.work.spent, np.arange(min(count, 16))
        conditionals(view.take(owner[trial]).hold(axis, coordinates[axis, trial]), order[level + 1])
        affordable = len(trial) * budget / (view.work.spent - spent) * 4
        if curves.axis.discrete and len(np.unique(coordinates[axis])) * len(view) < affordable:
            keys = owner + 1j * coordinates[axis]
        else:
            sets = REPLICATES if len(view) == 1 else 1
            cells = (
                2 ** int(np.log2(max(affordable / len(view) / sets, 1)))
                if count > affordable
                else 2**40
            )
            keys = (owner * REPLICATES + replicate) + 1j * np.floor(uniforms[level] * cells)
        shuffled = np.random.default_rng(0).permutation(count)  # a rule's first may lie to one side
        _, first, shared = np.unique(keys[shuffled], return_index=True, return_inverse=True)
        first, shared = shuffled[first], shared[np.argsort(shuffled)]
        coordinates[axis] = coordinates[axis, first][shared]
        view, owner = view.take(owner[first]).hold(axis, coordinates[axis, first]), shared
        curves = conditionals(view, order[level + 1])
    coordinates[order[-1]] = curves.quantile_coordinate(owner, uniforms[-1])
    return natural(replace(view, free=tuple(range(len(order)))), coordinates), np.zeros(count)


def atoms_of(curves: Curves, radius: float) -> Floats:
    """A discrete axis's coordinates out to that normal score, but at most LISTED."""
    low, high = curves.quantile_coordinate(np.zeros(2, dtype=int), special.ndtr([-radius, radius]))
    return np.arange(low, min(high + 1, low + LISTED))


def nested_rules(
    view: View, outermost: Curves, step: float, inner_steps: Sequence[float], radius: float
) -> Iterator[WeightedPoints]:
    """Trapezoid rules over each axis's normal score given those outside it, out to `radius`.

    The innermost axis, whose nodes cost least, has each of `inner_steps` in turn.
    """
    *outer, last = order = view.target.nesting

    def onward(
        curves: Curves, u: Floats, squares: Floats, axis: int, step: float, grid: int
    ) -> tuple[Ints, Floats, Floats]:
        if curves.axis.discrete:  # the outermost, of few values: each has its own mass
            values = atoms_of(curves, radius)
            logs = np.log(
                curves.density(np.zeros(len(values), dtype=int), curves.axis.natural(values))
            )
            kept = (squares := 2 * (logs.max() - logs)) < radius**2
            return np.zeros(kept.sum(), dtype=int), u + values[kept], squares[kept]
        scores = (np.arange(-(radius // step) - 1, radius // step + 1) + grid / 2) * step + ASKEW
        owner, pick = np.nonzero(squares[:, None] + scores**2 < radius**2)
        u = u[:, owner]
        u[axis] = curves.quantile_coordinate(owner, special.ndtr(scores[pick]))
        return owner, u, squares[owner] + scores[pick] ** 2

    grids = []
    for grid in (0, 1):
        u: Floats = np.zeros((len(order), 1))
        squares: Floats = np.zeros(1)
        part, curves = view, outermost
        for axis, following in zip(outer, order[1:], strict=True):
            owner, u, squares = onward(curves, u, squares, axis, step, grid)
            part = part.take(owner).hold(axis, u[axis])
            curves = conditionals(part, following)
        grids.append((curves, u, squares))
    for inner in inner_steps:
        _, nodes, sizes = zip(
            *(onward(*each, last, inner, n) for n, each in enumerate(grids)), strict=True
        )
        squares, which = np.hstack(sizes), np.repeat([0, 1], [len(each) for each in sizes])
        points = natural(view, np.hstack(nodes))
        yield WeightedPoints(points, -squares / 2, which, 2, squares > (radius - BOUNDARY) ** 2)


def conditionals(view: View, axis: int) -> Curves:
    return Marginals.of(view, Goal.of(CURVE_TOLERANCE, len(view))).law(axis).curves
