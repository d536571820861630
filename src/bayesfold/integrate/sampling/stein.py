"""Stein's control variates: a marginal as a Normal one, corrected by the target's gradient.

Let s be an axis's score in the proposal, and r the slope of the target's log density over the
proposal's, along the line on which s rises and the other scores follow it. Integration by parts
gives P(s <= t) = Phi(t) - E[r Phi(min(s, t)) Phi(-max(s, t)) / phi(s)]. In many dimensions the
weights are uneven because of all the axes together, while each one's residual r is small.
"""

import numpy as np
from scipy import special

from bayesfold.arrays import Floats
from bayesfold.integrate.problem import View
from bayesfold.integrate.sampling.proposal import Proposal

FEWEST_AXES = 12  # with fewer, the gradient costs more than it saves


def suits_stein(view: View, proposal: Proposal) -> bool:
    """The identity holds for a density without jumps or walls."""
    return view.target.continuous and len(proposal) == 1 and proposal.dimensions >= FEWEST_AXES


def corrections(scores: Floats, residuals: Floats) -> Floats:
    """What to add to the Normal's mass below each of (k,) rising `scores`.

    `residuals` are the (k + 1, sets) weighted sums of r in the cells that the scores part.
    """
    middles = np.concatenate([scores[:1], (scores[1:] + scores[:-1]) / 2, scores[-1:]])[:, None]
    left, right = (np.sqrt(np.pi / 2) * special.erfcx(s * middles / np.sqrt(2)) for s in (-1, 1))
    below = np.cumsum(residuals * left, axis=0)[:-1]
    above = np.cumsum((residuals * right)[::-1], axis=0)[::-1][1:]
    return np.asarray(
        -special.ndtr(-scores)[:, None] * below - special.ndtr(scores)[:, None] * above
    )
