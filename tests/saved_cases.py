"""One belief of each kind, family and modifier, as the files in saved/ hold them.

`python tests/saved_cases.py` writes the files of new cases. It never replaces one: users hold
files like these, so a release that cannot open them is at fault, not the files.
"""

import datetime
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import bayesfold as bf

SAVED = Path(__file__).parent / "saved"
FOLDER = SAVED / "v2"
ROWS = {
    "x": [-1.25, 0.5, 2.0, 0.75, -0.5, 1.5],
    "t": [0.4, 1.7, 2.5, 0.9, 3.1, 1.2],
    "u": [0.1, 0.35, 0.8, 0.55, 0.3, 0.65],
    "k": [1, 3, 2, 4, 2, 1],
    "n": [5, 6, 5, 8, 7, 5],
    "flag": [0, 1, 0, 0, 1, 1],
    "arm": ["A", "B", "A", "C", "B", "A"],
    "day": [datetime.date(2024, 5, 1 + n % 2) for n in range(6)],
}
REAL, POSITIVE, CHANCE = "m ~ Normal(0, 2)", "s ~ LogNormal(0, 0.5)", "p ~ Beta(2, 2)"
PRIORS = {"m": REAL, "s": POSITIVE, "p": CHANCE}

# Each with the letters of its parameters.
LIKELIHOODS = {
    "normal": ("ms", "x ~ Normal(m, s)"),
    "regression": ("ms", "x ~ Normal(m + s * t, u)"),
    "by-cases": ("ms", "x ~ Normal(where(arm == 'A', m, s), 1)"),
    "student": ("m", "x ~ StudentT(4, m, t)"),
    "cauchy": ("m", "x ~ Cauchy(m, 1)"),
    "laplace": ("s", "x ~ Laplace(0, s)"),
    "logistic": ("m", "x ~ Logistic(m, 1)"),
    "gumbel": ("m", "x ~ Gumbel(m, 2)"),
    "half-normal": ("s", "t ~ HalfNormal(s)"),
    "half-student": ("s", "t ~ HalfStudentT(3, s)"),
    "half-cauchy": ("s", "t ~ HalfCauchy(s)"),
    "log-normal": ("m", "t ~ LogNormal(m, 1)"),
    "exponential": ("s", "t ~ Exponential(s)"),
    "gamma": ("sp", "t ~ Gamma(s, p)"),
    "inverse-gamma": ("s", "t ~ InverseGamma(s, 2)"),
    "weibull": ("s", "t ~ Weibull(s, 2)"),
    "pareto": ("sp", "t ~ Pareto(s, p)"),
    "beta": ("s", "u ~ Beta(s, 2)"),
    "uniform": ("s", "t ~ Uniform(0, s)"),
    "log-uniform": ("s", "t ~ LogUniform(0.1, 1 + s)"),
    "von-mises": ("s", "x ~ VonMises(0.5, s)"),
    "bernoulli": ("p", "flag ~ Bernoulli(p)"),
    "logit": ("m", "flag ~ Bernoulli(logistic(m * x))"),
    "binomial": ("p", "k ~ Binomial(n, p)"),
    "poisson": ("s", "k ~ Poisson(s * t)"),
    "geometric": ("p", "k ~ Geometric(p)"),
    "negative-binomial": ("s", "k ~ NegativeBinomial(s, 3)"),
    "beta-binomial": ("s", "k ~ BetaBinomial(n, s, 2)"),
    "truncated": ("m", "x ~ Truncated(Normal(m, 1), -2, 3)"),
    "censored": ("s", "t ~ Censored(Exponential(s), right=flag)"),
    "censored-gamma": ("s", "t ~ Censored(Gamma(2, s), left=flag)"),
    "mixture": ("p", "x ~ Mixture([p, 1 - p], [Normal(0, 1), Normal(1, 2)])"),
    "two-columns": ("sp", "k ~ Poisson(s); flag ~ Bernoulli(p)"),
    "fixed-column": ("p", "t ~ Censored(Gamma(2.5, 1), right=flag); k ~ Geometric(p)"),
}


