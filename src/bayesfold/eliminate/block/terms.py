"""A summary's log-likelihood as sums over rows, each of a function of one linear predictor."""

from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass, replace

import numpy as np

from bayesfold.arrays import Flags, Floats, Ints
from bayesfold.eliminate.block.members import linear, linear_parts
from bayesfold.errors import Unsuited
from bayesfold.model.expression import (
    ONE,
    ZERO,
    Expr,
    apply,
    column,
    parameter,
    substitute,
    total,
    walk,
)
from bayesfold.model.functions import times
from bayesfold.model.model import Model
from bayesfold.model.program import evaluate
from bayesfold.observations.held import gathered
from bayesfold.observations.kept import joined
from bayesfold.observations.plan import Plan
from bayesfold.observations.summary import Summary

PREDICTOR = parameter("#predictor")


@dataclass(frozen=True)
class Term:
    """Each row adds `density`, in which PREDICTOR stands for `predictor`.

    `columns` are (rows, 1). `cells` has each row's line in the summary.
    """

    density: Expr
    predictor: Expr
    columns: Mapping[str, Floats]
    cells: Ints

    def where(self, kept: Floats | Flags) -> Term:
        """Without the rows where `kept` is zero."""
        rows = np.flatnonzero(kept + np.zeros((len(self.cells), 1)))
        used = self.density.columns | self.predictor.columns
        columns = {name: x[rows] for name, x in self.columns.items() if name in used}
        return replace(self, columns=columns, cells=self.cells[rows])


def terms_of(
    model: Model, plan: Plan, summary: Summary, names: Set[str]
) -> tuple[Expr, list[Term]]:
    """What the other parameters alone add, and the terms. `names` are the block's parameters.

    Raises Unsuited if some part of the density reads them through several linear predictors.
    """
    alone, straight, terms = [], [], []
    cells = np.arange(summary.size)
    sums = {f"#sum {n}": x[:, None] for n, x in enumerate(summary.sums.T[2:])}
    for product, (name, values) in zip(plan.sums, sums.items(), strict=False):
        for density, predictor in _split(model.inline(product.coefficient), names):
            if predictor is ZERO:
                alone.append(times(float(values.sum()), density))
            elif density is PREDICTOR:
                straight.append(column(name) * predictor)
            else:
                terms.append(Term(column(name) * density, predictor, sums, cells).where(values))
    if straight:
        terms.append(Term(PREDICTOR, total(straight), sums, cells))
    for square, squares in zip(plan.squares, summary.squares, strict=True):
        # A cell's mean and the rows of its triangular factor have the same sums of squares.
        mean = np.column_stack([np.ones(summary.size), squares.origin + squares.offset])
        scatter = np.pad(squares.factor, ((0, 0), (0, 0), (1, 0)))
        rows = np.concatenate([(mean * np.sqrt(squares.weight)[:, None])[:, None], scatter], axis=1)
        lines, rows = cells.repeat(rows.shape[1]), rows.reshape(-1, rows.shape[2])
        columns = {f"#column {n}": x[:, None] for n, x in enumerate(rows.T)}
        slopes = [square.intercept, *(slope.coefficient for slope in square.slopes)]
        form = model.inline(total(column(n) * x for n, x in zip(columns, slopes, strict=True)))
        density = model.inline(square.scale.coefficient) * apply("residual", PREDICTOR)
        if not density.parameters.isdisjoint(names):
            raise Unsuited
        terms.append(
            Term(density, form, columns, lines).where(np.abs(rows).sum(axis=1, keepdims=True))
        )
    if summary.blocks:
        terms += _kept(model, plan, summary, names)
    return total(alone), [term for term in terms if len(term.cells)]


def _kept(model: Model, plan: Plan, summary: Summary, names: Set[str]) -> Iterator[Term]:
    block = joined(gathered(summary.blocks))
    columns = dict(zip(plan.kept_columns, block.values[..., None], strict=True))
    cells = np.zeros(block.size, dtype=int) if block.groups is None else block.groups
    for kept in plan.kept:
        weights = {
            f"#weight {n}": evaluate(scale.row, columns) * block.weights[:, None]
            for n, scale in enumerate(kept.scales)
        }
        scale = total(
            column(n) * each.coefficient for n, each in zip(weights, kept.scales, strict=True)
        )
        used = np.any(list(weights.values()), axis=0)
        if not (scale := model.inline(scale)).parameters.isdisjoint(names):
            raise Unsuited
        for density, predictor in _split(model.inline(kept.mixed), names):
            yield Term(scale * density, predictor, columns | weights, cells).where(used)


def _split(root: Expr, names: Set[str]) -> Iterator[tuple[Expr, Expr]]:
    """Pairs of a density and its predictor, which is ZERO if it has none."""
    parts = linear_parts(root, names)
    if len(parts) <= 1:
        yield (substitute(root, {parts[0]: PREDICTOR}), parts[0]) if parts else (root, ZERO)
        return
    stand_ins = {
        node: parameter(f"#part {n}")
        for n, node in enumerate(a for a in root.args if not a.parameters.isdisjoint(names))
    }
    weights = linear(substitute(root, stand_ins), {leaf.value for leaf in stand_ins.values()})
    if weights is None:
        common = _common(parts, names)
        yield substitute(root, {common: PREDICTOR}), common
        return
    if weights.get(ONE, ZERO) is not ZERO:
        yield weights[ONE], ZERO
    for node, leaf in stand_ins.items():
        for density, predictor in _split(node, names):
            straight = density is PREDICTOR
            yield (
                (density, weights[leaf] * predictor)
                if straight
                else (weights[leaf] * density, predictor)
            )


def _common(parts: list[Expr], names: Set[str]) -> Expr:
    """The one linear form through which all these read the block, as an interval's two ends do."""
    for node in reversed(walk(parts[0])):
        others = (substitute(part, {node: PREDICTOR}).parameters for part in parts)
        if not node.parameters.isdisjoint(names) and all(each.isdisjoint(names) for each in others):
            return node
    raise Unsuited
