"""Models that people write every day, with their other spellings. A seed draws only the rows."""

import re

import numpy as np
from scipy import special, stats

from tests.battery.oracles import LINEAR, LOG, Blend, Grid, Linear, Ruled, around, graded, normal
from tests.battery.problem import Problem, over_rows, pick, spread


def _function(log_likelihood):
    return {"function": {"likelihood": None, "log_likelihood": log_likelihood}}


def chance(rng):
    n = rng.integers(1, spread(rng, 3, 300), 3)
    k = rng.binomial(n, rng.beta(2, 2))
    a, b = 1 + k.sum(), 1 + (n - k).sum()
    ways = np.log(special.comb(n, k)).sum()
    odds = Ruled(lambda u: ways + a * u + (a + b) * special.log_expit(-u), np.r_[-34:34:0.1])
    truth = {"p": Blend(stats.beta(a, b)), "logit(p)": odds}
    truth["next"] = Blend(stats.betabinom(20, a, b))
    spellings = {"logit": {"prior": "u ~ Logistic(0, 1); p = logistic(u)"}}
    model = "p ~ Beta(1, 1)", "k ~ Binomial(n, p)", {"k": k, "n": n}
    return Problem(*model, odds.log_mass, truth, spellings, {"n": 20})


def rate(rng):
    hours = rng.uniform(0.5, 3, 70)
    k = rng.poisson(hours * spread(rng, 0.01, 30))
    a, b = 2 + k.sum(), 1 + hours.sum()
    evidence = stats.poisson.logpmf(k, hours).sum() - 1 - stats.gamma.logpdf(1, a, 0, 1 / b)
    truth = {"r": Blend(stats.gamma(a, 0, 1 / b)), "log(r)": Blend(stats.loggamma(a, -np.log(b)))}
    spellings = {"scipy": {"prior": "r ~ G", "using": {"G": stats.gamma(2)}}}
    truth["next"] = Blend(stats.nbinom(a, b / (b + 5)))
    model = "r ~ Gamma(2, 1)", "k ~ Poisson(r * hours)", {"k": k, "hours": hours}
    return Problem(*model, evidence, truth, spellings, {"hours": 5})


def rival_centres(rng):
    centres = rng.normal(0, 30, rng.integers(3, 9))
    y = rng.normal(np.repeat(centres, rng.integers(2, 5, len(centres))), 0.05)

    def rows(a, y):
        return -np.log(0.1 * np.pi * (1 + ((y - a) / 0.1) ** 2))

    edges = graded(centres, 0.02, 300)
    a = Ruled(lambda a: normal(a, 0, 30) + rows(a[..., None], y).sum(axis=-1), edges)
    spellings = {"student": {"likelihood": "y ~ StudentT(1, a, 0.1)"}} | _function(rows)
    model = "a ~ Normal(0, 30)", "y ~ Cauchy(a, 0.1)", {"y": y}
    return Problem(*model, a.log_mass, {"a": a}, spellings)


def measurements(rng):
    y = rng.normal(rng.normal(0, 5), spread(rng, 0.3, 3), pick(rng, [1, 2, 5, 80]))

    def fit(s):
        return Linear(y, np.ones((len(y), 1)), [10], s[..., None])

    edges, prior = np.r_[-26:-3, -3:3.2:0.15], stats.halfnorm(0, 2)
    s = Ruled(lambda u: fit(np.exp(u)).log_mass + prior.logpdf(np.exp(u)) + u, edges, LOG)
    truth = {"s": s, "m": s.blend(lambda s: fit(s).law(1))}
    truth["next"] = s.blend(lambda s: fit(s).law(1, s))
    spellings = {"standardised": {"prior": "s ~ HalfNormal(2); z ~ Normal(0, 1); m = 10 * z"}}
    model = "s ~ HalfNormal(2); m ~ Normal(0, 10)", "y ~ Normal(m, s)", {"y": y}
    return Problem(*model, s.log_mass, truth, spellings, precision=1e-7)


def dose_response(rng):
    x = np.linspace(-2, 2, 6)
    k = rng.binomial(5, special.expit(rng.normal() + rng.lognormal(0, 0.7) * x))

    def rows(a, b, x, k):
        return np.log(special.comb(5, k)) + k * (a + b * x) + 5 * special.log_expit(-a - b * x)

    def joint(b, a):
        return normal(a, 0, 1.5) + normal(b, 0, 2) + rows(a[:, None], b[:, None], x, k).sum(axis=1)

    grid = Grid(joint, (LINEAR, -12, 20), (LINEAR, -14, 14))
    band = Grid(lambda b, e: joint(b, e - b), (LINEAR, -12, 20), (LINEAR, -20, 28))
    truth = dict(zip("ba", grid.marginals, strict=True)) | {"a + b": band.marginals[1]}
    truth["next"] = grid.blend(lambda b, a: stats.binom(5, special.expit(a + b)))
    model = "b ~ Normal(0, 2); a ~ Normal(0, 1.5)", "k ~ Binomial(5, logistic(a + b * x))"
    data, spellings = {"x": x, "k": k}, _function(rows)
    return Problem(*model, data, grid.log_mass, truth, spellings, {"x": 1}, precision=1e-6)


