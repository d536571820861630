"""The fast path: mass and moments of densities with one smooth mode, on lattices."""

import math
from dataclasses import dataclass, field

import numpy as np

from bayesfold.arrays import Flags, Floats, Ints
from bayesfold.integrate.modes.search import Survey, blur
from bayesfold.integrate.problem import MAX_AXES, Goal, Shape, View
from bayesfold.integrate.quadrature.lattice import (
    NODE_COST,
    Nodes,
    Patch,
    ball,
    distinct_keys,
    flood,
    most_nodes,
    units,
)
from bayesfold.integrate.quadrature.probes import Probes, probe
from bayesfold.integrate.quadrature.waves import read, wave_sums

FIRST_SPACING = {1: 0.6, 2: 0.75, 3: 0.95, 4: 0.95}  # in few dimensions, nodes cost less than tries
VERY_COSTLY_POINT, COSTLY_SPACING = 20_000.0, 1.0  # so many rows leave a nearly Gaussian posterior
# A density that needs a finer spacing than the first has a sharp edge. If that lies aslant, no wave
# shows its error, so two lattices must agree as well. Past the second, nesting is safer.
SHARP_SPACING, FINEST_SPACING = 0.5, 0.24
MARGIN = 4.0  # e-folds below the tolerance at which a node stops mattering
USUAL_DEPTH = 8.8  # e-folds of accuracy that the first spacing usually gives in four dimensions
RIVAL_DEPTH = 30.0  # another mode this many e-folds lighter cannot move even a 1e-9 tail
BATCH_NODES = 250_000  # members times nodes handled at once


@dataclass
class LatticeFit:
    """Arrays with one line for each member, valid where `ok`.

    `error` bounds the log mass, and the means and sds in sds. `radius` is how far out, in t,
    anything mattered. With one member, `patches` holds its nodes.
    """

    ok: Flags
    log_mass: Floats
    error: Floats
    mean: Floats
    sd: Floats
    spacing: Floats
    radius: Floats
    patches: list[Patch] = field(default_factory=list)
    probes: Probes | None = None

    @classmethod
    def blank(cls, count: int, dimensions: int) -> LatticeFit:
        lines, tables = np.full((4, count), np.nan), np.full((2, count, dimensions), np.nan)
        return cls(np.zeros(count, dtype=bool), *lines[:2], *tables, *lines[2:])


