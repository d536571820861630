"""Draw fresh points until an error is small enough, and start again if the proposal fails."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

import numpy as np

from bayesfold.integrate.problem import View
from bayesfold.integrate.sampling.adaptation import MOST_POINTS
from bayesfold.integrate.sampling.fitting import Fit, Fitting
from bayesfold.integrate.sampling.importance import check_defined, log_weights_at, weigh
from bayesfold.integrate.sampling.tally import SETS, TALLY_COST, Tally
from bayesfold.integrate.weighted_points import (
    REPLICATES,
    STANDARD_ERRORS,
    UNSEEN_POINTS,
    quasi_uniforms,
)

ALLOWED_COST = 4e9  # nanoseconds, by the integrators' own clock
ALLOWED_POINTS = 400_000  # allowed however much each costs, so that big data is no obstacle
SPARE_COST = 1e9  # spent on digits that were wished for but not required
REFITS = 2  # fresh starts at most. A run may go on for one more allowance for each
LEAST_POINTS = 16  # in each set
RANDOM_POINTS = 512  # in each set: with fewer, Sobol points do not repay their import
BELL_POINTS = 64  # at least, for each bell
MOST_FORESEEN = 16_384  # points drawn on a trial's word alone, before the error is measured
BATCH_CELLS = 2**22  # coordinates drawn at once
UNSEEN_FACTOR = 10.0  # sds by which a 5% quantile moves, for each unit of mass left out


class Run:
    """A `fit`, and a `tally` of points from it. Raises `InferenceError`.

    It strives for the `required` error with `effort` times the usual allowance of work, and for
    the `wished` one with a little to spare.
    """

    def __init__(self, view: View, required: float, wished: float, effort: float) -> None:
        self.view, self._required, self._wished = view, required, wished
        self._allowed = max(ALLOWED_COST, ALLOWED_POINTS * view.target.cost)
        self._began = view.work.spent
        self._deadline = self._began + (effort + REFITS) * self._allowed
        self._rng = np.random.default_rng(0)
        self._abandoned: list[Tally] = []
        self._fitting = Fitting(view, max(wished, required / 5), self._allowed, self._rng)
        self._begin(self._fitting.first())

    def _begin(self, found: Fit) -> None:
        self.fit, self.tally = found, Tally(self.view, found.proposal)

    def refine(self, measure: Callable[[], float], unit_points: float) -> float:
        """Add points until the error from `measure` will do, or the work runs out. Return it.

        Independent draws of the target would need about `unit_points` for an error of 1.
        """
        work = self.view.work
        while True:
            foreseen = unit_points * self.fit.trial.variance / self._required**2
            if (missing := np.fmin(foreseen, MOST_FORESEEN) - self.tally.count) >= self.tally.count:
                self._extend(missing)
            error = float(np.max([measure(), *map(self._doubt, self._abandoned)])) + self._floor()
            goal = self._wished if work.spent - self._began < SPARE_COST else self._required
            if error <= goal:
                return error
            if len(self._abandoned) < REFITS and self._hopeless(error):
                self._abandoned.append(self.tally)
                self._begin(self._fitting.again(self.fit))
            elif work.spent > self._deadline:
                return error
            else:
                growth = np.fmin((error / goal) ** 2 - 0.8, 3)
                self._extend(self.tally.count * max(growth, 0.25))

    def _extend(self, wanted: float) -> None:
        """Tally about this many more points."""
        proposal, rng = self.tally.proposal, self._rng
        # Too few points could agree with one another while all missing a bell or a direction.
        wanted = max(wanted, 4 * proposal.dimensions**2, BELL_POINTS * len(proposal.bells))
        lines = proposal.dimensions + 1
        each = int(np.clip(wanted / SETS, LEAST_POINTS, BATCH_CELLS / SETS / lines))
        if each < RANDOM_POINTS:
            uniforms = rng.random((lines, SETS * each))
        else:
            seeds, power = rng.integers(2**32, size=SETS // REPLICATES), round(np.log2(each))
            uniforms = np.hstack([quasi_uniforms(lines, power, seed)[0] for seed in seeds])
            # Sobol points cover a few pairs of axes badly. Those must not be the same every time.
            rng.shuffle(uniforms[1:])
        drawn = weigh(self.view, proposal, uniforms)
        check_defined(self.view, drawn.undefined)
        self.tally.add(drawn)

    def _hopeless(self, error: float) -> bool:
        """Whether more points than any trial had say that this proposal would take too long."""
        proposal, count = self.tally.proposal, self.tally.count
        cost = self.view.target.cost + proposal.cost + TALLY_COST * proposal.dimensions
        needed = count * cost * ((error / self._required) ** 2 - 1)
        left = self._deadline - self.view.work.spent
        late = needed > left / 3 and left > 1.5 * self._allowed  # a refit must leave time to draw
        return late and count > 2 * MOST_POINTS and self._rounding < self._required

    def _doubt(self, abandoned: Tally) -> float:
        """The error due to the mass that an abandoned tally's heaviest point stood for.

        Starting again must not be a way to forget bad news: it counts until it is well covered.
        """
        tally = self.tally
        mass = np.exp(abandoned.level - abandoned.log_mass().value) / abandoned.count
        log_weight = log_weights_at(self.view, tally.proposal, abandoned.heaviest)
        one_point = np.exp(log_weight - tally.log_mass().value) / tally.count
        # More mass than a few points stand for would have been hit, and show in the sets.
        doubt = np.minimum(STANDARD_ERRORS * np.sqrt(mass * one_point), UNSEEN_POINTS * one_point)
        return UNSEEN_FACTOR * float(doubt[0])

    def _floor(self) -> float:
        """What the sets cannot show: rounding, and mass that hardly a point has reached."""
        unseen = self.fit.stray_weights > self.tally.count / SETS
        return self._rounding + UNSEEN_FACTOR * float(unseen.sum()) / max(len(unseen), 1)

    @cached_property
    def _rounding(self) -> float:
        """The noise in the log density: from its terms, and from the points' last bits."""
        bell = self.tally.proposal.main
        steps = [axis.resolution(u) for axis, u in zip(self.view.axes, bell.centre, strict=True)]
        blur = (steps / bell.widths)[~bell.pinned].sum()
        return float(self.view.rounding(bell.centre[None])[0] + blur)
