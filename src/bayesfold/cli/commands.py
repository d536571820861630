"""The commands' arguments. The work is imported only once they are known to be right."""

from typing import Annotated

import typer

from bayesfold import __version__
from bayesfold.cli import options as o
from bayesfold.cli.requests import Outputs, Questions, Rows
from bayesfold.cli.terminal import emit

app = typer.Typer(
    help="Bayesian updating: right to the stated error, or a clear refusal.",
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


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


@app.command()
def update(
    source: o.Source,
    data: o.Data,
    by: o.By = None,
    best: o.Best = None,
    lowest: o.Lowest = False,
    within: o.Within = None,
    worth: o.Worth = None,
    events: o.Events = None,
    expressions: o.Expressions = None,
    save: o.Save = None,
    overwrite: o.Overwrite = False,
    plot: o.Plot = None,
    as_json: o.Json = False,
    level: o.Level = 0.95,
    tol: o.Tol = None,
    prior: o.Prior = None,
    counts: o.Counts = None,
    no_counts: o.NoCounts = False,
    skip_missing: o.SkipMissing = False,
    encoding: o.Encoding = None,
    sheet: o.Sheet = None,
    date_order: o.DateOrder = None,
    again: o.Again = False,
    new_rows: o.NewRows = False,
    scheduler: o.Scheduler = None,
    weights: o.Weights = None,
) -> None:
    """Take in data files, and report the posterior."""
    from bayesfold.cli import jobs

    rows = Rows(
        tuple(data),
        encoding,
        sheet,
        counts,
        no_counts,
        skip_missing,
        again,
        new_rows,
        scheduler,
        date_order,
        weights,
    )
    questions = Questions(
        level,
        tuple(events or ()),
        best,
        lowest,
        tuple(expressions or ()),
        tuple(within or ()),
        worth,
    )
    jobs.update(
        source, by or [], tol, prior, rows, questions, Outputs(as_json, plot, save, overwrite)
    )


@app.command()
def show(
    source: o.Source,
    by: o.By = None,
    best: o.Best = None,
    lowest: o.Lowest = False,
    within: o.Within = None,
    worth: o.Worth = None,
    events: o.Events = None,
    expressions: o.Expressions = None,
    save: o.Save = None,
    overwrite: o.Overwrite = False,
    plot: o.Plot = None,
    as_json: o.Json = False,
    level: o.Level = 0.95,
    tol: o.Tol = None,
    prior: o.Prior = None,
) -> None:
    """Report a belief, with no new data."""
    from bayesfold.cli import jobs

    questions = Questions(
        level,
        tuple(events or ()),
        best,
        lowest,
        tuple(expressions or ()),
        tuple(within or ()),
        worth,
    )
    jobs.update(
        source, by or [], tol, prior, Rows(), questions, Outputs(as_json, plot, save, overwrite)
    )


@app.command()
def predict(
    source: o.Source,
    given: o.Given = None,
    name: o.Name = None,
    expressions: o.Curves = None,
    as_json: o.Json = False,
    level: o.Level = 0.95,
    tol: o.Tol = None,
    prior: o.Prior = None,
    encoding: o.Encoding = None,
    sheet: o.Sheet = None,
    date_order: o.DateOrder = None,
) -> None:
    """Predict the next observation, or one for each new row."""
    from bayesfold.cli import jobs

    rows = Rows(() if given is None else (given,), encoding, sheet, date_order=date_order)
    questions = Questions(level, expressions=tuple(expressions or ()))
    jobs.predict(source, tol, prior, rows, name, questions, Outputs(as_json))


@app.command()
def check(
    source: o.Source,
    data: o.Data,
    by: o.By = None,
    plot: o.Plot = None,
    as_json: o.Json = False,
    level: o.Level = 0.95,
    tol: o.Tol = None,
    prior: o.Prior = None,
    counts: o.Counts = None,
    no_counts: o.NoCounts = False,
    skip_missing: o.SkipMissing = False,
    encoding: o.Encoding = None,
    sheet: o.Sheet = None,
    date_order: o.DateOrder = None,
) -> None:
    """Predict each row from the others, to see how well the model fits."""
    from bayesfold.cli import jobs

    rows = Rows(
        tuple(data), encoding, sheet, counts, no_counts, skip_missing, date_order=date_order
    )
    jobs.check(source, by or [], tol, prior, rows, Questions(level), Outputs(as_json, plot))


@app.command()
def plot(
    source: o.Source,
    path: o.Picture,
    data: o.AnyData = None,
    kind: o.Kind = None,
    names: o.Drawn = None,
    along: o.Along = None,
    span: o.Span = None,
    given: o.Settings = None,
    pooled: o.Pooled = None,
    reference: o.Reference = None,
    ratio: o.Ratio = False,
    by: o.By = None,
    level: o.BandLevel = None,
    prior: o.Prior = None,
    counts: o.Counts = None,
    weights: o.Weights = None,
    no_counts: o.NoCounts = False,
    skip_missing: o.SkipMissing = False,
    encoding: o.Encoding = None,
    sheet: o.Sheet = None,
    date_order: o.DateOrder = None,
) -> None:
    """Draw a curve, survival, calibration, a forest or any other plot."""
    from bayesfold.cli import jobs, pictures

    paths = tuple(data or ())
    rows = Rows(
        paths,
        encoding,
        sheet,
        counts,
        no_counts,
        skip_missing,
        date_order=date_order,
        weights=weights,
    )
    chosen = {"kind": kind, "along": along, "pooled": pooled, "reference": reference}
    options = pictures.plot_options(span, given or (), ratio=ratio, level=level, **chosen)
    jobs.plot(source, by or [], prior, rows, path, names or (), options)


@app.command()
def simulate(
    source: o.Source,
    given: o.Simulated,
    draws: o.Draws = 1000,
    seed: o.Seed = None,
    as_json: o.Json = False,
    tol: o.Tol = None,
    prior: o.Prior = None,
    encoding: o.Encoding = None,
    sheet: o.Sheet = None,
    date_order: o.DateOrder = None,
) -> None:
    """Draw whole data sets, before or after data, and print them as CSV."""
    from bayesfold.cli import jobs

    rows = Rows((given,), encoding, sheet, date_order=date_order)
    jobs.simulate(source, tol, prior, rows, draws, seed, Outputs(as_json))


@app.command("next")
def next_rows(
    source: o.Source,
    candidates: o.Candidates,
    about: o.About = None,
    name: o.Name = None,
    plot: o.Plot = None,
    as_json: o.Json = False,
    tol: o.Tol = None,
    prior: o.Prior = None,
    encoding: o.Encoding = None,
    sheet: o.Sheet = None,
    date_order: o.DateOrder = None,
) -> None:
    """Rank candidate rows by the bits that each is expected to give."""
    from bayesfold.cli import jobs

    rows = Rows((candidates,), encoding, sheet, date_order=date_order)
    jobs.next_rows(source, tol, prior, rows, about or [], name, Outputs(as_json, plot))


@app.command()
def table(
    source: o.Source,
    data: o.AnyData = None,
    slices: o.Slices = None,
    plot: o.Plot = None,
    as_json: o.Json = False,
    counts: o.Counts = None,
    no_counts: o.NoCounts = False,
    skip_missing: o.SkipMissing = False,
    encoding: o.Encoding = None,
    sheet: o.Sheet = None,
    date_order: o.DateOrder = None,
    again: o.Again = False,
    new_rows: o.NewRows = False,
) -> None:
    """Work Bayes' rule as a table, a line for each hypothesis."""
    from bayesfold.cli import jobs

    rows = Rows(
        tuple(data or ()),
        encoding,
        sheet,
        counts,
        no_counts,
        skip_missing,
        again,
        new_rows,
        None,
        date_order,
    )
    jobs.table(source, slices or [], rows, Outputs(as_json, plot))


@app.command()
def compare(
    models: o.Models,
    data: o.DataOption = None,
    save: o.Save = None,
    overwrite: o.Overwrite = False,
    plot: o.Plot = None,
    as_json: o.Json = False,
    tol: o.Tol = None,
    counts: o.Counts = None,
    no_counts: o.NoCounts = False,
    skip_missing: o.SkipMissing = False,
    encoding: o.Encoding = None,
    sheet: o.Sheet = None,
    date_order: o.DateOrder = None,
    again: o.Again = False,
    new_rows: o.NewRows = False,
) -> None:
    """Weigh equally likely models by their evidence."""
    from bayesfold.cli import jobs

    rows = Rows(
        tuple(data or ()),
        encoding,
        sheet,
        counts,
        no_counts,
        skip_missing,
        again,
        new_rows,
        None,
        date_order,
    )
    jobs.compare(models, tol, rows, Outputs(as_json, plot, save, overwrite))
