"""The Normal nearest to a posterior, from gradients: far fewer points than its moments need."""

import numpy as np

from bayesfold.integrate.problem import View
from bayesfold.integrate.sampling.annealing import Particles, antithetic
from bayesfold.integrate.sampling.importance import with_gradient
from bayesfold.integrate.sampling.mixtures import signal
from bayesfold.integrate.sampling.proposal import PRODUCT_COST, Proposal
from bayesfold.integrate.sampling.tempering import Ratio

MAX_STEPS = 30
PAIRS, PAIRS_AN_AXIS = 64, 2
COMPONENT_POINTS = 32  # to move the centre of each of many
PRECISIONS = 0.25, 16.0  # the range of one step's change
SETTLED = 0.3  # a step that takes less variance off the log weights is the last


def variational(view: View, start: Proposal, rng: np.random.Generator) -> Proposal:
    """Gaussian variational inference: regress the gradient on the scores of points from the fit.

    The slope is the new precision, and the intercept moves the centre. Opposite pairs of points
    keep the skewness out of the first, and the curvature out of the second.
    """
    centre, factor, size = start.centres[0], start.factors[0], start.dimensions
    pairs, eye = PAIRS + PAIRS_AN_AXIS * size, np.eye(size)
    for _ in range(MAX_STEPS):
        scores = antithetic((size, 2 * pairs), rng)
        gradients = factor.T @ with_gradient(view, centre[:, None] + factor @ scores)[1]
        view.work.charge(0, 0, 10 * PRODUCT_COST * size * scores.size)
        if not np.isfinite(gradients).all():
            break
        scores, odd = scores[:, ::2], (gradients[:, ::2] - gradients[:, 1::2]) / 2
        slopes = np.linalg.solve(scores @ scores.T, scores @ odd.T).T
        noise = size * ((odd - slopes @ scores) ** 2).sum() / (pairs - size) ** 2 / 2
        change = -(slopes + slopes.T) / 2 - eye
        mean_change = np.trace(change) / size
        shape = change - mean_change * eye
        change = mean_change * eye + shape * signal((shape**2).sum(), noise)
        precisions, directions = np.linalg.eigh(eye + change)
        shift = directions.T @ gradients.mean(axis=1) / np.maximum(precisions, PRECISIONS[0])
        precisions, shift = np.clip(precisions, *PRECISIONS), np.clip(shift, -1, 1)
        centre, factor = (
            centre + factor @ (directions @ shift),
            factor @ directions * precisions**-0.5,
        )
        if shift @ shift + (np.log(precisions) ** 2).sum() / 2 < SETTLED:
            break
    return Proposal.normal(centre, factor)


def recentred(view: View, proposal: Proposal, rng: np.random.Generator) -> Proposal:
    """Each component moved from its peak towards the mean, by the gradient that it leaves over."""
    size, components = proposal.dimensions, np.arange(len(proposal))
    picks = components.repeat(COMPONENT_POINTS)
    particles = Particles.at(antithetic((size, len(picks)), rng), Ratio(view, proposal, picks))
    shifts = np.clip(particles.gradients.reshape(size, len(proposal), -1).mean(axis=2), -1, 1)
    masses = proposal.shares * np.exp((shifts**2).sum(axis=0) / 2)
    return Proposal.of(proposal.place(components, shifts).T, proposal.factors, masses)
