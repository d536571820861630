"""Functions and distributions that come from Python, not from the model text."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from bayesfold.errors import BayesfoldError, InferenceError, ModelError
from bayesfold.model.distributions import Distribution
from bayesfold.model.expression import INFINITY, Expr, call, number
from bayesfold.model.supports import Support
from bayesfold.model.tails import far_integral, far_sum

SOLVER_ERROR = 0.01  # an ODE solver at its loosest may differ this much with its neighbours


@dataclass(frozen=True)
class UserFunction:
    """A user's vectorised function. A wrong shape or a NaN is refused, naming the point."""

    name: str
    function: Callable[..., Any]
    argument_names: tuple[str, ...]
    by_keyword: bool = False
    _checked: set[object] = field(default_factory=set, compare=False, repr=False)

    def __call__(self, *arrays: Any) -> Any:
        result = self._result(arrays)
        layout = tuple(tuple(length > 1 for length in np.shape(array)) for array in arrays)
        if layout not in self._checked:
            for axis in np.flatnonzero(np.array(result.shape) > 1):
                self._check_alone(arrays, result, int(axis) - result.ndim)
            self._checked.add(layout)
        return result

    def _check_alone(self, arrays: tuple[Any, ...], result: Any, axis: int) -> None:
        """Rows and points come in any batches, so no value may depend on its neighbours."""

        def last(array: Any) -> Any:
            return np.take(array, [-1], axis) if np.ndim(array) >= -axis else array

        alone, among = self._result(tuple(map(last, arrays))), last(result)
        size = np.maximum(np.abs(among), np.median(np.abs(result), axis, keepdims=True))
        if np.mean(np.abs(alone - among) > SOLVER_ERROR * size) > 0.5:
            raise ModelError(
                f"{self.name} gives another value for a row or a point alone than among others, "
                "as a mean or a running sum would. Each value must depend on its own arguments "
                "only. Put anything that spans rows in a column of its own."
            )

    def _result(self, arrays: tuple[Any, ...]) -> Any:
        shape = np.broadcast_shapes(*map(np.shape, arrays))
        given = [_read_only(array) for array in arrays]
        remedy = "If it takes single numbers, pass numpy.vectorize(function) instead."
        try:
            returned = (
                self.function(**self._named(given)) if self.by_keyword else self.function(*given)
            )
            result = np.asarray(returned, dtype=float)
        except BayesfoldError:
            raise
        except Exception as error:
            shapes = ", ".join(str(np.shape(array)) for array in arrays)
            problem = f"{self.name} raised {error!r} for arguments of shapes {shapes}."
            raise ModelError(f"{problem} {remedy}") from error
        if result.shape != shape:
            raise ModelError(
                f"{self.name} returned shape {result.shape}, but its arguments broadcast to "
                f"{shape}, starting at {self._point(arrays, shape, 0)}. "
                f"Return one value for each point and row. {remedy}"
            )
        undefined = np.isnan(result)
        if undefined.any():
            raise InferenceError(
                f"{self.name} returned NaN at {self._point(arrays, shape, undefined.argmax())}. "
                "Make it return a number there, or narrow the prior to where it is defined."
            )
        return result

    def _named(self, arrays: list[Any]) -> dict[str, Any]:
        """`b[x1]`, `b[x2]`, ... arrive as one mapping, `b`."""
        named: dict[str, Any] = {}
        for name, array in zip(self.argument_names, arrays, strict=True):
            stem, _, label = name.partition("[")
            named[stem] = named.get(stem, {}) | {label[:-1]: array} if label else array
        return named

    def _point(self, arrays: tuple[Any, ...], shape: tuple[int, ...], position: Any) -> str:
        values = [np.broadcast_to(array, shape).flat[position] for array in arrays]
        return ", ".join(f"{n} = {v:.6g}" for n, v in zip(self.argument_names, values, strict=True))


def _read_only(array: Any) -> Any:
    """The rows are a belief's own, so a function must not change them."""
    return np.broadcast_to(array, np.shape(array)) if np.ndim(array) else array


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
        return self._apply("ppf icdf", q)

    def mean(self) -> Expr:
        return self._apply("mean")

    def variance(self) -> Expr:
        return self._apply("var variance")
