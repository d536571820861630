"""From model text to means, sds and evidence, beside samplers and a hand-made grid.

Name workloads on the command line to run only those.
"""

import itertools
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import bayesfold as bf
from benchmarks.grids import KINDS, grid_means
from benchmarks.timing import Result, median_time, middle, show, timed_calls
from benchmarks.workloads import WORKLOADS, Columns, Workload

SAMPLERS = ("NumPyro", "nutpie")
EVIDENCE = ("bioassay", "robust_1k", "logistic_500")
STANDARD_ERRORS = 5  # a sampler's figure may lie this far from ours
CALLS = 9


def answer(workload: Workload, data: Columns) -> tuple[bf.Belief, np.ndarray, float]:
    belief = bf.Belief(workload.prior, workload.likelihood).update(data)
    marginals = [belief[name] for name in belief.parameters]
    return belief, np.array([(each.mean(), each.std()) for each in marginals]), belief.log_evidence


def on_fresh_rows(workload: Workload, work: Callable[[Columns], object]) -> float:
    """The median seconds of calls that each get rows of their own. No result is held."""
    tables = map(workload.data, itertools.count(1))
    return middle(timed_calls(lambda rows: bool(work(rows)), tables, CALLS))[0]


def peer(*arguments: str, module: str = "samplers", limit: float | None = None) -> dict[str, Any]:
    command = [sys.executable, "-m", f"benchmarks.{module}", *arguments]
    done = subprocess.run(command, capture_output=True, check=True, timeout=limit)
    return json.loads(done.stdout.splitlines()[-1])


def check(what: str, off: float, allowed: float) -> None:
    if not off <= allowed:
        raise SystemExit(
            f"{what}: the answers differ by {off:.3g}, and only {allowed:.3g} is allowed."
        )


def compare(name: str) -> Iterator[Result]:
    workload = WORKLOADS[name]
    data = workload.data()
    belief, moments, log_evidence = answer(workload, data)
    ours, error = on_fresh_rows(workload, partial(answer, workload)), belief.accuracy.error

    def off(means: Sequence[float]) -> float:
        return float(np.max(np.abs(moments[: len(means), 0] - means) / moments[: len(means), 1]))

    found = {sampler: peer(sampler, name) for sampler in SAMPLERS}
    for sampler, each in found.items():
        check(
            f"{name}, {sampler}",
            off(each["means"]),
            STANDARD_ERRORS * each["standard_error"] + error,
        )
    faster = min(found, key=lambda sampler: found[sampler]["seconds"])
    yield Result(workload.title, ours, faster, found[faster]["seconds"], workload.goal)
    if name in EVIDENCE:
        nested = peer("dynesty", name)
        check(
            f"{name}, dynesty",
            abs(nested["log_evidence"] - log_evidence),
            STANDARD_ERRORS * nested["standard_error"],
        )
        yield Result(f"evidence: {workload.title}", ours, "dynesty", nested["seconds"], 100)
    if workload.kind in KINDS:
        check(f"{name}, grid", off(grid_means(workload.kind, data)), 0.02)
        floor = on_fresh_rows(workload, partial(grid_means, workload.kind))
        yield Result(f"floor: {workload.title}", ours, "NumPy grid", floor)


def whole_process() -> Result:
    workload = WORKLOADS["bioassay"]
    with tempfile.TemporaryDirectory() as folder:
        model, data = Path(folder, "model.toml"), Path(folder, "data.csv")
        model.write_text(f'prior = "{workload.prior}"\nlikelihood = "{workload.likelihood}"\n')
        pl.DataFrame(workload.data()).write_csv(data)
        command = [Path(sys.executable).with_name("bayesfold"), "update", model, data]
        ours = median_time(partial(subprocess.run, command, capture_output=True, check=True))
    times = {
        sampler: median_time(partial(peer, sampler, "bioassay", "--cold"), 2)
        for sampler in SAMPLERS
    }
    faster = min(times, key=times.__getitem__)
    return Result("whole process: bioassay", ours, faster, times[faster], 10)


def run(names: Sequence[str] = (*WORKLOADS, "process")) -> Iterator[Result]:
    for name in names:
        yield from [whole_process()] if name == "process" else compare(name)


if __name__ == "__main__":
    show(run(sys.argv[1:]) if sys.argv[1:] else run())
