"""A million hypotheses against empiricaldist, and many predictions at once against one by one."""

from collections.abc import Iterator

import numpy as np

import bayesfold as bf
from benchmarks.timing import Result, median_time, show

HYPOTHESES, TOSSES, PREDICTIONS = 1_000_000, 1_000, 10_000


def million_hypotheses() -> Iterator[Result]:
    from empiricaldist import Pmf

    tosses = (np.random.default_rng(0).random(TOSSES) < 0.3).astype(int).tolist()
    means = []

    def ours(singly: bool) -> None:
        coin = bf.Belief("theta ~ Uniform(0, 1)", "heads ~ Bernoulli(theta)")
        coin = coin.discretize(theta=HYPOTHESES)
        for rows in tosses if singly else [tosses]:
            coin = coin.update(rows)
        means.append(coin["theta"].mean())

    def theirs() -> None:
        theta = (np.arange(HYPOTHESES) + 0.5) / HYPOTHESES
        pmf, likelihood = Pmf(1 / HYPOTHESES, theta), (1 - theta, theta)
        for heads in tosses:
            pmf *= likelihood[heads]
            pmf.normalize()
        means.append(pmf.mean())

    peer, at_once, singly = map(median_time, (theirs, lambda: ours(False), lambda: ours(True)))
    np.testing.assert_allclose(means, (sum(tosses) + 1) / (TOSSES + 2), rtol=1e-9)
    workload = f"{HYPOTHESES:,} hypotheses, {TOSSES:,} rows"
    yield Result(f"{workload} at once", at_once, "empiricaldist, row by row", peer, 10)
    yield Result(f"{workload} one by one", singly, "empiricaldist, row by row", peer, 10)


def many_predictions() -> Result:
    rng = np.random.default_rng(0)
    x, new = rng.normal(size=200), rng.normal(size=PREDICTIONS)
    belief = bf.Belief(
        "a ~ Normal(0, 5); b ~ Normal(0, 5)", "y ~ Bernoulli(logistic(a + b * x))"
    ).update({"x": x, "y": rng.logistic(size=200) < 0.5 + x})
    belief.predict({"x": 0}).pmf(1)  # both sides start from a finished posterior
    found = []
    ours = median_time(lambda: found.append(belief.predict({"x": new}).pmf(1)))
    theirs = median_time(lambda: found.append([belief.predict({"x": each}).pmf(1) for each in new]))
    np.testing.assert_allclose(found[0], found[-1], atol=1e-3)
    return Result(f"{PREDICTIONS:,} predictions in one call", ours, "one by one", theirs, 20)


def run() -> Iterator[Result]:
    yield from million_hypotheses()
    yield many_predictions()


if __name__ == "__main__":
    show(run())
