"""Take files into a belief, remembering each, so that no row is counted twice."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from os.path import isfile
from typing import Any

import numpy as np

from bayesfold.arrays import Flags
from bayesfold.errors import DataError
from bayesfold.io.reading.files import DataFile
from bayesfold.io.reading.read import Files
from bayesfold.io.reading.traces import Reading, Tracer, digest_of
from bayesfold.io.screening import (
    AGAIN,
    NEW_ROWS,
    Known,
    Stretch,
    alias,
    recorded,
    refuse_overlap,
    unseen_rows,
    untold,
)
from bayesfold.observations.batches import Batch, Needs, Source
from bayesfold.observations.gaps import only_rows
from bayesfold.observations.sifting import Weights, column_of, with_counts
from bayesfold.observations.sources import Sources


@dataclass(frozen=True)
class Part(Source):
    """The `chosen` rows, or all, of the one file in `files`. `observed` are the outcomes."""

    files: Files
    observed: tuple[str, ...]
    chosen: Flags | Stretch | None = None

    @property
    def file(self) -> DataFile:
        return self.files.files[0]

    def batches(self, needs: Needs) -> Iterator[Batch]:
        start, digest, chosen = 0, 0, self.chosen
        for _, batch in self.files.tables_of(self.file, needs):
            first, start = start, start + batch.size
            if isinstance(chosen, Stretch):
                rows = np.arange(max(chosen.start, first), min(chosen.stop, start)) - first
                batch = batch if len(rows) == batch.size else only_rows(batch, rows)
                digest += digest_of(batch, self.observed)
            elif chosen is not None:
                batch = only_rows(batch, np.flatnonzero(chosen[first:start]))
            if batch.size:
                yield batch
        if isinstance(chosen, Stretch) and digest % 2**64 != chosen.digest:
            raise untold(self.file, "has changed among the rows that were taken in")

    def traced(self, needs: Needs) -> Reading | None:
        watched = _Watched(self)
        for _ in watched.batches(needs):
            pass
        return watched.readings[-1]


@dataclass(frozen=True)
class _Watched(Source):
    """A whole file that is traced as it is read, so that one pass serves for both."""

    part: Part
    readings: list[Reading | None] = field(default_factory=list)

    def batches(self, needs: Needs) -> Iterator[Batch]:
        tracer = Tracer(needs, self.part.observed)
        for table, batch in self.part.files.tables_of(self.part.file, needs):
            tracer.add(table, batch)
            yield batch
        self.readings.append(tracer.finished())


@dataclass(frozen=True)
class Joined(Source):
    parts: Sequence[Source]

    def batches(self, needs: Needs) -> Iterator[Batch]:
        for part in self.parts:
            yield from part.batches(needs)


def take_in(belief: Any, files: Files, counts: Any, missing: str) -> Any:
    """The belief after the files. If they have no new rows, it is the very same object."""
    if files.new_rows:
        with counted(belief, files, counts) as (column, sources):
            parts, sources = screened(belief, files, column, sources)
            after = belief.update(Joined(parts), counts=column, missing=missing)
        return after.with_sources(sources) if parts else belief
    for whole in files.files:
        with counted(belief, files, counts) as (column, sources):
            [part] = _unknown_bytes(belief, files, [whole], sources.files)
            watched = _Watched(part)
            after = belief.update(watched, counts=column, missing=missing)
        if reading := watched.readings[-1]:
            needs = with_counts(belief.reader.needs, column)
            known = _admitted(part, reading, sources.files, needs)[1]
            belief = after.with_sources(replace(sources, files=known))
    return belief


def steps_through(belief: Any, files: Files, counts: Any, missing: str) -> Iterator[Any]:
    """Only the last step holds all the rows, so the others' records say that they are partial."""
    with counted(belief, files, counts) as (column, sources):
        parts, sources = screened(belief, files, column, sources)
        old = len(sources.files) - len(parts)
        unfinished = tuple(replace(each, partly=True) for each in sources.files[old:])
        partial, last = replace(sources, files=sources.files[:old] + unfinished), None
        for step in belief.steps(Joined(parts), counts=column, missing=missing):
            if last is not None:
                yield last.with_sources(partial)
            last = step
        if last is not None:
            yield last.with_sources(sources)


def step_of(belief: Any, data: Any, counts: Any) -> tuple[Any, Any]:
    """The rows and counts that `update` would take, for one step that is only looked at."""
    if data is None:
        return data, counts
    with counted(belief, data, counts) as (column, sources):
        if isinstance(data, Files):
            data = Joined(screened(belief, data, column, sources)[0])
    return data, column


