"""Time one sampler on one workload: python -m benchmarks.samplers PEER WORKLOAD [--cold].

Prints JSON. For NUTS, `seconds` is to a bulk effective sample size of 10,000 with two chains on
two cores: compilation is excluded, warm-up is paid once, and the draws are scaled by their
gradient counts. It is the median of runs with fresh seeds. The rows are compiled in, which can only
help. With --cold, the sampler just runs once at its own defaults, to be timed whole.
"""

import itertools
import json
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from benchmarks.timing import middle, timed_calls
from benchmarks.workloads import WORKLOADS, Columns, Workload

CHAINS, WANTED_ESS = 2, 10_000
SMALL = 10_000  # rows, up to which NumPyro is faster with a chain on each core
CHECKED = {  # the parameters whose means and effective sizes count
    "coin": ["theta"],
    "normal": ["mu", "sigma"],
    "bioassay": ["a", "b"],
    "schools": ["mu", "tau", "z"],
    "robust": ["mu", "sigma", "nu"],
    "logistic": ["beta"],
    "binomials": ["mu", "tau"],
    "betas": ["mu", "size"],
}


def design(data: Columns) -> np.ndarray:
    return np.column_stack([data[f"x{n}"] for n in range(8)])


def draw_count(workload: Workload) -> int:
    return 5_000 if workload.rows <= 1_000 else 1_000


def scaled(
    names: list[str], draws: Any, seconds: float, tuning: int, drawing: int
) -> dict[str, Any]:
    """`draws` maps names to (chains, draws, ...). The last two count gradients."""
    from arviz_stats.base import array_stats

    arrays = [np.asarray(draws[name]) for name in names]
    size = min(np.min(array_stats.ess(each, chain_axis=0, draw_axis=1)) for each in arrays)
    shared = [each for name, each in zip(names, arrays, strict=True) if name != "z"]
    return {
        "seconds": seconds * (tuning + drawing * WANTED_ESS / size) / (tuning + drawing),
        "means": np.hstack([each.mean(axis=(0, 1)) for each in shared]).tolist(),
        "standard_error": size**-0.5,
    }


def pymc_model(kind: str, d: Columns) -> Any:
    import pymc as pm

    with pm.Model() as model:
        if kind == "coin":
            theta = pm.TruncatedNormal("theta", 0.5, 0.1, lower=0, upper=1)
            pm.Binomial("y", d["y"].size, theta, observed=d["y"].sum())
        elif kind == "normal":
            pm.Normal("y", pm.Normal("mu", 39, 5), pm.HalfNormal("sigma", 5), observed=d["y"])
        elif kind == "bioassay":
            logits = pm.Normal("a", 0, 10) + pm.Normal("b", 0, 20) * d["log_dose"]
            pm.Binomial("y", d["animals"], logit_p=logits, observed=d["deaths"])
        elif kind == "schools":
            mu, tau = pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5)
            pm.Normal("y", mu + tau * pm.Normal("z", shape=8), d["se"], observed=d["y"])
        elif kind == "robust":
            mu, sigma = pm.Normal("mu", 0, 10), pm.HalfNormal("sigma", 5)
            pm.StudentT("y", nu=pm.Gamma("nu", 2, 0.1), mu=mu, sigma=sigma, observed=d["y"])
        elif kind == "logistic":
            logits = pm.math.dot(design(d), pm.Normal("beta", 0, 2.5, shape=8))
            pm.Bernoulli("y", logit_p=logits, observed=d["y"])
        elif kind == "betas":
            mu, size = pm.Beta("mu", 2, 2), pm.Gamma("size", 2, 0.1)
            theta = pm.Beta("theta", mu * size, (1 - mu) * size, shape=len(d["k"]))
            pm.Binomial("k", d["n"], theta, observed=d["k"])
        else:
            mu, tau = pm.Normal("mu", 0, 2), pm.HalfNormal("tau", 1)
            theta = pm.Normal("theta", mu, tau, shape=len(d["k"]))
            pm.Binomial("k", d["n"], logit_p=theta, observed=d["k"])
    return model


