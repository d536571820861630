"""Bayesian updating: right to the stated error, or a clear refusal."""

import importlib
from typing import TYPE_CHECKING, Any

from bayesfold.errors import AccuracyWarning, BayesfoldError, DataError, InferenceError, ModelError

if TYPE_CHECKING:
    from bayesfold.beliefs.belief import Belief
    from bayesfold.beliefs.groups.groups import Groups
    from bayesfold.beliefs.hypotheses.hypotheses import Hypotheses
    from bayesfold.beliefs.marginal import Marginal
    from bayesfold.beliefs.methods import Accuracy
    from bayesfold.io.reading.read import read
    from bayesfold.io.saving.store import load

__version__ = "0.1.0"

# Imported at first use, so that the command line can start before NumPy and SciPy have.
_MODULES = {
    "Accuracy": "beliefs.methods",
    "Belief": "beliefs.belief",
    "Groups": "beliefs.groups.groups",
    "Hypotheses": "beliefs.hypotheses.hypotheses",
    "Marginal": "beliefs.marginal",
    "load": "io.saving.store",
    "read": "io.reading.read",
}

__all__ = [
    "Accuracy",
    "AccuracyWarning",
    "BayesfoldError",
    "Belief",
    "DataError",
    "Groups",
    "Hypotheses",
    "InferenceError",
    "Marginal",
    "ModelError",
    "load",
    "read",
]


if not TYPE_CHECKING:  # a type checker should still catch a misspelt name

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module 'bayesfold' has no attribute {name!r}")
        globals()[name] = getattr(importlib.import_module(f"bayesfold.{_MODULES[name]}"), name)
        return globals()[name]


def __dir__() -> list[str]:
    return __all__
