"""What each command does."""

from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path, PurePath
from typing import Any

from bayesfold.beliefs.belief import Belief
from bayesfold.beliefs.groups.groups import Groups
from bayesfold.beliefs.hypotheses.hypotheses import Hypotheses
from bayesfold.cli import answers
from bayesfold.cli.destinations import draw, reserved
from bayesfold.cli.pictures import picture
from bayesfold.cli.predictions import predictions
from bayesfold.cli.requests import Outputs, Questions, Rows
from bayesfold.cli.terminal import emit, tell
from bayesfold.errors import ModelError
from bayesfold.io.cluster_files import connected, take_in_on_workers
from bayesfold.io.model_files import open_source
from bayesfold.io.reading.read import Files, read
from bayesfold.io.sources import Joined, sources_of, take_in
from bayesfold.observations.sifting import Weights, column_of, counts_or_weights


def update(
    source: str,
    by: Sequence[str],
    tol: float | None,
    prior: str | None,
    rows: Rows,
    questions: Questions,
    outputs: Outputs,
) -> None:
    files = _files(rows)  # a slow pipe is drained before others are made to wait
    cluster = nullcontext() if rows.scheduler is None else connected(rows.scheduler)
    inputs = [*rows.paths, *filter(None, [questions.worth])]
    with cluster, reserved(outputs, source, inputs) as in_place:
        opened = open_source(source, tol)
        belief = _split(_under(opened, prior), by, source)
        answers.refuse_unsuited(belief, questions)
        belief = _updated(belief, files, rows, outputs)
        unchanged = in_place and belief is opened and tol is None
        planned = None if questions.worth is None else _rows_or_number(questions.worth, rows)
        text = _finish(belief, questions, outputs, not unchanged, planned)
    emit(text)


def compare(sources: Sequence[str], tol: float | None, rows: Rows, outputs: Outputs) -> None:
    stems = [PurePath(source).stem for source in sources]
    names = stems if len(set(stems)) == len(stems) else sources
    if len(set(names)) < max(len(names), 2):
        raise ModelError("compare needs two or more different models. Data files follow --data.")
    files = _files(rows)
    with reserved(outputs, None, [*sources, *rows.paths]):
        try:
            models = [open_source(source, tol) for source in sources]
        except ModelError as error:
            raise ModelError(error if files else f"{error} Data files follow --data.") from None
        for source, model in zip(sources, models, strict=True):
            if isinstance(model, Hypotheses):
                raise ModelError(
                    f"{source} holds hypotheses, but compare takes single "
                    f"models. For its own report, run: bayesfold show {source}"
                )
        hypotheses = Hypotheses(names, dict(zip(names, models, strict=True)))
        text = _finish(_updated(hypotheses, files, rows, outputs), Questions(), outputs, save=True)
    emit(text)


def predict(
    source: str,
    tol: float | None,
    prior: str | None,
    rows: Rows,
    name: str | None,
    questions: Questions,
    outputs: Outputs,
) -> None:
    belief = _under(open_source(source, tol), prior)
    emit(predictions(belief, _files(rows), name, questions, outputs.as_json))


def check(
    source: str,
    by: Sequence[str],
    tol: float | None,
    prior: str | None,
    rows: Rows,
    questions: Questions,
    outputs: Outputs,
) -> None:
    """A model takes the rows in first. A belief that has rows is checked against those."""
    from bayesfold.cli.checks import check_report

    files = _files(rows)
    with reserved(outputs, source, rows.paths):
        belief = _split(_under(open_source(source, tol), prior), by, source)
        if isinstance(belief, Hypotheses) and outputs.plot is not None:
            raise ModelError("--plot draws one model's residuals. Leave it out, or check one.")
        belief = belief if belief.rows else _updated(belief, files, rows, outputs)
        found = belief.loo(files, counts=rows.counting, missing=rows.missing)
        if outputs.plot is not None:
            draw(found, outputs.plot, level=questions.level)
    emit(check_report(found, getattr(belief, "notes", ()), questions.level, outputs.as_json))


def plot(
    source: str,
    by: Sequence[str],
    prior: str | None,
    rows: Rows,
    path: str,
    names: Sequence[str],
    options: dict[str, Any],
) -> None:
    """A model takes the rows in first. A belief that has rows is only drawn against these."""
    files, outputs = _files(rows), Outputs(plot=path)
    with reserved(outputs, source, rows.paths):
        belief = _split(_under(open_source(source, None), prior), by, source)
        if isinstance(belief, Hypotheses) and (names or options):
            raise ModelError("Hypotheses have one plot, with no options. Give only --plot FILE.")
        if not belief.rows and options.get("kind") != "steps":
            belief = _updated(belief, files, rows, outputs)
        counts = counts_or_weights(rows.counting, rows.weights)
        shown = {"data": files, "counts": counts, "missing": rows.missing} if files else {}
        picture(belief, path, names, options, shown)


def simulate(
    source: str,
    tol: float | None,
    prior: str | None,
    rows: Rows,
    draws: int,
    seed: int | None,
    outputs: Outputs,
) -> None:
    from bayesfold.cli.checks import csv_text

    belief = _under(open_source(source, tol), prior)
    if not hasattr(belief, "simulate"):
        raise ModelError(f"{source} holds several beliefs, and simulate takes one. Name a model.")
    frame = belief.simulate(_rows_or_number(rows.paths[0], rows), draws, seed)
    emit(answers.json_text({"rows": frame.to_dicts()}) if outputs.as_json else csv_text(frame))


def next_rows(
    source: str,
    tol: float | None,
    prior: str | None,
    rows: Rows,
    about: Sequence[str],
    name: str | None,
    outputs: Outputs,
) -> None:
    from bayesfold.cli.planning import ranking

    with reserved(outputs, source, rows.paths):
        text = ranking(_under(open_source(source, tol), prior), _files(rows), about, name, outputs)
    emit(text)


