"""Cut a kept term into work for each point, work for each row, and work for each pair."""

from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np

from bayesfold.arrays import Floats
from bayesfold.model.derivatives import gradient
from bayesfold.model.expression import Expr, call, column, parameter, rebuild, substitute
from bayesfold.model.functions import exp
from bayesfold.model.model import is_opaque
from bayesfold.model.program import Program
from bayesfold.observations.terms import KeptTerm, is_linear, is_tame, separate

TILE_CELLS = 65_536  # 512 KiB of doubles: the temporaries stay in the L2 cache
MATRIX_TERMS = 3  # a linear predictor this long is faster as a matrix product
COARSE_ERROR = 2.0**-25  # for each row of a coarse tile, as if all were rounded the same way


@dataclass(frozen=True, eq=False)
class LinearForm:
    """A tile's body as the square of a sum of `coefficients` times `bases`."""

    coefficients: Program  # of the functions of the point that vary
    bases: Program  # of the row, and of the functions of the point that are held


@dataclass(frozen=True, eq=False)
class Tile:
    """A kept term, cut into what depends on the point, on the row, and on both.

    `formula` reads the point's functions as p0, p1, ..., the row's as r0, r1, ..., and each of
    `products`, a matrix product of a slice of the first with a slice of the second, as m0, m1, ...
    The `body` computes it.
    """

    of_point: tuple[Expr, ...]
    of_row: tuple[Expr, ...]
    products: tuple[tuple[slice, slice], ...]
    formula: Expr
    body: Program
    factors: Program | None  # the body is the log of this, where that is simple
    scales: int  # the last functions of the row are weights, and each gives a sum of its own
    opaque: bool
    residual: Expr | None  # the body is the square of this, as in a Normal density
    coarse: bool = False  # the factors are in single precision

    @cached_property
    def coarsened(self) -> Tile:
        """For a logistic body, which is most of its time in exp: that is four times as quick."""
        if self.formula.op != "softplus" or not self.factors:
            return self
        factors = Program(call(_single_factors, *self.formula.args), in_place=True)
        return replace(self, factors=factors, coarse=True)

    @cached_property
    def read(self) -> list[int]:
        """The functions of the point that the body reads one by one."""
        multiplied = {n for points, _ in self.products for n in range(points.start, points.stop)}
        return [n for n in range(len(self.of_point)) if n not in multiplied]

    @cached_property
    def read_rows(self) -> list[int]:
        """The same for the functions of the row."""
        return [n for n in range(len(self.of_row)) if f"r{n}" in self.formula.columns]

    @cached_property
    def _inputs(self) -> list[Expr]:
        products = [column(f"m{n}") for n in range(len(self.products))]
        return [parameter(f"p{n}") for n in self.read] + products

    @cached_property
    def first_order(self) -> Program:
        """The body, and its slope in each function that is `read` and in each product."""
        return Program(self.formula, *gradient(self.formula, self._inputs))

    @cached_property
    def second_order(self) -> Program:
        """The same, and then the slopes of each of those slopes."""
        slopes = gradient(self.formula, self._inputs)
        bends = [bend for slope in slopes for bend in gradient(slope, self._inputs)]
        return Program(self.formula, *slopes, *bends)

    @cached_property
    def row_program(self) -> Program:
        return Program(*self.of_row)

    @cached_property
    def _forms(self) -> dict[tuple[bool, ...], LinearForm | None]:
        return {}

    def linear_form(self, varies: tuple[bool, ...]) -> LinearForm | None:
        """The form, if there is one when only these functions of the point vary."""
        if self.residual is not None and varies not in self._forms:
            held = [f"p{n}" for n, free in enumerate(varies) if not free]
            terms = separate(substitute(self.residual, {parameter(p): column(p) for p in held}))
            form = LinearForm(Program(*terms.values()), Program(*(row for row, _ in terms)))
            self._forms[varies] = form if is_linear(terms) else None
        return self._forms.get(varies)


def _single_factors(x: Floats) -> Any:
    single = x.astype(np.float32)
    return np.add(np.exp(single, out=single), 1, out=single)


def make_tile(term: KeptTerm) -> Tile:
    of_point: list[Expr] = []
    of_row: list[Expr] = []
    products: list[tuple[slice, slice]] = []
    opaque = is_opaque(term.mixed)

    @cache
    def lower(node: Expr) -> Expr:
        if node.is_number:
            return node
        if not node.is_mixed:
            side, name = (of_point, "p") if node.parameters else (of_row, "r")
            side.append(node)
            return (parameter if node.parameters else column)(f"{name}{len(side) - 1}")
        terms = separate(node) if node.op in ("add", "neg") and not opaque else {}
        if len(terms) < MATRIX_TERMS or not is_linear(terms) or not is_tame(terms):
            return rebuild(node, map(lower, node.args))
        points, rows = (slice(len(side), len(side) + len(terms)) for side in (of_point, of_row))
        products.append((points, rows))
        of_point.extend(terms.values())
        of_row.extend(row for row, _ in terms)
        return column(f"m{len(products) - 1}")

    body = lower(term.mixed)
    inner = {"log1p": body.args[:1], "softplus": [exp(arg) for arg in body.args[:1]]}.get(body.op)
    factors = Program(inner[0] + 1, in_place=True) if inner and not opaque else None
    of_row += [scale.row for scale in term.scales]
    return Tile(
        tuple(of_point),
        tuple(of_row),
        tuple(products),
        body,
        Program(body, in_place=True),
        factors,
        len(term.scales),
        opaque,
        body.args[0] if body.op == "residual" and not products and not opaque else None,
    )
