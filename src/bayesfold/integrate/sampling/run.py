"""Draw fresh points until an error is small enough, and start again if the scheme fails."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from bayesfold.arrays import Floats
from bayesfold.integrate.problem import View
from bayesfold.integrate.sampling.adaptation import MOST_POINTS
from bayesfold.integrate.sampling.fitting import Fit, Fitting
from bayesfold.integrate.sampling.importance import check_defined
from bayesfold.integrate.sampling.tally import SETS, TALLY_COST, Tally
from bayesfold.integrate.shifted_lattices import ROOTS, shifted_uniforms
from bayesfold.integrate.weighted_points import REPLICATES

ALLOWED_COST = 4e9  # nanoseconds, by the integrators' own clock
ALLOWED_POINTS = 400_000  # allowed however much each costs, so that big data is no obstacle
AXIS_COST = 300.0  # and what a point costs for each axis, once it has been moved a few times
SPARE_COST = 1e9  # spent on digits that were wished for but not required
REFITS = 2  # fresh starts at most. A run may go on for one more allowance for each
SURPRISE = 4.0  # a variance this many times that foreseen shows that the fit missed something
HOPELESS = 30.0  # a run ends that seems to need this many times the work that is left
LEAST_POINTS = 16  # in each set
RANDOM_POINTS = 512  # in each set: with fewer, a lattice rule gains little
COMPONENT_POINTS = 64  # at least, for each component
DIRECTION_POINTS = 2_048  # enough for a few Cauchy scores along each of many axes
MOST_FORESEEN = 4_096  # points drawn on a trial's word alone, before the error is measured
BATCH_CELLS = 2**22  # coordinates drawn at once
UNSEEN_FACTOR = 10.0  # sds by which a 5% quantile moves, for each unit of mass left out


class Run:
    """A `fit`, and a `tally` of points from it. Raises `InferenceError`.

    It strives for the `required` error with `effort` times the usual allowance of work, and for
    the `wished` one with a little to spare.
    """

    def __init__(self, view: View, required: float, wished: float, effort: float) -> None:
        self.view, self._required, self._wished = view, required, wished
        self._allowed = max(
            ALLOWED_COST, ALLOWED_POINTS * (view.target.cost + AXIS_COST * len(view.axes))
        )
        self._began, self._refits = view.work.spent, 0
        self._deadline = self._began + (effort + REFITS) * self._allowed
        self._rng = np.random.default_rng(0)
        self._fitting = Fitting(view, max(wished, required / 5), self._allowed, self._rng)
        self._begin(self._fitting.first())

    def _begin(self, found: Fit) -> None:
        self.fit, self.tally = found, Tally(found.scheme, found.diverges.ends)

    def refine(self, measure: Callable[[], float], unit_points: float) -> float:
        """Add points until the error from `measure` will do, or the work runs out. Return it.

        Independent draws of the target would need about `unit_points` for an error of 1.
        """
        work = self.view.work
        while True:
            foreseen = unit_points * self.fit.scheme.variance / self._required**2
            foreseen = np.fmin(foreseen, MOST_FORESEEN / (1 + len(self.fit.scheme.powers) // 2))
            if (missing := foreseen - self.tally.count) >= self.tally.count:
                self._extend(missing)
            error = measure() + self._floor()
            goal = self._wished if work.spent - self._began < SPARE_COST else self._required
            if error <= goal:
                return error
            scheme, count = self.fit.scheme, self.tally.count
            cost = scheme.cost + TALLY_COST * scheme.proposal.dimensions
            needed, left = (
                count * cost * ((error / self._required) ** 2 - 1),
                self._deadline - work.spent,
            )
            surprising = count * error**2 > SURPRISE * unit_points * scheme.variance
            if self._may_refit() and needed > (self._allowed / 4 if surprising else left):
                self._refits += 1
                self._begin(self._fitting.again(self.fit, self.tally.heaviest))
            elif left < 0 or (needed > HOPELESS * left and count * cost > self._allowed / 4):
                return error
            else:
                growth = np.clip(np.fmin((error / goal) ** 2 - 0.8, 3), 0.25, None)
                # Where the evidence is ahead of the marginals, a path should give more draws.
                ahead = np.fmin((error / self.tally.log_mass().error[0]) ** 2 / 2, 4)
                scheme = scheme.with_draws(scheme.draws * max(ahead, 1))
                self.fit = replace(self.fit, scheme=scheme)
                self._extend(min(count * growth, self._allowed / 8 / scheme.cost))

    def _may_refit(self) -> bool:
        """Whether more points than any trial had have been weighted, and time is left to draw."""
        informed = self.tally.count > 2 * MOST_POINTS and not self.fit.scheme.annealed
        early = self.view.work.spent < self._deadline - 1.5 * self._allowed
        return informed and early and self._refits < REFITS and self.rounding < self._required

    def _extend(self, wanted: float) -> None:
        """Tally about this many more points."""
        scheme = self.fit.scheme
        size, components = scheme.proposal.dimensions, len(scheme.proposal)
        # Too few points could agree with one another while all missing a component or a direction.
        least = 0 if scheme.annealed else min(4 * size**2, DIRECTION_POINTS)
        least = max(least, COMPONENT_POINTS * components)
        paths = max(wanted / scheme.draws, least) / SETS
        each = int(np.clip(paths, LEAST_POINTS, BATCH_CELLS / SETS / (size + 1)))
        if scheme.stein or scheme.annealed:  # in opposite pairs, from the same component
            half = self._uniforms(size + 1, each // 2)
            uniforms = np.stack([half, np.vstack([half[:1], 1 - half[1:]])], axis=2)
        else:
            uniforms = self._uniforms(size + 1, each)
        for drawn in scheme.points(uniforms.reshape(size + 1, -1), self._rng):
            check_defined(self.view, drawn.undefined)
            self.tally.add(drawn)

    def _uniforms(self, lines: int, each: int) -> Floats:
        """About `each` points for every set, one set after another."""
        if each < RANDOM_POINTS:
            return self._rng.random((lines, SETS * each))
        size = min(ROOTS, key=lambda size: abs(np.log(size / each)))
        seeds = self._rng.integers(2**32, size=SETS // REPLICATES)
        uniforms = np.hstack([shifted_uniforms(size, lines, seed) for seed in seeds])
        # A rule covers a few pairs of axes badly. Those must not be the same every time.
        self._rng.shuffle(uniforms[1:])
        return uniforms

    def _floor(self) -> float:
        """What the sets cannot show: rounding, and mass that hardly a point has reached."""
        unseen = self.fit.stray_weights > self.tally.count / SETS
        return self.rounding + UNSEEN_FACTOR * float(unseen.sum()) / max(len(unseen), 1)

    @cached_property
    def rounding(self) -> float:
        """The noise in the log density: from its terms, and from the points' last bits."""
        proposal = self.fit.scheme.proposal
        centre, widths = proposal.centres[proposal.main], proposal.widths[proposal.main]
        steps = [axis.resolution(u) for axis, u in zip(self.view.axes, centre, strict=True)]
        return float(self.view.rounding(centre[None])[0] + (steps / widths).sum())
