"""A block of parameters given the rest: its mode, its curvature there, and its mass.

Each parameter is written as its prior's centre plus its scale times a score, so a spread of 0 is
no special case. With Normal rows the scores are exactly Normal. Otherwise this is Laplace's
approximation, which `corrected` mends.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from bayesfold.arrays import EPSILON, Floats, Ints
from bayesfold.eliminate.block.cholesky import Factor
from bayesfold.eliminate.block.design import Design, Forms, Layout, factored
from bayesfold.eliminate.block.members import linear, standardised
from bayesfold.eliminate.block.precision import Precision, Weights
from bayesfold.eliminate.block.spectral import Spectral
from bayesfold.eliminate.block.terms import PREDICTOR, Term, terms_of
from bayesfold.eliminate.names import Indexes
from bayesfold.errors import InferenceError, Unsuited
from bayesfold.model.derivatives import derivative
from bayesfold.model.expression import ONE, ZERO, Expr, parameter, substitute, summands, walk
from bayesfold.model.functions import square
from bayesfold.model.model import Model
from bayesfold.model.operations import COMPARISONS
from bayesfold.model.program import Program
from bayesfold.observations.plan import Plan
from bayesfold.observations.summary import Summary
from bayesfold.observations.terms import Product
from bayesfold.threads import in_threads, quietly

MAX_DENSE = 3_000  # scores beside the main effect: a factor of that size takes about a second
TILE_CELLS = 300_000  # rows or entries, times points, so that the temporaries stay in the cache
LEAST_PRECISION = 0.01  # of a score whose prior has heavy tails, and so no curvature far out
THREADED = 3e8  # nanoseconds of work that are worth sharing among the cores
NEWTON_STEPS, HALVINGS = 60, 30
SETTLED = 1e-9  # squared length, in sds, of a Newton step that is not worth taking

# For each term: its predictor's mean or, unless it is quadratic, that plus and minus its sd.
Sites = list[list[Floats]]


def refuse_past(limit: int, dense: int, where: str = "") -> None:
    if dense > limit:
        raise InferenceError(
            f"Beside its largest effect, this model has {dense:,} coefficients and effects, and "
            f"the limit is {limit:,}{where}. Merge rare labels, or use lme4, INLA or a sampler "
            "such as NumPyro."
        )


def over_tiles[Result](
    work: Callable[[slice], Result], tiles: Sequence[slice], cost: float
) -> list[Result]:
    """`cost` is nanoseconds for them all."""
    return in_threads(quietly(work), tiles) if cost > THREADED else list(map(work, tiles))


class Rows:
    """A term's rows, with their density's derivatives by the predictor."""

    def __init__(self, term: Term, forms: Forms) -> None:
        self.forms, slope = forms, derivative(term.density, PREDICTOR)
        bend = -derivative(slope, PREDICTOR)
        self.bend = bend
        self.quadratic, self.curved = PREDICTOR.value not in bend.parameters, bend is not ZERO
        [weight, *more] = factored(bend) if self.quadratic and self.curved else [Product(ONE, bend)]
        weight = Product(ONE, bend) if more else weight
        self.even = weight.row.is_number  # every row has the same curvature
        steps = [node for node in walk(term.density) if node.op in (*COMPARISONS, "floor")]
        self.smooth = not any(PREDICTOR.value in node.parameters for node in steps)
        self.columns = {name: term.columns[name][..., None] for name in term.density.columns}
        known = [each for each in summands(term.predictor) if not each.parameters]
        sizes = sum(map(np.abs, Program(*known)(term.columns)))
        self.size = (
            float(np.linalg.norm(sizes)) if self.quadratic else 0.0
        )  # of the observed values
        self.density, self.slope = Program(term.density), Program(slope)
        self.newton = Program(slope, weight.row, weight.coefficient)

    def run(self, program: Program, point: Mapping[str, Floats], predictor: Floats) -> list[Any]:
        """At (points,) values and the (rows, points, any) predictor."""
        values = {name: x[:, None] for name, x in point.items()} | self.columns
        return program(values | {PREDICTOR.value: predictor})


@dataclass(frozen=True)
class Given:
    """The block at some values of the rest. `mode` is (scores, points, 1).

    `constant` is the part of `log_mass` that no score touches, and `rounding` bounds what rounding
    has done to `log_mass`.
    """

    point: Mapping[str, Floats]
    designs: list[Design]
    mode: Floats
    factor: Factor
    log_mass: Floats
    constant: Floats
    rounding: Floats


class Block:
    """The parameters `names`, given the `shared` ones. Raises Unsuited if they are no block."""

    slack = 1e-11  # what a shortcut may add to the rounding of the log mass

    def __init__(
        self, model: Model, plan: Plan, summary: Summary, indexes: Indexes, names: Set[str]
    ) -> None:
        if plan.fits:
            raise Unsuited
        self.model, self.indexes, self.names = model, indexes, names
        self.shared = tuple(name for name in model.names if name not in names)
        self.members = [each for each in model.prior.parameters if each.name in names]
        self.layout = self._layout()
        self.values: dict[Expr, Expr] = {}  # each member, in terms of the scores and the rest
        self.prior, priors = np.ones(self.layout.size), []
        self._constant = 0.0
        for each in self.members:
            form, score = standardised(each), parameter(each.name)
            assert form is not None
            self.values[score] = substitute(form.centre, self.values) + form.scale * score
            if not each.original and not (form.standard and form.normal):
                at = self.span(each.name)
                self._constant += len(at) * math.log(2 * math.pi) / 2
                self.prior[at] = LEAST_PRECISION if form.standard else 0.0
                if form.standard and len(at):
                    rest = LEAST_PRECISION / 2 * square(PREDICTOR)
                    density = form.standard.log_inside(PREDICTOR) + rest
                    forms = Forms({score: ONE}, {}, {each.name: at}, len(at), self.layout)
                    priors.append(Rows(Term(density, score, {}, at), forms))
        alone, terms = terms_of(model, plan, summary, names)
        self._alone = Program(alone)
        self.terms = priors + [
            Rows(
                term,
                self.forms(
                    term.predictor, term.columns, self.positions(term.cells), len(term.cells)
                ),
            )
            for term in terms
        ]
        self.smooth = all(rows.smooth for rows in self.terms)
        self.exact = all(rows.quadratic for rows in self.terms)
        self.rows = sum(rows.forms.rows for rows in self.terms)

    @cached_property
    def _spectral(self) -> Spectral | None:
        curved = [rows for rows in self.terms if rows.curved]
        even = self.exact and len(curved) == 1 and curved[0].even
        return Spectral.of(curved[0].forms, self.prior) if even else None

    @cached_property
    def precision(self) -> Precision:
        curved = [rows.forms for rows in self.terms if rows.curved]
        return self._spectral or Precision(curved, self.layout, self.prior)

    @cached_property
    def tile(self) -> int:
        return max(1, TILE_CELLS // (self.rows + self.precision.size + 1))

    @property
    def dense(self) -> int:
        """How many scores the dense part of a factor has."""
        return (self._spectral or self).layout.dense

    def _layout(self) -> Layout:
        own = [each for each in self.members if not each.original]
        sizes = {each.name: self.indexes.size(each.index) if each.columns else 1 for each in own}
        linked = {self.indexes.declared(each).index for each in self.members if each.original}
        counts = {each.index: 0 for each in own if each.columns and each.index not in linked}
        for each in (each for each in own if each.index in counts):
            counts[each.index] += sizes[each.name]
        main = self._main(counts)
        order = sorted(own, key=lambda each: (bool(each.columns), each.index == main))
        ends = np.cumsum([sizes[each.name] for each in order]).tolist()
        starts = {each.name: end - sizes[each.name] for each, end in zip(order, ends, strict=True)}
        width = sum(each.index == main for each in own)
        groups = self.indexes.size(main) if main else 0
        refuse_past(MAX_DENSE, dense := ends[-1] - width * groups)
        return Layout(starts, sum(not each.columns for each in own), dense, width, groups)

    def _main(self, counts: Mapping[str, int]) -> str | None:
        """The index to eliminate first, from how many scores each has."""
        return max((name for name in counts if counts[name]), key=counts.__getitem__, default=None)

    def span(self, name: str) -> Ints:
        """The positions of a parameter's scores."""
        index = self.indexes.parameters[name].index
        return self.layout.starts[name] + np.arange(self.indexes.size(index) if index else 1)

    def positions(self, cells: Ints) -> dict[str, Ints]:
        """For each member, the position of its score in each of these lines of the summary."""
        starts = self.layout.starts
        return {
            each.name: np.asarray(
                starts[each.original or each.name]
                + (self.indexes.codes(each)[cells] if each.columns else 0)
            )
            for each in self.members
        }

    def forms(
        self, linear_form: Expr, columns: Mapping[str, Floats], at: Mapping[str, Ints], rows: int
    ) -> Forms:
        """For an expression that is linear in the members, whose scores lie `at` these
        positions."""
        slopes = linear(substitute(linear_form, self.values), self.names)
        assert slopes is not None
        return Forms(slopes, columns, at, rows, self.layout)

    @property
    def cost(self) -> float:
        """Nanoseconds for one point."""
        slopes = sum(t.forms.rows * (2 + len(t.forms.positions)) for t in self.terms)
        once = 3.0 * slopes + 8.0 * self.precision.size + 0.05 * self.precision.work
        return once if self.exact else 4 * (once + 30.0 * slopes)

    def _parts(self, points: Floats, columns: int) -> list[slice]:
        step = max(1, self.tile // columns)
        return [slice(start, start + step) for start in range(0, points.shape[1], step)]

    def tiles(self, points: Floats, columns: int = 1) -> Iterator[tuple[slice, Given]]:
        """The block at (shared, n) points, some at a time. Each is to have that many `columns`."""
        return ((part, self.given(points[:, part])) for part in self._parts(points, columns))

    def mapped[Result](
        self, work: Callable[[Given], Result], points: Floats, columns: int = 1
    ) -> list[Result]:
        """What `work` makes of each of the `tiles`."""
        parts, cost = self._parts(points, columns), self.cost * points.shape[1]
        return over_tiles(lambda part: work(self.given(points[:, part])), parts, cost)

    def total(self, points: Floats) -> tuple[Floats, Floats]:
        """At (shared, n) points: the log mass without the rows' constants, and its error."""
        parts = self.mapped(lambda given: [given.log_mass, given.rounding], points)
        found = np.hstack([np.empty((2, 0)), *parts])
        return found[0], found[1]

    def given(self, points: Floats, start: Floats | None = None, settled: float = SETTLED) -> Given:
        """Newton's method from `start`, which by default is zero."""
        count, point = points.shape[1], dict(zip(self.shared, points, strict=True))
        designs = [rows.forms.at(point, count) for rows in self.terms]
        mode = np.zeros((self.layout.size, count, 1)) + (0 if start is None else start)
        predictors = [d.offset[..., None] if start is None else d(mode) for d in designs]
        height = (
            np.full(count, -np.inf) if self.exact else self.height(point, mode, predictors)[:, 0]
        )
        factor = None
        for _ in range(NEWTON_STEPS):
            sides = [[each] for each in predictors]
            gradient, factor = self._expanded(
                point, designs, mode, sides, factor if self.exact else None
            )
            white = factor.whiten(gradient)
            length = np.einsum("mps,mps->p", white, white)
            step, before = factor.colour(white), height
            for _ in range(HALVINGS):
                predictors = [design(mode + step) for design in designs]
                height = self.height(point, mode + step, predictors)[:, 0]
                worse = ~(height >= before - 1e-12 * np.abs(before)) & (length > settled)
                if self.exact or not worse.any():
                    break
                step[:, worse] /= 2
            mode += step
            if not self.exact and not (length > settled).any():
                break
            # An exact step errs only by rounding, in proportion to its length.
            if (
                self.exact
                and not ((length * factor.rounding**2 > SETTLED) & (factor.rounding < 0.01)).any()
            ):
                break
        assert factor is not None
        alone = self._alone(point)[0] + self._constant
        rounding = (
            factor.rounding
            + factor.last_bits
            + 4 * EPSILON * (np.abs(height) + np.abs(alone) + np.sqrt(length))
        )
        log_mass = height + alone - factor.log_determinant / 2
        return Given(point, designs, mode, factor, log_mass, alone + np.zeros(count), rounding)

    def sites(self, given: Given) -> Sites:
        bent = [d for rows, d in zip(self.terms, given.designs, strict=True) if not rows.quadratic]
        sds = np.sqrt(given.factor.variances(bent))[..., None]
        each = iter(np.split(sds, np.cumsum([design.forms.rows for design in bent])[:-1]))
        means = [design(given.mode) for design in given.designs]
        pairs = zip(self.terms, means, strict=True)
        return [
            [mean] if rows.quadratic else [mean + (sd := next(each)), mean - sd]
            for rows, mean in pairs
        ]

    def averaged(self, points: Floats, sites: Sites) -> Given:
        """The Normal that has the rows' slopes and bends, averaged over these `sites`.

        From its own sites this converges to the variational Normal, which is centred near the mean.
        """
        count, point = points.shape[1], dict(zip(self.shared, points, strict=True))
        designs = [rows.forms.at(point, count) for rows in self.terms]
        gaps = [
            sum(sides) / len(sides) - d.offset[..., None]
            for sides, d in zip(sites, designs, strict=True)
        ]
        gradient, factor = self._expanded(
            point, designs, np.zeros((self.layout.size, count, 1)), sites, gaps=gaps
        )
        mean, alone = (
            factor.colour(factor.whiten(gradient)),
            self._alone(point)[0] + self._constant + np.zeros(count),
        )
        height = self.height(point, mean, [design(mean) for design in designs])[:, 0]
        return Given(
            point,
            designs,
            mean,
            factor,
            height + alone - factor.log_determinant / 2,
            alone,
            factor.rounding,
        )

    def gradient(self, given: Given, scores: Floats) -> Floats:
        """Of the log density, at (scores, points, any)."""
        found = self._pull(given.point, scores)
        for rows, design in zip(self.terms, given.designs, strict=True):
            [slope] = rows.run(
                rows.slope, given.point, design(scores) if rows.curved else scores[:0]
            )
            found += design.transposed(np.broadcast_to(slope, (rows.forms.rows, *scores.shape[1:])))
        return found

    def height(
        self, point: Mapping[str, Floats], scores: Floats, predictors: list[Floats]
    ) -> Floats:
        """The (points, any) log density of the scores, but for what they do not touch."""
        found = np.einsum("m,mps,mps->ps", self.prior / -2, scores, scores)
        for rows, predictor in zip(self.terms, predictors, strict=True):
            found += rows.run(rows.density, point, predictor)[0].sum(axis=0)
        return np.asarray(found)

    def _pull(self, point: Mapping[str, Floats], scores: Floats) -> Floats:
        """The gradient of the log prior."""
        return -self.prior[:, None, None] * scores

    def _factor(
        self,
        point: Mapping[str, Floats],
        designs: Sequence[Design],
        weights: Sequence[Weights],
        count: int,
    ) -> Factor:
        return self.precision.factor(designs, weights, count)

    def _expanded(
        self,
        point: Mapping[str, Floats],
        designs: list[Design],
        scores: Floats,
        predictors: Sites,
        factor: Factor | None = None,
        gaps: list[Floats] | None = None,
    ) -> tuple[Floats, Factor]:
        """The gradient, and the curvature's factor, each averaged over a term's `predictors`.

        Those lie `gaps` beyond the predictors of the `scores`, to which the gradient is carried.
        """
        gradient, curved, weights = self._pull(point, scores), [], []
        for n, (rows, design, sides) in enumerate(
            zip(self.terms, designs, predictors, strict=True)
        ):
            found = zip(*(rows.run(rows.newton, point, side) for side in sides), strict=True)
            slope, weight, scale = (x[0] if len(x) == 1 else sum(x) / len(x) for x in found)
            weight = weight if rows.quadratic else np.maximum(weight, 0)
            slope = slope if gaps is None else slope + weight * scale * gaps[n]
            gradient += design.transposed(
                np.broadcast_to(slope, (rows.forms.rows, *scores.shape[1:]))
            )
            if rows.curved:
                weight = np.reshape(weight, (1, 1, 1, *np.shape(weight))[-3:-1])
                weights.append(Weights(weight, np.ravel(scale)))
                curved.append(design)
        if factor is None:
            factor = self._factor(point, curved, weights, scores.shape[1])
            # The observed values' last bits count too, in units of the noise.
            sizes = [rows.size for rows in self.terms if rows.curved]
            bits = sum(
                s * np.sqrt(w.rows.mean(axis=0) * w.scale)
                for s, w in zip(sizes, weights, strict=True)
                if s
            )
            factor = replace(factor, last_bits=2 * EPSILON * bits)
        return gradient, factor
