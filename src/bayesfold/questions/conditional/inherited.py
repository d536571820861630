"""Which groups inherit a shared parameter's heavy tail, and so have no sd or no mean.

A group with little data spreads as widely as the shared parameters let it.
"""

import numpy as np

from bayesfold.arrays import Floats
from bayesfold.eliminate.conditionals import Conditionals
from bayesfold.integrate.posterior import Posterior

TAILS = np.array([1e-6, 1e-9])  # between these, a shared parameter's tail is taken for a power law
SLACK = 0.03  # a moment that falls off more slowly than this is taken not to fall at all


def endless_moments(groups: Conditionals, shared: Posterior) -> Floats:
    """(kinds, 2): an infinity where a mean or an sd is one, and elsewhere 0."""
    kinds, axes = np.arange(groups.kinds.unseen), range(shared.dimensions)
    found, first = np.zeros((len(kinds), 2)), np.zeros(2, dtype=int)
    heavy = [n for n in axes if not np.isfinite(shared.moments(n).sd[0])]
    for n in heavy if shared.method != "sampling" else ():
        points = np.array([shared.marginal(each).quantile(first, 0.5 + 0 * TAILS) for each in axes])
        law = shared.marginal(n)
        for end, levels in ((law.axis.low, TAILS), (law.axis.high, 1 - TAILS)):
            if np.isfinite(end):
                continue
            points[n] = law.quantile(first, levels)
            for rows, _ in groups.tiles(len(kinds), 2):
                moments, _ = groups.moments(kinds[rows], points)
                mean, sd = moments.mean.reshape(-1, 2), moments.sd.reshape(-1, 2)
                # At a rate of 1, the moment's growth just makes up for the tail's fall.
                growth = np.diff(np.log([np.abs(mean), np.hypot(mean, sd)]))[..., 0]
                rates = growth / np.log(TAILS[0] / TAILS[1]) * [[1], [2]]
                endless = (rates > 1 - SLACK) & (rates[1] > 1 - SLACK)
                found[rows, 0] += np.where(endless[0], np.copysign(np.inf, mean[:, 1]), 0)
                found[rows, 1] += np.where(endless[1], np.inf, 0)
    return found
