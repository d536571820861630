"""How often does sampling's true error pass its stated one?

Seeded random models of 5 to 30 parameters, each with an answer that needs no sampling.
A number on the command line is the first seed.
"""

import itertools
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy import signal, special, stats

import bayesfold as bf
from bayesfold.arrays import Floats
from benchmarks.timing import Result, show

MODELS = 180
LEVELS = np.array([0.05, 0.25, 0.5, 0.75, 0.95])
GAP_DENSITY = 0.1  # in 1 / sd. A quantile between peaks, with less, is judged in probability
TABLE_CELLS = 4_000_000  # a mixture of few Normals gets a finer grid: it may be sampled to 1e-6
SPREADS = {"LogNormal(0, 0.7)": stats.lognorm(0.7), "HalfCauchy(1)": stats.halfcauchy()}
ALLOWED_MISSES = 0.02  # of the models may pass their stated error, or be refused


@dataclass(frozen=True)
class Known:
    """A marginal, as its density on a fine, even grid."""

    x: Floats
    density: Floats

    def error(self, found: bf.Marginal) -> float:
        shares = self.density / self.density.sum()
        mean = shares @ self.x
        sd = np.sqrt(shares @ (self.x - mean) ** 2)
        below, quantiles = np.cumsum(shares) - shares / 2, found.ppf(LEVELS)
        exact = np.interp(LEVELS, below, self.x)
        heights = shares * sd / (self.x[1] - self.x[0])
        rims = np.minimum(
            np.maximum.accumulate(heights), np.maximum.accumulate(heights[::-1])[::-1]
        )
        gaps = np.interp(exact, self.x, (heights < GAP_DENSITY) & (heights < rims / 2)) > 0
        slips = np.where(
            gaps, np.interp(quantiles, self.x, below) - LEVELS, (quantiles - exact) / sd
        )
        return float(np.abs([(found.mean() - mean) / sd, found.std() / sd - 1, *slips]).max())


@dataclass(frozen=True)
class Problem:
    belief: bf.Belief
    log_evidence: float
    marginals: dict[str, Known]

    def error(self) -> float:
        errors = [known.error(self.belief[name]) for name, known in self.marginals.items()]
        return float(np.max([abs(self.belief.log_evidence - self.log_evidence), *errors]))


def _tabled(law: stats.rv_continuous) -> Known:
    edges = np.linspace(*law.ppf([1e-10, 1 - 1e-10]), 40_001)
    return Known((edges[1:] + edges[:-1]) / 2, np.diff(law.cdf(edges)))


