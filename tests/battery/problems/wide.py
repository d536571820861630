"""Models of 5 to 30 parameters, each with an answer that needs no sampling."""

import itertools

import numpy as np
from scipy import signal, special, stats

from tests.battery.oracles import LOG, Blend, Linear, Listed, Ruled, normal
from tests.battery.problem import Problem, pick, spread


def _sampled(*parts):
    return Problem(*parts, target=0.03, precision=1e-4)


def _columns(design):
    return {f"x{n + 1}": column for n, column in enumerate(design.T)}


def _size(rng):
    return int(spread(rng, 5, 31))


def _rotated(rng, y, likelihood, log_density, mean, sd):
    """Line i of `y` sees the coefficients only along direction i of a random rotation.

    The posterior is then a product along those directions, and a marginal is a convolution.
    """
    turn, step = stats.ortho_group.rvs(len(y), random_state=rng), sd / 1_000
    t, truth = step * np.arange(-8_000, 8_001), {}
    logs = log_density(y[..., None], t).sum(axis=1) + normal(
        t, mean * turn.sum(axis=1)[:, None], sd
    )
    for n in range(2):
        density = 1.0 * (t == 0)
        for factor, shares in zip(turn[:, n], special.softmax(logs, axis=1), strict=True):
            cell, part = np.divmod(t * factor / step + 8_000, 1)
            moved = np.bincount(cell.astype(int), shares * (1 - part), len(t) + 1)
            moved += np.bincount(cell.astype(int) + 1, shares * part, len(t) + 1)
            density = signal.fftconvolve(density, moved[:-1], "same").clip(1e-300)
        truth[f"b[x{n + 1}]"] = Ruled(lambda x, d=density: np.log(np.interp(x, t, d)), t[::10])
    data = _columns(turn.repeat(y.shape[1], axis=0)) | {"y": y.ravel()}
    evidence = (special.logsumexp(logs, axis=1) + np.log(step)).sum()
    return _sampled(
        f"b{{x1...x{len(y)}}} ~ Normal({mean}, {sd})", likelihood, data, evidence, truth
    )


def counts(rng):
    """Poisson regression, skewed where the counts are mostly zero."""
    y = rng.poisson(np.exp(rng.normal(pick(rng, [-1, 1]), 1, (_size(rng), 1))).repeat(3, axis=1))
    text = "y ~ Poisson(exp(dot(b)))"
    return _rotated(rng, y, text, lambda y, t: y * t - np.exp(t) - special.gammaln(y + 1), 0, 4)


def logistic(rng):
    """Logistic regression, often with separation."""
    chances = special.expit(rng.normal(0, 1.5, (_size(rng), 1)))
    y = 1 * (rng.random((len(chances), pick(rng, [3, 10, 40]))) < chances)
    text, sd = "y ~ Bernoulli(logistic(dot(b)))", pick(rng, [2.5, 10])
    return _rotated(rng, y, text, lambda y, t: y * t + special.log_expit(-t), 0, sd)


def squares(rng):
    """A squared predictor, which leaves 2 to 16 modes of unequal mass."""
    signed = np.arange(_size(rng))[:, None] < rng.integers(1, 5)
    y = rng.normal(np.where(signed, rng.uniform(3, 9, signed.shape), -1).repeat(2, axis=1), 0.3)
    return _rotated(rng, y, "y ~ Normal(dot(b)**2, 0.5)", lambda y, t: normal(y, t**2, 0.5), 0.4, 2)


def kinked(rng):
    """Laplace errors: no curvature at the mode."""
    y = rng.laplace(rng.normal(size=(_size(rng), 1)).repeat(pick(rng, [3, 8]), axis=1))
    return _rotated(rng, y, "y ~ Laplace(dot(b), 1)", stats.laplace.logpdf, 0, 3)


