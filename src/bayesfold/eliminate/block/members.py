"""Which parameters form a block: Normal or flat before the rows, and linear within them."""

from collections.abc import Iterable, Set
from dataclasses import dataclass

from bayesfold.model.distributions import Plain
from bayesfold.model.expression import ONE, ZERO, Expr, column, parameter, substitute, total, walk
from bayesfold.model.functions import times, where
from bayesfold.model.model import Model, once_a_model
from bayesfold.model.moving import Drifting
from bayesfold.model.prior import Parameter

Slopes = dict[Expr, Expr]  # from each leaf to its coefficient, and from ONE to the offset


def linear(root: Expr, names: Set[str]) -> Slopes | None:
    """The expression as an offset plus multiples of these parameters, if it is that."""
    done: dict[Expr, Slopes | None] = {}

    def visit(node: Expr) -> Slopes | None:
        if node.parameters.isdisjoint(names):
            return {ONE: node}
        if not node.args:
            return {node: ONE}
        if node not in done:
            parts = [part for arg in node.args if (part := visit(arg)) is not None]
            sound = len(parts) == len(node.args) and not _bent(node, names)
            done[node] = _combined(node, parts) if sound else None
        return done[node]

    return visit(root)


def _bent(node: Expr, names: Set[str]) -> frozenset[str]:
    """Those of `names` that must be held fixed for this one operation to be linear in the rest."""
    used = [arg.parameters & names for arg in node.args]
    match node.op:
        case "add" | "sub" | "neg":
            return frozenset()
        case "mul" | "times":
            return min(used, key=len)
        case "div" | "where":
            return used[node.op == "div"]
    return frozenset().union(*used)


def _combined(node: Expr, parts: list[Slopes]) -> Slopes:
    first, last = parts[0], parts[-1]
    match node.op:
        case "mul" | "times":
            fixed, moving = (first, last) if first.keys() == {ONE} else (last, first)
            product = times if node.op == "times" else Expr.__mul__
            return {leaf: product(fixed[ONE], slope) for leaf, slope in moving.items()}
        case "div":
            return {leaf: slope / last[ONE] for leaf, slope in first.items()}
        case "where":
            leaves = parts[1] | last
            return {n: where(first[ONE], parts[1].get(n, ZERO), last.get(n, ZERO)) for n in leaves}
        case "sub" | "neg":
            parts = [*parts[:-1], {leaf: -slope for leaf, slope in last.items()}]
    gathered: dict[Expr, list[Expr]] = {}
    for part in parts:
        for leaf, slope in part.items():
            gathered.setdefault(leaf, []).append(slope)
    return {leaf: each[0] if len(each) == 1 else total(each) for leaf, each in gathered.items()}


def linear_parts(root: Expr, names: Set[str], divided: bool = True) -> list[Expr]:
    """The largest parts of the expression that have some of these parameters, all linearly.

    Unless `divided`, none has another parameter for a divisor.
    """
    straight: set[Expr] = set()
    nodes = [node for node in walk(root) if not node.parameters.isdisjoint(names)]
    for node in nodes:
        inner = (arg for arg in node.args if not arg.parameters.isdisjoint(names))
        barred = not divided and node.op == "div" and node.args[1].parameters
        if straight.issuperset(inner) and not barred and not _bent(node, names):
            straight.add(node)
    below = [root, *(arg for node in nodes if node not in straight for arg in node.args)]
    return [node for node in dict.fromkeys(below) if node in straight]


@dataclass(frozen=True)
class Standard:
    """A parameter as `centre + scale * score`. The score is `standard`, or for None is flat."""

    centre: Expr
    scale: Expr
    standard: Plain | None

    @property
    def normal(self) -> bool:
        return self.standard is None or self.standard.name == "Normal"


def standardised(each: Parameter) -> Standard | None:
    """For a smooth family on the whole line whose last two arguments shift and stretch it."""
    law = each.distribution
    if isinstance(law, Drifting) and law.normal:  # a banded block adds the prior of its steps
        return Standard(law.centre, ONE, None)
    if not isinstance(law, Plain) or law.name not in _SHIFTED:
        return None
    if not law.arguments:
        return Standard(ZERO, ONE, None)
    *shape, centre, scale = law.arguments
    return Standard(centre, scale, Plain(law.family, (*shape, ZERO, ONE)))


_SHIFTED = frozenset(["Flat", "Normal", "StudentT", "Cauchy", "Logistic", "Gumbel"])


@once_a_model
def exact_members(model: Model) -> frozenset[str]:
    """The parameters that are jointly Normal given the rest."""
    density = model.inline(model.likelihood.log_density)
    squares = [node for node in walk(density) if node.op == "residual" and node.parameters]
    stand_ins = {node: parameter(f"#square {n}") for n, node in enumerate(squares)}
    outer = substitute(density, stand_ins)
    if linear(outer, {leaf.value for leaf in stand_ins.values()}) is None:
        return frozenset()
    forms = [node.args[0] for node in squares]
    return _members(model, forms, outer, normal=True)


@once_a_model
def effect_members(model: Model) -> frozenset[str]:
    """The indexed parameters and the coefficients beside them, whatever the rows' family."""
    density = model.inline(model.likelihood.log_density)
    forms = linear_parts(density, {each.name for each in model.prior.parameters if each.columns})
    outer = substitute(density, {node: column(f"#form {n}") for n, node in enumerate(forms)})
    return _members(model, forms, outer, normal=False)


def _members(model: Model, forms: Iterable[Expr], outer: Expr, normal: bool) -> frozenset[str]:
    """The most parameters that `forms` and one another's centres are linear in.

    Whatever `outer` or any other part of a prior reads is left out.
    """
    parameters = {each.name: each for each in model.prior.parameters}
    priors = {name: found for name, p in parameters.items() if (found := standardised(p))}
    names = {name for name, prior in priors.items() if prior.normal or not normal}
    names -= outer.parameters
    indexed = {name for name, each in parameters.items() if each.columns}
    while True:
        held: set[str] = set()
        for name, each in parameters.items():
            if name not in names:
                held |= each.parents
            elif isinstance(law := each.distribution, Drifting):
                held |= law.precision.parameters | law.noise.parameters
            elif isinstance(law, Plain):
                held = held.union(
                    *(a.parameters for a in (*law.arguments[:-2], *law.arguments[-1:]))
                )
        for node in () if held & names else walk(*forms, *(priors[n].centre for n in names)):
            # In `spread * z[g]`, it is the effect that stays.
            if node.op in ("mul", "times") and all(a.parameters & names for a in node.args):
                held |= min(
                    (a.parameters & names for a in node.args),
                    key=lambda s: (len(s & indexed), len(s)),
                )
            elif node.args:
                held |= _bent(node, names)
            if held & names:
                break
        if not held & names:
            return frozenset(names)
        names -= held
