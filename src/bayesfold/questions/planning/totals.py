"""Many equal rows, stood in for by their sufficient statistics, where a family has them."""

from collections.abc import Callable

import numpy as np
from scipy import special

from bayesfold.arrays import Floats
from bayesfold.model.distributions import Distribution, Plain, plain
from bayesfold.model.expression import Expr, number
from bayesfold.model.inflated import Inflated

CONDENSED = {"Normal", "LogNormal", "Exponential"}


def total_of(law: Distribution, count: int) -> Distribution | None:
    """The law of a sufficient total of that many rows."""
    if count == 1:
        return law
    if not isinstance(law, Plain):
        return None
    first, last = law.arguments[0], law.arguments[-1]
    match law.name:
        case "Bernoulli":
            return plain("Binomial", number(count), first)
        case "Binomial" if not first.parameters:
            return plain("Binomial", count * first, last)
        case "Poisson":
            return plain("Poisson", count * first)
        case "Normal" if not last.parameters:
            return plain("Normal", first, last / count**0.5)
    return None


def condenses(law: Distribution) -> bool:
    if isinstance(law, Inflated):
        return len(law.parts) == 2 and any(p.name in CONDENSED for p in law.parts)
    return isinstance(law, Plain) and law.name in CONDENSED


def condensed(
    law: Distribution, value: Callable[[Expr], Floats], counts: Floats, levels: Floats
) -> list[tuple[Floats, Floats]]:
    """A few values and their weights, whose likelihood is that of `counts` random rows.

    Their statistics lie at the quantiles `levels`: up to three uniform numbers for each data set.
    """
    if isinstance(law, Inflated):
        from scipy.stats import binom

        [weight], [other] = law.others.weights, law.others.parts
        rest = binom.ppf(levels[0], counts, value(weight))
        held = np.full(counts.shape, law.point_masses[0]), counts - rest
        return [held, *condensed(other, value, rest, levels[1:])]
    assert isinstance(law, Plain)
    n, arguments = np.maximum(counts, 1), list(map(value, law.arguments))
    if law.name == "Exponential":
        return [(special.gammaincinv(n, levels[0]) / n / arguments[0], counts)]
    mean = arguments[0] + arguments[1] * special.ndtri(levels[0]) / np.sqrt(n)
    squares = np.where(n > 1, 2 * special.gammaincinv((n - 1) / 2, levels[1]), 0)
    sd = arguments[1] * np.sqrt(squares / n)
    return [(x if law.name == "Normal" else np.exp(x), counts / 2) for x in (mean - sd, mean + sd)]