@contextmanager
def counted(belief: Any, data: Any, counts: Any) -> Iterator[tuple[Any, Sources]]:
    """As `Sources.counting`, and explains a file that lacks the remembered column."""
    column, sources = belief.sources.counting(data, counts)
    try:
        yield column, sources
    except DataError as error:
        name, word = column_of(column), "weights" if isinstance(column, Weights) else "counts"
        if counts is not None or name is None or f"no column {name}." not in str(error):
            raise
        raise DataError(
            f"{error} Earlier rows had their {word} in {name}. If these rows count once each, "
            f"add --no-counts (counts=False in Python). If another column has their {word}, name "
            f"it with --{word} ({word}=)."
        ) from None


Tracing = Callable[[Sequence[Part], Needs], Iterator[Reading | None]]


def _one_by_one(parts: Sequence[Part], needs: Needs) -> Iterator[Reading | None]:
    return (part.traced(needs) for part in parts)


def screened(
    belief: Any, files: Files, counts: Any, sources: Sources, trace: Tracing = _one_by_one
) -> tuple[list[Part], Sources]:
    """Read the files through. Return their parts to take in, and the sources with those."""
    needs, known, parts = with_counts(belief.reader.needs, counts), sources.files, []
    unknown = _unknown_bytes(belief, files, files.files, known)
    for whole, reading in zip(unknown, trace(unknown, needs), strict=True):
        if reading:
            part, after = _admitted(whole, reading, known, needs)
            if part:
                parts.append(part)
                known = after
    return parts, replace(sources, files=known)


def _unknown_bytes(belief: Any, files: Files, each: Sequence[DataFile], known: Known) -> list[Part]:
    """Pin the files. One that is byte for byte an earlier one needs no reading."""
    parts = []
    # Another sheet of a workbook has other rows. Format 1 did not note the sheet.
    earlier = [old for old in known if old.sheet == files.sheet or not old.trace]
    for whole in each:
        file = whole.pinned(() if files.again else earlier)
        old = file.begins_with
        if old is None or (files.new_rows and (old.partly or old.size < file.size)):
            parts.append(Part(replace(files, files=(file,)), belief.reader.observed))
        elif not files.new_rows:
            grown = "has grown since, so its old rows " if old.size < file.size else ""
            raise DataError(
                f"{file.name} has already been taken in{alias(file, old)}, and {grown}would count "
                f"twice. {NEW_ROWS} {AGAIN}"
            )
    return parts


def _admitted(
    part: Part, reading: Reading, known: Known, needs: Needs
) -> tuple[Part | None, Known]:
    """The part of a file to take in, if there is any, and the records with the file's."""
    file, files = part.file, part.files
    assert file.fingerprint is not None
    known = known if files.again else _traced_again(part, known, needs)
    if files.new_rows:
        chosen, known = unseen_rows(file, reading, known)
        if not (chosen.start < chosen.stop if isinstance(chosen, Stretch) else chosen.any()):
            return None, known
        part = replace(part, chosen=chosen)
    elif not files.again:
        refuse_overlap(file, reading, known)
    return part, recorded(known, replace(file.fingerprint, sheet=files.sheet, trace=reading.trace))


def _traced_again(part: Part, known: Known, needs: Needs) -> Known:
    """Format 1 knew a file only by its bytes, and did not note its sheet.

    Its rows are at hand where those begin this file or, for the latest, still lie at their path.
    """
    path = known[-1].path if known and not known[-1].trace else None
    if path and isfile(path) and not part.file.begins_with and part.files.sheet is None:
        with suppress(DataError):
            return _traced_from(part, DataFile.at(path).pinned(known[-1:]), known, needs)
    return _traced_from(part, part.file, known, needs)


def _traced_from(part: Part, file: DataFile, known: Known, needs: Needs) -> Known:
    old = file.begins_with
    if old is None or old.trace or old not in known:
        return known
    # Matching only an older version of itself, it would bring the rows since then a second time.
    if any(e.path == str(file.path) and not e.trace for e in known[known.index(old) + 1 :]):
        raise untold(file, "no longer starts with what was taken in")
    start = replace(part.files, files=(replace(file, fingerprint=old),))
    reading = replace(part, files=start).traced(needs)
    return tuple(
        replace(each, trace=reading.trace) if each is old and reading else each for each in known
    )
