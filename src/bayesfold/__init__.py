"""Bayesian updating: right to the stated error, or a clear refusal."""

from bayesfold.beliefs.belief import Belief
from bayesfold.beliefs.groups import Groups
from bayesfold.beliefs.hypotheses import Hypotheses
from bayesfold.beliefs.marginal import Marginal
from bayesfold.beliefs.methods import Accuracy
from bayesfold.errors import AccuracyWarning, BayesfoldError, DataError, InferenceError, ModelError
from bayesfold.io.read import read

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
    "read",
]
