"""What every one-dimensional distribution offers."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesfold.arrays import Floats, Ints
from bayesfold.laws.axes import Axis

LAST_SCORE = 7.9  # past this, a probability is too near 1 for a double


class Law(ABC):
    """One distribution on the real line for each member of a batch.

    The methods take (queries,) members, with a value or a probability for each.
    """

    axis: Axis  # holds every possible value
    costly = False  # whether each figure is an average over many points

    @abstractmethod
    def tail(self, members: Ints, x: Floats, upper: bool) -> Floats:
        """P(X > x) if `upper`, else P(X <= x)."""

    @abstractmethod
    def density(self, members: Ints, x: Floats) -> Floats:
        """The density, or if discrete the probability."""

    @abstractmethod
    def quantile(self, members: Ints, q: Floats) -> Floats: ...

    @abstractmethod
    def mean(self) -> Floats:
        """For every member: inf or NaN where it does not exist."""

    @abstractmethod
    def sd(self) -> Floats: ...

    @property
    def body(self) -> Law:
        """The same, but tails beyond a probability of 1e-3 may be right only in absolute terms."""
        return self

    def spanning(self, scores: Floats) -> Floats:
        """Values that are spread over the first member roughly as these normal scores are."""
        return self.body.quantile(np.zeros(len(scores), dtype=int), special.ndtr(scores))

    def at_scores(self, scores: Floats) -> Floats:
        """The first member's quantiles at very many normal scores, good enough to average over."""
        levels = special.ndtr(np.clip(scores, -LAST_SCORE, LAST_SCORE))
        return self.body.quantile(np.zeros(len(scores), dtype=int), levels)

    def closed_form(self, member: int) -> str | None:
        return None

    def draw(self, members: Ints, rng: np.random.Generator) -> Floats:
        """A value for each of (draws, rows) members. Predicted rows share a draw's parameters."""
        return self.body.quantile(members.ravel(), rng.random(members.size)).reshape(members.shape)


@dataclass(frozen=True)
class Moments:
    """Each (members,). A moment that does not exist is inf or NaN."""

    mean: Floats
    sd: Floats

    @classmethod
    def of(cls, values: Floats, chances: Floats) -> Moments:
        """Of weighted values along the last axis."""
        mean = np.vecdot(chances, values)
        variance = np.vecdot(chances, (values - mean[..., None]) ** 2)
        return cls(mean.ravel(), np.sqrt(variance).ravel())