def time_nutpie(model: Any, names: list[str], draws: int) -> dict[str, Any]:
    """For a PyMC model, of which the parameters `names` count."""
    import nutpie

    compiled = nutpie.compile_pymc_model(model, var_names=names)
    sample = partial(nutpie.sample, compiled, progress_bar=False, chains=CHAINS, cores=CHAINS)
    sample(draws=2, tune=2, maxdepth=2, seed=1)  # finishes lazy compilation
    runs = []
    for seconds, fit in timed_calls(lambda n: sample(draws=draws, seed=n), itertools.count(1)):
        steps = [int(each["n_steps"].sum()) for each in (fit.warmup_sample_stats, fit.sample_stats)]
        runs.append(scaled(names, fit.posterior, seconds, *steps))
    return middle(runs, "seconds")


def run_nutpie(workload: Workload, cold: bool) -> dict[str, Any]:
    import nutpie

    model = pymc_model(workload.kind, workload.data())
    if not cold:
        return time_nutpie(model, CHECKED[workload.kind], draw_count(workload))
    fit = nutpie.sample(nutpie.compile_pymc_model(model), seed=1, progress_bar=False)
    return {"means": fit.posterior.mean().to_dataset().to_dataarray().values.tolist()}


def numpyro_model(kind: str, d: Columns) -> None:
    import numpyro.distributions as dist
    from numpyro import sample

    if kind == "coin":
        theta = sample("theta", dist.TruncatedNormal(0.5, 0.1, low=0.0, high=1.0))
        sample("y", dist.Binomial(d["y"].size, theta), obs=d["y"].sum())
    elif kind == "normal":
        mu, sigma = sample("mu", dist.Normal(39, 5)), sample("sigma", dist.HalfNormal(5))
        sample("y", dist.Normal(mu, sigma), obs=d["y"])
    elif kind == "bioassay":
        logits = sample("a", dist.Normal(0, 10)) + sample("b", dist.Normal(0, 20)) * d["log_dose"]
        sample("y", dist.Binomial(d["animals"], logits=logits), obs=d["deaths"])
    elif kind == "schools":
        mu, tau = sample("mu", dist.Normal(0, 5)), sample("tau", dist.HalfCauchy(5))
        sample(
            "y", dist.Normal(mu + tau * sample("z", dist.Normal().expand([8])), d["se"]), obs=d["y"]
        )
    elif kind == "robust":
        mu, sigma = sample("mu", dist.Normal(0, 10)), sample("sigma", dist.HalfNormal(5))
        sample("y", dist.StudentT(sample("nu", dist.Gamma(2, 0.1)), mu, sigma), obs=d["y"])
    elif kind == "logistic":
        beta = sample("beta", dist.Normal(0, 2.5).expand([8]))
        sample("y", dist.Bernoulli(logits=beta @ design(d).T), obs=d["y"])
    elif kind == "betas":
        mu, size = sample("mu", dist.Beta(2, 2)), sample("size", dist.Gamma(2, 0.1))
        theta = sample("theta", dist.Beta(mu * size, (1 - mu) * size).expand([len(d["k"])]))
        sample("k", dist.Binomial(d["n"], theta), obs=d["k"])
    else:  # centred, which suits groups with this much data
        mu, tau = sample("mu", dist.Normal(0, 2)), sample("tau", dist.HalfNormal(1))
        theta = sample("theta", dist.Normal(mu, tau).expand([len(d["k"])]))
        sample("k", dist.Binomial(d["n"], logits=theta), obs=d["k"])


def _numpyro_chain(model: Callable[[], None], draws: int, devices: int) -> Any:
    import numpyro
    from numpyro.infer import MCMC, NUTS

    numpyro.enable_x64()
    numpyro.set_host_device_count(devices)
    return MCMC(NUTS(model), num_warmup=500, num_samples=draws, progress_bar=False)


