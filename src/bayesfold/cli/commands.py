"""The commands' arguments. The work is imported only once they are known to be right."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

from bayesfold import __version__
from bayesfold.cli.options import Request, Text, Texts, argument, option
from bayesfold.cli.terminal import emit

app = typer.Typer(
    help="Bayesian updating: right to the stated error, or a clear refusal.",
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

FORMATS = "CSV, TSV, Parquet, JSON Lines or Excel files; - is standard input."
KINDS = "marginal, joint, steps, slices, forest, path, curve, predictive, survival or calibration."
SLICES = "Cut each continuous parameter into N slices, or one: NAME=N, NAME=LOW:HIGH:N. Repeatable."
Source = Annotated[str, argument("SOURCE", "A model file (TOML) or a saved belief.")]
Data = Annotated[list[str], argument("DATA", FORMATS)]
AnyData = Annotated[Texts, argument("DATA", FORMATS)]

# Sets of the options in `Request`.
REPORT = "by best lowest within worth events expressions save overwrite plot json level tol prior"
READING = "encoding sheet date_order"
COUNTING = f"counts no_counts skip_missing {READING}"
TAKING = f"{COUNTING} again new_rows"

SHARED = inspect.signature(Request).parameters


def _command(options: str, name: str | None = None) -> Callable[[Any], Any]:
    """Add a command, whose `**shared` stands for these options."""

    def add(function: Any) -> Any:
        *own, _ = inspect.signature(function).parameters.values()
        shared = [SHARED[n].replace(kind=inspect.Parameter.KEYWORD_ONLY) for n in options.split()]
        function.__signature__ = inspect.Signature([*own, *shared])
        return app.command(name)(function)

    return add


def _print_version(wanted: bool) -> None:
    if wanted:
        emit(f"bayesfold {__version__}")
        raise typer.Exit


@app.callback()
def _start(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass


@_command(f"{REPORT} {TAKING} scheduler weights")
def update(source: Source, data: Data, **shared: Any) -> None:
    """Take in data files, and report the posterior."""
    from bayesfold.cli import jobs

    jobs.update(Request(source, data, **shared))


@_command(REPORT)
def show(source: Source, **shared: Any) -> None:
    """Report a belief, with no new data."""
    update(source, [], **shared)


@_command(f"name json level tol prior {READING}")
def predict(
    source: Source,
    given: Annotated[Text, argument("NEW_ROWS", "A data file of the other columns.")] = None,
    curves: Annotated[
        Texts,
        option("--show", "EXPR", 'In each row, the figures of, say, "a + b * x". Repeatable.'),
    ] = None,
    **shared: Any,
) -> None:
    """Predict the next observation, or one for each new row."""
    from bayesfold.cli import jobs

    jobs.predict(Request(source, [] if given is None else [given], expressions=curves, **shared))


@_command(f"by plot json level tol prior {COUNTING}")
def check(source: Source, data: Data, **shared: Any) -> None:
    """Predict each row from the others, to see how well the model fits."""
    from bayesfold.cli import jobs

    jobs.check(Request(source, data, **shared))


@_command(f"by prior weights {COUNTING}")
def plot(
    source: Source,
    path: Annotated[str, option("--plot", "FILE", "The .png, .svg or .pdf file to draw to.")],
    data: AnyData = None,
    kind: Annotated[Text, option("--kind", "KIND", KINDS)] = None,
    names: Annotated[Texts, option("--show", "EXPR", "What to draw. Repeatable.")] = None,
    along: Annotated[
        Text, option("--along", "COLUMN", "The column that a curve runs along.")
    ] = None,
    span: Annotated[Text, option("--span", "LOW,HIGH", "The range of the horizontal axis.")] = None,
    given: Annotated[
        Texts, option("--given", "COLUMN=VALUE", "Another column's value. Repeatable.")
    ] = None,
    pooled: Annotated[Text, option("--pooled", "EXPR", "A forest's pooled effect.")] = None,
    reference: Annotated[
        float | None, option("--reference", "X", "Where a forest has its line.")
    ] = None,
    ratio: Annotated[
        bool, option("--ratio", None, "Show a forest of logarithms as ratios.")
    ] = False,
    level: Annotated[float | None, option("--level", "P", "Of each interval, if not 0.95.")] = None,
    **shared: Any,
) -> None:
    """Draw a curve, survival, calibration, a forest or any other plot."""
    from bayesfold.cli import jobs, pictures

    chosen = {"kind": kind, "along": along, "pooled": pooled, "reference": reference}
    options = pictures.plot_options(span, given or (), ratio=ratio, level=level, **chosen)
    jobs.plot(Request(source, data or (), plot=path, **shared), names or (), options)


@_command(f"json tol prior {READING}")
def simulate(
    source: Source,
    given: Annotated[
        str, argument("NEW_ROWS", "A data file of the other columns, or a number of rows.")
    ],
    draws: Annotated[int, typer.Option(metavar="N", min=1, help="How many data sets.")] = 1000,
    seed: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="Makes the draws repeatable.")
    ] = None,
    **shared: Any,
) -> None:
    """Draw whole data sets, before or after data, and print them as CSV."""
    from bayesfold.cli import jobs

    jobs.simulate(Request(source, **shared), given, draws, seed)


@_command(f"name plot json tol prior {READING}", "next")
def next_rows(
    source: Source,
    candidates: Annotated[
        str, argument("CANDIDATES", "A data file of rows that might be observed.")
    ],
    about: Annotated[
        Texts, option("--about", "NAME", "Count only what is learnt of this. Repeatable.")
    ] = None,
    **shared: Any,
) -> None:
    """Rank candidate rows by the bits that each is expected to give."""
    from bayesfold.cli import jobs

    jobs.next_rows(Request(source, [candidates], **shared), about or ())


@_command(f"plot json {TAKING}")
def table(
    source: Source,
    data: AnyData = None,
    slices: Annotated[Texts, option("--slices", "N", SLICES)] = None,
    **shared: Any,
) -> None:
    """Work Bayes' rule as a table, a line for each hypothesis."""
    from bayesfold.cli import jobs

    jobs.table(Request(source, data or (), **shared), slices or ())


@_command(f"save overwrite plot json tol {TAKING}")
def compare(
    models: Annotated[list[str], argument("MODEL", "Two or more model files or saved beliefs.")],
    data: Annotated[Texts, option("--data", "DATA", "A data file. Repeatable.")] = None,
    **shared: Any,
) -> None:
    """Weigh equally likely models by their evidence."""
    from bayesfold.cli import jobs

    jobs.compare(Request(paths=data or (), **shared), models)
