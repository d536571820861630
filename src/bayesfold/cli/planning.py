"""What `next` prints: the candidate rows, the most informative first."""

from collections.abc import Sequence
from typing import Any

from bayesfold.beliefs.groups.groups import Groups
from bayesfold.beliefs.hypotheses.hypotheses import Hypotheses
from bayesfold.beliefs.planning.candidates import Information
from bayesfold.cli.answers import json_text
from bayesfold.cli.destinations import draw
from bayesfold.cli.options import Request
from bayesfold.errors import ModelError
from bayesfold.observations.batches import Source
from bayesfold.observations.label_rule import as_text as texts
from bayesfold.report.beliefs import noted
from bayesfold.report.page import MAX_LINES, Grid, as_text


def ranking(belief: Any, files: Source | None, about: Sequence[str], asked: Request) -> str:
    if isinstance(belief, Groups):
        raise ModelError(
            "next ranks rows for one belief. For groups, use show --best NAME --worth ROWS, or "
            "index the parameter in the prior instead of --by."
        )
    if about and isinstance(belief, Hypotheses):
        raise ModelError("For hypotheses, the bits are about which is true. Leave out --about.")
    found = belief.information(files, name=asked.name, **({"about": about} if about else {}))
    if not isinstance(found, Information):
        raise ModelError(
            f"The model reads no other column, so every row is expected to give {found:.3f} bits."
        )
    draw(found, asked.plot)
    ranked = found.rows.sort("bits", descending=True, maintain_order=True)
    if asked.json:
        rows = [{"given": row, "bits": row.pop("bits")} for row in ranked.to_dicts()]
        return json_text({"candidates": rows, "error": found.error, "notes": found.notes})
    shown = ranked.head(MAX_LINES)
    cells = zip(*map(texts, shown[:, :-1]), (f"{x:.3f}" for x in shown["bits"]), strict=True)
    grid = Grid(shown.columns, list(map(list, cells)), shown.width - 1, len(ranked) - len(shown))
    return as_text([grid, *noted(found.notes)])
