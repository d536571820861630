"""The posterior of a block whose rows are not Normal, by importance sampling.

Sobol points of the shared parameters each get some particles of the block. Independent replicates
give the error, and the points double until it is small enough.
"""

import copy
import itertools
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import special

from bayesfold.arrays import Floats
from bayesfold.eliminate.block.approximations import SITE_SCORES, Variational
from bayesfold.eliminate.block.block import TILE_CELLS, Block, Given, over_tiles
from bayesfold.eliminate.block.controls import Sample, Weighed
from bayesfold.eliminate.block.copula import Copula
from bayesfold.eliminate.block.design import Design, Forms
from bayesfold.eliminate.block.particles import Drawn, Particles
from bayesfold.eliminate.block.tallies import HALF, KNOTS, SCORES, Batch, Tallies, quantile_error
from bayesfold.eliminate.shared import SharedTarget
from bayesfold.integrate.finite import log_sum
from bayesfold.integrate.posterior import Posterior, resample
from bayesfold.integrate.problem import View, Work
from bayesfold.integrate.weighted_points import REPLICATES, WeightedPoints, quasi_uniforms
from bayesfold.laws.axes import Axis
from bayesfold.laws.law import Law, Moments
from bayesfold.laws.tabulated import Tabulated
from bayesfold.threads import quietly

TRIALS, TRIAL_POWER = 2, 4  # rounds that fit the proposal, each of REPLICATES * 2 ** power points
FIRST_POWER = 5  # a replicate then starts with 2 ** power values of the shared parameters
REFERENCE_POWER = 11  # and the control variates are averaged over this many
SPREAD = 1.3  # of the scores at which the Normal approximations are fitted
EVEN = 0.6  # a trial with this effective share of its points needs no other
LEAST_PAIRS = 2  # at each point, and twice that where they cost little more than the point itself
FEW_ROWS = 1_000
LEAST_DRAWS = 8  # at each point
JOINT_SEED = 100  # past those of the tallied rounds
PAIRS_FOR_VARIANCE, MOST_PAIRS = 120, 64  # at a point, for each unit of weight variance
KEPT_CELLS = 30_000_000  # values of parameters that are kept for joint questions
LEAST_TAIL = 1e-12  # noise may take a cdf past 0 or 1
SEEN_TAILS = 7e-4, 5e-3  # a shared parameter's are extrapolated from between these, as noise says
CELL_COST = 4.0  # nanoseconds for a row or a score at one node of one particle


def _halved(x: Floats) -> Floats:
    """A rising table with its midpoints, by cubic interpolation."""
    wider = np.pad(x, 1, "reflect", reflect_type="odd")
    middles = (9 * (x[:-1] + x[1:]) - wider[:-3] - wider[3:]) / 16
    return np.insert(x, np.arange(1, len(x)), middles.clip(x[:-1], x[1:]))


def _normal_scores(cdf: Floats) -> Floats:
    return np.asarray(special.ndtri(np.maximum.accumulate(cdf).clip(LEAST_TAIL, 1 - LEAST_TAIL)))