def fit_lattices(view: View, survey: Survey, goal: Goal, moments: bool) -> LatticeFit:
    count, dimensions = survey.best.points.shape
    fit = LatticeFit.blank(count, dimensions)
    if not view.smooth:
        return fit
    waiting = np.flatnonzero(survey.best.converged & ~_has_rival(view, survey, moments))
    depths = MARGIN - np.log(np.minimum(goal.allowed(survey.best.log_masses), 1e-3))
    costly = view.target.cost_along(view.free) > VERY_COSTLY_POINT
    spacing = COSTLY_SPACING if costly else FIRST_SPACING[dimensions]
    if dimensions == MAX_AXES:  # there nodes cost more than tries, so a loose goal starts coarser
        spacing = round(spacing * math.sqrt(max(USUAL_DEPTH / (depths.max() - MARGIN), 1)), 2)
    # A variance reaches further than the mass, and in a plane more nodes cost less than growing.
    nodes = ball(dimensions, spacing, round(depths.max()) + 5 * (moments and dimensions == 2))
    noise = rounding(view, survey) if len(waiting) else fit.error
    finest = FINEST_SPACING if dimensions > 1 else 0.0
    while len(waiting) and len(nodes.keys) <= most_nodes(view):
        step = max(1, BATCH_NODES // len(nodes.keys))
        batches = [waiting[start : start + step] for start in range(0, len(waiting), step)]
        before = fit.log_mass[waiting], fit.mean[waiting], fit.sd[waiting]
        used = [_attempt(view, survey, rows, nodes, depths[rows], moments, fit) for rows in batches]
        allowed = np.maximum(goal.take(waiting).allowed(fit.log_mass[waiting]), noise[waiting] / 4)
        shown = fit.error[waiting]
        if moments and dimensions > 1 and nodes.spacing < SHARP_SPACING:
            fit.error[waiting] = np.maximum(shown, _change(fit, waiting, *before) / 2)
        fit.ok[waiting] = fit.error[waiting] <= allowed
        again = fit.error[waiting] > allowed
        waiting = waiting[again]
        if len(waiting):
            # The error falls like exp(-constant / spacing).
            ratios = np.log(np.minimum(shown[again], 0.1)) / np.log(allowed[again] / 4)
            ratio = max(float(np.clip(np.median(ratios), 0.45, 0.85)), finest / nodes.spacing)
            region = Nodes(distinct_keys(np.concatenate(used)), dimensions, nodes.spacing)
            if ratio > 0.9 or not 0 < len(region.keys) <= most_nodes(view) * ratio**dimensions:
                break
            cost = (
                len(region.keys) / ratio**dimensions * (view.target.cost + NODE_COST * dimensions)
            )
            if dimensions == MAX_AXES and 2 * cost > view.work.limit - view.work.spent:
                break  # while there is work left for a map
            nodes = region.respaced(nodes.spacing * ratio)
    passed = np.flatnonzero(fit.ok)
    if len(passed) and view.shape < Shape.LOG_CONCAVE:
        reach = (fit.radius + fit.spacing)[passed]
        fit.probes = probe(view.take(passed), survey.take(passed), reach, depths[passed], moments)
        fit.ok[passed] = ~fit.probes.alarmed
    fit.error = fit.error + noise / 2
    return fit


def _change(fit: LatticeFit, rows: Ints, log_mass: Floats, mean: Floats, sd: Floats) -> Floats:
    """How far the figures have moved since the last lattice."""
    moved = np.maximum(np.abs(fit.mean[rows] - mean), np.abs(fit.sd[rows] - sd)) / fit.sd[rows]
    return np.asarray(np.maximum(moved.max(axis=1), np.abs(fit.log_mass[rows] - log_mass)))


def rounding(view: View, survey: Survey) -> Floats:
    """The noise in the log density near each mode, from its terms and the points' last bits."""
    best = survey.best
    return np.asarray(view.rounding(best.points) + np.where(best.converged, blur(view, best), 0.0))


def _attempt(
    view: View,
    survey: Survey,
    rows: Ints,
    first: Nodes,
    depths: Floats,
    moments: bool,
    fit: LatticeFit,
) -> Ints:
    """Fill in `fit` for `rows`, with a NaN error where no lattice will do.

    Returns the keys of the nodes that many of them needed.
    """
    part, modes, dimensions = view.take(rows), survey.best.take(rows), first.dimensions
    failed, radius = np.zeros(len(rows), dtype=bool), np.zeros(len(rows))
    sums = np.zeros((len(rows), 1 + dimensions * (1 + moments), first.waves.shape[1]))
    used, patches = [], []
    for patch in flood(part, modes, first, depths, moments, failed):
        sums[patch.members] += wave_sums(patch)
        reached = (patch.significant * (patch.nodes.t**2).sum(axis=0)).max(axis=1)
        radius[patch.members] = np.maximum(radius[patch.members], np.sqrt(reached))
        used.append(patch.nodes.keys[3 * patch.significant.sum(axis=0) >= len(rows)])
        patches += [patch] * (len(view) == 1)
    reading = read(sums, dimensions)
    if moments:
        origin, unit = units(part, modes)
        fit.mean[rows], fit.sd[rows] = origin + unit * reading.mean, unit * reading.sd
    cell = modes.log_volumes + dimensions * np.log(first.spacing)
    fit.log_mass[rows] = modes.values + cell + np.log(reading.total / 2)
    fit.error[rows] = np.where(failed, np.nan, reading.error + np.exp(MARGIN - depths) / 10)
    fit.spacing[rows], fit.radius[rows], fit.patches = first.spacing, radius, patches
    return np.concatenate(used)


def _has_rival(view: View, survey: Survey, moments: bool) -> Flags:
    found = np.zeros(len(view), dtype=bool)
    if len(survey.owners):
        best, others = survey.best.take(survey.owners), survey.others
        gaps = (others.points - best.points) / best.widths
        volumes = np.where(others.converged, others.log_volumes - best.log_volumes, 0.0)
        weight = others.values - best.values + volumes + moments * np.log1p((gaps**2).sum(axis=1))
        found[survey.owners[others.converged & (weight > -RIVAL_DEPTH)]] = True
    return found
