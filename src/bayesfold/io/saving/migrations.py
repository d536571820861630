"""Documents of an earlier format, as the present one would have them."""

from typing import Any

from bayesfold.io.saving.container import field


def migrated(document: dict[str, Any], version: int) -> dict[str, Any]:
    """What an earlier format did not record is left unknown, never made up."""
    if version == 1:
        files = field(document, "files", list)
        named = [column for each in files if (column := field(each, "counts", str, None))]
        document["counts"] = named[-1] if named else None
        document["files"] = [
            each | {"sheet": None, "trace": None, "partly": False} for each in files
        ]
        kind = field(document, "kind", str)
        if kind == "outcomes":
            document.update(examples=[], probes=[])
        for belief in field(document, "beliefs", list) if kind == "models" else [document]:
            if kind != "outcomes":
                field(belief, "summary", dict).update(given=[], examples=[])
                belief["probes"] = []
    return document
