"""A lattice under a fitted map, for skewed, curved or funnel-shaped mass in several axes.

The map leaves the density nearly Normal, so a coarse lattice will do. The mass, the moments and all
the marginals come from the same nodes. Their error is how far they differ from those of a coarser
lattice, which is turned another way.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from bayesfold.arrays import Flags, Floats
from bayesfold.integrate.modes.search import Survey, joined_modes
from bayesfold.integrate.problem import MAX_AXES, View, Work
from bayesfold.integrate.quadrature.deepening import SHALLOW_TAIL
from bayesfold.integrate.quadrature.draws import natural
from bayesfold.integrate.quadrature.lattice import NODE_COST, Nodes, among
from bayesfold.integrate.quadrature.log_spline import log_spline
from bayesfold.integrate.quadrature.marginals import CurveLaw
from bayesfold.integrate.quadrature.probes import Probes, probe
from bayesfold.integrate.quadrature.smooth import rounding
from bayesfold.integrate.quadrature.triangular_map import TriangularMap
from bayesfold.integrate.shifted_lattices import shifted_uniforms
from bayesfold.integrate.weighted_points import WeightedPoints
from bayesfold.laws.law import Moments
from bayesfold.threads import quietly

POWER = 0.6  # the map is fitted to this power of the density, in which the tails count for more
WIDENING = 1.4  # of the scores of points that are drawn, so that no weight far out is large
ROUNDS, TRIAL_RULE = 4, 1_153  # of fitting, and the rule of which each takes two copies
HEAVIEST = 30.0  # no trial point counts for more than this many
FIRST_SPACING = {2: 0.3, 3: 0.42, 4: 0.64}  # in scores, for an error of 1e-4
GROWTH = 1.8  # in the number of nodes, from one lattice to the next
FIRST_RADIUS, FARTHEST = 3.0, 20.0  # in scores. A longer tail is for the line integrator
MARGIN = 5.0  # e-folds below the tolerance at which a node stops mattering
SHARE = 0.5  # of quadrature's allowance
NEAR_MISS = 10.0  # in tolerances
MAP_COST = 80.0  # nanoseconds for each coordinate of a point


def _placed(view: View, mapping: TriangularMap, scores: Floats) -> tuple[Floats, Floats]:
    """The coordinates of (axes, n) scores, and the log density of the scores there."""
    view.work.spent += MAP_COST * scores.size
    points, log_jacobians = mapping(scores)
    points = view.clip(points[None])
    return points[0], view(points)[0] + log_jacobians


def _drawn(uniforms: Floats) -> tuple[Floats, Floats]:
    """Widened normal scores, and their log density."""
    scores, log_peak = special.ndtri(uniforms), -np.log(WIDENING * np.sqrt(2 * np.pi))
    return WIDENING * scores, (log_peak - scores**2 / 2).sum(axis=0)


def _moments(x: Floats, weights: Floats) -> tuple[Floats, Floats]:
    mean = x[:, 0] + (x - x[:, :1]) @ weights
    return mean, np.sqrt((x - mean[:, None]) ** 2 @ weights)


def _sizes(x: Floats, mean: Floats, sd: Floats) -> Floats:
    """How much more each of (axes, n) natural values may count in an sd than in the mass."""
    return np.asarray(1 + (((x - mean[:, None]) / sd[:, None]) ** 2).max(axis=0) / 2)


def _fitted_map(view: View, survey: Survey) -> TriangularMap | None:
    """From a Normal that covers the modes, each map is fitted to points from the one before."""
    modes, size = joined_modes(survey.best, survey.others), len(view.free)
    modes = modes.take(np.union1d(0, np.flatnonzero(modes.converged)))
    steps = np.sqrt(size) * np.dstack([modes.factors, -modes.factors])
    points = np.hstack(list(modes.points[..., None] + steps))
    weights = special.softmax(POWER * modes.log_masses.repeat(2 * size))
    if not np.isfinite(points @ weights).all():
        return None
    mapping = TriangularMap.normal(points, weights, np.array(view.target.nesting))
    scores, log_proposal = _drawn(shifted_uniforms(TRIAL_RULE, size)[:, : 2 * TRIAL_RULE])
    for turn in range(ROUNDS):
        points, logs = _placed(view, mapping, scores)
        weights = np.minimum(special.softmax(POWER * logs - log_proposal), HEAVIEST / len(logs))
        points, weights = points[:, kept := weights > 0.02 / len(weights)], weights[kept]
        if not weights.sum() ** 2 > 2 * size * weights @ weights:
            return None
        # A funnel is followed only if its spread comes first, so each axis has a turn there.
        order, weights = mapping.order, weights / weights.sum()
        orders = [np.append(n, order[order != n]) for n in order[: size if turn == 1 else 1]]
        fits = (TriangularMap.fitted(points, weights, each) for each in orders)
        logs = (logs - mapping(scores)[1])[kept]
        mapping = min(fits, key=lambda each: turn == 1 and each.misfit(points, weights, logs))
    return mapping


@dataclass(frozen=True)
class Transported:
    """A posterior of one member, on the `nodes` of one lattice, whose scores are turn @ t + shift.

    `points` are their coordinates. There are `laws` for each axis.
    """

    view: View
    mapping: TriangularMap
    nodes: Nodes
    turn: Floats
    shift: Floats
    points: Floats
    weighted: WeightedPoints
    log_mass: float
    mean: Floats
    sd: Floats
    error: float
    laws: list[CurveLaw]

    def transport(self, uniforms: Floats) -> tuple[Floats, Floats]:
        scores, log_proposal = _drawn(uniforms)
        points, logs = _placed(replace(self.view, work=Work()), self.mapping, scores)
        return natural(self.view, points), np.fmax(logs - log_proposal - self.log_mass, -np.inf)

    @quietly
    def rule(self, shrink: float, depth: float) -> list[WeightedPoints]:
        """Another lattice, whose spacing is that share of the first's, if one can be had."""
        view, spacing = replace(self.view, work=Work()), shrink * FIRST_SPACING[len(self.mean)]
        found = _flooded(view, self.mapping, spacing, depth, np.random.default_rng(1))
        return [found.weighted] if found else []

    def covers(self, scores: Floats) -> Flags:
        t = np.nan_to_num(self.turn.T @ (scores - self.shift), nan=np.inf)
        k = 2 * np.round(t.clip(-2 * FARTHEST, 2 * FARTHEST) / self.nodes.spacing).astype(int)
        return among(np.hstack([Nodes.at(each[:, None], 1).keys for each in k.T]), self.nodes.keys)

    def distance(self, other: Transported) -> float:
        gaps = np.array([self.mean - other.mean, self.sd - other.sd]) / self.sd
        return float(np.abs(np.append(gaps, self.log_mass - other.log_mass)).max())


