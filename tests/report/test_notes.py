"""A report says why a moment is missing."""

import pytest

import bayesfold as bf


@pytest.mark.parametrize(
    ("family", "words"),
    [
        ("Cauchy(0, 1)", "a mean of none comes from heavy tails"),
        ("HalfCauchy(1)", "a mean of inf comes from a heavy tail"),
        ("StudentT(2, 0, 1)", "an sd of inf comes from a heavy tail"),
    ],
)
def test_a_missing_moment_has_its_reason(family, words):
    belief = bf.Belief(f"a ~ {family}; p ~ Beta(1, 1)", "y ~ Bernoulli(p)")
    for each in (belief, belief.by("g").update({"g": ["x"], "y": [1]})):
        assert words in str(each)
        assert str(each).count("Read the median") == 1


def test_there_is_no_note_where_all_moments_exist():
    assert "Note" not in str(bf.Belief("a ~ StudentT(3, 0, 1)"))
