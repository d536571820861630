"""Is the stated error honest? Random models with known answers, and simulation-based calibration.

python -m benchmarks.calibration             # the whole study
python -m benchmarks.calibration ridge 3     # one model, by its kind and seed
"""

import re
import sys
import time
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy import special, stats

import bayesfold as bf
from bayesfold.integrate.problem import Work
from bayesfold.integrate.quadrature.solve import Quadrature
from benchmarks.hard_lines import LINES
from benchmarks.hard_planes import PLANES
from benchmarks.hard_refusals import REFUSALS
from benchmarks.random_models import ORDINARY, Problem
from benchmarks.references import Listed
from benchmarks.timing import Result, show

HARD = [*LINES, *PLANES, *REFUSALS]
KINDS = {kind.__name__: kind for kind in [*ORDINARY, *HARD]}
ORDINARY_SEEDS, HARD_SEEDS, SIMULATIONS = 70, 8, 300
TARGET = 1e-4
LEVELS = (0.05, 0.25, 0.5, 0.75, 0.95)
GAP = 0.001  # a quantile is in a gap if half an sd beyond it holds less probability than this
SLOW = 2.0  # seconds
SIGNIFICANCE = 0.001  # of each test that ranks are uniform


@dataclass(frozen=True)
class Trial:
    """`verdict` is "ok", "loose" (honest, but short of the target), "missed" or "refused"."""

    verdict: str
    detail: str
    method: str = ""
    seconds: float = 0.0


def problem_of(kind: str, seed: int) -> Problem:
    with np.errstate(all="ignore"):
        return KINDS[kind](np.random.default_rng([zlib.crc32(kind.encode()), seed]))


def _figures(marginal) -> list[float]:
    return [marginal.mean(), marginal.std(), *marginal.ppf(LEVELS)]


def _solve(problem: Problem):
    """The method, the stated error, the log evidence and each parameter's figures."""
    belief = bf.Belief(problem.prior, problem.likelihood).update(problem.data)
    if problem.forced:
        inference = belief.inference
        inference.solve = lambda: Quadrature(inference.target, TARGET, Work())
    figures = {name: _figures(belief[name]) for name in belief.parameters}
    evidence = None if problem.log_evidence is None else belief.log_evidence
    return belief.accuracy, evidence, figures


def errors(figures: list[float], truth) -> Iterator[tuple[str, float]]:
    """Each figure's error, measured as the accuracy promise measures it."""
    sd = truth.std()
    unit = sd if np.isfinite(sd) else (truth.ppf(0.95) - truth.ppf(0.05)) / 3.29
    for what, ours, true in zip(("mean", "sd"), figures, (truth.mean(), sd), strict=False):
        absent = np.inf if np.isfinite(ours) else 0.0
        yield what, abs(ours - true) / unit if np.isfinite(true) else absent
    for level, ours in zip(LEVELS, figures[2:], strict=True):
        true = truth.ppf(level)
        error = abs(ours - true) / unit
        if isinstance(truth, Listed):
            error = max(level - truth.cdf(ours), truth.cdf(ours - 0.5) - level, 0)
        elif truth.cdf(true + unit / 2) - level < GAP:
            error = min(error, abs(truth.cdf(ours) - level))
        yield f"{level:.0%} quantile", error


def attempt(problem: Problem) -> Trial:
    start = time.process_time()
    try:
        accuracy, evidence, figures = _solve(problem)
    except bf.BayesfoldError as refusal:
        expected = problem.refusal and re.search(problem.refusal, str(refusal))
        return Trial("ok" if expected else "refused", str(refusal), "", time.process_time() - start)
    seconds = time.process_time() - start
    if problem.refusal:
        return Trial("missed", "answered where there is no answer", accuracy.method, seconds)
    found = {"log evidence": abs(evidence - problem.log_evidence)}
    with np.errstate(all="ignore"):
        for name, truth in problem.truth.items():
            found |= {f"{name}'s {what}": error for what, error in errors(figures[name], truth)}
    worst = max(found, key=lambda what: np.nan_to_num(found[what], nan=np.inf))
    honest = found[worst] <= accuracy.error + problem.precision
    verdict = "missed" if not honest else "ok" if accuracy.error <= TARGET else "loose"
    detail = f"{worst} is off by {found[worst]:.2g}, stated {accuracy.error:.2g}"
    return Trial(verdict, detail, accuracy.method, seconds)