def _rows_or_number(given: str, like: Rows) -> Files | int | None:
    if given.isdecimal() and not Path(given).exists():
        return int(given)
    return _files(Rows((given,), like.encoding, like.sheet, date_order=like.date_order))


def _under(belief: Any, prior: str | None) -> Any:
    if prior is not None and isinstance(belief, Hypotheses):
        raise ModelError("--prior is for one model's parameters, not for hypotheses. Leave it out.")
    try:
        return belief if prior is None else belief.with_prior(prior)
    except ModelError as error:
        raise ModelError(f"--prior: {error}") from None


def table(source: str, slices: Sequence[str], rows: Rows, outputs: Outputs) -> None:
    files = _files(rows)
    with reserved(outputs, source, rows.paths):
        belief = _sliced(_ungrouped(source, None, "table"), slices)
        _note_counts(belief, rows)
        options = {"counts": rows.counting, "missing": rows.missing}
        frame = belief.table(files, **options)
        if outputs.plot is not None:
            draw(belief.update(files, **options) if files else belief, outputs.plot)
    emit(answers.table(frame, outputs.as_json))


def _files(rows: Rows) -> Files | None:
    if not rows.paths:
        return None
    return read(
        rows.paths,
        encoding=rows.encoding,
        sheet=rows.sheet,
        new_rows=rows.new_rows,
        again=rows.again,
        date_order=rows.date_order,
    )


def _note_counts(belief: Any, rows: Rows) -> None:
    if (
        rows.paths
        and rows.counting is None
        and rows.weights is None
        and (column := sources_of(belief).counts)
    ):
        option = "--weights" if isinstance(column, Weights) else "--counts"
        tell(f"Note: using {option} {column_of(column)}, as for earlier rows.")


def _updated(belief: Any, files: Files | None, rows: Rows, outputs: Outputs) -> Any:
    if files is None:
        return belief
    _note_counts(belief, rows)
    if rows.weights is not None and isinstance(belief, Hypotheses):
        raise ModelError("Weighted rows give no evidence to weigh hypotheses by. Use --counts.")
    counts = counts_or_weights(rows.counting, rows.weights)
    take = take_in if rows.scheduler is None else take_in_on_workers
    sources, alone = sources_of(belief), len(files.files) == 1 and rows.scheduler is None
    if alone and outputs.save is None and not sources.files and sources.counts is None:
        # With nothing to compare the file with, now or later, its record would be wasted.
        after = belief.update(Joined([files]), counts=counts, missing=rows.missing)
    else:
        after = take(belief, files, counts, rows.missing)
    if (after.rows, after.skipped) == (belief.rows, belief.skipped):
        tell("Note: there are no new rows, so the belief is unchanged.")
    return after


def _finish(
    belief: Any, questions: Questions, outputs: Outputs, save: bool, planned: Any = None
) -> str:
    """Saving comes last, so that a command that fails has changed no belief."""
    text = answers.report(belief, questions, outputs.as_json, planned)
    if outputs.plot is not None:
        options = {} if isinstance(belief, Hypotheses) else {"level": questions.level}
        draw(belief, outputs.plot, **options)
    if save and outputs.save is not None:
        belief.save(outputs.save, overwrite=outputs.overwrite)
    return text


def _split(belief: Any, by: Sequence[str], source: str) -> Any:
    keys = belief.labels.columns if isinstance(belief, Groups) else []
    if not by or list(by) == keys:
        return belief
    if isinstance(belief, Belief) and not belief.rows:
        return belief.by(*by)
    if isinstance(belief, Hypotheses):
        raise ModelError(f"{source} holds hypotheses, which cannot be split. Leave out --by.")
    raise ModelError(
        f"{source} keeps its rows {'by ' + ', '.join(keys) if keys else 'all together'}, so it "
        f"cannot be split by {', '.join(by)}. Leave out --by, or start again from the model file."
    )


def _ungrouped(source: str, tol: float | None, command: str) -> Any:
    belief = open_source(source, tol)
    if isinstance(belief, Groups):
        raise ModelError(
            f"{source} holds a belief for each group, and {command} takes one. Index the "
            f"parameter in the prior instead of --by or, in Python, use group(label).{command}()."
        )
    return belief


def _sliced(belief: Any, slices: Sequence[str]) -> Any:
    parameters = belief.model.prior.parameters if isinstance(belief, Belief) else ()
    continuous = [each for each in parameters if not each.discrete]
    if slices and not continuous:
        raise ModelError("There is no continuous parameter to slice. Leave out --slices.")
    cuts: dict[str, Any] = {}
    for text in sorted(slices, key=lambda text: "=" in text):  # a named one overrides a bare N
        name, _, how = text.rpartition("=")
        try:
            numbers = tuple(map(float, how.split(":")))
        except ValueError:
            numbers = ()
        if len(numbers) not in (1, 3):
            raise ModelError(f"--slices {text}: write N, NAME=N or NAME=LOW:HIGH:N.")
        names = [name.strip()] if name else [each.name for each in continuous]
        cuts |= dict.fromkeys(names, numbers if len(numbers) == 3 else numbers[0])
    for each in continuous:
        bounded = each.range.high - each.range.low < float("inf")
        if cuts.keys() <= {p.name for p in continuous} and not isinstance(
            cuts.get(each.name), tuple | float if bounded else tuple
        ):
            raise ModelError(
                f"A table needs {each.name} cut into slices. Add "
                f"--slices {each.name}={'20' if bounded else 'LOW:HIGH:20, with its range'}."
            )
    return belief.discretize(**cuts) if cuts else belief