def _ball(size: int, spacing: float) -> tuple[Nodes, Flags]:
    """The nodes within FIRST_RADIUS, and which of them may have a neighbour outside."""
    most = int(FIRST_RADIUS / spacing) + 1
    cube = 2 * (np.indices([2 * most + 1] * size).reshape(size, -1) - most)
    inside = [
        k[:, (k * k).sum(axis=0) < (2 * FIRST_RADIUS / spacing) ** 2] for k in (cube, cube + 1)
    ]
    nodes = Nodes.at(np.hstack(inside), spacing)
    return nodes, (nodes.t**2).sum(axis=0) > (FIRST_RADIUS - spacing * np.sqrt(size) / 2) ** 2


def _flooded(
    view: View, mapping: TriangularMap, spacing: float, depth: float, rng: np.random.Generator
) -> Transported | None:
    """Grow a lattice outward while a variance's integrand is within `depth` e-folds of the peak.

    The `error` is only what lies on its rim.
    """
    size, parts = len(view.free), list[tuple[Floats, ...]]()
    turn, shift = np.linalg.qr(rng.normal(size=(size, size))).Q, spacing * rng.random((size, 1)) / 4
    known, boundary = _ball(size, spacing)
    nodes = known
    while len(nodes.keys):
        view.work.spent += NODE_COST * nodes.k.size
        points, logs = _placed(view, mapping, turn @ nodes.t + shift)
        x = natural(view, points)
        if not parts:
            top, rough = logs.max(), _moments(x, special.softmax(logs))
        sizes = np.exp(logs - top) * _sizes(x, *rough)
        if not np.isfinite(sizes.sum()) or np.abs(nodes.t).max() > FARTHEST:
            return None
        matter = sizes > np.exp(-depth)
        parts.append((points, x, logs, nodes.k[0] % 2, np.where(boundary & ~matter, sizes, -1)))
        nodes = nodes.take(boundary & matter).grown(1)
        nodes = nodes.take(~among(nodes.keys, known.keys))
        known = replace(known, keys=np.sort(np.append(known.keys, nodes.keys)))
        boundary = np.ones(len(nodes.keys), dtype=bool)
    points, x, logs, grid, rim = (
        np.concatenate(each, axis=-1) for each in zip(*parts, strict=True)
    )
    total, weighted = np.exp(logs - top).sum(), WeightedPoints(x, logs, grid, 2, rim >= 0)
    figures = top + np.log(total * spacing**size / 2), *_moments(x, weighted.weights)
    placed = known, turn, shift, points, weighted
    return Transported(view, mapping, *placed, *figures, rim[rim > 0].sum() / total, [])


