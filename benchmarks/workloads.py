"""The models and data on which bayesfold and the samplers are compared. Seeds are fixed."""

from dataclasses import dataclass

import numpy as np

Columns = dict[str, np.ndarray]


@dataclass(frozen=True)
class Workload:
    """`kind` names the model. `goal` is the speed-up wanted over the faster sampler."""

    title: str
    kind: str
    rows: int
    goal: float

    @property
    def prior(self) -> str:
        return MODELS[self.kind][0]

    @property
    def likelihood(self) -> str:
        return MODELS[self.kind][1]

    def data(self, seed: int = 0) -> Columns:
        return make_data(self.kind, self.rows, seed)


MODELS = {
    "coin": ("theta ~ Truncated(Normal(0.5, 0.1), 0, 1)", "y ~ Bernoulli(theta)"),
    "normal": ("mu ~ Normal(39, 5); sigma ~ HalfNormal(5)", "y ~ Normal(mu, sigma)"),
    "bioassay": (
        "a ~ Normal(0, 10); b ~ Normal(0, 20)",
        "deaths ~ Binomial(animals, logistic(a + b * log_dose))",
    ),
    "schools": (
        "mu ~ Normal(0, 5); tau ~ HalfCauchy(5); theta[school] ~ Normal(mu, tau)",
        "y ~ Normal(theta[school], se)",
    ),
    "robust": (
        "mu ~ Normal(0, 10); sigma ~ HalfNormal(5); nu ~ Gamma(2, 0.1)",
        "y ~ StudentT(nu, mu, sigma)",
    ),
    "logistic": ("beta{x0...x7} ~ Normal(0, 2.5)", "y ~ Bernoulli(logistic(dot(beta)))"),
    "binomials": (
        "mu ~ Normal(0, 2); tau ~ HalfNormal(1); theta[group] ~ Normal(mu, tau)",
        "k ~ Binomial(n, logistic(theta[group]))",
    ),
    "betas": (
        "mu ~ Beta(2, 2); size ~ Gamma(2, 0.1); theta[group] ~ Beta(mu * size, (1 - mu) * size)",
        "k ~ Binomial(n, theta[group])",
    ),
}

WORKLOADS = {
    "coin": Workload("coin, 1,000 rows", "coin", 1_000, 10),
    "normal_1k": Workload("normal, 1,000 rows", "normal", 1_000, 20),
    "bioassay": Workload("bioassay", "bioassay", 4, 10),
    "schools": Workload("eight schools", "schools", 8, 10),
    "robust_1k": Workload("Student-t, 1,000 rows", "robust", 1_000, 30),
    "logistic_500": Workload("logistic, 8 coefficients, 500 rows", "logistic", 500, 10),
    "normal_1m": Workload("normal, 1,000,000 rows", "normal", 1_000_000, 250),
    "robust_100k": Workload("Student-t, 100,000 rows", "robust", 100_000, 1_000),
    "logistic_50k": Workload("logistic, 50,000 rows", "logistic", 50_000, 300),
    "betas_10k": Workload("beta-binomial hierarchy, 10,000 groups", "betas", 10_000, 10),
    "binomials_10k": Workload("logit-normal hierarchy, 10,000 groups", "binomials", 10_000, 10),
}


def make_data(kind: str, rows: int, seed: int = 0) -> Columns:
    """Seed 0 gives a published table as it is. Others redraw its outcomes from a fit to it."""
    rng = np.random.default_rng(seed)
    match kind:
        case "coin":
            return {"y": rng.binomial(1, 0.6, rows)}
        case "normal":
            return {"y": rng.normal(41.0, 3.0, rows)}
        case "bioassay":  # Racine, Grieve, Fluhler and Smith (1986)
            doses = np.array([-0.86, -0.30, -0.05, 0.73])
            redrawn = rng.binomial(5, 1 / (1 + np.exp(-0.85 - 7.75 * doses)))
            deaths = redrawn if seed else np.array([0, 1, 3, 5])
            return {"log_dose": doses, "animals": np.full(4, 5), "deaths": deaths}
        case "schools":  # Rubin (1981)
            effects = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
            errors = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])
            effects = rng.normal(7.7, np.hypot(errors, 3.6)) if seed else effects
            return {"school": np.arange(8), "y": effects, "se": errors}
        case "robust":
            return {"y": 1.0 + 2.0 * rng.standard_t(4, rows)}
        case "logistic":
            x = np.column_stack([np.ones(rows), rng.normal(size=(rows, 7))])
            chances = 1 / (1 + np.exp(-x @ [-0.5, 1.0, -1.0, 0.5, -0.25, 0.0, 0.75, 1.5]))
            return {f"x{n}": x[:, n].copy() for n in range(8)} | {"y": rng.binomial(1, chances)}
        case "binomials" | "betas":
            trials, logits = rng.integers(10, 200, rows), rng.normal(-1.0, 0.6, rows)
            successes = rng.binomial(trials, 1 / (1 + np.exp(-logits)))
            return {"group": np.arange(rows), "n": trials, "k": successes}
    raise KeyError(kind)
