"""Bayes' rule over a finite set of hypotheses, in logs."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from bayesfold.arrays import EPSILON, Floats


@dataclass(frozen=True, eq=False)
class Update:
    """One value for each hypothesis. The prior sums to 1."""

    log_prior: Floats
    log_likelihood: Floats

    @property
    def log_numerator(self) -> Floats:
        return np.where(self.log_prior == -np.inf, -np.inf, self.log_prior + self.log_likelihood)

    @property
    def log_evidence(self) -> float:
        """-inf if no hypothesis allows the data."""
        return log_sum(self.log_numerator)

    @property
    def log_posterior(self) -> Floats:
        # Taking off the largest first keeps ties exact, however huge the logs are.
        relative = self.log_numerator - self.log_numerator.max()
        return np.asarray(relative - log_sum(relative))

    @property
    def error(self) -> float:
        """What rounding may have done to the log evidence and to the posterior."""
        return 8 * EPSILON * (abs(self.log_evidence) + 64)


def log_sum(logs: Floats) -> float:
    top = logs.max()
    return float(top + np.log(np.exp(logs - top).sum()) if np.isfinite(top) else top)
