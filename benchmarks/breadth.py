"""Every public method and command, on models that the headline benchmarks do not use.

The peer is the same call on the small input, so the ratio shows how the cost grows.
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import bayesfold as bf
from benchmarks.timing import Result, median_time, show

SMALL, LARGE = 100, 100_000
MODELS = {
    "censored Weibull": (
        "k ~ Gamma(2, 1); a ~ Normal(0, 10); b ~ Normal(0, 2)",
        "t ~ Censored(Weibull(k, exp(a + b * x)), right=running)",
    ),
    "negative binomial": (
        "a ~ Normal(0, 2); b ~ Normal(0, 2); k ~ Gamma(2, 0.1)",
        "n ~ NegativeBinomial(exp(a + b * x), k)",
    ),
    "mixture": (
        "k ~ Beta(2, 2); a ~ Normal(-1, 5); b ~ Normal(1, 5)",
        "y ~ Mixture([k, 1 - k], [Normal(a, 1), Normal(b, 1)])",
    ),
}
QUESTIONS: dict[str, Callable[[bf.Belief], object]] = {
    "summary": lambda belief: belief.summary(),
    "prob of one parameter": lambda belief: belief.prob("b > 0.1"),
    "prob of two": lambda belief: belief.prob("a * k > b"),
    "hdi": lambda belief: belief["b"].hdi(),
    "an expression's mean": lambda belief: belief["exp(a + b)"].mean(),
    "an expression's interval": lambda belief: belief["exp(a + b)"].interval(),
    "a prediction's interval": lambda belief: belief.predict({"x": 1}).interval(),
    "4,000 draws": lambda belief: belief.sample(4_000),
    "plot": lambda belief: belief.plot(),
}


def rows(count: int) -> pl.DataFrame:
    rng = np.random.default_rng(1)
    x = rng.normal(size=count)
    life, mean = rng.weibull(1.5, count) * np.exp(1 + 0.2 * x), np.exp(1.5 + 0.3 * x)
    return pl.DataFrame(
        {
            "x": x,
            "t": np.minimum(life, 3),
            "running": (life > 3) * 1,
            "n": rng.negative_binomial(3, 3 / (3 + mean)),
            "y": rng.normal(np.where(rng.random(count) < 0.4, -2, 2)),
        }
    )


def timings(model: tuple[str, str], count: int) -> dict[str, float]:
    """Each question is put to a fresh belief, whose means are known and nothing else."""
    data = rows(count)

    def fitted() -> bf.Belief:
        belief = bf.Belief(*model).update(data)
        belief["a"].mean()
        return belief

    found = {"text to means": median_time(fitted, 2)}
    for name, ask in QUESTIONS.items():
        for _ in range(2):  # the first time pays for imports
            belief, start = fitted(), time.perf_counter()
            ask(belief)
            found[name] = time.perf_counter() - start
    with tempfile.TemporaryDirectory() as folder:
        source, file, new = (Path(folder, name) for name in ("m.toml", "rows.csv", "new.csv"))
        source.write_text(f'prior = "{model[0]}"\nlikelihood = "{model[1]}"\n')
        data.write_csv(file)
        data.head(5).write_csv(new)
        saved = Path(folder, "saved.belief")
        found["save and load"] = median_time(lambda: (belief.save(saved), bf.load(saved)))
        for command in (["update", source, file], ["show", saved], ["predict", saved, new]):
            line = [sys.executable, "-m", "bayesfold", *command]
            found[f"`bayesfold {command[0]}`"] = median_time(
                partial(subprocess.run, line, capture_output=True, check=True), 2
            )
    return found


def run() -> Iterator[Result]:
    """For each call, the model on which it is slowest."""
    times = {name: (timings(model, SMALL), timings(model, LARGE)) for name, model in MODELS.items()}
    for call in next(iter(times.values()))[0]:
        name = max(times, key=lambda each: times[each][1][call])
        small, large = (each[call] for each in times[name])
        yield Result(f"{call} ({name}), {LARGE:,} rows", large, f"{SMALL} rows", small)


if __name__ == "__main__":
    show(run())
