"""SciPy's distributions whose stated support is not where their mass lies."""

import numpy as np
import pytest
from scipy import integrate, stats

import bayesfold as bf

VALUES, WEIGHTS = np.array([-0.25, 1, 1.75, 3]), np.array([0.1, 0.2, 0.3, 0.4])
LISTED = stats.rv_discrete(values=(VALUES, WEIGHTS))


@pytest.mark.parametrize(
    ("text", "source", "shift"),
    [("D()", LISTED, 0), ("D", LISTED(), 0), ("D", LISTED(0.1), 0.1), ("D(loc=2)", LISTED, 2)],
)
def test_listed_fractions_keep_their_mass(text, source, shift):
    belief = bf.Belief(f"a ~ {text}", "y ~ Normal(a, 1)", using={"D": source}).update(2)
    weights = WEIGHTS * stats.norm.pdf(2, VALUES + shift)
    assert belief["a"].mean() == pytest.approx(np.average(VALUES + shift, weights=weights))
    assert belief.log_evidence == pytest.approx(np.log(weights.sum()))


@pytest.mark.parametrize(
    ("prior", "source"),
    [
        ("a ~ D", stats.poisson(3, loc=0.5)),
        ("a ~ D(3, loc=0.5)", stats.poisson),
        ("m ~ Uniform(0, 1); a ~ D(3, loc=m)", stats.poisson),
        ("m ~ Choice([0, 1]); a ~ D(loc=m)", LISTED),
    ],
)
def test_counts_moved_off_the_whole_numbers_are_refused(prior, source):
    with pytest.raises(bf.ModelError, match=r"whole number|fractions"):
        bf.Belief(prior, using={"D": source})


@pytest.mark.parametrize(
    ("text", "source"), [("D", stats.vonmises(0.5, 1)), ("D(0.5, loc=1)", stats.vonmises)]
)
def test_a_von_mises_prior_is_one_turn(text, source):
    belief = bf.Belief(f"a ~ {text}", "y ~ Normal(a, 3)", using={"D": source}).update(4)

    def joint(a):
        return stats.vonmises.pdf(a, 0.5, 1) * stats.norm.pdf(4, a, 3)

    mass, first = (
        integrate.quad(f, 1 - np.pi, 1 + np.pi)[0] for f in (joint, lambda a: a * joint(a))
    )
    assert belief.log_evidence == pytest.approx(np.log(mass), abs=1e-4)
    assert belief["a"].mean() == pytest.approx(first / mass, abs=1e-4)


def test_a_von_mises_likelihood_takes_any_angle_but_has_no_tails():
    prior, angles = "m ~ Uniform(-3, 3)", np.array([0.2, 6.1, 5.9])
    theirs = bf.Belief(prior, "y ~ D(2, loc=m)", using={"D": stats.vonmises}).update(angles)
    ours = bf.Belief(prior, "y ~ VonMises(m, 2)").update(np.angle(np.exp(1j * angles)))
    assert theirs["m"].mean() == pytest.approx(ours["m"].mean(), abs=1e-4)
    with pytest.raises(bf.ModelError, match="VonMises"):
        theirs.predict().cdf(4)
