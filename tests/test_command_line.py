"""The command line, through its arguments, output and exit status."""

import json
import math
import os
import signal
import subprocess
import sys
import warnings
from pathlib import Path

import pytest
from scipy import stats

import bayesfold as bf
from bayesfold.beliefs.inference import Inference
from bayesfold.cli import answers
from bayesfold.cli.main import run
from bayesfold.io.reading import files

COMMAND = [sys.executable, "-m", "bayesfold"]
FILES = {
    "coin.toml": 'prior = "p ~ Beta(1, 1)"\nlikelihood = "y ~ Bernoulli(p)"',
    "sharp.toml": 'prior = "p ~ Beta(30, 30)"\nlikelihood = "y ~ Bernoulli(p)"',
    "flat.toml": 'prior = ["m ~ Flat()"]\nlikelihood = "y ~ Normal(m * x, 1)"',
    "two.toml": "[hypotheses.fair]\nlikelihood = {0 = 0.5, 1 = 0.5}\n"
    "[hypotheses.trick]\nlikelihood = {1 = 1}",
    "a.csv": "y,x,arm\n1,1,A\n0,2,B\n1,2,A\n",
    "b.csv": "y,x,arm\n1,1,B\n",
    "none.csv": "y,x,arm\n",
    "heads.csv": "outcome\n1\n1\n",
}


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        Path(name).write_text(text)


@pytest.fixture
def ok(capsys):
    def command(line, *more):
        status = run([*line.split(), *more])
        output = capsys.readouterr()
        assert status == 0, output.err
        return json.loads(output.out) if "--json" in line else output.out

    return command


@pytest.fixture
def refused(capsys):
    def command(line, status=2):
        before = {path: path.read_bytes() for path in Path().glob("[!.]*")}
        assert run(line.split()) == status
        assert before == {path: path.read_bytes() for path in Path().glob("[!.]*")}
        output = capsys.readouterr()
        assert not output.out
        return output.err

    return command


def append(name, text):
    Path(name).write_text(Path(name).read_text() + text)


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


@pytest.mark.parametrize("start", ["coin.toml", "coin.toml --by arm", "model.toml"])
def test_no_row_is_taken_in_twice(ok, refused, start):
    Path("model.toml").write_text('column = "y"\nnormalize = true\n' + FILES["two.toml"])
    ok(f"update {start} a.csv --save s")
    bf.load("s").update({"y": [1], "arm": ["A"]}).save("s")
    Path("copy.csv").write_text(FILES["a.csv"])
    for name in ("a.csv", "copy.csv", "b.csv copy.csv"):
        assert "--again" in refused(f"update s {name} --save s")
    stamp = os.stat("s").st_ino
    for line in ("none.csv", "none.csv", "a.csv --new-rows"):
        assert ok(f"update s {line} --save s --json")["rows"] == 4
        assert os.stat("s").st_ino == stamp
    for rows in (5, 6):
        append("a.csv", "1,1,A\n")
        assert "--new-rows" in refused("update s a.csv --save s")
        assert ok("update s a.csv --new-rows --save s --json")["rows"] == rows
    assert ok("update s copy.csv --again --save s --json")["rows"] == 9
    Path("a.csv").write_text("y,arm\n0,A\n")
    assert "no longer starts with" in refused("update s a.csv --new-rows --save s")
    assert ok("update s a.csv --save s --json")["rows"] == 10


