"""Which of a file's rows to take in, given the files before it. In doubt, it is refused."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from bayesfold.arrays import Flags
from bayesfold.errors import DataError
from bayesfold.io.overlap import Comparison, Overlap, matched
from bayesfold.io.reading import traces
from bayesfold.io.reading.files import DataFile
from bayesfold.io.reading.fingerprints import Fingerprint
from bayesfold.io.reading.traces import Key, Reading, Trace

# Evidence, beyond what the number of earlier files accounts for.
SURE_BITS = 8.0  # that rows are the same: chance gives this to fewer than 1 file in 256
DOUBT_BITS = 3.0  # that they may be, where the user has said that a file holds old rows
CHANGED_BITS = 24.0  # more, to overrule a column that says they are of another site or day
OLDER_ROWS = 1_024  # kept of each file that newer ones have pushed beyond MAX_ROWS
CHECKED_ROWS = 256  # at the end of a huge file, to see whether the old rows lie there

AGAIN = "If it really is new data, add --again (again=True in Python)."
NEW_ROWS = "To take only rows that were not seen, add --new-rows (new_rows=True in Python)."

Known = tuple[Fingerprint, ...]


@dataclass(frozen=True)
class Stretch:
    """Rows `start` to `stop` of a huge file are the new ones if their values have this `digest`."""

    start: int
    stop: int
    digest: int


def alias(file: DataFile, old: Fingerprint) -> str:
    return "" if file.fingerprint and old.path == file.fingerprint.path else f", as {old.name}"


def refuse_overlap(file: DataFile, reading: Reading, known: Known) -> None:
    """Raise if any of the file's rows were taken in before."""
    new, sure = Comparison(reading), SURE_BITS + math.log2(len(known) or 1)
    for old in reversed(known):
        if old.trace is None or not len(old.trace.outcomes):
            continue
        overlap = new.against(old.trace)
        # One plain row, written another way and in another file, may as well be a new one.
        telling = old.trace.size > 1 or not alias(file, old)
        if overlap.strength >= sure or (telling and _begins(reading.trace, old.trace)):
            whole = overlap.shared == reading.trace.size
            problem = (
                f"{file.name} has already been taken in{alias(file, old)}, and"
                if whole
                else f"{file.name} holds rows that have already been taken in{alias(file, old)}, "
                "which"
            )
            raise DataError(f"{problem} would count twice. {NEW_ROWS} {AGAIN}")
    _refuse_same_outcomes(file, reading, known, sure, AGAIN)


def _refuse_same_outcomes(
    file: DataFile, reading: Reading, known: Known, sure: float, remedy: str
) -> None:
    """Where a column was added, renamed or written anew, only the others can be compared."""

    @cache
    def new(part: Callable[[Trace], Trace]) -> Comparison:
        return Comparison(replace(reading, trace=part(reading.trace)), partial=True)

    def repeats(old: Trace) -> bool:
        if old.layout != reading.trace.layout:
            starts = {trace.span and trace.span[0] for trace in (old, reading.trace)}
            marked = {_keyed: old.keys.any(), _bare: len(starts) == 1 and None not in starts}
            return any(
                (marked[part] and _begins(new(part).trace, part(old)))
                or new(part).against(part(old)).strength >= sure
                for part in marked
            )
        if np.array_equal(reading.trace.keys, reading.trace.contexts):
            return False  # there is no other column
        overlap = new(_keyed).against(_keyed(old))
        if reading.stamped and reading.key is Key.DATE:
            return overlap.strength >= sure - SURE_BITS + DOUBT_BITS
        # The same subjects often do much the same on another day, so only a full match counts.
        whole = overlap.shared == min(len(old.outcomes), len(reading.clock))
        run = overlap.run.bits if overlap.run and overlap.run.exact else 0
        bar = sure if reading.stamped else sure + CHANGED_BITS
        return max(run, overlap.bits if whole else 0) >= bar

    for old in reversed(known):
        if old.trace and len(old.trace.outcomes) and repeats(old.trace):
            raise DataError(
                f"{file.name} repeats values that have already been taken in{alias(file, old)}, "
                "but its other columns are named or written differently, as when a time of export "
                f"changes, so its new rows cannot be told from the old. {remedy}"
            )


def _keyed(trace: Trace) -> Trace:
    return replace(trace, contexts=trace.keys, span=None)


def _bare(trace: Trace) -> Trace:
    return replace(trace, contexts=np.zeros_like(trace.contexts), span=None)


def _begins(new: Trace, old: Trace) -> bool:
    """Whether `new` begins with every row of `old`, as a file that grew does, however small."""
    whole = len(old.outcomes) == old.size
    return whole and np.array_equal(new.rows[: old.size], old.rows)


def untold(file: DataFile, cause: str) -> DataError:
    return DataError(
        f"{file.name} {cause}, so its new rows cannot be told from the old. Put the new rows in a "
        "file of their own, and leave out --new-rows (new_rows= in Python). If old rows were "
        "corrected, start again from the model, with the whole file."
    )


