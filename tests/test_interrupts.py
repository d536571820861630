"""A question that is stopped by Ctrl-C leaves the belief as it was."""

import pytest

import bayesfold as bf
from bayesfold.integrate.weighted_points import WeightedPoints

ROWS = {"g": [0, 1, 2, 3], "y": [1.2, -0.4, 2.5, 0.3]}
SHARED = "m ~ Normal(0, 2); s ~ Gamma(4, 4)"
MODELS = {
    "plain": (SHARED, "y ~ StudentT(4, m, s)", "m / s"),
    "hierarchy": (f"{SHARED}; u[g] ~ Normal(m, s)", "y ~ Normal(u[g], 1)", "u[0] - u[1]"),
}


@pytest.mark.parametrize("stop", [1, 2, 3])
@pytest.mark.parametrize("model", MODELS)
def test_the_same_question_then_has_the_same_answer(model, stop, monkeypatch):
    *text, expression = MODELS[model]

    def answer(belief):
        return belief[expression].mean(), belief.prob(f"{expression} > 0.5")

    wanted, belief = answer(bf.Belief(*text).update(ROWS)), bf.Belief(*text).update(ROWS)
    made, build = [], WeightedPoints.__init__

    def interrupted(self, *given, **named):
        made.append(build(self, *given, **named))
        if len(made) == stop:
            raise KeyboardInterrupt

    monkeypatch.setattr(WeightedPoints, "__init__", interrupted)
    with pytest.raises(KeyboardInterrupt):
        answer(belief)
    assert answer(belief) == wanted
