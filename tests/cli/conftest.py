import json
from pathlib import Path

import pytest
from command_files import FILES

from bayesfold.cli.main import run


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
