"""The groups' marginals as a law with one member for each kind, accurate to a tolerance."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from bayesfold.arrays import EPSILON, Flags, Floats, Ints
from bayesfold.eliminate.block.normals import Normals
from bayesfold.integrate.quadrature.lattice import stretched
from bayesfold.integrate.quadrature.tabled import Tabled, misfits, slopes_of
from bayesfold.integrate.weighted_points import WeightedPoints
from bayesfold.laws.law import Law, Moments
from bayesfold.model.distributions import plain
from bayesfold.model.functions import square
from bayesfold.questions.averages import Averager, fell_short
from bayesfold.questions.conditional.mixture import KIND, Attempt, Climbed, Mixtures, given_moments
from bayesfold.questions.conditional.refinement import SPARE, pruned
from bayesfold.questions.moments import TotalMoments
from bayesfold.questions.predictive import BODY_TAIL, SMALLEST_TAIL, TAIL_SHARE, Predictive
from bayesfold.threads import quietly

LANDMARKS = np.array([0.025, 0.05, 0.35, 0.5, 0.95, 0.975])  # the quantiles that vouch for a cloud
MEDIAN = 3  # its position among them
FINE = np.linspace(-12, 12, 193)  # a table's nodes, which are stretched out to 40 widths
FAINT = 1e-15  # the least tail that a table holds
LARGE_TAIL = 0.02  # needs no digits beyond those that a law's body has
FAR_TAIL = 1e-4  # a tail smaller than this may come from beyond the rules' points
CENTRAL = 0.0499  # a quantile with more than this on each side is judged in sds
GAP_FACTOR = 100.0  # a quantile that moves more sds than this for a unit of probability is in a gap
DENSITY_SHARE = 10.0  # a density is a derivative, so it is allowed this many times the tolerance
SOLVED = 0.1  # the share of the tolerance that solving for a quantile may take


class Shrunken(Law):
    """Each kind's `LANDMARKS` are found when it is first asked for a quantile or a tail.

    The height on the ladder at which they all settle is where its other central figures start.
    """

    def __init__(self, mixtures: Mixtures, tolerance: float, shared: Averager) -> None:
        self.shared = shared
        self.mixtures, self.tolerance, self.axis = mixtures, tolerance, mixtures.axis
        body = mixtures.groups.body
        self._rough = mixtures if body is mixtures.groups else Mixtures(body, mixtures.ladder)
        self.size = size = mixtures.groups.size
        self._heights, self._widths, self._errors = np.full(size, -1), *np.zeros((2, size))
        self._landmarks = np.zeros((size, len(LANDMARKS)))

    @quietly
    def _at(self, kinds: Ints, x: Floats) -> Mixtures:
        """Between the landmarks, the cheaper laws will do."""
        self._survey(kinds)
        u, ends = self.axis.coordinate(x), self._landmarks[kinds]
        return self._rough if ((u >= ends[:, 0]) & (u <= ends[:, -1])).all() else self.mixtures

    @cached_property
    def moments(self) -> Climbed:
        """Each kind's mean and sd. One that may rest on the shared parameters' tails follows
        those."""
        kinds, mixtures = np.arange(self.size), self.mixtures
        if mixtures.far_reaching:
            found = Climbed(np.empty((self.size, 2)), np.full(self.size, np.inf), 0 * kinds)
        else:
            insist = not self.shared.integrable  # where rules fail, a long tail is why
            found = mixtures.climb(kinds, mixtures.moments, self.tolerance, 0 * kinds, insist, True)
        if len(far := np.flatnonzero(~(found.errors <= self.tolerance))):
            groups, averager = mixtures.groups, self.shared.held_to(self.tolerance)
            middle, width = mixtures.guesses(far)
            middle, spread = self.axis.natural(middle), width * np.exp(self.axis.log_slope(middle))
            mean, sd = given_moments(groups)
            total = TotalMoments(
                self.axis.name,
                averager,
                mean,
                square(sd),
                {KIND.value: far.astype(float)},
                middle,
                spread,
            )
            found.values[far], found.errors[far] = (
                np.column_stack([total.mean, total.sd]),
                self.tolerance,
            )
        return found

    def mean(self) -> Floats:
        return self.moments.values[:, 0]

    def sd(self) -> Floats:
        return self.moments.values[:, 1]

    @quietly
    def body_of(self, kind: int) -> Law | None:
        """One kind's cdf as a table, which is quick to ask. None if it is too sharp for one."""
        if self.axis.discrete:
            return None
        self._survey(kinds := np.full(len(FINE), kind))
        centre, width = self._landmarks[[kind], MEDIAN], self._widths[[kind]]
        x = self.axis.natural(centre + width * stretched(FINE[None])[0][0])

        def attempt(cloud: WeightedPoints, rows: Ints) -> tuple[Floats, Floats]:
            found, errors = self._rough.tails(cloud, kinds[rows], x[rows], FINE[rows] > 0)
            return found, self._scaled(cloud, errors, np.maximum(found, BODY_TAIL))

        tails = np.maximum(self._settled("A probability", kinds, attempt, False), FAINT)
        odds = np.maximum.accumulate(special.logit(tails) * np.where(FINE > 0, -1, 1))[None]
        slopes, even = slopes_of(odds), odds[:, ::2]
        [error], _ = misfits(FINE, odds, slopes, even, slopes_of(even))
        if not (error < self.tolerance and max(tails[0], tails[-1]) < BODY_TAIL / 100):
            return None
        moments = Moments(self.mean()[[kind]], self.sd()[[kind]])
        return Tabled(self.axis, FINE, centre, width, odds, slopes, moments)

    def errors(self, kinds: Ints) -> Floats:
        """A bound for these kinds' moments and for all their central quantiles."""
        self._survey(kinds)
        quantiles = np.maximum(self._errors[kinds], self.tolerance) + self.mixtures.groups.law_error
        return np.maximum(self.moments.errors[kinds], quantiles)

    @quietly
    def _survey(self, kinds: Ints) -> None:
        kinds = np.unique(kinds[self._heights[kinds] < 0])
        if not len(kinds):
            return
        centre = self.axis.coordinate(self.mean()[kinds])
        widths = self.sd()[kinds] / np.exp(self.axis.log_slope(centre))
        # On a logarithmic axis, a skewed law's moments say little of where its mass is.
        if (wild := ~(widths > 0) | ~(widths < (np.inf if self.axis.linear else 1))).any():
            centre[wild], widths[wild] = self.mixtures.guesses(kinds[wild])
        self._widths[kinds] = widths
        u = centre[:, None] + widths[:, None] * special.ndtri(LANDMARKS)

        def attempt(cloud: WeightedPoints, rows: Ints) -> tuple[Floats, Floats]:
            each, q = np.repeat(kinds[rows], len(LANDMARKS)), np.tile(LANDMARKS, len(rows))
            found = self._solve(pruned(cloud, SPARE * self.tolerance), each, q, u[rows].ravel())
            u[rows], errors = np.reshape(found, (2, len(rows), -1))
            return u[rows], errors.max(axis=1)

        # A sample that was too small for the moments is too small for quantiles.
        sampled = not next(self.mixtures.ladder.rungs(moments=True)).smooth_only
        found = self.mixtures.climb(
            kinds, attempt, self.tolerance, self.moments.heights[kinds] * sampled
        )
        self._landmarks[kinds], self._errors[kinds] = found.values, found.errors
        self._heights[kinds] = found.heights

    def _solve(
        self, cloud: WeightedPoints, kinds: Ints, q: Floats, u: Floats
    ) -> tuple[Floats, Floats]:
        """The quantiles' coordinates, and their errors on the scale of the tolerance."""
        widths, close = self._widths[kinds], SOLVED * self.tolerance
        mixtures = self._rough if np.minimum(q, 1 - q).min() > LARGE_TAIL else self.mixtures
        u, errors, densities = mixtures.solve(cloud, kinds, q, u, widths, close)
        if self.axis.discrete:
            return u, errors
        sd, tail = self.sd()[kinds], np.minimum(q, 1 - q)
        unit = np.where(np.isfinite(sd), sd, widths * np.exp(self.axis.log_slope(u)))
        in_sds = errors * np.fmin(1 / (densities * unit), GAP_FACTOR)
        return u, np.where(tail > CENTRAL, in_sds + close, self._scaled(cloud, errors, tail))

    def _scaled(self, cloud: WeightedPoints, errors: Floats, tails: Floats) -> Floats:
        """Errors in probability, enlarged where the tail is small and must keep its digits."""
        if cloud.gaussian:  # it has too few points far out
            errors = np.where(tails < BODY_TAIL, np.inf, errors)
        share = max(TAIL_SHARE, self.tolerance / CENTRAL / 4)
        allowed = share * np.maximum(tails, SMALLEST_TAIL)
        return np.asarray(errors * np.maximum(1, self.tolerance / allowed))

    def _settled(
        self, what: str, kinds: Ints, attempt: Attempt, insist: Flags | bool = True
    ) -> Floats:
        """Below a kind's own height two grids may agree by chance, so its figures start there."""
        self._survey(kinds)
        found = self.mixtures.climb(kinds, attempt, self.tolerance, self._heights[kinds], insist)
        short = insist & (found.errors > np.maximum(self._errors[kinds], self.tolerance))
        if short.any():
            fell_short(f"{what} of {self.axis.name}", found.errors[short].max(), self.tolerance)
        return found.values

    @cached_property
    def _far(self) -> Law | None:
        """Normal conditionals have a formula, whose far tails can be integrated afresh."""
        groups = self.mixtures.groups
        if not (isinstance(groups, Normals) and self.shared.integrable):
            return None
        law, kinds = plain("Normal", *given_moments(groups)), np.arange(self.size, dtype=float)
        return Predictive(
            law, lambda part: part, self.axis, self.shared, {KIND.value: kinds}, self.size
        )

    def quantile(self, members: Ints, q: Floats) -> Floats:
        found, far = np.empty(len(q)), (np.minimum(q, 1 - q) < FAR_TAIL) & bool(self._far)
        if self._far and far.any():
            found[far] = self._far.quantile(members[far], q[far])
        found[~far] = self._quantile(members[~far], q[~far])
        return found

    @quietly
    def _quantile(self, members: Ints, q: Floats) -> Floats:
        self._survey(members)
        nearest = np.abs(q[:, None] - LANDMARKS).argmin(axis=1)
        u = self._landmarks[members, nearest]
        rest = np.flatnonzero(np.abs(q - LANDMARKS[nearest]) > EPSILON)
        if len(rest):
            kinds, q = members[rest], q[rest]
            shift = special.ndtri(q) - special.ndtri(LANDMARKS[nearest[rest]])
            start = u[rest] + self._widths[kinds] * shift

            def attempt(cloud: WeightedPoints, rows: Ints) -> tuple[Floats, Floats]:
                start[rows], errors = self._solve(cloud, kinds[rows], q[rows], start[rows])
                return start[rows], errors

            u[rest] = self._settled("A quantile", kinds, attempt, np.minimum(q, 1 - q) > CENTRAL)
        return np.asarray(self.axis.natural(u))

    def tail(self, members: Ints, x: Floats, upper: bool) -> Floats:
        mixtures = self._at(members, x)

        def attempt(cloud: WeightedPoints, rows: Ints) -> tuple[Floats, Floats]:
            sides = np.full(len(rows), upper)
            found, errors = mixtures.tails(cloud, members[rows], x[rows], sides)
            least = FAR_TAIL if self._far else 0
            return np.minimum(found, 1), self._scaled(cloud, errors, np.maximum(found, least))

        found = self._settled("A probability", members, attempt) if len(x) else x
        if self._far and (far := found < FAR_TAIL).any():
            found[far] = self._far.tail(members[far], x[far], upper)
        return found

    def density(self, members: Ints, x: Floats) -> Floats:
        mixtures = self._at(members, x)

        def attempt(cloud: WeightedPoints, rows: Ints) -> tuple[Floats, Floats]:
            found, errors = mixtures.densities(cloud, members[rows], x[rows])
            if self.axis.discrete:
                return found, errors
            typical = np.maximum(found, 1 / self.sd()[members[rows]])
            return found, np.nan_to_num(errors / typical) / DENSITY_SHARE

        return self._settled("The density", members, attempt) if len(x) else x


