"""50 million CSV rows through the command line, against Polars' streaming sum of the column."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.timing import Result, show

MANY, FEW, START_UP, CHUNK = 50_000_000, 5_000_000, 1_000, 1_000_000
MEGABYTES, ROUNDS = 500, 4
MODEL = 'prior = "mu ~ Normal(0, 10); sigma ~ HalfNormal(5)"\nlikelihood = "y ~ Normal(mu, sigma)"'
SUM = (
    "import sys, polars as pl\n"
    "print(pl.scan_csv(sys.argv[1]).select(pl.col('y').sum()).collect(engine='streaming').item())"
)
# A child's peak memory starts from its parent's, so a small process stands in between.
PEAK = (
    "import resource, subprocess, sys\n"
    "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)\n"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)
PEAK_UNIT = 1 if sys.platform == "darwin" else 1024  # bytes


def written(folder: Path, rows: int) -> Path:
    """Simulated rows of one column, with four decimals."""
    path, rng = folder / f"{rows}.csv", np.random.default_rng(0)
    with path.open("wb") as file:
        for start in range(0, rows, CHUNK):
            chunk = pl.DataFrame({"y": rng.normal(1, 2, min(CHUNK, rows - start))})
            chunk.write_csv(file, include_header=not start, float_precision=4)
    return path


@dataclass(frozen=True)
class Run:
    seconds: float
    processor_seconds: float
    printed: str


def timed(commands: list[list[str | Path]]) -> list[Run]:
    """The best of each, taken in turns so that a busy spell does not fall on one alone."""
    runs: list[list[Run]] = [[] for _ in commands]
    for _ in range(ROUNDS):
        for command, found in zip(commands, runs, strict=True):
            start, used = time.perf_counter(), sum(os.times()[2:4])
            printed = subprocess.check_output(command, text=True)
            found.append(Run(time.perf_counter() - start, sum(os.times()[2:4]) - used, printed))
    return [
        Run(min(r.seconds for r in each), min(r.processor_seconds for r in each), each[0].printed)
        for each in runs
    ]


def run() -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "model.toml").write_text(MODEL)
        update = [sys.executable, "-m", "bayesfold", "update", folder / "model.toml", "--json"]
        paths = [written(folder, rows) for rows in (START_UP, FEW, MANY)]
        saving = [*update, "--save", folder / "belief", "--overwrite"]
        idle, few, many, saved_idle, saved, peer_idle, peer = timed(
            [[*update, path] for path in paths]
            + [[*saving, path] for path in paths[::2]]
            + [[sys.executable, "-c", SUM, path] for path in paths[::2]]
        )
        peak = int(subprocess.check_output([sys.executable, "-c", PEAK, *saving, paths[-1]]))
    answer, mean = json.loads(many.printed), float(peer.printed) / MANY
    assert answer["rows"] == MANY
    np.testing.assert_allclose(answer["parameters"]["mu"]["mean"], mean, atol=1e-7)
    workload = f"{MANY:,} CSV rows"
    ours, theirs = many.seconds - idle.seconds, peer.seconds - peer_idle.seconds
    yield Result(f"{workload}, less start-up", ours, "Polars' streaming sum", theirs, 1 / 4)
    yield Result(f"{workload}, memory", peak * PEAK_UNIT / 1e6, "the limit", MEGABYTES, 1, "MB")
    # The shorter time is a small difference of two noisy ones, so linear means within a quarter.
    short, long = (each.processor_seconds - idle.processor_seconds for each in (few, many))
    scaled = f"{FEW:,} rows, scaled up", short * MANY / FEW
    yield Result(f"{workload}, processor time less start-up", long, *scaled, 0.8)
    remembered = saved.processor_seconds - saved_idle.processor_seconds
    yield Result(f"{workload}, the same with --save", remembered, "with no record", long, 0.75)


if __name__ == "__main__":
    show(run())
