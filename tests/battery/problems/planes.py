"""Seeded random models of two or three parameters, each hard in its own way, with known answers."""

import numpy as np
from scipy import special, stats

from tests.battery.oracles import (
    LINEAR,
    LOG,
    Blend,
    Linear,
    Listed,
    Ruled,
    Scale,
    graded,
    integrated,
    normal,
)
from tests.battery.problem import Problem, normal_rows, over_rows, pick, spread

PLANE_PRECISION = 1e-7  # of the nested references


def _plane(prior, likelihood, data, **truth):
    masses = [each.log_mass for each in truth.values()]
    assert np.ptp(masses) < PLANE_PRECISION, "the reference's two orders of integration disagree"
    return Problem(prior, likelihood, data, masses[0], truth, precision=PLANE_PRECISION)


def unknown_trials_and_chance(rng):
    top, a, b = int(spread(rng, 300, 6000)), spread(rng, 0.8, 3), spread(rng, 0.8, 3)
    k = rng.binomial(rng.integers(30, 200), rng.uniform(0.2, 0.7), 6)
    n = np.arange(k.max(), top + 1.0)
    ways = (-special.betaln(n[:, None] - k + 1, k + 1) - np.log(n[:, None] + 1)).sum(axis=1)
    after = a + k.sum(), b + 6 * n - k.sum()
    logs = ways + special.betaln(*after) - special.betaln(a, b) - np.log(top)
    prior = f"n ~ DiscreteUniform(1, {top}); p ~ Beta({a}, {b})"
    truth = {"n": Listed(n, logs), "p": Blend(stats.beta(*after), logs)}
    return _plane(prior, "k ~ Binomial(n, p)", {"k": k}, **truth)


def ridge(rng):
    total, noise, nu = rng.uniform(5, 40), spread(rng, 0.005, 0.2), spread(rng, 3.5, 8)
    y = rng.normal(total, noise, 20)
    first, second = stats.t(nu, 0, 3), stats.t(5, 0, 4)

    def along(own, other, sign):
        def joint(x, gap):
            return own.logpdf(x) + other.logpdf(x - sign * gap) + normal_rows(y, gap, noise)

        edges = y.mean() + noise * np.linspace(-2, 2, 7)
        inner = integrated(joint, lambda x: edges + 0 * x)
        return Ruled(inner, graded([0, sign * total], 0.5, 1e5))

    prior = f"a ~ StudentT({nu}, 0, 3); b ~ StudentT(5, 0, 4)"
    truth = {"a": along(first, second, 1), "b": along(second, first, -1)}
    return _plane(prior, f"y ~ Normal(a - b, {noise})", {"y": y}, **truth)


def two_curved_branches(rng):
    noise, centres = spread(rng, 0.03, 0.3), rng.uniform(-1.5, 1.5, 2)
    y = rng.normal(rng.uniform(1, 5), noise, 16)

    def along(own, other):
        def log_density(x):  # the other factor integrates out in closed form
            seen = normal(y.mean(), x * other, np.hypot(2 * x, noise / 4))
            rest = normal_rows(y, y.mean(), noise) - normal(0, 0, noise / 4)
            return normal(x, own, 2) + seen + rest

        return Ruled(log_density, np.r_[-22:22:0.05])

    prior = f"a ~ Normal({centres[0]}, 2); b ~ Normal({centres[1]}, 2)"
    truth = {"a": along(*centres), "b": along(*centres[::-1])}
    return _plane(prior, f"y ~ Normal(a * b, {noise})", {"y": y}, **truth)


def extreme_scale(rng):
    unit = 2.0 ** rng.integers(-60, 40)
    shift, width = unit * pick(rng, [0, 2.0**20, 2.0**30]), spread(rng, 3, 1e3)
    z = np.round(rng.normal(2, 1, rng.integers(5, 20)) * 1024) / 1024  # so that shifts are exact

    def joint(m, u):
        scale = stats.halfcauchy.logpdf(np.exp(u)) + u
        return normal(m, 0, width) + scale + normal_rows(z, m, np.exp(u)) - len(z) * np.log(unit)

    moved = Scale(lambda m: shift + unit * m, lambda x: (x - shift) / unit, lambda m: np.log(unit))
    scaled = Scale(
        lambda u: unit * np.exp(u), lambda x: np.log(x / unit), lambda u: np.log(unit) + u
    )
    edges = graded([z.mean()], 0.05, 10 * width), np.r_[-5:2:0.25, 2:14]
    centre, scale = _both_orders(joint, *edges, (moved, scaled))
    prior = f"mu ~ Normal({shift}, {width * unit}); sigma ~ HalfCauchy({unit})"
    data = {"y": shift + unit * z}
    truth = {"mu": centre, "sigma": scale}
    return Problem(prior, "y ~ Normal(mu, sigma)", data, scale.log_mass, truth, precision=1e-6)


def _coefficients(outer, fit):
    return {
        n: outer.blend(lambda at, c=c: fit(at).law(c)) for n, c in [("a", [1, 0]), ("b", [0, 1])]
    }