@dataclass
class Member(Law):
    """One member of a batch, as a batch of one."""

    law: Law
    member: int
    sample: Callable[[int, np.random.Generator], Floats]

    def __post_init__(self) -> None:
        self.axis = self.law.axis

    @property
    def costly(self) -> bool:  # type: ignore[override]
        return isinstance(self.law, Shrunken) and self.body is self and not self.axis.discrete

    @cached_property
    def body(self) -> Law:
        return (isinstance(self.law, Shrunken) and self.law.body_of(self.member)) or self

    def spanning(self, scores: Floats) -> Floats:
        """Far quantiles are costly, so these widen outward from the landmarks."""
        if self.axis.discrete:
            return super().spanning(scores)
        u = self.axis.coordinate(self.quantile(np.zeros(len(LANDMARKS), dtype=int), LANDMARKS))
        known = special.ndtri(LANDMARKS)
        beyond = np.sinh(scores - scores.clip(known[0], known[-1])) * np.ptp(u) / np.ptp(known)
        return np.asarray(self.axis.natural(np.interp(scores, known, u) + beyond))

    def tail(self, members: Ints, x: Floats, upper: bool) -> Floats:
        return self.law.tail(members + self.member, x, upper)

    def density(self, members: Ints, x: Floats) -> Floats:
        return self.law.density(members + self.member, x)

    def quantile(self, members: Ints, q: Floats) -> Floats:
        return self.law.quantile(members + self.member, q)

    def mean(self) -> Floats:
        return self.law.mean()[[self.member]]

    def sd(self) -> Floats:
        return self.law.sd()[[self.member]]

    def closed_form(self, member: int) -> str | None:
        return self.law.closed_form(self.member)

    def draw(self, members: Ints, rng: np.random.Generator) -> Floats:
        return self.sample(members.size, rng).reshape(members.shape)
