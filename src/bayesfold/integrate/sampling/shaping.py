"""Reshape a proposal to fit weighted points: move its bells, or split them."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from bayesfold.arrays import Floats
from bayesfold.integrate.sampling.importance import Weighted, effective_size
from bayesfold.integrate.sampling.proposal import Bell, Proposal

MAX_BELLS = 48  # splitting stops here: every bell adds to the cost of every point
LEAST_SHARE = 0.03  # is spread evenly over the bells, so that a faint mode is still measured
FAINT = 1e-10  # a bell with less of the mass is dropped
BOLDEST = 3.0  # the most by which a step is lengthened: more would only enlarge its noise
SPLIT_GAIN = 0.02  # in log density for each point: less does not pay for another bell

Fitter = Callable[[Bell, Floats, Floats], Bell]  # from a bell, points and weights


def mixture(bells: list[Bell], masses: Floats) -> Proposal:
    kept = np.flatnonzero(masses > FAINT * masses.sum())
    shares = np.maximum(masses[kept] / masses.sum(), LEAST_SHARE / len(kept))
    return Proposal.of([bells[k] for k in kept], shares)


def _moments(scores: Floats, weights: Floats, inertia: float) -> tuple[Floats, Floats]:
    """The mean and covariance, drawn towards 0 and the identity by `inertia` imaginary points."""
    size = effective_size(weights)
    trust = size / (size + inertia)
    weights = weights * (trust / max(weights.sum(), 1e-300))
    mean = scores @ weights
    second = (scores * weights) @ scores.T + (1 - trust) * np.eye(len(scores))
    return mean, second - np.outer(mean, mean)


def _root(covariance: Floats, power: float = 0.5) -> Floats:
    values, vectors = np.linalg.eigh(covariance)
    return np.asarray((vectors * np.clip(values, 1e-8, 1e8) ** power) @ vectors.T)


def moved(bell: Bell, points: Floats, weights: Floats) -> Bell:
    """The Normal bell that fits the points."""
    mean, covariance = _moments(bell.whiten(points), weights, len(points) + 2)
    return Bell(bell.centre + bell.frame @ mean, bell.frame @ _root(covariance))


def stretched(bell: Bell, points: Floats, weights: Floats, power: float) -> Bell:
    """The bell that would fit the weights, given only that `power` of them.

    Flattened weights show a part of the way to go. Too wide a bell is soon put right and too
    narrow a one is not, so the rest is made up where the bell is clearly growing.
    """
    mean, covariance = _moments(bell.whiten(points), weights, len(points) + 2)
    values, vectors = np.linalg.eigh(covariance)
    logs, boldness = np.log(np.clip(values, 1e-8, 1e8)), min(1 / power, BOLDEST)
    noise = np.log1p(np.sqrt(len(points) / max(effective_size(weights), 1)))
    logs += (boldness - 1) * np.clip(logs - noise, 0, 1)
    change = (vectors * np.exp(logs / 2)) @ vectors.T
    return Bell(bell.centre + bell.frame @ mean * boldness**0.5, bell.frame @ change)


def _memberships(proposal: Proposal, points: Floats) -> Floats:
    """(bells, n): the chance that each point came from each bell."""
    if len(proposal.bells) == 1:
        return np.ones((1, points.shape[1]))
    parts = proposal.log_parts(points)[1]
    parts = np.exp(np.maximum(parts - parts.max(axis=0), -100))
    return np.asarray(parts / parts.sum(axis=0))


def _clusters(
    proposal: Proposal, points: Floats, weights: Floats
) -> list[tuple[Bell, Floats, Floats]]:
    """Each bell, with its own points and their weights."""
    memberships = _memberships(proposal, points)
    owned = [np.flatnonzero(each > 1e-3) for each in memberships]
    return [
        (bell, points.take(own, axis=1), (each * weights)[own])
        for bell, each, own in zip(proposal.bells, memberships, owned, strict=True)
    ]


def polished(proposal: Proposal, drawn: Weighted) -> Proposal:
    """Correct Normal bells that nearly fit.

    Each moves by how the target's weights differ from the core's, so the draws' luck cancels.
    """
    memberships, bells = _memberships(proposal, drawn.points), []
    for bell, each in zip(proposal.bells, memberships, strict=True):
        scores, inertia = bell.whiten(drawn.points), proposal.dimensions + 2
        mean, covariance = _moments(scores, each * drawn.weights, inertia)
        own_mean, own_covariance = _moments(scores, each * drawn.controls, inertia)
        change = _root(covariance) @ _root(own_covariance, -0.5)
        bells.append(Bell(bell.centre + bell.frame @ (mean - own_mean), bell.frame @ change))
    luck = memberships @ drawn.controls / proposal.shares
    return mixture(bells, memberships @ drawn.weights / np.maximum(luck, 1e-3 * luck.mean()))


def refitted(
    proposal: Proposal, points: Floats, weights: Floats, steps: int = 1, fit: Fitter = moved
) -> Proposal:
    """By steps of expectation-maximisation, in which `fit` shapes each bell to its own points."""
    for _ in range(steps):
        clusters = _clusters(proposal, points, weights)
        masses = np.array([own.sum() for *_, own in clusters])
        proposal = mixture([fit(*cluster) for cluster in clusters], masses)
    return proposal


def split(proposal: Proposal, points: Floats, weights: Floats) -> Proposal:
    """Halve the bells that gain most by it."""
    options = [_halves(*cluster) for cluster in _clusters(proposal, points, weights)]
    gains = np.array([gain for gain, _, _ in options])
    bells, masses = [], []
    for rank, k in enumerate(np.argsort(-gains * proposal.shares)):
        if gains[k] > SPLIT_GAIN and len(options) + rank < MAX_BELLS:
            bells += options[k][1]
            masses += list(options[k][2] * proposal.shares[k])
        else:
            bells.append(proposal.bells[k])
            masses.append(proposal.shares[k])
    return mixture(bells, np.array(masses))


def _halves(bell: Bell, points: Floats, weights: Floats) -> tuple[float, list[Bell], Floats]:
    """The best cut through the centre: its gain in log density, the two bells, their shares."""
    size, dimensions = effective_size(weights), len(points)
    best: tuple[float, list[Bell], Floats] = 0.0, [], np.empty(0)
    if size < 8 * dimensions:
        return best
    bell, weights = moved(bell, points, weights), weights / weights.sum()
    scores = bell.whiten(points)
    tilted = scores * (weights * np.einsum("an,an->n", scores, scores))
    # Funnels and bends show in the third moments, and twin peaks and long tails in the fourth.
    fourth = np.linalg.eigh(tilted @ scores.T)[1]
    axes = bell.frame / bell.widths[:, None]
    along = axes @ scores
    oddness = 4 * (along**2 * along @ weights) ** 2 + ((along**2) ** 2 @ weights - 3) ** 2
    for direction in (tilted.sum(axis=1), fourth[:, 0], fourth[:, -1], axes[oddness.argmax()]):
        above = direction @ scores > 0
        sides = [weights * above, weights * ~above]
        halves = [moved(bell, points, side) for side in sides]
        shares = np.array([side.sum() for side in sides])
        # A Normal cut in half would seem to gain this much, by its narrower halves and by chance.
        chance = -np.log(1 - 2 / np.pi) / 2 + dimensions * (dimensions + 3) / size
        gain = bell.log_volume - shares @ [half.log_volume for half in halves] - chance
        if gain > best[0] and shares.min() > 0.01:
            best = gain, halves, shares
    return best
