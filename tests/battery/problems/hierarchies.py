"""Models with indexed parameters: one for each group, and mixed models."""

import numpy as np
from scipy import integrate, interpolate, special, stats

from tests.battery.oracles import (
    LINEAR,
    LOG,
    SINH,
    Grid,
    Linear,
    Listed,
    Ruled,
    around,
    best_of,
    normal,
)
from tests.battery.problem import Problem, over_rows, pick, spread


def _indexed(*parts, **more):
    return Problem(*parts, **more, target=1e-3, precision=3e-5)


def meta_analysis(rng):
    """Normal groups with known errors. For a third of the seeds, the groups do not differ."""
    size, unit = pick(rng, [2, 4, 8, 30]), spread(rng, 0.01, 100)
    se, x = unit * rng.uniform(0.5, 2, size), np.column_stack([np.ones(size), np.eye(size)])
    y = rng.normal(3 * unit, np.hypot(se, unit * pick(rng, [0, 0.7, 3])))

    def fit(tau):
        return Linear(y, x, np.where(np.arange(size + 1), tau[..., None], 10 * unit), se)

    def log_density(u):
        return fit(np.exp(u)).log_mass + stats.halfcauchy.logpdf(np.exp(u), 0, 2 * unit) + u

    tau = Ruled(log_density, np.log(unit) + np.r_[-26:-4:2, -4:4:0.5, 4:17:2], LOG)
    laws = {"mu": np.eye(size + 1)[0], "theta[0]": x[0], "theta[0] - theta[1]": x[0] - x[1]}
    truth = {text: tau.blend(lambda t, c=c: fit(t).law(c)) for text, c in laws.items()}
    truth["next"] = tau.blend(lambda t: fit(t).law(laws["mu"], np.hypot(t, unit / 5)))
    shared = f"mu ~ Normal(0, {10 * unit}); tau ~ HalfCauchy({2 * unit}); "
    spellings = {
        "non-centred": {"prior": shared + "z[g] ~ Normal(0, 1); theta[g] = mu + tau * z[g]"},
        "truncated": {"likelihood": "y ~ Truncated(Normal(theta[g], se), -1e30)"},
    }
    model = shared + "theta[g] ~ Normal(mu, tau)", "y ~ Normal(theta[g], se)"
    data = {"g": np.arange(size), "y": y, "se": se}
    new = {"g": 99, "se": unit / 5}
    return _indexed(*model, data, tau.log_mass, truth | {"tau": tau}, spellings, new)


def gamma_poisson(rng):
    """Gamma rates, with counts that are often 0."""
    hours = rng.uniform(0.5, 10, pick(rng, [5, 20, 200]))
    k = rng.poisson(hours * rng.gamma(1.5, 0.5, len(hours)))

    def joint(a, b):
        rows = over_rows(lambda n, t: stats.nbinom.logpmf(n, a, b / (b + t)), k, hours)
        return stats.expon.logpdf(a, scale=2) + stats.gamma.logpdf(b, 2) + rows

    grid = Grid(joint, (LOG, -14, 6), (LOG, -18, 5), precision=1e-5)
    rate = grid.blend(lambda a, b: stats.gamma(a + k[0], scale=1 / (b + hours[0])))
    prior = "a ~ Exponential(0.5); b ~ Gamma(2, 1); rate[g] ~ Gamma(a, b)"
    model = prior, "k ~ Poisson(rate[g] * hours)", {"g": np.arange(len(k)), "k": k, "hours": hours}
    return _indexed(*model, grid.log_mass, {"a": grid.marginals[0], "rate[0]": rate})


def _summed(model, x, likelihoods, population, log_prior, *axes):
    """From (groups, x) likelihoods on an even grid, and the density of x at each shared point."""

    def evidences(*at):
        priors = population(*(each[:, None] for each in at))
        return likelihoods @ priors.T * (x[1] - x[0]), priors

    grid = Grid(
        lambda *at: np.log(evidences(*at)[0]).sum(axis=0) + log_prior(*at), *axes, precision=1e-5
    )
    points, logs = grid.rules[0]
    (masses, priors), weights, best = evidences(*points), special.softmax(logs), None
    first = np.log((likelihoods[0] * (weights / masses[0] @ priors)).clip(1e-300))
    truth = {"mu": grid.marginals[0], "a[0]": Ruled(interpolate.CubicSpline(x, first), x[::5])}
    if len(likelihoods) < 10:
        densities = likelihoods[:, None] * priors / masses[..., None]
        best = "a", *best_of(x, weights, integrate.cumulative_simpson(densities, x=x, initial=0))
    return _indexed(*model, grid.log_mass, truth, best=best)


