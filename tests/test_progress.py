"""The progress bar shows on a terminal, and never in a pipe."""

import os
import subprocess
import sys

import pytest

pty = pytest.importorskip("pty")

SCRIPT = """
import bayesfold as bf, bayesfold.progress
bayesfold.progress.QUIET_SECONDS = {quiet}
bf.Belief("a ~ Normal(0, 1)", "y ~ Cauchy(a, 1)").update([0.5]).log_evidence
print("finished")
"""


def shown(quiet, *, stdout_piped=False, stderr_piped=False):
    """Everything that reaches the terminal or the pipes."""
    screen, terminal = pty.openpty()
    with subprocess.Popen(
        [sys.executable, "-c", SCRIPT.format(quiet=quiet)],
        stdout=subprocess.PIPE if stdout_piped else terminal,
        stderr=subprocess.PIPE if stderr_piped else terminal,
        env=os.environ | {"TERM": "xterm", "FORCE_COLOR": "1"},
    ) as process:
        piped = b"".join(part or b"" for part in process.communicate())
    os.write(terminal, b"<end>")
    seen = b""
    while not seen.endswith(b"<end>"):
        seen += os.read(screen, 65_536)
    os.close(terminal)
    os.close(screen)
    return (seen.removesuffix(b"<end>") + piped).decode().strip()


def test_long_work_shows_a_bar_on_a_terminal():
    text = shown(-1)
    assert "Integrating" in text
    assert text.endswith("finished")


def test_short_work_is_silent():
    assert shown(1e9) == "finished"


@pytest.mark.parametrize("pipe", ["stdout_piped", "stderr_piped"])
def test_pipes_are_silent(pipe):
    assert shown(-1, **{pipe: True}) == "finished"
