"""Mixed models, beside the faster sampler in its better parametrisation.

We find the evidence and every parameter's mean and sd. Name models to run only those.
"""

import sys
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product

import numpy as np

import bayesfold as bf
from benchmarks.mixed_models import MODELS, Columns, MixedModel
from benchmarks.speed import SAMPLERS, STANDARD_ERRORS, check, peer
from benchmarks.timing import Result, median_call, show

GOAL = 10


def answer(model: MixedModel, data: Columns) -> tuple[bf.Belief, np.ndarray, float]:
    belief = bf.Belief(model.prior, model.likelihood).update(data)
    marginals = [belief[name] for name in (*model.shared, *belief.parameters)]
    return belief, np.array([(each.mean(), each.std()) for each in marginals]), belief.log_evidence


def compare(name: str) -> Result:
    model = MODELS[name]
    ours, (_, moments, _) = median_call(partial(answer, model, model.data()), 5)
    found = {
        f"{sampler}, {form}": peer(sampler, name, form, module="mixed_samplers")
        for sampler, form in product(SAMPLERS, ("centred", "non-centred"))
    }
    faster = min(found, key=lambda each: found[each]["seconds"])
    means, sds = moments[: len(model.shared)].T
    off = np.max(np.abs(means - found[faster]["means"]) / sds)
    check(f"{name}, {faster}", off, STANDARD_ERRORS * found[faster]["standard_error"] + 0.03)
    return Result(name, ours, faster, found[faster]["seconds"], GOAL)


def run(names: Sequence[str] = tuple(MODELS)) -> Iterator[Result]:
    return map(compare, names)


if __name__ == "__main__":
    show(run(sys.argv[1:]) if sys.argv[1:] else run())
