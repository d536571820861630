"""Ordinary models whose families, sizes and units are all drawn from the seed."""

import re

import numpy as np
from scipy import special, stats

from tests.battery.oracles import LOG, Blend, Ruled, graded
from tests.battery.problem import Problem, pick, spread


def _mixture(rng, family, first, second):
    """A prior's text and its log weights, from each component's two arguments."""
    texts = [f"{family}({a}, {b})" for a, b in zip(first, second, strict=True)]
    weights = rng.dirichlet(np.ones(len(texts)))
    mixed = f"Mixture({weights.tolist()}, [{', '.join(texts)}])"
    return mixed if len(texts) > 1 else texts[0], np.log(weights)


def _chance(rng, parts, tag):
    a, b = (np.array([spread(rng, 0.3, 60) for _ in range(parts)]) for _ in "ab")
    n = int(spread(rng, 1, 1e5))
    k = rng.binomial(n, rng.beta(0.7, 0.7))
    prior, logs = _mixture(rng, "Beta", a, b)
    truth = Blend(stats.beta(a + k, b + n - k), logs + stats.betabinom.logpmf(k, n, a, b))
    return prior, f"Binomial({n}, t{tag})", k, truth


def _rate(rng, parts, tag):
    unit = spread(rng, 1e-6, 1e6)
    shape = np.array([spread(rng, 0.3, 60) for _ in range(parts)])
    rate = np.array([spread(rng, 0.1 * unit, 10 * unit) for _ in range(parts)])
    exposure = spread(rng, 0.1 * unit, 1e3 * unit)
    k = rng.poisson(exposure / unit * spread(rng, 0.1, 30))
    prior, logs = _mixture(rng, "Gamma", shape, rate)
    logs = logs + stats.nbinom.logpmf(k, shape, rate / (rate + exposure))
    truth = Blend(stats.gamma(shape + k, 0, 1 / (rate + exposure)), logs)
    return prior, f"Poisson({exposure} * t{tag})", k, truth


def _location(rng, parts, tag):
    unit = spread(rng, 1e-8, 1e8)
    shift = unit * pick(rng, [0, -30, 1e4])
    centre = shift + unit * rng.normal(0, 4, parts)
    width = np.array([spread(rng, 0.01 * unit, 10 * unit) for _ in range(parts)])
    noise, y = spread(rng, 0.03 * unit, 10 * unit), shift + unit * rng.normal(0, 5)
    prior, logs = _mixture(rng, "Normal", centre, width)
    both = np.hypot(width, noise)
    after = stats.norm(centre + (y - centre) * (width / both) ** 2, width * noise / both)
    truth = Blend(after, logs + stats.norm.logpdf(y, centre, both))
    return prior, f"Normal(t{tag}, {noise})", y, truth


def _independent(rng, parts):
    found = [pick(rng, [_chance, _rate, _location])(rng, n, tag) for tag, n in enumerate(parts)]
    priors, likelihoods, values, truths = zip(*found, strict=True)
    prior = "; ".join(f"t{tag} ~ {text}" for tag, text in enumerate(priors))
    likelihood = "; ".join(f"y{tag} ~ {text}" for tag, text in enumerate(likelihoods))
    data = {f"y{tag}": [value] for tag, value in enumerate(values)}
    truth = {f"t{tag}": truth for tag, truth in enumerate(truths)}
    # A function hides the closed form, so that the integrator has to find it.
    hidden = {
        "likelihood": re.sub(r"\bt\d", r"same(\g<0>)", likelihood),
        "using": {"same": np.positive},
    }
    evidence = sum(each.log_mass for each in truths)
    return Problem(prior, likelihood, data, evidence, truth, {"function": hidden})


def conjugate(rng):
    """One to four unrelated conjugate pairs."""
    return _independent(rng, [1] * rng.integers(1, 5))


def mixture_priors(rng):
    """The same, where one or two of the priors are mixtures."""
    return _independent(rng, pick(rng, [[2], [3], [5], [2, 1], [2, 2], [1, 3, 1], [1, 1, 2, 1]]))


