"""Files that are taken in, remembered and saved by commands."""

import os
import subprocess
from pathlib import Path

import pytest
from command_files import COMMAND, FILES, append

import bayesfold as bf
from bayesfold.cli.main import run
from bayesfold.io.reading import files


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


def test_compared_beliefs_remember_their_files(ok, refused):
    for name in ("sharp", "coin"):
        ok(f"update {name}.toml a.csv --save {name}")
    assert "already been taken in" in refused("compare sharp coin --data a.csv")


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
