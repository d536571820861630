"""SciPy's distributions, as they come in `using`."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bayesfold.errors import ModelError
from bayesfold.model.distributions import Distribution, Requirement
from bayesfold.model.expression import INFINITY, ZERO, Expr, call, number
from bayesfold.model.finite import Choice
from bayesfold.model.special import checked_quantile
from bayesfold.model.supports import WHOLE, Support
from bayesfold.model.tails import far_integral, far_sum

CDF_ERROR = 1e-7  # SciPy finds some cdfs by quadrature, which is asked for 1.5e-8


def is_scipy_distribution(thing: object) -> bool:
    return hasattr(thing, "logcdf") and hasattr(thing, "support")


@dataclass(frozen=True)
class _Method:
    """A SciPy distribution's method, with the distribution's arguments last, by name."""

    source: Any
    method: str
    keywords: tuple[str, ...]
    end: int | None = None

    def __call__(self, *arrays: Any) -> Any:
        first = len(arrays) - len(self.keywords)
        named = dict(zip(self.keywords, arrays[first:], strict=True))
        source = self.source
        if isinstance(source, type):  # the newer interface takes its arguments when it is built
            try:
                source, named = source(**named), {}
            except (TypeError, ValueError) as error:
                raise ModelError(
                    f"SciPy refused the arguments in `using`'s family: {error}"
                ) from None
        result = getattr(source, self.method)(*arrays[:first], **named)
        return result if self.end is None else result[self.end]


@dataclass(frozen=True)
class _FarTail:
    """SciPy's `log_tail`, carried on from the density where it underflows in an endless tail."""

    log_tail: _Method
    log_density: _Method
    quantile: _Method
    direction: int
    whole: bool

    def __call__(self, *arrays: Any) -> Any:
        result = np.array(self.log_tail(*arrays), dtype=float)
        if (far := result == -np.inf).any():
            x, *arguments = (np.broadcast_to(a, far.shape)[far][:, None] for a in arrays)
            centre = 0 if self.whole else self.quantile(0.5, *arguments)
            found = (far_sum if self.whole else far_integral)(
                lambda at: self.log_density(centre + at, *arguments), x - centre, self.direction
            )
            result[far] = np.where(np.isfinite(found), found, -np.inf)
        return result


@dataclass(frozen=True)
class _Quantile:
    """SciPy's continuous quantile, held to its own cdf."""

    quantile: _Method
    cdf: _Method
    support: _Method

    def __call__(self, q: Any, *arguments: Any) -> Any:
        def cdf(*arrays: Any) -> Any:
            return self.cdf(arrays[-1], *arrays[:-1])

        tails, ends = (cdf, lambda *arrays: 1 - cdf(*arrays)), self.support(*arguments)
        return checked_quantile(self.quantile(q, *arguments), q, tails, arguments, ends, CDF_ERROR)


@dataclass(frozen=True, eq=False)
class FromScipy(Distribution):
    """A frozen SciPy distribution, or a SciPy family with arguments that are expressions."""

    label: str
    source: Any
    arguments: Mapping[str, Expr]

    @property
    def name(self) -> str:
        return self.label

    def _method(self, spellings: str, end: int | None = None) -> _Method:
        # SciPy's older and newer interfaces spell some methods differently.
        method = next(name for name in spellings.split() if hasattr(self.source, name))
        return _Method(self.source, method, tuple(self.arguments), end)

    def _apply(self, spellings: str, *values: Expr, end: int | None = None) -> Expr:
        return call(self._method(spellings, end), *values, *self.arguments.values())

    @cached_property
    def support(self) -> Support:
        family = getattr(self.source, "dist", self.source)
        kinds = {
            kind.__name__ for kind in (family if isinstance(family, type) else type(family)).__mro__
        }
        whole = bool(kinds & {"rv_discrete", "DiscreteDistribution"})
        return Support(self._end(0), self._end(1), whole)

    def _end(self, side: int) -> Expr:
        """The end of the support, as a number if it does not move with the arguments."""
        end = self._apply("support", end=side)
        if end.is_number:
            return end
        trials = np.random.default_rng(0).choice([0.3, 0.6, 2.0, 3.0, 7.0], (len(end.args), 64))
        moving = [a.value if a.is_number else t for a, t in zip(end.args, trials, strict=True)]
        with np.errstate(all="ignore"):
            found = np.unique(end.value(*moving))
        found = found[~np.isnan(found)]
        return number(found[0]) if len(found) == 1 else end

    def requirements(self) -> list[Requirement]:
        if self.support.whole and "loc" in self.arguments:
            return [Requirement(self.arguments["loc"], WHOLE, f"{self.name}'s loc")]
        if self.support.whole and not self.arguments:
            return [Requirement(self.quantile(number(0.5)), WHOLE, f"each value of {self.name}")]
        return []

    def log_inside(self, x: Expr) -> Expr:
        return self._apply("logpmf" if self.support.whole else "logpdf", x)

    def log_tail_inside(self, x: Expr, upper: bool) -> Expr:
        tail, support = "logsf logccdf" if upper else "logcdf", self.support
        if not support.whole and (support.high if upper else -support.low) is not INFINITY:
            return self._apply(tail, x)
        density = "logpmf" if support.whole else "logpdf"
        methods = self._method(tail), self._method(density), self._method("ppf icdf")
        carried = _FarTail(*methods, 1 if upper else -1, support.whole)
        return call(carried, x, *self.arguments.values())

    def quantile(self, q: Expr) -> Expr:
        if self.support.whole:
            return self._apply("ppf icdf", q)
        checked = _Quantile(*map(self._method, ("ppf icdf", "cdf", "support")))
        return call(checked, q, *self.arguments.values())

    def mean(self) -> Expr:
        return self._apply("mean")

    def variance(self) -> Expr:
        return self._apply("var variance")


class _Periodic(FromScipy):
    """`vonmises` as a likelihood. Any angle may be observed, so none lies above another."""

    def log_tail_inside(self, x: Expr, upper: bool) -> Expr:
        raise ModelError(
            f"{self.name} is SciPy's vonmises, which repeats every turn, so its tails have no "
            "probability. Write VonMises(mu, kappa), for angles from -pi to pi."
        )

    def quantile(self, q: Expr) -> Expr:
        return self._apply("ppf", q)


def from_scipy(
    label: str, source: Any, arguments: Mapping[str, Expr], observed: bool
) -> Distribution:
    """The distribution, for a likelihood if `observed`. Some have not the support they state."""
    from scipy import stats

    family = getattr(source, "dist", source)
    if getattr(family, "name", None) == "vonmises":
        if observed:
            return _Periodic(label, source, arguments)
        one_turn = stats.vonmises_line
        source = one_turn if source is family else one_turn(*source.args, **source.kwds)
    listed, shift = getattr(family, "xk", None), arguments.get("loc", ZERO)
    if listed is not None and shift.is_number:  # rv_discrete(values=...), which may hold fractions
        values = listed + (source.support()[0] - listed[0]) + shift.value
        if np.any(values % 1):
            return Choice(values, family.pk / family.pk.sum())
    elif listed is not None and np.any(listed % 1):
        raise ModelError(
            f"{label} lists fractions, so its loc must be a number. Add to it instead."
        )
    return FromScipy(label, source, arguments)
