"""Hypotheses in each of its forms, against arithmetic done by hand and SciPy."""

import io
import math
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import special, stats

import bayesfold as bf
from bayesfold.beliefs.hypotheses.hypotheses import Hypotheses

SIDES = (4, 6, 8)
TABLES = {n: dict.fromkeys(range(1, n + 1), 1 / n) for n in SIDES}
TEXTS = {n: f"roll ~ DiscreteUniform(1, {n})" for n in SIDES}
DICE = {
    "tables": Hypotheses(SIDES, TABLES, column="roll"),
    "texts": Hypotheses(SIDES, TEXTS),
    "function": Hypotheses(SIDES, lambda n, roll: (1 <= roll <= n) / n, column="roll"),
    "beliefs": Hypotheses(
        SIDES, {n: bf.Belief(f"n ~ Choice([{n}])", "roll ~ DiscreteUniform(1, n)") for n in SIDES}
    ),
    "mixed": Hypotheses(SIDES, TEXTS | {6: TABLES[6]}),
}
COINS = Hypotheses(["fair", "trick"], {"fair": {"H": 0.5, "T": 0.5}, "trick": {"H": 1}})
FLAT = bf.Belief("p ~ Beta(1, 1)", "y ~ Bernoulli(p)")
FIRM = bf.Belief("p ~ Beta(30, 30)", "y ~ Bernoulli(p)")


def exactly(expected):
    return pytest.approx(expected, rel=1e-9, abs=1e-12)


@pytest.fixture(params=DICE)
def dice(request):
    return DICE[request.param]


def test_every_form_gives_the_same_answer(dice):
    after = dice.update([2, 6])
    assert [after[n] for n in after] == exactly([0, 16 / 25, 9 / 25])
    assert after.log_evidence == exactly(math.log((1 / 36 + 1 / 64) / 3))
    assert after.bayes_factor(6, 8) == exactly(64 / 36)
    assert after.bayes_factor(6, 4) == math.inf
    assert after.predict().pmf([1, 7]) == exactly([16 / 150 + 9 / 200, 9 / 200])
    assert (after.rows, dice.rows, after.accuracy.method) == (2, 0, "exact")
    assert after.accuracy.error < 1e-9


@pytest.mark.parametrize("shape", [dict, pl.DataFrame, pd.DataFrame, pa.table])
def test_frames_counts_and_missing_values(dice, shape):
    data = shape({"roll": [2, None, 6, 8], "times": [2, 1, 1, 0]})
    after = dice.update(data, counts="times", missing="skip")
    assert (after.rows, after.skipped) == (3, 1)
    assert after[6] == exactly(8**3 / (8**3 + 6**3))
    with pytest.raises(bf.DataError, match="row 2: roll is missing"):
        dice.update(data)


def test_iterators_files_and_standard_input_are_read_once(dice, tmp_path, monkeypatch):
    (path := tmp_path / "rolls.csv").write_text("who,roll\na,2\nb,6\n")
    monkeypatch.setattr(
        sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(path.read_bytes())))
    )
    for data in (
        iter([2, 6]),
        {"roll": iter([2, 6])},
        np.array([2, 6]),
        bf.read(path),
        bf.read("-"),
    ):
        assert dice.update(data)[6] == exactly(16 / 25)
    assert dice.update([2, 6], counts=iter([1, 1]))[6] == exactly(16 / 25)


def test_steps_and_tables(dice):
    first, second = dice.steps([6, 2])
    assert (first[6], second[6]) == exactly((4 / 7, 16 / 25))
    step = first.table([2, None, 8], counts=[1, 1, 0], missing="skip")
    assert step["prior"].to_list() == exactly([0, 4 / 7, 3 / 7])
    assert step["likelihood"].to_list()[1:] == exactly([1 / 6, 1 / 8])
    assert step["posterior"].to_list() == exactly([0, 16 / 25, 9 / 25])
    assert second.table()["numerator"].to_list() == exactly([0, 1 / 108, 1 / 192])
    assert second.table()["hypothesis"].to_list() == list(SIDES)


def test_an_impossible_outcome_is_named(dice):
    with pytest.raises(bf.DataError, match=r"row 2: .*9"):
        dice.update([1, 9])


def test_a_hypothesis_with_no_prior_cannot_explain_a_row():
    for likelihood in (TABLES, TEXTS):
        with pytest.raises(bf.DataError, match="impossible under every"):
            Hypotheses({4: 0.5, 6: 0.5, 8: 0}, likelihood).update(7)


def test_a_certain_model_is_ruled_out():
    after = Hypotheses(["sure", "open"], {"sure": "y ~ Bernoulli(1)", "open": FLAT}).update([1, 0])
    assert (after["sure"], after.log_evidence) == exactly((0, math.log(1 / 12)))
    with pytest.raises(bf.InferenceError, match=r"ruled out.*row 2"):
        after.belief("sure")


