"""A model, its rows and its known answers."""

from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class Problem:
    """`truth` holds the laws of some parameters and expressions, right to `precision`.

    A spelling holds the arguments of `Belief` that differ in an equivalent model. The law called
    "next" is the prediction for the row `given`. `best` is an indexed name, and its labels' chances
    and losses. Where there is no answer, the message must match `refusal`.
    """

    prior: str
    likelihood: str
    data: dict
    log_evidence: float | None = None
    truth: dict = field(default_factory=dict)
    spellings: dict = field(default_factory=dict)
    given: dict = field(default_factory=dict)
    best: tuple | None = None
    refusal: str | None = None
    target: float = 1e-4
    precision: float = 1e-9

    def __post_init__(self):
        for name, law in self.truth.items():
            assert law.error <= self.precision, f"the oracle of {name} is off by {law.error:.1g}"


def spread(rng, low, high):
    """A number of three digits, with every order of size from `low` to `high` equally likely."""
    return float(f"{np.exp(rng.uniform(np.log(low), np.log(high))):.3g}")


def pick(rng, options):
    return options[rng.integers(len(options))]


def over_rows(log_density, *columns):
    return sum(log_density(*row) for row in zip(*columns, strict=True))


def normal_rows(y, mu, sigma):
    squares = np.sum((y - y.mean()) ** 2) + len(y) * (y.mean() - mu) ** 2
    return -0.5 * squares / sigma**2 - len(y) * np.log(sigma * np.sqrt(2 * np.pi))
