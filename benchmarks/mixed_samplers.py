"""Time one sampler on one mixed model, as `samplers` does, and print JSON.

python -m benchmarks.mixed_samplers PEER MODEL centred|non-centred
"""

import json
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from benchmarks.mixed_models import MODELS, Columns, MixedModel
from benchmarks.samplers import time_numpyro, time_nutpie

Normal = Callable[[str, Any, Any, int], Any]  # a name, a mean, an sd and a length, to a variable


def predictor(model: MixedModel, d: Columns, shared: dict[str, Any], normal: Normal) -> Any:
    total = sum(shared[f"b_{x}"] * d[x] for x in model.fixed)
    for g in model.effects:
        size, sd = int(d[g].max()) + 1, shared[f"sd_{g}"]
        total += (u := normal(g, 0.0, sd, size))[d[g]]
        if model.slope:
            rho, own = shared["rho"], shared["sd_slope"]
            v = normal("v", rho * own / sd * u, own * (1 - rho**2) ** 0.5, size)
            total += v[d[g]] * d[model.slope[0]]
    return total


def spelt(normal: Normal, centred: bool) -> Normal:
    return normal if centred else lambda name, mean, sd, n: mean + sd * normal(name, 0.0, 1.0, n)


def pymc_model(model: MixedModel, d: Columns, centred: bool) -> Any:
    import pymc as pm

    with pm.Model() as built:
        shared = {f"b_{x}": pm.Normal(f"b_{x}", *moments) for x, moments in model.fixed.items()}
        shared |= {name: pm.HalfNormal(name, scale) for name, scale in model.spreads.items()}
        shared |= {"rho": pm.Uniform("rho", -1, 1)} if model.slope else {}
        normal = spelt(lambda name, mean, sd, n: pm.Normal(name, mean, sd, shape=n), centred)
        eta = predictor(model, d, shared, normal)
        if model.family == "Normal":
            pm.Normal("y", eta, shared["sigma"], observed=d["y"])
        elif model.family == "Bernoulli":
            pm.Bernoulli("y", logit_p=eta, observed=d["y"].astype(int))
        else:
            pm.Poisson("y", np.exp(eta), observed=d["y"].astype(int))
    return built


def numpyro_model(model: MixedModel, d: Columns, centred: bool) -> None:
    import jax.numpy as jnp
    import numpyro.distributions as dist
    from numpyro import sample

    def normal(name: str, mean: Any, sd: Any, size: int) -> Any:
        return sample(name, dist.Normal(mean, sd).expand([size]))

    shared = {f"b_{x}": sample(f"b_{x}", dist.Normal(*each)) for x, each in model.fixed.items()}
    shared |= {name: sample(name, dist.HalfNormal(x)) for name, x in model.spreads.items()}
    shared |= {"rho": sample("rho", dist.Uniform(-1, 1))} if model.slope else {}
    eta = predictor(model, d, shared, spelt(normal, centred))
    if model.family == "Normal":
        sample("y", dist.Normal(eta, shared["sigma"]), obs=d["y"])
    elif model.family == "Bernoulli":
        sample("y", dist.Bernoulli(logits=eta), obs=d["y"].astype(int))
    else:
        sample("y", dist.Poisson(jnp.exp(eta)), obs=d["y"].astype(int))


def draws_for(rows: int) -> int:
    return 5_000 if rows < 300 else 1_000 if rows < 10_000 else 500


def main(sampler: str, name: str, form: str) -> dict[str, Any]:
    model, centred = MODELS[name], form == "centred"
    data = model.data()
    rows = len(data["y"])
    draws = draws_for(rows)
    if sampler == "nutpie":
        return time_nutpie(pymc_model(model, data, centred), model.shared, draws)
    return time_numpyro(partial(numpyro_model, model, data, centred), model.shared, draws, rows)


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))
