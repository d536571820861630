"""A fingerprint of observed values that does not depend on their order or batching."""

import math
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from bayesfold.arrays import Floats
from bayesfold.model.expression import Expr, call, column
from bayesfold.model.finite import Weighted
from bayesfold.model.functions import where
from bayesfold.model.likelihood import Likelihood
from bayesfold.model.modifiers import Censored, IntervalCensored
from bayesfold.model.program import Program
from bayesfold.observations.segments import Segments

Digests = NDArray[np.uint64]

MIXER = np.uint64(0x9E3779B97F4A7C15)  # 2 ** 64 over the golden ratio: odd, with well-mixed bits
TILE = 16_384  # values hashed at a time, so that the temporaries stay in the cache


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
        if isinstance(law, IntervalCensored):
            found.append(where(law.between, law.upper + math.e * (value + math.pi), 0))
    return tuple(found or map(column, likelihood.numbers))


def mixed(bits: Digests) -> Digests:
    """Scramble each number, one to one. Saved beliefs hold the results, so this never changes."""
    hashes = bits >> np.uint64(32)
    hashes ^= bits
    hashes *= MIXER
    hashes ^= hashes >> 29
    return hashes


def hashes_of(values: Floats) -> Digests:
    """Adding 0 gives -0 the bits of 0."""
    return mixed((values + 0.0).view(np.uint64))


def hash_sum(values: Floats) -> int:
    """The sum of `hashes_of`, which wraps around."""
    tiles = (values[at : at + TILE] for at in range(0, len(values), TILE))
    return sum(int(hashes_of(tile).sum()) for tile in tiles) % 2**64


def digests_of(
    observed: Program,
    given: Sequence[str],
    values: Mapping[str, Floats],
    counts: Floats | None,
    segments: Segments,
) -> tuple[Digests, dict[str, Digests]]:
    """For each group, sums of hashes, which wrap around. Saved beliefs hold them.

    The first is of the observed values. The others are of each `given` column beside those, so
    that it also matters which value went with which.
    """

    def summed(hashes: Digests) -> Digests:
        digests = np.zeros(segments.count, dtype=np.uint64)
        hashes = hashes if counts is None else hashes * counts.astype(np.uint64)
        if segments.codes is None:
            digests += hashes.sum()
        else:
            np.add.at(digests, segments.codes, hashes)
        return digests

    outcomes = observed(values)
    if counts is None and segments.codes is None and not given:
        return np.array([sum(map(hash_sum, outcomes)) % 2**64], np.uint64), {}
    rows = reduce(np.add, map(hashes_of, outcomes))
    beside = {name: summed(mixed(rows + (values[name] + 0.0).view(np.uint64))) for name in given}
    return summed(rows), beside