def collinear(rng):
    year = spread(rng, 500, 5000) + np.arange(rng.integers(8, 30))
    y = rng.normal(0.1 * (year - year.mean()), 0.5)
    x, widths = np.column_stack([year**0, year]), np.array([spread(rng, 300, 3000), 5])

    def fit(s):
        return Linear(y, x, widths, s[..., None])

    sigma = Ruled(lambda u: fit(np.exp(u)).log_mass + u - np.exp(u), np.r_[-4:5:0.1], LOG)
    prior = f"a ~ Normal(0, {widths[0]}); b ~ Normal(0, 5); s ~ Exponential(1)"
    truth = _coefficients(sigma, fit) | {"s": sigma}
    return _plane(prior, "y ~ Normal(a + b * year, s)", {"y": y, "year": year}, **truth)


def hinge(rng):
    x, widths = np.sort(rng.uniform(2, 10, rng.integers(8, 20))), np.array([4.0, 1.5])
    y = rng.normal(1 + spread(rng, 0.1, 1) * np.minimum(x - rng.uniform(3, 8), 0), 0.4)

    def fit(knot):
        bent = np.minimum(x - knot[..., None], 0)
        return Linear(y, np.stack([bent**0, bent], axis=-1), widths, np.array([0.4]))

    knot = Ruled(lambda k: fit(k).log_mass - np.log(12), np.r_[np.linspace(0, 12, 241), x])
    prior = "knot ~ Uniform(0, 12); a ~ Normal(0, 4); b ~ Normal(0, 1.5)"
    truth = _coefficients(knot, fit) | {"knot": knot}
    return _plane(prior, "y ~ Normal(a + b * minimum(x - knot, 0), 0.4)", {"x": x, "y": y}, **truth)


def _both_orders(joint, first, second, scales=(LINEAR, LOG)):
    """Each parameter's marginal, where fixed edges suit the whole plane."""
    return (
        Ruled(integrated(joint, lambda x: second + 0 * x), first, scales[0]),
        Ruled(integrated(lambda x, y: joint(y, x), lambda x: first + 0 * x), second, scales[1]),
    )


def kinks(rng):
    y = rng.laplace(rng.normal(0, 5), spread(rng, 0.3, 3), rng.integers(4, 14))

    def joint(m, u):
        distance = over_rows(lambda v: np.abs(v - m), y)
        rows = -distance * np.exp(-u) - len(y) * (u + np.log(2))
        return stats.laplace.logpdf(m, 0, 6) + normal(u, 0, 1.5) + rows

    edges = np.unique(np.r_[0, y, graded([y.min(), np.median(y), y.max()], 0.02, 300)])
    m, s = _both_orders(joint, edges, np.r_[-7:10:0.4])
    return _plane(
        "m ~ Laplace(0, 6); s ~ LogNormal(0, 1.5)", "y ~ Laplace(m, s)", {"y": y}, m=m, s=s
    )


def cliff_beside_a_shape(rng):
    y = spread(rng, 1, 40) * (1 + rng.pareto(spread(rng, 1, 6), rng.integers(5, 80)))

    def joint(low, u):
        shape = np.exp(u)
        rows = len(y) * (u + shape * np.log(low)) - (shape + 1) * np.log(y).sum()
        return -np.log(60) + normal(u, 0.5, 1) + rows

    edges = np.unique(graded([0, y.min()], 1e-5, 60, 0, min(y.min(), 60)))
    low, a = _both_orders(joint, edges, np.r_[-7:6:0.15])
    prior = "low ~ Uniform(0, 60); a ~ LogNormal(0.5, 1)"
    return _plane(prior, "y ~ Pareto(a, low)", {"y": y}, low=low, a=a)


def nearly_all_censored(rng):
    failed, running = rng.uniform(200, 1000, rng.integers(2, 5)), int(spread(rng, 50, 600))

    def joint(m, u):
        seen = over_rows(lambda v: normal(np.log(v), m, np.exp(u)) - np.log(v), failed)
        unseen = running * special.log_ndtr((m - np.log(1000)) / np.exp(u))
        return normal(m, 9, 2) + normal(u, 0, 0.6) + seen + unseen

    m, s = _both_orders(joint, np.r_[4:9:0.1, 9:26:0.3], np.r_[-4:4:0.08])
    data = {"y": np.r_[failed, [1000] * running], "ended": np.r_[failed * 0 + 1, [0] * running]}
    likelihood = "y ~ Censored(LogNormal(m, s), observed=ended)"
    return _plane("m ~ Normal(9, 2); s ~ LogNormal(0, 0.6)", likelihood, data, m=m, s=s)


def _separated(rng):
    x = np.r_[-rng.uniform(0.3, 2, 3), rng.uniform(0.3, 2, 3)] + rng.uniform(-0.2, 0.2)
    return x, 1.0 * (x > 0)


def wedge(rng):
    (x, y), width = _separated(rng), spread(rng, 10, 300)
    link, log_link = pick(rng, [("logistic", special.log_expit), ("Phi", special.log_ndtr)])
    walls = x[[np.where(y, -np.inf, x).argmax(), np.where(y, x, np.inf).argmin()]]

    def joint(b, a):
        rows = over_rows(lambda at, seen: log_link((2 * seen - 1) * (a + b * at)), x, y)
        return normal(a, 0, width) + normal(b, 0, width) + rows

    inner = integrated(joint, lambda b: graded(-b * walls, 0.5, 8 * width))
    slope = Ruled(inner, graded([0], 0.5, 8 * width))
    prior = f"a ~ Normal(0, {width}); b ~ Normal(0, {width})"
    return _plane(prior, f"y ~ Bernoulli({link}(a + b * x))", {"x": x, "y": y}, b=slope)
