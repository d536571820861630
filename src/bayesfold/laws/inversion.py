"""Quantiles from a cdf, and the places where a test changes its answer."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import special

from bayesfold.arrays import Flags, Floats, Ints
from bayesfold.laws.axes import Axis
from bayesfold.threads import quietly

MAX_WIDENINGS = 200
SCORE_TOLERANCE = 1e-11
WIDE = 1e6  # whole numbers, among which an inexact cdf is solved as if it were continuous
REMOTE = 1e7  # widths
TIE = 1e-12  # a discrete cdf that misses a level by only this much has reached it

# From the (n,) positions of some queries and a value for each, to P(X > x) if the flag is set,
# and otherwise to P(X <= x).
Tail = Callable[[Ints, Floats, bool], Floats]


def sided(tail: Tail, rows: Ints, x: Floats, upper: Flags) -> Floats:
    """The upper tail for the queries that are `upper`, and the lower one for the rest."""
    found = np.empty(len(x))
    for side in (False, True):
        if (chosen := upper == side).any():
            found[chosen] = tail(rows[chosen], x[chosen], side)
    return found


@quietly
def invert(
    tail: Tail, q: Floats, axis: Axis, start: Floats, width: Floats, close: float = SCORE_TOLERANCE
) -> Floats:
    """The least x with cdf(x) >= q, for (n,) queries, to within `close` in normal scores.

    `start` and `width` say, in natural values, where to begin and how far to look.
    """
    if axis.point_masses:
        found = _at_point_masses(tail, q, axis.point_masses)
        if len(rest := np.flatnonzero(np.isnan(found))):
            others, axis = (lambda rows, *at: tail(rest[rows], *at)), replace(axis, point_masses=())
            found[rest] = invert(others, q[rest], axis, start[rest], width[rest], close)
        return found
    if not axis.linear:  # the log of the distance to a remote bound would keep too few digits
        lowest = -np.inf if (start - axis.low > REMOTE * width).all() else axis.low
        highest = np.inf if (axis.high - start > REMOTE * width).all() else axis.high
        axis = replace(axis, low=lowest, high=highest)
    upper = q > 0.5
    wanted = special.ndtri(
        np.where(upper, 1 - q, q) * (1 + TIE * axis.discrete * np.where(upper, 1, -1))
    )

    def excess(u: Floats, rows: Ints) -> Floats:
        """In normal scores, in which most cdfs are nearly straight."""
        found = sided(tail, rows, axis.natural(u), upper[rows])
        scores = np.clip(special.ndtri(np.clip(found, 0, 1)), -40, 40)
        return np.asarray((scores - wanted[rows]) * np.where(upper[rows], -1, 1))

    centre = np.clip(np.nan_to_num(axis.coordinate(start)), *axis.reach)
    step = (
        np.where(np.isfinite(width) & (width > 0), width, 1.0)
        if axis.linear
        else np.full(len(q), 0.25)
    )
    if axis.discrete:
        centre, step = np.round(centre), np.ceil(step if axis.values is None else 1.0 + 0 * step)
    low, high = _bracket(excess, centre, step, axis)
    rows = np.flatnonzero(high - low > WIDE * axis.discrete)
    if len(rows) and not (axis.discrete and close <= SCORE_TOLERANCE):
        from scipy.optimize.elementwise import find_root

        tolerances = {"fatol": close, "xrtol": 1e-14, "xatol": 1.0 if axis.discrete else 1e-300}
        function = (lambda u, at: excess(np.floor(u), at)) if axis.discrete else excess
        found = find_root(function, (low[rows], high[rows]), args=(rows,), tolerances=tolerances)
        # A cdf that is computed to a tolerance may change sides at an end of its bracket.
        nearer = np.where(np.abs(found.f_bracket[0]) < np.abs(found.f_bracket[1]), *found.bracket)
        high[rows] = np.where(np.isnan(found.x), nearer, found.x)
        if axis.discrete:  # one whole number may hold more than `close`, and then it must be found
            met = np.abs(found.f_x) <= close
            low[rows], high[rows] = np.floor(np.where(met, high[rows], found.bracket))
    while axis.discrete and len(rows := np.flatnonzero(high - low > 1)):
        middle = np.floor((low[rows] + high[rows]) / 2)
        reached = excess(middle, rows) >= 0
        high[rows[reached]], low[rows[~reached]] = middle[reached], middle[~reached]
    return np.asarray(axis.natural(high))


def _at_point_masses(tail: Tail, q: Floats, values: tuple[float, ...]) -> Floats:
    """The value at which the cdf jumps to each level or over it, and otherwise NaN."""
    found, rows, upper = np.full(len(q), np.nan), np.arange(len(q)), q > 0.5
    for value in values:
        tails = (sided(tail, rows, 0 * q + x, upper) for x in (np.nextafter(value, -np.inf), value))
        before, after = (np.where(upper, 1 - q - each, each - q) for each in tails)
        tie = TIE * np.minimum(q, 1 - q)
        found[(before < -tie) & (after >= -tie)] = value
    return found


def _bracket(
    excess: Callable[[Floats, Ints], Floats], centre: Floats, step: Floats, axis: Axis
) -> tuple[Floats, Floats]:
    """Step outward until the excess changes sign. At the end of the axis, both are that end."""
    rows = np.arange(len(centre))
    rising = excess(centre, rows) < 0
    inner, outer = centre.copy(), centre.copy()
    for turn in range(MAX_WIDENINGS):
        inner[rows] = outer[rows]
        outer[rows] = np.clip(
            centre[rows] + np.where(rising[rows], 1, -1) * step[rows] * 3.0**turn, *axis.reach
        )
        rows = rows[
            ((excess(outer[rows], rows) < 0) == rising[rows]) & (outer[rows] != inner[rows])
        ]
        if not len(rows):
            break
    return np.minimum(inner, outer), np.maximum(inner, outer)