def _unseen(found: Transported, survey: Survey, probes: Probes) -> float:
    """What may lie where there are no nodes: in a mode that is far or narrow, or at a probe."""
    view, mapping, modes = found.view, found.mapping, joined_modes(survey.best, survey.others)
    modes = modes.take(np.flatnonzero(modes.converged))
    points, first = np.hstack([modes.points.T, probes.points[0]]), slice(len(modes.values))
    scores = mapping.inverse(points)
    log_jacobians, seen = mapping(scores)[1], found.covers(scores)
    seen[first] &= modes.log_volumes - log_jacobians[first] > len(scores) * np.log(
        found.nodes.spacing / 2
    )
    # Far out, either the map or the best mode's own widths may overstate a probe's volume.
    logs = np.fmin(
        view(probes.points)[0] + log_jacobians[first.stop :],
        survey.best.log_masses + probes.log_weights[0],
    )
    masses = np.exp(np.append(modes.log_masses, logs) - found.log_mass)
    return float(
        np.nansum(masses * _sizes(natural(view, points), found.mean, found.sd), where=~seen)
    )


def transported(view: View, survey: Survey, tolerance: float) -> Transported | None:
    """None if the map does not suit the density.

    If the work runs out, an error of up to NEAR_MISS times the tolerance will do in four axes,
    where nesting would take many seconds.
    """
    nowhere, work, size = np.full(1, np.inf), view.work, len(view.free)
    deadline = min(work.spent + SHARE * work.limit, work.limit)
    probes = probe(view, survey, nowhere, nowhere, moments=True)
    if probes.alarmed[0] or (mapping := _fitted_map(view, survey)) is None:
        return None
    spacing, before = FIRST_SPACING[size] * np.sqrt(np.log(1e-4) / np.log(tolerance)), None
    rng, depth = np.random.default_rng(0), MARGIN - np.log(min(tolerance, SHALLOW_TAIL / 3))
    while True:
        began = work.spent
        if (found := _flooded(view, mapping, spacing, depth, rng)) is None:
            return None
        error = found.error + _unseen(found, survey, probes) + rounding(view, survey)[0] / 2
        if not error < tolerance / 4:  # a finer lattice would lose as much
            return None
        last = work.spent + GROWTH * (work.spent - began) > deadline
        enough = tolerance * (NEAR_MISS if last and size == MAX_AXES else 1)
        if before and (error := error + found.distance(before)) <= enough:
            for n, axis in enumerate(view.axes):
                rules = [(each.points[n], each.weighted.weights) for each in (found, before)]
                curves, own = log_spline(axis, rules, found.sd[n], tolerance)
                if not own <= enough:
                    break
                moments = Moments(found.mean[[n]], found.sd[[n]])
                found.laws.append(CurveLaw(curves, moments, np.array([max(own, error)])))
            else:
                return replace(found, error=error)
        if last or (
            before and view.target.constrained and error > NEAR_MISS * tolerance
        ):  # a cliff
            return None
        spacing, before = spacing / GROWTH ** (1 / size), found
