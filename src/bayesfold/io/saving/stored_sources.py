"""The record of a belief's files and counts column as plain data, and back."""

from typing import Any

import numpy as np

from bayesfold.io.reading.fingerprints import Fingerprint
from bayesfold.io.reading.traces import Trace
from bayesfold.io.saving.container import count, field, floats, hashes, require
from bayesfold.observations.sifting import Weights, column_of
from bayesfold.observations.sources import Sources


def store_sources(sources: Sources) -> dict[str, Any]:
    files = [
        {"path": f.path, "size": f.size, "sha256": f.sha256, "sheet": f.sheet, "partly": f.partly}
        | {"trace": f.trace and _store_trace(f.trace)}
        for f in sources.files
    ]
    weighted = isinstance(sources.counts, Weights)
    return {"files": files, "counts": column_of(sources.counts), "weighted": weighted}


def _store_trace(trace: Trace) -> dict[str, Any]:
    return {
        "size": trace.size,
        "sums": np.array([trace.digest, trace.layout], np.uint64),
        "held": len(trace.outcomes),
        "contexts": trace.contexts,
        **({} if np.array_equal(trace.keys, trace.contexts) else {"keys": trace.keys}),
        "outcomes": trace.outcomes,
        "complete": trace.complete,
        "span": trace.span and np.array(trace.span),
    }


def restore_sources(document: Any) -> Sources:
    files = tuple(
        Fingerprint(
            field(each, "path", str, None),
            count(each, "size"),
            field(each, "sha256", str),
            field(each, "sheet", str, None),
            _restore_trace(each["trace"]) if field(each, "trace", dict, None) else None,
            field(each, "partly", bool),
        )
        for each in field(document, "files", list)
    )
    column = field(document, "counts", str, None)
    return Sources(files, Weights(column) if column and document.get("weighted") else column)


def _restore_trace(stored: Any) -> Trace:
    size, held, span = count(stored, "size"), count(stored, "held"), None
    require(held <= size, "a file has more hashes than rows")
    if field(stored, "span") is not None:
        low, high = floats(stored, "span", 2).tolist()
        span = low, high
    digest, layout = hashes(stored, "sums", 2).tolist()
    contexts, outcomes = hashes(stored, "contexts", held), hashes(stored, "outcomes", held)
    keys = hashes(stored, "keys", held) if "keys" in stored else contexts
    complete = field(stored, "complete", bool)
    return Trace(size, digest, layout, contexts, keys, outcomes, complete, span)
