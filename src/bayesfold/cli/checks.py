"""What `check` and `simulate` print."""

from typing import TYPE_CHECKING, Any

from bayesfold.beliefs.scores import LeaveOneOut
from bayesfold.cli.answers import json_text
from bayesfold.report.beliefs import noted
from bayesfold.report.checks import describe_check, describe_comparison
from bayesfold.report.page import as_text, printable

if TYPE_CHECKING:
    import polars as pl

FORMULA = r"^\s*[=+\-@＝＋－＠]"  # noqa: RUF001  (spreadsheets read the full-width signs too)
PLAIN_NUMBER = r"^[+-]\d+(\.\d+)?$"


def check_report(found: Any, notes: tuple[str, ...], level: float, as_json: bool) -> str:
    """`found` is what `loo` gave: one belief's rows, or the table of several."""
    if not isinstance(found, LeaveOneOut):
        if as_json:
            return json_text({"hypotheses": found.to_dicts(), "notes": notes})
        return as_text([*describe_comparison(found), *noted(notes)])
    if not as_json:
        return as_text([*describe_check(found, level), *noted(notes)])
    figures = {"elpd": found.elpd, "se": found.se, "error": found.error}
    refitted = {"refitted": int(found.refitted.sum())}
    return json_text(figures | refitted | {"notes": notes, "rows": found.rows.to_dicts()})


def csv_text(frame: pl.DataFrame) -> str:
    """A label or a name that a spreadsheet would run as a formula gets a ' before it."""
    import polars as pl

    texts = frame.select(pl.col(pl.String, pl.Categorical, pl.Enum).cast(pl.String))
    header = pl.DataFrame([[name] for name in _inert(pl.Series(frame.columns))], orient="col")
    body = frame.with_columns(map(_inert, texts)).write_csv(include_header=False)
    return (header.write_csv(include_header=False) + body).removesuffix("\n")


def _inert(labels: pl.Series) -> pl.Series:
    distinct = labels.drop_nulls().unique()
    risky = distinct.str.contains(FORMULA) & ~distinct.str.contains(PLAIN_NUMBER)
    safe = ["'" * quoted + printable(text) for text, quoted in zip(distinct, risky, strict=True)]
    return labels.replace(distinct, safe) if safe else labels