def log_odds(rng):
    """Binomial counts whose log odds are Normal, Student or logistic, of a known spread."""
    families = [
        ("Normal(", stats.norm()),
        ("StudentT(5, ", stats.t(5)),
        ("Logistic(", stats.logistic()),
    ]
    (text, shape), n = pick(rng, families), rng.integers(10, 80, pick(rng, [4, 6, 60]))
    k = np.clip(rng.binomial(n, special.expit(0.4 * shape.rvs(len(n), rng) - 1)), 1, n - 1)
    model = f"mu ~ Normal(0, 2); a[g] ~ {text}mu, 0.4)", "k ~ Binomial(n, logistic(a[g]))"
    x, data = np.linspace(-16, 14, 4_001), {"g": np.arange(len(n)), "k": k, "n": n}
    likelihoods = stats.binom.pmf(k[:, None], n[:, None], special.expit(x))
    parts = lambda mu: shape.pdf((x - mu) / 0.4) / 0.4, lambda mu: normal(mu, 0, 2)
    return _summed((*model, data), x, likelihoods, *parts, (LINEAR, -12, 11))


def crowded(rng):
    """Many Poisson counts, whose log rates are Normal or Student, of an unknown spread."""
    text, shape = pick(rng, [("Normal(", stats.norm()), ("StudentT(5, ", stats.t(5))])
    hours = rng.uniform(3, 12, pick(rng, [80, 200, 600]))
    k = np.clip(rng.poisson(hours * np.exp(0.7 * shape.rvs(len(hours), rng))), 1, 200)
    prior = f"mu ~ Normal(0, 2); tau ~ HalfNormal(1); a[g] ~ {text}mu, tau)"
    data = {"g": np.arange(len(k)), "k": k, "hours": hours}
    model = prior, "k ~ Poisson(hours * exp(a[g]))", data
    x = np.linspace(-12, 6, 601)
    parts = (
        stats.poisson.pmf(k[:, None], hours[:, None] * np.exp(x)),
        lambda mu, tau: shape.pdf((x - mu) / tau) / tau,
        lambda mu, tau: normal(mu, 0, 2) + np.log(2) + normal(tau, 0, 1),
    )
    return _summed(model, x, *parts, (LINEAR, -1.5, 1.5), (LOG, -2.5, 1.2))


def _mixed(rng, g, h, term):
    """y = m + b * x + u[g] + `term`, which is v[h] or v[h] * x, with three unknown spreads."""
    x = rng.normal(size=len(g))
    factor = x[:, None] if "x" in term else 1
    blocks = np.c_[x**0, x], np.eye(g.max() + 1)[g], np.eye(h.max() + 1)[h] * factor
    design, sizes = np.hstack(blocks), [block.shape[1] for block in blocks]
    y, unit = rng.normal(design @ rng.normal(size=sum(sizes)), 0.5), np.eye(sum(sizes))

    def fit(s, su, sv):
        return Linear(y, design, np.c_[0 * s + 5, su, sv].repeat(sizes, axis=1), s[:, None])

    def joint(*at):
        return fit(*at).log_mass + (np.log(2) + normal(np.array(at), 0, 1)).sum(axis=0)

    grid = Grid(joint, (around(0.5), -2.7, 3.2), (SINH, 0, 4.3), (SINH, 0, 4.3), precision=1e-4)
    laws = {"b": unit[1], "m + u[0]": unit[0] + unit[2]}
    truth = {text: grid.blend(lambda *at, c=c: fit(*at).law(c)) for text, c in laws.items()}
    truth["next"] = grid.blend(lambda *at: fit(*at).law(design[0], at[0]))
    new, spreads = {"g": g[0], "h": h[0], "x": x[0]}, ["s", "su", "sv"]
    shared = "".join(f"{s} ~ HalfNormal(1); " for s in spreads)
    shared += "m ~ Normal(0, 5); b ~ Normal(0, 5); "
    prior = shared + "u[g] ~ Normal(0, su); v[h] ~ Normal(0, sv)"
    standard = shared + "z[g] ~ Normal(0, 1); u[g] = su * z[g]; v[h] ~ Normal(0, sv)"
    model = prior, f"y ~ Normal(m + b * x + u[g] + {term}, s)", {"g": g, "h": h, "x": x, "y": y}
    truth |= dict(zip(spreads, grid.marginals, strict=True))
    return _indexed(*model, grid.log_mass, truth, {"non-centred": {"prior": standard}}, new)


def crossed(rng):
    return _mixed(rng, np.arange(36) % 5, rng.permutation(36) % 4, "v[h]")


