"""MvNormal and LKJ."""

import numpy as np
import pytest
from scipy import stats

import bayesfold as bf


def test_every_correlation_under_lkj_has_the_same_law():
    belief = bf.Belief("R ~ LKJ(1.5)", "x, y, z ~ MvNormal([0, 0, 0], [1, 1, 1], R)")
    exact = stats.beta(2, 2, loc=-1, scale=2)  # eta - 1 + 3 / 2
    for name in ("R[x, y]", "R[z,x]", "R[y, z]"):
        assert belief[name].cdf(0.3) == pytest.approx(exact.cdf(0.3), abs=1e-3)


def test_columns_have_the_joint_normal_density():
    rows = dict(zip("xyz", np.random.default_rng(0).normal(size=(3, 5)), strict=True))
    prior = "m ~ Normal(0, 1); R ~ LKJ(1)"
    belief = bf.Belief(prior, "x, y, z ~ MvNormal([m, 0, 1], [1, 2, 3], R)").update(rows)

    def log_density(m, xy, xz, partial):
        yz = xy * xz + partial * np.sqrt((1 - xy**2) * (1 - xz**2))
        covariance = np.array([[1, xy, xz], [xy, 1, yz], [xz, yz, 1]]) * np.outer(
            [1, 2, 3], [1, 2, 3]
        )
        logs = stats.multivariate_normal([m, 0, 1], covariance).logpdf(np.array([*rows.values()]).T)
        return logs.sum() - m**2 / 2 + np.log((1 - xy**2) * (1 - xz**2)) / 2

    one, other = (0.2, 0.3, -0.4, 0.5), (-0.5, -0.1, 0.6, -0.2)
    ours = [belief.pdf(**dict(zip(belief.parameters, x, strict=True))) for x in (one, other)]
    assert np.log(ours[0] / ours[1]) == pytest.approx(log_density(*one) - log_density(*other))


def test_a_later_column_is_predicted_alone():
    belief = bf.Belief("r ~ Uniform(-1, 1)", "x, y ~ MvNormal([0, 5], [1, 2], r)")
    assert belief.predict(name="y").interval(0.9) == pytest.approx(
        stats.norm(5, 2).interval(0.9), abs=1e-3
    )


@pytest.mark.parametrize(
    ("prior", "words"),
    [
        ("u, v ~ Normal(0, 1)", "only MvNormal"),
        ("u ~ MvNormal([0], [1], 0)", "several names"),
        ("u, v ~ MvNormal([0], [1, 1], 0)", "a mean and an sd for each"),
        ("u, v, w ~ MvNormal([0, 0, 0], [1, 1, 1], 0.5)", "LKJ"),
        ("u[g], v[h] ~ MvNormal([0, 0], [1, 1], 0)", "one index"),
        ("r ~ Normal(0, 1); u, v ~ MvNormal([0, 0], [1, 1], r)", "r = "),
        ("R ~ LKJ(2)", "correlations of an MvNormal"),
        ("R ~ LKJ(0); u, v ~ MvNormal([0, 0], [1, 1], R)", "positive"),
    ],
)
def test_mistakes_name_their_cause(prior, words):
    with pytest.raises(bf.ModelError, match=words):
        bf.Belief(prior)
