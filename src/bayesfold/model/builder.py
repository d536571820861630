"""Syntax trees to distributions, and back to text that names every argument."""

import ast
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayesfold.arrays import Floats
from bayesfold.errors import InferenceError, suggestion
from bayesfold.model.arguments import ELICITED, SIGNATURES, TAKES_SCALE, ArgumentReader, Arguments
from bayesfold.model.density import Density, Normaliser
from bayesfold.model.distributions import FAMILIES, Distribution, Plain, plain
from bayesfold.model.elicited import by_interval, by_moments
from bayesfold.model.expression import (
    INFINITY,
    MINUS_INFINITY,
    ZERO,
    column,
    number,
    parameter,
)
from bayesfold.model.finite import Choice, Sliced, Weighted
from bayesfold.model.from_scipy import from_scipy, is_scipy_distribution
from bayesfold.model.functions import log, maximum, minimum
from bayesfold.model.inflated import Inflated, PointMass
from bayesfold.model.logits import OrderedLogistic, Softmax
from bayesfold.model.modifiers import Censored, IntervalCensored, Mixture, Shifted, Truncated
from bayesfold.model.moving import Jumps, RandomWalk, Reverting
from bayesfold.model.reader import FUNCTIONS, Reader
from bayesfold.model.spellings import our_spelling
from bayesfold.model.supports import Support

MAX_CELLS = 20_000_000  # the most hypotheses that one discrete table holds
MAX_NESTING = 4  # modifiers inside one another; each can multiply the work by four
MAX_PARTS = 50  # components of one mixture

MOVING = ("RandomWalk", "Reverting", "Jumps")


