"""A slip in a label is refused, while a label that has not come yet is not."""

import pytest
from saved_cases import SAVED

import bayesfold as bf
from bayesfold.observations.misspellings import MAX_LABELS, Spellings

TRIAL = {"arm": ["placebo", "aspirin", "placebo"], "y": [0, 2, 1], "site": ["a", "a", "b"]}


def model(label):
    return bf.Belief("b ~ Normal(0, 1)", f"y ~ Normal(b * (arm == '{label}'), 1)")


def resumed(belief, folder):
    belief.save(path := folder / f"{len(list(folder.iterdir()))}.belief")
    return bf.load(path)


@pytest.mark.parametrize(
    "pair",
    "aspirin/asprin aspirin/aspirine aspirin/asperin aspirin/apsirin aspirin/aspirni high/hgh "  # noqa: SIM905
    "Zürich/Zurich low_dose/LowDose low-dose/low_dos arm_1/arm1 0.5/0.50".split(),
)
def test_near_labels(pair):
    one, other = pair.split("/")
    assert (Spellings([one]).near(other), Spellings([other]).near(one)) == (one, other)


@pytest.mark.parametrize(
    "pair",
    "treated/untreated male/female east/west north/south increase/decrease UK/US A+/A- <5/>5 "  # noqa: SIM905
    "dose10/dose20 variantA/variantB group_a/group_b 1_2/12 -1/1 1000/100 2025-01/2025-10".split(),
)
def test_labels_that_are_merely_alike(pair):
    one, other = pair.split("/")
    assert Spellings([one]).near(other) is Spellings([other]).near(one) is None


@pytest.mark.parametrize(
    "ask",
    [
        lambda before, _: before.update(TRIAL)["b"],
        lambda before, _: str(before.update(TRIAL)),
        lambda before, _: list(before.steps(TRIAL))[-1].log_evidence,
        lambda before, folder: resumed(before.update(TRIAL), folder).summary(),
        lambda before, _: before.update(TRIAL).discount(0.5).with_prior("b ~ Flat()")["b"],
        lambda before, _: before.discretize(b=(0, 1, 2)).table(TRIAL),
        lambda before, _: before.by("site").update(TRIAL).summary(),
        lambda before, _: before.by("site").update(TRIAL).best("b"),
        lambda before, _: before.by("site").update(TRIAL)["b[b]"],
        lambda before, _: bf.Hypotheses(["u", "v"], {"u": before, "v": "y ~ Normal(0, 1)"}).update(
            TRIAL
        )["u"],
    ],
)
def test_a_slip_in_the_model(ask, tmp_path):
    with pytest.raises(bf.ModelError, match=r"arm 'asprin'\. Did you mean 'aspirin'"):
        ask(model("asprin"), tmp_path)


def test_a_label_that_comes_late(tmp_path):
    belief = model("treated")
    for arm, mean in [("untreated", 0), ("untreated", 0), ("placebo", 0), ("treated", 1)]:
        belief = resumed(belief.update({"arm": arm, "y": 2}), tmp_path)
        assert belief["b"].mean() == pytest.approx(mean)
        assert belief.predict({"arm": ["treated", "other"]}).mean() == pytest.approx([mean, 0])


def test_near_labels_that_are_both_real():
    belief = model("Iran").update({"arm": "Iraq", "y": 0}).update({"arm": "Iran", "y": 2})
    assert belief.predict({"arm": ["Iran", "Iraq"]}).mean() == pytest.approx([1, 0])
    assert belief.discount(0)["b"].mean() == 0
    apart = model("Iran").by("site").update({"arm": ["Iran", "Iraq"], "site": [1, 2], "y": [2, 0]})
    assert apart["b[2]"].mean() == 0
    both = bf.Belief("b ~ Normal(0, 1)", "y ~ Normal(b * (arm == 'Iran') + (arm == 'Iraq'), 1)")
    assert both.update({"arm": "Iraq", "y": 0})["b"].mean() == 0


@pytest.mark.parametrize(("slip", "meant"), [("asprin", "aspirin"), ("palcebo", "placebo")])
def test_a_slip_in_a_row_to_predict(slip, meant, tmp_path):
    indexed = bf.Belief("m[arm] ~ Normal(0, 1)", "y ~ Normal(m[arm], 1)")
    for before in (model("aspirin"), indexed):
        before = before.update(TRIAL)
        with pytest.raises(bf.DataError, match=f"'{slip}'. Did you mean '{meant}'"):
            resumed(before, tmp_path).predict({"arm": ["placebo", slip]})


def test_a_slip_in_an_observed_label():
    with pytest.raises(bf.DataError, match="Did you mean blue"):
        bf.Belief('p ~ Dirichlet({"red": 1, "blue": 1})', "c ~ Categorical(p)").update("bleu")


def test_very_many_labels_are_not_kept_but_a_slip_still_shows(tmp_path):
    arms = [f"user{n}" for n in range(2 * MAX_LABELS)]
    belief = resumed(model("asprin").update({"arm": arms, "y": [0] * len(arms)}), tmp_path)
    assert belief.ledger.summary.vocabulary.shown("arm") == set()
    with pytest.raises(bf.ModelError, match="aspirin"):
        belief.update({"arm": "aspirin", "y": 0}).summary()


def test_a_version_1_belief_learns_its_labels_from_new_rows():
    belief = bf.load(SAVED / "v1" / "by-cases.belief")
    other = belief.predict({"arm": "placebo"}).mean()
    assert other == pytest.approx(belief["s"].mean(), abs=1e-3)
    with pytest.raises(bf.DataError, match="placebo"):
        belief.update({"arm": "placebo", "x": 1}).predict({"arm": "placbo"})
