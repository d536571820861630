"""What a family of distributions states about itself."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from bayesfold.model.expression import Expr, Operand
from bayesfold.model.supports import Support

Formula = Callable[..., Expr]


@dataclass(frozen=True, eq=False)
class Family:
    """Each formula takes the value first, where it has one, and then the arguments in order.

    The density and the tails need to be right only inside the support. A family without tails
    is improper. `quantile` takes a probability; without it, the cdf is inverted numerically.
    `draw` takes a NumPy generator and arrays, and is given where it is quicker than the quantile.
    One that `fades` falls to zero towards ends that its arguments move, and its tails hold beyond.
    """

    name: str
    arguments: Mapping[str, Support]
    support: Support | Callable[..., Support]
    log_density: Formula
    log_cdf: Formula | None = None
    log_sf: Formula | None = None
    quantile: Formula | None = None
    mean: Callable[..., Operand] | None = None
    variance: Callable[..., Operand] | None = None
    draw: Callable[..., Any] | None = None
    fades: bool = False
