"""One row at a time: against empiricaldist's grid, and against fitting afresh after each row."""

import time
from collections.abc import Iterator

import numpy as np

import bayesfold as bf
from benchmarks.timing import Result, median_time, show

NORMAL_ROWS, GRID = 2_000, 200
ROBUST_ROWS, PREFIXES = 10_000, 40
FIRST_ROWS = 20  # taken in before the clock of the Normal stream starts


def normal_stream() -> Iterator[Result]:
    from empiricaldist import Pmf

    rows = np.random.default_rng(0).normal(1, 2, FIRST_ROWS + NORMAL_ROWS).tolist()
    prior = bf.Belief("mu ~ Normal(0, 10); sigma ~ HalfNormal(5)", "y ~ Normal(mu, sigma)")
    mu, sigma = (
        axis.ravel() for axis in np.meshgrid(np.linspace(-1, 3, GRID), np.linspace(0.5, 4, GRID))
    )
    means = []

    def ours(read: bool) -> bf.Belief:
        belief = prior.update(rows[:FIRST_ROWS])
        for y in rows[FIRST_ROWS:]:
            belief = belief.update(y)
            if read:
                belief["mu"].mean()
        return belief

    def theirs() -> None:
        pmf = Pmf(np.exp(-((mu / 10) ** 2 + (sigma / 5) ** 2) / 2))
        for y in rows:
            pmf *= np.exp(-(((y - mu) / sigma) ** 2) / 2) / sigma
            pmf.normalize()
        means.append((pmf.ps * mu).sum())

    peer = f"empiricaldist's {GRID} x {GRID} update alone", median_time(theirs) / len(rows)
    yield Result("one Normal row", median_time(lambda: ours(False)) / NORMAL_ROWS, *peer, 10)
    reading = median_time(lambda: ours(True)) / NORMAL_ROWS
    yield Result("one Normal row, and the mean", reading, *peer, 1 / 2)
    np.testing.assert_allclose(means, ours(False)["mu"].mean(), atol=1e-4)


def robust_stream() -> Result:
    """Fitting afresh is timed on an evenly spread sample of the prefixes, and scaled up."""
    rows = 1 + 2 * np.random.default_rng(0).standard_t(4, ROBUST_ROWS)
    prior = bf.Belief(
        "mu ~ Normal(0, 10); sigma ~ HalfNormal(5); nu ~ Gamma(2, 0.1)",
        "y ~ StudentT(nu, mu, sigma)",
    )
    belief, means = prior, {}
    start = time.perf_counter()
    for y in rows.tolist():
        belief = belief.update(y)
        means[belief.rows] = belief["mu"].mean()
    ours, theirs = time.perf_counter() - start, 0.0
    share = ROBUST_ROWS / PREFIXES
    for size in (share * (np.arange(PREFIXES) + 0.5)).astype(int):
        start = time.perf_counter()
        fresh = prior.update(rows[:size])["mu"]
        mean = fresh.mean()
        theirs += (time.perf_counter() - start) * share
        np.testing.assert_allclose(means[size], mean, rtol=0, atol=2e-4 * fresh.std())
    workload = f"{ROBUST_ROWS:,} Student-t rows, and the mean after each"
    return Result(workload, ours, f"fitting afresh, from {PREFIXES} of the prefixes", theirs, 3)


def run() -> Iterator[Result]:
    yield from normal_stream()
    yield robust_stream()


if __name__ == "__main__":
    show(run())
