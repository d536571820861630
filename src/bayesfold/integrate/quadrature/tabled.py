"""Laws read off tables of log odds, which are nearly straight and keep the digits of both tails."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesfold.arrays import Floats, Ints
from bayesfold.integrate.quadrature.lattice import stretched, unstretched
from bayesfold.laws.axes import Axis
from bayesfold.laws.law import Law, Moments

ENDS = np.array([[0], [1]])  # of a cell
DEEPEST = 200.0  # e-folds below its peak, where a density is as good as 0
BODY_ODDS, TAIL_ODDS, END_ODDS = 5.0, 23.0, 28.0  # tails of 0.007, 1e-10 and 1e-12
TAIL_ERROR = 0.003  # of its own size, for a tail within TAIL_ODDS
HALVING = 3.0  # half the spacing errs 16 times less, but a check may see only a part of the error


@dataclass(frozen=True, eq=False)
class Tabled(Law):
    """The (members, nodes) log `odds` of the cdf at centre + width * z(t), for evenly spaced t.

    Cubics join them, with these `slopes` for each step of t.
    """

    axis: Axis
    t: Floats
    centre: Floats
    width: Floats
    odds: Floats
    slopes: Floats
    moments: Moments

    def _at(self, members: Ints, u: Floats) -> tuple[Floats, Floats]:
        """The log odds, and their slope along u."""
        width, step, last = self.width[members], self.t[1] - self.t[0], len(self.t) - 1
        t = unstretched((u - self.centre[members]) / width)
        place = (t - self.t[0]) / step
        cell = np.fmin(np.fmax(place, 0), last - 1).astype(int)
        ends = members * len(self.t) + cell + ENDS
        odds, slope = cubic(place - cell, self.odds.take(ends), self.slopes.take(ends))
        outside = (place < 0) | (place > last)
        slope /= step * width * np.exp(stretched(t[None])[1])
        return np.where(outside, np.inf * place, odds), np.where(outside, 0.0, slope)

    def tail(self, members: Ints, x: Floats, upper: bool) -> Floats:
        odds, _ = self._at(members, self.axis.coordinate(x))
        return np.asarray(1 / (1 + np.exp(odds if upper else -odds)))

    def density(self, members: Ints, x: Floats) -> Floats:
        odds, slope = self._at(members, u := self.axis.coordinate(x))
        found = slope / (2 + 2 * np.cosh(odds)) / np.exp(self.axis.log_slope(u))
        return np.where(slope <= 0, 0.0, found)

    def quantile(self, members: Ints, q: Floats) -> Floats:
        wanted = np.clip(special.logit(q), self.odds[members, 0], self.odds[members, -1])
        first = members * len(self.t)
        keys = self.odds + 4 * DEEPEST * np.arange(len(self.odds))[:, None]  # one rising line
        cell = np.searchsorted(keys.ravel(), wanted + 4 * DEEPEST * members) - 1 - first
        cells = np.clip(cell, 0, len(self.t) - 2) + ENDS
        (low, high), slopes = self.odds.take(first + cells), self.slopes.take(first + cells)
        # Steeper ends than this would make the cubic turn back.
        place, _ = cubic((wanted - low) / (high - low), cells, np.fmin((high - low) / slopes, 3))
        z = stretched((self.t[0] + np.fmax(place, cells[0]) * (self.t[1] - self.t[0]))[None])[0][0]
        return np.asarray(self.axis.natural(self.centre[members] + self.width[members] * z))

    def mean(self) -> Floats:
        return self.moments.mean

    def sd(self) -> Floats:
        return self.moments.sd


def cubic(x: Floats, ends: Floats | Ints, slopes: Floats) -> tuple[Floats, Floats]:
    """The value and slope at x of the cubic that has these (2, n) values and slopes at 0 and 1."""
    rise = ends[1] - ends[0]
    third = slopes[0] + slopes[1] - 2 * rise
    second = rise - slopes[0] - third
    value = ends[0] + x * (slopes[0] + x * (second + x * third))
    return value, slopes[0] + x * (2 * second + 3 * x * third)


def odds_of(t: Floats, logs: Floats) -> tuple[Floats, Floats, Floats]:
    """From (members, nodes) log densities to a table's odds and slopes, and its error in widths."""
    logs = logs + stretched(t[None])[1]
    logs = np.maximum(logs - logs.max(axis=1, keepdims=True), -DEEPEST)
    odds, slopes = _summed(logs)
    shifts, gaps = misfits(t, odds, slopes, *_summed(logs[:, ::2]))
    sound = (gaps < TAIL_ERROR) & (odds[:, 0] < -END_ODDS) & (odds[:, -1] > END_ODDS)
    return odds, slopes, np.where(sound, shifts, np.inf)


def tabled(
    axis: Axis, t: Floats, centre: Floats, width: Floats, logs: Floats, moments: Moments
) -> Tabled:
    """From (members, nodes) log densities, for a caller that has its own check of the error."""
    logs = logs + stretched(t[None])[1]
    logs = np.fmax(logs - logs.max(axis=1, keepdims=True), -DEEPEST)
    return Tabled(axis, t, centre, width, *_summed(logs), moments)


def misfits(
    t: Floats, odds: Floats, slopes: Floats, even_odds: Floats, even_slopes: Floats
) -> tuple[Floats, Floats]:
    """A table's error in widths in its body, and relative to the size of its tails.

    The check is how well a table made from the even nodes alone meets the odd ones.
    """
    halfway = (even_odds[:, :-1] + even_odds[:, 1:]) / 2 - np.diff(even_slopes) / 8
    gaps, depths = np.abs(halfway - odds[:, 1::2]) / HALVING, np.abs(odds[:, 1::2])
    shifts = gaps / slopes[:, 1::2] * np.diff(stretched(t[None])[0])[:, ::2]
    return shifts.max(1, where=depths < BODY_ODDS, initial=0), (gaps * (depths < TAIL_ODDS)).max(1)


def slopes_of(odds: Floats) -> Floats:
    """By fourth-order differences, for a table that has no densities to hand."""
    slopes = np.gradient(odds, axis=1)
    bends = np.gradient(slopes, axis=1)
    return np.maximum(slopes - np.gradient(bends, axis=1) / 6, 0)


def _summed(logs: Floats) -> tuple[Floats, Floats]:
    """A cell holds what an exponential through its ends would, corrected for the log's bend."""
    heights, rises = np.exp(logs), np.diff(logs) + 1e-100
    bends = np.gradient(rises, axis=1) / np.sqrt(144 + 4.8 * rises**2)  # 1/12 of it on the level
    cells = heights[:, :-1] * np.expm1(rises) / rises * np.exp(-bends)
    below = np.cumsum(np.hstack([heights[:, :1], cells]), axis=1)
    above = np.cumsum(np.hstack([heights[:, -1:], cells[:, ::-1]]), axis=1)[:, ::-1]
    return np.log(below / above), heights / below + heights / above
