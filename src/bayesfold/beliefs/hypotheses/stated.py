"""Check the prior and the likelihoods that a user states for named hypotheses."""

import math
import numbers
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from bayesfold.beliefs.belief import Belief
from bayesfold.beliefs.groups.groups import Groups
from bayesfold.beliefs.hypotheses.outcomes import Outcomes
from bayesfold.beliefs.hypotheses.rivals import Rivals, rivals_of
from bayesfold.errors import ModelError, suggestion
from bayesfold.model.modifiers import SUM_SLACK


def _plain(key: Any) -> Any:
    return key.item() if isinstance(key, np.generic) else key


def _distribution(table: Mapping[Any, Any], what: str, normalize: bool) -> dict[Any, float]:
    for key, chance in table.items():
        if not isinstance(chance, numbers.Real) or not 0 <= float(chance) < math.inf:
            raise ModelError(f"{what} gives {key!r} {chance!r}. Give a number, zero or more.")
    total = math.fsum(table.values())
    if not total:
        raise ModelError(f"{what} gives no probability to anything. Make it sum to 1.")
    if not normalize and abs(total - 1) > SUM_SLACK:
        raise ModelError(
            f"{what} sums to {total:.12g}, not 1. Add what is missing, correct it, or pass "
            "normalize=True to scale it."
        )
    return {_plain(key): float(chance) / total for key, chance in table.items()}


def read_prior(prior: Any, normalize: bool) -> dict[Any, float]:
    """Each name's probability."""
    if hasattr(prior, "items"):
        return _distribution(dict(prior.items()), "The prior", normalize)
    if isinstance(prior, str) or not isinstance(prior, Iterable):
        raise ModelError(
            "The prior must be {name: probability} or a list of names. For model text, use Belief."
        )
    # A set's order changes from run to run.
    names = sorted(prior, key=repr) if isinstance(prior, set | frozenset) else list(prior)
    try:
        counts = Counter(names)
    except TypeError:
        raise ModelError("A hypothesis's name must be text, a number or a tuple.") from None
    for name in (name for name, count in counts.items() if count > 1):
        raise ModelError(f"The prior names {name!r} twice. Give each hypothesis its own name.")
    return _distribution(counts, "The prior", normalize=True)


def read_likelihood(
    names: tuple[Any, ...], likelihood: Any, normalize: bool, column: str | None
) -> Outcomes | Rivals:
    """The state of the hypotheses before their first update."""
    zeros = np.zeros(len(names))
    if callable(likelihood):
        return Outcomes(names, likelihood, column, zeros, zeros)
    if not isinstance(likelihood, Mapping):
        raise ModelError("The likelihood must map each name to its model, or be one function.")
    for name in (name for name in names if name not in likelihood):
        hint = suggestion(str(name), map(repr, likelihood.keys() - names))
        raise ModelError(f"Hypothesis {name!r} has no likelihood. Give it one.{hint}")
    for name in sorted(likelihood.keys() - names, key=repr):
        raise ModelError(f"{name!r} has a likelihood but no prior. Add it to the prior.")
    models = {name: _model(name, likelihood[name], normalize) for name in names}
    tables = tuple(model for model in models.values() if isinstance(model, dict))
    if len(tables) == len(names):
        return Outcomes(names, tables, column, zeros, zeros)
    if column is not None:
        raise ModelError("A likelihood text names its own columns. Leave column= out.")
    return rivals_of(models)


def _model(name: Any, model: Any, normalize: bool) -> Belief | Groups | str | dict[Any, float]:
    if isinstance(model, Mapping):
        return _distribution(model, f"The table of {name!r}", normalize)
    if not isinstance(model, Belief | Groups | str):
        raise ModelError(
            f"Hypothesis {name!r} has a {type(model).__name__} for its likelihood. Give a table "
            "{outcome: probability}, a likelihood text, a Belief or Groups."
        )
    return model
