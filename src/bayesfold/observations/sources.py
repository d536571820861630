"""Where a belief's rows came from. It goes with the belief, in Python and into saved files."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from bayesfold.observations.batches import Source
from bayesfold.observations.sifting import Weights, column_of
from bayesfold.observations.tables import column_names, is_dask_frame


class Recorded(Source):
    """Rows of which a belief keeps a record, so that it never takes them in twice."""


@dataclass(frozen=True)
class Sources:
    """`files` are the fingerprints of those taken in, and `counts` is the column last named
    for counts or for weights.

    `saved` has the checksum of each saved belief, by its path, as it was when this belief was
    loaded from it or written to it. A belief shares this one dict with all that come of it.
    """

    files: tuple[Any, ...] = ()
    counts: str | Weights | None = None
    saved: dict[str, bytes] = field(default_factory=dict, compare=False)

    @classmethod
    def of_all(cls, several: Sequence[Sources]) -> Sources:
        """The sources of several beliefs that have seen the same rows."""
        files = {(f.size, f.sha256, f.sheet): f for each in several for f in each.files}
        return cls(tuple(files.values()), next((s.counts for s in several if s.counts), None))

    def counting(self, data: Any, counts: Any) -> tuple[Any, Sources]:
        """The counts to read `data` with, and the sources that remember them.

        False counts each row once. None is the column last named, which a file must have.
        """
        if column_of(counts) is not None:
            return counts, replace(self, counts=counts)
        if counts is not None or self.counts is None:
            return None if counts is False else counts, self
        if isinstance(data, Source):
            return self.counts if isinstance(data, Recorded) else None, self
        names = getattr(data, "columns", ()) if is_dask_frame(data) else column_names(data)
        return self.counts if names is not None and column_of(self.counts) in names else None, self
