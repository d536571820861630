"""`check`, `simulate`, `predict --show` and `--prior`."""

import csv
import json
import math
from pathlib import Path

import pytest

from bayesfold.cli.main import run

FILES = {
    "coin.toml": 'prior = "p ~ Beta(1, 1)"\nlikelihood = "y ~ Bernoulli(p)"',
    "arms.toml": 'prior = "p[`=arm`] ~ Beta(1, 1)"\nlikelihood = "y ~ Bernoulli(p[`=arm`])"',
    "two.toml": '[hypotheses.fair]\nlikelihood = "y ~ Bernoulli(0.5)"\n'
    '[hypotheses.free]\nprior = "p ~ Beta(1, 1)"\nlikelihood = "y ~ Bernoulli(p)"',
    "a.csv": "y,x,arm\n1,1,A\n0,2,B\n1,2,A\n",
    "b.csv": "y,x,arm\n1,1,B\n",
    "odd.csv": '=arm\n=1+2\n@SUM(A1)\n-3\nplain\n"a,b"\n',
}


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        Path(name).write_text(text)

    def command(line, *more, status=0):
        assert run([*line.split(), *more]) == status
        output = capsys.readouterr()
        return output.err if status else json.loads(output.out) if "--json" in line else output.out

    return command


def test_check_takes_a_model_or_a_belief_with_its_own_rows(command):
    command("update coin.toml a.csv --save coin.belief")
    for source in ("coin.toml", "coin.belief"):
        found = command(f"check {source} a.csv --json")
        assert found["elpd"] == pytest.approx(math.log(0.5 * 0.25 * 0.5), abs=0.01)
        assert list(found["rows"][1]) == ["y", "log_density", "pit"]
    assert "has seen 3 rows" in command("check coin.belief b.csv", status=2)
    assert "a.csv, line 3" in command("check coin.toml a.csv --by arm")
    assert command("check two.toml a.csv").splitlines()[1].split()[:2] == ["fair", "-2.08"]


def test_another_prior_and_its_notes(command):
    command("update coin.toml a.csv --save coin.belief")
    found = command("show coin.belief --json --prior", "p ~ Beta(3, 4)")
    assert (found["parameters"]["p"]["mean"], found["notes"]) == (pytest.approx(0.5), [])
    Path("heads.csv").write_text("y\n" + "1\n" * 40)
    [note] = command("update coin.toml heads.csv --json --prior", "p ~ Uniform(0, 0.5)")["notes"]
    assert "upper limit" in note
    assert "--prior" in command("show coin.belief --prior", "q ~ Beta(1, 1)", status=2)


def test_predict_shows_an_expression_in_each_row(command):
    found = command("predict coin.toml a.csv --json --show p*x")
    assert [each["mean"] for each in found["predictions"]] == pytest.approx([0.5, 1, 1], abs=1e-4)
    assert command("predict coin.toml a.csv --show p*x --show p").count("median") == 2


def test_predict_for_groups(command):
    command("update coin.toml a.csv --by arm --save arms.belief")
    [found] = command("predict arms.belief b.csv --json")["predictions"]
    assert found["mean"] == pytest.approx(1 / 3, abs=1e-3)


def test_simulate_prints_repeatable_csv_with_no_formula(command):
    text = command("simulate coin.toml 3 --draws 2 --seed 1")
    assert text == command("simulate coin.toml 3 --draws 2 --seed 1")
    assert [line.split(",")[0] for line in text.splitlines()] == ["draw", *"000111"]
    lines = csv.reader(command("simulate arms.toml odd.csv --draws 1").splitlines())
    assert [line[1] for line in lines] == ["'=arm", "'=1+2", "'@SUM(A1)", "-3", "plain", "a,b"]
