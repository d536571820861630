"""Rows with weights, which raise their likelihood to a power."""

import json

import numpy as np
import pytest
from scipy import stats

import bayesfold as bf
from bayesfold.cli.main import run

COIN = bf.Belief("p ~ Beta(1, 1)", "y ~ Bernoulli(p)")
ROWS = {"y": [1, 0, 1, 0], "w": [0.6, 1.7, 0.7, 0], "g": list("aabb")}


def test_every_way_in_gives_the_same_belief(tmp_path):
    (tmp_path / "rows.csv").write_text("y,w\n1,0.6\n0,1.7\n1,0.7\n0,0\n")
    COIN.update({"y": [1], "w": [0.6]}, weights="w").save(tmp_path / "saved")
    for after in [
        COIN.update(ROWS["y"], weights=ROWS["w"]),
        COIN.update(bf.read(tmp_path / "rows.csv"), weights="w"),
        [*COIN.steps(ROWS, weights="w")][-1],
        bf.load(tmp_path / "saved").update({"y": [0, 1], "w": [1.7, 0.7]}),  # w is remembered
    ]:
        assert (after["p"].closed_form, after.rows) == ("Beta(a=2.3, b=2.7)", 3)
        with pytest.raises(bf.InferenceError, match="weighted rows"):
            after.log_evidence  # noqa: B018


def test_from_the_command_line(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.toml").write_text('prior = "p ~ Beta(1, 1)"\nlikelihood = "y ~ Bernoulli(p)"')
    for name, rows in {"a": "y,w\n1,0.6\n0,1.7\n", "b": "y,w\n1,0.7\n", "c": "y\n1\n"}.items():
        (tmp_path / f"{name}.csv").write_text(rows)
    assert run(["update", "m.toml", "a.csv", "--weights", "w", "--save", "saved"]) == 0
    assert "weights, which add up to 2.3" in capsys.readouterr().out
    assert run(["update", "saved", "b.csv", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert (found["parameters"]["p"]["mean"], found["log_evidence"]) == (pytest.approx(0.46), None)
    assert run(["update", "saved", "c.csv"]) == 2
    assert "their weights in w" in capsys.readouterr().err


def test_kept_rows():
    y, weights, m = np.array([0.3, 2, 2, -1]), [2.5, 0.1, 0.3, 1.2], np.linspace(-9, 9, 2001)
    density = np.exp(stats.norm.logpdf(m) + stats.t.logpdf(y, 3, m[:, None]) @ weights)
    belief = bf.Belief("m ~ Normal(0, 1)", "y ~ StudentT(3, m, 1)").update(y, weights=weights)
    assert belief["m"].mean() == pytest.approx(np.average(m, weights=density), abs=1e-5)


def test_groups_however_many():
    groups = COIN.by("g").update(ROWS, weights="w")
    assert groups.group("a")["p"].closed_form == "Beta(a=1.6, b=2.7)"
    many = COIN.by("g").update({"g": np.arange(3000), "y": np.ones(3000)})
    with pytest.raises(bf.InferenceError, match="weighted rows"):
        many.update({"g": [1], "y": [0]}, weights=[0.5]).log_evidence  # noqa: B018


@pytest.mark.parametrize(
    "options",
    [{"weights": [x]} for x in (-1, np.inf, None)] + [{"weights": [1], "counts": [1]}],
)
def test_bad_weights_are_refused(options):
    with pytest.raises(bf.DataError, match="weights"):
        COIN.update([1], **options)


def test_hypotheses_need_evidence():
    coins = bf.Hypotheses(["a", "b"], {"a": "y ~ Bernoulli(0.5)", "b": "y ~ Bernoulli(0.2)"})
    with pytest.raises(bf.ModelError, match="no evidence"):
        coins.update([1], weights=[0.5])
