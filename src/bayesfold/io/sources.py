"""Take files into a belief, remembering each, so that no row is counted twice."""

from dataclasses import dataclass, replace
from typing import Any, Literal, TypeVar

from bayesfold.beliefs.belief import Belief
from bayesfold.beliefs.groups.groups import Groups
from bayesfold.beliefs.hypotheses.hypotheses import Hypotheses
from bayesfold.errors import DataError
from bayesfold.io.reading.files import DataFile
from bayesfold.io.reading.fingerprints import Fingerprint
from bayesfold.io.reading.read import Files

Kind = TypeVar("Kind", bound=Belief | Groups | Hypotheses)
Repeats = Literal["refuse", "again", "new rows"]


@dataclass(frozen=True)
class Reading:
    """The options of `update`, and what to do with a file that was taken in before."""

    counts: str | None = None
    missing: Literal["raise", "skip"] = "raise"
    repeats: Repeats = "refuse"


def sources_of(belief: Any) -> tuple[Fingerprint, ...]:
    return tuple((belief if isinstance(belief, Hypotheses) else belief.ledger).sources)


def with_sources(belief: Any, sources: tuple[Fingerprint, ...]) -> Any:
    if isinstance(belief, Hypotheses):
        return belief.of(belief.prior, belief.state, sources)
    return belief.of(belief.ledger.with_sources(sources), belief.tol)


def remembered_counts(belief: Any) -> str | None:
    """The counts column that was last used. A file taken in without one does not clear it."""
    return next((each.counts for each in reversed(sources_of(belief)) if each.counts), None)


def recorded(
    known: tuple[Fingerprint, ...], file: DataFile, counts: str | None
) -> tuple[Fingerprint, ...]:
    """The records, with this file's as the latest, if it was pinned."""
    if file.fingerprint is None:
        return known
    new = replace(file.fingerprint, counts=counts)
    return (*(each for each in known if each != new), new)


def take_in(belief: Kind, files: Files, reading: Reading, remember: bool) -> Kind:
    """The belief after the files. If they have no rows, it is the very same object."""
    # With nothing to compare a file with, now or later, its checksum would be wasted.
    pin = remember or len(files.files) > 1 or bool(sources_of(belief))
    for file in files.files:
        if pin:
            file = unseen(file, sources_of(belief), reading.repeats)
            if file.seen == file.size:
                continue
        source = replace(files, files=(file,))
        after: Any = belief.update(source, counts=reading.counts, missing=reading.missing)
        if (after.rows, after.skipped) != (belief.rows, belief.skipped):
            belief = with_sources(after, recorded(sources_of(belief), file, reading.counts))
    return belief


def new_parts(belief: Any, files: Files, repeats: Repeats) -> Files:
    """The same screening as `take_in`, for one step that is only looked at."""
    known, parts = sources_of(belief), []
    for whole in files.files:
        parts.append(unseen(whole, known, repeats))
        known = recorded(known, parts[-1], None)
    return replace(files, files=tuple(file for file in parts if file.seen < file.size))


def unseen(file: DataFile, earlier: tuple[Fingerprint, ...], repeats: Repeats) -> DataFile:
    """Pin a file, and find the part of it to take in, given the files that were before."""
    if repeats == "again":
        return file.pinned()
    file = file.pinned(earlier)
    pin, start = file.fingerprint, file.begins_with
    assert pin is not None
    if repeats == "refuse":
        if start:
            raise DataError(_repeated(file.name, pin, start))
        return file
    if start and pin.same_bytes(start):
        return replace(file, seen=pin.size)
    if pin.path is None and not start:
        return file.after(0)  # which refuses a pipe, with the reason
    # Matching only an older version of itself, it would bring the rows since then a second time.
    since = earlier[earlier.index(start) + 1 :] if start else earlier
    if pin.path and any(each.path == pin.path for each in since):
        raise DataError(
            f"{file.name} no longer starts with what was taken in, so its new rows cannot be "
            "told from the old. If all of it is new, leave out --new-rows."
        )
    return replace(file, seen=start.size if start else 0)


def _repeated(name: str, pin: Fingerprint, start: Fingerprint) -> str:
    alias = "" if start.path == pin.path else f", as {start.path or 'a pipe'}"
    again = "If it really is new data, add --again."
    if pin.same_bytes(start):
        return (
            f"{name} has already been taken in{alias}, and would count twice. {again} "
            "To take only rows appended since, if there are any, add --new-rows."
        )
    return (
        f"{name} has already been taken in{alias}, and has grown since, so its old rows would "
        f"count twice. To take only what was appended, add --new-rows. {again}"
    )
