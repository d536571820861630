"""The bits that a new row is expected to give about which hypothesis is true."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import special

from bayesfold.arrays import Floats, Ints
from bayesfold.beliefs.hypotheses.outcomes import Outcomes
from bayesfold.beliefs.hypotheses.rivals import Rivals
from bayesfold.beliefs.marginal import Marginal
from bayesfold.beliefs.planning.candidates import Information, candidates_of, limit_needs, window_of
from bayesfold.beliefs.questions import observed_named
from bayesfold.errors import ModelError
from bayesfold.observations.given import reusable
from bayesfold.observations.sifting import joint_needs
from bayesfold.questions.averages import fell_short
from bayesfold.questions.planning.information import BIT, TARGET
from bayesfold.questions.planning.outcomes import Window

LEVELS = special.ndtr(np.array([-4.0, -2.0, 0.0, 2.0, 4.0]))  # of each prediction, as first edges
MOST_EDGES = 2_048


def _bits(weights: Floats, chances: Floats) -> Floats:
    """From (hypotheses, rows, outcomes) chances."""
    mixed, own = np.tensordot(weights, chances, 1), special.entr(chances).sum(axis=-1)
    return np.asarray(np.maximum(special.entr(mixed).sum(axis=-1) - weights @ own, 0) / BIT)


def _cdfs(parts: Sequence[Marginal], rows: Ints, x: Floats) -> Floats:
    """(hypotheses, rows, any), at (rows, any) values."""
    members, found = np.broadcast_to(rows[:, None], x.shape), np.array([x > 0] * len(parts), float)
    finite = np.isfinite(x)
    for table, part in zip(found, parts, strict=True):
        table[finite] = part.law.body.tail(members[finite] * bool(part.shape), x[finite], False)
    return found


def _binned(weights: Floats, cdfs: Floats) -> Floats:
    return _bits(weights, np.maximum(np.diff(cdfs, prepend=0, append=1), 0))


def _from_bins(parts: Sequence[Marginal], weights: Floats, window: Window) -> tuple[Floats, float]:
    """Bins lose information, less with each halving. They start from each model's quantiles."""
    rows, ends = np.arange(len(window.low)), window.ends
    if window.coarse:
        return _binned(weights, _cdfs(parts, rows, ends)), 0.0
    members, levels = np.repeat(rows, len(LEVELS)), np.tile(LEVELS, len(rows))
    marks = [p.law.body.quantile(members * bool(p.shape), levels) for p in parts]
    edges = np.hstack([each.reshape(len(rows), -1) for each in marks])
    masses = [x for part in parts for x in part.law.axis.point_masses]
    fixed = np.append(masses, np.nextafter(masses, -np.inf))
    lowest = edges.min(axis=1, keepdims=True) - parts[0].discrete
    edges = np.hstack([edges, lowest, np.tile(fixed, (len(rows), 1))])
    edges = np.sort(np.clip(edges, ends[:, :1], ends[:, 1:]), axis=1)
    cdfs = _cdfs(parts, rows, edges)
    found, gains = _binned(weights, cdfs), np.full(len(rows), np.inf)
    errors = gains.copy()
    while len(rows) and edges.shape[1] < MOST_EDGES:
        middles, slots = (edges[:, 1:] + edges[:, :-1]) / 2, np.arange(1, edges.shape[1])
        cdfs = np.insert(cdfs, slots, _cdfs(parts, rows, middles), axis=2)
        edges, gain = np.insert(edges, slots, middles, axis=1), _binned(weights, cdfs) - found[rows]
        # A halving gains a quarter of what the last did, and one alone may gain nothing by chance.
        found[rows], errors[rows] = found[rows] + gain, np.maximum(gain, gains[rows] / 4)
        gains[rows], rough = gain, errors[rows] > TARGET / 2
        rows, edges, cdfs = rows[rough], edges[rough], cdfs[:, rough]
    return found, float(errors.max())


def information_of(
    state: Outcomes | Rivals, weights: Floats, candidates: Any, name: str | None
) -> Information | float:
    if isinstance(state, Outcomes):
        if not state.listed:
            raise ModelError(
                "A likelihood function does not list its outcomes, so their information is "
                "unknown. Give each hypothesis a table or a likelihood text."
            )
        return float(_bits(weights, np.array(list(state.listed.values())).T[:, None])[0])
    candidates, possible = reusable(candidates), np.flatnonzero(weights)
    intakes = [state.beliefs[n].ledger.intake for n in possible]
    observed = observed_named(intakes[0], name)
    needs = joint_needs(limit_needs(intake, name, candidates) for intake in intakes)
    batch = candidates_of(candidates, needs, observed.name)
    mixed = state.predict(weights, candidates, name)
    parts, weights, error = mixed.law.parts, weights[possible], 0.0  # type: ignore[attr-defined]
    window = window_of(observed, batch.numbers, batch.size)
    listed, counted = window.listed(mixed.law.axis), mixed.law.axis.values is None
    # Bins pool a long count's far tails, whose values are costly one by one and tell nothing.
    if listed is not None and not (counted and len(listed) > len(LEVELS) * len(parts)):
        values = mixed.labels or listed
        chances = np.zeros((len(parts), batch.size, len(values)))
        for table, part in zip(chances, parts, strict=True):
            own = [n for n, x in enumerate(values) if not mixed.labels or x in part.labels]
            table[:, own] = part.pmf(np.array(values)[own, None]).T
        bits = _bits(weights, chances)
    else:
        bits, error = _from_bins(parts, weights, window)
    if error > TARGET:
        fell_short("The information", error, TARGET)
    return Information.of(bits, error, batch) if mixed.shape or batch.size > 1 else float(bits[0])
