"""Many groups at once, against a direct computation and against a loop of single beliefs."""

import resource
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import numpy as np
import polars as pl
from scipy import stats

import bayesfold as bf
from benchmarks.speed import answer
from benchmarks.timing import Result, median_time, show
from benchmarks.workloads import WORKLOADS, make_data

CONJUGATE_GROUPS, INTEGRATED_GROUPS = 1_000_000, 100_000
LOOPED_GROUPS = 200  # the loop is timed on this many, and scaled up
MEGABYTE = 1e6 if sys.platform == "darwin" else 1e3  # in the units of ru_maxrss


def simulated(groups: int, rows_each: int) -> pl.DataFrame:
    rng = np.random.default_rng(0)
    group = rng.permutation(np.repeat(np.arange(groups), rows_each))
    trials, dose = rng.integers(1, 50, len(group)), rng.normal(size=len(group))
    chance = 1 / (1 + np.exp(-rng.normal(-1, 1, groups)[group] - dose))
    return pl.DataFrame({"g": group, "n": trials, "x": dose, "k": rng.binomial(trials, chance)})


def direct(rows: pl.DataFrame) -> pl.DataFrame:
    sums = rows.group_by("g").agg(pl.sum("n", "k"))
    law = stats.beta(1 + sums["k"].to_numpy(), 1 + (sums["n"] - sums["k"]).to_numpy())
    low, high = law.interval(0.95)
    return sums.select("g", mean=law.mean(), sd=law.std(), median=law.median(), low=low, high=high)


def conjugate() -> Result:
    rows, belief = simulated(CONJUGATE_GROUPS, 3), bf.Belief("p ~ Beta(1, 1)", "k ~ Binomial(n, p)")
    ours = median_time(lambda: belief.by("g").update(rows).summary())
    theirs = median_time(lambda: direct(rows))
    return Result("1,000,000 conjugate groups", ours, "Polars and SciPy", theirs, 0.5)


def integrated() -> list[Result]:
    rows = simulated(INTEGRATED_GROUPS, 5)
    belief = bf.Belief("a ~ Normal(0, 2)", "k ~ Binomial(n, logistic(a + x))")

    def summarise() -> None:
        assert (belief.by("g").update(rows).summary()["status"] == "ok").all()

    ours = median_time(summarise)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / MEGABYTE
    parts = rows.filter(pl.col("g") < LOOPED_GROUPS).partition_by("g")
    loop = median_time(lambda: [belief.update(part).summary() for part in parts])
    name, scaled = "100,000 non-conjugate groups", loop * INTEGRATED_GROUPS / LOOPED_GROUPS
    return [
        Result(name, ours, f"a loop of beliefs, scaled from {LOOPED_GROUPS}", scaled, 30),
        Result(f"{name}, peak memory", peak, "the limit", 1000, 1, "MB"),
    ]


def growth() -> Iterator[Result]:
    """A ratio of 1 means that a hierarchy's time is linear in its groups."""
    for workload in WORKLOADS["betas_10k"], WORKLOADS["binomials_10k"]:
        small, large = (
            median_time(partial(answer, workload, make_data(workload.kind, groups)))
            for groups in (10_000, 100_000)
        )
        title = workload.title.replace("10,000", "100,000")
        yield Result(title, large, "10,000 groups, scaled up", 10 * small, 0.8)


def run() -> Iterator[Result]:
    # A process of its own, so that the peak memory is this workload's alone.
    with ProcessPoolExecutor(1, get_context("forkserver")) as pool:
        yield from pool.submit(integrated).result()
    yield conjugate()
    yield from growth()


if __name__ == "__main__":
    show(run())
