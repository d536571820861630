"""Functions cannot be saved, but their values can: enough to tell that one has been changed."""

import math
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from bayesfold.arrays import Floats
from bayesfold.beliefs.hypotheses.outcomes import Outcomes
from bayesfold.errors import BayesfoldError, ModelError
from bayesfold.io.saving.container import field, require
from bayesfold.io.saving.statistic_names import names_of
from bayesfold.model.expression import Expr, parameter, walk
from bayesfold.model.external import UserFunction
from bayesfold.model.model import Model
from bayesfold.model.program import Program
from bayesfold.model.ranges import Range
from bayesfold.observations.ledger import Ledger

SHARES = (0.15, 0.35, 0.5, 0.7, 0.9)  # of each parameter's range
TOLERANCE = 1e-6  # another machine, or another release of SciPy, rounds differently


def probes_of(ledger: Ledger) -> dict[str, Floats]:
    """The values of the model's calls, at some points and at rows that it has taken in.

    Those are arguments that it meets in use. A call that fails there gives NaN.
    """
    model, examples = ledger.intake.model, ledger.summary.examples
    if not ledger.intake.calls_python:
        return {}
    shares = np.array(SHARES)[:, None]
    whole = {each.name for each in model.prior.parameters if each.discrete}
    values = {
        name: _within(bounds, np.roll(shares, n), name in whole)
        for n, (name, bounds) in enumerate(sorted(model.ranges.items()))
    }
    if examples is not None:
        values |= dict(zip(ledger.intake.plan.exemplified, examples, strict=True))
    return {
        name: _attempted(partial(Program(probe), values))
        for name, probe in _expressions(model).items()
        if probe.columns <= values.keys()
    }


def outcome_probes(state: Outcomes) -> dict[str, Floats]:
    """The chances that hypotheses give to outcomes that they have seen."""
    return {
        f"likelihood(name, {outcome!r})": _attempted(partial(state.chances, outcome, "load"))
        for outcome in state.examples
    }


def _attempted(compute: Callable[[], Any]) -> Floats:
    with warnings.catch_warnings(action="ignore"), suppress(BayesfoldError):
        return np.ravel(compute()).astype(float)
    return np.full(1, np.nan)


def _expressions(model: Model) -> dict[str, Expr]:
    """The user's calls, then each statement's log density, which shows any other change."""
    laws = {p.name: (p.distribution, parameter(p.name)) for p in model.prior.parameters}
    laws |= {each.name: (each.distribution, each.value) for each in model.likelihood.observed}
    densities = {f"the distribution of {n}": law.log_density(x) for n, (law, x) in laws.items()}
    nodes = walk(*densities.values(), *model.prior.names.values(), model.likelihood.log_density)
    calls = [node for node in nodes if isinstance(node.value, UserFunction)]
    names = [name.replace("using ", "") for name in names_of([(call,) for call in calls])]
    return dict(zip(names, calls, strict=True)) | densities


def _within(bounds: Range, shares: Floats, whole: bool) -> Floats:
    low, high = bounds
    odds = shares / (1 - shares)
    if math.isfinite(high - low):
        points = low + (high - low) * shares
    elif math.isfinite(low) or math.isfinite(high):
        points = low + odds if math.isfinite(low) else high - odds
    else:
        points = np.log(odds)
    return points.round() if whole else points


def store_probes(probes: dict[str, Floats]) -> list[dict[str, Any]]:
    return [{"of": name, "values": values} for name, values in probes.items()]


def refuse_changed(stored: Any, probes: dict[str, Floats]) -> None:
    """Raise if a call that was stored now gives other values."""
    for each in field(stored, "probes", list):
        name, before = field(each, "of", str), field(each, "values", np.ndarray).astype(float)
        require(before.ndim == 1, "a probe has the wrong shape")
        now = probes.get(name, before)
        if not (known := np.isfinite(before)).any():
            continue
        close = TOLERANCE, TOLERANCE * np.median(np.abs(before[known]))
        if now.shape != before.shape or not np.allclose(now[known], before[known], *close):
            raise ModelError(
                f"{name} now gives other values than when it was saved, so old and new rows would "
                "follow different models. Give load the same functions and distributions as "
                "before, or start again from the data."
            )
