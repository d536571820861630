"""What the expression graph says about the shape of a posterior, before anything is computed."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from bayesfold.model.distributions import Distribution, Plain
from bayesfold.model.expression import Expr, parameter, walk
from bayesfold.model.from_scipy import FromScipy
from bayesfold.model.model import Model, is_opaque
from bayesfold.model.modifiers import Mixture
from bayesfold.model.ranges import Range, range_of

_KINKS = frozenset(["<", "<=", "==", "!=", "minimum", "maximum"])
_LINKS = frozenset(["exp", "log", "logistic", "Phi", "sqrt", "neg", "expm1", "log1p"])
_MANY_MODES = frozenset(["Cauchy", "VonMises"])  # likelihoods that often have several
_HEAVY = frozenset(["StudentT", "Cauchy"])
_CENTRED = _HEAVY | {"Normal", "Laplace", "Logistic", "Gumbel"}  # they end in a centre and a scale


@dataclass(frozen=True, eq=False)
class Curve:
    """A centre that varies with the row, under heavy-tailed noise or in a mixture."""

    residual: Expr
    scale: Expr
    linear: bool


@dataclass(frozen=True)
class Structure:
    """Each expression is in the parameters' natural values and in columns.

    The density is zero on one side of each of `walls`, jumps or kinks where one of `switches`
    changes sign, may be narrowly peaked where one of `marks` does, and repeats with each of
    `phases`. `bends` says, for each parameter, how far from linearly it enters the likelihood.
    Further `curves` may be `hidden` in a function or a SciPy family. `Target` explains the rest.
    """

    walls: tuple[Expr, ...]
    switches: tuple[Expr, ...]
    marks: tuple[Expr, ...]
    phases: tuple[Expr, ...]
    bends: Mapping[str, int]
    curves: tuple[Curve, ...]
    hidden: bool
    simple: bool
    free_scale: bool
    opaque: bool


def analyse(model: Model, log_prior: Expr) -> Structure:
    ranges, likelihood = model.prior.ranges, model.inline(model.likelihood.log_density)
    variables = [(parameter(each.name), each.distribution) for each in model.prior.parameters]
    variables += [(each.value, each.distribution) for each in model.likelihood.observed]
    conditions = [
        model.inline(condition.holds)
        for value, law in variables
        for condition in law.conditions(value)
        if len(condition.holds.parameters - value.parameters) > 0
    ]
    walls = switches_of(conditions, ranges)
    switches = [each for each in switches_of([log_prior, likelihood], ranges) if each not in walls]
    marks = [model.inline(value - mark) for value, law in variables for mark in law.landmarks()]
    nodes = [node for node in walk(log_prior, likelihood) if node.op in ("sin", "cos")]
    arguments = [
        model.inline(requirement.value)
        for each in model.likelihood.observed
        for requirement in each.distribution.requirements()
    ]
    marks += [_factor(n.args[0]) for n in walk(*arguments) if n.op == "square"]
    bends = {name: max((_bend(a, name) for a in arguments), default=0) for name in model.names}
    opaque = is_opaque(log_prior, likelihood)
    plain = all(_is_plain(each.distribution) for each in model.likelihood.observed)
    plain &= all(_is_plain(each.distribution, as_prior=True) for each in model.prior.parameters)
    simple = plain and not opaque and not nodes and max(bends.values(), default=0) < 2
    phases = tuple(node.args[0] for node in nodes if node.parameters)
    observed = model.likelihood.observed
    curves = tuple(c for each in observed for c in _curves(model, each.value, each.distribution))
    # Given its slopes, one group's curve is only a location, and the levers look after those.
    simple &= not curves or bool(model.indexes)
    return Structure(
        tuple(walls),
        tuple(switches),
        tuple(m for m in marks if m.parameters),
        phases,
        bends,
        curves,
        hidden=opaque or any(_is_foreign(each.distribution) for each in observed),
        simple=simple,
        free_scale=not simple or sum(bool(a.parameters) for a in arguments) > 1,
        opaque=opaque,
    )


def _curves(model: Model, value: Expr, law: Distribution, mixed: bool = False) -> Iterator[Curve]:
    if isinstance(law, Plain) and law.name in (_CENTRED if mixed else _HEAVY):
        centre, scale = map(model.inline, law.arguments[-2:])
        if centre.parameters and centre.columns:
            linear = not any(_bend(centre, name) for name in centre.parameters)
            yield Curve(value - centre, scale, linear)
    for part in law.parts:
        yield from _curves(model, value, part, mixed or isinstance(law, Mixture))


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


def _is_plain(law: Distribution, as_prior: bool = False) -> bool:
    if isinstance(law, Plain):
        return as_prior or law.name not in _MANY_MODES
    return (
        bool(law.parts)
        and not isinstance(law, Mixture)
        and all(_is_plain(p, as_prior) for p in law.parts)
    )


def switches_of(roots: list[Expr], ranges: Mapping[str, Range]) -> list[Expr]:
    found: dict[Expr, None] = {}
    for node in walk(*roots):
        if node.op in _KINKS:
            found[node.args[0] - node.args[1]] = None
        elif node.op == "abs":
            found[node.args[0]] = None
    spans = {switch: range_of(switch, ranges) for switch in found if switch.parameters}
    return [switch for switch, (low, high) in spans.items() if low < 0 < high]


def _bend(root: Expr, name: str) -> int:
    """How `root` depends on a parameter: 0 linearly, 1 through a monotone link of a linear form,
    2 in a product or sum with another parameter's function, 3 in any other way."""
    done: dict[Expr, int] = {}
    for node in walk(root):
        if name not in node.parameters:
            continue
        inner = [done[arg] for arg in node.args if arg in done]
        most, shared = max(inner, default=0), sum(bool(arg.parameters) for arg in node.args) > 1
        chosen = node.op == "where" and not node.args[0].parameters
        if not inner or chosen or node.op in ("add", "sub", "neg"):
            done[node] = max(most, 2) if most and shared else most
        elif node.op == "mul" or (node.op == "div" and node.args[1] not in done):
            done[node] = max(most, 2) if shared else most
        elif node.op == "div" and not shared:
            done[node] = most if node.args[0] in done else max(most, 1)
        else:
            done[node] = max(most, 1) if node.op in _LINKS else 3
    return done.get(root, 0)
