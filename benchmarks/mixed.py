"""Mixed models, beside the faster sampler in its better parametrisation.

We find the evidence and every parameter's mean and sd. Name models to run only those.
"""

import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import product
from subprocess import TimeoutExpired
from typing import Any

import numpy as np

import bayesfold as bf
from benchmarks.mixed_models import MODELS, Columns, MixedModel
from benchmarks.mixed_samplers import draws_for
from benchmarks.samplers import CHAINS, WANTED_ESS
from benchmarks.speed import SAMPLERS, STANDARD_ERRORS, check, peer
from benchmarks.timing import Result, median_call, show

GOALS = dict.fromkeys(MODELS, 100) | dict.fromkeys(["sleepstudy", "verbagg", "grouseticks"], 30)
START_UP = 60.0  # seconds allowed for a sampler's imports and compilation, which do not count
DRAWING = 0.25  # the least share of a run that is not warm-up


def answer(model: MixedModel, data: Columns) -> tuple[bf.Belief, np.ndarray, float]:
    belief = bf.Belief(model.prior, model.likelihood).update(data)
    marginals = [belief[name] for name in (*model.shared, *belief.parameters)]
    return belief, np.array([(each.mean(), each.std()) for each in marginals]), belief.log_evidence


def rivals(name: str, rows: int) -> dict[str, dict[str, Any]]:
    """Each is stopped once it would lose even if all its draws were independent."""
    found: dict[str, dict[str, Any]] = {}
    scaling = 1 + DRAWING * (WANTED_ESS / (CHAINS * draws_for(rows)) - 1)
    for form, sampler in product(("centred", "non-centred"), reversed(SAMPLERS)):
        best = min((each["seconds"] for each in found.values()), default=None)
        with suppress(TimeoutExpired):
            limit = best and START_UP + best / scaling
            result = peer(sampler, name, form, module="mixed_samplers", limit=limit)
            found[f"{sampler}, {form}"] = result
    return found


def compare(name: str) -> Result:
    model, data = MODELS[name], MODELS[name].data()
    ours, (_, moments, _) = median_call(partial(answer, model, data), 5)
    found = rivals(name, len(data["y"]))
    faster = min(found, key=lambda each: found[each]["seconds"])
    means, sds = moments[: len(model.shared)].T
    off = np.max(np.abs(means - found[faster]["means"]) / sds)
    check(f"{name}, {faster}", off, STANDARD_ERRORS * found[faster]["standard_error"] + 0.03)
    return Result(name, ours, faster, found[faster]["seconds"], GOALS[name])


def run(names: Sequence[str] = tuple(MODELS)) -> Iterator[Result]:
    return map(compare, names)


if __name__ == "__main__":
    show(run(sys.argv[1:]) if sys.argv[1:] else run())
