"""The options that commands share, with their help. They are checked before any work is done."""

import glob
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Annotated, Any, Literal

import typer

from bayesfold.errors import DataError, ModelError


def option(flag: str, value: str | None, text: str) -> Any:
    return typer.Option(flag, metavar=value, help=text, show_default=value == "LEVEL")


def argument(value: str, text: str) -> Any:
    return typer.Argument(metavar=value, help=text, show_default=False)


Text = str | None
Texts = list[str] | None


@dataclass
class Request:
    """What a command was asked for. `paths` are its data files."""

    source: str = ""
    paths: Sequence[str] = ()

    # The model
    by: Annotated[Texts, option("--by", "COLUMN", "One belief a label. Repeatable.")] = None
    tol: Annotated[float | None, option("--tol", "ERROR", "The largest acceptable error.")] = None
    prior: Annotated[
        Text, option("--prior", "TEXT", "Put SOURCE's likelihood and rows under this prior.")
    ] = None

    # The questions
    best: Annotated[
        Text, option("--best", "NAME", "Each group's chance of having the highest NAME.")
    ] = None
    lowest: Annotated[bool, option("--lowest", None, "For --best, lowest is best.")] = False
    within: Annotated[
        Texts,
        option("--within", "COLUMN", "For --best, compare only within each label. Repeatable."),
    ] = None
    worth: Annotated[
        Text,
        option(
            "--worth", "ROWS", "For --best, the gain from a file of new rows, or N for each group."
        ),
    ] = None
    events: Annotated[
        Texts, option("--prob", "EVENT", 'The chance of, say, "b < 0". Repeatable.')
    ] = None
    expressions: Annotated[
        Texts, option("--show", "EXPR", 'The figures of, say, "p[B] / p[A] - 1". Repeatable.')
    ] = None
    name: Annotated[
        Text, option("--name", "COLUMN", "The column to predict, if several are observed.")
    ] = None
    level: Annotated[float, option("--level", "LEVEL", "The probability within each interval.")] = (
        0.95
    )

    # Where the results go
    save: Annotated[Text, option("--save", "FILE", "Save the belief, to update it later.")] = None
    overwrite: Annotated[
        bool, option("--overwrite", None, "Let --save replace a different belief.")
    ] = False
    plot: Annotated[Text, option("--plot", "FILE", "Draw to a .png, .svg or .pdf file.")] = None
    json: Annotated[bool, option("--json", None, "Print JSON, with every line and digit.")] = False

    # The data files
    counts: Annotated[
        Text, option("--counts", "COLUMN", "The column that says how often a row was seen.")
    ] = None
    weights: Annotated[
        Text, option("--weights", "COLUMN", "The column of each row's weight, zero or more.")
    ] = None
    no_counts: Annotated[
        bool, option("--no-counts", None, "Count each row once, though earlier files had --counts.")
    ] = False
    skip_missing: Annotated[
        bool, option("--skip-missing", None, "Leave incomplete rows out, and count them.")
    ] = False
    encoding: Annotated[
        Text,
        option("--encoding", "NAME", "Of text data files, if not UTF-8, UTF-16 or Windows-1252."),
    ] = None
    sheet: Annotated[Text, option("--sheet", "NAME", "The sheet to read from workbooks.")] = None
    date_order: Annotated[
        Text, option("--date-order", "ORDER", "dmy, mdy or ymd, for dates such as 03/04/2025.")
    ] = None
    again: Annotated[
        bool, option("--again", None, "Take every row, even those taken in before.")
    ] = False
    new_rows: Annotated[
        bool, option("--new-rows", None, "Take only the rows that were not taken in before.")
    ] = False
    scheduler: Annotated[
        Text, option("--scheduler", "ADDRESS", "Read the files on this Dask cluster.")
    ] = None

    def __post_init__(self) -> None:
        if self.again and self.new_rows:
            raise DataError("--again takes a whole file and --new-rows only unseen rows. Give one.")
        if self.no_counts and self.counts is not None:
            raise DataError("--counts weighs the rows and --no-counts counts each once. Give one.")
        if self.weights is not None and (self.no_counts or self.counts is not None):
            raise DataError("--weights takes the place of --counts and --no-counts. Give one.")
        if self.paths.count("-") > 1:
            raise DataError("Standard input can be read only once. Give - once.")
        if not 0 < self.level < 1:
            raise ModelError(f"--level must lie between 0 and 1, such as 0.95, not {self.level:g}.")
        if self.lowest and self.best is None:
            raise ModelError("--lowest says which end is best. Add --best NAME.")
        if self.best is None and (self.within or self.worth is not None):
            raise ModelError("--within and --worth are about the best group. Add --best NAME.")
        if self.within and self.worth is not None:
            raise ModelError("--worth weighs one choice among all the groups. Leave out --within.")
        if self.overwrite and self.save is None:
            raise DataError("--overwrite lets --save replace a belief. Add --save FILE.")
        if "-" in (self.plot, self.save):
            raise DataError("--save and --plot write to files, not to standard output. Name one.")
        if sys.platform == "win32":
            self.paths = tuple(chain(*map(_expanded, self.paths)))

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
