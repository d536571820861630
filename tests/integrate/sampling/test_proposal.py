"""A proposal's points follow the density that it states."""

import numpy as np
import pytest
from scipy import stats

from bayesfold.integrate.sampling.proposal import Proposal

CENTRES = np.array([[1.0, 1, 1], [0, -1, 0]])
FACTORS = np.array([np.eye(3) + 0.3, np.diag([0.5, 1, 2])])
PROPOSAL = Proposal.of(CENTRES, FACTORS, np.array([1.0, 3.0]))


@pytest.mark.parametrize("width", [1, 4])  # the wide one tests the heavy tails
def test_any_density_over_its_own_averages_one(width):
    points, _ = PROPOSAL.draw(np.random.default_rng(0).random((4, 400_000)))
    logs = stats.norm.logpdf(points, 0, width).sum(axis=0) - PROPOSAL.log_densities(points)[1]
    assert np.exp(logs).mean() == pytest.approx(1, abs=0.03)


def test_the_core_and_its_gradient():
    def exact(points):
        laws = map(stats.multivariate_normal, CENTRES, FACTORS @ FACTORS.mT, strict=True)
        return np.log([0.25, 0.75] @ np.array([law.pdf(points.T) for law in laws]))

    points = np.random.default_rng(0).normal(size=(3, 20))
    slopes = [(exact(points + h) - exact(points - h)) / 2e-5 for h in 1e-5 * np.eye(3)[..., None]]
    assert PROPOSAL.log_densities(points)[0] == pytest.approx(exact(points))
    assert PROPOSAL.log_normals(points)[1] == pytest.approx(np.array(slopes), abs=0.01)