def _normals(weights: Floats, means: Floats, sds: Floats) -> Known:
    matter = weights > 1e-10 * weights.max()
    weights, means, sds = weights[matter], means[matter], sds[matter]
    count = int(np.clip(TABLE_CELLS // len(means), 4_001, 100_001))
    x = np.linspace((means - 6 * sds).min(), (means + 6 * sds).max(), count)
    return Known(x, stats.norm.pdf(x[:, None], means, sds) @ weights)


def _columns(design: Floats) -> dict[str, Floats]:
    return {f"x{n + 1}": column for n, column in enumerate(design.T)}


def linear(rng: np.random.Generator, size: int) -> Problem:
    """Correlated predictors, and the conjugate prior: the coefficients follow Student's t."""
    count = size - 1
    rows = int(count * rng.choice([1.5, 4, 40]))
    design = rng.normal(size=(rows, count)) @ (np.eye(count) + rng.normal(0, 0.4, (count, count)))
    y = design @ rng.normal(size=count) + rng.normal(size=rows)
    covariance = np.linalg.inv(design.T @ design + np.eye(count) / 9)
    means = covariance @ design.T @ y
    shape, scale = 5 + rows / 2, 4 + (y @ y - y @ design @ means) / 2
    evidence = np.linalg.slogdet(covariance / 9)[1] / 2 - rows * np.log(2 * np.pi) / 2
    evidence += 5 * np.log(4) - shape * np.log(scale) + special.gammaln(shape) - special.gammaln(5)
    widths = np.sqrt(np.diag(covariance) * scale / shape)
    known = {f"b[x{n + 1}]": _tabled(stats.t(2 * shape, means[n], widths[n])) for n in (0, 1, 2)}
    prior = f"v ~ InverseGamma(5, 4); b{{x1...x{count}}} ~ Normal(0, 3 * sqrt(v))"
    belief = bf.Belief(prior, "y ~ Normal(dot(b), sqrt(v))").update(_columns(design) | {"y": y})
    return Problem(belief, evidence, known | {"v": _tabled(stats.invgamma(shape, scale=scale))})


def _rotated(
    rng: np.random.Generator,
    y: Floats,
    likelihood: str,
    log_density: Callable[[Floats, Floats], Floats],
    prior: tuple[float, float],
) -> Problem:
    """Line i of `y` sees the coefficients only along direction i of a random rotation.

    The posterior is then a product along those directions, and a marginal is a convolution.
    """
    size, (mean, sd) = len(y), prior
    turn = stats.ortho_group.rvs(size, random_state=rng)
    step = sd / 1_000
    t = step * np.arange(-8_000, 8_001)
    logs = log_density(y[..., None], t).sum(axis=1)
    logs += stats.norm.logpdf(t, mean * turn.sum(axis=1)[:, None], sd)
    known = {}
    for n in range(3):
        density = np.ones(1)
        for factor, shares in zip(turn[:, n], special.softmax(logs, axis=1), strict=True):
            cell, part = np.divmod(t * factor / step + 8_000, 1)
            moved = np.bincount(cell.astype(int), shares * (1 - part), len(t) + 1)
            moved += np.bincount(cell.astype(int) + 1, shares * part, len(t) + 1)
            density = signal.fftconvolve(
                density, moved[:-1], "same" if len(density) > 1 else "full"
            )
        known[f"b[x{n + 1}]"] = Known(t, np.maximum(density, 0))
    belief = bf.Belief(f"b{{x1...x{size}}} ~ Normal({mean}, {sd})", likelihood)
    belief = belief.update(_columns(turn.repeat(y.shape[1], axis=0)) | {"y": y.ravel()})
    return Problem(belief, (special.logsumexp(logs, axis=1) + np.log(step)).sum(), known)


def counts(rng: np.random.Generator, size: int) -> Problem:
    """Poisson regression, skewed where the counts are mostly zero."""
    y = rng.poisson(np.exp(rng.normal(rng.choice([-1, 1]), 1, (size, 1))), (size, 3))
    return _rotated(
        rng, y, "y ~ Poisson(exp(dot(b)))", lambda y, t: stats.poisson.logpmf(y, np.exp(t)), (0, 4)
    )


def logistic(rng: np.random.Generator, size: int) -> Problem:
    """Logistic regression, often with separation."""
    y = rng.random((size, rng.choice([3, 10, 40]))) < special.expit(rng.normal(0, 1.5, (size, 1)))
    return _rotated(
        rng,
        y * 1,
        "y ~ Bernoulli(logistic(dot(b)))",
        lambda y, t: special.log_expit((2 * y - 1) * t),
        (0, rng.choice([2.5, 10])),
    )


def squares(rng: np.random.Generator, size: int) -> Problem:
    """A squared predictor, which leaves 2 to 16 modes of unequal mass."""
    twins = np.arange(size) < rng.integers(1, 5)
    y = np.where(twins, rng.uniform(3, 9, size), -1)[:, None] + rng.normal(0, 0.3, (size, 2))
    return _rotated(
        rng, y, "y ~ Normal(dot(b)**2, 0.5)", lambda y, t: stats.norm.logpdf(y, t**2, 0.5), (0.4, 2)
    )


def kinked(rng: np.random.Generator, size: int) -> Problem:
    """Laplace errors: no curvature at the mode."""
    y = rng.laplace(size=(size, rng.choice([3, 8]))) + rng.normal(size=(size, 1))
    return _rotated(rng, y, "y ~ Laplace(dot(b), 1)", stats.laplace.logpdf, (0, 3))


def bounded(rng: np.random.Generator, size: int) -> Problem:
    """Rates and chances from a few events each, so that many lie against a bound."""
    prior, lines, row, known, evidence = [], [], {}, {}, 0.0
    for n in range(size):
        seen = row[f"y{n}"] = int(rng.integers(0, 9))
        if n % 2:
            prior.append(f"a{n} ~ Weibull(1, 1)")  # Gamma(1, 1), but with no closed form
            lines.append(f"y{n} ~ Poisson(a{n})")
            law, evidence = stats.gamma(1 + seen, scale=0.5), evidence - (seen + 1) * np.log(2)
        else:
            prior.append(f"a{n} ~ Beta(1, 1)")
            lines.append(f"y{n} ~ Binomial(8, a{n})")
            law, evidence = stats.beta(1 + seen, 9 - seen), evidence - np.log(9)
        if n < 4:
            known[f"a{n}"] = _tabled(law)
    return Problem(bf.Belief("\n".join(prior), "\n".join(lines)).update(row), evidence, known)


def mixture(rng: np.random.Generator, size: int) -> Problem:
    """Three exchangeable Normal components and their weights: 5 parameters and 6 modes."""
    y = rng.permutation(np.arange(8) % 3) * rng.uniform(2, 8) + rng.normal(size=8) - 4
    members = np.array(list(itertools.product(range(3), repeat=len(y))))[..., None] == np.arange(3)
    sizes, sums = members.sum(axis=1), y @ members
    precisions = sizes + 1 / 36
    logs = (sums**2 / precisions - np.log(36 * precisions)) / 2 + special.gammaln(2 + sizes)
    logs = logs.sum(axis=1) + stats.norm.logpdf(y).sum() - np.log(special.poch(6, len(y)))
    known = _normals(special.softmax(logs), (sums / precisions)[:, 0], precisions[:, 0] ** -0.5)
    prior = "p ~ Beta(2, 4); q ~ Beta(2, 2); a ~ Normal(0, 6); b ~ Normal(0, 6); c ~ Normal(0, 6)"
    parts = "[p, (1 - p) * q, (1 - p) * (1 - q)], [Normal(a, 1), Normal(b, 1), Normal(c, 1)]"
    belief = bf.Belief(prior, f"y ~ Mixture({parts})").update(y)
    return Problem(belief, special.logsumexp(logs), dict.fromkeys("abc", known))


def funnel(rng: np.random.Generator, size: int, spread: str = "LogNormal(0, 0.7)") -> Problem:
    """Effects under an unknown spread, written out one by one."""
    count, noise = min(size - 1, 12), rng.choice([0.5, 1.0])
    y = rng.normal(0, np.hypot(1, noise), count)
    tau = (np.arange(40_000) + 0.5) / 1_000
    logs = stats.norm.logpdf(y[:, None], 0, np.hypot(tau, noise)).sum(axis=0)
    logs += SPREADS[spread].logpdf(tau)
    weights, coarse = special.softmax(logs), tau.reshape(-1, 20).mean(axis=1)
    kept = coarse**2 / (coarse**2 + noise**2)
    first = _normals(weights.reshape(-1, 20).sum(axis=1), kept * y[0], noise * np.sqrt(kept))
    prior = f"tau ~ {spread}; b{{x1...x{count}}} ~ Normal(0, tau)"
    belief = bf.Belief(prior, f"y ~ Normal(dot(b), {noise})")
    return Problem(
        belief.update(_columns(np.eye(count)) | {"y": y}),
        special.logsumexp(logs) + np.log(tau[1] - tau[0]),
        {"b[x1]": first, "tau": Known(tau, weights)},
    )


def change_point(rng: np.random.Generator, size: int) -> Problem:
    """A regression whose level jumps at an unknown row."""
    count, rows = size - 2, 60
    design, time = rng.normal(size=(rows, count)), np.arange(rows)
    y = design @ rng.normal(size=count) + rng.uniform(0, 3) * (time >= 25) + rng.normal(size=rows)
    logs, means, sds = np.empty((3, 41))
    for n in range(41):
        full = np.column_stack([time >= n + 10, design])
        covariance = np.linalg.inv(full.T @ full + np.eye(count + 1) / 4)
        logs[n] = stats.multivariate_normal.logpdf(y, cov=np.eye(rows) + 4 * full @ full.T)
        means[n], sds[n] = covariance[0] @ full.T @ y, np.sqrt(covariance[0, 0])
    prior = f"k ~ DiscreteUniform(10, 50); jump ~ Normal(0, 2); b{{x1...x{count}}} ~ Normal(0, 2)"
    belief = bf.Belief(prior, "y ~ Normal(dot(b) + jump * (time >= k), 1)")
    return Problem(
        belief.update(_columns(design) | {"y": y, "time": time}),
        special.logsumexp(logs) - np.log(41),
        {"jump": _normals(special.softmax(logs), means, sds)},
    )


KINDS = [linear, counts, logistic, squares, kinked, bounded, mixture, funnel, change_point]


def problem(seed: int) -> Problem:
    rng = np.random.default_rng(seed)
    return KINDS[seed % len(KINDS)](rng, int(rng.integers(5, 31)))


def run(first: int = 0) -> Iterator[Result]:
    ratios, refused = [], 0
    for seed in range(first, first + MODELS):
        each = problem(seed)
        try:
            ratios.append(each.error() / each.belief.accuracy.error)
        except bf.InferenceError:
            refused += 1
    missed, limit = int((np.array(ratios) > 1).sum()), ALLOWED_MISSES * MODELS
    print(f"true / stated: median {np.median(ratios):.2f}, most {max(ratios):.2f}", file=sys.stderr)
    for what, count in [("true error above the stated one", missed), ("refused", refused)]:
        # Half a model stands for none, so that the ratio exists.
        yield Result(
            f"{MODELS} sampled models, {what}", count or 0.5, "allowed", limit, 1, "models"
        )


if __name__ == "__main__":
    show(run(*map(int, sys.argv[1:])))
