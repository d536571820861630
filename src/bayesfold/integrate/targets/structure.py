"""What the expression graph says about the shape of a posterior, before anything is computed."""

import copy
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesfold.integrate.problem import Shape
from bayesfold.model.distributions import Distribution, Plain, families_in
from bayesfold.model.expression import Expr, column, parameter, substitute, summands, walk
from bayesfold.model.from_scipy import FromScipy
from bayesfold.model.inflated import Inflated
from bayesfold.model.logits import OrderedLogistic, Softmax
from bayesfold.model.model import Model, is_opaque
from bayesfold.model.modifiers import IntervalCensored, Mixture
from bayesfold.model.proofs import AFFINE, LOG_AFFINE, Bounds, bends, is_concave
from bayesfold.model.ranges import Range, bounds_from, range_of
from bayesfold.model.supports import REAL

_KINKS = frozenset(["<", "<=", "==", "!=", "minimum", "maximum"])


@dataclass(frozen=True, eq=False)
class Curve:
    """A centre that varies with the row, under heavy-tailed noise or in a mixture."""

    residual: Expr
    scale: Expr
    linear: bool


class Structure:
    """Each expression is in the parameters' natural values and in columns.

    The density is zero on one side of each of `walls`, jumps or kinks where one of `switches`
    changes sign, may be narrowly peaked where one of `marks` does, and repeats with each of
    `phases`. `bends` says, for each parameter, how far from linearly it enters the likelihood.
    The `located` ones set no scale or shape. Further `curves` may be `hidden` in a function or
    a SciPy family. Towards the walls that are `fading` the density falls to zero, with no cliff.
    """

    def __init__(self, model: Model, log_prior: Expr) -> None:
        self.model, self.log_prior = model, log_prior
        self.row_density = row_density = model.inline(model.likelihood.log_density)
        observed = [(each.value, each.distribution) for each in model.likelihood.observed]
        priors = [(parameter(each.name), each.distribution) for each in model.prior.parameters]
        conditions = [
            model.inline(condition.holds)
            for value, law in priors + observed
            for condition in law.conditions(value)
            if len(condition.holds.parameters - value.parameters) > 0
        ]
        self.walls = switches_of(conditions, model.prior.ranges)
        fading = [
            model.inline(each.support.contains(value))
            for value, law in observed
            for each in families_in(law)
            if each.family.fades
        ]
        self.fading = switches_of(fading, model.prior.ranges)
        switches = switches_of([log_prior, row_density], model.prior.ranges)
        self.switches = [each for each in switches if each not in self.walls]
        self.arguments = [
            (model.inline(each.value), each.allowed)
            for _, law in observed
            for each in law.requirements()
        ]
        values = [value for value, _ in self.arguments]
        marks = [model.inline(x - mark) for x, law in priors + observed for mark in law.landmarks()]
        marks += [_factor(node.args[0]) for node in walk(*values) if node.op == "square"]
        self.marks = [mark for mark in marks if mark.parameters]
        waves = [node for node in walk(log_prior, row_density) if node.op in ("sin", "cos")]
        self.phases = [node.args[0] for node in waves if node.parameters]
        self.bends, self.opaque = bends(values, model.names), is_opaque(log_prior, row_density)
        self.hidden = self.opaque or any(_is_foreign(law) for _, law in observed)
        self._plain = all(_is_plain(law) for _, law in priors + observed) and not self.opaque
        scales = {n for x, allowed in self.arguments if allowed is not REAL for n in x.parameters}
        self.located = set(model.names) - (scales if len(values) > 1 else set())
        self._shapes: dict[frozenset[str], Shape] = {}

    @cached_property
    def _bounds(self) -> Bounds:
        """Rows that break their family's conditions were refused, or have no density."""
        facts = {
            value: Range(0.0, math.inf)
            for value, allowed in self.arguments
            if allowed.low.is_number and allowed.low.value >= 0
        }
        for each in self.model.likelihood.observed:
            for condition in each.distribution.conditions(each.value):
                if condition.holds.op in ("<", "<=") and not condition.holds.parameters:
                    low, high = condition.holds.args
                    facts[high - low] = Range(0.0, math.inf)
            law = each.distribution  # a hurdle's one condition is a choice among its parts'
            if isinstance(law, Inflated) and range_of(law.support.low, {}).low >= 0:
                facts[each.value] = Range(0.0, math.inf)
        return bounds_from(self.model.prior.ranges, facts)

    @cached_property
    def _loose(self) -> list[Expr]:
        """The locations in which a row's log density is not concave: it can be an outlier.

        Where a density is log-concave, so is the mass of an interval, by Prékopa's theorem.
        """
        likelihood = self.model.likelihood
        exact = {
            law.log_inside(each.value): law.base.log_inside(each.value)
            for each in likelihood.observed
            if isinstance(law := each.distribution, IntervalCensored)
        }
        density = self.model.inline(substitute(likelihood.log_density, exact))
        return [
            value
            for value, allowed in self.arguments
            if allowed is REAL
            and value.parameters
            and not is_concave(density, {value: AFFINE}, self._bounds)
        ]

    @cached_property
    def curves(self) -> list[Curve]:
        found = {}
        for each in self.model.likelihood.observed:
            for law in families_in(each.distribution):
                arguments = list(map(self.model.inline, law.arguments))
                for node in walk(self.model.inline(law.log_inside(each.value))):
                    for centre, seen in (node.args, node.args[::-1]) if node.op == "sub" else ():
                        located = centre in arguments and centre.is_mixed and not seen.parameters
                        if located and centre in self._loose:
                            linear = not any(bends([centre], centre.parameters).values())
                            found[centre] = Curve(seen - centre, arguments[-1], linear)
        return list(found.values())

    def only_in(self, tests: list[Expr], name: str) -> bool:
        """Whether a parameter enters nothing but these tests and a smooth prior of its own."""
        others = [substitute(self.row_density, dict.fromkeys(tests, column("#test")))]
        others += [each for each in summands(self.log_prior) if len(each.parameters) > 1]
        others += switches_of([self.log_prior], self.model.prior.ranges) + self.walls + self.marks
        return not any(name in each.parameters for each in others)

    def shape(self, names: frozenset[str]) -> Shape:
        """What is proved in these parameters, wherever the others are held."""
        if names not in self._shapes:
            with np.errstate(all="ignore"):
                self._shapes[names] = self._shape(names)
        return self._shapes[names]

    def without_row_walls(self) -> Structure:
        """For axes that already end where the rows say."""
        rest = copy.copy(self)
        rest.walls, rest._shapes = [each for each in self.walls if not each.columns], {}
        return rest

    def _shape(self, names: frozenset[str]) -> Shape:
        def involves(expressions: list[Expr]) -> bool:
            return any(names & each.parameters for each in expressions)

        if not involves(self.walls) and self._is_log_concave(names):
            return Shape.LOG_CONCAVE
        bent = self.bends
        if len(names) < len(bent):
            bent = bends([value for value, _ in self.arguments], names)
        if not self._plain or involves(self.phases) or max(bent.values(), default=0) > 1:
            return Shape.ANY
        if not involves(self._loose):
            return Shape.LIGHT_TAILED
        # Given its slopes, one group's curve is only a location, and profiles look after those.
        fitted = not self.model.indexes and involves([each.residual for each in self.curves])
        return Shape.ANY if fitted else Shape.LINEAR

    def _is_log_concave(self, names: frozenset[str]) -> bool:
        """In the parameters, or in the logs of the positive ones.

        Either gives one mode in the axes' coordinates, whose Jacobian is log-concave in both.
        """
        parameters = [each for each in self.model.prior.parameters if each.name in names]
        if any(each.discrete for each in parameters):
            return False
        natural = {parameter(each.name): AFFINE for each in parameters}
        logs = {parameter(e.name): LOG_AFFINE for e in parameters if e.range == (0, math.inf)}
        return any(
            all(is_concave(e, variables, self._bounds) for e in (self.row_density, self.log_prior))
            for variables in ([natural, natural | logs] if logs else [natural])
        )