def regression(rng, size=None):
    """Normal-inverse-gamma regression: one to three correlated coefficients and a variance."""
    size, unit = size or rng.integers(1, 4), spread(rng, 1e-5, 1e5)
    rows = int(spread(rng, max(2, size), 500))
    x = rng.normal(pick(rng, [0, 3, 50]), 1, (rows, size))
    x[:, 0] = 1
    shape, scale, width = spread(rng, 1.5, 10), unit**2, spread(rng, 0.3, 100)
    centre = unit * pick(rng, [0, 1, 1e3]) * np.eye(size)[0]
    y = x @ (centre + unit * rng.normal(size=size)) + unit * rng.normal(size=rows)
    q, r = np.linalg.qr(np.vstack([x, np.eye(size) / width]))
    residual = np.append(y - x @ centre, np.zeros(size))
    inverse, explained = np.linalg.inv(r), q.T @ residual
    a, b = shape + rows / 2, scale + np.sum((residual - q @ explained) ** 2) / 2
    evidence = special.gammaln(a) - special.gammaln(shape) + shape * np.log(scale) - a * np.log(b)
    evidence -= np.log(np.abs(np.diag(r) * width)).sum() + rows / 2 * np.log(2 * np.pi)
    means, widths = centre + inverse @ explained, np.sqrt(b / a * (inverse**2).sum(axis=1))
    priors = [f"b{n} ~ Normal({centre[n]}, {width} * sqrt(v))" for n in range(size)]
    return Problem(
        "; ".join([f"v ~ InverseGamma({shape}, {scale})", *priors]),
        f"y ~ Normal({' + '.join(f'b{n} * x{n}' for n in range(size))}, sqrt(v))",
        {"y": y} | {f"x{n}": x[:, n] for n in range(size)},
        evidence,
        {f"b{n}": Blend(stats.t(2 * a, means[n], widths[n])) for n in range(min(size, 3))}
        | {"v": Blend(stats.invgamma(a, 0, b))},
    )


def wide_regression(rng):
    return regression(rng, rng.integers(4, 30))


def location(rng):
    """An unknown centre, with a prior and errors from any two families."""
    families = [
        ("Normal(", stats.norm),
        ("StudentT(5, ", lambda *both: stats.t(5, *both)),
        ("Laplace(", stats.laplace),
        ("Logistic(", stats.logistic),
        ("Gumbel(", stats.gumbel_r),
        ("Cauchy(", stats.cauchy),
    ]
    (first, prior), (second, errors) = pick(rng, families[:-1]), pick(rng, families)
    unit = spread(rng, 1e-4, 1e4)
    centre, width = unit * pick(rng, [0, 7, -2e3]), unit * spread(rng, 0.5, 100)
    y = errors(centre + width * rng.normal(), unit).rvs(rng.integers(1, 14), rng)
    standard, before = errors(0, unit), prior(centre, width)
    truth = Ruled(
        lambda t: before.logpdf(t) + standard.logpdf(y - t[..., None]).sum(axis=-1),
        graded([centre, *y], unit / 20, 1e6 * width),
    )
    texts = f"t ~ {first}{centre}, {width})", f"y ~ {second}t, {unit})"
    return Problem(*texts, {"y": y}, truth.log_mass, {"t": truth})


def positive(rng):
    """An unknown scale, shape or size, with a prior from any positive family."""
    unit = spread(rng, 0.3, 10)
    first, prior = pick(
        rng,
        [
            (f"HalfNormal({unit})", stats.halfnorm(0, unit)),
            (f"LogNormal(0, {unit**0.3})", stats.lognorm(unit**0.3)),
            (f"Gamma(0.6, scale={unit})", stats.gamma(0.6, 0, unit)),
            (f"InverseGamma(4, {unit})", stats.invgamma(4, 0, unit)),
            (f"Weibull(1.7, {unit})", stats.weibull_min(1.7, 0, unit)),
        ],
    )
    second, family = pick(
        rng,
        [
            ("Gamma(t, 2)", lambda t: stats.gamma(t, 0, 0.5)),
            ("Weibull(t, 3)", lambda t: stats.weibull_min(t, 0, 3)),
            ("StudentT(t, 0, 1)", stats.t),
            ("Cauchy(0, t)", lambda t: stats.cauchy(0, t)),
            ("Beta(t, 2)", lambda t: stats.beta(t, 2)),
            ("Pareto(t, 1)", stats.pareto),
            ("HalfNormal(t)", lambda t: stats.halfnorm(0, t)),
        ],
    )
    y = family(spread(rng, 0.5, 5)).rvs(int(spread(rng, 1, 200)), rng)

    def log_density(u):
        rows = family(np.exp(u)[..., None]).logpdf(y)
        return prior.logpdf(np.exp(u)) + u + np.nan_to_num(rows, nan=-np.inf).sum(axis=-1)

    truth = Ruled(log_density, np.r_[-70:-5, -5:5:0.1, 5:18], LOG)
    return Problem(f"t ~ {first}", f"y ~ {second}", {"y": y}, truth.log_mass, {"t": truth})
