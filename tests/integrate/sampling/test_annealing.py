"""Annealing a batch of skewed densities whose masses and means are known."""

import numpy as np
import pytest
from scipy import special

from bayesfold.integrate.sampling.annealing import Trajectory, anneal, antithetic

SHAPES, AXES = np.array([3.0, 8.0])[:, None, None], 30


def log_gammas(scores):
    """The logs of Gamma variables, in the scores of Laplace's approximation."""
    u = np.log(SHAPES) + scores / np.sqrt(SHAPES)
    logs = SHAPES * u - np.exp(u) - special.gammaln(SHAPES) - np.log(SHAPES / (2 * np.pi)) / 2
    return (logs + scores**2 / 2).sum(axis=1), (SHAPES - np.exp(u)) / np.sqrt(SHAPES) + scores


def blind(scores):
    return log_gammas(scores)[0], np.full_like(scores, np.nan)


@pytest.mark.parametrize(
    ("log_ratio", "count", "trajectory"),
    [(log_gammas, 20, Trajectory(0.8, 2)), (blind, 300, Trajectory(0.6, 1))],
    ids=["gradient", "black box"],
)
def test_the_weights_are_unbiased_and_even(log_ratio, count, trajectory):
    rng = np.random.default_rng(0)
    scores, powers = antithetic((2, AXES, 2_000), rng), np.linspace(0, 1, count + 1)[1:]
    particles, logs = anneal(log_ratio, scores, powers, trajectory, rng)
    weights, shapes = np.exp(logs), SHAPES.ravel()
    assert weights.mean(axis=1) == pytest.approx([1, 1], abs=0.06)
    assert weights[0].var() < 1 < np.exp(log_gammas(scores)[0][0]).var()
    means = (particles.scores.mean(axis=1) * weights).sum(axis=1) / weights.sum(axis=1)
    exact = (special.psi(shapes) - np.log(shapes)) * np.sqrt(shapes)
    assert means == pytest.approx(exact, abs=0.02)