def lifetimes(rng):
    life = spread(rng, 1, 3) * rng.weibull(spread(rng, 0.8, 3), pick(rng, [12, 80]))
    y, alive = np.minimum(life, 2), life > 2

    def joint(k, s):
        ends = over_rows(lambda v: np.log(k / v) + k * np.log(v / s), y[~alive])
        prior = stats.lognorm.logpdf(k, 0.4) + stats.gamma.logpdf(s, 4, 0, 0.5)
        return prior + ends - over_rows(lambda v: (v / s) ** k, y)

    grid = Grid(joint, (LOG, -4, 3), (LOG, -8, 4))
    model = "k ~ LogNormal(0, 0.4); s ~ Gamma(4, 2)", "y ~ Censored(Weibull(k, s), right=alive)"
    truth = dict(zip("ks", grid.marginals, strict=True))
    return Problem(*model, {"y": y, "alive": alive}, grid.log_mass, truth, precision=1e-6)


def rival_lines(rng):
    x, odd = rng.normal(size=30), np.arange(30) < rng.integers(7, 12)
    x, y = np.where(odd, 4 + 0.2 * x, x), rng.normal(np.where(odd, -3, 2 * x), 0.4)

    def joint(a, b):
        rows = over_rows(lambda u, v: -np.log(np.pi / 2 * (1 + 4 * (v - a - b * u) ** 2)), x, y)
        return normal(a, 0, 3) + normal(b, 0, 3) + rows

    grid = Grid(joint, (LINEAR, -9, 9), (LINEAR, -6, 8))
    spellings = {"student": {"likelihood": "y ~ StudentT(1, a + b * x, 0.5)"}}
    model = "a ~ Normal(0, 3); b ~ Normal(0, 3)", "y ~ Cauchy(a + b * x, 0.5)", {"x": x, "y": y}
    truth = dict(zip("ab", grid.marginals, strict=True))
    return Problem(*model, grid.log_mass, truth, spellings, precision=1e-6)


def _curve(rng, rows, text, columns, true, **shapes):
    """Rows about a curve in which `columns(x, *shapes)` multiply a and b.

    The noise s and the shapes are LogNormal(0, 0.5), and `true` holds the true a and b.
    """
    x, names = np.linspace(0.2, 5, rows), ["s", *shapes]

    def design(x, *at):
        return np.stack(np.broadcast_arrays(*columns(x, *(each[..., None] for each in at))), -1)

    def fit(s, *at):
        return Linear(y, design(x, *at), [10, 10], s[..., None])

    y = rng.normal(design(x, *np.array([*shapes.values()])) @ true, 0.5)

    def joint(*at):
        return fit(*at).log_mass + stats.lognorm.logpdf(at, 0.5).sum(axis=0)

    grid = Grid(
        joint, *[(around(each), -3.7, 3.7) for each in [0.5, *shapes.values()]], precision=3e-6
    )

    def height(noise, s, *at):
        return fit(s, *at).law(design(np.array([4.0]), *at)[..., 0, :], noise * s)

    truth = dict(zip(names, grid.marginals, strict=True))
    truth["b"] = grid.blend(lambda *at: fit(*at).law([0, 1]))
    truth[re.sub(r"\bx\b", "4", text)] = grid.blend(lambda *at: height(0, *at))
    prior = "; ".join(f"{name} ~ LogNormal(0, 0.5)" for name in names)
    model = prior + "; a ~ Normal(0, 10); b ~ Normal(0, 10)", f"y ~ Normal({text}, s)"
    truth["next"] = grid.blend(lambda *at: height(1, *at))
    return Problem(*model, {"x": x, "y": y}, grid.log_mass, truth, given={"x": 4}, precision=1e-5)


def line(rng):
    return _curve(rng, 10, "a + b * x", lambda x: (1, x), rng.normal(0, 2, 2))


def decay(rng):
    return _curve(rng, 20, "a + b * exp(-r * x)", lambda x, r: (1, np.exp(-r * x)), [1, 8], r=0.9)


def sigmoid(rng):
    text = "a + b / (1 + (c / x)^h)"
    return _curve(rng, 48, text, lambda x, c, h: (1, 1 / (1 + (c / x) ** h)), [1, 9], c=1.2, h=3)