class Corrected(Posterior):
    """Its axes are the block's shared parameters, and then the rows of `forms`."""

    method = "sampling"

    @quietly
    def __init__(
        self,
        block: Block,
        target: SharedTarget | None,
        copula: Copula,
        forms: list[Forms],
        tolerance: float,
        work: Work,
    ) -> None:
        self.block, self.target, self.work = block, target, work
        self.tolerance, self.particles = tolerance, Particles(block)
        self.copula, self._seed = copula, 0
        self.shared_axes = target.axes if target else ()
        self._fit_proposal()
        uniforms, _ = quasi_uniforms(len(self.shared_axes) + 1, REFERENCE_POWER, TRIALS + 1)
        self._reference = self._shared(uniforms)
        self._start(forms, 0)

    def _start(self, forms: list[Forms], first: int) -> None:
        """Tally these forms. Only the errors of the axes from the `first` on are to be refined."""
        self.forms, self._first = forms, first
        self.dimensions = len(self.block.shared) + sum(each.rows for each in forms)
        self._draws, self._tallied = LEAST_DRAWS, True
        self._kept: list[WeightedPoints] = []
        self._tallies, self._power = Tallies(self._reference), FIRST_POWER - 1
        self._first_error = self._refined(lambda: self._tallies.moments(first)[1])
        self._moments = self._tallies.moments(first)[0]
        self.log_mass = np.array([self._log_scale + np.log(self._tallies.mass())])
        # Joint questions go on with a run of their own, so no figure depends on what came first.
        self._joint = joint = copy.copy(self)
        joint._kept, joint._power, joint._seed = list(self._kept), FIRST_POWER - 1, JOINT_SEED
        joint.work, joint._tallied, joint._draws = Work(self.work.limit), False, 2 * MOST_PAIRS
        joint._pairs = max(self._pairs, MOST_PAIRS // self.particles.nodes)  # nodes give draws too
        self._rounds = len(self._kept)

    @quietly
    def about(self, forms: list[Forms]) -> Corrected:
        """A run from the same proposal, for other forms."""
        other = copy.copy(self)
        for name in ("_knots", "_cdfs"):
            vars(other).pop(name, None)
        other.work, other._pairs, other._seed = Work(self.work.limit), self._first_pairs, TRIALS
        other._start(forms, len(self.shared_axes))
        return other

    def _fit_proposal(self) -> None:
        self._normals = Variational.at(self.block, self._natural(self.copula.margins(np.zeros(1))))
        for trial in range(TRIALS):
            self._pairs = LEAST_PAIRS * (2 if self.block.rows < FEW_ROWS else 1)
            if self._try(trial) > EVEN or not self.target:
                break
        self._first_pairs = self._pairs

    def _try(self, trial: int) -> float:
        """Refit the proposals and the pairs at a point. Gives the points' effective share."""
        scores, points, logs = self._shared(uniforms := self._uniforms(TRIAL_POWER, 0, 1 + trial))
        if self.target:
            few = scores.reshape(len(scores), REPLICATES, -1)[..., : len(scores) // 2 + 3]
            values = (
                self.copula.margins(z) for z in (SPREAD * few.reshape(len(scores), -1), SITE_SCORES)
            )
            self._normals = self._normals.refitted(*map(self._natural, values))
        parts = self._drawn(
            lambda _, __, x: [x.log_weights, x.ratios], points, uniforms, LEAST_PAIRS, 1
        )
        each, ratios = np.hstack(parts)
        masses = log_sum(each) - np.log(ratios.sum(axis=1))
        logs = np.fmax(logs + masses, -np.inf)
        usual = np.argsort(logs)[len(logs) // 4 :]
        self._allow_for((np.exp(each - masses[:, None]) - ratios)[usual].var(axis=1, ddof=1).mean())
        self._log_scale = logs[usual].mean()
        self.copula = (
            self.copula.refitted(scores, logs, self._natural(self.copula.table))
            if self.target
            else self.copula
        )
        return float(1 / (special.softmax(logs) ** 2).sum() / len(logs))

    def _allow_for(self, variance: float) -> None:
        """Of a pair's weight, relative to the square of its mean."""
        self._pairs = int(np.fmin(max(PAIRS_FOR_VARIANCE * variance, self._pairs), MOST_PAIRS))

    def _natural(self, u: Floats) -> Floats:
        return np.reshape(
            [axis.natural(x) for axis, x in zip(self.shared_axes, u, strict=True)], u.shape
        )

    def _uniforms(self, power: int, skipped: int, seed: int = 0) -> Floats:
        """Each replicate's next points, for the shared axes and then the drawn scores."""
        size = len(self.shared_axes) + self.particles.drawn + 1
        uniforms = quasi_uniforms(size, power, seed)[0].reshape(size, REPLICATES, -1)
        return uniforms[..., skipped:].reshape(size, -1)[:-1]

    def _shared(self, uniforms: Floats) -> Sample:
        scores, logs = self.copula.draw(uniforms[: len(self.shared_axes)])
        u = self.copula.margins(scores)
        u = View.of(self.target, self.work).clip(u[None])[0] if self.target else u
        prior = self.target.prior_part(list(u)) if self.target else 0.0
        return Sample(scores, self._natural(u), prior - logs)

    def _drawn[Result](
        self,
        work: Callable[[slice, Given, Drawn], Result],
        points: Floats,
        uniforms: Floats,
        pairs: int,
        draws: int,
    ) -> list[Result]:
        """What `work` makes of the particles at each tile of (shared, n) points."""
        size, count = self.block.layout.size, points.shape[1]
        cells = self.block.rows * 2 * pairs + size * max(2 * pairs, draws)
        cost = self.block.cost / 2 + CELL_COST * cells * (3 + self.particles.nodes)
        self.work.charge(count, cost)
        seed = self._seed = self._seed + 1

        def one(part: slice) -> Result:
            given, rng = self._normals(points[:, part]), np.random.default_rng([seed, part.start])
            return work(
                part, given, self.particles(given, uniforms[len(points) :, part], pairs, draws, rng)
            )

        step = max(1, min(self.block.tile, TILE_CELLS // cells))
        return over_tiles(one, [slice(n, n + step) for n in range(0, count, step)], count * cost)

    def _double(self) -> None:
        """Twice as many points in each replicate."""
        skipped = 2**self._power if self._power >= FIRST_POWER else 0
        uniforms = self._uniforms(self._power + 1, skipped, 0 if self._tallied else TRIALS + 2)
        scores, points, logs = self._shared(uniforms)
        self._power += 1
        replicate = np.arange(len(logs)) * REPLICATES // len(logs)
        held = sum(len(each.replicate) for each in self._kept)
        room = (KEPT_CELLS // self.dimensions - held) // len(logs)

        def weighed(part: slice, given: Given, drawn: Drawn) -> tuple[Any, ...]:
            scale = logs[part, None] - self._log_scale
            own = np.exp(np.where(scale > -np.inf, scale + drawn.log_weights, -np.inf))
            masses, batch = own.mean(axis=1), None
            designs = [each.at(given.point, len(masses)) for each in self.forms]
            values = np.vstack([design(drawn.scores) for design in designs])
            if self._tallied:
                sample = Sample(scores[:, part], points[:, part], logs[part])
                smooth, ratios = given.log_mass - self._log_scale, drawn.ratios.mean(axis=1)
                figures = self._against_normal(
                    given, designs, drawn.scores, values, masses[:, None] * drawn.shares
                )
                batch = Batch(sample, Weighed(replicate[part], masses, ratios, smooth), *figures)
            kept = drawn.thinned(values, room)
            noise = (own - masses[:, None] * drawn.ratios).var(axis=1, ddof=1)
            return *kept, masses, noise, batch

        parts = self._drawn(weighed, points, uniforms, self._pairs, self._draws)
        kept, shares, masses, noise, batches = zip(*parts, strict=True)
        for batch in filter(None, batches):
            self._tallies.add(batch)
        values, weights, count = np.hstack(kept), np.concatenate(masses), kept[0].shape[2]
        self._allow_for(np.concatenate(noise).mean() / np.mean(weights**2))
        every = np.vstack([points.repeat(count, axis=1), values.reshape(len(values), -1)])
        log_weights = np.log(weights[:, None] * np.vstack(shares) * count).ravel()
        self._kept.append(WeightedPoints(every, log_weights, replicate.repeat(count), REPLICATES))

    def _against_normal(
        self, given: Given, designs: list[Design], drawn: Floats, values: Floats, weights: Floats
    ) -> tuple[Floats, Floats, Floats, Floats]:
        """The last four fields of a `Batch`."""
        factor = given.factor
        means = np.vstack([design(given.mode) for design in designs])
        sds = np.sqrt(factor.variances(designs))[..., None]
        excess = (
            factor.colour(factor.whiten(self.block.gradient(given, drawn))) + drawn - given.mode
        )
        d = np.vstack([design.times(excess) for design in designs]) / sds
        weighted = np.where(weights > 0, d * weights, 0)
        f = (values - means) / sds
        return means[..., 0], sds[..., 0], f.astype(np.float32), weighted.astype(np.float32)

    def _refined(self, error_of: Callable[[], float]) -> float:
        """Double the points until the error is small enough, or no allowed work could do it."""
        error, work = error_of() if self._kept else np.inf, self.work
        while not self._kept or 1 < error / self.tolerance < work.limit / work.spent / 2:
            self._double()
            error = error_of()
        return error

    @cached_property
    @quietly
    def _knots(self) -> Floats:
        """(axes, knots) coordinates."""
        mean, sd = (
            x[len(self.shared_axes) :, None] for x in (self._moments.mean, self._moments.sd)
        )
        shift = np.nan_to_num((self._tallies.sharpest()[:, None] - mean) / sd).clip(-2, 2)
        return np.vstack([self.copula.margins(SCORES), mean + sd * (shift + KNOTS)])

    @cached_property
    @quietly
    def _cdfs(self) -> tuple[Floats, Floats, float]:
        """At the knots, with their errors, and the error of the quantiles."""
        shared, moments, first = len(self.shared_axes), self._moments, self._first
        values = np.vstack([self._natural(self._knots[:shared]), self._knots[shared:]])
        cdfs = partial(self._tallies.cdfs, self._knots[shared:, HALF], moments.sd[shared:])
        units = (values / moments.sd[:, None])[first:]
        error = self._refined(lambda: quantile_error(units, *(x[first:] for x in cdfs())))
        return *cdfs(), error

    @property
    def evaluations(self) -> int:
        return self.work.evaluations

    @property
    def first_error(self) -> Floats:
        return np.array([self._first_error])

    def error(self) -> Floats:
        return np.maximum(self.first_error, self._cdfs[2])

    def moments(self, axis: int) -> Moments:
        return Moments(self._moments.mean[[axis]], self._moments.sd[[axis]])

    @quietly
    def marginal(self, axis: int) -> Law:
        u, scores = self._knots[axis], _normal_scores(self._cdfs[0][axis])
        if axis >= len(self.shared_axes):
            fine = [np.insert(x[[0, -1]], 1, _halved(_halved(x[1:-1]))) for x in (u, scores)]
            slopes = np.interp(fine[0], u, np.gradient(scores, u))
            return Tabulated(Axis(""), self.moments(axis), fine[0], fine[1], slopes)
        # Where few points lie, the cdf is only the proposal's.
        noise = special.ndtri(np.clip(3 * self._cdfs[1][axis], *SEEN_TAILS))
        z, u, scores = (x[np.abs(scores) < -noise] for x in (SCORES, u, scores))
        ends = special.ndtri([LEAST_TAIL, 1 - LEAST_TAIL])
        outer = (u[[2, -3]] - u[[0, -1]]) / (scores[[2, -3]] - scores[[0, -1]])
        outer = u[[0, -1]] + outer * (ends - scores[[0, -1]])
        u, scores = np.insert(outer, 1, u), np.insert(ends, 1, scores)
        # A margin may bend sharply between the knots, so it is tallied there, not interpolated.
        z = _halved(_halved(_halved(z)))
        inner = _normal_scores(self._tallies.shared_cdfs(z)[0][:, axis].mean(axis=0))
        fine = [np.insert(outer, 1, self.copula.margins(z)[axis]), np.insert(ends, 1, inner)]
        slopes = np.interp(fine[0], u, np.gradient(scores, u))
        return Tabulated(self.shared_axes[axis], self.moments(axis), fine[0], fine[1], slopes)

    def point_sets(self) -> Iterator[WeightedPoints]:
        run = self._joint
        for rounds in itertools.count(first := self._rounds):
            if len(run._kept) < rounds and run.work.spent < run.work.limit / 2:
                quietly(run._double)()
            parts = run._kept[:rounds]
            if rounds > first and (len(parts) < rounds or not len(parts[-1].replicate)):
                return
            fields = zip(
                *((each.points, each.log_weights, each.replicate) for each in parts), strict=True
            )
            points, log_weights, replicate = (np.concatenate(each, axis=-1) for each in fields)
            yield WeightedPoints(points, log_weights, replicate, REPLICATES)

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        for found in self.point_sets():
            if count * (found.weights @ found.weights) < 1:
                break
        return np.asarray(found.points[:, resample(found.log_weights, count, rng)])
