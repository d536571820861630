"""A proposal for discrete axes of few combinations: each combination gets bells of its own.

The other axes may jump about from one whole number to the next, as they do at a change point,
and no smooth shape follows that. With the whole numbers held, they are easy to climb.
"""

from __future__ import annotations

from itertools import product

import numpy as np

from bayesfold.integrate.modes.search import joined_modes, locate
from bayesfold.integrate.problem import View
from bayesfold.integrate.sampling.modes import MAX_MODES, climb_cost
from bayesfold.integrate.sampling.proposal import Bell, Proposal
from bayesfold.integrate.sampling.shaping import mixture


def pinned(view: View, allowed: float) -> Proposal | None:
    """None if the climbs would take over `allowed` nanoseconds, or stall, or find too much."""
    discrete = np.array([axis.discrete for axis in view.axes])
    reaches = [axis.reach for axis in view.axes if axis.discrete]
    count = np.prod([high - low + 1 for low, high in reaches])
    if discrete.all() or not discrete.any() or count * climb_cost(view) > allowed:
        return None
    cells = np.array(list(product(*(np.arange(low, high + 1) for low, high in reaches))))
    held = view.take(np.zeros(len(cells), dtype=int))
    for axis, values in zip(np.flatnonzero(discrete), cells.T, strict=True):
        held = held.hold(int(axis), values)
    survey = locate(held)
    possible = np.isfinite(survey.best.values)
    if not possible.any() or not survey.best.converged[possible].all():
        return None
    ends, cells = joined_modes(survey.best, survey.others), np.vstack([cells, cells[survey.owners]])
    centres = np.empty((len(cells), len(discrete)))
    factors = np.zeros((*centres.shape, len(held.free)))
    centres[:, discrete], centres[:, ~discrete] = cells, ends.points
    factors[:, ~discrete] = ends.factors
    log_masses = np.where(ends.converged, ends.log_masses, -np.inf)
    bells = [Bell(*each) for each in zip(centres, factors, strict=True)]
    found = mixture(bells, np.exp(log_masses - log_masses.max()))
    return found if len(found.bells) <= MAX_MODES else None