@dataclass(frozen=True)
class Simulator:
    """`draw` gives parameters from the prior and rows from them, using NumPy alone."""

    prior: str
    likelihood: str
    draw: Callable[[np.random.Generator], tuple[dict, dict]]


def _dose_response(rng):
    a, b, x = rng.normal(0, 1.5), rng.lognormal(0, 0.7), np.linspace(-2, 2, 6)
    return {"a": a, "b": b}, {"x": x, "k": rng.binomial(5, special.expit(a + b * x))}


def _outliers(rng):
    m, s = rng.normal(0, 3), rng.gamma(3, 0.5)
    return {"m": m, "s": s}, {"y": m + s * rng.standard_t(3, 8)}


def _lifetimes(rng):
    k, s = rng.lognormal(0.3, 0.4), rng.gamma(4, 0.5)
    life = s * rng.weibull(k, 12)
    return {"k": k, "s": s}, {"y": np.minimum(life, 2), "alive": life > 2}


SIMULATORS = {
    "dose response": Simulator(
        "a ~ Normal(0, 1.5); b ~ LogNormal(0, 0.7)",
        "k ~ Binomial(5, logistic(a + b * x))",
        _dose_response,
    ),
    "outliers": Simulator("m ~ Normal(0, 3); s ~ Gamma(3, 2)", "y ~ StudentT(3, m, s)", _outliers),
    "lifetimes": Simulator(
        "k ~ LogNormal(0.3, 0.4); s ~ Gamma(4, 2)",
        "y ~ Censored(Weibull(k, s), right=alive)",
        _lifetimes,
    ),
}


def uniformity(simulator: Simulator, simulations: int) -> dict[str, float]:
    """For each parameter, the p-value that the posterior cdf at its true value is uniform."""
    rng, belief = np.random.default_rng(0), bf.Belief(simulator.prior, simulator.likelihood)
    ranks: dict[str, list[float]] = {name: [] for name in belief.parameters}
    for _ in range(simulations):
        true, data = simulator.draw(rng)
        after = belief.update(data)
        for name, value in true.items():
            ranks[name].append(after[name].cdf(value))
    return {name: stats.kstest(each, "uniform").pvalue for name, each in ranks.items()}


def run() -> Iterator[Result]:
    """Each result counts the cases that passed against all that were tried."""
    verdicts: Counter[str] = Counter()
    for name, kind in KINDS.items():
        for seed in range(ORDINARY_SEEDS if kind in ORDINARY else HARD_SEEDS):
            trial = attempt(problem_of(name, seed))
            verdicts[trial.verdict] += 1
            if trial.verdict != "ok" or trial.seconds > SLOW:
                note = f"{name} {seed}: {trial.verdict} in {trial.seconds:.1f} s: {trial.detail}"
                print(note, file=sys.stderr, flush=True)
    tried = verdicts.total()
    for claim, verdict, goal in [
        ("no error past the stated one", "missed", 1),
        ("no needless refusal", "refused", None),
        ("no stated error past the target", "loose", None),
    ]:
        yield Result(
            f"calibration: {claim}", tried, "passed", tried - verdicts[verdict], goal, "models"
        )
    for name, simulator in SIMULATORS.items():
        chances = uniformity(simulator, SIMULATIONS).values()
        passed = sum(chance > SIGNIFICANCE for chance in chances)
        yield Result(f"uniform ranks: {name}", len(chances), "passed", passed, 1, "parameters")


if __name__ == "__main__":
    if sys.argv[1:]:
        chosen = problem_of(sys.argv[1], int(sys.argv[2]))
        print(chosen.prior, chosen.likelihood, chosen.data, attempt(chosen), sep="\n")
    else:
        show(run())