@dataclass(frozen=True)
class Builder(ArgumentReader):
    """Reads the distribution of the variable `target`."""

    target: str
    normaliser: Normaliser
    depth: int = 0
    observed: bool = False  # whether the target is a column

    def spelled(self, node: ast.expr) -> str:
        """The distribution as it was understood, with every argument's name."""
        if isinstance(node, ast.List | ast.Tuple):
            return f"[{', '.join(map(self.spelled, node.elts))}]"
        name = self.name_of(node)
        ours = name in FAMILIES or name in SIGNATURES
        if not isinstance(node, ast.Call) or not ours or name in self.reader.scope.using:
            return self.reader.phrase.spelling(node)
        given = self.arguments(node)
        named = [f"{key}={self.spelled(value)}" for key, value in given.items()]
        if name in FAMILIES and given.keys() in ELICITED:
            law = self._family(name, given)
            if all(each.is_number for each in law.arguments):
                pairs = zip(law.family.arguments, law.arguments, strict=True)
                named = [f"{key}={each.value:.12g}" for key, each in pairs]
        return f"{name}({', '.join(named)})"

    def distribution(self, node: ast.expr, outermost: bool = False) -> Distribution:
        name = self.name_of(node)
        if is_scipy_distribution(source := self.reader.scope.using.get(name)):
            return self._scipy(name, source, node)
        if name not in FAMILIES and name not in SIGNATURES:
            hint = our_spelling(name) or suggestion(name, [*FAMILIES, *SIGNATURES])
            hint = hint or " To define a value, use = for ~."
            raise self._error(f"there is no family {name[:80]}.{hint}")
        given = self.arguments(node)
        if name in ("MvNormal", "LKJ"):
            raise self._error(
                f"{name} is for several names at once. Write R ~ LKJ(2) in the prior, and then "
                "u, v ~ MvNormal([0, 0], [sd_u, sd_v], R)."
            )
        if name in FAMILIES:
            return self._family(name, given)
        if name == "Dirichlet" or (name in ("Censored", "Categorical") and not outermost):
            side = "a prior" if name == "Dirichlet" else "a likelihood"
            raise self._error(f"{name} must stand alone after ~, in {side}.")
        if name in MOVING and (self.depth or self.observed):
            raise self._error(f"{name} must stand alone after ~, in a prior: x[t] ~ {name}(...).")
        if self.depth >= MAX_NESTING:
            raise self._error(f"distributions nest over {MAX_NESTING} deep. Flatten them.")
        deeper = replace(self, depth=self.depth + 1)
        built: Distribution = getattr(deeper, f"_{name.lower()}")(given)
        if built.point_masses and not self.observed:
            raise self._error(
                "a prior cannot mix point masses with a density. Write on ~ Bernoulli(p); "
                f"size ~ Normal(0, 1); {self.target} = on * size, or compare two Hypotheses."
            )
        if name != "Censored" and any(part.point_masses for part in built.parts):
            raise self._error(
                f"{name} cannot hold a Mixture of point masses and a density. Put that Mixture "
                f"outermost, as in Mixture([1 - p, p], [0, {name}(...)])."
            )
        return built

    def _family(self, name: str, given: Arguments) -> Plain:
        if "between" in given:
            ends, mass = self._numbers(given["between"]), self._number(given["mass"])
            sound = len(ends) == 2 and ends[0] < ends[1] and 0 < mass < 1
            if not sound or not (law := by_interval(name, ends[0], ends[1], mass)):
                raise self._error(
                    f"no {name} has that central interval. Give between=[low, high], with low < "
                    "high and both inside its range, and a mass between 0 and 1."
                )
            return law
        values = {key: self.reader.expression(value) for key, value in given.items()}
        if "sd" in values:
            return by_moments(name, values["mean"], values["sd"])
        if name in TAKES_SCALE and "scale" in values:
            values["rate"] = 1 / values.pop("scale")
        return Plain(FAMILIES[name], tuple(values.values()))

    def _truncated(self, given: Arguments) -> Distribution:
        base, (low, high) = self.distribution(given["dist"]), self._ends(given)
        if isinstance(base, Truncated):
            low, high = maximum(base.low, low), minimum(base.high, high)
            base = base.base
        truncated = Truncated(base, low, high)
        ends, members = (truncated.support.low, truncated.support.high), truncated.support.members
        fixed = [end.value for end in ends if end.is_number]
        empty = np.isnan(fixed).any() or INFINITY is ends[0] or MINUS_INFINITY is ends[1]
        if empty or (members is not None and not len(members.values)):
            raise self._error("Truncated's range is empty or undefined. Widen it.")
        if not truncated.proper and ends[0] is not MINUS_INFINITY and ends[1] is not INFINITY:
            return plain("Uniform", *ends)
        return truncated

    def _shifted(self, given: Arguments) -> Distribution:
        base = self.distribution(given["dist"])
        if base.support.members:
            raise self._error(f"Shifted cannot move the listed values of {base.name}. Change them.")
        return Shifted(base, self.reader.expression(given["by"]))

    def _censored(self, given: Arguments) -> Distribution:
        if len(given) == 2 and "upper" in given:
            scope = self.reader.scope
            scope.known[self.target] = column(self.target)  # as in upper=age + 1
            upper = self.reader.expression(given["upper"])
            del scope.known[self.target]
            if upper.parameters:
                raise self._error("Censored's upper must come from columns, not from parameters.")
            base = self.distribution(given["dist"])
            return IntervalCensored.of(base, column(self.target), upper)
        if len(given) == 1 or "upper" in given or {"right", "observed"} <= given.keys():
            raise self._error(
                "Censored takes right=flag or observed=flag, or left=flag; or upper=column alone."
            )
        right = self._optional(given, "right", 1 - self._optional(given, "observed", number(1)))
        left = self._optional(given, "left", ZERO)
        if "observed" in given and "left" in given:
            right = right * (1 - left)
        if right.parameters or left.parameters:
            raise self._error("Censored's flags must come from columns, not from parameters.")
        return Censored(self.distribution(given["dist"]), right, left)

    def _mixture(self, given: Arguments) -> Distribution:
        weights, nodes = self.expressions(given["weights"]), self._items(given["dists"])
        if not len(weights) == len(nodes) <= MAX_PARTS:
            raise self._error(f"Mixture takes one weight a distribution, and up to {MAX_PARTS}.")
        parts = [self._component(node) for node in nodes]
        others = [part for part in parts if not isinstance(part, PointMass)]
        if all(part.support.members for part in others):  # then every value can be listed
            parts = [
                p if p in others else Choice(np.array([p.support.low.value]), np.ones(1))
                for p in parts
            ]
            others = parts
        mixture = (Mixture if others == parts else Inflated)(tuple(weights), tuple(parts))
        alike = all(part.support.discrete == mixture.support.discrete for part in others)
        if not alike or not mixture.proper:
            raise self._error(
                "Mixture's parts must be proper, and all discrete or all continuous. A number may "
                "stand beside either, as in Mixture([1 - p, p], [0, LogNormal(mu, sigma)]), and "
                "beside counts it must be whole."
            )
        return mixture

    def _component(self, node: ast.expr) -> Distribution:
        name = self.name_of(node)
        named = name in FAMILIES or is_scipy_distribution(self.reader.scope.using.get(name))
        if named or (isinstance(node, ast.Call) and name not in FUNCTIONS):
            return self.distribution(node)
        if not (value := self.reader.expression(node)).is_number or not np.isfinite(value.value):
            raise self._error(f"{name[:80]} in Mixture must be a distribution or a fixed number.")
        return PointMass(value.value)

    def _orderedlogistic(self, given: Arguments) -> Distribution:
        cutpoints = self.expressions(given["cutpoints"])
        if len(cutpoints) >= MAX_PARTS:
            raise self._error(f"OrderedLogistic takes up to {MAX_PARTS} ratings. Merge some.")
        return OrderedLogistic.of(self.reader.expression(given["eta"]), tuple(cutpoints))

    def _choice(self, given: Arguments) -> Distribution:
        values = self._numbers(given["values"])
        distinct, position = np.unique(values, return_inverse=True)
        weights: Floats = np.ones(len(values))
        if isinstance(node := given.get("weights"), ast.List | ast.Tuple):
            listed = self.expressions(node)
            if not all(weight.is_number for weight in listed):
                if not len(listed) == len(distinct) == len(values):
                    raise self._error("Choice needs distinct values, and one weight for each.")
                return Weighted(distinct, tuple(listed[n] for n in np.argsort(values)))
        if node is not None:
            weights = self._numbers(node)
        if len(weights) != len(values) or weights.min() < 0 or not weights.any():
            raise self._error("Choice needs one weight a value, none negative and not all zero.")
        merged = np.bincount(position, weights / weights.max())
        return Choice(distinct, merged / merged.sum())

    def _categorical(self, given: Arguments) -> Distribution:
        if len(given) != 1:
            raise self._error('Categorical takes either p or logits={"label": value, ...}.')
        [node] = given.values()
        scope, name = self.reader.scope, self.name_of(node)
        if name in scope.vectors:
            weights = {label: scope.known[f"{name}[{label}]"] for label in scope.vectors[name]}
        else:
            weights = self.labelled(node)
        if "logits" in given:
            if len(weights) > MAX_PARTS:
                raise self._error(f"Categorical takes up to {MAX_PARTS} logits. Merge some.")
            return Softmax.of(weights)
        return Weighted(np.arange(float(len(weights))), tuple(weights.values()), tuple(weights))

    def _density(self, given: Arguments) -> Distribution:
        variable, scope = parameter(self.target), self.reader.scope
        inner = replace(scope, known=scope.known | {self.target: variable})
        shape = Reader(self.reader.phrase, inner).expression(given["expression"])
        low, high = self._ends(given)
        fixed = low.is_number and high.is_number and low.value < high.value
        if shape.columns or shape.parameters - {self.target} or not fixed:
            raise self._error(
                f"Density takes an expression in {self.target} alone, and fixed ends with "
                "low < high. For more, pass a SciPy distribution in `using=`."
            )
        interval = Support(low, high)
        try:
            return Density(
                variable, shape, interval, self.normaliser(variable, log(shape), interval)
            )
        except InferenceError as error:
            raise self._error(
                "Density's expression must be non-negative, with a finite, positive integral "
                f"between its ends. {error}"
            ) from None

    def _sliced(self, given: Arguments) -> Distribution:
        base = self.distribution(given["dist"])
        low, high, count = (self._number(given[key]) for key in ("low", "high", "n"))
        if base.support.discrete or not (low < high and 1 <= count <= MAX_CELLS and count % 1 == 0):
            raise self._error(
                f"Sliced takes a continuous distribution, low < high, and "
                f"from 1 up to {MAX_CELLS:,} slices."
            )
        base = base if base.proper else plain("Uniform", number(low), number(high))
        sliced = Sliced(base, low, high, int(count))
        if (whole := sliced.log_whole).is_number and not whole.value > -np.inf:
            raise self._error(f"Sliced finds no probability from {low:g} to {high:g}. Move them.")
        return sliced

    def _randomwalk(self, given: Arguments) -> Distribution:
        if (first := self.distribution(given["first"])).support.discrete:
            raise self._error("RandomWalk starts from a continuous distribution, such as Normal.")
        return RandomWalk(first, self.reader.expression(given["sigma"]))

    def _reverting(self, given: Arguments) -> Distribution:
        return Reverting.about(*map(self.reader.expression, given.values()))

    def _jumps(self, given: Arguments) -> Distribution:
        if not (dist := self.distribution(given["dist"])).proper:
            raise self._error("Jumps draws its values, so it needs a proper distribution.")
        return Jumps(dist, self.reader.expression(given["chance"]))

    def _scipy(self, name: str, source: Any, node: ast.expr) -> Distribution:
        if isinstance(source, type):  # SciPy's newer families take any arguments, by name only
            words = [self.reader.phrase.word(k.arg) for k in getattr(node, "keywords", [])]
            if getattr(node, "args", None) or not words:
                raise self._error(f"{name} takes arguments by name, as in {name}(mu=0, sigma=1).")
            signature = " ".join([*(word.full for word in words if word), "|"])
        elif hasattr(source, "freeze"):
            signature = f"{source.shapes or ''} | loc {'scale' * hasattr(source, 'pdf')}"
        else:
            signature = "|"  # a frozen distribution takes none
        given = (
            self.arguments(node, signature.replace(",", " "))
            if isinstance(node, ast.Call) or signature != "|"
            else {}
        )
        arguments = {key: self.reader.expression(value) for key, value in given.items()}
        return from_scipy(name, source, arguments, self.observed)

    def _numbers(self, node: ast.expr) -> Floats:
        name = self.name_of(node)
        if name not in self.reader.scope.using:
            return np.array([self._number(item) for item in self._items(node)])
        try:
            values = np.asarray(self.reader.scope.using[name])
        except ValueError:  # ragged
            values = np.empty((0, 0))
        numeric = values.ndim == 1 and values.dtype.kind in "biuf" and np.isfinite(values).all()
        if not numeric or not 0 < len(values) <= MAX_CELLS:
            raise self._error(f"{name} must be a list of 1 to {MAX_CELLS:,} finite numbers.")
        return values.astype(float)