def test_an_invalid_row_does_not_rule_a_model_out():
    rivals = Hypotheses(["a", "b"], {"a": "y ~ Normal(0, s)", "b": "y ~ Normal(0, 1)"})
    with pytest.raises(bf.DataError, match="'a': row 1: s is -1"):
        rivals.update({"y": 0, "s": -1})


def test_labels_and_tuples():
    assert COINS.update("H").predict().pmf("H") == exactly(5 / 6)
    assert COINS.predict().mode() == "H"
    with pytest.raises(bf.DataError, match=r"'h'.*Did you mean H"):
        COINS.update("h")
    pairs = Hypotheses(["a", "b"], {"a": {(1, 2): 0.5, "x": 0.5}, "b": {(1, 2): 1}})
    assert pairs.update((1, 2))["a"] == exactly(1 / 3)
    assert pairs.predict().pmf((1, 2)) == exactly(0.75)
    assert set(pairs.predict().sample(50, rng=0)) == {(1, 2), "x"}
    with pytest.raises(bf.DataError, match="one outcome or several"):
        DICE["function"].update((1, 2))


def test_single_rows_do_not_drift():
    coins = Hypotheses([0.9, 0.1], lambda p, heads: p if heads else 1 - p)
    *_, last = coins.steps([1] * 3000 + [0] * 3000)
    assert abs(last[0.9] - 0.5) <= last.accuracy.error < 1e-9


def test_the_prior_is_from_before_any_row():
    prior, rows = {"flat": 0.3, "firm": 0.7}, [1, 1, 1, 0]
    early = Hypotheses(prior, {"flat": FLAT, "firm": FIRM}).update(rows)
    late = Hypotheses(prior, {"flat": FLAT.update(rows), "firm": FIRM.update(rows[::-1])})
    firm = math.exp(special.betaln(33, 31) - special.betaln(30, 30))
    for each in (early, late, Hypotheses.of(late.prior, late.state)):
        assert each["flat"] == exactly(0.3 / 20 / (0.3 / 20 + 0.7 * firm))
        assert (each.rows, each.belief("flat")["p"].closed_form) == (4, "Beta(a=4, b=2)")


def test_a_row_that_one_model_skips_is_skipped_by_all():
    rivals = Hypotheses(["a", "b"], {"a": "y ~ Normal(x, 1)", "b": "y ~ Normal(0, 1)"})
    after = rivals.update({"y": [1, 50], "x": [1, None]}, missing="skip")
    assert after.log_bayes_factor("a", "b") == exactly(0.5)


def test_model_averaging_for_many_rows():
    sloped = bf.Belief("b ~ Normal(0, 1)", "y ~ Normal(b * x, 1)")
    rivals = Hypotheses(["sloped", "level"], {"sloped": sloped, "level": "y ~ Normal(0, 1)"})
    after, x = rivals.update({"x": 1, "y": 2}), np.array([0.0, 1.0, 3.0])
    odds = stats.norm.pdf(2, 0, math.sqrt(2)) / stats.norm.pdf(2)
    share, own = odds / (1 + odds), stats.norm(x, np.sqrt(1 + x**2 / 2))
    next_y = after.predict({"x": iter(x)})
    assert after["sloped"] == exactly(share)
    assert next_y.mean() == pytest.approx(share * x, abs=1e-8)
    assert next_y.var() == pytest.approx(share * (own.var() + x**2) + 1 - share - (share * x) ** 2)
    assert next_y.pdf(1) == pytest.approx(share * own.pdf(1) + (1 - share) * stats.norm.pdf(1))
    for q in (0.01, 0.9):
        at = next_y.ppf(q)
        assert share * own.cdf(at) + (1 - share) * stats.norm.cdf(at) == pytest.approx([q] * 3)
    assert stats.kstest(next_y.sample(500, rng=0)[:, 2], after.predict({"x": 3}).cdf).pvalue > 0.01


def test_labels_are_matched_across_models():
    shares = bf.Belief('p ~ Dirichlet({"a": 1, "b": 1})', "c ~ Categorical(p)")
    rivals = Hypotheses(["open", "fixed"], {"open": shares, "fixed": {"z": 0.5, "a": 0.5}})
    next_c = rivals.update("a").predict()
    assert next_c.pmf(["a", "b", "z"]) == exactly([7 / 12, 1 / 6, 1 / 4])
    assert (next_c.mode(), set(next_c.sample(100, rng=0))) == ("a", {"a", "b", "z"})
    assert rivals.update("b")["open"] == 1


def test_accuracy_is_that_of_the_roughest_model():
    rough = bf.Belief("rate ~ LogNormal(0, 1)", "y ~ Poisson(rate)")
    after = Hypotheses(["a", "b"], {"a": rough, "b": "y ~ Poisson(2)"}).update([0, 3, 1, 7])
    expected = -11.854357 - stats.poisson.logpmf([0, 3, 1, 7], 2).sum()
    assert after.accuracy.method == "quadrature"
    assert abs(after.log_bayes_factor("a", "b") - expected) < after.accuracy.error + 1e-6 < 1e-4


