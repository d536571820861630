"""`to_arviz`, read by the real ArviZ."""

import numpy as np
import pytest

import bayesfold as bf

arviz = pytest.importorskip("arviz")
OLD_ARVIZ = arviz.__version__.startswith("0.")


def regression():
    rng = np.random.default_rng(0)
    columns = {f"x{n}": rng.normal(size=60) for n in range(1, 5)}
    belief = bf.Belief("b{x1...x4} ~ Normal(0, 3); s ~ HalfNormal(2)", "y ~ Normal(dot(b), s)")
    return belief.update(columns | {"y": columns["x2"] + rng.normal(size=60)})


def test_arviz_summary_agrees_with_the_belief():
    belief = regression()
    assert belief.accuracy.method == "quadrature"
    tree = belief.to_arviz()
    summary = arviz.summary(arviz.from_datatree(tree) if OLD_ARVIZ else tree, round_to=6)
    assert sorted(summary.index) == sorted(belief.parameters)
    for name in belief.parameters:
        assert abs(summary["mean"][name] - belief[name].mean()) < 0.07 * belief[name].std()
    assert summary["r_hat"].max() < 1.01


def test_labels_become_a_dimension_and_draws_repeat():
    belief = regression()
    posterior = belief.to_arviz(400, rng=1)["posterior"]
    assert dict(posterior["b"].sizes) == {"chain": 4, "draw": 100, "b_dim": 4}
    chosen = posterior["b"].sel(b_dim="x2").to_numpy().ravel()
    assert np.array_equal(chosen, belief.sample(400, rng=1)["b[x2]"])


def test_any_number_of_draws_but_not_none():
    coin = bf.Belief("p ~ Beta(1, 1)", "y ~ Bernoulli(p)").update([1])
    assert coin.to_arviz(7)["posterior"]["p"].shape == (1, 7)
    with pytest.raises(bf.ModelError, match="draws must be"):
        coin.to_arviz(0)
