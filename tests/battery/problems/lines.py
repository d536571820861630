"""Seeded random models of one parameter, each hard in its own way, with known answers."""

import numpy as np
from scipy import special, stats

from tests.battery.oracles import LOG, LOGIT, Listed, Ruled, graded, normal
from tests.battery.problem import Problem, normal_rows, over_rows, pick, spread


def _line(prior, likelihood, data, truth, precision=1e-9):
    model = f"t ~ {prior}", likelihood, data
    return Problem(*model, truth.log_mass, {"t": truth}, precision=precision)


def far_from_the_prior(rng):
    nu, noise = spread(rng, 8, 60), spread(rng, 0.03, 0.3)
    y = rng.normal(rng.uniform(25, 90) * pick(rng, [-1, 1]), noise, rng.integers(8, 30))
    truth = Ruled(
        lambda t: normal(t, 0, 1) + stats.t.logpdf(y, nu, t[..., None], noise).sum(axis=-1),
        np.r_[-100:100:0.5, graded([y.mean()], noise / 20, 2)],
    )
    return _line("Normal(0, 1)", f"y ~ StudentT({nu}, t, {noise})", {"y": y}, truth)


def needle_under_a_vague_prior(rng):
    width, noise = spread(rng, 1e3, 1e8), spread(rng, 1e-4, 1e-1)
    name, errors = pick(rng, [("Cauchy", stats.cauchy), ("Logistic", stats.logistic)])
    y = errors(rng.normal(0, 300), noise).rvs(12, rng)
    truth = Ruled(
        lambda t: normal(t, 0, width) + errors.logpdf(y, t[..., None], noise).sum(axis=-1),
        graded(y, noise / 10, 10 * width),
    )
    return _line(f"Normal(0, {width})", f"y ~ {name}(t, {noise})", {"y": y}, truth, 1e-8)


def clusters_of_rows(rng):
    s = np.repeat([spread(rng, 0.003, 0.1), spread(rng, 0.3, 2)], [2, 3])
    y = np.repeat(rng.normal(0, 40, 2), [2, 3]) + s * rng.normal(size=5)
    truth = Ruled(
        lambda t: stats.logistic.logpdf(t, 0, 30) + stats.cauchy.logpdf(y, t[..., None], s).sum(-1),
        graded(y, s.min() / 10, 3e3),
    )
    return _line("Logistic(0, 30)", "y ~ Cauchy(t, s)", {"y": y, "s": s}, truth)


def spike_in_the_prior(rng):
    at, width, weight = rng.normal(), spread(rng, 1e-7, 1e-3), spread(rng, 0.01, 0.9)
    y = rng.logistic(at + 1.5, 0.6, 5)

    def log_density(t):
        spike = np.log(weight) + stats.laplace.logpdf(t, at, width)
        prior = np.logaddexp(spike, np.log1p(-weight) + normal(t, 0, 8))
        return prior + stats.logistic.logpdf(y, t[..., None], 0.6).sum(axis=-1)

    truth = Ruled(log_density, np.r_[graded([at], width / 4, 80), -8:8:0.25])
    prior = f"Mixture([{weight}, 1 - {weight}], [Laplace({at}, {width}), Normal(0, 8)])"
    return _line(prior, "y ~ Logistic(t, 0.6)", {"y": y}, truth, 1e-8)


def hidden_sign(rng):
    text, function = pick(rng, [("(t - 1)**2", np.square), ("abs(t - 1)", np.abs)])
    root, noise, centre = rng.uniform(1, 6), spread(rng, 0.003, 0.1), rng.uniform(0, 2)
    y = rng.normal(function(root), noise, 20)
    truth = Ruled(
        lambda t: stats.t.logpdf(t, 6, centre, 3) + normal_rows(y, function(t - 1), noise),
        graded([1 - root, 1 + root], noise / 200, 30),
    )
    return _line(f"StudentT(6, {centre}, 3)", f"y ~ Normal({text}, {noise})", {"y": y}, truth)


def aliased_frequency(rng):
    top, name = rng.integers(3, 9), pick(rng, ["sin", "cos"])
    day = np.sort(rng.choice(120, 16, replace=False)) + rng.normal(0, 0.01, 16)
    wave = getattr(np, name)
    y = rng.normal(wave(2 * np.pi * rng.uniform(0, top) * day), 0.6)
    truth = Ruled(
        lambda t: (
            over_rows(lambda v, d: normal(v, wave(2 * np.pi * t * d), 0.6), y, day) - np.log(top)
        ),
        np.linspace(0, top, 2500 * top),
    )
    likelihood = f"y ~ Normal({name}(2 * pi * t * day), 0.6)"
    return _line(f"Uniform(0, {top})", likelihood, {"y": y, "day": day}, truth)


def mode_on_the_edge(rng):
    n, centre = int(spread(rng, 1e3, 1e8)), rng.uniform(0.1, 0.9)
    prior = stats.logistic(centre, 0.2)
    kept = np.log(prior.cdf(1) - prior.cdf(0))
    truth = Ruled(lambda t: prior.logpdf(t) - kept + n * np.log(t), graded([1], 0.1 / n, 1, 0, 1))
    text = f"Truncated(Logistic({centre}, 0.2), 0, 1)"
    return _line(text, "k ~ Binomial(n, t)", {"k": [n], "n": [n]}, truth, 1e-7)


