"""Plain NumPy grids whose windows were chosen knowing the answer: a floor, not a method."""

import numpy as np
from scipy import special

from benchmarks.workloads import Columns

KINDS = ("coin", "normal", "bioassay", "schools", "robust")


def centres(low: float, high: float, count: int) -> np.ndarray:
    return low + (high - low) * (np.arange(count) + 0.5) / count


def log_normal(x: np.ndarray, mu: float | np.ndarray, sigma: float | np.ndarray) -> np.ndarray:
    return -0.5 * ((x - mu) / sigma) ** 2 - np.log(sigma)


def log_joint(kind: str, d: Columns) -> tuple[list[np.ndarray], np.ndarray]:
    """The axes, and the log density on their grid up to a constant."""
    if kind == "coin":
        theta, heads = centres(0, 1, 1000), d["y"].sum()
        return [theta], log_normal(theta, 0.5, 0.1) + heads * np.log(theta) + (
            len(d["y"]) - heads
        ) * np.log1p(-theta)
    if kind == "normal":
        count, mean, sd = len(d["y"]), d["y"].mean(), d["y"].std()
        axes = [
            centres(middle - 8 * sd / count**0.5, middle + 8 * sd / count**0.5, 200)
            for middle in (mean, sd)
        ]
        mu, sigma = np.ix_(*axes)
        fit = -count * (np.log(sigma) + (sd**2 + (mean - mu) ** 2) / (2 * sigma**2))
        return axes, log_normal(mu, 39, 5) + log_normal(sigma, 0, 5) + fit
    if kind == "bioassay":
        axes = [centres(-5, 10, 200), centres(-10, 60, 200)]
        a, b = np.ix_(*axes)
        logits = a + b * d["log_dose"][:, None, None]
        fit = np.tensordot(d["deaths"], logits, 1) - 5 * np.log1p(np.exp(logits)).sum(axis=0)
        return axes, log_normal(a, 0, 10) + log_normal(b, 0, 20) + fit
    if kind == "schools":  # with the eight effects integrated out by hand
        axes = [centres(-15, 25, 200), centres(0, 60, 200)]
        mu, tau = np.ix_(*axes)
        fit = sum(
            log_normal(y, mu, np.hypot(se, tau)) for y, se in zip(d["y"], d["se"], strict=True)
        )
        return axes, log_normal(mu, 0, 5) - np.log1p(tau**2 / 25) + fit
    y, unit = d["y"], len(d["y"]) ** -0.5
    axes = [
        centres(c - down * unit, c + up * unit, 20)
        for c, down, up in [(1, 15, 15), (2, 15, 15), (4, 70, 150)]
    ]
    mu, sigma, nu = np.ix_(*axes)
    sums = np.array(
        [
            [np.log1p(np.outer(1 / (axes[2] * s**2), (y - m) ** 2)).sum(axis=1) for s in axes[1]]
            for m in axes[0]
        ]
    )
    constant = special.gammaln((nu + 1) / 2) - special.gammaln(nu / 2) - np.log(nu * sigma**2) / 2
    prior = log_normal(mu, 0, 10) + log_normal(sigma, 0, 5) + np.log(nu) - nu / 10
    return axes, prior + len(y) * constant - (nu + 1) / 2 * sums


def grid_means(kind: str, data: Columns) -> list[float]:
    axes, logs = log_joint(kind, data)
    weights = np.exp(logs - logs.max())
    others = [tuple(other for other in range(len(axes)) if other != n) for n in range(len(axes))]
    return [
        weights.sum(axis=rest) @ x / weights.sum() for x, rest in zip(axes, others, strict=True)
    ]
