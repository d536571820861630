"""The distribution of one quantity, with methods named and broadcast as in SciPy."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bayesfold.arrays import Floats, Ints
from bayesfold.errors import DataError, ModelError, suggestion
from bayesfold.laws import peaks
from bayesfold.laws.law import Law, Moments
from bayesfold.observations.columns import as_values
from bayesfold.observations.label_rule import key
from bayesfold.questions.ties import snapped

Seed = np.random.Generator | int | None


def checked_count(n: int) -> int:
    if not isinstance(n, int | np.integer) or n < 0:
        raise ModelError(f"The number of draws must be a whole number, zero or more, not {n!r}.")
    return int(n)


def checked_level(level: float) -> float:
    if not 0 < level < 1:
        raise ModelError(f"A level must lie between 0 and 1, such as 0.95, not {level}.")
    return level


class Marginal:
    """The distribution of a parameter, of an expression, or of the next observation.

    Predictions for several rows behave like one SciPy distribution with array arguments. Where
    the values are `labels`, `pmf` takes a label, and `mode` and `sample` return them.

    Examples
    --------
    >>> import bayesfold as bf
    >>> theta = bf.Belief("theta ~ Beta(1, 1)", "y ~ Bernoulli(theta)").update([0])["theta"]
    >>> theta.closed_form, round(theta.cdf(0.5), 6)
    ('Beta(a=1, b=2)', 0.75)
    """

    def __init__(
        self,
        name: str,
        law: Callable[[], Law],
        shape: tuple[int, ...] = (),
        labels: tuple[Any, ...] = (),
        moments: Moments | None = None,
    ) -> None:
        self.name, self.shape, self.labels = name, shape, labels
        self._make_law, self._moments = law, moments

    @cached_property
    def law(self) -> Law:
        return self._make_law()

    def __repr__(self) -> str:
        return (
            f"<distribution of {self.name!r}{f' for {self.shape[0]} rows' if self.shape else ''}>"
        )

    @property
    def discrete(self) -> bool:
        return self.law.axis.discrete

    @property
    def closed_form(self) -> str | None:
        """Text such as "Beta(a=3, b=9)", or None."""
        return None if self.shape else self.law.closed_form(0)

    def _shaped(self, values: Floats) -> Any:
        return values.copy() if self.shape else float(values[0])

    def _numeric(self, what: str) -> None:
        if self.labels:
            raise ModelError(f"{self.name} takes labels, so it has no {what}. Use pmf(label).")

    def _ask(self, method: Callable[[Ints, Floats], Floats], x: ArrayLike) -> Any:
        members = np.arange(self.shape[0]) if self.shape else np.int64(0)
        try:
            members, x = np.broadcast_arrays(members, as_values(self.name, x))
        except (TypeError, ValueError) as error:
            raise DataError(
                f"{self.name} takes one number, or an array that fits its rows: {error}"
            ) from None
        found, known = np.full(x.shape, np.nan), ~np.isnan(x)
        if known.any():
            found[known] = method(members[known], x[known])
        return found if found.ndim else float(found)

    def mean(self) -> Any:
        """The mean: inf or nan if it does not exist."""
        self._numeric("mean")
        return self._shaped(self._moments.mean if self._moments else self.law.mean())

    def std(self) -> Any:
        """The standard deviation: inf if it does not exist."""
        self._numeric("sd")
        return self._shaped(self._moments.sd if self._moments else self.law.sd())

    def var(self) -> Any:
        return self.std() ** 2

    def median(self) -> Any:
        return self.ppf(0.5)

    def mode(self) -> Any:
        """The most probable value, or the highest point of the density."""
        modes = [
            peaks.mode(self.law, member) for member in range(self.shape[0] if self.shape else 1)
        ]
        found = [self.labels[int(each)] for each in modes] if self.labels else modes
        return np.array(found) if self.shape else found[0]

    def pdf(self, x: ArrayLike) -> Any:
        if self.discrete:
            raise ModelError(f"{self.name} is discrete, so it has no density. Use pmf.")
        return self._ask(self._beside_point_masses, x)

    def _beside_point_masses(self, members: Ints, x: Floats) -> Floats:
        """The density of the other values, which at a point mass is its limit."""
        axis = self.law.axis
        beside = np.nextafter(x, np.where(x == axis.high, -np.inf, np.inf))
        return self._density(members, np.where(np.isin(x, axis.point_masses), beside, x))

    def pmf(self, x: Any) -> Any:
        if points := self.law.axis.point_masses:
            return self._ask(
                lambda rows, at: self._density(rows, np.where(np.isin(at, points), at, np.inf)), x
            )
        if not self.discrete:
            raise ModelError(
                f"{self.name} is continuous, so no one value has a chance. Use pdf or cdf."
            )
        return self._ask(
            self._density, np.vectorize(self._position, [float])(x) if self.labels else x
        )

    def _position(self, label: Any) -> int:
        texts = [key(str(each)) for each in self.labels]
        if label in self.labels:
            return self.labels.index(label)
        if (text := key(str(label))) not in texts:
            raise DataError(f"{self.name} has no label {text!r}.{suggestion(text, texts)}")
        return texts.index(text)

    def _density(self, members: Ints, x: Floats) -> Floats:
        return _between(
            self._snapped(x), np.isfinite(x), np.zeros(len(x)), members, self.law.density
        )

    def _snapped(self, x: Floats) -> Floats:
        listed = self.law.axis.values
        return x if listed is None else snapped(x, listed)

    def _tail(self, x: ArrayLike, upper: bool) -> Any:
        def tail(members: Ints, x: Floats) -> Floats:
            outside = ((x < 0) == upper) * 1.0
            return _between(
                x,
                np.isfinite(x),
                outside,
                members,
                lambda m, at: self.law.tail(m, self._snapped(at), upper),
            )

        self._numeric("cdf")
        return self._ask(tail, x)

    def cdf(self, x: ArrayLike) -> Any:
        """P(X <= x)."""
        return self._tail(x, upper=False)

    def sf(self, x: ArrayLike) -> Any:
        """P(X > x), which keeps its digits where 1 - cdf would not."""
        return self._tail(x, upper=True)

    def ppf(self, q: ArrayLike) -> Any:
        """The least value whose cdf reaches q."""

        def quantile(members: Ints, q: Floats) -> Floats:
            ends = np.where(q == 0, self.law.axis.low, np.where(q == 1, self.law.axis.high, np.nan))
            return _between(q, (q > 0) & (q < 1), ends, members, self.law.quantile)

        self._numeric("quantile")
        return self._ask(quantile, q)

    def interval(self, level: float = 0.95) -> tuple[Any, Any]:
        """The interval that leaves equal probability on each side."""
        tail = (1 - checked_level(level)) / 2
        low, high = self.ppf(np.reshape([tail, 1 - tail], (2, *[1] * len(self.shape))))
        return (low, high) if self.shape else (float(low), float(high))

    def hdi(self, level: float = 0.95) -> Any:
        """The smallest region with that probability, as a list of (low, high) pieces."""
        self._numeric("interval")
        if self.law.axis.point_masses:
            raise ModelError(
                f"{self.name} has both point masses and a density, whose heights cannot be "
                "compared. Use interval."
            )
        members = range(self.shape[0] if self.shape else 1)
        found = [peaks.highest_density(self.law, each, checked_level(level)) for each in members]
        return found if self.shape else found[0]

    def sample(self, n: int, rng: Seed = None) -> Any:
        """`n` draws, shaped (n,), or (n, rows). Each is one possible data set.

        `rng` is a seed or a NumPy generator. Without one, every call gives new draws.
        """
        rows = np.arange(self.shape[0] if self.shape else 1)
        members = np.broadcast_to(rows, (checked_count(n), len(rows)))
        draws = self.law.draw(members, np.random.default_rng(rng)) if n else members * 1.0
        draws = np.array(self.labels)[draws.astype(int)] if self.labels else draws
        return draws if self.shape else draws[:, 0]


def _between(
    x: Floats,
    inside: np.ndarray,
    outside: Floats,
    members: Ints,
    method: Callable[[Ints, Floats], Floats],
) -> Floats:
    """Ask the law only about the values `inside`, and take the others from `outside`."""
    if inside.any():
        outside[inside] = method(members[inside], x[inside])
    return outside
