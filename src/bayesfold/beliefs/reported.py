"""What `Belief`, `Groups` and `Hypotheses` do alike: print, take in files, and save."""

import os
from collections.abc import Iterator
from typing import Any, Self


class Reported:
    """Files and reports lie in higher layers, so they are imported at the point of use."""

    def save(self: Any, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write it to a file, atomically, so that `load` can resume it.

        If it was loaded from that file or saved to it, and another program has changed the file
        since, that program's rows would be lost. So this is refused, unless `overwrite` is true.
        """
        from bayesfold.io.saving.store import save

        save(self, path, overwrite)

    def _after_files(self, files: Any, counts: Any, missing: str) -> Self:
        from bayesfold.io.sources import take_in

        after: Self = take_in(self, files, counts, missing)
        return after

    def _steps_through(self, files: Any, counts: Any, missing: str) -> Iterator[Self]:
        from bayesfold.io.sources import steps_through

        return steps_through(self, files, counts, missing)

    def _one_step(self, data: Any, counts: Any) -> tuple[Any, Any]:
        from bayesfold.io.sources import step_of

        return step_of(self, data, counts)

    def __repr__(self: Any) -> str:
        from bayesfold.report.describe import describe
        from bayesfold.report.page import as_text

        return as_text(describe(self))

    def _repr_html_(self: Any) -> str:
        from bayesfold.report.describe import describe
        from bayesfold.report.page import as_html

        return as_html(describe(self))
