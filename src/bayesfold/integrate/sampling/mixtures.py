"""Fit a mixture of Normals to weighted points, by expectation-maximisation."""

from dataclasses import dataclass, replace

import numpy as np

from bayesfold.arrays import Floats
from bayesfold.integrate.sampling.importance import effective_size
from bayesfold.integrate.sampling.proposal import LOG_NEGLIGIBLE, Proposal, log_total

FAINT = 1e-10  # a component with less of the points is dropped
LEAST_VARIANCE = 0.01  # so a component narrows at most tenfold in a fit
OWN = 1e-3  # a point with less chance of coming from a component is left out of its fit
SPLIT_POINTS = 4  # effective points that a split needs, for each entry of a covariance


@dataclass(frozen=True, eq=False)
class Sample:
    """(axes, n) `points` whose `weights` stand for the target, and what each is `worth` drawing."""

    points: Floats
    weights: Floats
    worth: Floats

    def _memberships(self, proposal: Proposal) -> Floats:
        """(k, n): the chance that each point came from each component."""
        parts = proposal.log_parts(self.points) + np.log(proposal.wanted)[:, None]
        return np.asarray(np.exp(np.maximum(parts - log_total(parts), LOG_NEGLIGIBLE)))

    def refitted(self, proposal: Proposal, steps: int) -> Proposal:
        """Each component stays near its present shape, as far as its points leave that open."""
        fitted = proposal
        for _ in range(steps):
            memberships = self._memberships(fitted)
            each = [self._moments(proposal, k, own) for k, own in enumerate(memberships)]
            centres, factors = map(np.array, zip(*each, strict=True))
            # One with few points of its own keeps some of its share: it may have been unlucky.
            spared = proposal.shares * np.exp(-np.minimum(memberships.sum(axis=1), 100))
            shares, wanted = (
                memberships @ w / w.sum() + spared for w in (self.weights, self.worth)
            )
            fitted = Proposal(centres, factors, shares / shares.sum(), wanted / wanted.sum())
        return fitted.take(np.flatnonzero(fitted.wanted > FAINT))

    def _moments(self, proposal: Proposal, k: int, memberships: Floats) -> tuple[Floats, Floats]:
        """A component's centre and factor, by James-Stein and Ledoit-Wolf shrinkage."""
        centre, factor, own = proposal.centres[k], proposal.factors[k], memberships > OWN
        weights, size = (self.worth * memberships)[own], len(centre)
        if not weights.sum() > 0:
            return centre, factor
        scores, weights = proposal.whiten(k, self.points.compress(own, 1)), weights / weights.sum()
        noise, mean = float(weights @ weights), scores @ weights
        scores -= mean[:, None]
        variances, directions = np.linalg.eigh((scores * weights) @ scores.T)
        variances += noise  # as if one point more had come from the present shape
        scale = variances.mean()
        mean *= signal(float(mean @ mean), noise * size * scale)
        shape = signal(((variances - scale) ** 2).sum(), noise * size * (size + 1) * scale**2)
        variances = np.maximum(scale + shape * (variances - scale), LEAST_VARIANCE)
        return centre + factor @ mean, factor @ directions * np.sqrt(variances)

    def split(self, proposal: Proposal) -> Proposal:
        """Halve each component that has enough points, along the direction of their skew."""
        owned = self.worth * self._memberships(proposal)
        large = np.array([*map(effective_size, owned)]) > SPLIT_POINTS * proposal.dimensions**2
        finer = proposal.take(np.append(np.arange(len(proposal)), np.flatnonzero(large)))
        for second, k in enumerate(np.flatnonzero(large).tolist(), len(proposal)):
            scores = proposal.whiten(k, self.points)
            scores -= (scores @ owned[k] / owned[k].sum())[:, None]
            skew = scores @ (owned[k] * np.einsum("an,an->n", scores, scores))
            direction = skew / np.linalg.norm(skew)
            # The halves of a standard Normal have means of 0.8, and sds of 0.6.
            shift = proposal.factors[k] @ direction
            finer.centres[[k, second]] += np.outer([-0.8, 0.8], shift)
            finer.factors[[k, second]] -= 0.4 * np.outer(shift, direction)
        return replace(finer, wanted=finer.wanted / np.append(1 + large, [2] * large.sum()))


def signal(square: float, noise: float) -> float:
    """The share of a squared change that is more than its noise."""
    return float(np.fmax(1 - noise / square, 0))
