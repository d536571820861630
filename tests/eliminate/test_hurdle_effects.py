"""Effects in both parts of a hurdle."""

import bayesfold as bf
from bayesfold.beliefs.hierarchy.mixed import Mixed


def test_a_gamma_hurdle_is_proved_log_concave_in_its_effects():
    model = bf.Belief(
        "t ~ HalfNormal(1); u[g] ~ Normal(0, t); v[g] ~ Normal(0, t); k ~ Gamma(2, 1)",
        "p = logistic(u[g]); y ~ Mixture([1 - p, p], [0, Gamma(k, k / exp(v[g]))])",
    )
    after = model.update({"g": list("AABB"), "y": [0, 1.5, 0.7, 2.2]})
    assert isinstance(after.inference, Mixed)
