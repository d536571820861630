"""Reshape a proposal to fit weighted points: move its bells, or split them."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from bayesfold.arrays import Floats
from bayesfold.integrate.sampling.importance import Weighted, effective_size
from bayesfold.integrate.sampling.proposal import Bell, Proposal

MAX_BELLS = 48  # splitting stops here: every bell adds to the cost of every point
FAINT = 1e-10  # a bell with less of the mass is dropped
BOLDEST = 3.0  # the most by which a step is lengthened: more would only enlarge its noise
SPLIT_GAIN = 0.02  # in log density for each point: less does not pay for another bell

Fitter = Callable[[Bell, Floats, Floats], Bell]  # from a bell, points and weights


def mixture(bells: list[Bell], masses: Floats) -> Proposal:
    # Pinned bells after the first, however faint, make up all of a discrete axis's variance.
    rest = max(masses.sum() - masses.max(), FAINT * masses.sum())
    kept = np.flatnonzero(masses > FAINT * rest)
    return Proposal.of([bells[k] for k in kept], masses[kept])


def moved(bell: Bell, points: Floats, weights: Floats) -> Bell:
    """The Normal bell that fits the points, and a few imaginary ones that hold it where it was."""
    scores, size = bell.whiten(points), effective_size(weights)
    trust = size / (size + len(scores) + 2)
    weights = trust * _normalised(weights)
    mean = scores @ weights
    second = (scores * weights) @ scores.T + (1 - trust) * np.eye(len(scores))
    return _reshaped(bell, mean, *np.linalg.eigh(second - np.outer(mean, mean)))


def _normalised(weights: Floats) -> Floats:
    return np.asarray(weights / max(weights.sum(), 1e-300))


def _reshaped(bell: Bell, mean: Floats, variances: Floats, directions: Floats) -> Bell:
    """The bell with this mean, and these variances along these directions, in its own scores."""
    change = (directions * np.sqrt(np.clip(variances, 1e-8, 1e8))) @ directions.T
    return Bell(bell.centre + bell.frame @ mean, bell.frame @ change)


def stretched(bell: Bell, points: Floats, weights: Floats, power: float) -> Bell:
    """The bell that would fit the weights, given only that `power` of them.

    Flattened weights show a part of the way to go. Too wide a bell is soon put right and too
    narrow a one is not, so the rest is made up where the bell is clearly growing.
    """
    scores, size = bell.whiten(points), effective_size(weights)
    trust = size / (size + len(scores) + 2)
    mean, variances, directions = _clear_change(scores, trust * _normalised(weights))
    boldness, noise = min(1 / power, BOLDEST), 1 + np.sqrt(len(scores) / max(size, 1))
    variances *= np.clip(variances / noise, 1, np.e) ** (boldness - 1)
    return _reshaped(bell, mean * boldness**0.5, variances, directions)


def _clear_change(scores: Floats, pulls: Floats) -> tuple[Floats, Floats, Floats]:
    """The mean, variances and directions to which points pull a standard Normal, less the noise.

    The centre, the size and the shape each move only as far as their change stands out from
    chance, as in the James-Stein estimator. In many dimensions, chance would soon ruin a bell.
    """
    eye, mean, radii = np.eye(len(scores)), scores @ pulls, (scores**2).mean(axis=0)
    change = (scores * pulls) @ scores.T - pulls.sum() * eye - np.outer(mean, mean)
    size = np.trace(change) / len(eye)
    shape, directions = np.linalg.eigh(change - size * eye)
    squares = pulls**2
    mean_noise, size_noise = squares @ radii, squares @ (radii - 1) ** 2
    shape_noise = (len(eye) - 1) * squares @ radii**2
    # One direction can stand out alone: chance spreads the eigenvalues only to twice their root
    # mean square, and by what a few heavy points do along their own lines.
    lone_noise = 4 * shape_noise + ((directions.T @ scores) ** 2 - 1) ** 2 @ squares
    shape *= np.maximum(
        _signal(shape @ shape / len(eye), shape_noise), _signal(shape**2, lone_noise)
    )
    variances = 1 + size * _signal(size**2, size_noise) + shape
    return (
        mean * _signal(mean @ mean / len(eye), mean_noise),
        np.maximum(variances, 0.01),
        directions,
    )


def _signal(square: Floats | float, noise: Floats | float) -> Floats:
    """The share of a squared change that is more than its noise."""
    return np.asarray(np.fmax(1 - noise / square, 0))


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
        pulls = _normalised(each * drawn.weights) - _normalised(each * drawn.controls)
        bells.append(_reshaped(bell, *_clear_change(bell.whiten(drawn.points), pulls)))
    luck = memberships @ drawn.controls / proposal.shares
    masses = memberships @ drawn.weights / np.maximum(luck, 1e-3 * luck.mean())
    return mixture(bells, _spared(proposal, masses, memberships.sum(axis=1)))


def _spared(proposal: Proposal, masses: Floats, counts: Floats) -> Floats:
    """A bell with few points of its own keeps some of its share: it may just have been unlucky."""
    return np.asarray(np.maximum(_normalised(masses), proposal.shares * np.exp(-counts)))


def refitted(
    proposal: Proposal, points: Floats, weights: Floats, steps: int = 1, fit: Fitter = moved
) -> Proposal:
    """By steps of expectation-maximisation, in which `fit` shapes each bell to its own points."""
    for _ in range(steps):
        clusters = _clusters(proposal, points, weights)
        masses, counts = np.array([(own.sum(), len(own)) for *_, own in clusters]).T
        proposal = mixture([fit(*each) for each in clusters], _spared(proposal, masses, counts))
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
    size, dimensions = effective_size(weights), bell.rank
    best: tuple[float, list[Bell], Floats] = 0.0, [], np.empty(0)
    if size < 8 * dimensions:
        return best
    bell, weights = moved(bell, points, weights), weights / weights.sum()
    scores = bell.whiten(points)
    tilted = scores * (weights * np.einsum("an,an->n", scores, scores))
    # Funnels and bends show in the third moments, and twin peaks and long tails in the fourth.
    fourth = np.linalg.eigh(tilted @ scores.T)[1]
    axes = bell.directions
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