@pytest.mark.parametrize(
    ("one", "other", "reason"),
    [
        (FLAT, "z ~ Bernoulli(0.5)", "one observes y and the other z"),
        (FLAT, "y ~ Normal(0, 1)", "a probability and the other a density"),
        (FLAT.update([1, 0]), FIRM.update([1, 1]), "different rows"),
        (FLAT.update(1), "y ~ Bernoulli(0.5)", "different rows"),
        (FLAT.update(1).discount(0.5), FLAT.update(1), "discounted"),
        (FLAT, bf.Belief("p ~ Beta(1, 1)", log_likelihood=lambda p, y: p * y), "written as text"),
        (FLAT, "y ~ Bernouli(0.5)", "Hypothesis 'b'.*Bernoulli"),
        ({"H": 0.5}, {"H": 1}, "table of 'a' sums to 0.5"),
        ({"H": 2, "T": -1}, {"H": 1}, "zero or more"),
        (0.5, 0.2, "has a float"),
    ],
)
def test_unfit_models_are_refused(one, other, reason):
    with pytest.raises(bf.BayesfoldError, match=reason):
        Hypotheses(["a", "b"], {"a": one, "b": other})


@pytest.mark.parametrize(
    ("prior", "reason"),
    [
        ([4, 4], "twice"),
        ([4, 6], "no prior"),
        ([*SIDES, 9], "no likelihood"),
        ([], "nothing|anything"),
        ("p ~ Beta(1, 1)", "use Belief"),
    ],
)
def test_unfit_priors_are_refused(prior, reason):
    with pytest.raises(bf.ModelError, match=reason):
        Hypotheses(prior, TABLES)


@pytest.mark.parametrize("answer", [-1, math.nan, None])
def test_a_function_must_give_a_probability(answer):
    with pytest.raises(bf.ModelError, match=r"likelihood\('a', 1\) gave"):
        Hypotheses(["a"], lambda name, x: answer).update(1)


def test_a_table_is_a_frame_that_prints_its_total():
    table = COINS.update(["H", "H"]).table()
    assert isinstance(table, pl.DataFrame)
    assert "P(E) = 0.625" in repr(table)
    assert "P(E) = 0.625" in table._repr_html_()
    assert "P(E)" not in str(table.head(1))
    assert "P(E) = 8.710e-603" in str(COINS.update(["H", "T"], counts=[1998, 1]).table())


def test_names_stay_text_in_reports():
    odd = Hypotheses(["<b>", "\x1b[2J"], lambda name, x: 0.5).update(1)
    assert "<b>" not in odd._repr_html_() + odd.table()._repr_html_()
    assert "\x1b" not in repr(odd) + repr(odd.table())
    assert "-0.693147" in repr(odd)


def test_censoring_is_compared_row_by_row():
    rows, right = {"y": [1, 2], "c": [0, 1]}, "y ~ Censored(Exponential(1), right=c)"

    def against(other):
        return Hypotheses(["a", "b"], {"a": right, "b": other})

    same = against("y ~ Censored(Exponential(2), observed=1 - c)").update(rows)
    assert same.log_bayes_factor("a", "b") == pytest.approx(3 - math.log(2))
    for other in ("y ~ Exponential(2)", "y ~ Censored(Exponential(2), left=c)"):
        assert against(other).update({"y": [1], "c": [0]}).rows == 1
        with pytest.raises(bf.ModelError, match="censor the rows differently"):
            against(other).update(rows)
        seen = {"a": bf.Belief("", right).update(rows), "b": bf.Belief("", other).update(rows)}
        with pytest.raises(bf.ModelError, match="censored them differently"):
            Hypotheses(["a", "b"], seen)


def test_a_prediction_may_not_rest_on_another_observed_column(tmp_path):
    def models(mean):
        texts = {n: f"x ~ Normal({n}, 1); y ~ Normal({n} + {mean}, 1)" for n in (0, 4)}
        return Hypotheses([0, 4], texts)

    with pytest.raises(bf.ModelError, match="y needs x"):
        models("x").predict({"x": 4}, "y")
    assert models("x").predict(name="x").mean() == pytest.approx(2)
    (both := tmp_path / "both.csv").write_text("x,t\n4,1\n")
    (one := tmp_path / "one.csv").write_text("t\n1\n")
    for given in ({"x": 4, "t": 1}, [{"x": 4, "t": 1}], pl.read_csv(both), bf.read(both)):
        for mean in ("t", "1"):
            with pytest.raises(bf.ModelError, match="y is given x"):
                models(mean).predict(given, "y")
    for given in ({"t": 1}, 1, iter([1]), bf.read(one)):
        assert models("t").predict(given, "y").mean() == pytest.approx(3)