def unseen_rows(file: DataFile, reading: Reading, known: Known) -> tuple[Flags | Stretch, Known]:
    """The file's new rows, and the records without the rows that this file's own will hold.

    So each observation is in one record, and is paired off only once.
    """
    records, margin = list(known), math.log2(len(known) or 1)
    fresh: Flags = np.ones(len(reading.clock), bool)
    stretch, suspects = None, list(range(len(known)))
    while fresh.any():
        rest, first = reading.only(fresh), bool(fresh.all())
        new = Comparison(rest)
        held = {n: t for n in suspects if (t := records[n].trace) and len(t.outcomes)}
        found = {n: o for n, trace in held.items() if (o := new.against(trace)).shared}
        grown = {n for n in found if _begins(rest.trace, held[n])}
        sure = [n for n in found if found[n].strength >= SURE_BITS + margin]
        if not (sure := sure or (list(grown) if first else [])):
            for n, overlap in found.items():
                inside = overlap.shared == len(held[n].outcomes) or _begins(held[n], rest.trace)
                if overlap.strength >= DOUBT_BITS + margin or n in grown or (first and inside):
                    raise untold(file, f"has rows just like those of {known[n].name}")
            if first:
                _refuse_replaced(file, reading, known)
            remedy = "Put the new rows in a file of their own."
            _refuse_same_outcomes(file, rest, tuple(records), SURE_BITS + margin, remedy)
            break
        # Complete records go first, since they may account for all that a sample has seen.
        n = max(sure, key=lambda n: (held[n].complete, found[n].shared, n))
        old, suspects = held[n], list(found)
        if known[n].partly:
            raise untold(file, "has rows that were taken in by steps that did not reach the end")
        if old.complete and reading.trace.complete and stretch is None:
            ours, theirs = _paired(file, rest, known[n], old, found[n], n in grown, margin)
        elif first and (stretch := _at_an_end(reading.trace, old)):
            ours, theirs = _sampled_in(stretch, reading), np.ones(len(old.outcomes), bool)
        else:
            raise untold(
                file,
                f"shares rows with {known[n].name}, but not all of them at its start or end. A "
                f"belief remembers only its last {traces.MAX_ROWS:,} rows one by one",
            )
        fresh[np.flatnonzero(fresh)[ours]] = False
        records[n] = replace(known[n], trace=old.only(~theirs))
    if stretch is None and not reading.trace.complete:
        stretch = Stretch(0, reading.trace.size, reading.trace.digest)
    return stretch or fresh, tuple(records)


def _paired(
    file: DataFile,
    new: Reading,
    record: Fingerprint,
    old: Trace,
    overlap: Overlap,
    grown: bool,
    margin: float,
) -> tuple[Flags, Flags]:
    """Mark the rows that are one and the same, in the new file and in the old."""
    ours, theirs = np.zeros(len(new.clock), bool), np.zeros(len(old.outcomes), bool)
    run, sure = overlap.run, SURE_BITS + margin
    if grown:
        ours[: old.size] = theirs[:] = True
    elif run and run.exact and (run.bits >= sure or len(run.new) == overlap.shared):
        ours[run.new] = theirs[run.old] = True
    else:
        ours, theirs = matched(new.trace.rows, old.rows), matched(old.rows, new.trace.rows)
        # A row that has gone and a row that has come may be one row that was edited.
        apart = ours.all() or theirs.all() or _beyond(new.only(~ours), old)
        if overlap.bits < sure or not apart:
            raise untold(file, f"shares rows with {record.name}, but others have changed or gone")
    return ours, theirs


def _beyond(new: Reading, old: Trace) -> bool:
    """Whether all of the rows lie before or after the old file's times or serial numbers."""
    return bool(old.span and ((new.clock < old.span[0]) | (new.clock > old.span[1])).all())


def _refuse_replaced(file: DataFile, reading: Reading, known: Known) -> None:
    """A file that was to gain rows shows none of its old ones. Only a clock can say why."""
    if file.begins_with:
        raise untold(file, f"goes on from {file.begins_with.name}, whose last row was cut short")
    path = file.fingerprint and file.fingerprint.path
    for old in [each for each in known if path and each.path == path][-1:]:
        if not (old.trace and old.trace.layout == reading.trace.layout):
            raise untold(file, "no longer starts with what was taken in")
        if not _beyond(reading, old.trace):
            raise untold(file, "no longer holds the rows that were taken in")


def _at_an_end(new: Trace, old: Trace) -> Stretch | None:
    """The rest of `new`, if `old` seems to be its start or its end. Reading it will show."""
    digest, size = (new.digest - old.digest) % 2**64, min(CHECKED_ROWS, len(old.outcomes))
    if new.size < old.size or (new.size == old.size and digest):
        return None
    ends = old.rows[:size], old.rows[::-1][:size]
    if any(np.array_equal(new.rows[:size], end) for end in ends):
        return Stretch(old.size, new.size, digest)
    if any(np.array_equal(new.rows[::-1][:size], end) for end in ends):
        return Stretch(0, new.size - old.size, digest)
    return None


def _sampled_in(stretch: Stretch, reading: Reading) -> Flags:
    """Mark the traced rows that lie outside the stretch of new ones."""
    return (reading.places < stretch.start) | (reading.places >= stretch.stop)


def recorded(known: Sequence[Fingerprint], new: Fingerprint) -> Known:
    """The records with `new` as the latest. Older ones are thinned, to keep a belief small."""
    records, room = [new], traces.MAX_ROWS - (len(new.trace.outcomes) if new.trace else 0)
    for old in reversed(known):
        if old.trace and (room := room - len(old.trace.outcomes)) < 0:
            old = replace(old, trace=old.trace.thinned(OLDER_ROWS))
        records.append(old)
    return tuple(reversed(records))