def nested(rng):
    return _mixed(rng, np.arange(36) % 8 // 2, np.arange(36) % 8, "v[h]")


def slopes(rng):
    return _mixed(rng, np.arange(36) % 5, np.arange(36) % 5, "v[h] * x")


def crossed_trials(rng):
    """Binomial counts, for groups crossed with two arms. Given the arms, groups are independent."""
    size, width, base = pick(rng, [3, 4, 5]), pick(rng, [0.4, 0.8, 1.5]), pick(rng, [0, -2])
    n, x = rng.integers(2, 15, (2, size)), width * np.linspace(-7, 7, 141)
    k = rng.binomial(n, special.expit(rng.normal(base, 0.5, (2, 1)) + rng.normal(0, width, size)))

    def densities(*arms):
        """Of each group's effect and rows, shaped (groups, points, x)."""
        found = stats.norm.pdf(x, 0, width)
        for arm, trials, successes in zip(
            arms, n[..., None, None], k[..., None, None], strict=True
        ):
            values, places = np.unique(arm, return_inverse=True)
            rows = stats.binom.pmf(successes, trials, special.expit(values[:, None] + x))
            found = found * rows[:, places]
        return found

    def joint(*arms):
        rows = np.log(integrate.trapezoid(densities(*arms), x)).sum(axis=0)
        return rows + normal(np.array(arms), 0, 1.5).sum(axis=0)

    grid = Grid(joint, *[(LINEAR, -13, 11)] * 2, precision=1e-4)
    arms, logs = grid.rules[0]
    weights, effects = special.softmax(logs), densities(*arms)
    effects /= integrate.trapezoid(effects, x)[..., None]
    first, counts = weights[:, None] * effects[0], np.arange(7)
    chances = stats.binom.pmf(counts[:, None, None], 6, special.expit(arms[0][:, None] + x))
    truth = {
        "f[0]": grid.marginals[0],
        "u[0]": Ruled(interpolate.CubicSpline(x, np.log(first.sum(axis=0))), x[::2]),
        "next": Listed(counts, np.log((first * chances).sum(axis=(1, 2)))),
    }
    best = "u", *best_of(x, weights, integrate.cumulative_simpson(effects, x=x, initial=0))
    arm, g = np.indices(n.shape).reshape(2, -1)
    data, new = {"arm": arm, "g": g, "n": n.ravel(), "k": k.ravel()}, {"arm": 0, "g": 0, "n": 6}
    prior = f"f[arm] ~ Normal(0, 1.5); u[g] ~ Normal(0, {width})"
    model = prior, "k ~ Binomial(n, logistic(f[arm] + u[g]))", data
    return Problem(*model, grid.log_mass, truth, given=new, best=best, target=0.03, precision=1e-3)


def count_slopes(rng):
    """Poisson counts with correlated intercepts and slopes. The intercepts may not differ."""
    size, x = pick(rng, [3, 6, 10]), np.array([-1, 0, 1])
    intercepts = rng.normal(pick(rng, [-1, 0.5]), pick(rng, [0, 0.7]), (size, 1))
    k = rng.poisson(np.exp(intercepts + rng.normal(0, 0.4, (size, 1)) * x))
    step, z = 0.15, 0.15 * np.arange(-40, 41)
    slopes = 0.4 * (0.6 * z[:, None] + 0.8 * z)
    exposures = np.exp(slopes[..., None] * x).sum(axis=-1)
    tilts = np.exp(np.multiply.outer(slopes, k @ x) + normal(z, 0, 1)[:, None]) * step

    def joint(a, su):
        """Each group's two standard scores are summed over a grid."""
        masses = 0
        for score, exposure, tilt in zip(z, exposures, tilts, strict=True):
            level = (a + su * score)[:, None]
            logs = np.log(np.exp(-np.exp(level) * exposure) @ tilt) + level * k.sum(axis=1)
            masses += np.exp(logs + normal(score, 0, 1)) * step
        rows = np.log(masses).sum(axis=1) - special.gammaln(k + 1).sum()
        return rows + normal(a, 0, 1) + np.log(2) + normal(su, 0, 0.5)

    grid = Grid(joint, (LINEAR, -9, 7), (SINH, 0, 3.6), precision=1e-4)
    prior = "a ~ Normal(0, 1); su ~ HalfNormal(0.5); u[g], v[g] ~ MvNormal([0, 0], [su, 0.4], 0.6)"
    data = {"g": np.arange(size).repeat(len(x)), "x": np.tile(x, size), "k": k.ravel()}
    model = prior, "k ~ Poisson(exp(a + u[g] + v[g] * x))", data
    truth = dict(zip(["a", "su"], grid.marginals, strict=True))
    return Problem(*model, grid.log_mass, truth, target=0.03, precision=1e-3)
