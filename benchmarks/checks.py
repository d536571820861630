"""Leave-one-out, curves and simulation on a logistic regression of 11 coefficients and 4,000 rows.

A peer runs as `python -m benchmarks.checks PEER`. It draws 4,000 times, on two chains after 500
steps of warm-up, and hands each row's log-likelihood to ArviZ. Its compilation is not timed, nor
are the imports on either side. Our time includes the fit.
"""

import json
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from benchmarks.timing import Result, median_call, median_time

ROWS, PREDICTORS, NEW_ROWS = 4_000, 10, 200
CHAINS, WARMUP, DRAWS = 2, 500, 2_000
AGREEMENT = 0.5  # of the two sums over all the rows
NAMES = [f"x{n}" for n in range(PREDICTORS)]


def data() -> tuple[np.ndarray, np.ndarray]:
    """The design, whose first column is 1, and the outcomes."""
    rng = np.random.default_rng(0)
    x = np.column_stack([np.ones(ROWS), rng.normal(size=(ROWS, PREDICTORS))])
    return x, (rng.random(ROWS) < special.expit(x @ rng.normal(0, 0.5, PREDICTORS + 1))) * 1.0


def nutpie_sampler(x: np.ndarray, y: np.ndarray) -> Callable[[], Any]:
    import nutpie
    import pymc as pm

    with pm.Model() as model:
        logits = pm.math.dot(x, pm.Normal("beta", 0, 2.5, shape=x.shape[1]))
        pm.Bernoulli("y", logit_p=logits, observed=y)
    compiled = nutpie.compile_pymc_model(model)
    sample = partial(nutpie.sample, compiled, chains=CHAINS, seed=1, progress_bar=False)
    sample(draws=2, tune=2, maxdepth=2)  # finishes lazy compilation
    return lambda: sample(draws=DRAWS, tune=WARMUP).posterior["beta"]


def numpyro_sampler(x: np.ndarray, y: np.ndarray) -> Callable[[], Any]:
    import jax
    import numpyro
    import numpyro.distributions as dist
    from numpyro.infer import MCMC, NUTS

    def model() -> None:
        beta = numpyro.sample("beta", dist.Normal(0, 2.5).expand([x.shape[1]]))
        numpyro.sample("y", dist.Bernoulli(logits=beta @ x.T), obs=y)

    def one_chain(key: Any) -> Any:
        chain = MCMC(NUTS(model), num_warmup=WARMUP, num_samples=DRAWS, progress_bar=False)
        chain.run(key)
        return chain.get_samples()["beta"]

    numpyro.enable_x64()
    numpyro.set_host_device_count(CHAINS)
    keys = jax.random.split(jax.random.key(1), CHAINS)
    return partial(jax.pmap(one_chain).lower(keys).compile(), keys)


PEERS = {"nutpie": nutpie_sampler, "NumPyro": numpyro_sampler}


def peer_loo(peer: str) -> dict[str, float]:
    from arviz_base import from_dict
    from arviz_stats import loo

    x, y = data()
    sample = PEERS[peer](x, y)

    def whole() -> float:
        beta = np.asarray(sample())
        logs = special.log_expit(beta @ (x.T * (2 * y - 1)))
        return float(
            loo(from_dict({"posterior": {"beta": beta}, "log_likelihood": {"y": logs}})).elpd
        )

    return dict(zip(("seconds", "elpd"), median_call(whole), strict=True))


def run() -> Iterator[Result]:
    import bayesfold as bf

    x, y = data()
    rows = dict(zip(NAMES, x.T[1:], strict=True)) | {"y": y}
    new = {name: rows[name][:NEW_ROWS] for name in NAMES}
    prior = bf.Belief(
        f"a ~ Normal(0, 2.5); b{{{', '.join(NAMES)}}} ~ Normal(0, 2.5)",
        "p = logistic(a + dot(b)); y ~ Bernoulli(p)",
    )
    ours, elpd = median_call(lambda: prior.update(rows).loo(rows).elpd)
    found = {}
    for peer in PEERS:
        command = [sys.executable, "-m", "benchmarks.checks", peer]
        found[peer] = json.loads(subprocess.check_output(command).splitlines()[-1])
        assert abs(found[peer]["elpd"] - elpd) < AGREEMENT, (peer, found[peer], elpd)
    peer = min(found, key=lambda name: found[name]["seconds"])
    yield Result("fit and `loo`", ours, f"{peer} and ArviZ", found[peer]["seconds"], 5)

    def curve() -> object:
        band = prior.update(rows).at(new, "p")
        return band.mean(), band.interval()

    seconds = median_time(curve)
    yield Result("fit and `at`: 200 means and intervals", seconds, "one second", 1, 1)
    seconds = median_time(lambda: prior.update(rows).simulate(new, 1_000, rng=0))
    yield Result("fit and `simulate`: 1,000 sets of 200 rows", seconds, "one second", 1, 1)


if __name__ == "__main__":
    print(json.dumps(peer_loo(sys.argv[1])))
