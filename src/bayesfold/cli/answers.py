"""A belief's report, with the answers to --show, --prob and --best, as text or as JSON."""

import json
import math
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesfold.beliefs.belief import Belief
from bayesfold.beliefs.groups.groups import Groups, labelled
from bayesfold.beliefs.hypotheses.hypotheses import AnyBelief, Hypotheses
from bayesfold.beliefs.marginal import Marginal
from bayesfold.beliefs.questions import FIGURES, Probability, expression_of
from bayesfold.cli.options import Request
from bayesfold.cli.terminal import tell
from bayesfold.errors import InferenceError, ModelError
from bayesfold.model.dates import is_date
from bayesfold.observations.labels import titles
from bayesfold.report import beliefs, tables
from bayesfold.report.describe import describe
from bayesfold.report.page import MAX_LINES, Facts, Grid, as_text, figure, moment

if TYPE_CHECKING:
    import polars as pl

BEST_FLOOR = 1e-3  # the accuracy promised for events in several parameters


def refuse_unsuited(belief: AnyBelief, asked: Request) -> None:
    """Refuse the questions that no rows could make answerable."""
    name = asked.best
    if isinstance(belief, Hypotheses):
        if asked.expressions or asked.events or name is not None:
            raise ModelError(
                "--show, --prob and --best ask about parameters. Leave them out: the report gives "
                "each hypothesis's probability."
            )
    elif name is not None and isinstance(belief, Belief) and not belief.model.indexes:
        raise ModelError(
            f"--best compares groups. Add --by COLUMN, or index the prior: {name}[COLUMN] ~ ..."
        )
    elif isinstance(belief, Belief) and (asked.within or asked.worth is not None):
        raise ModelError("--within and --worth take independent groups. Use --by, not an index.")


def report(belief: AnyBelief, asked: Request, planned: Any = None) -> str:
    """`planned` are the new rows of --worth."""
    shown, chances, best = _answers(belief, asked)
    worth = None
    if isinstance(belief, Groups) and planned is not None:
        worth = belief.worth(str(asked.best), planned, asked.lowest)
    accuracy = belief.accuracy  # a posterior that cannot be computed is refused here
    dates = dates_of(belief)
    if asked.json:
        found: dict[str, Any] = {
            "rows": belief.rows,
            "skipped": belief.skipped,
            "log_evidence": _log_evidence(belief),
            "accuracy": {"method": accuracy.method, "error": accuracy.error},
            **_figures(belief, asked.level),
            "notes": getattr(belief, "notes", ()),
        }
        keyed = {text: dict(zip(FIGURES, line, strict=True)) for text, line in shown.items()}
        found |= {"expressions": keyed} if shown else {}
        for name, figures in [*found["parameters"].items(), *keyed.items()]:
            figures |= dates_for_json(figures) if is_date(name, dates) else {}
        found |= {"probabilities": chances} if chances else {}
        found |= {} if worth is None else {"worth": worth}
        return json_text(found | ({} if best is None else {"best": best.to_dicts()}))
    page = [*describe(belief, asked.level)]
    if shown:
        lines = [
            [text, *beliefs.figure_cells(*line, dated=is_date(text, dates))]
            for text, line in islice(shown.items(), MAX_LINES * len(asked.expressions or ()))
        ]
        header = ["expression", *beliefs.interval_header(asked.level)]
        page.append(Grid(header, lines, more=len(shown) - len(lines)))
        page += beliefs.moments_notes(shown.values())
    if chances:
        page.append(Facts([(f"P({event})", [beliefs.chance(p)]) for event, p in chances.items()]))
    page += [] if best is None else _best_page(best, asked)
    if worth is not None:
        page.append(Facts([(f"expected gain in {asked.best} from the new rows", [f"{worth:.3g}"])]))
    return as_text(page)


def table(frame: Any, as_json: bool) -> str:
    if as_json:
        return json_text({"log_evidence": frame.log_evidence, "table": frame.to_dicts()})
    return as_text(tables.describe_table(frame))


def figures_of(law: Marginal, level: float) -> list[Any]:
    """The values of `FIGURES`. A moment that cannot be computed does not cost the quantiles."""
    quantiles = [law.median(), *law.interval(level)]
    moments = [np.full(law.shape, np.nan).tolist()] * 2
    try:
        moments[0] = law.mean()
        moments[1] = law.std()
    except InferenceError as error:
        tell(f"Note: {error}")
    return [*moments, *quantiles]


