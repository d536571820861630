"""How strongly the rows that two files share say that they are the same observations.

Fresh rows often equal old ones, as 0s and 1s do. So each test weighs what is shared against what
chance would give, as a log likelihood ratio in bits. Chance gives b bits at most once in 2 ** b.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from bayesfold.arrays import Flags, Floats, Ints
from bayesfold.io.reading.traces import Key, Reading, Trace
from bayesfold.observations.digests import Digests, mixed

EDITED = 0.1  # the share of its rows that a second export may have revised
DEPENDENCE = 16  # how much likelier than it seems a match may be, where only a few rows match
ID_BITS = 8.0  # what it says that ids come again: enough, unless the outcomes speak against it
MISMATCH_BITS = 6.0  # what an edited row costs a run
MAX_WINDOW = 128  # rows; no longer than a sample's stretches


class Tally:
    """How often each hash occurs."""

    def __init__(self, hashes: Digests) -> None:
        self.keys, self.counts = np.unique(hashes, return_counts=True)

    def of(self, hashes: Digests) -> Ints:
        at = self.keys.searchsorted(hashes).clip(max=len(self.keys) - 1)
        return np.where(self.keys[at] == hashes, self.counts[at], 0)


def matched(rows: Digests, others: Digests) -> Flags:
    """Pair equal rows off, one for one, and mark those of `rows` that have a partner."""
    order = rows.argsort(kind="stable")
    ordered, found = rows[order], np.empty(len(rows), bool)
    found[order] = np.arange(len(rows)) - ordered.searchsorted(ordered) < Tally(others).of(ordered)
    return found


@dataclass(frozen=True)
class Run:
    """Rows `old` of one file lie beside rows `new` of the other. If `exact`, all are equal."""

    old: Ints
    new: Ints
    exact: bool
    bits: float


@dataclass(frozen=True)
class Overlap:
    """`shared` rows pair off. The evidence is `bits` from which rows they are, and the `run`.

    It is infinite where dates or ids say that they are the same.
    """

    shared: int
    bits: float = -math.inf
    run: Run | None = None

    @property
    def strength(self) -> float:
        return max(self.bits, self.run.bits if self.run else -math.inf)


class Comparison:
    """A new file, indexed once, so that comparing an old one costs only as much as the old one.

    If the traces leave out some columns, as `partial` says, then dates and ids settle nothing.
    """

    def __init__(self, reading: Reading, partial: bool = False) -> None:
        self.reading, self.trace, self.partial = reading, reading.trace, partial
        self.rows = self.trace.rows
        self.tally = Tally(self.rows)

    @cached_property
    def _contexts(self) -> Tally:
        return Tally(self.trace.contexts)

    @cached_property
    def _outcomes(self) -> Tally:
        return Tally(self.trace.outcomes)

    @cached_property
    def _keys(self) -> Tally:
        return Tally(self.trace.keys)

    def _sharing_keys(self, old: Trace) -> int:
        theirs = Tally(old.keys)
        return int(np.minimum(self._keys.of(theirs.keys), theirs.counts).sum())

    def against(self, old: Trace) -> Overlap:
        theirs = Tally(old.rows)
        ours = self.tally.of(theirs.keys)
        if not (shared := int(np.minimum(ours, theirs.counts).sum())):
            return Overlap(0)
        bits = max(self._found_bits(old, shared), self._counted_bits(old, theirs.counts, ours))
        return Overlap(shared, bits, max(self._runs(old.rows), key=lambda r: r.bits, default=None))

    def _found_bits(self, old: Trace, shared: int) -> float:
        """Of the rows whose context the old file has, do more have its outcome too than chance?"""
        rows, first, twins = np.unique(old.rows, return_index=True, return_counts=True)
        contexts, group = np.unique(old.contexts[first], return_inverse=True)
        found = np.bincount(group, np.minimum(self.tally.of(rows), twins))
        others = self._contexts.of(contexts) - found
        size, variety = len(self.rows), len(self._outcomes.keys)
        # Witten-Bell smoothing of the outcomes' frequencies, leaving out the pair in question.
        outcomes = old.outcomes[first]
        seen = (self._outcomes.of(outcomes) + Tally(old.outcomes).of(outcomes) - 2).clip(0)
        rates = (seen + variety / self.reading.variety) / (size + len(old.outcomes) - 2 + variety)
        # Rows that repeat within a file show how often they do so by chance (Good-Turing).
        repeated = np.bincount(group, twins * (twins > 1)) / np.bincount(group, twins)
        usual = (size - len(self.tally.keys)) / (size - len(self._contexts.keys) + 1)
        chance = np.maximum(np.bincount(group, rates), repeated).clip(usual, 1)

        def bits(copied: float, chance: Floats, misses: float) -> float:
            gain = found @ np.log2(1 + copied * (1 / chance - 1))
            return float(gain + misses * math.log2(1 - copied))

        misses = float(others.sum())
        spans, dated = (old.span, self.trace.span), self.reading.dated
        moved = spans[0] is not None and spans[1] is not None and spans[0][0] != spans[1][0]
        keyed = self.reading.key is Key.ID and not self.partial
        if keyed or (all(spans) and not moved and not dated):  # they may be numbered afresh
            misses = max(misses, self._sharing_keys(old) - shared)
        agree = dated and bits(1 - EDITED, chance, misses) >= 0
        named = len(contexts) == len(old.contexts) and len(self._contexts.keys) == size
        same = shared == old.size == self.trace.size > 1 and contexts.any()
        if named and not self.partial and (same or agree or ((moved or keyed) and not misses)):
            return math.inf
        share = min(found.sum() / (found.sum() + misses), 1 - EDITED)
        # A context with one row, such as a shop or an hour, may settle half an outcome's digits.
        power = np.where((np.bincount(group, twins) == 1) & (contexts != 0), 0.5, 1)
        cautious = (DEPENDENCE * chance).clip(max=1)
        likely = np.maximum(chance, chance**power / 2)  # a yes or no keeps its one bit
        edited = bits(1 - EDITED, likely, misses) + ID_BITS * (named and keyed)
        return max(edited, bits(share, cautious**power, misses))

    def _counted_bits(self, old: Trace, theirs: Ints, ours: Ints) -> float:
        """Is it surprising that one file has each of the other's rows, and at least as often?"""
        size, held = len(self.rows), int(theirs.sum())
        if not (old.complete and self.trace.complete):
            # Even among 0s and 1s, the totals of so many rows seldom agree.
            return math.inf if (old.size, old.digest) == (self.trace.size, self.trace.digest) else 0
        if self.partial and old.contexts.any():
            return -math.inf  # the same keys may well come in every file
        if size == held and (ours == theirs).all():  # the multinomial's chance of these counts
            orders = special.gammaln(size + 1) - special.gammaln(ours + 1).sum()
            return float(-(orders + ours @ np.log(ours / size)) / math.log(2))
        if np.minimum(ours, theirs).sum() < min(size, held):
            return -math.inf
        # Dealt at random, the smaller file would have to get at most half of each kind of row.
        both = ours + theirs
        return float(-np.log2(special.bdtr(both // 2, both, min(size, held) / (size + held))).sum())

    @cached_property
    def _windows(self) -> tuple[int, Digests, Ints]:
        """The fewest consecutive rows that tell a place in the file, their hashes and places."""
        width = 1
        while 2 * width <= min(MAX_WINDOW, len(self.rows)):
            windows = _windows(self.rows, width)
            if len(Tally(windows).keys) >= 0.9 * len(windows):
                break
            width *= 2
        return width, *np.unique(_windows(self.rows, width), return_index=True)

    @cached_property
    def _surprises(self) -> Floats:
        """The bits in each row's outcome, less what the one before it gives away."""
        outcomes = self.trace.outcomes
        if np.count_nonzero(np.diff(outcomes)) < len(self._outcomes.keys) < len(outcomes):
            return np.zeros(len(outcomes))  # equal outcomes lie together, so the file is sorted
        before, seen = np.roll(outcomes, 1), self._outcomes.of(outcomes)
        pairs = mixed(before) + outcomes
        follows = (Tally(pairs).of(pairs) - 1) / np.roll(seen, 1)
        return np.asarray(-np.log2(np.maximum(seen / len(outcomes), follows)))

    def _runs(self, theirs: Digests) -> list[Run]:
        """Lay the old rows beside the new where most windows agree, forwards and backwards."""
        width, keys, places = self._windows
        runs, size, held = [], len(self.rows), len(theirs)
        for order in (np.arange(held), np.arange(held)[::-1]):
            windows = _windows(theirs[order], width)
            at = keys.searchsorted(windows).clip(max=len(keys) - 1)
            if not len(hits := np.flatnonzero(keys[at] == windows)):
                continue
            shifts, votes = np.unique(places[at[hits]] - hits, return_counts=True)
            shift = int(shifts[votes.argmax()])
            new = np.arange(max(shift, 0), min(size, held + shift))
            equal = self.rows[new] == theirs[order[new - shift]]
            totals = np.r_[0, np.where(equal, self._surprises[new], -MISMATCH_BITS).cumsum()]
            # The choice of a shift is paid for, and of a stretch, its two ends as well.
            choice = math.log2(size + held)
            moved = min(abs(shift), abs(size - held - shift))
            whole = totals[-1] - min(choice, 2 * math.log2(1 + moved)) - 2
            stretch = (totals - np.minimum.accumulate(totals)).max() - 3 * choice
            runs.append(Run(order[new - shift], new, bool(equal.all()), max(whole, stretch)))
        return runs


def _windows(rows: Digests, width: int) -> Digests:
    """A hash of each `width` consecutive rows, which is a power of 2."""
    for step in 2 ** np.arange(width.bit_length() - 1):
        rows = mixed(rows[:-step] + np.uint64(step)) + rows[step:]
    return rows