def very_many_trials(rng):
    n, p = int(spread(rng, 1e6, 2e9)), rng.uniform(0.01, 0.99)
    k = int(n * p)
    truth = Ruled(
        lambda t: np.log(2 * t * stats.binom.pmf(k, n, t)), graded([p], 0.1 / n**0.5, 6 / n**0.5)
    )
    return _line("Density(t, 0, 1)", "k ~ Binomial(n, t)", {"k": [k], "n": [n]}, truth)


def infinite_density(rng):
    a, b, floor = spread(rng, 0.1, 0.9), spread(rng, 0.2, 2), spread(rng, 0.01, 0.1)
    n = int(spread(rng, 20, 2000))
    k = rng.binomial(n, floor)

    def log_density(u):
        prior = a * special.log_expit(u) + b * special.log_expit(-u) - special.betaln(a, b)
        return prior + stats.binom.logpmf(k, n, floor + 0.85 * special.expit(u))

    truth = Ruled(log_density, np.r_[graded([0], 1, 500), -12:3:0.2], LOGIT)
    likelihood = f"k ~ Binomial({n}, {floor} + 0.85 * t)"
    return _line(f"Beta({a}, {b})", likelihood, {"k": [k]}, truth)


def spike_below_the_smallest_double(rng):
    shape, background = spread(rng, 5e-4, 0.03), spread(rng, 1, 10)
    k = rng.poisson(background + background**0.5, 8)

    def log_density(u):
        prior = shape * (u + np.log(shape)) - shape * np.exp(u) - special.gammaln(shape)
        return prior + stats.poisson.logpmf(k, background + np.exp(u)[..., None]).sum(axis=-1)

    truth = Ruled(log_density, np.r_[graded([0], 1, 1e5, high=6), -6:5:0.2], LOG)
    return _line(f"Gamma({shape}, {shape})", f"k ~ Poisson({background} + t)", {"k": k}, truth)


def surviving_tail(rng):
    nu, dose = pick(rng, [0.8, 1, 1.5, 2, 3]), rng.uniform(0.2, 4, 4)

    def log_density(u):
        rows = np.log(-np.expm1(-np.exp(u)[..., None] * dose)).sum(axis=-1)
        return np.log(2) + stats.t.logpdf(np.exp(u), nu, 0, 2) + u + rows

    truth = Ruled(log_density, np.r_[-20:80:0.5], LOG, moments=np.ceil(nu) - 1)
    data = {"y": np.ones(4), "dose": dose}
    return _line(f"HalfStudentT({nu}, 2)", "y ~ Bernoulli(1 - exp(-t * dose))", data, truth)


def tail_behind_a_plateau(rng):
    nu, n = pick(rng, [1, 2, 2.5]), rng.integers(60, 200)
    truth = Ruled(
        lambda t: (
            stats.t.logpdf(t, nu, 0, 2) + stats.binom.logpmf(n // 2, n, 0.2 + 0.6 * special.ndtr(t))
        ),
        graded([0], 0.02, 1e25),
        moments=np.ceil(nu) - 1,
    )
    likelihood = f"k ~ Binomial({n}, 0.2 + 0.6 * Phi(t))"
    return _line(f"StudentT({nu}, 0, 2)", likelihood, {"k": [n // 2]}, truth)


def cliff(rng):
    y = rng.uniform(-1, 1, int(spread(rng, 3, 3000))) * spread(rng, 0.1, 30)
    edge = np.abs(y).max()
    truth = Ruled(
        lambda t: stats.weibull_min.logpdf(t, 1.5, 0, 5) - len(y) * np.log(2 * t),
        graded([edge], 1e-5 * edge, 200, low=edge),
    )
    return _line("Weibull(1.5, 5)", "y ~ Uniform(-t, t)", {"y": y}, truth)


def far_truncation(rng):
    cut = spread(rng, 20, 80)
    y = -cut - rng.exponential(1 / cut, 25)
    truth = Ruled(
        lambda t: normal(t, 0, 4) + normal_rows(y, t, 1) - 25 * special.log_ndtr(-cut - t),
        np.r_[-120:120:0.5],
    )
    return _line("Normal(0, 4)", f"y ~ Truncated(Normal(t, 1), high=-{cut})", {"y": y}, truth)


def long_range_of_whole_numbers(rng):
    top = int(spread(rng, 1e5, 4e6))
    y = rng.integers(0, spread(rng, 50, 5e4), rng.integers(2, 6))
    values = np.arange(max(y.max(), 1), top + 1.0)
    truth = Listed(values, -len(y) * np.log(values + 1) - np.log(top))
    return _line(f"DiscreteUniform(1, {top})", "y ~ DiscreteUniform(0, t)", {"y": y}, truth)


def unbounded_whole_number(rng):
    mean, p = spread(rng, 100, 5000), spread(rng, 0.1, 0.8)
    k = rng.binomial(int(mean * rng.uniform(1.5, 4)), p, 5)
    values = np.arange(k.max(), 8 * mean)
    logs = stats.nbinom.logpmf(values, 400, 400 / (400 + mean))
    truth = Listed(values, logs + stats.binom.logpmf(k, values[:, None], p).sum(axis=1))
    return _line(f"NegativeBinomial({mean}, 400)", f"k ~ Binomial(t, {p})", {"k": k}, truth)
