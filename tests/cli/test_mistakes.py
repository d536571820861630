"""Mistakes, warnings and interruptions on the command line."""

import signal
import subprocess
import sys
import warnings
from pathlib import Path

import pytest
from command_files import COMMAND, FILES

from bayesfold.beliefs.inference import Inference
from bayesfold.cli import answers
from bayesfold.cli.main import run


@pytest.mark.parametrize(
    "line",
    [
        "show s --prob p>0",
        "update s b.csv --show p",
        "update coin.toml a.csv --best p",
        "update coin.toml a.csv --prob p>0.5 --show q",
        "update coin.toml a.csv --by arm --show p[C]",
    ],
)
def test_mistaken_questions_are_refused_before_any_integration(ok, refused, monkeypatch, line):
    ok("compare coin.toml sharp.toml --data a.csv --save s")
    monkeypatch.setattr(Inference, "solve", lambda _: pytest.fail("It was integrated."))
    assert "Error" in refused(line)


def test_data_where_compare_expects_a_model(refused):
    assert "follow --data" in refused("compare coin.toml sharp.toml a.csv")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("update coin.toml", "Missing argument"),
        ("update coin.toml absent.csv", "Cannot read absent.csv"),
        ("update a.csv coin.toml", "a.csv: this is neither a saved belief nor a model file"),
        ("update coin.toml a.csv a.csv", "twice"),
        ("update coin.toml a.csv --again --new-rows", "Give one"),
        ("update coin.toml a.csv --encoding nonsense", "no encoding"),
        ("update coin.toml ~$a.xlsx", "Cannot read ~$a.xlsx"),
        ("show ~$a", "Cannot read ~$a"),
        ("show .", "Cannot read ."),
        ("show coin.toml --level 95", "--level"),
        ("show coin.toml --tol 2", "tol must"),
        ("show coin.toml --prob q>1", "q"),
        ("show coin.toml --best p", "--by"),
        ("show coin.toml --lowest", "--best"),
        ("show coin.toml --plot picture", ".png"),
        ("show two.toml --prob fair", "Leave them out"),
        ("show two.toml --show fair", "Leave them out"),
        ("update coin.toml a.csv --counts x --no-counts", "Give one"),
        ("show two.toml --by arm", "cannot be split"),
        ("table coin.toml", "--slices p=20"),
        ("table flat.toml --slices 4", "--slices m=LOW:HIGH"),
        ("table coin.toml --slices many", "write N"),
        ("table coin.toml --slices q=4", "not q"),
        ("table coin.toml --slices nan", "nan"),
        ("compare coin.toml --data a.csv", "two or more"),
        ("compare coin.toml two.toml", "single models"),
    ],
)
def test_mistakes(refused, line, message):
    assert message in refused(line)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "there is no prior"),
        ("prior = p ~ Beta(1, 1)", "line 1"),
        ("a = " + "[" * 5000, "model file"),
        ('priors = "p ~ Beta(1, 1)"', "Did you mean prior?"),
        ("prior = 3", "must be text"),
        ('prior = "p ~ Bta(1, 1)"', "m.toml: prior, line 1"),
        ("hypotheses = 3", "[hypotheses.NAME]"),
        ("[hypotheses]\na = 0.5", "hypothesis 'a'"),
        ("[hypotheses.a]\nprobability = 1", "no likelihood"),
        ("[hypotheses.a]\nprior = 1\nlikelihood = {x = 1}", "probability = 1"),
        ("[hypotheses.a]\nprobability = 0.9\nlikelihood = {x = 1}", "normalize = true"),
        (FILES["two.toml"] + "\nprobability = 1", "'fair' has no probability"),
    ],
    ids=lambda text: text[:20],
)
def test_bad_model_files(refused, text, message):
    Path("m.toml").write_text(text)
    assert message in refused("show m.toml")


@pytest.mark.parametrize("ending", ["\r\n", "\r"])
def test_model_files_as_editors_save_them(ok, ending):
    Path("m.toml").write_bytes(FILES["coin.toml"].replace("\n", ending).encode("utf-8-sig"))
    assert ok("show m.toml") == ok("show coin.toml")


def test_warnings_are_plain_lines(monkeypatch, capsys):
    monkeypatch.setattr(answers, "report", lambda *_: warnings.warn("Rough.", stacklevel=1) or "")
    with warnings.catch_warnings(action="always"):
        assert run(["show", "coin.toml"]) == 0
    assert capsys.readouterr().err == "Warning: Rough.\n"


def test_ctrl_c_is_quiet():
    line = [*COMMAND, "update", "coin.toml", "-"]
    with subprocess.Popen(line, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as command:
        command.stdin.write(bytes(1_000_000))  # returns once the command is reading
        command.send_signal(signal.SIGINT)
        assert (command.communicate()[1].strip(), command.returncode) == (b"", 130)


def test_only_what_is_needed_is_imported():
    def imported(*arguments):
        line = [sys.executable, "-X", "importtime", *COMMAND[1:], *arguments]
        lines = subprocess.run(line, capture_output=True, text=True, check=True).stderr.splitlines()
        return {line.rpartition("|")[2].strip() for line in lines}

    assert "numpy" not in imported("--version")
    heavy = {"scipy.stats", "scipy.optimize", "matplotlib", "rich", "pandas", "filelock"}
    assert not heavy & imported("update", "coin.toml", "a.csv")
