"""What users ask about, as linear forms in a block's scores."""

from collections.abc import Mapping, Set
from math import prod

import numpy as np

from bayesfold.arrays import Ints
from bayesfold.eliminate.block.block import Block
from bayesfold.eliminate.block.design import Forms
from bayesfold.eliminate.block.members import linear, linear_parts
from bayesfold.model.expression import Expr, apply, column, parameter, substitute, total, walk
from bayesfold.model.functions import log
from bayesfold.model.operations import COMPARISONS
from bayesfold.model.prior import Prior
from bayesfold.model.ranges import range_of
from bayesfold.observations.summary import Rows


def _own_positions(block: Block, stem: str) -> dict[str, Ints]:
    """For each label of a member, or for a plain one: where the scores that it rests on lie."""
    each, starts = block.indexes.parameters[stem], block.layout.starts
    labels = block.indexes.lineage(each) if each.columns else {}
    return {name: np.asarray(start + labels.get(name, 0)) for name, start in starts.items()}


def each_member(block: Block) -> list[Forms]:
    """One form for each plain member, and then one for each label of each indexed member."""
    own = [each for each in block.members if not each.original]
    found = [
        each_label(block, parameter(p.name))[0]
        for p in own
        if p.columns and len(block.span(p.name))
    ]
    if plain := [each.name for each in own if not each.columns]:
        picks = {f"#is {n}": x[:, None] for n, x in zip(plain, np.eye(len(plain)), strict=True)}
        picked = total(column(pick) * parameter(n) for pick, n in zip(picks, plain, strict=True))
        found.insert(0, block.forms(picked, picks, _own_positions(block, plain[0]), len(plain)))
    return found


def each_label(block: Block, form: Expr) -> tuple[Forms, bool]:
    """A form in parameters of one index, for each label, and whether that is the main effect's."""
    at: dict[str, Ints] = {}
    stems = [each for each in block.members if each.columns and each.name in form.parameters]
    for each in stems:
        at |= {n: x for n, x in _own_positions(block, each.name).items() if x.ndim or n not in at}
    span = block.span(stems[0].name)
    return block.forms(form, {}, at, len(span)), bool(span[0] >= block.layout.dense)


def in_rows(block: Block, form: Expr, rows: Rows, cells: Ints) -> Forms:
    """The form in each of some new rows, whose labels are those of these lines of the summary."""
    columns = {name: x[:, None] for name, x in rows.values.items()}
    return block.forms(form, columns, block.positions(cells), rows.size)


def _factors(node: Expr) -> list[Expr]:
    return [x for arg in node.args for x in _factors(arg)] if node.op == "mul" else [node]


def _one_exponential(expression: Expr, members: Set[str], prior: Prior) -> Expr:
    """`p * exp(form)` as `exp(form + log(p))`, which is a function of one form and nothing else."""
    discrete = {each.name for each in prior.parameters if each.discrete}
    moving = [each for each in _factors(expression) if each.parameters]
    exponents = [each.args[0] for each in moving if each.op == "exp"]
    others = [each for each in moving if each.op != "exp"]
    positive = all(
        each.parameters.isdisjoint({*members, *discrete})
        and range_of(each, prior.ranges).low >= 0
        and not any(node.op in (*COMPARISONS, "maximum", "minimum") for node in walk(each))
        for each in others
    )
    if len(moving) < 2 or not positive or not linear(total(exponents), members):
        return expression
    numbers = (each for each in _factors(expression) if not each.parameters)
    return prod(numbers, start=apply("exp", total([*exponents, *map(log, others)])))


def with_forms(
    block: Block, expression: Expr, scalars: Mapping[str, tuple[str, int]]
) -> tuple[Expr, dict[str, Forms]]:
    """The expression in as few linear forms as can be, and those forms by name.

    `scalars` has the stem and the label's position of each member that it names.
    """
    for node in walk(expression):
        if node.op in COMPARISONS and linear(gap := node.args[0] - node.args[1], scalars.keys()):
            expression = substitute(expression, {node: apply(node.op, gap, 0)})
    expression = _one_exponential(expression, scalars.keys(), block.model.prior)
    values = {}
    positions: dict[str, Ints] = {}
    for name, (stem, label) in scalars.items():
        value, own = block.values[parameter(stem)], _own_positions(block, stem)
        at = {n: own[n][label] if own[n].ndim else own[n] for n in value.parameters & block.names}
        positions |= {f"#score {each}": np.asarray(each) for each in at.values()}
        values[parameter(name)] = substitute(
            value, {parameter(n): parameter(f"#score {x}") for n, x in at.items()}
        )
    # A form's moments are averaged with no look at the tails, which b / s may rest on.
    ranges = block.model.prior.ranges
    divisors = (range_of(node.args[1], ranges) for node in walk(expression) if node.op == "div")
    found = linear_parts(expression, scalars.keys(), all(x.low > 0 or x.high < 0 for x in divisors))
    parts = {f"#form {n}": each for n, each in enumerate(found)}
    forms = {
        name: Forms(
            linear(substitute(part, values), positions.keys()) or {}, {}, positions, 1, block.layout
        )
        for name, part in parts.items()
    }
    return substitute(expression, {part: parameter(name) for name, part in parts.items()}), forms
