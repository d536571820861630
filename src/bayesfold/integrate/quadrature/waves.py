"""A lattice's sums, and the error that they show when the nodes are given alternating signs."""

from dataclasses import dataclass

import numpy as np

from bayesfold.arrays import Floats
from bayesfold.integrate.quadrature.lattice import Patch


@dataclass(frozen=True)
class Reading:
    """For each member: the total weight, the scores' means and sds, and a bound on their error."""

    total: Floats
    mean: Floats
    sd: Floats
    error: Floats


def powers_of(scores: Floats) -> Floats:
    """(members, axes, nodes) to (members, 1 + 2 * axes, nodes): 1, the scores, their squares."""
    return np.concatenate([np.ones_like(scores[:, :1]), scores, scores * scores], axis=1)


def wave_sums(patch: Patch) -> Floats:
    """(members, powers, waves). Without scores, the powers are 1 and t."""
    weights, nodes = patch.weights, patch.nodes
    if patch.scores is None:
        powers = [np.ones(len(nodes.keys)), *nodes.t]
        return np.stack([weights @ (power[:, None] * nodes.waves) for power in powers], axis=1)
    terms = powers_of(patch.scores) * weights[:, None]
    return (terms.reshape(-1, terms.shape[2]) @ nodes.waves).reshape(*terms.shape[:2], -1)


def read(sums: Floats, dimensions: int) -> Reading:
    total, sums = sums[:, 0, 0], sums / sums[:, :1, :1]
    zeroth, firsts, seconds = sums[:, :1], sums[:, 1 : 1 + dimensions], sums[:, 1 + dimensions :]
    mean = firsts[..., :1]
    variance = seconds[..., :1] - mean**2 if seconds.size else np.full_like(mean, 4.0)
    swings = [zeroth, (firsts - mean * zeroth) / np.sqrt(variance)]
    if seconds.size:
        swings.append(
            (seconds - 2 * mean * firsts + (mean**2 - variance) * zeroth) / (2 * variance)
        )
    swing = np.abs(np.concatenate(swings, axis=1)).max(axis=1)
    # Opposing the two grids gives the error of each alone, and together they err far less. But
    # they err alike across a diagonal ridge, which shows in a wave that is sqrt(2) times as long.
    error = np.maximum(swing[:, 1], swing[:, 2:].max(axis=1, initial=0) ** np.sqrt(2))
    return Reading(total, mean[..., 0], np.sqrt(variance[..., 0]), error)
