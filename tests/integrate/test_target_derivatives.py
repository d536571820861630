"""A model's gradient and curvature, against differences of its log density."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import bayesfold as bf
from bayesfold.integrate.differences import differenced
from bayesfold.integrate.modes.starting_points import _Unswayed
from bayesfold.integrate.problem import View, Work
from bayesfold.integrate.targets import target as targets
from bayesfold.observations import held

RNG = np.random.default_rng(0)
ROWS = {f"x{n}": RNG.normal(size=900) for n in range(1, 5)}
ROWS |= {"y": RNG.gamma(3, size=900), "k": RNG.poisson(2, 900), "flag": RNG.random(900) < 0.3}
ROWS["g"] = np.repeat(np.arange(5), [600, 200, 90, 9, 1])
PRIOR = "s ~ HalfNormal(1); b{x1...x4} ~ StudentT(3, 0, s); p ~ Beta(2, 3)"
LIKELIHOODS = [
    "y ~ Normal(p + dot(b), s)",
    "y ~ Normal(p * exp(dot(b)), s * exp(p * x1))",
    "flag ~ Bernoulli(p * logistic(s + dot(b)))",
    "k ~ NegativeBinomial(exp(dot(b)), s)",
    "y ~ Censored(Weibull(s, exp(dot(b))), right=flag)",
    "y ~ Mixture([p, 1 - p], [Gamma(s, 1), LogNormal(dot(b), s)])",
]


def view_of(summarised):
    intake, summary = summarised.ledger.intake, summarised.ledger.summary
    return View.of(targets.ModelTarget(intake.model, intake.plan, summary), Work())


@pytest.fixture(autouse=True)
def never_by_differences(monkeypatch):
    monkeypatch.setattr(targets, "CHEAP_DIFFERENCES", -np.inf)


def assert_derivatives(view, gradient=True):
    rng, size = np.random.default_rng(1), len(view.free)
    points, factors = (
        rng.normal(0, 0.3, (len(view), size)),
        rng.normal(size=(len(view), size, size)),
    )
    values = view(points[..., None])[:, 0]
    near = differenced(view, points, 1e-3 * factors, values)
    before = view.work.evaluations
    found = view.quadratic(points, factors, values)
    assert view.work.evaluations - before == len(view)
    assert found.values == pytest.approx(values, rel=1e-12)
    for exact, rough in [
        (found.gradients, 1e3 * near.gradients),
        (found.curvatures, 1e6 * near.curvatures),
    ]:
        for member in range(len(view)):
            assert exact[member] == pytest.approx(
                rough[member], abs=1e-5 * abs(rough[member]).max()
            )
    if not gradient:
        return
    again, slopes = view.gradient(np.stack([points / 2, points], axis=2))
    assert again[:, 1] == pytest.approx(values, rel=1e-12)
    assert (slopes[:, None, :, 1] @ factors)[:, 0] == pytest.approx(found.gradients, rel=1e-9)


@pytest.mark.parametrize("likelihood", LIKELIHOODS)
def test_one_belief_and_a_slice_of_it(likelihood):
    view = view_of(bf.Belief(PRIOR, likelihood).update(ROWS))
    assert_derivatives(view)
    assert_derivatives(view.take(np.zeros(3, dtype=int)).hold(0, np.array([-0.5, 0, 0.5])))


@pytest.mark.parametrize("likelihood", LIKELIHOODS)
def test_groups_large_and_small(likelihood):
    prior = "s ~ HalfNormal(1); b{x1...x3} ~ StudentT(3, 0, s); p = s / (1 + s)"
    assert_derivatives(view_of(bf.Belief(prior, likelihood).by("g").update(ROWS)))


def test_the_density_without_its_prior():
    view = view_of(bf.Belief(PRIOR, LIKELIHOODS[2]).update(ROWS))
    assert_derivatives(View.of(_Unswayed(view.target), Work()), gradient=False)


def test_rows_that_dask_holds(monkeypatch):
    monkeypatch.setattr(held, "SAMPLE_ROWS", 100)
    belief = bf.Belief(PRIOR, LIKELIHOODS[2]).update(dd.from_pandas(pd.DataFrame(ROWS), 3))
    assert held.apart(belief.ledger.summary.blocks)[1]
    assert_derivatives(view_of(belief))


@pytest.mark.parametrize("family", ["Normal(", "StudentT(1e30, "])
def test_the_curvature_keeps_its_digits_with_timestamps(family):
    time = np.arange(40.0) - 19.5
    rows = {"one": np.ones(40), "t": 1.7e9 + time, "x": ROWS["x1"][:40], "y": ROWS["y"][:40]}
    view = view_of(bf.Belief("b{one, t, x} ~ Flat()", f"y ~ {family}dot(b), 1)").update(rows))
    factor = np.array([[1, -1.7e9, 0], [0, 1, 0], [0, 0, 1]])
    design = np.array([rows["one"], time, rows["x"]])
    found = view.quadratic(np.zeros((1, 3)), factor[None], np.zeros(1))
    assert found.curvatures[0] == pytest.approx(design @ design.T, abs=1e-3)