def dates_of(belief: AnyBelief) -> frozenset[str]:
    """The names that are dates. Rival models have them in common."""
    rivals = getattr(belief.state, "beliefs", ()) if isinstance(belief, Hypotheses) else [belief]
    return frozenset().union(*(each.ledger.dates for each in rivals))


def dates_for_json(figures: dict[str, Any]) -> dict[str, Any]:
    known = {key: x for key, x in figures.items() if key != "sd" and math.isfinite(x or 0)}
    return {"dates": {key: moment(x, 0) for key, x in known.items() if x is not None}}


def json_text(found: Any) -> str:
    """Labels that JSON has no type for, such as dates, become text."""
    return json.dumps(_finite(found), default=str, allow_nan=False)


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_finite, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _answers(
    belief: AnyBelief, asked: Request
) -> tuple[dict[str, list[float]], dict[str, Probability], pl.DataFrame | None]:
    if isinstance(belief, Hypotheses):
        return {}, {}, None
    texts, events = asked.expressions or [], asked.events or []
    if isinstance(belief, Belief):  # a slip in any text is refused before the first is integrated
        for text in texts + events:
            expression_of(belief.inference, text)
    chances = {event: belief.prob(event) for event in events}
    shown: dict[str, list[float]] = {}
    for text in texts:
        if isinstance(belief, Groups) and belief.each_has(text):
            table = belief.summary(asked.level, text).select(FIGURES).fill_null(math.nan)
            names = (f"{text} [{title}]" for title in titles(belief.labels))
            shown |= zip(names, map(list, table.rows()), strict=True)
        else:
            shown[text] = figures_of(belief[text], asked.level)
    name, within = asked.best, {"within": asked.within} if asked.within else {}
    return shown, chances, None if name is None else belief.best(name, asked.lowest, **within)


def _best_page(best: pl.DataFrame, asked: Request) -> list[Grid | str]:
    shown = best.sort("probability", descending=True, nulls_last=True, maintain_order=True)
    shown = shown.sort(asked.within, maintain_order=True) if asked.within else shown
    shown = shown.head(MAX_LINES)
    lines = [
        [title, "-", "-"] if p is None else [title, _rounded_chance(p), figure(loss)]
        for title, (p, loss) in zip(titles(shown[:, :-2]), shown[:, -2:].rows(), strict=True)
    ]
    end = "lowest" if asked.lowest else "highest"
    header = [", ".join(best.columns[:-2]), f"P({end} {asked.best})", "expected loss"]
    grid = Grid(header, lines, more=len(best) - len(shown))
    return [grid, beliefs.ENDLESS_LOSS] if shown[:, -1].is_infinite().any() else [grid]


def _rounded_chance(value: float) -> str:
    probability = Probability(value)
    probability.floor = BEST_FLOOR
    return beliefs.chance(probability)


def _log_evidence(belief: AnyBelief) -> float | None:
    try:
        return belief.log_evidence
    except InferenceError:
        return None


def _figures(belief: AnyBelief, level: float) -> dict[str, Any]:
    if isinstance(belief, Hypotheses):
        summary = belief.summary()
        logs = summary["log_evidence"]
        summary = summary.with_columns(bayes_factor=(logs - logs.max()).exp())
        return {"parameters": {}, "hypotheses": _keyed(summary[:, 0], summary[:, 1:])}
    summary = belief.summary(level)
    if isinstance(belief, Belief):
        found = {"parameters": _keyed(summary["parameter"], summary.select(FIGURES))}
        return found | (_now(belief, level) if belief.model.prior.moving and belief.rows else {})
    labels = summary[:, : belief.labels.width]
    pairs = zip(summary["parameter"], titles(labels), strict=True)
    names = [labelled(name, title) for name, title in pairs]
    firsts = summary.select("rows", "status").gather_every(len(belief.parameters))
    each_group = zip(belief.labels.to_dicts(), firsts.to_dicts(), strict=True)
    return {
        "parameters": _keyed(names, summary.select(FIGURES)),
        "groups": [{"label": label, **rest} for label, rest in each_group],
    }


def _now(belief: Belief, level: float) -> dict[str, Any]:
    from bayesfold.beliefs import paths

    time, lines = paths.latest(belief.inference, level)
    latest = {n: {"time": time} | dict(zip(FIGURES, x, strict=True)) for n, x in lines.items()}
    jumps = paths.jump_chances(belief.inference)
    return {"latest": latest} | ({} if jumps is None else {"jumps": jumps})


def _keyed(names: Any, frame: pl.DataFrame) -> dict[str, Any]:
    return dict(zip(map(str, names), frame.to_dicts(), strict=True))
