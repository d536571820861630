"""Take files into a belief, remembering each, so that no row is counted twice."""

from dataclasses import dataclass, replace
from typing import Any, Literal, TypeVar

from bayesfold.beliefs.belief import Belief
from bayesfold.beliefs.groups.groups import Groups
from bayesfold.beliefs.hypotheses.hypotheses import Hypotheses
from bayesfold.errors import DataError
from bayesfold.io.reading.files import DataFile, explained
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


def take_in(belief: Kind, files: Files, reading: Reading, remember: bool) -> Kind:
    """The belief after the files. If they have no rows, it is the very same object."""
    # With nothing to compare a file with, now or later, its checksum would be wasted.
    pin = remember or len(files.files) > 1 or bool(sources_of(belief))
    for file in files.files:
        if pin:
            file = unseen(file.pinned(), sources_of(belief), reading.repeats)
            if file.seen == file.size:
                continue
        source = replace(files, files=(file,))
        after: Any = belief.update(source, counts=reading.counts, missing=reading.missing)
        if (after.rows, after.skipped) != (belief.rows, belief.skipped):
            known = sources_of(belief)
            new = [file.fingerprint] if file.fingerprint and file.fingerprint not in known else []
            belief = with_sources(after, (*known, *new))
    return belief


def new_parts(belief: Any, files: Files, repeats: Repeats) -> Files:
    """The same screening as `take_in`, for one step that is only looked at."""
    known = sources_of(belief)
    parts = [unseen(file.pinned(), known, repeats) for file in files.files]
    return replace(files, files=tuple(file for file in parts if file.seen < file.size))


def unseen(file: DataFile, earlier: tuple[Fingerprint, ...], repeats: Repeats) -> DataFile:
    """The part of a pinned file to take in, given the files that were before."""
    pin = file.fingerprint
    assert pin is not None
    if repeats == "again":
        return file
    again = "If it really is new data, add --again."
    for twin in filter(pin.same_bytes, earlier):
        if repeats == "new rows":
            return replace(file, seen=pin.size)
        alias = f", as {twin.path or 'a pipe'}" * (twin.path != pin.path)
        raise DataError(
            f"{file.name} has already been taken in{alias}, and would count twice. {again} "
            "To take only rows appended since, if there are any, add --new-rows."
        )
    with explained(file.name):
        seen = pin.known_start(earlier)
    if seen and repeats == "refuse":
        raise DataError(
            f"{file.name} has already been taken in, and has grown since, so its old rows would "
            f"count twice. To take only what was appended, add --new-rows. {again}"
        )
    if not seen and repeats == "new rows":
        if pin.path is None:
            return file.after(0)  # which refuses a pipe, with the reason
        if any(each.path == pin.path for each in earlier):
            raise DataError(
                f"{file.name} no longer starts with what was taken in, so its new rows cannot be "
                "told from the old. If all of it is new, leave out --new-rows."
            )
    return replace(file, seen=seen)
