"""A quick slice of the calibration study: every kind of random model, and simulated ranks."""

import math

import numpy as np
import pytest
from scipy import stats

from benchmarks import calibration
from benchmarks.random_models import ORDINARY
from benchmarks.references import Ruled, graded, integrated

SLICE = [(kind.__name__, seed) for kind in ORDINARY for seed in range(2)]
SLICE += [(kind.__name__, 0) for kind in calibration.HARD]
SLICE += [("cliff", 5), ("hinge", 9), ("wedge", 10), ("wedge", 13)]  # the bound is tight on these


@pytest.mark.parametrize(("kind", "seed"), SLICE)
def test_the_stated_error_holds_or_the_refusal_names_the_cause(kind, seed):
    problem = calibration.problem_of(kind, seed)
    trial = calibration.attempt(problem)
    assert trial.verdict == "ok", trial.detail
    assert trial.method in ([""] if problem.refusal else ["quadrature", "exact"])
    assert trial.method == "quadrature" or not problem.forced


@pytest.mark.parametrize("name", calibration.SIMULATORS)
def test_true_values_have_uniform_ranks(name):
    chances = calibration.uniformity(calibration.SIMULATORS[name], 40)
    assert min(chances.values()) > calibration.SIGNIFICANCE


def test_the_references_agree_with_a_closed_form():
    def joint(x, y):
        return stats.norm.logpdf(y, 1, 3) + stats.norm.logpdf(x, y, 4)

    edges = graded([1], 0.5, 60)
    found, truth = Ruled(integrated(joint, lambda x: edges + 0 * x), edges), stats.norm(1, 5)
    figures = found.log_mass, found.mean(), found.std(), found.ppf(0.05), found.cdf(3)
    assert figures == pytest.approx((0, 1, 5, truth.ppf(0.05), truth.cdf(3)), abs=1e-10)


def test_the_study_notices_a_wrong_figure():
    quantiles = stats.norm.ppf(calibration.LEVELS, 0, 2)
    found = dict(calibration.errors([0.1, math.inf, *(quantiles + 0.02)], stats.norm(0, 2)))
    assert list(found.values()) == pytest.approx([0.05, math.inf, *np.full(5, 0.01)])
    assert dict(calibration.errors([0, 1, *quantiles], stats.cauchy()))["mean"] == math.inf
