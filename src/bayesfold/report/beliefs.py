"""The report on a belief: the model as it was understood, the rows, and the figures."""

import itertools
import math
from collections.abc import Iterable, Sequence

from bayesfold.beliefs import questions
from bayesfold.beliefs.belief import Belief
from bayesfold.beliefs.methods import Accuracy
from bayesfold.errors import InferenceError
from bayesfold.model.dates import is_date
from bayesfold.observations.ledger import Ledger
from bayesfold.report.page import MAX_LINES, Facts, Grid, Page, figure, moment

ENDLESS_LOSS = "Note: a loss of inf comes from a tail with no mean. Read the probabilities."
_NO_MEAN = "a mean of none comes from heavy tails on both sides, or a divisor that may be 0"
_ENDLESS_MEAN = "a mean of inf comes from a heavy tail, which the prior and the rows leave open"
_NO_SD = "an sd of inf comes from a heavy tail, which the prior and the rows leave open"

RANKED = 3  # labels shown from each end of an effect, where there are too many to show all


def model_facts(ledger: Ledger) -> list[tuple[str, Sequence[str]]]:
    """The prior, the likelihood, and how many rows of each kind were seen."""
    model, plan, summary = ledger.intake.model, ledger.intake.plan, ledger.summary
    tallies = summary.sums[:, len(plan.summed) - len(plan.tallies) :].sum(axis=0)
    notes = [f"{count:,.10g} {name}" for name, count in zip(plan.tallies, tallies, strict=True)]
    if plan.censored and not summary.discounted:
        exact = ledger.rows - tallies[: len(plan.censored)].sum()
        notes.insert(len(plan.censored), f"{exact:,.0f} observed exactly")
    if summary.skipped:
        notes.append(f"{summary.skipped:,} skipped for a missing value")
    if summary.discounted:
        words = "with weights, which add up to" if summary.weighted else "discounted to a weight of"
        notes.append(f"{words} {summary.sums[:, 0].sum():,.6g}")
    rows = f"{ledger.rows:,}" + (f" ({', '.join(notes)})" if notes else "")
    return [
        ("prior", list(model.prior.lines.values())),
        ("likelihood", model.likelihood.lines),
        ("rows", [rows]),
    ]


def interval_header(level: float) -> list[str]:
    return ["mean", "sd", "median", f"{50 * (1 - level):.4g}%", f"{50 * (1 + level):.4g}%"]


def figure_cells(
    mean: float, sd: float, median: float, low: float, high: float, *, dated: bool = False
) -> list[str]:
    unit = min(sd, high - low) if high > low else sd
    unit = unit if math.isfinite(unit) else math.nan
    shown = moment if dated else figure
    spread = figure(sd) + " days" * (dated and math.isfinite(sd))
    return [shown(mean, unit), spread, *(shown(x, unit) for x in (median, low, high))]


def moments_notes(lines: Iterable[Sequence[float]]) -> list[str]:
    """Why any of these lines, which start with a mean and an sd, lack one."""
    reasons = {
        _NO_MEAN if math.isnan(mean) else _ENDLESS_MEAN if math.isinf(mean) else _NO_SD
        for mean, sd, *_ in lines
        if sd == math.inf  # a NaN is one that could not be computed
    }
    return [f"Note: {each}. Read the median and the interval." for each in sorted(reasons)]


def noted(notes: Iterable[str]) -> list[str]:
    return [f"Note: {each}" for each in notes]


def describe(belief: Belief, level: float = 0.95) -> Page:
    facts = model_facts(belief.ledger)
    try:
        moving = tuple(f"{each.name}[" for each in belief.model.prior.moving)
        names = [name for name in belief.parameters if not name.startswith(moving)]
        ranked = belief.inference.ranked() if len(names) > MAX_LINES else {}
        plain = names[: len(names) - sum(map(len, ranked.values()))]
        ends = {
            title: x if len(x) <= 2 * RANKED else x[:RANKED] + x[-RANKED:]
            for title, x in ranked.items()
        }
        shown = [*plain[:MAX_LINES], *itertools.chain(*ends.values())]
        columns = questions.figures(belief.inference, level, shown)
        accuracy, now = belief.accuracy, _now(belief, level)
    except InferenceError as error:
        return [Facts(facts), str(error)]
    forms = [f"{n} ~ {form}" for n in shown if (form := belief[n].closed_form)]
    lines = [
        [name, *figure_cells(*figures, dated=is_date(name, belief.ledger.dates))]
        for name, *figures in zip(*columns.values(), strict=True)
    ]
    try:
        evidence = evidence_cell(belief.log_evidence, accuracy)
    except InferenceError:
        changed = "weighted" if belief.ledger.summary.weighted else "discounted"
        reason = "the prior is improper" if belief.model.prior.improper else f"rows were {changed}"
        evidence = f"none, as {reason}"
    opening = Facts([*facts, ("posterior", forms if belief.rows else [])])
    header, rest = interval_header(level), iter(lines)
    first = list(itertools.islice(rest, min(len(plain), MAX_LINES)))
    tables = [Grid(["parameter", *header], first, more=len(plain) - len(first))] * bool(first)
    for title, some in ends.items():
        own = list(itertools.islice(rest, len(some)))
        tables.append(Grid([f"{title}, ranked", *header], own, more=len(ranked[title]) - len(own)))
    closing = Facts([("log evidence", [evidence]), accuracy_fact(accuracy)])
    notes = moments_notes(zip(columns["mean"], columns["sd"], strict=True))
    return [opening, *tables, *now, *notes, *noted(belief.notes), closing]


def _now(belief: Belief, level: float) -> Page:
    """Each moving parameter's latest value, and when it is likeliest to have jumped."""
    if not (belief.model.prior.moving and belief.rows):
        return []
    from bayesfold.beliefs import paths

    time, figures = paths.latest(belief.inference, level)
    lines = [[f"{name}[{time}]", *figure_cells(*line)] for name, line in figures.items()]
    grid = Grid(["latest", *interval_header(level)], lines)
    if not (jumps := paths.jump_chances(belief.inference)):
        return [grid]
    likeliest = sorted(jumps, key=jumps.__getitem__, reverse=True)[:RANKED]
    return [grid, Facts([("likeliest jumps", [f"{jumps[at]:.3f} at {at}" for at in likeliest])])]


def evidence_cell(log_evidence: float, accuracy: Accuracy) -> str:
    """To the decimals that are known, from 2 to 6."""
    return f"{log_evidence:.{min(max(-math.floor(math.log10(accuracy.error)) - 1, 2), 6)}f}"


def accuracy_fact(accuracy: Accuracy) -> tuple[str, list[str]]:
    return "accuracy", [f"{accuracy.method}, error at most {accuracy.error:.2g}"]


def chance(probability: questions.Probability) -> str:
    """A probability, to the digits that are known."""
    floor = probability.floor
    if probability < floor:
        return f"< {floor:g}"
    rough = max(floor, 1e-4)
    if probability > 1 - rough and floor:
        return f"> {1 - rough:g}"
    return f"{probability:.{round(-math.log10(floor))}f}" if floor > 1e-4 else f"{probability:.4g}"
