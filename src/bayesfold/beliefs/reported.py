"""What `Belief`, `Groups` and `Hypotheses` do alike: print, show in a notebook, and save."""

from __future__ import annotations

import os
from typing import Any


class Reported:
    """Files and reports lie in higher layers, so they are imported at the point of use."""

    def save(self: Any, path: str | os.PathLike[str]) -> None:
        """Write it to a file, atomically, so that `load` can resume it."""
        from bayesfold.io.saving.store import save

        save(self, path)

    def __repr__(self: Any) -> str:
        from bayesfold.report.describe import describe
        from bayesfold.report.page import as_text

        return as_text(describe(self))

    def _repr_html_(self: Any) -> str:
        from bayesfold.report.describe import describe
        from bayesfold.report.page import as_html

        return as_html(describe(self))
