"""Predictions averaged over hypotheses: the law of total probability."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from bayesfold.arrays import Floats, Ints
from bayesfold.beliefs.marginal import Marginal, Seed
from bayesfold.errors import ModelError
from bayesfold.laws.axes import Axis
from bayesfold.laws.inversion import invert
from bayesfold.laws.known import atoms
from bayesfold.laws.law import Law
from bayesfold.threads import quietly


class Averaged(Law):
    """One of `parts`, chosen with probabilities `weights`. A part for one row serves for all."""

    def __init__(self, parts: Sequence[Marginal], weights: Floats) -> None:
        self.parts, self.weights = parts, weights
        axes = [part.law.axis for part in parts]
        listed = [axis.values for axis in axes if axis.values is not None]
        values = np.unique(np.concatenate(listed)) if len(listed) == len(axes) else None
        if values is None and any((each % 1).any() for each in listed):
            raise ModelError(
                "One model predicts counts and another fractions, which have no common list of "
                "values. Predict from each, with belief(name).predict()."
            )
        low, high = min(axis.low for axis in axes), max(axis.high for axis in axes)
        self.axis = Axis("", low, high, axes[0].discrete, values, point_masses=axes[0].point_masses)
        self.costly = any(part.law.costly for part in parts)

    def _average(self, ask: Callable[[Law, Ints], Floats], members: Ints) -> Floats:
        found = [ask(part.law, members * bool(part.shape)) for part in self.parts]
        return np.asarray(self.weights @ np.array(found))

    def tail(self, members: Ints, x: Floats, upper: bool) -> Floats:
        return np.minimum(self._average(lambda law, own: law.tail(own, x, upper), members), 1)

    def density(self, members: Ints, x: Floats) -> Floats:
        return self._average(lambda law, own: law.density(own, x), members)

    def quantile(self, members: Ints, q: Floats) -> Floats:
        def tail(rows: Ints, x: Floats, upper: bool) -> Floats:
            return self.tail(members[rows], x, upper)

        # The answer lies among the parts' own quantiles.
        each = np.array([p.law.quantile(members * bool(p.shape), q) for p in self.parts])
        return invert(tail, q, self.axis, each[self.weights.argmax()], np.ptp(each, axis=0))

    @quietly
    def mean(self) -> Floats:
        return np.asarray(self.weights @ np.broadcast_arrays(*(p.law.mean() for p in self.parts)))

    @quietly
    def sd(self) -> Floats:
        mean = self.mean()
        squares = [part.law.sd() ** 2 + (part.law.mean() - mean) ** 2 for part in self.parts]
        return np.where(np.isfinite(mean), np.sqrt(self.weights @ np.array(squares)), np.inf)

    def _drawn(self, n: int, members: Ints, rng: np.random.Generator) -> Floats:
        return self.parts[n].law.draw(members * bool(self.parts[n].shape), rng)

    def draw(self, members: Ints, rng: np.random.Generator) -> Floats:
        """All the rows of a draw come from one hypothesis."""
        picks = rng.choice(len(self.parts), len(members), p=self.weights)
        draws = np.empty(members.shape)
        for n in np.unique(picks):
            draws[picks == n] = self._drawn(n, members[picks == n], rng)
        return draws


class OverLabels(Averaged):
    """The parts' values are positions among their own labels, and these among all `labels`."""

    def __init__(self, parts: Sequence[Marginal], weights: Floats, labels: tuple[Any, ...]) -> None:
        super().__init__(parts, weights)
        self.axis = Axis("", 0, len(labels) - 1, True, np.arange(float(len(labels))))
        self.places = [np.array([labels.index(each) for each in part.labels]) for part in parts]

    def density(self, members: Ints, x: Floats) -> Floats:
        found = np.zeros(len(x))
        for weight, part, places in zip(self.weights, self.parts, self.places, strict=True):
            query, own = np.nonzero(x[:, None] == places)
            found[query] += weight * part.law.density(members[query] * bool(part.shape), own * 1.0)
        return found

    def _drawn(self, n: int, members: Ints, rng: np.random.Generator) -> Floats:
        return np.asarray(self.places[n][super()._drawn(n, members, rng).astype(int)])


class Labelled(Marginal):
    """Labels that are any objects, which NumPy must not take apart or turn into text."""

    def pmf(self, x: Any) -> Any:
        if isinstance(x, list | np.ndarray):
            return np.array([self.pmf(each) for each in x])
        return self._ask(self._density, self._position(x))

    def sample(self, n: int, rng: Seed = None) -> Any:
        positions = Marginal(self.name, lambda: self.law).sample(n, rng)
        return np.fromiter(self.labels, object)[positions.astype(int)]


class Unlisted(Marginal):
    """A function gives any one outcome's probability, but not what the outcomes are."""

    def __init__(self, name: str, chance: Callable[[Any], float]) -> None:
        super().__init__(name, self._refuse)
        self._chance = chance

    def _refuse(self) -> NoReturn:
        raise ModelError(
            "A likelihood function does not list its outcomes, so only pmf(outcome) is known. "
            "For more, give each hypothesis a table or a likelihood text."
        )

    def pmf(self, x: Any) -> Any:
        several = isinstance(x, list | np.ndarray)
        return np.array([self.pmf(each) for each in x]) if several else self._chance(x)

    pdf = pmf


def over_outcomes(name: str, chances: Mapping[Any, float]) -> Marginal:
    """Outcomes that are all numbers have a mean and quantiles. Any others are labels."""
    probabilities = np.array(list(chances.values()))
    if all(isinstance(o, int | float) and not isinstance(o, bool) for o in chances):
        return Marginal(name, lambda: atoms(np.array(list(chances), float), probabilities))
    positions = np.arange(float(len(chances)))
    return Labelled(name, lambda: atoms(positions, probabilities), labels=tuple(chances))


def over_models(parts: Sequence[Marginal], weights: Floats) -> Marginal:
    """The average of each model's prediction for the same rows."""
    name, shape = parts[0].name, max(part.shape for part in parts)
    labels = tuple(dict.fromkeys(label for part in parts for label in part.labels))
    if not labels:
        return Marginal(name, lambda: Averaged(parts, weights), shape)
    return Marginal(name, lambda: OverLabels(parts, weights, labels), shape, labels)
