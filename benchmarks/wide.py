"""Processor time for regressions of many coefficients, on simulated rows."""

import time

import numpy as np
from scipy import special

import bayesfold as bf

LIKELIHOODS = {
    "logistic": "y ~ Bernoulli(logistic(a + dot(b)))",
    "Poisson": "y ~ Poisson(exp(a + dot(b)))",
    "Student-t": "y ~ StudentT(4, a + dot(b), s)",
}
CASES = [  # the rows' family, the coefficients' prior, how many of them, and how many rows
    ("logistic", "Normal(0, 1)", 100, 2_000),
    ("logistic", "StudentT(3, 0, 2.5)", 200, 4_000),
    ("logistic", "Laplace(0, 0.5)", 200, 3_000),
    ("Poisson", "Normal(0, 1)", 300, 6_000),
    ("logistic", "Normal(0, 1)", 499, 10_000),
    ("logistic", "Normal(0, 1)", 200, 1_000),
    ("Student-t", "Normal(0, 1)", 100, 2_000),
    ("logistic", "Normal(0, s)", 150, 1_500),
]


def seconds(family: str, prior: str, size: int, count: int) -> float:
    """From text to `accuracy`, which takes the evidence and every marginal."""
    rng = np.random.default_rng(0)
    design = rng.normal(size=(size, count)) + 0.3 * rng.normal(size=count)
    line = rng.normal(0, 1.5 / size**0.5, size) @ design
    outcomes = {
        "logistic": rng.random(count) < special.expit(line),
        "Poisson": rng.poisson(np.exp(line / 2)),
        "Student-t": line + rng.standard_t(4, count),
    }
    rows = {f"x{n}": x for n, x in enumerate(design, 1)} | {"y": outcomes[family]}
    spread = "s ~ HalfNormal(1); " * (", s)" in prior + LIKELIHOODS[family])
    start = time.process_time()
    belief = bf.Belief(
        f"{spread}a ~ Normal(0, 2.5); b{{x1...x{size}}} ~ {prior}", LIKELIHOODS[family]
    )
    assert belief.update(rows).accuracy.error <= 0.03
    return time.process_time() - start


if __name__ == "__main__":
    for case in CASES:
        print("| {} | `{}` | {} | {:,} | {:.1f} s |".format(*case, seconds(*case)), flush=True)
