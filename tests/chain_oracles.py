"""Plain, slow answers for parameters that move. They share no code with the package."""

import numpy as np
from scipy import stats

ROOT = np.sqrt(2 * np.pi)


def walk_covariance(t, first_sd, step):
    return first_sd**2 + step**2 * (np.minimum.outer(t, t) - t.min())


def reverting_covariance(t, sigma, rho):
    return sigma**2 * rho ** np.abs(np.subtract.outer(t, t))


def regression(mean, covariance, design, y, noise):
    """The log evidence, and the posterior mean and covariance, of a Normal linear model."""
    total = design @ covariance @ design.T + noise**2 * np.eye(len(y))
    gain = np.linalg.solve(total, design @ covariance).T
    evidence = stats.multivariate_normal.logpdf(y, design @ mean, total)
    return evidence, mean + gain @ (y - design @ mean), covariance - gain @ design @ covariance


def on_grid(first, moves, likelihoods):
    """Forward-backward with a dense matrix for each gap.

    Returns the log evidence, each time's chances, and a function for two times' joint chances.
    """
    forward, backward, evidence = [], [np.ones(len(first))], 0.0
    for n, likelihood in enumerate(likelihoods):
        message = (forward[-1] @ moves[n - 1] if n else first) * likelihood
        evidence += np.log(message.sum())
        forward.append(message / message.sum())
    for move, likelihood in zip(moves[::-1], likelihoods[:0:-1], strict=True):
        message = move @ (likelihood * backward[0])
        backward.insert(0, message / message.sum())

    def joint(start, end):
        table = np.diag(forward[start])
        for n in range(start, end):
            table = table @ moves[n] * likelihoods[n + 1]
            table /= table.sum()
        return table * backward[end] / (table @ backward[end]).sum()

    chances = np.array(forward) * backward
    return evidence, chances / chances.sum(axis=1, keepdims=True), joint


def normal_moves(x, centres, sds):
    return [
        np.exp(-np.minimum(((x - c[:, None]) / sd) ** 2, 1200) / 2) * (x[1] - x[0]) / sd / ROOT
        for c, sd in zip(centres, sds, strict=True)
    ]


def jump_moves(first, stays):
    return [stay * np.eye(len(first)) + (1 - stay) * first for stay in stays]


def figures(x, chances):
    """Each time's mean, sd, median and 95% interval, from chances on an even grid."""
    mean, slopes = chances @ x, np.gradient(chances, axis=1)
    sd = np.sqrt(chances @ x**2 - mean**2)
    below = np.cumsum(chances, axis=1) - chances / 2 - slopes / 12
    scores = stats.norm.ppf(np.clip(below, 1e-12, 1 - 1e-12))
    quantiles = [np.interp(stats.norm.ppf([0.5, 0.025, 0.975]), each, x) for each in scores]
    return np.column_stack([mean, sd, quantiles])
