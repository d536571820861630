"""Seeded random models that have no answer, each with what its refusal must say."""

import numpy as np

from tests.battery.problem import Problem, pick, spread
from tests.battery.problems.planes import _separated


def improper_by_separation(rng):
    (x, y), link = _separated(rng), pick(rng, ["logistic", "Phi"])
    prior = f"a ~ {pick(rng, ['Flat()', 'Normal(0, 3)'])}; b ~ Flat()"
    return Problem(prior, f"y ~ Bernoulli({link}(a + b * x))", {"x": x, "y": y}, refusal="improper")


def _scaled_family(rng):
    return f"y ~ {pick(rng, ['Normal(', 'Laplace(', 'Logistic(', 'StudentT(4, ', 'Gumbel('])}m, s)"


def improper_by_too_few_rows(rng):
    data = {"y": rng.normal(0, spread(rng, 0.01, 100), 2)}
    return Problem("m ~ Flat(); s ~ HalfFlat()", _scaled_family(rng), data, refusal="improper")


def improper_by_ties(rng):
    data = {"y": np.full(rng.integers(2, 9), round(rng.normal(0, 5), 2))}
    prior = "m ~ Normal(0, 10); s ~ Exponential(1)"
    return Problem(prior, _scaled_family(rng), data, refusal="improper")


def impossible_rows(rng):
    y = rng.uniform(0, 1, 4) + np.array([0, 0, 0, spread(rng, 3, 50)])
    likelihood = "y ~ Uniform(t - 1, t + 1)"
    return Problem("t ~ Normal(0, 20)", likelihood, {"y": y}, refusal="impossible")


def invalid_scale(rng):
    prior = f"m ~ Normal(0, 5); s ~ Normal({spread(rng, 1, 100)}, 1)"
    return Problem(prior, _scaled_family(rng), {"y": rng.normal(size=5)}, refusal="negative")


def fractional_count(rng):
    likelihood = f"k ~ {pick(rng, ['Poisson(t)', 'NegativeBinomial(t, 2)', 'Geometric(t)'])}"
    data = {"k": [2, 1 + spread(rng, 1e-6, 0.9)]}
    return Problem("t ~ Beta(2, 2)", likelihood, data, refusal="row 2.*whole")
