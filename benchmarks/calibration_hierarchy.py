"""Is a hierarchy's stated error honest? Seeded random hierarchies against references on grids.

The references share no code with bayesfold. In each, one shared parameter runs along a fine grid,
and what is left is a formula or a sum over another grid.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import optimize, special, stats

import bayesfold as bf
from bayesfold.arrays import Floats
from benchmarks.timing import Result, show

LEVELS = np.array([0.05, 0.3, 0.5, 0.95])
SEEDS = 12


@dataclass(frozen=True)
class Case:
    """`figures` has the true mean, sd and quantiles at LEVELS of some parameters, by name."""

    belief: bf.Belief
    log_evidence: float
    figures: dict[str, Floats]


def mixture_figures(law: Any, weights: Floats) -> Floats:
    """Of a SciPy distribution with array arguments, averaged with these weights."""
    mean = weights @ law.mean()
    sd = np.sqrt(weights @ (law.var() + (law.mean() - mean) ** 2))

    def excess(x: float, level: float) -> float:
        return float(weights @ law.cdf(x) - level)

    ends = mean - 9 * sd, mean + 9 * sd
    return np.array([mean, sd, *(optimize.brentq(excess, *ends, (q,), 1e-14) for q in LEVELS)])


def grid_figures(x: Floats, density: Floats) -> Floats:
    """Of a density on an even, fine grid."""
    weights = density / density.sum()
    mean = weights @ x
    quantiles = np.interp(LEVELS, np.cumsum(weights) - weights / 2, x)
    return np.array([mean, np.sqrt(weights @ (x - mean) ** 2), *quantiles])


def normal(seed: int, measured: str = "Normal(theta[g], se)") -> Case:
    """Normal groups with known errors. For a third of the seeds, the groups do not differ."""
    rng = np.random.default_rng(seed)
    size, unit = int(rng.choice([4, 8, 30])), 10 ** rng.uniform(-2, 2)
    se = unit * rng.uniform(0.5, 2, size)
    y = rng.normal(3 * unit, np.hypot(se, unit * (0, 0.7, 3)[seed % 3]))
    belief = bf.Belief(
        f"mu ~ Normal(0, {10 * unit}); tau ~ HalfCauchy({2 * unit}); theta[g] ~ Normal(mu, tau)",
        f"y ~ {measured}",
    ).update({"g": np.arange(size), "y": y, "se": se})
    step = 0.05
    tau = unit * np.exp(np.arange(-25, 10, step))
    precisions = 1 / (se[:, None] ** 2 + tau**2)
    variance = 1 / (precisions.sum(axis=0) + (10 * unit) ** -2)
    mu = variance * (y @ precisions)
    logs = stats.norm.logpdf(y[:, None], mu, precisions**-0.5).sum(axis=0)
    logs += stats.norm.logpdf(mu, 0, 10 * unit) + np.log(2 * np.pi * variance) / 2
    logs += stats.halfcauchy.logpdf(tau, scale=2 * unit) + np.log(tau * step)
    weights = special.softmax(logs)
    figures = {"mu": mixture_figures(stats.norm(mu, np.sqrt(variance)), weights)}
    for g in range(4):
        pull = se[g] ** 2 * precisions[g]
        sd = np.sqrt(pull * tau**2 + pull**2 * variance)
        figures[f"theta[{g}]"] = mixture_figures(stats.norm(y[g] + pull * (mu - y[g]), sd), weights)
    return Case(belief, float(special.logsumexp(logs)), figures)


def disguised(seed: int) -> Case:
    """The same, written so that no closed form is seen: a truncation that takes nothing away."""
    return normal(seed, "Truncated(Normal(theta[g], se), -1e30)")


def gamma_poisson(seed: int) -> Case:
    """Gamma rates, with counts that are often 0."""
    rng = np.random.default_rng(seed)
    size = int(rng.choice([5, 20, 200]))
    hours = rng.uniform(0.5, 10, size)
    k = rng.poisson(hours * rng.gamma(1.5, 0.5, size))
    belief = bf.Belief(
        "a ~ Exponential(0.5); b ~ Gamma(2, 1); rate[g] ~ Gamma(a, b)",
        "k ~ Poisson(rate[g] * hours)",
    ).update({"g": np.arange(size), "k": k, "hours": hours})
    step = 0.06
    a, b = (x.ravel() for x in np.meshgrid(*[np.exp(np.arange(-7, 5, step))] * 2))
    logs = stats.expon.logpdf(a, scale=2) + stats.gamma.logpdf(b, 2) + np.log(a * b * step**2)
    logs += sum(stats.nbinom.logpmf(n, a, b / (b + t)) for n, t in zip(k, hours, strict=True))
    weights = special.softmax(logs)
    a, b, weights = (x[weights > 1e-14] for x in (a, b, weights))
    laws = {f"rate[{g}]": stats.gamma(a + k[g], scale=1 / (b + hours[g])) for g in range(3)}
    figures = {name: mixture_figures(law, weights) for name, law in laws.items()}
    return Case(belief, float(special.logsumexp(logs)), figures)


def not_conjugate(seed: int) -> Case:
    """Binomial counts whose log odds are Normal, Student or logistic, of a known spread."""
    rng = np.random.default_rng(seed)
    text, spread = [
        ("Normal(mu, 0.6)", stats.norm(0, 0.6)),
        ("StudentT(5, mu, 0.4)", stats.t(5, 0, 0.4)),
        ("Logistic(mu, 0.2)", stats.logistic(0, 0.2)),
    ][seed % 3]
    size = int(rng.choice([4, 15, 60]))
    n = rng.integers(10, 80, size)
    k = np.clip(rng.binomial(n, special.expit(spread.rvs(size, rng) - 1)), 1, n - 1)
    belief = bf.Belief(
        f"mu ~ Normal(0, 2); a[g] ~ {text}", "k ~ Binomial(n, logistic(a[g]))"
    ).update({"g": np.arange(size), "k": k, "n": n})
    (mu, mu_step), x = np.linspace(-14, 12, 651, retstep=True), np.linspace(-14, 12, 10_401)
    likelihoods = stats.binom.pmf(k[:, None], n[:, None], special.expit(x))
    log_prior = stats.norm.logpdf(mu, 0, 2) + np.log(mu_step)
    return summed(belief, x, likelihoods, spread.pdf(x - mu[:, None]), log_prior)


def crowded(seed: int) -> Case:
    """Many Poisson counts, whose log rates are Normal or Student, of an unknown spread."""
    rng = np.random.default_rng(seed)
    text, shape = [("Normal(", stats.norm()), ("StudentT(5, ", stats.t(5))][seed % 2]
    size = int(rng.choice([80, 200, 600]))
    hours = rng.uniform(3, 12, size)
    k = np.clip(rng.poisson(hours * np.exp(0.7 * shape.rvs(size, rng))), 1, 200)
    belief = bf.Belief(
        f"mu ~ Normal(0, 2); tau ~ HalfNormal(1); a[g] ~ {text}mu, tau)",
        "k ~ Poisson(hours * exp(a[g]))",
    ).update({"g": np.arange(size), "k": k, "hours": hours})
    offsets, step = np.linspace(-15 / size**0.5, 15 / size**0.5, 61, retstep=True)
    mu, tau = (x.reshape(-1, 1) for x in np.meshgrid(offsets, 0.65 * np.exp(offsets)))
    x = np.linspace(-10, 5, 5_001)
    likelihoods = stats.poisson.pmf(k[:, None], hours[:, None] * np.exp(x))
    log_prior = stats.norm.logpdf(mu, 0, 2) + stats.halfnorm.logpdf(tau) + np.log(tau * step**2)
    return summed(belief, x, likelihoods, shape.pdf((x - mu) / tau) / tau, log_prior[:, 0])


def summed(belief: bf.Belief, x: Floats, likelihoods: Floats, priors: Floats, logs: Floats) -> Case:
    """From (groups, x) likelihoods, (points, x) priors, and each shared point's log prior mass."""
    evidences = likelihoods @ priors.T * (x[1] - x[0])
    logs = logs + np.log(evidences).sum(axis=0)
    densities = likelihoods[:4] * (special.softmax(logs) / evidences[:4] @ priors)
    figures = {f"a[{g}]": grid_figures(x, each) for g, each in enumerate(densities)}
    return Case(belief, float(special.logsumexp(logs)), figures)


KINDS: list[Callable[[int], Case]] = [normal, disguised, gamma_poisson, not_conjugate, crowded]


def true_error(case: Case) -> float:
    """The largest, on the scale of `accuracy.error`."""
    errors = [abs(case.belief.log_evidence - case.log_evidence)]
    for name, truth in case.figures.items():
        found = case.belief[name]
        errors += list(np.abs([found.mean(), found.std(), *found.ppf(LEVELS)] - truth) / truth[1])
    return float(np.max(errors))


def run() -> Iterator[Result]:
    for kind in KINDS:
        pairs = [(true_error(case), case.belief.accuracy.error) for case in map(kind, range(SEEDS))]
        true, stated = max(pairs, key=lambda pair: pair[0] / pair[1])
        workload = f"{kind.__name__} hierarchies, the worst true error of {SEEDS}"
        yield Result(workload, true, "the stated error", stated, goal=1, unit="sd")


if __name__ == "__main__":
    show(run())
