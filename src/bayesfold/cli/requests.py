"""What a command was asked for, checked before any work is done."""

import glob
import sys
from dataclasses import dataclass
from itertools import chain
from typing import Literal

from bayesfold.errors import DataError, ModelError


@dataclass(frozen=True)
class Rows:
    """The data files, and how to read them."""

    paths: tuple[str, ...] = ()
    encoding: str | None = None
    sheet: str | None = None
    counts: str | None = None
    no_counts: bool = False
    skip_missing: bool = False
    again: bool = False
    new_rows: bool = False
    scheduler: str | None = None
    date_order: str | None = None
    weights: str | None = None

    def __post_init__(self) -> None:
        if self.again and self.new_rows:
            raise DataError("--again takes a whole file and --new-rows only unseen rows. Give one.")
        if self.no_counts and self.counts is not None:
            raise DataError("--counts weighs the rows and --no-counts counts each once. Give one.")
        if self.weights is not None and (self.no_counts or self.counts is not None):
            raise DataError("--weights takes the place of --counts and --no-counts. Give one.")
        if self.paths.count("-") > 1:
            raise DataError("Standard input can be read only once. Give - once.")
        if sys.platform == "win32":
            object.__setattr__(self, "paths", tuple(chain(*map(_expanded, self.paths))))

    @property
    def missing(self) -> Literal["raise", "skip"]:
        return "skip" if self.skip_missing else "raise"

    @property
    def counting(self) -> str | Literal[False] | None:
        """The `counts` to update with."""
        return False if self.no_counts else self.counts


def _expanded(pattern: str) -> list[str]:
    """Windows shells leave * and ? to the program. Brackets are part of a name there."""
    return sorted(glob.glob(pattern.replace("[", "[[]"))) or [pattern]


@dataclass(frozen=True)
class Questions:
    """What to report, beyond the summary."""

    level: float = 0.95
    events: tuple[str, ...] = ()
    best: str | None = None
    lowest: bool = False
    expressions: tuple[str, ...] = ()
    within: tuple[str, ...] = ()
    worth: str | None = None

    def __post_init__(self) -> None:
        if not 0 < self.level < 1:
            raise ModelError(f"--level must lie between 0 and 1, such as 0.95, not {self.level:g}.")
        if self.lowest and self.best is None:
            raise ModelError("--lowest says which end is best. Add --best NAME.")
        if self.best is None and (self.within or self.worth is not None):
            raise ModelError("--within and --worth are about the best group. Add --best NAME.")
        if self.within and self.worth is not None:
            raise ModelError("--worth weighs one choice among all the groups. Leave out --within.")


@dataclass(frozen=True)
class Outputs:
    """Where the results go."""

    as_json: bool = False
    plot: str | None = None
    save: str | None = None
    overwrite: bool = False

    def __post_init__(self) -> None:
        if self.overwrite and self.save is None:
            raise DataError("--overwrite lets --save replace a belief. Add --save FILE.")
        if "-" in (self.plot, self.save):
            raise DataError("--save and --plot write to files, not to standard output. Name one.")
