"""A fingerprint of observed values that does not depend on their order or batching."""

import math
import zlib
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bayesfold.arrays import Floats
from bayesfold.model.expression import Expr, call, column
from bayesfold.model.finite import Weighted
from bayesfold.model.likelihood import Likelihood
from bayesfold.model.modifiers import Censored
from bayesfold.model.program import Program
from bayesfold.observations.segments import Segments

Digests = NDArray[np.uint64]

MIXER = np.uint64(0x9E3779B97F4A7C15)  # 2 ** 64 over the golden ratio: odd, with well-mixed bits


@dataclass(frozen=True)
class _LabelCodes:
    """From a label's position, which depends on the model, to a number that does not."""

    labels: tuple[str, ...]

    def __call__(self, position: Floats) -> Floats:
        codes = [zlib.crc32(label.encode(errors="replace")) for label in self.labels]
        return np.take(np.array(codes, dtype=float), position.astype(int))


def observed_values(likelihood: Likelihood) -> tuple[Expr, ...]:
    """What a row observes, with any censoring, in terms that two models would agree on."""
    found = []
    for each in likelihood.observed:
        law, value = each.distribution, each.value
        if isinstance(law, Weighted) and law.labels:
            value = call(_LabelCodes(law.labels), value)
        found.append(value)
        if isinstance(law, Censored):  # zero hashes to zero, so exact rows add nothing
            found.append((law.right + 2 * law.left) * (value + math.pi))
    return tuple(found or map(column, likelihood.numbers))


def digests_of(
    observed: Program,
    values: Mapping[str, Floats],
    counts: Floats | None,
    segments: Segments,
) -> Digests:
    """For each group, the sum of the values' hashes, which wraps around. Saved beliefs hold it."""
    digests = np.zeros(segments.count, dtype=np.uint64)
    for found in observed(values):
        hashes = (found + 0.0).view(np.uint64)
        hashes ^= hashes >> 32
        hashes *= MIXER
        hashes ^= hashes >> 29
        if counts is not None:
            hashes *= counts.astype(np.uint64)
        if segments.codes is None:
            digests += hashes.sum()
        else:
            np.add.at(digests, segments.codes, hashes)
    return digests
