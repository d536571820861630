"""What each command answers."""

import math
from pathlib import Path

import pytest
from command_files import append
from scipy import stats

import bayesfold as bf


def test_json_against_the_closed_form(ok):
    found = ok("update coin.toml a.csv b.csv --json --level 0.5 --prob p>0.5 --prob p<0.1")
    law = stats.beta(4, 2)
    figures = law.mean(), law.std(), law.median(), *law.interval(0.5)
    assert list(found["parameters"]["p"]) == ["mean", "sd", "median", "low", "high"]
    assert tuple(found["parameters"]["p"].values()) == pytest.approx(figures)
    assert found["probabilities"] == pytest.approx({"p>0.5": law.sf(0.5), "p<0.1": law.cdf(0.1)})
    assert (found["rows"], found["accuracy"]["method"]) == (4, "exact")
    assert found["log_evidence"] == pytest.approx(math.log(1 / 20))


def test_what_does_not_exist_is_null_and_an_improper_posterior_is_not_saved(ok, refused):
    assert ok("update flat.toml a.csv --json")["log_evidence"] is None
    Path("wide.toml").write_text('prior = "m ~ Cauchy(0, 1)"')
    assert ok("show wide.toml --json")["parameters"]["m"]["sd"] is None
    assert "improper" in refused("update flat.toml none.csv --save s", status=1)


def test_counts_and_missing_values(ok, refused):
    Path("c.csv").write_text("y,n\n1,5\n,2\n0,3\n")
    assert "c.csv, line 3" in refused("update coin.toml c.csv --counts n")
    found = ok("update coin.toml c.csv --counts n --skip-missing --json")
    assert (found["rows"], found["skipped"]) == (8, 1)
    assert found["parameters"]["p"]["mean"] == pytest.approx(0.6)


def test_groups_and_the_best_of_them(ok, refused):
    found = ok("update coin.toml a.csv --by arm --best p --lowest --save s --json")
    assert found["parameters"]["p[A]"]["mean"] == pytest.approx(3 / 4)
    assert found["groups"][1] == {"label": {"arm": "B"}, "rows": 1, "status": "ok"}
    assert [line["probability"] for line in found["best"]] == pytest.approx([0.1, 0.9], abs=1e-4)
    assert ok("update s b.csv --by arm --json")["parameters"]["p[B]"]["mean"] == pytest.approx(0.5)
    assert "P(highest p)" in ok("show s --best p")
    assert "keeps its rows by arm" in refused("update s b.csv --by x")
    assert "needs arm" in refused("predict s")


def test_a_hierarchy_is_saved_and_gives_its_best(ok):
    Path("h.toml").write_text('prior = "m ~ Normal(0, 1); a[arm] ~ Normal(m, 1)"\n')
    append("h.toml", 'likelihood = "y ~ Normal(a[arm], 1)"')
    ok("update h.toml a.csv --save s")
    found = ok("update s b.csv --best a --json")
    # With two rows an arm, the difference of the arms is Normal(1/3, variance 2/3).
    chance = stats.norm(1 / 3, math.sqrt(2 / 3)).sf(0)
    assert (found["best"][0]["arm"], found["rows"]) == ("A", 4)
    assert found["best"][0]["probability"] == pytest.approx(chance, abs=1e-3)


def test_labels_stay_text(ok, refused):
    Path("c.csv").write_text("y,arm\n1,[red]\x1b[2J\n0,$x^$\n")
    output = ok("update coin.toml c.csv --by arm --best p --plot forest.svg")
    assert "[red]\\x1b[2J" in output
    assert "\x1b" not in output + refused("update coin.toml \x1b.csv")
    assert "$x^$" in Path("forest.svg").read_text()


def test_the_figures_of_expressions(ok):
    found = ok("update coin.toml a.csv --show 2*p --show 1/(1-p)^3 --level 0.5 --json")
    law = stats.beta(3, 2, scale=2)
    figures = law.mean(), law.std(), law.median(), *law.interval(0.5)
    assert tuple(found["expressions"]["2*p"].values()) == pytest.approx(figures, abs=1e-4)
    assert found["expressions"]["1/(1-p)^3"]["mean"] is None
    ok("update coin.toml a.csv --by arm --save s")
    lift = ok("show s --json --show", "p[B] / p[A] - 1")["expressions"]["p[B] / p[A] - 1"]
    assert lift["mean"] == pytest.approx(1 / 3 * 3 / 2 - 1, abs=1e-3)
    assert ok("show s --show 4*p[A]").splitlines()[-1].split()[:2] == ["4*p[A]", "3"]


