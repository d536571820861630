"""Each argument and option of the command line, with its help."""

from typing import Annotated, Any

import typer


def _option(flag: str, value: str | None, text: str) -> Any:
    return typer.Option(flag, metavar=value, help=text, show_default=value == "LEVEL")


def _argument(value: str, text: str) -> Any:
    return typer.Argument(metavar=value, help=text, show_default=False)


_FORMATS = "CSV, TSV, Parquet, JSON Lines or Excel files; - is standard input."

Source = Annotated[str, _argument("SOURCE", "A model file (TOML) or a saved belief.")]
Models = Annotated[list[str], _argument("MODEL", "Two or more model files or saved beliefs.")]
Data = Annotated[list[str], _argument("DATA", _FORMATS)]
AnyData = Annotated[list[str] | None, _argument("DATA", _FORMATS)]
Given = Annotated[str | None, _argument("NEW_ROWS", "A data file of the other columns.")]
Simulated = Annotated[
    str, _argument("NEW_ROWS", "A data file of the other columns, or a number of rows.")
]
Candidates = Annotated[str, _argument("CANDIDATES", "A data file of rows that might be observed.")]
DataOption = Annotated[list[str] | None, _option("--data", "DATA", "A data file. Repeatable.")]

By = Annotated[list[str] | None, _option("--by", "COLUMN", "One belief a label. Repeatable.")]
Best = Annotated[
    str | None, _option("--best", "NAME", "Each group's chance of having the highest NAME.")
]
Lowest = Annotated[bool, _option("--lowest", None, "For --best, lowest is best.")]
Within = Annotated[
    list[str] | None,
    _option("--within", "COLUMN", "For --best, compare only within each label. Repeatable."),
]
Worth = Annotated[
    str | None,
    _option(
        "--worth", "ROWS", "For --best, the gain from a file of new rows, or N for each group."
    ),
]
About = Annotated[
    list[str] | None, _option("--about", "NAME", "Count only what is learnt of this. Repeatable.")
]
Events = Annotated[
    list[str] | None, _option("--prob", "EVENT", 'The chance of, say, "b < 0". Repeatable.')
]
Expressions = Annotated[
    list[str] | None,
    _option("--show", "EXPR", 'The figures of, say, "p[B] / p[A] - 1". Repeatable.'),
]
Curves = Annotated[
    list[str] | None,
    _option("--show", "EXPR", 'In each row, the figures of, say, "a + b * x". Repeatable.'),
]
Prior = Annotated[
    str | None, _option("--prior", "TEXT", "Put SOURCE's likelihood and rows under this prior.")
]
Draws = Annotated[int, typer.Option("--draws", metavar="N", min=1, help="How many data sets.")]
Seed = Annotated[
    int | None, typer.Option("--seed", metavar="N", min=0, help="Makes the draws repeatable.")
]
Level = Annotated[float, _option("--level", "LEVEL", "The probability within each interval.")]
Tol = Annotated[float | None, _option("--tol", "ERROR", "The largest acceptable error.")]
Name = Annotated[
    str | None, _option("--name", "COLUMN", "The column to predict, if several are observed.")
]
Slices = Annotated[
    list[str] | None,
    _option(
        "--slices",
        "N",
        "Cut each continuous parameter into N slices, or one: NAME=N, NAME=LOW:HIGH:N. Repeatable.",
    ),
]

Save = Annotated[str | None, _option("--save", "FILE", "Save the belief, to update it later.")]
Overwrite = Annotated[bool, _option("--overwrite", None, "Let --save replace a different belief.")]
Plot = Annotated[str | None, _option("--plot", "FILE", "Draw to a .png, .svg or .pdf file.")]
Picture = Annotated[str, _option("--plot", "FILE", "The .png, .svg or .pdf file to draw to.")]
Kind = Annotated[
    str | None,
    _option(
        "--kind",
        "KIND",
        "marginal, joint, steps, slices, forest, path, curve, predictive, survival or calibration.",
    ),
]
Drawn = Annotated[list[str] | None, _option("--show", "EXPR", "What to draw. Repeatable.")]
Along = Annotated[str | None, _option("--along", "COLUMN", "The column that a curve runs along.")]
Span = Annotated[str | None, _option("--span", "LOW,HIGH", "The range of the horizontal axis.")]
Settings = Annotated[
    list[str] | None, _option("--given", "COLUMN=VALUE", "Another column's value. Repeatable.")
]
Pooled = Annotated[str | None, _option("--pooled", "EXPR", "A forest's pooled effect.")]
Reference = Annotated[float | None, _option("--reference", "X", "Where a forest has its line.")]
Ratio = Annotated[bool, _option("--ratio", None, "Show a forest of logarithms as ratios.")]
BandLevel = Annotated[float | None, _option("--level", "P", "Of each interval, if not 0.95.")]
Json = Annotated[bool, _option("--json", None, "Print JSON, with every line and digit.")]

Counts = Annotated[
    str | None, _option("--counts", "COLUMN", "The column that says how often a row was seen.")
]
Weights = Annotated[
    str | None, _option("--weights", "COLUMN", "The column of each row's weight, zero or more.")
]
NoCounts = Annotated[
    bool, _option("--no-counts", None, "Count each row once, though earlier files had --counts.")
]
SkipMissing = Annotated[
    bool, _option("--skip-missing", None, "Leave incomplete rows out, and count them.")
]
Encoding = Annotated[
    str | None,
    _option("--encoding", "NAME", "Of text data files, if not UTF-8, UTF-16 or Windows-1252."),
]
Sheet = Annotated[str | None, _option("--sheet", "NAME", "The sheet to read from workbooks.")]
DateOrder = Annotated[
    str | None, _option("--date-order", "ORDER", "dmy, mdy or ymd, for dates such as 03/04/2025.")
]
Again = Annotated[bool, _option("--again", None, "Take every row, even those taken in before.")]
Scheduler = Annotated[
    str | None, _option("--scheduler", "ADDRESS", "Read the files on this Dask cluster.")
]
NewRows = Annotated[
    bool, _option("--new-rows", None, "Take only the rows that were not taken in before.")
]
