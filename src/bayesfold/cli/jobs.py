"""What each command does."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path, PurePath
from typing import Any

from bayesfold.beliefs.belief import Belief
from bayesfold.beliefs.groups.groups import Groups
from bayesfold.beliefs.hypotheses.hypotheses import Hypotheses
from bayesfold.cli import answers
from bayesfold.cli.destinations import draw, reserved
from bayesfold.cli.options import Request
from bayesfold.cli.pictures import picture
from bayesfold.cli.predictions import predictions
from bayesfold.cli.terminal import emit, tell
from bayesfold.errors import ModelError
from bayesfold.io.cluster_files import connected, take_in_on_workers
from bayesfold.io.model_files import open_source
from bayesfold.io.reading.read import Files, read
from bayesfold.io.sources import Joined, take_in
from bayesfold.observations.sifting import Weights, column_of, counts_or_weights


def update(asked: Request) -> None:
    files = _files(asked)  # a slow pipe is drained before others are made to wait
    cluster = nullcontext() if asked.scheduler is None else connected(asked.scheduler)
    with cluster, reserved(asked) as in_place:
        opened = open_source(asked.source, asked.tol)
        belief = _revised(opened, asked)
        answers.refuse_unsuited(belief, asked)
        belief = _updated(belief, files, asked)
        unchanged = in_place and belief is opened and asked.tol is None
        planned = None if asked.worth is None else _rows_or_number(asked.worth, asked)
        text = _finish(belief, asked, not unchanged, planned)
    emit(text)


def compare(asked: Request, sources: Sequence[str]) -> None:
    stems = [PurePath(source).stem for source in sources]
    names = stems if len(set(stems)) == len(stems) else sources
    if len(set(names)) < max(len(names), 2):
        raise ModelError("compare needs two or more different models. Data files follow --data.")
    files = _files(asked)
    with reserved(asked, *sources):
        try:
            models = [open_source(source, asked.tol) for source in sources]
        except ModelError as error:
            raise ModelError(error if files else f"{error} Data files follow --data.") from None
        for source, model in zip(sources, models, strict=True):
            if isinstance(model, Hypotheses):
                raise ModelError(
                    f"{source} holds hypotheses, but compare takes single "
                    f"models. For its own report, run: bayesfold show {source}"
                )
        hypotheses = Hypotheses(names, dict(zip(names, models, strict=True)))
        text = _finish(_updated(hypotheses, files, asked), asked, save=True)
    emit(text)


def predict(asked: Request) -> None:
    emit(predictions(_opened(asked), _files(asked), asked))


def check(asked: Request) -> None:
    """A model takes the rows in first. A belief that has rows is checked against those."""
    from bayesfold.cli.checks import check_report

    files = _files(asked)
    with reserved(asked):
        belief = _opened(asked)
        if isinstance(belief, Hypotheses) and asked.plot is not None:
            raise ModelError("--plot draws one model's residuals. Leave it out, or check one.")
        belief = belief if belief.rows else _updated(belief, files, asked)
        found = belief.loo(files, counts=asked.counting, missing=asked.missing)
        draw(found, asked.plot, level=asked.level)
    emit(check_report(found, getattr(belief, "notes", ()), asked.level, asked.json))


def plot(asked: Request, names: Sequence[str], options: dict[str, Any]) -> None:
    """A model takes the rows in first. A belief that has rows is only drawn against these."""
    files = _files(asked)
    with reserved(asked):
        belief = _opened(asked)
        if isinstance(belief, Hypotheses) and (names or options):
            raise ModelError("Hypotheses have one plot, with no options. Give only --plot FILE.")
        if not belief.rows and options.get("kind") != "steps":
            belief = _updated(belief, files, asked)
        counts = counts_or_weights(asked.counting, asked.weights)
        shown = {"data": files, "counts": counts, "missing": asked.missing} if files else {}
        picture(belief, asked.plot, names, options, shown)


def simulate(asked: Request, given: str, draws: int, seed: int | None) -> None:
    from bayesfold.cli.checks import csv_text

    if isinstance(belief := _opened(asked), Hypotheses):
        raise ModelError(
            f"{asked.source} holds several beliefs, and simulate takes one. Name a model."
        )
    frame = belief.simulate(_rows_or_number(given, asked), draws, seed)
    emit(answers.json_text({"rows": frame.to_dicts()}) if asked.json else csv_text(frame))


def next_rows(asked: Request, about: Sequence[str]) -> None:
    from bayesfold.cli.planning import ranking

    with reserved(asked):
        text = ranking(_opened(asked), _files(asked), about, asked)
    emit(text)


def table(asked: Request, slices: Sequence[str]) -> None:
    files = _files(asked)
    with reserved(asked):
        if isinstance(belief := _opened(asked), Groups):
            raise ModelError(
                f"{asked.source} holds a belief for each group, and table takes one. Index the "
                "parameter in the prior instead of --by or, in Python, use group(label).table()."
            )
        belief = _sliced(belief, slices)
        _note_counts(belief, asked)
        options = {"counts": asked.counting, "missing": asked.missing}
        frame = belief.table(files, **options)
        if asked.plot is not None:
            draw(belief.update(files, **options) if files else belief, asked.plot)
    emit(answers.table(frame, asked.json))


def _opened(asked: Request) -> Any:
    return _revised(open_source(asked.source, asked.tol), asked)


def _revised(belief: Any, asked: Request) -> Any:
    """Under --prior, and split by --by."""
    source, by, prior = asked.source, asked.by, asked.prior
    if prior is not None and isinstance(belief, Hypotheses):
        raise ModelError("--prior is for one model's parameters, not for hypotheses. Leave it out.")
    try:
        belief = belief if prior is None else belief.with_prior(prior)
    except ModelError as error:
        raise ModelError(f"--prior: {error}") from None
    keys = belief.labels.columns if isinstance(belief, Groups) else []
    if not by or by == keys:
        return belief
    if isinstance(belief, Belief) and not belief.rows:
        return belief.by(*by)
    if isinstance(belief, Hypotheses):
        raise ModelError(f"{source} holds hypotheses, which cannot be split. Leave out --by.")
    raise ModelError(
        f"{source} keeps its rows {'by ' + ', '.join(keys) if keys else 'all together'}, so it "
        f"cannot be split by {', '.join(by)}. Leave out --by, or start again from the model file."
    )


def _files(asked: Request) -> Files | None:
    if not asked.paths:
        return None
    return read(
        asked.paths,
        encoding=asked.encoding,
        sheet=asked.sheet,
        new_rows=asked.new_rows,
        again=asked.again,
        date_order=asked.date_order,
    )


def _rows_or_number(given: str, asked: Request) -> Files | int | None:
    if given.isdecimal() and not Path(given).exists():
        return int(given)
    return _files(replace(asked, paths=[given]))


def _note_counts(belief: Any, asked: Request) -> None:
    unnamed = asked.counting is None and asked.weights is None
    if asked.paths and unnamed and (column := belief.sources.counts):
        option = "--weights" if isinstance(column, Weights) else "--counts"
        tell(f"Note: using {option} {column_of(column)}, as for earlier rows.")


def _updated(belief: Any, files: Files | None, asked: Request) -> Any:
    if files is None:
        return belief
    _note_counts(belief, asked)
    if asked.weights is not None and isinstance(belief, Hypotheses):
        raise ModelError("Weighted rows give no evidence to weigh hypotheses by. Use --counts.")
    counts = counts_or_weights(asked.counting, asked.weights)
    take = take_in if asked.scheduler is None else take_in_on_workers
    sources, alone = belief.sources, len(files.files) == 1 and asked.scheduler is None
    if alone and asked.save is None and not sources.files and sources.counts is None:
        # With nothing to compare the file with, now or later, its record would be wasted.
        after = belief.update(Joined([files]), counts=counts, missing=asked.missing)
    else:
        after = take(belief, files, counts, asked.missing)
    if (after.rows, after.skipped) == (belief.rows, belief.skipped):
        tell("Note: there are no new rows, so the belief is unchanged.")
    return after


def _finish(belief: Any, asked: Request, save: bool, planned: Any = None) -> str:
    """Saving comes last, so that a command that fails has changed no belief."""
    text = answers.report(belief, asked, planned)
    draw(belief, asked.plot, **({} if isinstance(belief, Hypotheses) else {"level": asked.level}))
    if save and asked.save is not None:
        belief.save(asked.save, overwrite=asked.overwrite)
    return text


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
