"""Functions that come from Python, not from the model text."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bayesfold.errors import BayesfoldError, InferenceError, ModelError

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
        if any(np.isnan(array).any() for array in arrays):  # the function is not at fault
            full = np.array(np.broadcast_arrays(*arrays))
            defined, found = ~np.isnan(full).any(axis=0), np.full(full.shape[1:], np.nan)
            if defined.any():
                found[defined] = self._result(tuple(full[:, defined]))
            return found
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