def test_bayes_factors_and_a_posterior_near_one(ok):
    for name, chance in [("likely", 0.5), ("rare", 0.000005)]:
        Path(name).write_text(f'prior = ""\nlikelihood = "y ~ Bernoulli({chance})"')
    lines = [line.split() for line in ok("compare likely rare --data b.csv").splitlines()]
    assert ["likely", "0.5", "1", "-", "1e-05", "-0.693147", "1"] in lines
    assert ["rare", "0.5", "1e-05", "-12.206073", "1e-05"] in lines
    found = ok("compare likely rare --data b.csv --json")["hypotheses"]
    assert found["rare"]["bayes_factor"] == pytest.approx(1e-5)


def test_a_prediction_without_a_mean_says_so(ok):
    Path("m.toml").write_text('prior = "r ~ Gamma(1, 1)"\nlikelihood = "y ~ Exponential(r)"')
    assert "Read the median" in ok("predict m.toml")
    assert "Note" not in ok("predict coin.toml")


def test_a_moment_out_of_reach_leaves_the_quantiles(ok):
    Path("m.toml").write_text('prior = "p ~ Beta(10.1, 0.1)"')
    [found] = ok("show m.toml --json --level 0.5 --show logit(p)")["expressions"].values()
    assert found["mean"] is None
    assert found["median"] == pytest.approx(-math.log(1 / stats.beta(10.1, 0.1).median() - 1))


def test_predict(ok, refused):
    ok("update flat.toml a.csv --save s")
    second = ok("predict s a.csv --json")["predictions"][1]
    assert second["given"] == {"x": 2}
    assert (second["mean"], second["sd"]) == pytest.approx((2 / 3, math.sqrt(13 / 9)), abs=1e-4)
    assert "needs x" in refused("predict s")
    assert ok("predict coin.toml a.csv --json")["predictions"][0]["mean"] == pytest.approx(0.5)
    chances = ok("predict two.toml --json")["predictions"][0]["probabilities"]
    assert chances == pytest.approx({"0": 0.25, "1": 0.75})


def test_table(ok, refused):
    Path("tail.csv").write_text("y\n0\n")
    for slices in ("4", "p=4", "p=0:1:4 --slices 9"):
        found = ok(f"table coin.toml tail.csv --json --slices {slices}")
        assert [16 * line["posterior"] for line in found["table"]] == pytest.approx([7, 5, 3, 1])
    ok("update two.toml heads.csv --save s")
    assert "already been taken in" in refused("table s heads.csv")
    fair = ok("table s heads.csv --again --json")["table"][0]
    assert (fair["prior"], fair["posterior"]) == pytest.approx((1 / 5, 1 / 17))
    assert ok("table s heads.csv --new-rows --json")["log_evidence"] == pytest.approx(0)


def test_compare(ok):
    Path("even.csv").write_text("y\n" + "1\n0\n" * 50)
    found = ok("compare sharp.toml coin.toml --data even.csv --save s --json")["hypotheses"]
    assert found["sharp"]["posterior"] / found["coin"]["posterior"] == pytest.approx(4.909762)
    assert bf.load("s").rows == 100


def test_what_to_observe_next_and_what_it_is_worth(ok, refused):
    ok("update flat.toml b.csv --save slope")
    ranked = ok("next slope a.csv --json")["candidates"]
    assert [each["given"]["x"] for each in ranked] == [2, 2, 1]
    assert [each["bits"] for each in ranked] == pytest.approx([1.161, 1.161, 0.5], abs=1e-3)
    assert "no other column" in refused("next coin.toml a.csv")
    # A is Beta(3, 1) and B is Beta(2, 2). B leads only after a win to A's loss, by 3/5 - 3/5.
    found = ok("update coin.toml a.csv b.csv --by arm --best p --worth 1 --show 2*p --json")
    assert found["worth"] == pytest.approx(0, abs=1e-6)
    assert found["expressions"]["2*p [A]"]["mean"] == pytest.approx(1.5)
    assert found["log_evidence"] == pytest.approx(math.log(1 / 3 * 1 / 6))
    # After two rows each: 1/10 that A falls to 3/6, times 3/10 that B rises to 4/6.
    found = ok("update coin.toml a.csv b.csv --by arm --best p --worth 2 --json")
    assert found["worth"] == pytest.approx(1 / 10 * 3 / 10 * 1 / 6, rel=0.01)
    assert "--best" in refused("update coin.toml a.csv --by arm --worth 2")
