"""Ratings and choices, whose probabilities are stated on the log scale and stay there."""

from collections import Counter
from dataclasses import dataclass
from functools import partial, reduce
from itertools import pairwise

import numpy as np

from bayesfold.model.distributions import Requirement
from bayesfold.model.expression import Expr, apply, total
from bayesfold.model.finite import Weighted
from bayesfold.model.functions import equal, exp, log1mexp, softplus, times
from bayesfold.model.supports import NON_NEGATIVE, REAL


@dataclass(frozen=True, eq=False, kw_only=True)
class OrderedLogistic(Weighted):
    """The ratings 1 to K, with P(y <= k) = logistic(cutpoints[k] - eta)."""

    eta: Expr
    cutpoints: tuple[Expr, ...]

    @classmethod
    def of(cls, eta: Expr, cutpoints: tuple[Expr, ...]) -> OrderedLogistic:
        ratings = np.arange(1.0, len(cutpoints) + 2)
        weights = tuple(exp(total(logs)) for logs in _log_factors(eta, cutpoints))
        return cls(ratings, weights, eta=eta, cutpoints=cutpoints)

    @property
    def name(self) -> str:
        return "OrderedLogistic"

    def requirements(self) -> list[Requirement]:
        role = "cutpoints must rise, as [c, c + d] do for a positive d. The gap between two"
        return [
            Requirement(self.eta, REAL, "OrderedLogistic's eta"),
            *(Requirement(cut, REAL, "OrderedLogistic's cutpoint") for cut in self.cutpoints),
            *(Requirement(_gap(*pair), NON_NEGATIVE, role) for pair in pairwise(self.cutpoints)),
        ]

    def log_inside(self, x: Expr) -> Expr:
        factors = enumerate(_log_factors(self.eta, self.cutpoints), 1)
        return total(times(equal(x, rating), each) for rating, logs in factors for each in logs)


def _log_factors(eta: Expr, cutpoints: tuple[Expr, ...]) -> list[list[Expr]]:
    """For each rating. logistic(b) - logistic(a) = logistic(b) logistic(-a) (1 - exp(a - b)).

    No factor cancels, each is log-concave, and each reads one linear predictor.
    """
    found: list[list[Expr]] = [[] for _ in range(len(cutpoints) + 1)]
    for n, cut in enumerate(cutpoints):
        found[n].append(-softplus(eta - cut))
        found[n + 1].append(-softplus(cut - eta))
    for n, pair in enumerate(pairwise(cutpoints), 1):
        found[n].append(log1mexp(-_gap(*pair)))
    return found


def _gap(low: Expr, high: Expr) -> Expr:
    """high - low, without the terms that they share: a small d is lost in (c + d) - c."""
    lows, highs = (Counter(x.args if x.op == "add" else [x]) for x in (low, high))
    return total((highs - lows).elements()) - total((lows - highs).elements())


@dataclass(frozen=True, eq=False, kw_only=True)
class Softmax(Weighted):
    """Labels whose probabilities are proportional to the exponentials of `logits`."""

    logits: tuple[Expr, ...]

    @classmethod
    def of(cls, logits: dict[str, Expr]) -> Softmax:
        each = tuple(logits.values())
        weights = tuple(exp(logit - _log_sum(each)) for logit in each)
        return cls(np.arange(float(len(each))), weights, tuple(logits), logits=each)

    def requirements(self) -> list[Requirement]:
        return [Requirement(logit, REAL, "Categorical's logit") for logit in self.logits]

    def log_inside(self, x: Expr) -> Expr:
        chosen = total(times(equal(x, n), logit) for n, logit in enumerate(self.logits))
        return chosen - _log_sum(self.logits)


def _log_sum(logs: tuple[Expr, ...]) -> Expr:
    return reduce(partial(apply, "logaddexp"), logs)
