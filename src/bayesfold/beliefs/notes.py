"""Signs that the prior has more say than its author meant. They need only the moments."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy import special

from bayesfold.arrays import Flags, Floats
from bayesfold.beliefs.inference import Inference
from bayesfold.integrate.enumerated import Enumerated
from bayesfold.laws.known import Known
from bayesfold.laws.tabulated import normal_density
from bayesfold.model.distributions import Plain
from bayesfold.model.finite import Choice
from bayesfold.model.model import Model
from bayesfold.model.modifiers import Truncated
from bayesfold.model.prior import Parameter
from bayesfold.model.ranges import Range
from bayesfold.model.supports import REAL
from bayesfold.model.validity import proven
from bayesfold.threads import quietly

PILED = 1.17  # sds from mean to limit, as for a Normal that is cut one width before its peak
PULLED = 0.5  # and the rows must have brought the mean this much nearer than the prior's median
RARE = 1e-3  # the share of beliefs with a sound prior that are told of a conflict
LOW_DENSITY = 0.1  # of the prior's at its median: under a flat prior, no value is a surprise
FAVOURED = 100.0  # the likelihood ratio from which a prior of 0 is pointed out
MOST_NOTES = 5
FIRST = np.zeros(1, dtype=int)


@quietly
def notes(inference: Inference, model: Model) -> tuple[str, ...]:
    if not inference.summary.rows.any() or model.prior.simplex:
        return ()
    own = [p for p in model.prior.parameters if not p.columns and not p.parents]
    found = list(_ruled_out(inference, own))
    for each in (each for each in own if each.distribution.proper):
        moments = inference.moments(each.name)
        mean, sd = float(moments.mean[0]), float(moments.sd[0])
        if math.isfinite(sd) and not each.distribution.support.members:
            found += [*_piled(each, mean, sd, model), *_conflict(each, mean, sd, len(own))][:1]
    more = len(found) - MOST_NOTES
    return (*found[:MOST_NOTES], *[f"The like holds for {more:,} more parameters."] * (more > 0))


def _piled(each: Parameter, mean: float, sd: float, model: Model) -> Iterator[str]:
    law = each.distribution
    uniform = isinstance(law, Plain) and law.name.endswith("Uniform")
    if not (uniform or isinstance(law, Truncated)):
        return
    for side, limit, typed in zip(("lower", "upper"), each.range, _typed(law), strict=True):
        # A whole number owns the unit around it.
        gap, spread = abs(mean - limit) + each.discrete / 2, math.sqrt(sd**2 + each.discrete / 12)
        if gap < PILED * spread or (each.discrete and abs(mean - limit) < 1 / 4):
            median = Known(law).quantile(FIRST, np.array([0.5]))[0]
            pulled = gap < PULLED * abs(median - limit)
            if pulled and (uniform or typed == limit) and not _needed(each, limit, model):
                yield (
                    f"{each.title} is piled against the {side} limit of its prior, {limit:g}, so "
                    "the answer depends on that limit. Widen the prior, unless that is certain."
                )


def _typed(law: object) -> tuple[float | None, float | None]:
    """The ends of a truncation. The family's own are nobody's choice."""
    return (law.low.value, law.high.value) if isinstance(law, Truncated) else (None, None)


def _needed(each: Parameter, limit: float, model: Model) -> bool:
    """Whether the model itself sets the limit, as a chance ends at 1, or a spread at 0."""
    if limit not in (-1, 0, 1):
        return False
    laws = [p.distribution for p in model.prior.parameters]
    laws += [observed.distribution for observed in model.likelihood.observed]
    if model.likelihood.function is not None:
        return True
    low, high = each.range
    wider = Range(low - (limit == low) / 2, high + (limit == high) / 2)
    ranges = model.prior.ranges | {each.name: wider}
    required = (replace(r, value=model.inline(r.value)) for law in laws for r in law.requirements())
    return any(
        each.name in r.value.parameters
        and r.allowed is not REAL
        and not proven(r, ranges, model.prior)
        for r in required
    )


def _conflict(each: Parameter, mean: float, sd: float, tests: int) -> Iterator[str]:
    """Under a Normal prior, the posterior mean varies by as much as the rows take off its variance.

    Any other prior is made Normal by its own cdf.
    """
    prior, (low, high), middle = Known(each.distribution), each.range, mean
    if math.isfinite(low) and high == math.inf and mean > low:  # a skewed law's median
        middle = low + (mean - low) / math.hypot(1, sd / (mean - low))
    at = np.array([round(middle) if each.discrete else middle]) * 1.0
    above = float(prior.tail(FIRST, at - each.discrete, True)[0])
    tail = min(float(prior.tail(FIRST, at, False)[0]), above)
    if not tail < 0.05:
        return
    score, median = -special.ndtri(tail), prior.quantile(FIRST, np.array([0.5]))
    density = prior.density(FIRST, at)[0]
    left = np.fmin(sd * density / normal_density(score), 0.7) ** 2
    surprising = 2 * special.ndtr(-score / math.sqrt(1 - left)) < RARE / tests
    if surprising and density < LOW_DENSITY * prior.density(FIRST, median)[0]:
        yield (
            f"The rows conflict with the prior of {each.title}: its mean is now {mean:.4g}, far "
            f"{'above' if mean > median[0] else 'below'} what {each.spelled} expects. Check the "
            "units of both, or widen the prior."
        )


def _ruled_out(inference: Inference, own: Sequence[Parameter]) -> Iterator[str]:
    posterior = inference.posterior
    if not isinstance(posterior, Enumerated) or not any(
        isinstance(p.distribution, Choice) and not p.distribution.probabilities.all() for p in own
    ):
        return
    update = posterior.update
    if (cell := favoured(update.log_prior > -np.inf, update.log_likelihood)) is not None:
        pairs = zip(inference.axes, posterior.cells[:, cell], strict=True)
        yield zero_prior_note(", ".join(f"{name} = {x:g}" for name, x in pairs))


@quietly
def favoured(allowed: Flags, log_likelihood: Floats) -> int | None:
    """The hypothesis that is not `allowed`, if the rows speak strongly for it over all that are."""
    logs = np.fmax(log_likelihood, -np.inf)
    return int(logs.argmax()) if logs.max() - logs[allowed].max() > math.log(FAVOURED) else None


def zero_prior_note(name: str) -> str:
    return (
        f"The rows favour {name}, but its prior is 0, which no rows can raise. "
        "Give it a small prior, unless it is impossible."
    )
