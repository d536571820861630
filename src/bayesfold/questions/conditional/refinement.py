"""Ever better sets of weighted points for the shared parameters, the cheapest first."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayesfold.arrays import Floats, sums_by
from bayesfold.integrate.posterior import Posterior
from bayesfold.integrate.problem import Exhausted, Work
from bayesfold.integrate.quadrature.compact import compact_rules
from bayesfold.integrate.quadrature.draws import (
    NARROWEST,
    atoms_of,
    line_points,
    natural,
    nested_rules,
)
from bayesfold.integrate.quadrature.lattice import ball, flood, stretched
from bayesfold.integrate.quadrature.marginals import Marginals
from bayesfold.integrate.quadrature.solve import Quadrature
from bayesfold.integrate.weighted_points import WeightedPoints, quasi_points
from bayesfold.laws.law import Law
from bayesfold.observations.kept import distinct_rows
from bayesfold.replayed import Replayed
from bayesfold.threads import quietly

POWERS = (8, 10, 12, 14, 16)  # each quasi-random replicate has 2 ** power points
# Each further lattice's spacing, relative to the first's, and its copies.
FINER = ((1.0, 1), (0.9, 3), (0.8, 9), (0.7, 19), (0.55, 41))
NARROW_COPIES = 9  # times as many, where only the lines of narrow groups get them
SHARPER = 0.7  # their nodes for each width grow by this power of the copies, as a kink needs
LIGHT_LINE = 1e-3  # a line with less weight gets fewer
DEEP = 2  # the one among them that is also made for far tails
# Without a lattice, by the number of axes: the steps and the radius of the rules, in normal
# scores. The last is the deep one.
NESTED = {
    2: ((0.5, (0.5, 0.15), 5.5), (0.3, (0.15, 0.03), 5.5), (0.3, (0.1,), 7.5)),
    3: ((0.9, (0.8, 0.25), 5.2), (0.6, (0.3, 0.1), 5.2), (0.6, (0.3,), 7.0)),
}
MAPPED = ((1.1, 0), (0.8, 5), (0.55, 5))  # under a map: the relative spacing, and e-folds more
MOST_ATOMS = 64  # of a discrete axis, each of which gets its own inner rules
MARGIN, RIM = 8.0, 2.0  # e-folds: below the tolerance, to which a lattice goes; and of its rim
TAIL_DEPTH = 30  # e-folds: that lattice holds what makes a tail probability of 1e-9
LATTICE_COST = 2e10  # nanoseconds allowed for each
MOST_POINTS = 1_000_000  # in each
SLIGHT, NEGLIGIBLE = 1e-6, 1e-20  # the weight that a sample may lose, and that a rule may
STEP = 0.8  # the share of an event's variance that is within points, for each sd of its ramp
SPARE = 0.003  # of the tolerance: what a rule may lose if no far tail is asked for


# From (shared, n) natural values to the (n,) middles of the groups' distribution. Without one,
# no shared parameter moves the groups, so there are no steps to line a lattice up with.
Place = Callable[[Floats], Floats]


class Rungs(Replayed[WeightedPoints]):
    def __init__(self, make: Callable[[], Iterable[WeightedPoints]]) -> None:
        super().__init__(lambda: map(pruned, make()))


@dataclass(frozen=True)
class Refinement:
    """`compact` has rules of few points, for averages that are smooth in the shared parameters.

    `askew` is the posterior's own lattice. It comes free, but it may be turned so that both of its
    grids step over a spike alike, so it will do for moments only. The lattices in `turned` are
    lined up with the direction that moves the groups, and `deep` holds the farthest tails too.
    """

    posterior: Posterior
    samples: Rungs
    compact: Iterable[WeightedPoints] = ()
    askew: Iterable[WeightedPoints] = ()
    turned: Iterable[WeightedPoints] = ()
    deep: Iterable[WeightedPoints] = ()

    @classmethod
    def of(
        cls, posterior: Posterior, place: Place | None, width: Place | None = None
    ) -> Refinement:
        if not isinstance(posterior, Quadrature):
            return cls(posterior, Rungs(posterior.point_sets))
        core, size, axes = posterior.core, posterior.dimensions, posterior.core.view.axes
        depth, lattice = round(MARGIN - np.log(posterior.tolerance)), core.fit.ok[0]
        askew = [pruned(posterior.nodes)] if posterior.nodes else []

        if lattice and place and not _slopes(core, place).any():
            place = None

        def deep() -> Iterator[WeightedPoints]:
            if lattice:
                yield from _finer(core, place, width, *FINER[DEEP], max(depth, TAIL_DEPTH))
            if size == 1:
                yield from line_points(posterior.marginal(0))

        def compacted() -> Iterator[WeightedPoints]:
            for rule in itertools.islice(turned, not any(axis.discrete for axis in axes)):
                yield from compact_rules(rule, axes)

        samples = Rungs(lambda: (quasi_points(posterior.transport, size, n) for n in POWERS))
        free = [] if place else askew  # it needs no turning without a place
        if not lattice and (mapped := posterior.mapped) and not (place and size in NESTED):
            turned = Rungs(
                lambda: (
                    replace(rule, narrowest=NARROWEST)
                    for spacing, more in MAPPED
                    for rule in mapped.rule(spacing, depth + more)
                )
            )
            far = Rungs(lambda: mapped.rule(MAPPED[0][0], TAIL_DEPTH))
            return cls(posterior, samples, Rungs(compacted), turned=turned, deep=far)
        if not lattice and size in NESTED and _few_atoms(posterior):
            *usual, last = NESTED[size]
            turned = Rungs(lambda: itertools.chain(free, *(_nested(posterior, *x) for x in usual)))
            far = Rungs(lambda: _nested(posterior, *last))
            return cls(posterior, samples, Rungs(compacted), turned=turned, deep=far)

        def finer() -> Iterator[WeightedPoints]:
            yield from free
            for each in FINER[place is None :] if lattice else ():
                yield from _finer(core, place, width, *each, depth)

        return cls(
            posterior,
            samples,
            Rungs(lambda: compact_rules(askew[0], axes, posterior.target.cost)) if lattice else [],
            askew if place else [],
            Rungs(finer),
            Rungs(deep),
        )

    def along(self, place: Place, width: Place) -> Refinement:
        """For one quantity: past the first rule, the lattices are turned to suit it."""
        own = Refinement.of(self.posterior, place, width)
        turned = Rungs(lambda: itertools.chain(itertools.islice(self.turned, 1), own.turned))
        return replace(self, turned=turned, deep=own.deep)

    def for_averages(self) -> Iterator[WeightedPoints]:
        """Compact rules, the lattice that came free or else the first rule, and then the deep
        one."""
        first = self.askew or itertools.islice(self.turned, 1)
        return itertools.chain(self.compact, first, self.deep)

    def rungs(self, moments: bool = False) -> Iterator[WeightedPoints]:
        finer = iter(self.turned)  # the last of these are dearer than the deep one
        first = itertools.chain(self.askew if moments else (), itertools.islice(finer, DEEP + 1))
        return itertools.chain(self.compact, first, self.deep, finer, self.samples)


class Refined(Posterior):
    """The shared parameters' posterior, with the refinement's points in place of its own."""

    def __init__(self, refinement: Refinement) -> None:
        self.refinement, self.whole = refinement, refinement.posterior
        self.method, self.log_mass = self.whole.method, self.whole.log_mass
        self.dimensions = self.whole.dimensions

    @property
    def evaluations(self) -> int:
        return self.whole.evaluations

    def error(self) -> Floats:
        return self.whole.error()

    def marginal(self, axis: int) -> Law:
        return self.whole.marginal(axis)

    def point_sets(self) -> Iterator[WeightedPoints]:
        return self.refinement.rungs(moments=True)

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        return self.whole.draw(count, rng)


def _few_atoms(posterior: Quadrature) -> bool:
    """Whether no axis is discrete but the outermost, and a sum over that one is short.

    Quasi-random sets may all round a value's share of the points alike, and not show it.
    """
    axes = posterior.core.view.axes
    outer, *inner = (axes[n].discrete for n in posterior.target.nesting)
    few = not outer or len(atoms_of(posterior.outermost[1], NESTED[2][-1][-1])) <= MOST_ATOMS
    return few and not any(inner)


def _nested(posterior: Quadrature, *plan: Any) -> Iterator[WeightedPoints]:
    """Rules that follow a funnel or a long tail, where no lattice fits."""
    rules = nested_rules(*posterior.outermost, *plan)
    while (rule := quietly(next)(rules, None)) is not None:
        yield replace(rule, narrowest=NARROWEST * plan[0])


@quietly
def _slopes(core: Marginals, place: Place) -> Floats:
    """How far the groups move for a width along each of the mode's directions."""
    [frame], centre = core.survey.best.factors, core.survey.best.points.T
    ahead, behind = (place(natural(core.view, centre + step * frame)) for step in (0.1, -0.1))
    return np.asarray(np.nan_to_num(5 * np.subtract(ahead, behind), posinf=0, neginf=0))


