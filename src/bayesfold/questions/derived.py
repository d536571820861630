"""What the distributions of expressions in the parameters share."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from bayesfold.arrays import Floats, Ints
from bayesfold.errors import InferenceError
from bayesfold.laws.law import Law
from bayesfold.model.expression import ZERO
from bayesfold.model.program import evaluate
from bayesfold.questions.averages import REMOTE, WORST_ERROR, Averager, fell_short
from bayesfold.questions.moments import TotalMoments
from bayesfold.questions.question import Question
from bayesfold.questions.ties import just_past


class Derived(Law):
    """Moments come from averages over the posterior. Discrete values tie across rounding."""

    def __init__(self, question: Question, averager: Averager) -> None:
        self.question, self.averager, self.axis = question, averager, question.axis

    @cached_property
    def _moments(self) -> TotalMoments:
        question, averager = self.question, self.averager
        weighted = next(averager.point_sets())
        values = evaluate(question.expression, averager.values(weighted)) + 0 * weighted.weights
        question.checked(values[weighted.weights > REMOTE])
        values, weights = values[np.isfinite(values)], weighted.weights[np.isfinite(values)]
        middle = np.quantile(values, [0.5], weights=weights, method="inverted_cdf")
        spread = np.abs(values - middle[:, None]) @ weights
        return TotalMoments(question.text, averager, question.expression, ZERO, {}, middle, spread)

    def check_decided(self, undecided: Sequence[tuple[str, float, float]]) -> None:
        """Values that round to a bound all tie there. Each entry has the chance that it tells."""
        text, tolerance = self.question.text, self.averager.tolerance
        if (error := sum(chance for *_, chance in undecided)) > WORST_ERROR:
            name, bound, _ = max(undecided, key=lambda each: each[2])
            raise InferenceError(
                f"{text!r} cannot be decided: {name} is often too near {bound:g} for a computer to "
                "tell its values apart. Use a less extreme prior, such as Beta(0.5, 0.5) or "
                "Gamma(0.5, 0.001)."
            )
        if error > tolerance:
            fell_short(f"A probability of {text}", error, tolerance)

    @abstractmethod
    def _tail(self, x: Floats, upper: bool) -> Floats: ...

    @abstractmethod
    def _density(self, x: Floats) -> Floats:
        """Of a continuous quantity."""

    def tail(self, members: Ints, x: Floats, upper: bool) -> Floats:
        return self._tail(just_past(x, 1) if self.axis.discrete else x, upper)

    def density(self, members: Ints, x: Floats) -> Floats:
        if not self.axis.discrete:
            return self._density(x)
        ends = np.append(just_past(x, -1), just_past(x, 1))
        return np.asarray(np.diff(self._tail(ends, False).reshape(2, -1), axis=0)[0])

    def mean(self) -> Floats:
        return self._moments.mean

    def sd(self) -> Floats:
        return self._moments.sd
