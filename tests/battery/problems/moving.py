"""Models whose parameter moves in time."""

import numpy as np
from scipy import interpolate, special, stats

from tests.battery.oracles import LINEAR, LOG, LOGIT, Grid, Linear, Listed, Ruled
from tests.battery.problem import Problem, pick, spread
from tests.chain_oracles import jump_moves, normal_moves, on_grid


def _times(rng, sizes):
    return np.cumsum(rng.choice([1, 1, 1, 3], pick(rng, sizes))) + 100


def _moving(*parts, **more):
    return Problem(*parts, **more, target=1e-3, precision=3e-5)


def wandering_level(rng):
    """Normal rows with known errors. For a third of the seeds, the level stands still."""
    t, unit = _times(rng, [3, 10, 30]), spread(rng, 0.01, 100)
    scales, se = np.sqrt(np.diff(t, prepend=t[0] - 1)), unit * rng.uniform(0.5, 2, len(t))
    x = np.tri(len(t) + 1) * np.append(scales, 2)  # the last line is 4 units of time later
    y = rng.normal(x[:-1] @ rng.normal(0, unit * pick(rng, [0, 0.3, 2]), len(x)), se)

    def fit(step):
        return Linear(y, x[:-1], np.where(np.arange(len(x)), step[..., None], 10 * unit), se)

    def log_density(u):
        return fit(np.exp(u)).log_mass + stats.halfnorm.logpdf(np.exp(u), 0, 2 * unit) + u

    step = Ruled(log_density, np.log(unit) + np.r_[-26:-4:2, -4:3.5:0.25], LOG)
    forms = {f"x[{t[0]}]": x[0], f"x[{t[-1]}]": x[-2], f"x[{t[-1]}] - x[{t[0]}]": x[-2] - x[0]}
    truth = {text: step.blend(lambda s, c=c: fit(s).law(c)) for text, c in forms.items()}
    truth["next"] = step.blend(lambda s: fit(s).law(x[-1], unit))
    prior = f"step ~ HalfNormal({2 * unit}); x[t] ~ RandomWalk(Normal(0, {10 * unit}), step)"
    spellings = {"truncated": {"likelihood": f"y ~ Truncated(Normal(x[t], se), {-1e3 * unit})"}}
    parts = prior, "y ~ Normal(x[t], se)", {"t": t, "y": y, "se": se}, step.log_mass
    return _moving(*parts, truth | {"step": step}, spellings, {"t": t[-1] + 4, "se": unit})


def _filtered(model, data, u, scale, chain, log_prior, axis):
    """Poisson rows. `chain` gives the first chances and the moves on the even grid `u`.

    One more time, with no row, is the one to predict.
    """
    rates = np.exp(u)
    likelihoods = np.vstack([stats.poisson.pmf(data["y"][:, None], rates), 1 + 0 * u])
    name, times = model[0].split()[0], np.append(data["t"], data["t"][-1] + 2)

    def fits(values):
        return [on_grid(*chain(value, np.diff(times)), likelihoods)[:2] for value in values]

    grid = Grid(lambda v: [each for each, _ in fits(v)] + log_prior(v), axis, precision=1e-5)
    [points], logs = grid.rules[0]
    chances = np.tensordot(special.softmax(logs), [each for _, each in fits(points)], 1)
    truth = {name: grid.marginals[0]}
    for n in (0, len(times) // 2, len(times) - 2):
        density = interpolate.CubicSpline(u, np.log(chances[n].clip(1e-300)))
        truth[f"x[{times[n]}]"] = Ruled(density, u[::2], scale)
    counts = np.arange(2_000)
    truth["next"] = Listed(counts, np.log(stats.poisson.pmf(counts[:, None], rates) @ chances[-1]))
    return _moving(*model, data, grid.log_mass, truth, given={"t": times[-1]})


def wandering_counts(rng):
    """A log rate that walks or reverts, with counts that may often be 0."""
    t, middle, rho = _times(rng, [4, 12, 30]), pick(rng, [-0.5, 1, 2]), pick(rng, [1, 0.8])
    u, y = np.linspace(-10, 8, 451), rng.poisson(np.exp(middle + np.sin(t / 5 + rng.normal()) / 2))

    def chain(sd, gaps):
        kinds, kind = np.unique(gaps, return_inverse=True)
        sds = sd * np.sqrt(kinds if rho == 1 else 1 - rho ** (2.0 * kinds))
        moves = normal_moves(u, middle + np.outer(rho**kinds, u - middle), sds)
        first = stats.norm.pdf(u, middle, 1 if rho == 1 else sd) * (u[1] - u[0])
        return first, [moves[n] for n in kind]

    law = f"RandomWalk(Normal({middle}, 1), sd)" if rho == 1 else f"Reverting({middle}, sd, {rho})"
    model = f"sd ~ LogNormal(-1.3, 0.15); x[t] ~ {law}", "y ~ Poisson(exp(x[t]))"
    log_prior = stats.lognorm(0.15, scale=np.exp(-1.3)).logpdf
    return _filtered(model, {"t": t, "y": y}, u, LINEAR, chain, log_prior, (LOG, -2.8, 0.2))


def jumping_rate(rng):
    """A rate that starts afresh up to twice."""
    t, u = _times(rng, [4, 12, 30]), np.linspace(-8, 4.5, 417)
    rates = rng.gamma(5, 1, 3)[np.sort(rng.integers(pick(rng, [1, 3]), size=len(t)))]
    first = stats.gamma.pdf(np.exp(u), 5) * np.exp(u) * (u[1] - u[0])

    def chain(chance, gaps):
        kinds, kind = np.unique(gaps, return_inverse=True)
        moves = jump_moves(first, (1 - chance) ** kinds)
        return first, [moves[n] for n in kind]

    model = "chance ~ Beta(4, 30); x[t] ~ Jumps(Gamma(5, 1), chance)", "y ~ Poisson(x[t])"
    data, axis = {"t": t, "y": rng.poisson(rates)}, (LOGIT, -14, 2)
    return _filtered(model, data, u, LOG, chain, stats.beta(4, 30).logpdf, axis)
