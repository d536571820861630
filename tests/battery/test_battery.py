"""The first seed of every kind of problem, and proof that the battery can fail."""

from dataclasses import replace
from pathlib import Path

import pytest
from scipy import stats

from tests.battery.forms import FORMS, Grouped
from tests.battery.oracles import LINEAR, Blend, Grid, Ruled, graded, integrated, normal
from tests.battery.problems import hierarchies, moving, planes, wide
from tests.battery.questions import QUESTIONS
from tests.battery.trials import KINDS, matches, problem_of, trials, trials_of

LINES = Path(__file__).with_name("pending.txt").read_text("utf-8").splitlines()
PENDING = [line for line in LINES if line and not line.startswith("#")]
COSTLY = {kind for kind in KINDS if any(hasattr(m, kind) for m in (planes, wide, hierarchies))}
COSTLY |= {"sigmoid"}
SLICE = [(kind, 0, form) for kind in KINDS for form in (["alone"] if kind in COSTLY else FORMS)]
# The oracles of these are slow, so they are left to `make calibrate`.
SLICE = [each for each in SLICE if not hasattr(moving, each[0])]
# The stated error is tight on these.
SLICE += [("cliff", 5, "alone"), ("hinge", 9, "alone"), ("wedge", 10, "alone")]
SLICE += [("wedge", 13, "alone")]
# These take the same path as they do alone, so they are left to `make calibrate`.
REPEATS = ["* | * | grouped | next"]
REPEATS += [f"* | * | streamed | * | {name}" for name in [*QUESTIONS, "prob"] if name != "moments"]
REPEATS += [f"* | * | grouped | * | {name}" for name in ("tails", "density", "mode", "hdi")]


@pytest.mark.parametrize(("kind", "seed", "form"), SLICE)
def test_the_promise_holds(kind, seed, form):
    def wanted(crossing):
        skips = (each for each in PENDING + REPEATS if each.count("|") <= crossing.count("|"))
        return matches(f"* | * | {form}", crossing) and not any(matches(s, crossing) for s in skips)

    found = list(trials(kind, seed, wanted)) if wanted(kind) else []
    if not found:
        pytest.skip("pending, or not a form that this model has")
    faults = [f"{t.verdict}: {t.crossing}: {t.detail}" for t in found if t.verdict != "ok"]
    assert not faults, "\n".join(faults)


def test_every_question_notices_rows_that_are_slightly_wrong():
    problem = problem_of("chance", 0)
    wrong = replace(problem, data=problem.data | {"n": problem.data["n"] + [1, 0, 0]})
    model = {"prior": problem.prior, "likelihood": problem.likelihood}
    form = Grouped(wrong, model, lambda: replace(problem))
    found = {t.crossing.split(" | ")[-1] for t in trials_of(form, "") if t.verdict == "miss"}
    assert found == {*QUESTIONS, "evidence", "prob", "summary", "best"}


def test_the_oracles_agree_with_a_closed_form():
    def joint(x, y):
        return normal(y, 1, 3) + normal(x, y, 4)

    edges, grid = graded([1], 0.5, 60), Grid(joint, *[(LINEAR, -60, 60)] * 2)
    nested, truth = Ruled(integrated(joint, lambda x: edges + 0 * x), edges), stats.norm(1, 5)
    for law in (nested, grid.marginals[0], grid.blend(lambda _, y: stats.norm(y, 4))):
        assert (law.log_mass, law.mean(), law.std()) == pytest.approx((0, 1, 5), abs=1e-8)
        assert law.marks == pytest.approx(Blend(truth).marks, abs=1e-4)
        assert law.curve[1] == pytest.approx(truth.pdf(law.curve[0]), rel=1e-5)


def test_the_oracles_notice_their_own_faults():
    assert Ruled(lambda x: normal(x, 0.3, 0.02), [-1, 0, 1]).error > 0.01
    with pytest.raises(AssertionError, match="leaves mass out"):
        Grid(lambda x: normal(x, 0, 1), (LINEAR, -4, 9))