def bounded(rng):
    """Rates and chances from a few events each, so that many lie against a bound."""
    seen = rng.integers(0, 9, _size(rng))
    # Weibull(1, 1) is Gamma(1, 1), but with no closed form.
    pairs = [("Beta(1, 1)", "Binomial(8, "), ("Weibull(1, 1)", "Poisson(")]
    prior = "; ".join(f"a{n} ~ {pairs[n % 2][0]}" for n in range(len(seen)))
    likelihood = "; ".join(f"y{n} ~ {pairs[n % 2][1]}a{n})" for n in range(len(seen)))
    evidence = -np.log(9) * len(seen[::2]) - np.log(2) * (seen[1::2] + 1).sum()
    laws = stats.beta(1 + seen[0], 9 - seen[0]), stats.gamma(1 + seen[1], scale=0.5)
    truth = {f"a{n}": Blend(law) for n, law in enumerate(laws)}
    return _sampled(prior, likelihood, {f"y{n}": [k] for n, k in enumerate(seen)}, evidence, truth)


def three_components(rng):
    """Three exchangeable Normal components and their weights: 5 parameters and 6 modes."""
    y = rng.permutation(np.arange(7) % 3) * rng.uniform(2, 8) + rng.normal(size=7) - 4
    members = np.array(list(itertools.product(range(3), repeat=len(y))))[..., None] == np.arange(3)
    fit = Linear(y, members, [6, 6, 6], np.ones(1))
    ways = special.gammaln(2 + members.sum(axis=1)).sum(axis=1) - np.log(special.poch(6, len(y)))
    law = Blend(fit.law([1, 0, 0]), fit.log_mass + ways)
    prior = "p ~ Beta(2, 4); q ~ Beta(2, 2); a ~ Normal(0, 6); b ~ Normal(0, 6); c ~ Normal(0, 6)"
    parts = "[p, (1 - p) * q, (1 - p) * (1 - q)], [Normal(a, 1), Normal(b, 1), Normal(c, 1)]"
    return _sampled(
        prior, f"y ~ Mixture({parts})", {"y": y}, law.log_mass, dict.fromkeys("ac", law)
    )


def funnel(rng):
    """Effects written out one by one, whose joint density peaks at a spread of 0."""
    x, noise = np.eye(min(_size(rng), 12)), pick(rng, [0.5, 1.0])
    y = rng.normal(0, np.hypot(1, noise), len(x))

    def fit(tau):
        return Linear(y, x, tau[..., None] + 0 * y, np.array([noise]))

    tau = Ruled(
        lambda u: fit(np.exp(u)).log_mass + stats.halfcauchy.logpdf(np.exp(u)) + u,
        np.r_[-26:-4:2, -4:8:0.5],
        LOG,
    )
    truth = {"tau": tau, "b[x1]": tau.blend(lambda tau: fit(tau).law(x[0]))}
    model = (
        f"tau ~ HalfCauchy(1); b{{x1...x{len(x)}}} ~ Normal(0, tau)",
        f"y ~ Normal(dot(b), {noise})",
    )
    return Problem(*model, _columns(x) | {"y": y}, tau.log_mass, truth, precision=1e-6)


def change_point(rng):
    """A regression whose level jumps at an unknown row."""
    x, time, k = rng.normal(size=(60, _size(rng) - 2)), np.arange(60), np.arange(10, 51)
    y = rng.normal(x @ rng.normal(size=x.shape[1]) + rng.uniform(0, 3) * (time >= 25))
    full = np.array([np.column_stack([time >= each, x]) for each in k])
    fit = Linear(y, full, [2] * full.shape[2], np.ones(1))
    logs = fit.log_mass - np.log(len(k))
    truth = {"k": Listed(k, logs), "jump": Blend(fit.law(np.eye(full.shape[2])[0]), logs)}
    prior = (
        f"k ~ DiscreteUniform(10, 50); jump ~ Normal(0, 2); b{{x1...x{x.shape[1]}}} ~ Normal(0, 2)"
    )
    model = prior, "y ~ Normal(dot(b) + jump * (time >= k), 1)"
    return Problem(*model, _columns(x) | {"y": y, "time": time}, truth["k"].log_mass, truth)