def time_numpyro(
    model: Callable[[], None], names: list[str], draws: int, rows: int
) -> dict[str, Any]:
    """For a NumPyro model of that many `rows`, of which the parameters `names` count."""
    import jax

    chain = _numpyro_chain(model, draws, CHAINS if rows <= SMALL else 1)

    def one_chain(key: Any) -> Any:
        chain.warmup(key, extra_fields=("num_steps",), collect_warmup=True)
        tuning = chain.get_extra_fields()["num_steps"].sum()
        chain.run(chain.post_warmup_state.rng_key, extra_fields=("num_steps",))
        kept = {name: chain.get_samples()[name] for name in names}
        return kept, tuning, chain.get_extra_fields()["num_steps"].sum()

    # Compiling whole chains ahead of time keeps compilation out of the timing.
    seeds = (jax.random.split(jax.random.key(n), CHAINS) for n in itertools.count())
    if rows <= SMALL:
        both = jax.pmap(one_chain).lower(next(seeds)).compile()
    else:  # XLA spreads each gradient over the cores, so the chains take turns
        each = jax.jit(one_chain).lower(next(seeds)[0]).compile()

        def both(keys: Any) -> Any:
            chains = [jax.block_until_ready(each(key)) for key in keys]
            return jax.tree.map(lambda *leaves: np.stack(leaves), *chains)

    runs = [
        scaled(names, kept, seconds, int(tuning.sum()), int(drawing.sum()))
        for seconds, (kept, tuning, drawing) in timed_calls(
            lambda keys: jax.block_until_ready(both(keys)), seeds
        )
    ]
    return middle(runs, "seconds")


def run_numpyro(workload: Workload, cold: bool) -> dict[str, Any]:
    import jax

    model = partial(numpyro_model, workload.kind, workload.data())
    if not cold:
        return time_numpyro(model, CHECKED[workload.kind], draw_count(workload), workload.rows)
    chain = _numpyro_chain(model, 1_000, 1)
    chain.run(jax.random.key(1))
    return {"means": [float(each.mean()) for each in chain.get_samples().values()]}


def run_dynesty(workload: Workload, cold: bool) -> dict[str, Any]:
    from dynesty import NestedSampler
    from scipy import special

    d = workload.data()

    def binomial(x: np.ndarray, n: Any, k: np.ndarray, point: np.ndarray) -> float:
        logits = x @ point
        return logits @ k - (n * np.logaddexp(0, logits)).sum()

    def student(point: np.ndarray) -> float:
        mu, sigma, nu = point
        constant = (
            special.gammaln((nu + 1) / 2)
            - special.gammaln(nu / 2)
            - np.log(np.pi * nu * sigma**2) / 2
        )
        return (
            len(d["y"]) * constant
            - (nu + 1) / 2 * np.log1p((d["y"] - mu) ** 2 / (nu * sigma**2)).sum()
        )

    def robust_prior(u: np.ndarray) -> np.ndarray:
        return np.array(
            [
                10 * special.ndtri(u[0]),
                5 * special.ndtri((1 + u[1]) / 2),
                10 * special.gammaincinv(2, u[2]),
            ]
        )

    constant = 0.0
    if workload.kind == "bioassay":
        x, constant = (
            np.column_stack([np.ones(4), d["log_dose"]]),
            np.log(special.comb(5, d["deaths"])).sum(),
        )
        parts = partial(binomial, x, 5, d["deaths"]), lambda u: special.ndtri(u) * [10, 20], 2
    elif workload.kind == "logistic":
        parts = partial(binomial, design(d), 1, d["y"] * 1.0), lambda u: 2.5 * special.ndtri(u), 8
    else:
        parts = student, robust_prior, 3
    sampler = NestedSampler(*parts, rstate=np.random.default_rng(1))
    start = time.perf_counter()
    sampler.run_nested(print_progress=False)
    seconds, found = time.perf_counter() - start, sampler.results
    return {
        "seconds": seconds,
        "log_evidence": found.logz[-1] + constant,
        "standard_error": found.logzerr[-1],
    }


PEERS = {"nutpie": run_nutpie, "NumPyro": run_numpyro, "dynesty": run_dynesty}

if __name__ == "__main__":
    print(json.dumps(PEERS[sys.argv[1]](WORKLOADS[sys.argv[2]], "--cold" in sys.argv)))