@dataclass(frozen=True)
class Case:
    fresh: Callable[[], Any]
    rows: Any = field(default_factory=lambda: ROWS)
    supplied: dict[str, Any] = field(default_factory=dict)
    discount: float | None = None

    def updated(self):
        belief = self.fresh().update(self.rows)
        return belief if self.discount is None else belief.discount(self.discount)


def bend(t):
    return t / (1 + t)


def squared_error(m, x):
    return -0.5 * (x - m) ** 2


def coin(bias, heads):
    return bias if heads else 1 - bias


def _with_scipy():
    from scipy import stats

    return {"Gompertz": stats.gompertz}


def _model(prior, likelihood, **options):
    return lambda: bf.Belief(prior, likelihood, **options)


CASES = {
    name: Case(_model("; ".join(PRIORS[letter] for letter in letters), text))
    for name, (letters, text) in LIKELIHOODS.items()
} | {
    "hypergeometric": Case(_model("s ~ DiscreteUniform(0, 30)", "k ~ Hypergeometric(30, s, n)")),
    "discrete-uniform": Case(_model("s ~ Choice([4, 6, 8])", "k ~ DiscreteUniform(1, s)")),
    "categorical": Case(_model("p ~ Dirichlet({'A': 1, 'B': 2, 'C': 1})", "arm ~ Categorical(p)")),
    "density": Case(_model("p ~ Density(2 * p, 0, 1)", "flag ~ Bernoulli(p)", tol=1e-6)),
    "sliced": Case(lambda: bf.Belief(CHANCE, "flag ~ Bernoulli(p)").discretize(p=4)),
    "discounted": Case(_model(REAL, "x ~ StudentT(4, m, 1); t ~ Normal(m, 2)"), discount=0.3),
    "using": Case(
        _model(
            "m ~ Choice(steps)",
            "x ~ Normal(m * bend(t), noise)",
            using={"bend": bend, "noise": 1.5, "steps": [0, 0.5, 1], "far": math.inf},
        ),
        supplied={"using": {"bend": bend}},
    ),
    "scipy": Case(
        _model(POSITIVE, "u ~ Gompertz(c=s)", using=_with_scipy()),
        supplied={"using": _with_scipy()},
    ),
    "function": Case(
        _model(REAL, None, log_likelihood=squared_error), supplied={"log_likelihood": squared_error}
    ),
    "hierarchy": Case(_model(f"{REAL}; a[arm] ~ Normal(m, 1)", "x ~ Normal(a[arm], t)")),
    "groups": Case(lambda: bf.Belief(CHANCE, "k ~ Binomial(n, p)").by("arm")),
    "groups-of-rows": Case(lambda: bf.Belief(REAL, "x ~ StudentT(4, m, 1)").by("day", "flag")),
    "outcomes": Case(
        lambda: bf.Hypotheses(
            {"fair": 0.75, ("two", 2): 0.25},
            {"fair": {"H": 0.5, "T": 0.25, 0: 0.25}, ("two", 2): {"H": 1}},
        ),
        ["H", 0, "H"],
    ),
    "outcome-function": Case(
        lambda: bf.Hypotheses([0.25, 0.5], coin), [1, 0, 0], supplied={"likelihood": coin}
    ),
    "models": Case(
        lambda: bf.Hypotheses(
            ["small", "table", "learnt"],
            {
                "small": "k ~ DiscreteUniform(1, 3)",
                "table": {1: 0.25, 2: 0.25, 3: 0.25, 4: 0.25},
                "learnt": bf.Belief(POSITIVE, "k ~ Poisson(s)"),
            },
        )
    ),
}

if __name__ == "__main__":
    FOLDER.mkdir(parents=True, exist_ok=True)
    for name, case in CASES.items():
        if not (path := FOLDER / f"{name}.belief").exists():
            case.updated().save(path)
            path.with_name(f".{path.name}.lock").unlink(missing_ok=True)
