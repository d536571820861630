"""Which of many independent quantities is highest, by one integral along their common axis.

With F the cdf of one and G the product of them all, its chance is the integral of G d(log F),
and its expected loss that of (F - G) dx. The grid follows G, so that neither the number of
quantities nor their widths matter.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesfold.arrays import Floats, Ints
from bayesfold.errors import InferenceError
from bayesfold.integrate.problem import CALL_POINTS
from bayesfold.laws.axes import Axis
from bayesfold.laws.law import Law
from bayesfold.questions.averages import WORST_ERROR, fell_short
from bayesfold.threads import quietly

TOLERANCE = 1e-4
SCORE_STEP = 0.06  # a cell then misplaces at most dG * d(log G) / 8, or 4e-5 once it is halved
LAST_SCORE = 6.0  # a probability of 1e-9: further out the grid need not follow
MAX_PIECES, MAX_ROUNDS = 32, 40  # of a cell in a round; enough rounds to reach the last bit
OUTWARD = 1.2 ** np.arange(8, 250)  # widths from the middle, as far as heavy tails add to the loss
MEDIANS = 40  # so many runners all fall below their medians with a negligible chance
FAINTEST = 1e-11  # a smaller tail may be noise, which endless widths would add up
LEAST_LOG = -700.0  # stands for log(0), so that differences stay defined


@dataclass(frozen=True)
class Runners:
    """Some `members` of a law, and the place of each in the results."""

    law: Law
    members: Ints
    places: Ints


@dataclass(frozen=True)
class Maximum:
    """`field` yields all the runners, each time it is called. With `sign` -1 the lowest wins.

    The `leader` is the place of the runner with the best mean. Along the course, t is `sign`
    times the axis's coordinate. A discrete value is spread evenly over the unit around it,
    which settles ties by lot.
    """

    field: Callable[[], Iterable[Runners]]
    axis: Axis
    sign: int
    leader: int

    def _x(self, t: Floats) -> Floats:
        return np.asarray(self.axis.natural(self.sign * t))

    def _tail(self, law: Law, members: Ints, t: Floats, ahead: bool) -> Floats:
        """(members, points): the chance of being past each point, or of not being past it."""

        def at(x: Floats) -> Floats:
            upper = ahead == (self.sign > 0)
            found = law.tail(np.repeat(members, len(x)), np.tile(x, len(members)), upper)
            return np.clip(found, 0, 1).reshape(len(members), len(x))

        if not self.axis.discrete:
            return at(self._x(t))
        whole, part = np.divmod(self.sign * t - 0.5, 1)
        ends, which = np.unique(np.append(whole, whole + 1), return_inverse=True)
        x = np.where(ends < self.axis.reach[0], self.axis.low - 1, self.axis.natural(ends))
        low, high = np.split(at(x)[:, which], 2, axis=1)
        return np.asarray(low + part * (high - low))

    def _logs(self, t: Floats) -> Iterator[tuple[Ints, Floats]]:
        """Some places at a time, with (places, points) values of log F."""
        step = max(1, CALL_POINTS // len(t))
        for each in self.field():
            for start in range(0, len(each.members), step):
                members, places = (a[start : start + step] for a in (each.members, each.places))
                # Each from the tail whose digits count in the loss.
                logs = np.log1p(-self._tail(each.law, members, t, ahead=True))
                if (leads := places == self.leader).any():
                    own = self._tail(each.law, members[leads], t, ahead=False)
                    logs[leads] = np.where(own < 0.5, np.log(own), logs[leads])
                yield places, np.maximum(logs, LEAST_LOG)

    def _sums(self, t: Floats) -> Floats:
        """(2, points): log F for the leader, and summed over the rest."""
        sums = np.zeros((2, len(t)))
        for places, logs in self._logs(t):
            leads = places == self.leader
            sums += logs[leads].sum(axis=0), logs[~leads].sum(axis=0)
        return sums

    def _coordinate(self, x: Floats) -> Floats:
        return np.asarray(self.sign * np.clip(self.axis.coordinate(x), *self.axis.reach))

    def _first_grid(self, marks: Floats) -> Floats:
        marks = np.clip(marks, -1e100, 1e100)
        far = marks[0] + (marks[1] - marks[0]) * np.append(OUTWARD, -OUTWARD)
        far = far[(far > self.axis.low) & (far < self.axis.high)]
        ends = [end for end in (self.axis.low, self.axis.high) if np.isfinite(end)]
        t = self._coordinate(np.concatenate([marks, far, ends]))
        return (
            np.union1d(np.round(t) - 0.5, np.round(t) + 0.5) if self.axis.discrete else np.unique(t)
        )

    def _extended(self, t: Floats, sums: Floats, more: Floats) -> tuple[Floats, Floats]:
        t, order = np.unique(np.append(t, more), return_index=True)
        return t, np.hstack([sums, self._sums(more)])[:, order]

    def _grid(self, marks: Floats) -> tuple[Floats, Floats]:
        """Cut cells until neither of the two sums moves far in any."""
        t = self._first_grid(marks)
        sums = self._sums(t)
        for _ in range(MAX_ROUNDS):
            scores = np.clip(special.ndtri_exp(sums), -LAST_SCORE, LAST_SCORE)
            steps = np.abs(np.diff(2 * np.arcsinh(scores / 2))).sum(axis=0)
            cuts = np.clip(np.ceil(steps / SCORE_STEP), 1, MAX_PIECES).astype(int) - 1
            cell = np.repeat(np.arange(len(cuts)), cuts)
            share = (np.arange(len(cell)) - np.searchsorted(cell, cell) + 1) / (cuts[cell] + 1)
            more = t[cell] + share * np.diff(t)[cell]
            if self.axis.discrete:  # the cdf bends between values, so cut there first
                more = np.where(np.diff(t)[cell] > 1, np.floor(more) + 0.5, more)
            else:
                x = self._x(more)
                more = more[(x != self._x(t[cell])) & (x != self._x(t[cell + 1]))]
            if not len(more := np.setdiff1d(more, t)):
                break
            t, sums = self._extended(t, sums, more)
        return t, sums

    @quietly
    def run(self, size: int, marks: Floats) -> tuple[Floats, float]:
        """The chance at each of `size` places, and the leader's expected loss.

        `marks` are natural values: the middle of the field, one a width away, and its ends.
        """
        t, sums = self._grid(marks)
        if self.axis.discrete:
            between = t % 1 == 0.5
            loss = self._summed_loss(t[between], _shortfall(sums)[between])
            middles = (t[1:] + t[:-1]) / 2
            halfway = self._sums(middles)
        else:
            x = self._x(t)
            middles = np.clip(self._coordinate((x[1:] + x[:-1]) / 2), t[:-1], t[1:])
            halfway, ends = self._sums(middles), _shortfall(sums)
            cells = np.abs(np.diff(x)) * (ends[1:] + 4 * _shortfall(halfway) + ends[:-1]) / 6
            seen = np.flatnonzero(ends > FAINTEST)
            cells = cells[max(seen[0] - 1, 0) : seen[-1] + 1] if len(seen) else cells[:0]
            endless = np.isinf([self.axis.low, self.axis.high])[:: self.sign]
            loss = cells.sum() + np.array([_beyond(cells[::-1]), _beyond(cells)])[endless].sum()
        slots = np.arange(1, len(t))
        totals = np.insert(sums.sum(axis=0), slots, halfway.sum(axis=0))
        return self._chances(size, np.insert(t, slots, middles), totals), float(loss)

    def _summed_loss(self, t: Floats, shortfall: Floats) -> float:
        """It is level from one value to the next, and taken as linear across several."""
        ends = np.sort(self.sign * np.array(self.axis.reach))
        inside = (t > ends[0]) & (t < ends[1] + 1)
        t, shortfall = t[inside], shortfall[inside]
        later = (1 - 1 / np.diff(t)) / 2
        heights = (1 - later) * shortfall[:-1] + later * shortfall[1:]
        return float(np.abs(np.diff(self._x(t - 0.5))) @ heights)

    def _chances(self, size: int, t: Floats, totals: Floats) -> Floats:
        """Share out each cell's rise in G, in proportion to each runner's rise in log F."""
        used = slice(max(int((totals > -4 * LAST_SCORE**2).argmax()) - 1, 0), None)
        t, totals = t[used], totals[used]
        gains, rises = np.diff(np.exp(totals), prepend=0, append=1), np.diff(totals, append=0)
        rates = np.where(rises > 0, gains[1:] / rises, 0.0)
        chances, largest = np.zeros(size), np.zeros(len(t))
        for places, logs in self._logs(t):
            own = np.maximum(np.diff(logs, append=0), 0)
            chances[places] = own @ rates
            largest = np.maximum(largest, own.max(axis=0))
        # Doubles may be too coarse to cut a cell, as where much of the mass is within 1e-100 of 0.
        coarse = gains[1:] > SCORE_STEP / 2
        doubt = gains[0] + (gains[1:] - largest * rates)[coarse].sum()
        if not doubt <= WORST_ERROR:
            raise InferenceError(
                f"Several groups' values of {self.axis.name} lie too near a bound, or too near one "
                "another, for floating point to rank them. Use a less extreme prior, or rescale."
            )
        if doubt > TOLERANCE:
            fell_short(f"The chance of the best {self.axis.name}", doubt, TOLERANCE)
        return np.minimum(chances, 1)


def _shortfall(sums: Floats) -> Floats:
    """The chance that the leader is not past a point, and another runner is."""
    return np.asarray(np.where(sums[0] > LEAST_LOG, -np.exp(sums[0]) * np.expm1(sums[1]), 0.0))


def _beyond(cells: Floats) -> float:
    """What follows the last cell: under a power-law tail, the cells form a geometric series."""
    before, last = np.append([0.0, 0.0], cells)[-2:]
    return float(last**2 / (before - last)) if last < before else 0.0