def _is_foreign(law: Distribution) -> bool:
    return isinstance(law, FromScipy) or any(map(_is_foreign, law.parts))


def _factor(node: Expr) -> Expr:
    """The difference in (x - centre) / width, which vanishes where a bump has its top."""
    if node.op in ("mul", "div", "neg"):
        sums = [
            arg for arg in node.args[: 1 if node.op == "div" else 2] if arg.args and arg.parameters
        ]
        return _factor(sums[0]) if sums else node
    return node


def _is_plain(law: Distribution) -> bool:
    """Whether it is one family, perhaps truncated, censored or beside point masses."""
    if isinstance(law, Inflated):
        return len(others := law.others.components) == 1 and _is_plain(others[0])
    if isinstance(law, OrderedLogistic | Softmax):
        return True
    modified = bool(law.parts) and not isinstance(law, Mixture)
    return isinstance(law, Plain) or (modified and all(map(_is_plain, law.parts)))


def switches_of(roots: list[Expr], ranges: Mapping[str, Range]) -> list[Expr]:
    found: dict[Expr, None] = {}
    for node in walk(*roots):
        if node.op in _KINKS:
            found[node.args[0] - node.args[1]] = None
        elif node.op == "abs":
            found[node.args[0]] = None
    spans = {switch: range_of(switch, ranges) for switch in found if switch.parameters}
    return [switch for switch, (low, high) in spans.items() if low < 0 < high]
