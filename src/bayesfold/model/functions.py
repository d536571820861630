"""Short names for writing formulas as expressions."""

from functools import partial

from bayesfold.model.expression import Expr, Operand, apply

exp = partial(apply, "exp")
expm1 = partial(apply, "expm1")
floor = partial(apply, "floor")
lgamma = partial(apply, "lgamma")
log = partial(apply, "log")
log1m = partial(apply, "log1m")
log1mexp = partial(apply, "log1mexp")
log1p = partial(apply, "log1p")
log_phi = partial(apply, "log_Phi")
log_rising = partial(apply, "log_rising")
maximum = partial(apply, "maximum")
minimum = partial(apply, "minimum")
softplus = partial(apply, "softplus")
sqrt = partial(apply, "sqrt")
square = partial(apply, "square")
times = partial(apply, "times")
where = partial(apply, "where")


def equal(a: Operand, b: Operand) -> Expr:
    return apply("==", a, b)


def log_choose(n: Expr, k: Expr) -> Expr:
    return log_rising(n - k + 1, k) - lgamma(k + 1)
