"""Look outside a lattice for anything that it missed."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from bayesfold.arrays import Flags, Floats
from bayesfold.integrate.modes.newton import whiten
from bayesfold.integrate.modes.search import Survey
from bayesfold.integrate.modes.starting_points import profile_maxima
from bayesfold.integrate.problem import Shape, View
from bayesfold.integrate.quadrature.lattice import scores_of, stretched, units, unstretched
from bayesfold.integrate.tail_cutoff import TailCutoff

RAY_LENGTHS = np.array([12.0, 50.0, 1e3])  # in widths
PROFILE_OFFSETS = np.array([4.0, 6.0, 9.0, 13.0, 20.0, 40.0])  # in widths


@dataclass(frozen=True)
class Probes:
    """(members, axes, any) points, and their weights relative to the mode, as a node's would be."""

    points: Floats
    log_weights: Floats
    outside: Flags
    alarmed: Flags


@cache
def _rays(dimensions: int, delicate: bool) -> Floats:
    lengths = RAY_LENGTHS[:1] if delicate else RAY_LENGTHS
    return np.hstack([np.eye(dimensions) * x for x in (*lengths, *-lengths)])


def probe(view: View, survey: Survey, radius: Floats, depths: Floats, moments: bool) -> Probes:
    """Try the starts, rays from the mode, and the cutoff. The lattices reach `radius`, in t."""
    best, dimensions, delicate = survey.best, len(view.free), view.target.delicate
    centre, widths = best.points[..., None], best.widths
    rays = centre + best.factors @ _rays(dimensions, delicate)
    far, cutoffs = np.repeat(centre, 6 * dimensions, axis=2), []
    for n, axis in enumerate(view.axes):
        cutoffs.append(TailCutoff.of(axis, best.points[:, n], widths[:, n], delicate))
        far[:, n, 6 * n : 6 * n + 6] = cutoffs[n].points.reshape(-1, 6)
    others = centre + survey.by_member(survey.others.points - best.points[survey.owners], 0.0).mT
    ridges = centre[..., :0]
    if moments and not view.fixed and view.shape == Shape.ANY:
        # A curved ridge can grow too thin for a lattice, and still carry much of a variance.
        subsample = replace(view, target=view.target.subsample())
        ridges = profile_maxima(subsample, best, view.target.nesting[0], PROFILE_OFFSETS)
    points = view.clip(np.concatenate([far, rays, survey.probes, others, ridges], axis=2))
    values = view(points)
    t = unstretched(whiten(best.factors, points - centre))
    sizes = log_weights = values - best.values[:, None] + stretched(t)[1]
    if moments:
        sizes = sizes + np.log1p((scores_of(view, points, *units(view, best)) ** 2).sum(axis=1))
    outside = (t**2).sum(axis=1) > radius[:, None] ** 2
    alarmed = ((outside & (sizes > -depths[:, None])) | (values > best.values[:, None] + 1)).any(
        axis=1
    )
    for n, cutoff in enumerate(cutoffs):
        tails = cutoff.tails(values[:, 6 * n : 6 * n + 6].reshape(-1, 2, 3))
        alarmed |= tails.diverges(2 * moments).any(axis=1)
    return Probes(points, log_weights, outside, alarmed)