@pytest.mark.parametrize(
    "start", ["update coin.toml --by arm", "compare coin.toml sharp.toml --data"]
)
def test_the_counts_column_is_remembered(ok, refused, capsys, start):
    for name, count in [("c1", 10), ("c2", 200), ("c3", 3000)]:
        Path(name).write_text(f"y,arm,n,m\n1,A,{count},7\n")
    Path("plain.jsonl").write_text('{"y": 1, "arm": "A"}\n')
    ok(f"{start} c1 --counts n --save s")
    assert run(["update", "s", "c2", "--save", "s"]) == 0
    assert "--counts n" in capsys.readouterr().err
    assert bf.load("s").rows == 210
    for plain in ("a.csv", "plain.jsonl", "plain.jsonl --skip-missing"):
        assert "--no-counts" in refused(f"update s {plain} --save s")
    assert ok("update s a.csv --no-counts --save s --json")["rows"] == 213
    assert ok("update s c3 --json")["rows"] == 3213
    assert ok("update s c3 --counts m --save s --json")["rows"] == 220
    assert ok("update s c1 --again --json")["rows"] == 227


def test_a_table_uses_the_remembered_counts(ok):
    Path("c.csv").write_text("outcome,n\n1,3\n")
    ok("update two.toml c.csv --counts n --save s")
    assert ok("table s c.csv --again --json")["table"][0]["likelihood"] == pytest.approx(1 / 8)


def test_a_grown_file_is_known_under_any_name(ok, refused, monkeypatch):
    ok("update coin.toml a.csv b.csv --save s")
    text, passes, digests = FILES["a.csv"], [], files.digests
    monkeypatch.setattr(files, "digests", lambda *given: passes.append(1) or digests(*given))
    for n in (1, 2):
        Path(f"export{n}").write_text(text := text + "0,1,A\n")
        assert "--new-rows" in refused(f"update s export{n} --save s")
        passes.clear()
        assert ok(f"update s export{n} --new-rows --save s --json")["rows"] == 4 + n
        assert len(passes) == 1
    assert "grown" in refused("update coin.toml a.csv export1")
    assert "grown" in refused("table coin.toml a.csv export1 --slices 2")
    Path("export2").write_text(FILES["a.csv"] + "0,1,A\n1,1,B\n1,1,B\n")
    assert "cannot be told" in refused("update s export2 --new-rows")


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


def test_data_where_compare_expects_a_model(refused):
    assert "follow --data" in refused("compare coin.toml sharp.toml a.csv")


def test_nothing_is_overwritten_unasked(ok, refused):
    ok("update coin.toml a.csv --save s")
    assert "--overwrite" in refused("update coin.toml b.csv --save s")
    assert "not a saved belief" in refused("update coin.toml a.csv --save coin.toml --overwrite")
    Path("empty.png").touch()
    for option in ("--save", "--plot"):
        assert "would destroy" in refused(f"update coin.toml empty.png {option} empty.png")
    assert "Cannot write" in refused("update s b.csv --save s --plot nowhere/p.png")
    assert (
        ok("update coin.toml b.csv --save s --overwrite --json")["rows"] == bf.load("s").rows == 1
    )


def test_commands_at_once_all_land(ok):
    ok("show coin.toml --save s")
    commands = []
    for n in range(1, 5):
        Path(f"{n}.csv").write_text("y,day\n" + f"1,{n}\n" * 2**n)
        line = [*COMMAND, "update", "s", f"{n}.csv", "--save", "s"]
        commands.append(subprocess.Popen(line, stdout=subprocess.DEVNULL))
    assert [command.wait() for command in commands] == [0] * 4
    assert bf.load("s")["p"].closed_form == "Beta(a=31, b=1)"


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


def test_compared_beliefs_remember_their_files(ok, refused):
    for name in ("sharp", "coin"):
        ok(f"update {name}.toml a.csv --save {name}")
    assert "already been taken in" in refused("compare sharp coin --data a.csv")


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


def test_a_closed_pipe_is_quiet_and_standard_input_is_remembered(refused):
    reader, writer = os.pipe()
    os.close(reader)
    line = [*COMMAND, "update", "coin.toml", "-", "--save", "s"]
    done = subprocess.run(
        line, input=FILES["a.csv"].encode(), stdout=writer, stderr=subprocess.PIPE
    )
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, b"")
    assert "as a pipe" in refused("update s a.csv")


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
