"""`best` for a quantity that is defined from indexed parameters."""

import numpy as np
import pytest
from scipy import stats

import bayesfold as bf

ROWS = {"g": ["a", "b"], "y": [0.3, 1.0]}
MEANS, SD = np.array([0.15, 0.5]), 0.5**0.5  # of two groups under Normal(0, 1)


def on_a_grid(function):
    """The chances and the losses for the highest of that function of the two groups."""
    z = stats.norm.ppf((np.arange(1500) + 0.5) / 1500)
    values = function(np.array(np.meshgrid(*(MEANS[:, None] + SD * z)))).reshape(2, -1)
    best = values.max(axis=0)
    return np.column_stack([(values == best).mean(axis=1), (best - values).mean(axis=1)])


@pytest.mark.parametrize("lowest", [False, True])
@pytest.mark.parametrize("shared", ["", "k ~ Normal(0, 1)"])
@pytest.mark.parametrize(
    ("text", "function"),
    [
        ("rate", lambda u: 1 / (1 + np.exp(-u))),
        ("-2 * u[g]", lambda u: -2 * u),
        ("(u - 1) ^ 2", lambda u: (u - 1) ** 2),
    ],
)
def test_a_function_of_one_indexed_parameter(text, function, shared, lowest):
    prior = f"{shared}; u[g] ~ Normal(0, 1); rate = logistic(u[g])"
    found = bf.Belief(prior, "y ~ Normal(u[g], 1)").update(ROWS).best(text, lowest)
    exact = on_a_grid(lambda u: function(u) * (-1 if lowest else 1))
    assert found.drop("g").to_numpy() == pytest.approx(exact, abs=1e-3)


def test_a_definition_that_reads_the_shared_parameters():
    rows, shared = {"g": list("abc"), "y": [0.3, 2, 1]}, "m ~ Normal(0, 2); s ~ HalfNormal(1)"
    centred, standardised = (
        bf.Belief(f"{shared}; {groups}", f"y ~ Normal({name}, 1)").update(rows).best("u").drop("g")
        for groups, name in [
            ("u[g] ~ Normal(m, s)", "u[g]"),
            ("z[g] ~ Normal(0, 1); u = m + s * z[g]", "u"),
        ]
    )
    assert standardised.to_numpy() == pytest.approx(centred.to_numpy(), abs=2e-3)


def test_a_sum_of_two_indexed_parameters():
    belief = bf.Belief("u[g] ~ Normal(0, 0.6); v[g] ~ Normal(0, 0.8)", "y ~ Normal(u[g] + v[g], 1)")
    found = belief.update(ROWS).best("u + v").drop("g").to_numpy()
    assert found == pytest.approx(on_a_grid(lambda u: u), abs=1e-3)
