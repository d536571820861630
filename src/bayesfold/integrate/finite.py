"""Bayes' rule over a finite set of hypotheses, in logs."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesfold.arrays import EPSILON, Floats


@dataclass(frozen=True, eq=False)
class Update:
    """The last axis has one value for each hypothesis. The prior sums to 1 along it."""

    log_prior: Floats
    log_likelihood: Floats

    @property
    def log_numerator(self) -> Floats:
        return np.where(self.log_prior == -np.inf, -np.inf, self.log_prior + self.log_likelihood)

    @property
    def log_evidence(self) -> Any:
        """-inf if no hypothesis allows the data."""
        return log_sum(self.log_numerator)

    @property
    def log_posterior(self) -> Floats:
        # Taking off the largest first keeps ties exact, however huge the logs are.
        relative = self.log_numerator - self.log_numerator.max(axis=-1, keepdims=True)
        return np.asarray(relative - np.expand_dims(log_sum(relative), -1))

    @property
    def error(self) -> Any:
        """What rounding may have done to the log evidence and to the posterior."""
        return 8 * EPSILON * (abs(self.log_evidence) + 64)


def log_sum(logs: Floats) -> Any:
    """Over the last axis: a float for one line, else an array."""
    top = logs.max(axis=-1)
    with np.errstate(all="ignore"):
        sums = top + np.log(np.exp(logs - top[..., None]).sum(axis=-1))
    found = np.where(np.isfinite(top), sums, top)
    return found if found.ndim else float(found)
