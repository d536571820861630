"""The quick ways to sum over rows, against plain NumPy."""

import numpy as np
import pytest
from scipy import special, stats

import bayesfold as bf

FIRST = np.zeros(1, dtype=int)


@pytest.mark.parametrize("spread", [1e-3, 1.0, 30.0])
def test_single_precision_stays_within_its_stated_rounding(spread):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=3_000), rng.integers(2, size=3_000)
    belief = bf.Belief("a ~ Flat(); b ~ Flat()", "y ~ Bernoulli(logistic(a + b * x))")
    exact = belief.update({"x": x, "y": y}).inference.target
    a, b = points = rng.normal(size=(2, 1, 60)) * np.array([2, spread])[:, None, None]
    truth = special.log_expit((2 * y - 1) * (a.T + b.T * x)).sum(axis=1)
    coarse = exact.coarse(1e-3)
    assert coarse is not exact
    assert exact.coarse(1e-5) is exact
    misses = np.abs(coarse.log_density(FIRST, points) - truth)
    assert (misses <= coarse.rounding(FIRST, points)).all()


@pytest.mark.parametrize("rows", [70, 95, 1_003])
def test_products_that_overflow_or_vanish_leave_their_neighbours_right(rows):
    y = np.random.default_rng(1).standard_t(4, rows)
    belief = bf.Belief("mu ~ Flat(); s ~ HalfFlat()", "y ~ StudentT(4, mu, s)").update(y)
    logs = np.linspace(-100, 20, 1_000)[None]
    found = belief.inference.target.log_density(FIRST, [0 * logs, logs])[0]
    truth = stats.t.logpdf(y, 4, 0, np.exp(logs).T).sum(axis=1) + logs[0]
    np.testing.assert_allclose(found + belief.ledger.summary.sums[0, 1], truth, 1e-12, 1e-9)