@quietly
def _finer(
    core: Marginals,
    place: Place | None,
    width: Place | None,
    shrink: float,
    copies: int,
    depth: int,
) -> list[WeightedPoints]:
    """A lattice that is up to `copies` times denser along the direction that moves the groups.

    Small spreads make steps in that direction alone. If the groups' `width` is known, the
    copies go only to the lines that have such steps, and those can have more.
    """
    view, mode = replace(core.view, work=Work(LATTICE_COST)), core.survey.best
    [frame], centre, axes = mode.factors, mode.points.T, view.axes
    slopes = _slopes(core, place) if place else np.zeros(1)
    if slopes.any():
        frame = frame @ np.linalg.qr(np.column_stack([slopes, np.eye(len(axes))]))[0]
    else:
        shrink, copies = shrink / copies ** (1.2 / len(axes) ** 2), 1
    spacing, failed = round(shrink * core.fit.spacing[0], 2), np.zeros(1, dtype=bool)
    first, mode = ball(len(axes), spacing, depth), replace(mode, factors=frame[None])
    try:
        patches = list(flood(view, mode, first, np.full(1, depth), True, failed))
        k = np.hstack([patch.nodes.k[:, patch.significant[0]] for patch in patches])
        if failed[0]:
            return []
        weights = np.hstack([patch.weights[patch.significant] for patch in patches])
        scores = np.hstack(
            [p.scores[0][:, p.significant[0]] for p in patches if p.scores is not None]
        )
        sizes, each = weights * (1 + (scores**2).sum(axis=0)), np.full(len(weights), float(copies))
        if slopes.any():
            _, line = distinct_rows(np.vstack([0 * k[0], k[1:]]))
            shares = sums_by(line, weights) / weights.sum()
            each *= np.minimum(np.sqrt(shares / LIGHT_LINE), 1)[line]
            if width:
                widths = width(natural(view, centre + frame @ stretched(k * spacing / 2)[0]))
                steps = np.linalg.norm(slopes) * spacing / widths * copies**SHARPER
                steps = sums_by(line, steps * weights) / sums_by(line, weights)
                each = np.fmin(NARROW_COPIES * each, steps[line])
        counts = np.ceil(each).astype(int) | 1  # so that the two grids interleave
        if counts.sum() > MOST_POINTS:
            return []
        node = np.repeat(np.arange(len(counts)), counts)
        t, rank = k[:, node] * spacing / 2, np.arange(len(node)) - np.searchsorted(node, node)
        t[0] += (rank - counts[node] // 2) * spacing / counts[node]
        z, log_slopes = stretched(t)
        u = view.clip((centre + frame @ z)[None])
        logs = np.fmax(view(u)[0], -np.inf) + log_slopes - np.log(counts[node])
    except Exhausted:
        return []
    narrowest = NARROWEST * shrink * (len(axes) > 1 and not (width and slopes.any()))
    grid, boundary = k[0, node] % 2, sizes[node] < np.exp(RIM - depth)
    return [WeightedPoints(natural(view, u[0]), logs, grid, 2, boundary, narrowest)]


def pruned(cloud: WeightedPoints, spare: float = NEGLIGIBLE) -> WeightedPoints:
    """Without its lightest points, which are the slowest to integrate at.

    A rule needs them for its tails, and loses only a weight of `spare` in all.
    """
    order = np.argsort(cloud.weights)
    kept = np.ones(len(order), dtype=bool)
    kept[order] = np.cumsum(cloud.weights[order]) > (spare if cloud.smooth_only else SLIGHT)
    return cloud if kept.all() else cloud.take(kept)


def average_chance(cloud: WeightedPoints, chances: Floats) -> tuple[Floats, Floats]:
    """The mean of (..., n) probabilities, and its error.

    If they step from 0 to 1 within a few nodes, a rule's two grids may err alike.
    """
    found, errors = cloud.average(chances)
    if not cloud.narrowest:
        return found, errors
    within, whole = (chances * (1 - chances)) @ cloud.weights, found * (1 - found)
    return found, np.where(within < STEP * cloud.narrowest * whole, errors + whole, errors)
